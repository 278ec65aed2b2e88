//! Verifies a package inside the server.

use std::{
    cell::{Cell, RefCell},
    collections::HashSet,
    fs::File,
};

use bytes::Bytes;
use futures_util::Stream;
use uuid::Uuid;

use super::{
    trial::{Grading, Trial, temporary_id},
    verify::{Verification, verify},
};
use crate::{
    problems::{Changes, PackageOptions, ProblemDetails, ProblemError, package::Solutions},
    runs::{LanguageList, Run, RunError, RunRequest, Runs, Submission, Submitter},
};

/// A package that is stored under a temporary id. Dropping it deletes the problem, and cancels its unfinished runs.
pub struct PackageTrial {
    runs: Runs,
    submitter: Submitter,
    id: String,
    ended_runs: Cell<u32>,
    unfinished_runs: RefCell<HashSet<Uuid>>,
}

impl PackageTrial {
    /// Imports a package, and gives its zip for `verify`. The caller holds the stream to `package_limit`.
    pub async fn store<E: From<ProblemError> + From<RunError>>(
        runs: &Runs,
        submitter: Submitter,
        zip: impl Stream<Item = Result<Bytes, E>>,
        options: PackageOptions,
    ) -> Result<(Self, File), E> {
        let environments = runs.environments_of(&submitter).await.map_err(RunError::from)?;
        let trial = Self {
            runs: runs.clone(),
            submitter,
            id: temporary_id(),
            ended_runs: Cell::new(0),
            unfinished_runs: RefCell::default(),
        };
        let (problems, requester) = (runs.problems().await?, trial.submitter.requester());
        let options = PackageOptions { shared_with: None, ..options };
        let stored = problems.put_package(&requester, &trial.id, zip, options, &environments).await?;
        Ok((trial, stored.zip))
    }

    /// The runs that `verify` has had graded so far.
    pub fn ended_runs(&self) -> u32 {
        self.ended_runs.get()
    }

    /// Grades the package's solutions. A token's packages take turns, which bounds the memory of their solutions.
    pub async fn verify(&self, zip: File) -> anyhow::Result<Verification> {
        let problems = self.runs.problems().await?;
        let _turn = problems.turn(format!("verification by {}", self.submitter.name)).await;
        let Solutions { list, timing } = problems.read_solutions(zip).await?;
        verify(&Trial::open(self, self.runs.catalogue(), &self.id).await?, &list, Some(timing)).await
    }
}

impl Drop for PackageTrial {
    fn drop(&mut self) {
        let (runs, requester, id) = (self.runs.clone(), self.submitter.requester(), self.id.clone());
        let unfinished_runs = self.unfinished_runs.take();
        tokio::spawn(async move {
            for run in unfinished_runs {
                // One that cannot be cancelled ends within its limits.
                _ = runs.delete(run, None, false).await;
            }
            match runs.0.problems.delete(&requester, &id).await {
                Ok(()) | Err(ProblemError::Unknown(_)) => {}
                Err(error) => tracing::warn!(problem = id, %error, "cannot delete a temporary problem"),
            }
        });
    }
}

impl Grading for PackageTrial {
    async fn problem(&self, id: &str) -> anyhow::Result<ProblemDetails> {
        let environments = self.runs.environments_of(&self.submitter).await?;
        Ok(self.runs.problems().await?.details(&self.submitter.requester(), id, &environments).await?)
    }

    async fn languages(&self) -> anyhow::Result<LanguageList> {
        Ok(self.runs.languages(&self.submitter).await?)
    }

    async fn change(&self, id: &str, changes: Changes) -> anyhow::Result<()> {
        Ok(self.runs.problems().await?.change(&self.submitter.requester(), id, changes).await?)
    }

    async fn grade(&self, request: RunRequest) -> anyhow::Result<Run> {
        let body = serde_json::to_vec(&request)?.into();
        let id = self.runs.submit(&self.submitter, Submission { request, body, idempotency_key: None }).await?.id;
        self.unfinished_runs.borrow_mut().insert(id);
        loop {
            let (summary, outcome) = self.runs.read(id, None, Some(self.runs.wait_timeout())).await?;
            if summary.status.has_ended() {
                self.unfinished_runs.borrow_mut().remove(&id);
                self.ended_runs.update(|count| count + 1);
                return Ok(Run { summary, report: outcome.map(Into::into).unwrap_or_default() });
            }
            // A closed ledger grades nothing more, and `read` no longer waits.
            anyhow::ensure!(!self.runs.ledger().await?.closed.is_cancelled(), "this server has stopped grading");
        }
    }
}
