//! The deliveries that workers have: stores what the broker decides, and tells how each one has ended.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use tokio::{sync::mpsc, time::Instant};
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use super::{
    exchange::{self, News, Outbox},
    messages::{Assignment, EnvironmentVersion, Plan, RELEASE, Report, SharedSettings},
    roster::{Presence, Roster},
};
use crate::{
    config::Settings,
    model::{Environment, EnvironmentId, run::WorkerId},
    pool::Pool,
    runs::{
        queue::{
            attempt::Ungraded,
            broker::{Broker, DeliveryId, Interruption, Place, QueuedRun, Taken},
            ledger::{Ledger, State, now},
        },
        stored,
    },
    store::{
        runs::StoreError,
        workers::{FencingToken, ServerEnd, Signal, StoredDelivery, StoredPlan},
    },
};

/// How often it is decided which deliveries should yield.
const YIELD_INTERVAL: Duration = Duration::from_millis(200);

type Served = BTreeMap<EnvironmentId, Arc<Environment>>;

/// A delivery that has ended on a worker. It stays stored until `Assignments::remove`, so a crash loses no report.
pub struct Ended {
    pub token: FencingToken,
    pub delivery: DeliveryId,
    pub report: Report,
}

struct Held {
    delivery: DeliveryId,
    worker: WorkerId,
    /// `None` for an adopted delivery, until it is decided anew.
    signal: Option<Signal>,
}

/// The server's record of the deliveries that workers have not reported.
pub struct Assignments {
    ledger: Arc<Ledger>,
    pool: Pool,
    settings: SharedSettings,
    /// The environments that the stored plan was made from.
    served: Option<Served>,
    held: HashMap<FencingToken, Held>,
    next_yields: Instant,
    outbox: Arc<Outbox>,
    news: mpsc::UnboundedReceiver<News>,
    _exchange: AbortOnDropHandle<()>,
}

impl Assignments {
    /// Takes over the deliveries that the last server stored. No run may have been delivered before.
    pub async fn adopt(
        store: ServerEnd,
        ledger: &Arc<Ledger>,
        pool: &Pool,
        settings: &Settings,
    ) -> Result<Self, StoreError> {
        let stored = store.deliveries().await?;
        let state = &mut *ledger.state();
        state.roster = Roster::new(settings.runs.worker_timeout);
        let adopt = |StoredDelivery { token, worker, assignment }| {
            let Assignment { seq, run, attempt, assigned_at, .. } = stored::decode(&assignment).ok()?;
            state.broker.run(seq).filter(|queued| queued.id == run)?;
            Some((
                token,
                Held { delivery: state.broker.adopt(seq, worker, attempt, assigned_at)?, worker, signal: None },
            ))
        };
        // The exchange removes the others.
        let held: HashMap<_, _> = stored.into_iter().filter_map(adopt).collect();
        let (outbox, (sender, news)) = (Arc::<Outbox>::default(), mpsc::unbounded_channel());
        let exchange = exchange::run(store, outbox.clone(), sender, held.keys().copied().collect());
        Ok(Self {
            ledger: ledger.clone(),
            pool: pool.clone(),
            settings: SharedSettings::of(settings),
            served: None,
            held,
            next_yields: Instant::now(),
            outbox,
            news,
            _exchange: AbortOnDropHandle::new(tokio::spawn(exchange)),
        })
    }

    /// Tells workers of changed environments, and takes back the runs that they must no longer grade.
    ///
    /// It comes before each round of deliveries, so a run that is submitted after an update is graded by that update.
    pub fn follow_environments(&mut self, state: &mut State) {
        let Some(served) = self.pool.served_if_changed(self.served.as_ref()) else { return };
        let allowed = || served.values().filter(|environment| self.pool.allows_workers(&environment.spec));
        state
            .roster
            .set_versions(allowed().map(|allowed| (allowed.spec.id, EnvironmentVersion::of(allowed))).collect());
        state.broker.set_offers(state.roster.offers());
        let body = stored::encode(&Plan::new(self.settings, allowed()));
        self.outbox.add(|changes| {
            changes.plan = Some(StoredPlan { revision: Uuid::new_v4(), release: RELEASE.into(), body });
            changes.notified.extend(state.roster.ids());
        });
        let before = self.served.replace(served).unwrap_or_default();
        for id in before.into_keys().filter(|id| !self.exists(*id)) {
            state.broker.waive(id, now());
        }
        for &Held { delivery, .. } in self.held.values() {
            if state.broker.run(delivery.seq).is_some_and(|run| self.version_for(&state.roster, run).is_none())
                && state.broker.ack(delivery)
            {
                self.ledger.give_back(&mut state.broker, delivery.seq, Interruption::NoRunner, None);
            }
        }
    }

    /// Whether the server has an environment, as far as is known.
    pub fn exists(&self, id: EnvironmentId) -> bool {
        self.served.as_ref().is_none_or(|served| served.contains_key(&id))
    }

    /// Stores a delivery for `worker`. Returns false if the run was admitted to an earlier environment with the same id.
    pub fn assign(&mut self, roster: &Roster, taken: &Taken, worker: WorkerId) -> bool {
        let Taken { id: delivery, run, place, .. } = taken;
        let Some(version) = self.version_for(roster, run) else { return false };
        let assignment = stored::encode(&Assignment {
            seq: delivery.seq,
            run: run.id,
            scope: Some(run.scope()),
            environment: run.environment,
            version,
            attempt: run.attempts,
            assigned_at: now(),
            has_progress: run.progress_bytes > 0,
            is_spare: *place == Place::Spare,
        });
        let token = Uuid::now_v7();
        self.held.insert(token, Held { delivery: *delivery, worker, signal: Some(Signal::Continue) });
        self.outbox.add(|changes| {
            changes.assigned.push(StoredDelivery { token, worker, assignment });
            changes.notified.insert(worker);
        });
        true
    }

    /// Removes the deliveries that the broker has ended, which stops them, and signals those that should yield.
    pub fn follow_broker(&mut self, broker: &Broker) {
        for (token, held) in self.held.extract_if(|_, held| !broker.is_current(held.delivery)) {
            self.outbox.add(|changes| {
                changes.removed.push(token);
                changes.notified.insert(held.worker);
            });
        }
        if Instant::now() >= self.next_yields {
            self.next_yields = Instant::now() + YIELD_INTERVAL;
            let now = now();
            for (token, held) in self.held.iter_mut().filter(|(_, held)| held.signal != Some(Signal::Preempt)) {
                let should_yield = broker.should_yield(held.delivery, |_| false, now);
                held.send(&self.outbox, *token, if should_yield { Signal::Yield } else { Signal::Continue });
            }
        }
    }

    pub fn preempt(&mut self, victim: DeliveryId) {
        if let Some((token, held)) = self.held.iter_mut().find(|(_, held)| held.delivery == victim) {
            held.send(&self.outbox, *token, Signal::Preempt);
        }
    }

    /// Removes a delivery whose end has been stored.
    pub fn remove(&self, token: FencingToken) {
        self.outbox.add(|changes| changes.removed.push(token));
    }

    /// Waits for news from workers, and gives the deliveries that have ended. Cancel-safe.
    pub async fn next(&mut self) -> Vec<Ended> {
        let reports = match self.news.recv().await.expect("the exchange never ends") {
            News::Reports(reports) => reports,
            News::Survey { survey, since_last, vanished } => {
                let state = &mut *self.ledger.state();
                for worker in state.roster.update(survey.workers, since_last.filter(|_| state.outage.is_none())) {
                    tracing::warn!(worker, "a worker is lost, and its runs go to others");
                    self.ledger.metrics.lost_workers.add(1, &[]);
                }
                state.broker.set_offers(state.roster.offers());
                let forgotten = state.roster.forgotten();
                if !forgotten.is_empty() {
                    self.outbox.add(|changes| changes.forgotten.extend(forgotten));
                }
                let unreported = self.held.iter().filter(|(token, _)| survey.deliveries.get(token) != Some(&true));
                let abandoned = unreported.filter_map(|(token, held)| match state.roster.presence(held.worker) {
                    Presence::Present => None,
                    Presence::Left => Some((*token, Ungraded::given_back(Interruption::Drained))),
                    Presence::Lost(cause) => Some((*token, Ungraded::Fault(cause))),
                });
                let vanished = vanished.into_iter().map(|token| (token, Ungraded::given_back(Interruption::Outage)));
                vanished.chain(abandoned).map(|(token, ungraded)| (token, ungraded.into())).collect()
            }
        };
        let ended = |(token, report)| Some(Ended { token, delivery: self.held.remove(&token)?.delivery, report });
        reports.into_iter().filter_map(ended).collect()
    }

    /// The version of its environment in which workers may grade `run`, if there is one.
    fn version_for(&self, roster: &Roster, run: &QueuedRun) -> Option<EnvironmentVersion> {
        self.served.as_ref()?.get(&run.environment).filter(|environment| run.belongs_to(environment))?;
        roster.version(run.environment)
    }
}

impl Held {
    fn send(&mut self, outbox: &Outbox, token: FencingToken, signal: Signal) {
        if self.signal.replace(signal) != Some(signal) {
            outbox.add(|changes| {
                changes.signals.insert(token, signal);
                changes.notified.insert(self.worker);
            });
        }
    }
}
