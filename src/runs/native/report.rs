//! The native report: an outcome as JSON shows it.

use std::time::Duration;

use base64::{DecodeError, Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    model::{Megabytes, run::Verdict},
    runs::outcome::{
        CaseOutcome, FileOutcome, GroupOutcome, Judgement, Limits, Mismatch, Outcome, Provenance, Shortcut,
        StepOutcome, TestResult, Toolchain,
    },
};

/// What a run that is `done` adds to its summary.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RunReport {
    pub compile: Option<StepResult>,
    /// Empty after a `compile_error`.
    pub cases: Vec<CaseResult>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<GroupResult>,
    pub files: Vec<CollectedFile>,
    /// A text or a file was cut or left out, to keep the result within its limits.
    pub truncated: bool,
    pub image: String,
    pub digest: Option<String>,
    pub node: Option<String>,
    /// Given for a run with `language`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub toolchain: Option<Toolchain>,
    pub limits: RunLimits,
}

/// How the compiler or a case ended, and what it printed.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct StepResult {
    pub verdict: Verdict,
    /// The limit that made a compiler's verdict `compile_error`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Verdict>,
    /// Why the verdict is not `ok`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// 128 plus the signal's number, if one ended it.
    pub exit_code: u8,
    pub signal: Option<String>,
    pub stdout: String,
    pub stderr: String,
    /// `stdout` or `stderr` is not all that was printed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
    pub wall_time_ms: u64,
    pub cpu_time_ms: u64,
    /// The peak memory of its processes, as the limit counts it.
    pub memory_kb: u64,
    /// How many processes outlived the command, and were killed. They cost no verdict.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub processes_left_behind: Option<u32>,
    /// The time that it waited for a core or an interactor, if it needed that to be added to its `timeLimit`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extra_time_ms: Option<u64>,
    /// For a compiler: what saved it some or all of its work.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub shortcut: Option<Shortcut>,
}

/// The result of one case.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct CaseResult {
    pub name: String,
    #[serde(flatten)]
    pub result: StepResult,
    /// Given where it is not the run's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_limit: Option<f64>,
    /// Given where it is not the run's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_time_limit: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub score: Option<f64>,
    /// Left out where a checker may give any score.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_score: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// Unless the run is revealed, its streams are empty, its `exitCode` is 0, and it has no files and no texts.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub hidden: bool,
    /// Words for the learner: the checker's, or where the output differs and what stood there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub feedback: Option<String>,
    /// The checker's words for the teacher.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notes: Option<String>,
    /// Given for a run with `report`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tests: Option<Vec<TestResult>>,
    /// With `reveal`, for a run's first 32 wrong answers that a comparison found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mismatch: Option<Mismatch>,
}

/// The result of a group of cases.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct GroupResult {
    pub name: String,
    pub verdict: Verdict,
    pub score: f64,
    /// Left out where a checker may give any score.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_score: Option<f64>,
}

/// A file that was collected after a case.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CollectedFile {
    pub case: String,
    pub path: String,
    pub size: u64,
    /// Base64.
    pub content: String,
    /// It did not fit into the result, and `content` is empty.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
}

/// The limits that applied. Times are in seconds.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunLimits {
    pub time_limit: f64,
    pub cpu_time_limit: Option<f64>,
    pub compile_time_limit: Option<f64>,
    pub memory_limit: Megabytes,
    /// The compiler's, which is the environment's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compile_memory_limit: Option<Megabytes>,
    /// Bytes on stdout.
    pub output_limit: u64,
    /// `null` where the engine's own configuration decides.
    pub pids_limit: Option<u32>,
    /// `null` where the engine's own configuration decides.
    pub disk_limit: Option<Megabytes>,
    pub network_access: bool,
}

impl From<Outcome> for RunReport {
    fn from(outcome: Outcome) -> Self {
        let compile = outcome.compile.map(StepResult::from);
        let mut cases = Vec::with_capacity(outcome.cases.len());
        for case in outcome.cases {
            cases.push(CaseResult {
                name: case.name,
                result: case.step.into(),
                time_limit: case.time_limit.map(to_seconds),
                cpu_time_limit: case.cpu_time_limit.map(to_seconds),
                score: case.score.map(|score| score.earned),
                max_score: case.score.and_then(|score| score.max),
                group: case.group,
                hidden: case.hidden,
                feedback: case.feedback,
                notes: case.notes,
                tests: case.tests,
                mismatch: case.mismatch.map(|mismatch| *mismatch),
            });
        }
        let groups = outcome.groups.into_iter().map(|GroupOutcome { name, verdict, score }| GroupResult {
            name,
            verdict,
            score: score.earned,
            max_score: score.max,
        });
        let mut files = Vec::with_capacity(outcome.files.len());
        for FileOutcome { case, path, size, content, truncated } in outcome.files {
            files.push(CollectedFile { case, path, size, content: STANDARD.encode(content), truncated });
        }
        let Provenance { image, digest, node, toolchain, limits, .. } = outcome.provenance;
        let limits = RunLimits {
            time_limit: to_seconds(limits.time),
            cpu_time_limit: limits.cpu_time.map(to_seconds),
            compile_time_limit: limits.compile_time.map(to_seconds),
            memory_limit: limits.memory,
            compile_memory_limit: limits.compile_memory,
            output_limit: limits.output_bytes,
            pids_limit: limits.processes,
            disk_limit: limits.disk,
            network_access: limits.network_access,
        };
        Self {
            compile,
            cases,
            groups: groups.collect(),
            files,
            truncated: outcome.truncated,
            image,
            digest,
            node,
            toolchain,
            limits,
        }
    }
}

impl RunReport {
    /// Translates back, for the reports that format 1 stored.
    pub(in crate::runs) fn into_outcome(self) -> Result<Outcome, DecodeError> {
        let cases = self.cases.into_iter().map(|case| CaseOutcome {
            name: case.name,
            step: case.result.into_outcome(),
            time_limit: case.time_limit.map(from_seconds),
            cpu_time_limit: case.cpu_time_limit.map(from_seconds),
            ..CaseOutcome::default()
        });
        let mut files = Vec::with_capacity(self.files.len());
        for CollectedFile { case, path, size, content, truncated } in self.files {
            files.push(FileOutcome { case, path, size, content: STANDARD.decode(content)?.into(), truncated });
        }
        let limits = Limits {
            time: from_seconds(self.limits.time_limit),
            cpu_time: self.limits.cpu_time_limit.map(from_seconds),
            compile_time: self.limits.compile_time_limit.map(from_seconds),
            memory: self.limits.memory_limit,
            compile_memory: self.limits.compile_memory_limit,
            output_bytes: self.limits.output_limit,
            processes: self.limits.pids_limit,
            disk: self.limits.disk_limit,
            network_access: self.limits.network_access,
        };
        Ok(Outcome {
            compile: self.compile.map(StepResult::into_outcome),
            cases: cases.collect(),
            files,
            truncated: self.truncated,
            provenance: Provenance {
                image: self.image,
                digest: self.digest,
                node: self.node,
                toolchain: self.toolchain,
                limits,
                problem: None,
            },
            ..Outcome::default()
        })
    }
}

impl From<StepOutcome> for StepResult {
    fn from(step: StepOutcome) -> Self {
        let judgement = step.judgement;
        Self {
            verdict: judgement.verdict,
            cause: judgement.cause,
            message: judgement.message,
            exit_code: judgement.exit_code,
            signal: judgement.signal,
            stdout: String::from_utf8_lossy(&step.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&step.stderr).into_owned(),
            truncated: step.truncated,
            wall_time_ms: to_milliseconds(judgement.wall_time),
            cpu_time_ms: to_milliseconds(judgement.cpu_time),
            memory_kb: judgement.memory_kb,
            processes_left_behind: Some(judgement.left_behind).filter(|count| *count > 0),
            extra_time_ms: Some(to_milliseconds(judgement.extra_time)).filter(|time| *time > 0),
            shortcut: step.shortcut,
        }
    }
}

impl StepResult {
    fn into_outcome(self) -> StepOutcome {
        let judgement = Judgement {
            verdict: self.verdict,
            cause: self.cause,
            message: self.message,
            exit_code: self.exit_code,
            signal: self.signal,
            wall_time: Duration::from_millis(self.wall_time_ms),
            cpu_time: Duration::from_millis(self.cpu_time_ms),
            memory_kb: self.memory_kb,
            left_behind: self.processes_left_behind.unwrap_or(0),
            ..Judgement::default()
        };
        let truncated = self.truncated;
        StepOutcome {
            judgement,
            stdout: Bytes::from(self.stdout),
            stderr: Bytes::from(self.stderr),
            truncated,
            ..StepOutcome::default()
        }
    }
}

fn to_seconds(time: Duration) -> f64 {
    time.as_secs_f64()
}

fn from_seconds(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or_default()
}

fn to_milliseconds(time: Duration) -> u64 {
    (time.as_secs_f64() * 1000.0).round() as u64
}
