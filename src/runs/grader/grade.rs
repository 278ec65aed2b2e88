//! The order of a job's steps.

use std::{sync::Arc, time::Instant};

use tracing::{Instrument, field::Empty, info_span};

use super::{
    budget::Budget,
    case::{CaseRunner, compile_patterns},
    checkers::CheckerPool,
    contract::{Fault, Halt, Stop, Supervisor},
    data::DataSource,
    layout::{lay_out, readonly_paths},
    progress::Progress,
    runner::{Context, Runner},
    steps::Planned,
};
use crate::{
    config::Settings,
    model::Megabytes,
    pool::{Access, Claimed, Pool},
    runs::{
        job::Job,
        judge::{self, Scorer},
        outcome::{Judgement, Limits, Outcome, Provenance, StepOutcome, Toolchain},
    },
    store::blobs::Blobs,
};

/// A case that is starved more often than this costs a delivery, so that no run comes back for ever.
const MAX_STARVATIONS: u32 = 3;

/// Grades jobs in the runners that it is given. Its clones share their checkers and inputs.
#[derive(Clone)]
pub struct Grader(Arc<Shared>);

struct Shared {
    pool: Pool,
    settings: Settings,
    data: DataSource,
    checkers: CheckerPool,
}

impl Grader {
    pub fn new(pool: Pool, blobs: Blobs, settings: &Settings) -> Self {
        let checkers = CheckerPool::default();
        Self(Arc::new(Shared { pool, settings: settings.clone(), data: DataSource::new(blobs), checkers }))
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
        let Shared { pool, settings, data, checkers } = &*self.0;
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
            let graded = grade_in(&mut cases, progress).await;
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

async fn grade_in(cases: &mut CaseRunner<'_>, progress: &mut Progress) -> Result<Outcome, Halt> {
    let job = cases.job;
    let (scorer, began) = (Scorer::new(job), Instant::now());
    match cases.runner.update(Vec::new(), lay_out(&job.files, &[])).await? {
        Some(judgement) => fail_without_files(job, &scorer, progress, &judgement),
        None => compile(job, &mut cases.runner, progress).await?,
    }
    if !progress.is_complete(job) {
        let patterns = compile_patterns(&job.collect).await?;
        let may_replay = job.runtime.as_ref().is_some_and(|runtime| runtime.unbuffered.is_some());
        let needs_snapshot = job.cases.len() - progress.cases_done() > 1 || may_replay || job.max_passes.is_some();
        cases.can_restore = needs_snapshot && cases.runner.link.snapshot().await.is_ok();
        // A further runner repeats all of this, so the cases get at least as long before the job yields.
        let may_yield_from = Instant::now() + began.elapsed();
        loop {
            let span = info_span!("run.case", case = progress.cases_done() + 1, verdict = Empty);
            let draft = cases.run(progress, &patterns).instrument(span.clone()).await?;
            span.record("verdict", draft.case.verdict().as_str());
            progress.add_case(job, &scorer, draft);
            if progress.is_complete(job) {
                break;
            } else if Instant::now() >= may_yield_from && cases.runner.context.supervisor.should_yield() {
                return Err(Stop::Yielded.into());
            } else if !cases.turn_to(progress.cases_done()).await {
                return Err(Stop::RunnerSpent.into());
            }
        }
    }
    let mut outcome = std::mem::take(progress).into_outcome();
    scorer.conclude(&mut outcome).map_err(Halt::teachers_mistake)?;
    Ok(outcome)
}

/// Gives `judgement` to the steps that cannot start without the job's files.
fn fail_without_files(job: &Job, scorer: &Scorer, progress: &mut Progress, judgement: &Judgement) {
    if job.compile.is_some() {
        progress.add_compile(judge::judge_compiler(judgement.clone()).into());
    }
    while !progress.is_complete(job) {
        progress.add_case(job, scorer, progress.draft_case(job, judgement.clone().into()));
    }
}

async fn compile(job: &Job, runner: &mut Runner<'_>, progress: &mut Progress) -> Result<(), Halt> {
    let Some(step) = &job.compile else { return Ok(()) };
    let mut defaults = runner.defaults(step, step.memory_limit, job.runtime.is_some());
    defaults.variables.extend_from_slice(&job.variables);
    let kept_bytes = defaults.stderr_bytes;
    let mut planned = Planned::new(step, defaults);
    planned.step.options.guarded_files = readonly_paths(&job.files);
    let (exit, output) = runner.execute(&planned.step, &step.stdin).instrument(info_span!("run.compile")).await?;
    let mut ended = planned.judge(&exit, output, job.out_of_memory_reports()).map_err(Halt::fault)?;
    if step.streams.stdout.is_none() {
        ended.keep_start(kept_bytes.max(ended.stderr.len()));
    }
    progress.add_compile(StepOutcome { judgement: judge::judge_compiler(ended.judgement), ..ended });
    Ok(())
}
