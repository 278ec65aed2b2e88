//! The settings of the machine.

use std::time::Duration;

use crate::{
    backend::Capabilities,
    config::{Limit, PoolSettings, Settings},
    model::EnvironmentSpec,
};

/// The settings that the pool goes by, with the backend's defaults filled in.
#[derive(Clone, Debug)]
pub struct Rules {
    pub pool: PoolSettings,
    pub executions: Limit,
    pub creates_at_once: usize,
    pub updates_at_once: usize,
    pub deletes_at_once: usize,
    pub boot_timeout: Duration,
    pub keeps_idle_runners: bool,
}

impl Rules {
    pub fn new(settings: &Settings, capabilities: &Capabilities) -> Self {
        let pool = settings.pool.clone();
        Self {
            executions: settings.limits.executions,
            creates_at_once: pool.creates_at_once.unwrap_or(capabilities.creates_at_once),
            updates_at_once: pool.updates_at_once.unwrap_or(capabilities.updates_at_once),
            deletes_at_once: pool.deletes_at_once.unwrap_or(capabilities.deletes_at_once),
            boot_timeout: pool.boot_timeout.unwrap_or(capabilities.boot_timeout),
            keeps_idle_runners: capabilities.keeps_idle_runners,
            pool,
        }
    }

    /// How long a claim on this environment waits for a runner.
    pub fn claim_timeout(&self, spec: &EnvironmentSpec) -> Duration {
        spec.claim_timeout.map_or(self.pool.claim_timeout, |seconds| Duration::from_secs(seconds.into()))
    }
}
