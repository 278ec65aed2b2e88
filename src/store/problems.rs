//! The index of problems, as one file each in the data directory. Their content is in the blob store. The calls block.

use std::{collections::BTreeMap, fs, io, path::PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::read::{ReadError, read_text, remove_durably};
use crate::{
    config::{DataDir, write_atomically},
    model::{blob::Blob, stored},
};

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

/// A directory that holds `<id>.json` for each problem. The caller checks that an id is fit for a file's name.
#[derive(Clone)]
pub struct ProblemIndex {
    directory: PathBuf,
}

impl ProblemIndex {
    /// Makes the directory if it is missing.
    pub fn open(data: &DataDir) -> io::Result<Self> {
        let directory = data.path().join("problems");
        fs::create_dir_all(&directory)?;
        Ok(Self { directory })
    }

    /// Reads every record, by its id. A damaged one is given as its error, and does not affect the others.
    pub fn load(&self) -> io::Result<BTreeMap<String, Result<ProblemRecord, String>>> {
        let mut records = BTreeMap::new();
        for entry in fs::read_dir(&self.directory)? {
            let entry = entry?;
            let name = entry.file_name();
            let Some(id) = name.to_str().and_then(|name| name.strip_suffix(".json")) else { continue };
            let record = match read_text(&entry.path()).and_then(|text| Ok(stored::decode(&text)?)) {
                Ok(record) => Ok(record),
                Err(ReadError::Missing) => continue,
                Err(ReadError::Damaged(cause)) => Err(cause),
                Err(ReadError::Exhausted(error)) => return Err(error),
            };
            records.insert(id.to_owned(), record);
        }
        Ok(records)
    }

    /// Creates or replaces a record. A crash leaves the old one or the new one.
    pub fn store(&self, id: &str, record: &ProblemRecord) -> io::Result<()> {
        write_atomically(&self.path(id), stored::encode(record).as_bytes())
    }

    /// Succeeds if the record is already gone.
    pub fn delete(&self, id: &str) -> io::Result<()> {
        remove_durably(&self.path(id))
    }

    fn path(&self, id: &str) -> PathBuf {
        self.directory.join(format!("{id}.json"))
    }
}
