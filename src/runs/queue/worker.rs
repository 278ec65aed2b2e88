//! Takes one delivery of a run to the grader, and gets it the runners that it needs.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, field::Empty, info_span};

use super::{
    broker::{DeliveryId, Interruption, QueuedRun},
    ledger::{Graded, Ledger, now},
    metrics,
    supply::Lease,
};
use crate::{
    config::{RunSettings, Settings},
    model::EnvironmentId,
    pool::{Access, Claimed},
    runs::{
        grader::{Fault, Grader, Leased, Progress, Stop, Supervisor},
        job::Job,
        offload::offload_if_large,
        outcome::Outcome,
        stored,
    },
    store::runs::{StoredJob, Trace},
    telemetry,
};

/// Why a delivery has no result. None of these is the learner's doing.
pub enum Ungraded {
    /// The next delivery goes on from what has been graded. The bytes are that progress, if this delivery added to it.
    Interrupted(Interruption, Option<Bytes>),
    /// The runner is not from the environment that the run was admitted to, though that has the same id.
    OtherEnvironment,
    /// The platform's fault. The run is delivered again.
    Fault(String),
    /// The teacher's mistake. Another delivery would end in the same way.
    Failed(String),
}

/// A worker's call for a further runner.
pub type RunnerRequest = (EnvironmentId, oneshot::Sender<Lease>);

/// Carries out one delivery.
pub struct Worker {
    pub runner_requests: mpsc::UnboundedSender<RunnerRequest>,
    pub ledger: Arc<Ledger>,
    pub grader: Grader,
    pub settings: Arc<Settings>,
    pub delivery: DeliveryId,
    pub run: QueuedRun,
    /// Cancelled when the worker has to give its place up at once.
    pub preempted: CancellationToken,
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
        let state = self.ledger.state();
        state.broker.should_yield(self.delivery, |environment| state.supplied.contains(&environment), now())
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

    pub async fn work(self, lease: Lease) -> Result<Graded, Ungraded> {
        if !self.run.belongs_to(&lease.claimed.environment) {
            return Err(Ungraded::OtherEnvironment);
        }
        let read = self.read_job().await;
        let (job, trace) = read.map_err(|cause| Ungraded::Fault(format!("its job could not be read: {cause}")))?;
        let QueuedRun { id, environment, attempts, .. } = self.run;
        let (cases, runner) = (job.cases.len(), &lease.claimed.id);
        let span = info_span!(parent: None, "run", run = %id, %environment, %runner, attempts, cases, verdict = Empty);
        telemetry::continue_trace(&span, trace.parent.as_deref(), trace.state.as_deref());
        let outcome = self.grade(&job, lease).instrument(span.clone()).await?;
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

    /// What earlier deliveries have graded. If that cannot be read, the run starts over.
    async fn read_progress(&self) -> Option<Progress> {
        if self.run.progress_bytes == 0 {
            return None;
        }
        let encoded = self.ledger.store.progress(self.delivery.seq).await.ok()??;
        offload_if_large(encoded.len(), move || stored::decode_progress(&encoded).ok()).await
    }

    async fn grade(&self, job: &Job, lease: Lease) -> Result<Outcome, Ungraded> {
        let mut progress = self.read_progress().await.unwrap_or_default();
        let before = progress.position();
        let stop = self.preempted.run_until_cancelled(self.grade_in_runners(job, lease, &mut progress)).await;
        let why = match stop.transpose().map_err(|fault| Ungraded::Fault(fault.0))? {
            Some(Stop::Done(outcome)) => return Ok(*outcome),
            Some(Stop::Failed(cause)) => return Err(Ungraded::Failed(cause)),
            Some(Stop::RunnerGone | Stop::RunnerSpent) => Interruption::NoRunner,
            Some(Stop::Yielded) => Interruption::Yielded,
            Some(Stop::Starved) => Interruption::Overloaded,
            None => Interruption::Preempted,
        };
        if progress.position() == before {
            return Err(Ungraded::Interrupted(why, None));
        }
        let encoded = offload_if_large(progress.size(), move || stored::encode_progress(&progress)).await;
        Err(Ungraded::Interrupted(why, Some(encoded.into())))
    }

    /// Grades in one runner after another, for as long as the next one comes in time.
    async fn grade_in_runners(&self, job: &Job, mut lease: Lease, progress: &mut Progress) -> Result<Stop, Fault> {
        loop {
            match self.grader.grade(job, &lease.claimed, Lease::access(), progress, self).await? {
                Stop::RunnerSpent if self.should_yield() => return Ok(Stop::Yielded),
                Stop::RunnerSpent => {}
                stop => return Ok(stop),
            }
            match self.replace(lease).await {
                Some(next) if self.run.belongs_to(&next.claimed.environment) => lease = next,
                _ => return Ok(Stop::RunnerGone),
            }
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
