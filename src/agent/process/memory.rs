//! Reading a process tree's resident memory from /proc. All figures are in kB.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use rustix::param::page_size;

use super::tree::{Stat, read_proc};
use crate::{
    agent::{accounts::Account, sys::Pid},
    wire::INPUT_FILE_NAME,
};

/// How `smaps` names shared memory, as opposed to a file that happens to be in memory.
const SHARED_MEMORY_NAMES: [&str; 5] = ["/dev/zero", "/SYSV", "/memfd:", "/dev/shm/", "[anon_shmem:"];
/// Less shared memory than this is not worth reading `smaps` for.
const MIN_SHARED: u64 = 2 << 10;
/// A walk of page tables waits for the process's lock on them, which it may hold while it waits for a core.
/// After this time no further process is walked.
const MAX_WALK_TIME: Duration = Duration::from_millis(100);

pub fn page_kb() -> u64 {
    page_size() as u64 / 1024
}

/// One process's memory.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Resident {
    size: u64,
    anonymous: u64,
    /// Files and shared memory.
    mapped: u64,
}

impl Resident {
    fn of(pid: Pid) -> Option<Self> {
        let text = read_proc(&format!("/proc/{pid}/statm"))?;
        let mut fields = text.split(' ').map(|pages| Some(pages.parse::<u64>().ok()? * page_kb()));
        let (size, resident, mapped) = (fields.next()??, fields.next()??, fields.next()??);
        Some(Self { size, anonymous: resident.saturating_sub(mapped), mapped })
    }
}

/// The memory of the processes in a tree, at one moment.
pub struct TreeMemory(Vec<(Pid, Resident)>);

impl TreeMemory {
    pub fn read(tree: &[(Pid, Stat)]) -> Self {
        let all: BTreeMap<_, _> = tree.iter().filter_map(|(pid, _)| Some((*pid, Resident::of(*pid)?))).collect();
        // Between `vfork` and `exec`, a child shows its parent's memory.
        let distinct = tree.iter().filter_map(|(pid, stat)| {
            let own = all.get(pid)?;
            (all.get(&stat.parent) != Some(own)).then_some((*pid, *own))
        });
        Self(distinct.collect())
    }

    /// Mapped files and shared memory. Processes mostly map the same, so this is the largest process's.
    pub fn mapped(&self) -> u64 {
        self.0.iter().map(|(_, resident)| resident.mapped).max().unwrap_or(0)
    }

    /// The largest process's heap and stacks. Unlike `anonymous`, this never waits.
    pub fn largest_anonymous(&self) -> u64 {
        self.0.iter().map(|(_, resident)| resident.anonymous).max().unwrap_or(0)
    }

    /// Heaps and stacks. Pages that a fork shares count once, unless the sum is below `exact_above` anyway.
    pub fn anonymous(&self, exact_above: u64, owner: &Account) -> u64 {
        let sum = self.0.iter().map(|(_, resident)| resident.anonymous).sum();
        if self.0.len() < 2 || sum <= exact_above {
            return sum;
        }
        // Only a walk of the page tables finds shared pages, and only the owner may ask for one.
        let share = |&(pid, before): &(Pid, Resident)| {
            let rollup = read_proc(&format!("/proc/{pid}/smaps_rollup")).unwrap_or_default();
            let still_held = || Resident::of(pid).map_or(0, |now| now.anonymous.min(before.anonymous));
            field(&rollup, "Pss_Anon:").unwrap_or_else(still_held)
        };
        let began = Instant::now();
        let walk = || self.0.iter().take_while(|_| began.elapsed() < MAX_WALK_TIME).map(share).sum();
        owner.acting(walk).unwrap_or(sum)
    }

    /// The shared memory that the processes have mapped, each page counted once.
    pub fn shared(&self, owner: &Account) -> u64 {
        let has_much = |pid: Pid| {
            let status = read_proc(&format!("/proc/{pid}/status")).unwrap_or_default();
            field(&status, "RssShmem:").is_some_and(|size| size >= MIN_SHARED)
        };
        let candidates = self.0.iter().filter(|(pid, resident)| resident.mapped >= MIN_SHARED && has_much(*pid));
        let paths: Vec<_> = candidates.map(|(pid, _)| format!("/proc/{pid}/smaps")).collect();
        if paths.is_empty() {
            return 0;
        }
        let sum = || paths.iter().filter_map(|path| read_proc(path)).map(|smaps| shared_memory(&smaps)).sum();
        owner.acting(sum).unwrap_or(0)
    }
}

/// The number after `name` at the start of a line.
fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.split_ascii_whitespace().next()?.parse().ok())
}

/// Adds up a process's proportional share of the shared memory in its `smaps`.
fn shared_memory(smaps: &str) -> u64 {
    let mut sum = 0;
    let mut counts = false;
    for line in smaps.lines() {
        let mut words = line.split_ascii_whitespace();
        match words.next() {
            Some("Pss:") if counts => sum += field(line, "Pss:").unwrap_or(0),
            // A mapping's first line: addresses, permissions, offset, device, inode and name.
            Some(first) if !first.ends_with(':') => {
                let is_shared = words.next().is_some_and(|permissions| permissions.ends_with('s'));
                let name = words.nth(3).unwrap_or_default();
                let is_memory = SHARED_MEMORY_NAMES.iter().any(|start| name.starts_with(start));
                counts = is_shared && is_memory && !name.ends_with(INPUT_FILE_NAME);
            }
            _ => {}
        }
    }
    sum
}
