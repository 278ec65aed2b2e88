//! The statements that write and read whole runs.

use std::path::Path;

use anyhow::Context;
use rusqlite::{Connection, Result, Row, params};
use uuid::Uuid;

use super::{database, listing};
use crate::store::{
    binary::Binary,
    runs::copy::{COLUMNS, CallbackCopy, RunCopy, TABLES},
};

pub(super) fn insert(db: &Connection, run: &RunCopy) -> Result<()> {
    let seq = run.seq;
    db.prepare_cached(
        "INSERT INTO runs (seq, id, owner, environment, environment_uid, priority, key, idempotency_key, fingerprint,
             status, verdict, score, max_score, attempts, error, size, trimmed, due, queued_at, started_at, finished_at,
             retried_as, retry_of, metadata, dialect, problem, problem_version, problem_owner)
         VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
    )?
    .execute(params![
        seq,
        run.id.as_bytes(),
        run.owner,
        run.environment,
        run.environment_uid.map(Uuid::into_bytes),
        run.priority,
        run.key,
        run.idempotency_key,
        run.fingerprint.as_ref().map(|fingerprint| &*fingerprint.0),
        run.status,
        run.verdict,
        run.score,
        run.max_score,
        run.attempts,
        run.error,
        run.size,
        run.trimmed,
        run.due,
        run.queued_at,
        run.started_at,
        run.finished_at,
        run.retried_as.map(Uuid::into_bytes),
        run.retry_of.map(Uuid::into_bytes),
        run.metadata,
        run.dialect,
        run.problem,
        run.problem_version,
        run.problem_owner,
    ])?;
    listing::index(db, seq, run.id, run.key.as_deref(), run.metadata.as_deref())?;
    if let Some(Binary(body)) = &run.request {
        db.prepare_cached("INSERT INTO requests (seq, traceparent, tracestate, body) VALUES (?, ?, ?, ?)")?
            .execute(params![seq, run.traceparent, run.tracestate, &**body])?;
    }
    for (table, body) in [("jobs", &run.job), ("progress", &run.progress), ("outcomes", &run.outcome)] {
        if let Some(Binary(body)) = body {
            db.prepare_cached(&format!("INSERT INTO {table} (seq, body) VALUES (?, ?)"))?
                .execute(params![seq, &**body])?;
        }
    }
    if let Some(CallbackCopy { origin, url, status, attempts, error, due }) = &run.callback {
        db.prepare_cached(
            "INSERT INTO callbacks (seq, owner, origin, url, status, attempts, error, due)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        )?
        .execute(params![seq, run.owner, origin, url, status, attempts, error, due])?;
    }
    if run.finished_at.is_some() {
        db.prepare_cached(
            "INSERT INTO holdings VALUES (?1, ?2, ?2 * ?3)
             ON CONFLICT DO UPDATE SET bytes = bytes + ?2, trimmed_bytes = trimmed_bytes + ?2 * ?3",
        )?
        .execute(params![run.owner, run.size, run.trimmed])?;
    }
    Ok(())
}

/// Gives `each` the runs of a data directory as they were at one moment, the oldest first, and tells whether the queue
/// was enabled. A server may be running there. This blocks.
pub fn export(directory: &Path, mut each: impl FnMut(RunCopy) -> anyhow::Result<()>) -> anyhow::Result<bool> {
    let context = || format!("cannot read {}", directory.join(database::FILE_NAME).display());
    let Some((db, _copy)) = database::open_for_reading(directory).with_context(context)? else { return Ok(true) };
    let snapshot = db.unchecked_transaction().with_context(context)?;
    let mut select = snapshot.prepare(&format!("SELECT {COLUMNS} FROM {TABLES} ORDER BY seq")).with_context(context)?;
    for run in select.query_map([], read).with_context(context)? {
        each(run.with_context(context)?)?;
    }
    snapshot.query_one("SELECT enabled FROM queue", [], |row| row.get(0)).with_context(context)
}

fn read(row: &Row) -> Result<RunCopy> {
    let id = |column: &str| row.get::<_, Option<[u8; 16]>>(column).map(|id| id.map(Uuid::from_bytes));
    let body = |column: &str| row.get::<_, Option<Vec<u8>>>(column).map(|body| body.map(Binary::from));
    let callback = match row.get("url")? {
        Some(url) => Some(CallbackCopy {
            origin: row.get("origin")?,
            url,
            status: row.get("callback_status")?,
            attempts: row.get("callback_attempts")?,
            error: row.get("callback_error")?,
            due: row.get("callback_due")?,
        }),
        None => None,
    };
    Ok(RunCopy {
        seq: row.get("seq")?,
        id: Uuid::from_bytes(row.get("id")?),
        owner: row.get("owner")?,
        environment: row.get("environment")?,
        environment_uid: id("environment_uid")?,
        priority: row.get("priority")?,
        key: row.get("key")?,
        idempotency_key: row.get("idempotency_key")?,
        fingerprint: body("fingerprint")?,
        status: row.get("status")?,
        verdict: row.get("verdict")?,
        score: row.get("score")?,
        max_score: row.get("max_score")?,
        attempts: row.get("attempts")?,
        error: row.get("error")?,
        size: row.get("size")?,
        trimmed: row.get("trimmed")?,
        due: row.get("due")?,
        queued_at: row.get("queued_at")?,
        started_at: row.get("started_at")?,
        finished_at: row.get("finished_at")?,
        retried_as: id("retried_as")?,
        retry_of: id("retry_of")?,
        metadata: row.get("metadata")?,
        dialect: row.get("dialect")?,
        problem: row.get("problem")?,
        problem_version: row.get("problem_version")?,
        problem_owner: row.get("problem_owner")?,
        traceparent: row.get("traceparent")?,
        tracestate: row.get("tracestate")?,
        request: body("request")?,
        job: body("job")?,
        progress: body("progress")?,
        outcome: body("outcome")?,
        callback,
    })
}
