//! The facts of a runner's life: it is asked for, answers, ends and is gone.

use std::{sync::Arc, time::Duration};

use super::{
    Action, Answer, Machine, Notice, Timer,
    backoff::Backoff,
    runner::{LinkState, Runner, Trial},
};
use crate::{
    backend::{BackendError, Phase, RunnerInfo},
    link::LinkError,
    model::{Ending, Environment, Record, RunnerId},
    pool::{EndReason, PoolError},
};

const CONNECT_CAP: Duration = Duration::from_secs(5);
const DESTROY_CAP: Duration = Duration::from_secs(30);

impl Machine {
    pub(super) fn create(&mut self, environment: Arc<Environment>, trial: Option<Trial>, cause: &str) {
        let uuid = uuid::Builder::from_random_bytes(self.rng.u128(..).to_le_bytes()).into_uuid();
        let id = if trial.is_some() { RunnerId::trial(uuid) } else { RunnerId::new(environment.spec.id, uuid) };
        let fingerprint = environment.fingerprint();
        let record = Record { fingerprint: Some(fingerprint.clone()), ..Record::default() };
        let info = RunnerInfo::new(id.clone(), record.clone(), Phase::Starting(String::new()), self.now.wall);
        let ticket = trial.as_ref().map(|trial| trial.ticket);
        let runner = self.admit(info, fingerprint, cause);
        runner.booting_since = Some(runner.silent_since);
        runner.creating = true;
        runner.trial = trial;
        self.creating += 1;
        self.actions.push(Action::Create { id, environment, record, ticket });
    }

    pub(super) fn admit(&mut self, info: RunnerInfo, fingerprint: String, cause: &str) -> &mut Runner {
        self.serial += 1;
        let runner = Runner::new(info, fingerprint, self.step, self.serial, self.now, cause);
        if let Some(environment) = runner.environment {
            self.group(environment);
        }
        self.touched_runners.insert(runner.id());
        self.runners.entry(runner.id()).or_insert(runner)
    }

    pub(super) fn created(&mut self, id: &RunnerId, outcome: Result<RunnerInfo, BackendError>) {
        self.creating -= 1;
        let (step, now) = (self.step, self.now.instant);
        let Some(runner) = self.runner(id) else { return };
        runner.creating = false;
        runner.known_at = step;
        runner.silent_since = now;
        match outcome {
            Ok(info) => {
                self.observe(info, step);
                self.poll_later(id);
            }
            // It may exist all the same, so it is destroyed.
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
        let Some(runner) = self.runners.get_mut(id).filter(|runner| !runner.stopping && !runner.ended()) else {
            return self.actions.push(Action::Evict(id.clone(), EndReason::Deleted));
        };
        self.touched_runners.insert(id.clone());
        runner.link = if outcome.is_ok() { LinkState::Up } else { LinkState::Down };
        match outcome {
            Ok(()) => {
                runner.linked_at = now;
                if !runner.spent {
                    runner.cause = "its agent answered".into();
                }
                self.actions.push(Action::SetHeld(id.clone(), runner.held()));
                let (booting_since, environment) = (runner.booting_since.take(), runner.environment);
                if let Some(trial) = runner.trial.take() {
                    let digest = runner.info.digest.clone();
                    self.stop(id, EndReason::Deleted, "its trial is over".into());
                    self.answer_after(trial.ticket, std::slice::from_ref(id), Ok(Answer::Proved { digest }), false);
                } else if let (Some(since), Some(environment)) = (booting_since, environment) {
                    self.booted(environment, now - since);
                }
            }
            Err(error @ BackendError::Rejected(_)) if !runner.spent && !runner.held() && !runner.unsettled() => {
                self.boot_failed(id, error)
            }
            // A look tells why, also if it is gone.
            Err(error) => {
                runner.trouble = Some(error.to_string());
                runner.look_again = true;
                runner.connect_retry.fail(now, CONNECT_CAP, &mut self.rng);
            }
        }
    }

    pub(super) fn link_ended(&mut self, id: &RunnerId, error: LinkError) {
        let now = self.now.instant;
        let Some(runner) = self.runners.get_mut(id) else { return };
        self.touched_runners.insert(id.clone());
        let expected = std::mem::replace(&mut runner.link, LinkState::Down) == LinkState::Closing;
        runner.silent_since = now;
        if expected || runner.stopping {
            return;
        }
        // A link that keeps breaking is not made again at full speed.
        if now - runner.linked_at > CONNECT_CAP {
            runner.connect_retry = Backoff::default();
        } else {
            runner.connect_retry.fail(now, CONNECT_CAP, &mut self.rng);
        }
        runner.look_again = true;
        runner.cause = "its link broke".into();
        runner.trouble = Some(runner.cause.clone());
        match error {
            LinkError::Fault(cause) => self.end(id, Ending::Lost(format!("its agent broke the protocol: {cause}"))),
            LinkError::Broken(cause) if runner.lease().is_some() => self.report(Notice::LinkBroke(id.clone(), cause)),
            LinkError::Broken(_) => {}
        }
    }

    /// The sandbox is no more, or no longer of use.
    pub(super) fn end(&mut self, id: &RunnerId, ending: Ending) {
        if let Some(runner) = self.runner(id).filter(|runner| !runner.ended() && !runner.stopping) {
            runner.info.phase = Phase::Ended(ending.clone());
            runner.lease_over = true;
            runner.cause = ending.to_string();
            self.report(Notice::Lost(id.clone(), ending.to_string()));
            self.evict(id, EndReason::Ended(ending));
        }
    }

    pub(super) fn evict(&mut self, id: &RunnerId, fate: EndReason) {
        if let Some(runner) = self.runner(id).filter(|runner| runner.link == LinkState::Up) {
            runner.link = LinkState::Closing;
        }
        self.actions.push(Action::Evict(id.clone(), fate));
    }

    /// Destroys the runner, even a held one.
    pub(super) fn stop(&mut self, id: &RunnerId, fate: EndReason, cause: String) {
        let Some(runner) = self.runner(id).filter(|runner| !runner.stopping) else { return };
        runner.stopping = true;
        runner.lease_over = true;
        runner.retry = Backoff::default();
        runner.cause.clone_from(&cause);
        let (changes, trial) = (std::mem::take(&mut runner.changes), runner.trial.take());
        self.evict(id, fate);
        for change in changes {
            self.conclude(id, change, Err(BackendError::Gone));
        }
        if let Some(trial) = trial {
            self.answer(trial.ticket, Err(PoolError::Failed(format!("the trial runner ended: {cause}"))));
        }
    }

    pub(super) fn boot_failed(&mut self, id: &RunnerId, error: BackendError) {
        let Some(runner) = self.runner(id).filter(|runner| !runner.stopping) else { return };
        let (trial, since, environment) = (runner.trial.take(), runner.booting_since, runner.environment);
        self.stop(id, EndReason::Deleted, error.to_string());
        if let Some(trial) = trial {
            self.answer_after(trial.ticket, std::slice::from_ref(id), Err(PoolError::of_input(error)), false);
        } else if let (Some(since), Some(environment)) = (since, environment) {
            self.count_failure(environment, since, error);
        }
    }

    pub(super) fn destroyed(&mut self, id: &RunnerId, outcome: Result<(), BackendError>) {
        #[cfg(test)]
        if outcome.is_err() && self.rules.flaw == Some(super::Flaw::GiveUpDestroying) {
            return;
        }
        if matches!(outcome, Ok(()) | Err(BackendError::Gone)) {
            let had_no_room =
                self.runners.get(id).is_some_and(|runner| matches!(runner.info.phase, Phase::Ended(Ending::NoRoom(_))));
            self.forget(id);
            return self.make_room(!had_no_room);
        }
        let Some(runner) = self.runners.get_mut(id) else { return };
        self.touched_runners.insert(id.clone());
        runner.destroying = false;
        runner.retry.fail(self.now.instant, DESTROY_CAP, &mut self.rng);
        let lenient = runner.awaited_by.extract_if(.., |ticket| self.waits.get(ticket).is_none_or(|wait| !wait.strict));
        for ticket in lenient.collect::<Vec<_>>() {
            self.count_down(ticket);
        }
    }

    /// The backend says that it does not exist. It is destroyed all the same, which clears what is left.
    pub(super) fn vanished(&mut self, id: &RunnerId) {
        const CAUSE: &str = "it was removed from the backend";
        let Some(runner) = self.runners.get(id) else { return };
        if runner.booting_since.is_some() && !runner.ended() {
            return self.boot_failed(id, BackendError::Unreachable(CAUSE.into()));
        }
        let cause = if runner.ended() { runner.cause.clone() } else { CAUSE.into() };
        self.stop(id, EndReason::Ended(Ending::Lost(cause.clone())), cause);
    }

    fn forget(&mut self, id: &RunnerId) {
        let Some(mut runner) = self.runners.remove(id) else { return };
        self.forgotten.insert(id.clone(), self.step);
        self.set_timer(Timer::Runner(id.clone()), runner.wake, None);
        self.refile(&mut runner, None);
        if let Some((change, _)) = runner.writing {
            self.conclude(id, change, Err(BackendError::Gone));
        }
        for ticket in runner.awaited_by {
            self.count_down(ticket);
        }
    }
}
