//! A worker's conversation with the database: heartbeats, deliveries and reports.
//!
//! One loop does all three in turn. So a heartbeat shows that reports can be written too, and a delivery that has been
//! reported is never read again as a new one.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use tokio::{
    sync::{Notify, Semaphore, watch},
    task::{AbortHandle, Id, JoinError, JoinSet},
    time::{Instant, sleep, sleep_until},
};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{
    delivery::{Delivery, Executor, Signals},
    metrics::Metrics,
};
use crate::{
    config::Settings,
    runs::{
        queue::{
            attempt::Ungraded,
            broker::Interruption,
            remote::messages::{Assignment, Environments, Plan, RELEASE, Readiness, Report, Status},
        },
        stored,
    },
    store::{
        Stores,
        runs::{RunStore, StoreError},
        workers::{FencingToken, OpenDelivery, StoredPlan, WorkerEnd},
    },
};

/// A worker beats this often in the time after which it would be lost, and at least once in `MAX_BEAT_INTERVAL`.
const BEATS_PER_TIMEOUT: u32 = 10;
const MAX_BEAT_INTERVAL: Duration = Duration::from_secs(2);
const RETRY_DELAY: Duration = Duration::from_millis(500);
/// The pause before reports that a round has left over.
const UNSENT_DELAY: Duration = Duration::from_millis(10);
/// How long the last reports may take once the grace is over.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(10);
/// One round writes reports until they pass this size, so that the next heartbeat is in time.
const MAX_ROUND_BYTES: usize = 8 << 20;
/// After this many failures in a row, each after a heartbeat that worked, the reports are at fault and not the database.
const MAX_FAILED_REPORTS: u32 = 3;

/// Stops a session, and tells how it is doing. It is cheap to clone.
#[derive(Clone)]
pub struct Control {
    /// Take no further run, and end once those under way have.
    pub draining: CancellationToken,
    /// Give the runs under way back, with the cases that they have finished.
    pub grace_over: CancellationToken,
    readiness: watch::Sender<Result<(), String>>,
}

impl Default for Control {
    fn default() -> Self {
        let readiness = watch::Sender::new(Err("the worker is starting".into()));
        Self { draining: CancellationToken::new(), grace_over: CancellationToken::new(), readiness }
    }
}

impl Control {
    /// Why the worker takes no runs, if it takes none.
    pub fn ready(&self) -> Result<(), String> {
        self.readiness.borrow().clone()
    }
}

struct Running {
    task: AbortHandle,
    signals: Arc<Signals>,
}

/// One worker, from its first heartbeat until it leaves.
pub struct Session {
    store: WorkerEnd,
    stores: Stores,
    runs: RunStore,
    executor: Arc<dyn Executor>,
    environments: watch::Receiver<Environments>,
    control: Control,
    metrics: Metrics,
    places: Arc<Semaphore>,
    /// As of the last heartbeat.
    status: Status,
    beat_interval: Duration,
    next_beat: Instant,
    plan_revision: Uuid,
    /// Why there is no plan to follow, if there is none.
    plan_problem: Option<String>,
    tasks: JoinSet<Report>,
    running: HashMap<FencingToken, Running>,
    tokens: HashMap<Id, FencingToken>,
    /// Reports, until their deliveries are seen to be closed. They wait here while the database is away.
    unsent: BTreeMap<FencingToken, Vec<u8>>,
    failed_reports: u32,
}

impl Session {
    /// Makes a worker that grades `places` runs at once.
    pub fn new(
        stores: &Stores,
        settings: &Settings,
        places: usize,
        executor: Arc<dyn Executor>,
        control: Control,
    ) -> anyhow::Result<Self> {
        let (postgres, runs) = stores.postgres().zip(stores.run_reader()).context("a worker needs PostgreSQL")?;
        Ok(Self {
            store: WorkerEnd::new(postgres, settings.worker.name(), RELEASE),
            stores: stores.clone(),
            runs,
            environments: executor.environments(),
            executor,
            control,
            metrics: Metrics::new(),
            places: Arc::new(Semaphore::new(places)),
            status: Status { places, ..Status::default() },
            beat_interval: MAX_BEAT_INTERVAL,
            next_beat: Instant::now(),
            plan_revision: Uuid::nil(),
            plan_problem: Some("no server has led with this database yet".into()),
            tasks: JoinSet::new(),
            running: HashMap::new(),
            tokens: HashMap::new(),
            unsent: BTreeMap::new(),
            failed_reports: 0,
        })
    }

    /// Grades until it has drained.
    pub async fn run(mut self) {
        let (store, control, notified) = (self.store.clone(), self.control.clone(), Notify::new());
        let listening = async {
            loop {
                if let Ok(mut listener) = store.listen().await {
                    notified.notify_one();
                    while listener.next().await.is_some() {
                        notified.notify_one();
                    }
                }
                sleep(MAX_BEAT_INTERVAL).await;
            }
        };
        let too_late = async {
            control.grace_over.cancelled().await;
            sleep(LEAVE_TIMEOUT).await;
            tracing::warn!("the database cannot be reached, so this worker's runs are graded again once it is lost");
        };
        tokio::select! {
            () = self.serve(&notified) => {}
            () = listening => {}
            () = too_late => {}
        }
    }

    async fn serve(&mut self, notified: &Notify) {
        let mut is_grace_over = false;
        loop {
            let round = self.round().await;
            self.show_readiness(round.as_ref().err());
            let next_round = match round {
                Ok(true) => return,
                Ok(false) if self.unsent.is_empty() => self.next_beat,
                Ok(false) => Instant::now() + UNSENT_DELAY,
                Err(_) => {
                    self.next_beat = Instant::now();
                    self.next_beat + RETRY_DELAY
                }
            };
            tokio::select! {
                Some(joined) = self.tasks.join_next_with_id() => self.ended(joined),
                () = notified.notified() => {}
                Ok(()) = self.environments.changed() => {}
                () = sleep_until(next_round) => {}
                () = self.control.draining.cancelled(), if !self.places.is_closed() => self.places.close(),
                () = self.control.grace_over.cancelled(), if !is_grace_over => {
                    is_grace_over = true;
                    self.running.values().for_each(|running| running.signals.preempted.cancel());
                }
            }
        }
    }

    /// Beats, reports, and reads the deliveries. Tells whether the worker has left.
    async fn round(&mut self) -> Result<bool, StoreError> {
        self.beat().await?;
        while let Some(joined) = self.tasks.try_join_next_with_id() {
            self.ended(joined);
        }
        self.report().await?;
        let (deliveries, plan) = self.store.poll(self.plan_revision).await?;
        if let Some(plan) = plan {
            self.follow(plan);
        }
        self.match_deliveries(deliveries);
        if self.status.is_draining && self.running.is_empty() && self.unsent.is_empty() {
            return self.store.leave().await.map(|()| true);
        }
        Ok(false)
    }

    async fn beat(&mut self) -> Result<(), StoreError> {
        let mut environments = self.environments.borrow_and_update().clone();
        if let Some(outage) = self.stores.blob_outage() {
            environments.values_mut().for_each(|(_, readiness)| *readiness = Readiness::Failed(outage.to_string()));
        }
        let status = Status { environments, is_draining: self.places.is_closed(), ..self.status };
        let is_new = status != self.status;
        if is_new || Instant::now() >= self.next_beat {
            self.store.beat(stored::encode(&status), is_new).await.inspect_err(|_| self.failed_reports = 0)?;
            (self.status, self.next_beat) = (status, Instant::now() + self.beat_interval);
        }
        Ok(())
    }

    async fn report(&mut self) -> Result<(), StoreError> {
        let (mut tokens, mut reports, mut bytes) = (Vec::new(), Vec::new(), 0);
        for (token, report) in &self.unsent {
            // After a failure they go one by one, so that a report that cannot be stored costs no other.
            if bytes < MAX_ROUND_BYTES && (self.failed_reports == 0 || tokens.is_empty()) {
                bytes += report.len();
                tokens.push(*token);
                reports.push(report.clone());
            }
        }
        if tokens.is_empty() {
            return Ok(());
        }
        let written = self.store.report(tokens.clone(), reports).await;
        self.failed_reports = if written.is_ok() { 0 } else { self.failed_reports + 1 };
        if let Err(error) = &written
            && self.failed_reports >= MAX_FAILED_REPORTS
        {
            let fault = Report::from(Ungraded::Fault(format!("its result could not be stored: {error}")));
            self.unsent.extend(tokens.into_iter().map(|token| (token, stored::encode(&fault))));
        }
        written
    }

    fn follow(&mut self, stored: StoredPlan) {
        self.plan_revision = stored.revision;
        let plan = stored::decode::<Plan>(&stored.body).ok().filter(|_| stored.release == RELEASE);
        let Some(plan) = plan else {
            let release = stored.release;
            self.plan_problem = Some(format!("the server is of release {release}, and this worker of {RELEASE}"));
            return;
        };
        self.plan_problem = None;
        self.beat_interval = MAX_BEAT_INTERVAL.min(plan.settings.worker_timeout / BEATS_PER_TIMEOUT);
        self.next_beat = self.next_beat.min(Instant::now() + self.beat_interval);
        self.executor.follow(plan);
    }

    /// Stops and forgets what is no longer open, starts what is new, and passes signals on.
    fn match_deliveries(&mut self, deliveries: Vec<OpenDelivery>) {
        let stored: HashSet<FencingToken> = deliveries.iter().map(|delivery| delivery.token).collect();
        self.unsent.retain(|token, _| stored.contains(token));
        for (_, running) in self.running.extract_if(|token, _| !stored.contains(token)) {
            running.task.abort();
            self.metrics.ended(None);
        }
        for OpenDelivery { token, assignment, signal } in deliveries {
            if !self.running.contains_key(&token) && !self.unsent.contains_key(&token) {
                match stored::decode(&assignment) {
                    Ok(_) if self.places.is_closed() => {
                        self.send(token, Ungraded::given_back(Interruption::Drained).into())
                    }
                    Ok(assignment) => self.start(token, assignment),
                    Err(error) => {
                        self.send(token, Ungraded::Fault(format!("its worker cannot read it: {error}")).into())
                    }
                }
            }
            if let Some(running) = self.running.get(&token) {
                running.signals.set(signal);
            }
        }
        self.metrics.runs.record(self.running.len() as u64, &[]);
    }

    fn start(&mut self, token: FencingToken, assignment: Assignment) {
        let delivery = Delivery::new(assignment, self.runs.clone(), &self.places);
        let signals = delivery.signals.clone();
        let task = self.tasks.spawn(self.executor.clone().grade(delivery));
        self.tokens.insert(task.id(), token);
        self.running.insert(token, Running { task, signals });
    }

    fn ended(&mut self, joined: Result<(Id, Report), JoinError>) {
        let (task, mut report) = joined.unwrap_or_else(|error| (error.id(), Ungraded::died().into()));
        let Some(token) = self.tokens.remove(&task).filter(|token| self.running.remove(token).is_some()) else {
            return;
        };
        if let Err(Ungraded::Interrupted(why @ Interruption::Preempted, _)) = &mut report.ending
            && self.control.grace_over.is_cancelled()
        {
            *why = Interruption::Drained;
        }
        self.send(token, report);
    }

    fn send(&mut self, token: FencingToken, report: Report) {
        self.status.graded += u64::from(report.ending.is_ok());
        self.metrics.ended(Some(&report.ending));
        self.unsent.insert(token, stored::encode(&report));
    }

    fn show_readiness(&self, failure: Option<&StoreError>) {
        let problem = failure.cloned().or_else(|| self.stores.blob_outage()).map(|error| error.to_string());
        let problem = problem.or_else(|| self.places.is_closed().then(|| "the worker is stopping".into()));
        let readiness = problem.or_else(|| self.plan_problem.clone()).map_or(Ok(()), Err);
        self.metrics.ready.record(readiness.is_ok().into(), &[]);
        if self.control.readiness.send_replace(readiness.clone()) != readiness {
            match readiness {
                Ok(()) => tracing::info!("ready for runs"),
                Err(cause) if self.places.is_closed() => tracing::debug!(cause, "taking no runs"),
                Err(cause) => tracing::warn!(cause, "taking no runs"),
            }
        }
    }
}
