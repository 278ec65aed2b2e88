//! The pool's decisions: `(state, event, now) -> actions`, with no I/O and no clock of its own.
//!
//! An event only changes facts. What to do about them is derived afterwards: by `settle` for each
//! runner that was touched, by `balance` for each pool, and by `launch` for the creates. So the order
//! of events matters little, and each costs a logarithm of the number of runners.

mod backoff;
mod claims;
mod demand;
mod environments;
mod group;
mod leases;
mod lifecycle;
mod listing;
mod protocol;
mod records;
mod runner;
mod settle;
mod size;
mod views;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

pub use protocol::{Action, Answer, Event, Listing, Notice, Now, Request, Ticket};
use tokio::time::Instant;

use self::{
    group::Group,
    listing::Sync,
    runner::{Runner, Trial},
};
use super::PoolError;
use crate::{
    backend::Capabilities,
    config::{Limit, PoolSettings, Settings},
    model::{Environment, EnvironmentId, RunnerId},
};

/// The settings that the pool goes by, with the backend's defaults filled in.
#[derive(Clone, Debug)]
pub struct Rules {
    pub pool: PoolSettings,
    pub executions: Limit,
    pub creates_at_once: usize,
    pub updates_at_once: usize,
    pub deletes_at_once: usize,
    pub boot_timeout: Duration,
    pub keeps_idle_runners: bool,
    #[cfg(test)]
    pub flaw: Option<Flaw>,
}

impl Rules {
    pub fn new(settings: &Settings, capabilities: &Capabilities) -> Self {
        let pool = settings.pool.clone();
        Self {
            executions: settings.limits.executions,
            creates_at_once: pool.creates_at_once.unwrap_or(capabilities.creates_at_once),
            updates_at_once: pool.updates_at_once.unwrap_or(capabilities.updates_at_once),
            deletes_at_once: pool.deletes_at_once.unwrap_or(capabilities.deletes_at_once),
            boot_timeout: pool.boot_timeout.unwrap_or(capabilities.boot_timeout),
            keeps_idle_runners: capabilities.keeps_idle_runners,
            pool,
            #[cfg(test)]
            flaw: None,
        }
    }
}

/// A rule broken on purpose, to show that the simulation notices.
#[cfg(test)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    AnswerBeforeRecording,
    TakeFoundRunnersForIdle,
    GiveUpDestroying,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Listing,
    Group(EnvironmentId),
    Runner(RunnerId),
}

/// A request that is answered when some runners are gone.
struct Wait {
    remaining: usize,
    answer: Result<Answer, PoolError>,
    /// A runner that resists being destroyed goes on delaying the answer.
    strict: bool,
}

pub struct Machine {
    rules: Rules,
    rng: fastrand::Rng,
    now: Now,
    /// Counts events, to tell which of two happened first.
    step: u64,
    serial: u64,

    runners: BTreeMap<RunnerId, Runner>,
    groups: BTreeMap<EnvironmentId, Group>,
    sync: Sync,
    /// The step at which each runner was forgotten, until a later listing lacks it.
    forgotten: HashMap<RunnerId, u64>,
    /// Interactive leases and claims of each token.
    owned: HashMap<String, u32>,
    /// The runners whose leases are being recorded, by claim.
    recording: HashMap<Ticket, RunnerId>,
    waits: HashMap<Ticket, Wait>,
    waiting_claims: usize,
    creating: usize,
    unhealthy: Option<String>,
    closed: bool,

    /// Updates that wait for their turn to create.
    trials: VecDeque<(Arc<Environment>, Trial)>,
    /// Pools that want a runner made: for a waiting claim, and as a refill.
    wanting: [BTreeSet<EnvironmentId>; 2],
    last_served: EnvironmentId,
    /// Pools that are held up until a runner goes.
    starved: BTreeSet<EnvironmentId>,

    timers: BTreeSet<(Instant, Timer)>,
    touched_runners: BTreeSet<RunnerId>,
    touched_groups: BTreeSet<EnvironmentId>,
    actions: Vec<Action>,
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
            sync: Sync::new(now.instant),
            forgotten: HashMap::new(),
            owned: HashMap::new(),
            recording: HashMap::new(),
            waits: HashMap::new(),
            waiting_claims: 0,
            creating: 0,
            unhealthy: None,
            closed: false,
            trials: VecDeque::new(),
            wanting: Default::default(),
            last_served: EnvironmentId(0),
            starved: BTreeSet::new(),
            timers: BTreeSet::new(),
            touched_runners: BTreeSet::new(),
            touched_groups: BTreeSet::new(),
            actions: Vec::new(),
        }
    }

    pub fn step(&mut self, event: Event, now: Now) -> Vec<Action> {
        self.now = now;
        self.step += 1;
        // What this event starts is then newer than what it learns.
        self.apply(event);
        self.step += 1;
        self.fire_timers();
        loop {
            if let Some(id) = self.touched_runners.pop_first() {
                self.settle(&id);
            } else if let Some(id) = self.touched_groups.pop_first() {
                self.balance(id);
            } else if !self.launch() {
                break;
            }
        }
        self.list_when_due();
        std::mem::take(&mut self.actions)
    }

    /// When the machine next needs a `Tick`.
    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(at, _)| *at)
    }

    fn apply(&mut self, event: Event) {
        match event {
            Event::Request(ticket, request) => {
                if let Err(refusal) = self.request(ticket, request) {
                    self.answer(ticket, Err(refusal));
                }
            }
            Event::Withdrawn(environment, ticket) => self.withdraw(environment, ticket),
            Event::Unclaimed(id) => self.unclaimed(&id),
            Event::Touched(id) => self.touched(&id),
            Event::Left(id, errand) => self.left(&id, errand),
            Event::Updating(id, updating) => self.updating(id, updating),
            Event::StopClaims => self.stop_claims(),
            Event::Health(unhealthy) => {
                self.unhealthy = unhealthy;
                self.touched_groups.extend(self.groups.keys());
            }
            Event::Tick => {}
            Event::Hint(hint) => self.hint(hint),
            Event::WatchEnded => self.watch_ended(),
            Event::Listed(listing) => self.listed(listing),
            Event::Created(id, outcome) => self.created(&id, outcome),
            Event::Inspected(id, outcome) => self.inspected(&id, outcome),
            Event::Connected(id, outcome) => self.connected(&id, outcome),
            Event::LinkEnded(id, error) => self.link_ended(&id, error),
            Event::Written(id, outcome) => self.written(&id, outcome),
            Event::Destroyed(id, outcome) => self.destroyed(&id, outcome),
        }
    }

    fn request(&mut self, ticket: Ticket, request: Request) -> Result<(), PoolError> {
        match request {
            Request::Claim(claim) => self.claim(ticket, claim)?,
            Request::Release(id, access) => self.release(ticket, &id, &access)?,
            Request::Enter(id, access, errand) => self.enter(ticket, &id, &access, errand)?,
            Request::SetIdleBehavior(id, behavior) => self.set_idle_behavior(ticket, &id, behavior)?,
            Request::Fetch => self.fetch(ticket),
            Request::Prove { environment, patience } => self.prove(ticket, environment, patience)?,
            Request::Adopt(environment) => self.adopt(Some(ticket), environment),
            Request::Retire(id) => self.retire(ticket, id)?,
            Request::Shutdown => self.shutdown(ticket),
        }
        Ok(())
    }

    fn fire_timers(&mut self) {
        while self.next_timer().is_some_and(|at| at <= self.now.instant) {
            match self.timers.pop_first() {
                Some((_, Timer::Runner(id))) => self.touched_runners.insert(id),
                Some((_, Timer::Group(id))) => self.touched_groups.insert(id),
                _ => false,
            };
        }
    }

    /// Replaces the timer that was set for `old`.
    fn set_timer(&mut self, timer: Timer, old: Option<Instant>, new: Option<Instant>) {
        if let Some(at) = old {
            self.timers.remove(&(at, timer.clone()));
        }
        if let Some(at) = new {
            self.timers.insert((at, timer));
        }
    }

    /// The runner, which is settled once the event has been applied.
    fn runner(&mut self, id: &RunnerId) -> Option<&mut Runner> {
        let runner = self.runners.get_mut(id)?;
        self.touched_runners.insert(id.clone());
        Some(runner)
    }

    /// The pool, which is balanced once the event has been applied.
    fn group(&mut self, id: EnvironmentId) -> &mut Group {
        self.touched_groups.insert(id);
        self.groups.entry(id).or_default()
    }

    fn answer(&mut self, ticket: Ticket, answer: Result<Answer, PoolError>) {
        self.actions.push(Action::Answer(ticket, answer));
    }

    fn report(&mut self, notice: Notice) {
        self.actions.push(Action::Report(notice));
    }

    /// Answers when those of `runners` that are stopping are gone.
    fn answer_after(&mut self, ticket: Ticket, runners: &[RunnerId], answer: Result<Answer, PoolError>, strict: bool) {
        let mut remaining = 0;
        for id in runners {
            if let Some(runner) = self.runners.get_mut(id).filter(|runner| runner.stopping) {
                runner.awaited_by.push(ticket);
                remaining += 1;
            }
        }
        if remaining == 0 {
            self.answer(ticket, answer);
        } else {
            self.waits.insert(ticket, Wait { remaining, answer, strict });
        }
    }

    fn count_down(&mut self, ticket: Ticket) {
        let Some(mut wait) = self.waits.remove(&ticket) else { return };
        wait.remaining -= 1;
        if wait.remaining == 0 {
            self.answer(ticket, wait.answer);
        } else {
            self.waits.insert(ticket, wait);
        }
    }

    fn charge(&mut self, owner: &str, change: i32) {
        let count = self.owned.entry(owner.into()).or_default();
        *count = count.saturating_add_signed(change);
        if *count == 0 {
            self.owned.remove(owner);
        }
    }
}
