//! The operations on runs in PostgreSQL.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::Notify;
use uuid::Uuid;

use super::{
    copies,
    listing::{self, number, parsed},
    outcomes::{self, Placed},
};
use crate::{
    model::{
        EnvironmentId,
        run::{Callback, Dialect, Millis, RunStatus, RunSummary, Seq, Verdict},
    },
    store::{
        binary::Binary,
        blobs::Blobs,
        error::StoreError,
        postgres::{Postgres, Row, Statement, Term, bytea, sql, text_of},
        runs::{
            contract::{Result, RunOperations, RunStore},
            copy::RunCopy,
            records::{
                Backlog, EarlierRun, End, EndedRun, Filter, Holding, Idempotency, NewRun, PendingWebhook, StoredJob,
                Tally, Trace, UnfinishedRun,
            },
        },
    },
};

/// A body up to this size is read within the usual timeout.
const MAX_SMALL_BODY_BYTES: i32 = 2 << 20;
/// The size of an ended run: its bodies, its metadata in the row and in `search`, and 512 bytes for the rest.
const SIZE: &str = "512 + 2 * coalesce(octet_length(metadata), 0)
    + coalesce((SELECT length(body) FROM requests WHERE requests.seq = runs.seq), 0)
    + coalesce((SELECT length(body) FROM jobs WHERE jobs.seq = runs.seq), 0)
    + coalesce((SELECT size FROM outcomes WHERE outcomes.seq = runs.seq), 0)";
const ENDED: &str =
    "SELECT seq, id, size, callbacks.due IS NOT NULL AS webhook_pending FROM runs LEFT JOIN callbacks USING (seq)";

/// Opens the runs for one term, and frees needless outputs while that lasts. Without a term they can only be read.
pub fn open(postgres: Postgres, term: Option<Term>, outputs: Blobs) -> RunStore {
    let runs = Arc::new(PostgresRuns { postgres, term: term.clone(), outputs, has_garbage: Notify::new() });
    if let Some(term) = term {
        let runs = runs.clone();
        tokio::spawn(async move {
            let sweep = outcomes::sweep_for_ever(&runs.postgres, &term, &runs.outputs, &runs.has_garbage);
            term.ended().run_until_cancelled(sweep).await
        });
    }
    runs
}

struct PostgresRuns {
    postgres: Postgres,
    term: Option<Term>,
    outputs: Blobs,
    has_garbage: Notify,
}

impl PostgresRuns {
    async fn write(&self, bytes: usize, statements: Vec<Statement>) -> Result<Vec<Vec<Row>>> {
        self.term.as_ref().ok_or(StoreError::Deposed)?.write(bytes, statements).await
    }

    async fn change(&self, statement: Statement) -> Result<()> {
        self.write(0, vec![statement]).await.map(drop)
    }

    async fn body(&self, table: &str, seq: Seq) -> Result<Option<Vec<u8>>> {
        Ok(self.row_with_body("body", &format!("FROM {table} WHERE seq = $1"), seq).await?.map(|row| row.get("body")))
    }

    /// Reads a row of a run, with the expression `body`, which may have many megabytes. `rest` is the query after it.
    ///
    /// The first query leaves a large body out and tells its size, so that the second gets the time that it needs.
    async fn row_with_body(&self, body: &str, rest: &str, seq: Seq) -> Result<Option<Row>> {
        let size = format!("octet_length({body})");
        let text = format!("SELECT {size} AS size, CASE WHEN {size} <= $2 THEN {body} END AS body {rest}");
        let row = self.postgres.query(sql!(text.clone(), seq, MAX_SMALL_BODY_BYTES)).await?.pop();
        match row.as_ref().map(|row| row.get::<_, i32>("size")) {
            Some(size) if size > MAX_SMALL_BODY_BYTES => {
                Ok(self.postgres.query_carrying(size as usize, sql!(text, seq, i32::MAX)).await?.pop())
            }
            _ => Ok(row),
        }
    }

    async fn ended_runs(&self, statement: Statement) -> Result<Vec<EndedRun>> {
        let ended_run = |row: &Row| EndedRun {
            seq: row.get("seq"),
            id: row.get("id"),
            size: number(row, "size"),
            webhook_pending: row.get("webhook_pending"),
        };
        Ok(self.postgres.scan(statement).await?.iter().map(ended_run).collect())
    }
}

fn earlier(owner: String, Idempotency { key, fingerprint }: Idempotency) -> Statement {
    let select = "SELECT id, fingerprint = $3 FROM runs WHERE owner = $1 AND idempotency_key = $2";
    sql!(select, owner, key.into_bytes(), fingerprint.to_vec())
}

fn earlier_run(rows: &[Row]) -> Option<EarlierRun> {
    rows.first().map(|row| EarlierRun { id: row.get(0), same_request: row.get(1) })
}

/// Changes nothing in a run that has ended. The last statement returns a row if the run has a webhook, also then,
/// since the answer to the first attempt may have been lost.
fn end(end: End, outcome: &Placed) -> [Statement; 2] {
    // A native run is retried from its request. A foreign one has only its job for that.
    let bodies = sql!(
        "WITH run AS (SELECT seq, dialect FROM runs WHERE seq = $1 AND finished_at IS NULL),
         job AS (DELETE FROM jobs WHERE seq = (SELECT seq FROM run WHERE dialect IS NULL OR $2)),
         graded AS (DELETE FROM progress WHERE seq = $1)
         INSERT INTO outcomes SELECT seq, $3, $4::bytea, $5::text FROM run WHERE num_nonnulls($4, $5) > 0",
        end.seq,
        end.status == RunStatus::Done,
        outcome.size,
        outcome.body.clone(),
        outcome.blob.clone(),
    );
    let row = sql!(
        format!(
            "WITH run AS (
                 UPDATE runs SET status = $2, verdict = $3, score = $4, max_score = $5, error = $6, attempts = $7,
                     started_at = $8, finished_at = $9, size = {SIZE}
                 WHERE seq = $1 AND finished_at IS NULL RETURNING seq
             ),
             webhook AS (UPDATE callbacks SET due = $9 WHERE seq = (SELECT seq FROM run))
             SELECT seq FROM callbacks WHERE seq = $1"
        ),
        end.seq,
        end.status.as_str(),
        end.verdict.map(Verdict::as_str),
        end.score,
        end.max_score,
        bytea(end.error),
        i64::from(end.attempts),
        end.started_at,
        end.finished_at,
    );
    [bodies, row]
}

fn inline_bytes(outcomes: &[Placed]) -> usize {
    outcomes.iter().filter_map(|outcome| outcome.body.as_ref()).map(|body| body.0.len()).sum()
}

#[async_trait]
impl RunOperations for PostgresRuns {
    async fn check(&self) -> Result<()> {
        self.write(0, Vec::new()).await?;
        self.outputs.outage().map_or(Ok(()), Err)
    }

    async fn backlog(&self) -> Result<Backlog> {
        let queue = sql!("SELECT enabled, (SELECT coalesce(max(seq), 0) FROM runs) FROM queue");
        let queue = self.write(0, vec![queue]).await?.remove(0);
        let queue = queue.first().ok_or_else(|| StoreError::Failed("the table queue has been emptied".into()))?;
        let unfinished = sql!(
            "SELECT seq, id, owner, environment, environment_uid, priority, key, size, due, attempts,
                 coalesce(length(body), 0)::bigint AS progress_bytes
             FROM runs LEFT JOIN progress USING (seq) WHERE status = 'queued' ORDER BY seq"
        );
        let run = |row: &Row| UnfinishedRun {
            seq: row.get("seq"),
            id: row.get("id"),
            owner: row.get("owner"),
            environment: EnvironmentId(number(row, "environment")),
            environment_uid: row.get("environment_uid"),
            priority: number(row, "priority"),
            key: text_of(row, "key"),
            size: number(row, "size"),
            progress_bytes: number(row, "progress_bytes"),
            due: row.get("due"),
            attempts: number(row, "attempts"),
        };
        let runs = self.postgres.scan(unfinished).await?.iter().map(run).collect();
        Ok(Backlog { enabled: queue.get(0), last_seq: queue.get(1), runs })
    }

    async fn insert(&self, seq: Seq, run: NewRun) -> Result<Option<EarlierRun>> {
        let mut statements = Vec::from_iter(run.idempotency.clone().map(|key| earlier(run.owner.clone(), key)));
        let (has_key, run) = (!statements.is_empty(), RunCopy::queued(seq, run));
        let (bytes, is_retry) = (run.bytes(), run.retry_of.is_some());
        statements.push(copies::insert(run, &Placed::default()));
        if is_retry {
            let link = "UPDATE runs SET retried_as = retry.id FROM runs AS retry
                        WHERE retry.seq = $1 AND runs.id = retry.retry_of";
            statements.push(sql!(link, seq));
        }
        let rows = self.write(bytes, statements).await?;
        Ok(if has_key { earlier_run(&rows[0]) } else { None })
    }

    async fn import(&self, runs: Vec<RunCopy>) -> Result<()> {
        let (mut statements, mut placed) = (Vec::new(), Vec::new());
        let bytes = runs.iter().map(RunCopy::bytes).sum();
        for mut run in runs {
            let outcome = outcomes::place(&self.outputs, run.outcome.take().map(|body| body.0)).await?;
            statements.push(copies::insert(run, &outcome));
            placed.push(outcome);
        }
        self.write(bytes, statements).await.map(drop)
    }

    async fn discard(&self, seq: Seq) -> Result<()> {
        self.change(sql!(
            "WITH run AS (DELETE FROM runs WHERE seq = $1 RETURNING id, retry_of)
             UPDATE runs SET retried_as = NULL FROM run WHERE runs.id = run.retry_of AND retried_as = run.id",
            seq,
        ))
        .await
    }

    async fn find_earlier(&self, owner: String, idempotency: Idempotency) -> Result<Option<EarlierRun>> {
        Ok(earlier_run(&self.postgres.query(earlier(owner, idempotency)).await?))
    }

    fn postpone(&self, seq: Seq, attempts: u32, due: Millis, error: String) {
        let update = "UPDATE runs SET attempts = $2, due = $3, error = $4 WHERE seq = $1 AND finished_at IS NULL";
        if let Some(term) = &self.term {
            drop(term.write(0, vec![sql!(update, seq, i64::from(attempts), due, error.into_bytes())]));
        }
    }

    async fn save_progress(&self, seq: Seq, progress: Bytes) -> Result<()> {
        let save = "INSERT INTO progress SELECT seq, $2 FROM runs WHERE seq = $1 AND finished_at IS NULL
                    ON CONFLICT (seq) DO UPDATE SET body = excluded.body";
        self.write(progress.len(), vec![sql!(save, seq, Binary(progress))]).await.map(drop)
    }

    async fn progress(&self, seq: Seq) -> Result<Option<Vec<u8>>> {
        self.body("progress", seq).await
    }

    async fn end(&self, ends: Vec<End>) -> Result<bool> {
        let (mut statements, mut placed) = (Vec::new(), Vec::new());
        for mut one in ends {
            let outcome = outcomes::place(&self.outputs, one.outcome.take()).await?;
            statements.extend(end(one, &outcome));
            placed.push(outcome);
        }
        Ok(self.write(inline_bytes(&placed), statements).await?.iter().any(|rows| !rows.is_empty()))
    }

    async fn erase(&self, ids: Vec<Uuid>) -> Result<()> {
        let erase = sql!(
            "WITH erased AS (DELETE FROM runs WHERE id = ANY($1) AND status <> 'queued' RETURNING seq)
             SELECT seq FROM erased JOIN outcomes USING (seq) WHERE blob IS NOT NULL",
            ids,
        );
        let freed = self.write(0, vec![erase]).await;
        if !freed.as_ref().is_ok_and(|rows| rows[0].is_empty()) {
            self.has_garbage.notify_one();
        }
        freed.map(drop)
    }

    async fn trim(&self, runs: Vec<(Seq, Option<Vec<u8>>)>, max_request_bytes: u32) -> Result<()> {
        let (mut statements, mut placed) = (Vec::new(), Vec::new());
        for (seq, outcome) in runs {
            let outcome = outcomes::place(&self.outputs, outcome.map(Bytes::from)).await?;
            statements.push(sql!(
                "WITH request AS (DELETE FROM requests WHERE seq = $1 AND length(body) > $2::bigint),
                 job AS (DELETE FROM jobs WHERE seq = $1 AND length(body) > $2)
                 UPDATE outcomes SET size = $3, body = $4, blob = $5
                 WHERE seq = $1 AND num_nonnulls($4::bytea, $5::text) > 0",
                seq,
                i64::from(max_request_bytes),
                outcome.size,
                outcome.body.clone(),
                outcome.blob.clone(),
            ));
            statements.push(sql!(
                format!("UPDATE runs SET trimmed = true, size = {SIZE} WHERE seq = $1 AND NOT trimmed"),
                seq
            ));
            placed.push(outcome);
        }
        let trimmed = self.write(inline_bytes(&placed), statements).await;
        self.has_garbage.notify_one();
        trimmed.map(drop)
    }

    async fn holdings(&self) -> Result<Vec<Holding>> {
        let rows = self.postgres.query(sql!("SELECT * FROM holdings WHERE bytes > 0")).await?;
        let holding = |row: &Row| Holding {
            owner: row.get("owner"),
            bytes: number(row, "bytes"),
            trimmed_bytes: number(row, "trimmed_bytes"),
        };
        Ok(rows.iter().map(holding).collect())
    }

    async fn ended_before(&self, cutoff: Millis, limit: u32) -> Result<Vec<EndedRun>> {
        let select = format!("{ENDED} WHERE finished_at < $1 ORDER BY finished_at LIMIT $2");
        self.ended_runs(sql!(select, cutoff, i64::from(limit))).await
    }

    async fn oldest(&self, owner: String, trimmed: bool, awaited: bool, limit: u32) -> Result<Vec<EndedRun>> {
        let select = format!(
            "{ENDED} WHERE runs.owner = $1 AND trimmed = $2 AND finished_at IS NOT NULL
                 AND (callbacks.due IS NOT NULL OR (runs.status = 'failed' AND retried_as IS NULL)) = $3
             ORDER BY finished_at LIMIT $4"
        );
        self.ended_runs(sql!(select, owner, trimmed, awaited, i64::from(limit))).await
    }

    async fn set_enabled(&self, enabled: bool) -> Result<()> {
        self.change(sql!("UPDATE queue SET enabled = $1", enabled)).await
    }

    async fn find(&self, id: Uuid) -> Result<Option<(Seq, RunSummary)>> {
        self.postgres.query(listing::find(id)).await?.first().map(listing::summary).transpose()
    }

    async fn list(&self, filter: Filter, running: Vec<Seq>) -> Result<Vec<(Seq, RunSummary)>> {
        self.postgres.scan(listing::list(filter, running)).await?.iter().map(listing::summary).collect()
    }

    async fn dialect_page(
        &self,
        dialect: Dialect,
        owner: String,
        skipped: u64,
        count: u32,
    ) -> Result<(Vec<Uuid>, u64)> {
        let select = sql!(
            "SELECT ARRAY(SELECT id FROM runs WHERE dialect = $1 AND owner = $2 ORDER BY seq DESC LIMIT $3 OFFSET $4),
                 count(*) FROM runs WHERE dialect = $1 AND owner = $2",
            dialect.as_str(),
            owner,
            i64::from(count),
            i64::try_from(skipped).unwrap_or(i64::MAX),
        );
        let rows = self.postgres.scan(select).await?;
        Ok((rows[0].get(0), number(&rows[0], "count")))
    }

    async fn dialect_tallies(&self, dialect: Dialect, owner: String) -> Result<Vec<Tally>> {
        let select = "SELECT queued_at / 86400000 AS day, status, verdict, coalesce(metadata, '') AS metadata,
                          count(*), sum(size)::bigint AS bytes
                      FROM runs WHERE dialect = $1 AND owner = $2 GROUP BY 1, 2, 3, 4";
        let tally = |row: &Row| {
            Ok(Tally {
                day: row.get("day"),
                status: parsed(row, "status")?.unwrap_or(RunStatus::Queued),
                verdict: parsed(row, "verdict")?,
                metadata: row.get("metadata"),
                count: number(row, "count"),
                bytes: number(row, "bytes"),
            })
        };
        self.postgres.scan(sql!(select, dialect.as_str(), owner)).await?.iter().map(tally).collect()
    }

    async fn problem_versions_in_use(&self) -> Result<Vec<String>> {
        let select = "SELECT DISTINCT problem_version FROM runs WHERE status = 'queued' AND problem IS NOT NULL";
        // A run whose admission was reported as failed may still come to be stored.
        self.write(0, Vec::new()).await?;
        Ok(self.postgres.scan(sql!(select)).await?.iter().map(|row| row.get(0)).collect())
    }

    async fn failed_by_environment(&self) -> Result<Vec<(EnvironmentId, u32)>> {
        let select = "SELECT environment, count(*) FROM runs WHERE status = 'failed' AND retried_as IS NULL GROUP BY 1";
        let rows = self.postgres.query(sql!(select)).await?;
        Ok(rows.iter().map(|row| (EnvironmentId(number(row, "environment")), number(row, "count"))).collect())
    }

    async fn request(&self, seq: Seq) -> Result<Option<Vec<u8>>> {
        self.body("requests", seq).await
    }

    async fn job(&self, seq: Seq) -> Result<Option<(StoredJob, Trace)>> {
        let rest = ", jobs.seq IS NOT NULL AS is_encoded, traceparent, tracestate
                    FROM runs JOIN requests USING (seq) LEFT JOIN jobs USING (seq)
                    WHERE runs.seq = $1 AND finished_at IS NULL";
        Ok(self.row_with_body("coalesce(jobs.body, requests.body)", rest, seq).await?.map(|row| {
            let body = row.get("body");
            let job = if row.get("is_encoded") { StoredJob::Encoded(body) } else { StoredJob::Request(body) };
            (job, Trace { parent: row.get("traceparent"), state: row.get("tracestate") })
        }))
    }

    async fn kept_job(&self, seq: Seq) -> Result<Option<Vec<u8>>> {
        self.body("jobs", seq).await
    }

    async fn outcome(&self, seq: Seq) -> Result<Option<Vec<u8>>> {
        let select = "SELECT body AS outcome, blob, size AS outcome_size FROM outcomes WHERE seq = $1";
        let rows = self.postgres.query(sql!(select, seq)).await?;
        let Some(row) = rows.first() else { return Ok(None) };
        outcomes::fetch(&self.outputs, row).await
    }

    async fn pending_webhooks(&self, each: u32) -> Result<Vec<PendingWebhook>> {
        // The recursion steps from one receiver to the next in the index, past each one's backlog.
        let select = sql!(
            "WITH RECURSIVE receivers AS (
                 (SELECT owner, origin FROM callbacks WHERE due IS NOT NULL ORDER BY owner, origin LIMIT 1)
                 UNION ALL
                 SELECT later.* FROM receivers, LATERAL (
                     SELECT owner, origin FROM callbacks
                     WHERE due IS NOT NULL AND (owner, origin) > (receivers.owner, receivers.origin)
                     ORDER BY owner, origin LIMIT 1
                 ) AS later
             )
             SELECT earliest.*, (SELECT id FROM runs WHERE runs.seq = earliest.seq) FROM receivers, LATERAL (
                 SELECT * FROM callbacks WHERE due IS NOT NULL AND owner = receivers.owner AND origin = receivers.origin
                 ORDER BY due LIMIT $1
             ) AS earliest
             ORDER BY due",
            i64::from(each),
        );
        let pending = |row: &Row| PendingWebhook {
            seq: row.get("seq"),
            id: row.get("id"),
            owner: row.get("owner"),
            origin: row.get("origin"),
            url: row.get("url"),
            attempts: number(row, "attempts"),
            due: row.get("due"),
        };
        Ok(self.postgres.query(select).await?.iter().map(pending).collect())
    }

    async fn record_webhook_attempt(&self, seq: Seq, callback: Callback, next: Option<Millis>) -> Result<()> {
        let update = "UPDATE callbacks SET status = $2, attempts = $3, error = $4, due = $5 WHERE seq = $1";
        let Callback { status, attempts, error } = callback;
        self.change(sql!(update, seq, status.as_str(), i64::from(attempts), bytea(error), next)).await
    }
}
