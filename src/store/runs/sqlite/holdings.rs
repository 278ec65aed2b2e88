//! The statements that tell what ended runs take up, and that trim and erase them.

use rusqlite::{Connection, Result, Row, params};
use uuid::Uuid;

use super::rows::SIZE;
use crate::{
    model::run::{Millis, Seq},
    store::runs::records::{EndedRun, Holding},
};

const ENDED: &str = "SELECT seq, id, size, callbacks.due IS NOT NULL FROM runs LEFT JOIN callbacks USING (seq)";

fn ended_run(row: &Row) -> Result<EndedRun> {
    Ok(EndedRun {
        seq: row.get(0)?,
        id: Uuid::from_bytes(row.get(1)?),
        size: row.get::<_, u32>(2)?.into(),
        webhook_pending: row.get(3)?,
    })
}

pub(super) fn all(db: &Connection) -> Result<Vec<Holding>> {
    let bytes = |row: &Row, column| row.get(column).map(|bytes: i64| bytes.max(0) as u64);
    db.prepare_cached("SELECT owner, bytes, trimmed_bytes FROM holdings")?
        .query_map([], |row| Ok(Holding { owner: row.get(0)?, bytes: bytes(row, 1)?, trimmed_bytes: bytes(row, 2)? }))?
        .collect()
}

pub(super) fn ended_before(db: &Connection, cutoff: Millis, limit: u32) -> Result<Vec<EndedRun>> {
    db.prepare_cached(&format!("{ENDED} WHERE finished_at < ? ORDER BY finished_at LIMIT ?"))?
        .query_map(params![cutoff, limit], ended_run)?
        .collect()
}

pub(super) fn oldest(db: &Connection, owner: &str, trimmed: bool, awaited: bool, limit: u32) -> Result<Vec<EndedRun>> {
    db.prepare_cached(&format!(
        "{ENDED} WHERE runs.owner = ? AND trimmed = ? AND finished_at IS NOT NULL
             AND (callbacks.due IS NOT NULL OR (runs.status = 'failed' AND retried_as IS NULL)) = ?
         ORDER BY finished_at LIMIT ?"
    ))?
    .query_map(params![owner, trimmed, awaited, limit], ended_run)?
    .collect()
}

pub(super) fn trim(db: &Connection, seq: Seq, outcome: Option<&[u8]>, max_request_bytes: u32) -> Result<()> {
    if let Some(outcome) = outcome {
        db.prepare_cached("UPDATE outcomes SET body = ? WHERE seq = ?")?.execute(params![outcome, seq])?;
    }
    for table in ["requests", "jobs"] {
        db.prepare_cached(&format!("DELETE FROM {table} WHERE seq = ? AND length(body) > ?"))?
            .execute(params![seq, max_request_bytes])?;
    }
    db.prepare_cached(&format!("UPDATE runs SET trimmed = 1, size = {SIZE} WHERE seq = ? AND NOT trimmed"))?
        .execute([seq])
        .map(drop)
}
