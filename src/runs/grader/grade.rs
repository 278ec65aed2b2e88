//! The order of a job's steps.

use std::{sync::Arc, time::Duration};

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
    link::{FileError, MAX_STDERR},
    model::{Megabytes, run::Verdict},
    pool::{Access, Claimed, Pool},
    runs::{
        job::{self, Case, Job, Patterns, StdoutLimit},
        judge::{self, StepLimits},
        offload::offload_if_large,
        outcome::{Judgement, Limits, Outcome, Provenance, StepOutcome, Toolchain},
    },
};

/// The most time that a case gets when it is repeated for its output.
const REPLAY_TIME: Duration = Duration::from_secs(3);
const REPLAY_CPU_TIME: Duration = Duration::from_secs(1);
/// A case that has printed this much needs no more output to be understood.
const MAX_REPLAYED_BYTES: usize = 64 << 10;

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
    /// The memory of the environment's runners.
    runner_memory: Megabytes,
    /// The runner has a snapshot of the state after compiling.
    can_restore: bool,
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
        let spec = &claimed.environment.spec;
        // The environment may have shrunk since the job was admitted.
        job.check_memory(spec).map_err(|error| Fault(error.to_string()))?;
        let environment = claimed.environment.fingerprint();
        if !progress.is_from(&environment) {
            let outcome = Outcome { provenance: self.provenance(job, claimed), ..Outcome::default() };
            *progress = Progress::start(environment, outcome, Budget::new(job, &self.settings.runs));
        }
        Grading {
            job,
            settings: &self.settings,
            runner,
            progress,
            runner_memory: spec.memory_limit,
            can_restore: false,
        }
        .run()
        .await
    }

    fn provenance(&self, job: &Job, claimed: &Claimed) -> Provenance {
        let environment = &claimed.environment;
        let runner_limits = self.pool.limits(&environment.spec);
        let limits = Limits {
            time: job.run.time_limit,
            cpu_time: job.run.cpu_time_limit,
            compile_time: job.compile.as_ref().map(|step| step.time_limit),
            memory: job.memory_limit.unwrap_or(environment.spec.memory_limit),
            compile_memory: job.compile.as_ref().map(|_| environment.spec.memory_limit),
            output_bytes: job.stdout_limit(&self.settings.runs).bytes as u64,
            processes: runner_limits.processes,
            disk: runner_limits.disk_bytes.map(|bytes| Megabytes((bytes >> 20) as u32)),
            network_access: environment.spec.network_access,
        };
        Provenance {
            image: environment.spec.image.clone(),
            digest: environment.pin.digest.clone(),
            node: claimed.node.clone(),
            toolchain: job.runtime.as_ref().map(|runtime| Toolchain {
                language: runtime.language.clone(),
                version: environment.pin.languages.get(&runtime.language).cloned(),
            }),
            limits,
            problem: job.problem.clone(),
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
        let may_replay = self.job.runtime.as_ref().is_some_and(|runtime| runtime.unbuffered.is_some());
        self.can_restore = (remaining.len() > 1 || may_replay) && self.runner.link.snapshot().await.is_ok();
        for (index, case) in remaining.iter().enumerate() {
            if index > 0 && self.runner.supervisor.should_yield() {
                return Ok(Stop::Yielded);
            }
            if index > 0 && !self.restore().await {
                return Ok(Stop::RunnerSpent);
            }
            let span = info_span!("run.case", case = self.progress.cases_done() + 1, verdict = Empty);
            let draft = self.run_case(case, &job_patterns).instrument(span.clone()).await?;
            span.record("verdict", draft.step.judgement.verdict.as_str());
            self.progress.add_case(self.job, draft);
            if self.progress.is_complete(self.job) {
                break;
            }
        }
        Ok(self.finish())
    }

    /// Puts the runner back into its state after compiling, and tells whether that worked.
    async fn restore(&self) -> bool {
        self.can_restore && !self.runner.out_of_memory && self.runner.link.restore().await.is_ok()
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
        let kept_bytes = self.settings.runs.output_size.as_usize();
        // Nobody judges what a compiler prints, so its stdout is cut like any stderr, and only a flood ends it.
        let stdout = StdoutLimit { bytes: kept_bytes.max(MAX_STDERR as usize), source: "for a compiler".into() };
        let limits = StepLimits {
            time: step.time_limit,
            cpu_time: None,
            memory: self.runner_memory,
            stdout,
            stderr_bytes: kept_bytes,
        };
        let execution = self.runner.execute(self.job, &step.command, Bytes::new(), &limits);
        let mut ended = execution.instrument(info_span!("run.compile")).await?;
        if ended.stdout.len() > kept_bytes {
            ended.stdout = Bytes::copy_from_slice(&ended.stdout[..kept_bytes]);
            ended.truncated = true;
        }
        self.progress.add_compile(StepOutcome { judgement: judge::judge_compiler(ended.judgement), ..ended });
        Ok(())
    }

    async fn run_case(&mut self, case: &Case, job_patterns: &Patterns) -> Result<CaseDraft, Fault> {
        if let Some(judgement) = self.runner.upload(&case.files).await? {
            return Ok(self.progress.draft_case(without_output(judgement)));
        }
        let job = self.job;
        let step = job.step_of(case);
        let stdin = case.stdin.inline().cloned().unwrap_or_default();
        let limits = StepLimits {
            time: step.time_limit,
            cpu_time: step.cpu_time_limit,
            memory: job.memory_limit.unwrap_or(self.runner_memory),
            stdout: job.stdout_limit(&self.settings.runs),
            stderr_bytes: self.settings.runs.output_size.as_usize(),
        };
        let mut ended = self.runner.execute(job, &step.line(), stdin.clone(), &limits).await?;
        if let Some(expected) = case.expected.as_ref().and_then(job::Data::inline) {
            ended.judgement = judge::judge_answer(ended.judgement, &ended.stdout, expected, job.compare, job.tolerance);
        }
        ended.judgement = judge::explain_input(ended.judgement, &stdin);
        let mut draft = self.progress.draft_case(ended);
        match &case.collect {
            Some(own) => self.collect_files(case, &compile_patterns(own).await?, &mut draft).await?,
            None => self.collect_files(case, job_patterns, &mut draft).await?,
        }
        if draft.step.judgement.verdict == Verdict::TimeLimit
            && draft.step.stdout.len() < MAX_REPLAYED_BYTES
            && let Some(printed) = self.replay_unbuffered(case, limits).await
        {
            draft.extend_stdout(&printed);
        }
        Ok(draft)
    }

    /// Runs a case that timed out once more, briefly and unbuffered, and gives what it printed.
    ///
    /// A runtime's buffer dies with the program, and with it the lines that would help the learner. Grading without
    /// a buffer would slow correct programs down instead. The verdict stands, whatever happens here.
    async fn replay_unbuffered(&mut self, case: &Case, limits: StepLimits) -> Option<Bytes> {
        let job = self.job;
        let line = job.runtime.as_ref()?.unbuffered.as_ref().filter(|_| case.command.is_none())?;
        if !self.restore().await || self.runner.upload(&case.files).await.ok()?.is_some() {
            return None;
        }
        let limits = StepLimits {
            time: limits.time.min(REPLAY_TIME),
            cpu_time: Some(limits.cpu_time.unwrap_or(REPLAY_CPU_TIME).min(REPLAY_CPU_TIME)),
            stdout: StdoutLimit { bytes: limits.stdout.bytes.min(MAX_REPLAYED_BYTES), ..limits.stdout },
            ..limits
        };
        let replayed = self.runner.execute(job, line, case.stdin.inline()?.clone(), &limits).await.ok()?;
        Some(replayed.stdout)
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
