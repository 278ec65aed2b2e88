//! Where stored problems meet the queue: regrading, and telling which versions are still needed.

use bytes::Bytes;
use uuid::Uuid;

use super::{
    admission::{Retried, Submission},
    error::RunError,
    retry::{RetriedRuns, read_request},
    service::Runs,
    submitter::Submitter,
};
use crate::{
    model::{
        problem::ProblemRef,
        run::{RunStatus, RunSummary},
    },
    problems::{ProblemError, Problems},
    store::{Stores, runs::Filter},
};

impl Runs {
    /// The stored problems. Like runs, they are served only by the active server.
    pub async fn problems(&self) -> Result<&Problems, RunError> {
        self.ledger().await?;
        Ok(&self.0.problems)
    }

    /// Grades the latest run of each submission again, in the order of arrival. With `only_outdated`, those of the
    /// newest version are left alone. It goes on if its future is dropped.
    pub async fn regrade(&self, submitter: &Submitter, id: &str, only_outdated: bool) -> Result<RetriedRuns, RunError> {
        let problem = self.problems().await?.get(&submitter.requester(), id).await?;
        problem.require_owner(&submitter.requester())?;
        let (runs, problem) = (self.clone(), problem.reference());
        let max_queued_runs = submitter.max_queued_runs;
        let regrade = tokio::spawn(async move {
            let _one_at_a_time = runs.0.problems.turn(format!("regrade of {}", problem.id)).await;
            let mut all = RetriedRuns::default();
            for id in runs.to_regrade(&problem, only_outdated).await? {
                match runs.regrade_run(id, max_queued_runs).await {
                    Ok(()) => all.retried += 1,
                    Err(error) => all.refuse(id, &error),
                }
            }
            Ok(all)
        });
        regrade.await.expect("a regrade does not panic")
    }

    /// The runs to grade again, the oldest first. A cancelled one was withdrawn, and so is not among them.
    async fn to_regrade(&self, problem: &ProblemRef, only_outdated: bool) -> Result<Vec<Uuid>, RunError> {
        let is_wanted = |run: &RunSummary| {
            let is_newest = run.problem_version.as_ref() == Some(&problem.version);
            let is_settled = is_newest && (!run.status.has_ended() || only_outdated && run.status == RunStatus::Done);
            // Another token may have had a problem with this id before.
            run.problem_owner.as_ref() == Some(&problem.owner) && run.status != RunStatus::Cancelled && !is_settled
        };
        let filter = Filter { problem: Some(problem.id.clone()), not_retried: true, ..Filter::default() };
        self.ids_of(filter, is_wanted).await
    }

    /// Queues a run's request again for its own token, and cancels the run if it is unfinished.
    async fn regrade_run(&self, id: Uuid, max_queued_runs: Option<u32>) -> Result<(), RunError> {
        let RunSummary { owner, stored_bytes, .. } = self.summary(id, None).await?;
        let _room = self.spool().reserve(&owner, stored_bytes).await?;
        let (old, body) = self.request(id, None).await?;
        let body = Bytes::from(body);
        let mut request = read_request(&body).await?;
        request.priority = Some(old.priority);
        let retried = Retried { id, owner: old.owner, environment: old.execution_environment_id };
        let submission = Submission { request, body, idempotency_key: None };
        // The submission has passed its token's other caps once, and stays valid if the sharing has ended since.
        let submitter =
            Submitter { name: owner, is_admin: true, max_priority: None, max_queued_runs, environments: None };
        self.admit(&submitter, submission, Some(retried)).await?;
        self.delete(id, None, false).await
    }

    /// Frees the data of replaced and deleted problems whenever this server is the active one.
    pub(super) async fn free_problem_data(self, stores: Stores) {
        let in_use = || async {
            let versions = async { Ok::<_, RunError>(self.ledger().await?.store.problem_versions_in_use().await?) };
            versions.await.map_err(|error| match error {
                RunError::Store(error) if error.is_outage() => ProblemError::Outage(error),
                other => ProblemError::Failed(other.to_string()),
            })
        };
        loop {
            let lost = stores.leading().await;
            self.0.pool.active().await;
            lost.run_until_cancelled(self.0.problems.sweep_for_ever(&in_use)).await;
        }
    }
}
