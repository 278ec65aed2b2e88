//! The updates of environments that are under way, and how each environment's last one ended.
//!
//! An update goes on when its caller hangs up, so this is where its outcome can be found.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;
use utoipa::ToSchema;

use super::types::{PoolError, Put};
use crate::model::{EnvironmentId, EnvironmentSpec};

/// Past this many, the oldest is forgotten.
const MAX_UPDATES: usize = 1000;

/// An update waits while others have the turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum UpdateState {
    Waiting,
    Running,
    Succeeded,
    Failed,
}

/// An admin's request to create or replace an environment.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = EnvironmentUpdateStatus)]
pub struct UpdateView {
    pub execution_environment_id: EnvironmentId,
    pub state: UpdateState,
    /// The environment's name and image after the update. Both are known once it runs.
    pub name: Option<String>,
    pub image: Option<String>,
    /// What it is doing, or did last.
    pub step: Option<String>,
    /// How far that step has come, where it can tell.
    pub percent: Option<u8>,
    /// Why it failed.
    pub cause: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub started_at: Timestamp,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub finished_at: Option<Timestamp>,
}

#[derive(Default)]
struct Updates {
    /// In the order in which they began.
    by_number: BTreeMap<u64, UpdateView>,
    next_number: u64,
}

impl Updates {
    fn forget_finished(&mut self, id: EnvironmentId) {
        self.by_number.retain(|_, update| update.execution_environment_id != id || update.finished_at.is_none());
    }
}

/// The updates since this server started. Clones share them.
#[derive(Clone, Default)]
pub struct UpdateLog(Arc<Mutex<Updates>>);

impl UpdateLog {
    /// Oldest first.
    pub fn list(&self) -> Vec<UpdateView> {
        self.0.lock().by_number.values().cloned().collect()
    }

    pub fn begin(&self, id: EnvironmentId) -> LoggedUpdate {
        let view = UpdateView {
            execution_environment_id: id,
            state: UpdateState::Waiting,
            name: None,
            image: None,
            step: None,
            percent: None,
            cause: None,
            started_at: Timestamp::now(),
            finished_at: None,
        };
        let mut updates = self.0.lock();
        if updates.by_number.len() >= MAX_UPDATES {
            updates.by_number.pop_first();
        }
        let number = updates.next_number;
        updates.next_number += 1;
        updates.by_number.insert(number, view);
        LoggedUpdate { log: self.clone(), number }
    }

    /// Notes a step of the environment's running update. A `total` of 0 means that the step has no measure.
    pub fn progress(&self, id: EnvironmentId, step: &str, done: u64, total: u64) {
        let is_it =
            |update: &&mut UpdateView| update.execution_environment_id == id && update.state == UpdateState::Running;
        if let Some(update) = self.0.lock().by_number.values_mut().find(is_it) {
            update.step = Some(step.to_owned());
            update.percent = done.saturating_mul(100).checked_div(total).map(|percent| percent.min(100) as u8);
        }
    }

    /// Forgets how a deleted environment's last update ended.
    pub fn environment_deleted(&self, id: EnvironmentId) {
        self.0.lock().forget_finished(id);
    }
}

/// One update's entry. Dropped without `finish`, it counts as failed.
pub struct LoggedUpdate {
    log: UpdateLog,
    number: u64,
}

impl LoggedUpdate {
    /// Notes that it has its turn, and what it is to store.
    pub fn runs(&self, spec: &EnvironmentSpec) {
        if let Some(update) = self.log.0.lock().by_number.get_mut(&self.number) {
            update.state = UpdateState::Running;
            update.name.clone_from(&spec.name);
            update.image = Some(spec.image.clone());
        }
    }

    /// A request that was refused before it ran leaves no entry: it changed nothing, and is no news of the environment.
    pub fn finish(self, outcome: &Result<Put, PoolError>) {
        let mut updates = self.log.0.lock();
        if updates.by_number.get(&self.number).is_some_and(|update| update.state == UpdateState::Waiting) {
            updates.by_number.remove(&self.number);
        }
        drop(updates);
        self.end(outcome.as_ref().err().map(PoolError::to_string));
    }

    /// Records the end, unless it has one. `cause` is that of a failure.
    fn end(&self, cause: Option<String>) {
        let mut updates = self.log.0.lock();
        let unfinished = updates.by_number.get(&self.number).filter(|update| update.finished_at.is_none());
        let Some(update) = unfinished.cloned() else { return };
        let state = if cause.is_some() { UpdateState::Failed } else { UpdateState::Succeeded };
        updates.forget_finished(update.execution_environment_id);
        updates
            .by_number
            .insert(self.number, UpdateView { state, cause, finished_at: Some(Timestamp::now()), ..update });
    }
}

impl Drop for LoggedUpdate {
    fn drop(&mut self) {
        self.end(Some("it waited too long for its turn, or this server was not the active one".into()));
    }
}
