//! Runners on this machine: namespaces, a cgroup and a seccomp filter around the agent as PID 1.
//!
//! `crate::sandbox` builds the sandboxes. This module decides what they get, and keeps track of them.

mod activity;
mod backend;
mod capacity;
mod cgroups;
mod delegation;
mod fleet;
mod host;
mod images;
mod launcher;
mod memory;
mod network;
mod prepare;
mod prepared;
mod process;
mod removals;
mod runner;
mod scheduler;
mod setup;
mod setup_sandbox;
mod shares;

pub use backend::{diagnose, open};

use super::{
    BackendError, Finding, Hint, Progress, RunnerInfo, RunnerLimits, Severity,
    blocking::{blocking, fault},
    contract::Result,
};
