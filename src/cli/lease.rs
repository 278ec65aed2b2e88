//! `tidepool lease`: a runner that stays leased from one command to the next.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, bail};
use reqwest::{Method, RequestBuilder};
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::{
    client::Client,
    output,
    run::{self, Execution},
    session::{self, Role},
    transfer,
};
use crate::model::{EnvironmentId, RunnerId, WorkspaceName};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Lease a runner, and print its id
    Claim {
        /// The environment; needed only if there are several and none is 0
        #[arg(short, long, value_name = "ID")]
        env: Option<EnvironmentId>,
        /// Start with this workspace's files, and keep them afterwards
        #[arg(short, long, value_name = "NAME")]
        workspace: Option<WorkspaceName>,
        /// Seconds without a request, typing or a preview's use after which the lease ends; 0 means never
        #[arg(short, long, value_name = "SECONDS", default_value_t = 1800)]
        timeout: u32,
        /// A note that admins can search for
        #[arg(short, long, value_name = "KEY=VALUE", value_parser = key_and_value)]
        metadata: Vec<(String, String)>,
    },
    /// End a lease, after saving its workspace
    Release { runner: RunnerId },
    /// Run a command in a leased runner, and exit with its code
    Exec {
        runner: RunnerId,
        /// Leave it running on a terminal, and print the execution's id
        #[arg(short, long)]
        detach: bool,
        /// Seconds after which the command is killed
        #[arg(short, long, value_name = "SECONDS")]
        time_limit: Option<u32>,
        /// Run as the runner's root
        #[arg(long)]
        privileged: bool,
        /// The program and its arguments, which no shell splits or expands
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<String>,
    },
    /// List the executions that run
    Executions { runner: RunnerId },
    /// Show an execution's latest output and follow it. Ctrl-] leaves, and the program goes on
    Attach {
        runner: RunnerId,
        /// Needed only if several run
        execution: Option<Uuid>,
        /// Only watch. Ctrl-C leaves
        #[arg(long)]
        watch: bool,
    },
    /// Kill an execution
    Stop { runner: RunnerId, execution: Uuid },
    /// Print the URL at which a browser reaches a port in the runner
    Preview { runner: RunnerId, port: u16 },
    /// Copy a folder's content, or unpack a tar, into the runner, for the learner to edit
    Push {
        runner: RunnerId,
        /// A folder, a tar, or - for a tar on standard input
        source: PathBuf,
        /// The directory in the runner
        #[arg(long, default_value = "./")]
        path: String,
    },
    /// Write a directory of the runner's as a tar
    Pull {
        runner: RunnerId,
        /// The tar to write, or - for standard output
        file: PathBuf,
        /// The directory in the runner
        #[arg(long, default_value = "./")]
        path: String,
    },
}

impl Command {
    /// Whether it exits with a program's code.
    pub fn runs_program(&self) -> bool {
        matches!(self, Self::Exec { .. } | Self::Attach { .. })
    }
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("must have the form KEY=VALUE")
}

fn route(client: &Client, method: Method, runner: &RunnerId, rest: &str) -> RequestBuilder {
    client.request(method, &format!("/runners/{runner}{rest}"))
}

/// Prints an answer as JSON, or only its one field that a script needs.
fn print(answer: &Value, field: &str, json: bool) {
    if json { output::json(answer) } else { output::line(output::printable(&output::cell(&answer[field]))) }
}

pub async fn run(command: Command, json: bool) -> anyhow::Result<ExitCode> {
    let client = Client::connect()?;
    match command {
        Command::Claim { env, workspace, timeout, metadata } => {
            let metadata: Map<_, _> = metadata.into_iter().map(|(key, value)| (key, value.into())).collect();
            let metadata = Some(metadata).filter(|metadata| !metadata.is_empty());
            let body = json!({"inactivityTimeout": timeout, "activity": "input", "workspace": workspace, "metadata": metadata});
            print(&run::claim_with(&client, env, body).await?, "runnerId", json);
        }
        Command::Release { runner } => {
            Client::send(route(&client, Method::DELETE, &runner, "")).await?;
            output::done(json, [json!({"id": runner})], "id", "released");
        }
        Command::Exec { runner, detach, time_limit, privileged, command } => {
            let execution =
                Execution { line: crate::shell::quote_all(&command), time_limit, privileged, merges_on_terminal: true };
            let request = route(&client, Method::POST, &runner, "/execute");
            if !detach {
                return run::exit_code(&execution.join(request).await?);
            }
            let mut body = execution.body(true);
            body["detach"] = true.into();
            body["mergeOutput"] = true.into();
            let answer: Value = Client::fetch(request.json(&body)).await?;
            session::start_detached(answer["websocketUrl"].as_str().unwrap_or_default()).await?;
            print(&json!({"executionId": answer["executionId"]}), "executionId", json);
        }
        Command::Executions { runner } => {
            let answer: Value = Client::fetch(route(&client, Method::GET, &runner, "/executions")).await?;
            let columns = [("ID", "/executionId"), ("STARTED", "/startedAt"), ("COMMAND", "/command")];
            if json { output::json(&answer) } else { output::list(&answer["executions"], &columns) }
        }
        Command::Attach { runner, execution, watch } => return attach(&client, &runner, execution, watch).await,
        Command::Stop { runner, execution } => {
            Client::send(route(&client, Method::DELETE, &runner, &format!("/executions/{execution}"))).await?;
            output::done(json, [json!({"id": execution})], "id", "stopped");
        }
        Command::Preview { runner, port } => {
            let request = route(&client, Method::POST, &runner, "/previews").json(&json!({"port": port}));
            print(&Client::fetch(request).await?, "url", json);
        }
        Command::Push { runner, source, path } => {
            let request = route(&client, Method::PUT, &runner, "/files/archive");
            transfer::upload(request.query(&[("path", &*path), ("owner", "user")]), &source).await?;
        }
        Command::Pull { runner, file, path } => {
            let request = route(&client, Method::GET, &runner, "/files/archive").query(&[("path", path)]);
            transfer::download(request, &file).await?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn attach(client: &Client, runner: &RunnerId, execution: Option<Uuid>, watch: bool) -> anyhow::Result<ExitCode> {
    let execution = match execution {
        Some(execution) => execution,
        None => only_execution(client, runner).await?,
    };
    let (mode, role) = if watch { ("watch", Role::Watcher) } else { ("write", Role::Guest) };
    let request = route(client, Method::POST, runner, &format!("/executions/{execution}/attach"));
    let answer: Value = Client::fetch(request.json(&json!({"mode": mode}))).await?;
    run::exit_code(
        &session::attach(answer["websocketUrl"].as_str().unwrap_or_default(), run::has_terminal(), role).await?,
    )
}

async fn only_execution(client: &Client, runner: &RunnerId) -> anyhow::Result<Uuid> {
    let answer: Value = Client::fetch(route(client, Method::GET, runner, "/executions")).await?;
    match answer["executions"].as_array().map_or(&[][..], Vec::as_slice) {
        [] => bail!("nothing runs in that runner"),
        [only] => serde_json::from_value(only["executionId"].clone()).context("the server's answer is not Tidepool's"),
        _ => bail!("several executions run; choose one from `tidepool lease executions {runner}`"),
    }
}
