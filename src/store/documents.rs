//! A set of JSON documents under their names: the files of a directory, or rows of the database.

use std::{collections::BTreeMap, fs, io, path::PathBuf};

use super::{
    postgres::{Kind, Postgres},
    read::{ReadError, read_text, remove_durably},
};
use crate::config::write_atomically;

/// Where the documents are. The calls block. The caller checks that a name is fit for a file.
#[derive(Clone)]
pub enum Documents {
    /// It holds `<name>.json` for each.
    Directory(PathBuf),
    Database(Postgres, Kind),
}

impl Documents {
    /// Reads every document. A file that cannot be read is given as its error, and does not affect the others.
    pub fn load(&self) -> io::Result<BTreeMap<String, Result<String, String>>> {
        let directory = match self {
            Self::Directory(directory) => directory,
            Self::Database(postgres, kind) => {
                let all = postgres.block_on(postgres.documents(*kind))?;
                return Ok(all.into_iter().map(|(name, text)| (name, Ok(text))).collect());
            }
        };
        let mut all = BTreeMap::new();
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            let name = entry.file_name();
            let Some(name) = name.to_str().and_then(|name| name.strip_suffix(".json")) else { continue };
            let text = match read_text(&entry.path()) {
                Ok(text) => Ok(text),
                Err(ReadError::Missing) => continue,
                Err(ReadError::Damaged(cause)) => Err(cause),
                Err(ReadError::Transient(error)) => return Err(error),
            };
            all.insert(name.to_owned(), text);
        }
        Ok(all)
    }

    /// Creates or replaces a document, or deletes it if there is no `text`. A crash leaves the old or the new one.
    pub fn write(&self, name: &str, text: Option<&str>) -> io::Result<()> {
        match self {
            Self::Database(postgres, kind) => Ok(postgres.block_on(postgres.write_document(*kind, name, text))?),
            Self::Directory(directory) => {
                let path = directory.join(format!("{name}.json"));
                text.map_or_else(|| remove_durably(&path), |text| write_atomically(&path, text.as_bytes()))
            }
        }
    }

    /// Makes these documents the same as those of `source`.
    pub fn copy_from(&self, source: &Self) -> io::Result<()> {
        let (wanted, present) = (source.load()?, self.load()?);
        for name in present.keys().chain(wanted.keys()).filter(|name| wanted.get(*name) != present.get(*name)) {
            self.write(name, wanted.get(name).and_then(|text| text.as_deref().ok()))?;
        }
        Ok(())
    }
}
