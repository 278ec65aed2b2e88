//! Environments coming, changing and going.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{
    Answer, Machine, Notice, Ticket, claims,
    group::Renewal,
    runner::{Slot, Trial},
};
use crate::{
    model::{Environment, EnvironmentId},
    pool::{EndReason, PoolError},
};

/// The longest that an update waits for new runners before it drops the former ones.
const RENEWAL: Duration = Duration::from_secs(15);

impl Machine {
    pub(super) fn updating(&mut self, id: EnvironmentId, updating: bool) {
        let step = self.step;
        let group = self.group(id);
        group.updating = updating;
        group.known_at = step;
    }

    pub(super) fn prove(
        &mut self,
        ticket: Ticket,
        environment: Arc<Environment>,
        patience: Duration,
    ) -> Result<(), PoolError> {
        if self.closed {
            return Err(claims::stopping());
        }
        if let Some(reason) = &self.unhealthy {
            return Err(PoolError::Overloaded(reason.clone()));
        }
        self.trials.push_back((environment, Trial { ticket, patience }));
        Ok(())
    }

    pub(super) fn adopt(&mut self, ticket: Option<Ticket>, environment: Arc<Environment>) {
        let (id, deadline) = (environment.spec.id, self.now.instant + RENEWAL);
        self.finish_renewal(id);
        let group = self.group(id);
        let fingerprint = environment.fingerprint();
        let changed = group.fingerprint != fingerprint;
        group.fingerprint = fingerprint;
        group.forget_failures();
        let former = group.environment.replace(environment).filter(|_| changed);
        let runners = group.runners();
        match former {
            Some(former) => group.renewal = Some(Renewal { ticket, former, deadline }),
            None => ticket.into_iter().for_each(|ticket| self.answer(ticket, Ok(Answer::Done))),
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

    pub(super) fn finish_renewal(&mut self, id: EnvironmentId) {
        let group = self.group(id);
        let Some(renewal) = group.renewal.take() else { return };
        let runners = group.runners();
        for runner in &runners {
            self.settle(runner);
        }
        if let Some(ticket) = renewal.ticket {
            self.answer_after(ticket, &runners, Ok(Answer::Done), false);
        }
    }

    fn forget_environment(&mut self, id: EnvironmentId) {
        self.finish_renewal(id);
        let group = self.group(id);
        group.environment = None;
        group.fingerprint.clear();
        group.demand = Default::default();
        let runners = group.runners();
        self.touched_runners.extend(runners);
        self.report(Notice::Status(id, None));
    }

    pub(super) fn retire(&mut self, ticket: Ticket, id: EnvironmentId) -> Result<(), PoolError> {
        self.environment(id).ok_or(PoolError::UnknownEnvironment)?;
        self.forget_environment(id);
        let runners = self.group(id).runners();
        for runner in &runners {
            self.stop(runner, EndReason::Deleted, "its environment was deleted".into());
        }
        self.answer_after(ticket, &runners, Ok(Answer::Done), true);
        Ok(())
    }

    /// Adopts what a listing that began at the step `began` found, and forgets what it lacks.
    pub(super) fn reconcile_environments(&mut self, environments: Vec<Environment>, began: u64) {
        let mut stored: BTreeMap<_, _> = self.groups.keys().map(|id| (*id, None)).collect();
        stored.extend(environments.into_iter().map(|environment| (environment.spec.id, Some(environment))));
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

    pub(super) fn shutdown(&mut self, ticket: Ticket) {
        self.stop_claims();
        let runners: Vec<_> = self.runners.keys().cloned().collect();
        for id in &runners {
            let runner = &self.runners[id];
            let stays = runner.lease().is_some() || runner.held() || (self.rules.keeps_idle_runners && !runner.spent);
            if !stays || runner.environment.is_none() {
                self.stop(id, EndReason::Deleted, "the server stopped".into());
            }
        }
        self.answer_after(ticket, &runners, Ok(Answer::Done), false);
    }
}
