//! What the broker is told, and what it answers.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::model::{
    Environment, EnvironmentId,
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
    /// Tells that environment from a later one with the same id. It is nil for an environment that has no uid, and
    /// `None` for a run that an earlier release admitted.
    pub environment_uid: Option<Uuid>,
    /// Where its checkers run, once a worker has given it back for lack of that environment.
    pub checker_environment: Option<EnvironmentId>,
    pub priority: u8,
    pub key: Option<Key>,
    pub size: u64,
    /// The size of what is stored of the cases that have been graded.
    pub progress_bytes: u64,
    /// The run starts no earlier.
    pub due: Millis,
    /// Deliveries so far, the present one included.
    pub attempts: u32,
}

impl QueuedRun {
    /// Whether the run was admitted to `environment`, which has its id, and not to an earlier one.
    pub fn belongs_to(&self, environment: &Environment) -> bool {
        self.environment_uid.is_none_or(|uid| uid == environment.pin.uid.unwrap_or_default())
    }

    /// A hash of its token's name and its key, or of the name alone. No key is empty.
    pub fn scope(&self) -> [u8; 16] {
        self.key.unwrap_or_else(|| Key::new(&self.owner, "")).0
    }

    /// The environments that a worker must have to grade it.
    pub fn environments(&self) -> impl Iterator<Item = EnvironmentId> {
        std::iter::once(self.environment).chain(self.checker_environment)
    }
}

/// Names one delivery: one attempt at a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DeliveryId {
    pub seq: Seq,
    pub(super) serial: u64,
}

/// The queue's settings.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    /// The server's own places.
    pub at_once: usize,
    /// Further places of the server and of each worker, for tokens that have had nothing running for `spare_after`.
    pub spare_places: usize,
    pub spare_after: Millis,
    /// How long a delivery goes on before it yields.
    pub time_slice: Millis,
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

/// Why a delivery ended without a result and without a fault. It is not counted as an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Interruption {
    /// Its runner had gone before it was used, or a further one did not come. The run keeps its place in line.
    NoRunner,
    /// It was handed to a worker ahead, and no place fell free in time. The run keeps its place in line.
    NoPlace,
    /// Its worker has been told to stop. The run keeps its place in line.
    Drained,
    /// The store was out of service. The run keeps its place in line.
    Outage,
    /// Another token needed its place or its runner. The run keeps its place in line.
    Preempted,
    /// It made way between two cases, and goes behind the runs that have not.
    Yielded,
    /// A case got too little CPU time to be judged. The run yields, and waits for the retry delay.
    Overloaded,
}

impl Interruption {
    /// The cause, as the run's events tell it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::NoRunner => "it waits for another runner",
            Self::NoPlace => "it waits for a free place",
            Self::Drained => "its worker is stopping",
            Self::Outage => "it waits for the store of runs",
            Self::Preempted => "it made way for a token that had nothing running",
            Self::Yielded => "it made way for runs that have waited",
            Self::Overloaded => "the machine was too busy to time a case",
        }
    }
}

/// What becomes of a run whose delivery has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nacked {
    Again {
        due: Millis,
    },
    /// The queue is stalled, which may be the cause. The run waits again, and the delivery does not count.
    Excused,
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
