//! Reads a job's data, which is in the job itself or in the blob store.

use std::{
    fs::File,
    io::{self, Write},
    os::fd::{AsRawFd, OwnedFd},
    sync::Arc,
};

use bytes::Bytes;
use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use parking_lot::Mutex;
use rustix::fs::{self, MemfdFlags, Mode, SealFlags};

use super::{contract::Halt, lru::Lru};
use crate::{model::blob::Blob, runs::job::Data, store::blobs::Blobs, wire::INPUT_FILE_NAME};

/// The bounds on the inputs that are kept in memory for all runs.
const MAX_SHARED_BYTES: u64 = 64 << 20;
const MAX_SHARED_FILES: usize = 128;
/// A smaller input is sent as quickly as it is passed.
const MIN_SHARED_BYTES: u64 = 32 << 10;

/// The grader's access to data.
pub(super) struct DataSource {
    blobs: Blobs,
    /// Sealed files in memory. A class submits against the same inputs, and these reach a runner without a copy.
    shared: Mutex<Lru<Blob, Arc<File>>>,
}

pub(super) fn unreadable(error: io::Error) -> Halt {
    Halt::fault(format!("its problem's data cannot be read: {error}"))
}

impl DataSource {
    pub fn new(blobs: Blobs) -> Self {
        Self { blobs, shared: Mutex::new(Lru::new(MAX_SHARED_FILES, MAX_SHARED_BYTES)) }
    }

    pub async fn read(&self, data: &Data) -> Result<Bytes, Halt> {
        match data {
            Data::Inline(bytes) => Ok(bytes.clone()),
            Data::Blob(blob) => self.blobs.read(blob).await.map_err(unreadable),
        }
    }

    pub async fn stream(&self, data: &Data) -> io::Result<BoxStream<'static, io::Result<Bytes>>> {
        match data {
            Data::Blob(blob) if blob.size >= MIN_SHARED_BYTES => self.blobs.stream(blob).await,
            Data::Blob(blob) => Ok(stream::iter([self.blobs.read(blob).await]).boxed()),
            Data::Inline(bytes) => Ok(stream::iter([Ok(bytes.clone())]).boxed()),
        }
    }

    /// Opens an input as a file that nobody can change, if it is worth keeping for other runs.
    ///
    /// Only a server that is root does this. Any other may have the learners' uid, and they could change the file's mode.
    pub async fn open_shared(&self, data: &Data) -> io::Result<Option<OwnedFd>> {
        let is_worth_it = |blob: &&Blob| (MIN_SHARED_BYTES..=MAX_SHARED_BYTES).contains(&blob.size);
        let Some(blob) = data.blob().filter(is_worth_it).filter(|_| rustix::process::geteuid().is_root()) else {
            return Ok(None);
        };
        let known = self.shared.lock().get(blob);
        let file = match known {
            Some(file) => file,
            None => {
                let file = Arc::new(self.load(blob).await?);
                self.shared.lock().insert(*blob, file.clone(), blob.size);
                file
            }
        };
        // Each reader needs a position of its own.
        Ok(Some(File::open(format!("/proc/self/fd/{}", file.as_raw_fd()))?.into()))
    }

    async fn load(&self, blob: &Blob) -> io::Result<File> {
        let mut file = File::from(fs::memfd_create(INPUT_FILE_NAME, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
        let mut chunks = self.blobs.stream(blob).await?;
        while let Some(chunk) = chunks.try_next().await? {
            file.write_all(&chunk)?;
        }
        fs::fcntl_add_seals(&file, SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK | SealFlags::SEAL)?;
        // Readable by all, so that a program can open /dev/stdin.
        fs::fchmod(&file, Mode::from_raw_mode(0o444))?;
        Ok(file)
    }
}
