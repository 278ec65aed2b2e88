//! One runner, and its file in the data directory.

use std::{collections::BTreeMap, fs, io, path::PathBuf, sync::Arc};

use anyhow::Context;
use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{BackendError, Result, RunnerInfo, blocking, fault};
use crate::{
    backend::Phase,
    config::write_atomically,
    model::{Record, RunnerId, stored},
};

/// Synced to disk, since a job outlives the server's machine.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stored {
    pub record: Record,
    pub created_at: Timestamp,
    pub digest: Option<String>,
    /// What the job found on its node. Known from the first link on.
    pub facts: Option<BTreeMap<String, String>>,
}

/// What Slurm last said. The job is found again by its comment, so none of this is stored.
#[derive(Clone, PartialEq)]
pub struct Seen {
    pub job: Option<u32>,
    pub phase: Phase,
    pub node: Option<String>,
    pub partition: Option<String>,
    pub retiring: bool,
}

impl Seen {
    pub fn is_waiting(&self) -> bool {
        matches!(self.phase, Phase::Queued(_) | Phase::Starting(_))
    }
}

pub struct State {
    pub stored: Stored,
    pub seen: Seen,
    /// When `sbatch` returned. A listing that began earlier proves nothing by lacking the job.
    pub submitted: Option<Instant>,
    /// Its job, while Slurm has that waiting or running, even if the runner has ended.
    pub live_job: Option<u32>,
}

pub struct Runner {
    pub id: RunnerId,
    state: Mutex<State>,
    /// Held while the file is written. `None` once it is removed.
    file: Mutex<Option<PathBuf>>,
}

impl Runner {
    pub fn new(id: RunnerId, file: PathBuf, stored: Stored) -> Self {
        let phase = Phase::Queued("its Slurm job is being submitted".into());
        let seen = Seen { job: None, phase, node: None, partition: None, retiring: false };
        Self {
            id,
            state: Mutex::new(State { stored, seen, submitted: None, live_job: None }),
            file: Mutex::new(Some(file)),
        }
    }

    /// Blocks. A file that cannot be read is an error, since leaving it out would cancel a lease's job.
    pub fn load(id: RunnerId, file: PathBuf) -> anyhow::Result<Self> {
        let read = || anyhow::Ok(stored::decode(&fs::read_to_string(&file)?)?);
        let stored = read().with_context(|| format!("cannot read {}", file.display()))?;
        let runner = Self::new(id, file, stored);
        runner.state().submitted = Some(Instant::now());
        Ok(runner)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn info(&self) -> RunnerInfo {
        let State { stored, seen, .. } = &*self.state();
        let mut attributes = stored.facts.clone().unwrap_or_default();
        let known = [
            ("jobId", seen.job.map(|job| job.to_string())),
            ("node", seen.node.clone()),
            ("partition", seen.partition.clone()),
        ];
        attributes.extend(known.into_iter().filter_map(|(name, value)| Some((name.into(), value?))));
        RunnerInfo {
            node: seen.node.clone(),
            attributes,
            digest: stored.digest.clone(),
            retiring: seen.retiring,
            ..RunnerInfo::new(self.id.clone(), stored.record.clone(), seen.phase.clone(), stored.created_at)
        }
    }

    /// Writes the file as `edit` leaves it, and only then lets others see the change.
    pub async fn change(self: Arc<Self>, edit: impl FnOnce(&mut Stored) -> Result<()> + Send + 'static) -> Result<()> {
        blocking(move || {
            let file = self.file.lock();
            let path = file.as_ref().ok_or(BackendError::Gone)?;
            let mut changed = self.state().stored.clone();
            edit(&mut changed)?;
            let written = write_atomically(path, stored::encode(&changed).as_bytes());
            written.with_context(|| format!("cannot write {}", path.display())).map_err(fault)?;
            self.state().stored = changed;
            Ok(())
        })
        .await
    }

    pub async fn remove_file(self: Arc<Self>) -> Result<()> {
        blocking(move || {
            let mut file = self.file.lock();
            match file.as_ref().map(fs::remove_file) {
                Some(Err(error)) if error.kind() != io::ErrorKind::NotFound => return Err(fault(error)),
                _ => *file = None,
            }
            Ok(())
        })
        .await
    }
}
