//! Claims: queueing them, and giving them runners.

use super::{
    protocol::{ClaimOutcome, Notice, RequestId},
    queue::Waiter,
    runner::{Change, Slot},
    state::Machine,
};
use crate::{
    model::{EnvironmentId, Purpose},
    pool::types::{Claim, PoolError},
};

impl Machine {
    pub(super) fn claim(&mut self, request: RequestId, claim: Claim) -> Result<(), PoolError> {
        if self.closed {
            return Err(PoolError::stopping());
        }
        let environment = self.environment(claim.environment).ok_or(PoolError::UnknownEnvironment)?;
        let owned = self.owned.get(&claim.owner).copied().unwrap_or(0);
        if let Some(max) = claim.max_owned.filter(|max| claim.purpose == Purpose::Interactive && owned >= *max) {
            return Err(PoolError::TooMany(format!("this token may have {max} runners at once (its maxRunners)")));
        }
        let pool = &self.rules.pool;
        let available =
            self.groups.get(&claim.environment).is_some_and(|group| group.count(Slot::Ready) > group.queue.len());
        if self.waiting_claims >= pool.waiting_claims.as_usize() && !available {
            return Err(PoolError::Overloaded(format!(
                "the claims that wait are at their limit of {}",
                pool.waiting_claims
            )));
        }
        let timeout = self.rules.claim_timeout(&environment.spec);
        let (now, quiet_time) = (self.now.instant, pool.quiet_time);
        self.group(claim.environment).demand.claimed(&environment.spec, now, quiet_time);
        self.enqueue(Waiter { request, claim, since: now, deadline: now + timeout, withdrawn: false });
        Ok(())
    }

    /// Queues a claim. One whose runner failed comes back here, and keeps its place.
    pub(super) fn enqueue(&mut self, waiter: Waiter) {
        self.waiting_claims += 1;
        if waiter.claim.purpose == Purpose::Interactive {
            self.count_owned(&waiter.claim.owner, 1);
        }
        self.group(waiter.claim.environment).queue.insert(waiter);
    }

    fn dequeue(&mut self, id: EnvironmentId, request: RequestId) -> Option<Waiter> {
        self.groups.get(&id)?;
        let waiter = self.group(id).queue.remove(request)?;
        self.waiting_claims -= 1;
        if waiter.claim.purpose == Purpose::Interactive {
            self.count_owned(&waiter.claim.owner, -1);
        }
        Some(waiter)
    }

    pub(super) fn withdraw(&mut self, id: EnvironmentId, request: RequestId) {
        if let Some(waiter) = self.dequeue(id, request) {
            self.refuse(&waiter, ClaimOutcome::Withdrawn, PoolError::RunnerGone);
        } else if let Some(runner) = self.recording.get(&request).and_then(|id| self.runners.get_mut(id)) {
            runner.withdraw_claimant();
        }
    }

    pub(super) fn refuse(&mut self, waiter: &Waiter, outcome: ClaimOutcome, error: PoolError) {
        self.report_claim(waiter, outcome);
        self.answer(waiter.request, Err(error));
    }

    pub(super) fn report_claim(&mut self, waiter: &Waiter, outcome: ClaimOutcome) {
        let waited = self.now.instant - waiter.since;
        self.report(Notice::ClaimEnded { environment: waiter.claim.environment, outcome, waited });
    }

    /// Refuses one claim that can wait no longer. Returns whether there was one.
    pub(super) fn expire_claim(&mut self, id: EnvironmentId) -> bool {
        let group = &self.groups[&id];
        let Some((deadline, request)) = group.queue.next_deadline() else { return false };
        let error = if self.closed {
            PoolError::stopping()
        } else if group.environment.is_none() {
            PoolError::UnknownEnvironment
        } else if deadline > self.now.instant {
            return false;
        } else if let Some(outage) = &self.listings.outage {
            PoolError::Unreachable(outage.clone())
        } else {
            let reason = self.shortage(group).unwrap_or_else(|| "runners are claimed faster than they boot".into());
            PoolError::Overloaded(format!(
                "no runner became free within the claim's time (claimTimeout, TIDEPOOL_POOL_CLAIM_TIMEOUT): {reason}"
            ))
        };
        if let Some(waiter) = self.dequeue(id, request) {
            self.refuse(&waiter, ClaimOutcome::Refused, error);
        }
        true
    }

    /// Starts recording a lease for the first claim. Returns whether there was a runner for it.
    pub(super) fn serve_claim(&mut self, id: EnvironmentId) -> bool {
        let group = &self.groups[&id];
        // No lease is written during an outage, since each attempt would cost a runner.
        let (Some(first), Some(current), None) = (group.queue.first(), &group.environment, &self.listings.outage)
        else {
            return false;
        };
        // A graded run leaves this many runners to learners.
        let reserve = match first.claim.purpose {
            Purpose::Interactive => 0,
            // With no room for another runner and no lease that will end, waiting would be for ever.
            Purpose::Run
                if group.counts.leased == 0
                    && (group.out_of_room() || self.obstacle(group).is_some())
                    && !self.recording.values().any(|runner| runner.environment() == Some(id)) =>
            {
                0
            }
            Purpose::Run => group.target.min(group.supply()).div_ceil(2),
        };
        if self.closed || group.count(Slot::Ready) + group.count(Slot::Outgoing) <= reserve {
            return false;
        }
        let Some(runner) = group.slot(Slot::Ready).values().chain(group.slot(Slot::Outgoing).values()).next().cloned()
        else {
            return false;
        };
        let former = group.renewal.as_ref().filter(|_| group.outdates(self.runners[&runner].fingerprint()));
        let environment = former.map_or(current, |renewal| &renewal.former).clone();
        let refill_from =
            (group.count(Slot::Ready) >= group.target).then(|| self.now.instant + self.rules.refill_delay);
        if let Some(waiter) = self.dequeue(id, first.request) {
            self.group(id).refill_from = refill_from;
            self.write(&runner, Change::Lease(waiter, environment));
        }
        true
    }

    /// Refuses waiting and further claims and trials.
    pub(super) fn stop_claims(&mut self) {
        self.closed = true;
        // A trial runner made from now on could outlive the server.
        for trial in std::mem::take(&mut self.trials) {
            self.answer(trial.request, Err(PoolError::stopping()));
        }
        self.touched_groups.extend(self.groups.keys());
    }
}
