//! Keeps the broker and the store in step, and tells listeners what has happened.
//!
//! A change alters the broker, writes, and alters it again, so it must run to its end: it is started with `detach`.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;
use tokio::sync::{Notify, watch};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use uuid::Uuid;

use super::{
    attempt::Graded,
    broker::{Broker, DeliveryId, Full, Interruption, Key, Nacked, QueuedRun, Rules},
    metrics::Metrics,
    remote::roster::Roster,
};
use crate::{
    events::{Audience, Events},
    model::{
        EnvironmentId,
        run::{Millis, RunStatus, Seq, Verdict},
    },
    store::runs::{Backlog, EarlierRun, End, NewRun, RunStore, StoreError},
};

const FLUSH_STEP: usize = 1000;
const WRITE_RETRY_DELAY: Duration = Duration::from_secs(1);
const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// A store that takes longer than this over its writes is out of service.
const STORE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_CAUSE_BYTES: usize = 2000;

pub fn now() -> Millis {
    Timestamp::now().as_millisecond()
}

/// The part of the ledger that is behind its lock.
pub struct State {
    pub broker: Broker,
    pub roster: Roster,
    /// Why the last claim in an environment failed.
    pub shortages: HashMap<EnvironmentId, String>,
    /// The environments that have a runner at hand.
    pub supplied: BTreeSet<EnvironmentId>,
    /// Why the store is out of service. The queue is stalled while this is set.
    pub outage: Option<StoreError>,
    /// The writes that have met an outage and are being tried again.
    retried_writes: usize,
    /// The runs that were refused, and may be in the store until their discard is written.
    discards: usize,
    /// Each sender is dropped when its run ends, which wakes those who wait for the run.
    awaited: HashMap<Seq, watch::Sender<()>>,
}

/// The queue of an active server.
pub struct Ledger {
    pub store: RunStore,
    pub metrics: Metrics,
    /// The dispatcher should look again.
    pub changed: Notify,
    pub webhook_due: Notify,
    /// Nothing more will end in this server.
    pub closed: CancellationToken,
    /// A task or a change has panicked, so the broker and the store may disagree.
    pub broken: CancellationToken,
    changes: TaskTracker,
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

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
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
        let recovered_at = now();
        let mut broker = Broker::new(rules, last_seq, enabled, recovered_at);
        for stored in runs {
            let run = QueuedRun {
                id: stored.id,
                key: stored.key.map(|key| Key::new(&stored.owner, &key)),
                owner: stored.owner.into(),
                environment: stored.environment,
                environment_uid: stored.environment_uid,
                checker_environment: None,
                progress_bytes: stored.progress_bytes,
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
            changed: Notify::new(),
            webhook_due: Notify::new(),
            closed: CancellationToken::new(),
            broken: CancellationToken::new(),
            changes: TaskTracker::new(),
            state: Mutex::new(State {
                broker,
                roster: Roster::default(),
                shortages: HashMap::new(),
                supplied: BTreeSet::new(),
                outage: None,
                retried_writes: 0,
                discards: 0,
                awaited: HashMap::new(),
            }),
            switching: tokio::sync::Mutex::default(),
            events,
            epoch: Instant::now(),
        })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Starts a change, which is finished even if its caller hangs up. It fails if the ledger is broken.
    pub fn detach<T, E, F>(self: &Arc<Self>, change: F) -> impl Future<Output = Result<T, E>> + use<T, E, F>
    where
        T: Send + 'static,
        E: From<StoreError> + Send + 'static,
        F: Future<Output = Result<T, E>> + Send + 'static,
    {
        let broken = self.broken.clone();
        let task = self.changes.spawn(async move {
            if broken.is_cancelled() {
                return Err(StoreError::Closed.into());
            }
            let unless_finished = broken.drop_guard();
            let outcome = change.await;
            unless_finished.disarm();
            outcome
        });
        async { task.await.unwrap_or_else(|_| Err(StoreError::Closed.into())) }
    }

    /// Refuses further changes, and waits for those under way. Another ledger may take over the store then.
    pub async fn retire(&self) {
        self.broken.cancel();
        self.closed.cancel();
        self.changes.close();
        self.changes.wait().await;
    }

    /// Stalls the queue while the store is out of service, and lets it go on afterwards. This never returns.
    pub async fn watch_store(&self) {
        loop {
            let check = self.store.check();
            tokio::pin!(check);
            let checked = match tokio::time::timeout(STORE_TIMEOUT, &mut check).await {
                Ok(checked) => checked,
                Err(_) => {
                    self.stall(&StoreError::OutOfService(format!("its disk has not answered for {STORE_TIMEOUT:?}")));
                    check.await
                }
            };
            match checked {
                Ok(()) => self.resume(),
                Err(error) => self.stall(&error),
            }
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    }

    pub fn stall(&self, error: &StoreError) {
        let mut state = self.state();
        if state.outage.as_ref() != Some(error) {
            tracing::error!(%error, "grading is paused, and new runs are refused");
            state.outage = Some(error.clone());
            state.broker.set_stalled(true, now());
        }
    }

    fn resume(&self) {
        let mut state = self.state();
        if state.retried_writes == 0 && state.discards == 0 && state.outage.take().is_some() {
            tracing::info!("the store of runs is in service again, and grading goes on");
            state.broker.set_stalled(false, now());
            self.changed.notify_one();
        }
    }

    /// Repeats a write until the store is in service, or the ledger is closed. The queue is stalled meanwhile.
    async fn persist<F>(&self, write: impl Fn() -> F) -> Result<(), StoreError>
    where
        F: Future<Output = Result<(), StoreError>>,
    {
        let mut written = write().await;
        if !written.as_ref().is_err_and(StoreError::is_outage) {
            return written;
        }
        self.state().retried_writes += 1;
        while let Some(error) = written.as_ref().err().filter(|error| error.is_outage()) {
            self.stall(error);
            if self.closed.run_until_cancelled(tokio::time::sleep(WRITE_RETRY_DELAY)).await.is_none() {
                break;
            }
            written = write().await;
        }
        self.state().retried_writes -= 1;
        written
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
            environment_uid: new.environment_uid,
            checker_environment: None,
            progress_bytes: 0,
            priority: new.priority,
            key: new.key.as_deref().map(|key| Key::new(&new.owner, key)),
            size: new.size(),
            due: new.due,
            attempts: 0,
        };
        self.require_reachable()?;
        let seq = self.state().broker.admit(run.clone(), owner_cap).map_err(Refusal::Full)?;
        let was_in_service = self.state().outage.is_none();
        let refusal = match self.store.insert(seq, new).await {
            Ok(None) => {
                self.publish(&run, RunStatus::Queued, None, None);
                self.state().broker.stored(seq, now());
                self.changed.notify_one();
                return Ok(());
            }
            Ok(Some(earlier)) => Refusal::Repeated(earlier),
            Err(error) => {
                if error.is_outage() {
                    self.stall(&error);
                }
                // A write at which an outage begins may have been carried out. Later ones are refused before that.
                let is_first = was_in_service && matches!(error, StoreError::OutOfService(_));
                if is_first || matches!(error, StoreError::Unreachable(_)) {
                    self.discard(seq);
                }
                Refusal::Store(error)
            }
        };
        self.state().broker.remove(seq);
        Err(refusal)
    }

    /// Removes a run that was refused and may have been stored. The queue stays stalled until that is done.
    fn discard(self: &Arc<Self>, seq: Seq) {
        self.state().discards += 1;
        let ledger = self.clone();
        drop(self.detach(async move {
            let discarded = ledger.persist(|| ledger.store.discard(seq)).await;
            ledger.state().discards -= 1;
            discarded
        }));
    }

    /// Fails while a run that is found in the store may be one that was refused.
    pub fn require_only_accepted_runs(&self) -> Result<(), StoreError> {
        self.require_reachable()?;
        let state = self.state();
        state.outage.clone().filter(|_| state.discards > 0).map_or(Ok(()), Err)
    }

    /// Fails while the database or the blob store is away.
    fn require_reachable(&self) -> Result<(), StoreError> {
        self.state().outage.clone().filter(|outage| matches!(outage, StoreError::Unreachable(_))).map_or(Ok(()), Err)
    }

    /// Stores the result of a delivery that the broker has acked. It waits in memory while the store is out of service.
    pub async fn finish(self: Arc<Self>, seq: Seq, graded: Graded) -> Result<(), StoreError> {
        let end = End {
            verdict: Some(graded.verdict),
            score: graded.score.map(|score| score.earned),
            max_score: graded.score.and_then(|score| score.max),
            outcome: Some(graded.outcome),
            ..self.end_now(seq, RunStatus::Done)
        };
        let stored = self.persist(|| self.store_ends(vec![end.clone()])).await;
        if let Err(error @ StoreError::Failed(_)) = &stored {
            let nacked = self.state().broker.result_lost(seq, now());
            self.nacked(seq, nacked, format!("its result could not be stored: {error}"));
        }
        stored
    }

    /// Queues a run again whose delivery the broker has acked. It goes on after `progress` if there is room for that,
    /// and else after the progress that was stored before.
    pub async fn requeue(self: Arc<Self>, seq: Seq, why: Interruption, progress: Bytes) -> Result<(), StoreError> {
        let mut stored_bytes = None;
        if why == Interruption::Yielded || self.state().broker.has_room_for_progress(seq) {
            let stored = self.persist(|| self.store.save_progress(seq, progress.clone())).await;
            stored_bytes = stored.ok().map(|()| progress.len() as u64);
        }
        self.give_back(&mut self.state().broker, seq, why, stored_bytes);
        Ok(())
    }

    /// The last step of `requeue`, and the only one if there is no new progress to store.
    pub fn give_back(&self, broker: &mut Broker, seq: Seq, why: Interruption, progress_bytes: Option<u64>) {
        broker.requeue(seq, why, progress_bytes, now());
        if let Some(run) = broker.run(seq) {
            self.metrics.interrupted(why);
            self.publish(run, RunStatus::Queued, None, Some(why.as_str()));
        }
        self.changed.notify_one();
    }

    /// Ends runs as `failed`, which the broker has acked or cancelled.
    pub async fn fail(self: Arc<Self>, runs: Vec<Seq>, cause: String) -> Result<(), StoreError> {
        let error = Some(shortened(cause));
        for step in runs.chunks(FLUSH_STEP) {
            let ends = step.iter().map(|seq| End { error: error.clone(), ..self.end_now(*seq, RunStatus::Failed) });
            let ends: Vec<End> = ends.collect();
            while let Err(error) = self.persist(|| self.store_ends(ends.clone())).await {
                self.closed.run_until_cancelled(tokio::time::sleep(WRITE_RETRY_DELAY)).await.ok_or(error)?;
            }
        }
        Ok(())
    }

    /// Records that a delivery has failed, unless it is not the current one any more.
    pub fn nack(self: &Arc<Self>, delivery: DeliveryId, cause: String) {
        let nacked = self.state().broker.nack(delivery, now());
        if let Some(nacked) = nacked {
            self.nacked(delivery.seq, nacked, cause);
        }
    }

    fn nacked(self: &Arc<Self>, seq: Seq, nacked: Nacked, cause: String) {
        let Some(run) = self.state().broker.run(seq).cloned() else { return };
        let cause = shortened(cause);
        self.metrics.nacks.add(1, &[]);
        // The cause may quote a learner's path, so it goes to the run and not to the log.
        tracing::warn!(run = %run.id, attempt = run.attempts, "a run's delivery failed; its error tells why");
        match nacked {
            Nacked::Exhausted => drop(self.detach(self.clone().fail(vec![seq], cause))),
            Nacked::Excused => self.publish(&run, RunStatus::Queued, None, Some(&cause)),
            Nacked::Again { due } => {
                self.publish(&run, RunStatus::Queued, None, Some(&cause));
                // If this write is lost, the run gets one more delivery after a restart.
                self.store.postpone(seq, run.attempts, due, cause);
            }
        }
        self.changed.notify_one();
    }

    /// Cancels a run. One that ends by itself meanwhile keeps its result.
    pub async fn cancel(self: Arc<Self>, seq: Seq) -> Result<(), StoreError> {
        while !self.state().broker.cancel(seq) {
            // A write about it is under way, after which it has ended or is queued.
            if tokio::time::timeout(Duration::from_millis(20), self.ended(seq)).await.is_ok() {
                return Ok(());
            }
            if let Some(outage) = self.state().outage.clone() {
                return Err(outage);
            }
            if self.closed.is_cancelled() {
                return Err(StoreError::Closed);
            }
        }
        self.changed.notify_one();
        self.store_cancelled(&[seq]).await
    }

    /// Cancels a run that is not being graded, and tells whether it did.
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
        let waiting = self.state().broker.cancel_waiting(|_, _| true);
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
        self.state().broker.set_enabled(enabled, now());
        self.changed.notify_one();
        Ok(())
    }

    async fn store_cancelled(self: &Arc<Self>, runs: &[Seq]) -> Result<(), StoreError> {
        let ends: Vec<End> = runs.iter().map(|seq| self.end_now(*seq, RunStatus::Cancelled)).collect();
        let stored = self.store_ends(ends.clone()).await;
        if matches!(stored, Err(StoreError::Unreachable(_))) {
            // The store may have them as cancelled, and without their jobs, so the write is finished when it is back.
            let ledger = self.clone();
            drop(self.detach(async move {
                let stored = ledger.persist(|| ledger.store_ends(ends.clone())).await;
                stored.inspect_err(|_| ledger.reopen(&ends))
            }));
        } else if stored.is_err() {
            self.reopen(&ends);
        }
        stored
    }

    /// Queues the runs again whose cancellation could not be stored.
    fn reopen(&self, ends: &[End]) {
        ends.iter().for_each(|end| self.state().broker.reopen(end.seq, now()));
        self.changed.notify_one();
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

fn shortened(mut cause: String) -> String {
    cause.truncate(cause.floor_char_boundary(MAX_CAUSE_BYTES));
    cause
}
