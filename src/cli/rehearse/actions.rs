//! The three things that a learner does through the API: claim a runner, press Run, and submit.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use anyhow::Context;
use futures_util::{SinkExt, StreamExt};
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};
use tokio_tungstenite::tungstenite::{self, Message};

use super::{
    plan::Plan,
    programs::Misbehaviour,
    recording::{Failure, FailureKind, Usage},
    resources::Resources,
};
use crate::{
    cli::{
        client::{Client, NoServer, StatusError},
        session,
    },
    model::RunnerId,
    runs::{Run, RunStatus, StepResult, Verdict},
};

/// The output that is read between two acknowledgements.
const ACK_EVERY: usize = 128 << 10;
/// How much of the end of a Run's output is kept, to check it and to quote it.
const TAIL: usize = 300;
const INPUT_FILE: &str = "rehearsal-input.txt";

pub struct Lease {
    pub runner: RunnerId,
    /// When it was asked for, which is no later than the server began to count its age.
    since: Instant,
}

impl Lease {
    fn lost(&self, message: impl AsRef<str>) -> Failure {
        Failure::new(FailureKind::LeaseLost(self.since.elapsed().as_secs_f64()), message)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Exit {
    reason: String,
    exit_code: Option<i32>,
    wall_time_ms: Option<u64>,
    cpu_time_ms: Option<u64>,
    message: Option<String>,
}

pub struct Actions {
    client: Client,
    plan: Arc<Plan>,
    resources: Arc<Resources>,
    editions: AtomicU64,
}

impl Actions {
    pub fn new(client: Client, plan: Arc<Plan>, resources: Arc<Resources>) -> Self {
        // An earlier rehearsal's editions may be in a cache too.
        let editions = AtomicU64::new(fastrand::u64(..1 << 40));
        Self { client, plan, resources, editions }
    }

    pub async fn claim(&self) -> Result<Lease, Failure> {
        let since = Instant::now();
        let runner = self.in_time(self.resources.claim()).await?.map_err(failure)?;
        Ok(Lease { runner, since })
    }

    /// Uploads the source, compiles it and runs it on a terminal.
    pub async fn run(&self, lease: &Lease, misbehaviour: Option<Misbehaviour>) -> Result<Usage, Failure> {
        let (exit, tail) = self.in_time(self.execute(&lease.runner, misbehaviour)).await?.map_err(|error| {
            let refused_socket = matches!(
                error.downcast_ref(),
                Some(tungstenite::Error::Http(answer)) if answer.status() == StatusCode::GONE
            );
            if refused_socket || StatusError::is(&error, StatusCode::GONE) {
                lease.lost(format!("{error:#}"))
            } else {
                failure(error)
            }
        })?;
        let is_right = |line: &String| tail.lines().last().map(str::trim) == Some(line.as_str());
        let (kind, message) = match (exit.reason.as_str(), exit.exit_code) {
            ("exited", Some(0)) if self.plan.exercise.last_line.as_ref().is_none_or(is_right) => {
                let [wall, cpu] = [exit.wall_time_ms, exit.cpu_time_ms].map(|ms| ms.unwrap_or(0) as f64 / 1e3);
                return Ok(Usage { queued: 0.0, wall, cpu });
            }
            ("exited", Some(0)) => (FailureKind::Other, format!("the output is wrong: {tail}")),
            ("time_limit", _) => {
                let cpu = exit.cpu_time_ms.unwrap_or(0);
                (FailureKind::TimeLimit, format!("the program reached its time limit after {cpu} ms of CPU time"))
            }
            ("memory_limit", _) => (FailureKind::MemoryLimit, "the program was killed for memory".into()),
            ("runner_gone", _) => return Err(lease.lost(exit.message.as_deref().unwrap_or("the runner is gone"))),
            (_, Some(code)) => (FailureKind::Other, format!("the program exited with {code}: {tail}")),
            (reason, None) => (FailureKind::Other, exit.message.clone().unwrap_or_else(|| reason.into())),
        };
        Err(Failure::new(kind, message))
    }

    /// Returns the exit message and the end of the output.
    async fn execute(&self, runner: &RunnerId, misbehaviour: Option<Misbehaviour>) -> anyhow::Result<(Exit, String)> {
        let Plan { language, exercise, time_limit, .. } = &*self.plan;
        let route = |method, rest| self.client.request(method, &format!("/runners/{runner}/{rest}"));
        let files = json!({"owner": "user", "copy": [
            {"path": language.source_name, "text": self.next_source()},
            {"path": INPUT_FILE, "text": exercise.input()},
        ]});
        Client::send(route(Method::PATCH, "files").json(&files)).await?;

        let command = self.misbehaving_command(misbehaviour).unwrap_or_else(|| {
            let compile = language.compile.as_deref().unwrap_or(":");
            format!("({compile}\n) && ({}\n) <{INPUT_FILE}", language.command)
        });
        let body =
            json!({"command": command, "timeLimit": time_limit.as_secs_f64(), "environment": language.variables});
        let prepared: Value = Client::fetch(route(Method::POST, "execute").json(&body)).await?;
        read_to_exit(prepared["websocketUrl"].as_str().unwrap_or_default()).await
    }

    /// Submits the source with its cases, and waits for the verdict.
    pub async fn submit(&self, misbehaviour: Option<Misbehaviour>) -> Result<Usage, Failure> {
        let plan = &self.plan;
        let body = json!({
            "language": plan.language.id,
            "executionEnvironmentId": plan.environment.id,
            "source": self.next_source(),
            "command": self.misbehaving_command(misbehaviour),
            "cases": plan.exercise.cases,
            "timeLimit": plan.time_limit.as_secs_f64(),
        });
        let id = self.in_time(self.resources.submit(body, misbehaviour.is_some())).await?.map_err(failure)?;
        let path = format!("/runs/{id}");
        let ended = async {
            loop {
                let run: Run = self.client.get(&format!("{path}?wait=true")).await?;
                if run.summary.status.has_ended() {
                    return Ok(run);
                }
            }
        };
        match self.in_time(ended).await {
            Ok(run) => usage_of(&run.map_err(failure)?),
            Err(late) => match timeout(Duration::from_secs(5), self.client.get::<Run>(&path)).await {
                Ok(Ok(run)) if run.summary.status == RunStatus::Queued => {
                    Err(Failure::new(FailureKind::StillQueued, format!("{late}: the run was still queued")))
                }
                _ => Err(late),
            },
        }
    }

    fn next_source(&self) -> String {
        self.plan.exercise.edition(self.editions.fetch_add(1, Ordering::Relaxed))
    }

    fn misbehaving_command(&self, misbehaviour: Option<Misbehaviour>) -> Option<String> {
        Some(misbehaviour?.command(self.plan.time_limit, self.plan.environment.memory_limit))
    }

    async fn in_time<T>(&self, work: impl Future<Output = T>) -> Result<T, Failure> {
        let limit = self.plan.answer_timeout();
        let late = |_| Failure::new(FailureKind::NoAnswer, format!("no answer within {} s", limit.as_secs()));
        timeout(limit, work).await.map_err(late)
    }
}

async fn read_to_exit(url: &str) -> anyhow::Result<(Exit, String)> {
    let mut socket = session::open(url).await.context("cannot open the execution's socket")?;
    let (mut tail, mut offset, mut acknowledged) = (Vec::new(), 0, 0);
    loop {
        match socket.next().await.ok_or(tungstenite::Error::ConnectionClosed)?? {
            Message::Binary(message) => {
                let bytes = message.get(1..).unwrap_or_default();
                tail.extend_from_slice(&bytes[bytes.len().saturating_sub(TAIL)..]);
                tail.drain(..tail.len().saturating_sub(TAIL));
                offset += bytes.len();
                if offset - acknowledged >= ACK_EVERY {
                    acknowledged = offset;
                    // If the socket has closed, the exit message may still wait to be read.
                    drop(socket.send(Message::text(json!({"type": "ack", "offset": offset}).to_string())).await);
                }
            }
            Message::Text(message) => {
                let message: Value = serde_json::from_str(&message)?;
                if message["type"] == "exit" {
                    return Ok((Exit::deserialize(message)?, String::from_utf8_lossy(&tail).replace('\r', "")));
                }
            }
            _ => {}
        }
    }
}

/// Returns where a graded run's time went, or why a correct program did not pass.
fn usage_of(run: &Run) -> Result<Usage, Failure> {
    let summary = &run.summary;
    let cases = run.report.cases.iter().map(|case| &case.result);
    let steps: Vec<&StepResult> = run.report.compile.iter().chain(cases).collect();
    if summary.verdict == Some(Verdict::Ok) {
        let queued = summary.started_at.map_or(0.0, |started| started.duration_since(summary.queued_at).as_secs_f64());
        let total = |ms: fn(&StepResult) -> u64| steps.iter().map(|step| ms(step)).sum::<u64>() as f64 / 1e3;
        return Ok(Usage { queued, wall: total(|step| step.wall_time_ms), cpu: total(|step| step.cpu_time_ms) });
    }
    let Some(step) = steps.iter().find(|step| step.verdict != Verdict::Ok) else {
        return Err(Failure::new(FailureKind::Other, summary.error.as_deref().unwrap_or("the run was cancelled")));
    };
    let kind = match step.cause.unwrap_or(step.verdict) {
        Verdict::TimeLimit => FailureKind::TimeLimit,
        Verdict::MemoryLimit => FailureKind::MemoryLimit,
        _ => FailureKind::Other,
    };
    let message = step.message.as_deref().unwrap_or_default();
    Err(Failure::new(kind, format!("the verdict is {}: {message} {}", json!(step.verdict), step.stderr)))
}

fn failure(error: anyhow::Error) -> Failure {
    if error.is::<NoServer>() || error.is::<reqwest::Error>() || error.is::<tungstenite::Error>() {
        return Failure::new(FailureKind::Unreachable, format!("the connection failed: {}", error.root_cause()));
    }
    let is_away =
        [StatusCode::BAD_GATEWAY, StatusCode::SERVICE_UNAVAILABLE].iter().any(|code| StatusError::is(&error, *code));
    Failure::new(if is_away { FailureKind::Unreachable } else { FailureKind::Other }, format!("{error:#}"))
}
