//! Accepts a run: checks it, drops a duplicate, and answers once it is on disk.

use std::collections::HashMap;

use bytes::Bytes;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use sha2::{Digest, Sha256};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use uuid::Uuid;

use super::{
    RunError, RunRequest, Runs,
    broker::{Full, Key, Ticket},
    detached,
    ledger::{Refusal, now},
    plan::{self, Plan},
    room::Room,
    store::rows::{self, Earlier, Idempotency, NewRun, Trace},
};
use crate::{model::InvalidField, pool::PoolError};

/// Work on a body up to this size is not worth a trip to another thread.
const SMALL: usize = 256 << 10;

pub struct Submission {
    pub request: RunRequest,
    /// The JSON that `request` was read from.
    pub body: Bytes,
    pub owner: String,
    /// The request's, or else the default that the token may use.
    pub priority: u8,
    /// The most unfinished runs that the token may have.
    pub owner_cap: Option<u32>,
    pub idempotency_key: Option<String>,
    pub retry_of: Option<Uuid>,
}

/// Keeps work on `bytes` of data from stalling the tasks that share this thread.
pub async fn heavy<T: Send + 'static>(bytes: usize, work: impl FnOnce() -> T + Send + 'static) -> T {
    if bytes <= SMALL { work() } else { tokio::task::spawn_blocking(work).await.expect("the work does not panic") }
}

impl Runs {
    /// The run's id, and whether it is new and not the first one with this `Idempotency-Key`.
    pub async fn submit(&self, submission: Submission) -> Result<(Uuid, bool), RunError> {
        let Submission { request, body, owner, priority, owner_cap, idempotency_key, retry_of } = submission;
        let body = body.slice_ref(crate::text::strip_bom(&body));
        plan::check_limits(&request, self.settings())?;
        idempotency_key.iter().try_for_each(|key| plan::label("Idempotency-Key", key))?;
        let callback = request.callback_url.as_deref().map(|url| self.0.webhooks.allowed(url)).transpose()?;
        let (environment, key, not_before) =
            (request.execution_environment_id, request.key.clone(), request.not_before);
        let (idempotency, metadata, file_bytes) = heavy(plan::effort(&request, body.len()), move || {
            let metadata =
                request.metadata.as_ref().map(|metadata| serde_json::to_string(metadata).expect("it was JSON"));
            plan::check_metadata_bytes(metadata.as_ref().map_or(0, String::len))?;
            let idempotency = idempotency_key.map(|key| Idempotency { key, fingerprint: fingerprint(&request) });
            Plan::new(request).map(|plan| (idempotency, metadata, plan.file_bytes()))
        })
        .await?;

        // A repeat is answered even if the queue has filled or the environment has gone since.
        let ledger = self.ledger().await?;
        if let Some(idempotency) = idempotency.clone() {
            let owner = owner.clone();
            if let Some(earlier) = ledger.store.read(move |db| rows::earlier(db, &owner, &idempotency)).await? {
                return repeated(earlier);
            }
        }
        let spec = match self.0.pool.environment(environment, false).await {
            Err(PoolError::UnknownEnvironment) => return Err(RunError::UnknownEnvironment(environment)),
            found => found?,
        };
        if let Some(most) = Room::of(&spec, &self.0.settings).disk_bytes.filter(|most| file_bytes > *most) {
            let problem =
                format!("have {file_bytes} bytes, and a runner's disk holds {most} (the environment's diskLimit)");
            return Err(InvalidField::new("files", problem).into());
        }

        let (id, queued_at) = (Uuid::now_v7(), now());
        let ticket = Ticket {
            id,
            key: key.as_deref().map(|key| Key::new(&owner, key)),
            owner: owner.as_str().into(),
            environment,
            priority,
            size: body.len() as u64,
            // Rounded up, so that it never starts a moment early.
            due: not_before.map_or(queued_at, |time| queued_at.max((time.as_microsecond() + 999) / 1000)),
            attempts: 0,
        };
        let run = NewRun { ticket, key, idempotency, metadata, callback, queued_at, retry_of, trace: trace(), body };
        match detached(ledger.accept(run, owner_cap)).await {
            Ok(()) => Ok((id, true)),
            Err(Refusal::Repeated(earlier)) => repeated(earlier),
            Err(Refusal::Store(error)) => Err(error.into()),
            Err(Refusal::Full(full)) => Err(RunError::QueueFull(match full {
                Full::Runs => format!("the queue is full: its limit in runs is {}", self.settings().queue_length),
                Full::Bytes => format!("the queue is full: its limit in bytes is {}", self.settings().queue_size),
                Full::Owner(cap) => format!("the token {owner} has {cap} unfinished runs (its cap maxQueuedRuns)"),
            })),
        }
    }
}

/// Equal for bodies that differ only in spacing and in the order of fields.
fn fingerprint(request: &RunRequest) -> [u8; 32] {
    let mut json = serde_json::to_value(request).expect("a request is valid JSON");
    json.sort_all_objects();
    Sha256::digest(json.to_string()).into()
}

fn repeated(earlier: Earlier) -> Result<(Uuid, bool), RunError> {
    if earlier.same_request {
        return Ok((earlier.id, false));
    }
    Err(RunError::Conflict(format!("Idempotency-Key: run {} was submitted with it and another body", earlier.id)))
}

fn trace() -> Trace {
    let mut headers = HashMap::new();
    TraceContextPropagator::new().inject_context(&tracing::Span::current().context(), &mut headers);
    Trace {
        parent: headers.remove("traceparent"),
        state: headers.remove("tracestate").filter(|state| !state.is_empty()),
    }
}
