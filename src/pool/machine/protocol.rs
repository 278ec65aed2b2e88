//! The events that the machine takes and the actions that it answers with.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::Instant;

use crate::{
    backend::{BackendError, Hint, RunnerInfo},
    link::LinkError,
    model::{
        Environment, EnvironmentId, IdleBehavior, LanguageProbe, Lease, Record, RunnerId, RunnerState,
        StoredEnvironments,
    },
    pool::types::{Access, AccessKind, Claim, Claimed, EndReason, PoolError, PoolStatus},
};

/// The present time. Timers follow `instant`; `wall` is for what people and other servers read.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub instant: Instant,
    pub wall: Timestamp,
}

/// Pairs a request with its one answer. Later requests have higher ids.
pub type RequestId = u64;

type Outcome<T> = Result<T, BackendError>;

/// What a trial runner is made from, and what is looked for in it.
#[derive(Debug)]
pub struct TrialPlan {
    pub environment: Arc<Environment>,
    /// How long the engine may keep the runner queued.
    pub queue_timeout: Duration,
    pub probes: Vec<LanguageProbe>,
}

/// For each language that was looked for: its version, or why it was not found.
pub type Versions = BTreeMap<String, Result<String, String>>;

/// What a trial runner showed.
#[derive(Debug)]
pub struct TrialResult {
    /// The digest of its image, if the engine reports it.
    pub digest: Option<String>,
    pub versions: Versions,
}

/// What a caller asks of the machine. Each request gets exactly one answer.
#[derive(Debug)]
pub enum Request {
    Claim(Claim),
    Release(RunnerId, Access),
    Enter(RunnerId, Access, AccessKind),
    SetIdleBehavior(RunnerId, IdleBehavior),
    /// Sets the idle behaviour `run`, unless that costs the runner or its lease.
    ResumeIfKept(RunnerId),
    /// Reads the environments from the backend again.
    Fetch,
    /// Boots a trial runner, looks for languages in it, and destroys it.
    Trial(Arc<TrialPlan>),
    /// Serves an environment that has been stored. Answered once what it outdates is gone.
    Adopt(Arc<Environment>),
    /// Forgets an environment. Answered once all its runners are gone.
    Retire(EnvironmentId),
    /// Answered once the pools have first filled after the recovery, or have had their time for it.
    FirstFill,
    /// Answered once all that must not outlive the server is gone.
    Shutdown,
}

/// The answer to a request that succeeded.
#[derive(Debug)]
pub enum Answer {
    Done,
    Claimed(Claimed),
    Entered(RunnerId, EnvironmentId, AccessKind),
    Trial(TrialResult),
}

/// All that the backend has.
#[derive(Debug)]
pub struct Listing {
    /// Present if they were asked for.
    pub environments: Option<StoredEnvironments>,
    pub runners: Vec<RunnerInfo>,
}

/// Something that happened: first what callers do, then what calls to the backend return.
#[derive(Debug)]
pub enum Event {
    Request(RequestId, Request),
    /// The claimant hung up before its answer.
    Withdrawn(EnvironmentId, RequestId),
    /// The claimant hung up between its answer and reading it.
    Unclaimed(RunnerId),
    /// A guard reset the inactivity timer.
    Touched(RunnerId),
    /// A guard was dropped.
    Left(RunnerId, AccessKind),
    /// While an update is under way, a listing does not change that environment.
    Updating(EnvironmentId, bool),
    StopClaims,
    /// Why the engine is unfit for new runners, or `None` once it is fit.
    Health(Option<String>),
    /// A timer may be due.
    Tick,

    Hint(Hint),
    WatchEnded,
    Listed(Outcome<Listing>),
    Created(RunnerId, Outcome<RunnerInfo>),
    Inspected(RunnerId, Outcome<RunnerInfo>),
    Connected(RunnerId, Outcome<()>),
    Probed(RunnerId, Result<Versions, LinkError>),
    LinkEnded(RunnerId, LinkError),
    Written(RunnerId, Outcome<()>),
    Destroyed(RunnerId, Outcome<()>),
    /// The last save of its workspace has ended, in whichever way.
    Saved(RunnerId),
}

/// What the task must do. A call carries the id of the request that it serves, if any, to join that request's trace.
#[derive(Debug)]
pub enum Action {
    Answer(RequestId, Result<Answer, PoolError>),
    List {
        environments: bool,
    },
    Watch,
    Create {
        id: RunnerId,
        environment: Arc<Environment>,
        record: Record,
        request: Option<RequestId>,
    },
    Inspect(RunnerId),
    Connect {
        id: RunnerId,
        request: Option<RequestId>,
    },
    /// Looks for languages in a trial runner that is linked.
    Probe {
        id: RunnerId,
        plan: Arc<TrialPlan>,
        request: RequestId,
    },
    Write {
        id: RunnerId,
        expected: Record,
        new: Record,
        request: Option<RequestId>,
    },
    Destroy {
        id: RunnerId,
        expected: Record,
    },
    /// Tells the runner's guards why they are cut off, and closes its link.
    Evict(RunnerId, EndReason),
    /// Tells the runner's agent whether it is held.
    SetHeld(RunnerId, bool),
    /// Saves the workspace of a lease that has ended. `lost` says why the sandbox is gone, if it is.
    Save {
        id: RunnerId,
        lease: Lease,
        lost: Option<String>,
    },
    /// This environment is served from now on, or is gone.
    Publish(EnvironmentId, Option<Arc<Environment>>),
    /// Why the backend cannot be reached, or `None` after each listing that worked.
    Outage(Option<String>),
    Report(Notice),
}

/// How a claim ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClaimOutcome {
    Leased,
    Refused,
    Withdrawn,
}

/// What is told to logs, metrics and the event stream.
#[derive(Debug)]
pub enum Notice {
    /// `state` is `None` once it is gone.
    Runner {
        id: RunnerId,
        environment: EnvironmentId,
        state: Option<RunnerState>,
        idle_behavior: IdleBehavior,
        owner: Option<String>,
        cause: String,
    },
    /// A runner ended by itself.
    Lost(RunnerId, String),
    /// The link of a leased runner broke.
    LinkBroke(RunnerId, String),
    Booted(EnvironmentId, Duration),
    BootFailed(EnvironmentId, String),
    ClaimEnded {
        environment: EnvironmentId,
        outcome: ClaimOutcome,
        waited: Duration,
    },
    /// `None` once the environment is gone.
    Status(EnvironmentId, Option<PoolStatus>),
}
