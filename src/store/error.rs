//! Why a store could not do what was asked.

use std::io;

/// An error of the store of runs, of the database or of the blob store.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    #[error("the disk of the server's data directory is full")]
    Full,
    #[error("the server is stopping")]
    Closed,
    /// No write can succeed until the store or its disk is repaired.
    #[error("the store of runs is out of service: {0}")]
    OutOfService(String),
    /// The database or the blob store is away. A write may have been carried out all the same.
    #[error("{0}")]
    Unreachable(String),
    /// This server does not lead, so nothing was written.
    #[error("this server is the standby: another one leads the database")]
    Deposed,
    /// This operation failed, and others may not.
    #[error("the store failed: {0}")]
    Failed(String),
}

impl StoreError {
    /// Whether the cause lies in the store and not in the operation, which is therefore worth trying again.
    pub fn is_outage(&self) -> bool {
        !matches!(self, Self::Failed(_))
    }

    /// The outage that an operation on blobs or on an index has met, if that is why it failed.
    pub fn outage_in(error: &io::Error) -> Option<&Self> {
        error.get_ref()?.downcast_ref().filter(|error: &&Self| error.is_outage())
    }
}

impl From<StoreError> for io::Error {
    fn from(error: StoreError) -> Self {
        Self::other(error)
    }
}
