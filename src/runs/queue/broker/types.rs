//! What the broker is told, and what it answers.

use std::sync::Arc;

use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::model::{
    EnvironmentId,
    run::{Millis, Seq},
};

/// A run is `failed` when this many deliveries have failed.
pub const MAX_DELIVERIES: u32 = 3;

/// A run's `key` together with its token's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key([u8; 16]);

impl Key {
    pub fn new(owner: &str, key: &str) -> Self {
        let hash = Sha256::new().chain_update(owner).chain_update([0]).chain_update(key).finalize();
        Self(std::array::from_fn(|index| hash[index]))
    }
}

/// All that is kept in memory of a run.
#[derive(Clone, Debug)]
pub struct QueuedRun {
    pub id: Uuid,
    pub owner: Arc<str>,
    pub environment: EnvironmentId,
    pub priority: u8,
    pub key: Option<Key>,
    pub size: u64,
    /// The run starts no earlier.
    pub due: Millis,
    /// Deliveries so far, the present one included.
    pub attempts: u32,
}

/// Names one delivery: one attempt of a worker at a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DeliveryId {
    pub seq: Seq,
    pub(super) serial: u64,
}

/// The queue's settings.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub at_once: usize,
    pub max_runs: u64,
    pub max_bytes: u64,
    pub retry_delay: Millis,
}

/// The limit that leaves no room for a new run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Full {
    Runs,
    Bytes,
    /// The token's own cap.
    Owner(u32),
}

/// What becomes of a run whose delivery has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nacked {
    Again {
        due: Millis,
    },
    /// Store it as failed, then `remove` it.
    Exhausted,
}

/// The number of an environment's runs in each state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub ready: u64,
    pub running: u64,
    pub blocked: u64,
    pub delayed: u64,
}
