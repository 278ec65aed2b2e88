//! The statements that find runs, and read their summaries.

use std::str::FromStr;

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Result, Row, params, params_from_iter, types::Type};
use uuid::Uuid;

use super::filtering::{self, Sql};
use crate::{
    model::{
        EnvironmentId,
        run::{Callback, Millis, RunStatus, RunSummary, Seq},
    },
    store::{runs::records::Filter, search::SearchText},
};

const SUMMARY: &str = "SELECT seq, id, runs.status, verdict, runs.attempts, runs.error, environment, runs.owner,
        priority, key, metadata, queued_at, started_at, finished_at, retried_as,
        callbacks.status, callbacks.attempts, callbacks.error,
        dialect, problem, problem_version, problem_owner, score, max_score, trimmed, size, retry_of";

pub(super) fn find(db: &Connection, id: Uuid) -> Result<Option<(Seq, RunSummary)>> {
    db.prepare_cached(&format!("{SUMMARY} FROM runs LEFT JOIN callbacks USING (seq) WHERE id = ?"))?
        .query_one([id.as_bytes()], summary)
        .optional()
}

/// `running` tells which of the queued runs are delivered.
pub(super) fn list(db: &Connection, filter: &Filter, running: &[Seq]) -> Result<Vec<(Seq, RunSummary)>> {
    let Some(Sql { text, values }) = filtering::query(db, filter, running)? else { return Ok(Vec::new()) };
    let mut query = db.prepare_cached(&format!("{SUMMARY} {text}"))?;
    query.query_map(params_from_iter(values), summary)?.take(filter.limit as usize).collect()
}

/// Makes a run known to `Filter::search`.
pub(super) fn index(db: &Connection, seq: Seq, id: Uuid, key: Option<&str>, metadata: Option<&str>) -> Result<()> {
    let SearchText { text, grams } = SearchText::of(id, key, metadata);
    db.prepare_cached("INSERT INTO search (seq, text) VALUES (?, ?)")?.execute(params![seq, text])?;
    let mut insert = db.prepare_cached("INSERT INTO search_grams (rowid, grams) VALUES (?, ?)")?;
    insert.execute(params![seq, grams.join(" ")]).map(drop)
}

/// Indexes the runs of a file from before format 4.
pub(super) fn index_all(db: &Connection) -> Result<()> {
    let mut all = db.prepare("SELECT seq, id, key, metadata FROM runs")?;
    let mut rows = all.query([])?;
    while let Some(row) = rows.next()? {
        let (key, metadata): (Option<String>, Option<String>) = (row.get(2)?, row.get(3)?);
        index(db, row.get(0)?, Uuid::from_bytes(row.get(1)?), key.as_deref(), metadata.as_deref())?;
    }
    Ok(())
}

pub(super) fn problem_versions_in_use(db: &Connection) -> Result<Vec<String>> {
    db.prepare_cached(
        "SELECT DISTINCT problem_version FROM runs INDEXED BY runs_by_status
         WHERE status = 'queued' AND problem_version IS NOT NULL",
    )?
    .query_map([], |row| row.get(0))?
    .collect()
}

pub(super) fn failed_by_environment(db: &Connection) -> Result<Vec<(EnvironmentId, u32)>> {
    db.prepare_cached(
        "SELECT environment, count(*) FROM runs INDEXED BY runs_to_retry
         WHERE status = 'failed' AND retried_as IS NULL GROUP BY 1",
    )?
    .query_map([], |row| Ok((EnvironmentId(row.get(0)?), row.get(1)?)))?
    .collect()
}

fn timestamp(time: Millis) -> Timestamp {
    Timestamp::from_millisecond(time).unwrap_or_default()
}

pub(super) fn parsed<T: FromStr<Err = String>>(row: &Row, column: usize) -> Result<Option<T>> {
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
        retry_of: row.get::<_, Option<[u8; 16]>>(26)?.map(|id| Uuid::from_bytes(id).to_string()),
        callback,
        dialect: parsed(row, 18)?,
        problem: row.get(19)?,
        problem_version: row.get(20)?,
        problem_owner: row.get(21)?,
        score: row.get(22)?,
        max_score: row.get(23)?,
        trimmed: row.get(24)?,
        stored_bytes: row.get::<_, u32>(25)? as usize,
    };
    Ok((row.get(0)?, summary))
}
