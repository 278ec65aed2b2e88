//! Tells from `/proc` whether a runner wants a core. The calls block.

use std::{
    fs,
    time::{Duration, Instant},
};

use super::cgroups::{Cgroups, field};
use crate::model::RunnerId;

/// A look costs about this many threads. A runner that takes more is looked at less often.
const THREADS_OF_A_LOOK: usize = 16;
/// The looks that are left out between two at a runner that can yield no further.
const SKIPPED_AT_THE_FLOOR: usize = 3;
/// An agent that has waited this long, for a core or for a lock that a program holds, gets a lift.
const LONG_AGENT_WAIT: Duration = Duration::from_millis(500);
/// After this long it gets its runner's whole weight.
const MAX_AGENT_WAIT: Duration = Duration::from_millis(1500);
/// The part of its weight that a lifted runner has at least. That is far above the floor, and far below a new command.
const LIFT: f64 = 1.0 / 64.0;
/// With more threads than this, a runner can fill the queue of a kernel lock.
const MANY_THREADS: usize = 32;

/// What is known of a runner's threads.
pub struct Activity {
    agent: i32,
    agent_wait: Option<AgentWait>,
    /// The thread that was busy last time, and most likely still is.
    busy_thread: Option<i32>,
    has_many_threads: bool,
    /// Whether it has many threads, which come and go or wait for each other. A fork bomb that starts or is
    /// killed queues them at the locks of libraries that all runners share, and every `exec` waits behind them.
    churns: bool,
    /// The looks for which the last finding still stands.
    looks_to_skip: usize,
}

/// A time in which the agent has wanted to run, and has not.
#[derive(Clone, Copy)]
struct AgentWait {
    /// The agent's count of context switches.
    switches: u64,
    since: Instant,
}

impl Activity {
    /// Looks at a runner for the first time.
    pub fn of(cgroups: &Cgroups, id: &RunnerId, agent: i32) -> Self {
        let threads = cgroups.threads(id);
        let (busy_thread, has_many_threads) = (find_busy(&threads), threads.len() > MANY_THREADS);
        Self { agent, agent_wait: None, busy_thread, has_many_threads, churns: false, looks_to_skip: 0 }
    }

    /// Whether the runner wanted a core at the last look.
    pub fn wants_a_core(&self) -> bool {
        self.agent_wait.is_some() || self.busy_thread.is_some()
    }

    /// Whether the runner wants a core. One that is `at_floor` is looked at less often.
    pub fn is_busy(&mut self, cgroups: &Cgroups, id: &RunnerId, at_floor: bool) -> bool {
        match self.looks_to_skip.checked_sub(1) {
            Some(left) => self.looks_to_skip = left,
            None => self.look(cgroups, id, at_floor),
        }
        self.wants_a_core()
    }

    /// The part of its weight that the runner needs now, whatever its debt, so that no limit and no neighbour waits for it.
    pub fn part_needed(&self) -> f64 {
        match self.agent_wait.map(|wait| wait.since.elapsed()).unwrap_or_default() {
            waited if waited >= MAX_AGENT_WAIT => 1.0,
            waited if waited >= LONG_AGENT_WAIT || self.churns => LIFT,
            _ => 0.0,
        }
    }

    fn look(&mut self, cgroups: &Cgroups, id: &RunnerId, at_floor: bool) {
        let agent = status(self.agent).filter(|status| is_runnable(status) || is_blocked(status));
        self.agent_wait = agent.as_deref().map(switches).map(|switches| {
            let unchanged = self.agent_wait.filter(|wait| wait.switches == switches);
            unchanged.unwrap_or(AgentWait { switches, since: Instant::now() })
        });
        if agent.is_some() {
            return;
        }
        let still_busy = self.busy_thread.filter(|thread| status(*thread).is_some_and(|text| is_runnable(&text)));
        if still_busy.is_none() || self.has_many_threads {
            let threads = cgroups.threads(id);
            let any_blocked = || threads.iter().any(|thread| status(*thread).is_some_and(|text| is_blocked(&text)));
            self.has_many_threads = threads.len() > MANY_THREADS;
            self.churns = self.has_many_threads && (still_busy.is_none() || any_blocked());
            self.busy_thread = still_busy.or_else(|| find_busy(&threads));
            self.looks_to_skip = threads.len() / THREADS_OF_A_LOOK;
        }
        if at_floor && self.busy_thread.is_some() {
            self.looks_to_skip = self.looks_to_skip.max(SKIPPED_AT_THE_FLOOR);
        }
    }
}

/// One of `threads` that wants a core, trying the newest first. One that has exited since it was
/// listed counts, or a program could hide by handing its work from one process to the next.
fn find_busy(threads: &[i32]) -> Option<i32> {
    threads.iter().rev().copied().find(|thread| status(*thread).is_none_or(|text| is_runnable(&text)))
}

/// The thread's file `status`. Reading its `stat` would wait for an `exec` that may itself wait for a core.
fn status(thread: i32) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(format!("/proc/{thread}/status")).ok()?).into())
}

fn is_runnable(status: &str) -> bool {
    status.contains("\nState:\tR")
}

/// Whether a thread waits for a kernel lock or for the disk.
fn is_blocked(status: &str) -> bool {
    status.contains("\nState:\tD")
}

fn switches(status: &str) -> u64 {
    ["voluntary_ctxt_switches:", "nonvoluntary_ctxt_switches:"].into_iter().filter_map(|name| field(status, name)).sum()
}

/// The machine's threads that run or wait for a core. If that is unknown, there may be any number.
pub fn runnable_threads() -> usize {
    let load = fs::read_to_string("/proc/loadavg").unwrap_or_default();
    let running = load.split(' ').nth(3).and_then(|field| field.split('/').next()?.parse().ok());
    running.unwrap_or(usize::MAX)
}
