//! Leases: visits to them, and their ends.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    Answer, Machine, Ticket,
    runner::{Change, Runner},
};
use crate::{
    model::{IdleBehavior, RunnerId},
    pool::{Access, AccessKind, EndReason, PoolError},
};

const DRAINED: &str = "its lease was drained";

impl Machine {
    pub(super) fn enter(
        &mut self,
        ticket: Ticket,
        id: &RunnerId,
        access: &Access,
        errand: AccessKind,
    ) -> Result<(), PoolError> {
        let runner = self.runners.get(id).ok_or(PoolError::RunnerGone)?;
        runner.admits(access)?;
        let environment = runner.environment.ok_or(PoolError::RunnerGone)?;
        if !runner.info.record.used && runner.lease().is_none() {
            return self.queue_change(id, Change::Inspect(ticket, errand));
        }
        if errand == AccessKind::Reset && runner.visits == 0 && self.draining(runner) && self.sync.outage.is_none() {
            self.end_lease(id, EndReason::Deleted, DRAINED);
            return Err(PoolError::RunnerGone);
        }
        let limit = self.rules.executions;
        if errand == AccessKind::Execution && u64::from(runner.executions) >= limit.max {
            return Err(PoolError::TooMany(format!(
                "the executions in this runner, waiting or running, are at their limit of {limit}"
            )));
        }
        let now = self.now;
        let runner = self.runner(id).ok_or(PoolError::RunnerGone)?;
        runner.visits += 1;
        runner.executions += u32::from(errand == AccessKind::Execution);
        runner.last_activity = now;
        self.answer(ticket, Ok(Answer::Entered(id.clone(), environment, errand)));
        Ok(())
    }

    pub(super) fn touched(&mut self, id: &RunnerId) {
        let now = self.now;
        if let Some(runner) = self.runner(id) {
            runner.last_activity = now;
        }
    }

    pub(super) fn left(&mut self, id: &RunnerId, errand: AccessKind) {
        let now = self.now.instant;
        if let Some(runner) = self.runner(id) {
            // A visit can date from before this server last took the lead.
            runner.visits = runner.visits.saturating_sub(1);
            runner.executions = runner.executions.saturating_sub(u32::from(errand == AccessKind::Execution));
            runner.last_left = now;
        }
    }

    pub(super) fn release(&mut self, ticket: Ticket, id: &RunnerId, access: &Access) -> Result<(), PoolError> {
        let runner = self.runners.get(id).filter(|runner| runner.environment.is_some()).ok_or(PoolError::RunnerGone)?;
        if *access == Access::Inspect {
            self.stop(id, EndReason::Deleted, "an admin deleted it".into());
            self.answer_after(ticket, std::slice::from_ref(id), Ok(Answer::Done), true);
            return Ok(());
        }
        runner.admits(access)?;
        self.end_lease(id, EndReason::Deleted, "its client released it");
        // Recording the end is much quicker than destroying, and as lasting.
        if self.queue_change(id, Change::EndLease(Some(ticket))).is_err() {
            self.answer(ticket, Ok(Answer::Done));
        }
        Ok(())
    }

    pub(super) fn unclaimed(&mut self, id: &RunnerId) {
        self.end_lease(id, EndReason::Deleted, "its claimant hung up");
    }

    /// `settle` then destroys the runner, unless it is held.
    pub(super) fn end_lease(&mut self, id: &RunnerId, fate: EndReason, cause: &str) {
        if let Some(runner) = self.runner(id).filter(|runner| !runner.stopping) {
            runner.lease_over = true;
            runner.cause = cause.into();
            self.evict(id, fate);
        }
    }

    pub(super) fn draining(&self, runner: &Runner) -> bool {
        match runner.info.record.idle_behavior {
            IdleBehavior::Hold => false,
            IdleBehavior::Drain => true,
            IdleBehavior::Run => {
                runner.lease().is_some() && self.group_of(runner).is_some_and(|group| group.drains(&runner.fingerprint))
            }
        }
    }

    /// When and how the runner's lease ends, unless it is used before then.
    pub(super) fn lease_end(&self, runner: &Runner) -> Option<(Instant, EndReason, &'static str)> {
        let lease = runner.lease().filter(|_| self.sync.outage.is_none())?;
        let inactive = lease.inactivity_timeout().map(|timeout| runner.last_activity.instant + timeout);
        let longest = self.group_of(runner).and_then(|group| group.environment.as_ref()?.spec.max_lease_time);
        let too_old = longest
            .map(|seconds| runner.leased_at + Duration::from_secs(seconds.into()).saturating_sub(runner.lease_age));
        // Counting from a visit's end too gives the client time to fetch what an execution wrote.
        let quiet = runner.last_activity.instant.max(runner.last_left) + self.rules.pool.drain_quiet_time;
        let drained = (runner.visits == 0 && self.draining(runner)).then_some(quiet);
        [
            (inactive, EndReason::TimedOut, "its lease was inactive for too long"),
            (too_old, EndReason::TimedOut, "its lease reached the environment's maxLeaseTime"),
            (drained, EndReason::Deleted, DRAINED),
        ]
        .into_iter()
        .filter_map(|(at, fate, cause)| Some((at?, fate, cause)))
        .min_by_key(|(at, ..)| *at)
    }
}
