//! When something that failed is tried again.

use std::time::Duration;

use tokio::time::Instant;

use crate::backoff::Backoff;

const FIRST_DELAY: Duration = Duration::from_millis(100);

/// Counts failures in a row, and holds the time of the next attempt.
#[derive(Debug, Default)]
pub struct Retry {
    failures: u32,
    until: Option<Instant>,
}

impl Retry {
    /// Starts as if there had been `failures` already, so that the first delay is longer.
    pub fn after(failures: u32) -> Self {
        Self { failures, until: None }
    }

    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// Counts a failure and starts a delay of at most `max`.
    pub fn fail(&mut self, now: Instant, max: Duration, rng: &mut fastrand::Rng) {
        self.failures = self.failures.saturating_add(1);
        self.wait(now, max, rng);
    }

    /// Starts the present delay again, without counting a failure.
    pub fn wait(&mut self, now: Instant, max: Duration, rng: &mut fastrand::Rng) {
        self.until = Some(now + Backoff::new(FIRST_DELAY, max).delay_with(self.failures, rng));
    }

    /// The end of the delay, if that is still to come.
    pub fn pending(&self, now: Instant) -> Option<Instant> {
        self.until.filter(|until| *until > now)
    }

    /// Ends the delay, and keeps the count.
    pub fn skip_delay(&mut self) {
        self.until = None;
    }
}
