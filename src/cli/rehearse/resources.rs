//! Makes a rehearsal's leases and graded runs, and removes them all at its end.

use std::{collections::HashSet, sync::Arc, time::Duration};

use anyhow::Context;
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use parking_lot::Mutex;
use reqwest::{Method, StatusCode};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use uuid::Uuid;

use super::plan::Plan;
use crate::{
    backoff::Backoff,
    cli::client::{Client, StatusError},
    model::RunnerId,
};

/// How long requests that are under way at the end may still take. A claim that is hung up on is withdrawn.
const ANSWER_GRACE: Duration = Duration::from_secs(2);
/// Cleaning up is given up once the server has done none of it for this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(15);
const RETRIES: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
const DELETES_AT_ONCE: usize = 8;

/// One of this rehearsal's runs, as a listing shows it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListedRun {
    id: Uuid,
    #[serde(default)]
    metadata: Value,
    started_at: Option<Timestamp>,
    finished_at: Option<Timestamp>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    runs: Vec<ListedRun>,
    next_cursor: Option<String>,
}

pub struct Resources {
    client: Client,
    plan: Arc<Plan>,
    leases: Mutex<HashSet<RunnerId>>,
    /// The requests that make something. They outlive their learner, so that what they make is known.
    requests: TaskTracker,
    hang_up: CancellationToken,
}

impl Resources {
    pub fn new(client: Client, plan: Arc<Plan>) -> Self {
        Self { client, plan, leases: Mutex::default(), requests: TaskTracker::new(), hang_up: CancellationToken::new() }
    }

    /// The inactivity timeout, which ends the leases if this process is killed. It covers a learner who only
    /// submits for as long as that can happen.
    fn lease_timeout(&self) -> u64 {
        let plan = &self.plan;
        let clicks = 100 / (100 - plan.graded_percent).max(1) + 1;
        let longest_pause = (plan.think * 2 + plan.answer_timeout()) * clicks;
        longest_pause.min(plan.duration + plan.answer_timeout()).as_secs()
    }

    pub async fn claim(self: &Arc<Self>) -> anyhow::Result<RunnerId> {
        let body = json!({
            "executionEnvironmentId": self.plan.environment.id,
            "inactivityTimeout": self.lease_timeout(),
            "metadata": {"rehearsal": self.plan.id},
        });
        let request = self.client.request(Method::POST, "/runners").json(&body);
        let this = self.clone();
        self.complete(async move {
            let runner = RunnerId::deserialize(&Client::fetch::<Value>(request).await?["runnerId"])?;
            this.leases.lock().insert(runner.clone());
            Ok(runner)
        })
        .await
    }

    /// Queues a graded run, and returns its id.
    pub async fn submit(&self, mut body: Value, misbehaves: bool) -> anyhow::Result<Uuid> {
        body["metadata"] = json!({"rehearsal": self.plan.id, "misbehaves": misbehaves});
        let request = self.client.request(Method::POST, "/runs").json(&body);
        self.complete(async move { Ok(Uuid::deserialize(&Client::fetch::<Value>(request).await?["id"])?) }).await
    }

    /// Carries `request` out even if the caller is dropped.
    async fn complete<T: Send + 'static>(
        &self,
        request: impl Future<Output = anyhow::Result<T>> + Send + 'static,
    ) -> anyhow::Result<T> {
        let task = self.requests.spawn(self.hang_up.clone().run_until_cancelled_owned(request));
        task.await?.context("the rehearsal is over")?
    }

    pub async fn release(&self, runner: &RunnerId) -> anyhow::Result<()> {
        self.delete_all([format!("/runners/{runner}")]).await?;
        self.leases.lock().remove(runner);
        Ok(())
    }

    /// The share of the time spent on this rehearsal's runs that went to those which misbehave.
    pub async fn misbehaving_grading_share(&self) -> anyhow::Result<f64> {
        let runs = self.runs().await?;
        // The latest time in the listing stands for now, since this machine's clock may differ from the server's.
        let now = runs.iter().filter_map(|run| run.finished_at.or(run.started_at)).max();
        let time = |run: &ListedRun| Some(run.finished_at.or(now)?.duration_since(run.started_at?).as_secs_f64());
        let all: f64 = runs.iter().filter_map(time).sum();
        let theirs: f64 = runs.iter().filter(|run| run.metadata["misbehaves"] == true).filter_map(time).sum();
        Ok(if theirs > 0.0 { theirs / all } else { 0.0 })
    }

    /// Ends every lease, and cancels and erases every run.
    pub async fn remove_all(&self) -> anyhow::Result<()> {
        self.requests.close();
        _ = timeout(ANSWER_GRACE, self.requests.wait()).await;
        self.hang_up.cancel();
        self.requests.wait().await;

        let known: Vec<_> = self.leases.lock().iter().map(|runner| format!("/runners/{runner}")).collect();
        self.delete_all(known).await?;
        if self.plan.is_admin {
            // A claim whose answer was lost has left a lease that only a listing shows.
            let listing: Value = self.read(&format!("/runners?search={}", self.plan.id)).await?;
            let runners = listing["runners"].as_array().into_iter().flatten();
            let leased = runners.filter(|runner| self.is_ours(&runner["metadata"]) && runner["state"] == "leased");
            let ids = leased.map(|runner| RunnerId::deserialize(&runner["id"])).collect::<Result<Vec<_>, _>>()?;
            self.delete_all(ids.iter().map(|id| format!("/runners/{id}"))).await?;
        }
        // The first delete of a run that has not ended cancels it, and a later one erases it.
        for round in 0..10 {
            let runs = self.runs().await?;
            if runs.is_empty() {
                return Ok(());
            }
            sleep(Duration::from_millis(100) * round).await;
            self.delete_all(runs.iter().map(|run| format!("/runs/{}", run.id))).await?;
        }
        anyhow::bail!("some runs stay although they were deleted")
    }

    /// Tells the user what to do if `remove_all` has failed.
    pub fn leftovers(&self) -> String {
        format!(
            "cannot finish cleaning up (leases end by themselves within {} s, and `tidepool runs list --search {}` \
             shows the runs)",
            self.lease_timeout(),
            self.plan.id
        )
    }

    /// Whether `metadata` has this rehearsal's mark. Nothing is deleted merely because a search found it.
    fn is_ours(&self, metadata: &Value) -> bool {
        metadata["rehearsal"] == self.plan.id.to_string()
    }

    async fn runs(&self) -> anyhow::Result<Vec<ListedRun>> {
        let mut runs = Vec::new();
        let mut query = String::new();
        loop {
            let page: Page = self.read(&format!("/runs?search={}&limit=100&{query}", self.plan.id)).await?;
            runs.extend(page.runs.into_iter().filter(|run| self.is_ours(&run.metadata)));
            let Some(cursor) = page.next_cursor else { return Ok(runs) };
            query = url::form_urlencoded::Serializer::new(String::new()).append_pair("cursor", &cursor).finish();
        }
    }

    /// Gets `path`, and waits out a rate limit or a restart.
    pub async fn read<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        let answer = timeout(STALL_TIMEOUT, self.send_until_answered(Method::GET, path)).await;
        Ok(answer.context("the server does not answer")??.json().await?)
    }

    async fn delete_all(&self, paths: impl IntoIterator<Item = String>) -> anyhow::Result<()> {
        let delete = |path: String| async move { self.send_until_answered(Method::DELETE, &path).await };
        let mut answers = stream::iter(paths).map(delete).buffer_unordered(DELETES_AT_ONCE);
        let mut outcome = Ok(());
        while let Some(answer) = timeout(STALL_TIMEOUT, answers.next()).await.context("the server does not answer")? {
            if let Err(error) = answer
                && ![StatusCode::GONE, StatusCode::NOT_FOUND].iter().any(|status| StatusError::is(&error, *status))
            {
                outcome = Err(error);
            }
        }
        outcome
    }

    /// Sends a request again and again, until it succeeds or is refused for good.
    async fn send_until_answered(&self, method: Method, path: &str) -> anyhow::Result<reqwest::Response> {
        let mut failures = 0;
        loop {
            let answer = Client::send(self.client.request(method.clone(), path)).await;
            let Err(error) = &answer else { return answer };
            let status = error.downcast_ref::<StatusError>().map(|error| error.status);
            if status.is_some_and(|status| status.is_client_error() && status != StatusCode::TOO_MANY_REQUESTS) {
                return answer;
            }
            failures += 1;
            sleep(RETRIES.delay(failures)).await;
        }
    }
}
