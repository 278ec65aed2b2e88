//! Read-only answers about the machine's state.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    group::Group,
    runner::{Runner, Slot},
    state::Machine,
};
use crate::{
    model::{Environment, EnvironmentId, EnvironmentSpec, IdleBehavior, Lease, LeaseMetadata, Purpose, RunnerId},
    pool::types::{LeaseState, PoolStatus, RunnerView},
};

impl Machine {
    pub fn environment(&self, id: EnvironmentId) -> Option<Arc<Environment>> {
        self.groups.get(&id)?.environment.clone()
    }

    pub fn is_damaged(&self, id: EnvironmentId) -> bool {
        self.damaged.contains(&id)
    }

    /// Whether the runner lives, has been used, and has no lease.
    pub fn is_used_without_lease(&self, id: &RunnerId) -> bool {
        self.runners.get(id).is_some_and(|runner| runner.is_alive() && runner.is_used() && runner.lease().is_none())
    }

    pub fn environments(&self) -> impl Iterator<Item = &Arc<Environment>> {
        self.groups.values().filter_map(|group| group.environment.as_ref())
    }

    pub fn status(&self, id: EnvironmentId) -> Option<PoolStatus> {
        let group = self.groups.get(&id)?;
        let environment = group.environment.as_ref()?;
        let available = group.available();
        let short = available < group.wanted();
        Some(PoolStatus {
            id,
            digest: environment.pin.digest.clone(),
            language_versions: environment.pin.languages.clone(),
            prewarming_pool_size: environment.spec.prewarming_pool_size,
            target_pool_size: group.target as u32,
            available: available as u32,
            runners: group.counts,
            waiting_claims: group.queue.len() as u32,
            reason: short.then(|| self.shortage(group).unwrap_or_else(|| "runners are booting".into())),
        })
    }

    /// What holds the pool's runners up, if anything is known to.
    pub(super) fn shortage(&self, group: &Group) -> Option<String> {
        let failure = || group.failure.as_ref().map(|(error, _)| error.to_string());
        let oldest_booting = || self.runners.get(group.slot(Slot::Warming).values().next()?)?.reason();
        self.obstacle(group).or_else(failure).or_else(oldest_booting)
    }

    pub fn view(&self, id: &RunnerId) -> Option<RunnerView> {
        let runner = self.runners.get(id)?;
        let is_drained = self.is_drained_by_update(runner) && !runner.is_held();
        Some(RunnerView {
            id: id.clone(),
            execution_environment_id: runner.environment()?,
            state: runner.state(),
            idle_behavior: self.idle_behavior(runner),
            owner: runner.lease().and_then(|lease| lease.owner.clone()),
            node: runner.info().node.clone(),
            attributes: runner.info().attributes.clone(),
            reason: runner
                .reason()
                .or_else(|| is_drained.then(|| "an update of its environment drains its lease".into())),
            created_at: runner.info().created_at,
            last_activity_at: runner.activity().last().wall,
            running_executions: runner.activity().executions(),
            metadata: runner.lease().and_then(|lease| lease.options.metadata.as_ref()).map(LeaseMetadata::to_json),
            workspace: runner.lease().and_then(|lease| lease.options.workspace.clone()),
        })
    }

    pub fn lease(&self, id: &RunnerId) -> Option<&Lease> {
        self.runners.get(id)?.lease()
    }

    pub fn lease_state(&self, id: &RunnerId) -> LeaseState {
        match self.runners.get(id) {
            Some(runner) if runner.lease().is_some() => LeaseState::Leased,
            Some(runner) if runner.awaits_save() => LeaseState::Saving,
            _ => LeaseState::Over,
        }
    }

    pub fn has_node_network(&self, id: &RunnerId) -> bool {
        self.runners.get(id).is_some_and(|runner| runner.info().has_node_network())
    }

    pub fn views(&self) -> Vec<RunnerView> {
        self.runners.keys().filter_map(|id| self.view(id)).collect()
    }

    /// Counts the clients' leases that an update to `spec` would end: by draining them, if it `drains`,
    /// or because they are older than its `maxLeaseTime`. Leases that drain already do not count.
    pub fn leases_ended_by(&self, spec: &EnvironmentSpec, drains: bool, now: Instant) -> usize {
        let Some(group) = self.groups.get(&spec.id) else { return 0 };
        let max_age = spec.max_lease_time.map(|seconds| Duration::from_secs(seconds.into()));
        let would_end = |runner: &&Runner| {
            let leased = runner.lease().is_some_and(|lease| lease.purpose == Purpose::Interactive);
            let too_old = max_age.is_some_and(|age| runner.lease_reaches(age) <= now);
            leased && !self.draining(runner) && (too_old || (drains && !runner.is_held()))
        };
        group.slot(Slot::Aside).values().filter_map(|id| self.runners.get(id)).filter(would_end).count()
    }

    /// The idle behaviour that admins see: a lease that an update drains shows as `drain` too.
    pub(super) fn idle_behavior(&self, runner: &Runner) -> IdleBehavior {
        if self.draining(runner) { IdleBehavior::Drain } else { runner.info().record.idle_behavior }
    }

    pub(super) fn group_of(&self, runner: &Runner) -> Option<&Group> {
        self.groups.get(&runner.environment()?)
    }
}
