//! Bringing each pool to its size, from above and below.

use std::time::Duration;

use tokio::time::Instant;

use super::{Machine, Notice, Timer, group::Group, runner::Slot};
use crate::{backend::BackendError, model::EnvironmentId, pool::EndReason};

const RETRY_CAP: Duration = Duration::from_secs(30);
/// Room can come free at any moment, so it is looked for more often.
const NO_ROOM_CAP: Duration = Duration::from_secs(3);
/// After so many rejections in a row, only a claim or an update makes the pool try again.
const REJECTIONS: u32 = 3;
/// A pool's runners that boot at once, for each create that may be under way.
const BOOTS_FOR_EACH_CREATE: usize = 8;

const FOR_CLAIM: usize = 0;
const FOR_REFILL: usize = 1;

impl Machine {
    /// Takes one step toward the pool's size. A step touches the pool, so this is called again.
    pub(super) fn balance(&mut self, id: EnvironmentId) {
        for set in self.wanting.iter_mut().chain([&mut self.starved]) {
            set.remove(&id);
        }
        let Some(group) = self.groups.get_mut(&id) else { return };
        let target = group
            .environment
            .as_ref()
            .map(|environment| group.demand.target(&environment.spec, self.now, self.rules.pool.quiet_time));
        let (target, target_changes) = target.unwrap_or_default();
        group.target = target as usize;
        if self.serve_claim(id) || self.expire_claim(id) || self.shed(id) {
            return;
        }
        if self.renewal_is_over(id) {
            return self.finish_renewal(id);
        }

        let group = &self.groups[&id];
        let short = group.supply() < group.wanted();
        let paused_until = group.retry.pending(self.now.instant).filter(|_| short);
        let obstacle = self.obstacle(group).is_some();
        if short && (obstacle || group.out_of_room()) {
            self.starved.insert(id);
        }
        if short
            && !obstacle
            && paused_until.is_none()
            && group.count(Slot::Warming) < self.rules.creates_at_once * BOOTS_FOR_EACH_CREATE
        {
            self.wanting[if group.queue.len() > group.supply() { FOR_CLAIM } else { FOR_REFILL }].insert(id);
        }
        let renewal_ends = group.renewal.as_ref().map(|renewal| renewal.deadline);
        let claim_ends = group.queue.next_deadline().map(|(deadline, _)| deadline);
        let wake = [target_changes, paused_until, renewal_ends, claim_ends].into_iter().flatten().min();
        self.set_timer(Timer::Group(id), group.wake, wake);
        self.groups.entry(id).and_modify(|group| group.wake = wake);
        if let Some(status) = self.status(id) {
            self.report(Notice::Status(id, Some(status)));
        }
    }

    /// Stops one runner that is not needed. Returns whether there was one.
    fn shed(&mut self, id: EnvironmentId) -> bool {
        let group = &self.groups[&id];
        let newest = |slot| group.slot(slot).values().next_back();
        let (surplus, cause) = if self.sync.outage.is_some() {
            return false;
        } else if group.supply() > group.wanted() {
            (newest(Slot::Warming).or(newest(Slot::Ready)), "its pool has more runners than it needs")
        } else if group.renewal.is_none() && group.count(Slot::Ready) + group.count(Slot::Outgoing) > group.wanted() {
            (group.slot(Slot::Outgoing).values().next(), "it was replaced before its time ran out")
        } else {
            return false;
        };
        surplus.cloned().inspect(|runner| self.stop(runner, EndReason::Deleted, cause.into())).is_some()
    }

    /// What keeps the pool from making runners, other than a back-off.
    pub(super) fn obstacle(&self, group: &Group) -> Option<String> {
        let own_cap = group.environment.as_ref().and_then(|environment| environment.spec.max_runners);
        let cap = self.rules.pool.max_runners;
        if self.closed {
            Some("the server is stopping".into())
        } else if let Some(reason) = self.sync.outage.as_ref().or(self.unhealthy.as_ref()) {
            Some(reason.clone())
        } else if let Some(max) = own_cap.filter(|max| group.counts.total() >= *max) {
            Some(format!("the environment is at its maxRunners of {max}"))
        } else if self.runners.len() >= cap.as_usize() {
            Some(format!("the server's runners are at their limit of {cap}"))
        } else if let Some((BackendError::Rejected(cause), _)) = &group.failure
            && group.retry.failures >= REJECTIONS
            && group.queue.len() == 0
        {
            Some(format!("the backend rejects its runners, so only a claim or an update tries again: {cause}"))
        } else {
            None
        }
    }

    /// Asks for one runner: for updates, then for waiting claims before refills, and for the pools in turn.
    pub(super) fn launch(&mut self) -> bool {
        if self.creating >= self.rules.creates_at_once {
            return false;
        }
        if let Some((environment, trial)) = self.trials.pop_front() {
            self.create(environment, Some(trial), "it proves an update");
            return true;
        }
        let next = |kind: usize| {
            let after = (std::ops::Bound::Excluded(self.last_served), std::ops::Bound::Unbounded);
            Some((kind, *self.wanting[kind].range(after).chain(&self.wanting[kind]).next()?))
        };
        let Some((kind, id)) = next(FOR_CLAIM).or_else(|| next(FOR_REFILL)) else { return false };
        self.touched_groups.insert(id);
        // Another pool may have taken the last room since this one was balanced.
        let unblocked = self.groups.get(&id).filter(|group| self.obstacle(group).is_none());
        if let Some(environment) = unblocked.and_then(|group| group.environment.clone()) {
            self.last_served = id;
            // While it fails, one runner at a time finds out whether it still does.
            if let Some(group) = self.groups.get_mut(&id).filter(|group| group.failure.is_some()) {
                group.retry.wait(self.now.instant, retry_cap(group), &mut self.rng);
            }
            self.create(
                environment,
                None,
                if kind == FOR_CLAIM { "a claim waits for it" } else { "its pool is short" },
            );
        }
        true
    }

    pub(super) fn booted(&mut self, id: EnvironmentId, took: Duration) {
        let group = self.group(id);
        group.demand.booted(took);
        group.forget_failures();
        self.report(Notice::Booted(id, took));
    }

    /// Counts the failure of a runner that was asked for at `asked`.
    pub(super) fn count_failure(&mut self, id: EnvironmentId, asked: Instant, error: BackendError) {
        let now = self.now.instant;
        self.touched_groups.insert(id);
        // Runners that were asked for together and fail together are one failure.
        let Some(group) =
            self.groups.get_mut(&id).filter(|group| group.failure.as_ref().is_none_or(|(_, at)| *at <= asked))
        else {
            return;
        };
        let cause = error.to_string();
        group.failure = Some((error, now));
        group.retry.fail(now, retry_cap(group), &mut self.rng);
        self.report(Notice::BootFailed(id, cause));
    }

    /// A runner is gone, so pools that had no room may have some. One that never had a place in the
    /// backend frees none there, and must not end the back-off that its own failure began.
    pub(super) fn make_room(&mut self, in_backend: bool) {
        for id in std::mem::take(&mut self.starved) {
            if let Some(group) = self.groups.get_mut(&id).filter(|group| in_backend && group.out_of_room()) {
                group.retry.hurry();
            }
            self.touched_groups.insert(id);
        }
    }
}

fn retry_cap(group: &Group) -> Duration {
    if group.out_of_room() { NO_ROOM_CAP } else { RETRY_CAP }
}
