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

impl ProblemError {
    /// For a failure to read the problem `id`. Only data that is missing or wrong is damage; all else may pass.
    pub(super) fn of_reading(id: &str, error: io::Error) -> Self {
        let is_lasting = matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::InvalidData);
        match Self::from(error) {
            Self::Failed(cause) if is_lasting => Self::Damaged { id: id.into(), cause },
            other => other,
        }
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_missing_or_wrong_data_is_damage() {
        let is_damage = |error: io::Error| matches!(ProblemError::of_reading("p", error), ProblemError::Damaged { .. });
        assert!(is_damage(io::ErrorKind::NotFound.into()));
        assert!(is_damage(io::ErrorKind::InvalidData.into()));
        assert!(!is_damage(io::Error::other("too many open files")));
    }
}
