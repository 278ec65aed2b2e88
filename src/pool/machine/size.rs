//! Bringing each pool to its size, from above and below.

use std::{collections::BTreeSet, ops::Bound, time::Duration};

use tokio::time::Instant;

use super::{
    group::Group,
    protocol::{Answer, Notice, RequestId},
    runner::Slot,
    state::{FirstFill, Machine, Timer},
};
use crate::{backend::BackendError, model::EnvironmentId};

const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);
/// Room can come free at any moment, so it is looked for more often.
const MAX_NO_ROOM_DELAY: Duration = Duration::from_secs(3);
/// How long after the recovery the statistics wait for empty pools to fill.
const FIRST_FILL_TIMEOUT: Duration = Duration::from_secs(3);
/// After so many rejections in a row, only a claim or an update makes the pool try again.
const MAX_REJECTIONS: u32 = 3;
/// A pool's runners that boot at once, for each create that may be under way.
const BOOTS_FOR_EACH_CREATE: usize = 8;

impl Machine {
    /// Takes one step toward the pool's size. A step touches the pool, so this is called again.
    pub(super) fn balance(&mut self, id: EnvironmentId) {
        self.short_for_claims.remove(&id);
        self.short_for_refill.remove(&id);
        self.starved.remove(&id);
        let Some(group) = self.groups.get_mut(&id) else { return };
        let target = group
            .environment
            .as_ref()
            .map(|environment| group.demand.target(&environment.spec, self.now, self.rules.pool.quiet_time));
        let (target, target_changes) = target.unwrap_or_default();
        group.target = target as usize;
        if self.serve_claim(id) || self.expire_claim(id) || self.stop_surplus(id) {
            return;
        }
        if self.renewal_is_over(id) {
            return self.finish_renewal(id);
        }

        let group = &self.groups[&id];
        let short = group.supply() < group.wanted();
        let backoff_ends = group.retry.pending(self.now.instant);
        let refill_delay_ends = group.refill_delayed_until(self.now.instant);
        let paused_until = backoff_ends.or(refill_delay_ends).filter(|_| short);
        let obstacle = self.obstacle(group).is_some();
        if short && (obstacle || group.out_of_room()) {
            self.starved.insert(id);
        }
        if short
            && !obstacle
            && paused_until.is_none()
            && group.count(Slot::Warming) < self.rules.creates_at_once * BOOTS_FOR_EACH_CREATE
        {
            if group.queue.len() > group.supply() {
                self.short_for_claims.insert(id);
            } else {
                self.short_for_refill.insert(id);
            }
        }
        let renewal_ends = group.renewal.as_ref().map(|renewal| renewal.deadline);
        let claim_ends = group.queue.next_deadline().map(|(deadline, _)| deadline);
        let timer = [target_changes, paused_until, renewal_ends, claim_ends].into_iter().flatten().min();
        self.set_timer(Timer::Group(id), group.timer, timer);
        self.groups.entry(id).and_modify(|group| group.timer = timer);
        if let Some(status) = self.status(id) {
            self.report(Notice::Status(id, Some(status)));
        }
    }

    /// Stops one runner that is not needed. Returns whether there was one.
    fn stop_surplus(&mut self, id: EnvironmentId) -> bool {
        let group = &self.groups[&id];
        let newest = |slot| group.slot(slot).values().next_back();
        let (surplus, cause) = if self.listings.outage.is_some() {
            return false;
        } else if group.supply() > group.wanted() {
            (newest(Slot::Warming).or(newest(Slot::Ready)), "its pool has more runners than it needs")
        } else if group.renewal.is_none() && group.count(Slot::Ready) + group.count(Slot::Outgoing) > group.wanted() {
            (group.slot(Slot::Outgoing).values().next(), "it was replaced before its time ran out")
        } else {
            return false;
        };
        let Some(runner) = surplus.cloned() else { return false };
        self.stop(&runner, cause);
        true
    }

    /// What keeps the pool from making runners, other than a back-off.
    pub(super) fn obstacle(&self, group: &Group) -> Option<String> {
        let own_cap = group.environment.as_ref().and_then(|environment| environment.spec.max_runners);
        let cap = &self.rules.max_runners;
        if self.closed {
            Some("the server is stopping".into())
        } else if let Some(reason) = self.listings.outage.as_ref().or(self.unhealthy.as_ref()) {
            Some(reason.clone())
        } else if let Some(max) = own_cap.filter(|max| group.counts.total() >= *max) {
            Some(format!("the environment is at its maxRunners of {max}"))
        } else if self.runners.len() >= cap.learners as usize {
            Some(format!("the server's runners are at their limit: {cap}"))
        } else if let Some((BackendError::Rejected(cause), _)) = &group.failure
            && group.retry.failures() >= MAX_REJECTIONS
            && group.queue.len() == 0
        {
            Some(format!("the backend rejects its runners, so only a claim or an update tries again: {cause}"))
        } else {
            None
        }
    }

    /// Asks for one runner: for updates, then for waiting claims before refills, and for the pools in turn.
    /// Returns whether there may be more to do.
    pub(super) fn launch(&mut self) -> bool {
        if self.creating >= self.rules.creates_at_once {
            return false;
        }
        if let Some(trial) = self.trials.pop_front() {
            self.create(trial.plan.environment.clone(), Some(trial), "it tries out an update");
            return true;
        }
        let (id, cause) = if let Some(id) = next_in_turn(&self.short_for_claims, self.last_served) {
            (id, "a claim waits for it")
        } else if let Some(id) = next_in_turn(&self.short_for_refill, self.last_served) {
            (id, "its pool is short")
        } else {
            return false;
        };
        self.touched_groups.insert(id);
        // Another pool may have taken the last room since this one was balanced.
        let unblocked = self.groups.get(&id).filter(|group| self.obstacle(group).is_none());
        if let Some(environment) = unblocked.and_then(|group| group.environment.clone()) {
            self.last_served = id;
            // While boots fail, one runner at a time finds out whether they still do.
            if let Some(group) = self.groups.get_mut(&id).filter(|group| group.failure.is_some()) {
                group.retry.wait(self.now.instant, max_retry_delay(group), &mut self.rng);
            }
            self.create(environment, None, cause);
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
        group.retry.fail(now, max_retry_delay(group), &mut self.rng);
        self.report(Notice::BootFailed(id, cause));
    }

    /// Wakes the pools that had no room, since a runner is gone. A runner that never had a place in
    /// the backend frees none there, and must not end the back-off that its own failure began.
    pub(super) fn make_room(&mut self, in_backend: bool) {
        for id in std::mem::take(&mut self.starved) {
            if let Some(group) = self.groups.get_mut(&id).filter(|group| in_backend && group.out_of_room()) {
                group.retry.skip_delay();
            }
            self.touched_groups.insert(id);
        }
    }

    /// Starts the time in which the pools first fill, if this is the first listing.
    pub(super) fn begin_first_fill(&mut self) {
        if matches!(self.first_fill, FirstFill::NotBegun) {
            let deadline = self.now.instant + FIRST_FILL_TIMEOUT;
            self.first_fill = FirstFill::UnderWay { deadline, waiting: Vec::new() };
            self.set_timer(Timer::FirstFill, None, Some(deadline));
        }
    }

    pub(super) fn await_first_fill(&mut self, request: RequestId) {
        match &mut self.first_fill {
            FirstFill::UnderWay { waiting, .. } => waiting.push(request),
            FirstFill::NotBegun | FirstFill::Over => self.answer(request, Ok(Answer::Done)),
        }
    }

    /// Ends the first fill once no pool is short merely because its runners still boot, or at its deadline.
    pub(super) fn check_first_fill(&mut self) {
        let FirstFill::UnderWay { deadline, waiting } = &mut self.first_fill else { return };
        let filling = |group: &Group| {
            group.available() < group.target && group.count(Slot::Warming) > 0 && group.failure.is_none()
        };
        if self.now.instant < *deadline && self.groups.values().any(filling) {
            return;
        }
        for request in std::mem::take(waiting) {
            self.answer(request, Ok(Answer::Done));
        }
        self.first_fill = FirstFill::Over;
    }
}

/// The first of `pools` after `last`, starting again from the lowest id.
fn next_in_turn(pools: &BTreeSet<EnvironmentId>, last: EnvironmentId) -> Option<EnvironmentId> {
    pools.range((Bound::Excluded(last), Bound::Unbounded)).next().or(pools.first()).copied()
}

fn max_retry_delay(group: &Group) -> Duration {
    if group.out_of_room() { MAX_NO_ROOM_DELAY } else { MAX_RETRY_DELAY }
}
