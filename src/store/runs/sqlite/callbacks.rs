//! The statements that keep webhooks, so that their retries survive a restart.

use rusqlite::{Connection, Result, params};
use uuid::Uuid;

use crate::{
    model::run::{Callback, Millis, Seq},
    store::runs::records::PendingWebhook,
};

pub(super) fn pending(db: &Connection, each: u32) -> Result<Vec<PendingWebhook>> {
    let mut next_origin =
        db.prepare_cached("SELECT min(origin) FROM callbacks WHERE due IS NOT NULL AND owner = ? AND origin > ?")?;
    let mut next_owner = db.prepare_cached("SELECT min(owner) FROM callbacks WHERE due IS NOT NULL AND owner > ?")?;
    let mut earliest = db.prepare_cached(
        "SELECT seq, id, url, callbacks.attempts, callbacks.due FROM callbacks JOIN runs USING (seq)
         WHERE callbacks.due IS NOT NULL AND callbacks.owner = ? AND origin = ? ORDER BY callbacks.due LIMIT ?",
    )?;
    let (mut all, mut owner) = (Vec::new(), String::new());
    while let Some(next) = next_owner.query_one([&owner], |row| row.get(0))? {
        owner = next;
        let mut origin = String::new();
        while let Some(next) = next_origin.query_one([&owner, &origin], |row| row.get(0))? {
            origin = next;
            let mut rows = earliest.query(params![owner, origin, each])?;
            while let Some(row) = rows.next()? {
                all.push(PendingWebhook {
                    seq: row.get(0)?,
                    id: Uuid::from_bytes(row.get(1)?),
                    owner: owner.clone(),
                    origin: origin.clone(),
                    url: row.get(2)?,
                    attempts: row.get(3)?,
                    due: row.get(4)?,
                });
            }
        }
    }
    all.sort_by_key(|pending| pending.due);
    Ok(all)
}

pub(super) fn attempted(db: &Connection, seq: Seq, callback: &Callback, next: Option<Millis>) -> Result<()> {
    db.prepare_cached("UPDATE callbacks SET status = ?, attempts = ?, error = ?, due = ? WHERE seq = ?")?
        .execute(params![callback.status.as_str(), callback.attempts, callback.error, next, seq])
        .map(drop)
}
