//! Keeps the broker and the store in step, and tells listeners what has happened.
//!
//! The futures here change the broker, write, and change it again, so they must run to their end.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{
    broker::{Broker, DeliveryId, Full, Key, Nacked, QueuedRun, Rules},
    metrics::Metrics,
};
use crate::{
    events::{Audience, Events},
    model::{
        EnvironmentId,
        run::{Millis, RunStatus, Seq, Verdict},
    },
    runs::outcome::Score,
    store::runs::{Backlog, EarlierRun, End, NewRun, RunStore, StoreError},
};

const FLUSH_STEP: usize = 1000;
const WRITE_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_CAUSE_BYTES: usize = 1000;

pub fn now() -> Millis {
    Timestamp::now().as_millisecond()
}

/// The part of the ledger that is behind its lock.
pub struct State {
    pub broker: Broker,
    /// Why the last claim in an environment failed.
    pub shortages: HashMap<EnvironmentId, String>,
    /// Each sender is dropped when its run ends, which wakes those who wait for the run.
    awaited: HashMap<Seq, watch::Sender<()>>,
}

/// The queue of an active server.
pub struct Ledger {
    pub store: RunStore,
    pub metrics: Metrics,
    pub at_once: usize,
    /// The dispatcher should look again.
    pub changed: Notify,
    pub webhook_due: Notify,
    /// Nothing more will end in this server.
    pub closed: CancellationToken,
    state: Mutex<State>,
    switching: tokio::sync::Mutex<()>,
    pub events: Events,
    epoch: Instant,
}

/// Why a run was not queued.
pub enum Refusal {
    Full(Full),
    Repeated(EarlierRun),
    Store(StoreError),
}

/// What a worker has to store.
pub struct Graded {
    pub verdict: Verdict,
    pub score: Option<Score>,
    /// The encoded outcome.
    pub outcome: Bytes,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct RunEvent<'a> {
    run_id: Uuid,
    execution_environment_id: EnvironmentId,
    status: RunStatus,
    attempts: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    verdict: Option<Verdict>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<&'a str>,
}

impl Ledger {
    /// Takes over the runs that the last server left in `store`.
    pub async fn recover(store: RunStore, rules: Rules, events: Events) -> Result<Self, StoreError> {
        let Backlog { last_seq, enabled, runs } = store.backlog().await?;
        let mut broker = Broker::new(rules, last_seq, enabled);
        let recovered_at = now();
        for stored in runs {
            let run = QueuedRun {
                id: stored.id,
                key: stored.key.map(|key| Key::new(&stored.owner, &key)),
                owner: stored.owner.into(),
                environment: stored.environment,
                priority: stored.priority,
                size: stored.size,
                due: stored.due,
                attempts: stored.attempts,
            };
            broker.recover(stored.seq, run, recovered_at);
        }
        Ok(Self {
            store,
            metrics: Metrics::new(),
            at_once: rules.at_once,
            changed: Notify::new(),
            webhook_due: Notify::new(),
            closed: CancellationToken::new(),
            state: Mutex::new(State { broker, shortages: HashMap::new(), awaited: HashMap::new() }),
            switching: tokio::sync::Mutex::default(),
            events,
            epoch: Instant::now(),
        })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// The clock of the broker's deadlines.
    pub fn steady(&self) -> Duration {
        self.epoch.elapsed()
    }

    /// Each running run's start and attempt.
    pub fn deliveries(&self) -> BTreeMap<Seq, (Millis, u32)> {
        let broker = &self.state().broker;
        broker.running().filter_map(|seq| Some((seq, (broker.started(seq)?, broker.run(seq)?.attempts)))).collect()
    }

    /// Resolves once the run's end is stored.
    pub async fn ended(&self, seq: Seq) {
        let mut end = {
            let mut state = self.state();
            if state.broker.run(seq).is_none() {
                return;
            }
            state.awaited.entry(seq).or_default().subscribe()
        };
        let _ = end.changed().await;
    }

    pub fn publish(&self, run: &QueuedRun, status: RunStatus, verdict: Option<Verdict>, cause: Option<&str>) {
        let QueuedRun { id: run_id, environment: execution_environment_id, attempts, .. } = *run;
        let event = RunEvent { run_id, execution_environment_id, status, attempts, verdict, cause };
        self.events.publish("run", Audience::of(Some(&run.owner)), event);
    }

    /// Queues a new run, if the queue has room and its token has fewer unfinished runs than `owner_cap`.
    pub async fn accept(self: Arc<Self>, new: NewRun, owner_cap: Option<u32>) -> Result<(), Refusal> {
        let run = QueuedRun {
            id: new.id,
            owner: new.owner.as_str().into(),
            environment: new.environment,
            priority: new.priority,
            key: new.key.as_deref().map(|key| Key::new(&new.owner, key)),
            size: new.size(),
            due: new.due,
            attempts: 0,
        };
        let seq = self.state().broker.admit(run.clone(), owner_cap).map_err(Refusal::Full)?;
        let refusal = match self.store.insert(seq, new).await {
            Ok(None) => {
                self.publish(&run, RunStatus::Queued, None, None);
                self.state().broker.stored(seq, now());
                self.changed.notify_one();
                return Ok(());
            }
            Ok(Some(earlier)) => Refusal::Repeated(earlier),
            Err(error) => Refusal::Store(error),
        };
        self.state().broker.remove(seq);
        Err(refusal)
    }

    /// Stores the result of a delivery that the broker has acked.
    pub async fn finish(self: Arc<Self>, seq: Seq, Graded { verdict, score, outcome }: Graded) {
        let end = End {
            verdict: Some(verdict),
            score: score.map(|score| score.earned),
            max_score: score.and_then(|score| score.max),
            outcome: Some(outcome),
            ..self.end_now(seq, RunStatus::Done)
        };
        if let Err(error) = self.store_ends(vec![end]).await {
            let nacked = self.state().broker.result_lost(seq, now());
            self.nacked(seq, nacked, format!("its result could not be stored: {error}"));
        }
    }

    /// Records that a delivery has failed, unless it is not the current one any more.
    pub fn nack(self: &Arc<Self>, delivery: DeliveryId, cause: String) {
        let nacked = self.state().broker.nack(delivery, now());
        if let Some(nacked) = nacked {
            self.nacked(delivery.seq, nacked, cause);
        }
    }

    fn nacked(self: &Arc<Self>, seq: Seq, nacked: Nacked, mut cause: String) {
        let Some(run) = self.state().broker.run(seq).cloned() else { return };
        cause.truncate(cause.floor_char_boundary(MAX_CAUSE_BYTES));
        self.metrics.nacks.add(1, &[]);
        // The cause may quote a learner's path, so it goes to the run and not to the log.
        tracing::warn!(run = %run.id, attempt = run.attempts, "a run's delivery failed; its error tells why");
        if let Nacked::Again { due } = nacked {
            self.publish(&run, RunStatus::Queued, None, Some(&cause));
            // If this write is lost, the run gets one more delivery after a restart.
            self.store.postpone(seq, run.attempts, due, cause);
            return self.changed.notify_one();
        }
        let (ledger, end) = (self.clone(), End { error: Some(cause), ..self.end_now(seq, RunStatus::Failed) });
        tokio::spawn(async move {
            while ledger.store_ends(vec![end.clone()]).await.is_err() {
                tokio::time::sleep(WRITE_RETRY_DELAY).await;
            }
        });
    }

    /// Cancels a run. One that ends by itself meanwhile keeps its result.
    pub async fn cancel(self: Arc<Self>, seq: Seq) -> Result<(), StoreError> {
        while !self.state().broker.cancel(seq) {
            // A write about it is under way, after which it has ended or is queued.
            if tokio::time::timeout(Duration::from_millis(20), self.ended(seq)).await.is_ok() {
                return Ok(());
            }
        }
        self.changed.notify_one();
        self.store_cancelled(&[seq]).await
    }

    /// Cancels a run that no worker has, and tells whether it did.
    pub async fn cancel_unstarted(self: Arc<Self>, seq: Seq) -> Result<bool, StoreError> {
        let cancelled = {
            let broker = &mut self.state().broker;
            broker.started(seq).is_none() && broker.cancel(seq)
        };
        if cancelled {
            self.store_cancelled(&[seq]).await?;
        }
        Ok(cancelled)
    }

    pub async fn flush(self: Arc<Self>) -> Result<(), StoreError> {
        let waiting = self.state().broker.flush();
        self.changed.notify_one();
        let mut outcome = Ok(());
        for step in waiting.chunks(FLUSH_STEP) {
            outcome = outcome.and(self.store_cancelled(step).await);
        }
        outcome
    }

    pub async fn set_enabled(self: Arc<Self>, enabled: bool) -> Result<(), StoreError> {
        let _one_at_a_time = self.switching.lock().await;
        self.store.set_enabled(enabled).await?;
        self.state().broker.enabled = enabled;
        self.changed.notify_one();
        Ok(())
    }

    async fn store_cancelled(&self, runs: &[Seq]) -> Result<(), StoreError> {
        let stored = self.store_ends(runs.iter().map(|seq| self.end_now(*seq, RunStatus::Cancelled)).collect()).await;
        if stored.is_err() {
            runs.iter().for_each(|seq| self.state().broker.reopen(*seq, now()));
            self.changed.notify_one();
        }
        stored
    }

    fn end_now(&self, seq: Seq, status: RunStatus) -> End {
        let broker = &self.state().broker;
        let (attempts, started_at) = (broker.run(seq).map_or(0, |run| run.attempts), broker.started(seq));
        End {
            seq,
            status,
            verdict: None,
            score: None,
            max_score: None,
            error: None,
            attempts,
            started_at,
            finished_at: now(),
            outcome: None,
        }
    }

    async fn store_ends(&self, ends: Vec<End>) -> Result<(), StoreError> {
        if self.store.end(ends.clone()).await? {
            self.webhook_due.notify_one();
        }
        for end in ends {
            // Under the lock, so that this event comes before the start of a run with the same key.
            let mut state = self.state();
            if let Some(run) = state.broker.remove(end.seq) {
                self.metrics.ended(&run, &end);
                self.publish(&run, end.status, end.verdict, end.error.as_deref());
            }
            state.awaited.remove(&end.seq);
        }
        self.changed.notify_one();
        Ok(())
    }
}
