//! Settings of the local backend.

use std::{net::Ipv4Addr, path::PathBuf, time::Duration};

use ipnet::IpNet;

use super::{Limit, Value};

impl Value for Ipv4Addr {
    fn parse(text: &str, _: &'static str) -> Result<Self, String> {
        text.parse().map_err(|_| "must be an IPv4 address".into())
    }
}

settings! {
    pub struct LocalSettings {
        /// Further paths of this machine that the image `host` shows, read-only.
        host_paths: Vec<PathBuf> = "local.host_paths", default "";
        /// Processes and threads in a runner, unless its environment sets `pidsLimit`.
        pids_limit: u32 = "local.pids_limit", default "256", range 8..=1_048_576;
        /// Data written in a runner, unless its environment sets `diskLimit`. It is kept in memory,
        /// so half of `memoryLimit` bounds it too.
        disk_limit: Limit = "local.disk_limit", default "512MiB", range 1_048_576..=1 << 42;
        /// Memory for all runners together. By default the machine's, less a tenth and at least 512 MiB.
        memory: Option<Limit> = "local.memory", default "", range 16_777_216..=1 << 50;
        /// The share of its `memoryLimit` that is set aside for each runner, used or not. With 1,
        /// all runners can reach their limits at once.
        memory_reserve: f64 = "local.memory_reserve", default "0.02";
        /// The percentage of the runners' CPU time that busy leases cannot take from graded runs.
        grading_percent: u32 = "local.grading_percent", default "50", range 0..=90;
        /// How long a sandbox that is not held outlives its server.
        orphan_timeout: Duration = "local.orphan_timeout", default "5m", range 1..=604_800;
        /// How long an environment's `setup` command, or a language's preparation, may take.
        setup_timeout: Duration = "local.setup_timeout", default "15m", range 1..=86_400;
        /// Memory for a `setup` command, and at most half of that for all runners. Half of it may hold what it writes.
        setup_memory: Limit = "local.setup_memory", default "4GiB", range 16_777_216..=1 << 42;
        /// Whether languages prepare files for their compilers, such as a precompiled header.
        prepare_languages: bool = "local.prepare_languages", default "true";
        /// The CPU time that a language's compiles use in an environment before it prepares its files there.
        prepare_after: Duration = "local.prepare_after", default "5s";
        /// Bytes on disk for the prepared files of all environments.
        prepared_size: Limit = "local.prepared_size", default "4GiB";
        /// The cgroup under which the runners' are made, such as `/tidepool`. By default it is found.
        cgroup: Option<PathBuf> = "local.cgroup", default "";
        /// For a server that is root: the first of 65,536 unused user and group ids for runners.
        first_id: u32 = "local.first_id", default "2000000000", range 1..=4_294_901_759;
        /// Weaker protection: without subordinate ids, run root and learner as one user, the server's.
        allow_single_uid: bool = "local.allow_single_uid", default "false";
        /// Weaker protection: without cgroups, run with no limit on memory and no fair share of CPU.
        allow_no_cgroups: bool = "local.allow_no_cgroups", default "false";
        /// Ranges that runners with network access may reach although they are private or denied.
        allow_ranges: Vec<IpNet> = "local.allow_ranges", default "";
        /// Further ranges that runners must not reach, such as the campus's public ones.
        deny_ranges: Vec<IpNet> = "local.deny_ranges", default "";
        /// The IPv4 address to which exposed ports bind. By default the one on which the server listens.
        expose_address: Option<Ipv4Addr> = "local.expose_address", default "";
    }
}
