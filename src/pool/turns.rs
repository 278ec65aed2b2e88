//! The order and the number of changes to environments.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::{OwnedMutexGuard, Semaphore, SemaphorePermit};

use super::machine::Machine;
use crate::{keyed_locks::KeyedLocks, model::EnvironmentId};

/// Admits one change at a time for each environment, and a few in all.
pub struct Turns {
    each: KeyedLocks<EnvironmentId>,
    all: Semaphore,
    /// Environments that are being created, for as long as their `Reservation` lives.
    coming: Mutex<HashMap<EnvironmentId, Weak<()>>>,
}

/// The right to change one environment, until it is dropped.
pub struct Turn<'a> {
    _environment: OwnedMutexGuard<()>,
    _permit: SemaphorePermit<'a>,
}

/// Counts toward `pool.max_environments` until the new environment itself does.
pub type Reservation = Arc<()>;

impl Turns {
    pub fn new(at_once: usize) -> Self {
        Self { each: KeyedLocks::default(), all: Semaphore::new(at_once), coming: Mutex::default() }
    }

    /// Reserves room for a new environment, unless there are `limit` already.
    pub fn reserve(&self, id: EnvironmentId, machine: &Machine, limit: usize) -> Option<Reservation> {
        let mut coming = self.coming.lock();
        coming.retain(|id, reservation| reservation.strong_count() > 0 && machine.environment(*id).is_none());
        let reservation = (machine.environments().count() + coming.len() < limit).then(Reservation::default)?;
        coming.insert(id, Arc::downgrade(&reservation));
        Some(reservation)
    }

    /// Waits for the turn to change the environment `id`.
    pub async fn take(&self, id: EnvironmentId) -> Turn<'_> {
        let environment = self.each.lock(id).await;
        Turn { _environment: environment, _permit: self.all.acquire().await.expect("the semaphore is never closed") }
    }
}
