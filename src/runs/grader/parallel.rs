//! Runs a lone job's cases side by side, in further runners on idle cores.
//!
//! Each runner is a *lane* that takes the next case and only runs its program. The outputs are judged in the cases'
//! order, so scores and skipped cases are those of one runner. Whatever is out of the ordinary ends this, and the job's
//! own runner goes on alone from the first case that has not been judged.

use std::{
    collections::BTreeMap,
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tracing::{Instrument, Span};

use super::{
    case::{CaseRunner, annotate, case_span, compare, plan, upload_and_run},
    checkers::CheckerRunner,
    compile_cache::Build,
    contract::Halt,
    layout::lay_out,
    progress::Progress,
    runner::{Context, Runner},
};
use crate::{
    model::{Environment, run::Verdict},
    runs::{job::Job, judge::Scorer, outcome::CaseOutcome},
};

/// With quicker cases the server has as much to do as the runner, and with less work left a further runner costs more
/// than it saves.
const MIN_CASE_TIME: Duration = Duration::from_millis(5);
const MIN_TIME_LEFT: Duration = Duration::from_millis(50);
/// The cases for each lane that may be under way or wait to be judged. It bounds the outputs in memory.
const CASES_AHEAD: usize = 2;
/// How often the further lanes check that nobody else needs their cores or runners.
const CHECK_INTERVAL: Duration = Duration::from_millis(20);

/// What the further runners of a job are made from.
pub(super) struct Replica<'a> {
    pub environment: &'a Environment,
    /// `None` if the job's own files are all that its cases need.
    pub build: Option<Build>,
}

/// Why the lanes have stopped.
#[derive(PartialEq)]
pub(super) enum LanesEnd {
    /// The job is complete, or others needed the room.
    Drained,
    /// A case has to run again, and alone. So do those after it.
    Disturbed,
}

/// A case whose program has run.
struct Ran {
    /// `None` if its runner failed.
    outcome: Option<CaseOutcome>,
    span: Span,
    _place: OwnedSemaphorePermit,
}

type RanSender = mpsc::UnboundedSender<(usize, Ran)>;

/// What the lanes of one job share.
struct Lanes<'a> {
    job: &'a Job,
    context: Context<'a>,
    replica: &'a Replica<'a>,
    count: usize,
    /// The first case that no lane has taken.
    next_case: AtomicUsize,
    /// Closed once no further case may start.
    places: Arc<Semaphore>,
    /// The lanes that wait for their runner.
    claiming: AtomicUsize,
    /// When the last program or judgement began.
    last_start: Mutex<Instant>,
}

/// Whether a job's cases can neither notice each other, nor need their runner once their program has ended.
pub(super) fn has_independent_cases(job: &Job, environment: &Environment) -> bool {
    job.runtime.is_some()
        && !environment.spec.network_access
        && (job.interactor.is_none() && job.max_passes.is_none() && job.report.is_none())
        && job.cases.iter().all(|case| case.collect.as_ref().unwrap_or(&job.collect).is_empty())
}

/// Whether a busier machine could have caused a verdict.
pub(super) fn depends_on_load(verdict: Verdict) -> bool {
    matches!(verdict, Verdict::TimeLimit | Verdict::MemoryLimit)
}

/// The lanes that are free and worth their cost, for this many cases that each take about `case_time`.
pub(super) fn useful_lanes(context: Context, cases_left: usize, case_time: Duration) -> usize {
    if case_time < MIN_CASE_TIME || case_time * (cases_left as u32) < MIN_TIME_LEFT || !context.supervisor.is_alone() {
        return 1;
    }
    let allowed = context.settings.cases_at_once.min(context.settings.at_once.unwrap_or(usize::MAX));
    allowed.min(context.pool.cores_for_runs()).min(cases_left)
}

/// Grades further cases in `count` lanes. The job's own runner is one of them, and needs a restore before and after.
pub(super) async fn grade_in_lanes(
    cases: &mut CaseRunner<'_>,
    replica: &Replica<'_>,
    count: usize,
    scorer: &Scorer<'_>,
    progress: &mut Progress,
) -> Result<LanesEnd, Halt> {
    let CaseRunner { job, runner, checkers, ahead, .. } = cases;
    if waiting_claims(runner.context).await > 0 {
        return Ok(LanesEnd::Drained);
    }
    *ahead = None;
    let longest_step = longest_step(job, runner);
    let lanes = Lanes {
        job,
        context: runner.context,
        replica,
        count,
        next_case: AtomicUsize::new(progress.cases_done()),
        places: Arc::new(Semaphore::new(CASES_AHEAD * count)),
        claiming: AtomicUsize::new(0),
        last_start: Mutex::new(Instant::now()),
    };
    let (sender, ran) = mpsc::unbounded_channel();
    let further_lanes = join_all((1..count).map(|_| lanes.run_in_further_runner(sender.clone())));
    // Once `watch` returns, the further lanes are dropped in mid-case, and the job's own lane takes no new case.
    let until_others_need_room = async {
        let keep_running = async {
            further_lanes.await;
            pending().await
        };
        tokio::select! { () = keep_running => {}, () = lanes.watch(longest_step) => {} }
        lanes.places.close();
    };
    let run = async {
        tokio::join!(lanes.run(runner, false, sender), until_others_need_room);
        pending().await
    };
    tokio::select! { biased; end = lanes.judge(ran, checkers, scorer, progress) => end, never = run => never }
}

/// The claims that wait for a runner of any environment. If that is unknown, there may be any number.
async fn waiting_claims(context: Context<'_>) -> usize {
    let pools = context.pool.statuses().await;
    pools.map_or(usize::MAX, |pools| pools.iter().map(|pool| pool.waiting_claims as usize).sum())
}

/// The longest time that one of the job's programs or checkers may take.
fn longest_step(job: &Job, runner: &Runner) -> Duration {
    let cases = job.cases.iter().map(|case| case.time_limit.unwrap_or(job.run.time_limit));
    let time_limit = cases.chain(job.checkers.iter().map(|checker| checker.run.time_limit)).max().unwrap_or_default();
    time_limit.saturating_add(runner.max_cpu_wait(time_limit))
}

impl Lanes<'_> {
    /// Runs cases until none is left to take, or the runner fails.
    async fn run(&self, runner: &mut Runner<'_>, mut is_clean: bool, results: RanSender) {
        while let Ok(place) = self.places.clone().acquire_owned().await {
            let index = self.next_case.fetch_add(1, Relaxed);
            let Some(case) = self.job.cases.get(index) else { return };
            *self.last_start.lock() = Instant::now();
            let (span, mut outcome) = (case_span(index), None);
            if std::mem::take(&mut is_clean) || runner.link.restore().await.is_ok() {
                let planned = plan(self.job, runner, &self.job.step_of(case), case);
                outcome = upload_and_run(self.job, runner, &planned, case).instrument(span.clone()).await.ok();
            }
            let has_failed = outcome.is_none();
            if results.send((index, Ran { outcome, span, _place: place })).is_err() || has_failed {
                return;
            }
        }
    }

    /// Gets a runner, gives it the job's files, and runs cases in it. Gives `None` if there is no such runner.
    async fn run_in_further_runner(&self, results: RanSender) -> Option<()> {
        let own = self.replica.environment;
        self.claiming.fetch_add(1, Relaxed);
        let lease = self.context.supervisor.further_runner(own.spec.id).await;
        self.claiming.fetch_sub(1, Relaxed);
        let lease = lease.filter(|lease| *lease.claimed().environment == *own)?;
        let mut runner = Runner::enter(self.context, lease.claimed(), lease.access()).await?;
        match &self.replica.build {
            Some(build) => build.unpack(&runner.link).await.ok()?,
            None => {
                runner.update(Vec::new(), lay_out(&self.job.files, &[])).await.ok().filter(Option::is_none).map(drop)?
            }
        }
        runner.link.snapshot().await.ok()?;
        self.run(&mut runner, true, results).await;
        Some(())
    }

    /// Resolves once another run, a busy lease or a claim needs what the further lanes hold.
    async fn watch(&self, longest_step: Duration) {
        let Context { pool, supervisor, .. } = self.context;
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            let own_claims = self.claiming.load(Relaxed);
            let claims = waiting_claims(self.context).await;
            // The supervisor keeps only the last step's deadline, which may be too early for another lane's step.
            if let Some(time_left) = longest_step.checked_sub(self.last_start.lock().elapsed()) {
                supervisor.step_begins(time_left);
            }
            if !supervisor.is_alone() || pool.cores_for_runs() < self.count || claims > own_claims {
                return;
            }
        }
    }

    /// Judges the cases in their order, until the lanes have stopped or one case has to run alone.
    async fn judge(
        &self,
        mut results: mpsc::UnboundedReceiver<(usize, Ran)>,
        checkers: &mut Option<CheckerRunner<'_>>,
        scorer: &Scorer<'_>,
        progress: &mut Progress,
    ) -> Result<LanesEnd, Halt> {
        let (job, mut waiting) = (self.job, BTreeMap::new());
        while !progress.is_complete(job) {
            let index = progress.cases_done();
            // Cases that an earlier result has skipped do not start, and those that have are forgotten.
            self.next_case.fetch_max(index, Relaxed);
            waiting = waiting.split_off(&index);
            let Some(Ran { outcome, span, _place }) = waiting.remove(&index) else {
                let Some((index, ran)) = results.recv().await else { break };
                waiting.insert(index, ran);
                continue;
            };
            let Some(mut graded) = outcome.filter(|graded| !depends_on_load(graded.verdict())) else {
                return Ok(LanesEnd::Disturbed);
            };
            let case = &job.cases[index];
            *self.last_start.lock() = Instant::now();
            match checkers {
                Some(checkers) if graded.verdict() == Verdict::Ok => {
                    checkers.prepare(case, &case.stdin, 1).instrument(span.clone()).await?;
                    checkers.check(case, &mut graded, 1).instrument(span.clone()).await?;
                }
                Some(_) => {}
                None => graded = compare(job, self.context.data, case, graded).await?,
            }
            span.record("verdict", graded.verdict().as_str());
            progress.add_case(job, scorer, progress.draft_case(job, annotate(job, case, graded)));
        }
        Ok(LanesEnd::Drained)
    }
}
