//! The order of a job's steps.

use std::{sync::Arc, time::Instant};

use tracing::Instrument;

use super::{
    budget::Budget,
    case::{CaseRunner, case_span, compile_patterns},
    checkers::CheckerPool,
    compile::{Compiler, Installed, implies_check},
    compile_cache::CompileCache,
    contract::{Fault, Halt, Stop, Supervisor},
    data::DataSource,
    parallel::{self, LanesEnd, Replica},
    progress::Progress,
    runner::{Context, Runner},
};
use crate::{
    config::Settings,
    model::{Megabytes, run::Verdict},
    pool::{Access, Claimed, Pool},
    runs::{
        job::{Job, Step},
        judge::{self, Scorer},
        outcome::{CaseOutcome, Judgement, Limits, Outcome, Provenance, Shortcut, StepOutcome, Toolchain},
    },
    store::blobs::Blobs,
};

/// A case that is starved more often than this costs a delivery, so that no run comes back for ever.
const MAX_STARVATIONS: u32 = 3;

/// Grades jobs in the runners that it is given. Its clones share their checkers, compiles and inputs.
#[derive(Clone)]
pub struct Grader(Arc<Shared>);

struct Shared {
    pool: Pool,
    settings: Settings,
    data: DataSource,
    checkers: CheckerPool,
    compiles: CompileCache,
}

impl Grader {
    pub fn new(pool: Pool, blobs: Blobs, settings: &Settings) -> Self {
        let (checkers, compiles) = (CheckerPool::default(), CompileCache::new(settings.runs.compile_cache_size.max));
        Self(Arc::new(Shared { pool, settings: settings.clone(), data: DataSource::new(blobs), checkers, compiles }))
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
        let Shared { pool, settings, data, checkers, compiles } = &*self.0;
        let context = Context { pool, settings: &settings.runs, data, supervisor, starvations: progress.starvations };
        let Some(runner) = Runner::enter(context, claimed, access).await else { return Ok(Stop::RunnerGone) };
        // The environment may have shrunk since the job was admitted.
        job.check_memory(&claimed.environment.spec).map_err(|error| Fault(error.to_string()))?;
        let environment = claimed.environment.fingerprint();
        if !progress.is_from(&environment) {
            let outcome = Outcome { provenance: self.provenance(job, claimed), ..Outcome::default() };
            *progress = Progress::start(environment, outcome, Budget::new(job, &settings.runs));
        }

        let graded = async {
            let checkers = checkers.acquire(job, &claimed.environment.spec, context).await?;
            let max_entries = settings.limits.listing_entries.as_usize();
            let mut cases = CaseRunner { job, runner, checkers, max_entries, can_restore: false, ahead: None };
            let compiler = Compiler { job, environment: &claimed.environment, cache: compiles };
            let graded = grade_in(&mut cases, compiler, progress).await;
            // After a fault, the checkers' runner may be what is wrong.
            if let Some(checkers) = cases.checkers.filter(|_| !matches!(graded, Err(Halt::Fault(_)))) {
                self.0.checkers.release(checkers);
            }
            graded
        };
        match graded.await {
            Ok(outcome) => Ok(Stop::Done(Box::new(outcome))),
            Err(Halt::Stop(Stop::Starved)) if progress.starvations == MAX_STARVATIONS => {
                *progress = Progress::default();
                Err(Fault("its machine was too busy to give it a core".into()))
            }
            Err(Halt::Stop(stop)) => {
                progress.starvations += u32::from(matches!(stop, Stop::Starved));
                Ok(stop)
            }
            Err(Halt::Fault(fault)) => Err(fault),
        }
    }

    fn provenance(&self, job: &Job, claimed: &Claimed) -> Provenance {
        let environment = &claimed.environment;
        let runner_limits = self.0.pool.limits(&environment.spec);
        let available = environment.spec.memory_limit;
        let limits = Limits {
            time: job.run.time_limit,
            cpu_time: job.run.cpu_time_limit,
            compile_time: job.compile.as_ref().map(|step| step.time_limit),
            memory: job.memory_limit.unwrap_or(available),
            compile_memory: job
                .compile
                .as_ref()
                .map(|step| step.memory_limit.map_or(available, |wanted| wanted.min(available))),
            output_bytes: job.stdout_limit(&self.0.settings.runs).bytes as u64,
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

async fn grade_in(
    cases: &mut CaseRunner<'_>,
    compiler: Compiler<'_>,
    progress: &mut Progress,
) -> Result<Outcome, Halt> {
    let Compiler { job, environment, .. } = compiler;
    let (scorer, began) = (Scorer::new(job), Instant::now());
    let mut replica = None;
    match compiler.install(&mut cases.runner).await? {
        Installed::Refused(judgement) => fail_without_files(job, &scorer, progress, &judgement)?,
        Installed::Sources => replica = Some(Replica { environment, build: None }),
        Installed::Compiled(outcome, build) => {
            progress.add_compile(*outcome)?;
            replica = build.map(|build| Replica { environment, build: Some(build) });
        }
    }
    if !progress.is_complete(job) {
        let may_replay = job.runtime.as_ref().is_some_and(|runtime| runtime.unbuffered.is_some());
        let owed_check = owed_check(job, progress);
        let needs_snapshot = job.cases.len() - progress.cases_done() > 1
            || may_replay
            || job.max_passes.is_some()
            || owed_check.is_some();
        cases.can_restore = needs_snapshot && cases.runner.link.snapshot().await.is_ok();
        if let Some(check) = owed_check.filter(|_| !cases.can_restore) {
            progress.add_compile(compiler.compile(check, &mut cases.runner).await?)?;
        }
        let replica = replica.filter(|_| cases.can_restore && parallel::has_independent_cases(job, environment));
        // A further runner repeats all of this, so the cases get at least as long before the job yields.
        let may_yield_from = Instant::now() + began.elapsed();
        grade_cases(cases, compiler, replica, &scorer, progress, may_yield_from).await?;
    }
    let mut outcome = std::mem::take(progress).into_outcome();
    scorer.conclude(&mut outcome).map_err(Halt::teachers_mistake)?;
    Ok(outcome)
}

/// Grades the cases that are left, in a runner that is ready for the first of them. With `replica`, further runners
/// may help.
async fn grade_cases(
    cases: &mut CaseRunner<'_>,
    compiler: Compiler<'_>,
    mut replica: Option<Replica<'_>>,
    scorer: &Scorer<'_>,
    progress: &mut Progress,
    may_yield_from: Instant,
) -> Result<(), Halt> {
    let job = cases.job;
    let patterns = compile_patterns(&job.collect).await?;
    while !progress.is_complete(job) {
        let span = case_span(progress.cases_done());
        let draft = cases.run(progress, &patterns).instrument(span.clone()).await?;
        let (verdict, case_time) = (draft.case.verdict(), draft.case.step.judgement.wall_time);
        span.record("verdict", verdict.as_str());
        let check = match owed_check(job, progress) {
            Some(check) => Some(settle_check(cases, compiler, check, &draft.case).await?),
            None => None,
        };
        if check.as_ref().is_none_or(|check| check.judgement.verdict == Verdict::Ok) {
            progress.add_case(job, scorer, draft);
        }
        if let Some(check) = check {
            progress.add_compile(check)?;
        }

        replica.take_if(|_| parallel::depends_on_load(verdict));
        if let Some(source) = replica.as_ref().filter(|_| !progress.is_complete(job)) {
            let lanes =
                parallel::useful_lanes(cases.runner.context, job.cases.len() - progress.cases_done(), case_time);
            if lanes > 1
                && parallel::grade_in_lanes(cases, source, lanes, scorer, progress).await? == LanesEnd::Disturbed
            {
                replica = None;
            }
        }
        if progress.is_complete(job) {
            break;
        } else if Instant::now() >= may_yield_from && cases.runner.context.supervisor.should_yield() {
            return Err(Stop::Yielded.into());
        } else if !cases.turn_to(progress.cases_done()).await {
            return Err(Stop::RunnerSpent.into());
        }
    }
    Ok(())
}

/// The compile step, if it only checks the source and has been left until after the first case.
fn owed_check<'a>(job: &'a Job, progress: &Progress) -> Option<&'a Step> {
    job.compile.as_ref().filter(|_| !progress.has_compile())
}

/// Gives the result of the check that was left until after the case `first`, and runs it only if that leaves a doubt.
async fn settle_check(
    cases: &mut CaseRunner<'_>,
    compiler: Compiler<'_>,
    check: &Step,
    first: &CaseOutcome,
) -> Result<StepOutcome, Halt> {
    if !implies_check(first) {
        cases.ahead = None;
        if cases.restore().await {
            return compiler.compile(check, &mut cases.runner).await;
        }
        // Unless the platform has lost the runner, the program has spoilt it, and so it has run.
        if let Some(error) = cases.runner.link.error().filter(|_| !cases.runner.out_of_memory) {
            cases.runner.explain_loss(error).await?;
        }
    }
    Ok(StepOutcome { shortcut: Some(Shortcut::Implied), ..StepOutcome::default() })
}

/// Gives `judgement` to the steps that cannot start without the job's files.
fn fail_without_files(job: &Job, scorer: &Scorer, progress: &mut Progress, judgement: &Judgement) -> Result<(), Halt> {
    if job.compile.is_some() {
        progress.add_compile(judge::judge_compiler(judgement.clone()).into())?;
    }
    while !progress.is_complete(job) {
        progress.add_case(job, scorer, progress.draft_case(job, judgement.clone().into()));
    }
    Ok(())
}
