//! The events that the machine takes and the actions that it answers with.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::Instant;

use crate::{
    backend::{BackendError, Hint, RunnerInfo},
    link::LinkError,
    model::{Environment, EnvironmentId, IdleBehavior, Record, RunnerId, RunnerState},
    pool::{Access, AccessKind, Claim, Claimed, EndReason, PoolError, PoolStatus},
};

/// Timers follow `instant`; `wall` is for what people and other servers read.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub instant: Instant,
    pub wall: Timestamp,
}

/// Pairs a request with its one answer. Later requests have higher tickets.
pub type Ticket = u64;

type Outcome<T> = Result<T, BackendError>;

#[derive(Debug)]
pub enum Request {
    Claim(Claim),
    Release(RunnerId, Access),
    Enter(RunnerId, Access, AccessKind),
    SetIdleBehavior(RunnerId, IdleBehavior),
    /// Reads the environments from the backend again.
    Fetch,
    /// Boots a trial runner, which may be queued by the engine for `patience`.
    Prove {
        environment: Arc<Environment>,
        patience: Duration,
    },
    /// Serves an environment that has been stored. Answered once what it outdates is gone.
    Adopt(Arc<Environment>),
    /// Forgets an environment. Answered once all its runners are gone.
    Retire(EnvironmentId),
    /// Answered once all that must not outlive the server is gone.
    Shutdown,
}

#[derive(Debug)]
pub enum Answer {
    Done,
    Claimed(Claimed),
    Entered(RunnerId, EnvironmentId, AccessKind),
    Proved { digest: Option<String> },
}

#[derive(Debug)]
pub struct Listing {
    /// Present if they were asked for.
    pub environments: Option<Vec<Environment>>,
    pub runners: Vec<RunnerInfo>,
}

#[derive(Debug)]
pub enum Event {
    Request(Ticket, Request),
    /// The claimant hung up before its answer.
    Withdrawn(EnvironmentId, Ticket),
    /// The claimant hung up between its answer and reading it.
    Unclaimed(RunnerId),
    Touched(RunnerId),
    Left(RunnerId, AccessKind),
    /// While an update is under way, a listing does not change that environment.
    Updating(EnvironmentId, bool),
    StopClaims,
    Health(Option<String>),
    /// A timer may be due.
    Tick,

    Hint(Hint),
    WatchEnded,
    Listed(Outcome<Listing>),
    Created(RunnerId, Outcome<RunnerInfo>),
    Inspected(RunnerId, Outcome<RunnerInfo>),
    Connected(RunnerId, Outcome<()>),
    LinkEnded(RunnerId, LinkError),
    Written(RunnerId, Outcome<()>),
    Destroyed(RunnerId, Outcome<()>),
}

/// A call carries the ticket of the request that it serves, if any, to join that request's trace.
#[derive(Debug)]
pub enum Action {
    Answer(Ticket, Result<Answer, PoolError>),
    List {
        environments: bool,
    },
    Watch,
    Create {
        id: RunnerId,
        environment: Arc<Environment>,
        record: Record,
        ticket: Option<Ticket>,
    },
    Inspect(RunnerId),
    Connect(RunnerId, Option<Ticket>),
    Write {
        id: RunnerId,
        expected: Record,
        new: Record,
        ticket: Option<Ticket>,
    },
    Destroy(RunnerId, Record),
    /// Tells the runner's visitors their fate, and closes its link.
    Evict(RunnerId, EndReason),
    /// Tells the runner's agent whether it is held.
    SetHeld(RunnerId, bool),
    /// Why the backend cannot be reached, or `None` after each listing that worked.
    Outage(Option<String>),
    Report(Notice),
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
    Lost(RunnerId, String),
    /// The link of a leased runner broke, and its executions with it.
    LinkBroke(RunnerId, String),
    Booted(EnvironmentId, Duration),
    BootFailed(EnvironmentId, String),
    ClaimEnded {
        environment: EnvironmentId,
        outcome: &'static str,
        waited: Duration,
    },
    /// `None` once the environment is gone.
    Status(EnvironmentId, Option<PoolStatus>),
}
