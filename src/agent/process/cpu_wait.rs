//! Measures the time for which a process tree could have run, and had no core.
//!
//! The kernel's own figure for each thread is not enough. It is missing under gVisor, it goes with a process that
//! exits, and it includes the waits for the tree's other threads, which are the program's own doing. So samples find the
//! time in which any thread was runnable, and the tree's CPU time is taken off that.

use std::time::{Duration, Instant};

use super::tree::{self, Stat};
use crate::agent::sys::Pid;

/// A tree's wait for a core so far.
pub struct CpuWait {
    total: Duration,
    started: Instant,
    last_sample: Instant,
    was_runnable: bool,
    runnable_time: Duration,
}

impl CpuWait {
    pub fn new(started: Instant) -> Self {
        Self { total: Duration::ZERO, started, last_sample: started, was_runnable: true, runnable_time: Duration::ZERO }
    }

    pub fn total(&self) -> Duration {
        self.total
    }

    /// Takes in a sample of the tree, which has used `cpu_time` so far.
    pub fn sample(&mut self, tree: &[(Pid, Stat)], cpu_time: Duration) {
        let threads: Vec<_> = tree.iter().flat_map(|(pid, stat)| tree::schedules(*pid, stat)).collect();
        // A command that is about to start or has just ended is in no list.
        if !threads.is_empty() {
            self.was_runnable = threads.iter().any(|thread| thread.is_runnable);
        }
        self.advance(Instant::now(), cpu_time);
        // The kernel's figure catches a wait that ended between two samples.
        let longest = threads.iter().map(|thread| thread.waited).max().unwrap_or_default();
        self.total = self.total.max(longest.min(self.started.elapsed().saturating_sub(cpu_time)));
    }

    /// Counts the time up to `now` as the last sample found the tree.
    pub fn advance(&mut self, now: Instant, cpu_time: Duration) {
        if self.was_runnable {
            self.runnable_time += now.saturating_duration_since(self.last_sample);
        }
        self.last_sample = self.last_sample.max(now);
        self.total = self.total.max(self.runnable_time.saturating_sub(cpu_time));
    }
}
