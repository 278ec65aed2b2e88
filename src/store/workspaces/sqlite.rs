//! The index of workspaces, in an SQLite file of its own.

use std::{collections::HashSet, fs::File, io, os::unix::fs::OpenOptionsExt, path::Path, str::FromStr, sync::Arc};

use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, Row, params, types::Type};
use tokio::task::spawn_blocking;

use super::contract::{Usage, WorkspaceEntry, WorkspaceIndex, WorkspaceKey, WorkspaceOperations};
use crate::model::{
    RunnerId,
    blob::{Blob, BlobId},
};

const FILE_NAME: &str = "workspaces.db";
const FORMAT: i64 = 1;
/// Times are Unix milliseconds.
const SCHEMA: &str = "
    BEGIN;
    CREATE TABLE workspaces (
        owner TEXT NOT NULL,
        name TEXT NOT NULL,
        holder TEXT,
        blob TEXT,
        size INTEGER NOT NULL,
        saved_at INTEGER,
        used_at INTEGER NOT NULL,
        save_error TEXT,
        PRIMARY KEY (owner, name)
    ) WITHOUT ROWID;
    PRAGMA user_version = 1;
    COMMIT;";
const COLUMNS: &str = "owner, name, holder, blob, size, saved_at, used_at, save_error";

/// The caller holds the data directory's lock. If `has_content`, a new index would disown that, and is refused.
pub async fn open(directory: &Path, has_content: bool) -> io::Result<WorkspaceIndex> {
    let path = directory.join(FILE_NAME);
    let db = spawn_blocking(move || {
        if !exists(&path, has_content)? {
            // SQLite gives its other files the mode of this one.
            File::options().create(true).append(true).mode(0o600).open(&path)?;
        }
        connect(&path)
    });
    Ok(Arc::new(IndexFile(Arc::new(Mutex::new(db.await??)))))
}

/// Every entry of a data directory, in which a server may be running. This blocks.
pub fn export(directory: &Path, has_content: bool) -> io::Result<Vec<WorkspaceEntry>> {
    let path = directory.join(FILE_NAME);
    if !exists(&path, has_content)? {
        return Ok(Vec::new());
    }
    let db = connect(&path)?;
    let select = db.prepare(&format!("SELECT {COLUMNS} FROM workspaces"));
    select.and_then(|mut select| select.query_map([], entry)?.collect()).map_err(io::Error::other)
}

/// Whether the file is there. It must be, if the blob store has workspaces.
fn exists(path: &Path, has_content: bool) -> io::Result<bool> {
    let exists = path.metadata().is_ok_and(|file| file.len() > 0);
    if has_content && !exists {
        return Err(io::Error::other(format!(
            "{FILE_NAME} is missing or empty, though blobs/workspaces has content: restore it from a backup, \
             or empty that folder to start with no workspaces"
        )));
    }
    Ok(exists)
}

fn connect(path: &Path) -> io::Result<Connection> {
    let db = Connection::open(path).map_err(io::Error::other)?;
    match prepare(&db).map_err(io::Error::other)? {
        FORMAT => Ok(db),
        other => Err(io::Error::other(format!(
            "{FILE_NAME} has format {other}, and this release of Tidepool reads format {FORMAT}"
        ))),
    }
}

struct IndexFile(Arc<Mutex<Connection>>);

impl IndexFile {
    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let db = self.0.clone();
        spawn_blocking(move || work(&db.lock())).await?.map_err(io::Error::other)
    }
}

#[async_trait]
impl WorkspaceOperations for IndexFile {
    async fn get(&self, key: &WorkspaceKey) -> io::Result<Option<WorkspaceEntry>> {
        let WorkspaceKey { owner, name } = key.clone();
        let sql = format!("SELECT {COLUMNS} FROM workspaces WHERE owner = ?1 AND name = ?2");
        self.with(move |db| db.prepare_cached(&sql)?.query_row((owner, name.as_str()), entry).optional()).await
    }

    async fn list(&self, owner: &str, after: &str, limit: u32) -> io::Result<Vec<WorkspaceEntry>> {
        let arguments = (owner.to_owned(), after.to_owned(), limit);
        let sql = format!("SELECT {COLUMNS} FROM workspaces WHERE owner = ?1 AND name > ?2 ORDER BY name LIMIT ?3");
        self.with(move |db| db.prepare_cached(&sql)?.query_map(arguments, entry)?.collect()).await
    }

    async fn held(&self) -> io::Result<Vec<WorkspaceEntry>> {
        let sql = format!("SELECT {COLUMNS} FROM workspaces WHERE holder IS NOT NULL");
        self.with(move |db| db.prepare(&sql)?.query_map([], entry)?.collect()).await
    }

    async fn usage(&self, owner: &str) -> io::Result<Usage> {
        let owner = owner.to_owned();
        self.with(move |db| usage(db, &owner)).await
    }

    async fn owners(&self) -> io::Result<Vec<(String, Usage)>> {
        let sql = "SELECT count(*), sum(size), owner FROM workspaces GROUP BY owner ORDER BY owner";
        self.with(|db| db.prepare_cached(sql)?.query_map([], |row| Ok((row.get(2)?, usage_in(row)?)))?.collect()).await
    }

    async fn put(&self, entry: &WorkspaceEntry) -> io::Result<()> {
        let entry = entry.clone();
        self.with(move |db| put(db, &entry)).await
    }

    async fn put_within(&self, new: &WorkspaceEntry, quota: Usage) -> io::Result<bool> {
        let new = new.clone();
        self.with(move |db| {
            let (owner, name) = (&new.key.owner, new.key.name.as_str());
            let sql = "SELECT size FROM workspaces WHERE owner = ?1 AND name = ?2";
            let former: Option<i64> = db.query_row(sql, (owner, name), |row| row.get(0)).optional()?;
            let growth = new.size().saturating_sub(former.unwrap_or(0)).max(0).cast_unsigned();
            if former.is_none() || growth > 0 {
                let used = usage(db, owner)?;
                if former.is_none() && used.count >= quota.count || growth > 0 && used.bytes + growth > quota.bytes {
                    return Ok(false);
                }
            }
            put(db, &new).map(|()| true)
        })
        .await
    }

    async fn delete(&self, key: &WorkspaceKey) -> io::Result<()> {
        let WorkspaceKey { owner, name } = key.clone();
        let sql = "DELETE FROM workspaces WHERE owner = ?1 AND name = ?2";
        self.with(move |db| db.execute(sql, (owner, name.as_str())).map(drop)).await
    }

    async fn expire(&self, time: Timestamp) -> io::Result<Vec<WorkspaceEntry>> {
        let sql = format!("DELETE FROM workspaces WHERE holder IS NULL AND used_at < ?1 RETURNING {COLUMNS}");
        self.with(move |db| db.prepare_cached(&sql)?.query_map([time.as_millisecond()], entry)?.collect()).await
    }

    async fn blobs(&self) -> io::Result<HashSet<BlobId>> {
        let sql = "SELECT blob FROM workspaces WHERE blob IS NOT NULL";
        self.with(|db| db.prepare_cached(sql)?.query_map([], |row| parse(0, &row.get::<_, String>(0)?))?.collect())
            .await
    }
}

/// Sets the file up, and returns its format.
fn prepare(db: &Connection) -> rusqlite::Result<i64> {
    db.pragma_update(None, "journal_mode", "WAL")?;
    db.pragma_update(None, "synchronous", "FULL")?;
    match db.pragma_query_value(None, "user_version", |row| row.get(0))? {
        0 => db.execute_batch(SCHEMA).map(|()| FORMAT),
        format => Ok(format),
    }
}

fn usage(db: &Connection, owner: &str) -> rusqlite::Result<Usage> {
    let mut sum = db.prepare_cached("SELECT count(*), coalesce(sum(size), 0) FROM workspaces WHERE owner = ?1")?;
    sum.query_row([owner], usage_in)
}

fn usage_in(row: &Row) -> rusqlite::Result<Usage> {
    Ok(Usage { count: row.get::<_, i64>(0)?.cast_unsigned(), bytes: row.get::<_, i64>(1)?.cast_unsigned() })
}

fn put(db: &Connection, entry: &WorkspaceEntry) -> rusqlite::Result<()> {
    let sql = format!("INSERT OR REPLACE INTO workspaces ({COLUMNS}) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)");
    let values = params![
        entry.key.owner,
        entry.key.name.as_str(),
        entry.holder.as_ref().map(RunnerId::as_str),
        entry.content.map(|blob| blob.id.to_string()),
        entry.size(),
        entry.saved_at.map(Timestamp::as_millisecond),
        entry.used_at.as_millisecond(),
        entry.save_error,
    ];
    db.prepare_cached(&sql)?.execute(values).map(drop)
}

fn entry(row: &Row) -> rusqlite::Result<WorkspaceEntry> {
    let text = |column| row.get::<_, Option<String>>(column);
    let time = |milliseconds| Timestamp::from_millisecond(milliseconds).unwrap_or_default();
    let size = row.get::<_, i64>(4)?.cast_unsigned();
    Ok(WorkspaceEntry {
        key: WorkspaceKey { owner: row.get(0)?, name: parse(1, &row.get::<_, String>(1)?)? },
        holder: text(2)?.map(|id| parse(2, &id)).transpose()?,
        content: text(3)?.map(|id| parse(3, &id)).transpose()?.map(|id| Blob { id, size }),
        saved_at: row.get::<_, Option<i64>>(5)?.map(time),
        used_at: time(row.get(6)?),
        save_error: text(7)?,
    })
}

fn parse<T: FromStr<Err: ToString>>(column: usize, text: &str) -> rusqlite::Result<T> {
    let damaged =
        |error: T::Err| rusqlite::Error::FromSqlConversionFailure(column, Type::Text, error.to_string().into());
    text.parse().map_err(damaged)
}
