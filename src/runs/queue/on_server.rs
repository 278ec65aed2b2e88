//! A delivery that the server grades itself.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::{
    attempt::{Attempt, Graded, Host, Ungraded, Work},
    broker::{DeliveryId, QueuedRun, Site},
    ledger::{Ledger, now},
    metrics,
    supply::Lease,
};
use crate::{config::Settings, model::EnvironmentId, runs::grader::Grader, store::Stores};

/// An attempt's call for a further runner.
pub type RunnerRequest = (EnvironmentId, oneshot::Sender<Lease>);

/// Connects an attempt to the broker and the supply of runners.
pub struct OnServer {
    pub runner_requests: mpsc::UnboundedSender<RunnerRequest>,
    pub ledger: Arc<Ledger>,
    pub stores: Stores,
    pub grader: Grader,
    pub settings: Arc<Settings>,
    pub delivery: DeliveryId,
    pub run: QueuedRun,
    pub preempted: CancellationToken,
}

impl Host for OnServer {
    fn renew(&self, time: Duration) {
        self.ledger.state().broker.renew(self.delivery, self.ledger.steady() + time);
    }

    fn used_cpu(&self, time: Duration) {
        self.ledger.metrics.cpu.add(time.as_secs_f64(), &[metrics::label(self.run.environment)]);
    }

    fn should_yield(&self) -> bool {
        let state = self.ledger.state();
        state.broker.should_yield(self.delivery, |environment| state.supplied.contains(&environment), now())
    }

    fn is_alone(&self) -> bool {
        let broker = &self.ledger.state().broker;
        broker.working(Site::Server) == 1 && broker.demand().is_empty()
    }

    fn runner(&self, environment: EnvironmentId) -> BoxFuture<'_, Option<Lease>> {
        let (reply, next) = oneshot::channel();
        let _ = self.runner_requests.send((environment, reply));
        Box::pin(async { next.await.ok() })
    }
}

impl OnServer {
    pub async fn grade(self, lease: Lease) -> Result<Graded, Ungraded> {
        let Self { grader, settings, run, preempted, .. } = &self;
        if !run.belongs_to(&lease.claimed.environment) {
            return Err(Ungraded::OtherEnvironment);
        }
        let attempt = Attempt {
            host: &self,
            grader,
            settings,
            run: run.id,
            scope: Some(run.scope()),
            number: run.attempts,
            preempted,
        };
        let graded = async {
            attempt
                .carry_out(Work::read(&self.ledger.store, self.delivery.seq, run.progress_bytes > 0).await?, lease)
                .await
        };
        let graded = graded.await;
        // If an outage is the cause of a fault, the queue must know of it by now, so that the delivery does not count.
        if matches!(graded, Err(Ungraded::Fault(_)))
            && let Err(outage) = self.stores.check_blobs().await.and(self.ledger.store.check().await)
        {
            self.ledger.stall(&outage);
        }
        graded
    }
}
