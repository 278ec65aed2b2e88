//! Takes one delivery of a run to the grader, and gets it the runners that it needs. The server and workers share this.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, field::Empty, info_span};
use uuid::Uuid;

use super::{broker::Interruption, supply::Lease};
use crate::{
    config::{Settings, variable},
    model::{
        EnvironmentId,
        run::{Seq, Verdict},
    },
    pool::{Access, Claimed},
    runs::{
        binary,
        grader::{Fault, Grader, Leased, Progress, Scope, Stop, Supervisor},
        job::Job,
        offload::offload_if_large,
        outcome::{Outcome, Score},
        stored,
    },
    store::runs::{RunStore, StoreError, StoredJob, Trace},
    telemetry,
};

/// A delivery's result, as it is stored.
#[derive(Serialize, Deserialize)]
pub struct Graded {
    pub verdict: Verdict,
    pub score: Option<Score>,
    /// The encoded outcome.
    #[serde(with = "binary")]
    pub outcome: Bytes,
}

/// What a delivery has graded of its run, together with the earlier ones.
#[derive(Serialize, Deserialize)]
pub struct EncodedProgress(#[serde(with = "binary")] pub Bytes);

/// Why a delivery has no result. None of these is the learner's doing.
#[derive(Serialize, Deserialize)]
pub enum Ungraded {
    /// The next delivery goes on from what has been graded. The progress is there if this delivery added to it.
    Interrupted(Interruption, Option<EncodedProgress>),
    /// The runner is not from the environment that the run was admitted to, though that has the same id.
    OtherEnvironment,
    /// The worker does not have the environment in which the run's checkers run.
    LacksEnvironment(EnvironmentId),
    /// The platform's fault. The run is delivered again.
    Fault(String),
    /// The teacher's mistake. Another delivery would end in the same way.
    Failed(String),
}

impl Ungraded {
    /// A delivery that is given back before it has graded anything.
    pub fn given_back(why: Interruption) -> Self {
        Self::Interrupted(why, None)
    }

    pub fn overdue() -> Self {
        Self::Fault(format!("its worker made no progress in time ({})", variable("runs.step_timeout")))
    }

    pub fn died() -> Self {
        Self::Fault("its worker died".into())
    }
}

/// What is stored for an attempt to work on.
pub struct Work {
    pub job: Job,
    trace: Trace,
    progress: Progress,
}

/// Why a run's work could not be read.
pub enum Unread {
    Outage(StoreError),
    Damaged(String),
}

impl From<StoreError> for Unread {
    fn from(error: StoreError) -> Self {
        if error.is_outage() { Self::Outage(error) } else { Self::Damaged(error.to_string()) }
    }
}

impl From<Unread> for Ungraded {
    fn from(unread: Unread) -> Self {
        let cause = match unread {
            Unread::Outage(error) => error.to_string(),
            Unread::Damaged(cause) => cause,
        };
        Self::Fault(format!("its job could not be read: {cause}"))
    }
}

impl Work {
    /// Reads a run's job, and what earlier deliveries have graded. If the latter is damaged, the run starts over.
    pub async fn read(store: &RunStore, seq: Seq, has_progress: bool) -> Result<Self, Unread> {
        let (job, trace) = store.job(seq).await?.ok_or_else(|| Unread::Damaged("it is missing".into()))?;
        let (StoredJob::Encoded(bytes) | StoredJob::Request(bytes)) = &job;
        let job = offload_if_large(bytes.len(), move || match job {
            StoredJob::Encoded(encoded) => stored::decode_job(&encoded),
            StoredJob::Request(request) => stored::job_from_format_1(&request),
        });
        let job = job.await.map_err(|error| Unread::Damaged(error.to_string()))?;
        let encoded = if has_progress { store.progress(seq).await } else { Ok(None) };
        let progress = match encoded {
            Ok(Some(bytes)) => offload_if_large(bytes.len(), move || stored::decode_progress(&bytes).ok()).await,
            Err(error) if error.is_outage() => return Err(error.into()),
            Ok(None) | Err(_) => None,
        };
        Ok(Self { job, trace, progress: progress.unwrap_or_default() })
    }
}

/// What an attempt needs from the server or the worker in which it runs.
pub trait Host: Sync {
    /// The attempt is overdue unless it calls this again within `time`.
    fn renew(&self, time: Duration);

    /// A step has ended, and used this much CPU time.
    fn used_cpu(&self, time: Duration);

    fn should_yield(&self) -> bool;

    /// Whether no other run is under way or waits on this machine.
    fn is_alone(&self) -> bool;

    /// Gets a further runner, ahead of the runs that have not started.
    fn runner(&self, environment: EnvironmentId) -> BoxFuture<'_, Option<Lease>>;
}

/// Carries out one delivery.
pub struct Attempt<'a> {
    pub host: &'a dyn Host,
    pub grader: &'a Grader,
    pub settings: &'a Arc<Settings>,
    pub run: Uuid,
    pub scope: Option<Scope>,
    /// The run's deliveries so far, this one included.
    pub number: u32,
    /// Cancelled when the attempt has to give its place up at once.
    pub preempted: &'a CancellationToken,
}

impl Supervisor for Attempt<'_> {
    fn step_begins(&self, time_limit: Duration) {
        self.host.renew(time_limit + self.settings.runs.step_timeout);
    }

    fn used_cpu(&self, time: Duration) {
        self.host.used_cpu(time);
    }

    fn should_yield(&self) -> bool {
        self.host.should_yield()
    }

    fn is_alone(&self) -> bool {
        self.host.is_alone()
    }

    fn scope(&self) -> Option<Scope> {
        self.scope
    }

    fn further_runner(&self, environment: EnvironmentId) -> BoxFuture<'_, Option<Box<dyn Leased>>> {
        Box::pin(async move {
            let lease: Box<dyn Leased> = Box::new(self.runner(environment, self.settings.pool.claim_timeout).await?);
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

impl Attempt<'_> {
    pub async fn carry_out(&self, work: Work, lease: Lease) -> Result<Graded, Ungraded> {
        let Work { job, trace, progress } = work;
        let (environment, runner) = (lease.claimed.environment.spec.id, &lease.claimed.id);
        let (run, attempts, cases) = (self.run, self.number, job.cases.len());
        let span = info_span!(parent: None, "run", %run, %environment, %runner, attempts, cases, verdict = Empty);
        telemetry::continue_trace(&span, trace.parent.as_deref(), trace.state.as_deref());
        let outcome = self.grade(&job, progress, lease).instrument(span.clone()).await?;
        let (verdict, score) = (outcome.verdict(), outcome.score);
        span.record("verdict", verdict.as_str());
        let encoded = offload_if_large(outcome.size(), move || stored::encode_outcome(&outcome)).await;
        Ok(Graded { verdict, score, outcome: encoded.into() })
    }

    async fn grade(&self, job: &Job, mut progress: Progress, lease: Lease) -> Result<Outcome, Ungraded> {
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
            return Err(Ungraded::given_back(why));
        }
        let encoded = offload_if_large(progress.size(), move || stored::encode_progress(&progress)).await;
        Err(Ungraded::Interrupted(why, Some(EncodedProgress(encoded.into()))))
    }

    /// Grades in one runner after another, for as long as the next one comes in time.
    async fn grade_in_runners(&self, job: &Job, mut lease: Lease, progress: &mut Progress) -> Result<Stop, Fault> {
        let uid = lease.claimed.environment.pin.uid;
        loop {
            match self.grader.grade(job, &lease.claimed, Lease::access(), progress, self).await? {
                Stop::RunnerSpent if self.should_yield() => return Ok(Stop::Yielded),
                Stop::RunnerSpent => {}
                stop => return Ok(stop),
            }
            match self.replace(lease).await {
                Some(next) if next.claimed.environment.pin.uid == uid => lease = next,
                _ => return Ok(Stop::RunnerGone),
            }
        }
    }

    /// Swaps a spent runner for a fresh one. It waits no longer than a claim would, since the run holds
    /// a place among the runs at once.
    async fn replace(&self, lease: Lease) -> Option<Lease> {
        let spec = &lease.claimed.environment.spec;
        let wait = spec.claim_timeout.map_or(self.settings.pool.claim_timeout, |time| Duration::from_secs(time.into()));
        let environment = spec.id;
        drop(lease);
        self.runner(environment, wait).await
    }

    async fn runner(&self, environment: EnvironmentId, wait: Duration) -> Option<Lease> {
        self.step_begins(wait);
        tokio::time::timeout(wait, self.host.runner(environment)).await.ok()?
    }
}
