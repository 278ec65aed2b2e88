//! The task that starts workers, takes their acks and nacks, and stops those whose run has gone.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::{
    sync::mpsc,
    task::{AbortHandle, Id, JoinError, JoinSet},
};
use tokio_util::sync::CancellationToken;

use super::{
    broker::DeliveryId,
    ledger::{Graded, Ledger, now},
    supply::Supply,
    worker::{Fault, RunnerRequest, Worker},
};
use crate::{
    config::{Settings, variable},
    model::{
        EnvironmentId,
        run::{RunStatus, Seq},
    },
    pool::{Pool, PoolError},
    runs::grader::Progress,
};

/// How often deadlines, and a wall clock that may have been set, are looked at.
const TICK: Duration = Duration::from_secs(1);
/// How long runs under way may go on when the server stops.
const GRACE: Duration = Duration::from_secs(5);
/// Results that may wait for the disk, beyond one for each run at once, before no further run starts.
const MAX_UNSTORED: usize = 8;
/// Runs of a deleted environment that are nacked in one go.
const MAX_ORPHANS: usize = 1000;
/// Bytes of results that are kept for runs which wait for a further runner. Past it, a run starts over.
const MAX_PARKED_BYTES: usize = 256 << 20;

struct Dispatcher {
    ledger: Arc<Ledger>,
    pool: Pool,
    settings: Arc<Settings>,
    supply: Supply,
    runner_requests: mpsc::UnboundedSender<RunnerRequest>,
    workers: JoinSet<Result<Graded, Fault>>,
    deliveries: HashMap<Id, (DeliveryId, AbortHandle)>,
    storing: JoinSet<()>,
    parked: HashMap<Seq, Box<Progress>>,
}

/// Starts runs until `stopping`. Returns once the runs under way have ended or had their grace.
pub async fn run(ledger: &Arc<Ledger>, pool: &Pool, settings: &Settings, stopping: &CancellationToken) {
    let (runner_requests, mut requested) = mpsc::unbounded_channel();
    let mut dispatcher = Dispatcher {
        runner_requests,
        ledger: ledger.clone(),
        pool: pool.clone(),
        settings: Arc::new(settings.clone()),
        supply: Supply::new(pool.clone(), Worker::lease_timeout(&settings.runs)),
        workers: JoinSet::new(),
        deliveries: HashMap::new(),
        storing: JoinSet::new(),
        parked: HashMap::new(),
    };
    loop {
        let idle = dispatcher.decide();
        tokio::select! {
            (environment, claimed) = dispatcher.supply.next() => dispatcher.claimed(environment, claimed),
            Some(joined) = dispatcher.workers.join_next_with_id() => dispatcher.worked(joined),
            Some((environment, worker)) = requested.recv() => dispatcher.supply.enqueue_worker(environment, worker),
            Some(_) = dispatcher.storing.join_next() => {}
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

        let broker = &mut ledger.state().broker;
        self.deliveries
            .values()
            .filter(|(delivery, _)| !broker.is_current(*delivery))
            .for_each(|(_, worker)| worker.abort());
        self.parked.retain(|seq, _| broker.run(*seq).is_some());
        broker.advance(now);
        let deadline = ledger.steady() + self.settings.runs.step_timeout;
        while self.storing.len() < ledger.at_once + MAX_UNSTORED
            && let Some((delivery, run)) = broker.take(|environment| self.supply.has_runner(environment), now, deadline)
        {
            ledger.publish(&run, RunStatus::Running, None, None);
            let lease = self.supply.take(run.environment).expect("the broker chose among those with a runner");
            let worker = Worker {
                runner_requests: self.runner_requests.clone(),
                ledger: ledger.clone(),
                pool: self.pool.clone(),
                settings: self.settings.clone(),
                delivery,
                run,
            };
            let worker = self.workers.spawn(worker.work(lease, self.parked.remove(&delivery.seq)));
            self.deliveries.insert(worker.id(), (delivery, worker));
        }
        self.supply.meet_demand(&broker.demand());
        broker.next_due().map_or(TICK, |due| TICK.min(Duration::from_millis(due.abs_diff(now))))
    }

    fn claimed(&mut self, environment: EnvironmentId, claimed: Result<(), PoolError>) {
        let Err(error) = claimed else {
            self.ledger.state().shortages.remove(&environment);
            return;
        };
        self.ledger.state().shortages.insert(environment, error.to_string());
        // No runner will ever come, so its runs use up their deliveries and are listed as failed.
        if matches!(error, PoolError::UnknownEnvironment) {
            let take = || self.ledger.state().broker.take(|other| other == environment, now(), Duration::MAX);
            for (delivery, _) in std::iter::from_fn(take).take(MAX_ORPHANS) {
                self.ledger.nack(delivery, format!("environment {environment} has been deleted"));
            }
        }
    }

    fn worked(&mut self, joined: Result<(Id, Result<Graded, Fault>), JoinError>) {
        let (task, outcome) = joined.unwrap_or_else(|error| (error.id(), Err(Fault::Failed("its worker died".into()))));
        let Some((delivery, _)) = self.deliveries.remove(&task) else { return };
        match outcome {
            Ok(graded) => {
                if self.ledger.state().broker.ack(delivery) {
                    self.storing.spawn(self.ledger.clone().finish(delivery.seq, graded));
                }
            }
            Err(Fault::NoRunner(progress)) => {
                let broker = &mut self.ledger.state().broker;
                if broker.give_back(delivery, now())
                    && let Some(run) = broker.run(delivery.seq)
                {
                    self.ledger.publish(run, RunStatus::Queued, None, Some("it waits for another runner"));
                    let parked: usize = self.parked.values().map(|progress| progress.size()).sum();
                    if parked < MAX_PARKED_BYTES {
                        self.parked.insert(delivery.seq, progress);
                    }
                }
            }
            Err(Fault::Failed(cause)) => self.ledger.nack(delivery, cause),
        }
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
        let _ = tokio::time::timeout(GRACE, finish).await;
        self.workers.shutdown().await;
        self.storing.join_all().await;
    }
}
