//! The agent binary's `sandbox` command.

use std::{ffi::OsString, process::ExitCode};

use super::{allocation, launcher, standalone};

/// Runs the mode that follows `sandbox` on the command line:
///
/// - `launcher`: standard input is a channel that brings one `Setup`, then any number of `Spec`s.
/// - `run`: standard input brings one `Job`. Prints `ready`, and lives exactly as long as the sandbox.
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
