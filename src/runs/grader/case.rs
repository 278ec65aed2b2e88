//! Runs one case, in as many passes as it has, and gets it judged.

use std::{collections::BTreeSet, pin::pin, slice, time::Duration};

use bytes::Bytes;
use futures_util::future::maybe_done;
use tracing::{Span, field::Empty, info_span};

use super::{
    checkers::CheckerRunner,
    collect::{collect, find_matches, read_report},
    contract::Halt,
    data::DataSource,
    layout::{lay_out, readonly_paths},
    progress::{CaseDraft, Progress},
    runner::Runner,
    steps::Planned,
};
use crate::{
    link::{FileError, StepEnd},
    model::run::Verdict,
    runs::{
        job::{self, Case, Data, Job, Patterns, TestReport},
        judge::{self, Comparison},
        offload::offload_if_large,
        outcome::{CaseOutcome, Judgement},
    },
};

/// The most time that a case gets when it is repeated for its output.
const REPLAY_TIME: Duration = Duration::from_secs(3);
const REPLAY_CPU_TIME: Duration = Duration::from_secs(1);
/// A case that has printed this much needs no more output to be understood.
const MAX_REPLAYED_BYTES: usize = 64 << 10;
/// A problem's run keeps little of an output, and so does with less.
const MAX_REPLAYED_PROBLEM_BYTES: usize = 4 << 10;

/// After a case that was this quick, the next one starts while the checker is at work. Beside a slower one, that would
/// save little and could disturb its timing.
const MAX_OVERLAPPED_TIME: Duration = Duration::from_millis(20);

/// The runners of a job that has been compiled.
pub(super) struct CaseRunner<'a> {
    pub job: &'a Job,
    pub runner: Runner<'a>,
    /// Set if the job has a checker or an interactor.
    pub checkers: Option<CheckerRunner<'a>>,
    /// The most entries in a listing of the workspace.
    pub max_entries: usize,
    /// The runner has a snapshot of the state after compiling.
    pub can_restore: bool,
    /// The case that was run while the last one was checked.
    pub ahead: Option<Ahead>,
}

/// A case whose program has run, and whose output is still to be checked. The runner is as that has left it.
pub(super) struct Ahead {
    index: usize,
    ran: Result<CaseOutcome, Halt>,
}

/// How one pass ended, and the input of the next if there is one.
type Pass = (CaseOutcome, Option<Data>);

impl CaseRunner<'_> {
    /// Gets the runner ready for the case `index`, after an earlier one. Tells whether that worked.
    pub async fn turn_to(&mut self, index: usize) -> bool {
        self.ahead.take_if(|ahead| ahead.index != index);
        self.ahead.is_some() || self.restore().await
    }

    /// Puts the runner back into its state after compiling, and tells whether that worked.
    pub async fn restore(&self) -> bool {
        self.can_restore && !self.runner.out_of_memory && self.runner.link.restore().await.is_ok()
    }

    /// Grades the next case of `progress`.
    pub async fn run(&mut self, progress: &Progress, job_patterns: &Patterns) -> Result<CaseDraft, Halt> {
        let (job, index) = (self.job, progress.cases_done());
        let case = &job.cases[index];
        let has_one_checked_pass = !job.checkers.is_empty() && job.interactor.is_none() && job.max_passes.is_none();
        let graded =
            if has_one_checked_pass { self.run_overlapped(index).await? } else { self.run_passes(case).await? };
        let mut draft = progress.draft_case(job, annotate(job, case, graded));
        match &case.collect {
            Some(own) => self.collect_files(case, &compile_patterns(own).await?, &mut draft).await?,
            None => self.collect_files(case, job_patterns, &mut draft).await?,
        }
        if draft.case.verdict() == Verdict::TimeLimit
            && let Some(printed) = self.replay_unbuffered(case, draft.case.step.stdout.len()).await
        {
            draft.extend_stdout(&printed);
        }
        Ok(draft)
    }

    /// Runs a case of one pass unless that has been done, and lets the next one run while this one is checked.
    async fn run_overlapped(&mut self, index: usize) -> Result<CaseOutcome, Halt> {
        let job = self.job;
        let case = &job.cases[index];
        let mut graded = match self.ahead.take() {
            Some(ahead) => ahead.ran?,
            None => {
                let planned = plan(job, &self.runner, &job.step_of(case), case);
                upload_and_run(job, &mut self.runner, &planned, case).await?
            }
        };
        if graded.verdict() != Verdict::Ok {
            return Ok(graded);
        }
        let needs_its_files = !case.collect.as_ref().unwrap_or(&job.collect).is_empty();
        let may_overlap = self.can_restore && !needs_its_files && graded.step.judgement.wall_time < MAX_OVERLAPPED_TIME;
        let next = job
            .cases
            .get(index + 1)
            .filter(|_| may_overlap)
            .map(|next| (next, plan(job, &self.runner, &job.step_of(next), next)));

        let (runner, checkers) = (&mut self.runner, self.checkers.as_mut().expect("the job has checkers"));
        let mut run_next = pin!(maybe_done(async {
            let (case, planned) = next.as_ref()?;
            runner.link.restore().await.ok()?;
            Some(Ahead { index: index + 1, ran: upload_and_run(job, runner, planned, case).await })
        }));
        let check = async {
            checkers.prepare(case, &case.stdin, 1).await?;
            checkers.check(case, &mut graded, 1).await
        };
        let keep_running = async {
            run_next.as_mut().await;
            std::future::pending().await
        };
        tokio::select! { biased; checked = check => checked?, never = keep_running => never };
        // A rejection may skip the next case, which is therefore not waited for.
        if let Some((_, planned)) = next.as_ref().filter(|_| graded.verdict() == Verdict::Ok) {
            checkers.announce(&planned.step);
            run_next.as_mut().await;
        }
        self.ahead = run_next.take_output().flatten();
        Ok(graded)
    }

    /// Gives the last pass, with the highest usage of any.
    async fn run_passes(&mut self, case: &Case) -> Result<CaseOutcome, Halt> {
        let (mut graded, mut next_input) = self.run_pass(case, &case.stdin, 1).await?;
        let mut pass = 1;
        while let Some(input) = next_input {
            if !self.restore().await {
                if let Some(error) = self.runner.link.error() {
                    self.runner.explain_loss(error).await?;
                }
                let message = "it left something in its runner that could not be removed for the next pass";
                graded.step.judgement.fail(Verdict::RuntimeError, message);
                graded.score = None;
                break;
            }
            let Judgement { wall_time, cpu_time, memory_kb, .. } = graded.step.judgement;
            pass += 1;
            (graded, next_input) = self.run_pass(case, &input, pass).await?;
            let last = &mut graded.step.judgement;
            last.wall_time = last.wall_time.max(wall_time);
            last.cpu_time = last.cpu_time.max(cpu_time);
            last.memory_kb = last.memory_kb.max(memory_kb);
        }
        if let Some(message) = graded.step.judgement.message.as_mut().filter(|_| pass > 1) {
            *message = format!("in pass {pass}, {message}");
        }
        Ok(graded)
    }

    async fn run_pass(&mut self, case: &Case, input: &Data, pass: u32) -> Result<Pass, Halt> {
        let job = self.job;
        if let Some(judgement) = self.runner.update(Vec::new(), lay_out(&case.files, &job.files)).await? {
            return Ok((judgement.into(), None));
        }
        let planned = plan(job, &self.runner, &job.step_of(case), case);
        if let Some(report) = &job.report {
            return Ok((self.run_with_report(case, &planned, report).await?, None));
        }
        let Some(checkers) = &mut self.checkers else {
            let graded = run_program(job, &mut self.runner, &planned, input).await?;
            return Ok((compare(job, self.runner.context.data, case, graded).await?, None));
        };
        checkers.prepare(case, input, pass).await?;
        let mut graded = match &job.interactor {
            Some(_) => match checkers.interact(case, &mut self.runner, &planned, pass).await? {
                (graded, None) => graded,
                with_next_input => return Ok(with_next_input),
            },
            None => run_program(job, &mut self.runner, &planned, input).await?,
        };
        let next_input = checkers.check(case, &mut graded, pass).await?;
        Ok((graded, next_input))
    }

    async fn run_with_report(
        &mut self,
        case: &Case,
        planned: &Planned,
        report: &TestReport,
    ) -> Result<CaseOutcome, Halt> {
        let patterns = match &report.path {
            Some(path) => Some(compile_patterns(slice::from_ref(path)).await?),
            None => None,
        };
        // A report that the submission brought along, or that its compiler wrote, must not pass for the case's.
        let mut found_before = Ok(());
        if let Some(patterns) = &patterns {
            match self.find_report(patterns, planned).await? {
                Err(cause) => found_before = Err(cause),
                Ok(stale) => {
                    let paths = stale.iter().map(|path| format!("./{path}")).collect();
                    if let Some(judgement) = self.runner.update(paths, Vec::new()).await? {
                        return Ok(judgement.into());
                    }
                }
            }
        }
        let (exit, output) = self.runner.execute(&planned.step, &case.stdin).await?;
        let mut graded =
            CaseOutcome::from(planned.judge(&exit, output, self.job.out_of_memory_reports()).map_err(Halt::fault)?);
        let documents = match (found_before, &patterns) {
            _ if exit.end == StepEnd::Tampered || self.runner.out_of_memory => return Ok(graded),
            (Err(cause), _) => Err(cause),
            (Ok(()), None) => Ok(vec![graded.step.stdout.clone()]),
            (Ok(()), Some(patterns)) => self.fetch_report(patterns, planned).await?,
        };
        let (report, points) = (report.clone(), case.worth.points);
        let judged = offload_if_large(documents.iter().flatten().map(Bytes::len).sum(), move || {
            judge::judge_report(&mut graded, &report, documents, points);
            graded
        });
        Ok(judged.await)
    }

    /// The files that match a report's path, apart from the teacher's. The inner error is the learner's doing.
    async fn find_report(
        &mut self,
        patterns: &Patterns,
        planned: &Planned,
    ) -> Result<Result<BTreeSet<String>, String>, Halt> {
        match find_matches(&self.runner.link, patterns, self.max_entries).await {
            Ok(mut paths) => {
                planned.step.options.guarded_files.iter().for_each(|path| _ = paths.remove(path));
                Ok(Ok(paths))
            }
            Err(FileError::Link(error)) => {
                self.runner.explain_loss(error).await.map(|()| Err("its runner ran out of memory".into()))
            }
            Err(_) => Ok(Err("the workspace has too many files to look for it".into())),
        }
    }

    async fn fetch_report(
        &mut self,
        patterns: &Patterns,
        planned: &Planned,
    ) -> Result<Result<Vec<Bytes>, String>, Halt> {
        let paths = match self.find_report(patterns, planned).await? {
            Ok(paths) => paths,
            Err(cause) => return Ok(Err(cause)),
        };
        match read_report(&self.runner.link, paths).await {
            Ok(documents) => Ok(documents),
            Err(error) => self.runner.explain_loss(error).await.map(|()| Err("its runner ran out of memory".into())),
        }
    }

    /// Runs a case that timed out once more, briefly and unbuffered, and gives what it printed.
    ///
    /// A runtime's buffer dies with the program, and with it the lines that would help the learner. Grading without
    /// a buffer would slow correct programs down instead. The verdict stands, whatever happens here.
    async fn replay_unbuffered(&mut self, case: &Case, printed_bytes: usize) -> Option<Bytes> {
        let job = self.job;
        let max_bytes = if job.problem.is_some() { MAX_REPLAYED_PROBLEM_BYTES } else { MAX_REPLAYED_BYTES };
        let is_repeatable = case.command.is_none() && job.interactor.is_none() && job.max_passes.is_none();
        let is_worth_it = printed_bytes < max_bytes && !case.hidden;
        let line = job.runtime.as_ref()?.unbuffered.as_ref().filter(|_| is_repeatable && is_worth_it)?;
        if !self.restore().await
            || self.runner.update(Vec::new(), lay_out(&case.files, &job.files)).await.ok()?.is_some()
        {
            return None;
        }
        let step = job.step_of(case);
        let step = job::Step {
            command: line.clone(),
            time_limit: step.time_limit.min(REPLAY_TIME),
            cpu_time_limit: Some(step.cpu_time_limit.unwrap_or(REPLAY_CPU_TIME).min(REPLAY_CPU_TIME)),
            ..step
        };
        let mut step = plan(job, &self.runner, &step, case).step;
        step.stdout_limit = step.stdout_limit.min(max_bytes);
        let (_, output) = self.runner.execute(&step, &case.stdin).await.ok()?;
        Some(output.stdout.into())
    }

    /// A failure to fetch a file costs the files, and not the verdict.
    async fn collect_files(&mut self, case: &Case, patterns: &Patterns, draft: &mut CaseDraft) -> Result<(), Halt> {
        if self.runner.out_of_memory || patterns.is_empty() {
            return Ok(());
        }
        if let Err(error) = collect(&self.runner, patterns, self.max_entries, &case.name, draft).await {
            draft.truncated = true;
            if let FileError::Link(error) = error {
                self.runner.explain_loss(error).await?;
            }
        }
        Ok(())
    }
}

pub(super) fn case_span(index: usize) -> Span {
    info_span!("run.case", case = index + 1, verdict = Empty)
}

pub(super) fn plan(job: &Job, runner: &Runner, step: &job::Step, case: &Case) -> Planned {
    let mut defaults = runner.defaults(step, job.memory_limit, job.runtime.is_some());
    defaults.variables.extend_from_slice(&job.variables);
    defaults.stdout = job.stdout_limit(runner.context.settings);
    let mut planned = Planned::new(step, defaults);
    planned.step.options.guarded_files = readonly_paths(job.files.iter().chain(&case.files));
    planned
}

/// Judges the output of a program that has ended well, if the case has an expected one.
pub(super) async fn compare(
    job: &Job,
    data: &DataSource,
    case: &Case,
    mut graded: CaseOutcome,
) -> Result<CaseOutcome, Halt> {
    let Some(expected) = case.expected.as_ref().filter(|_| graded.verdict() == Verdict::Ok) else {
        return Ok(graded);
    };
    let expected = data.read(expected).await?;
    if graded.step.stdout == expected {
        return Ok(graded);
    }
    let comparison = case.validator_flags.map_or(Comparison::Native(job.compare, job.tolerance), Comparison::Icpc);
    let judged = offload_if_large(expected.len() + graded.step.stdout.len(), move || {
        judge::judge_answer(&mut graded, &expected, comparison);
        graded
    });
    Ok(judged.await)
}

/// Adds what may help with a case that has failed: oddities of its input, and the teacher's hint.
pub(super) fn annotate(job: &Job, case: &Case, mut graded: CaseOutcome) -> CaseOutcome {
    if let Some(stdin) = case.stdin.inline().filter(|_| job.interactor.is_none()) {
        judge::explain_input(&mut graded.step.judgement, stdin);
    }
    if let Some(hint) = case.hint.as_ref().filter(|_| graded.verdict() != Verdict::Ok) {
        graded.feedback = Some(graded.feedback.map_or_else(|| hint.clone(), |feedback| format!("{feedback}\n{hint}")));
    }
    graded
}

pub(super) async fn upload_and_run(
    job: &Job,
    runner: &mut Runner<'_>,
    planned: &Planned,
    case: &Case,
) -> Result<CaseOutcome, Halt> {
    match runner.update(Vec::new(), lay_out(&case.files, &job.files)).await? {
        Some(judgement) => Ok(judgement.into()),
        None => run_program(job, runner, planned, &case.stdin).await,
    }
}

async fn run_program(job: &Job, runner: &mut Runner<'_>, planned: &Planned, input: &Data) -> Result<CaseOutcome, Halt> {
    let (exit, output) = runner.execute(&planned.step, input).await?;
    Ok(planned.judge(&exit, output, job.out_of_memory_reports()).map_err(Halt::fault)?.into())
}

pub(super) async fn compile_patterns(patterns: &[String]) -> Result<Patterns, Halt> {
    let effort = job::GLOB_COST * job::glob_bytes(patterns);
    let patterns = patterns.to_vec();
    let compiled = offload_if_large(effort, move || Patterns::compile(&patterns)).await;
    compiled.map_err(|error| Halt::fault(format!("its job is not valid: {error}")))
}
