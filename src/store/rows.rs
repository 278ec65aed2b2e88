//! The statements that read and write runs.

use std::str::FromStr;

use bytes::Bytes;
use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Result, Row, ToSql, params, types::Type};
use url::Url;
use uuid::Uuid;

use crate::{
    model::EnvironmentId,
    runs::{
        Callback, RunStatus, RunSummary, Verdict,
        queue::broker::{Broker, Key, Millis, Rules, Seq, Ticket},
    },
};

/// Counted for each ended run beside its bodies: its row and its entries in the indexes.
const ROW_BYTES: i64 = 512;

/// The trace in which a run was submitted, as its two headers.
#[derive(Clone, Debug, Default)]
pub struct Trace {
    pub parent: Option<String>,
    pub state: Option<String>,
}

/// An `Idempotency-Key`, and the hash of the request that came with it.
#[derive(Clone, Debug)]
pub struct Idempotency {
    pub key: String,
    pub fingerprint: [u8; 32],
}

pub struct NewRun {
    pub ticket: Ticket,
    pub key: Option<String>,
    pub idempotency: Option<Idempotency>,
    pub metadata: Option<String>,
    pub callback: Option<Url>,
    pub queued_at: Millis,
    pub retry_of: Option<Uuid>,
    pub trace: Trace,
    pub body: Bytes,
}

/// The run that first used an `Idempotency-Key`.
pub struct Earlier {
    pub id: Uuid,
    pub same_request: bool,
}

#[derive(Clone, Debug)]
pub struct End {
    pub seq: Seq,
    pub status: RunStatus,
    pub verdict: Option<Verdict>,
    pub error: Option<String>,
    pub attempts: u32,
    pub started_at: Option<Millis>,
    pub finished_at: Millis,
    /// A `RunReport` as JSON.
    pub report: Option<Bytes>,
}

#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub owner: Option<String>,
    pub status: Option<RunStatus>,
    pub key: Option<String>,
    pub before: Option<Seq>,
    pub limit: u32,
}

pub fn recover(db: &Connection, rules: Rules, now: Millis) -> Result<Broker> {
    let (last, enabled) =
        db.query_one("SELECT (SELECT ifnull(max(seq), 0) FROM runs), enabled FROM queue", [], |row| {
            Ok((row.get(0)?, row.get(1)?))
        })?;
    let mut broker = Broker::new(rules, last, enabled);
    let mut queued = db.prepare(
        "SELECT seq, id, owner, environment, priority, key, size, due, attempts FROM runs WHERE status = 'queued'",
    )?;
    let mut rows = queued.query([])?;
    while let Some(row) = rows.next()? {
        let owner: String = row.get(2)?;
        let ticket = Ticket {
            id: Uuid::from_bytes(row.get(1)?),
            environment: EnvironmentId(row.get(3)?),
            priority: row.get(4)?,
            key: row.get::<_, Option<String>>(5)?.map(|key| Key::new(&owner, &key)),
            size: row.get::<_, u32>(6)?.into(),
            due: row.get(7)?,
            attempts: row.get(8)?,
            owner: owner.into(),
        };
        broker.recover(row.get(0)?, ticket, now);
    }
    Ok(broker)
}

pub fn earlier(db: &Connection, owner: &str, idempotency: &Idempotency) -> Result<Option<Earlier>> {
    db.prepare_cached("SELECT id, fingerprint = ?3 FROM runs WHERE owner = ?1 AND idempotency_key = ?2")?
        .query_one(params![owner, idempotency.key, idempotency.fingerprint], |row| {
            Ok(Earlier { id: Uuid::from_bytes(row.get(0)?), same_request: row.get(1)? })
        })
        .optional()
}

/// Stores nothing if an earlier run has the same `Idempotency-Key`.
pub fn insert(db: &Connection, seq: Seq, run: &NewRun) -> Result<Option<Earlier>> {
    let NewRun { ticket, idempotency, .. } = run;
    if let Some(idempotency) = idempotency
        && let Some(earlier) = earlier(db, &ticket.owner, idempotency)?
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
        ticket.id.as_bytes(),
        &*ticket.owner,
        ticket.environment.0,
        ticket.priority,
        run.key,
        idempotency.as_ref().map(|idempotency| &idempotency.key),
        idempotency.as_ref().map(|idempotency| idempotency.fingerprint),
        ticket.size as i64,
        ticket.due,
        run.queued_at,
        run.metadata,
    ])?;
    db.prepare_cached("INSERT INTO requests (seq, traceparent, tracestate, body) VALUES (?, ?, ?, ?)")?
        .execute(params![seq, run.trace.parent, run.trace.state, &*run.body])?;
    if let Some(url) = &run.callback {
        db.prepare_cached("INSERT INTO callbacks (seq, origin, url) VALUES (?, ?, ?)")?.execute(params![
            seq,
            url.origin().ascii_serialization(),
            url.as_str()
        ])?;
    }
    if let Some(old) = run.retry_of {
        db.prepare_cached("UPDATE runs SET retried_as = ? WHERE id = ?")?
            .execute([ticket.id.as_bytes(), old.as_bytes()])?;
    }
    Ok(None)
}

/// Records a nack.
pub fn postpone(db: &Connection, seq: Seq, attempts: u32, due: Millis, error: &str) -> Result<()> {
    db.prepare_cached("UPDATE runs SET attempts = ?, due = ?, error = ? WHERE seq = ? AND status = 'queued'")?
        .execute(params![attempts, due, error, seq])
        .map(drop)
}

/// Changes nothing in a run that has ended. Tells whether a webhook became due.
pub fn end(db: &Connection, end: &End) -> Result<bool> {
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
            ROW_BYTES + end.report.as_ref().map_or(0, |report| report.len() as i64),
            end.seq,
        ])?;
    if let Some(report) = end.report.as_deref().filter(|_| changed > 0) {
        db.prepare_cached("INSERT INTO results (seq, body) VALUES (?, ?)")?.execute(params![end.seq, report])?;
    }
    db.prepare_cached("SELECT 1 FROM callbacks WHERE seq = ?")?.exists([end.seq])
}

pub fn erase(db: &Connection, id: Uuid) -> Result<()> {
    db.prepare_cached("DELETE FROM runs WHERE id = ? AND status != 'queued'")?.execute([id.as_bytes()]).map(drop)
}

pub fn set_enabled(db: &Connection, enabled: bool) -> Result<()> {
    db.execute("UPDATE queue SET enabled = ?", [enabled]).map(drop)
}

/// The run that ended first, with its size, if it ended before `cutoff` or too much is stored.
pub fn expired(db: &Connection, cutoff: Millis, most_bytes: u64) -> Result<Option<(Seq, i64)>> {
    db.prepare_cached(
        "SELECT seq, size
         FROM (SELECT seq, size, finished_at FROM runs WHERE finished_at IS NOT NULL ORDER BY finished_at LIMIT 1)
         WHERE finished_at < ? OR (SELECT ended_bytes FROM queue) > ?",
    )?
    .query_one([cutoff, most_bytes as i64], |row| Ok((row.get(0)?, row.get(1)?)))
    .optional()
}

/// Erases some expired runs: few enough that other writes are not held up.
pub fn expire(db: &Connection, cutoff: Millis, most_bytes: u64) -> Result<()> {
    let mut bytes = 0;
    while bytes < 1 << 20
        && let Some((seq, size)) = expired(db, cutoff, most_bytes)?
    {
        db.prepare_cached("DELETE FROM runs WHERE seq = ?")?.execute([seq])?;
        bytes += size;
    }
    Ok(())
}

pub fn request(db: &Connection, seq: Seq) -> Result<Option<(Vec<u8>, Trace)>> {
    db.prepare_cached("SELECT body, traceparent, tracestate FROM requests WHERE seq = ?")?
        .query_one([seq], |row| Ok((row.get(0)?, Trace { parent: row.get(1)?, state: row.get(2)? })))
        .optional()
}

pub fn report(db: &Connection, seq: Seq) -> Result<Option<Vec<u8>>> {
    db.prepare_cached("SELECT body FROM results WHERE seq = ?")?.query_one([seq], |row| row.get(0)).optional()
}

pub fn failed_by_environment(db: &Connection) -> Result<Vec<(EnvironmentId, u32)>> {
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

pub fn find(db: &Connection, id: Uuid) -> Result<Option<(Seq, RunSummary)>> {
    db.prepare_cached(&format!("{SUMMARY} WHERE id = ?"))?.query_one([id.as_bytes()], summary).optional()
}

/// `running` tells which of the queued runs are delivered.
pub fn list(db: &Connection, filter: &Filter, running: &[Seq]) -> Result<Vec<(Seq, RunSummary)>> {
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

pub fn timestamp(time: Millis) -> Timestamp {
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

/// A `Run` as JSON. The stored report is spliced in, since it may be too large to parse for every read.
pub fn run_json(summary: &RunSummary, report: Option<&[u8]>) -> Vec<u8> {
    let mut json = serde_json::to_vec(summary).expect("a summary is valid JSON");
    if let Some([b'{', fields @ ..]) = report {
        json.pop();
        json.push(b',');
        json.extend_from_slice(fields);
    }
    json
}
