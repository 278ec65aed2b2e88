//! The operations on stored runs.

use std::path::Path;

use bytes::Bytes;
use uuid::Uuid;

use super::{
    callbacks,
    database::{Database, StoreError},
    records::{Backlog, EarlierRun, End, Filter, Idempotency, NewRun, PendingWebhook, StoredJob, Trace},
    rows,
};
use crate::model::{
    EnvironmentId,
    run::{Callback, Millis, RunSummary, Seq},
};

type Result<T> = std::result::Result<T, StoreError>;

/// The stored runs. A change is on disk when its future resolves, and every later read sees it.
pub struct RunStore {
    database: Database,
}

impl RunStore {
    /// Opens the store in a data directory, whose lock the caller holds. This blocks.
    pub fn open(directory: &Path) -> anyhow::Result<Self> {
        Ok(Self { database: Database::open(directory)? })
    }

    pub async fn backlog(&self) -> Result<Backlog> {
        self.database.read(rows::backlog).await
    }

    /// Stores a run, unless an earlier one has the same `Idempotency-Key`. That one is returned then.
    pub async fn insert(&self, seq: Seq, run: NewRun) -> Result<Option<EarlierRun>> {
        self.database.write(run.request.len() + run.job.len(), move |db| rows::insert(db, seq, &run)).await
    }

    /// Finds the run of the token `owner` that first used an `Idempotency-Key`.
    pub async fn find_earlier(&self, owner: String, idempotency: Idempotency) -> Result<Option<EarlierRun>> {
        self.database.read(move |db| rows::earlier(db, &owner, &idempotency)).await
    }

    /// Starts to record a failed delivery and the time of the next one. Nobody learns whether that succeeds.
    pub fn postpone(&self, seq: Seq, attempts: u32, due: Millis, error: String) {
        drop(self.database.write(0, move |db| rows::postpone(db, seq, attempts, due, &error)));
    }

    /// Records all of these ends or none, and tells whether a webhook became due. A run keeps its first end.
    pub async fn end(&self, ends: Vec<End>) -> Result<bool> {
        let bytes = ends.iter().filter_map(|end| end.outcome.as_ref()).map(Bytes::len).sum();
        let write = self.database.write(bytes, move |db| {
            let mut webhook_due = false;
            for end in &ends {
                webhook_due |= rows::end(db, end)?;
            }
            Ok(webhook_due)
        });
        write.await
    }

    /// Erases a run that has ended.
    pub async fn erase(&self, id: Uuid) -> Result<()> {
        self.database.write(0, move |db| rows::erase(db, id)).await
    }

    /// Erases some of the runs that ended before `cutoff`, or that make the ended runs larger than `max_bytes`.
    /// Tells whether there were any.
    pub async fn erase_expired(&self, cutoff: Millis, max_bytes: u64) -> Result<bool> {
        if self.database.read(move |db| rows::expired(db, cutoff, max_bytes)).await?.is_none() {
            return Ok(false);
        }
        self.database.write(0, move |db| rows::expire(db, cutoff, max_bytes)).await?;
        Ok(true)
    }

    /// Records whether the queue starts runs.
    pub async fn set_enabled(&self, enabled: bool) -> Result<()> {
        self.database.write(0, move |db| rows::set_enabled(db, enabled)).await
    }

    pub async fn find(&self, id: Uuid) -> Result<Option<(Seq, RunSummary)>> {
        self.database.read(move |db| rows::find(db, id)).await
    }

    /// Lists runs, the newest first. The store does not know which unfinished runs are `running`, so the caller tells.
    pub async fn list(&self, filter: Filter, running: Vec<Seq>) -> Result<Vec<(Seq, RunSummary)>> {
        self.database.read(move |db| rows::list(db, &filter, &running)).await
    }

    /// Counts the failed runs that have not been retried.
    pub async fn failed_by_environment(&self) -> Result<Vec<(EnvironmentId, u32)>> {
        self.database.read(rows::failed_by_environment).await
    }

    /// Reads the body that asked for a run.
    pub async fn request(&self, seq: Seq) -> Result<Option<Vec<u8>>> {
        self.database.read(move |db| rows::request(db, seq)).await
    }

    /// Reads the job of a run that has not ended.
    pub async fn job(&self, seq: Seq) -> Result<Option<(StoredJob, Trace)>> {
        self.database.read(move |db| rows::job(db, seq)).await
    }

    /// Reads the encoded outcome of a run that is `done`.
    pub async fn outcome(&self, seq: Seq) -> Result<Option<Vec<u8>>> {
        self.database.read(move |db| rows::outcome(db, seq)).await
    }

    /// Lists the next `each` webhooks of every receiver, the earliest first. One receiver's backlog hides no other's.
    pub async fn pending_webhooks(&self, each: u32) -> Result<Vec<PendingWebhook>> {
        self.database.read(move |db| callbacks::pending(db, each)).await
    }

    /// Records an attempt at a run's webhook, and the time of the next one if there is to be one.
    pub async fn record_webhook_attempt(&self, seq: Seq, callback: Callback, next: Option<Millis>) -> Result<()> {
        self.database.write(0, move |db| callbacks::attempted(db, seq, &callback, next)).await
    }
}
