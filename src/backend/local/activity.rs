//! Tells from `/proc` whether a runner wants a core, and how much of one it gets. The calls block.

use std::{
    fs,
    time::{Duration, Instant},
};

use super::cgroups::{Cgroups, field};
use crate::model::RunnerId;

/// A sample should read about this many threads. A runner that takes more is sampled less often.
const THREADS_OF_A_SAMPLE: usize = 16;
/// The rounds that are left out between two samples of a runner that can yield no further.
const SKIPPED_AT_THE_FLOOR: usize = 3;
/// A runner with more busy processes than this, and more than two for each core, is a swarm.
const MAX_BUSY_PROCESSES: usize = 8;
/// CPU time is read for runners with no more threads than this.
const MAX_TIMED_THREADS: usize = 8;

/// What is known of a runner's threads.
pub struct Activity {
    agent: i32,
    agent_wait: Option<AgentWait>,
    threads: Vec<i32>,
    /// The CPU time of `threads` when it was last read.
    cpu_time: Option<Duration>,
    /// The thread that was busy last time, and most likely still is.
    busy_thread: Option<i32>,
    max_busy_processes: usize,
    is_swarm: bool,
    /// The rounds for which the last sample still stands.
    rounds_to_skip: usize,
}

/// A time in which every sample has found the agent active.
#[derive(Clone, Copy)]
struct AgentWait {
    since: Instant,
    /// The agent's count of context switches, and when that last changed.
    switches: u64,
    last_ran: Instant,
}

impl Activity {
    /// Samples a runner for the first time.
    pub fn of(cgroups: &Cgroups, id: &RunnerId, agent: i32, cores: usize) -> Self {
        let mut activity = Self {
            agent,
            agent_wait: None,
            threads: Vec::new(),
            cpu_time: None,
            busy_thread: None,
            max_busy_processes: MAX_BUSY_PROCESSES.max(2 * cores),
            is_swarm: false,
            rounds_to_skip: 0,
        };
        activity.sample_threads(cgroups, id);
        if activity.wants_a_core() {
            activity.take_cpu_time();
        }
        activity
    }

    /// Samples the runner again, if that is due. One that is `at_floor` is sampled less often.
    pub fn update(&mut self, cgroups: &Cgroups, id: &RunnerId, at_floor: bool) {
        if let Some(left) = self.rounds_to_skip.checked_sub(1) {
            self.rounds_to_skip = left;
            return;
        }
        self.sample_agent();
        self.sample_threads(cgroups, id);
        if self.agent_wait.is_some() {
            self.rounds_to_skip = 0;
        } else if at_floor && self.busy_thread.is_some() {
            self.rounds_to_skip = self.rounds_to_skip.max(SKIPPED_AT_THE_FLOOR);
        }
    }

    /// Whether the runner wanted a core in the last sample.
    pub fn wants_a_core(&self) -> bool {
        self.agent_wait.is_some() || self.busy_thread.is_some()
    }

    /// Whether any sample has found many busy processes.
    pub fn is_swarm(&self) -> bool {
        self.is_swarm
    }

    /// For how long the agent has had work to do.
    pub fn agent_busy_time(&self) -> Duration {
        self.agent_wait.map(|wait| wait.since.elapsed()).unwrap_or_default()
    }

    /// For how long the agent has not run at all, because it waits for a core or for a lock that a program holds.
    pub fn agent_stalled_time(&self) -> Duration {
        self.agent_wait.map(|wait| wait.last_ran.elapsed()).unwrap_or_default()
    }

    /// The runner's CPU time since the last call. It is known only for a few threads that have stayed the same.
    pub fn take_cpu_time(&mut self) -> Option<Duration> {
        let threads = Some(&self.threads).filter(|threads| threads.len() <= MAX_TIMED_THREADS)?;
        let before = std::mem::replace(&mut self.cpu_time, threads.iter().map(|thread| cpu_time(*thread)).sum());
        self.cpu_time?.checked_sub(before?)
    }

    fn sample_agent(&mut self) {
        self.agent_wait = status(self.agent).filter(|status| is_active(status)).map(|status| {
            let (switches, now) = (switches(&status), Instant::now());
            match self.agent_wait {
                Some(wait) if wait.switches == switches => wait,
                wait => AgentWait { since: wait.map_or(now, |wait| wait.since), switches, last_ran: now },
            }
        });
    }

    fn sample_threads(&mut self, cgroups: &Cgroups, id: &RunnerId) {
        self.busy_thread.take_if(|thread| !status(*thread).is_some_and(|text| is_runnable(&text)));
        if self.is_swarm && self.busy_thread.is_some() {
            return;
        }
        let threads = cgroups.threads(id);
        if threads != self.threads {
            (self.threads, self.cpu_time) = (threads, None);
        }
        self.busy_thread = self.busy_thread.or_else(|| find_busy(&self.threads));
        if self.busy_thread.is_none() {
            self.rounds_to_skip = self.threads.len() / THREADS_OF_A_SAMPLE;
        } else if !self.is_swarm && self.threads.len() > self.max_busy_processes {
            let processes = cgroups.processes(id);
            let mut active =
                processes.iter().rev().filter_map(|process| status(*process)).filter(|text| is_active(text));
            self.is_swarm = processes.len() > self.max_busy_processes && active.nth(self.max_busy_processes).is_some();
            self.rounds_to_skip = if self.is_swarm { 0 } else { processes.len() / THREADS_OF_A_SAMPLE };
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

/// A kernel that keeps no such figures shows zeros.
fn cpu_time(thread: i32) -> Option<Duration> {
    let figures = fs::read_to_string(format!("/proc/{thread}/schedstat")).ok().filter(|text| text != "0 0 0\n")?;
    figures.split(' ').next()?.parse().ok().map(Duration::from_nanos)
}

fn is_runnable(status: &str) -> bool {
    status.contains("\nState:\tR")
}

/// Whether a thread runs, or waits for a core, a kernel lock or the disk.
fn is_active(status: &str) -> bool {
    is_runnable(status) || status.contains("\nState:\tD")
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
