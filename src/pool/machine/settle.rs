//! What a runner's facts call for.

use tokio::time::Instant;

use super::{
    Action, Machine, Notice, Timer,
    runner::{Change, Filed, LinkState, Runner, Slot},
};
use crate::{
    backend::{BackendError, Phase},
    model::{Ending, IdleBehavior, Purpose, RunnerId},
    pool::EndReason,
};

impl Machine {
    /// Does all that the runner's facts call for, and sets its timer for what they will.
    pub(super) fn settle(&mut self, id: &RunnerId) {
        let verdict_due = self.judge(id);
        let Some(mut runner) = self.runners.remove(id) else { return };
        let call_due = self.call(&mut runner);
        let wake = [verdict_due, call_due].into_iter().flatten().min();
        self.set_timer(Timer::Runner(id.clone()), std::mem::replace(&mut runner.wake, wake), wake);
        let filed = self.classify(&runner);
        self.refile(&mut runner, Some(filed));
        self.runners.insert(id.clone(), runner);
        self.touched_runners.remove(id);
    }

    /// Ends the lease, writes the record or stops the runner if it is time; or else says when it will be.
    pub(super) fn judge(&mut self, id: &RunnerId) -> Option<Instant> {
        let now = self.now.instant;
        let runner = self.runners.get(id).filter(|runner| !runner.stopping && !runner.creating)?;
        let lease_end = self.lease_end(runner);
        if let Some((_, fate, cause)) = lease_end.clone().filter(|(at, ..)| *at <= now) {
            self.end_lease(id, fate, cause);
        }
        let runner = self.runners.get_mut(id)?;
        // It may be about to be held, so nothing is decided yet.
        if runner.unsettled() {
            if runner.writing.is_none()
                && !runner.uncertain
                && let Some(change) = runner.changes.pop_front()
            {
                self.write(id, change);
            }
        } else if runner.lease().is_none() {
            return if runner.held() { self.judge_held(id) } else { self.judge_unleased(id) };
        }
        lease_end.map(|(at, ..)| at).filter(|at| *at > now)
    }

    fn judge_held(&mut self, id: &RunnerId) -> Option<Instant> {
        let runner = &self.runners[id];
        runner.info.record.lease.as_ref().filter(|_| !runner.ended())?;
        let due = runner.retry.pending(self.now.instant);
        if due.is_none() {
            self.write(id, Change::EndLease(None));
        }
        due
    }

    fn judge_unleased(&mut self, id: &RunnerId) -> Option<Instant> {
        let runner = &self.runners[id];
        let outdated = |group: &super::Group| {
            group.outdates(&runner.fingerprint) && (group.renewal.is_none() || runner.link != LinkState::Up)
        };
        let cause = match &runner.info.phase {
            Phase::Ended(ending) if runner.booting_since.is_some() => {
                let error = match ending {
                    Ending::NoRoom(reason) => BackendError::AtCapacity(reason.clone()),
                    // For a pool this is no rejection: the image may become pullable again.
                    _ if runner.trial.is_none() => {
                        BackendError::Unreachable(format!("a runner ended while booting: {ending}"))
                    }
                    _ => BackendError::Rejected(format!("the trial runner ended while booting: {ending}")),
                };
                self.boot_failed(id, error);
                return None;
            }
            Phase::Ended(_) => runner.cause.clone(),
            _ if runner.spent && runner.trial.is_none() => runner.cause.clone(),
            _ if runner.info.record.idle_behavior == IdleBehavior::Drain => "it was drained".into(),
            _ if self.group_of(runner).is_some_and(|group| group.environment.is_none()) => {
                "its environment is gone".into()
            }
            _ if self.group_of(runner).is_some_and(outdated) => "its environment was updated".into(),
            _ => return self.judge_silence(id),
        };
        self.stop(id, EndReason::Deleted, cause);
        None
    }

    fn judge_silence(&mut self, id: &RunnerId) -> Option<Instant> {
        let runner = self.runners.get(id).filter(|runner| runner.link != LinkState::Up)?;
        let patience = match (&runner.info.phase, &runner.trial) {
            (Phase::Queued(_), Some(trial)) => trial.patience,
            (Phase::Queued(_), None) => return None,
            (_, None) if self.sync.outage.is_some() => return None,
            _ => self.rules.boot_timeout,
        };
        let due = runner.silent_since + patience;
        if due > self.now.instant {
            return Some(due);
        }
        let reason = runner.reason().unwrap_or_else(|| "its agent is silent".into());
        let late =
            format!("a runner did not answer within {} s (TIDEPOOL_POOL_BOOT_TIMEOUT): {reason}", patience.as_secs());
        let error = match (&runner.info.phase, &self.sync.outage) {
            (_, Some(outage)) => BackendError::Unreachable(outage.clone()),
            (Phase::Queued(_), _) => BackendError::AtCapacity(format!("there is no room for a trial runner: {reason}")),
            _ if runner.trial.is_some() => BackendError::Rejected(late),
            _ => BackendError::Unreachable(late),
        };
        self.boot_failed(id, error);
        None
    }

    /// Starts the backend calls that the runner needs, or says when it will need one.
    fn call(&mut self, runner: &mut Runner) -> Option<Instant> {
        let now = self.now.instant;
        if runner.creating {
            return None;
        }
        if runner.stopping {
            let due = runner.retry.pending(now);
            if due.is_none() && !runner.destroying && runner.writing.is_none() {
                runner.destroying = true;
                self.actions.push(Action::Destroy(runner.id(), runner.info.record.finalized()));
            }
            return due;
        }
        let mut due = [None, None];
        if runner.info.phase == Phase::Running
            && runner.link == LinkState::Down
            && (runner.lease().is_some() || runner.held() || !runner.spent)
        {
            due[0] = runner.connect_retry.pending(now);
            if due[0].is_none() {
                runner.link = LinkState::Connecting;
                self.actions.push(Action::Connect(runner.id(), runner.trial.as_ref().map(|trial| trial.ticket)));
            }
        }
        // Hints can be lost, so a runner that is expected to change is also polled.
        let polled = runner.uncertain || matches!(runner.info.phase, Phase::Queued(_) | Phase::Starting(_));
        if runner.inspecting.is_none() && self.sync.outage.is_none() && (polled || runner.look_again) {
            due[1] = runner.poll.pending(now).filter(|_| !runner.look_again);
            if due[1].is_none() {
                runner.look_again = false;
                runner.inspecting = Some(self.step);
                self.actions.push(Action::Inspect(runner.id()));
            }
        }
        due.into_iter().flatten().min()
    }

    fn classify(&self, runner: &Runner) -> Filed {
        let outdated = self.group_of(runner).is_some_and(|group| group.outdates(&runner.fingerprint));
        let slot = if runner.stopping
            || runner.spent
            || runner.unsettled()
            || runner.info.record.idle_behavior != IdleBehavior::Run
        {
            Slot::Aside
        } else {
            match (runner.link == LinkState::Up, outdated || runner.info.retiring) {
                (true, false) => Slot::Ready,
                (true, true) => Slot::Outgoing,
                (false, _) if outdated => Slot::Aside,
                (false, _) => Slot::Warming,
            }
        };
        let claim = runner.claimant().map(|waiter| (Some(&waiter.claim.owner), waiter.claim.purpose));
        let holder = claim.or_else(|| runner.lease().map(|lease| (lease.owner.as_ref(), lease.purpose)));
        let charged_to = holder.and_then(|(owner, purpose)| owner.filter(|_| purpose == Purpose::Interactive)).cloned();
        Filed { slot, state: runner.state(), idle_behavior: self.idle_behavior(runner), charged_to }
    }

    /// Moves the runner between its pool's indexes, and reports what changed.
    pub(super) fn refile(&mut self, runner: &mut Runner, new: Option<Filed>) {
        let Some(environment) = runner.environment.filter(|_| runner.filed != new) else { return };
        let old = std::mem::replace(&mut runner.filed, new.clone());
        for (filed, change) in [(&old, -1), (&new, 1)] {
            let Some(filed) = filed else { continue };
            let group = self.group(environment);
            let count = group.counts.of(filed.state);
            *count = count.saturating_add_signed(change);
            if change > 0 {
                group.slot_mut(filed.slot).insert(runner.serial, runner.id());
            } else {
                group.slot_mut(filed.slot).remove(&runner.serial);
            }
            if let Some(owner) = &filed.charged_to {
                self.charge(owner, change);
            }
        }
        let shown = |filed: &Option<Filed>| filed.as_ref().map(|filed| (filed.state, filed.idle_behavior));
        if shown(&old) != shown(&new) {
            let (state, idle_behavior) = shown(&new).unzip();
            let idle_behavior = idle_behavior.unwrap_or(runner.info.record.idle_behavior);
            let (owner, cause) = (runner.owner.clone(), runner.cause.clone());
            self.report(Notice::Runner { id: runner.id(), environment, state, idle_behavior, owner, cause });
        }
    }
}
