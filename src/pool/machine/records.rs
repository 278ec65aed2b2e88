//! Changes to a runner's stored record, one at a time and by compare-and-set.

use std::sync::Arc;

use super::{
    protocol::{Action, Answer, ClaimOutcome, RequestId},
    queue::Waiter,
    runner::Change,
    state::Machine,
};
use crate::{
    backend::BackendError,
    model::{Environment, IdleBehavior, RunnerId},
    pool::types::{Access, Claimed, PoolError},
};

/// Changes that may wait for one runner's record.
const MAX_CHANGES: usize = 64;

impl Machine {
    pub(super) fn set_idle_behavior(
        &mut self,
        request: RequestId,
        id: &RunnerId,
        behavior: IdleBehavior,
    ) -> Result<(), PoolError> {
        let runner = self.runner(id).filter(|runner| !runner.is_stopping() && !id.is_trial());
        let runner = runner.ok_or(PoolError::RunnerGone)?;
        if !runner.is_unsettled() && runner.info().record.idle_behavior == behavior {
            self.answer(request, Ok(Answer::Done));
            return Ok(());
        }
        self.queue_change(id, Change::IdleBehavior(request, behavior))
    }

    /// The check and the change are one step, so a lease that ended after the admin last looked is noticed.
    pub(super) fn resume_if_kept(&mut self, request: RequestId, id: &RunnerId) -> Result<(), PoolError> {
        let runner = self.runners.get(id).filter(|runner| !runner.is_stopping()).ok_or(PoolError::RunnerGone)?;
        let loss = if runner.has_ended() {
            "its sandbox has ended, so without a hold it is removed"
        } else if runner.is_used() && runner.lease().is_none() {
            "it has been used and has no lease, so without a hold it is destroyed with its files"
        } else if self.is_drained_by_update(runner) {
            "an update of its environment drains its lease, which only a hold prevents"
        } else {
            return self.set_idle_behavior(request, id, IdleBehavior::Run);
        };
        Err(PoolError::Changed(format!("keepRunner: {loss}")))
    }

    /// Queues a change, which `settle` writes in its turn.
    pub(super) fn queue_change(&mut self, id: &RunnerId, change: Change) -> Result<(), PoolError> {
        if let Some(outage) = &self.listings.outage {
            return Err(PoolError::Unreachable(outage.clone()));
        }
        let runner = self.runner(id).ok_or(PoolError::RunnerGone)?;
        if runner.queued_changes() >= MAX_CHANGES {
            return Err(PoolError::TooMany(format!("{MAX_CHANGES} changes already wait for this runner")));
        }
        runner.queue_change(change);
        Ok(())
    }

    /// Starts writing `change`. No other write to this runner may be under way.
    pub(super) fn write(&mut self, id: &RunnerId, change: Change) {
        let Some(runner) = self.runners.get_mut(id) else { return };
        self.touched_runners.insert(id.clone());
        // A final record is never written again, since an unconditional delete may be on its way.
        if runner.info().record.is_final() {
            return self.conclude(id, change, Err(BackendError::Gone));
        }
        if let Change::Lease(waiter, _) = &change {
            self.recording.insert(waiter.request, id.clone());
        }
        self.actions.push(runner.begin_write(change, self.now));
    }

    pub(super) fn written(&mut self, id: &RunnerId, outcome: Result<(), BackendError>) {
        let Some(runner) = self.runners.get_mut(id) else { return };
        let Some(change) = runner.end_write(&outcome, self.step, self.now, &mut self.rng) else { return };
        self.touched_runners.insert(id.clone());
        match outcome {
            // A backend also says `Gone` of a sandbox that has only ended, and a hold keeps such a one.
            Err(BackendError::Gone) if runner.is_held() => runner.want_inspection(),
            Err(BackendError::Gone) => self.vanished(id),
            _ => {}
        }
        self.conclude(id, change, outcome);
    }

    /// Tells whoever wanted `change` how it went.
    pub(super) fn conclude(&mut self, id: &RunnerId, change: Change, outcome: Result<(), BackendError>) {
        match (change, outcome) {
            (Change::Lease(waiter, environment), outcome) => self.conclude_lease(id, waiter, environment, outcome),
            // The lease is over in any case: `settle` destroys the runner, or writes again.
            (Change::EndLease(Some(request)), _) => self.answer(request, Ok(Answer::Done)),
            (Change::EndLease(None), _) => {}
            (Change::IdleBehavior(request, behavior), Ok(())) => {
                let Some(runner) = self.runner(id).filter(|runner| !runner.is_stopping()) else {
                    return self.answer(request, Err(PoolError::RunnerGone));
                };
                runner.set_cause("an admin set its idle behaviour");
                self.actions.push(Action::SetHeld(id.clone(), behavior == IdleBehavior::Hold));
                self.answer(request, Ok(Answer::Done));
            }
            (Change::Inspect(request, kind), Ok(())) => {
                if let Err(refusal) = self.enter(request, id, &Access::Inspect, kind) {
                    self.answer(request, Err(refusal));
                }
            }
            (Change::IdleBehavior(request, _) | Change::Inspect(request, _), Err(error)) => {
                self.answer(request, Err(error.into()));
            }
        }
    }

    /// Gives the runner to the claim if its lease was recorded. Otherwise the claim waits for another.
    fn conclude_lease(
        &mut self,
        id: &RunnerId,
        waiter: Waiter,
        environment: Arc<Environment>,
        outcome: Result<(), BackendError>,
    ) {
        self.recording.remove(&waiter.request);
        match outcome {
            Ok(()) => match self.runner(id).filter(|runner| runner.is_alive() && !waiter.withdrawn) {
                Some(runner) => {
                    runner.set_cause("it was claimed");
                    let (mapped_ports, node) = (runner.info().mapped_ports.clone(), runner.info().node.clone());
                    let claimed = Claimed { id: id.clone(), mapped_ports, node, environment };
                    self.report_claim(&waiter, ClaimOutcome::Leased);
                    return self.answer(waiter.request, Ok(Answer::Claimed(claimed)));
                }
                None => self.unclaimed(id),
            },
            Err(BackendError::Unreachable(cause)) => {
                self.stop(id, &format!("it is unknown whether its lease was recorded: {cause}"));
                self.lose_backend(cause);
            }
            Err(BackendError::Gone | BackendError::Conflict) => {}
            // The runner is stopped: the fault may be its own, and it would be first in line for every claim.
            Err(error) => {
                self.stop(id, &format!("its lease could not be recorded: {error}"));
                return self.refuse(&waiter, ClaimOutcome::Refused, error.into());
            }
        }
        if waiter.withdrawn {
            self.refuse(&waiter, ClaimOutcome::Withdrawn, PoolError::RunnerGone);
        } else {
            self.enqueue(waiter);
        }
    }
}
