//! What can go wrong with a call about problems.

use std::io;

use crate::{model::InvalidField, store::StoreError};

/// Why a call about problems was refused, or failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ProblemError {
    #[error("problem: there is no problem \"{0:.64}\", or it is not shared with this token")]
    Unknown(String),
    #[error("the problem has no such case, or the case has no such part")]
    UnknownCase,
    #[error("problem {0} belongs to another token")]
    NotOwner(String),
    /// For a package, the field is the path of the entry at fault.
    #[error(transparent)]
    Invalid(#[from] InvalidField),
    /// The token has stored as much as it may.
    #[error("{0}")]
    Quota(String),
    #[error("stored problem {id} cannot be read, so it must be put again or deleted: {cause}")]
    Damaged { id: String, cause: String },
    #[error("the disk of the server's data directory is full")]
    DiskFull,
    #[error(transparent)]
    Outage(StoreError),
    #[error("the store of problems failed: {0}")]
    Failed(String),
}

impl From<io::Error> for ProblemError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::DiskFull,
            _ => StoreError::outage_in(&error).cloned().map_or_else(|| Self::Failed(error.to_string()), Self::Outage),
        }
    }
}

impl From<tokio::task::JoinError> for ProblemError {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::Failed(error.to_string())
    }
}
