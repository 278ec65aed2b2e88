//! What can go wrong with a call about runs.

use crate::{
    model::{EnvironmentId, InvalidField},
    pool::PoolError,
    problems::ProblemError,
    spool::Busy,
    store::runs::StoreError,
};

/// Why a call about runs was refused, or failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum RunError {
    #[error("there is no such run")]
    UnknownRun,
    #[error("the run has no result for a case with that number")]
    UnknownCase,
    #[error("the run has no such case, or the case has no such part")]
    UnknownPart,
    #[error("executionEnvironmentId: there is no environment {0}")]
    UnknownEnvironment(EnvironmentId),
    #[error(transparent)]
    Invalid(#[from] InvalidField),
    /// The request passes a cap of its token.
    #[error("{0}")]
    Forbidden(String),
    /// The request does not fit the state of a run.
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    QueueFull(String),
    /// The named part of a run is damaged, or was stored by a later release.
    #[error("the run's stored {0} cannot be read")]
    Unreadable(&'static str),
    #[error("the run's request has been dropped to make room for newer runs")]
    RequestDropped,
    #[error("the run's problem has been changed or deleted since, and its former cases are not kept")]
    ProblemReplaced,
    #[error(transparent)]
    Busy(#[from] Busy),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Pool(#[from] PoolError),
    #[error(transparent)]
    Problem(#[from] ProblemError),
}
