//! The settings of the machine.

use std::time::Duration;

use crate::{
    backend::{Capabilities, Capacity},
    config::{Limit, PoolSettings, Settings},
    model::EnvironmentSpec,
};

/// The settings that the pool goes by, with the backend's defaults filled in.
#[derive(Clone, Debug)]
pub struct Rules {
    pub pool: PoolSettings,
    /// The lower of the setting and of what the limit on open files allows.
    pub max_runners: Capacity,
    pub connections: Limit,
    pub executions: Limit,
    pub creates_at_once: usize,
    pub updates_at_once: usize,
    pub deletes_at_once: usize,
    pub boot_timeout: Duration,
    pub refill_delay: Duration,
    pub keeps_idle_runners: bool,
}

impl Rules {
    pub fn new(settings: &Settings, capabilities: &Capabilities) -> Self {
        let pool = settings.pool.clone();
        let setting = format!("the limit of {}", pool.max_runners);
        let descriptors = capabilities.descriptors_of_a_runner.and_then(Capacity::of_descriptors);
        Self {
            max_runners: descriptors.into_iter().fold(Capacity::new(pool.max_runners.max, setting), Capacity::lower),
            connections: settings.limits.connections,
            executions: settings.limits.executions,
            creates_at_once: pool.creates_at_once.unwrap_or(capabilities.creates_at_once),
            updates_at_once: pool.updates_at_once.unwrap_or(capabilities.updates_at_once),
            deletes_at_once: pool.deletes_at_once.unwrap_or(capabilities.deletes_at_once),
            boot_timeout: pool.boot_timeout.unwrap_or(capabilities.boot_timeout),
            refill_delay: capabilities.refill_delay,
            keeps_idle_runners: capabilities.keeps_idle_runners,
            pool,
        }
    }

    /// How long a claim on this environment waits for a runner.
    pub fn claim_timeout(&self, spec: &EnvironmentSpec) -> Duration {
        spec.claim_timeout.map_or(self.pool.claim_timeout, |seconds| Duration::from_secs(seconds.into()))
    }
}
