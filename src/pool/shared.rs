//! What the pool's handles and its task have in common.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64},
    },
};

use parking_lot::{Mutex, RwLock};
use tokio::{
    sync::{mpsc, watch},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use super::{machine::Rules, report::Reporter, turns::Turns, types::EndedLease};
use crate::{
    backend::{Capabilities, Parts},
    events::Events,
    model::{Environment, EnvironmentId, LanguageProbe},
};

/// Whether this server serves its pools.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Requests wait. The text says for what.
    Starting(String),
    /// Another server leads. The text says which lock it holds.
    Standby(&'static str),
    Active {
        outage: Option<String>,
    },
    Stopped,
}

/// An update that the server began by itself, because an image changed in place.
pub enum Refresh {
    /// Claims wait for it until `done` is cancelled, or until `wait_until`.
    UnderWay { done: CancellationToken, wait_until: Instant },
    /// The former runners go on serving, and the next attempt is not made before `retry_at`.
    Failed { retry_at: Instant },
}

/// The parts of a pool that are outside its machine.
pub struct Shared {
    pub parts: Parts,
    pub capabilities: Capabilities,
    pub rules: Rules,
    /// How to look for each language of the catalogue.
    pub probes: Vec<LanguageProbe>,
    pub reporter: Reporter,
    pub mode: watch::Receiver<Mode>,
    /// A copy of the machine's environments, which saves each claim a round trip to the task.
    pub served: RwLock<BTreeMap<EnvironmentId, Arc<Environment>>>,
    /// Set while `served` is empty only because a term has ended.
    pub is_between_terms: AtomicBool,
    pub turns: Turns,
    pub refreshes: Mutex<HashMap<EnvironmentId, Refresh>>,
    /// Keeps the order of requests that wait for the recovery, since `mode` wakes its waiters at random.
    pub recovery_queue: tokio::sync::Mutex<()>,
    pub next_request: AtomicU64,
    pub ended_leases: mpsc::UnboundedSender<EndedLease>,
    /// The other end of `ended_leases`, until whoever saves workspaces takes it.
    pub unread_ended_leases: Mutex<Option<mpsc::UnboundedReceiver<EndedLease>>>,
}

impl Shared {
    pub fn new(
        parts: Parts,
        rules: Rules,
        probes: Vec<LanguageProbe>,
        events: Events,
        mode: watch::Receiver<Mode>,
    ) -> Self {
        let (ended_leases, unread) = mpsc::unbounded_channel();
        Self {
            capabilities: parts.backend.capabilities(),
            parts,
            turns: Turns::new(rules.creates_at_once),
            rules,
            probes,
            reporter: Reporter::new(events),
            mode,
            served: RwLock::default(),
            is_between_terms: AtomicBool::new(true),
            refreshes: Mutex::default(),
            recovery_queue: tokio::sync::Mutex::default(),
            next_request: AtomicU64::new(0),
            ended_leases,
            unread_ended_leases: Mutex::new(Some(unread)),
        }
    }
}
