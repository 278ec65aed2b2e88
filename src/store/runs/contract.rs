//! The operations on stored runs, which both stores offer.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use uuid::Uuid;

use super::{
    copy::RunCopy,
    records::{
        Backlog, EarlierRun, End, EndedRun, Filter, Holding, Idempotency, NewRun, PendingWebhook, StoredJob, Tally,
        Trace,
    },
};
use crate::{
    model::{
        EnvironmentId,
        run::{Callback, Dialect, Millis, RunSummary, Seq},
    },
    store::error::StoreError,
};

pub(super) type Result<T> = std::result::Result<T, StoreError>;

/// The stored runs.
pub type RunStore = Arc<dyn RunOperations>;

/// A change is durable when its future resolves, and every later read sees it.
#[async_trait]
pub trait RunOperations: Send + Sync {
    /// Waits for the changes under way, and tells whether a new run could be kept now.
    async fn check(&self) -> Result<()>;

    async fn backlog(&self) -> Result<Backlog>;

    /// Stores a run, unless an earlier one has the same `Idempotency-Key`. That one is returned then.
    async fn insert(&self, seq: Seq, run: NewRun) -> Result<Option<EarlierRun>>;

    /// Stores runs from a backup, all of them or none.
    async fn import(&self, runs: Vec<RunCopy>) -> Result<()>;

    /// Undoes an `insert` that was reported as failed, and may have been carried out all the same.
    async fn discard(&self, seq: Seq) -> Result<()>;

    /// Finds the run of the token `owner` that first used an `Idempotency-Key`.
    async fn find_earlier(&self, owner: String, idempotency: Idempotency) -> Result<Option<EarlierRun>>;

    /// Starts to record a failed delivery and the time of the next one. Nobody learns whether that succeeds.
    fn postpone(&self, seq: Seq, attempts: u32, due: Millis, error: String);

    /// Keeps what has been graded of a run that has not ended, in place of what was kept before.
    async fn save_progress(&self, seq: Seq, progress: Bytes) -> Result<()>;

    async fn progress(&self, seq: Seq) -> Result<Option<Vec<u8>>>;

    /// Records all of these ends or none, and tells whether a webhook became due. A run keeps its first end.
    async fn end(&self, ends: Vec<End>) -> Result<bool>;

    /// Erases runs that have ended.
    async fn erase(&self, ids: Vec<Uuid>) -> Result<()>;

    /// Replaces the outcomes of ended runs with smaller ones, and drops their requests if those are large.
    async fn trim(&self, runs: Vec<(Seq, Option<Vec<u8>>)>, max_request_bytes: u32) -> Result<()>;

    /// Tells what each token's ended runs take up.
    async fn holdings(&self) -> Result<Vec<Holding>>;

    /// Lists the runs that ended before `cutoff`, the earliest first.
    async fn ended_before(&self, cutoff: Millis, limit: u32) -> Result<Vec<EndedRun>>;

    /// Lists a token's ended runs, the earliest first. A run is `awaited` while its webhook is pending, or while it has
    /// failed and not been retried.
    async fn oldest(&self, owner: String, trimmed: bool, awaited: bool, limit: u32) -> Result<Vec<EndedRun>>;

    /// Records whether the queue starts runs.
    async fn set_enabled(&self, enabled: bool) -> Result<()>;

    async fn find(&self, id: Uuid) -> Result<Option<(Seq, RunSummary)>>;

    /// Lists runs, the newest first. The store does not know which unfinished runs are `running`, so the caller tells.
    async fn list(&self, filter: Filter, running: Vec<Seq>) -> Result<Vec<(Seq, RunSummary)>>;

    /// Lists the ids of a token's runs of a foreign API, the newest first, and counts them all.
    async fn dialect_page(&self, dialect: Dialect, owner: String, skipped: u64, count: u32)
    -> Result<(Vec<Uuid>, u64)>;

    /// Counts a token's runs of a foreign API.
    async fn dialect_tallies(&self, dialect: Dialect, owner: String) -> Result<Vec<Tally>>;

    /// Lists the versions of problems that unfinished runs were admitted against.
    async fn problem_versions_in_use(&self) -> Result<Vec<String>>;

    /// Counts the failed runs that have not been retried.
    async fn failed_by_environment(&self) -> Result<Vec<(EnvironmentId, u32)>>;

    /// Reads the body that asked for a run.
    async fn request(&self, seq: Seq) -> Result<Option<Vec<u8>>>;

    /// Reads the job of a run that has not ended.
    async fn job(&self, seq: Seq) -> Result<Option<(StoredJob, Trace)>>;

    /// Reads the job of a foreign run that has failed or been cancelled.
    async fn kept_job(&self, seq: Seq) -> Result<Option<Vec<u8>>>;

    /// Reads the encoded outcome of a run that is `done`.
    async fn outcome(&self, seq: Seq) -> Result<Option<Vec<u8>>>;

    /// Lists the next `each` webhooks of every token and receiver, the earliest first. No backlog hides another.
    async fn pending_webhooks(&self, each: u32) -> Result<Vec<PendingWebhook>>;

    /// Records an attempt at a run's webhook, and the time of the next one if there is to be one.
    async fn record_webhook_attempt(&self, seq: Seq, callback: Callback, next: Option<Millis>) -> Result<()>;
}
