//! Translates a job's step into one for the link, and the evidence that comes back into an outcome.

use std::time::Duration;

use crate::{
    link::{self, MAX_STDERR, Rlimit, StepExit, StepInput, StepOptions, StepOutput},
    model::Megabytes,
    runs::{
        job::{self, ProcessLimits, StdoutLimit, StreamLimit},
        judge::{self, Evidence, StepLimits},
        outcome::StepOutcome,
    },
};

/// A step that is ready to run, with what its judge needs.
pub(super) struct Planned {
    pub step: link::Step,
    pub limits: StepLimits,
    success: job::Success,
}

/// What applies to a step unless it says otherwise.
pub(super) struct Defaults {
    pub memory: Megabytes,
    pub stdout: StdoutLimit,
    pub stderr_bytes: usize,
    pub variables: Vec<(String, String)>,
    /// The runner's limit on processes.
    pub process_limit: Option<u32>,
    pub max_cpu_wait: Duration,
}

impl Planned {
    pub fn new(step: &job::Step, defaults: Defaults) -> Self {
        let streams = step.streams;
        let limits = StepLimits {
            time: step.time_limit,
            cpu_time: step.cpu_time_limit,
            memory: defaults.memory,
            stdout: streams.stdout.map_or(defaults.stdout, StdoutLimit::from),
            stderr_bytes: streams.stderr.map_or(defaults.stderr_bytes, |limit| limit.bytes() as usize),
            max_stderr: match streams.stderr {
                None => MAX_STDERR,
                Some(StreamLimit::Cut(_)) => u64::MAX,
                Some(StreamLimit::Kill(bytes)) => bytes,
            },
        };
        let options = StepOptions {
            limits: kernel_limits(step.limits),
            cuts_stdout: matches!(streams.stdout, Some(StreamLimit::Cut(_))),
            max_stderr: Some(limits.max_stderr),
            merges_output: streams.merged,
            records_order: streams.ordered,
            ends_with_command: step.ends_with_command,
            max_cpu_wait: defaults.max_cpu_wait,
            ..StepOptions::default()
        };
        let planned = link::Step {
            line: step.line(),
            env: defaults.variables,
            stdin: StepInput::default(),
            time_limit: limits.time,
            cpu_time_limit: limits.cpu_time,
            memory_limit: limits.memory.bytes(),
            process_limit: defaults.process_limit,
            stdout_limit: limits.stdout.bytes,
            stderr_limit: limits.stderr_bytes,
            options,
        };
        Self { step: planned, limits, success: step.success }
    }

    /// Judges how the step ended. `out_of_memory` is what its runtime prints then. `Err` tells why there is no grade.
    pub fn judge(&self, exit: &StepExit, output: StepOutput, out_of_memory: &[String]) -> Result<StepOutcome, String> {
        let evidence = Evidence { exit, output: &output, out_of_memory, success: self.success };
        Ok(StepOutcome {
            judgement: judge::judge_ending(&evidence, &self.limits)?,
            truncated: output.stderr_cut > 0 || output.stdout_is_cut,
            stdout: output.stdout.into(),
            stderr: output.stderr.into(),
            order: output.order,
            shortcut: None,
        })
    }
}

fn kernel_limits(limits: ProcessLimits) -> Vec<(Rlimit, u64)> {
    let all = [
        (Rlimit::AddressSpace, limits.address_space),
        (Rlimit::Processes, limits.processes.map(u64::from)),
        (Rlimit::FileSize, limits.file_size),
        (Rlimit::Stack, limits.stack),
        (Rlimit::OpenFiles, limits.open_files.map(u64::from)),
    ];
    all.into_iter().filter_map(|(limit, value)| Some((limit, value?))).collect()
}
