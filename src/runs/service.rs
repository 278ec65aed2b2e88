//! The handle through which the rest of the server reads and changes runs.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use uuid::Uuid;

use super::{
    error::RunError,
    grader::Grader,
    native::RequestSize,
    outcome::Outcome,
    queue::{broker::Counts, ledger::Ledger, remote::view::WorkerList},
    report::{self, EnvironmentQueue, Queue, QueueCounts, RunPage, View},
    tasks::{OpenLedger, Tasks},
    webhooks::{Judge0Callback, Webhooks},
};
use crate::{
    config::{Limit, RunSettings, Settings, variable},
    events::Events,
    languages::Catalogue,
    model::{
        EnvironmentId, InvalidField,
        run::{Millis, RunStatus, RunSummary, Seq},
    },
    pool::Pool,
    problems::Problems,
    spool::{Spool, Spooled},
    store::{
        Stores,
        blobs::Namespace,
        runs::{Filter, StoreError},
    },
};

/// How long `ready` waits for the store to be opened.
const OPEN_TIMEOUT: Duration = Duration::from_secs(2);
/// About the most bytes that a run takes in a list.
const LISTED_RUN_BYTES: usize = 20 << 10;

/// A run as a client reads it.
pub struct ShownRun {
    pub status: RunStatus,
    pub body: Spooled,
}

/// Whose runs a caller may reach: those of the token with this name, or all.
pub type Scope<'a> = Option<&'a str>;

/// The handle to graded runs. It is cheap to clone, and each of its futures may be dropped.
#[derive(Clone)]
pub struct Runs(pub(super) Arc<Service>);

pub(super) struct Service {
    pub pool: Pool,
    pub catalogue: Catalogue,
    pub problems: Problems,
    settings: Settings,
    pub webhooks: Arc<Webhooks>,
    spool: Spool,
    /// Held while all failed runs are retried, so that none is retried twice.
    pub retrying: tokio::sync::Mutex<()>,
    ledger: watch::Sender<OpenLedger>,
    stopping: CancellationToken,
    tasks: TaskTracker,
}

impl Runs {
    /// Starts the service, and returns at once. The store is opened when the pool becomes active.
    pub async fn start(
        pool: Pool,
        catalogue: Catalogue,
        settings: &Settings,
        stores: &Stores,
        events: Events,
        judge0: Judge0Callback,
    ) -> anyhow::Result<Self> {
        anyhow::ensure!(
            settings.runs.server_grades || stores.postgres().is_some(),
            "{} is false, but workers need a database: set {}",
            variable("runs.server_grades"),
            variable("database.url")
        );
        let spool = Spool::new(&settings.limits, stores.data());
        let runs = Self(Arc::new(Service {
            pool,
            problems: Problems::open(stores, settings, catalogue.clone())?,
            catalogue,
            settings: settings.clone(),
            webhooks: Arc::new(Webhooks::new(&settings.runs, stores, spool.clone(), judge0).await?),
            spool,
            retrying: tokio::sync::Mutex::default(),
            ledger: watch::Sender::new(None),
            stopping: CancellationToken::new(),
            tasks: TaskTracker::new(),
        }));
        let tasks = Tasks {
            pool: runs.0.pool.clone(),
            grader: Grader::new(runs.0.pool.clone(), stores.blobs(Namespace::Problems), settings),
            settings: Arc::new(settings.clone()),
            stores: stores.clone(),
            events,
            webhooks: runs.0.webhooks.clone(),
            ledger: runs.0.ledger.clone(),
            stopping: runs.0.stopping.clone(),
        };
        runs.0.tasks.spawn(tasks.serve());
        runs.0
            .tasks
            .spawn(runs.0.stopping.clone().run_until_cancelled_owned(runs.clone().free_problem_data(stores.clone())));
        Ok(runs)
    }

    /// Starts no further run, and gives those under way a moment. The next server delivers the rest again.
    pub async fn shutdown(&self) {
        self.0.stopping.cancel();
        self.0.tasks.close();
        self.0.tasks.wait().await;
    }

    /// Why runs cannot be graded or kept, if they cannot. Ask only while the pool is active.
    pub async fn ready(&self) -> Result<(), String> {
        let opened = tokio::time::timeout(OPEN_TIMEOUT, self.ledger()).await;
        let ledger = opened.map_err(|_| "the store of runs is being opened")?.map_err(|error| error.to_string())?;
        let outage = ledger.state().outage.clone();
        outage.map_or(Ok(()), |cause| Err(format!("grading is paused: {cause}")))
    }

    pub fn request_limit(&self) -> Limit {
        self.settings().request_size
    }

    /// Refuses a request whose lists are too long, before it is parsed.
    pub fn check_size(&self, size: &RequestSize) -> Result<(), InvalidField> {
        size.check(self.settings())
    }

    /// Where large responses wait for their clients.
    pub fn spool(&self) -> &Spool {
        &self.0.spool
    }

    /// How long a client that gives no time waits for a run's end.
    pub fn wait_timeout(&self) -> Duration {
        self.settings().wait_timeout
    }

    /// Shows a run in `view`. With `wait`, the run has ended unless that took longer.
    pub async fn show(
        &self,
        id: Uuid,
        scope: Scope<'_>,
        wait: Option<Duration>,
        view: impl View,
    ) -> Result<ShownRun, RunError> {
        let ledger = self.ledger().await?;
        let found = find_ended(&ledger, id, scope, wait).await?;
        Ok(ShownRun { status: found.1.status, body: report::render(&ledger.store, self.spool(), found, view).await? })
    }

    /// Reads a run, with its outcome if it is `done`. No budget counts the outcome afterwards, so a response that may
    /// be large comes from `show` instead.
    pub async fn read(
        &self,
        id: Uuid,
        scope: Scope<'_>,
        wait: Option<Duration>,
    ) -> Result<(RunSummary, Option<Outcome>), RunError> {
        let ledger = self.ledger().await?;
        let (seq, summary) = find_ended(&ledger, id, scope, wait).await?;
        let _room = self.spool().reserve(&summary.owner, report::outcome_bytes(&summary)).await?;
        let outcome = report::read_outcome(&ledger.store, seq, &summary).await?;
        Ok((summary, outcome))
    }

    pub async fn summary(&self, id: Uuid, scope: Scope<'_>) -> Result<RunSummary, RunError> {
        Ok(find(&*self.ledger().await?, id, scope).await?.1)
    }

    /// The body that was submitted, and the run that it belongs to.
    pub async fn request(&self, id: Uuid, scope: Scope<'_>) -> Result<(RunSummary, Vec<u8>), RunError> {
        let ledger = self.ledger().await?;
        let (seq, summary) = find(&ledger, id, scope).await?;
        let body = ledger.store.request(seq).await?.ok_or(RunError::RequestDropped)?;
        Ok((summary, body))
    }

    /// The body that was submitted, as a response.
    pub async fn show_request(&self, id: Uuid, scope: Scope<'_>) -> Result<Spooled, RunError> {
        let summary = self.summary(id, scope).await?;
        let build = async {
            let room = self.spool().reserve(&summary.owner, summary.stored_bytes).await?;
            let (_, body) = self.request(id, scope).await?;
            Ok(self.spool().keep(room, body).await)
        };
        self.spool().share(format!("request: {id}"), build).await
    }

    /// One page of runs, as JSON for `token`.
    pub async fn show_list(&self, token: &str, filter: Filter) -> Result<Spooled, RunError> {
        let room = self.spool().reserve(token, filter.limit as usize * LISTED_RUN_BYTES).await?;
        let page = serde_json::to_vec(&self.list(filter).await?).expect("a page is valid JSON");
        Ok(self.spool().keep(room, page).await)
    }

    pub async fn list(&self, filter: Filter) -> Result<RunPage, RunError> {
        let ledger = self.ledger().await?;
        let (limit, filter) = (filter.limit as usize, Filter { limit: filter.limit + 1, ..filter });
        let running = ledger.deliveries();
        let seqs: Vec<Seq> = running.keys().copied().collect();
        let mut found = ledger.store.list(filter, seqs).await?;
        let more = found.len() > limit;
        found.truncate(limit);
        let next_cursor = found.last().filter(|_| more).map(|(seq, _)| seq.to_string());
        let runs = found.into_iter().map(|(seq, summary)| with_delivery(summary, running.get(&seq).copied()));
        Ok(RunPage { runs: runs.collect(), next_cursor })
    }

    /// Cancels a run that is queued or running, and with `erase` erases one that has ended.
    pub async fn delete(&self, id: Uuid, scope: Scope<'_>, erase: bool) -> Result<(), RunError> {
        let ledger = self.ledger().await?;
        let (seq, summary) = find_own(&ledger, id, scope).await?;
        if !summary.status.has_ended() {
            ledger.detach(ledger.clone().cancel(seq)).await?;
        } else if erase {
            ledger.store.erase(vec![id]).await?;
        }
        Ok(())
    }

    /// Cancels a run that is not being graded at the moment, and tells whether it did.
    pub async fn cancel_unstarted(&self, id: Uuid, scope: Scope<'_>) -> Result<bool, RunError> {
        let ledger = self.ledger().await?;
        let (seq, _) = find_own(&ledger, id, scope).await?;
        Ok(ledger.detach(ledger.clone().cancel_unstarted(seq)).await?)
    }

    pub async fn queue(&self) -> Result<Queue, RunError> {
        let ledger = self.ledger().await?;
        let mut all = BTreeMap::<EnvironmentId, EnvironmentQueue>::new();
        for (environment, failed) in ledger.store.failed_by_environment().await? {
            all.entry(environment).or_default().counts.failed = failed.into();
        }
        let state = ledger.state();
        for (environment, counts) in
            state.broker.counts().into_iter().filter(|(_, counts)| *counts != Default::default())
        {
            let Counts { ready, running, blocked, delayed } = counts;
            let queue = all.entry(environment).or_default();
            queue.counts = QueueCounts { ready, running, blocked, delayed, ..queue.counts };
            if ready > 0 {
                let (waits_for, reason) = state.waits_for(environment);
                (queue.waits_for, queue.reason) = (Some(waits_for), reason);
            }
        }
        let sum = |count: fn(&QueueCounts) -> u64| all.values().map(|queue| count(&queue.counts)).sum();
        let counts = QueueCounts {
            ready: sum(|counts| counts.ready),
            running: sum(|counts| counts.running),
            blocked: sum(|counts| counts.blocked),
            delayed: sum(|counts| counts.delayed),
            failed: sum(|counts| counts.failed),
        };
        let environments = all.into_iter().map(|(environment, queue)| (environment.to_string(), queue)).collect();
        let (enabled, stalled) = (state.broker.is_enabled(), state.outage.as_ref().map(StoreError::to_string));
        Ok(Queue { enabled, stalled, runs_at_once: state.broker.at_once(), counts, environments })
    }

    /// The workers as of the last second.
    pub async fn workers(&self) -> Result<WorkerList, RunError> {
        let ledger = self.ledger().await?;
        let state = ledger.state();
        Ok(WorkerList { server_grades: state.broker.server_grades(), workers: state.roster.views(&state.broker) })
    }

    pub async fn set_enabled(&self, enabled: bool) -> Result<(), RunError> {
        let ledger = self.ledger().await?;
        Ok(ledger.detach(ledger.clone().set_enabled(enabled)).await?)
    }

    /// Cancels every run that waits.
    pub async fn flush(&self) -> Result<(), RunError> {
        let ledger = self.ledger().await?;
        Ok(ledger.detach(ledger.clone().flush()).await?)
    }

    pub(super) fn settings(&self) -> &RunSettings {
        &self.0.settings.runs
    }

    pub(super) async fn ledger(&self) -> Result<Arc<Ledger>, RunError> {
        if self.0.ledger.borrow().is_none() {
            // The pool waits while it recovers, and refuses while this server is the standby.
            self.0.pool.environments(false).await?;
        }
        let mut ledger = self.0.ledger.subscribe();
        let opened = ledger.wait_for(Option::is_some).await.ok().and_then(|opened| opened.clone());
        Ok(opened.unwrap_or(Err(StoreError::Closed))?)
    }
}

/// Like `find`, after waiting at most `wait` for the run's end.
async fn find_ended(
    ledger: &Ledger,
    id: Uuid,
    scope: Scope<'_>,
    wait: Option<Duration>,
) -> Result<(Seq, RunSummary), RunError> {
    let (seq, summary) = find(ledger, id, scope).await?;
    let Some(wait) = wait.filter(|_| !summary.status.has_ended()) else { return Ok((seq, summary)) };
    tokio::select! {
        () = ledger.ended(seq) => {}
        () = tokio::time::sleep(wait) => {}
        () = ledger.closed.cancelled() => {}
    }
    find(ledger, id, scope).await
}

/// Like `find`, for a change. The owner of a run's problem may only read it.
pub(super) async fn find_own(ledger: &Ledger, id: Uuid, scope: Scope<'_>) -> Result<(Seq, RunSummary), RunError> {
    let (seq, summary) = find(ledger, id, scope).await?;
    if scope.is_some_and(|name| name != summary.owner) {
        return Err(RunError::Forbidden(format!("the run belongs to the token {}", summary.owner)));
    }
    Ok((seq, summary))
}

/// Finds a run of the token, or of one of its problems.
pub(super) async fn find(ledger: &Ledger, id: Uuid, scope: Scope<'_>) -> Result<(Seq, RunSummary), RunError> {
    let read = async || {
        let found = ledger.store.find(id).await?;
        let may_read = |name: &str, run: &RunSummary| name == run.owner || run.problem_owner.as_deref() == Some(name);
        found.filter(|(_, run)| scope.is_none_or(|name| may_read(name, run))).ok_or(RunError::UnknownRun)
    };
    let (seq, summary) = read().await?;
    if summary.status.has_ended() {
        return Ok((seq, summary));
    }
    {
        let broker = &ledger.state().broker;
        if let Some(run) = broker.run(seq) {
            return Ok((seq, with_delivery(summary, broker.started(seq).map(|started| (started, run.attempts)))));
        }
    }
    // The run has ended since it was read.
    read().await
}

/// Adds what only the broker knows: since when a run is running, and in which attempt.
fn with_delivery(summary: RunSummary, delivery: Option<(Millis, u32)>) -> RunSummary {
    match delivery {
        Some((started, attempts)) if !summary.status.has_ended() => {
            let started_at = Timestamp::from_millisecond(started).ok();
            RunSummary { status: RunStatus::Running, started_at, attempts, ..summary }
        }
        _ => summary,
    }
}
