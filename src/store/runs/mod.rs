//! Keeps graded runs in SQLite. Jobs and outcomes are opaque bytes here.

mod callbacks;
mod database;
mod dialects;
mod files;
mod holdings;
mod listing;
mod operations;
mod records;
mod reserve;
mod rows;
#[cfg(test)]
mod tests;

pub use database::StoreError;
pub use operations::RunStore;
pub use records::{
    Backlog, EarlierRun, End, EndedRun, Filter, Holding, Idempotency, NewRun, PendingWebhook, StoredJob, Tally, Trace,
};
