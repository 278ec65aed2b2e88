//! The statements that read and write runs.

use std::str::FromStr;

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Result, Row, ToSql, params, types::Type};
use uuid::Uuid;

use super::records::{Backlog, EarlierRun, End, Filter, Idempotency, NewRun, StoredJob, Trace, UnfinishedRun};
use crate::model::{
    EnvironmentId,
    run::{Callback, Millis, RunStatus, RunSummary, Seq, Verdict},
};

/// The bytes that count for an ended run's row and its entries in the indexes, beside its bodies.
const ROW_BYTES: i64 = 512;

pub(super) fn backlog(db: &Connection) -> Result<Backlog> {
    let last_seq = db.query_one("SELECT ifnull(max(seq), 0) FROM runs", [], |row| row.get(0))?;
    let enabled = db.query_one("SELECT enabled FROM queue", [], |row| row.get(0))?;
    let mut queued = db.prepare(
        "SELECT seq, id, owner, environment, priority, key, size, due, attempts FROM runs WHERE status = 'queued'",
    )?;
    let runs = queued.query_map([], |row| {
        Ok(UnfinishedRun {
            seq: row.get(0)?,
            id: Uuid::from_bytes(row.get(1)?),
            owner: row.get(2)?,
            environment: EnvironmentId(row.get(3)?),
            priority: row.get(4)?,
            key: row.get(5)?,
            size: row.get::<_, u32>(6)?.into(),
            due: row.get(7)?,
            attempts: row.get(8)?,
        })
    })?;
    Ok(Backlog { last_seq, enabled, runs: runs.collect::<Result<_>>()? })
}

pub(super) fn earlier(db: &Connection, owner: &str, idempotency: &Idempotency) -> Result<Option<EarlierRun>> {
    db.prepare_cached("SELECT id, fingerprint = ?3 FROM runs WHERE owner = ?1 AND idempotency_key = ?2")?
        .query_one(params![owner, idempotency.key, idempotency.fingerprint], |row| {
            Ok(EarlierRun { id: Uuid::from_bytes(row.get(0)?), same_request: row.get(1)? })
        })
        .optional()
}

/// Stores nothing if an earlier run has the same `Idempotency-Key`.
pub(super) fn insert(db: &Connection, seq: Seq, run: &NewRun) -> Result<Option<EarlierRun>> {
    let idempotency = &run.idempotency;
    if let Some(idempotency) = idempotency
        && let Some(earlier) = earlier(db, &run.owner, idempotency)?
    {
        return Ok(Some(earlier));
    }
    db.prepare_cached(
        "INSERT INTO runs (seq, id, owner, environment, priority, key, idempotency_key, fingerprint, size, due,
                           queued_at, metadata, status)
         VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 'queued')",
    )?
    .execute(params![
        seq,
        run.id.as_bytes(),
        run.owner,
        run.environment.0,
        run.priority,
        run.key,
        idempotency.as_ref().map(|idempotency| &idempotency.key),
        idempotency.as_ref().map(|idempotency| idempotency.fingerprint),
        run.request.len() as i64,
        run.due,
        run.queued_at,
        run.metadata,
    ])?;
    db.prepare_cached("INSERT INTO requests (seq, traceparent, tracestate, body) VALUES (?, ?, ?, ?)")?
        .execute(params![seq, run.trace.parent, run.trace.state, &*run.request])?;
    db.prepare_cached("INSERT INTO jobs (seq, body) VALUES (?, ?)")?.execute(params![seq, &*run.job])?;
    if let Some(url) = &run.callback {
        db.prepare_cached("INSERT INTO callbacks (seq, origin, url) VALUES (?, ?, ?)")?.execute(params![
            seq,
            url.origin().ascii_serialization(),
            url.as_str()
        ])?;
    }
    if let Some(old) = run.retry_of {
        db.prepare_cached("UPDATE runs SET retried_as = ? WHERE id = ?")?
            .execute([run.id.as_bytes(), old.as_bytes()])?;
    }
    Ok(None)
}

pub(super) fn postpone(db: &Connection, seq: Seq, attempts: u32, due: Millis, error: &str) -> Result<()> {
    db.prepare_cached("UPDATE runs SET attempts = ?, due = ?, error = ? WHERE seq = ? AND status = 'queued'")?
        .execute(params![attempts, due, error, seq])
        .map(drop)
}

/// Changes nothing in a run that has ended. Tells whether a webhook became due.
pub(super) fn end(db: &Connection, end: &End) -> Result<bool> {
    let changed = db
        .prepare_cached(
            "UPDATE runs SET status = ?, verdict = ?, error = ?, attempts = ?, started_at = ?, finished_at = ?,
                             size = size + ?
             WHERE seq = ? AND status = 'queued'",
        )?
        .execute(params![
            end.status.as_str(),
            end.verdict.map(Verdict::as_str),
            end.error,
            end.attempts,
            end.started_at,
            end.finished_at,
            ROW_BYTES + end.outcome.as_ref().map_or(0, |outcome| outcome.len() as i64),
            end.seq,
        ])?;
    db.prepare_cached("DELETE FROM jobs WHERE seq = ?")?.execute([end.seq])?;
    if let Some(outcome) = end.outcome.as_deref().filter(|_| changed > 0) {
        db.prepare_cached("INSERT INTO outcomes (seq, body) VALUES (?, ?)")?.execute(params![end.seq, outcome])?;
    }
    db.prepare_cached("SELECT 1 FROM callbacks WHERE seq = ?")?.exists([end.seq])
}

pub(super) fn erase(db: &Connection, id: Uuid) -> Result<()> {
    db.prepare_cached("DELETE FROM runs WHERE id = ? AND status != 'queued'")?.execute([id.as_bytes()]).map(drop)
}

pub(super) fn set_enabled(db: &Connection, enabled: bool) -> Result<()> {
    db.execute("UPDATE queue SET enabled = ?", [enabled]).map(drop)
}

/// The run that ended first, with its size, if it ended before `cutoff` or too much is stored.
pub(super) fn expired(db: &Connection, cutoff: Millis, max_bytes: u64) -> Result<Option<(Seq, i64)>> {
    db.prepare_cached(
        "SELECT seq, size
         FROM (SELECT seq, size, finished_at FROM runs WHERE finished_at IS NOT NULL ORDER BY finished_at LIMIT 1)
         WHERE finished_at < ? OR (SELECT ended_bytes FROM queue) > ?",
    )?
    .query_one([cutoff, max_bytes as i64], |row| Ok((row.get(0)?, row.get(1)?)))
    .optional()
}

/// Erases some expired runs: few enough that other writes are not held up.
pub(super) fn expire(db: &Connection, cutoff: Millis, max_bytes: u64) -> Result<()> {
    let mut bytes = 0;
    while bytes < 1 << 20
        && let Some((seq, size)) = expired(db, cutoff, max_bytes)?
    {
        db.prepare_cached("DELETE FROM runs WHERE seq = ?")?.execute([seq])?;
        bytes += size;
    }
    Ok(())
}

pub(super) fn request(db: &Connection, seq: Seq) -> Result<Option<Vec<u8>>> {
    db.prepare_cached("SELECT body FROM requests WHERE seq = ?")?.query_one([seq], |row| row.get(0)).optional()
}

pub(super) fn job(db: &Connection, seq: Seq) -> Result<Option<(StoredJob, Trace)>> {
    let mut query = db.prepare_cached(
        "SELECT jobs.seq IS NOT NULL, ifnull(jobs.body, requests.body), traceparent, tracestate
         FROM runs JOIN requests USING (seq) LEFT JOIN jobs USING (seq) WHERE runs.seq = ? AND status = 'queued'",
    )?;
    let found = query.query_one([seq], |row| {
        let (has_job, body): (bool, Vec<u8>) = (row.get(0)?, row.get(1)?);
        let job = if has_job { StoredJob::Encoded(body) } else { StoredJob::Request(body) };
        Ok((job, Trace { parent: row.get(2)?, state: row.get(3)? }))
    });
    found.optional()
}

pub(super) fn outcome(db: &Connection, seq: Seq) -> Result<Option<Vec<u8>>> {
    db.prepare_cached("SELECT body FROM outcomes WHERE seq = ?")?.query_one([seq], |row| row.get(0)).optional()
}

pub(super) fn failed_by_environment(db: &Connection) -> Result<Vec<(EnvironmentId, u32)>> {
    db.prepare_cached(
        "SELECT environment, count(*) FROM runs WHERE status = 'failed' AND retried_as IS NULL GROUP BY 1",
    )?
    .query_map([], |row| Ok((EnvironmentId(row.get(0)?), row.get(1)?)))?
    .collect()
}

const SUMMARY: &str = "SELECT seq, id, runs.status, verdict, runs.attempts, runs.error, environment, owner, priority,
        key, metadata, queued_at, started_at, finished_at, retried_as,
        callbacks.status, callbacks.attempts, callbacks.error
    FROM runs LEFT JOIN callbacks USING (seq)";

pub(super) fn find(db: &Connection, id: Uuid) -> Result<Option<(Seq, RunSummary)>> {
    db.prepare_cached(&format!("{SUMMARY} WHERE id = ?"))?.query_one([id.as_bytes()], summary).optional()
}

/// `running` tells which of the queued runs are delivered.
pub(super) fn list(db: &Connection, filter: &Filter, running: &[Seq]) -> Result<Vec<(Seq, RunSummary)>> {
    let (before, status) = (filter.before.unwrap_or(Seq::MAX), filter.status.map(RunStatus::as_str));
    let running = serde_json::json!(running).to_string();
    let mut conditions: Vec<(&str, &dyn ToSql)> = vec![("seq < ?", &before)];
    // A unary plus keeps SQLite from a column's index where another one is narrower.
    if let Some(key) = &filter.key {
        conditions.push(("key = ?", key));
    }
    if let Some(owner) = &filter.owner {
        conditions.push((if filter.key.is_some() || status.is_some() { "+owner = ?" } else { "owner = ?" }, owner));
    }
    conditions.extend(filter.status.map(|wanted| -> (&str, &dyn ToSql) {
        match wanted {
            RunStatus::Running => ("+runs.status = 'queued' AND seq IN (SELECT value FROM json_each(?))", &running),
            RunStatus::Queued => ("runs.status = 'queued' AND seq NOT IN (SELECT value FROM json_each(?))", &running),
            RunStatus::Failed => ("runs.status = ? AND retried_as IS NULL", &status),
            _ if filter.key.is_some() => ("+runs.status = ?", &status),
            _ => ("runs.status = ?", &status),
        }
    }));
    let (conditions, mut values): (Vec<&str>, Vec<&dyn ToSql>) = conditions.into_iter().unzip();
    values.push(&filter.limit);
    db.prepare_cached(&format!("{SUMMARY} WHERE {} ORDER BY seq DESC LIMIT ?", conditions.join(" AND ")))?
        .query_map(&*values, summary)?
        .collect()
}

fn timestamp(time: Millis) -> Timestamp {
    Timestamp::from_millisecond(time).unwrap_or_default()
}

fn parsed<T: FromStr<Err = String>>(row: &Row, column: usize) -> Result<Option<T>> {
    let text: Option<String> = row.get(column)?;
    let unreadable = |problem: String| rusqlite::Error::FromSqlConversionFailure(column, Type::Text, problem.into());
    text.map(|text| text.parse().map_err(unreadable)).transpose()
}

fn summary(row: &Row) -> Result<(Seq, RunSummary)> {
    let callback = match parsed(row, 15)? {
        Some(status) => Some(Callback { status, attempts: row.get(16)?, error: row.get(17)? }),
        None => None,
    };
    let summary = RunSummary {
        id: Uuid::from_bytes(row.get(1)?).to_string(),
        status: parsed(row, 2)?.unwrap_or(RunStatus::Queued),
        verdict: parsed(row, 3)?,
        attempts: row.get(4)?,
        error: row.get(5)?,
        execution_environment_id: EnvironmentId(row.get(6)?),
        owner: row.get(7)?,
        priority: row.get(8)?,
        key: row.get(9)?,
        metadata: row.get::<_, Option<String>>(10)?.and_then(|json| serde_json::from_str(&json).ok()),
        queued_at: timestamp(row.get(11)?),
        started_at: row.get::<_, Option<Millis>>(12)?.map(timestamp),
        finished_at: row.get::<_, Option<Millis>>(13)?.map(timestamp),
        retried_as: row.get::<_, Option<[u8; 16]>>(14)?.map(|id| Uuid::from_bytes(id).to_string()),
        callback,
    };
    Ok((row.get(0)?, summary))
}
