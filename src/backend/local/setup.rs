//! Runs an environment's `setup` command, and keeps what it wrote as a layer.

use std::{collections::VecDeque, sync::Arc};

use tokio::{net::UnixStream, task::spawn_blocking};

use super::{BackendError, Progress, Result, blocking, fault, fleet::Fleet, setup_sandbox::SetupSandbox};
use crate::{
    link::{Command, Exit, ExitReason, Link, LinkError, LinkOptions, Output},
    model::EnvironmentSpec,
};

/// How much of the end of a failed command's output the error quotes.
const QUOTED_BYTES: usize = 2000;

/// Runs `line` on the image with the digest `base`, unless that has been done. Returns the environment's digest.
pub async fn ensure_run(
    fleet: &Arc<Fleet>,
    spec: &EnvironmentSpec,
    line: &str,
    base: &str,
    progress: &Progress,
) -> Result<String> {
    if let Some(digest) = fleet.images.after_setup(spec, base) {
        return Ok(digest);
    }
    progress("running setup", 0, 0);
    let (starting, wanted, digest) = (fleet.clone(), spec.clone(), base.to_owned());
    let (sandbox, writes) = blocking(move || starting.start_for_setup(&wanted, &digest)).await?;
    let command = Command {
        // As in an execution: the shell would take the CR of a Windows line end for part of a word.
        line: line.replace("\r\n", "\n"),
        env: spec.variables.clone().unwrap_or_default().into_iter().collect(),
        privileged: true,
        time_limit: Some(fleet.settings.setup_timeout),
        ..Command::default()
    };
    if let Err(error) = run_in(&sandbox, fleet, command).await {
        // Dropping it waits for its processes to end.
        _ = spawn_blocking(move || drop((sandbox, writes))).await;
        return Err(error);
    }
    // Every process must have ended before the files are read, or one could swap a file for a link.
    blocking(move || sandbox.stop().map_err(fault)).await?;
    progress("storing what setup wrote", 0, 0);
    fleet.images.store_setup(spec, base, writes).await
}

async fn run_in(sandbox: &SetupSandbox, fleet: &Fleet, command: Command) -> Result<()> {
    let stream = UnixStream::connect(sandbox.socket()).await.map_err(fault)?;
    let (exit, output) = match Link::open(stream, LinkOptions::default()).await {
        Ok(link) => run(&link, command).await,
        Err(error) => (Err(error), String::new()),
    };
    if let Some(problem) = problem(exit, sandbox, fleet) {
        return Err(BackendError::Rejected(format!("setup {problem}. Its output ends with:\n{output}")));
    }
    Ok(())
}

/// How the command ended, and the end of what it printed.
pub async fn run(link: &Link, command: Command) -> (std::result::Result<Exit, LinkError>, String) {
    let mut tail = VecDeque::new();
    let execute = async {
        let mut execution = link.execute(command).await?;
        execution.control().end_input();
        loop {
            match execution.next().await {
                Output::Stdout(bytes) | Output::Stderr(bytes) => tail.extend(bytes),
                Output::End(exit) => return exit,
            }
            tail.drain(..tail.len().saturating_sub(QUOTED_BYTES));
        }
    };
    let exit = execute.await;
    (exit, String::from_utf8_lossy(tail.make_contiguous()).trim().to_owned())
}

/// Why a command in `sandbox` has failed, if it has.
pub fn problem(exit: std::result::Result<Exit, LinkError>, sandbox: &SetupSandbox, fleet: &Fleet) -> Option<String> {
    Some(match exit {
        Ok(Exit { reason: ExitReason::Exited, code: 0, .. }) => return None,
        _ if sandbox.ran_out_of_memory() => {
            format!("needed more than {} MB of memory (TIDEPOOL_LOCAL_SETUP_MEMORY)", sandbox.memory.0)
        }
        Ok(Exit { reason: ExitReason::TimeLimit, .. }) => {
            format!("took longer than {} s (TIDEPOOL_LOCAL_SETUP_TIMEOUT)", fleet.settings.setup_timeout.as_secs())
        }
        Ok(Exit { reason: ExitReason::NotStarted(cause), .. }) => format!("could not start: {cause}"),
        Ok(exit) => format!("exited with code {}", exit.code),
        Err(error) => format!("lost its sandbox: {error}"),
    })
}
