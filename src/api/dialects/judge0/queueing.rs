//! Puts submissions into the queue.

use actix_web::{rt, web};
use futures_util::future::join_all;
use serde_json::Value;
use tracing::Instrument;
use uuid::Uuid;

use super::submission::{Context, Problems, Submission};
use crate::{
    api::{ApiError, State, body::Buffered, dialects::access::Client},
    runs::{JobSubmission, RunError, Submitter, offload_if_large},
};

/// Queues the valid ones of `items`, and gives each one's token or its problems. On an error, none stays queued.
pub async fn queue(
    client: &Client,
    state: &web::Data<State>,
    is_base64: bool,
    items: Vec<Value>,
    body: Buffered,
) -> Result<Vec<Result<Uuid, Problems>>, ApiError> {
    let submitter = client.submitter();
    let languages = state.runs.installed_languages(&submitter).await?;
    let shared = state.clone();
    let submissions = offload_if_large(body.bytes.len(), move || {
        let allowed_callback = &|url: &str| shared.runs.allowed_callback(url);
        let context = Context { languages: &languages, settings: &shared.settings, allowed_callback, is_base64 };
        items.iter().map(|item| Submission::read(item, &context)).collect::<Vec<_>>()
    });
    let submissions = submissions.await;

    // Archives and repetitions make jobs larger than their request, so they are held to its limits again.
    let bytes = submissions.iter().flatten().map(Submission::job_bytes).sum::<u64>() as usize;
    let limit = state.runs.request_limit();
    if bytes > limit.as_usize() {
        return Err(ApiError::too_large("unpacked and repeated, the submissions have more bytes", limit));
    }
    let reservation =
        state.body_budget.reserve_beside(&client.name, &body, bytes.saturating_sub(body.bytes.len())).await?;
    let shared = state.clone();
    let jobs = offload_if_large(bytes, move || {
        submissions.into_iter().map(|submission| submission?.into_job(&shared.settings)).collect::<Vec<_>>()
    });

    let (jobs, state) = (jobs.await, state.clone());
    // A client that hangs up drops this future, which must not stop a batch halfway.
    let queueing = async move {
        let _memory = (body, reservation);
        submit_all(&state, &submitter, jobs).await
    };
    let queued = rt::spawn(queueing.in_current_span()).await.map_err(|error| ApiError::internal(error.to_string()))?;
    queued.map_err(|error| match error {
        RunError::QueueFull(_) => ApiError::unavailable("queue is full"),
        other => other.into(),
    })
}

/// Queues the jobs, and takes them all back if one fails for another cause than its own fields.
async fn submit_all(
    state: &State,
    submitter: &Submitter,
    jobs: Vec<Result<JobSubmission, Problems>>,
) -> Result<Vec<Result<Uuid, Problems>>, RunError> {
    let submit = async |job| match job {
        Ok(job) => match state.runs.submit_job(submitter, job).await {
            Err(RunError::Invalid(field)) => Ok(Err(Problems::from(field))),
            accepted => accepted.map(|accepted| Ok(accepted.id)),
        },
        Err(problems) => Ok(Err(problems)),
    };
    let results: Vec<Result<Result<Uuid, Problems>, RunError>> = join_all(jobs.into_iter().map(submit)).await;
    if results.iter().any(Result::is_err) {
        for id in results.iter().flatten().flatten() {
            // The first call cancels the run, and the second erases it.
            for _ in 0..2 {
                let _ = state.runs.delete(*id, None, true).await;
            }
        }
    }
    results.into_iter().collect()
}
