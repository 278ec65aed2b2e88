//! The statements that write and read whole runs.

use std::pin::pin;

use futures_util::TryStreamExt;

use super::outcomes::{self, Placed};
use crate::store::{
    binary::Binary,
    blobs::Blobs,
    postgres::{Row, Snapshot, Statement, bytea, sql, text_of},
    runs::copy::{COLUMNS, CallbackCopy, RunCopy, TABLES},
    search::SearchText,
};

/// Stores a run with `outcome` in place of its own, and returns a row. It stores nothing, and returns none, if an
/// earlier run has the same `Idempotency-Key`.
pub(super) fn insert(run: RunCopy, outcome: &Placed) -> Statement {
    let search = SearchText::of(run.id, run.key.as_deref(), run.metadata.as_deref());
    let callback = run.callback.as_ref();
    sql!(
        "WITH run AS (
             INSERT INTO runs (seq, id, owner, environment, environment_uid, priority, key, idempotency_key, fingerprint,
                 status, verdict, score, max_score, attempts, error, size, trimmed, due, queued_at, started_at,
                 finished_at, retried_as, retry_of, metadata, dialect, problem, problem_version, problem_owner)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21,
                 $22, $23, $24, $25, $26, $27, $28)
             ON CONFLICT (owner, idempotency_key) WHERE idempotency_key IS NOT NULL DO NOTHING
             RETURNING seq, owner
         ),
         indexed AS (INSERT INTO search SELECT seq, $29, $30 FROM run),
         request AS (INSERT INTO requests SELECT seq, $31, $32, $33::bytea FROM run WHERE $33 IS NOT NULL),
         job AS (INSERT INTO jobs SELECT seq, $34::bytea FROM run WHERE $34 IS NOT NULL),
         graded AS (INSERT INTO progress SELECT seq, $35::bytea FROM run WHERE $35 IS NOT NULL),
         outcome AS (
             INSERT INTO outcomes SELECT seq, $36, $37::bytea, $38::text FROM run WHERE num_nonnulls($37, $38) > 0
         ),
         callback AS (
             INSERT INTO callbacks SELECT seq, owner, $39, $40::text, $41, $42, $43, $44 FROM run WHERE $40 IS NOT NULL
         )
         SELECT seq FROM run",
        run.seq,
        run.id,
        run.owner,
        run.environment,
        run.environment_uid,
        run.priority,
        bytea(run.key),
        bytea(run.idempotency_key),
        run.fingerprint,
        run.status,
        run.verdict,
        run.score,
        run.max_score,
        run.attempts,
        bytea(run.error),
        run.size,
        run.trimmed,
        run.due,
        run.queued_at,
        run.started_at,
        run.finished_at,
        run.retried_as,
        run.retry_of,
        run.metadata,
        run.dialect,
        run.problem,
        run.problem_version,
        run.problem_owner,
        search.text,
        search.grams,
        run.traceparent,
        run.tracestate,
        run.request,
        run.job,
        run.progress,
        outcome.size,
        outcome.body.clone(),
        outcome.blob.clone(),
        callback.map(|callback| callback.origin.clone()),
        callback.map(|callback| callback.url.clone()),
        callback.map(|callback| callback.status.clone()),
        callback.map(|callback| callback.attempts),
        bytea(callback.and_then(|callback| callback.error.clone())),
        callback.and_then(|callback| callback.due),
    )
}

/// Gives `each` the runs of a snapshot, the oldest first, and tells whether the queue was enabled.
pub async fn export(
    snapshot: &Snapshot,
    outputs: &Blobs,
    mut each: impl FnMut(RunCopy) -> anyhow::Result<()>,
) -> anyhow::Result<bool> {
    let select = format!("SELECT {COLUMNS}, blob, outcomes.size AS outcome_size FROM {TABLES} ORDER BY seq");
    let mut rows = pin!(snapshot.stream(&select).await?);
    while let Some(row) = rows.try_next().await? {
        let outcome = outcomes::fetch(outputs, &row).await?.map(Binary::from);
        each(RunCopy { outcome, ..read(&row) })?;
    }
    Ok(snapshot.query(sql!("SELECT enabled FROM queue")).await?.iter().all(|row| row.get(0)))
}

fn read(row: &Row) -> RunCopy {
    let body = |column: &str| row.get::<_, Option<Vec<u8>>>(column).map(Binary::from);
    let callback = row.get::<_, Option<String>>("url").map(|url| CallbackCopy {
        origin: row.get("origin"),
        url,
        status: row.get("callback_status"),
        attempts: row.get("callback_attempts"),
        error: text_of(row, "callback_error"),
        due: row.get("callback_due"),
    });
    RunCopy {
        seq: row.get("seq"),
        id: row.get("id"),
        owner: row.get("owner"),
        environment: row.get("environment"),
        environment_uid: row.get("environment_uid"),
        priority: row.get("priority"),
        key: text_of(row, "key"),
        idempotency_key: text_of(row, "idempotency_key"),
        fingerprint: body("fingerprint"),
        status: row.get("status"),
        verdict: row.get("verdict"),
        score: row.get("score"),
        max_score: row.get("max_score"),
        attempts: row.get("attempts"),
        error: text_of(row, "error"),
        size: row.get("size"),
        trimmed: row.get("trimmed"),
        due: row.get("due"),
        queued_at: row.get("queued_at"),
        started_at: row.get("started_at"),
        finished_at: row.get("finished_at"),
        retried_as: row.get("retried_as"),
        retry_of: row.get("retry_of"),
        metadata: row.get("metadata"),
        dialect: row.get("dialect"),
        problem: row.get("problem"),
        problem_version: row.get("problem_version"),
        problem_owner: row.get("problem_owner"),
        traceparent: row.get("traceparent"),
        tracestate: row.get("tracestate"),
        request: body("request"),
        job: body("job"),
        progress: body("progress"),
        outcome: None,
        callback,
    }
}
