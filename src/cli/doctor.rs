//! `tidepool doctor`: checks the host or cluster, and tries a real sandbox.

use std::{process::ExitCode, sync::Arc, time::Duration};

use anyhow::{Context, bail, ensure};
use futures_util::StreamExt;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tokio_tungstenite::tungstenite::Message;

use super::{client::Client, environments, options::ServerOptions, output, run, session};
use crate::{
    backend::{self, Backend, BackendError, Capacity, Finding, Phase, Severity},
    config::{BackendKind, DataDir, Settings},
    link::{Command, Link, LinkOptions, Output},
    model::{Environment, EnvironmentSpec, Megabytes, Megahertz, Record, RunnerId},
    pool,
    store::{Stores, backup},
};

const COMMAND: &str = "echo $((6 * 7))";
const LEAD_TIMEOUT: Duration = Duration::from_secs(20);
const TRIAL_TIMEOUT: Duration = Duration::from_secs(180);

#[derive(clap::Args)]
pub struct Doctor {
    #[command(flatten)]
    options: ServerOptions,
    /// The image to try while no server runs [default: host, or the first environment's]
    #[arg(long)]
    image: Option<String>,
}

pub async fn run(Doctor { options, image }: Doctor, json: bool) -> anyhow::Result<ExitCode> {
    let (settings, warnings) = options.settings()?;
    let data = DataDir::open(settings.server.data_dir.as_deref())?;
    let spinner = output::spinner("checking");
    let mut findings = vec![Finding::new(Severity::Ok, "data directory", data.path().display().to_string())];
    findings.extend(warnings.into_iter().map(|warning| Finding::new(Severity::Warning, "settings", warning)));
    if settings.database.url.is_some() || settings.blobs.url.is_some() {
        findings.extend(diagnose_stores(&settings, &data).await);
    }
    findings.extend(backend::diagnose(&settings, &data).await);
    if findings.iter().all(|finding| finding.severity != Severity::Problem) {
        spinner.set_message("trying a sandbox");
        let tried = if data.try_lock()? {
            try_without_server(&settings, &data, image, &mut findings).await
        } else {
            try_through_server(&settings, &data, &mut findings).await
        };
        findings.push(match tried {
            Ok(Trial::Works(how)) => Finding::new(Severity::Ok, "sandbox", how),
            Ok(Trial::Skipped(why)) => Finding::new(Severity::Warning, "sandbox", format!("none was tried: {why}")),
            Err(error) => Finding::new(Severity::Problem, "sandbox", format!("{error:#}")),
        });
    }
    drop(spinner);
    if json {
        output::json(&json!({"findings": findings}));
    } else {
        output::list(&json!(findings), &[("CHECK", "/check"), ("RESULT", "/severity"), ("DETAIL", "/detail")]);
    }
    Ok(if findings.iter().any(|finding| finding.severity == Severity::Problem) {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}

async fn diagnose_stores(settings: &Settings, data: &DataDir) -> Vec<Finding> {
    let open = async {
        let stores = Stores::open(settings, data).await?;
        backup::require_no_unfinished_restore(&stores).await.map(|()| stores)
    };
    let opened = open.await;
    let warning = opened.as_ref().ok().and_then(Stores::unused_runs);
    let mut findings = vec![Finding::of("stores", opened.map(|stores| stores.describe()))];
    findings.extend(warning.map(|warning| Finding::new(Severity::Warning, "stores", warning)));
    findings
}

/// The outcome of trying a sandbox, unless that failed.
enum Trial {
    /// A command ran, as the text says.
    Works(String),
    /// Nothing could be tried, for this reason.
    Skipped(&'static str),
}

fn check_output(output: &[u8]) -> anyhow::Result<()> {
    ensure!(output == b"42\n", "`{COMMAND}` printed {:?}", String::from_utf8_lossy(output));
    Ok(())
}

/// The environment that stands in while there is none.
fn example(image: String) -> EnvironmentSpec {
    EnvironmentSpec { image, cpu_limit: Megahertz(20), memory_limit: Megabytes(256), ..Default::default() }
}

/// The environments whose capacity is shown, each with the words that name it: the stored ones, or else the example.
fn capacity_subjects(stored: &[EnvironmentSpec]) -> Vec<(String, EnvironmentSpec)> {
    if stored.is_empty() {
        let spec = example("host".into());
        return vec![(format!("with {} MB each", spec.memory_limit.0), spec)];
    }
    stored.iter().map(|spec| (format!("environment {}", spec.id), spec.clone())).collect()
}

/// How many learners of `spec` fit, and its sizes that pass that.
fn capacity_finding(subject: &str, spec: &EnvironmentSpec, capacity: &Capacity) -> Finding {
    let warnings = pool::size_warnings(spec, capacity, jiff::Timestamp::now());
    let severity = if warnings.is_empty() { Severity::Ok } else { Severity::Warning };
    Finding::new(severity, "capacity", [vec![format!("{subject}: {capacity}")], warnings].concat().join("; "))
}

/// Asks the running server, since its limits need not be this process's.
async fn capacity_through_server(client: &Client, stored: &[Value]) -> anyhow::Result<Vec<Finding>> {
    let stored: Vec<EnvironmentSpec> = serde_json::from_value(stored.into())?;
    let mut findings = Vec::new();
    for (subject, spec) in capacity_subjects(&stored) {
        let request = client.request(Method::PUT, &format!("/execution-environments/{}?dryRun=true", spec.id));
        let mut preview: Value = Client::fetch(request.json(&spec)).await?;
        findings.push(capacity_finding(&subject, &spec, &serde_json::from_value(preview["capacity"].take())?));
    }
    Ok(findings)
}

/// Runs a command through the running server, which owns the backend.
async fn try_through_server(settings: &Settings, data: &DataDir, findings: &mut Vec<Finding>) -> anyhow::Result<Trial> {
    let client =
        Client::new(None, settings.server.token.as_ref().map(|token| token.expose().into()), Some(data.path()))?;
    let stored = environments::list(&client, false).await?;
    // An older server would take a dry run for an update.
    if environments::has_dry_runs(&client).await? {
        match capacity_through_server(&client, &stored).await {
            Ok(found) => findings.extend(found),
            Err(error) => findings.push(Finding::new(Severity::Warning, "capacity", format!("unknown: {error:#}"))),
        }
    }
    let Some(environment) = stored.first().map(|environment| environment["id"].clone()) else {
        return Ok(Trial::Skipped("the running server has no environment yet"));
    };
    let id = run::claim(&client, serde_json::from_value(environment.clone())?).await?;
    let printed = async {
        let request = client.request(Method::POST, &format!("/runners/{id}/execute"));
        let execution: Value =
            Client::fetch(request.json(&json!({"command": COMMAND, "tty": false, "timeLimit": 30}))).await?;
        let mut socket = session::open(execution["websocketUrl"].as_str().unwrap_or_default()).await?;
        let mut printed = Vec::new();
        while let Some(Ok(message)) = socket.next().await {
            match message {
                Message::Binary(bytes) => printed.extend(bytes.iter().skip(1)),
                Message::Text(text) if serde_json::from_str::<Value>(&text)?["type"] == "exit" => break,
                _ => {}
            }
        }
        check_output(&printed)
    };
    let outcome = printed.await;
    let released = Client::send(client.request(Method::DELETE, &format!("/runners/{id}"))).await;
    outcome
        .and(released)
        .map(|_| Trial::Works(format!("the running server ran a command in environment {environment}")))
}

/// Makes one trial runner and touches nothing else, so it is safe beside Poseidon or stored leases.
async fn try_without_server(
    settings: &Settings,
    data: &DataDir,
    image: Option<String>,
    findings: &mut Vec<Finding>,
) -> anyhow::Result<Trial> {
    let parts = backend::open(settings, data).await?;
    let backend = &parts.backend;
    let Ok(lead) = timeout(LEAD_TIMEOUT, parts.lead()).await else {
        return Ok(Trial::Skipped("another server is active; run `tidepool doctor` beside it"));
    };
    let (lead, id) = (lead?, RunnerId::trial(uuid::Uuid::new_v4()));
    let has_host = matches!(settings.server.backend, BackendKind::Local | BackendKind::Slurm);
    let trial = async {
        let stored: Vec<_> = parts.environments.load().await?.readable.into_iter().map(|stored| stored.spec).collect();
        for (subject, spec) in capacity_subjects(&stored) {
            findings.push(capacity_finding(&subject, &spec, &pool::capacity(&spec, backend.as_ref(), settings)));
        }
        let Some(spec) = image.or(has_host.then(|| "host".into())).map(example).or(stored.into_iter().next()) else {
            return Ok(Trial::Skipped("there is no environment yet; name an image with --image"));
        };
        let image = spec.image.clone();
        try_runner(backend.as_ref(), &id, spec)
            .await
            .map(|()| Trial::Works(format!("a runner of {image} ran a command")))
    };
    let outcome = tokio::select! {
        outcome = timeout(TRIAL_TIMEOUT, trial) => outcome.context("the runner did not answer in time").flatten(),
        () = lead => Ok(Trial::Skipped("another server became active")),
    };
    let destroyed = backend.destroy(&id, &Record::default().finalized()).await;
    parts.close().await;
    outcome.and_then(|tried| destroyed.map(|()| tried).with_context(|| format!("cannot remove the runner {id}")))
}

/// Creates a runner, waits for its agent, and runs a command in it. The caller destroys the runner.
async fn try_runner(backend: &dyn Backend, id: &RunnerId, spec: EnvironmentSpec) -> anyhow::Result<()> {
    let mut environment = Environment { spec, ..Environment::default() };
    environment.pin.digest = backend.resolve(&environment.spec, Arc::new(|_, _, _| {})).await?;
    let mut phase = backend.create(id, &environment, &Record { used: true, ..Record::default() }).await?.phase;
    let stream = loop {
        match phase {
            Phase::Ended(ending) => bail!("the runner ended: {ending}"),
            Phase::Running => match backend.connect(id).await {
                Err(BackendError::Unreachable(_)) => {}
                stream => break stream?,
            },
            Phase::Queued(_) | Phase::Starting(_) => {}
        }
        sleep(Duration::from_millis(250)).await;
        phase = backend.inspect(id).await?.phase;
    };
    let link = Link::open(stream, LinkOptions { filler: backend.capabilities().needs_filler }).await?;
    let mut execution = link.execute(Command { line: COMMAND.into(), ..Command::default() }).await?;
    let mut printed = Vec::new();
    loop {
        match execution.next().await {
            Output::Stdout(bytes) | Output::Stderr(bytes) if printed.len() < 4096 => printed.extend(bytes),
            Output::End(exit) => return exit.map_err(Into::into).and_then(|_| check_output(&printed)),
            _ => {}
        }
    }
}
