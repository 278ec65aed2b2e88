//! A process tree's CPU time and peak memory.
//!
//! The kernel's own figures for reaped processes are exact, and are all that a short or single
//! process needs. Samples add what they miss: the memory of processes that live at the same time,
//! and the time of children whose parent ignores `SIGCHLD`. Every figure is a lower bound, so the
//! largest one is kept.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use rustix::param::clock_ticks_per_second;

use super::{
    cpu_wait::CpuWait,
    memory::{TreeMemory, page_kb},
    tree::{self, Stat},
};
use crate::agent::{
    accounts::Account,
    sys::{Pid, ReapedUsage},
};

const FREQUENT_INTERVAL: Duration = Duration::from_millis(10);
const MIN_RARE_INTERVAL: Duration = Duration::from_millis(50);
const MAX_RARE_INTERVAL: Duration = Duration::from_secs(10);
/// A sample of a terminal's tree stops past this many busy processes, and its memory is then that of the largest so far.
const MAX_BUSY_PROCESSES: usize = 8;

/// How closely a tree is measured.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sampling {
    /// Less often as the command ages, since thousands of terminals may be open.
    Rare,
    Frequent,
    /// Frequent, for a tree with a memory limit. Mapped files do not count, and waits for a core are measured.
    Limited,
}

/// What a tree has used so far.
pub struct Meter {
    pub cpu_time: Duration,
    cpu_wait: CpuWait,
    pub memory_kb: u64,
    sampling: Sampling,
    started: Instant,
    next_sample: Instant,
    /// The CPU ticks of each process in the last sample, by its pid and start time.
    running_ticks: BTreeMap<(Pid, u64), u64>,
    /// The CPU ticks of the sampled processes that have exited.
    exited_ticks: u64,
    history: MemoryHistory,
}

/// What the samples tell about the kernel's peak of resident memory, which includes mapped files.
#[derive(Default)]
struct MemoryHistory {
    /// The most mapped memory in a sample.
    max_mapped_kb: u64,
    /// The most own memory that the tree can have had between two samples: each page takes a fault.
    max_possible_kb: u64,
    last_kb: u64,
    last_faults: u64,
}

impl MemoryHistory {
    fn count_faults(&mut self, faults: u64) {
        let possible = self.last_kb + faults.saturating_sub(self.last_faults) * page_kb();
        self.max_possible_kb = self.max_possible_kb.max(possible);
    }
}

impl Meter {
    pub fn new(sampling: Sampling) -> Self {
        let started = Instant::now();
        Self {
            cpu_time: Duration::ZERO,
            cpu_wait: CpuWait::new(started),
            memory_kb: 0,
            sampling,
            started,
            next_sample: started + interval(sampling, Duration::ZERO),
            running_ticks: BTreeMap::new(),
            exited_ticks: 0,
            history: MemoryHistory::default(),
        }
    }

    pub fn next_sample(&self) -> Instant {
        self.next_sample
    }

    /// The time for which the tree could have run, and had no core.
    pub fn cpu_wait(&self) -> Duration {
        self.cpu_wait.total()
    }

    /// Takes in the kernel's figures for the processes that the supervisor has reaped.
    pub fn include_reaped(&mut self, usage: ReapedUsage) {
        self.cpu_time = self.cpu_time.max(usage.cpu_time);
        let mut peak_kb = usage.peak_kb;
        if self.sampling == Sampling::Limited {
            self.cpu_wait.advance(Instant::now(), self.cpu_time);
            peak_kb = peak_kb.saturating_sub(self.history.max_mapped_kb);
            // A file that was mapped after the last sample is in the peak too, but took few faults, since
            // the kernel maps its pages in batches. gVisor counts no faults.
            if usage.page_faults > 0 {
                self.history.count_faults(usage.page_faults);
                peak_kb = peak_kb.min(self.history.max_possible_kb);
            }
        }
        self.memory_kb = self.memory_kb.max(peak_kb);
    }

    /// Measures the supervisor's descendants now.
    pub fn sample(&mut self, supervisor: Pid, learner: &Account) {
        let (began, spent_before) = (Instant::now(), own_cpu_time());
        // Parents are read first, so a child that is reaped meanwhile is missed, not counted twice.
        let root = Stat::of(supervisor).unwrap_or_default();
        // A lease with many busy processes has little CPU time, and its agent needs that to keep the time limit.
        let max_busy = if self.sampling == Sampling::Rare { MAX_BUSY_PROCESSES } else { usize::MAX };
        let tree = tree::stats(supervisor, max_busy);
        let ticks = self.count_ticks(root.reaped_ticks, &tree);
        self.cpu_time = self.cpu_time.max(Duration::from_millis(ticks * 1000 / clock_ticks_per_second()));

        let memory = TreeMemory::read(&tree);
        let mapped = if self.sampling == Sampling::Limited { memory.shared(learner) } else { memory.mapped() };
        let is_crowded = tree.iter().filter(|(_, stat)| stat.runnable).count() > max_busy;
        let anonymous = if is_crowded {
            memory.largest_anonymous()
        } else {
            memory.anonymous(self.memory_kb.saturating_sub(mapped), learner)
        };
        let memory_kb = mapped + anonymous;
        self.memory_kb = self.memory_kb.max(memory_kb);

        if self.sampling == Sampling::Limited {
            let faults =
                root.reaped_faults + tree.iter().map(|(_, stat)| stat.own_faults + stat.reaped_faults).sum::<u64>();
            self.history.count_faults(faults);
            self.history.last_faults = faults;
            self.history.last_kb = memory_kb;
            self.history.max_mapped_kb = self.history.max_mapped_kb.max(memory.mapped());
            self.cpu_wait.sample(&tree, self.cpu_time);
        }

        // A large tree gets no more than a tenth of a core spent on it.
        let spent = own_cpu_time().saturating_sub(spent_before);
        self.next_sample = began + interval(self.sampling, self.started.elapsed()).max(spent * 10);
    }

    fn count_ticks(&mut self, reaped: u64, tree: &[(Pid, Stat)]) -> u64 {
        let by_parents = reaped + tree.iter().map(|(_, stat)| stat.own_ticks + stat.reaped_ticks).sum::<u64>();
        let mut running: BTreeMap<_, _> =
            tree.iter().map(|(pid, stat)| ((*pid, stat.start_time), stat.own_ticks)).collect();
        for (&(pid, start_time), &ticks) in &self.running_ticks {
            if running.contains_key(&(pid, start_time)) {
                continue;
            }
            // A walk can miss a process that is passing to another parent.
            if Stat::of(pid).is_some_and(|stat| stat.start_time == start_time) {
                running.insert((pid, start_time), ticks);
            } else {
                self.exited_ticks += ticks;
            }
        }
        self.running_ticks = running;
        by_parents.max(self.exited_ticks + self.running_ticks.values().sum::<u64>())
    }
}

fn interval(sampling: Sampling, age: Duration) -> Duration {
    match sampling {
        Sampling::Rare => (age / 2).clamp(MIN_RARE_INTERVAL, MAX_RARE_INTERVAL),
        Sampling::Frequent | Sampling::Limited => FREQUENT_INTERVAL,
    }
}

fn own_cpu_time() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
