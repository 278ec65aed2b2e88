//! What has been graded of a job so far.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{budget::Budget, contract::Halt};
use crate::{
    model::run::Verdict,
    runs::{
        job::Job,
        judge::{Scorer, plain_score},
        outcome::{CaseOutcome, FileOutcome, Judgement, Outcome, StepOutcome},
    },
};

/// What a problem's run keeps of each stream of a case that passed, and of one that failed.
const PASSED_STREAM_BYTES: usize = 1 << 10;
const FAILED_STREAM_BYTES: usize = 16 << 10;
/// Once its cases have kept this much, the later ones keep only `LATE_STREAM_BYTES`.
const PROBLEM_STREAM_BYTES: usize = 64 << 10;
const LATE_STREAM_BYTES: usize = 256;
/// The wrong answers of a run whose mismatches are kept.
const MAX_MISMATCHES: usize = 32;

/// The part of a job's outcome that is known. It changes only when a whole step has been graded, so grading can be
/// interrupted at any time and go on later.
#[derive(Default, Serialize, Deserialize)]
pub struct Progress {
    outcome: Outcome,
    budget: Budget,
    /// The fingerprint of the environment that graded it. One outcome must not mix two images or limits.
    environment: Option<String>,
    /// The bytes in the streams of its cases.
    stream_bytes: usize,
    /// How often the next case has been starved.
    pub(super) starvations: u32,
}

/// A case that has been judged, while its files are collected.
pub(super) struct CaseDraft {
    pub case: CaseOutcome,
    pub files: Vec<FileOutcome>,
    /// An output was cut or left out.
    pub truncated: bool,
    /// What is left of the job's budget with this case.
    pub budget: Budget,
}

impl CaseDraft {
    /// Takes `printed` as the case's stdout, as far as the budget goes, if it continues what the case printed.
    pub fn extend_stdout(&mut self, printed: &[u8]) {
        let Some(rest) = printed.strip_prefix(&self.case.step.stdout[..]) else { return };
        let mut rest = Bytes::copy_from_slice(rest);
        if self.budget.fit_stream(&mut rest) {
            self.case.step.truncated = true;
            self.truncated = true;
        }
        self.case.step.stdout = [&self.case.step.stdout[..], &rest[..]].concat().into();
    }
}

impl Progress {
    /// The bytes of output that it holds.
    pub fn size(&self) -> usize {
        self.outcome.size()
    }

    /// Changes whenever there is something new to keep for the next delivery.
    pub fn position(&self) -> (usize, u32) {
        (self.cases_done(), self.starvations)
    }

    pub(super) fn cases_done(&self) -> usize {
        self.outcome.cases.len()
    }

    /// The progress of a job that starts in the environment with this fingerprint.
    pub(super) fn start(environment: String, outcome: Outcome, budget: Budget) -> Self {
        Self { outcome, budget, environment: Some(environment), ..Self::default() }
    }

    pub(super) fn is_from(&self, environment: &str) -> bool {
        self.environment.as_deref() == Some(environment)
    }

    pub(super) fn is_complete(&self, job: &Job) -> bool {
        let failed_to_compile = self.outcome.compile.as_ref().is_some_and(|step| step.judgement.verdict != Verdict::Ok);
        failed_to_compile || self.cases_done() == job.cases.len()
    }

    pub(super) fn has_compile(&self) -> bool {
        self.outcome.compile.is_some()
    }

    /// Records the compiler's result. A further runner compiles again, and a failure there is a fault, since the same
    /// sources have passed.
    pub(super) fn add_compile(&mut self, mut step: StepOutcome) -> Result<(), Halt> {
        if self.outcome.compile.is_none() {
            self.outcome.truncated |= fit_streams(&mut step, &mut self.budget);
            self.outcome.compile = Some(step);
        } else if step.judgement.verdict != Verdict::Ok {
            let cause = step.judgement.message.map(|message| format!(": {message}")).unwrap_or_default();
            return Err(Halt::fault(format!("its compile had passed, and failed in a further runner{cause}")));
        }
        Ok(())
    }

    /// Starts the record of the next case. Its texts get what is left of the budget first, then its streams, and then
    /// its files.
    pub(super) fn draft_case(&self, job: &Job, mut case: CaseOutcome) -> CaseDraft {
        if job.problem.is_some() {
            let kept_bytes = match case.verdict() {
                _ if self.stream_bytes > PROBLEM_STREAM_BYTES => LATE_STREAM_BYTES,
                Verdict::Ok => PASSED_STREAM_BYTES,
                _ => FAILED_STREAM_BYTES,
            };
            case.step.keep_start(kept_bytes);
        }
        let mut budget = self.budget.clone();
        let mut truncated = budget.fit_text(&mut case.feedback);
        truncated |= case.tests.as_mut().is_some_and(|tests| budget.fit_tests(tests));
        truncated |= budget.fit_text(&mut case.notes);
        truncated |= fit_streams(&mut case.step, &mut budget);
        let kept_mismatches = || self.outcome.cases.iter().filter(|case| case.mismatch.is_some()).count();
        case.mismatch.take_if(|mismatch| kept_mismatches() >= MAX_MISMATCHES || !budget.fit_mismatch(mismatch));
        CaseDraft { case, files: Vec::new(), truncated, budget }
    }

    /// Records the next case, and then those that its result keeps from running.
    pub(super) fn add_case(&mut self, job: &Job, scorer: &Scorer, draft: CaseDraft) {
        self.outcome.files.extend(draft.files);
        self.outcome.truncated |= draft.truncated;
        self.budget = draft.budget;
        self.starvations = 0;
        self.push(job, draft.case);
        while !self.is_complete(job)
            && let Some(reason) = scorer.reason_to_skip(&self.outcome.cases)
        {
            let judgement = Judgement { verdict: Verdict::Skipped, message: Some(reason), ..Judgement::default() };
            self.push(job, judgement.into());
        }
    }

    /// Completes the next case's record with what the job says of it.
    fn push(&mut self, job: &Job, graded: CaseOutcome) {
        let case = &job.cases[self.cases_done()];
        self.stream_bytes += graded.step.stdout.len() + graded.step.stderr.len();
        self.outcome.cases.push(CaseOutcome {
            name: case.name.clone(),
            time_limit: case.time_limit.filter(|limit| *limit != job.run.time_limit),
            cpu_time_limit: case.cpu_time_limit.filter(|limit| Some(*limit) != job.run.cpu_time_limit),
            score: graded.score.or(Some(plain_score(job, case, graded.verdict()))),
            group: case.group.clone(),
            hidden: case.hidden,
            ..graded
        });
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_compile_that_fails_after_it_has_passed_is_a_fault() {
        let step = |verdict| StepOutcome::from(Judgement { verdict, ..Judgement::default() });
        assert!(Progress::default().add_compile(step(Verdict::CompileError)).is_ok());
        let mut progress = Progress::default();
        progress.add_compile(step(Verdict::Ok)).unwrap();
        progress.add_compile(step(Verdict::Ok)).unwrap();
        assert!(matches!(progress.add_compile(step(Verdict::CompileError)), Err(Halt::Fault(_))));
        assert_eq!(progress.into_outcome().verdict(), Verdict::Ok);
    }
}
