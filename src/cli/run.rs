//! `tidepool run` and `tidepool shell`: a lease for the time of one command.

use std::{
    io::IsTerminal,
    path::{Component, Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::Method;
use serde_json::{Value, json};

use super::{client::Client, environments, output, session};
use crate::model::{EnvironmentId, RunnerId};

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
    #[arg(long, value_name = "ID", conflicts_with = "env")]
    runner: Option<RunnerId>,
}

pub async fn run(Run { lease, time_limit, command }: Run) -> anyhow::Result<ExitCode> {
    let line = command.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ");
    run_in_runner(&Client::connect()?, lease, None, &line, time_limit).await
}

pub async fn shell(Shell { lease, runner }: Shell) -> anyhow::Result<ExitCode> {
    run_in_runner(&Client::connect()?, lease, runner, SHELL, None).await
}

/// Quotes one word for a shell. It splits a CR LF, which the server would otherwise turn into an LF.
fn quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''").replace("\r\n", "\r''\n"))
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
    let _spinner = output::spinner("waiting for a runner");
    let body = json!({"executionEnvironmentId": environment, "inactivityTimeout": LEASE_TIMEOUT.as_secs()});
    let mut lease: Value = Client::fetch(client.request(Method::POST, "/runners").json(&body)).await?;
    Ok(serde_json::from_value(lease["runnerId"].take())?)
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
    let id = match (&inspected, lease.env) {
        (Some(id), _) => id.clone(),
        (None, Some(environment)) => claim(client, environment).await?,
        (None, None) => claim(client, default_environment(client).await?).await?,
    };
    let route = |method, rest: &str| {
        client.request(method, &format!("/runners/{id}{rest}")).query(&[("inspect", inspected.is_some())])
    };
    let work = async {
        if !copy.is_empty() {
            Client::send(route(Method::PATCH, "/files").json(&json!({"copy": copy}))).await?;
        }
        let tty = std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
        let (cols, rows) = session::terminal_size();
        let body = json!({
            "command": line, "timeLimit": time_limit, "privilegedExecution": lease.privileged, "tty": tty, "cols": cols, "rows": rows,
        });
        let execution: Value = Client::fetch(route(Method::POST, "/execute").json(&body)).await?;
        session::attach(execution["websocketUrl"].as_str().unwrap_or_default(), tty).await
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
    if inspected.is_none() {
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
fn exit_code(exit: &Value) -> anyhow::Result<ExitCode> {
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
