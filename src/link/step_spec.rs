//! What a step of a graded run is to do, and the request that says so.

use std::{os::fd::OwnedFd, sync::Arc, time::Duration};

use bytes::Bytes;

use crate::wire::{Command, ExecOption, Rlimit};

/// By default, a step that writes more than this to stderr is killed.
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
    pub stdin: StepInput,
    pub time_limit: Duration,
    pub cpu_time_limit: Option<Duration>,
    /// In bytes. The stack may use all of it, and files do not count.
    pub memory_limit: u64,
    /// The runner's own limit, if it is known. It tells whose fault a lack of process ids is.
    pub process_limit: Option<u32>,
    /// A command that prints more is killed, unless `cuts_stdout`.
    pub stdout_limit: usize,
    /// A command that prints more goes on, and the rest is cut.
    pub stderr_limit: usize,
    pub options: StepOptions,
}

/// What a step reads.
#[derive(Clone, Debug)]
pub enum StepInput {
    /// A read-only regular file, which is complete before the clock starts.
    File(Bytes),
    /// The same, with this many bytes that the caller sends through the step's `Control`.
    StreamedFile { size: u64 },
    /// A pipe, which the caller feeds through the step's `Control`.
    Pipe,
    /// Needs a link that `carries_descriptors`.
    Passed(Arc<OwnedFd>),
}

impl Default for StepInput {
    fn default() -> Self {
        Self::File(Bytes::new())
    }
}

impl From<Vec<u8>> for StepInput {
    fn from(bytes: Vec<u8>) -> Self {
        Self::File(bytes.into())
    }
}

/// What only some steps need.
#[derive(Clone, Debug, Default)]
pub struct StepOptions {
    /// The working directory, within the workspace.
    pub directory: Option<String>,
    pub limits: Vec<(Rlimit, u64)>,
    /// Stdout goes here, and not to the server. Needs a link that `carries_descriptors`.
    pub stdout: Option<Arc<OwnedFd>>,
    /// Past `stdout_limit`, the rest is dropped and the command goes on.
    pub cuts_stdout: bool,
    /// A command that writes more to stderr is killed. By default [`MAX_STDERR`].
    pub max_stderr: Option<u64>,
    /// Stderr goes where stdout does.
    pub merges_output: bool,
    /// The output's `order` is recorded.
    pub records_order: bool,
    /// Children are killed as soon as the command has exited.
    pub ends_with_command: bool,
    /// Up to this much waiting for a core is added to the time limit.
    pub max_cpu_wait: Duration,
    /// Up to this much waiting for a partner is added to the time limit.
    pub max_excused: Duration,
    /// `Control::busy_time` tells how long it has run so far.
    pub reports_busy_time: bool,
    /// Files of root's. Where the learner can change them, doing so ends the step as `Tampered`.
    pub guarded_files: Vec<String>,
    /// Files whose sizes the exit tells.
    pub measured_files: Vec<String>,
}

impl Step {
    pub(super) fn command(&self) -> Command {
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

    pub(super) fn max_stderr(&self) -> u64 {
        self.options.max_stderr.unwrap_or(MAX_STDERR)
    }

    pub(super) fn exec_options(&self) -> Vec<ExecOption> {
        let StepOptions { directory, limits, guarded_files, measured_files, .. } = self.options.clone();
        let StepOptions { max_cpu_wait, max_excused, .. } = self.options;
        // The probe must stay well within the runner's own limit, which the agent's processes share.
        let probed = self.process_limit.map_or(PROBED_PROCESSES, |limit| PROBED_PROCESSES.min(limit / 2));
        let input = match &self.stdin {
            StepInput::File(bytes) => Some(ExecOption::InputFile { size: bytes.len() as u64 }),
            StepInput::StreamedFile { size } => Some(ExecOption::InputFile { size: *size }),
            StepInput::Pipe => None,
            StepInput::Passed(_) => Some(ExecOption::PassedInput),
        };
        // The agent reads a stderr that it cuts in batches, which would blur the order. The server cuts it then.
        let cut_stderr = ExecOption::CutStderr { keep: self.stderr_limit as u64, max: self.max_stderr() };
        let options = [
            input,
            self.options.stdout.as_ref().map(|_| ExecOption::PassedOutput),
            Some(ExecOption::MemoryLimit(self.memory_limit)),
            (!self.options.records_order).then_some(cut_stderr),
            (!self.options.ends_with_command).then_some(ExecOption::AwaitChildren(CHILDREN_TIMEOUT)),
            Some(ExecOption::ProbeProcessIds(probed)),
            self.options.merges_output.then_some(ExecOption::MergeOutput),
            self.options.cuts_stdout.then_some(ExecOption::CutStdout { keep: self.stdout_limit as u64 }),
            directory.map(ExecOption::Directory),
            (!max_cpu_wait.is_zero()).then_some(ExecOption::ExcuseCpuWait { max: max_cpu_wait }),
            (!max_excused.is_zero()).then_some(ExecOption::ExcuseTime { max: max_excused }),
            self.options.reports_busy_time.then_some(ExecOption::ReportBusyTime),
            (!guarded_files.is_empty()).then_some(ExecOption::GuardFiles(guarded_files)),
            (!measured_files.is_empty()).then_some(ExecOption::MeasureFiles(measured_files)),
        ];
        let limits = limits.into_iter().map(|(limit, value)| ExecOption::Limit(limit, value));
        options.into_iter().flatten().chain(limits).collect()
    }

    /// The descriptors that `exec_options` names, in their order.
    pub(super) fn descriptors(&self) -> Vec<Arc<OwnedFd>> {
        let input = if let StepInput::Passed(input) = &self.stdin { Some(input) } else { None };
        input.into_iter().chain(&self.options.stdout).cloned().collect()
    }
}
