//! Takes one delivery of a run to the grader, and gets it the runners that it needs.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};
use tracing::{Instrument, field::Empty, info_span};

use super::{
    broker::{DeliveryId, QueuedRun},
    ledger::{Graded, Ledger},
    metrics,
    supply::Lease,
};
use crate::{
    config::{RunSettings, Settings},
    model::EnvironmentId,
    pool::{Access, Claimed, Pool},
    runs::{
        grader::{Grader, Leased, Progress, Stop, Supervisor},
        job::Job,
        offload::offload_if_large,
        outcome::Outcome,
        stored,
    },
    store::runs::{StoredJob, Trace},
    telemetry,
};

/// Why a delivery has no result. Neither is the learner's doing.
pub enum Fault {
    /// The runner had gone before it was used, or a further one did not come. That is part of waiting
    /// for one, and the next delivery goes on from what has been graded.
    NoRunner(Box<Progress>),
    Failed(String),
}

/// A worker's call for a further runner.
pub type RunnerRequest = (EnvironmentId, oneshot::Sender<Lease>);

/// Carries out one delivery.
pub struct Worker {
    pub runner_requests: mpsc::UnboundedSender<RunnerRequest>,
    pub ledger: Arc<Ledger>,
    pub pool: Pool,
    pub settings: Arc<Settings>,
    pub delivery: DeliveryId,
    pub run: QueuedRun,
}

impl Supervisor for Worker {
    fn step_begins(&self, time_limit: Duration) {
        let deadline = self.ledger.steady() + time_limit + self.settings.runs.step_timeout;
        self.ledger.state().broker.renew(self.delivery, deadline);
    }

    fn used_cpu(&self, time: Duration) {
        self.ledger.metrics.cpu.add(time.as_secs_f64(), &[metrics::label(self.run.environment)]);
    }

    fn should_yield(&self) -> bool {
        false
    }

    fn further_runner(&self, environment: EnvironmentId) -> BoxFuture<'_, Option<Box<dyn Leased>>> {
        Box::pin(async move {
            let wait = self.settings.pool.claim_timeout;
            self.step_begins(wait);
            let (reply, next) = oneshot::channel();
            let _ = self.runner_requests.send((environment, reply));
            let lease: Box<dyn Leased> = Box::new(tokio::time::timeout(wait, next).await.ok()?.ok()?);
            Some(lease)
        })
    }
}

impl Leased for Lease {
    fn claimed(&self) -> &Claimed {
        &self.claimed
    }

    fn access(&self) -> Access {
        Self::access()
    }
}

impl Worker {
    /// The seconds after which an unused lease ends. That is longer than a runner is ever
    /// left alone while its run goes on.
    pub fn lease_timeout(settings: &RunSettings) -> u32 {
        (settings.longest_time_limit.max + 2 * settings.step_timeout.as_secs() + 60) as u32
    }

    pub async fn work(self, lease: Lease, progress: Option<Box<Progress>>) -> Result<Graded, Fault> {
        let read = self.read_job().await;
        let (job, trace) = read.map_err(|cause| Fault::Failed(format!("its job could not be read: {cause}")))?;
        let QueuedRun { id, environment, attempts, .. } = self.run;
        let (cases, runner) = (job.cases.len(), &lease.claimed.id);
        let span = info_span!(parent: None, "run", run = %id, %environment, %runner, attempts, cases, verdict = Empty);
        telemetry::continue_trace(&span, trace.parent.as_deref(), trace.state.as_deref());
        let outcome = self.grade(&job, lease, progress.unwrap_or_default()).instrument(span.clone()).await?;
        let (verdict, score) = (outcome.verdict(), outcome.score);
        span.record("verdict", verdict.as_str());
        let encoded = offload_if_large(outcome.size(), move || stored::encode_outcome(&outcome)).await;
        Ok(Graded { verdict, score, outcome: encoded.into() })
    }

    async fn read_job(&self) -> anyhow::Result<(Job, Trace)> {
        let (job, trace) = self.ledger.store.job(self.delivery.seq).await?.context("it is missing")?;
        let job = offload_if_large(self.run.size as usize, move || match job {
            StoredJob::Encoded(encoded) => stored::decode_job(&encoded),
            StoredJob::Request(request) => stored::job_from_format_1(&request),
        });
        Ok((job.await?, trace))
    }

    async fn grade(&self, job: &Job, mut lease: Lease, mut progress: Box<Progress>) -> Result<Outcome, Fault> {
        let grader = Grader::new(self.pool.clone(), &self.settings);
        loop {
            let stop = grader.grade(job, &lease.claimed, Lease::access(), &mut progress, self).await;
            match stop.map_err(|fault| Fault::Failed(fault.0))? {
                Stop::Done(outcome) => return Ok(*outcome),
                Stop::RunnerSpent => {}
                Stop::Failed(cause) => return Err(Fault::Failed(cause)),
                Stop::RunnerGone | Stop::Yielded | Stop::Starved => return Err(Fault::NoRunner(progress)),
            }
            let Some(next) = self.replace(lease).await else { return Err(Fault::NoRunner(progress)) };
            lease = next;
        }
    }

    /// Swaps a spent runner for a fresh one. It waits no longer than a claim would, since the run holds
    /// a place among the runs at once.
    async fn replace(&self, lease: Lease) -> Option<Lease> {
        let spec = &lease.claimed.environment.spec;
        let wait = spec.claim_timeout.map_or(self.settings.pool.claim_timeout, |time| Duration::from_secs(time.into()));
        self.step_begins(wait);
        drop(lease);
        let (reply, next) = oneshot::channel();
        let _ = self.runner_requests.send((self.run.environment, reply));
        tokio::time::timeout(wait, next).await.ok()?.ok()
    }
}
