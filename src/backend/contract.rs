//! What the pool asks of a backend: sandboxes, leadership, and the storing of environments and records.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::{future::BoxFuture, stream::BoxStream};
use jiff::Timestamp;
use serde::Serialize;
use tokio::io::{AsyncRead, AsyncWrite};

use super::capacity::Capacity;
use crate::model::{
    Ending, Environment, EnvironmentId, EnvironmentSpec, MappedPort, Preparation, PreparedFiles, Record, RunnerId,
    StoredEnvironments,
};

/// Why a call to a backend failed, classed by what the caller does next. Admins and clients see the texts.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BackendError {
    /// The runner does not exist: forget it.
    #[error("the runner is gone")]
    Gone,
    /// The stored record is not the expected one, and nothing was written.
    #[error("the runner's record was changed by someone else")]
    Conflict,
    /// Nothing was done, and nothing more fits: pause creating.
    #[error("{0}")]
    AtCapacity(String),
    /// A transient fault. The call may or may not have taken effect: try again.
    #[error("{0}")]
    Unreachable(String),
    /// Nothing was done, and the same call would fail again.
    #[error("{0}")]
    Rejected(String),
}

pub type Result<T> = std::result::Result<T, BackendError>;

/// A two-way stream of bytes to a runner's agent.
pub trait ByteStream: std::any::Any + AsyncRead + AsyncWrite + Send + Unpin + 'static {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> ByteStream for T {}

/// How backends differ, for the layers above.
#[derive(Clone, Debug)]
pub struct Capabilities {
    pub name: &'static str,
    /// Idle runners stay for the next start when the server stops.
    pub keeps_idle_runners: bool,
    /// Defaults for the calls that the pool has under way at once.
    pub creates_at_once: usize,
    pub updates_at_once: usize,
    pub deletes_at_once: usize,
    /// Default for the graded runs at once.
    pub runs_at_once: usize,
    /// Default for the time in which a runner that is not queued must answer, pulls included.
    pub boot_timeout: Duration,
    /// The stream delays a frame that arrives in parts until more bytes follow.
    pub needs_filler: bool,
    /// The server's file descriptors that each runner takes, if it takes any.
    pub descriptors_of_a_runner: Option<u64>,
    /// How long a pool that was full waits before it replaces one claimed runner.
    pub refill_delay: Duration,
}

/// The limits that really apply in a runner. A limit is `None` if there is none, or the backend cannot learn it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RunnerLimits {
    /// Processes and threads.
    pub processes: Option<u32>,
    /// What the runner may write.
    pub disk_bytes: Option<u64>,
    /// The runner shares its disk with nothing else, so only the runner itself can fill it.
    pub own_disk: bool,
}

impl RunnerLimits {
    /// The limits of a sandbox whose files are in memory, where they must leave room for programs.
    /// The arguments apply unless `spec` sets its own.
    pub fn with_files_in_memory(spec: &EnvironmentSpec, processes: u32, disk_bytes: u64) -> Self {
        let disk_bytes = spec.disk_limit.map_or(disk_bytes, |limit| limit.bytes());
        Self {
            processes: Some(spec.pids_limit.unwrap_or(processes)),
            disk_bytes: Some(disk_bytes.min(spec.memory_limit.bytes() / 2)),
            own_disk: true,
        }
    }
}

/// Where a sandbox is in its life, as the backend sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The engine has no room yet, for the reason given. It may wait for as long as it is wanted.
    Queued(String),
    /// Placed and starting, with what the engine is doing.
    Starting(String),
    /// `connect` should work now, or in a moment.
    Running,
    /// Final. A sandbox that the engine restarted or replaced has ended too.
    Ended(Ending),
}

/// What a backend knows of one runner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunnerInfo {
    pub id: RunnerId,
    pub record: Record,
    pub phase: Phase,
    pub created_at: Timestamp,
    pub node: Option<String>,
    /// Shown to admins: a job id, a partition, GPUs.
    pub attributes: BTreeMap<String, String>,
    /// The exposed ports. The list is complete once the runner is running.
    pub mapped_ports: Vec<MappedPort>,
    /// The digest of its image, if the engine reports it. A trial runner's becomes the environment's pin.
    pub digest: Option<String>,
    /// The runner will end before long, or is out of date. If it is idle, the pool replaces it.
    pub retiring: bool,
}

impl RunnerInfo {
    pub fn new(id: RunnerId, record: Record, phase: Phase, created_at: Timestamp) -> Self {
        Self {
            id,
            record,
            phase,
            created_at,
            node: None,
            attributes: BTreeMap::new(),
            mapped_ports: Vec::new(),
            digest: None,
            retiring: false,
        }
    }

    /// Notes that the runner has no network of its own, so that its loopback is its node's. Admins see that too.
    pub fn mark_node_network(&mut self) {
        self.attributes.insert("network".into(), "node".into());
    }

    pub fn has_node_network(&self) -> bool {
        self.attributes.get("network").is_some_and(|network| network == "node")
    }
}

/// What a watch reports. Hints may be lost, doubled or reordered: they only make the pool quick.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hint {
    /// Inspect this runner again.
    Changed(RunnerId),
    /// This runner has ended, for a cause that a later inspection might no longer show.
    Ended(RunnerId, Ending),
    /// List all runners again.
    Relist,
}

/// A callback that is told which step slow work is at, with the bytes done and in all (0 where unknown).
pub type Progress = Arc<dyn Fn(&str, u64, u64) + Send + Sync>;

/// Work in a runner that the server sees before the backend can.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Load {
    /// A command is about to begin.
    Command,
    /// The server has relayed another `Load::OUTPUT_BYTES` of a program's output.
    Output,
}

impl Load {
    pub const OUTPUT_BYTES: usize = 64 << 10;
}

/// Makes, finds, connects and destroys sandboxes.
///
/// In all traits of this file, every call but `Leadership::acquire` has a deadline of its own, and any
/// call may be dropped midway. No asynchronous method is called before this server leads.
#[async_trait]
pub trait Backend: Send + Sync + 'static {
    fn capabilities(&self) -> Capabilities;

    /// The limits that a runner made from `spec` gets.
    fn limits(&self, spec: &EnvironmentSpec) -> RunnerLimits;

    /// How many learners with runners made from `spec` the backend holds at once, if it can tell.
    fn capacity(&self, _spec: &EnvironmentSpec) -> Option<Capacity> {
        None
    }

    /// Refuses what this backend cannot provide, as far as that is known without asking an engine.
    fn check(&self, spec: &EnvironmentSpec) -> std::result::Result<(), String>;

    /// Why the engine is unfit for new runners, if it is. Answers from memory.
    fn unhealthy(&self) -> Option<String> {
        None
    }

    /// Whether the image has changed in place, so that `resolve` would no longer give the pinned
    /// digest. It is asked before each claim, so it must be cheap.
    fn image_changed(&self, _environment: &Environment) -> bool {
        false
    }

    /// Takes over from the previous server, each time this one begins to lead. The future that it
    /// returns does background work, never ends, and is polled for as long as this server leads.
    async fn start(&self) -> Result<BoxFuture<'static, ()>> {
        Ok(Box::pin(std::future::pending()))
    }

    /// The first step of an update: refuses what this backend cannot provide, resolves the image's
    /// tag afresh, and returns its digest if that can be learnt without a runner.
    async fn resolve(&self, spec: &EnvironmentSpec, progress: Progress) -> Result<Option<String>>;

    /// Every runner of ours that `destroy` has not removed, ended and trial ones too, and nothing
    /// else. It holds each one whose `create` returned before this call began, and its records
    /// are at least as new as each `write_record` that had returned by then.
    async fn list(&self) -> Result<Vec<RunnerInfo>>;

    /// Hints from the last `list` on. The stream ends when it breaks or has been silent for too
    /// long; the pool then lists and watches again.
    async fn watch(&self) -> Result<BoxStream<'static, Hint>>;

    /// One runner, as fresh as `list` would give it.
    async fn inspect(&self, id: &RunnerId) -> Result<RunnerInfo>;

    /// Starts making a runner with its record; it need not be running on return. A trial runner
    /// pulls the newest image unless the settings say otherwise, and no other runner does.
    async fn create(&self, id: &RunnerId, environment: &Environment, record: &Record) -> Result<RunnerInfo>;

    /// A stream whose other end is the runner's agent, which sends the first frame.
    /// `Rejected` means that no agent can run there.
    async fn connect(&self, id: &RunnerId) -> Result<Box<dyn ByteStream>>;

    /// Hears of work in a runner. It must be cheap, and must not block.
    fn note_load(&self, _id: &RunnerId, _load: Load) {}

    /// The cores that nothing but graded runs needs now, or 0 if the backend cannot tell. Answers from memory.
    fn cores_for_runs(&self) -> usize {
        0
    }

    /// Where the environment's runners find the files that `language` prepares, and whether they are ready.
    fn prepared_files(&self, _environment: &Environment, language: &str, _preparation: &Preparation) -> PreparedFiles {
        PreparedFiles::of_image(language)
    }

    /// Hears of a compile that did without those files, and may begin to make them in the background.
    fn note_unprepared_compile(&self, _environment: &Environment, _language: &str, _: &Preparation, _cpu: Duration) {}

    /// Removes the runner if its stored record [permits it](Record::permits_destroy), and is `Conflict`
    /// otherwise. No write may succeed between that check and the removal, however late the engine
    /// carries the removal out. If `expected` is final, there is nothing to check. Succeeds if the
    /// runner is already gone.
    async fn destroy(&self, id: &RunnerId, expected: &Record) -> Result<()>;

    /// Removes what no runner needs, when the server stops.
    async fn close(&self) {}
}

/// The lock that makes one of several servers the active one.
#[async_trait]
pub trait Leadership: Send + Sync + 'static {
    /// Waits until this server holds the lock. The future that it returns keeps the lock while it is
    /// polled, and ends once another server is seen to hold it. An unreachable engine does not end it.
    async fn acquire(&self) -> Result<BoxFuture<'static, ()>>;

    /// Gives the lock up, so that a standby need not wait for it to expire.
    async fn release(&self);

    /// What a server says while it waits for the lock.
    fn standby_reason(&self) -> &'static str {
        "this server is the standby: it waits for the lock in the engine"
    }
}

/// Keeps environments from one server to the next.
#[async_trait]
pub trait EnvironmentStore: Send + Sync + 'static {
    /// Reads all environments. One that cannot be read is reported as damaged, and fails no other.
    async fn load(&self) -> Result<StoredEnvironments>;

    /// Creates or replaces an environment.
    async fn store(&self, environment: &Environment) -> Result<()>;

    /// Succeeds if the environment is already gone. The pool destroys its runners.
    async fn delete(&self, id: EnvironmentId) -> Result<()>;
}

/// Changes runners' records. A record is created and read with its runner, through `Backend`.
#[async_trait]
pub trait RecordStore: Send + Sync + 'static {
    /// Stores `new` if the stored record equals `expected`, and is `Conflict` otherwise.
    async fn write_record(&self, id: &RunnerId, expected: &Record, new: &Record) -> Result<()>;
}

/// One implementation of each trait, which together serve a pool.
#[derive(Clone)]
pub struct Parts {
    pub backend: Arc<dyn Backend>,
    /// `None` where the lock on the data directory is the only one.
    pub leadership: Option<Arc<dyn Leadership>>,
    pub environments: Arc<dyn EnvironmentStore>,
    pub records: Arc<dyn RecordStore>,
}

impl Parts {
    /// The parts of an engine that does all four jobs.
    pub fn of_engine(engine: Arc<impl Backend + Leadership + EnvironmentStore + RecordStore>) -> Self {
        Self {
            backend: engine.clone(),
            leadership: Some(engine.clone()),
            environments: engine.clone(),
            records: engine,
        }
    }

    /// Waits until this server leads, and starts the backend. The future that it returns must be
    /// polled from then on, and ends when the lead is lost.
    pub async fn lead(&self) -> Result<BoxFuture<'static, ()>> {
        let lost = match &self.leadership {
            Some(leadership) => leadership.acquire().await?,
            None => Box::pin(std::future::pending()),
        };
        let background = self.backend.start().await?;
        Ok(Box::pin(async {
            futures_util::future::select(lost, background).await;
        }))
    }

    /// The last call: closes the backend, and gives up the lead.
    pub async fn close(&self) {
        self.backend.close().await;
        if let Some(leadership) = &self.leadership {
            leadership.release().await;
        }
    }
}

/// How serious a `Finding` is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Ok,
    /// Serving works, with weaker protection or without a feature.
    Warning,
    Problem,
}

/// One line of `tidepool doctor`.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub check: String,
    pub severity: Severity,
    /// What was found and, unless all is well, how to fix it.
    pub detail: String,
}

impl Finding {
    pub fn new(severity: Severity, check: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { check: check.into(), severity, detail: detail.into() }
    }

    /// A finding that is `Ok` if `result` is, and a `Problem` otherwise.
    pub fn of(check: &str, result: std::result::Result<impl Into<String>, impl std::fmt::Display>) -> Self {
        match result {
            Ok(detail) => Self::new(Severity::Ok, check, detail),
            Err(problem) => Self::new(Severity::Problem, check, format!("{problem:#}")),
        }
    }
}
