//! One runner's states, and the transitions between them.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use fastrand::Rng;
use tokio::time::Instant;

use super::{
    activity::Activity,
    protocol::{Action, Now, RequestId, TrialPlan},
    queue::Waiter,
    retry::Retry,
};
use crate::{
    backend::{BackendError, Phase, RunnerInfo},
    model::{Ending, Environment, EnvironmentId, IdleBehavior, Lease, Record, RunnerId, RunnerState},
    pool::types::{Access, AccessKind, PoolError},
};

const MAX_CONNECT_DELAY: Duration = Duration::from_secs(5);
const MAX_POLL_DELAY: Duration = Duration::from_secs(5);
const MAX_WRITE_DELAY: Duration = Duration::from_secs(10);
const MAX_DESTROY_DELAY: Duration = Duration::from_secs(30);
/// Makes the first poll come after about a second, since a hint is usually sooner.
const SKIPPED_POLLS: u32 = 4;

/// Where a runner is in its life. It only moves down this list, except that a stop which the
/// backend refuses leads back to `Used`.
#[derive(Debug)]
enum Stage {
    /// This server asked for it at `since`, and that call is under way.
    Creating { since: Instant },
    /// This server asked for it at `since`. It exists, and its agent has not answered yet.
    Booting { since: Instant },
    /// A listing showed it unused, and the first attempt to link has not ended.
    Found,
    /// Nobody has had access to it. It is idle while its link is up.
    Unused,
    /// It is or was leased or inspected. It is never idle again, whatever a record says.
    Used,
    /// It is being destroyed.
    Stopping(Removal),
}

/// The destruction of a runner.
#[derive(Debug)]
struct Removal {
    step: RemovalStep,
    /// The record for which the stop was decided, or `None` for `StopCondition::Always`.
    decided_for: Option<Record>,
    /// The requests that wait for the runner to be gone.
    awaited_by: Vec<RequestId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum RemovalStep {
    /// The call that creates the runner has to end first.
    AfterCreate,
    /// The backend is called once no write is under way and the retry delay is over.
    Due,
    UnderWay,
    /// The backend refused, because the record had changed. The next attempt follows a fresh read.
    Rereading,
}

/// What happens to a stop if another server has leased or held the runner meanwhile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopCondition {
    /// The stop is called off. This holds for all that the pool decides by itself.
    IfUnchanged,
    /// The stop goes on. This holds for an admin's delete.
    Always,
}

/// What this server knows of the runner's stored record.
#[derive(Debug)]
enum RecordState {
    /// It equals `info.record`, as far as this server has heard.
    Known,
    /// This change is being written, with this result.
    Writing(Box<Change>, Record),
    /// It may differ from `info.record`, so the runner is inspected before anything is decided.
    Uncertain,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum LinkState {
    Down,
    Connecting,
    Up {
        since: Instant,
    },
    /// The link was told to close. No new one is made until it has.
    Closing,
}

/// How far the last save of a lease's workspace has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum LastSave {
    NotBegun,
    UnderWay,
    Ended,
}

/// What a runner means for its pool's size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    Ready,
    /// It will be ready once its agent answers.
    Warming,
    /// It may be leased, but is being replaced.
    Outgoing,
    /// It is used, held, draining or stopping.
    Aside,
}

/// Why a record is written.
#[derive(Debug)]
pub enum Change {
    /// Leases the runner, which was made from this environment, to this claim.
    Lease(Waiter, Arc<Environment>),
    EndLease(Option<RequestId>),
    IdleBehavior(RequestId, IdleBehavior),
    /// Marks the runner used, before an admin is let in.
    Inspect(RequestId, AccessKind),
}

impl Change {
    fn request(&self) -> Option<RequestId> {
        match self {
            Self::Lease(waiter, _) => Some(waiter.request),
            Self::IdleBehavior(request, _) | Self::Inspect(request, _) => Some(*request),
            Self::EndLease(request) => *request,
        }
    }

    fn applied_to(&self, record: Record, now: Now) -> Record {
        match self {
            Self::Lease(Waiter { claim, .. }, _) => {
                let owner = Some(claim.owner.clone());
                let options = claim.options.clone();
                let lease =
                    Lease { owner, timeout: claim.timeout, purpose: claim.purpose, since: Some(now.wall), options };
                Record { used: true, lease: Some(lease), ..record }
            }
            Self::EndLease(_) => Record { used: true, lease: None, ..record },
            Self::IdleBehavior(_, idle_behavior) => Record { idle_behavior: *idle_behavior, ..record },
            Self::Inspect(..) => Record { used: true, ..record },
        }
    }
}

/// The update that a trial runner tries out.
#[derive(Debug)]
pub struct Trial {
    pub request: RequestId,
    pub plan: Arc<TrialPlan>,
}

/// How a runner enters its pool's counts, and what was last reported of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tally {
    pub slot: Slot,
    pub state: RunnerState,
    pub idle_behavior: IdleBehavior,
    /// It was found running, and is expected to be idle as soon as it is linked.
    pub recovering: bool,
    /// The token whose `maxRunners` it counts toward.
    pub counted_for: Option<String>,
}

/// What the machine knows of one runner.
#[derive(Debug)]
pub struct Runner {
    info: RunnerInfo,
    /// `None` for a trial runner.
    environment: Option<EnvironmentId>,
    fingerprint: String,
    /// Orders runners by age.
    serial: u64,
    /// Present in a trial runner until its update has been answered.
    trial: Option<Trial>,
    stage: Stage,

    link: LinkState,
    connect_retry: Retry,
    /// Since when its agent has been expected to answer, or it has been queued.
    silent_since: Instant,

    record_state: RecordState,
    /// The changes that wait for their turn to be written.
    changes: VecDeque<Change>,
    /// Paces writes, and then attempts to destroy it.
    retry: Retry,

    /// Observations that began before this step of the machine are outdated.
    known_at: u64,
    /// The step at which the inspection under way began.
    inspecting: Option<u64>,
    inspection_wanted: bool,
    poll: Retry,

    /// A lease that this server has ended or given up, though the record may still hold it.
    ended_lease: Option<Lease>,
    last_save: LastSave,
    /// When this server learnt of the lease, and how old the lease was then.
    leased_at: Instant,
    lease_age: Duration,
    /// The last token that leased it, which hears of its end.
    owner: Option<String>,
    activity: Activity,

    /// Why it last changed, for the event stream.
    cause: String,
    /// Why it has no link.
    link_problem: Option<String>,
    tally: Option<Tally>,
    timer: Option<Instant>,
}

// Making a runner, and reading its state.
impl Runner {
    /// A runner that a listing showed. `step` is the machine's present step.
    pub fn found(mut info: RunnerInfo, fingerprint: String, serial: u64, step: u64, now: Now) -> Self {
        let record = std::mem::take(&mut info.record);
        let mut runner = Self {
            environment: info.id.environment(),
            info,
            fingerprint,
            serial,
            trial: None,
            stage: Stage::Found,
            link: LinkState::Down,
            connect_retry: Retry::default(),
            silent_since: now.instant,
            record_state: RecordState::Known,
            changes: VecDeque::new(),
            retry: Retry::default(),
            known_at: step,
            inspecting: None,
            inspection_wanted: false,
            poll: Retry::after(SKIPPED_POLLS),
            ended_lease: None,
            last_save: LastSave::NotBegun,
            leased_at: now.instant,
            lease_age: Duration::ZERO,
            owner: None,
            activity: Activity::new(now),
            cause: "it was found in the backend".into(),
            link_problem: None,
            tally: None,
            timer: None,
        };
        runner.adopt_foreign_record(record, now);
        runner
    }

    /// A runner that this server is about to create.
    pub fn requested(id: RunnerId, record: Record, trial: Option<Trial>, serial: u64, step: u64, now: Now) -> Self {
        let fingerprint = record.fingerprint.clone().unwrap_or_default();
        let info = RunnerInfo::new(id, record, Phase::Starting(String::new()), now.wall);
        let stage = Stage::Creating { since: now.instant };
        Self { stage, trial, ..Self::found(info, fingerprint, serial, step, now) }
    }

    pub fn id(&self) -> RunnerId {
        self.info.id.clone()
    }

    /// What the backend last said of it, with the record that is known to be stored.
    pub fn info(&self) -> &RunnerInfo {
        &self.info
    }

    /// `None` for a trial runner.
    pub fn environment(&self) -> Option<EnvironmentId> {
        self.environment
    }

    pub fn fingerprint(&self) -> &str {
        &self.fingerprint
    }

    pub fn serial(&self) -> u64 {
        self.serial
    }

    pub fn trial(&self) -> Option<&Trial> {
        self.trial.as_ref()
    }

    pub fn activity(&self) -> &Activity {
        &self.activity
    }

    pub fn owner(&self) -> Option<&String> {
        self.owner.as_ref()
    }

    /// Why it last changed.
    pub fn cause(&self) -> &str {
        &self.cause
    }

    pub fn silent_since(&self) -> Instant {
        self.silent_since
    }

    pub fn is_creating(&self) -> bool {
        matches!(self.stage, Stage::Creating { .. } | Stage::Stopping(Removal { step: RemovalStep::AfterCreate, .. }))
    }

    /// When this server asked for it, until its agent has answered.
    pub fn booting_since(&self) -> Option<Instant> {
        match self.stage {
            Stage::Creating { since } | Stage::Booting { since } => Some(since),
            Stage::Found | Stage::Unused | Stage::Used | Stage::Stopping(_) => None,
        }
    }

    pub fn is_used(&self) -> bool {
        matches!(self.stage, Stage::Used)
    }

    pub fn is_stopping(&self) -> bool {
        matches!(self.stage, Stage::Stopping(_))
    }

    pub fn is_held(&self) -> bool {
        self.info.record.idle_behavior == IdleBehavior::Hold
    }

    pub fn is_linked(&self) -> bool {
        matches!(self.link, LinkState::Up { .. })
    }

    /// Whether its sandbox has ended by itself.
    pub fn has_ended(&self) -> bool {
        matches!(self.info.phase, Phase::Ended(_))
    }

    /// Whether it has neither ended nor been stopped.
    pub fn is_alive(&self) -> bool {
        !self.is_stopping() && !self.has_ended()
    }

    /// Whether its record is about to change, or may have.
    pub fn is_unsettled(&self) -> bool {
        !matches!(self.record_state, RecordState::Known) || !self.changes.is_empty()
    }

    fn is_writing(&self) -> bool {
        matches!(self.record_state, RecordState::Writing(..))
    }

    fn is_uncertain(&self) -> bool {
        matches!(self.record_state, RecordState::Uncertain)
    }

    /// Whether all that this server knows of it is older than a call that began at the step `began`.
    pub fn predates(&self, began: u64) -> bool {
        !self.is_creating() && self.known_at < began
    }

    /// The lease that is in force.
    pub fn lease(&self) -> Option<&Lease> {
        self.info.record.lease.as_ref().filter(|lease| self.is_alive() && self.ended_lease.as_ref() != Some(lease))
    }

    /// Whether its lease has ended, and had a workspace whose last save has not. Until then its record is not written,
    /// and it is neither linked nor destroyed.
    pub fn awaits_save(&self) -> bool {
        let has_workspace = self.info.record.lease.as_ref().is_some_and(|lease| lease.options.workspace.is_some());
        has_workspace && self.lease().is_none() && self.last_save != LastSave::Ended
    }

    /// When the lease reaches the age `age`.
    pub fn lease_reaches(&self, age: Duration) -> Instant {
        self.leased_at + age.saturating_sub(self.lease_age)
    }

    /// The claim that its record is being written for.
    pub fn claimant(&self) -> Option<&Waiter> {
        let RecordState::Writing(change, _) = &self.record_state else { return None };
        if let Change::Lease(waiter, _) = &**change { Some(waiter) } else { None }
    }

    /// Fails unless a request with this access may enter.
    pub fn admits(&self, access: &Access) -> Result<(), PoolError> {
        let admitted = match (access, self.lease()) {
            (Access::Owner(name), Some(lease)) => lease.owner.as_ref() == Some(name),
            (Access::Admin | Access::Inspect, Some(_)) => true,
            (Access::Inspect, None) => self.is_held() && self.is_alive(),
            (_, None) => false,
        };
        if admitted { Ok(()) } else { Err(PoolError::RunnerGone) }
    }

    /// The state that admins see.
    pub fn state(&self) -> RunnerState {
        let starting = matches!(self.info.phase, Phase::Queued(_) | Phase::Starting(_));
        match self.stage {
            Stage::Stopping(_) => RunnerState::Stopping,
            Stage::Used if self.lease().is_some() => RunnerState::Leased,
            Stage::Used if self.is_held() => RunnerState::Released,
            Stage::Used => RunnerState::Stopping,
            Stage::Creating { .. } | Stage::Booting { .. } => RunnerState::Booting,
            Stage::Found | Stage::Unused if self.is_linked() => RunnerState::Idle,
            Stage::Found | Stage::Unused if starting => RunnerState::Booting,
            Stage::Found | Stage::Unused => RunnerState::Unknown,
        }
    }

    /// What it means for its pool's size. `outdated` says whether an update has replaced its environment.
    pub fn slot(&self, outdated: bool) -> Slot {
        let set_aside = self.info.record.idle_behavior != IdleBehavior::Run;
        if self.is_stopping() || self.is_used() || self.is_unsettled() || set_aside {
            Slot::Aside
        } else if self.is_linked() {
            if outdated || self.info.retiring { Slot::Outgoing } else { Slot::Ready }
        } else if outdated {
            Slot::Aside
        } else {
            Slot::Warming
        }
    }

    /// Whether it was found running and unused, and only its link is missing.
    pub fn is_recovering(&self) -> bool {
        matches!(self.stage, Stage::Found) && self.info.phase == Phase::Running
    }

    /// Why it cannot be used yet, or any more.
    pub fn reason(&self) -> Option<String> {
        match &self.info.phase {
            _ if self.is_stopping() => Some(self.cause.clone()),
            Phase::Ended(ending) => Some(ending.to_string()),
            _ if self.is_linked() => None,
            Phase::Queued(reason) | Phase::Starting(reason) if !reason.is_empty() => Some(reason.clone()),
            _ => self.link_problem.clone(),
        }
    }
}

// Booting and linking.
impl Runner {
    pub fn set_cause(&mut self, cause: &str) {
        cause.clone_into(&mut self.cause);
    }

    pub fn take_trial(&mut self) -> Option<Trial> {
        self.trial.take()
    }

    /// Notes that the call which creates it has ended, in whichever way.
    pub fn create_ended(&mut self, step: u64, now: Instant) {
        match &mut self.stage {
            Stage::Creating { since } => self.stage = Stage::Booting { since: *since },
            Stage::Stopping(removal) => removal.step = RemovalStep::Due,
            _ => {}
        }
        self.known_at = step;
        self.silent_since = now;
    }

    /// Notes that its agent has answered.
    pub fn linked(&mut self, now: Instant) {
        self.link = LinkState::Up { since: now };
        if matches!(self.stage, Stage::Booting { .. } | Stage::Found | Stage::Unused) {
            self.stage = Stage::Unused;
            self.set_cause("its agent answered");
        }
    }

    /// Notes a failed attempt to link. An inspection follows, which tells why.
    pub fn connect_failed(&mut self, error: &BackendError, now: Instant, rng: &mut Rng) {
        self.link = LinkState::Down;
        if matches!(self.stage, Stage::Found) {
            self.stage = Stage::Unused;
        }
        self.link_problem = Some(error.to_string());
        self.inspection_wanted = true;
        self.connect_retry.fail(now, MAX_CONNECT_DELAY, rng);
    }

    /// Notes that a link opened after the runner had ended or been stopped. That link is closed at once.
    pub fn unwanted_link_opened(&mut self) {
        self.link = LinkState::Closing;
    }

    /// Notes that its link, if it has one, was told to close.
    pub fn close_link(&mut self) {
        if self.is_linked() {
            self.link = LinkState::Closing;
        }
    }

    /// Notes the end of its link. Returns whether the link broke, rather than was closed.
    pub fn link_ended(&mut self, now: Instant, rng: &mut Rng) -> bool {
        self.silent_since = now;
        let LinkState::Up { since } = std::mem::replace(&mut self.link, LinkState::Down) else { return false };
        // A link that keeps breaking is not made again at full speed.
        if now - since > MAX_CONNECT_DELAY {
            self.connect_retry = Retry::default();
        } else {
            self.connect_retry.fail(now, MAX_CONNECT_DELAY, rng);
        }
        self.inspection_wanted = true;
        self.set_cause("its link broke");
        self.link_problem = Some(self.cause.clone());
        true
    }

    /// Ends its retry delays and restarts its boot timeout, since neither was the runner's fault.
    pub fn outage_ended(&mut self, now: Instant) {
        self.connect_retry.skip_delay();
        self.retry.skip_delay();
        if self.trial.is_none() {
            self.silent_since = now;
        }
    }
}

// Its record and its lease.
impl Runner {
    pub fn activity_mut(&mut self) -> &mut Activity {
        &mut self.activity
    }

    pub fn queued_changes(&self) -> usize {
        self.changes.len()
    }

    pub fn queue_change(&mut self, change: Change) {
        self.changes.push_back(change);
    }

    /// Takes the first queued change, if it can be written now.
    pub fn next_change(&mut self) -> Option<Change> {
        if matches!(self.record_state, RecordState::Known) { self.changes.pop_front() } else { None }
    }

    /// Takes the queued changes if they wait for an inspection.
    pub fn take_blocked_changes(&mut self) -> VecDeque<Change> {
        if self.is_uncertain() { self.take_changes() } else { VecDeque::new() }
    }

    pub fn take_changes(&mut self) -> VecDeque<Change> {
        std::mem::take(&mut self.changes)
    }

    /// When a write that failed may be tried again, if not at once.
    pub fn write_delay(&self, now: Instant) -> Option<Instant> {
        self.retry.pending(now)
    }

    /// Starts writing `change`, and returns the call that does it.
    pub fn begin_write(&mut self, change: Change, now: Now) -> Action {
        let expected = self.info.record.clone();
        let new = change.applied_to(expected.clone(), now);
        let request = change.request();
        self.record_state = RecordState::Writing(Box::new(change), new.clone());
        Action::Write { id: self.id(), expected, new, request }
    }

    /// Notes how the write under way went, and returns what it was for.
    pub fn end_write(
        &mut self,
        outcome: &Result<(), BackendError>,
        step: u64,
        now: Now,
        rng: &mut Rng,
    ) -> Option<Change> {
        let (change, new) = self.take_write()?;
        self.known_at = step;
        let Err(error) = outcome else {
            // A stop that came during the write was decided with this change in view.
            if let Stage::Stopping(Removal { decided_for: Some(record), .. }) = &mut self.stage {
                record.clone_from(&new);
            }
            self.adopt_record(new, now);
            return Some(change);
        };
        self.retry.fail(now.instant, MAX_WRITE_DELAY, rng);
        if matches!(error, BackendError::Conflict | BackendError::Unreachable(_)) {
            self.record_state = RecordState::Uncertain;
        }
        // This lease may have been stored all the same, but no client will be told of it.
        if matches!((&change, error), (Change::Lease(..), BackendError::Unreachable(_))) {
            self.ended_lease = new.lease;
        }
        Some(change)
    }

    /// Takes the write under way, with the record that it stores.
    fn take_write(&mut self) -> Option<(Change, Record)> {
        match std::mem::replace(&mut self.record_state, RecordState::Known) {
            RecordState::Writing(change, new) => Some((*change, new)),
            other => {
                self.record_state = other;
                None
            }
        }
    }

    /// Notes that the claim whose lease is being written has hung up.
    pub fn withdraw_claimant(&mut self) {
        if let RecordState::Writing(change, _) = &mut self.record_state
            && let Change::Lease(waiter, _) = &mut **change
        {
            waiter.withdrawn = true;
        }
    }

    /// Ends the lease in memory. The record follows, or the runner is destroyed.
    pub fn end_lease(&mut self, cause: &str) {
        if let Some(lease) = &self.info.record.lease {
            self.ended_lease = Some(lease.clone());
        }
        self.set_cause(cause);
    }

    pub fn saved(&mut self) {
        self.last_save = LastSave::Ended;
    }

    /// Takes over a record that the backend is now known to store.
    fn adopt_record(&mut self, record: Record, now: Now) {
        if let (None, Some(lease)) = (&self.info.record.lease, &record.lease) {
            self.owner.clone_from(&lease.owner);
            self.activity.touch(now);
            self.leased_at = now.instant;
            let age = lease.since.and_then(|since| now.wall.duration_since(since).try_into().ok());
            self.lease_age = age.unwrap_or_default();
        }
        if (record.used || record.lease.is_some()) && !self.is_stopping() {
            self.stage = Stage::Used;
        }
        self.info.record = record;
    }

    /// Like `adopt_record`, for a record that was read, and that another server may have written.
    fn adopt_foreign_record(&mut self, record: Record, now: Now) {
        if self.info.record.lease.is_none() && record.lease.is_some() {
            self.activity.assume_click();
        }
        self.adopt_record(record, now);
    }
}

// What the backend says of it.
impl Runner {
    pub fn want_inspection(&mut self) {
        self.inspection_wanted = true;
    }

    /// Notes the end of the inspection under way, and returns the step at which it began.
    pub fn end_inspection(&mut self) -> Option<u64> {
        self.inspecting.take()
    }

    pub fn poll_later(&mut self, now: Instant, rng: &mut Rng) {
        self.poll.fail(now, MAX_POLL_DELAY, rng);
    }

    /// Takes in what a call that began at the step `began` saw. An ending is `mark_ended`'s to note.
    pub fn observe(&mut self, mut seen: RunnerInfo, began: u64, now: Now) {
        if self.is_creating() || self.known_at > began {
            return;
        }
        self.known_at = began;
        if self.has_ended() || matches!(seen.phase, Phase::Ended(_)) {
            seen.phase = self.info.phase.clone();
        }
        if matches!(self.info.phase, Phase::Queued(_)) && !matches!(seen.phase, Phase::Queued(_)) {
            self.silent_since = now.instant;
        }
        let record = std::mem::replace(&mut seen.record, self.info.record.clone());
        self.info = seen;
        // A lease is never given up on the word of a read alone.
        let loses_lease = self.lease().is_some() && record.lease.is_none();
        if self.is_uncertain() || (!self.is_writing() && !loses_lease) {
            self.record_state = RecordState::Known;
            self.adopt_foreign_record(record, now);
        }
    }

    /// Notes that its sandbox has ended by itself.
    pub fn mark_ended(&mut self, ending: Ending) {
        self.cause = ending.to_string();
        self.info.phase = Phase::Ended(ending);
    }

    /// Notes that the backend does not have it, so that there is no record to read again.
    pub fn mark_missing(&mut self) {
        if let Stage::Stopping(removal) = &mut self.stage
            && removal.step == RemovalStep::Rereading
        {
            removal.step = RemovalStep::Due;
        }
    }
}

// Stopping.
impl Runner {
    /// Starts its removal, and returns whether that is new. `Always` also applies to a removal under way.
    pub fn stop(&mut self, condition: StopCondition, cause: &str) -> bool {
        if let Stage::Stopping(removal) = &mut self.stage {
            if condition == StopCondition::Always {
                removal.decided_for = None;
            }
            return false;
        }
        self.stage = Stage::Stopping(Removal {
            step: if self.is_creating() { RemovalStep::AfterCreate } else { RemovalStep::Due },
            decided_for: (condition == StopCondition::IfUnchanged).then(|| self.info.record.clone()),
            awaited_by: Vec::new(),
        });
        self.retry = Retry::default();
        self.set_cause(cause);
        true
    }

    /// Makes `request` wait for its removal. Returns false if it is not stopping.
    pub fn await_removal(&mut self, request: RequestId) -> bool {
        let Stage::Stopping(removal) = &mut self.stage else { return false };
        removal.awaited_by.push(request);
        true
    }

    /// Takes those of the requests that wait for its removal which `chosen` picks.
    pub fn take_awaiting(&mut self, mut chosen: impl FnMut(RequestId) -> bool) -> Vec<RequestId> {
        let Stage::Stopping(removal) = &mut self.stage else { return Vec::new() };
        removal.awaited_by.extract_if(.., |request| chosen(*request)).collect()
    }

    /// Notes that destroying it failed, and will be tried again.
    pub fn destroy_failed(&mut self, now: Instant, rng: &mut Rng) {
        if let Stage::Stopping(removal) = &mut self.stage {
            removal.step = RemovalStep::Due;
            self.retry.fail(now, MAX_DESTROY_DELAY, rng);
        }
    }

    /// Notes that the backend kept it because its record had changed. Returns the requests that need
    /// no longer wait for it, if the stop is called off.
    pub fn destroy_refused(&mut self, step: u64) -> Vec<RequestId> {
        let Stage::Stopping(removal) = &mut self.stage else { return Vec::new() };
        self.record_state = RecordState::Uncertain;
        self.known_at = step;
        if removal.decided_for.is_none() {
            removal.step = RemovalStep::Rereading;
            return Vec::new();
        }
        let awaited_by = std::mem::take(&mut removal.awaited_by);
        self.stage = Stage::Used;
        self.set_cause("its record changed while it was being stopped");
        awaited_by
    }
}

// The calls that it needs, and the machine's bookkeeping.
impl Runner {
    /// Adds the backend calls that are due to `actions`, and returns when the next one will be.
    /// Inspections wait while the backend is not `reachable`.
    pub fn start_calls(
        &mut self,
        step: u64,
        now: Instant,
        reachable: bool,
        actions: &mut Vec<Action>,
    ) -> Option<Instant> {
        if self.is_creating() {
            return None;
        }
        if self.awaits_save() {
            self.start_save(actions);
            return None;
        }
        let next_call =
            if self.is_stopping() { self.start_destroy(now, actions) } else { self.start_connect(now, actions) };
        let next_inspection = if reachable { self.start_inspection(step, now, actions) } else { None };
        next_call.into_iter().chain(next_inspection).min()
    }

    fn start_save(&mut self, actions: &mut Vec<Action>) {
        if let Some(lease) = self.info.record.lease.as_ref().filter(|_| self.last_save == LastSave::NotBegun) {
            let lost = if let Phase::Ended(ending) = &self.info.phase { Some(ending.to_string()) } else { None };
            actions.push(Action::Save { id: self.id(), lease: lease.clone(), lost });
            self.last_save = LastSave::UnderWay;
        }
    }

    fn start_destroy(&mut self, now: Instant, actions: &mut Vec<Action>) -> Option<Instant> {
        let Stage::Stopping(removal) = &mut self.stage else { return None };
        let due = match removal.step {
            RemovalStep::Due => !matches!(self.record_state, RecordState::Writing(..)),
            RemovalStep::Rereading => matches!(self.record_state, RecordState::Known),
            RemovalStep::AfterCreate | RemovalStep::UnderWay => false,
        };
        let delay = self.retry.pending(now);
        if due && delay.is_none() {
            removal.step = RemovalStep::UnderWay;
            // An admin's delete is conditional too, so that it cannot hit a later lease if it lands late.
            let expected = removal.decided_for.as_ref().unwrap_or(&self.info.record).clone();
            actions.push(Action::Destroy { id: self.info.id.clone(), expected });
        }
        delay
    }

    fn start_connect(&mut self, now: Instant, actions: &mut Vec<Action>) -> Option<Instant> {
        let wanted = self.lease().is_some() || self.is_held() || !self.is_used();
        if !wanted || self.info.phase != Phase::Running || self.link != LinkState::Down {
            return None;
        }
        let delay = self.connect_retry.pending(now);
        if delay.is_none() {
            self.link = LinkState::Connecting;
            actions.push(Action::Connect { id: self.id(), request: self.trial.as_ref().map(|trial| trial.request) });
        }
        delay
    }

    fn start_inspection(&mut self, step: u64, now: Instant, actions: &mut Vec<Action>) -> Option<Instant> {
        let wanted = match &self.stage {
            Stage::Stopping(removal) => removal.step == RemovalStep::Rereading && self.is_uncertain(),
            // Hints can be lost, so a runner that is expected to change is also polled.
            _ => {
                let starting = matches!(self.info.phase, Phase::Queued(_) | Phase::Starting(_));
                self.inspection_wanted || self.is_uncertain() || starting
            }
        };
        if !wanted || self.inspecting.is_some() {
            return None;
        }
        let delay = self.poll.pending(now).filter(|_| !self.inspection_wanted);
        if delay.is_none() {
            self.inspection_wanted = false;
            self.inspecting = Some(step);
            actions.push(Action::Inspect(self.id()));
        }
        delay
    }

    /// Stores when it must be looked at again, and returns the former time.
    pub fn replace_timer(&mut self, timer: Option<Instant>) -> Option<Instant> {
        std::mem::replace(&mut self.timer, timer)
    }

    /// Stores how it is counted, and returns how it was.
    pub fn replace_tally(&mut self, tally: Option<Tally>) -> Option<Tally> {
        std::mem::replace(&mut self.tally, tally)
    }
}
