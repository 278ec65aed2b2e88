//! Keeping in step with the backend: hints make it quick, and listings make it right.

use std::{collections::HashSet, time::Duration};

use tokio::time::Instant;

use super::{Action, Answer, Listing, Machine, Ticket, Timer, backoff::Backoff, runner::Change};
use crate::{
    backend::{BackendError, Hint, Phase, RunnerInfo},
    model::{Purpose, RunnerId},
    pool::{EndReason, PoolError},
};

const RETRY_CAP: Duration = Duration::from_secs(5);
/// The least time between listings that nobody waits for.
const PAUSE: Duration = Duration::from_secs(1);
/// Makes the first poll come after about a second, since a hint is usually sooner.
const FIRST_POLL: u32 = 4;

pub struct Sync {
    /// Why the backend cannot be reached.
    pub outage: Option<String>,
    /// The step at which the listing under way began, and the fetches that it will answer.
    listing: Option<(u64, Vec<Ticket>)>,
    due: Instant,
    timer: Option<Instant>,
    last: Instant,
    with_environments: bool,
    fetches: Vec<Ticket>,
    retry: Backoff,
    watching_since: Option<Instant>,
    rewatch: Backoff,
}

impl Sync {
    pub fn new(now: Instant) -> Self {
        Self {
            outage: None,
            listing: None,
            due: now,
            timer: None,
            last: now,
            with_environments: true,
            fetches: Vec::new(),
            retry: Backoff::default(),
            watching_since: None,
            rewatch: Backoff::default(),
        }
    }
}

impl Machine {
    pub(super) fn list_when_due(&mut self) {
        let (sync, now) = (&mut self.sync, self.now.instant);
        if sync.listing.is_none() && (sync.due <= now || !sync.fetches.is_empty()) {
            let environments = std::mem::take(&mut sync.with_environments) || !sync.fetches.is_empty();
            sync.listing = Some((self.step, std::mem::take(&mut sync.fetches)));
            sync.last = now;
            sync.due = now + self.rules.pool.relist_interval;
            self.actions.push(Action::List { environments });
        }
        let timer = sync.listing.is_none().then_some(sync.due);
        let old = std::mem::replace(&mut sync.timer, timer);
        if old != timer {
            self.set_timer(Timer::Listing, old, timer);
        }
    }

    pub(super) fn list_soon(&mut self) {
        self.sync.due = self.sync.due.min(self.sync.last + PAUSE);
    }

    pub(super) fn fetch(&mut self, ticket: Ticket) {
        self.sync.fetches.push(ticket);
    }

    /// Until a listing works again, nothing is leased, made or given up.
    pub(super) fn lose_backend(&mut self, cause: String) {
        let (sync, now) = (&mut self.sync, self.now.instant);
        if sync.outage.is_none() || sync.listing.is_none() {
            sync.retry.fail(now, RETRY_CAP, &mut self.rng);
            sync.due = sync.retry.pending(now).unwrap_or(now);
        }
        sync.with_environments = true;
        sync.outage = Some(cause.clone());
        self.touched_groups.extend(self.groups.keys());
        self.actions.push(Action::Outage(Some(cause.clone())));
        // Changes that wait for a look at their runner would wait for the whole outage.
        let stuck = self.runners.values_mut().filter(|runner| runner.uncertain);
        let stuck: Vec<(RunnerId, Change)> =
            stuck.flat_map(|runner| runner.changes.drain(..).map(|change| (runner.info.id.clone(), change))).collect();
        for (id, change) in stuck {
            self.conclude(&id, change, Err(BackendError::Unreachable(cause.clone())));
        }
    }

    pub(super) fn watch_ended(&mut self) {
        let (sync, now) = (&mut self.sync, self.now.instant);
        if sync.watching_since.take().is_some_and(|since| now - since > RETRY_CAP) {
            sync.rewatch = Backoff::default();
        }
        sync.rewatch.fail(now, RETRY_CAP, &mut self.rng);
        sync.due = sync.due.min(sync.rewatch.pending(now).unwrap_or(now));
        sync.with_environments = true;
    }

    pub(super) fn hint(&mut self, hint: Hint) {
        match hint {
            Hint::Changed(id) => {
                if let Some(runner) = self.runner(&id) {
                    runner.look_again = true;
                }
            }
            Hint::Ended(id, ending) => self.end(&id, ending),
            Hint::Relist => self.list_soon(),
        }
    }

    pub(super) fn listed(&mut self, listing: Result<Listing, BackendError>) {
        let Some((began, fetches)) = self.sync.listing.take() else { return };
        let outcome = match listing {
            Ok(listing) => {
                self.reconcile(listing, began);
                Ok(())
            }
            Err(error) => {
                self.lose_backend(error.to_string());
                Err(PoolError::Unreachable(error.to_string()))
            }
        };
        for ticket in fetches {
            self.answer(ticket, outcome.clone().map(|()| Answer::Done));
        }
    }

    fn reconcile(&mut self, mut listing: Listing, began: u64) {
        let now = self.now.instant;
        self.sync.retry = Backoff::default();
        if self.sync.outage.take().is_some() {
            self.groups.values_mut().for_each(|group| group.retry.hurry());
            for runner in self.runners.values_mut() {
                runner.connect_retry.hurry();
                runner.retry.hurry();
                if runner.trial.is_none() {
                    runner.silent_since = now;
                }
            }
        }
        if let Some(environments) = listing.environments {
            self.reconcile_environments(environments, began);
        }

        let listed: HashSet<RunnerId> = listing.runners.iter().map(|info| info.id.clone()).collect();
        let missing = self
            .runners
            .values()
            .filter(|runner| !runner.creating && runner.known_at < began && !listed.contains(&runner.info.id));
        for id in missing.map(super::Runner::id).collect::<Vec<_>>() {
            self.vanished(&id);
        }
        // Leases get their links first.
        listing.runners.sort_by_key(|info| (info.record.lease.is_none(), info.created_at));
        for info in listing.runners {
            let id = info.id.clone();
            if self.runners.contains_key(&id) {
                self.observe(info, began);
            } else if self.forgotten.get(&id).is_none_or(|step| *step < began) {
                self.found(info);
            }
            self.settle(&id);
        }
        self.forgotten.retain(|id, step| *step >= began || listed.contains(id));
        self.touched_runners.extend(self.runners.keys().filter(|id| !listed.contains(id)).cloned());
        self.touched_groups.extend(self.groups.keys());
        self.drop_empty_groups(began);

        if self.sync.watching_since.is_none() {
            self.sync.watching_since = Some(now);
            self.actions.push(Action::Watch);
        }
        self.actions.push(Action::Outage(None));
    }

    fn found(&mut self, mut info: RunnerInfo) {
        let (id, now) = (info.id.clone(), self.now);
        let record = std::mem::take(&mut info.record);
        #[cfg(test)]
        let record = match self.rules.flaw {
            Some(super::Flaw::TakeFoundRunnersForIdle) => crate::model::Record { used: false, lease: None, ..record },
            _ => record,
        };
        // Poseidon's runners are as new as its environments, until we update one.
        let group = id.environment().and_then(|environment| self.groups.get(&environment));
        let inherited =
            group.filter(|group| group.environment.as_ref().is_some_and(|environment| environment.pin.revision == 0));
        let fingerprint =
            record.fingerprint.clone().or_else(|| inherited.map(|group| group.fingerprint.clone())).unwrap_or_default();
        let for_run = record.lease.as_ref().is_some_and(|lease| lease.purpose == Purpose::Run);
        let phase = std::mem::replace(&mut info.phase, Phase::Running);
        let runner = self.admit(info, fingerprint, "it was found in the backend");
        runner.store(record, now);
        match phase {
            Phase::Ended(ending) => self.end(&id, ending),
            phase => runner.info.phase = phase,
        }
        if id.is_trial() || self.forgotten.contains_key(&id) {
            self.stop(&id, EndReason::Deleted, "it was left over".into());
        } else if for_run {
            self.end_lease(&id, EndReason::Deleted, "its run ended with the server that started it");
        }
    }

    pub(super) fn inspected(&mut self, id: &RunnerId, outcome: Result<RunnerInfo, BackendError>) {
        let Some(began) = self.runner(id).and_then(|runner| runner.inspecting.take()) else { return };
        self.poll_later(id);
        match outcome {
            Ok(info) => self.observe(info, began),
            Err(BackendError::Gone) => self.vanished(id),
            Err(_) => self.list_soon(),
        }
    }

    pub(super) fn poll_later(&mut self, id: &RunnerId) {
        if let Some(runner) = self.runners.get_mut(id) {
            runner.poll.failures = runner.poll.failures.max(FIRST_POLL);
            runner.poll.fail(self.now.instant, RETRY_CAP, &mut self.rng);
        }
    }

    /// Takes in what a call that began at the step `began` saw of a runner that is known.
    pub(super) fn observe(&mut self, info: RunnerInfo, began: u64) {
        let now = self.now;
        let id = info.id.clone();
        if let Phase::Ended(ending) = &info.phase {
            self.end(&id, ending.clone());
        }
        let Some(runner) = self.runner(&id).filter(|runner| !runner.creating && runner.known_at <= began) else {
            return;
        };
        runner.known_at = began;
        let phase = if runner.ended() || matches!(info.phase, Phase::Ended(_)) {
            runner.info.phase.clone()
        } else {
            info.phase
        };
        if matches!(runner.info.phase, Phase::Queued(_)) && !matches!(phase, Phase::Queued(_)) {
            runner.silent_since = now.instant;
        }
        runner.info = RunnerInfo { record: std::mem::take(&mut runner.info.record), phase, ..info };
        // A lease is never given up on the word of a read alone.
        let loses_lease = runner.lease().is_some() && info.record.lease.is_none();
        if runner.writing.is_none() && (runner.uncertain || !loses_lease) {
            let was_held = runner.held();
            runner.uncertain = false;
            runner.store(info.record, now);
            let held = runner.held();
            if held != was_held {
                self.actions.push(Action::SetHeld(id, held));
            }
        }
    }
}
