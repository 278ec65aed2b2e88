//! Keeps files under ids that clients choose, apart for each token, and forgets those that were used longest ago.
//!
//! A file lies at `file-cache/1/OWNER/ID` in the data directory, where `1` is the format. Its time of change is that
//! of its last use. Every method blocks.

use std::{
    collections::HashMap,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use parking_lot::Mutex;

use crate::config::{DataDir, write_atomically};

/// A file counts in whole blocks, so that the bound on bytes also bounds the number of files.
const BLOCK_BYTES: u64 = 4096;

/// A file's id: letters and digits, so that it is a safe name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileId(String);

impl FileId {
    pub const MAX_BYTES: usize = 200;

    pub fn parse(text: &str) -> Option<Self> {
        let is_valid = (1..=Self::MAX_BYTES).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_alphanumeric());
        is_valid.then(|| Self(text.into()))
    }
}

/// The cached files of all tokens. An `owner` is a token's name.
pub struct FileCache {
    root: PathBuf,
    max_bytes: u64,
    /// The bytes that each owner may still add before its directory is counted again.
    room: Mutex<HashMap<String, Arc<Mutex<u64>>>>,
}

impl FileCache {
    /// `max_bytes` applies to each owner.
    pub fn new(data: &DataDir, max_bytes: u64) -> Self {
        Self { root: data.path().join("file-cache/1"), max_bytes, room: Mutex::default() }
    }

    /// Stores a file, or replaces the owner's one with that id.
    pub fn put(&self, owner: &str, id: &FileId, content: &[u8]) -> io::Result<()> {
        let directory = self.root.join(owner);
        let room = self.room.lock().entry(owner.into()).or_default().clone();
        let mut room = room.lock();
        let needed = counted(content.len() as u64);
        fs::create_dir_all(&directory)?;
        if *room < needed {
            *room = self.make_room(&directory, needed)?;
        }
        *room = room.saturating_sub(needed);
        write_atomically(&directory.join(&id.0), content)
    }

    /// The size of a file, if it is there. Asking counts as a use.
    pub fn size(&self, owner: &str, id: &FileId) -> io::Result<Option<u64>> {
        let Some(file) = if_found(File::open(self.path(owner, id)))? else { return Ok(None) };
        file.set_modified(SystemTime::now())?;
        Ok(Some(file.metadata()?.len()))
    }

    pub fn read(&self, owner: &str, id: &FileId) -> io::Result<Option<Vec<u8>>> {
        if_found(fs::read(self.path(owner, id)))
    }

    fn path(&self, owner: &str, id: &FileId) -> PathBuf {
        self.root.join(owner).join(&id.0)
    }

    /// Forgets old files until `needed` bytes and an eighth of the bound are free, and tells how many bytes are.
    /// The eighth keeps a full cache from being counted for every file.
    fn make_room(&self, directory: &Path, needed: u64) -> io::Result<u64> {
        let mut files = Vec::new();
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            let metadata = entry.metadata()?;
            files.push((metadata.modified()?, counted(metadata.len()), entry.path()));
        }
        files.sort();
        let mut used: u64 = files.iter().map(|(_, bytes, _)| bytes).sum();
        for (_, bytes, path) in files {
            if used + needed + self.max_bytes / 8 <= self.max_bytes {
                break;
            }
            if_found(fs::remove_file(path))?;
            used -= bytes;
        }
        Ok(self.max_bytes.saturating_sub(used))
    }
}

fn counted(bytes: u64) -> u64 {
    bytes.max(1).next_multiple_of(BLOCK_BYTES)
}

fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
