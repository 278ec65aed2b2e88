//! Keeps graded runs, in SQLite or PostgreSQL. Jobs and outcomes are opaque bytes here.

mod contract;
mod copy;
pub(super) mod postgres;
mod records;
pub(super) mod sqlite;

pub use contract::RunStore;
pub use copy::RunCopy;
pub use records::{
    Backlog, EarlierRun, End, EndedRun, Filter, Holding, Idempotency, NewRun, PendingWebhook, StoredJob, Tally, Trace,
};

pub use super::error::StoreError;
