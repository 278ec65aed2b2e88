//! An outcome: what grading a job found, with the exact bytes that were printed and written.
//!
//! These types are stored by the names of their fields. A new field needs a default.

use std::{collections::HashSet, time::Duration};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::binary;
use crate::model::{
    Megabytes,
    run::{ProblemVersion, Verdict},
};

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
    /// What the job's scoring makes of the cases' verdicts. Outcomes of earlier releases lack it.
    #[serde(default)]
    pub overall: Option<Verdict>,
    /// Outcomes of earlier releases lack it.
    #[serde(default)]
    pub score: Option<Score>,
    #[serde(default)]
    pub groups: Vec<GroupOutcome>,
}

/// The points that were earned, and those that could be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Score {
    pub earned: f64,
    /// `None` where a checker may give any score, or where only the report tells how many tests there are.
    pub max: Option<f64>,
}

/// The result of a group of cases.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GroupOutcome {
    pub name: String,
    pub verdict: Verdict,
    pub score: Score,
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
    /// The lengths of the pieces in which the streams arrived, if the job asked for their order. They belong to stdout
    /// and stderr in turn, and the first may be 0.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub order: Vec<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shortcut: Option<Shortcut>,
}

/// What saved a compiler some or all of its work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Shortcut {
    /// It had its language's prepared files.
    Prepared,
    /// It did not run: its files and output are those of an earlier compile of the same sources.
    Reused,
    /// It did not run: it only checks the source, and the first case showed that to be sound.
    Implied,
}

/// The limits that can end a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PassedLimit {
    WallTime,
    CpuTime,
    Memory,
    Stdout,
    Stderr,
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub passed_limit: Option<PassedLimit>,
    /// The time that it waited for a core or an interactor, if it needed that to be added to its limit on wall time.
    #[serde(skip_serializing_if = "Duration::is_zero")]
    pub extra_time: Duration,
}

/// The result of one case.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CaseOutcome {
    pub name: String,
    pub step: StepOutcome,
    /// Set where it is not the job's.
    pub time_limit: Option<Duration>,
    /// Set where it is not the job's.
    pub cpu_time_limit: Option<Duration>,
    /// Outcomes of earlier releases lack it.
    pub score: Option<Score>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub hidden: bool,
    /// All that it read, printed or wrote has been removed, and so has its exit code.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub redacted: bool,
    /// Words for the learner.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub feedback: Option<String>,
    /// Words for the teacher.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notes: Option<String>,
    /// Set if the job has a report.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tests: Option<Vec<TestResult>>,
    /// The job lists no tests, so their names are something that the case wrote.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub names_from_report: bool,
    /// Set for a wrong answer that a comparison found. It is only for the teacher.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mismatch: Option<Box<Mismatch>>,
}

/// The first place at which a case's stdout is not the expected output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Mismatch {
    pub expected: Excerpt,
    pub actual: Excerpt,
}

/// A place in an output, with the text around it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Excerpt {
    /// The bytes before the place.
    pub offset: u64,
    /// The place's line, counted from 1.
    pub line: u64,
    /// Up to 10 lines or 1 KiB that end at the place.
    pub before: String,
    /// Up to 20 lines or 1 KiB that start there.
    pub after: String,
    /// `before` starts inside a line.
    pub starts_inside_line: bool,
    /// The output ends with `after`.
    pub reaches_end: bool,
}

impl Mismatch {
    pub fn texts(&self) -> [&str; 4] {
        [&self.expected.before, &self.expected.after, &self.actual.before, &self.actual.after]
    }
}

/// The result of one test of a report.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TestResult {
    pub name: String,
    pub status: TestStatus,
    /// Why it failed or was skipped.
    pub message: Option<String>,
    /// `null` if the report does not tell.
    pub time_ms: Option<u64>,
}

/// How a test ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum TestStatus {
    Passed,
    Failed,
    Skipped,
    /// The run lists it, and the report does not.
    Missing,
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
    pub problem: Option<ProblemVersion>,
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
    /// The first verdict that is not `ok`, unless the job's scoring has another rule.
    pub fn verdict(&self) -> Verdict {
        let mut verdicts = self.steps().map(|step| step.judgement.verdict);
        self.overall.or_else(|| verdicts.find(|verdict| *verdict != Verdict::Ok)).unwrap_or(Verdict::Ok)
    }

    pub fn has_hidden_cases(&self) -> bool {
        self.cases.iter().any(|case| case.hidden)
    }

    /// Removes all that hidden cases read, printed or wrote, and every excerpt of an expected output. Verdicts, scores
    /// and usage stay.
    pub fn redact(&mut self) {
        self.cases.iter_mut().for_each(|case| case.mismatch = None);
        let hidden: HashSet<&str> = self.cases.iter().filter(|case| case.hidden).map(|case| &*case.name).collect();
        self.files.retain(|file| !hidden.contains(&*file.case));
        self.cases.iter_mut().filter(|case| case.hidden).for_each(CaseOutcome::redact);
    }

    /// Removes every stream, file and text, to make room. Verdicts, scores and usage stay.
    pub fn drop_outputs(&mut self) {
        self.truncated |= self.size() > 0;
        self.files.clear();
        self.cases.iter_mut().for_each(CaseOutcome::drop_texts);
        for step in self.compile.iter_mut().chain(self.cases.iter_mut().map(|case| &mut case.step)) {
            let truncated = step.truncated || !step.stdout.is_empty() || !step.stderr.is_empty();
            *step = StepOutcome {
                judgement: std::mem::take(&mut step.judgement),
                truncated,
                shortcut: step.shortcut,
                ..StepOutcome::default()
            };
        }
    }

    /// The bytes of its streams, files and texts.
    pub fn size(&self) -> usize {
        let streams: usize = self.steps().map(|step| step.stdout.len() + step.stderr.len()).sum();
        let texts: usize = self.cases.iter().map(CaseOutcome::text_bytes).sum();
        streams + texts + self.files.iter().map(|file| file.content.len()).sum::<usize>()
    }

    fn steps(&self) -> impl Iterator<Item = &StepOutcome> {
        self.compile.iter().chain(self.cases.iter().map(|case| &case.step))
    }
}

impl Judgement {
    /// Replaces the verdict, and keeps the figures.
    pub fn fail(&mut self, verdict: Verdict, message: impl Into<String>) {
        self.verdict = verdict;
        self.message = Some(message.into());
        self.passed_limit = None;
    }
}

impl CaseOutcome {
    pub fn verdict(&self) -> Verdict {
        self.step.judgement.verdict
    }

    /// A program can put what it has read into its exit code too, so only the message of a limit stays.
    fn redact(&mut self) {
        self.drop_texts();
        if self.names_from_report {
            // The program chose their order too, which could spell out its input.
            self.tests.iter_mut().for_each(|tests| tests.sort_by_key(|test| test.status as u8));
            self.tests.iter_mut().flatten().zip(1..).for_each(|(test, number)| test.name = number.to_string());
        }
        self.tests.iter_mut().flatten().for_each(|test| test.time_ms = None);
        let judgement = std::mem::take(&mut self.step.judgement);
        let message =
            judgement.message.filter(|_| judgement.passed_limit.is_some() || judgement.verdict == Verdict::Skipped);
        let judgement = Judgement { message, exit_code: 0, signal: None, left_behind: 0, ..judgement };
        self.step = StepOutcome { judgement, ..StepOutcome::default() };
        self.redacted = true;
    }

    fn drop_texts(&mut self) {
        self.feedback = None;
        self.notes = None;
        self.mismatch = None;
        self.tests.iter_mut().flatten().for_each(|test| test.message = None);
    }

    fn text_bytes(&self) -> usize {
        let messages = self.tests.iter().flatten().map(|test| &test.message);
        let excerpts = self.mismatch.iter().flat_map(|mismatch| mismatch.texts());
        messages.chain([&self.feedback, &self.notes]).flatten().map(String::as_str).chain(excerpts).map(str::len).sum()
    }
}

/// A step that printed nothing.
impl From<Judgement> for StepOutcome {
    fn from(judgement: Judgement) -> Self {
        Self { judgement, ..Self::default() }
    }
}

impl From<Judgement> for CaseOutcome {
    fn from(judgement: Judgement) -> Self {
        StepOutcome::from(judgement).into()
    }
}

impl From<StepOutcome> for CaseOutcome {
    fn from(step: StepOutcome) -> Self {
        Self { step, ..Self::default() }
    }
}

impl StepOutcome {
    /// Cuts each stream to at most `bytes`.
    pub fn keep_start(&mut self, bytes: usize) {
        for stream in [&mut self.stdout, &mut self.stderr].into_iter().filter(|stream| stream.len() > bytes) {
            // A copy frees the memory of the rest.
            *stream = Bytes::copy_from_slice(&stream[..bytes]);
            self.truncated = true;
        }
    }

    /// Both streams in the order in which they arrived. Where that is not known, stdout comes first.
    pub fn interleaved(&self) -> Vec<u8> {
        let mut rests = [&self.stdout[..], &self.stderr[..]];
        let mut both = Vec::with_capacity(self.stdout.len() + self.stderr.len());
        for (index, length) in self.order.iter().enumerate() {
            let rest = &mut rests[index % 2];
            let (piece, after) = rest.split_at(rest.len().min(*length as usize));
            both.extend_from_slice(piece);
            *rest = after;
        }
        both.extend(rests.concat());
        both
    }
}

#[cfg(test)]
mod tests {
    use super::{
        TestStatus::{Failed, Passed, Skipped},
        *,
    };

    fn redacted(statuses: [TestStatus; 3], names_from_report: bool) -> CaseOutcome {
        let tests = statuses.map(|status| TestResult { name: "a".into(), status, message: None, time_ms: None });
        let mut case = CaseOutcome { tests: Some(tests.into()), names_from_report, ..CaseOutcome::default() };
        case.redact();
        case
    }

    #[test]
    fn a_hidden_case_tells_the_order_of_its_tests_only_if_they_are_listed() {
        let (one, other) = ([Failed, Passed, Skipped], [Skipped, Failed, Passed]);
        assert_eq!(redacted(one, true), redacted(other, true));
        assert_ne!(redacted(one, false), redacted(other, false));
    }
}
