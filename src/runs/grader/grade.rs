//! The order of a job's steps.

use std::sync::Arc;

use bytes::Bytes;
use tracing::{Instrument, field::Empty, info_span};

use super::{
    budget::Budget,
    collect::collect,
    contract::{Fault, Stop, Supervisor},
    progress::{CaseDraft, Progress},
    runner::Runner,
};
use crate::{
    config::Settings,
    link::FileError,
    model::Megabytes,
    pool::{Access, Claimed, Pool},
    runs::{
        job::{self, Case, Job, Patterns},
        judge,
        offload::offload_if_large,
        outcome::{Judgement, Limits, Outcome, Provenance, StepOutcome},
    },
};

/// Grades jobs in the runners that it is given. It is cheap to clone.
#[derive(Clone)]
pub struct Grader {
    pool: Pool,
    settings: Arc<Settings>,
}

/// The grading of one job in one runner.
struct Grading<'a> {
    job: &'a Job,
    settings: &'a Settings,
    runner: Runner<'a>,
    progress: &'a mut Progress,
}

impl Grader {
    pub fn new(pool: Pool, settings: &Settings) -> Self {
        Self { pool, settings: Arc::new(settings.clone()) }
    }

    /// Grades what `progress` lacks of `job`, for as long as the runner `claimed` lasts.
    ///
    /// The runner must be fresh, and is not fit for anything afterwards. The future may be dropped at any time:
    /// `progress` then holds the cases that were graded whole.
    pub async fn grade(
        &self,
        job: &Job,
        claimed: &Claimed,
        access: Access,
        progress: &mut Progress,
        supervisor: &dyn Supervisor,
    ) -> Result<Stop, Fault> {
        let Some(runner) = Runner::enter(&self.pool, claimed, access, supervisor).await else {
            return Ok(Stop::RunnerGone);
        };
        let environment = claimed.environment.fingerprint();
        if !progress.is_from(&environment) {
            let outcome = Outcome { provenance: self.provenance(job, claimed), ..Outcome::default() };
            *progress = Progress::start(environment, outcome, Budget::new(job, &self.settings.runs));
        }
        Grading { job, settings: &self.settings, runner, progress }.run().await
    }

    fn provenance(&self, job: &Job, claimed: &Claimed) -> Provenance {
        let environment = &claimed.environment;
        let runner_limits = self.pool.limits(&environment.spec);
        let limits = Limits {
            time: job.run.time_limit,
            cpu_time: job.run.cpu_time_limit,
            compile_time: job.compile.as_ref().map(|step| step.time_limit),
            memory: environment.spec.memory_limit,
            output_bytes: self.settings.runs.output_size.max,
            processes: runner_limits.processes,
            disk: runner_limits.disk_bytes.map(|bytes| Megabytes((bytes >> 20) as u32)),
            network_access: environment.spec.network_access,
        };
        Provenance {
            image: environment.spec.image.clone(),
            digest: environment.pin.digest.clone(),
            node: claimed.node.clone(),
            limits,
        }
    }
}

impl Grading<'_> {
    async fn run(mut self) -> Result<Stop, Fault> {
        match self.runner.upload(&self.job.files).await? {
            Some(judgement) => self.fail_without_files(judgement),
            None => self.compile().await?,
        }
        if self.progress.is_complete(self.job) {
            return Ok(self.finish());
        }

        let job_patterns = compile_patterns(&self.job.collect).await?;
        let remaining = &self.job.cases[self.progress.cases_done()..];
        let can_restore = remaining.len() > 1 && self.runner.link.snapshot().await.is_ok();
        for (index, case) in remaining.iter().enumerate() {
            if index > 0 && (!can_restore || self.runner.out_of_memory || self.runner.link.restore().await.is_err()) {
                return Ok(Stop::RunnerSpent);
            }
            let span = info_span!("run.case", case = self.progress.cases_done() + 1, verdict = Empty);
            let draft = self.run_case(case, &job_patterns).instrument(span.clone()).await?;
            span.record("verdict", draft.step.judgement.verdict.as_str());
            self.progress.add_case(self.job, draft);
        }
        Ok(self.finish())
    }

    fn finish(self) -> Stop {
        Stop::Done(Box::new(std::mem::take(self.progress).into_outcome()))
    }

    /// Gives `judgement` to the steps that cannot start without the job's files.
    fn fail_without_files(&mut self, judgement: Judgement) {
        if self.job.compile.is_some() {
            self.progress.add_compile(without_output(judge::judge_compiler(judgement)));
            return;
        }
        while !self.progress.is_complete(self.job) {
            let draft = self.progress.draft_case(without_output(judgement.clone()));
            self.progress.add_case(self.job, draft);
        }
    }

    async fn compile(&mut self) -> Result<(), Fault> {
        let Some(step) = &self.job.compile else { return Ok(()) };
        let execution = self.runner.execute(step, &self.job.variables, Bytes::new(), self.settings.runs.output_size);
        let ended = execution.instrument(info_span!("run.compile")).await?;
        self.progress.add_compile(StepOutcome { judgement: judge::judge_compiler(ended.judgement), ..ended });
        Ok(())
    }

    async fn run_case(&mut self, case: &Case, job_patterns: &Patterns) -> Result<CaseDraft, Fault> {
        if let Some(judgement) = self.runner.upload(&case.files).await? {
            return Ok(self.progress.draft_case(without_output(judgement)));
        }
        let job = self.job;
        let output_limit = self.settings.runs.output_size;
        let mut ended =
            self.runner.execute(&job.step_of(case), &job.variables, case.stdin.clone(), output_limit).await?;
        if let Some(expected) = &case.expected {
            ended.judgement = judge::judge_answer(ended.judgement, &ended.stdout, expected, job.compare, job.tolerance);
        }
        let mut draft = self.progress.draft_case(ended);
        match &case.collect {
            Some(own) => self.collect_files(case, &compile_patterns(own).await?, &mut draft).await?,
            None => self.collect_files(case, job_patterns, &mut draft).await?,
        }
        Ok(draft)
    }

    /// A failure to fetch a file costs the files, and not the verdict.
    async fn collect_files(&mut self, case: &Case, patterns: &Patterns, draft: &mut CaseDraft) -> Result<(), Fault> {
        if self.runner.out_of_memory {
            return Ok(());
        }
        let max_entries = self.settings.limits.listing_entries.as_usize();
        if let Err(error) = collect(&self.runner, patterns, max_entries, &case.name, draft).await {
            draft.truncated = true;
            if let FileError::Link(error) = error {
                self.runner.explain_loss(error).await?;
            }
        }
        Ok(())
    }
}

fn without_output(judgement: Judgement) -> StepOutcome {
    StepOutcome { judgement, ..StepOutcome::default() }
}

async fn compile_patterns(patterns: &[String]) -> Result<Patterns, Fault> {
    let effort = job::GLOB_COST * job::glob_bytes(patterns);
    let patterns = patterns.to_vec();
    let compiled = offload_if_large(effort, move || Patterns::compile(&patterns)).await;
    compiled.map_err(|error| Fault(format!("its job is not valid: {error}")))
}
