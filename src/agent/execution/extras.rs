//! The options of an execution, as fields.

use std::time::Duration;

use crate::wire::ExecOption;

/// What `ExecuteWith` adds to a command. The default is a plain `Execute`. `ExecOption` explains each field.
#[derive(Clone, Copy, Default)]
pub struct Extras {
    /// Whether the exit is sent with its findings.
    pub findings: bool,
    pub input_size: Option<u64>,
    pub memory_limit: Option<u64>,
    pub stderr_limits: Option<StderrLimits>,
    pub children_timeout: Duration,
    pub probed_processes: u32,
}

/// How many bytes of stderr are sent, and how many may be written.
#[derive(Clone, Copy)]
pub struct StderrLimits {
    pub keep: u64,
    pub max: u64,
}

impl From<Vec<ExecOption>> for Extras {
    fn from(options: Vec<ExecOption>) -> Self {
        let mut extras = Self { findings: true, ..Self::default() };
        for option in options {
            match option {
                ExecOption::InputFile { size } => extras.input_size = Some(size),
                ExecOption::MemoryLimit(bytes) => extras.memory_limit = Some(bytes),
                ExecOption::CutStderr { keep, max } => extras.stderr_limits = Some(StderrLimits { keep, max }),
                ExecOption::AwaitChildren(time) => extras.children_timeout = time,
                ExecOption::ProbeProcessIds(count) => extras.probed_processes = count,
            }
        }
        extras
    }
}
