//! What a runner's facts call for.

use tokio::time::Instant;

use super::{
    group::Group,
    protocol::Notice,
    runner::{Change, Runner, Slot, Tally},
    state::{Machine, Timer},
};
use crate::{
    backend::{BackendError, Phase},
    model::{Ending, IdleBehavior, Purpose, RunnerId},
};

impl Machine {
    /// Does all that the runner's facts call for now, and sets its timer for what they will call for.
    pub(super) fn settle(&mut self, id: &RunnerId) {
        let next_decision = self.decide(id);
        let Some(mut runner) = self.runners.remove(id) else { return };
        let reachable = self.listings.outage.is_none();
        let next_call = runner.start_calls(self.step, self.now.instant, reachable, &mut self.actions);
        let timer = next_decision.into_iter().chain(next_call).min();
        self.set_timer(Timer::Runner(id.clone()), runner.replace_timer(timer), timer);
        let tally = self.tally(&runner);
        self.recount(&mut runner, Some(tally));
        self.runners.insert(id.clone(), runner);
        self.touched_runners.remove(id);
    }

    /// Ends the lease, writes the record or stops the runner if it is time. Returns when it next will be.
    fn decide(&mut self, id: &RunnerId) -> Option<Instant> {
        let runner = self.runners.get(id).filter(|runner| !runner.is_stopping() && !runner.is_creating())?;
        let mut lease_end = self.lease_end(runner);
        if let Some(end) = lease_end.take_if(|end| end.at <= self.now.instant) {
            self.end_lease(id, end.reason, end.cause);
        }
        if self.runners.get(id)?.awaits_save() {
            return None;
        }
        while let Some(change) = self.runners.get_mut(id)?.next_change() {
            self.write(id, change);
        }
        let runner = self.runners.get(id)?;
        // An unsettled runner is not stopped, since it may be about to be held.
        if runner.is_unsettled() || runner.lease().is_some() {
            lease_end.map(|end| end.at)
        } else if runner.is_held() {
            self.decide_held(id)
        } else {
            self.decide_unleased(id)
        }
    }

    /// Removes an ended lease from a held runner's record.
    fn decide_held(&mut self, id: &RunnerId) -> Option<Instant> {
        let runner = &self.runners[id];
        if runner.info().record.lease.is_none() || runner.has_ended() {
            return None;
        }
        let delay = runner.write_delay(self.now.instant);
        if delay.is_none() {
            self.write(id, Change::EndLease(None));
        }
        delay
    }

    /// Stops a runner that has no lease and no hold, unless it is or may become idle.
    fn decide_unleased(&mut self, id: &RunnerId) -> Option<Instant> {
        let runner = &self.runners[id];
        let is_trial = runner.trial().is_some();
        // During a renewal, outdated runners that are linked go on serving.
        let outdated =
            |group: &Group| group.outdates(runner.fingerprint()) && (group.renewal.is_none() || !runner.is_linked());
        let cause = match &runner.info().phase {
            Phase::Ended(ending) if is_trial || runner.booting_since().is_some() => {
                let error = match ending {
                    Ending::NoRoom(reason) => BackendError::AtCapacity(reason.clone()),
                    _ if is_trial => BackendError::Rejected(format!("the trial runner ended while booting: {ending}")),
                    // For a pool this is no rejection: the image may become pullable again.
                    _ => BackendError::Unreachable(format!("a runner ended while booting: {ending}")),
                };
                self.boot_failed(id, error);
                return None;
            }
            Phase::Ended(_) => runner.cause().to_owned(),
            _ if runner.is_used() && !is_trial => runner.cause().to_owned(),
            _ if runner.info().record.idle_behavior == IdleBehavior::Drain => "it was drained".into(),
            _ if self.group_of(runner).is_some_and(|group| group.environment.is_none()) => {
                "its environment is gone".into()
            }
            _ if self.group_of(runner).is_some_and(outdated) => "its environment was updated".into(),
            _ => return self.decide_silent(id),
        };
        self.stop(id, &cause);
        None
    }

    /// Stops a runner whose agent has not answered in time.
    fn decide_silent(&mut self, id: &RunnerId) -> Option<Instant> {
        let runner = self.runners.get(id).filter(|runner| !runner.is_linked())?;
        let timeout = match (&runner.info().phase, runner.trial()) {
            (Phase::Queued(_), Some(trial)) => trial.plan.queue_timeout,
            (Phase::Queued(_), None) => return None,
            (_, None) if self.listings.outage.is_some() => return None,
            _ => self.rules.boot_timeout,
        };
        let due = runner.silent_since() + timeout;
        if due > self.now.instant {
            return Some(due);
        }
        let reason = runner.reason().unwrap_or_else(|| "its agent is silent".into());
        let late =
            format!("a runner did not answer within {} s (TIDEPOOL_POOL_BOOT_TIMEOUT): {reason}", timeout.as_secs());
        let error = match (&runner.info().phase, &self.listings.outage) {
            (_, Some(outage)) => BackendError::Unreachable(outage.clone()),
            (Phase::Queued(_), _) => BackendError::AtCapacity(format!("there is no room for a trial runner: {reason}")),
            _ if runner.trial().is_some() => BackendError::Rejected(late),
            _ => BackendError::Unreachable(late),
        };
        self.boot_failed(id, error);
        None
    }

    fn tally(&self, runner: &Runner) -> Tally {
        let outdated = self.group_of(runner).is_some_and(|group| group.outdates(runner.fingerprint()));
        let slot = runner.slot(outdated);
        let counted_for = match (runner.claimant(), runner.lease()) {
            (Some(waiter), _) if waiter.claim.purpose == Purpose::Interactive => Some(waiter.claim.owner.clone()),
            (None, Some(lease)) if lease.purpose == Purpose::Interactive => lease.owner.clone(),
            _ => None,
        };
        let recovering = slot == Slot::Warming && runner.is_recovering();
        Tally { slot, state: runner.state(), idle_behavior: self.idle_behavior(runner), recovering, counted_for }
    }

    /// Moves the runner between its pool's indexes, and reports what changed. `None` removes it.
    pub(super) fn recount(&mut self, runner: &mut Runner, new: Option<Tally>) {
        let Some(environment) = runner.environment() else { return };
        let old = runner.replace_tally(new.clone());
        if old == new {
            return;
        }
        if let Some(old) = &old {
            let group = self.group(environment);
            *group.counts.of(old.state) -= 1;
            group.recovering -= usize::from(old.recovering);
            group.slot_mut(old.slot).remove(&runner.serial());
            if let Some(owner) = &old.counted_for {
                self.count_owned(owner, -1);
            }
        }
        if let Some(new) = &new {
            let group = self.group(environment);
            *group.counts.of(new.state) += 1;
            group.recovering += usize::from(new.recovering);
            group.slot_mut(new.slot).insert(runner.serial(), runner.id());
            if let Some(owner) = &new.counted_for {
                self.count_owned(owner, 1);
            }
        }
        let shown = |tally: &Option<Tally>| tally.as_ref().map(|tally| (tally.state, tally.idle_behavior));
        if shown(&old) != shown(&new) {
            let (state, idle_behavior) = shown(&new).unzip();
            let idle_behavior = idle_behavior.unwrap_or(runner.info().record.idle_behavior);
            let (owner, cause) = (runner.owner().cloned(), runner.cause().to_owned());
            self.report(Notice::Runner { id: runner.id(), environment, state, idle_behavior, owner, cause });
        }
    }
}
