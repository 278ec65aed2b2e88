//! Why an execution cannot be prepared, started, resumed or stopped.

use crate::{link::OldAgent, pool::PoolError};

/// An error of an operation on an execution.
#[derive(Debug, thiserror::Error)]
pub enum ExecutionError {
    #[error("the server is stopping")]
    Stopping,
    #[error("executionID: is unknown, used or expired")]
    UnknownTicket,
    #[error("the runner has no such execution, or it has ended")]
    UnknownExecution,
    /// A viewer wants to resume at output that is no longer kept, or was never sent.
    #[error("offset: must be from {first} to {last}")]
    OffsetNotKept { first: u64, last: u64 },
    /// A viewer acknowledged output that was never sent.
    #[error("offset: only {sent} bytes were sent")]
    OffsetNotSent { sent: u64 },
    #[error(transparent)]
    OldAgent(#[from] OldAgent),
    #[error(transparent)]
    Pool(#[from] PoolError),
}
