//! The machine's data, and the small operations that all its parts use.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    time::Duration,
};

use tokio::time::Instant;

use super::{
    group::Group,
    protocol::{Action, Answer, Notice, Now, RequestId},
    retry::Retry,
    rules::Rules,
    runner::{Runner, Trial},
};
use crate::{
    model::{EnvironmentId, Record, RunnerId},
    pool::types::PoolError,
};

/// A server that was cut off or frozen for this long may have lost the lead without knowing it.
pub const LONG_ABSENCE: Duration = Duration::from_secs(5);
/// The time that such a server gets to find that out, before it ends a lease for inactivity.
const TIMEOUT_GRACE: Duration = Duration::from_secs(20);

/// What is looked at again when a timer fires.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    Listing,
    FirstFill,
    Group(EnvironmentId),
    Runner(RunnerId),
}

/// How long a request waits for runners to be gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitFor {
    /// Until each is gone, or an attempt to destroy it has failed.
    OneAttempt,
    /// Until each is gone, however many attempts that takes.
    Removal,
}

/// A request that is answered when some runners are gone.
pub struct Wait {
    remaining: usize,
    answer: Result<Answer, PoolError>,
    pub until: WaitFor,
}

/// The schedule of listings and of the watch.
pub struct Listings {
    /// Why the backend cannot be reached, and since when.
    pub outage: Option<String>,
    pub outage_since: Instant,
    /// The step at which the listing under way began, and the fetches that it will answer.
    pub under_way: Option<(u64, Vec<RequestId>)>,
    pub due: Instant,
    pub timer: Option<Instant>,
    pub last_began: Instant,
    /// The next listing reads the environments too.
    pub with_environments: bool,
    /// The fetches that wait for the next listing.
    pub fetches: Vec<RequestId>,
    pub retry: Retry,
    pub watching_since: Option<Instant>,
    pub watch_retry: Retry,
}

/// A runner that is no longer in the machine. It is remembered until a later listing lacks it.
pub struct Forgotten {
    pub step: u64,
    pub record: Record,
}

/// The time just after the recovery, in which empty pools are no cause for alarm.
pub enum FirstFill {
    NotBegun,
    UnderWay { deadline: Instant, waiting: Vec<RequestId> },
    Over,
}

/// The state of all pools during one term as leader.
pub struct Machine {
    pub(super) rules: Rules,
    pub(super) rng: fastrand::Rng,
    pub(super) now: Now,
    /// Counts events, to tell which of two happened first.
    pub(super) step: u64,
    /// Counts runners, to order them by age.
    pub(super) serial: u64,

    pub(super) runners: BTreeMap<RunnerId, Runner>,
    pub(super) groups: BTreeMap<EnvironmentId, Group>,
    /// The environments that the last listing found stored, and could not read.
    pub(super) damaged: BTreeSet<EnvironmentId>,
    pub(super) listings: Listings,
    pub(super) first_fill: FirstFill,
    pub(super) forgotten: HashMap<RunnerId, Forgotten>,
    /// The number of interactive leases and claims of each token.
    pub(super) owned: HashMap<String, u32>,
    /// The runners whose leases are being recorded, by claim.
    pub(super) recording: HashMap<RequestId, RunnerId>,
    pub(super) waits: HashMap<RequestId, Wait>,
    pub(super) waiting_claims: usize,
    /// The calls under way that create a runner.
    pub(super) creating: usize,
    /// Why the engine is unfit for new runners.
    pub(super) unhealthy: Option<String>,
    /// The server is stopping, so claims are refused.
    pub(super) closed: bool,
    /// No lease ends for inactivity before this time.
    pub(super) timeouts_from: Instant,

    /// Updates that wait for their turn to create a trial runner.
    pub(super) trials: VecDeque<Trial>,
    /// Pools that want a runner made for a waiting claim.
    pub(super) short_for_claims: BTreeSet<EnvironmentId>,
    /// Pools that want a runner made as a refill.
    pub(super) short_for_refill: BTreeSet<EnvironmentId>,
    pub(super) last_served: EnvironmentId,
    /// Pools that cannot grow until a runner goes.
    pub(super) starved: BTreeSet<EnvironmentId>,

    pub(super) timers: BTreeSet<(Instant, Timer)>,
    pub(super) touched_runners: BTreeSet<RunnerId>,
    pub(super) touched_groups: BTreeSet<EnvironmentId>,
    pub(super) actions: Vec<Action>,
}

impl Machine {
    pub fn new(rules: Rules, seed: u64, now: Now) -> Self {
        Self {
            rules,
            rng: fastrand::Rng::with_seed(seed),
            now,
            step: 0,
            serial: 0,
            runners: BTreeMap::new(),
            groups: BTreeMap::new(),
            damaged: BTreeSet::new(),
            listings: Listings {
                outage: None,
                outage_since: now.instant,
                under_way: None,
                due: now.instant,
                timer: None,
                last_began: now.instant,
                with_environments: true,
                fetches: Vec::new(),
                retry: Retry::default(),
                watching_since: None,
                watch_retry: Retry::default(),
            },
            first_fill: FirstFill::NotBegun,
            forgotten: HashMap::new(),
            owned: HashMap::new(),
            recording: HashMap::new(),
            waits: HashMap::new(),
            waiting_claims: 0,
            creating: 0,
            unhealthy: None,
            closed: false,
            timeouts_from: now.instant,
            trials: VecDeque::new(),
            short_for_claims: BTreeSet::new(),
            short_for_refill: BTreeSet::new(),
            last_served: EnvironmentId(0),
            starved: BTreeSet::new(),
            timers: BTreeSet::new(),
            touched_runners: BTreeSet::new(),
            touched_groups: BTreeSet::new(),
            actions: Vec::new(),
        }
    }

    /// Replaces the timer that was set for `old`.
    pub(super) fn set_timer(&mut self, timer: Timer, old: Option<Instant>, new: Option<Instant>) {
        if let Some(at) = old {
            self.timers.remove(&(at, timer.clone()));
        }
        if let Some(at) = new {
            self.timers.insert((at, timer));
        }
    }

    /// The runner, which is settled once the event has been applied.
    pub(super) fn runner(&mut self, id: &RunnerId) -> Option<&mut Runner> {
        let runner = self.runners.get_mut(id)?;
        self.touched_runners.insert(id.clone());
        Some(runner)
    }

    /// The pool, which is balanced once the event has been applied.
    pub(super) fn group(&mut self, id: EnvironmentId) -> &mut Group {
        self.touched_groups.insert(id);
        self.groups.entry(id).or_default()
    }

    pub(super) fn answer(&mut self, request: RequestId, answer: Result<Answer, PoolError>) {
        self.actions.push(Action::Answer(request, answer));
    }

    pub(super) fn report(&mut self, notice: Notice) {
        self.actions.push(Action::Report(notice));
    }

    /// Answers `request` when those of `runners` that are stopping are gone.
    pub(super) fn answer_after(
        &mut self,
        request: RequestId,
        runners: &[RunnerId],
        answer: Result<Answer, PoolError>,
        until: WaitFor,
    ) {
        let mut remaining = 0;
        for id in runners {
            if self.runners.get_mut(id).is_some_and(|runner| runner.await_removal(request)) {
                remaining += 1;
            }
        }
        if remaining == 0 {
            self.answer(request, answer);
        } else {
            self.waits.insert(request, Wait { remaining, answer, until });
        }
    }

    /// Holds back inactivity timeouts after an absence. Another server may have taken over meanwhile,
    /// and leases that look inactive from here may be in use there.
    pub(super) fn postpone_timeouts(&mut self) {
        self.timeouts_from = self.now.instant + TIMEOUT_GRACE;
    }

    /// Counts one of the runners that `request` waits for as gone.
    pub(super) fn count_down(&mut self, request: RequestId) {
        let Some(mut wait) = self.waits.remove(&request) else { return };
        wait.remaining -= 1;
        if wait.remaining == 0 {
            self.answer(request, wait.answer);
        } else {
            self.waits.insert(request, wait);
        }
    }

    /// Changes the count of what a token has leased and claimed.
    pub(super) fn count_owned(&mut self, owner: &str, change: i32) {
        let count = self.owned.entry(owner.into()).or_default();
        *count = count.saturating_add_signed(change);
        if *count == 0 {
            self.owned.remove(owner);
        }
    }
}
