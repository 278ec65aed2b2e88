//! Changes to a runner's stored record, one at a time and by compare-and-set.

use std::time::Duration;

use super::{Action, Answer, Machine, Ticket, runner::Change};
use crate::{
    backend::BackendError,
    model::{IdleBehavior, Lease, Record, RunnerId},
    pool::{Access, Claimed, EndReason, PoolError},
};

const RETRY_CAP: Duration = Duration::from_secs(10);
/// Changes that may wait for one runner's record.
const MAX_CHANGES: usize = 64;

impl Machine {
    pub(super) fn set_idle_behavior(
        &mut self,
        ticket: Ticket,
        id: &RunnerId,
        behavior: IdleBehavior,
    ) -> Result<(), PoolError> {
        let runner = self
            .runner(id)
            .filter(|runner| !runner.stopping && runner.environment.is_some())
            .ok_or(PoolError::RunnerGone)?;
        if !runner.unsettled() && runner.info.record.idle_behavior == behavior {
            self.answer(ticket, Ok(Answer::Done));
            return Ok(());
        }
        self.queue_change(id, Change::IdleBehavior(ticket, behavior))
    }

    pub(super) fn queue_change(&mut self, id: &RunnerId, change: Change) -> Result<(), PoolError> {
        if let Some(outage) = &self.sync.outage {
            return Err(PoolError::Unreachable(outage.clone()));
        }
        let runner = self.runner(id).ok_or(PoolError::RunnerGone)?;
        if runner.changes.len() >= MAX_CHANGES {
            return Err(PoolError::TooMany(format!("{MAX_CHANGES} changes already wait for this runner")));
        }
        runner.changes.push_back(change);
        Ok(())
    }

    pub(super) fn write(&mut self, id: &RunnerId, change: Change) {
        let since = Some(self.now.wall);
        let Some(runner) = self.runner(id) else { return };
        let expected = runner.info.record.clone();
        let new = match &change {
            Change::Lease(waiter, _) => {
                let claim = &waiter.claim;
                let lease =
                    Lease { owner: Some(claim.owner.clone()), timeout: claim.timeout, purpose: claim.purpose, since };
                Record { used: true, lease: Some(lease), ..expected.clone() }
            }
            Change::EndLease(_) => Record { used: true, lease: None, ..expected.clone() },
            Change::IdleBehavior(_, idle_behavior) => Record { idle_behavior: *idle_behavior, ..expected.clone() },
            Change::Inspect(..) => Record { used: true, ..expected.clone() },
        };
        let ticket = change.ticket();
        runner.writing = Some((change, new.clone()));
        if let Some(claim) = runner.claimant().map(|waiter| waiter.ticket) {
            self.recording.insert(claim, id.clone());
        }
        #[cfg(test)]
        if self.rules.flaw == Some(super::Flaw::AnswerBeforeRecording) {
            self.written(id, Ok(()));
        }
        self.actions.push(Action::Write { id: id.clone(), expected, new, ticket });
    }

    pub(super) fn written(&mut self, id: &RunnerId, outcome: Result<(), BackendError>) {
        let (now, step) = (self.now, self.step);
        let Some(runner) = self.runners.get_mut(id) else { return };
        let Some((change, new)) = runner.writing.take() else { return };
        self.touched_runners.insert(id.clone());
        runner.known_at = step;
        match &outcome {
            Ok(()) => runner.store(new, now),
            Err(error) => {
                runner.uncertain = matches!(error, BackendError::Conflict | BackendError::Unreachable(_));
                runner.retry.fail(now.instant, RETRY_CAP, &mut self.rng);
            }
        }
        match outcome {
            // A backend also says so of a sandbox that has only ended, which a hold keeps.
            Err(BackendError::Gone) if runner.held() => runner.look_again = true,
            Err(BackendError::Gone) => self.vanished(id),
            _ => {}
        }
        self.conclude(id, change, outcome);
    }

    /// Tells whoever wanted `change` how it went.
    pub(super) fn conclude(&mut self, id: &RunnerId, change: Change, outcome: Result<(), BackendError>) {
        let usable = self.runners.get(id).is_some_and(|runner| !runner.stopping && !runner.ended());
        match (change, outcome) {
            (Change::Lease(waiter, environment), outcome) => {
                self.recording.remove(&waiter.ticket);
                match outcome {
                    Ok(()) if usable && !waiter.withdrawn => {
                        let Some(runner) = self.runner(id) else { return };
                        runner.cause = "it was claimed".into();
                        let (mapped_ports, node) = (runner.info.mapped_ports.clone(), runner.info.node.clone());
                        self.report_claim(&waiter, "leased");
                        let claimed = Claimed { id: id.clone(), mapped_ports, node, environment };
                        return self.answer(waiter.ticket, Ok(Answer::Claimed(claimed)));
                    }
                    Ok(()) => self.unclaimed(id),
                    Err(BackendError::Unreachable(cause)) => {
                        self.stop(
                            id,
                            EndReason::Deleted,
                            format!("it is unknown whether its lease was recorded: {cause}"),
                        );
                        self.lose_backend(cause);
                    }
                    Err(BackendError::Gone | BackendError::Conflict) => {}
                    // The fault may be this runner's own, and it would be first in line for every claim.
                    Err(error) => {
                        self.stop(id, EndReason::Deleted, format!("its lease could not be recorded: {error}"));
                        return self.refuse(&waiter, "refused", error.into());
                    }
                }
                if waiter.withdrawn {
                    self.refuse(&waiter, "withdrawn", PoolError::RunnerGone);
                } else {
                    self.enqueue(waiter);
                }
            }
            // The lease is over in any case: `settle` destroys the runner, or writes again.
            (Change::EndLease(ticket), _) => {
                self.actions.extend(ticket.map(|ticket| Action::Answer(ticket, Ok(Answer::Done))))
            }
            (Change::IdleBehavior(ticket, behavior), Ok(())) => {
                let Some(runner) = self.runner(id).filter(|runner| !runner.stopping) else {
                    return self.answer(ticket, Err(PoolError::RunnerGone));
                };
                runner.cause = "an admin set its idle behaviour".into();
                self.actions.push(Action::SetHeld(id.clone(), behavior == IdleBehavior::Hold));
                self.answer(ticket, Ok(Answer::Done));
            }
            (Change::Inspect(ticket, errand), Ok(())) => {
                if let Err(refusal) = self.enter(ticket, id, &Access::Inspect, errand) {
                    self.answer(ticket, Err(refusal));
                }
            }
            (Change::IdleBehavior(ticket, _) | Change::Inspect(ticket, _), Err(error)) => {
                self.answer(ticket, Err(error.into()))
            }
        }
    }
}
