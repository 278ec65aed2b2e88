//! What has been graded of a job so far.

use bytes::Bytes;

use super::budget::Budget;
use crate::{
    model::run::Verdict,
    runs::{
        job::Job,
        outcome::{CaseOutcome, FileOutcome, Judgement, Outcome, StepOutcome},
    },
};

/// The part of a job's outcome that is known. It changes only when a whole step has been graded, so grading can be
/// interrupted at any time and go on later.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct Progress {
    outcome: Outcome,
    budget: Budget,
    /// The fingerprint of the environment that graded it. One outcome must not mix two images or limits.
    environment: Option<String>,
}

/// A case that has been judged, while its files are collected.
pub(super) struct CaseDraft {
    pub step: StepOutcome,
    pub files: Vec<FileOutcome>,
    /// An output was cut or left out.
    pub truncated: bool,
    /// What is left of the job's budget with this case.
    pub budget: Budget,
}

impl CaseDraft {
    /// Takes `printed` as the case's stdout, as far as the budget goes, if it continues what the case printed.
    pub fn extend_stdout(&mut self, printed: &[u8]) {
        let Some(rest) = printed.strip_prefix(&self.step.stdout[..]) else { return };
        let mut rest = Bytes::copy_from_slice(rest);
        if self.budget.fit_stream(&mut rest) {
            self.step.truncated = true;
            self.truncated = true;
        }
        self.step.stdout = [&self.step.stdout[..], &rest[..]].concat().into();
    }
}

impl Progress {
    /// The bytes of output that it holds.
    pub fn size(&self) -> usize {
        self.outcome.size()
    }

    pub fn cases_done(&self) -> usize {
        self.outcome.cases.len()
    }

    /// The progress of a job that starts in the environment with this fingerprint.
    pub(super) fn start(environment: String, outcome: Outcome, budget: Budget) -> Self {
        Self { outcome, budget, environment: Some(environment) }
    }

    pub(super) fn is_from(&self, environment: &str) -> bool {
        self.environment.as_deref() == Some(environment)
    }

    pub(super) fn is_complete(&self, job: &Job) -> bool {
        let failed_to_compile = self.outcome.compile.as_ref().is_some_and(|step| step.judgement.verdict != Verdict::Ok);
        failed_to_compile || self.cases_done() == job.cases.len()
    }

    /// Records the compiler's result. A further runner compiles again, and that counts only if it fails.
    pub(super) fn add_compile(&mut self, mut step: StepOutcome) {
        if self.outcome.compile.is_none() || step.judgement.verdict != Verdict::Ok {
            self.outcome.truncated |= fit_streams(&mut step, &mut self.budget);
            self.outcome.compile = Some(step);
        }
    }

    /// Starts the record of the next case, whose streams get what is left of the budget before its files do.
    pub(super) fn draft_case(&self, mut step: StepOutcome) -> CaseDraft {
        let mut budget = self.budget.clone();
        let truncated = fit_streams(&mut step, &mut budget);
        CaseDraft { step, files: Vec::new(), truncated, budget }
    }

    /// Records the next case. If it failed and the job stops on a failure, records the rest as skipped.
    pub(super) fn add_case(&mut self, job: &Job, draft: CaseDraft) {
        let failed = draft.step.judgement.verdict != Verdict::Ok;
        let case = &job.cases[self.cases_done()];
        self.outcome.cases.push(CaseOutcome {
            name: case.name.clone(),
            step: draft.step,
            time_limit: case.time_limit.filter(|limit| *limit != job.run.time_limit),
            cpu_time_limit: case.cpu_time_limit.filter(|limit| Some(*limit) != job.run.cpu_time_limit),
            ..CaseOutcome::default()
        });
        self.outcome.files.extend(draft.files);
        self.outcome.truncated |= draft.truncated;
        self.budget = draft.budget;
        if failed && job.stop_on_failure {
            let message = Some("an earlier case failed".into());
            let judgement = Judgement { verdict: Verdict::Skipped, message, ..Judgement::default() };
            let step = StepOutcome { judgement, ..StepOutcome::default() };
            let rest = &job.cases[self.cases_done()..];
            let skipped = rest.iter().map(|case| CaseOutcome {
                name: case.name.clone(),
                step: step.clone(),
                ..CaseOutcome::default()
            });
            self.outcome.cases.extend(skipped);
        }
    }

    pub(super) fn into_outcome(self) -> Outcome {
        self.outcome
    }
}

/// Cuts a step's streams to the budget, and tells whether it did. Errors are worth more, so stderr goes first.
fn fit_streams(step: &mut StepOutcome, budget: &mut Budget) -> bool {
    let stderr_is_cut = budget.fit_stream(&mut step.stderr);
    let stdout_is_cut = budget.fit_stream(&mut step.stdout);
    step.truncated |= stderr_is_cut || stdout_is_cut;
    stderr_is_cut || stdout_is_cut
}
