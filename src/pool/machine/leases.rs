//! Leases: the requests in them, and their ends.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    protocol::{Answer, RequestId},
    runner::{Change, Runner, StopCondition},
    state::{Machine, WaitFor},
};
use crate::{
    model::{IdleBehavior, Purpose, RunnerId},
    pool::types::{Access, AccessKind, EndReason, PoolError},
};

const DRAINED: &str = "its lease was drained";

/// When and why a lease ends, unless it is used before then.
pub struct LeaseEnd {
    pub at: Instant,
    pub reason: EndReason,
    pub cause: &'static str,
}

impl Machine {
    /// Lets a request into a runner, and resets the lease's inactivity timer.
    pub(super) fn enter(
        &mut self,
        request: RequestId,
        id: &RunnerId,
        access: &Access,
        kind: AccessKind,
    ) -> Result<(), PoolError> {
        let runner = self.runners.get(id).ok_or(PoolError::RunnerGone)?;
        runner.admits(access)?;
        let environment = runner.environment().ok_or(PoolError::RunnerGone)?;
        if !runner.info().record.used && runner.lease().is_none() {
            return self.queue_change(id, Change::Inspect(request, kind));
        }
        let is_quiet = runner.activity().quiet_since().is_some();
        if kind == AccessKind::Reset && is_quiet && self.draining(runner) && self.listings.outage.is_none() {
            self.end_lease(id, EndReason::Deleted, DRAINED);
            return Err(PoolError::RunnerGone);
        }
        let limit = self.rules.executions;
        if kind == AccessKind::Execution && u64::from(runner.activity().executions()) >= limit.max {
            return Err(PoolError::TooMany(format!(
                "the executions in this runner, waiting or running, are at their limit of {limit}"
            )));
        }
        let (now, quiet_time) = (self.now, self.rules.pool.drain_quiet_time);
        if kind != AccessKind::Passive {
            self.runner(id).ok_or(PoolError::RunnerGone)?.activity_mut().enter(kind, now, quiet_time);
        }
        self.answer(request, Ok(Answer::Entered(id.clone(), environment, kind)));
        Ok(())
    }

    pub(super) fn touched(&mut self, id: &RunnerId) {
        let now = self.now;
        if let Some(runner) = self.runner(id) {
            runner.activity_mut().touch(now);
        }
    }

    pub(super) fn left(&mut self, id: &RunnerId, kind: AccessKind) {
        let now = self.now.instant;
        if let Some(runner) = self.runner(id) {
            runner.activity_mut().leave(kind, now);
        }
    }

    /// Ends a lease or, with `Access::Inspect`, destroys any runner.
    pub(super) fn release(&mut self, request: RequestId, id: &RunnerId, access: &Access) -> Result<(), PoolError> {
        let runner = self.runners.get(id).filter(|_| !id.is_trial()).ok_or(PoolError::RunnerGone)?;
        if *access == Access::Inspect {
            self.stop_with(id, StopCondition::Always, EndReason::Deleted, "an admin deleted it");
            self.answer_after(request, std::slice::from_ref(id), Ok(Answer::Done), WaitFor::Removal);
            return Ok(());
        }
        runner.admits(access)?;
        self.end_lease(id, EndReason::Deleted, "its client released it");
        // The answer waits only for the record, which is much quicker than destroying, and as lasting.
        // A workspace is saved before that.
        if self.queue_change(id, Change::EndLease(Some(request))).is_err() {
            self.answer(request, Ok(Answer::Done));
        }
        Ok(())
    }

    pub(super) fn saved(&mut self, id: &RunnerId) {
        if let Some(runner) = self.runner(id) {
            runner.saved();
        }
    }

    pub(super) fn unclaimed(&mut self, id: &RunnerId) {
        self.end_lease(id, EndReason::Deleted, "its claimant hung up");
    }

    /// Ends the lease and cuts off its requests. `settle` then destroys the runner, unless it is held.
    pub(super) fn end_lease(&mut self, id: &RunnerId, reason: EndReason, cause: &str) {
        if let Some(runner) = self.runner(id).filter(|runner| !runner.is_stopping()) {
            runner.end_lease(cause);
            let timed_out = reason == EndReason::TimedOut;
            let reason = if runner.is_held() { EndReason::Held { timed_out } } else { reason };
            self.evict(id, reason);
        }
    }

    /// Whether an admin or an update wants the runner gone as soon as that harms nobody.
    pub(super) fn draining(&self, runner: &Runner) -> bool {
        match runner.info().record.idle_behavior {
            IdleBehavior::Hold => false,
            IdleBehavior::Drain => true,
            IdleBehavior::Run => self.is_drained_by_update(runner),
        }
    }

    /// Whether an update drains the runner's lease, or would without a hold.
    pub(super) fn is_drained_by_update(&self, runner: &Runner) -> bool {
        runner.lease().is_some() && self.group_of(runner).is_some_and(|group| group.drains(runner.fingerprint()))
    }

    /// The first of the ends that the runner's lease is heading for. No lease ends during an outage.
    pub(super) fn lease_end(&self, runner: &Runner) -> Option<LeaseEnd> {
        let lease = runner.lease().filter(|_| self.listings.outage.is_none())?;
        let inactive = lease.inactivity_timeout().map(|timeout| LeaseEnd {
            at: self.timeouts_from.max(runner.activity().last().instant + timeout),
            reason: EndReason::TimedOut,
            cause: "its lease was inactive for too long",
        });
        let max_lease_time = self.group_of(runner).and_then(|group| group.environment.as_ref()?.spec.max_lease_time);
        // A graded run is bounded by its own time limits.
        let too_old = max_lease_time.filter(|_| lease.purpose == Purpose::Interactive).map(|seconds| LeaseEnd {
            at: runner.lease_reaches(Duration::from_secs(seconds.into())),
            reason: EndReason::TimedOut,
            cause: "its lease reached the environment's maxLeaseTime",
        });
        let drained = self.drain_end(runner).map(|at| LeaseEnd { at, reason: EndReason::Deleted, cause: DRAINED });
        [inactive, too_old, drained].into_iter().flatten().min_by_key(|end| end.at)
    }

    /// When a draining lease ends, if nothing runs in it.
    ///
    /// An update ends it at once, so that the next command gets the new limits. Only within a click
    /// does the client get the quiet time, for its next command or to fetch what the last one wrote.
    /// An admin's drain is in no hurry, and always gives that time.
    fn drain_end(&self, runner: &Runner) -> Option<Instant> {
        let quiet_since = runner.activity().quiet_since().filter(|_| self.draining(runner))?;
        let by_admin = runner.info().record.idle_behavior == IdleBehavior::Drain;
        if by_admin || runner.activity().in_click() {
            Some(quiet_since + self.rules.pool.drain_quiet_time)
        } else {
            Some(quiet_since)
        }
    }
}
