//! One runner, and its file in the data directory.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{LazyLock, OnceLock, atomic::AtomicU64},
    time::Duration,
};

use anyhow::Context;
use jiff::Timestamp;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde::{Deserialize, Serialize};

use super::process::Init;
use crate::{
    backend::{Phase, RunnerInfo},
    model::{Ending, MappedPort, Megahertz, Record, RunnerId},
    store::runner_file::{Layout, RunnerFile},
};

static NODE: LazyLock<String> = LazyLock::new(crate::config::host_name);

/// What is stored beside a runner's record, so that the next server can take the runner over.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Facts {
    pub pid: i32,
    /// When the process started, which tells it from a later one with the same number.
    #[serde(rename = "birth")]
    pub start_time: String,
    pub cgroups: Vec<PathBuf>,
    pub created_at: Timestamp,
    pub digest: String,
    pub memory_limit: u64,
    pub mapped_ports: Vec<MappedPort>,
    /// For a runner with network access, a hash of the rules that it was given.
    pub firewall: Option<String>,
}

/// A sandbox that this server has made or taken over.
pub struct Runner {
    pub id: RunnerId,
    pub facts: Facts,
    pub cpu_limit: Megahertz,
    /// Its first process; `None` if that was already gone when this server started.
    pub init: Option<Init>,
    pub ending: OnceLock<Ending>,
    /// The out-of-memory kills that the sandbox is known to have survived.
    pub oom_kills_survived: AtomicU64,
    pub file: RunnerFile<Facts>,
}

/// This boot of the machine, and the moment in it at which the process started.
pub fn start_time(pid: i32) -> Option<String> {
    static BOOT: OnceLock<String> = OnceLock::new();
    let boot = BOOT.get_or_init(|| fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default());
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    Some(format!("{}/{}", boot.trim(), stat.rsplit_once(')')?.1.split_whitespace().nth(19)?))
}

impl Runner {
    fn new(id: &RunnerId, file: RunnerFile<Facts>, cpu_limit: Megahertz, init: Option<Init>) -> Self {
        Self {
            id: id.clone(),
            facts: file.details(),
            cpu_limit,
            init,
            ending: OnceLock::new(),
            oom_kills_survived: AtomicU64::new(0),
            file,
        }
    }

    /// Writes the file of a new runner. The caller adds its first process.
    pub fn save(
        directory: &Path,
        id: &RunnerId,
        record: &Record,
        facts: Facts,
        cpu_limit: Megahertz,
    ) -> anyhow::Result<Self> {
        let file = RunnerFile::new(directory.join(id.as_str()), Layout::InPlace, record.clone(), facts);
        file.save()?;
        Ok(Self::new(id, file, cpu_limit, None))
    }

    /// Reads the file of an earlier server's runner. `None` if the file is missing or damaged, which makes the runner a leftover.
    pub fn load(directory: &Path, id: &RunnerId, cpu_limit: Megahertz) -> anyhow::Result<Option<Self>> {
        let Some(file) = RunnerFile::<Facts>::recover(directory.join(id.as_str()), Layout::InPlace)? else {
            return Ok(None);
        };
        let facts = file.details();
        let pidfd = match Pid::from_raw(facts.pid).map(|pid| pidfd_open(pid, PidfdFlags::empty())) {
            Some(Err(error @ (rustix::io::Errno::MFILE | rustix::io::Errno::NFILE | rustix::io::Errno::NOMEM))) => {
                return Err(error).context("cannot watch a runner");
            }
            other => other.and_then(std::result::Result::ok),
        };
        let init = pidfd.filter(|_| start_time(facts.pid).as_ref() == Some(&facts.start_time));
        Ok(Some(Self::new(id, file, cpu_limit, init.map(|pidfd| Init { pid: facts.pid, pidfd }))))
    }

    pub fn is_running(&self) -> bool {
        self.ending.get().is_none() && self.init.as_ref().is_some_and(|init| !init.ends_within(Duration::ZERO))
    }

    pub fn info(&self) -> RunnerInfo {
        let phase = self.ending.get().cloned().map_or(Phase::Running, Phase::Ended);
        RunnerInfo {
            attributes: [("pid".to_owned(), self.facts.pid.to_string())].into(),
            node: Some(NODE.clone()),
            mapped_ports: self.facts.mapped_ports.clone(),
            digest: Some(self.facts.digest.clone()),
            ..RunnerInfo::new(self.id.clone(), self.file.record(), phase, self.facts.created_at)
        }
    }
}
