//! The operations on stored runs.

use std::{path::Path, sync::Arc};

use bytes::Bytes;
use uuid::Uuid;

use super::{
    callbacks,
    database::{Database, StoreError},
    dialects, holdings, listing,
    records::{
        Backlog, EarlierRun, End, EndedRun, Filter, Holding, Idempotency, NewRun, PendingWebhook, StoredJob, Tally,
        Trace,
    },
    rows,
};
use crate::model::{
    EnvironmentId,
    run::{Callback, Dialect, Millis, RunSummary, Seq},
};

type Result<T> = std::result::Result<T, StoreError>;

/// An outcome up to this size may use the last room on a full disk.
const MAX_SMALL_OUTCOME_BYTES: usize = 64 << 10;

/// The stored runs. A change is on disk when its future resolves, and every later read sees it. It is cheap to clone.
#[derive(Clone)]
pub struct RunStore {
    database: Arc<Database>,
}

impl RunStore {
    /// Opens the store in a data directory, whose lock the caller holds. This blocks.
    pub fn open(directory: &Path) -> anyhow::Result<Self> {
        Ok(Self { database: Arc::new(Database::open(directory)?) })
    }

    /// Waits for the changes under way, and tells whether a new run could be kept now.
    pub async fn check(&self) -> Result<()> {
        self.database.write(1, |_| Ok(())).await
    }

    pub async fn backlog(&self) -> Result<Backlog> {
        self.database.read(rows::backlog).await
    }

    /// Stores a run, unless an earlier one has the same `Idempotency-Key`. That one is returned then.
    pub async fn insert(&self, seq: Seq, run: NewRun) -> Result<Option<EarlierRun>> {
        self.database.write(run.request.len() + run.job.len(), move |db| rows::insert(db, seq, &run)).await
    }

    /// Undoes an `insert` that was reported as failed, and may have been carried out all the same.
    pub async fn discard(&self, seq: Seq) -> Result<()> {
        self.database.write(0, move |db| rows::discard(db, seq)).await
    }

    /// Finds the run of the token `owner` that first used an `Idempotency-Key`.
    pub async fn find_earlier(&self, owner: String, idempotency: Idempotency) -> Result<Option<EarlierRun>> {
        self.database.read(move |db| rows::earlier(db, &owner, &idempotency)).await
    }

    /// Starts to record a failed delivery and the time of the next one. Nobody learns whether that succeeds.
    pub fn postpone(&self, seq: Seq, attempts: u32, due: Millis, error: String) {
        drop(self.database.write(0, move |db| rows::postpone(db, seq, attempts, due, &error)));
    }

    /// Keeps what has been graded of a run that has not ended, in place of what was kept before.
    pub async fn save_progress(&self, seq: Seq, progress: Bytes) -> Result<()> {
        self.database.write(progress.len(), move |db| rows::save_progress(db, seq, &progress)).await
    }

    pub async fn progress(&self, seq: Seq) -> Result<Option<Vec<u8>>> {
        self.database.read(move |db| rows::body(db, "progress", seq)).await
    }

    /// Records all of these ends or none, and tells whether a webhook became due. A run keeps its first end.
    pub async fn end(&self, ends: Vec<End>) -> Result<bool> {
        let bytes = ends.iter().filter_map(|end| end.outcome.as_ref()).map(Bytes::len);
        let write = self.database.write(bytes.filter(|bytes| *bytes > MAX_SMALL_OUTCOME_BYTES).sum(), move |db| {
            let mut webhook_due = false;
            for end in &ends {
                webhook_due |= rows::end(db, end)?;
            }
            Ok(webhook_due)
        });
        write.await
    }

    /// Erases runs that have ended.
    pub async fn erase(&self, ids: Vec<Uuid>) -> Result<()> {
        self.database.write(0, move |db| ids.iter().try_for_each(|id| rows::erase(db, *id))).await
    }

    /// Replaces the outcomes of ended runs with smaller ones, and drops their requests if those are large.
    pub async fn trim(&self, runs: Vec<(Seq, Option<Vec<u8>>)>, max_request_bytes: u32) -> Result<()> {
        let write = self.database.write(0, move |db| {
            runs.iter().try_for_each(|(seq, outcome)| holdings::trim(db, *seq, outcome.as_deref(), max_request_bytes))
        });
        write.await
    }

    /// Tells what each token's ended runs take up.
    pub async fn holdings(&self) -> Result<Vec<Holding>> {
        self.database.read(holdings::all).await
    }

    /// Lists the runs that ended before `cutoff`, the earliest first.
    pub async fn ended_before(&self, cutoff: Millis, limit: u32) -> Result<Vec<EndedRun>> {
        self.database.read(move |db| holdings::ended_before(db, cutoff, limit)).await
    }

    /// Lists a token's ended runs, the earliest first. A run is `awaited` while its webhook is pending, or while it has
    /// failed and not been retried.
    pub async fn oldest(&self, owner: String, trimmed: bool, awaited: bool, limit: u32) -> Result<Vec<EndedRun>> {
        self.database.read(move |db| holdings::oldest(db, &owner, trimmed, awaited, limit)).await
    }

    /// Records whether the queue starts runs.
    pub async fn set_enabled(&self, enabled: bool) -> Result<()> {
        self.database.write(0, move |db| rows::set_enabled(db, enabled)).await
    }

    pub async fn find(&self, id: Uuid) -> Result<Option<(Seq, RunSummary)>> {
        self.database.read(move |db| listing::find(db, id)).await
    }

    /// Lists runs, the newest first. The store does not know which unfinished runs are `running`, so the caller tells.
    pub async fn list(&self, filter: Filter, running: Vec<Seq>) -> Result<Vec<(Seq, RunSummary)>> {
        self.database.scan(move |db| listing::list(db, &filter, &running)).await
    }

    /// Lists the ids of a token's runs of a foreign API, the newest first, and counts them all.
    pub async fn dialect_page(
        &self,
        dialect: Dialect,
        owner: String,
        skipped: u64,
        count: u32,
    ) -> Result<(Vec<Uuid>, u64)> {
        self.database.scan(move |db| dialects::page(db, dialect, &owner, skipped, count)).await
    }

    /// Counts a token's runs of a foreign API.
    pub async fn dialect_tallies(&self, dialect: Dialect, owner: String) -> Result<Vec<Tally>> {
        self.database.scan(move |db| dialects::tallies(db, dialect, &owner)).await
    }

    /// Lists the versions of problems that unfinished runs were admitted against.
    pub async fn problem_versions_in_use(&self) -> Result<Vec<String>> {
        self.database.scan(listing::problem_versions_in_use).await
    }

    /// Counts the failed runs that have not been retried.
    pub async fn failed_by_environment(&self) -> Result<Vec<(EnvironmentId, u32)>> {
        self.database.read(listing::failed_by_environment).await
    }

    /// Reads the body that asked for a run.
    pub async fn request(&self, seq: Seq) -> Result<Option<Vec<u8>>> {
        self.database.read(move |db| rows::body(db, "requests", seq)).await
    }

    /// Reads the job of a run that has not ended.
    pub async fn job(&self, seq: Seq) -> Result<Option<(StoredJob, Trace)>> {
        self.database.read(move |db| rows::job(db, seq)).await
    }

    /// Reads the job of a foreign run that has failed or been cancelled.
    pub async fn kept_job(&self, seq: Seq) -> Result<Option<Vec<u8>>> {
        self.database.read(move |db| rows::body(db, "jobs", seq)).await
    }

    /// Reads the encoded outcome of a run that is `done`.
    pub async fn outcome(&self, seq: Seq) -> Result<Option<Vec<u8>>> {
        self.database.read(move |db| rows::body(db, "outcomes", seq)).await
    }

    /// Lists the next `each` webhooks of every token and receiver, the earliest first. No backlog hides another.
    pub async fn pending_webhooks(&self, each: u32) -> Result<Vec<PendingWebhook>> {
        self.database.read(move |db| callbacks::pending(db, each)).await
    }

    /// Records an attempt at a run's webhook, and the time of the next one if there is to be one.
    pub async fn record_webhook_attempt(&self, seq: Seq, callback: Callback, next: Option<Millis>) -> Result<()> {
        self.database.write(0, move |db| callbacks::attempted(db, seq, &callback, next)).await
    }
}
