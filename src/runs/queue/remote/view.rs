//! Workers, as admins see them.

use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;

use super::messages::Readiness;
use crate::model::EnvironmentId;

/// Who grades runs.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkerList {
    /// False if the server leaves all grading to workers.
    pub server_grades: bool,
    /// By name. Several may have the same one.
    pub workers: Vec<WorkerView>,
}

/// Whether a worker gets runs. Only one that is `ready` does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum WorkerState {
    Ready,
    /// It finishes the runs that it has, and then stops.
    Draining,
    /// It has been silent for `TIDEPOOL_RUNS_WORKER_TIMEOUT`.
    Lost,
    /// It is of another release.
    Incompatible,
}

impl WorkerState {
    pub const ALL: [(Self, &str); 4] = [
        (Self::Ready, "ready"),
        (Self::Draining, "draining"),
        (Self::Lost, "lost"),
        (Self::Incompatible, "incompatible"),
    ];
}

/// One process of `tidepool worker`.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Worker)]
pub struct WorkerView {
    /// The `node` in its results.
    pub name: String,
    pub state: WorkerState,
    /// Why it is lost or incompatible.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub reason: Option<String>,
    pub version: String,
    /// The runs that it grades at once.
    pub places: usize,
    /// The runs that it has now, with those in spare places and those handed to it ahead.
    pub running: usize,
    /// Its results since it started.
    pub graded: u64,
    #[schema(value_type = String, format = DateTime)]
    pub started_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub last_seen_at: Timestamp,
    /// Those that allow workers.
    pub environments: Vec<WorkerEnvironment>,
}

/// Whether a worker can grade in an environment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum WorkerEnvironmentState {
    /// It pulls the image, or tries it out.
    Preparing,
    Ready,
    /// It tries again by itself.
    Failed,
}

/// An environment on one worker.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkerEnvironment {
    pub execution_environment_id: EnvironmentId,
    pub state: WorkerEnvironmentState,
    /// Why it has failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub reason: Option<String>,
}

impl WorkerEnvironment {
    pub fn new(execution_environment_id: EnvironmentId, readiness: &Readiness) -> Self {
        let (state, reason) = match readiness {
            Readiness::Preparing => (WorkerEnvironmentState::Preparing, None),
            Readiness::Ready => (WorkerEnvironmentState::Ready, None),
            Readiness::Failed(cause) => (WorkerEnvironmentState::Failed, Some(cause.clone())),
        };
        Self { execution_environment_id, state, reason }
    }
}
