//! The grader's use of one runner: uploads, commands, and what it means when the link breaks.

use std::time::{Duration, Instant};

use bytes::Bytes;
use tracing::{Instrument, info_span};

use super::contract::{Fault, Supervisor};
use crate::{
    languages::default_variables,
    link::{FileError, Link, LinkError, Step, StepEnd, StepError, StepExit, StepOutput, Upload, WriteFailure},
    model::{Ending, Megabytes, run::Verdict},
    pool::{Access, AccessKind, Claimed, EndReason, Pool, RunnerGuard},
    runs::{
        job::{File, Job},
        judge::{self, Evidence, StepLimits},
        outcome::{Judgement, StepOutcome},
    },
};

const UNWRITTEN: &str = "its files could not be written";
/// The first version of the agent that runs steps.
const MIN_AGENT_VERSION: u32 = 2;

/// A claimed runner, while a job is graded in it.
pub(super) struct Runner<'a> {
    pub link: Link,
    /// The engine has killed the runner for its use of memory.
    pub out_of_memory: bool,
    /// The disk is not shared with the host, so only the run itself can fill it.
    has_own_disk: bool,
    process_limit: Option<u32>,
    guard: RunnerGuard,
    pub supervisor: &'a dyn Supervisor,
}

impl<'a> Runner<'a> {
    /// Starts to use a runner. Gives `None` if it has gone, if an update of its environment has outdated it, or if its
    /// agent is one that an earlier release left idle.
    pub async fn enter(pool: &Pool, claimed: &Claimed, access: Access, supervisor: &'a dyn Supervisor) -> Option<Self> {
        // The pool refuses a reset in an outdated runner.
        let reset = pool.enter(&claimed.id, access.clone(), AccessKind::Reset);
        let execution = pool.enter(&claimed.id, access, AccessKind::Execution);
        let (_, guard) = tokio::try_join!(reset, execution).ok()?;
        let link = guard.link().await.ok().filter(|link| link.version() >= MIN_AGENT_VERSION)?;
        let limits = pool.limits(&claimed.environment.spec);
        Some(Self {
            link,
            out_of_memory: false,
            has_own_disk: limits.own_disk,
            process_limit: limits.processes,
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
        let uploads = files.iter().map(|File { path, content, mode, .. }| Upload {
            path: path.clone(),
            content: content.inline().cloned().unwrap_or_default(),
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

    /// Runs one of the job's commands, and judges how it ended.
    pub async fn execute(
        &mut self,
        job: &Job,
        line: &str,
        stdin: Bytes,
        limits: &StepLimits,
    ) -> Result<StepOutcome, Fault> {
        self.begin_step(limits.time);
        let step = Step {
            line: line.into(),
            env: self.variables(job, limits.memory),
            stdin: crate::link::StepInput::File(stdin),
            options: Default::default(),
            time_limit: limits.time,
            cpu_time_limit: limits.cpu_time,
            memory_limit: limits.memory.bytes(),
            process_limit: self.process_limit,
            stdout_limit: limits.stdout.bytes,
            stderr_limit: limits.stderr_bytes,
        };
        let mut output = StepOutput::default();
        let started = Instant::now();
        let exit = match self.link.run_step(&step, &mut output).await {
            Ok(exit) => exit,
            Err(StepError::Link(error)) => {
                let wall_time = started.elapsed();
                self.explain_loss(error).await?;
                killed_with_runner(wall_time, limits.memory)
            }
            Err(error) => return Err(Fault(error.to_string())),
        };
        self.supervisor.used_cpu(exit.cpu_time);
        let out_of_memory = job.runtime.as_ref().map_or(&[][..], |runtime| &runtime.out_of_memory);
        let judgement = judge::judge_ending(&Evidence { exit: &exit, output: &output, out_of_memory }, limits);
        Ok(StepOutcome {
            judgement: judgement.map_err(Fault)?,
            stdout: output.stdout.into(),
            stderr: output.stderr.into(),
            truncated: output.stderr_cut > 0 || exit.end == StepEnd::StdoutLimit,
            order: Vec::new(),
        })
    }

    /// The language's variables, the environment's and the job's. A later one replaces an earlier one of its name.
    fn variables(&self, job: &Job, memory: Megabytes) -> Vec<(String, String)> {
        let mut variables = if job.runtime.is_some() { default_variables(memory) } else { Vec::new() };
        variables.extend(self.guard.variables().map(|(name, value)| (name.clone(), value.clone())));
        variables.extend_from_slice(&job.variables);
        variables
    }
}

/// The exit of a command whose whole runner the engine has killed for its use of memory.
fn killed_with_runner(wall_time: Duration, memory: Megabytes) -> StepExit {
    StepExit {
        end: StepEnd::MemoryLimit,
        code: 128 + libc::SIGKILL as u8,
        signal: Some(libc::SIGKILL),
        wall_time,
        cpu_time: Duration::ZERO,
        cpu_wait: Duration::ZERO,
        memory_kb: memory.bytes() / 1024,
        ..StepExit::default()
    }
}
