//! One runner, and its file in the data directory.

use std::{collections::BTreeMap, io, path::PathBuf};

use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::{
    backend::{Phase, RunnerInfo},
    model::RunnerId,
    store::runner_file::{Layout, RunnerFile},
};

/// What is stored beside the runner's record.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stored {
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

/// What this server knows of a runner's job.
pub struct State {
    pub seen: Seen,
    /// When `sbatch` returned. A listing that began earlier proves nothing by lacking the job.
    pub submitted: Option<Instant>,
    /// Its job, while Slurm has that waiting or running, even if the runner has ended.
    pub live_job: Option<u32>,
}

/// A runner that this server has submitted or taken over.
pub struct Runner {
    pub id: RunnerId,
    state: Mutex<State>,
    pub file: RunnerFile<Stored>,
}

impl Runner {
    pub fn new(id: RunnerId, file: RunnerFile<Stored>) -> Self {
        let phase = Phase::Queued("its Slurm job is being submitted".into());
        let seen = Seen { job: None, phase, node: None, partition: None, retiring: false };
        Self { id, state: Mutex::new(State { seen, submitted: None, live_job: None }), file }
    }

    /// Reads a runner's file, and blocks. Gives `None` if the file is damaged; the next listing then cancels the runner's job.
    pub fn load(id: RunnerId, path: PathBuf) -> io::Result<Option<Self>> {
        let Some(file) = RunnerFile::recover(path, Layout::Synced)? else { return Ok(None) };
        let runner = Self::new(id, file);
        runner.state().submitted = Some(Instant::now());
        Ok(Some(runner))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn info(&self) -> RunnerInfo {
        let stored = self.file.details();
        let seen = &self.state().seen;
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
            ..RunnerInfo::new(self.id.clone(), self.file.record(), seen.phase.clone(), stored.created_at)
        }
    }
}
