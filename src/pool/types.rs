//! What callers give to the pool and get from it.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde::Serialize;
use tokio::sync::oneshot;
use utoipa::ToSchema;

use crate::{
    backend::BackendError,
    model::{
        Ending, Environment, EnvironmentId, IdleBehavior, Lease, LeaseOptions, MappedPort, Purpose, RunnerId,
        RunnerState, WorkspaceName,
    },
    text::fold_case,
};

/// Why the pool did not do what was asked. Clients see the texts.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PoolError {
    #[error("no such execution environment")]
    UnknownEnvironment,
    #[error("the runner is gone, or is not leased to this client")]
    RunnerGone,
    /// The caller's condition on the present environment or runner does not hold.
    #[error("{0}")]
    Changed(String),
    /// The caller's input is at fault.
    #[error("{0}")]
    Invalid(String),
    /// There is no runner or no room for one.
    #[error("{0}")]
    Overloaded(String),
    /// The backend or the runner does not answer.
    #[error("{0}")]
    Unreachable(String),
    /// This server stands by, or is stopping.
    #[error("{0}")]
    Unavailable(String),
    /// The backend refused, through no fault of the caller.
    #[error("{0}")]
    Failed(String),
    /// The caller is at a cap.
    #[error("{0}")]
    TooMany(String),
}

impl PoolError {
    pub(super) fn not_leading() -> Self {
        Self::Unavailable("this server is no longer the active one".into())
    }

    pub(super) fn stopping() -> Self {
        Self::Unavailable("the server is stopping".into())
    }

    /// Converts the error of a call that was made from the caller's input, so that a rejection blames that input.
    pub(super) fn of_input(error: BackendError) -> Self {
        match error {
            BackendError::Rejected(cause) => Self::Invalid(cause),
            other => other.into(),
        }
    }
}

impl From<BackendError> for PoolError {
    fn from(error: BackendError) -> Self {
        match error {
            BackendError::Gone => Self::RunnerGone,
            BackendError::AtCapacity(cause) => Self::Overloaded(cause),
            BackendError::Unreachable(cause) => Self::Unreachable(cause),
            BackendError::Conflict | BackendError::Rejected(_) => Self::Failed(error.to_string()),
        }
    }
}

/// A request for a lease.
#[derive(Clone, Debug)]
pub struct Claim {
    pub environment: EnvironmentId,
    /// The name of the claimant's token.
    pub owner: String,
    /// Seconds of inactivity after which the lease ends; 0 means never.
    pub timeout: u32,
    /// A run waits behind interactive claims, and leaves half of the pool to them.
    pub purpose: Purpose,
    /// The most interactive leases and waiting claims that the owner may have.
    pub max_owned: Option<u32>,
    pub options: LeaseOptions,
}

/// A lease with a workspace that has ended. Its runner stays, and its record keeps the lease, until this is dropped.
/// So if the server dies before the save, the lease is still there for the next one.
#[derive(Debug)]
pub struct EndedLease {
    pub runner: RunnerId,
    pub lease: Lease,
    /// Why the sandbox is gone, if it is.
    pub lost: Option<String>,
    pub(super) _done: oneshot::Sender<()>,
}

/// Where a runner's lease stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeaseState {
    Leased,
    /// It has ended, and its workspace is being saved.
    Saving,
    Over,
}

/// The runner that a claim got.
#[derive(Clone, Debug)]
pub struct Claimed {
    pub id: RunnerId,
    pub mapped_ports: Vec<MappedPort>,
    pub node: Option<String>,
    /// What the runner was made from.
    pub environment: Arc<Environment>,
}

/// Which runners a caller may reach.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Access {
    /// Reaches the leases of the token with this name.
    Owner(String),
    /// Reaches every lease.
    Admin,
    /// Reaches every lease and every held runner, and deletes any runner.
    Inspect,
}

/// What a request does in a runner. It decides when a draining lease can end without harm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessKind {
    /// Lists or reads files, or does something else that leaves nothing behind.
    Files,
    /// Writes files that the next requests are likely to need.
    Upload,
    /// An upload that first empties the workspace, so that a draining lease can end without loss.
    Reset,
    Execution,
    /// Neither resets the inactivity timer nor delays a drain, as for a viewer or a periodic save.
    Passive,
}

/// Why a request in a runner was cut short.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EndReason {
    /// Only the link broke: the lease and its files stay.
    LinkBroke,
    Deleted,
    /// By inactivity, or by the environment's `maxLeaseTime`.
    TimedOut,
    /// The lease has ended, and the runner stays because it is held.
    Held {
        timed_out: bool,
    },
    Ended(Ending),
}

/// What putting an environment did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Put {
    Created,
    Replaced,
}

/// Runners in each state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, ToSchema)]
pub struct StateCounts {
    pub booting: u32,
    pub idle: u32,
    pub leased: u32,
    pub released: u32,
    pub stopping: u32,
    pub unknown: u32,
}

impl StateCounts {
    pub(super) fn of(&mut self, state: RunnerState) -> &mut u32 {
        match state {
            RunnerState::Booting => &mut self.booting,
            RunnerState::Idle => &mut self.idle,
            RunnerState::Leased => &mut self.leased,
            RunnerState::Released => &mut self.released,
            RunnerState::Stopping => &mut self.stopping,
            RunnerState::Unknown => &mut self.unknown,
        }
    }

    pub(super) fn named(self) -> [(&'static str, u32); 6] {
        let Self { booting, idle, leased, released, stopping, unknown } = self;
        [
            ("booting", booting),
            ("idle", idle),
            ("leased", leased),
            ("released", released),
            ("stopping", stopping),
            ("unknown", unknown),
        ]
    }

    pub(super) fn total(self) -> u32 {
        self.named().iter().map(|(_, count)| count).sum()
    }
}

/// How an environment's pool is doing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolStatus {
    pub id: EnvironmentId,
    /// Of the pinned image, where the backend can tell.
    pub digest: Option<String>,
    /// The version of each language that it serves, by the language's id.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub language_versions: BTreeMap<String, String>,
    pub prewarming_pool_size: u32,
    /// The size that the pool aims at now, with demand and `warmUp`.
    pub target_pool_size: u32,
    /// Runners that a claim could get now: the idle ones that are not held, and after a restart those
    /// that are running and about to be linked.
    pub available: u32,
    pub runners: StateCounts,
    pub waiting_claims: u32,
    /// Why the pool is not full.
    pub reason: Option<String>,
}

/// A runner, for admins.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Runner)]
pub struct RunnerView {
    pub id: RunnerId,
    pub execution_environment_id: EnvironmentId,
    pub state: RunnerState,
    pub idle_behavior: IdleBehavior,
    /// The name of the token that holds its lease.
    pub owner: Option<String>,
    pub node: Option<String>,
    /// From the backend: a job id, a partition, GPUs.
    pub attributes: BTreeMap<String, String>,
    /// Why it cannot be used yet or any more, or why its lease drains without an admin's wish.
    pub reason: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub last_activity_at: Timestamp,
    pub running_executions: u32,
    /// As its lease's claim gave it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>, nullable = false)]
    pub metadata: Option<serde_json::Value>,
    /// Its lease's workspace.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub workspace: Option<WorkspaceName>,
}

impl RunnerView {
    /// Whether `text` is part of its id, its workspace's name or a value in its metadata, in any letter case.
    pub fn matches(&self, text: &str) -> bool {
        let wanted = fold_case(text);
        let has = |found: &str| fold_case(found).contains(&wanted);
        let mut values: Vec<_> = self.metadata.iter().collect();
        while let Some(value) = values.pop() {
            match value {
                serde_json::Value::Object(fields) => values.extend(fields.values()),
                serde_json::Value::Array(items) => values.extend(items),
                serde_json::Value::String(text) if has(text) => return true,
                serde_json::Value::Number(_) | serde_json::Value::Bool(_) if has(&value.to_string()) => return true,
                _ => {}
            }
        }
        has(self.id.as_str()) || self.workspace.as_ref().is_some_and(|name| has(name.as_str()))
    }
}
