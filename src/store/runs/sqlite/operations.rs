//! The operations on runs in SQLite.

use std::{path::Path, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use uuid::Uuid;

use super::{callbacks, copies, database::Database, dialects, holdings, listing, rows};
use crate::{
    model::{
        EnvironmentId,
        run::{Callback, Dialect, Millis, RunSummary, Seq},
    },
    store::{
        blobs::Health,
        runs::{
            contract::{Result, RunOperations, RunStore},
            copy::RunCopy,
            records::{
                Backlog, EarlierRun, End, EndedRun, Filter, Holding, Idempotency, NewRun, PendingWebhook, StoredJob,
                Tally, Trace,
            },
        },
    },
};

/// An outcome up to this size may use the last room on a full disk.
const MAX_SMALL_OUTCOME_BYTES: usize = 64 << 10;

/// Opens the runs of a data directory, whose lock the caller holds. `blobs` tells of the store that has their
/// problems' data. This blocks.
pub fn open(directory: &Path, blobs: Health) -> anyhow::Result<RunStore> {
    Ok(Arc::new(SqliteRuns { database: Database::open(directory)?, blobs }))
}

struct SqliteRuns {
    database: Database,
    blobs: Health,
}

#[async_trait]
impl RunOperations for SqliteRuns {
    async fn check(&self) -> Result<()> {
        self.database.write(1, |_| Ok(())).await?;
        self.blobs.outage().map_or(Ok(()), Err)
    }

    async fn backlog(&self) -> Result<Backlog> {
        self.database.read(rows::backlog).await
    }

    async fn insert(&self, seq: Seq, run: NewRun) -> Result<Option<EarlierRun>> {
        let (idempotency, run) = (run.idempotency.clone(), RunCopy::queued(seq, run));
        self.database.write(run.bytes(), move |db| rows::insert(db, &run, idempotency.as_ref())).await
    }

    async fn import(&self, runs: Vec<RunCopy>) -> Result<()> {
        let bytes = runs.iter().map(RunCopy::bytes).sum();
        self.database.write(bytes, move |db| runs.iter().try_for_each(|run| copies::insert(db, run))).await
    }

    async fn discard(&self, seq: Seq) -> Result<()> {
        self.database.write(0, move |db| rows::discard(db, seq)).await
    }

    async fn find_earlier(&self, owner: String, idempotency: Idempotency) -> Result<Option<EarlierRun>> {
        self.database.read(move |db| rows::earlier(db, &owner, &idempotency)).await
    }

    fn postpone(&self, seq: Seq, attempts: u32, due: Millis, error: String) {
        drop(self.database.write(0, move |db| rows::postpone(db, seq, attempts, due, &error)));
    }

    async fn save_progress(&self, seq: Seq, progress: Bytes) -> Result<()> {
        self.database.write(progress.len(), move |db| rows::save_progress(db, seq, &progress)).await
    }

    async fn progress(&self, seq: Seq) -> Result<Option<Vec<u8>>> {
        self.database.read(move |db| rows::body(db, "progress", seq)).await
    }

    async fn end(&self, ends: Vec<End>) -> Result<bool> {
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

    async fn erase(&self, ids: Vec<Uuid>) -> Result<()> {
        self.database.write(0, move |db| ids.iter().try_for_each(|id| rows::erase(db, *id))).await
    }

    async fn trim(&self, runs: Vec<(Seq, Option<Vec<u8>>)>, max_request_bytes: u32) -> Result<()> {
        let write = self.database.write(0, move |db| {
            runs.iter().try_for_each(|(seq, outcome)| holdings::trim(db, *seq, outcome.as_deref(), max_request_bytes))
        });
        write.await
    }

    async fn holdings(&self) -> Result<Vec<Holding>> {
        self.database.read(holdings::all).await
    }

    async fn ended_before(&self, cutoff: Millis, limit: u32) -> Result<Vec<EndedRun>> {
        self.database.read(move |db| holdings::ended_before(db, cutoff, limit)).await
    }

    async fn oldest(&self, owner: String, trimmed: bool, awaited: bool, limit: u32) -> Result<Vec<EndedRun>> {
        self.database.read(move |db| holdings::oldest(db, &owner, trimmed, awaited, limit)).await
    }

    async fn set_enabled(&self, enabled: bool) -> Result<()> {
        self.database.write(0, move |db| rows::set_enabled(db, enabled)).await
    }

    async fn find(&self, id: Uuid) -> Result<Option<(Seq, RunSummary)>> {
        self.database.read(move |db| listing::find(db, id)).await
    }

    async fn list(&self, filter: Filter, running: Vec<Seq>) -> Result<Vec<(Seq, RunSummary)>> {
        self.database.scan(move |db| listing::list(db, &filter, &running)).await
    }

    async fn dialect_page(
        &self,
        dialect: Dialect,
        owner: String,
        skipped: u64,
        count: u32,
    ) -> Result<(Vec<Uuid>, u64)> {
        self.database.scan(move |db| dialects::page(db, dialect, &owner, skipped, count)).await
    }

    async fn dialect_tallies(&self, dialect: Dialect, owner: String) -> Result<Vec<Tally>> {
        self.database.scan(move |db| dialects::tallies(db, dialect, &owner)).await
    }

    async fn problem_versions_in_use(&self) -> Result<Vec<String>> {
        self.database.scan(listing::problem_versions_in_use).await
    }

    async fn failed_by_environment(&self) -> Result<Vec<(EnvironmentId, u32)>> {
        self.database.read(listing::failed_by_environment).await
    }

    async fn request(&self, seq: Seq) -> Result<Option<Vec<u8>>> {
        self.database.read(move |db| rows::body(db, "requests", seq)).await
    }

    async fn job(&self, seq: Seq) -> Result<Option<(StoredJob, Trace)>> {
        self.database.read(move |db| rows::job(db, seq)).await
    }

    async fn kept_job(&self, seq: Seq) -> Result<Option<Vec<u8>>> {
        self.database.read(move |db| rows::body(db, "jobs", seq)).await
    }

    async fn outcome(&self, seq: Seq) -> Result<Option<Vec<u8>>> {
        self.database.read(move |db| rows::body(db, "outcomes", seq)).await
    }

    async fn pending_webhooks(&self, each: u32) -> Result<Vec<PendingWebhook>> {
        self.database.read(move |db| callbacks::pending(db, each)).await
    }

    async fn record_webhook_attempt(&self, seq: Seq, callback: Callback, next: Option<Millis>) -> Result<()> {
        self.database.write(0, move |db| callbacks::attempted(db, seq, &callback, next)).await
    }
}
