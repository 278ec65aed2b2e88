//! One runner, and its file in the data directory.
//!
//! The file's first line is the record, padded to a fixed length; the second says what the sandbox
//! is. A record is replaced by one write within one page, which a killed server cannot leave half
//! done and a full disk cannot refuse. Nothing is synced, since sandboxes end with the machine.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::{LazyLock, OnceLock, atomic::AtomicU64},
    time::Duration,
};

use anyhow::{Context, ensure};
use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde::{Deserialize, Serialize};

use super::{BackendError, Phase, Result, RunnerInfo, fault, process::Init};
use crate::model::{Ending, MappedPort, Record, RunnerId, stored};

const RECORD_LINE: usize = 1024;

static NODE: LazyLock<String> = LazyLock::new(|| rustix::system::uname().nodename().to_string_lossy().into());

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Facts {
    pub pid: i32,
    /// Tells the process from a later one with the same number.
    pub birth: String,
    pub cgroups: Vec<PathBuf>,
    pub created_at: Timestamp,
    pub digest: String,
    pub memory_limit: u64,
    pub mapped_ports: Vec<MappedPort>,
    /// For a runner with network access, a hash of the rules that it was given.
    pub firewall: Option<String>,
}

pub struct Runner {
    pub id: RunnerId,
    pub facts: Facts,
    /// `None` if it was already gone when this server started.
    pub init: Option<Init>,
    pub ending: OnceLock<Ending>,
    /// The kills for want of memory that it is known to have survived.
    pub oom_kills_survived: AtomicU64,
    file: PathBuf,
    record: Mutex<Record>,
}

/// This boot of the machine, and the moment in it at which the process started.
pub fn birth(pid: i32) -> Option<String> {
    static BOOT: OnceLock<String> = OnceLock::new();
    let boot = BOOT.get_or_init(|| fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default());
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    Some(format!("{}/{}", boot.trim(), stat.rsplit_once(')')?.1.split_whitespace().nth(19)?))
}

fn record_line(record: &Record) -> anyhow::Result<Vec<u8>> {
    let mut line = record.encode().into_bytes();
    ensure!(line.len() < RECORD_LINE, "a runner's record must be shorter than {RECORD_LINE} bytes");
    line.resize(RECORD_LINE - 1, b' ');
    line.push(b'\n');
    Ok(line)
}

impl Runner {
    /// Writes the file of a new runner. The caller adds its first process.
    pub fn save(directory: &Path, id: &RunnerId, record: &Record, facts: Facts) -> anyhow::Result<Self> {
        let file = directory.join(id.as_str());
        let content = [record_line(record)?, stored::encode(&facts).into_bytes(), b"\n".into()].concat();
        let written = File::create_new(&file).and_then(|mut file| file.write_all(&content));
        written.with_context(|| format!("cannot write {}", file.display()))?;
        let record = Mutex::new(record.clone());
        Ok(Self {
            id: id.clone(),
            facts,
            init: None,
            ending: OnceLock::new(),
            oom_kills_survived: AtomicU64::new(0),
            file,
            record,
        })
    }

    /// `None` if the file was never finished.
    pub fn load(directory: &Path, id: &RunnerId) -> anyhow::Result<Option<Self>> {
        let file = directory.join(id.as_str());
        let content = fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
        let content = String::from_utf8_lossy(&content);
        let Some((record, facts)) = content.split_once('\n') else { return Ok(None) };
        let facts: Facts = match stored::decode(facts) {
            Err(stored::Unreadable::Json(_)) => return Ok(None),
            other => other.with_context(|| format!("cannot read {}", file.display()))?,
        };
        let pidfd = match Pid::from_raw(facts.pid).map(|pid| pidfd_open(pid, PidfdFlags::empty())) {
            Some(Err(error @ (rustix::io::Errno::MFILE | rustix::io::Errno::NFILE | rustix::io::Errno::NOMEM))) => {
                return Err(error).context("cannot watch a runner");
            }
            other => other.and_then(std::result::Result::ok),
        };
        let init = pidfd.filter(|_| birth(facts.pid).as_ref() == Some(&facts.birth));
        let init = init.map(|pidfd| Init { pid: facts.pid, pidfd });
        let record = Mutex::new(Record::decode(record));
        Ok(Some(Self {
            id: id.clone(),
            facts,
            init,
            ending: OnceLock::new(),
            oom_kills_survived: AtomicU64::new(0),
            file,
            record,
        }))
    }

    fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock()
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
            ..RunnerInfo::new(self.id.clone(), self.record().clone(), phase, self.facts.created_at)
        }
    }

    pub fn write_record(&self, expected: &Record, new: &Record) -> Result<()> {
        let line = record_line(new).map_err(|error| BackendError::Rejected(error.to_string()))?;
        let mut record = self.record();
        if *record != *expected {
            return Err(BackendError::Conflict);
        }
        match File::options().write(true).open(&self.file).and_then(|file| file.write_all_at(&line, 0)) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Err(BackendError::Gone),
            other => other.with_context(|| format!("cannot write {}", self.file.display())).map_err(fault)?,
        }
        *record = new.clone();
        Ok(())
    }
}
