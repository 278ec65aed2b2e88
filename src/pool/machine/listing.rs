//! Keeping in step with the backend: hints make it quick, and listings make it right.

use std::{collections::HashSet, time::Duration};

use super::{
    protocol::{Action, Answer, Listing},
    retry::Retry,
    runner::Runner,
    state::{LONG_ABSENCE, Machine, Timer},
};
use crate::{
    backend::{BackendError, Hint, Phase, RunnerInfo},
    model::{Pin, Purpose, RunnerId},
    pool::types::{EndReason, PoolError},
};

const MAX_RETRY_DELAY: Duration = Duration::from_secs(5);
/// The least time between listings that nobody waits for.
const MIN_INTERVAL: Duration = Duration::from_secs(1);

impl Machine {
    /// Starts a listing if one is due, and otherwise sets the timer for the next.
    pub(super) fn list_when_due(&mut self) {
        let (listings, now) = (&mut self.listings, self.now.instant);
        if listings.under_way.is_none() && (listings.due <= now || !listings.fetches.is_empty()) {
            let environments = std::mem::take(&mut listings.with_environments) || !listings.fetches.is_empty();
            listings.under_way = Some((self.step, std::mem::take(&mut listings.fetches)));
            listings.last_began = now;
            listings.due = now + self.rules.pool.relist_interval;
            self.actions.push(Action::List { environments });
        }
        let timer = listings.under_way.is_none().then_some(listings.due);
        let old = std::mem::replace(&mut listings.timer, timer);
        if old != timer {
            self.set_timer(Timer::Listing, old, timer);
        }
    }

    pub(super) fn list_soon(&mut self) {
        self.listings.due = self.listings.due.min(self.listings.last_began + MIN_INTERVAL);
    }

    /// Notes an outage. Until a listing works again, nothing is leased, made or given up.
    pub(super) fn lose_backend(&mut self, cause: String) {
        let (listings, now) = (&mut self.listings, self.now.instant);
        if listings.outage.is_none() {
            listings.outage_since = now;
        }
        if listings.outage.is_none() || listings.under_way.is_none() {
            listings.retry.fail(now, MAX_RETRY_DELAY, &mut self.rng);
            listings.due = listings.retry.pending(now).unwrap_or(now);
        }
        listings.with_environments = true;
        listings.outage = Some(cause.clone());
        self.touched_groups.extend(self.groups.keys());
        self.actions.push(Action::Outage(Some(cause.clone())));

        // Changes that wait for an inspection are failed, since they would wait for the whole outage.
        let mut blocked = Vec::new();
        for (id, runner) in &mut self.runners {
            blocked.extend(runner.take_blocked_changes().into_iter().map(|change| (id.clone(), change)));
        }
        for (id, change) in blocked {
            self.conclude(&id, change, Err(BackendError::Unreachable(cause.clone())));
        }
    }

    fn regain_backend(&mut self) {
        self.listings.retry = Retry::default();
        if self.listings.outage.take().is_none() {
            return;
        }
        let now = self.now.instant;
        if now - self.listings.outage_since >= LONG_ABSENCE {
            self.postpone_timeouts();
        }
        for group in self.groups.values_mut() {
            group.retry.skip_delay();
        }
        for runner in self.runners.values_mut() {
            runner.outage_ended(now);
        }
    }

    /// Schedules a listing, which makes up for lost hints and opens the next watch.
    pub(super) fn watch_ended(&mut self) {
        let (listings, now) = (&mut self.listings, self.now.instant);
        if listings.watching_since.take().is_some_and(|since| now - since > MAX_RETRY_DELAY) {
            listings.watch_retry = Retry::default();
        }
        listings.watch_retry.fail(now, MAX_RETRY_DELAY, &mut self.rng);
        listings.due = listings.due.min(listings.watch_retry.pending(now).unwrap_or(now));
        listings.with_environments = true;
    }

    pub(super) fn hint(&mut self, hint: Hint) {
        match hint {
            Hint::Changed(id) => {
                if let Some(runner) = self.runner(&id) {
                    runner.want_inspection();
                }
            }
            Hint::Ended(id, ending) => self.end(&id, ending),
            Hint::Relist => self.list_soon(),
        }
    }

    pub(super) fn listed(&mut self, listing: Result<Listing, BackendError>) {
        let Some((began, fetches)) = self.listings.under_way.take() else { return };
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
        for request in fetches {
            self.answer(request, outcome.clone().map(|()| Answer::Done));
        }
    }

    /// Takes in a listing that began at the step `began`.
    fn reconcile(&mut self, listing: Listing, began: u64) {
        self.regain_backend();
        if let Some(environments) = listing.environments {
            self.reconcile_environments(environments, began);
        }
        self.reconcile_runners(listing.runners, began);
        self.touched_groups.extend(self.groups.keys());
        self.drop_empty_groups(began);
        self.begin_first_fill();

        if self.listings.watching_since.is_none() {
            self.listings.watching_since = Some(self.now.instant);
            self.actions.push(Action::Watch);
        }
        self.actions.push(Action::Outage(None));
    }

    fn reconcile_runners(&mut self, mut runners: Vec<RunnerInfo>, began: u64) {
        let listed: HashSet<RunnerId> = runners.iter().map(|info| info.id.clone()).collect();
        let unlisted: Vec<RunnerId> = self.runners.keys().filter(|id| !listed.contains(id)).cloned().collect();
        for id in &unlisted {
            if self.runner(id).is_some_and(|runner| runner.predates(began)) {
                self.vanished(id);
            }
        }
        // Leases come first, so that they get their links first.
        runners.sort_by_key(|info| (info.record.lease.is_none(), info.created_at));
        for info in runners {
            let id = info.id.clone();
            if self.runners.contains_key(&id) {
                self.observe(info, began);
            } else if self.forgotten.get(&id).is_none_or(|forgotten| forgotten.step < began) {
                self.found(info);
            }
            self.settle(&id);
        }
        self.forgotten.retain(|id, forgotten| forgotten.step >= began || listed.contains(id));
    }

    /// Takes in a runner that the machine does not know.
    fn found(&mut self, mut info: RunnerInfo) {
        let id = info.id.clone();
        let fingerprint = info.record.fingerprint.clone().unwrap_or_else(|| self.fingerprint_for_poseidon(&info));
        let for_run = info.record.lease.as_ref().is_some_and(|lease| lease.purpose == Purpose::Run);
        // A runner that this server gave up can come back, when a create that seemed to fail lands late.
        let given_up = self.forgotten.get(&id).is_some_and(|forgotten| info.record.permits_destroy(&forgotten.record));
        let mut ending = None;
        if let Phase::Ended(cause) = &info.phase {
            ending = Some(cause.clone());
            info.phase = Phase::Running;
        }
        self.serial += 1;
        self.insert(Runner::found(info, fingerprint, self.serial, self.step, self.now));
        if let Some(ending) = ending {
            self.end(&id, ending);
        }
        if id.is_trial() || given_up {
            self.stop(&id, "it was left over");
        } else if for_run {
            self.end_lease(&id, EndReason::Deleted, "its run ended with the server that started it");
        }
    }

    /// Poseidon's runners have no fingerprint. They count as current until an update changes their environment.
    ///
    /// After a switch back, Poseidon also makes runners for environments that we stored. They lack our further fields, so
    /// an idle one is replaced. A leased one stays, since no update has come after it.
    fn fingerprint_for_poseidon(&self, info: &RunnerInfo) -> String {
        let is_current = |pin: &Pin| {
            pin.revision == 0 || info.record.lease.is_some() && pin.since.is_none_or(|since| since < info.created_at)
        };
        let environment = info.id.environment().and_then(|environment| self.environment(environment));
        environment
            .filter(|environment| is_current(&environment.pin))
            .map(|environment| environment.fingerprint())
            .unwrap_or_default()
    }

    pub(super) fn inspected(&mut self, id: &RunnerId, outcome: Result<RunnerInfo, BackendError>) {
        let Some(began) = self.runner(id).and_then(Runner::end_inspection) else { return };
        self.poll_later(id);
        match outcome {
            Ok(info) => self.observe(info, began),
            Err(BackendError::Gone) => self.vanished(id),
            Err(_) => self.list_soon(),
        }
    }

    pub(super) fn poll_later(&mut self, id: &RunnerId) {
        if let Some(runner) = self.runners.get_mut(id) {
            runner.poll_later(self.now.instant, &mut self.rng);
        }
    }

    /// Takes in what a call that began at the step `began` saw of a runner that is known.
    pub(super) fn observe(&mut self, info: RunnerInfo, began: u64) {
        let (id, now) = (info.id.clone(), self.now);
        if let Phase::Ended(ending) = &info.phase {
            self.end(&id, ending.clone());
        }
        let Some(runner) = self.runner(&id) else { return };
        let was_held = runner.is_held();
        runner.observe(info, began, now);
        let held = runner.is_held();
        if held != was_held {
            self.actions.push(Action::SetHeld(id, held));
        }
    }
}
