//! Admits runs: checks a request, drops a duplicate, and answers once the run is on disk.

use std::collections::HashMap;

use bytes::Bytes;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use uuid::Uuid;

use super::{
    error::RunError,
    job,
    native::RunRequest,
    offload::offload_if_large,
    queue::{
        broker::Full,
        ledger::{Refusal, now},
    },
    service::{Runs, Scope, detached},
    stored,
    submitter::Submitter,
};
use crate::{
    model::run::RunStatus,
    store::runs::{EarlierRun, Idempotency, NewRun, Trace},
};

/// A request for a run.
pub struct Submission {
    pub request: RunRequest,
    /// The JSON that `request` was read from.
    pub body: Bytes,
    pub idempotency_key: Option<String>,
}

/// A run that is on disk.
pub struct Accepted {
    pub id: Uuid,
    /// `queued`, unless this is an earlier run with the same `Idempotency-Key`.
    pub status: RunStatus,
}

/// The run that a new one repeats.
struct Retried {
    id: Uuid,
    owner: String,
}

impl Runs {
    /// Queues a new run, or finds the submitter's first run with the same `Idempotency-Key`.
    pub async fn submit(&self, submitter: &Submitter, submission: Submission) -> Result<Accepted, RunError> {
        self.admit(submitter, submission, None).await
    }

    /// Queues the request of a run that has ended as a new run, with the same owner and priority.
    pub async fn retry(&self, submitter: &Submitter, id: Uuid, scope: Scope<'_>) -> Result<Accepted, RunError> {
        let (old, body) = self.request(id, scope).await?;
        if !old.status.has_ended() {
            let status = old.status.as_str();
            return Err(RunError::Conflict(format!("the run is {status}: wait for its end, or cancel it")));
        }
        let body = Bytes::from(body);
        let json = body.clone();
        let request = offload_if_large(body.len(), move || serde_json::from_slice::<RunRequest>(&json)).await;
        let mut request = request.map_err(|_| RunError::Unreadable("request"))?;
        request.priority = Some(old.priority);
        let submission = Submission { request, body, idempotency_key: None };
        self.admit(submitter, submission, Some(Retried { id, owner: old.owner })).await
    }

    async fn admit(
        &self,
        submitter: &Submitter,
        submission: Submission,
        retried: Option<Retried>,
    ) -> Result<Accepted, RunError> {
        let Submission { request, body, idempotency_key } = submission;
        let priority = submitter.priority(request.priority)?;
        let language = request.language.as_deref().map(|name| self.language(name)).transpose()?;
        let language_id = language.as_ref().map(|language| language.id.clone());
        let wanted_environment = request.execution_environment_id;
        if let Some(id) = wanted_environment {
            submitter.check_environment(id)?;
        }
        request.check_times(self.settings())?;
        if let Some(key) = &idempotency_key {
            job::check_label("Idempotency-Key", key)?;
        }
        let callback = request.callback_url.as_deref().map(|url| self.0.webhooks.allowed(url)).transpose()?;
        let key = request.key.clone();
        let not_before = request.not_before;
        let catalogue = self.0.catalogue.clone();
        let (idempotency, metadata, job) = offload_if_large(request.effort(body.len()), move || {
            let metadata = request.metadata.as_ref().map(|object| serde_json::to_string(object).expect("it was JSON"));
            let idempotency = idempotency_key.map(|key| Idempotency { key, fingerprint: request.fingerprint() });
            request.into_job(language.as_deref(), &catalogue).map(|job| (idempotency, metadata, job))
        })
        .await?;
        job.check_limits(self.settings())?;

        // A repeat is answered even if the queue has filled or the environment has gone since.
        let owner = retried.as_ref().map_or(&submitter.name, |retried| &retried.owner).clone();
        let ledger = self.ledger().await?;
        if let Some(idempotency) = idempotency.clone()
            && let Some(earlier) = ledger.store.find_earlier(owner.clone(), idempotency).await?
        {
            return self.repeated(earlier).await;
        }
        let environment = self.choose_environment(submitter, wanted_environment, language_id.as_deref()).await?;
        job.check_fits(&environment.spec, self.0.pool.limits(&environment.spec).disk_bytes)?;

        let job = offload_if_large(body.len(), move || stored::encode_job(&job)).await;
        let (id, queued_at) = (Uuid::now_v7(), now());
        let run = NewRun {
            id,
            owner: owner.clone(),
            environment: environment.spec.id,
            priority,
            key,
            idempotency,
            metadata,
            callback,
            queued_at,
            // The time is rounded up, so that the run never starts a moment early.
            due: not_before.map_or(queued_at, |time| queued_at.max((time.as_microsecond() + 999) / 1000)),
            retry_of: retried.map(|retried| retried.id),
            trace: current_trace(),
            request: body.slice_ref(crate::text::strip_bom(&body)),
            job: job.into(),
        };
        match detached(ledger.accept(run, submitter.max_queued_runs)).await {
            Ok(()) => Ok(Accepted { id, status: RunStatus::Queued }),
            Err(Refusal::Repeated(earlier)) => self.repeated(earlier).await,
            Err(Refusal::Store(error)) => Err(error.into()),
            Err(Refusal::Full(full)) => Err(RunError::QueueFull(match full {
                Full::Runs => format!("the queue is full: its limit in runs is {}", self.settings().queue_length),
                Full::Bytes => format!("the queue is full: its limit in bytes is {}", self.settings().queue_size),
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
