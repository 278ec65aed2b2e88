//! What the machine knows of one environment's pool.

use std::{collections::BTreeMap, sync::Arc};

use tokio::time::Instant;

use super::{demand::Demand, protocol::RequestId, queue::Queue, retry::Retry, runner::Slot};
use crate::{
    backend::BackendError,
    model::{Environment, RunnerId},
    pool::types::StateCounts,
};

/// The time in an update while the former runners still serve and the new ones boot.
#[derive(Debug)]
pub struct Renewal {
    pub request: Option<RequestId>,
    pub former: Arc<Environment>,
    pub deadline: Instant,
}

/// One environment with its runners and its waiting claims.
#[derive(Debug, Default)]
pub struct Group {
    /// `None` while only runners remain.
    pub environment: Option<Arc<Environment>>,
    pub fingerprint: String,
    pub renewal: Option<Renewal>,
    /// An update is under way, so listings leave the environment alone.
    pub updating: bool,
    /// Listings that began before this step say nothing about the environment.
    pub known_at: u64,

    /// Runners by age, for each `Slot`.
    slots: [BTreeMap<u64, RunnerId>; 4],
    pub counts: StateCounts,
    /// Runners that were found running, and will be idle once they are linked.
    pub recovering: usize,
    pub queue: Queue,
    pub demand: Demand,
    /// The number of idle runners that the pool aims at.
    pub target: usize,
    /// When the last claimed runner may be replaced, if its claim found the pool full.
    pub refill_from: Option<Instant>,

    pub retry: Retry,
    /// The last failure to boot a runner, until one boots, and when it was counted.
    pub failure: Option<(BackendError, Instant)>,
    pub timer: Option<Instant>,
}

impl Group {
    pub fn slot(&self, slot: Slot) -> &BTreeMap<u64, RunnerId> {
        &self.slots[slot as usize]
    }

    pub fn slot_mut(&mut self, slot: Slot) -> &mut BTreeMap<u64, RunnerId> {
        &mut self.slots[slot as usize]
    }

    pub fn count(&self, slot: Slot) -> usize {
        self.slot(slot).len()
    }

    /// The runners that count toward the pool's size.
    pub fn supply(&self) -> usize {
        self.count(Slot::Ready) + self.count(Slot::Warming)
    }

    /// The runners that a claim could get now, or after the moment that a link takes.
    pub fn available(&self) -> usize {
        self.count(Slot::Ready) + self.count(Slot::Outgoing) + self.recovering
    }

    /// The supply that the pool needs for its target and its waiting claims.
    pub fn wanted(&self) -> usize {
        self.target + self.queue.len()
    }

    /// The end of the refill's delay, while that lasts. Any further need of a runner ends it.
    pub fn refill_delayed_until(&self, now: Instant) -> Option<Instant> {
        let lacks_only_one = self.supply() + 1 == self.target && self.queue.len() == 0;
        self.refill_from.filter(|from| *from > now && lacks_only_one && self.count(Slot::Ready) > 0)
    }

    pub fn runners(&self) -> Vec<RunnerId> {
        self.slots.iter().flat_map(BTreeMap::values).cloned().collect()
    }

    pub fn out_of_room(&self) -> bool {
        matches!(self.failure, Some((BackendError::AtCapacity(_), _)))
    }

    pub fn outdates(&self, fingerprint: &str) -> bool {
        self.environment.is_none() || self.fingerprint != fingerprint
    }

    /// Whether a lease on a runner with this fingerprint drains because of an update.
    pub fn drains(&self, fingerprint: &str) -> bool {
        self.renewal.is_none()
            && self.fingerprint != fingerprint
            && self.environment.as_ref().is_some_and(|environment| environment.pin.drain_leases)
    }

    pub fn forget_failures(&mut self) {
        self.retry = Retry::default();
        self.failure = None;
    }
}
