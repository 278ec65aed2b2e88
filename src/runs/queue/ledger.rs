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
    broker::{Broker, Full, Millis, Nacked, Seq, Ticket, Token},
    metrics::Metrics,
};
use crate::{
    events::{Audience, Events},
    model::EnvironmentId,
    runs::{RunStatus, Verdict},
    store::{
        Store, StoreError,
        rows::{self, Earlier, End, NewRun},
    },
};

const FLUSH_STEP: usize = 1000;
const WRITE_AGAIN: Duration = Duration::from_secs(1);
const LONGEST_CAUSE: usize = 1000;

pub fn now() -> Millis {
    Timestamp::now().as_millisecond()
}

pub struct State {
    pub broker: Broker,
    /// Why the last claim in an environment failed.
    pub shortages: HashMap<EnvironmentId, String>,
    /// Dropped when the run ends.
    awaited: HashMap<Seq, watch::Sender<()>>,
}

pub struct Ledger {
    pub store: Store,
    pub metrics: Metrics,
    pub at_once: usize,
    /// The dispatcher should look again.
    pub changed: Notify,
    pub webhook_due: Notify,
    /// Nothing more will end in this server.
    pub closed: CancellationToken,
    state: Mutex<State>,
    switching: tokio::sync::Mutex<()>,
    events: Events,
    epoch: Instant,
}

pub enum Refusal {
    Full(Full),
    Repeated(Earlier),
    Store(StoreError),
}

/// What a worker has to store.
pub struct Graded {
    pub verdict: Verdict,
    /// A `RunReport` as JSON.
    pub report: Bytes,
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
    pub fn new(store: Store, broker: Broker, at_once: usize, events: Events) -> Self {
        let state = Mutex::new(State { broker, shortages: HashMap::new(), awaited: HashMap::new() });
        let (changed, webhook_due, closed, switching) = Default::default();
        let (metrics, epoch) = (Metrics::new(), Instant::now());
        Self { store, metrics, at_once, changed, webhook_due, closed, state, switching, events, epoch }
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
        broker.running().filter_map(|seq| Some((seq, (broker.started(seq)?, broker.ticket(seq)?.attempts)))).collect()
    }

    /// Resolves once the run's end is stored.
    pub async fn ended(&self, seq: Seq) {
        let mut end = {
            let mut state = self.state();
            if state.broker.ticket(seq).is_none() {
                return;
            }
            state.awaited.entry(seq).or_default().subscribe()
        };
        let _ = end.changed().await;
    }

    pub fn publish(&self, ticket: &Ticket, status: RunStatus, verdict: Option<Verdict>, cause: Option<&str>) {
        let Ticket { id: run_id, environment: execution_environment_id, attempts, .. } = *ticket;
        let event = RunEvent { run_id, execution_environment_id, status, attempts, verdict, cause };
        self.events.publish("run", Audience::of(Some(&ticket.owner)), event);
    }

    pub async fn accept(self: Arc<Self>, run: NewRun, owner_cap: Option<u32>) -> Result<(), Refusal> {
        let ticket = run.ticket.clone();
        let seq = self.state().broker.admit(ticket.clone(), owner_cap).map_err(Refusal::Full)?;
        let refusal = match self.store.write(run.body.len(), move |db| rows::insert(db, seq, &run)).await {
            Ok(None) => {
                self.publish(&ticket, RunStatus::Queued, None, None);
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
    pub async fn finish(self: Arc<Self>, seq: Seq, Graded { verdict, report }: Graded) {
        let end = End { verdict: Some(verdict), report: Some(report), ..self.end_now(seq, RunStatus::Done) };
        if let Err(error) = self.store_ends(vec![end]).await {
            let nacked = self.state().broker.result_lost(seq, now());
            self.nacked(seq, nacked, format!("its result could not be stored: {error}"));
        }
    }

    /// Does nothing if the token is stale.
    pub fn nack(self: &Arc<Self>, token: Token, cause: String) {
        let nacked = self.state().broker.nack(token, now());
        if let Some(nacked) = nacked {
            self.nacked(token.seq, nacked, cause);
        }
    }

    fn nacked(self: &Arc<Self>, seq: Seq, nacked: Nacked, mut cause: String) {
        let Some(ticket) = self.state().broker.ticket(seq).cloned() else { return };
        cause.truncate(cause.floor_char_boundary(LONGEST_CAUSE));
        self.metrics.nacks.add(1, &[]);
        // The cause may quote a learner's path, so it goes to the run and not to the log.
        tracing::warn!(run = %ticket.id, attempt = ticket.attempts, "a run's delivery failed; its error tells why");
        if let Nacked::Again { due } = nacked {
            self.publish(&ticket, RunStatus::Queued, None, Some(&cause));
            // If this write is lost, the run gets one more delivery after a restart.
            drop(self.store.write(0, move |db| rows::postpone(db, seq, ticket.attempts, due, &cause)));
            return self.changed.notify_one();
        }
        let (ledger, end) = (self.clone(), End { error: Some(cause), ..self.end_now(seq, RunStatus::Failed) });
        tokio::spawn(async move {
            while ledger.store_ends(vec![end.clone()]).await.is_err() {
                tokio::time::sleep(WRITE_AGAIN).await;
            }
        });
    }

    /// A run that ends by itself meanwhile keeps its result.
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
        self.store.write(0, move |db| rows::set_enabled(db, enabled)).await?;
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
        let (attempts, started_at) = (broker.ticket(seq).map_or(0, |ticket| ticket.attempts), broker.started(seq));
        End { seq, status, verdict: None, error: None, attempts, started_at, finished_at: now(), report: None }
    }

    async fn store_ends(&self, ends: Vec<End>) -> Result<(), StoreError> {
        let bytes = ends.iter().filter_map(|end| end.report.as_ref()).map(Bytes::len).sum();
        let (ends, to_write) = (ends.clone(), ends);
        let write = self.store.write(bytes, move |db| {
            to_write.iter().try_fold(false, |webhook_due, end| Ok(rows::end(db, end)? || webhook_due))
        });
        if write.await? {
            self.webhook_due.notify_one();
        }
        for end in ends {
            // Under the lock, so that this event comes before the start of a run with the same key.
            let mut state = self.state();
            if let Some(ticket) = state.broker.remove(end.seq) {
                self.metrics.ended(&ticket, &end);
                self.publish(&ticket, end.status, end.verdict, end.error.as_deref());
            }
            state.awaited.remove(&end.seq);
        }
        self.changed.notify_one();
        Ok(())
    }
}
