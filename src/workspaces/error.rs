//! Why a workspace cannot be claimed, read, deleted or saved.

use std::io;

use crate::{
    config::Limit,
    link::{ArchiveError, FileError, OldAgent, WriteFailure},
    model::RunnerId,
    pool::PoolError,
    store::StoreError,
};

/// An error of an operation on a workspace. Clients see the texts.
#[derive(Debug, thiserror::Error)]
pub enum WorkspaceError {
    #[error("this token has no such workspace")]
    Unknown,
    #[error("workspace: is in use by the runner {0}")]
    InUse(RunnerId),
    #[error("workspace: its last lease is still being saved")]
    StillSaving,
    #[error("workspace: another claim of it is still waiting for a runner or for its files")]
    BeingClaimed,
    #[error("workspace: this token's workspaces are at their limit of {0}; delete one")]
    TooMany(Limit),
    #[error("{member}: with it the workspace has more bytes than the limit of {limit}")]
    TooLarge { member: String, limit: Limit },
    #[error("this token's workspaces would have more bytes than the limit of {0}")]
    OverQuota(Limit),
    #[error("workspace: does not fit into a runner of this environment: {0}")]
    DoesNotFit(String),
    #[error("the store of workspaces failed: {0}")]
    Store(#[from] io::Error),
    /// The runner could not read or write a file.
    #[error("{0}")]
    Files(String),
    #[error(transparent)]
    OldAgent(#[from] OldAgent),
    #[error(transparent)]
    Pool(#[from] PoolError),
}

impl WorkspaceError {
    /// Whether the database or the blob store is away.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Store(error) if StoreError::outage_in(error).is_some())
    }

    /// Converts a failed transfer. `limit` is the bound on a workspace's size.
    pub(super) fn of_archive(error: ArchiveError, limit: Limit) -> Self {
        match error {
            ArchiveError::TooLarge(member) => Self::TooLarge { member, limit },
            ArchiveError::OldAgent(error) => error.into(),
            ArchiveError::Source(error) => error.into(),
            ArchiveError::Invalid(_) | ArchiveError::TooManyMembers => io::Error::other(error).into(),
            ArchiveError::File(FileError::Link(error)) => PoolError::Unreachable(error.to_string()).into(),
            ArchiveError::File(FileError::Unwritable(problem, WriteFailure::NoSpace)) => Self::DoesNotFit(problem),
            ArchiveError::File(error) => Self::Files(error.to_string()),
        }
    }
}
