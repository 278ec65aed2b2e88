//! What goes into the workers' tables, and what comes out.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use uuid::Uuid;

use crate::model::run::{Millis, WorkerId};

/// The channel on which the server listens, and the payload that tells of a worker's new status.
pub(super) const SERVER_CHANNEL: &str = "reports";
pub(super) const NEW_STATUS: &str = "status";

/// The channel on which a worker listens. Names are short, and a collision only wakes a worker for nothing.
pub(super) fn channel_of(worker: WorkerId) -> String {
    format!("w{:08x}", worker.as_u128() as u32)
}

/// Names one stored delivery. No two have the same, and a server's later ones sort after its earlier ones.
pub type FencingToken = Uuid;

/// What the server wants of a delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Continue = 0,
    /// Make way after the present case.
    Yield = 1,
    /// Make way at once.
    Preempt = 2,
}

impl Signal {
    pub(super) fn from_stored(number: i64) -> Self {
        [Self::Yield, Self::Preempt].into_iter().find(|signal| *signal as i64 == number).unwrap_or(Self::Continue)
    }
}

/// A delivery, as the server sees it.
pub struct StoredDelivery {
    pub token: FencingToken,
    pub worker: WorkerId,
    pub assignment: Vec<u8>,
}

/// A delivery without a report, as its worker sees it.
pub struct OpenDelivery {
    pub token: FencingToken,
    pub assignment: Vec<u8>,
    pub signal: Signal,
}

/// What workers grade by.
pub struct StoredPlan {
    pub revision: Uuid,
    /// Of the server that wrote it.
    pub release: String,
    pub body: Vec<u8>,
}

/// A worker's last heartbeat.
#[derive(Clone, Debug)]
pub struct StoredWorker {
    pub id: WorkerId,
    pub name: String,
    pub release: String,
    pub started_at: Millis,
    pub seen_at: Millis,
    /// The heartbeat's age, by the database's clock.
    pub silence: Duration,
    pub status: Vec<u8>,
}

/// All workers, and all deliveries as of no earlier moment.
pub struct Survey {
    pub workers: Vec<StoredWorker>,
    /// Whether each delivery has a report.
    pub deliveries: HashMap<FencingToken, bool>,
}

/// What the server writes in one transaction. Writing it twice does no harm.
#[derive(Default)]
pub struct Changes {
    pub plan: Option<StoredPlan>,
    pub assigned: Vec<StoredDelivery>,
    pub signals: BTreeMap<FencingToken, Signal>,
    pub removed: Vec<FencingToken>,
    pub forgotten: Vec<WorkerId>,
    /// The workers that should look at once.
    pub notified: BTreeSet<WorkerId>,
}
