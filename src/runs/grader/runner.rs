//! The grader's use of one runner: uploads, commands, and what it means when the link breaks.

use std::{
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::TryStreamExt;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, info_span};

use super::{
    contract::{Halt, Stop, Supervisor},
    data::{DataSource, unreadable},
    layout::Placed,
    steps::Defaults,
};
use crate::{
    config::RunSettings,
    languages::default_variables,
    link::{
        FileError, Link, LinkError, MAX_STDERR, Step, StepEnd, StepError, StepExit, StepInput, StepOutput, WriteFailure,
    },
    model::{Ending, Megabytes, run::Verdict},
    pool::{Access, AccessKind, Claimed, EndReason, Pool, RunnerGuard},
    runs::{
        job::{self, Data, StdoutLimit},
        judge,
        outcome::Judgement,
    },
};

const UNWRITTEN: &str = "its files could not be written";
/// How often a runner's lease is renewed while it is in use.
const TOUCH_INTERVAL: Duration = Duration::from_secs(30);
/// A step may wait for a core for this many times its limit, and for half of the step timeout.
const MAX_SLOWDOWN: u32 = 4;

/// What all runners of one job share.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub pool: &'a Pool,
    pub settings: &'a RunSettings,
    pub data: &'a DataSource,
    pub supervisor: &'a dyn Supervisor,
    /// How often the present case has been starved. Each time doubles the wait that is excused.
    pub starvations: u32,
}

/// A claimed runner, while a job is graded in it.
pub(super) struct Runner<'a> {
    pub link: Link,
    pub context: Context<'a>,
    /// The memory of the environment's runners.
    pub memory: Megabytes,
    /// The engine has killed the runner for its use of memory.
    pub out_of_memory: bool,
    /// The disk is not shared with the host, so only the run itself can fill it.
    has_own_disk: bool,
    process_limit: Option<u32>,
    guard: Arc<RunnerGuard>,
    _renewal: AbortOnDropHandle<()>,
}

impl<'a> Runner<'a> {
    /// Starts to use a runner. Gives `None` if it has gone, if an update of its environment has outdated it, or if its
    /// agent is one that an earlier release left idle.
    pub async fn enter(context: Context<'a>, claimed: &Claimed, access: Access) -> Option<Self> {
        // The pool refuses a reset in an outdated runner.
        let reset = context.pool.enter(&claimed.id, access.clone(), AccessKind::Reset);
        let execution = context.pool.enter(&claimed.id, access, AccessKind::Execution);
        let (_, guard) = tokio::try_join!(reset, execution).ok()?;
        let link = guard.link().await.ok().filter(Link::runs_steps)?;
        let limits = context.pool.limits(&claimed.environment.spec);
        let guard = Arc::new(guard);
        let watched = Arc::downgrade(&guard);
        let renewal = tokio::spawn(async move {
            while let Some(()) = watched.upgrade().map(|guard| guard.touch()) {
                tokio::time::sleep(TOUCH_INTERVAL).await;
            }
        });
        Some(Self {
            link,
            context,
            memory: claimed.environment.spec.memory_limit,
            out_of_memory: false,
            has_own_disk: limits.own_disk,
            process_limit: limits.processes,
            guard,
            _renewal: AbortOnDropHandle::new(renewal),
        })
    }

    /// What applies to `step` in this runner. With `has_language`, it gets the catalogue's variables.
    ///
    /// Nobody judges what a compiler or a checker prints, so by default stdout is cut like stderr, and only a flood ends it.
    pub fn defaults(&self, step: &job::Step, memory: Option<Megabytes>, has_language: bool) -> Defaults {
        let memory = memory.map_or(self.memory, |wanted| wanted.min(self.memory));
        // A later variable replaces an earlier one of its name.
        let mut variables = if has_language { default_variables(memory) } else { Vec::new() };
        variables.extend(self.guard.variables().map(|(name, value)| (name.clone(), value.clone())));
        let kept_bytes = self.context.settings.output_size.as_usize();
        Defaults {
            memory,
            stdout: StdoutLimit { bytes: kept_bytes.max(MAX_STDERR as usize), source: "for a compiler".into() },
            stderr_bytes: kept_bytes,
            variables,
            process_limit: self.process_limit,
            max_cpu_wait: self.max_cpu_wait(step.time_limit),
        }
    }

    /// How long a step with this time limit may wait for a core.
    pub fn max_cpu_wait(&self, time_limit: Duration) -> Duration {
        let usual = time_limit.saturating_mul(MAX_SLOWDOWN).saturating_add(self.context.settings.step_timeout / 2);
        usual.saturating_mul(1 << self.context.starvations)
    }

    /// Tells the supervisor how long `step` may take. The step timeout, which it adds, covers a part of that.
    pub fn announce(&self, step: &Step) {
        let cpu_wait = step.options.max_cpu_wait.saturating_sub(self.context.settings.step_timeout / 2);
        self.context
            .supervisor
            .step_begins(step.time_limit.saturating_add(cpu_wait).saturating_add(step.options.max_excused));
    }

    /// Finds out why the link broke. `Ok` means that the runner ran out of memory, which is the program's doing.
    pub async fn explain_loss(&mut self, error: LinkError) -> Result<(), Halt> {
        let cause = match self.guard.end_reason(&self.link).await {
            EndReason::Ended(Ending::OutOfMemory) => {
                self.out_of_memory = true;
                return Ok(());
            }
            EndReason::Ended(ending) => format!("its runner was lost: {ending}"),
            EndReason::Deleted => "its runner was deleted".into(),
            EndReason::Held { timed_out: false } => "its runner's lease was ended".into(),
            EndReason::TimedOut | EndReason::Held { timed_out: true } => "its runner's lease ran out".into(),
            EndReason::LinkBroke => error.to_string(),
        };
        Err(Halt::fault(cause))
    }

    /// Deletes, and then writes `files`. If the run's own doing prevents that, gives the judgement of the step that
    /// needed them.
    pub async fn update(&mut self, delete: Vec<String>, files: Vec<Placed>) -> Result<Option<Judgement>, Halt> {
        if delete.is_empty() && files.is_empty() {
            return Ok(None);
        }
        let span = info_span!("run.upload", files = files.len());
        match self.write(delete, files).instrument(span).await {
            Ok(()) => Ok(None),
            Err(WriteError::Data(error)) => Err(unreadable(error)),
            Err(WriteError::Runner(FileError::Link(error))) => {
                self.explain_loss(error).await?;
                Ok(Some(judge::never_ran(Verdict::MemoryLimit, UNWRITTEN, &Ending::OutOfMemory.to_string())))
            }
            Err(WriteError::Runner(FileError::Unwritable(cause, failure))) if self.is_the_runs_doing(failure) => {
                Ok(Some(judge::never_ran(Verdict::RuntimeError, UNWRITTEN, &cause)))
            }
            Err(WriteError::Runner(error)) => Err(Halt::fault(format!("{UNWRITTEN}: {error}"))),
        }
    }

    async fn write(&self, delete: Vec<String>, files: Vec<Placed>) -> Result<(), WriteError> {
        let mut update = self.link.begin_update().await.map_err(FileError::Link)?;
        for path in delete {
            update.delete(path).await.map_err(FileError::Link)?;
        }
        for Placed { path, content, mode, for_learner } in files {
            update.create(path, Some(mode), for_learner).await.map_err(FileError::Link)?;
            let mut chunks = self.context.data.stream(&content).await?;
            while let Some(chunk) = chunks.try_next().await? {
                update.write(&chunk).await.map_err(FileError::Link)?;
            }
        }
        Ok(update.commit().await?)
    }

    /// Whether an upload failed for what the run itself has put into the runner, and so would fail again.
    fn is_the_runs_doing(&self, failure: WriteFailure) -> bool {
        failure == WriteFailure::PathConflict || (failure == WriteFailure::NoSpace && self.has_own_disk)
    }

    /// Runs a step with `stdin` as its input.
    pub async fn execute(&mut self, step: &Step, stdin: &Data) -> Result<(StepExit, StepOutput), Halt> {
        self.announce(step);
        let data = self.context.data;
        let shared =
            if self.link.carries_descriptors() { data.open_shared(stdin).await.map_err(unreadable)? } else { None };
        let is_passed = shared.is_some();
        let input = shared.map_or(StepInput::StreamedFile { size: stdin.len() }, |file| StepInput::Passed(file.into()));
        let mut output = StepOutput::default();
        let started = Instant::now();
        let exit = match self.link.start_step(&Step { stdin: input, ..step.clone() }).await {
            Err(error) => Err(error),
            Ok(mut running) => {
                let control = running.control();
                let send_input = async {
                    if !is_passed {
                        let mut chunks = data.stream(stdin).await?;
                        while let Some(chunk) = chunks.try_next().await?.filter(|_| !control.has_exited()) {
                            control.input(chunk).await;
                        }
                    }
                    io::Result::Ok(())
                };
                tokio::select! {
                    biased;
                    Err(error) = send_input => return Err(unreadable(error)),
                    exit = running.finish(&mut output) => exit,
                }
            }
        };
        Ok((self.settle(step, exit, started).await?, output))
    }

    /// Turns the end of a step into its exit, unless that would be no grade.
    pub async fn settle(
        &mut self,
        step: &Step,
        exit: Result<StepExit, StepError>,
        started: Instant,
    ) -> Result<StepExit, Halt> {
        let exit = match exit {
            Ok(exit) => exit,
            Err(StepError::Link(error)) => {
                let wall_time = started.elapsed();
                self.explain_loss(error).await?;
                killed_with_runner(wall_time, step.memory_limit)
            }
            Err(error) => return Err(Halt::fault(error)),
        };
        self.context.supervisor.used_cpu(exit.cpu_time);
        if exit.end == StepEnd::TimeLimit && exit.cpu_wait > step.options.max_cpu_wait {
            return Err(Stop::Starved.into());
        }
        Ok(exit)
    }
}

#[derive(Debug, thiserror::Error)]
enum WriteError {
    #[error(transparent)]
    Data(#[from] io::Error),
    #[error(transparent)]
    Runner(#[from] FileError),
}

/// The exit of a command whose whole runner the engine has killed for its use of memory.
fn killed_with_runner(wall_time: Duration, memory_limit: u64) -> StepExit {
    StepExit {
        end: StepEnd::MemoryLimit,
        code: 128 + libc::SIGKILL as u8,
        signal: Some(libc::SIGKILL),
        wall_time,
        memory_kb: memory_limit / 1024,
        ..StepExit::default()
    }
}
