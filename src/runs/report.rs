//! What clients read: runs, their results and the queue's counts.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{error::RunError, native::RunReport, offload::offload_if_large, stored};
use crate::{
    model::run::{RunStatus, RunSummary, Seq},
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

/// Gives a stored run as JSON: a `Run` if it is `done`, and else its summary.
pub(super) async fn run_json(store: &RunStore, seq: Seq, summary: RunSummary) -> Result<Vec<u8>, RunError> {
    if summary.status != RunStatus::Done {
        return Ok(serde_json::to_vec(&summary).expect("a summary is valid JSON"));
    }
    let encoded = store.outcome(seq).await?.ok_or(RunError::UnknownRun)?;
    let json = offload_if_large(encoded.len(), move || {
        let outcome = stored::decode_outcome(&encoded).map_err(|_| RunError::Unreadable("result"))?;
        drop(encoded);
        Ok(serde_json::to_vec(&Run { summary, report: outcome.into() }).expect("a run is valid JSON"))
    });
    json.await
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
pub struct EnvironmentQueue {
    #[serde(flatten)]
    pub counts: QueueCounts,
    /// Why its runs get no runner.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// The state of the whole queue.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Queue {
    pub enabled: bool,
    pub runs_at_once: usize,
    #[serde(flatten)]
    pub counts: QueueCounts,
    /// By the environment's id.
    pub environments: std::collections::BTreeMap<String, EnvironmentQueue>,
}
