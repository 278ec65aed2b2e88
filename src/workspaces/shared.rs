//! What claims, saves and upkeep have in common: the stores, and each workspace's turn.

use std::{io, pin::pin, time::Duration};

use jiff::Timestamp;
use opentelemetry::{KeyValue, metrics::Counter};
use serde_json::json;
use tokio::{
    sync::{Notify, OnceCell, OwnedMutexGuard},
    time::timeout,
};

use super::error::WorkspaceError;
use crate::{
    budget::{Reservation, SharedBudget},
    config::{WorkspaceSettings, variable},
    disk,
    events::{Audience, Events},
    keyed_locks::KeyedLocks,
    pool::{LeaseState, Pool},
    store::{
        Stores,
        blobs::{Blobs, Namespace},
        workspaces::{Usage, WorkspaceEntry, WorkspaceIndex, WorkspaceKey},
    },
    telemetry,
};

/// Saves that move bytes at once, and as many restores. Each holds about a megabyte, and a token gets half of them.
const TRANSFERS_AT_ONCE: u64 = 64;
/// How long one waits for its place. It is long, since a last save that gives up loses work.
const QUEUE_TIME: Duration = Duration::from_secs(3600);
/// How often a request that waits for a save asks the pool again, in case the save ends without a word.
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The right to change one workspace's entry.
pub type Turn = OwnedMutexGuard<()>;

pub struct Shared {
    pub pool: Pool,
    pub blobs: Blobs,
    pub settings: WorkspaceSettings,
    pub saving: SharedBudget,
    pub restoring: SharedBudget,
    /// A blob may have become unused.
    pub has_garbage: Notify,
    pub stores: Stores,
    index: OnceCell<WorkspaceIndex>,
    turns: KeyedLocks<WorkspaceKey>,
    /// Some workspace has lost its holder.
    freed: Notify,
    events: Events,
    saves: Counter<u64>,
}

impl Shared {
    pub fn new(pool: Pool, settings: &WorkspaceSettings, stores: &Stores, events: Events) -> Self {
        let saves = telemetry::meter()
            .u64_counter("tidepool_workspace_saves")
            .with_description("Saves of workspaces that stored a change or failed")
            .build();
        // The series starts at 0, since one that starts at its first failure raises no alert.
        saves.add(0, &[KeyValue::new("outcome", "failed")]);
        Self {
            pool,
            blobs: stores.blobs(Namespace::Workspaces),
            settings: settings.clone(),
            saving: SharedBudget::of_places(TRANSFERS_AT_ONCE),
            restoring: SharedBudget::of_places(TRANSFERS_AT_ONCE),
            has_garbage: Notify::new(),
            stores: stores.clone(),
            index: OnceCell::new(),
            turns: KeyedLocks::default(),
            freed: Notify::new(),
            events,
            saves,
        }
    }

    /// The index, which only the active server opens.
    pub async fn index(&self) -> Result<&WorkspaceIndex, WorkspaceError> {
        self.pool.recovered().await?;
        Ok(self.index.get_or_try_init(|| self.stores.open_workspaces()).await?)
    }

    /// Waits for one of `places`.
    pub async fn place(places: &SharedBudget, owner: &str) -> Result<Reservation, WorkspaceError> {
        places.take_place(owner, QUEUE_TIME).await.map_err(|_| WorkspaceError::Files("too many transfers wait".into()))
    }

    pub async fn in_time<T>(
        &self,
        transfer: impl Future<Output = Result<T, WorkspaceError>>,
    ) -> Result<T, WorkspaceError> {
        let (time, setting) = (self.settings.save_time, variable("workspaces.save_time"));
        let late = |_| Err(WorkspaceError::Files(format!("copying the workspace took more than {time:?} ({setting})")));
        timeout(time, transfer).await.unwrap_or_else(late)
    }

    /// Fails if `bytes` more would take the room that graded runs need.
    pub fn check_room(&self, bytes: usize) -> Result<(), WorkspaceError> {
        let full = || io::Error::new(io::ErrorKind::StorageFull, "the server's disk is nearly full").into();
        disk::has_room_for_buffer(self.stores.data().path(), bytes).then_some(()).ok_or_else(full)
    }

    pub fn quota(&self) -> Usage {
        Usage { count: self.settings.token_count.max, bytes: self.settings.token_size.max }
    }

    pub async fn turn(&self, key: &WorkspaceKey) -> Turn {
        self.turns.lock(key.clone()).await
    }

    /// Takes the turn of a workspace that no lease has, and returns its entry if there is one. It waits for the last
    /// save of a lease that has ended.
    pub async fn free_turn(&self, key: &WorkspaceKey) -> Result<(Turn, Option<WorkspaceEntry>), WorkspaceError> {
        let index = self.index().await?;
        loop {
            let mut freed = pin!(self.freed.notified());
            freed.as_mut().enable();
            let turn = self.turn(key).await;
            let entry = index.get(key).await?;
            let Some((holder, entry)) = entry.clone().and_then(|entry| Some((entry.holder.clone()?, entry))) else {
                return Ok((turn, entry));
            };
            match self.pool.lease_state(&holder).await? {
                LeaseState::Leased => return Err(WorkspaceError::InUse(holder)),
                LeaseState::Saving => drop(turn),
                LeaseState::Over => {
                    let cause = "its runner was gone before the last save".into();
                    return Ok((turn, Some(self.free(entry, Some(cause)).await?)));
                }
            }
            let _ = timeout(RECHECK_INTERVAL, freed).await;
        }
    }

    /// Takes the workspace from its holder. `failure` says why the last save failed. The caller has the turn.
    pub async fn free(&self, entry: WorkspaceEntry, failure: Option<String>) -> Result<WorkspaceEntry, WorkspaceError> {
        if let Some(cause) = &failure {
            self.announce(&entry, "failed", Some(cause));
        }
        let entry = WorkspaceEntry { holder: None, used_at: Timestamp::now(), save_error: failure, ..entry };
        self.index().await?.put(&entry).await?;
        self.freed.notify_waiters();
        Ok(entry)
    }

    /// Tells the event stream of a change: `saved`, `failed`, `deleted` or `expired`.
    pub fn announce(&self, entry: &WorkspaceEntry, change: &'static str, cause: Option<&str>) {
        let WorkspaceKey { owner, name } = &entry.key;
        if matches!(change, "saved" | "failed") {
            self.saves.add(1, &[KeyValue::new("outcome", change)]);
        }
        if cause.is_some() {
            // The cause may name a learner's file, so only the event has it.
            tracing::warn!(token = owner, workspace = %name, "a workspace was not saved; its saveError says why");
        }
        let fields = json!({"name": name, "runnerId": entry.holder, "change": change, "cause": cause});
        self.events.publish("workspace", Audience::Owner(owner.clone()), fields);
    }
}
