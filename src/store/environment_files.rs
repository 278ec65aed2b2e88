//! Environments, as one file each in a directory. The calls block.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Context;

use super::read::{ReadError, read_text, remove_durably};
use crate::{
    config::{BackendKind, DataDir, Settings, write_atomically},
    model::{DamagedEnvironment, Environment, EnvironmentId, StoredEnvironments, stored},
};

/// Where a backend without an engine has its environments. With a database that is a copy, which lies apart from what
/// the data directory has stored for itself.
pub fn directory(settings: &Settings, data: &DataDir) -> PathBuf {
    data.path().join(match settings.server.backend {
        _ if settings.database.url.is_some() => "database/environments",
        BackendKind::Slurm => "slurm/environments",
        _ => "local/environments",
    })
}

/// A directory that holds `<id>.json` for each environment.
#[derive(Clone)]
pub struct EnvironmentFiles {
    directory: PathBuf,
}

impl EnvironmentFiles {
    /// Makes the directory if it is missing.
    pub fn open(directory: PathBuf) -> anyhow::Result<Self> {
        fs::create_dir_all(&directory).with_context(|| format!("cannot make {}", directory.display()))?;
        Ok(Self { directory })
    }

    /// Reads every environment. A damaged file is reported, and does not affect the others.
    pub fn load(&self) -> anyhow::Result<StoredEnvironments> {
        let mut found = StoredEnvironments::default();
        for entry in fs::read_dir(&self.directory).context("cannot list the environments")? {
            let path = entry?.path();
            let Some(id) = id_of(&path) else { continue };
            match read(&path, id) {
                Ok(environment) => found.readable.push(environment),
                Err(ReadError::Missing) => {}
                Err(ReadError::Damaged(problem)) => {
                    let problem = format!("cannot read {}: {problem}", path.display());
                    found.damaged.push(DamagedEnvironment { id, problem });
                }
                Err(error) => return Err(error).with_context(|| format!("cannot read {}", path.display())),
            }
        }
        Ok(found)
    }

    /// Creates or replaces the environment's file.
    pub fn store(&self, environment: &Environment) -> anyhow::Result<()> {
        let path = self.path(environment.spec.id);
        write_atomically(&path, stored::encode(environment).as_bytes())
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// Succeeds if the file is already gone.
    pub fn delete(&self, id: EnvironmentId) -> anyhow::Result<()> {
        let path = self.path(id);
        remove_durably(&path).with_context(|| format!("cannot remove {}", path.display()))
    }

    fn path(&self, id: EnvironmentId) -> PathBuf {
        self.directory.join(format!("{id}.json"))
    }
}

fn id_of(path: &Path) -> Option<EnvironmentId> {
    path.file_name()?.to_str()?.strip_suffix(".json")?.parse().ok()
}

/// The file's name decides the id, so that a copied file cannot stand in for its original.
fn read(path: &Path, id: EnvironmentId) -> Result<Environment, ReadError> {
    let mut environment: Environment = stored::decode(&read_text(path)?)?;
    environment.spec.id = id;
    environment.spec.validate().map_err(|invalid| ReadError::Damaged(invalid.to_string()))?;
    Ok(environment)
}

#[cfg(test)]
mod tests {
    use super::*;

    const RELEASED: &str = r#"{"format":1,"spec":{"id":1,"image":"host","prewarmingPoolSize":2,"cpuLimit":20,"memoryLimit":256,"networkAccess":false,"exposedPorts":[]},"pin":{"digest":"host:ab","revision":1,"drainLeases":true}}"#;

    #[test]
    fn a_damaged_file_costs_only_its_own_environment() {
        let directory = tempfile::tempdir().unwrap();
        let files = EnvironmentFiles::open(directory.path().into()).unwrap();
        fs::write(files.path(EnvironmentId(1)), format!("\u{feff}{RELEASED}\r\n")).unwrap();
        let (newer, invalid) = (RELEASED.replace(r#""format":1"#, r#""format":2"#), RELEASED.replace("256", "0"));
        for damage in [&RELEASED.as_bytes()[..40], b"", b"\xff\0\xfe", newer.as_bytes(), invalid.as_bytes()] {
            fs::write(files.path(EnvironmentId(2)), damage).unwrap();
            let found = files.load().unwrap();
            assert_eq!(found.readable.iter().map(stored::encode).collect::<Vec<_>>(), [RELEASED]);
            let [damaged] = &found.damaged[..] else { panic!("{found:?}") };
            assert!(damaged.id == EnvironmentId(2) && damaged.problem.contains("2.json"), "{damaged:?}");
        }
    }
}
