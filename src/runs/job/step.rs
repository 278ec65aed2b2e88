//! A command of a job, with its limits and the treatment of its streams.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{data::Data, is_default::is_default};
use crate::{model::Megabytes, shell};

/// A shell command with its limits.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Step {
    pub command: String,
    pub time_limit: Duration,
    pub cpu_time_limit: Option<Duration>,
    /// Words that follow the command. Each reaches the program as it is: no shell reads them.
    #[serde(skip_serializing_if = "is_default")]
    pub arguments: Vec<String>,
    /// For a compiler or a checker, and lowered to the environment's. Cases have the job's `memory_limit`.
    #[serde(skip_serializing_if = "is_default")]
    pub memory_limit: Option<Megabytes>,
    /// A compiler's input. Cases have their own.
    #[serde(skip_serializing_if = "is_default")]
    pub stdin: Data,
    #[serde(skip_serializing_if = "is_default")]
    pub limits: ProcessLimits,
    #[serde(skip_serializing_if = "is_default")]
    pub streams: Streams,
    #[serde(skip_serializing_if = "is_default")]
    pub success: Success,
    /// Children are killed as soon as the command has exited, without the usual second for their output.
    #[serde(skip_serializing_if = "is_default")]
    pub ends_with_command: bool,
}

/// Limits that the kernel enforces, so that a program sees a call fail. Each is lowered to what the runner allows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProcessLimits {
    /// Bytes of address space for each process.
    pub address_space: Option<u64>,
    /// Processes and threads at once, the first one included.
    pub processes: Option<u32>,
    /// Bytes in each file. A write past it raises SIGXFSZ.
    pub file_size: Option<u64>,
    /// Bytes of stack. Without it, the stack may use all of the memory limit.
    pub stack: Option<u64>,
    pub open_files: Option<u32>,
}

/// What becomes of a step's output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Streams {
    /// stderr goes where stdout does, in the order written.
    pub merged: bool,
    /// The outcome records the order in which the two streams arrived.
    pub ordered: bool,
    /// Without it, a case ends at the job's `output_limit`, and a compiler's is cut at the server's limit.
    pub stdout: Option<StreamLimit>,
    /// Without it, stderr is cut at the server's limit.
    pub stderr: Option<StreamLimit>,
}

/// The bytes that a stream may have, and what happens past them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StreamLimit {
    /// The rest is dropped, and the program goes on until it ends or passes another limit.
    Cut(u64),
    /// The program is killed, with the verdict `output_limit`.
    Kill(u64),
}

impl StreamLimit {
    pub fn bytes(self) -> u64 {
        let (Self::Cut(bytes) | Self::Kill(bytes)) = self;
        bytes
    }
}

/// What tells that a command which kept its limits has succeeded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Success {
    /// It exited with 0.
    #[default]
    ExitCode,
    /// It wrote nothing to stderr, whatever its exit code.
    EmptyStderr,
}

impl Step {
    /// The line for the shell: the command, and its arguments in quotes.
    pub fn line(&self) -> String {
        if self.arguments.is_empty() {
            return self.command.clone();
        }
        format!("{} {}", self.command.trim_end(), shell::quote_all(&self.arguments))
    }
}
