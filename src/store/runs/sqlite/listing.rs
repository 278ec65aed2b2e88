//! The statements that find runs, and read their summaries.

use std::str::FromStr;

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Result, Row, ToSql, params, types::Type};
use uuid::Uuid;

use crate::{
    model::{
        EnvironmentId,
        run::{Callback, Dialect, Millis, RunStatus, RunSummary, Seq, Verdict},
    },
    store::{
        runs::records::Filter,
        search::{SearchQuery, SearchText},
    },
};

const SUMMARY: &str = "SELECT seq, id, runs.status, verdict, runs.attempts, runs.error, environment, runs.owner,
        priority, key, metadata, queued_at, started_at, finished_at, retried_as,
        callbacks.status, callbacks.attempts, callbacks.error,
        dialect, problem, problem_version, problem_owner, score, max_score, trimmed, size, retry_of
    FROM runs LEFT JOIN callbacks USING (seq)";

pub(super) fn find(db: &Connection, id: Uuid) -> Result<Option<(Seq, RunSummary)>> {
    db.prepare_cached(&format!("{SUMMARY} WHERE id = ?"))?.query_one([id.as_bytes()], summary).optional()
}

/// The conditions of a query, with their values.
#[derive(Default)]
struct Conditions<'a> {
    sql: Vec<String>,
    values: Vec<&'a dyn ToSql>,
    has_index: bool,
}

impl<'a> Conditions<'a> {
    fn add(&mut self, sql: &str, value: &'a dyn ToSql) {
        self.sql.push(sql.into());
        self.values.push(value);
    }

    /// Demands a value in a column that has an index. A unary plus keeps SQLite from every index but the first.
    fn equal(&mut self, column: &str, value: &'a Option<impl ToSql>) {
        if let Some(value) = value {
            self.add(&format!("{}{column} = ?", if self.has_index { "+" } else { "" }), value);
            self.has_index = true;
        }
    }
}

/// `running` tells which of the queued runs are delivered.
pub(super) fn list(db: &Connection, filter: &Filter, running: &[Seq]) -> Result<Vec<(Seq, RunSummary)>> {
    let before = filter.before.unwrap_or(Seq::MAX);
    let running = serde_json::json!(running).to_string();
    let status = filter.status.map(|status| if status.has_ended() { status } else { RunStatus::Queued }.as_str());
    let (done, other_status) = if filter.status == Some(RunStatus::Done) { (status, None) } else { (None, status) };
    let (verdict, dialect) = (filter.verdict.map(Verdict::as_str), filter.dialect.map(Dialect::as_str));
    let environment = filter.environment.map(|id| id.0);
    let search = filter.search.as_deref().map(|search| SearchQuery::of(search).text);

    let mut conditions = Conditions::default();
    conditions.add("seq < ?", &before);
    match filter.status {
        Some(RunStatus::Running) => {
            conditions.add("seq IN (SELECT value FROM json_each(?))", &running);
            conditions.has_index = true;
        }
        Some(RunStatus::Queued) => conditions.add("seq NOT IN (SELECT value FROM json_each(?))", &running),
        _ => {}
    }
    // The column that usually leaves the fewest runs comes first.
    conditions.equal("key", &filter.key);
    conditions.equal("problem", &filter.problem);
    conditions.equal("runs.status", &other_status);
    conditions.equal("verdict", &verdict);
    match (&filter.owner, &filter.problem) {
        (Some(name), Some(_)) => conditions.add("? IN (runs.owner, problem_owner)", name),
        _ => conditions.equal("runs.owner", &filter.owner),
    }
    conditions.equal("environment", &environment);
    conditions.equal("runs.status", &done);
    // Its index is not in the order of arrival.
    conditions.has_index = true;
    conditions.equal("dialect", &dialect);
    if filter.not_retried || filter.status == Some(RunStatus::Failed) {
        conditions.sql.push("retried_as IS NULL".into());
    }
    if let Some(search) = &search {
        conditions.add("instr((SELECT text FROM search WHERE search.seq = runs.seq), ?) > 0", search);
    }
    conditions.values.push(&filter.limit);
    db.prepare_cached(&format!("{SUMMARY} WHERE {} ORDER BY seq DESC LIMIT ?", conditions.sql.join(" AND ")))?
        .query_map(&*conditions.values, summary)?
        .collect()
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
        "SELECT environment, count(*) FROM runs INDEXED BY runs_by_status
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
