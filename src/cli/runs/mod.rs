//! `tidepool runs`.

pub(super) mod cases;
pub(super) mod language;
mod problem;
mod result;
mod show;
pub(super) mod sources;
mod submit;

use std::process::ExitCode;

use anyhow::ensure;
use reqwest::Method;
use serde_json::{Value, json};
use uuid::Uuid;

use self::result::{ended, print_accepted, report};
pub(super) use self::{problem::problem_path, result::NOT_OK, submit::finite};
use super::{client::Client, output};
use crate::runs::{RetriedRuns, RunPage, RunStatus, RunSummary, Verdict};

const MAX_PAGE_SIZE: usize = 1000;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Grade source files against a problem or a folder of cases; exits with 4 unless the verdict is ok
    Submit(Box<submit::Submit>),
    /// Print a run's verdicts
    Show {
        id: Uuid,
        /// Wait for its end, and exit as `submit` does
        #[arg(long)]
        wait: bool,
        /// Show hidden cases too, as the problem's owner may
        #[arg(long, conflicts_with = "wait")]
        reveal: bool,
    },
    /// List runs, the newest first
    List {
        /// queued, running, done, failed or cancelled
        #[arg(long)]
        status: Option<RunStatus>,
        /// Only those with this key
        #[arg(long)]
        key: Option<String>,
        /// Only those with this verdict
        #[arg(long)]
        verdict: Option<Verdict>,
        /// Only those of this problem
        #[arg(long, value_name = "ID")]
        problem: Option<String>,
        /// Only those of this environment
        #[arg(short, long)]
        env: Option<String>,
        /// Only those whose id, key or metadata has this text
        #[arg(long, value_name = "TEXT")]
        search: Option<String>,
        /// The most runs to print
        #[arg(long, default_value_t = 100)]
        limit: usize,
    },
    /// Cancel runs that are queued or running
    Cancel {
        #[arg(required = true)]
        ids: Vec<Uuid>,
    },
    /// Grade the request of a run that has ended again, as a new run
    Retry {
        #[arg(required_unless_present = "failed")]
        id: Option<Uuid>,
        /// Queue every failed run again, and do not wait; for admins
        #[arg(long, conflicts_with = "id")]
        failed: bool,
        /// Print the new run's id, and do not wait
        #[arg(long)]
        no_wait: bool,
    },
}

pub async fn run(command: Command, json: bool) -> anyhow::Result<ExitCode> {
    let client = Client::connect()?;
    match command {
        Command::Submit(submit) => return submit.run(&client, json).await,
        Command::Show { id, wait: true, .. } => return report(&ended(&client, &id.to_string()).await?, json),
        Command::Show { id, reveal, .. } => {
            _ = report(&client.get(&format!("/runs/{id}?reveal={reveal}")).await?, json)?
        }
        Command::List { status, key, verdict, problem, env, search, limit } => {
            let filters = [
                ("status", status.map(RunStatus::as_str)),
                ("key", key.as_deref()),
                ("verdict", verdict.map(Verdict::as_str)),
                ("problem", problem.as_deref()),
                ("executionEnvironmentId", env.as_deref()),
                ("search", search.as_deref()),
            ];
            let runs = list(&client, &filters, limit).await?;
            if json { output::json(&runs) } else { show::list(&runs) }
        }
        Command::Cancel { ids } => cancel(&client, &ids, json).await?,
        Command::Retry { id: None, .. } => retry_failed(&client, json).await?,
        Command::Retry { id: Some(id), no_wait, .. } => {
            let accepted: Value = Client::fetch(client.request(Method::POST, &format!("/runs/{id}/retry"))).await?;
            if !no_wait {
                return report(&ended(&client, &output::cell(&accepted["id"])).await?, json);
            }
            print_accepted(&accepted, json);
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Reads at most `limit` runs that match the query parameters `filters`, the newest first.
pub(super) async fn list(
    client: &Client,
    filters: &[(&str, Option<&str>)],
    limit: usize,
) -> anyhow::Result<Vec<RunSummary>> {
    let (mut runs, mut cursor) = (Vec::new(), Some(String::new()));
    while let Some(from) = cursor.filter(|_| runs.len() < limit) {
        let size = MAX_PAGE_SIZE.min(limit - runs.len()).to_string();
        let request = client.request(Method::GET, "/runs").query(filters).query(&[("limit", size), ("cursor", from)]);
        let page: RunPage = Client::fetch(request).await?;
        runs.extend(page.runs);
        cursor = page.next_cursor;
    }
    Ok(runs)
}

async fn retry_failed(client: &Client, json: bool) -> anyhow::Result<()> {
    let runs: RetriedRuns = Client::fetch(client.request(Method::POST, "/queue/retry")).await?;
    if json {
        output::json(&runs);
    } else {
        output::line(format_args!("retried {}", runs.retried));
    }
    for refusal in &runs.refusals {
        output::error(&anyhow::anyhow!("cannot retry run {}: {}", refusal.id, refusal.message));
    }
    ensure!(runs.refused == 0, "runs that stay failed: {}", runs.refused);
    Ok(())
}

async fn cancel(client: &Client, ids: &[Uuid], json: bool) -> anyhow::Result<()> {
    let (mut cancelled, mut problems) = (Vec::new(), Vec::new());
    for id in ids {
        let cancel = async {
            Client::send(client.request(Method::DELETE, &format!("/runs/{id}?erase=false"))).await?;
            let run: RunSummary = client.get(&format!("/runs/{id}")).await?;
            ensure!(run.status == RunStatus::Cancelled, "it is already {}", run.status.as_str());
            Ok(())
        };
        match cancel.await {
            Ok(()) => cancelled.push(json!({"id": id})),
            Err(error) => problems.push(error.context(format!("cannot cancel run {id}"))),
        }
    }
    output::done(json, cancelled, "id", "cancelled");
    let last = problems.pop();
    problems.iter().for_each(output::error);
    last.map_or(Ok(()), Err)
}
