//! Queues runs that have ended again, as new runs.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use super::{
    admission::{Accepted, JobSubmission, Retried, Submission},
    error::RunError,
    native::RunRequest,
    offload::offload_if_large,
    service::{Runs, Scope, find_own},
    stored,
    submitter::Submitter,
};
use crate::{
    model::{
        EnvironmentId,
        run::{RunStatus, RunSummary},
    },
    store::runs::Filter,
};

const PAGE_SIZE: u32 = 200;
const MAX_LISTED_REFUSALS: usize = 100;

/// What came of retrying many runs. Each old run names its new one in `retriedAs`.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct RetriedRuns {
    /// The number of new runs.
    pub retried: u64,
    /// The number of runs that could not be queued again, and stay as they are.
    pub refused: u64,
    /// The first 100 of those.
    pub refusals: Vec<RetryRefusal>,
}

/// Why a run was not queued again.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct RetryRefusal {
    pub id: String,
    pub message: String,
}

impl RetriedRuns {
    pub(super) fn refuse(&mut self, id: Uuid, error: &RunError) {
        self.refused += 1;
        if self.refusals.len() < MAX_LISTED_REFUSALS {
            self.refusals.push(RetryRefusal { id: id.to_string(), message: error.to_string() });
        }
    }
}

/// Parses the stored body of a native run.
pub(super) async fn read_request(body: &Bytes) -> Result<RunRequest, RunError> {
    let json = body.clone();
    offload_if_large(body.len(), move || serde_json::from_slice(&json))
        .await
        .map_err(|_| RunError::Unreadable("request"))
}

impl Runs {
    /// Queues the request of a run that has ended as a new run, with the same owner and priority.
    pub async fn retry(&self, submitter: &Submitter, id: Uuid, scope: Scope<'_>) -> Result<Accepted, RunError> {
        let ledger = self.ledger().await?;
        let (seq, old) = find_own(&ledger, id, scope).await?;
        if !old.status.has_ended() {
            let status = old.status.as_str();
            return Err(RunError::Conflict(format!("the run is {status}: wait for its end, or cancel it")));
        }
        let _room = self.spool().reserve(&old.owner, old.stored_bytes).await?;
        let body = Bytes::from(ledger.store.request(seq).await?.ok_or(RunError::RequestDropped)?);
        let retried = Some(Retried { id, owner: old.owner, environment: old.execution_environment_id });
        let Some(dialect) = old.dialect else {
            let mut request = read_request(&body).await?;
            request.priority = Some(old.priority);
            return self.admit(submitter, Submission { request, body, idempotency_key: None }, retried).await;
        };

        if old.status == RunStatus::Done {
            let api = dialect.as_str();
            return Err(RunError::Conflict(format!("the run is done, and came through {api}: submit it there again")));
        }
        let job = ledger.store.kept_job(seq).await?.ok_or(RunError::RequestDropped)?;
        let job = offload_if_large(job.len(), move || stored::decode_job(&job)).await;
        let submission = JobSubmission {
            id: Uuid::new_v4(),
            dialect,
            job: job.map_err(|_| RunError::Unreadable("job"))?,
            environment: self.choose_environment(submitter, Some(old.execution_environment_id), None).await?,
            request: body,
            metadata: old.metadata.map(|object| serde_json::to_string(&object).expect("it was JSON")),
            // The receiver would not know the new run's id.
            callback: None,
        };
        self.admit_job(submitter, submission, retried).await
    }

    /// Retries every failed run, or those of one environment, in their order of arrival. It goes on if its future is
    /// dropped.
    pub async fn retry_failed(
        &self,
        submitter: Submitter,
        environment: Option<EnvironmentId>,
    ) -> Result<RetriedRuns, RunError> {
        let runs = self.clone();
        let retry_all = tokio::spawn(async move {
            let _one_at_a_time = runs.0.retrying.lock().await;
            let mut all = RetriedRuns::default();
            let failed = Filter { status: Some(RunStatus::Failed), environment, ..Filter::default() };
            for id in runs.ids_of(failed, |_| true).await? {
                match runs.retry(&submitter, id, None).await {
                    Ok(_) => all.retried += 1,
                    Err(RunError::Store(error)) if error.is_outage() && all.retried == 0 => return Err(error.into()),
                    Err(error) => all.refuse(id, &error),
                }
            }
            Ok(all)
        });
        retry_all.await.expect("a retry does not panic")
    }

    /// The runs that match `filter` and that are wanted, the oldest first.
    pub(super) async fn ids_of(
        &self,
        filter: Filter,
        is_wanted: impl Fn(&RunSummary) -> bool,
    ) -> Result<Vec<Uuid>, RunError> {
        let store = self.ledger().await?.store.clone();
        let mut filter = Filter { limit: PAGE_SIZE, ..filter };
        let mut ids = Vec::new();
        loop {
            let page = store.list(filter.clone(), Vec::new()).await?;
            let Some((last, _)) = page.last() else { break };
            filter.before = Some(*last);
            ids.extend(
                page.iter().filter(|(_, run)| is_wanted(run)).filter_map(|(_, run)| Uuid::try_parse(&run.id).ok()),
            );
        }
        ids.reverse();
        Ok(ids)
    }
}
