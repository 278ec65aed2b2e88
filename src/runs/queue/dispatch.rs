//! The task that starts workers, takes their acks and nacks, and stops those whose run has gone or must make way.

use std::{
    collections::{BTreeSet, HashMap},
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
    broker::{Broker, DeliveryId, Interruption, QueuedRun},
    ledger::{Graded, Ledger, now},
    orphans::Orphans,
    supply::Supply,
    worker::{RunnerRequest, Ungraded, Worker},
};
use crate::{
    config::{Settings, variable},
    model::{EnvironmentId, run::RunStatus},
    pool::{Pool, PoolError},
    runs::grader::Grader,
    store::runs::StoreError,
};

/// How often deadlines, and a wall clock that may have been set, are looked at.
const TICK: Duration = Duration::from_secs(1);
/// The same while runs are ready, since their tokens starve by the clock alone.
const BUSY_TICK: Duration = Duration::from_millis(100);
/// How long runs under way may go on when the server stops.
const GRACE: Duration = Duration::from_secs(5);
/// Results that may wait for the disk, beyond one for each run at once, before no further run starts.
const MAX_UNSTORED: usize = 8;
/// The same in bytes, for all results that wait.
const MAX_UNSTORED_BYTES: usize = 16 << 20;

/// A worker, as the dispatcher knows it.
struct Started {
    delivery: DeliveryId,
    task: AbortHandle,
    preempted: CancellationToken,
}

struct Dispatcher {
    ledger: Arc<Ledger>,
    pool: Pool,
    grader: Grader,
    settings: Arc<Settings>,
    supply: Supply,
    orphans: Orphans,
    runner_requests: mpsc::UnboundedSender<RunnerRequest>,
    workers: JoinSet<Result<Graded, Ungraded>>,
    started: HashMap<Id, Started>,
    storing: JoinSet<Result<(), StoreError>>,
    /// The size of the result that each task of `storing` holds.
    unstored_bytes: HashMap<Id, usize>,
    /// The environments that have no further runner to give, so that only a pre-emption makes room there.
    exhausted: BTreeSet<EnvironmentId>,
    /// The pool is not asked about such environments before this time.
    next_inquiry: Instant,
}

/// Starts runs until `stopping`. Returns once the runs under way have ended or had their grace.
pub async fn run(
    ledger: &Arc<Ledger>,
    pool: &Pool,
    grader: &Grader,
    settings: &Arc<Settings>,
    stopping: &CancellationToken,
) {
    let (runner_requests, mut requested) = mpsc::unbounded_channel();
    let mut dispatcher = Dispatcher {
        runner_requests,
        ledger: ledger.clone(),
        pool: pool.clone(),
        grader: grader.clone(),
        settings: settings.clone(),
        supply: Supply::new(pool.clone(), Worker::lease_timeout(&settings.runs)),
        orphans: Orphans::new(ledger.clone(), pool.clone()),
        workers: JoinSet::new(),
        started: HashMap::new(),
        storing: JoinSet::new(),
        unstored_bytes: HashMap::new(),
        exhausted: BTreeSet::new(),
        next_inquiry: Instant::now(),
    };
    loop {
        dispatcher.find_exhausted().await;
        let idle = dispatcher.decide();
        tokio::select! {
            (environment, claimed) = dispatcher.supply.next() => dispatcher.claimed(environment, claimed),
            Some(joined) = dispatcher.workers.join_next_with_id() => dispatcher.worked(joined),
            Some((environment, worker)) = requested.recv() => dispatcher.supply.enqueue_worker(environment, worker),
            Some(stored) = dispatcher.storing.join_next_with_id() => {
                dispatcher.unstored_bytes.remove(&stored.map_or_else(|error| error.id(), |(task, _)| task));
            }
            () = ledger.changed.notified() => {}
            () = tokio::time::sleep(idle) => {}
            () = stopping.cancelled() => return dispatcher.stop().await,
        }
    }
}

impl Dispatcher {
    /// Acts on the broker's state, and tells how long that holds if nothing else happens.
    fn decide(&mut self) -> Duration {
        let (ledger, now) = (self.ledger.clone(), now());
        let overdue = ledger.state().broker.overdue(ledger.steady());
        for delivery in overdue {
            ledger.nack(delivery, format!("its worker made no progress in time ({})", variable("runs.step_timeout")));
        }

        let state = &mut *ledger.state();
        let broker = &mut state.broker;
        self.started.values().filter(|worker| !broker.is_current(worker.delivery)).for_each(|gone| gone.task.abort());
        broker.advance(now);
        let deadline = ledger.steady() + self.settings.runs.step_timeout;
        while self.storing.len() < ledger.at_once + MAX_UNSTORED
            && self.unstored_bytes.values().sum::<usize>() < MAX_UNSTORED_BYTES
            && let Some((delivery, run)) = broker.take(|environment| self.supply.has_runner(environment), now, deadline)
        {
            self.start(delivery, run);
        }
        self.preempt(broker);
        let demand = broker.demand();
        self.supply.meet_demand(&demand);
        state.supplied = self.supply.supplied();
        let tick = if demand.is_empty() { TICK } else { BUSY_TICK };
        broker.next_due().map_or(tick, |due| tick.min(Duration::from_millis(due.abs_diff(now))))
    }

    fn start(&mut self, delivery: DeliveryId, run: QueuedRun) {
        self.ledger.publish(&run, RunStatus::Running, None, None);
        let lease = self.supply.take(run.environment).expect("the broker chose among those with a runner");
        let preempted = CancellationToken::new();
        let worker = Worker {
            runner_requests: self.runner_requests.clone(),
            ledger: self.ledger.clone(),
            grader: self.grader.clone(),
            settings: self.settings.clone(),
            delivery,
            run,
            preempted: preempted.clone(),
        };
        let task = self.workers.spawn(worker.work(lease));
        self.started.insert(task.id(), Started { delivery, task, preempted });
    }

    /// Stops a worker if a starved token can start in no other way.
    fn preempt(&mut self, broker: &mut Broker) {
        let has_runner = |environment| self.supply.has_runner(environment);
        let Some(victim) = broker.preempt(has_runner, |environment| self.exhausted.contains(&environment), now())
        else {
            return;
        };
        self.started.values().filter(|worker| worker.delivery == victim).for_each(|worker| worker.preempted.cancel());
        if !self.exhausted.is_empty() {
            // The victim's runner must go, and another one come, before it is clear whether that was enough.
            self.exhausted.clear();
            self.next_inquiry = Instant::now() + TICK;
        }
    }

    /// Finds the environments in which a starved token waits for a runner, and `maxRunners` lets none be made.
    async fn find_exhausted(&mut self) {
        if Instant::now() < self.next_inquiry {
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

    fn worked(&mut self, joined: Result<(Id, Result<Graded, Ungraded>), JoinError>) {
        let died = |error: JoinError| (error.id(), Err(Ungraded::Fault("its worker died".into())));
        let (task, outcome) = joined.unwrap_or_else(died);
        let Some(Started { delivery, .. }) = self.started.remove(&task) else { return };
        let (ledger, seq) = (self.ledger.clone(), delivery.seq);
        let ack = || self.ledger.state().broker.ack(delivery);
        let bytes = outcome.as_ref().map_or(0, |graded| graded.outcome.len());
        let change: BoxFuture<_> = match outcome {
            Err(Ungraded::Fault(cause)) => return ledger.nack(delivery, cause),
            _ if !ack() => return,
            Ok(graded) => Box::pin(ledger.finish(seq, graded)),
            Err(Ungraded::Failed(cause)) => Box::pin(ledger.fail(vec![seq], cause)),
            Err(Ungraded::Interrupted(why, progress)) => Box::pin(ledger.requeue(seq, why, progress)),
            Err(Ungraded::OtherEnvironment) => {
                let mut state = ledger.state();
                state.broker.requeue(seq, Interruption::NoRunner, None, now());
                let Some(run) = state.broker.run(seq) else { return };
                ledger.publish(run, RunStatus::Queued, None, Some(Interruption::NoRunner.as_str()));
                return self.orphans.look_in(run.environment);
            }
        };
        let task = self.storing.spawn(self.ledger.detach(change));
        self.unstored_bytes.insert(task.id(), bytes);
    }

    async fn stop(mut self) {
        self.supply.meet_demand(&Default::default());
        let finish = async {
            while let Some(joined) = self.workers.join_next_with_id().await {
                // A fault now is most likely the stop itself, and costs no delivery.
                if matches!(joined, Ok((_, Ok(_)))) {
                    self.worked(joined);
                }
            }
        };
        let _ = timeout(GRACE, finish).await;
        self.workers.shutdown().await;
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
