//! Reading and removing a stored file, and telling damage from a fault that passes.

use std::{fs, io, path::Path};

use crate::model::stored::Unreadable;

/// Why a stored file was not read.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("it does not exist")]
    Missing,
    /// The file itself is at fault, so reading it again would not help.
    #[error("{0}")]
    Damaged(String),
    /// The read has failed for a cause that may pass, such as a lack of descriptors. The file may be fine.
    #[error(transparent)]
    Transient(io::Error),
}

impl From<Unreadable> for ReadError {
    fn from(error: Unreadable) -> Self {
        Self::Damaged(error.to_string())
    }
}

/// Removes a file so that a power cut does not bring it back. Succeeds if it is already gone.
pub(super) fn remove_durably(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other.and_then(|()| fs::File::open(path.parent().unwrap_or(path))?.sync_all()),
    }
}

pub(super) fn read_text(path: &Path) -> Result<String, ReadError> {
    crate::text::read_lossy(path).map_err(|error| match error.raw_os_error() {
        Some(libc::ENOENT) => ReadError::Missing,
        Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM) => ReadError::Transient(error),
        _ => ReadError::Damaged(error.to_string()),
    })
}

/// Like `read_text`, but no failure of the read itself counts as damage: on a network's file system it may pass.
pub(super) fn read_text_strictly(path: &Path) -> Result<String, ReadError> {
    crate::text::read_lossy(path).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => ReadError::Missing,
        kind => ReadError::Transient(io::Error::new(kind, format!("cannot read {}: {error}", path.display()))),
    })
}
