//! Makes sandboxes. This code is part of the static agent binary and has one thread, so it may fork.
//!
//! A *launcher* prepares what all sandboxes share, and then forks one process for each. That process
//! builds its own file system, gives up its privileges and becomes the agent, with no `exec`.
//!
//! There are two user namespaces. The launcher's is the host's for root, and otherwise one in which
//! the user is root; it owns every mount, network and other namespace of a sandbox. The sandbox's
//! own lies within it and owns nothing, so no capability held there can change the confinement.

pub mod allocation;
pub mod channel;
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
mod users;

use std::{ffi::OsString, fmt::Display, process::ExitCode};

pub use host_image::install_times;
pub use spec::{Bind, Cgroup, ID_COUNT, Ids, Job, Network, Range, Reply, Root, Setup, Spec};

/// What follows `sandbox` on the agent's command line:
///
/// - `launcher`: standard input is a [`channel`] that brings one [`Setup`], then any number of [`Spec`]s.
/// - `run`: standard input brings one [`Job`]. Prints `ready`, and lives exactly as long as the sandbox.
/// - `connect SOCKET`: joins standard input and output to the agent behind that socket.
/// - `allocation ORDER` and `attach LOG SOCKET`: the two above in a Slurm job.
pub fn main(args: Vec<OsString>) -> ExitCode {
    let outcome = match args.as_slice() {
        [mode] if mode == "launcher" => launcher::serve(),
        [mode] if mode == "run" => standalone::run(),
        [mode, socket] if mode == "connect" => standalone::connect(socket.as_ref()),
        [mode, order] if mode == "allocation" => allocation::start(order),
        [mode, log, socket] if mode == "attach" => allocation::attach(log.as_ref(), socket.as_ref()),
        _ => Err("usage: sandbox launcher | run | connect SOCKET | allocation ORDER | attach LOG SOCKET".into()),
    };
    outcome.map_or_else(
        |problem| {
            eprintln!("{problem}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

/// An error is a sentence for the operator.
type Result<T> = std::result::Result<T, String>;

trait Context<T> {
    /// Says "cannot `action`" before the cause.
    fn cannot(self, action: impl Display) -> Result<T>;
}

impl<T, E: Display> Context<T> for std::result::Result<T, E> {
    fn cannot(self, action: impl Display) -> Result<T> {
        self.map_err(|cause| format!("cannot {action}: {cause}"))
    }
}
