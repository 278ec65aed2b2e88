//! Environments, as one file each in the data directory. The calls block.

use std::{fs, io, path::PathBuf};

use anyhow::Context;

use super::{Result, fault};
use crate::{
    config::write_atomically,
    model::{Environment, EnvironmentId, stored},
};

#[derive(Clone)]
pub struct Environments {
    directory: PathBuf,
}

impl Environments {
    pub fn at(directory: PathBuf) -> anyhow::Result<Self> {
        fs::create_dir_all(&directory).with_context(|| format!("cannot make {}", directory.display()))?;
        Ok(Self { directory })
    }

    /// Fails on a file that cannot be read, since leaving it out would end its environment's leases.
    pub fn load(&self) -> Result<Vec<Environment>> {
        let mut environments = Vec::new();
        for entry in fs::read_dir(&self.directory).context("cannot list the environments").map_err(fault)? {
            let path = entry.map_err(fault)?.path();
            if path.extension().is_some_and(|ending| ending == "json") {
                let text = match crate::text::read(&path) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                    other => other.map_err(anyhow::Error::from),
                };
                let read = text.and_then(|text| Ok(stored::decode(&text)?));
                environments.push(read.with_context(|| format!("cannot read {}", path.display())).map_err(fault)?);
            }
        }
        Ok(environments)
    }

    pub fn store(&self, environment: &Environment) -> Result<()> {
        let path = self.path(environment.spec.id);
        let written = write_atomically(&path, stored::encode(environment).as_bytes());
        written.with_context(|| format!("cannot write {}", path.display())).map_err(fault)
    }

    pub fn delete(&self, id: EnvironmentId) -> Result<()> {
        let path = self.path(id);
        let removed = match fs::remove_file(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            other => other.and_then(|()| fs::File::open(&self.directory)?.sync_all()),
        };
        removed.with_context(|| format!("cannot remove {}", path.display())).map_err(fault)
    }

    fn path(&self, id: EnvironmentId) -> PathBuf {
        self.directory.join(format!("{id}.json"))
    }
}
