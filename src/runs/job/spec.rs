//! The data of a job.
//!
//! These types are stored by the names of their fields. A new field needs a default, and is left out while it has that
//! value. An older server then refuses exactly the jobs that it could not carry out.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{model::Megabytes, runs::binary};

/// A submission with its cases and limits, checked and ready to be graded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Job {
    pub files: Vec<File>,
    /// Variables for the compiler and the cases.
    pub variables: Vec<(String, String)>,
    pub compile: Option<Step>,
    /// What each case runs, unless it has a command or limits of its own.
    pub run: Step,
    /// Patterns of the files to return after each case, unless it has its own.
    pub collect: Vec<String>,
    /// At least one.
    pub cases: Vec<Case>,
    pub compare: Compare,
    pub tolerance: Option<f64>,
    /// Bytes of the limit on a result's size that the caller needs for what it shows beside the outcome.
    pub reserved_bytes: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runtime: Option<Runtime>,
    /// The limit for each case. Without it, the environment's applies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_limit: Option<Megabytes>,
    /// The bytes that each case may print on stdout. Without it, the server's limit applies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_limit: Option<u64>,
    /// The cases after the first one that fails are skipped.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub stop_on_failure: bool,
}

/// What the grader needs to know of a job's language, as the catalogue had it when the job was admitted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Runtime {
    /// The language's id.
    pub language: String,
    /// What the runtime prints on stderr when it gives up for lack of memory.
    pub out_of_memory: Vec<String>,
    /// The job's command in a form that holds no output back.
    pub unbuffered: Option<String>,
}

/// A shell command with its time limits.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Step {
    pub command: String,
    pub time_limit: Duration,
    pub cpu_time_limit: Option<Duration>,
}

/// One execution of the program. A field that is `None` takes the job's value.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Case {
    pub name: String,
    #[serde(with = "binary")]
    pub stdin: Bytes,
    /// The right stdout. Without it, the exit code alone decides.
    #[serde(with = "binary::optional", skip_serializing_if = "Option::is_none")]
    pub expected: Option<Bytes>,
    /// Added to the job's files for this case only.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<File>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_limit: Option<Duration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_time_limit: Option<Duration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub collect: Option<Vec<String>>,
}

/// A file or directory to put into the workspace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    /// Relative, without `.` or `..`. A directory's path ends in a slash.
    pub path: String,
    #[serde(with = "binary")]
    pub content: Bytes,
    pub mode: u32,
}

/// How a program's output is compared with the expected one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Compare {
    /// Ignores the style of line ends, spaces and tabs at line ends, and empty last lines.
    #[default]
    Lines,
    Exact,
    /// Ignores the amount and kind of white space.
    Tokens,
}

impl Job {
    /// The command and time limits that apply to `case`.
    pub fn step_of(&self, case: &Case) -> Step {
        Step {
            command: case.command.as_ref().unwrap_or(&self.run.command).clone(),
            time_limit: case.time_limit.unwrap_or(self.run.time_limit),
            cpu_time_limit: case.cpu_time_limit.or(self.run.cpu_time_limit),
        }
    }
}
