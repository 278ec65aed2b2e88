//! `tidepool env`

use std::{io::IsTerminal, path::PathBuf};

use anyhow::{Context, bail, ensure};
use futures_util::TryStreamExt;
use indicatif::{HumanBytes, ProgressBar};
use reqwest::{Method, RequestBuilder, Response, StatusCode, header};
use serde_json::{Value, json};
use tokio::io::AsyncBufReadExt;

use super::{
    apply::{self, Fields, Plan},
    client::{Client, StatusError},
    output,
};
use crate::model::EnvironmentId;

const PATH: &str = "/execution-environments";

#[derive(clap::Subcommand)]
pub enum Command {
    /// List environments with their pools
    List {
        /// Read them from the backend first
        #[arg(long)]
        fetch: bool,
    },
    /// Show one environment, and why its pool is not full
    Show { id: EnvironmentId },
    /// Create or update an environment, and pull its image again; what is left out keeps its value
    Put(Put),
    /// Make environments match a YAML or JSON file, showing what changes
    Apply(Apply),
    /// Delete an environment with all its runners
    Delete { id: EnvironmentId },
}

#[derive(clap::Args)]
pub struct Apply {
    file: PathBuf,
    /// Only show what would change
    #[arg(long)]
    dry_run: bool,
    /// Let leases run to their end instead of draining them
    #[arg(long)]
    keep_leases: bool,
    /// Do not ask before ending leases
    #[arg(long, short)]
    yes: bool,
}

#[derive(clap::Args)]
pub struct Put {
    id: EnvironmentId,
    /// `host`, a registry name, or an archive such as oci-archive:python.tar
    #[arg(long)]
    image: Option<String>,
    /// What people call it
    #[arg(long)]
    name: Option<String>,
    /// Runners to keep warm [new: 1]
    #[arg(long, value_name = "N")]
    pool_size: Option<u32>,
    /// The size up to which the pool grows with demand
    #[arg(long, value_name = "N")]
    max_pool_size: Option<u32>,
    /// A runner's share of CPU time [new: 20]
    #[arg(long, value_name = "MHZ")]
    cpu: Option<u32>,
    /// A runner's memory [new: 256]
    #[arg(long, value_name = "MB")]
    memory: Option<u32>,
    /// Whether runners reach the internet [new: false]
    #[arg(long, value_name = "true|false", num_args = 0..=1, default_missing_value = "true", hide_possible_values = true)]
    network: Option<bool>,
    /// Ports to expose
    #[arg(long, value_name = "PORT,PORT", value_delimiter = ',', num_args = 0..=1)]
    ports: Option<Vec<u16>>,
    /// Any other field, such as maxRunners=50; the value null clears it
    #[arg(long, value_name = "FIELD=VALUE")]
    set: Vec<String>,
    /// Let leases run to their end instead of draining them
    #[arg(long)]
    keep_leases: bool,
}

pub async fn run(command: Command, json: bool) -> anyhow::Result<()> {
    let client = Client::connect()?;
    match command {
        Command::List { fetch } => {
            let mut environments = list(&client, fetch).await?;
            if json {
                output::json(&json!({"executionEnvironments": environments}));
                return Ok(());
            }
            let pools: Value = client.get("/statistics/execution-environments").await.unwrap_or_default();
            for environment in &mut environments {
                environment["pool"] = pools[environment["id"].to_string()].clone();
            }
            let columns = [
                ("ID", "/id"),
                ("NAME", "/name"),
                ("IMAGE", "/image"),
                ("POOL", "/prewarmingPoolSize"),
                ("IDLE", "/pool/idleRunners"),
                ("LEASED", "/pool/usedRunners"),
                ("MEMORY MB", "/memoryLimit"),
                ("NETWORK", "/networkAccess"),
            ];
            output::list(&environments.into(), &columns);
        }
        Command::Show { id } => {
            let mut environment: serde_json::Map<_, _> = client.get(&format!("{PATH}/{id}")).await?;
            environment.extend(client.get::<serde_json::Map<_, _>>(&format!("{PATH}/{id}/status")).await?);
            output::show(&environment.into(), json);
        }
        Command::Put(flags) => {
            let (id, keep_leases) = (flags.id, flags.keep_leases);
            let plan = plan(&client, flags.fields()?).await?;
            let result = put(&client, &plan, keep_leases).await?;
            output::done(json, [json!({"id": id})], "id", result);
        }
        Command::Apply(flags) => flags.run(&client, json).await?,
        Command::Delete { id } => {
            let spinner = output::spinner("removing its runners");
            Client::send(client.request(Method::DELETE, &format!("{PATH}/{id}"))).await?;
            drop(spinner);
            output::done(json, [json!({"id": id})], "id", "deleted");
        }
    }
    Ok(())
}

impl Apply {
    async fn run(self, client: &Client, json: bool) -> anyhow::Result<()> {
        let mut plans = Vec::new();
        for wanted in apply::read(&self.file)? {
            plans.push(plan(client, wanted).await?);
        }
        if has_dry_runs(client).await? {
            for plan in &mut plans {
                // An unchanged environment is not put, so it ends no lease.
                let request = put_request(client, plan, self.keep_leases || plan.changes.is_empty());
                let outlook = Client::fetch(request.query(&[("dryRun", "true")])).await;
                plan.outlook = outlook.with_context(|| format!("environment {}", plan.id))?;
            }
        } else {
            eprintln!("this server has no dry runs, so warnings and the leases that would end are not shown");
        }
        if json {
            output::json(&plans);
        } else {
            plans.iter().for_each(|plan| output::line(output::printable(&plan.to_string())));
        }
        if self.dry_run {
            return Ok(());
        }

        plans.retain(|plan| !plan.changes.is_empty());
        let asks = !self.yes && std::io::stdin().is_terminal() && std::io::stderr().is_terminal();
        let ending: usize = plans.iter().map(|plan| plan.outlook.ends_leases).sum();
        if asks && ending > 0 {
            let agreed = confirm(&format!("This ends {}. Go on?", apply::leases(ending))).await?;
            ensure!(agreed, "nothing was changed; --keep-leases lets leases run to their end");
        }
        for plan in &plans {
            // The update may still renew the runners, if its tag has moved. Nobody has agreed to lose a lease to that.
            let keep_leases = self.keep_leases || (asks && plan.outlook.ends_leases == 0);
            let result = put(client, plan, keep_leases).await?;
            eprintln!("{}: {result}", plan.id);
        }
        Ok(())
    }
}

/// Asks a question on the terminal. Only "y" and "yes" agree.
async fn confirm(question: &str) -> anyhow::Result<bool> {
    eprint!("{question} [y/N] ");
    let answer = tokio::task::spawn_blocking(|| std::io::stdin().lines().next().transpose()).await??;
    Ok(answer.is_some_and(|answer| matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")))
}

/// Whether the server knows `?dryRun=true`, which came together with `ETag`. An older one would ignore
/// that parameter, and carry the update out.
pub async fn has_dry_runs(client: &Client) -> anyhow::Result<bool> {
    Ok(Client::send(client.request(Method::GET, PATH)).await?.headers().contains_key(header::ETAG))
}

/// Compares `wanted` with the server's environment of the same id.
async fn plan(client: &Client, wanted: Fields) -> anyhow::Result<Plan> {
    let given = wanted.get("id").unwrap_or_default();
    let id: EnvironmentId =
        output::cell(given).parse().map_err(anyhow::Error::msg).with_context(|| format!("id {given}"))?;
    let response = match Client::send(client.request(Method::GET, &format!("{PATH}/{id}"))).await {
        Err(error) if StatusError::is(&error, StatusCode::NOT_FOUND) => return Plan::new(wanted, None),
        other => other?,
    };
    let tag = response.headers().get(header::ETAG).and_then(|tag| tag.to_str().ok());
    // A proxy that compresses answers marks their tags as weak.
    let entity_tag = tag.map(|tag| tag.trim_start_matches("W/").to_owned());
    let former: Value = response.json().await.context("the server's answer is not Tidepool's")?;
    let mut plan = Plan::new(wanted, Some(&former))?;
    plan.entity_tag = entity_tag;
    Ok(plan)
}

/// The request that carries a plan out, unless someone has changed the environment since it was made.
fn put_request(client: &Client, plan: &Plan, keep_leases: bool) -> RequestBuilder {
    let request = client.request(Method::PUT, &format!("{PATH}/{}?keepLeases={keep_leases}", plan.id)).json(&plan.body);
    match &plan.entity_tag {
        Some(tag) => request.header(header::IF_MATCH, tag),
        None => request,
    }
}

impl Put {
    fn fields(self) -> anyhow::Result<Fields> {
        let flags = json!({
            "id": self.id, "image": self.image, "name": self.name, "prewarmingPoolSize": self.pool_size,
            "maxPoolSize": self.max_pool_size, "cpuLimit": self.cpu, "memoryLimit": self.memory,
            "networkAccess": self.network, "exposedPorts": self.ports,
        });
        let mut fields: Fields = serde_json::from_value(flags)?;
        fields.retain(|_, value| !value.is_null());
        for pair in self.set {
            let (name, text) =
                pair.split_once('=').with_context(|| format!("--set takes FIELD=VALUE, not {pair:?}"))?;
            fields.insert(name.into(), serde_json::from_str(text).unwrap_or_else(|_| text.into()));
        }
        apply::canonical(fields)
    }
}

pub async fn list(client: &Client, fetch: bool) -> anyhow::Result<Vec<Value>> {
    Ok(serde_json::from_value(
        client.get::<Value>(&format!("{PATH}?fetch={fetch}")).await?["executionEnvironments"].take(),
    )?)
}

/// Carries a plan out, and shows its progress. Returns `created` or `updated`.
async fn put(client: &Client, plan: &Plan, keep_leases: bool) -> anyhow::Result<&'static str> {
    let id = plan.id;
    let spinner = output::spinner(format!("updating environment {id}"));
    let events = Client::send(client.request(Method::GET, "/events")).await;
    let progress = async {
        if let Ok(events) = events {
            show_progress(events, id, &spinner).await;
        }
        std::future::pending().await
    };
    let response = tokio::select! {
        response = Client::send(put_request(client, plan, keep_leases)) => response,
        never = progress => never,
    };
    let response = match response {
        Err(error) if StatusError::is(&error, StatusCode::PRECONDITION_FAILED) => {
            bail!("environment {id} was changed by someone else meanwhile; run the command again")
        }
        other => other.with_context(|| format!("environment {id}"))?,
    };
    Ok(if response.status() == StatusCode::CREATED { "created" } else { "updated" })
}

async fn show_progress(events: Response, id: EnvironmentId, spinner: &ProgressBar) {
    let mut lines = tokio_util::io::StreamReader::new(events.bytes_stream().map_err(std::io::Error::other)).lines();
    let mut last_step = String::new();
    while let Ok(Some(line)) = lines.next_line().await {
        let event: Value =
            line.strip_prefix("data:").and_then(|data| serde_json::from_str(data).ok()).unwrap_or_default();
        let Some(step) =
            event["step"].as_str().filter(|_| event["executionEnvironmentId"] == id.0).map(output::printable)
        else {
            continue;
        };
        let bytes = |name: &str| HumanBytes(event[name].as_u64().unwrap_or(0));
        let amount =
            if bytes("total").0 > 0 { format!(": {} of {}", bytes("done"), bytes("total")) } else { String::new() };
        spinner.set_message(format!("{step}{amount}"));
        // A log file gets a line for each step in place of the spinner.
        if spinner.is_hidden() && step != last_step {
            eprintln!("{id}: {step}");
        }
        last_step = step;
    }
}
