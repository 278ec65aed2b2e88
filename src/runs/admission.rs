//! Admits runs: checks a request, drops a duplicate, and answers once the run is on disk.

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use futures_util::FutureExt;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tokio::sync::OwnedMutexGuard;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use url::Url;
use uuid::Uuid;

use super::{
    error::RunError,
    job::{self, Job},
    native::RunRequest,
    offload::offload_if_large,
    queue::{
        broker::Full,
        ledger::{Refusal, now},
    },
    service::Runs,
    stored,
    submitter::Submitter,
};
use crate::{
    model::{
        Environment, EnvironmentId,
        run::{Dialect, RunStatus},
    },
    problems::Problem,
    store::runs::{EarlierRun, Idempotency, NewRun, Trace},
};

/// A request for a run.
pub struct Submission {
    pub request: RunRequest,
    /// The JSON that `request` was read from.
    pub body: Bytes,
    pub idempotency_key: Option<String>,
}

/// A job that a foreign API has made.
pub struct JobSubmission {
    pub id: Uuid,
    pub dialect: Dialect,
    pub job: Job,
    pub environment: Arc<Environment>,
    /// The JSON that asked for it, which is kept to be shown.
    pub request: Bytes,
    /// A JSON object.
    pub metadata: Option<String>,
    /// A URL that `Runs::allowed_callback` has passed.
    pub callback: Option<Url>,
}

/// A run that is on disk.
pub struct Accepted {
    pub id: Uuid,
    /// `queued`, unless this is an earlier run with the same `Idempotency-Key`.
    pub status: RunStatus,
}

/// The run that a new one repeats.
pub(super) struct Retried {
    pub id: Uuid,
    pub owner: String,
    /// A regrade may have moved the run out of the environment that its request names.
    pub environment: EnvironmentId,
}

impl Runs {
    /// Queues a new run, or finds the submitter's first run with the same `Idempotency-Key`.
    pub async fn submit(&self, submitter: &Submitter, submission: Submission) -> Result<Accepted, RunError> {
        self.admit(submitter, submission, None).await
    }

    /// Queues a foreign API's job, under the same caps and limits as a native run.
    pub async fn submit_job(&self, submitter: &Submitter, submission: JobSubmission) -> Result<Accepted, RunError> {
        self.admit_job(submitter, submission, None).await
    }

    /// Parses a callback's URL, and checks it against the allow-list.
    pub fn allowed_callback(&self, url: &str) -> Result<Url, RunError> {
        Ok(self.0.webhooks.allowed(url)?)
    }

    pub(super) async fn admit_job(
        &self,
        submitter: &Submitter,
        submission: JobSubmission,
        retried: Option<Retried>,
    ) -> Result<Accepted, RunError> {
        let JobSubmission { id, dialect, job, environment, request, metadata, callback } = submission;
        submitter.check_environment(environment.spec.id)?;
        job.check_limits(self.settings())?;
        let run = NewRun {
            id,
            owner: retried.as_ref().map_or(&submitter.name, |retried| &retried.owner).clone(),
            dialect: Some(dialect),
            priority: submitter.priority(None)?,
            metadata,
            callback,
            retry_of: retried.map(|retried| retried.id),
            request,
            ..NewRun::default()
        };
        self.enqueue(submitter, run, job, &environment, None, None).await
    }

    pub(super) async fn admit(
        &self,
        submitter: &Submitter,
        submission: Submission,
        retried: Option<Retried>,
    ) -> Result<Accepted, RunError> {
        let Submission { request, body, idempotency_key } = submission;
        let priority = submitter.priority(request.priority)?;
        if let Some(key) = &idempotency_key {
            job::check_label("Idempotency-Key", key)?;
        }
        let (mut request, idempotency) =
            offload_if_large(idempotency_key.as_ref().map_or(0, |_| body.len()), move || {
                let idempotency = idempotency_key.map(|key| Idempotency { key, fingerprint: request.fingerprint() });
                (request, idempotency)
            })
            .await;
        // A repeat is answered even if the queue has filled, or the environment or the problem has gone since.
        let owner = retried.as_ref().map_or(&submitter.name, |retried| &retried.owner).clone();
        if let Some(idempotency) = idempotency.clone() {
            let ledger = self.ledger().await?;
            // During an outage the earlier run may be one that was refused, and is about to be discarded.
            ledger.require_only_accepted_runs()?;
            if let Some(earlier) = ledger.store.find_earlier(owner.clone(), idempotency).await? {
                return self.repeated(earlier).await;
            }
        }

        let turn = match &retried {
            Some(retried) if request.problem.is_some() => Some(self.turn_to_repeat(retried.id).await?),
            _ => None,
        };
        let problem = match &request.problem {
            Some(id) => Some(Arc::new(self.problems().await?.get(&submitter.requester(), id).await?)),
            None => None,
        };
        if let (Some(problem), Some(retried)) = (&problem, &retried) {
            // The problem may have moved since the submission arrived.
            request.execution_environment_id = problem.definition.task.environment.or(Some(retried.environment));
        }
        problem.iter().for_each(|problem| request.apply_defaults(&problem.definition.task));
        let language = request.language.as_deref().map(|name| self.language(name)).transpose()?;
        let language_id = language.as_ref().map(|language| language.id.clone());
        let wanted_environment = request.execution_environment_id;
        if let Some(id) = wanted_environment {
            submitter.check_environment(id)?;
        }
        request.check_times(self.settings())?;
        let callback = request.callback_url.as_deref().map(|url| self.0.webhooks.allowed(url)).transpose()?;
        let key = request.key.clone();
        let not_before = request.not_before;
        let catalogue = self.0.catalogue.clone();
        let teachers_half = problem.clone();
        let (metadata, mut job) = offload_if_large(request.effort(body.len()), move || {
            let metadata = request.metadata.as_ref().map(|object| serde_json::to_string(object).expect("it was JSON"));
            let job = match teachers_half {
                Some(problem) => request.into_job_for(language.as_deref(), &problem.definition.task, problem.version()),
                None => request.into_job(language.as_deref(), &catalogue),
            };
            job.map(|job| (metadata, job))
        })
        .await?;
        job.check_limits(self.settings())?;

        let environment = self.choose_environment(submitter, wanted_environment, language_id.as_deref()).await?;
        problem.iter().for_each(|problem| problem.definition.fit(&mut job, &environment.spec));
        let run = NewRun {
            id: Uuid::now_v7(),
            owner,
            priority,
            key,
            idempotency,
            metadata,
            callback,
            // The time is rounded up, so that the run never starts a moment early.
            due: not_before.map_or(0, |time| (time.as_microsecond() + 999) / 1000),
            retry_of: retried.map(|retried| retried.id),
            request: body.slice_ref(crate::text::strip_bom(&body)),
            ..NewRun::default()
        };
        self.enqueue(submitter, run, job, &environment, problem, turn).await
    }

    /// Takes the turn to repeat a problem's run. A second successor would count its submission twice.
    async fn turn_to_repeat(&self, id: Uuid) -> Result<OwnedMutexGuard<()>, RunError> {
        let turn = self.problems().await?.turn(format!("retry of {id}")).await;
        match self.summary(id, None).await?.retried_as {
            Some(next) => Err(RunError::Conflict(format!("run {next} already repeats this run: retry that one"))),
            None => Ok(turn),
        }
    }

    /// Completes `run` with its job, its environment and its time of arrival, and stores it.
    async fn enqueue(
        &self,
        submitter: &Submitter,
        run: NewRun,
        mut job: Job,
        environment: &Environment,
        problem: Option<Arc<Problem>>,
        turn: Option<OwnedMutexGuard<()>>,
    ) -> Result<Accepted, RunError> {
        self.place_checkers(submitter, &mut job, environment).await?;
        job.check_fits(&environment.spec, self.0.pool.limits(&environment.spec).disk_bytes)?;
        let job = offload_if_large(run.request.len(), move || stored::encode_job(&job)).await;
        let (id, owner, queued_at) = (run.id, run.owner.clone(), now());
        let run = NewRun {
            environment: environment.spec.id,
            environment_uid: Some(environment.pin.uid.unwrap_or_default()),
            queued_at,
            due: run.due.max(queued_at),
            trace: current_trace(),
            job: job.into(),
            problem: problem.as_ref().map(|problem| problem.reference()),
            ..run
        };
        let ledger = self.ledger().await?;
        // The problem's data is kept by this hold until the stored run keeps it. The turn lasts as long, even if this
        // future is dropped.
        let accept = ledger.clone().accept(run, submitter.max_queued_runs).inspect(move |_| drop((problem, turn)));
        match ledger.detach(accept).await {
            Ok(()) => Ok(Accepted { id, status: RunStatus::Queued }),
            Err(Refusal::Repeated(earlier)) => self.repeated(earlier).await,
            Err(Refusal::Store(error)) => Err(error.into()),
            Err(Refusal::Full(full)) => Err(RunError::QueueFull(match full {
                Full::Runs => format!(
                    "the queue is full for the token {owner}: its limit in runs is {}",
                    self.settings().queue_length
                ),
                Full::Bytes => format!(
                    "the queue is full for the token {owner}: its limit in bytes is {}",
                    self.settings().queue_size
                ),
                Full::Owner(cap) => format!("the token {owner} has {cap} unfinished runs (its cap maxQueuedRuns)"),
            })),
        }
    }

    /// Answers a request whose `Idempotency-Key` an earlier run has.
    async fn repeated(&self, EarlierRun { id, same_request }: EarlierRun) -> Result<Accepted, RunError> {
        if !same_request {
            return Err(RunError::Conflict(format!(
                "Idempotency-Key: run {id} was submitted with it and another body"
            )));
        }
        Ok(Accepted { id, status: self.summary(id, None).await?.status })
    }
}

fn current_trace() -> Trace {
    let mut headers = HashMap::new();
    TraceContextPropagator::new().inject_context(&tracing::Span::current().context(), &mut headers);
    Trace {
        parent: headers.remove("traceparent"),
        state: headers.remove("tracestate").filter(|state| !state.is_empty()),
    }
}
