//! Notices that the database's files have been removed, emptied or replaced.
//!
//! SQLite notices none of that: it goes on writing to a file that has no name any more, and takes a missing one for
//! a new database.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
};

use anyhow::bail;

const HEADER: &[u8; 16] = b"SQLite format 3\0";

/// The file that tells that the database at `path` has been created before.
fn marker(path: &Path) -> PathBuf {
    path.with_extension("created")
}

/// Refuses to start anew where a database has been. Its operator may want to restore a backup instead.
pub(super) fn check_may_create(path: &Path) -> anyhow::Result<()> {
    let marker = marker(path);
    if marker.exists() {
        bail!("it has been removed or emptied. Restore a backup, or remove {} to start with no runs", marker.display());
    }
    Ok(())
}

/// The files of an open database.
pub(super) struct Files {
    /// It stays open for as long as the database does: closing it would drop SQLite's locks on the file.
    database: File,
    /// The database and its write-ahead log, each with its device and inode.
    identities: Vec<(PathBuf, (u64, u64))>,
    /// The largest size that the database has had. It never shrinks by itself.
    size: u64,
}

impl Files {
    /// Starts to watch the database at `path`, which SQLite has opened, and records that it exists.
    pub fn watch(path: &Path, database: File) -> io::Result<Self> {
        File::create(marker(path))?;
        let mut identities = Vec::new();
        for path in [path.to_owned(), path.with_extension("db-wal")] {
            let identity = identity(&path)?;
            identities.push((path, identity));
        }
        Ok(Self { database, identities, size: 0 })
    }

    /// Checks that what is written now will be found by the next server. The error says why it will not.
    pub fn verify(&mut self) -> Result<(), String> {
        for (path, expected) in &self.identities {
            match identity(path) {
                Ok(found) if found == *expected => {}
                Ok(_) => return Err(format!("{} has been replaced", path.display())),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    return Err(format!("{} has been removed", path.display()));
                }
                Err(error) => return Err(format!("{} cannot be reached: {error}", path.display())),
            }
        }
        let mut header = [0; HEADER.len()];
        let size = self.database.metadata().map_or(0, |file| file.len());
        if size < self.size || self.database.read_exact_at(&mut header, 0).is_err() || header != *HEADER {
            return Err(format!("{} has been emptied, cut off or overwritten", self.identities[0].0.display()));
        }
        self.size = size;
        Ok(())
    }
}

fn identity(path: &Path) -> io::Result<(u64, u64)> {
    fs::metadata(path).map(|file| (file.dev(), file.ino()))
}
