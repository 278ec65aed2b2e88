//! The handle through which the rest of the server reads and changes runs, and the task behind it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use uuid::Uuid;

use super::{
    error::RunError,
    native::RequestSize,
    queue::{
        broker::{Counts, Rules},
        dispatch, gauges,
        ledger::{Ledger, now},
    },
    report::{EnvironmentQueue, Queue, QueueCounts, RunPage, run_json},
    webhooks::Webhooks,
};
use crate::{
    config::{DataDir, Limit, RunSettings, Settings},
    events::Events,
    languages::Catalogue,
    model::{
        EnvironmentId, InvalidField,
        run::{Millis, RunStatus, RunSummary, Seq},
    },
    pool::Pool,
    store::runs::{Filter, RunStore, StoreError},
};

const REOPEN_DELAY: Duration = Duration::from_secs(5);
const EXPIRY_INTERVAL: Duration = Duration::from_secs(1);

/// A run as a client reads it.
pub struct ShownRun {
    pub status: RunStatus,
    pub json: Vec<u8>,
}

/// Whose runs a caller may reach: those of the token with this name, or all.
pub type Scope<'a> = Option<&'a str>;

/// The handle to graded runs. It is cheap to clone, and each of its futures may be dropped.
#[derive(Clone)]
pub struct Runs(pub(super) Arc<Service>);

pub(super) struct Service {
    pub pool: Pool,
    pub catalogue: Catalogue,
    settings: Settings,
    pub webhooks: Arc<Webhooks>,
    /// `None` until this server is the active one and has tried to open the store.
    ledger: watch::Sender<Option<Result<Arc<Ledger>, StoreError>>>,
    stopping: CancellationToken,
    tasks: TaskTracker,
}

impl Runs {
    /// Starts the service, and returns at once. The store is opened when the pool becomes active.
    pub fn start(
        pool: Pool,
        catalogue: Catalogue,
        settings: &Settings,
        data: &DataDir,
        events: Events,
    ) -> anyhow::Result<Self> {
        let runs = Self(Arc::new(Service {
            pool,
            catalogue,
            settings: settings.clone(),
            webhooks: Arc::new(Webhooks::new(&settings.runs, data)?),
            ledger: watch::Sender::new(None),
            stopping: CancellationToken::new(),
            tasks: TaskTracker::new(),
        }));
        runs.0.tasks.spawn(runs.clone().serve(data.clone(), events));
        Ok(runs)
    }

    /// Starts no further run, and gives those under way a moment. The next server delivers the rest again.
    pub async fn shutdown(&self) {
        self.0.stopping.cancel();
        self.0.tasks.close();
        self.0.tasks.wait().await;
    }

    pub fn request_limit(&self) -> Limit {
        self.settings().request_size
    }

    /// Refuses a request whose lists are too long, before it is parsed.
    pub fn check_size(&self, size: &RequestSize) -> Result<(), InvalidField> {
        size.check(self.settings())
    }

    /// Reads a run. With `wait`, the run has ended unless that took too long.
    pub async fn get(&self, id: Uuid, scope: Scope<'_>, wait: bool) -> Result<ShownRun, RunError> {
        let ledger = self.ledger().await?;
        let (seq, mut summary) = find(&ledger, id, scope).await?;
        if wait && !summary.status.has_ended() {
            tokio::select! {
                () = ledger.ended(seq) => {}
                () = tokio::time::sleep(self.settings().wait_timeout) => {}
                () = ledger.closed.cancelled() => {}
            }
            summary = find(&ledger, id, scope).await?.1;
        }
        Ok(ShownRun { status: summary.status, json: run_json(&ledger.store, seq, summary).await? })
    }

    pub(super) async fn summary(&self, id: Uuid, scope: Scope<'_>) -> Result<RunSummary, RunError> {
        Ok(find(&*self.ledger().await?, id, scope).await?.1)
    }

    /// The body that was submitted, and the run that it belongs to.
    pub async fn request(&self, id: Uuid, scope: Scope<'_>) -> Result<(RunSummary, Vec<u8>), RunError> {
        let ledger = self.ledger().await?;
        let (seq, summary) = find(&ledger, id, scope).await?;
        let body = ledger.store.request(seq).await?.ok_or(RunError::UnknownRun)?;
        Ok((summary, body))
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
        let (seq, summary) = find(&ledger, id, scope).await?;
        if !summary.status.has_ended() {
            detached(ledger.cancel(seq)).await?;
        } else if erase {
            ledger.store.erase(id).await?;
        }
        Ok(())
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
            queue.reason = state.shortages.get(&environment).filter(|_| ready > 0).cloned();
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
        Ok(Queue { enabled: state.broker.enabled, runs_at_once: self.at_once(), counts, environments })
    }

    pub async fn set_enabled(&self, enabled: bool) -> Result<(), RunError> {
        Ok(detached(self.ledger().await?.set_enabled(enabled)).await?)
    }

    /// Cancels every run that waits.
    pub async fn flush(&self) -> Result<(), RunError> {
        Ok(detached(self.ledger().await?.flush()).await?)
    }

    pub(super) fn settings(&self) -> &RunSettings {
        &self.0.settings.runs
    }

    fn at_once(&self) -> usize {
        self.settings().at_once.unwrap_or(self.0.pool.capabilities().runs_at_once)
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

    async fn serve(self, data: DataDir, events: Events) {
        let Service { pool, settings, webhooks, stopping, .. } = &*self.0;
        if let Some(ledger) = stopping.run_until_cancelled(self.open(data, events)).await {
            self.0.ledger.send_replace(Some(Ok(ledger.clone())));
            gauges::observe_queue(&ledger);
            tokio::select! {
                () = dispatch::run(&ledger, pool, settings, stopping) => {}
                () = webhooks.deliver(&ledger) => {}
                () = self.expire(&ledger) => {}
            }
            ledger.closed.cancel();
        } else {
            self.0.ledger.send_replace(Some(Err(StoreError::Closed)));
        }
    }

    /// Tries to open the store until that succeeds. Meanwhile the routes of runs fail, and leases stay in service.
    async fn open(&self, data: DataDir, events: Events) -> Arc<Ledger> {
        self.0.pool.active().await;
        let rules = Rules {
            at_once: self.at_once(),
            max_runs: self.settings().queue_length.max,
            max_bytes: self.settings().queue_size.max,
            retry_delay: self.settings().retry_delay.as_millis() as i64,
        };
        loop {
            let directory = data.path().to_owned();
            let opened = async {
                let store = tokio::task::spawn_blocking(move || RunStore::open(&directory)).await??;
                anyhow::Ok(Ledger::recover(store, rules, events.clone()).await?)
            };
            let error = match opened.await {
                Ok(ledger) => return Arc::new(ledger),
                Err(error) => format!("{error:#}"),
            };
            tracing::error!(error, "graded runs are out of service");
            self.0.ledger.send_replace(Some(Err(StoreError::Failed(error))));
            tokio::time::sleep(REOPEN_DELAY).await;
        }
    }

    /// Erases ended runs for as long as the server serves.
    async fn expire(&self, ledger: &Ledger) {
        let keep_time = self.settings().keep_time.as_millis() as i64;
        loop {
            if ledger.store.erase_expired(now() - keep_time, self.settings().keep_size.max).await != Ok(true) {
                tokio::time::sleep(EXPIRY_INTERVAL).await;
            }
        }
    }
}

/// Finishes a change even if its caller hangs up, so that the broker and the store stay in step.
pub(super) async fn detached<T: Send + 'static>(change: impl Future<Output = T> + Send + 'static) -> T {
    tokio::spawn(change).await.expect("a change of the queue does not panic")
}

async fn find(ledger: &Ledger, id: Uuid, scope: Scope<'_>) -> Result<(Seq, RunSummary), RunError> {
    let read = async || {
        let found = ledger.store.find(id).await?;
        found.filter(|(_, summary)| scope.is_none_or(|owner| owner == summary.owner)).ok_or(RunError::UnknownRun)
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
