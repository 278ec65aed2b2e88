//! Running one step of a graded run: a compiler, or a program on one case.

use std::{pin::pin, time::Duration};

use bytes::Bytes;

use super::{error::LinkError, execution::Output, handle::Link};
use crate::wire::{Command, ExecOption, Exit, ExitReason, Features, Finding};

/// A step that writes more than this to stderr is killed.
pub const MAX_STDERR: u64 = 64 << 20;
/// How long children that hold the output streams may go on after the command's exit.
const CHILDREN_TIMEOUT: Duration = Duration::from_secs(1);
/// A failed step is the machine's fault if this many processes cannot be started after it. A runtime
/// such as the JVM needs about as many threads.
const PROBED_PROCESSES: u32 = 32;

/// A command with its input and limits.
#[derive(Clone, Debug)]
pub struct Step {
    pub line: String,
    pub env: Vec<(String, String)>,
    /// The command gets this as a read-only regular file, which is complete before the clock starts.
    pub stdin: Bytes,
    pub time_limit: Duration,
    pub cpu_time_limit: Option<Duration>,
    /// In bytes. The stack may use all of it, and files do not count.
    pub memory_limit: u64,
    /// The runner's own limit, if it is known. It tells whose fault a lack of process ids is.
    pub process_limit: Option<u32>,
    /// A command that prints more is killed.
    pub stdout_limit: usize,
    /// A command that prints more goes on, and the rest is cut.
    pub stderr_limit: usize,
}

/// What a step printed, up to its limits.
#[derive(Debug, Default)]
pub struct StepOutput {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    /// How many bytes followed those in `stderr`.
    pub stderr_cut: u64,
    /// The last of the bytes that were cut, at most 4 KiB. A crash's message is usually there.
    pub stderr_tail: Vec<u8>,
}

/// How a step ended, and what it used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StepExit {
    pub end: StepEnd,
    /// 128 plus the signal, if there was one.
    pub code: u8,
    pub signal: Option<i32>,
    pub wall_time: Duration,
    pub cpu_time: Duration,
    /// The longest time that one of its threads waited for a core.
    pub cpu_wait: Duration,
    /// The peak of the figure that the memory limit applies to.
    pub memory_kb: u64,
    /// How many processes outlived the command and the wait for its children, and were killed.
    pub left_behind: u32,
}

/// What ended a step. A limit that was passed counts even if the command then ended by itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StepEnd {
    Exited,
    Signalled,
    TimeLimit,
    CpuTimeLimit,
    MemoryLimit,
    StdoutLimit,
    /// It wrote more than [`MAX_STDERR`] to stderr.
    StderrFlood,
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
    #[error("the runner could not run the command: {0}")]
    Failed(String),
}

impl Link {
    /// Runs a step to its end. Fills `output` as it goes, so that it is there even if the runner is
    /// lost. Dropping the future kills the step.
    pub async fn run_step(&self, step: &Step, output: &mut StepOutput) -> Result<StepExit, StepError> {
        if !self.supports(Features::STEPS) {
            return Err(StepError::OldAgent { version: self.version() });
        }
        let mut execution = self.execute_with(step.command(), step.options()).await?;
        let control = execution.control();
        let mut send_input = pin!(async {
            control.input(step.stdin.clone()).await;
            std::future::pending().await
        });
        let mut stdout_overflowed = false;
        let exit = loop {
            let next = tokio::select! {
                biased;
                never = &mut send_input => never,
                next = execution.next() => next,
            };
            match next {
                Output::Stdout(bytes) => {
                    if !append(&mut output.stdout, &bytes, step.stdout_limit) && !stdout_overflowed {
                        stdout_overflowed = true;
                        control.kill();
                    }
                }
                // The agent cuts stderr, but is not trusted to.
                Output::Stderr(bytes) => _ = append(&mut output.stderr, &bytes, step.stderr_limit),
                Output::End(exit) => break exit?,
            }
        };
        conclude(exit, std::mem::take(&mut execution.findings), stdout_overflowed, output)
    }
}

impl Step {
    fn command(&self) -> Command {
        Command {
            line: self.line.clone(),
            env: self.env.clone(),
            privileged: false,
            terminal: None,
            time_limit: Some(self.time_limit),
            cpu_time_limit: self.cpu_time_limit,
            graded: true,
        }
    }

    fn options(&self) -> Vec<ExecOption> {
        // The probe must stay well within the runner's own limit, which the agent's processes share.
        let probed = self.process_limit.map_or(PROBED_PROCESSES, |limit| PROBED_PROCESSES.min(limit / 2));
        vec![
            ExecOption::InputFile { size: self.stdin.len() as u64 },
            ExecOption::MemoryLimit(self.memory_limit),
            ExecOption::CutStderr { keep: self.stderr_limit as u64, max: MAX_STDERR },
            ExecOption::AwaitChildren(CHILDREN_TIMEOUT),
            ExecOption::ProbeProcessIds(probed),
        ]
    }
}

/// Appends as much as `limit` allows, and returns whether that was all.
fn append(kept: &mut Vec<u8>, bytes: &[u8], limit: usize) -> bool {
    let room = limit.saturating_sub(kept.len());
    kept.extend_from_slice(&bytes[..room.min(bytes.len())]);
    bytes.len() <= room
}

fn conclude(
    exit: Exit,
    findings: Vec<Finding>,
    stdout_overflowed: bool,
    output: &mut StepOutput,
) -> Result<StepExit, StepError> {
    let mut out_of_memory = false;
    let mut missing_program = None;
    let mut cpu_wait = Duration::ZERO;
    let mut left_behind = 0;
    for finding in findings {
        match finding {
            Finding::NoProcessIds => return Err(StepError::NoProcessIds),
            Finding::MachineOutOfMemory => return Err(StepError::Failed("its machine ran out of memory".into())),
            Finding::MemoryLimit => out_of_memory = true,
            Finding::MissingProgram(name) => missing_program = Some(name),
            Finding::CpuWait(time) => cpu_wait = time,
            Finding::LeftBehind(count) => left_behind = count,
            Finding::StderrCut { bytes, tail } => {
                output.stderr_cut = bytes;
                output.stderr_tail = tail;
            }
        }
    }
    let end = match exit.reason {
        ExitReason::NotStarted(cause) => return Err(StepError::Failed(cause)),
        _ if out_of_memory => StepEnd::MemoryLimit,
        _ if stdout_overflowed => StepEnd::StdoutLimit,
        _ if output.stderr.len() as u64 + output.stderr_cut > MAX_STDERR => StepEnd::StderrFlood,
        ExitReason::Killed => return Err(StepError::Failed("it was killed from outside".into())),
        ExitReason::TimeLimit => StepEnd::TimeLimit,
        ExitReason::CpuTimeLimit => StepEnd::CpuTimeLimit,
        ExitReason::Signalled => StepEnd::Signalled,
        ExitReason::Exited => missing_program.map_or(StepEnd::Exited, StepEnd::CommandNotFound),
    };
    let Exit { code, signal, wall_time, cpu_time, memory_kb, .. } = exit;
    Ok(StepExit { end, code, signal, wall_time, cpu_time, cpu_wait, memory_kb, left_behind })
}
