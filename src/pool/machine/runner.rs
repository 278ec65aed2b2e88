//! What the machine knows of one runner.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{Now, Ticket, backoff::Backoff, group::Waiter};
use crate::{
    backend::{Phase, RunnerInfo},
    model::{Environment, EnvironmentId, IdleBehavior, Lease, Record, RunnerId, RunnerState},
    pool::{Access, AccessKind, PoolError},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkState {
    Down,
    Connecting,
    Up,
    /// Told to close; no new link is made until it has.
    Closing,
}

/// What a runner means for its pool's size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    Ready,
    /// Will be ready once its agent answers.
    Warming,
    /// May be leased, but is being replaced.
    Outgoing,
    /// Used, held, draining or stopping.
    Aside,
}

/// Why a record is written.
#[derive(Debug)]
pub enum Change {
    Lease(Waiter, Arc<Environment>),
    EndLease(Option<Ticket>),
    IdleBehavior(Ticket, IdleBehavior),
    /// Marks it used, before an admin is let in.
    Inspect(Ticket, AccessKind),
}

impl Change {
    pub fn ticket(&self) -> Option<Ticket> {
        match self {
            Self::Lease(Waiter { ticket, .. }, _) | Self::IdleBehavior(ticket, _) | Self::Inspect(ticket, _) => {
                Some(*ticket)
            }
            Self::EndLease(ticket) => *ticket,
        }
    }
}

#[derive(Debug)]
pub struct Trial {
    pub ticket: Ticket,
    pub patience: Duration,
}

/// How a runner was last counted and reported.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Filed {
    pub slot: Slot,
    pub state: RunnerState,
    pub idle_behavior: IdleBehavior,
    /// The token whose cap it counts toward.
    pub charged_to: Option<String>,
}

#[derive(Debug)]
pub struct Runner {
    /// `info.record` is what the backend is known to store.
    pub info: RunnerInfo,
    /// `None` for a trial runner.
    pub environment: Option<EnvironmentId>,
    pub fingerprint: String,
    pub trial: Option<Trial>,
    /// Orders runners by age.
    pub serial: u64,
    /// When this server asked for it; `None` once it has answered, and if it was found.
    pub booting_since: Option<Instant>,
    /// Since when it has been expected to answer, or been queued.
    pub silent_since: Instant,

    pub creating: bool,
    pub link: LinkState,
    pub linked_at: Instant,
    /// The write under way, and the changes that wait for it.
    pub writing: Option<(Change, Record)>,
    pub changes: VecDeque<Change>,
    pub stopping: bool,
    pub destroying: bool,
    /// The requests that wait for it to be gone.
    pub awaited_by: Vec<Ticket>,
    pub connect_retry: Backoff,
    /// For writes, and then for destroying it.
    pub retry: Backoff,

    /// Observations that began before this step are outdated.
    pub known_at: u64,
    /// The step at which the inspection under way began.
    pub inspecting: Option<u64>,
    pub look_again: bool,
    pub poll: Backoff,
    /// The stored record may differ from `info.record`.
    pub uncertain: bool,

    /// Rule 2, kept in memory too: never idle again, whatever a record says.
    pub spent: bool,
    /// The lease has ended, though the record may still hold it.
    pub lease_over: bool,
    /// When this server learnt of the lease, and how old it was then.
    pub leased_at: Instant,
    pub lease_age: Duration,
    /// When a visit last ended.
    pub last_left: Instant,
    pub last_activity: Now,
    pub visits: u32,
    pub executions: u32,
    /// The last token that leased it, which hears of its end.
    pub owner: Option<String>,

    /// Why it last changed, for the event stream.
    pub cause: String,
    pub trouble: Option<String>,
    pub filed: Option<Filed>,
    pub wake: Option<Instant>,
}

impl Runner {
    pub fn new(info: RunnerInfo, fingerprint: String, step: u64, serial: u64, now: Now, cause: &str) -> Self {
        Self {
            environment: info.id.environment(),
            info,
            fingerprint,
            trial: None,
            serial,
            booting_since: None,
            silent_since: now.instant,
            creating: false,
            link: LinkState::Down,
            linked_at: now.instant,
            writing: None,
            changes: VecDeque::new(),
            stopping: false,
            destroying: false,
            awaited_by: Vec::new(),
            connect_retry: Backoff::default(),
            retry: Backoff::default(),
            known_at: step,
            inspecting: None,
            look_again: false,
            poll: Backoff::default(),
            uncertain: false,
            spent: false,
            lease_over: false,
            leased_at: now.instant,
            lease_age: Duration::ZERO,
            last_left: now.instant,
            last_activity: now,
            visits: 0,
            executions: 0,
            owner: None,
            cause: cause.into(),
            trouble: None,
            filed: None,
            wake: None,
        }
    }

    pub fn id(&self) -> RunnerId {
        self.info.id.clone()
    }

    pub fn held(&self) -> bool {
        self.info.record.idle_behavior == IdleBehavior::Hold
    }

    pub fn ended(&self) -> bool {
        matches!(self.info.phase, Phase::Ended(_))
    }

    /// Its record is about to change, or may have.
    pub fn unsettled(&self) -> bool {
        self.writing.is_some() || !self.changes.is_empty() || self.uncertain
    }

    pub fn lease(&self) -> Option<&Lease> {
        self.info.record.lease.as_ref().filter(|_| !self.lease_over)
    }

    /// The claim that its record is being written for.
    pub fn claimant(&self) -> Option<&Waiter> {
        match &self.writing {
            Some((Change::Lease(waiter, _), _)) => Some(waiter),
            _ => None,
        }
    }

    /// Takes over a record that the backend is now known to store.
    pub fn store(&mut self, record: Record, now: Now) {
        if let (None, Some(lease)) = (&self.info.record.lease, &record.lease) {
            self.owner.clone_from(&lease.owner);
            self.last_activity = now;
            self.leased_at = now.instant;
            self.lease_age =
                lease.since.and_then(|since| now.wall.duration_since(since).try_into().ok()).unwrap_or_default();
        }
        self.spent |= record.used || record.lease.is_some();
        self.info.record = record;
    }

    pub fn admits(&self, access: &Access) -> Result<(), PoolError> {
        let admitted = match (access, self.lease()) {
            (Access::Owner(name), Some(lease)) => lease.owner.as_ref() == Some(name),
            (Access::Admin | Access::Inspect, Some(_)) => true,
            (Access::Inspect, None) => self.held(),
            (_, None) => false,
        };
        if admitted && !self.stopping && !self.ended() { Ok(()) } else { Err(PoolError::RunnerGone) }
    }

    pub fn state(&self) -> RunnerState {
        if self.stopping || (self.spent && self.lease().is_none() && !self.held()) {
            RunnerState::Stopping
        } else if self.lease().is_some() {
            RunnerState::Leased
        } else if self.spent {
            RunnerState::Released
        } else if self.link == LinkState::Up {
            RunnerState::Idle
        } else if self.booting_since.is_some() || matches!(self.info.phase, Phase::Queued(_) | Phase::Starting(_)) {
            RunnerState::Booting
        } else {
            RunnerState::Unknown
        }
    }

    /// Why it cannot be used yet, or any more.
    pub fn reason(&self) -> Option<String> {
        match &self.info.phase {
            _ if self.stopping => Some(self.cause.clone()),
            Phase::Ended(ending) => Some(ending.to_string()),
            _ if self.link == LinkState::Up => None,
            Phase::Queued(reason) | Phase::Starting(reason) if !reason.is_empty() => Some(reason.clone()),
            _ => self.trouble.clone(),
        }
    }
}
