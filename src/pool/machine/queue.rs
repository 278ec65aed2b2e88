//! The claims that wait for a runner of one environment.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use super::protocol::RequestId;
use crate::{model::Purpose, pool::types::Claim};

/// A claim that has no runner yet.
#[derive(Debug)]
pub struct Waiter {
    pub request: RequestId,
    pub claim: Claim,
    pub since: Instant,
    pub deadline: Instant,
    /// The claimant hung up while its lease was being recorded.
    pub withdrawn: bool,
}

/// Claims in the order in which they are served: interactive ones first, then by arrival.
#[derive(Debug, Default)]
pub struct Queue {
    /// Keyed by whether the claim is for a graded run, and then by its request.
    waiters: BTreeMap<(bool, RequestId), Waiter>,
    deadlines: BTreeSet<(Instant, RequestId)>,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.waiters.len()
    }

    pub fn first(&self) -> Option<&Waiter> {
        self.waiters.values().next()
    }

    pub fn next_deadline(&self) -> Option<(Instant, RequestId)> {
        self.deadlines.first().copied()
    }

    pub fn insert(&mut self, waiter: Waiter) {
        self.deadlines.insert((waiter.deadline, waiter.request));
        self.waiters.insert((waiter.claim.purpose == Purpose::Run, waiter.request), waiter);
    }

    pub fn remove(&mut self, request: RequestId) -> Option<Waiter> {
        let waiter = self.waiters.remove(&(false, request)).or_else(|| self.waiters.remove(&(true, request)))?;
        self.deadlines.remove(&(waiter.deadline, request));
        Some(waiter)
    }
}
