//! The index of workspaces, as a table in PostgreSQL.

use std::{collections::HashSet, io, str::FromStr, sync::Arc};

use async_trait::async_trait;
use jiff::Timestamp;

use super::contract::{Usage, WorkspaceEntry, WorkspaceIndex, WorkspaceKey, WorkspaceOperations};
use crate::{
    model::blob::{Blob, BlobId},
    store::postgres::{Postgres, Row, Snapshot, Statement, bytea, sql, text_of},
};

const USAGE: &str = "count(*) AS count, coalesce(sum(size), 0)::bigint AS bytes";

pub fn open(postgres: Postgres) -> WorkspaceIndex {
    Arc::new(Table(postgres))
}

/// Every entry of a snapshot.
pub async fn export(snapshot: &Snapshot) -> io::Result<Vec<WorkspaceEntry>> {
    snapshot.query(sql!("SELECT * FROM workspaces")).await?.iter().map(entry).collect()
}

struct Table(Postgres);

impl Table {
    /// Runs a statement after all earlier changes.
    async fn in_turn(&self, statement: Statement) -> io::Result<Vec<Row>> {
        Ok(self.0.own_term()?.write(0, vec![statement]).await?.remove(0))
    }
}

/// Stores an entry if `condition` holds, and returns a row then.
fn put_if(new: &WorkspaceEntry, condition: &str) -> Statement {
    sql!(
        format!(
            "INSERT INTO workspaces SELECT $1::text, $2::text, $3, $4, $5::bigint, $6, $7, $8 {condition}
             ON CONFLICT (owner, name) DO UPDATE
             SET holder = $3, blob = $4, size = $5, saved_at = $6, used_at = $7, save_error = $8 RETURNING size"
        ),
        new.key.owner.clone(),
        new.key.name.to_string(),
        new.holder.as_ref().map(ToString::to_string),
        new.content.map(|blob| blob.id.to_string()),
        new.size(),
        new.saved_at.map(Timestamp::as_millisecond),
        new.used_at.as_millisecond(),
        bytea(new.save_error.clone()),
    )
}

#[async_trait]
impl WorkspaceOperations for Table {
    async fn get(&self, key: &WorkspaceKey) -> io::Result<Option<WorkspaceEntry>> {
        let select = "SELECT * FROM workspaces WHERE owner = $1 AND name = $2";
        // An entry is read to be changed, so a write whose answer was lost must not come after this.
        self.in_turn(sql!(select, key.owner.clone(), key.name.to_string())).await?.first().map(entry).transpose()
    }

    async fn list(&self, owner: &str, after: &str, limit: u32) -> io::Result<Vec<WorkspaceEntry>> {
        let select = "SELECT * FROM workspaces WHERE owner = $1 AND name > $2 ORDER BY name LIMIT $3";
        // No name has either of these characters, and they sort alike.
        let [owner, after] = [owner, after].map(|name| name.replace('\0', "\u{1}"));
        self.0.query(sql!(select, owner, after, i64::from(limit))).await?.iter().map(entry).collect()
    }

    async fn held(&self) -> io::Result<Vec<WorkspaceEntry>> {
        self.0.scan(sql!("SELECT * FROM workspaces WHERE holder IS NOT NULL")).await?.iter().map(entry).collect()
    }

    async fn usage(&self, owner: &str) -> io::Result<Usage> {
        let select = sql!(format!("SELECT {USAGE} FROM workspaces WHERE owner = $1"), owner.to_owned());
        Ok(usage(&self.0.query(select).await?[0]))
    }

    async fn owners(&self) -> io::Result<Vec<(String, Usage)>> {
        let rows = self.0.scan(sql!(format!("SELECT owner, {USAGE} FROM workspaces GROUP BY 1 ORDER BY 1"))).await?;
        Ok(rows.iter().map(|row| (row.get("owner"), usage(row))).collect())
    }

    async fn put(&self, entry: &WorkspaceEntry) -> io::Result<()> {
        self.in_turn(put_if(entry, "")).await.map(drop)
    }

    async fn put_within(&self, new: &WorkspaceEntry, quota: Usage) -> io::Result<bool> {
        let mut put = put_if(
            new,
            "FROM (SELECT max(size) AS size FROM workspaces WHERE owner = $1 AND name = $2) AS former
             WHERE (former.size IS NOT NULL OR (SELECT count(*) FROM workspaces WHERE owner = $1) < $9)
                 AND ($5 <= coalesce(former.size, 0) OR $5 + (
                     SELECT coalesce(sum(size), 0)::bigint FROM workspaces WHERE owner = $1 AND name <> $2
                 ) <= $10)",
        );
        for bound in [quota.count, quota.bytes] {
            put.values.push(Box::new(i64::try_from(bound).unwrap_or(i64::MAX)));
        }
        Ok(!self.in_turn(put).await?.is_empty())
    }

    async fn delete(&self, key: &WorkspaceKey) -> io::Result<()> {
        let delete = "DELETE FROM workspaces WHERE owner = $1 AND name = $2";
        self.in_turn(sql!(delete, key.owner.clone(), key.name.to_string())).await.map(drop)
    }

    async fn expire(&self, time: Timestamp) -> io::Result<Vec<WorkspaceEntry>> {
        let delete = "DELETE FROM workspaces WHERE holder IS NULL AND used_at < $1 RETURNING *";
        self.in_turn(sql!(delete, time.as_millisecond())).await?.iter().map(entry).collect()
    }

    async fn blobs(&self) -> io::Result<HashSet<BlobId>> {
        self.0.own_term()?.settle().await?;
        let rows = self.0.scan(sql!("SELECT blob FROM workspaces WHERE blob IS NOT NULL")).await?;
        rows.iter().map(|row| parse(row.get(0))).collect()
    }
}

fn usage(row: &Row) -> Usage {
    Usage { count: row.get::<_, i64>("count").cast_unsigned(), bytes: row.get::<_, i64>("bytes").cast_unsigned() }
}

fn entry(row: &Row) -> io::Result<WorkspaceEntry> {
    let text = |column: &str| row.get::<_, Option<&str>>(column);
    let time = |milliseconds| Timestamp::from_millisecond(milliseconds).unwrap_or_default();
    let size = row.get::<_, i64>("size").cast_unsigned();
    Ok(WorkspaceEntry {
        key: WorkspaceKey { owner: row.get("owner"), name: parse(row.get("name"))? },
        holder: text("holder").map(parse).transpose()?,
        content: text("blob").map(parse).transpose()?.map(|id| Blob { id, size }),
        saved_at: row.get::<_, Option<i64>>("saved_at").map(time),
        used_at: time(row.get("used_at")),
        save_error: text_of(row, "save_error"),
    })
}

fn parse<T: FromStr<Err: ToString>>(text: &str) -> io::Result<T> {
    text.parse().map_err(|error: T::Err| io::Error::new(io::ErrorKind::InvalidData, error.to_string()))
}
