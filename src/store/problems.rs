//! The index of problems. Their content is in the blob store. The calls block.

use std::{collections::BTreeMap, fs, io};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{documents::Documents, postgres::Kind, stores::Stores};
use crate::model::{blob::Blob, stored};

/// A problem's newest version, and who may use it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProblemRecord {
    /// The name of the token that made it.
    pub owner: String,
    pub shared_with: Vec<String>,
    /// Its id is the problem's version.
    pub definition: Blob,
    pub name: Option<String>,
    pub case_count: usize,
    /// The size of the definition and of the data that it refers to.
    pub bytes: u64,
    pub updated_at: Timestamp,
}

/// The record of each problem, under its id. The caller checks that an id is fit for a file's name.
#[derive(Clone)]
pub struct ProblemIndex(pub(super) Documents);

impl ProblemIndex {
    /// Without a database, it makes its directory if that is missing.
    pub fn open(stores: &Stores) -> io::Result<Self> {
        let Some(postgres) = stores.postgres() else {
            let directory = stores.data().path().join("problems");
            return fs::create_dir_all(&directory).map(|()| Self(Documents::Directory(directory)));
        };
        Ok(Self(Documents::Database(postgres.clone(), Kind::Problem)))
    }

    /// Reads every record, by its id. A damaged one is given as its error, and does not affect the others.
    pub fn load(&self) -> io::Result<BTreeMap<String, Result<ProblemRecord, String>>> {
        let decode = |text: String| stored::decode(&text).map_err(|error| error.to_string());
        Ok(self.0.load()?.into_iter().map(|(id, text)| (id, text.and_then(decode))).collect())
    }

    /// Creates or replaces a record, or deletes it. A crash leaves the old one or the new one.
    pub fn write(&self, id: &str, record: Option<&ProblemRecord>) -> io::Result<()> {
        self.0.write(id, record.map(stored::encode).as_deref())
    }
}
