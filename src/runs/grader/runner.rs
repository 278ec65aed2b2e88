//! The grader's use of one runner: uploads, commands, and what it means when the link breaks.

use std::{
    pin::pin,
    time::{Duration, Instant},
};

use bytes::Bytes;
use tracing::{Instrument, info_span};

use super::contract::{Fault, Supervisor};
use crate::{
    config::Limit,
    link::{Command, Exit, ExitReason, FileError, Link, LinkError, Output, Upload, WriteFailure, signal_name},
    model::{Ending, Megabytes, run::Verdict},
    pool::{Access, AccessKind, Claimed, EndReason, Pool, RunnerGuard},
    runs::{
        job::{File, Step},
        judge::{self, Evidence, Stream},
        outcome::{Judgement, StepOutcome},
    },
};

const UNWRITTEN: &str = "its files could not be written";

/// A claimed runner, while a job is graded in it.
pub(super) struct Runner<'a> {
    pub link: Link,
    /// The engine has killed the runner for its use of memory.
    pub out_of_memory: bool,
    memory: Megabytes,
    /// The disk is not shared with the host, so only the run itself can fill it.
    has_own_disk: bool,
    guard: RunnerGuard,
    supervisor: &'a dyn Supervisor,
}

/// What a command printed, up to the limit on each stream.
#[derive(Default)]
struct Printed {
    stdout: Vec<u8>,
    stderr: Vec<u8>,
    /// The stream that passed the limit.
    flooded: Option<Stream>,
}

impl<'a> Runner<'a> {
    /// `None` if the runner has gone, or an update of its environment has outdated it.
    pub async fn enter(pool: &Pool, claimed: &Claimed, access: Access, supervisor: &'a dyn Supervisor) -> Option<Self> {
        // The pool refuses a reset in an outdated runner.
        let reset = pool.enter(&claimed.id, access.clone(), AccessKind::Reset);
        let execution = pool.enter(&claimed.id, access, AccessKind::Execution);
        let (_, guard) = tokio::try_join!(reset, execution).ok()?;
        let link = guard.link().await.ok()?;
        let spec = &claimed.environment.spec;
        Some(Self {
            link,
            has_own_disk: pool.limits(spec).own_disk,
            out_of_memory: false,
            memory: spec.memory_limit,
            guard,
            supervisor,
        })
    }

    /// Tells the supervisor and the pool that a step begins which may take `time_limit`.
    pub fn begin_step(&self, time_limit: Duration) {
        self.supervisor.step_begins(time_limit);
        self.guard.touch();
    }

    /// Finds out why the link broke. `Ok` means that the runner ran out of memory, which is the learner's doing.
    pub async fn explain_loss(&mut self, error: LinkError) -> Result<(), Fault> {
        let cause = match self.guard.end_reason(&self.link).await {
            EndReason::Ended(Ending::OutOfMemory) => {
                self.out_of_memory = true;
                return Ok(());
            }
            EndReason::Ended(ending) => format!("its runner was lost: {ending}"),
            EndReason::Deleted => "its runner was deleted".into(),
            EndReason::TimedOut => "its runner's lease ran out".into(),
            EndReason::LinkBroke => error.to_string(),
        };
        Err(Fault(cause))
    }

    /// Writes `files`. If the run's own doing prevents that, gives the judgement of the step that needed them.
    pub async fn upload(&mut self, files: &[File]) -> Result<Option<Judgement>, Fault> {
        if files.is_empty() {
            return Ok(None);
        }
        let uploads = files.iter().map(|File { path, content, mode }| Upload {
            path: path.clone(),
            content: content.clone(),
            mode: Some(*mode),
            for_learner: true,
        });
        let upload = self.link.update_files(Vec::new(), uploads.collect());
        match upload.instrument(info_span!("run.upload", files = files.len())).await {
            Ok(()) => Ok(None),
            Err(FileError::Link(error)) => {
                self.explain_loss(error).await?;
                Ok(Some(judge::never_ran(Verdict::MemoryLimit, UNWRITTEN, &Ending::OutOfMemory.to_string())))
            }
            Err(FileError::Unwritable(cause, failure)) if self.is_the_runs_doing(failure) => {
                Ok(Some(judge::never_ran(Verdict::RuntimeError, UNWRITTEN, &cause)))
            }
            Err(error) => Err(Fault(format!("{UNWRITTEN}: {error}"))),
        }
    }

    /// Whether an upload failed for what the run itself has put into the runner, and so would fail again.
    fn is_the_runs_doing(&self, failure: WriteFailure) -> bool {
        failure == WriteFailure::PathConflict || (failure == WriteFailure::NoSpace && self.has_own_disk)
    }

    /// Runs a command, and judges how it ended.
    pub async fn execute(
        &mut self,
        step: &Step,
        variables: &[(String, String)],
        stdin: Bytes,
        output_limit: Limit,
    ) -> Result<StepOutcome, Fault> {
        self.begin_step(step.time_limit);
        let mut env = variables.to_vec();
        self.guard.add_variables(&mut env);
        let command = Command {
            line: step.command.clone(),
            env,
            time_limit: Some(step.time_limit),
            cpu_time_limit: step.cpu_time_limit,
            graded: true,
            ..Command::default()
        };
        let mut printed = Printed::default();
        let started = Instant::now();
        let exit = match run_to_end(&self.link, command, stdin, output_limit, &mut printed).await {
            Ok(exit) => exit,
            Err(error) => {
                let wall_time = started.elapsed();
                self.explain_loss(error).await?;
                self.killed_with_runner(wall_time)
            }
        };
        self.supervisor.used_cpu(exit.cpu_time);
        let signal =
            exit.signal.map(|number| signal_name(number).map_or_else(|| format!("SIG{number}"), str::to_owned));
        let evidence = Evidence { exit: &exit, signal, flooded: printed.flooded };
        Ok(StepOutcome {
            judgement: judge::judge_ending(evidence, step, output_limit).map_err(Fault)?,
            stdout: printed.stdout.into(),
            stderr: printed.stderr.into(),
            truncated: printed.flooded.is_some(),
        })
    }

    /// The exit of a command whose whole runner the engine has killed for its use of memory.
    fn killed_with_runner(&self, wall_time: Duration) -> Exit {
        Exit {
            reason: ExitReason::Signalled,
            code: 128 + libc::SIGKILL as u8,
            signal: Some(libc::SIGKILL),
            wall_time,
            cpu_time: Duration::ZERO,
            memory_kb: self.memory.bytes() / 1024,
            oom_killed: true,
        }
    }
}

/// Fills `printed` as the command runs, so that its output is there even if the runner is lost.
async fn run_to_end(
    link: &Link,
    command: Command,
    stdin: Bytes,
    limit: Limit,
    printed: &mut Printed,
) -> Result<Exit, LinkError> {
    let mut execution = link.execute(command).await?;
    let control = execution.control();
    let mut feed = pin!(async {
        control.input(stdin).await;
        control.end_input();
        std::future::pending().await
    });
    loop {
        let output = tokio::select! {
            biased;
            never = &mut feed => never,
            output = execution.next() => output,
        };
        let (stream, kept, bytes) = match output {
            Output::Stdout(bytes) => (Stream::Stdout, &mut printed.stdout, bytes),
            Output::Stderr(bytes) => (Stream::Stderr, &mut printed.stderr, bytes),
            Output::End(exit) => return exit,
        };
        let room = limit.as_usize() - kept.len();
        kept.extend_from_slice(&bytes[..room.min(bytes.len())]);
        if bytes.len() > room && printed.flooded.is_none() {
            printed.flooded = Some(stream);
            control.kill();
        }
    }
}
