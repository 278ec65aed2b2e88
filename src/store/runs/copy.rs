//! A run with all that is stored of it, in a form that fits both stores.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::records::NewRun;
use crate::{
    model::run::{CallbackStatus, Millis, RunStatus, Seq},
    store::binary::Binary,
};

/// The fields are the columns of the same names. Backups hold this form, so a new field needs a default.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct RunCopy {
    pub seq: Seq,
    pub id: Uuid,
    pub owner: String,
    pub environment: i64,
    pub environment_uid: Option<Uuid>,
    pub priority: i64,
    pub key: Option<String>,
    pub idempotency_key: Option<String>,
    pub fingerprint: Option<Binary>,
    pub status: String,
    pub verdict: Option<String>,
    pub score: Option<f64>,
    pub max_score: Option<f64>,
    pub attempts: i64,
    pub error: Option<String>,
    pub size: i64,
    pub trimmed: bool,
    pub due: Millis,
    pub queued_at: Millis,
    pub started_at: Option<Millis>,
    pub finished_at: Option<Millis>,
    pub retried_as: Option<Uuid>,
    pub retry_of: Option<Uuid>,
    pub metadata: Option<String>,
    pub dialect: Option<String>,
    pub problem: Option<String>,
    pub problem_version: Option<String>,
    pub problem_owner: Option<String>,
    pub traceparent: Option<String>,
    pub tracestate: Option<String>,
    pub request: Option<Binary>,
    pub job: Option<Binary>,
    pub progress: Option<Binary>,
    pub outcome: Option<Binary>,
    pub callback: Option<CallbackCopy>,
}

/// A run's webhook.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallbackCopy {
    pub origin: String,
    pub url: String,
    pub status: String,
    pub attempts: i64,
    pub error: Option<String>,
    pub due: Option<Millis>,
}

/// What both stores select for a copy, before their own columns of the outcome, and from where.
pub(super) const COLUMNS: &str = "runs.*, traceparent, tracestate,
    requests.body AS request, jobs.body AS job, progress.body AS progress, outcomes.body AS outcome,
    origin, url, callbacks.status AS callback_status, callbacks.attempts AS callback_attempts,
    callbacks.error AS callback_error, callbacks.due AS callback_due";
pub(super) const TABLES: &str = "runs LEFT JOIN requests USING (seq) LEFT JOIN jobs USING (seq)
    LEFT JOIN progress USING (seq) LEFT JOIN outcomes USING (seq) LEFT JOIN callbacks USING (seq)";

impl RunCopy {
    /// A run that has just been admitted.
    pub(super) fn queued(seq: Seq, run: NewRun) -> Self {
        let callback = run.callback.as_ref().map(|url| CallbackCopy {
            origin: url.origin().ascii_serialization(),
            url: url.to_string(),
            status: CallbackStatus::Pending.as_str().into(),
            attempts: 0,
            error: None,
            due: None,
        });
        Self {
            seq,
            size: run.size() as i64,
            id: run.id,
            owner: run.owner,
            environment: run.environment.0.into(),
            environment_uid: run.environment_uid,
            priority: run.priority.into(),
            key: run.key,
            fingerprint: run.idempotency.as_ref().map(|idempotency| idempotency.fingerprint.to_vec().into()),
            idempotency_key: run.idempotency.map(|idempotency| idempotency.key),
            status: RunStatus::Queued.as_str().into(),
            due: run.due,
            queued_at: run.queued_at,
            retry_of: run.retry_of,
            metadata: run.metadata,
            dialect: run.dialect.map(|dialect| dialect.as_str().into()),
            problem: run.problem.as_ref().map(|problem| problem.id.clone()),
            problem_version: run.problem.as_ref().map(|problem| problem.version.clone()),
            problem_owner: run.problem.map(|problem| problem.owner),
            traceparent: run.trace.parent,
            tracestate: run.trace.state,
            request: Some(Binary(run.request)),
            job: Some(Binary(run.job)),
            callback,
            ..Self::default()
        }
    }

    /// The size of its bodies.
    pub fn bytes(&self) -> usize {
        [&self.request, &self.job, &self.progress, &self.outcome].into_iter().flatten().map(|body| body.0.len()).sum()
    }
}
