//! The statements that keep webhooks, so that their retries survive a restart.

use rusqlite::{Connection, Result, params};
use uuid::Uuid;

use super::rows;
use crate::runs::{
    Callback,
    queue::broker::{Millis, Seq},
};

#[derive(Clone, Debug)]
pub struct Pending {
    pub seq: Seq,
    pub id: Uuid,
    pub origin: String,
    pub url: String,
    pub attempts: u32,
    pub due: Millis,
}

/// The next few webhooks of each receiver, the earliest first. One receiver's backlog hides no other.
pub fn pending(db: &Connection, each: u32) -> Result<Vec<Pending>> {
    let mut next_origin =
        db.prepare_cached("SELECT min(origin) FROM callbacks WHERE due IS NOT NULL AND origin > ?")?;
    let mut earliest = db.prepare_cached(
        "SELECT seq, id, origin, url, callbacks.attempts, callbacks.due FROM callbacks JOIN runs USING (seq)
         WHERE callbacks.due IS NOT NULL AND origin = ? ORDER BY callbacks.due LIMIT ?",
    )?;
    let (mut all, mut origin) = (Vec::new(), String::new());
    while let Some(next) = next_origin.query_one([&origin], |row| row.get(0))? {
        origin = next;
        let mut rows = earliest.query(params![origin, each])?;
        while let Some(row) = rows.next()? {
            all.push(Pending {
                seq: row.get(0)?,
                id: Uuid::from_bytes(row.get(1)?),
                origin: row.get(2)?,
                url: row.get(3)?,
                attempts: row.get(4)?,
                due: row.get(5)?,
            });
        }
    }
    all.sort_by_key(|pending| pending.due);
    Ok(all)
}

/// The run as a webhook's body, which is the same in every attempt. `None` if it has been erased.
pub fn body(db: &Connection, id: Uuid) -> Result<Option<Vec<u8>>> {
    let Some((seq, mut summary)) = rows::find(db, id)? else { return Ok(None) };
    (summary.callback, summary.retried_as) = (None, None);
    Ok(Some(rows::run_json(&summary, rows::report(db, seq)?.as_deref())))
}

pub fn attempted(db: &Connection, seq: Seq, callback: &Callback, next: Option<Millis>) -> Result<()> {
    db.prepare_cached("UPDATE callbacks SET status = ?, attempts = ?, error = ?, due = ? WHERE seq = ?")?
        .execute(params![callback.status.as_str(), callback.attempts, callback.error, next, seq])
        .map(drop)
}
