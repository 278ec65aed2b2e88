//! Settings of the pools.

use std::time::Duration;

use super::Limit;

settings! {
    pub struct PoolSettings {
        /// How long a claim waits for a runner, unless its environment sets `claimTimeout`.
        claim_timeout: Duration = "pool.claim_timeout", default "30s", range 1..=86_400;
        /// Claims that wait at once, in all.
        waiting_claims: Limit = "pool.waiting_claims", default "10000";
        /// Runners at once, in all.
        max_runners: Limit = "pool.max_runners", default "100000";
        /// Environments.
        max_environments: Limit = "pool.max_environments", default "1000";
        /// Runners being created at once. The default depends on the backend.
        creates_at_once: Option<usize> = "pool.creates_at_once", default "", range 1..=1000;
        /// Records being written at once. The default depends on the backend.
        updates_at_once: Option<usize> = "pool.updates_at_once", default "", range 1..=1000;
        /// Runners being destroyed at once. The default depends on the backend.
        deletes_at_once: Option<usize> = "pool.deletes_at_once", default "", range 1..=1000;
        /// How long a placed runner may take to answer, its image's pull included. The default
        /// depends on the backend.
        boot_timeout: Option<Duration> = "pool.boot_timeout", default "", range 1..=86_400;
        /// Time between full listings of the backend's runners.
        relist_interval: Duration = "pool.relist_interval", default "30s", range 1..=3600;
        /// How long demand must stay under half of a grown pool's size before the pool shrinks.
        quiet_time: Duration = "pool.quiet_time", default "2m", range 1..=86_400;
        /// How long a draining lease must be without a request before it ends.
        drain_quiet_time: Duration = "pool.drain_quiet_time", default "10s";
        /// What an environment's `mounts` may name as a source: absolute paths, with all that lies
        /// below them, or on an engine the names of volumes.
        mount_sources: Vec<String> = "pool.mount_sources", default "";
    }
}
