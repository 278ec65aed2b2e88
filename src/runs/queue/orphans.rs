//! Fails the runs whose environment has been deleted, also if another one has been given its id since.

use std::{collections::HashMap, sync::Arc};

use tokio::task::JoinHandle;

use super::ledger::Ledger;
use crate::{
    model::EnvironmentId,
    pool::{Pool, PoolError},
};

/// Looks for such runs, in one search at a time for each environment.
pub struct Orphans {
    ledger: Arc<Ledger>,
    pool: Pool,
    searches: HashMap<EnvironmentId, JoinHandle<()>>,
}

impl Orphans {
    pub fn new(ledger: Arc<Ledger>, pool: Pool) -> Self {
        Self { ledger, pool, searches: HashMap::new() }
    }

    /// Starts a search among the runs that wait in `environment`, unless one is under way.
    pub fn look_in(&mut self, environment: EnvironmentId) {
        self.searches.retain(|_, search| !search.is_finished());
        let search = || tokio::spawn(fail_orphans(self.ledger.clone(), self.pool.clone(), environment));
        self.searches.entry(environment).or_insert_with(search);
    }
}

/// The error of such a run.
pub fn cause(id: EnvironmentId) -> String {
    format!("environment {id} has been deleted")
}

async fn fail_orphans(ledger: Arc<Ledger>, pool: Pool, id: EnvironmentId) {
    // A run that is admitted later may belong to an environment that is made later.
    let last_seq = ledger.state().broker.last_seq();
    let present = match pool.stored_environment(id).await {
        Ok(environment) => Some(environment),
        // The runs of a damaged environment wait for its repair.
        Err(PoolError::UnknownEnvironment) if pool.is_damaged(id).await == Ok(false) => None,
        Err(_) => return,
    };
    let change = ledger.clone();
    let failed = ledger.detach(async move {
        let orphans = change.state().broker.cancel_waiting(|seq, run| {
            let is_orphan = present.as_ref().is_none_or(|environment| !run.belongs_to(environment));
            seq <= last_seq && run.environment == id && is_orphan
        });
        if !orphans.is_empty() {
            tracing::warn!(environment = %id, runs = orphans.len(), "runs have failed: their environment was deleted");
        }
        change.fail(orphans, cause(id)).await
    });
    let _ = failed.await;
}
