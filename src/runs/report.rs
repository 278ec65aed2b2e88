//! What clients read: runs, their results and the queue's counts.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    error::RunError, native::RunReport, offload::offload_if_large, outcome::Outcome, queue::waiting::WaitsFor, stored,
};
use crate::{
    model::run::{RunStatus, RunSummary, Seq},
    spool::{CHUNK_BYTES, Spool, Spooled},
    store::runs::RunStore,
};

/// A run, with its result once it is `done`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Run {
    #[serde(flatten)]
    pub summary: RunSummary,
    #[serde(flatten)]
    pub report: RunReport,
}

/// One way to show a run.
pub trait View: Send + 'static {
    /// Tells this view from every other. Clients that read a run in views of the same name get the same bytes.
    fn name(&self) -> String;

    /// Only a run that is `done` has an outcome. Its hidden cases are not redacted yet.
    fn render(self, summary: RunSummary, outcome: Option<Outcome>) -> Result<Vec<u8>, RunError>;
}

/// The native JSON: a `Run` if it is `done`, and else its summary.
pub struct JsonView {
    /// Shows what hidden cases read and printed.
    pub reveal: bool,
}

impl View for JsonView {
    fn name(&self) -> String {
        format!("json, reveal={}", self.reveal)
    }

    fn render(self, summary: RunSummary, outcome: Option<Outcome>) -> Result<Vec<u8>, RunError> {
        let Some(mut outcome) = outcome else {
            return Ok(serde_json::to_vec(&summary).expect("a summary is valid JSON"));
        };
        if !self.reveal {
            outcome.redact();
        }
        Ok(serde_json::to_vec(&Run { summary, report: outcome.into() }).expect("a run is valid JSON"))
    }
}

/// One of a step's two outputs.
#[derive(Clone, Copy, Debug)]
pub enum OutputStream {
    Stdout,
    Stderr,
}

/// The exact bytes that have been kept of a case's stream.
#[derive(Debug)]
pub struct StreamView {
    /// Counted from 1.
    pub case: usize,
    pub stream: OutputStream,
    pub reveal: bool,
}

impl View for StreamView {
    fn name(&self) -> String {
        format!("{self:?}")
    }

    fn render(self, _: RunSummary, outcome: Option<Outcome>) -> Result<Vec<u8>, RunError> {
        let case = outcome.and_then(|outcome| outcome.cases.into_iter().nth(self.case.checked_sub(1)?));
        let case = case.ok_or(RunError::UnknownCase)?;
        if case.hidden && !self.reveal {
            return Err(RunError::Forbidden("the case is hidden; its teacher can read it with reveal=true".into()));
        }
        Ok(match self.stream {
            OutputStream::Stdout => case.step.stdout.into(),
            OutputStream::Stderr => case.step.stderr.into(),
        })
    }
}

/// Shows a stored run. All who read a large one at the same time share one copy of it in the spool.
pub(super) async fn render(
    store: &RunStore,
    spool: &Spool,
    (seq, summary): (Seq, RunSummary),
    view: impl View,
) -> Result<Spooled, RunError> {
    let bytes = outcome_bytes(&summary);
    let name = (bytes > CHUNK_BYTES).then(|| format!("{}: {summary:?}", view.name()));
    let build = async {
        let room = spool.reserve(&summary.owner, bytes).await?;
        let outcome = read_outcome(store, seq, &summary).await?;
        let rendered = offload_if_large(bytes, move || view.render(summary, outcome)).await?;
        Ok(spool.keep(room, rendered).await)
    };
    match name {
        Some(name) => spool.share(name, build).await,
        None => build.await,
    }
}

/// At least the size of a run's stored outcome.
pub(super) fn outcome_bytes(summary: &RunSummary) -> usize {
    if summary.status == RunStatus::Done { summary.stored_bytes } else { 0 }
}

/// Reads the outcome of a run, if it is `done`.
pub(super) async fn read_outcome(
    store: &RunStore,
    seq: Seq,
    summary: &RunSummary,
) -> Result<Option<Outcome>, RunError> {
    if summary.status != RunStatus::Done {
        return Ok(None);
    }
    let encoded = store.outcome(seq).await?.ok_or(RunError::UnknownRun)?;
    let outcome = offload_if_large(encoded.len(), move || stored::decode_outcome(&encoded)).await;
    outcome.map(Some).map_err(|_| RunError::Unreadable("result"))
}

/// Runs, the newest first.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunPage {
    pub runs: Vec<RunSummary>,
    /// Pass it as `cursor` for the next page; `null` on the last one.
    pub next_cursor: Option<String>,
}

/// The number of runs in each state.
#[derive(Clone, Debug, Default, Serialize, ToSchema)]
pub struct QueueCounts {
    /// Waiting for a runner or for a run to end.
    pub ready: u64,
    pub running: u64,
    /// Behind another run with the same key.
    pub blocked: u64,
    /// Waiting for `notBefore` or for another delivery.
    pub delayed: u64,
    /// Failed, and not retried.
    pub failed: u64,
}

/// One environment's part of the queue.
#[derive(Clone, Debug, Default, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct EnvironmentQueue {
    #[serde(flatten)]
    pub counts: QueueCounts,
    /// What its ready runs wait for, if it has any.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub waits_for: Option<WaitsFor>,
    /// Why its runs get no runner or no worker.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// The state of the whole queue.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Queue {
    pub enabled: bool,
    /// Why no run starts although the queue is enabled. It goes on by itself when the cause has gone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stalled: Option<String>,
    /// The places of the server and of the workers that take runs.
    pub runs_at_once: usize,
    #[serde(flatten)]
    pub counts: QueueCounts,
    /// By the environment's id.
    pub environments: std::collections::BTreeMap<String, EnvironmentQueue>,
}
