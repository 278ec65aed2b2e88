//! What clients are doing in a runner.

use std::time::Duration;

use tokio::time::Instant;

use super::protocol::Now;
use crate::pool::types::AccessKind;

/// The requests that are in a runner, and when the last one came and went.
#[derive(Debug)]
pub struct Activity {
    /// When a request last began, or reset the inactivity timer.
    last: Now,
    last_left: Instant,
    /// Live `RunnerGuard`s, and those of them that are executions.
    guards: u32,
    executions: u32,
    in_click: bool,
}

impl Activity {
    pub fn new(now: Now) -> Self {
        Self { last: now, last_left: now.instant, guards: 0, executions: 0, in_click: false }
    }

    pub fn last(&self) -> Now {
        self.last
    }

    pub fn executions(&self) -> u32 {
        self.executions
    }

    /// Since when nothing has run or waited in the runner, or `None` while something does.
    pub fn quiet_since(&self) -> Option<Instant> {
        (self.guards == 0).then(|| self.last.instant.max(self.last_left))
    }

    /// Whether the latest requests belong to a click: an upload, and the requests that follow it
    /// without a pause. A client that lost its runner within a click would go on without its files.
    pub fn in_click(&self) -> bool {
        self.in_click
    }

    /// Assumes a click, for a lease whose requests went to another server until now.
    pub fn assume_click(&mut self) {
        self.in_click = true;
    }

    /// Counts a new guard. A pause of `quiet_time` before it has ended the last click.
    pub fn enter(&mut self, kind: AccessKind, now: Now, quiet_time: Duration) {
        if matches!(kind, AccessKind::Upload | AccessKind::Reset) {
            self.in_click = true;
        } else if self.quiet_since().is_some_and(|since| since + quiet_time <= now.instant) {
            self.in_click = false;
        }
        self.guards += 1;
        self.executions += u32::from(kind == AccessKind::Execution);
        self.last = now;
    }

    pub fn touch(&mut self, now: Now) {
        self.last = now;
    }

    /// Counts a dropped guard. The counts saturate, since a guard can date from an earlier term as leader.
    pub fn leave(&mut self, kind: AccessKind, now: Instant) {
        self.guards = self.guards.saturating_sub(1);
        self.executions = self.executions.saturating_sub(u32::from(kind == AccessKind::Execution));
        self.last_left = now;
    }
}
