//! Running one step of a graded run: a compiler, or a program on one case.

use std::time::Duration;

use bytes::Bytes;

use super::{
    error::LinkError,
    execution::{Control, Execution, Output},
    handle::Link,
    step_spec::{Step, StepInput},
};
use crate::wire::{Exit, ExitReason, Features, Finding};

/// The most pieces whose order is recorded.
const MAX_PIECES: usize = 4096;

/// What a step printed, up to its limits.
#[derive(Debug, Default)]
pub struct StepOutput {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    /// Bytes followed those in `stdout`.
    pub stdout_is_cut: bool,
    /// How many bytes followed those in `stderr`.
    pub stderr_cut: u64,
    /// The last of the bytes that were cut, at most 4 KiB. A crash's message is usually there.
    pub stderr_tail: Vec<u8>,
    /// With `records_order`, the lengths of the first pieces that arrived, of stdout and stderr in turn.
    pub order: Vec<u32>,
}

/// How a step ended, and what it used.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StepExit {
    pub end: StepEnd,
    /// 128 plus the signal, if there was one.
    pub code: u8,
    pub signal: Option<i32>,
    pub wall_time: Duration,
    pub cpu_time: Duration,
    /// The time for which it could have run, and had no core.
    pub cpu_wait: Duration,
    /// What was added to its time limit.
    pub extra_time: Duration,
    /// The peak of the figure that the memory limit applies to.
    pub memory_kb: u64,
    /// How many processes outlived the command and the wait for its children, and were killed.
    pub left_behind: u32,
    /// For each of `measured_files`, its size if it is a regular file.
    pub file_sizes: Vec<Option<u64>>,
}

/// What ended a step. A limit that was passed counts even if the command then ended by itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum StepEnd {
    #[default]
    Exited,
    Signalled,
    TimeLimit,
    CpuTimeLimit,
    MemoryLimit,
    StdoutLimit,
    /// It wrote more than `max_stderr` to stderr.
    StderrFlood,
    /// It changed one of `guarded_files`.
    Tampered,
    /// The exit code is 127, and this program of the command line is not installed.
    CommandNotFound(String),
}

/// Why a step has no result.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StepError {
    #[error(transparent)]
    Link(#[from] LinkError),
    /// The runner was started before an upgrade. A new one can run the step.
    #[error("the runner's agent is of an earlier release (protocol version {version}) and cannot run graded steps")]
    OldAgent { version: u32 },
    /// The command could not start, or failed while the machine could start no processes.
    #[error("the runner's machine is out of process ids")]
    NoProcessIds,
    /// By `Control::kill`, or from outside the link. The figures are those up to then.
    #[error("the runner could not run the command: it was killed from outside")]
    Killed(Box<StepExit>),
    #[error("the runner could not run the command: {0}")]
    Failed(String),
}

/// A step under way. Dropping it kills the step.
pub struct RunningStep {
    execution: Execution,
    /// The bytes that each stream may still have.
    stdout_room: usize,
    stderr_room: usize,
    cuts_stdout: bool,
    stdout_is_cut: bool,
    stderr_bytes: u64,
    stderr_cut: u64,
    max_stderr: u64,
    stderr_tail: Vec<u8>,
    records_order: bool,
}

/// What a step yields.
pub enum StepEvent {
    Stdout(Bytes),
    Stderr(Bytes),
    /// It comes after all output.
    End(Result<StepExit, StepError>),
}

impl Link {
    /// Whether the agent can run steps. One that an earlier release has started cannot.
    pub fn runs_steps(&self) -> bool {
        self.supports(Features::STEPS) && self.supports(Features::STEP_OPTIONS)
    }

    /// Runs a step to its end. Fills `output` as it goes, so that it is there even if the runner is
    /// lost. Dropping the future kills the step.
    pub async fn run_step(&self, step: &Step, output: &mut StepOutput) -> Result<StepExit, StepError> {
        let mut running = self.start_step(step).await?;
        let control = running.control();
        let send_input = async {
            if let StepInput::File(bytes) = &step.stdin {
                control.input(bytes.clone()).await;
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            never = send_input => never,
            exit = running.finish(output) => exit,
        }
    }

    /// Starts a step. The caller sends its input, unless that is `Passed`.
    pub async fn start_step(&self, step: &Step) -> Result<RunningStep, StepError> {
        if !self.runs_steps() {
            return Err(StepError::OldAgent { version: self.version() });
        }
        let descriptors = step.descriptors();
        if !descriptors.is_empty() && !self.carries_descriptors() {
            return Err(StepError::Failed("its link cannot carry descriptors".into()));
        }
        Ok(RunningStep {
            execution: self.execute_with(step.command(), step.exec_options(), descriptors).await?,
            stdout_room: step.stdout_limit,
            stderr_room: step.stderr_limit,
            cuts_stdout: step.options.cuts_stdout,
            stdout_is_cut: false,
            stderr_bytes: 0,
            stderr_cut: 0,
            max_stderr: step.max_stderr(),
            stderr_tail: Vec::new(),
            records_order: step.options.records_order,
        })
    }
}

impl RunningStep {
    pub fn control(&self) -> Control {
        self.execution.control()
    }

    /// Waits for output within the step's limits, which the agent is not trusted to keep. Cancel-safe.
    pub async fn next(&mut self) -> StepEvent {
        loop {
            match self.execution.next().await {
                Output::Stdout(mut bytes) => {
                    if cut(&mut bytes, &mut self.stdout_room) > 0 && !self.stdout_is_cut {
                        self.stdout_is_cut = true;
                        if !self.cuts_stdout {
                            self.control().kill();
                        }
                    }
                    if !bytes.is_empty() {
                        return StepEvent::Stdout(bytes);
                    }
                }
                Output::Stderr(mut bytes) => {
                    let was_flooded = self.is_flooded();
                    self.stderr_cut += cut(&mut bytes, &mut self.stderr_room) as u64;
                    self.stderr_bytes += bytes.len() as u64;
                    if self.is_flooded() && !was_flooded {
                        self.control().kill();
                    }
                    if !bytes.is_empty() {
                        return StepEvent::Stderr(bytes);
                    }
                }
                Output::End(exit) => {
                    return StepEvent::End(exit.map_err(Into::into).and_then(|exit| self.conclude(exit)));
                }
            }
        }
    }

    /// Adds the rest of the step's output to `output`, and gives its exit. Cancel-safe.
    pub async fn finish(&mut self, output: &mut StepOutput) -> Result<StepExit, StepError> {
        loop {
            let event = self.next().await;
            if let Some(exit) = self.record(event, output) {
                return exit;
            }
        }
    }

    /// Adds an event of this step to `output`. Gives the exit if it was the last one.
    pub fn record(&mut self, event: StepEvent, output: &mut StepOutput) -> Option<Result<StepExit, StepError>> {
        let (kept, bytes, turn) = match event {
            StepEvent::Stdout(bytes) => (&mut output.stdout, bytes, 0),
            StepEvent::Stderr(bytes) => (&mut output.stderr, bytes, 1),
            StepEvent::End(exit) => {
                output.stdout_is_cut = self.stdout_is_cut;
                output.stderr_cut = self.stderr_cut;
                output.stderr_tail = std::mem::take(&mut self.stderr_tail);
                return Some(exit);
            }
        };
        kept.extend_from_slice(&bytes);
        if self.records_order && output.order.len() < MAX_PIECES {
            while output.order.len().checked_sub(1).is_none_or(|last| last % 2 != turn) {
                output.order.push(0);
            }
            *output.order.last_mut().expect("it has been added") += bytes.len() as u32;
        }
        None
    }

    fn is_flooded(&self) -> bool {
        self.stderr_bytes + self.stderr_cut > self.max_stderr
    }

    fn conclude(&mut self, exit: Exit) -> Result<StepExit, StepError> {
        let Exit { reason, code, signal, wall_time, cpu_time, memory_kb, .. } = exit;
        let mut exit = StepExit { code, signal, wall_time, cpu_time, memory_kb, ..StepExit::default() };
        let mut out_of_memory = false;
        let mut tampered = false;
        let mut missing_program = None;
        for finding in std::mem::take(&mut self.execution.findings) {
            match finding {
                Finding::NoProcessIds => return Err(StepError::NoProcessIds),
                Finding::MachineOutOfMemory => return Err(StepError::Failed("its machine ran out of memory".into())),
                Finding::MemoryLimit => out_of_memory = true,
                Finding::Tampered => tampered = true,
                Finding::MissingProgram(name) => missing_program = Some(name),
                Finding::CpuWait(time) => exit.cpu_wait = time,
                Finding::ExtraTime(time) => exit.extra_time = time,
                Finding::LeftBehind(count) => exit.left_behind = count,
                Finding::FileSizes(sizes) => exit.file_sizes = sizes,
                Finding::StderrCut { bytes, tail } => {
                    self.stderr_cut += bytes;
                    self.stderr_tail = tail;
                }
            }
        }
        exit.end = match reason {
            ExitReason::NotStarted(cause) => return Err(StepError::Failed(cause)),
            _ if out_of_memory => StepEnd::MemoryLimit,
            _ if self.stdout_is_cut && !self.cuts_stdout => StepEnd::StdoutLimit,
            _ if self.is_flooded() => StepEnd::StderrFlood,
            ExitReason::Killed => return Err(StepError::Killed(Box::new(exit))),
            ExitReason::TimeLimit => StepEnd::TimeLimit,
            ExitReason::CpuTimeLimit => StepEnd::CpuTimeLimit,
            _ if tampered => StepEnd::Tampered,
            ExitReason::Signalled => StepEnd::Signalled,
            ExitReason::Exited => missing_program.map_or(StepEnd::Exited, StepEnd::CommandNotFound),
        };
        Ok(exit)
    }
}

/// Shortens `bytes` to `room`, takes them off it, and tells how many were dropped.
fn cut(bytes: &mut Bytes, room: &mut usize) -> usize {
    let dropped = bytes.len().saturating_sub(*room);
    bytes.truncate(*room);
    *room -= bytes.len();
    dropped
}
