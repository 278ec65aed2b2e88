//! The statements that find runs, and read their summaries.

use std::str::FromStr;

use jiff::Timestamp;
use uuid::Uuid;

use crate::{
    model::{
        EnvironmentId,
        run::{Callback, Millis, RunStatus, RunSummary, Seq},
    },
    store::{
        error::StoreError,
        postgres::{Row, Statement, sql, text_of},
        runs::records::Filter,
        search::{SearchQuery, UNINDEXED},
    },
};

const SUMMARY: &str = "SELECT runs.*, callbacks.status AS callback_status, callbacks.attempts AS callback_attempts,
        callbacks.error AS callback_error
    FROM runs LEFT JOIN callbacks USING (seq)";

pub(super) fn find(id: Uuid) -> Statement {
    sql!(format!("{SUMMARY} WHERE id = $1"), id)
}

/// `running` tells which of the queued runs are delivered.
pub(super) fn list(filter: Filter, running: Vec<Seq>) -> Statement {
    // No name has a NUL or its replacement, so such a filter finds nothing.
    let name = |name: String| name.replace('\0', "\u{fffd}");
    let mut query = sql!(SUMMARY);
    query.push(" WHERE seq < ?", filter.before.unwrap_or(Seq::MAX));
    match filter.status {
        Some(RunStatus::Running) => query.push(" AND runs.status = 'queued' AND seq = ANY(?)", running),
        Some(RunStatus::Queued) => query.push(" AND runs.status = 'queued' AND seq <> ALL(?)", running),
        Some(status) => query.push(" AND runs.status = ?", status.as_str()),
        None => {}
    }
    match filter.owner.map(name) {
        Some(owner) if filter.problem.is_some() => query.push(" AND (runs.owner = ? OR problem_owner = ?)", owner),
        Some(owner) => query.push(" AND runs.owner = ?", owner),
        None => {}
    }
    if let Some(key) = filter.key {
        query.push(" AND key = ?", key.into_bytes());
    }
    if let Some(problem) = filter.problem {
        query.push(" AND problem = ?", name(problem));
    }
    if let Some(verdict) = filter.verdict {
        query.push(" AND verdict = ?", verdict.as_str());
    }
    if let Some(environment) = filter.environment {
        query.push(" AND environment = ?", i64::from(environment.0));
    }
    if let Some(dialect) = filter.dialect {
        query.push(" AND dialect = ?", dialect.as_str());
    }
    if filter.not_retried || filter.status == Some(RunStatus::Failed) {
        query.text.to_mut().push_str(" AND retried_as IS NULL");
    }
    if let Some(SearchQuery { text, skipped, grams }) = filter.search.as_deref().map(SearchQuery::of) {
        query.push(
            &format!(" AND seq IN (SELECT seq FROM search WHERE (grams @> ? OR grams @> '{{{UNINDEXED}}}')"),
            grams,
        );
        query.push(&format!(" AND strpos(substr(text, {}), ?) > 0)", skipped + 1), text);
    }
    query.push(" ORDER BY seq DESC LIMIT ?", i64::from(filter.limit));
    query
}

/// Reads a column that the store has filled from a narrower type.
pub(super) fn number<T: TryFrom<i64> + Default>(row: &Row, column: &str) -> T {
    T::try_from(row.get(column)).unwrap_or_default()
}

pub(super) fn parsed<T: FromStr<Err = String>>(row: &Row, column: &str) -> Result<Option<T>, StoreError> {
    row.get::<_, Option<&str>>(column).map(str::parse).transpose().map_err(StoreError::Failed)
}

pub(super) fn summary(row: &Row) -> Result<(Seq, RunSummary), StoreError> {
    let time = |column| row.get::<_, Option<Millis>>(column).and_then(|time| Timestamp::from_millisecond(time).ok());
    let id = |column| row.get::<_, Option<Uuid>>(column).map(|id| id.to_string());
    let callback = parsed(row, "callback_status")?.map(|status| Callback {
        status,
        attempts: number(row, "callback_attempts"),
        error: text_of(row, "callback_error"),
    });
    let summary = RunSummary {
        id: id("id").unwrap_or_default(),
        status: parsed(row, "status")?.unwrap_or(RunStatus::Queued),
        verdict: parsed(row, "verdict")?,
        attempts: number(row, "attempts"),
        error: text_of(row, "error"),
        execution_environment_id: EnvironmentId(number(row, "environment")),
        owner: row.get("owner"),
        priority: number(row, "priority"),
        key: text_of(row, "key"),
        metadata: row.get::<_, Option<&str>>("metadata").and_then(|json| serde_json::from_str(json).ok()),
        queued_at: time("queued_at").unwrap_or_default(),
        started_at: time("started_at"),
        finished_at: time("finished_at"),
        retried_as: id("retried_as"),
        retry_of: id("retry_of"),
        callback,
        dialect: parsed(row, "dialect")?,
        problem: row.get("problem"),
        problem_version: row.get("problem_version"),
        problem_owner: row.get("problem_owner"),
        score: row.get("score"),
        max_score: row.get("max_score"),
        trimmed: row.get("trimmed"),
        stored_bytes: number(row, "size"),
    };
    Ok((row.get("seq"), summary))
}
