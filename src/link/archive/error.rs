//! Why an archive was not packed or unpacked.

use crate::link::{
    error::{LinkError, OldAgent},
    files::FileError,
};

/// An error of an operation on an archive.
#[derive(Debug, thiserror::Error)]
pub enum ArchiveError {
    /// The archive is damaged, or has a member that is not allowed.
    #[error("{0}")]
    Invalid(String),
    /// This member passes the bound on bytes.
    #[error("{0}: the archive is too large")]
    TooLarge(String),
    #[error("the archive has too many members")]
    TooManyMembers,
    /// The stream that holds the archive failed.
    #[error("cannot read the archive: {0}")]
    Source(std::io::Error),
    #[error(transparent)]
    OldAgent(#[from] OldAgent),
    #[error(transparent)]
    File(#[from] FileError),
}

impl From<LinkError> for ArchiveError {
    fn from(error: LinkError) -> Self {
        Self::File(error.into())
    }
}

/// The start of a member's path, for a message.
pub(super) fn shown(path: &[u8]) -> String {
    String::from_utf8_lossy(&path[..path.len().min(512)]).into_owned()
}
