//! Small texts under a name, which a data directory has as files.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tokio_postgres::Row;

use super::{
    handle::Postgres,
    session::Snapshot,
    statement::{Statement, sql},
};
use crate::store::error::StoreError;

type Result<T> = std::result::Result<T, StoreError>;

/// What a document holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// A key that the first server makes.
    Secret,
    /// The list of all named tokens.
    Tokens,
    Environment,
    Problem,
    /// A fact about the store itself, which no backup carries.
    Note,
}

impl Kind {
    fn as_str(self) -> &'static str {
        match self {
            Self::Secret => "secret",
            Self::Tokens => "tokens",
            Self::Environment => "environment",
            Self::Problem => "problem",
            Self::Note => "note",
        }
    }
}

fn select(kind: Kind) -> Statement {
    sql!("SELECT name, body FROM documents WHERE kind = $1", kind.as_str())
}

fn by_name(rows: Vec<Row>) -> BTreeMap<String, String> {
    rows.iter().map(|row| (row.get(0), row.get(1))).collect()
}

impl Snapshot {
    pub async fn documents(&self, kind: Kind) -> Result<BTreeMap<String, String>> {
        self.query(select(kind)).await.map(by_name)
    }
}

impl Postgres {
    /// All documents of a kind, as they are once this server's earlier writes have settled.
    pub async fn documents(&self, kind: Kind) -> Result<BTreeMap<String, String>> {
        Ok(by_name(self.own_term()?.write(0, vec![select(kind)]).await?.remove(0)))
    }

    pub async fn document(&self, kind: Kind, name: &str) -> Result<Option<String>> {
        let select = sql!("SELECT body FROM documents WHERE kind = $1 AND name = $2", kind.as_str(), name.to_owned());
        Ok(self.query(select).await?.first().map(|row| row.get(0)))
    }

    /// Reads a document, or creates it. If several processes do that at once, all get the same text.
    pub async fn read_or_create(&self, kind: Kind, name: &str, body: String) -> Result<String> {
        if let Some(found) = self.document(kind, name).await? {
            return Ok(found);
        }
        let create = "INSERT INTO documents VALUES ($1, $2, $3)
                      ON CONFLICT (kind, name) DO UPDATE SET body = documents.body RETURNING body";
        Ok(self.query(sql!(create, kind.as_str(), name.to_owned(), body)).await?[0].get(0))
    }

    /// Creates or replaces a document, or deletes it if there is no `body`. Only the leader may.
    pub async fn write_document(&self, kind: Kind, name: &str, body: Option<&str>) -> Result<()> {
        let put = "INSERT INTO documents VALUES ($1, $2, $3) ON CONFLICT (kind, name) DO UPDATE SET body = $3";
        let statement = match body {
            // Only a damaged file, which a backup brought, has a NUL. It stays damaged.
            Some(body) => sql!(put, kind.as_str(), name.to_owned(), body.replace('\0', "\u{fffd}")),
            None => sql!("DELETE FROM documents WHERE kind = $1 AND name = $2", kind.as_str(), name.to_owned()),
        };
        self.own_term()?.write(body.map_or(0, str::len), vec![statement]).await.map(drop)
    }
}
