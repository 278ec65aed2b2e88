//! The facts of a runner's life: it is asked for, answers, ends and is gone.

use std::sync::Arc;

use super::{
    protocol::{Action, Answer, Notice, TrialResult, Versions},
    runner::{Runner, StopCondition, Trial},
    state::{Forgotten, Machine, Timer, WaitFor},
};
use crate::{
    backend::{BackendError, Phase, RunnerInfo},
    link::LinkError,
    model::{Ending, Environment, Record, RunnerId},
    pool::types::{EndReason, PoolError},
};

impl Machine {
    /// Asks the backend for a runner of `environment`: for its pool, or for `trial`.
    pub(super) fn create(&mut self, environment: Arc<Environment>, trial: Option<Trial>, cause: &str) {
        let uuid = uuid::Builder::from_random_bytes(self.rng.u128(..).to_le_bytes()).into_uuid();
        let id = if trial.is_some() { RunnerId::trial(uuid) } else { RunnerId::new(environment.spec.id, uuid) };
        let record = Record { fingerprint: Some(environment.fingerprint()), ..Record::default() };
        let request = trial.as_ref().map(|trial| trial.request);
        self.serial += 1;
        let mut runner = Runner::requested(id.clone(), record.clone(), trial, self.serial, self.step, self.now);
        runner.set_cause(cause);
        self.insert(runner);
        self.creating += 1;
        self.actions.push(Action::Create { id, environment, record, request });
    }

    pub(super) fn insert(&mut self, runner: Runner) {
        if let Some(environment) = runner.environment() {
            self.group(environment);
        }
        self.touched_runners.insert(runner.id());
        self.runners.insert(runner.id(), runner);
    }

    pub(super) fn created(&mut self, id: &RunnerId, outcome: Result<RunnerInfo, BackendError>) {
        self.creating -= 1;
        let (step, now) = (self.step, self.now.instant);
        let Some(runner) = self.runner(id) else { return };
        runner.create_ended(step, now);
        match outcome {
            Ok(info) => {
                self.observe(info, step);
                self.poll_later(id);
            }
            // The runner may exist all the same, so it is destroyed.
            Err(error @ BackendError::Unreachable(_)) => {
                self.boot_failed(id, error);
                self.list_soon();
            }
            Err(error) => {
                self.boot_failed(id, error);
                self.forget(id);
            }
        }
    }

    pub(super) fn connected(&mut self, id: &RunnerId, outcome: Result<(), BackendError>) {
        let now = self.now.instant;
        let Some(runner) = self.runners.get_mut(id) else {
            return self.actions.push(Action::Evict(id.clone(), EndReason::Deleted));
        };
        self.touched_runners.insert(id.clone());
        let booting_since = runner.booting_since();
        if let Err(error) = outcome {
            runner.connect_failed(&error, now, &mut self.rng);
            let expendable = runner.is_alive() && !runner.is_used() && !runner.is_held() && !runner.is_unsettled();
            if expendable && matches!(error, BackendError::Rejected(_)) {
                self.boot_failed(id, error);
            }
            return;
        }
        if !runner.is_alive() {
            runner.unwanted_link_opened();
            return self.actions.push(Action::Evict(id.clone(), EndReason::Deleted));
        }
        runner.linked(now);
        self.actions.push(Action::SetHeld(id.clone(), runner.is_held()));
        if let Some(Trial { request, plan }) = runner.trial() {
            self.actions.push(Action::Probe { id: id.clone(), plan: plan.clone(), request: *request });
        } else if let (Some(since), Some(environment)) = (booting_since, runner.environment()) {
            self.booted(environment, now - since);
        }
    }

    /// Ends a trial with what was found in its runner.
    pub(super) fn probed(&mut self, id: &RunnerId, outcome: Result<Versions, LinkError>) {
        let versions = match outcome {
            Ok(versions) => versions,
            Err(error) => {
                let cause = format!("the trial runner was lost while it was asked for its languages: {error}");
                return self.boot_failed(id, BackendError::Unreachable(cause));
            }
        };
        let Some(runner) = self.runner(id) else { return };
        let Some(trial) = runner.take_trial() else { return };
        let answer = Answer::Trial(TrialResult { digest: runner.info().digest.clone(), versions });
        self.stop(id, "its trial is over");
        self.answer_after(trial.request, std::slice::from_ref(id), Ok(answer), WaitFor::OneAttempt);
    }

    pub(super) fn link_ended(&mut self, id: &RunnerId, error: LinkError) {
        let Some(runner) = self.runners.get_mut(id) else { return };
        self.touched_runners.insert(id.clone());
        if !runner.link_ended(self.now.instant, &mut self.rng) {
            return;
        }
        match error {
            LinkError::Fault(cause) => self.end(id, Ending::Lost(format!("its agent broke the protocol: {cause}"))),
            LinkError::Broken(cause) if runner.lease().is_some() => self.report(Notice::LinkBroke(id.clone(), cause)),
            LinkError::Broken(_) => {}
        }
    }

    /// Notes that the sandbox has ended by itself, or is no longer of use.
    pub(super) fn end(&mut self, id: &RunnerId, ending: Ending) {
        if let Some(runner) = self.runner(id).filter(|runner| runner.is_alive()) {
            runner.mark_ended(ending.clone());
            self.report(Notice::Lost(id.clone(), ending.to_string()));
            self.evict(id, EndReason::Ended(ending));
        }
    }

    /// Cuts off the requests in the runner, and closes its link.
    pub(super) fn evict(&mut self, id: &RunnerId, reason: EndReason) {
        if let Some(runner) = self.runner(id) {
            runner.close_link();
        }
        self.actions.push(Action::Evict(id.clone(), reason));
    }

    /// Destroys the runner, unless another server turns out to have leased or held it.
    pub(super) fn stop(&mut self, id: &RunnerId, cause: &str) {
        self.stop_with(id, StopCondition::IfUnchanged, EndReason::Deleted, cause);
    }

    /// Destroys the runner, and fails all that waits for it.
    pub(super) fn stop_with(&mut self, id: &RunnerId, condition: StopCondition, reason: EndReason, cause: &str) {
        let Some(runner) = self.runner(id) else { return };
        if !runner.stop(condition, cause) {
            return;
        }
        let (changes, trial) = (runner.take_changes(), runner.take_trial());
        self.evict(id, reason);
        for change in changes {
            self.conclude(id, change, Err(BackendError::Gone));
        }
        if let Some(trial) = trial {
            self.answer(trial.request, Err(PoolError::Failed(format!("the trial runner ended: {cause}"))));
        }
    }

    /// Stops a runner that never became usable, and tells its update or its pool why.
    pub(super) fn boot_failed(&mut self, id: &RunnerId, error: BackendError) {
        let Some(runner) = self.runner(id).filter(|runner| !runner.is_stopping()) else { return };
        let (trial, since, environment) = (runner.take_trial(), runner.booting_since(), runner.environment());
        self.stop(id, &error.to_string());
        if let Some(trial) = trial {
            let refusal = Err(PoolError::of_input(error));
            self.answer_after(trial.request, std::slice::from_ref(id), refusal, WaitFor::OneAttempt);
        } else if let (Some(since), Some(environment)) = (since, environment) {
            self.count_failure(environment, since, error);
        }
    }

    pub(super) fn destroyed(&mut self, id: &RunnerId, outcome: Result<(), BackendError>) {
        let Some(runner) = self.runners.get_mut(id) else { return };
        self.touched_runners.insert(id.clone());
        let done_waiting = match outcome {
            Ok(()) | Err(BackendError::Gone) => {
                let had_room = !matches!(runner.info().phase, Phase::Ended(Ending::NoRoom(_)));
                self.forget(id);
                return self.make_room(had_room);
            }
            Err(BackendError::Conflict) => runner.destroy_refused(self.step),
            Err(_) => {
                runner.destroy_failed(self.now.instant, &mut self.rng);
                runner.take_awaiting(|request| {
                    self.waits.get(&request).is_none_or(|wait| wait.until == WaitFor::OneAttempt)
                })
            }
        };
        for request in done_waiting {
            self.count_down(request);
        }
    }

    /// Notes that the backend does not have the runner. It is destroyed all the same, which clears what is left.
    pub(super) fn vanished(&mut self, id: &RunnerId) {
        const CAUSE: &str = "it was removed from the backend";
        let Some(runner) = self.runner(id) else { return };
        runner.mark_missing();
        if runner.booting_since().is_some() && !runner.has_ended() {
            return self.boot_failed(id, BackendError::Unreachable(CAUSE.into()));
        }
        let cause = if runner.has_ended() { runner.cause().to_owned() } else { CAUSE.to_owned() };
        self.stop_with(id, StopCondition::IfUnchanged, EndReason::Ended(Ending::Lost(cause.clone())), &cause);
    }

    /// Drops a stopping runner that the backend no longer has.
    fn forget(&mut self, id: &RunnerId) {
        let Some(mut runner) = self.runners.remove(id) else { return };
        self.forgotten.insert(id.clone(), Forgotten { step: self.step, record: runner.info().record.clone() });
        self.set_timer(Timer::Runner(id.clone()), runner.replace_timer(None), None);
        self.recount(&mut runner, None);
        for request in runner.take_awaiting(|_| true) {
            self.count_down(request);
        }
    }
}
