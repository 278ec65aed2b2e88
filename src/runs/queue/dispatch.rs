//! The task that starts deliveries, on the server or on workers, takes their ends, and stops those whose run has gone
//! or must make way.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    future::pending,
    sync::Arc,
    time::Duration,
};

use futures_util::future::BoxFuture;
use tokio::{
    sync::mpsc,
    task::{AbortHandle, Id, JoinError, JoinSet},
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    attempt::{Graded, Ungraded},
    broker::{Broker, DeliveryId, Interruption, QueuedRun, Site},
    ledger::{Ledger, State, now},
    metrics::label,
    on_server::{OnServer, RunnerRequest},
    orphans::{self, Orphans},
    remote::assignments::{Assignments, Ended},
    supply::{Lease, Supply},
};
use crate::{
    config::Settings,
    model::{EnvironmentId, run::RunStatus},
    pool::{Pool, PoolError},
    runs::grader::Grader,
    store::{Stores, runs::StoreError, workers::FencingToken},
};

/// How often deadlines, and a wall clock that may have been set, are looked at.
const TICK: Duration = Duration::from_secs(1);
/// The same while runs are ready, since their tokens starve by the clock alone.
const BUSY_TICK: Duration = Duration::from_millis(100);
/// How long the server's own runs may go on when it stops.
const GRACE: Duration = Duration::from_secs(5);
/// Results that may wait for the disk, beyond one for each run at once, before no further run starts.
const MAX_UNSTORED: usize = 8;
/// The same in bytes, for all results that wait.
const MAX_UNSTORED_BYTES: usize = 16 << 20;

/// A delivery that the server grades itself.
struct Started {
    delivery: DeliveryId,
    task: AbortHandle,
    preempted: CancellationToken,
}

/// The end of a delivery, while it is being stored.
struct Unstored {
    bytes: usize,
    /// Of a worker's delivery, which is removed afterwards.
    token: Option<FencingToken>,
}

struct Dispatcher {
    ledger: Arc<Ledger>,
    pool: Pool,
    stores: Stores,
    grader: Grader,
    settings: Arc<Settings>,
    supply: Supply,
    orphans: Orphans,
    runner_requests: mpsc::UnboundedSender<RunnerRequest>,
    attempts: JoinSet<Result<Graded, Ungraded>>,
    started: HashMap<Id, Started>,
    /// `None` with a store that workers cannot share.
    remote: Option<Assignments>,
    storing: JoinSet<Result<(), StoreError>>,
    unstored: HashMap<Id, Unstored>,
    /// The environments that have no further runner to give, so that only a pre-emption makes room there.
    exhausted: BTreeSet<EnvironmentId>,
    /// The pool is not asked about such environments before this time.
    next_inquiry: Instant,
    /// Nor are deleted environments looked for.
    next_search: Instant,
}

/// Starts runs until `stopping`. Returns once the server's own have ended or had their grace. Workers keep theirs.
pub async fn run(
    ledger: &Arc<Ledger>,
    pool: &Pool,
    stores: &Stores,
    grader: &Grader,
    remote: Option<Assignments>,
    settings: &Arc<Settings>,
    stopping: &CancellationToken,
) {
    let (runner_requests, mut requested) = mpsc::unbounded_channel();
    let mut dispatcher = Dispatcher {
        runner_requests,
        ledger: ledger.clone(),
        pool: pool.clone(),
        stores: stores.clone(),
        grader: grader.clone(),
        settings: settings.clone(),
        supply: Supply::new(pool.clone(), Lease::timeout(&settings.runs)),
        orphans: Orphans::new(ledger.clone(), pool.clone()),
        attempts: JoinSet::new(),
        started: HashMap::new(),
        remote,
        storing: JoinSet::new(),
        unstored: HashMap::new(),
        exhausted: BTreeSet::new(),
        next_inquiry: Instant::now(),
        next_search: Instant::now(),
    };
    loop {
        dispatcher.find_exhausted().await;
        let idle = dispatcher.decide();
        tokio::select! {
            (environment, claimed) = dispatcher.supply.next() => dispatcher.claimed(environment, claimed),
            Some(joined) = dispatcher.attempts.join_next_with_id() => dispatcher.attempted(joined),
            ended = ended_on_workers(&mut dispatcher.remote) => ended.into_iter().for_each(|end| dispatcher.reported(end)),
            Some((environment, attempt)) = requested.recv() => dispatcher.supply.enqueue_attempt(environment, attempt),
            Some(joined) = dispatcher.storing.join_next_with_id() => dispatcher.stored(joined),
            () = ledger.changed.notified() => {}
            () = tokio::time::sleep(idle) => {}
            () = stopping.cancelled() => return dispatcher.stop().await,
        }
        while let Some(joined) = dispatcher.storing.try_join_next_with_id() {
            dispatcher.stored(joined);
        }
    }
}

async fn ended_on_workers(remote: &mut Option<Assignments>) -> Vec<Ended> {
    match remote {
        Some(remote) => remote.next().await,
        None => pending().await,
    }
}

impl Dispatcher {
    /// Acts on the broker's state, and tells how long that holds if nothing else happens.
    fn decide(&mut self) -> Duration {
        let (ledger, now) = (self.ledger.clone(), now());
        let overdue = ledger.state().broker.overdue(ledger.steady());
        for delivery in overdue {
            self.settle(delivery, Err(Ungraded::overdue()), None);
        }

        let state = &mut *ledger.state();
        if let Some(remote) = &mut self.remote {
            remote.follow_environments(state);
            remote.follow_broker(&state.broker);
        }
        self.started.values().filter(|own| !state.broker.is_current(own.delivery)).for_each(|gone| gone.task.abort());
        state.broker.advance(now);
        self.deliver(state);
        self.preempt(&mut state.broker);
        let demand = state.broker.demand();
        self.supply.meet_demand(&demand);
        state.supplied = self.supply.supplied();
        self.find_deleted(&demand);
        let tick = if demand.is_empty() { TICK } else { BUSY_TICK };
        state.broker.next_due().map_or(tick, |due| tick.min(Duration::from_millis(due.abs_diff(now))))
    }

    /// Starts every run that has a place, unless the store lags behind.
    fn deliver(&mut self, state: &mut State) {
        let unstored_bytes: usize = self.unstored.values().map(|end| end.bytes).sum();
        if self.storing.len() >= state.broker.at_once() + MAX_UNSTORED || unstored_bytes >= MAX_UNSTORED_BYTES {
            return;
        }
        let deadline = self.ledger.steady() + self.settings.runs.step_timeout;
        while let Some(taken) = state.broker.take(|environment| self.supply.has_runner(environment), now(), deadline) {
            self.ledger.publish(&taken.run, RunStatus::Running, None, None);
            let (Site::Worker(worker), Some(remote)) = (taken.site, &mut self.remote) else {
                self.start(taken.id, taken.run);
                continue;
            };
            if !remote.assign(&state.roster, &taken, worker) && state.broker.ack(taken.id) {
                let (ledger, environment) = (&self.ledger, taken.run.environment);
                self.storing.spawn(ledger.detach(ledger.clone().fail(vec![taken.id.seq], orphans::cause(environment))));
                // The search fails all other runs of the earlier environment at once.
                return self.orphans.look_in(environment);
            }
        }
    }

    fn start(&mut self, delivery: DeliveryId, run: QueuedRun) {
        let lease = self.supply.take(run.environment).expect("the broker chose among those with a runner");
        let preempted = CancellationToken::new();
        let attempt = OnServer {
            runner_requests: self.runner_requests.clone(),
            ledger: self.ledger.clone(),
            stores: self.stores.clone(),
            grader: self.grader.clone(),
            settings: self.settings.clone(),
            delivery,
            run,
            preempted: preempted.clone(),
        };
        let task = self.attempts.spawn(attempt.grade(lease));
        self.started.insert(task.id(), Started { delivery, task, preempted });
    }

    /// Stops a delivery if a starved token can start in no other way.
    fn preempt(&mut self, broker: &mut Broker) {
        let has_runner = |environment| self.supply.has_runner(environment);
        let Some(victim) = broker.preempt(has_runner, |environment| self.exhausted.contains(&environment), now())
        else {
            return;
        };
        self.started.values().filter(|own| own.delivery == victim).for_each(|own| own.preempted.cancel());
        self.remote.iter_mut().for_each(|remote| remote.preempt(victim));
        if !self.exhausted.is_empty() {
            // The victim's runner must go, and another one come, before it is clear whether that was enough.
            self.exhausted.clear();
            self.next_inquiry = Instant::now() + TICK;
        }
    }

    /// Finds the environments in which a starved token waits for a runner, and `maxRunners` lets none be made.
    async fn find_exhausted(&mut self) {
        if Instant::now() < self.next_inquiry || !self.settings.runs.server_grades {
            return;
        }
        self.next_inquiry = Instant::now() + BUSY_TICK;
        let mut waiting = self.ledger.state().broker.starved_environments(now());
        waiting.retain(|environment| !self.supply.has_runner(*environment));
        self.exhausted.retain(|environment| waiting.contains(environment));
        for environment in waiting {
            if timeout(TICK, is_at_max_runners(&self.pool, environment)).await == Ok(Ok(true)) {
                self.exhausted.insert(environment);
            }
        }
    }

    /// Has the runs of deleted environments failed. A server that grades learns of those from its claims.
    fn find_deleted(&mut self, demand: &BTreeMap<EnvironmentId, usize>) {
        if let Some(remote) = self.remote.as_ref().filter(|_| !self.settings.runs.server_grades)
            && Instant::now() >= self.next_search
        {
            self.next_search = Instant::now() + TICK;
            demand.keys().filter(|id| !remote.exists(**id)).for_each(|id| self.orphans.look_in(*id));
        }
    }

    fn claimed(&mut self, environment: EnvironmentId, claimed: Result<(), PoolError>) {
        let Err(error) = claimed else {
            self.exhausted.remove(&environment);
            self.ledger.state().shortages.remove(&environment);
            return;
        };
        self.ledger.state().shortages.insert(environment, error.to_string());
        match error {
            PoolError::UnknownEnvironment => self.orphans.look_in(environment),
            PoolError::Overloaded(_) => _ = self.exhausted.insert(environment),
            _ => {}
        }
    }

    fn attempted(&mut self, joined: Result<(Id, Result<Graded, Ungraded>), JoinError>) {
        let (task, ending) = joined.unwrap_or_else(|error| (error.id(), Err(Ungraded::died())));
        if let Some(Started { delivery, .. }) = self.started.remove(&task) {
            self.settle(delivery, ending, None);
        }
    }

    fn reported(&mut self, Ended { token, delivery, report }: Ended) {
        {
            let broker = &mut self.ledger.state().broker;
            if let Some(run) = broker.run(delivery.seq) {
                self.ledger.metrics.cpu.add(report.cpu_time.as_secs_f64(), &[label(run.environment)]);
            }
            if report.ending.is_ok() {
                broker.pace(delivery, now());
            }
        }
        self.settle(delivery, report.ending, Some(token));
    }

    /// Records how a delivery has ended, unless it has lost its run.
    fn settle(&mut self, delivery: DeliveryId, ending: Result<Graded, Ungraded>, token: Option<FencingToken>) {
        let bytes = ending.as_ref().map_or(0, |graded| graded.outcome.len());
        match self.change_for(delivery, ending) {
            Some(change) => {
                let task = self.storing.spawn(self.ledger.detach(change));
                self.unstored.insert(task.id(), Unstored { bytes, token });
            }
            None => self.remove(token),
        }
    }

    /// Tells the broker of a delivery's end, and gives the write that must follow, if any does.
    fn change_for(
        &mut self,
        delivery: DeliveryId,
        ending: Result<Graded, Ungraded>,
    ) -> Option<BoxFuture<'static, Result<(), StoreError>>> {
        let (ledger, seq) = (self.ledger.clone(), delivery.seq);
        if let Err(Ungraded::Fault(cause)) = ending {
            ledger.nack(delivery, cause);
            return None;
        }
        let broker = &mut self.ledger.state().broker;
        if !broker.ack(delivery) {
            return None;
        }
        let why = match ending {
            Ok(graded) => return Some(Box::pin(ledger.finish(seq, graded))),
            Err(Ungraded::Failed(cause) | Ungraded::Fault(cause)) => {
                return Some(Box::pin(ledger.fail(vec![seq], cause)));
            }
            Err(Ungraded::Interrupted(why, Some(progress))) => {
                return Some(Box::pin(ledger.requeue(seq, why, progress.0)));
            }
            Err(Ungraded::Interrupted(why, None)) => why,
            Err(Ungraded::LacksEnvironment(id)) if self.remote.as_ref().is_some_and(|remote| !remote.exists(id)) => {
                return Some(Box::pin(
                    ledger.fail(vec![seq], format!("its checker's environment {id} has been deleted")),
                ));
            }
            Err(Ungraded::LacksEnvironment(id)) => {
                broker.require(seq, id);
                Interruption::NoRunner
            }
            Err(Ungraded::OtherEnvironment) => {
                self.orphans.look_in(broker.run(seq)?.environment);
                Interruption::NoRunner
            }
        };
        ledger.give_back(broker, seq, why, None);
        None
    }

    fn stored(&mut self, joined: Result<(Id, Result<(), StoreError>), JoinError>) {
        let (task, written) = joined.unwrap_or_else(|error| (error.id(), Err(StoreError::Closed)));
        let token = self.unstored.remove(&task).and_then(|end| end.token);
        // Any other error means that this server gives up the queue, and the next one needs the report.
        if matches!(written, Ok(()) | Err(StoreError::Failed(_))) {
            self.remove(token);
        }
    }

    fn remove(&self, token: Option<FencingToken>) {
        if let Some((remote, token)) = self.remote.as_ref().zip(token) {
            remote.remove(token);
        }
    }

    async fn stop(mut self) {
        self.supply.meet_demand(&Default::default());
        let finish = async {
            while let Some(joined) = self.attempts.join_next_with_id().await {
                // A fault now is most likely the stop itself, and costs no delivery.
                if matches!(joined, Ok((_, Ok(_)))) {
                    self.attempted(joined);
                }
            }
        };
        let _ = timeout(GRACE, finish).await;
        self.attempts.shutdown().await;
        // A result that the store does not take in this time is graded again by the next server.
        let _ = timeout(GRACE, self.storing.join_all()).await;
    }
}

/// Whether all the runners that an environment may have are in use, and none is about to come or go.
async fn is_at_max_runners(pool: &Pool, environment: EnvironmentId) -> Result<bool, PoolError> {
    let Some(max_runners) = pool.environment(environment, false).await?.max_runners else { return Ok(false) };
    let runners = pool.status(environment).await?.runners;
    Ok(runners.booting + runners.stopping == 0 && runners.leased + runners.released + runners.idle >= max_runners)
}
