//! Environments coming, changing and going.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{
    demand::Demand,
    group::Renewal,
    protocol::{Action, Answer, Notice, RequestId, TrialPlan},
    runner::{Slot, StopCondition, Trial},
    state::{Machine, WaitFor},
};
use crate::{
    model::{Environment, EnvironmentId, Purpose, StoredEnvironments},
    pool::types::{EndReason, PoolError},
};

/// The longest that an update waits for new runners before it drops the former ones.
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(15);

impl Machine {
    pub(super) fn updating(&mut self, id: EnvironmentId, updating: bool) {
        let step = self.step;
        let group = self.group(id);
        group.updating = updating;
        group.known_at = step;
    }

    /// Queues the creation of a trial runner.
    pub(super) fn queue_trial(&mut self, request: RequestId, plan: Arc<TrialPlan>) -> Result<(), PoolError> {
        if self.closed {
            return Err(PoolError::stopping());
        }
        if let Some(reason) = &self.unhealthy {
            return Err(PoolError::Overloaded(reason.clone()));
        }
        self.trials.push_back(Trial { request, plan });
        Ok(())
    }

    /// Serves `environment` from now on. If its runners differ from the former ones, a renewal begins.
    pub(super) fn adopt(&mut self, request: Option<RequestId>, environment: Arc<Environment>) {
        let (id, deadline) = (environment.spec.id, self.now.instant + RENEWAL_TIMEOUT);
        self.finish_renewal(id);
        self.actions.push(Action::Publish(id, Some(environment.clone())));
        let group = self.group(id);
        let fingerprint = environment.fingerprint();
        let changed = group.fingerprint != fingerprint;
        group.fingerprint = fingerprint;
        group.forget_failures();
        let former = group.environment.replace(environment).filter(|_| changed);
        let runners = group.runners();
        if let Some(former) = former {
            group.renewal = Some(Renewal { request, former, deadline });
        } else if let Some(request) = request {
            self.answer(request, Ok(Answer::Done));
        }
        self.touched_runners.extend(runners);
    }

    /// Whether dropping the former runners now would leave no gap, or waiting is of no use.
    pub(super) fn renewal_is_over(&self, id: EnvironmentId) -> bool {
        let group = &self.groups[&id];
        group.renewal.as_ref().is_some_and(|renewal| {
            group.count(Slot::Ready) >= group.target.min(group.count(Slot::Outgoing))
                || renewal.deadline <= self.now.instant
                || group.out_of_room()
                || (group.count(Slot::Warming) == 0 && self.obstacle(group).is_some())
        })
    }

    /// Stops the outdated runners, and answers the update once they are gone.
    pub(super) fn finish_renewal(&mut self, id: EnvironmentId) {
        let group = self.group(id);
        let Some(renewal) = group.renewal.take() else { return };
        let runners = group.runners();
        for runner in &runners {
            self.settle(runner);
        }
        if let Some(request) = renewal.request {
            self.answer_after(request, &runners, Ok(Answer::Done), WaitFor::OneAttempt);
        }
    }

    fn forget_environment(&mut self, id: EnvironmentId) {
        self.finish_renewal(id);
        let group = self.group(id);
        group.environment = None;
        group.fingerprint.clear();
        group.demand = Demand::default();
        let runners = group.runners();
        self.touched_runners.extend(runners);
        self.actions.push(Action::Publish(id, None));
        self.report(Notice::Status(id, None));
    }

    pub(super) fn retire(&mut self, request: RequestId, id: EnvironmentId) -> Result<(), PoolError> {
        self.environment(id).ok_or(PoolError::UnknownEnvironment)?;
        self.forget_environment(id);
        let runners = self.group(id).runners();
        for runner in &runners {
            self.stop_with(runner, StopCondition::Always, EndReason::Deleted, "its environment was deleted");
        }
        self.answer_after(request, &runners, Ok(Answer::Done), WaitFor::Removal);
        Ok(())
    }

    /// Adopts what a listing that began at the step `began` found, and forgets what it lacks.
    pub(super) fn reconcile_environments(&mut self, environments: StoredEnvironments, began: u64) {
        let mut stored: BTreeMap<_, _> = self.groups.keys().map(|id| (*id, None)).collect();
        stored.extend(environments.readable.into_iter().map(|environment| (environment.spec.id, Some(environment))));
        // A damaged environment is not a deleted one: what was last read of it goes on serving.
        self.damaged = environments.damaged.iter().map(|damaged| damaged.id).collect();
        stored.retain(|id, _| !self.damaged.contains(id));
        for (id, stored) in stored {
            let group = self.group(id);
            if group.updating || group.known_at > began || group.environment.as_deref() == stored.as_ref() {
                continue;
            }
            match stored {
                Some(environment) => self.adopt(None, Arc::new(environment)),
                None => self.forget_environment(id),
            }
        }
    }

    pub(super) fn drop_empty_groups(&mut self, began: u64) {
        self.groups.retain(|_, group| {
            group.environment.is_some()
                || group.updating
                || group.known_at > began
                || group.counts.total() > 0
                || group.queue.len() > 0
        });
    }

    /// Stops all that must not outlive the server.
    pub(super) fn shutdown(&mut self, request: RequestId) {
        self.stop_claims();
        let runners: Vec<_> = self.runners.keys().cloned().collect();
        for id in &runners {
            let runner = &self.runners[id];
            let kept_idle = self.rules.keeps_idle_runners && !runner.is_used();
            // No server goes on with a run's lease, and its release may still be on the way.
            let is_platforms_lease = runner.lease().is_some_and(|lease| lease.purpose != Purpose::Run);
            let stays = is_platforms_lease || runner.is_held() || kept_idle;
            if !stays || id.is_trial() {
                self.stop(id, "the server stopped");
            }
        }
        self.answer_after(request, &runners, Ok(Answer::Done), WaitFor::OneAttempt);
    }
}
