//! The options of an execution, as fields.

use std::{collections::VecDeque, io, os::fd::OwnedFd, time::Duration};

use crate::wire::{ExecOption, Rlimit};

/// What `ExecuteWith` adds to a command. The default is a plain `Execute`. `ExecOption` explains each field.
#[derive(Default)]
pub struct Extras {
    /// Whether the exit is sent with its findings.
    pub findings: bool,
    pub input_size: Option<u64>,
    pub memory_limit: Option<u64>,
    pub stderr_limits: Option<StderrLimits>,
    pub children_timeout: Duration,
    pub probed_processes: u32,
    pub merge_output: bool,
    pub kept_stdout: Option<u64>,
    pub limits: Vec<(Rlimit, u64)>,
    pub directory: Option<String>,
    pub max_cpu_wait: Duration,
    pub max_excused: Duration,
    pub reports_busy_time: bool,
    pub guarded_files: Vec<String>,
    pub measured_files: Vec<String>,
    pub passed_input: Passed,
    pub passed_output: Passed,
}

/// A stream that the server has opened.
#[derive(Default)]
pub enum Passed {
    /// The agent is to make the stream.
    #[default]
    No,
    Received(OwnedFd),
    /// The kernel had no room for the descriptor.
    Lost,
}

impl Passed {
    pub fn take(&mut self) -> io::Result<Option<OwnedFd>> {
        match std::mem::take(self) {
            Self::No => Ok(None),
            Self::Received(stream) => Ok(Some(stream)),
            Self::Lost => Err(io::Error::other("a stream that the server passed has not arrived")),
        }
    }
}

/// How many bytes of stderr are sent, and how many may be written.
#[derive(Clone, Copy)]
pub struct StderrLimits {
    pub keep: u64,
    pub max: u64,
}

impl Extras {
    /// Takes the descriptors that the options name from the front of `received`.
    pub fn new(options: Vec<ExecOption>, received: &mut VecDeque<OwnedFd>) -> Self {
        let mut next_descriptor = || received.pop_front().map_or(Passed::Lost, Passed::Received);
        let mut extras = Self { findings: true, ..Self::default() };
        for option in options {
            match option {
                ExecOption::InputFile { size } => extras.input_size = Some(size),
                ExecOption::MemoryLimit(bytes) => extras.memory_limit = Some(bytes),
                ExecOption::CutStderr { keep, max } => extras.stderr_limits = Some(StderrLimits { keep, max }),
                ExecOption::AwaitChildren(time) => extras.children_timeout = time,
                ExecOption::ProbeProcessIds(count) => extras.probed_processes = count,
                ExecOption::MergeOutput => extras.merge_output = true,
                ExecOption::CutStdout { keep } => extras.kept_stdout = Some(keep),
                ExecOption::Limit(limit, value) => extras.limits.push((limit, value)),
                ExecOption::Directory(path) => extras.directory = Some(path),
                ExecOption::ExcuseCpuWait { max } => extras.max_cpu_wait = max,
                ExecOption::ExcuseTime { max } => extras.max_excused = max,
                ExecOption::ReportBusyTime => extras.reports_busy_time = true,
                ExecOption::GuardFiles(paths) => extras.guarded_files = paths,
                ExecOption::MeasureFiles(paths) => extras.measured_files = paths,
                ExecOption::PassedInput => extras.passed_input = next_descriptor(),
                ExecOption::PassedOutput => extras.passed_output = next_descriptor(),
            }
        }
        extras
    }
}
