//! Why an environment's ready runs have not started.

use serde::Serialize;
use utoipa::ToSchema;

use super::ledger::State;
use crate::model::EnvironmentId;

/// What ready runs wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum WaitsFor {
    /// All places are taken.
    Place,
    /// The server has no runner for them yet.
    Runner,
    /// No worker can grade them, and the server leaves all grading to workers.
    Worker,
    /// An admin has paused the queue.
    Queue,
    /// The store is out of service.
    Store,
}

impl WaitsFor {
    pub const ALL: [(Self, &str); 5] = [
        (Self::Place, "place"),
        (Self::Runner, "runner"),
        (Self::Worker, "worker"),
        (Self::Queue, "queue"),
        (Self::Store, "store"),
    ];
}

impl State {
    /// What the ready runs of `environment` wait for, and what is wrong if anything is.
    pub fn waits_for(&self, environment: EnvironmentId) -> (WaitsFor, Option<String>) {
        let shortage = self.shortages.get(&environment).cloned();
        match self.broker.unserved(environment) {
            _ if !self.broker.is_enabled() => (WaitsFor::Queue, None),
            _ if self.outage.is_some() => (WaitsFor::Store, None),
            None => (WaitsFor::Place, None),
            Some(run) if !self.broker.server_grades() => (WaitsFor::Worker, Some(self.roster.why_unserved(run))),
            Some(_) if shortage.is_none() && self.supplied.contains(&environment) => (WaitsFor::Place, None),
            Some(_) => (WaitsFor::Runner, shortage),
        }
    }
}
