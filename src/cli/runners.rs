//! `tidepool runners`

use anyhow::ensure;
use futures_util::{StreamExt, stream};
use reqwest::{Method, RequestBuilder, StatusCode};
use serde_json::{Value, json};

use super::{
    client::{Client, StatusError},
    output,
};
use crate::model::{EnvironmentId, RunnerId};

const MAX_CONCURRENT_REQUESTS: usize = 8;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List runners
    List {
        /// Only those of this environment
        #[arg(short, long, value_name = "ID")]
        env: Option<EnvironmentId>,
        /// Only those on this node
        #[arg(long)]
        node: Option<String>,
        /// Only those with this text in their id, their workspace's name or their metadata
        #[arg(short, long, value_name = "TEXT")]
        search: Option<String>,
    },
    /// Show one runner
    Show { id: RunnerId },
    /// Keep runners for inspection: nobody new gets them, and only an admin destroys them
    Hold(Selection),
    /// Destroy runners as soon as they are quiet
    Drain(Selection),
    /// Undo hold or drain
    Resume(Selection),
    /// Destroy runners now, leased and held ones too
    Delete {
        #[arg(required = true)]
        ids: Vec<RunnerId>,
    },
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Selection {
    ids: Vec<RunnerId>,
    /// All runners that are on this node now
    #[arg(long)]
    node: Option<String>,
}

pub async fn run(command: Command, json: bool) -> anyhow::Result<()> {
    let client = Client::connect()?;
    let (selection, behavior, result) = match command {
        Command::List { env, node, search } => {
            let runners = list(&client, env, node.as_deref(), search.as_deref()).await?.into();
            if json {
                output::json(&json!({"runners": runners}));
            } else {
                let columns = [
                    ("ID", "/id"),
                    ("STATE", "/state"),
                    ("IDLE BEHAVIOUR", "/idleBehavior"),
                    ("OWNER", "/owner"),
                    ("WORKSPACE", "/workspace"),
                    ("NODE", "/node"),
                    ("EXECUTIONS", "/runningExecutions"),
                    ("REASON", "/reason"),
                ];
                output::list(&runners, &columns);
            }
            return Ok(());
        }
        Command::Show { id } => {
            return client.get(&format!("/runners/{id}")).await.map(|runner| output::show(&runner, json));
        }
        Command::Delete { ids } => {
            let delete = |id: &RunnerId| client.request(Method::DELETE, &format!("/runners/{id}?inspect=true"));
            return for_each(ids, false, delete, "deleted", json).await;
        }
        Command::Hold(selection) => (selection, "hold", "held"),
        Command::Drain(selection) => (selection, "drain", "draining"),
        Command::Resume(selection) => (selection, "run", "resumed"),
    };
    let mut ids = selection.ids;
    if let Some(node) = &selection.node {
        ids = list(&client, None, Some(node), None)
            .await?
            .iter()
            .filter_map(|runner| runner["id"].as_str()?.parse().ok())
            .collect();
        ensure!(!ids.is_empty(), "no runner is on the node {node:?}");
    }
    let set = |id: &RunnerId| {
        client.request(Method::PUT, &format!("/runners/{id}/idle-behavior")).json(&json!({"idleBehavior": behavior}))
    };
    for_each(ids, selection.node.is_some(), set, result, json).await
}

async fn list(
    client: &Client,
    environment: Option<EnvironmentId>,
    node: Option<&str>,
    search: Option<&str>,
) -> anyhow::Result<Vec<Value>> {
    let request = client.request(Method::GET, "/runners").query(&[("search", search)]);
    let mut runners: Vec<Value> = serde_json::from_value(Client::fetch::<Value>(request).await?["runners"].take())?;
    runners.retain(|runner| {
        environment.is_none_or(|id| runner["executionEnvironmentId"] == id.0)
            && node.is_none_or(|node| runner["node"] == node)
    });
    Ok(runners)
}

/// Sends `request` for every runner, even if some fail. If the ids were `listed` and not typed by the user,
/// a runner that has gone meanwhile is no failure.
async fn for_each(
    ids: Vec<RunnerId>,
    listed: bool,
    request: impl Fn(&RunnerId) -> RequestBuilder,
    result: &str,
    json: bool,
) -> anyhow::Result<()> {
    let spinner = output::spinner(format!("changing {} runners", ids.len()));
    let outcomes: Vec<_> =
        stream::iter(&ids).map(|id| Client::send(request(id))).buffered(MAX_CONCURRENT_REQUESTS).collect().await;
    drop(spinner);
    let (mut done, mut failures) = (Vec::new(), Vec::new());
    for (id, outcome) in ids.iter().zip(outcomes) {
        match outcome {
            Ok(_) => done.push(json!({"id": id})),
            Err(error) if listed && StatusError::is(&error, StatusCode::GONE) => {}
            Err(error) => failures.push(error.context(id.to_string())),
        }
    }
    output::done(json, done, "id", result);
    let last = failures.pop();
    for error in failures {
        output::error(&error);
    }
    last.map_or(Ok(()), Err)
}
