//! The statements that page through and count one token's runs of a foreign API.

use rusqlite::{Connection, Result, params};
use uuid::Uuid;

use super::listing::parsed;
use crate::{
    model::run::{Dialect, RunStatus},
    store::runs::records::Tally,
};

/// The ids of `count` runs after the newest `skipped` ones, and how many runs there are in all.
pub(super) fn page(
    db: &Connection,
    dialect: Dialect,
    owner: &str,
    skipped: u64,
    count: u32,
) -> Result<(Vec<Uuid>, u64)> {
    let ids = db
        .prepare_cached("SELECT id FROM runs WHERE dialect = ? AND owner = ? ORDER BY seq DESC LIMIT ? OFFSET ?")?
        .query_map(params![dialect.as_str(), owner, count, skipped as i64], |row| row.get(0).map(Uuid::from_bytes))?
        .collect::<Result<_>>()?;
    let mut total = db.prepare_cached("SELECT count(*) FROM runs WHERE dialect = ? AND owner = ?")?;
    Ok((ids, total.query_one([dialect.as_str(), owner], |row| row.get::<_, i64>(0))? as u64))
}

pub(super) fn tallies(db: &Connection, dialect: Dialect, owner: &str) -> Result<Vec<Tally>> {
    db.prepare_cached(
        "SELECT queued_at / 86400000, status, verdict, ifnull(metadata, ''), count(*), sum(size)
         FROM runs WHERE dialect = ? AND owner = ? GROUP BY 1, 2, 3, 4",
    )?
    .query_map([dialect.as_str(), owner], |row| {
        Ok(Tally {
            day: row.get(0)?,
            status: parsed(row, 1)?.unwrap_or(RunStatus::Queued),
            verdict: parsed(row, 2)?,
            metadata: row.get(3)?,
            count: row.get::<_, i64>(4)? as u64,
            bytes: row.get::<_, i64>(5)? as u64,
        })
    })?
    .collect()
}
