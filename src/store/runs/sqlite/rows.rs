//! The statements that read and write runs.

use rusqlite::{Connection, OptionalExtension, Result, params};
use uuid::Uuid;

use super::copies;
use crate::{
    model::{
        EnvironmentId,
        run::{Millis, RunStatus, Seq, Verdict},
    },
    store::runs::{
        copy::RunCopy,
        records::{Backlog, EarlierRun, End, Idempotency, StoredJob, Trace, UnfinishedRun},
    },
};

/// The size of an ended run: its bodies, its metadata in the row and in `search`, and 512 bytes for the rest.
pub(super) const SIZE: &str = "512 + 2 * ifnull(octet_length(metadata), 0)
    + ifnull((SELECT length(body) FROM requests WHERE requests.seq = runs.seq), 0)
    + ifnull((SELECT length(body) FROM jobs WHERE jobs.seq = runs.seq), 0)
    + ifnull((SELECT length(body) FROM outcomes WHERE outcomes.seq = runs.seq), 0)";

pub(super) fn backlog(db: &Connection) -> Result<Backlog> {
    let last_seq = db.query_one("SELECT ifnull(max(seq), 0) FROM runs", [], |row| row.get(0))?;
    let enabled = db.query_one("SELECT enabled FROM queue", [], |row| row.get(0))?;
    let mut queued = db.prepare(
        "SELECT seq, id, owner, environment, priority, key, size, due, attempts, environment_uid,
                ifnull((SELECT length(body) FROM progress WHERE progress.seq = runs.seq), 0)
         FROM runs WHERE status = 'queued' ORDER BY seq",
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
            environment_uid: row.get::<_, Option<[u8; 16]>>(9)?.map(Uuid::from_bytes),
            progress_bytes: row.get::<_, u32>(10)?.into(),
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
pub(super) fn insert(db: &Connection, run: &RunCopy, idempotency: Option<&Idempotency>) -> Result<Option<EarlierRun>> {
    if let Some(idempotency) = idempotency
        && let Some(earlier) = earlier(db, &run.owner, idempotency)?
    {
        return Ok(Some(earlier));
    }
    copies::insert(db, run)?;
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
    let mut unfinished =
        db.prepare_cached("SELECT dialect IS NOT NULL FROM runs WHERE seq = ? AND status = 'queued'")?;
    let Some(is_foreign) = unfinished.query_one([end.seq], |row| row.get::<_, bool>(0)).optional()? else {
        return Ok(false);
    };
    // A native run is retried from its request. A foreign one has only its job for that.
    if !is_foreign || end.status == RunStatus::Done {
        db.prepare_cached("DELETE FROM jobs WHERE seq = ?")?.execute([end.seq])?;
    }
    db.prepare_cached("DELETE FROM progress WHERE seq = ?")?.execute([end.seq])?;
    if let Some(outcome) = end.outcome.as_deref() {
        db.prepare_cached("INSERT INTO outcomes (seq, body) VALUES (?, ?)")?.execute(params![end.seq, outcome])?;
    }
    db.prepare_cached(&format!(
        "UPDATE runs SET status = ?, verdict = ?, score = ?, max_score = ?, error = ?, attempts = ?, started_at = ?,
                         finished_at = ?, size = {SIZE}
         WHERE seq = ?"
    ))?
    .execute(params![
        end.status.as_str(),
        end.verdict.map(Verdict::as_str),
        end.score,
        end.max_score,
        end.error,
        end.attempts,
        end.started_at,
        end.finished_at,
        end.seq,
    ])?;
    db.prepare_cached("SELECT 1 FROM callbacks WHERE seq = ?")?.exists([end.seq])
}

pub(super) fn erase(db: &Connection, id: Uuid) -> Result<()> {
    db.prepare_cached("DELETE FROM runs WHERE id = ? AND status != 'queued'")?.execute([id.as_bytes()]).map(drop)
}

pub(super) fn discard(db: &Connection, seq: Seq) -> Result<()> {
    let sql = "UPDATE runs SET retried_as = NULL WHERE retried_as = (SELECT id FROM runs WHERE seq = ?)";
    db.prepare_cached(sql)?.execute([seq])?;
    db.prepare_cached("DELETE FROM runs WHERE seq = ?")?.execute([seq]).map(drop)
}

pub(super) fn set_enabled(db: &Connection, enabled: bool) -> Result<()> {
    db.execute("UPDATE queue SET enabled = ?", [enabled]).map(drop)
}

pub(super) fn save_progress(db: &Connection, seq: Seq, body: &[u8]) -> Result<()> {
    db.prepare_cached("REPLACE INTO progress SELECT seq, ?2 FROM runs WHERE seq = ?1 AND status = 'queued'")?
        .execute(params![seq, body])
        .map(drop)
}

/// Reads a run's entry in one of the tables of bodies.
pub(super) fn body(db: &Connection, table: &'static str, seq: Seq) -> Result<Option<Vec<u8>>> {
    db.prepare_cached(&format!("SELECT body FROM {table} WHERE seq = ?"))?.query_one([seq], |row| row.get(0)).optional()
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
