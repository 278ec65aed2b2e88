//! `tidepool run` and `tidepool shell`: a lease for the time of one command.

use std::{
    io::IsTerminal,
    path::{Component, Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::{Method, RequestBuilder, StatusCode};
use serde_json::{Value, json};

use super::{
    client::{Client, StatusError},
    environments, output,
    session::{self, Role},
};
use crate::{
    model::{EnvironmentId, RunnerId, WorkspaceName},
    shell,
};

/// The exit code after a time limit, as with `timeout`.
const TIMED_OUT: u8 = 124;
/// The exit code for a failure of Tidepool's own, as with `docker run`.
pub const FAILED: u8 = 125;

/// The lease's inactivity timeout, which ends it if this process is killed.
const LEASE_TIMEOUT: Duration = Duration::from_secs(120);
const SHELL: &str = "if [ -x /bin/bash ]; then exec /bin/bash -i; else exec /bin/sh -i; fi";

#[derive(clap::Args)]
pub struct Lease {
    /// The environment; needed only if there are several and none is 0
    #[arg(short, long, value_name = "ID")]
    env: Option<EnvironmentId>,
    /// A file or folder to copy into the workspace
    #[arg(short, long = "file", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Start with this workspace's files, and keep them afterwards
    #[arg(short, long, value_name = "NAME")]
    workspace: Option<WorkspaceName>,
    /// Run as the runner's root
    #[arg(long)]
    privileged: bool,
}

#[derive(clap::Args)]
pub struct Run {
    #[command(flatten)]
    lease: Lease,
    /// Seconds after which the command is killed
    #[arg(short, long, value_name = "SECONDS")]
    time_limit: Option<u32>,
    /// The program and its arguments, which no shell splits or expands
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
}

#[derive(clap::Args)]
pub struct Shell {
    #[command(flatten)]
    lease: Lease,
    /// Inspect this held or leased runner instead of claiming one
    #[arg(long, value_name = "ID", conflicts_with_all = ["env", "workspace"])]
    runner: Option<RunnerId>,
}

pub async fn run(Run { lease, time_limit, command }: Run) -> anyhow::Result<ExitCode> {
    run_in_runner(&Client::connect()?, lease, None, &shell::quote_all(&command), time_limit).await
}

pub async fn shell(Shell { lease, runner }: Shell) -> anyhow::Result<ExitCode> {
    run_in_runner(&Client::connect()?, lease, runner, SHELL, None).await
}

/// A command that is joined to this process's standard streams.
pub struct Execution {
    pub line: String,
    pub time_limit: Option<u32>,
    pub privileged: bool,
    /// Whether a terminal gets both streams in the order written.
    pub merges_on_terminal: bool,
}

impl Execution {
    pub fn body(&self, tty: bool) -> Value {
        let (cols, rows) = session::terminal_size();
        let merge = tty && self.merges_on_terminal && std::io::stderr().is_terminal();
        json!({
            "command": self.line, "timeLimit": self.time_limit, "privilegedExecution": self.privileged,
            "tty": tty, "cols": cols, "rows": rows, "mergeOutput": merge,
        })
    }

    /// Runs it through `request`, which is for `execute`, and returns its exit message.
    pub async fn join(&self, request: RequestBuilder) -> anyhow::Result<Value> {
        let tty = has_terminal();
        let execution: Value = Client::fetch(request.json(&self.body(tty))).await?;
        session::attach(execution["websocketUrl"].as_str().unwrap_or_default(), tty, Role::Owner).await
    }
}

pub fn has_terminal() -> bool {
    std::io::stdin().is_terminal() && std::io::stdout().is_terminal()
}

/// Returns the server's only environment, or else environment 0.
pub async fn default_environment(client: &Client) -> anyhow::Result<EnvironmentId> {
    let ids: Vec<Value> =
        environments::list(client, false).await?.iter().map(|environment| environment["id"].clone()).collect();
    match ids.as_slice() {
        [] => bail!("the server has no environment; make one with `tidepool env put 0 --image host`"),
        [only] => Ok(serde_json::from_value(only.clone())?),
        _ if ids.contains(&json!(0)) => Ok(EnvironmentId(0)),
        _ => bail!("choose one of the environments {} with -e", json!(ids)),
    }
}

/// Leases a runner, with a spinner while that takes.
pub async fn claim(client: &Client, environment: EnvironmentId) -> anyhow::Result<RunnerId> {
    claim_briefly(client, Some(environment), None).await
}

/// Leases a runner that ends soon after this process.
async fn claim_briefly(
    client: &Client,
    environment: Option<EnvironmentId>,
    workspace: Option<&WorkspaceName>,
) -> anyhow::Result<RunnerId> {
    let body = json!({"inactivityTimeout": LEASE_TIMEOUT.as_secs(), "workspace": workspace});
    Ok(serde_json::from_value(claim_with(client, environment, body).await?["runnerId"].take())?)
}

/// Sends a claim with the further fields in `body`, and returns the answer.
pub async fn claim_with(client: &Client, environment: Option<EnvironmentId>, mut body: Value) -> anyhow::Result<Value> {
    body["executionEnvironmentId"] = match environment {
        Some(environment) => json!(environment),
        None => json!(default_environment(client).await?),
    };
    let spinner = output::spinner("waiting for a runner");
    let lease: Value = Client::fetch(client.request(Method::POST, "/runners").json(&body)).await?;
    drop(spinner);
    if let Some(cause) = lease["workspace"]["saveError"].as_str() {
        output::error(&anyhow::anyhow!("the workspace's last save had failed, so this is an earlier copy: {cause}"));
    }
    Ok(lease)
}

/// Ends a lease with a workspace, and fails unless that was saved.
async fn release_and_save(client: &Client, release: RequestBuilder, workspace: &WorkspaceName) -> anyhow::Result<()> {
    let _spinner = output::spinner("saving the workspace");
    match Client::send(release).await {
        Err(error) if !StatusError::is(&error, StatusCode::GONE) => return Err(error.context("cannot end the lease")),
        _ => {}
    }
    match client.get::<Value>(&format!("/workspaces/{workspace}")).await?["saveError"].as_str() {
        Some(cause) => bail!("the workspace was not saved: {cause}"),
        None => Ok(()),
    }
}

/// Runs `line` in the runner `inspected`, or else in a new lease that ends with the command.
async fn run_in_runner(
    client: &Client,
    lease: Lease,
    inspected: Option<RunnerId>,
    line: &str,
    time_limit: Option<u32>,
) -> anyhow::Result<ExitCode> {
    let mut copy = Vec::new();
    for path in &lease.files {
        let inside = path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        let name = if inside { path.as_path() } else { path.file_name().map_or(Path::new("."), Path::new) };
        collect_files(path, name, &mut copy).with_context(|| format!("cannot read {}", path.display()))?;
    }
    let id = match &inspected {
        Some(id) => id.clone(),
        None => claim_briefly(client, lease.env, lease.workspace.as_ref()).await?,
    };
    let route = |method, rest: &str| {
        client.request(method, &format!("/runners/{id}{rest}")).query(&[("inspect", inspected.is_some())])
    };
    let work = async {
        if !copy.is_empty() {
            // Files that are kept must be the learner's to change later.
            let owner = lease.workspace.as_ref().map(|_| "user");
            Client::send(route(Method::PATCH, "/files").json(&json!({"copy": copy, "owner": owner}))).await?;
        }
        // A runner that is inspected may have the agent of an earlier release, which cannot merge.
        let merges_on_terminal = inspected.is_none();
        let execution = Execution { line: line.into(), time_limit, privileged: lease.privileged, merges_on_terminal };
        execution.join(route(Method::POST, "/execute")).await
    };
    let keep_alive = async {
        loop {
            tokio::time::sleep(LEASE_TIMEOUT / 4).await;
            // Any file operation resets the lease's timer; the socket tells if the runner is gone.
            drop(route(Method::PATCH, "/files").json(&json!({})).send().await);
        }
    };
    let ending = tokio::select! {
        ending = work => ending,
        never = keep_alive => never,
    };
    if let Some(workspace) = &lease.workspace {
        release_and_save(client, route(Method::DELETE, ""), workspace).await?;
    } else if inspected.is_none() {
        drop(route(Method::DELETE, "").timeout(Duration::from_secs(5)).send().await);
    }
    exit_code(&ending?)
}

/// Adds the file or folder at `path` to an upload's entries, under `name`.
fn collect_files(path: &Path, name: &Path, copy: &mut Vec<Value>) -> anyhow::Result<()> {
    let text = name.to_str().context("its name is not UTF-8")?;
    if path.is_dir() {
        if name.file_name().is_some() {
            copy.push(json!({"path": format!("{}/", text.trim_end_matches('/'))}));
        }
        for entry in path.read_dir()? {
            let entry = entry?;
            ensure!(
                !(entry.file_type()?.is_symlink() && entry.path().is_dir()),
                "{} is a link to a folder",
                entry.path().display()
            );
            collect_files(&entry.path(), &name.join(entry.file_name()), copy)?;
        }
    } else {
        copy.push(json!({"path": text, "content": BASE64_STANDARD.encode(std::fs::read(path)?)}));
    }
    Ok(())
}

/// Returns this process's exit code for an execution's exit message.
pub fn exit_code(exit: &Value) -> anyhow::Result<ExitCode> {
    let code = exit["exitCode"].as_u64().and_then(|code| u8::try_from(code).ok());
    match (exit["reason"].as_str(), code) {
        (Some("exited" | "signalled"), Some(code)) => Ok(code.into()),
        (Some("time_limit"), _) => {
            eprintln!("tidepool: the command reached its time limit");
            Ok(TIMED_OUT.into())
        }
        (Some("memory_limit"), _) => {
            eprintln!("tidepool: the command ran out of memory");
            Ok(code.unwrap_or(137).into())
        }
        (reason, _) => bail!(
            "the command did not finish: {}",
            exit["message"].as_str().or(reason).unwrap_or("no reason was given")
        ),
    }
}
