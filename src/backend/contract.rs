//! What the pool asks of a backend.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::{future::BoxFuture, stream::BoxStream};
use jiff::Timestamp;
use serde::Serialize;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::model::{Ending, Environment, EnvironmentId, EnvironmentSpec, MappedPort, Record, RunnerId};

/// Classed by what the caller does next. The texts reach admins and clients.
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
    /// A passing fault. The call may or may not have taken effect: try again.
    #[error("{0}")]
    Unreachable(String),
    /// Nothing was done, and the same call would fail again.
    #[error("{0}")]
    Rejected(String),
}

type Result<T> = std::result::Result<T, BackendError>;

pub trait ByteStream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}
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
}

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

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunnerInfo {
    pub id: RunnerId,
    pub record: Record,
    pub phase: Phase,
    pub created_at: Timestamp,
    pub node: Option<String>,
    /// Shown to admins: a job id, a partition, GPUs.
    pub attributes: BTreeMap<String, String>,
    /// Complete once it is running.
    pub mapped_ports: Vec<MappedPort>,
    /// Of its image, where the engine tells. A trial runner's becomes the environment's pin.
    pub digest: Option<String>,
    /// It will end before long. If it is idle, the pool replaces it.
    pub retiring: bool,
}

impl RunnerInfo {
    pub fn new(id: RunnerId, record: Record, phase: Phase, created_at: Timestamp) -> Self {
        let (node, digest, attributes, mapped_ports) = Default::default();
        Self { id, record, phase, created_at, node, attributes, mapped_ports, digest, retiring: false }
    }
}

/// What a watch reports. Hints may be lost, doubled or reordered: they only make the pool quick.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hint {
    /// Look at this runner again.
    Changed(RunnerId),
    /// It has ended, for a cause that a later look might no longer show.
    Ended(RunnerId, Ending),
    /// Look at all runners again.
    Relist,
}

/// Takes the step that slow work is at, with the bytes done and in all (0 where unknown).
pub type Progress = Arc<dyn Fn(&str, u64, u64) + Send + Sync>;

/// Every call but `lead` has a deadline of its own, and may be dropped midway.
#[async_trait]
pub trait Backend: Send + Sync + 'static {
    fn capabilities(&self) -> Capabilities;

    /// Waits until this server holds the engine's lock; no other method but `capabilities` is called
    /// before. The future that it returns keeps the lock while it is polled, and ends once another
    /// server is seen to hold it. An unreachable engine does not end it.
    async fn lead(&self) -> Result<BoxFuture<'static, ()>>;

    /// Why the engine is unfit for new runners, if it is. Answers from memory.
    fn unhealthy(&self) -> Option<String> {
        None
    }

    async fn load_environments(&self) -> Result<Vec<Environment>>;

    /// The first step of an update: refuses what this backend cannot provide, resolves the image's
    /// tag afresh, and returns its digest if that can be learnt without a runner.
    async fn resolve(&self, spec: &EnvironmentSpec, progress: Progress) -> Result<Option<String>>;

    /// Creates or replaces.
    async fn store_environment(&self, environment: &Environment) -> Result<()>;

    /// Already gone is success. The pool destroys the runners.
    async fn delete_environment(&self, id: EnvironmentId) -> Result<()>;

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

    /// Stores `new` if the stored record equals `expected`, and is `Conflict` otherwise.
    async fn write_record(&self, id: &RunnerId, expected: &Record, new: &Record) -> Result<()>;

    /// Already gone is success.
    async fn destroy(&self, id: &RunnerId) -> Result<()>;

    /// The last call: gives up the lock, and removes what no runner needs.
    async fn close(&self) {}
}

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
    /// What was found and, unless all is well, the cure.
    pub detail: String,
}

impl Finding {
    pub fn new(severity: Severity, check: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { check: check.into(), severity, detail: detail.into() }
    }

    /// `Ok`, or else a `Problem`.
    pub fn of(check: &str, result: std::result::Result<impl Into<String>, impl std::fmt::Display>) -> Self {
        match result {
            Ok(detail) => Self::new(Severity::Ok, check, detail),
            Err(problem) => Self::new(Severity::Problem, check, format!("{problem:#}")),
        }
    }
}
