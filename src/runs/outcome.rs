//! An outcome: what grading a job found, with the exact bytes that were printed and written.
//!
//! These types are stored by the names of their fields. A new field needs a default.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::binary;
use crate::model::{Megabytes, run::Verdict};

/// The result of a job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub compile: Option<StepOutcome>,
    /// In the job's order. Empty after a `compile_error`.
    pub cases: Vec<CaseOutcome>,
    pub files: Vec<FileOutcome>,
    /// An output was cut or left out, to keep the result within its limits.
    pub truncated: bool,
    pub provenance: Provenance,
}

/// How the compiler or a case ended, and what it printed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StepOutcome {
    pub judgement: Judgement,
    #[serde(with = "binary")]
    pub stdout: Bytes,
    #[serde(with = "binary")]
    pub stderr: Bytes,
    /// `stdout` or `stderr` is not all that was printed.
    pub truncated: bool,
}

/// A step's verdict, with the figures that explain it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Judgement {
    pub verdict: Verdict,
    /// The limit that made a compiler's verdict `compile_error`.
    pub cause: Option<Verdict>,
    /// Why the verdict is not `ok`.
    pub message: Option<String>,
    /// 128 plus the signal's number, if a signal ended the step.
    pub exit_code: u8,
    /// The name of that signal.
    pub signal: Option<String>,
    pub wall_time: Duration,
    pub cpu_time: Duration,
    pub memory_kb: u64,
    /// The processes that outlived the command, and were killed.
    pub left_behind: u32,
}

/// The result of one case.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CaseOutcome {
    pub name: String,
    pub step: StepOutcome,
    /// Set where it is not the job's.
    pub time_limit: Option<Duration>,
    /// Set where it is not the job's.
    pub cpu_time_limit: Option<Duration>,
}

/// A file that was collected after a case.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FileOutcome {
    /// The name of the case.
    pub case: String,
    pub path: String,
    pub size: u64,
    #[serde(with = "binary")]
    pub content: Bytes,
    /// The file did not fit into the result, and `content` is empty.
    pub truncated: bool,
}

/// Where a job was graded, and within which limits.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Provenance {
    pub image: String,
    pub digest: Option<String>,
    pub node: Option<String>,
    pub toolchain: Option<Toolchain>,
    pub limits: Limits,
}

/// The language of a run, and the version that graded it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Toolchain {
    pub language: String,
    /// `null` if the environment does not list its `languages`.
    pub version: Option<String>,
}

/// The limits that applied to a job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    pub time: Duration,
    pub cpu_time: Option<Duration>,
    pub compile_time: Option<Duration>,
    pub memory: Megabytes,
    pub compile_memory: Option<Megabytes>,
    pub output_bytes: u64,
    /// `None` where the engine's own configuration decides.
    pub processes: Option<u32>,
    /// `None` where the engine's own configuration decides.
    pub disk: Option<Megabytes>,
    pub network_access: bool,
}

impl Outcome {
    /// The first verdict that is not `ok`.
    pub fn verdict(&self) -> Verdict {
        self.steps().map(|step| step.judgement.verdict).find(|verdict| *verdict != Verdict::Ok).unwrap_or(Verdict::Ok)
    }

    /// The bytes of its streams and files.
    pub fn size(&self) -> usize {
        let streams: usize = self.steps().map(|step| step.stdout.len() + step.stderr.len()).sum();
        streams + self.files.iter().map(|file| file.content.len()).sum::<usize>()
    }

    fn steps(&self) -> impl Iterator<Item = &StepOutcome> {
        self.compile.iter().chain(self.cases.iter().map(|case| &case.step))
    }
}
