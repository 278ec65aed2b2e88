//! What the agent is told about its runner.

use std::{ffi::OsString, fs::File, os::fd::OwnedFd, path::PathBuf, time::Duration};

/// Open files of the runner's memory cgroup. There are none unless the agent may change its limit for a step.
#[derive(Default)]
pub struct MemoryFiles {
    /// The limit, and in cgroup version 1 also the one that includes swap.
    pub limits: Vec<File>,
    /// The counts of how often those limits were reached: `memory.events`, or version 1's `failcnt` files.
    pub counters: Vec<File>,
}

/// The facts and handles that the agent starts with.
pub struct Options {
    /// The image's variables.
    pub env: Vec<(OsString, OsString)>,
    /// The image's working directory.
    pub working_dir: Option<PathBuf>,
    /// The agent exits after this long with no link, unless it is held.
    pub orphan_timeout: Option<Duration>,
    /// The runner's `memory.events` or `memory.oom_control`.
    pub oom_counter: Option<OwnedFd>,
    pub memory_files: MemoryFiles,
    /// The directory of the runner's POSIX message queues, if it is not mounted at `/dev/mqueue`.
    pub message_queues: Option<OwnedFd>,
    /// Only one id is mapped: the agent never changes user, and gives executions no capabilities.
    pub single_uid: bool,
    /// The runner is a sandbox of ours, not an engine's container. Its files are in memory, and it has
    /// an allowance of inotify watches of its own.
    pub in_sandbox: bool,
}
