//! Makes sandboxes. This code is part of the static agent binary and has one thread, so it may fork.
//!
//! A *launcher* prepares what all sandboxes share, and then forks one process for each. That process
//! builds its own file system, gives up its privileges and becomes the agent, with no `exec`.
//!
//! There are two user namespaces. The launcher's is the host's for root, and otherwise one in which
//! the user is root; it owns every mount, network and other namespace of a sandbox. The sandbox's
//! own lies within it and owns nothing, so no capability held there can change the confinement.

pub mod allocation;
mod cgroup;
pub mod channel;
mod cli;
mod detach;
mod error;
mod firewall;
mod host_image;
mod init;
mod launcher;
mod mounts;
mod network;
mod seccomp;
mod shared;
mod spec;
mod standalone;
mod sys;
mod syscalls;
mod sysctl;
mod users;

pub use cli::main;
pub use error::Error;
use error::{Context, Result};
pub use host_image::install_times;
pub use spec::{Bind, Cgroup, ID_COUNT, Ids, Job, Network, Range, Reply, Root, Setup, Spec};
