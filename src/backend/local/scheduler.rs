//! Finds the busy runners, and gives their cgroups the weights that `shares` decides on. The calls block.
//!
//! A runner is busy if one of its threads runs or waits for a core. Unlike CPU time, that also shows a
//! loop that gets little of a crowded machine, and it reads the same in both versions of cgroups.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    ops::Bound,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{
    cgroups::{Cgroups, field},
    shares::{self, Contender, Debt, Grading, resting_weight},
};
use crate::model::{Megahertz, Purpose, RunnerId};

/// The time between two rounds.
pub const INTERVAL: Duration = Duration::from_millis(100);
/// The threads that a round looks at to find more busy runners. The next round goes on from there.
const SEARCHED_THREADS: usize = 200;
/// A watched runner costs a round this many threads on average. One that takes more is looked at less often.
const WATCHED_THREADS: usize = 16;
/// An agent that has waited this long, for a core or for a lock that a program holds, gets its runner's whole weight until it has run.
const MAX_AGENT_WAIT: Duration = Duration::from_secs(1);
/// A weight is written again once it is off by this part.
const TOLERANCE: f64 = 0.05;

/// Shares the cores among the runners that are in use.
pub struct Scheduler {
    cores: usize,
    grading_share: f64,
    /// Held only briefly, since claims wait for it.
    table: Mutex<Table>,
    /// Held for a whole round.
    rounds: Mutex<Rounds>,
}

#[derive(Default)]
struct Table {
    leases: BTreeMap<RunnerId, Member>,
    graded: HashMap<RunnerId, Member>,
    graded_weight: f64,
}

#[derive(Clone, Copy)]
struct Member {
    cpu: Megahertz,
    agent: i32,
    /// The weight that its cgroup has.
    weight: f64,
}

/// What one round leaves to the next.
struct Rounds {
    last: Instant,
    watched: HashMap<RunnerId, Watched>,
    searched_up_to: Option<RunnerId>,
}

/// A lease that is busy, or has a debt.
struct Watched {
    contender: Contender,
    agent: i32,
    /// The thread that was busy last time, and most likely still is.
    busy_thread: Option<i32>,
    /// The agent's count of context switches, and since when it has waited at that count.
    agent_waits: Option<(u64, Instant)>,
    /// The rounds for which the last finding still stands.
    rounds_to_skip: usize,
}

impl Scheduler {
    pub fn new(cores: usize, grading_percent: u32) -> Self {
        let rounds = Rounds { last: Instant::now(), watched: HashMap::new(), searched_up_to: None };
        let grading_share = f64::from(grading_percent) / 100.0;
        Self { cores, grading_share, table: Mutex::default(), rounds: Mutex::new(rounds) }
    }

    /// Takes in a runner that has come into use, and whose cgroup has its resting weight.
    pub fn add(&self, cgroups: &Cgroups, id: &RunnerId, cpu: Megahertz, agent: i32, purpose: Purpose) {
        let mut member = Member { cpu, agent, weight: resting_weight(cpu) };
        let mut table = self.table.lock();
        match purpose {
            Purpose::Interactive => _ = table.leases.entry(id.clone()).or_insert(member),
            Purpose::Run => {
                // Most runs are over before the next round.
                member.set_weight(cgroups, id, table.graded_weight.max(member.weight));
                table.graded.insert(id.clone(), member);
            }
        }
    }

    /// Forgets a runner. It gets its whole weight back, since its processes need a core to exit.
    pub fn remove(&self, cgroups: &Cgroups, id: &RunnerId) {
        let mut table = self.table.lock();
        table.graded.remove(id);
        if let Some(mut member) = table.leases.remove(id) {
            member.set_weight(cgroups, id, resting_weight(member.cpu));
        }
    }

    /// Looks at the runners, and corrects their weights.
    pub fn round(&self, cgroups: &Cgroups) {
        let mut rounds = self.rounds.lock();
        let now = Instant::now();
        let elapsed = now - std::mem::replace(&mut rounds.last, now);
        for (id, watched) in &mut rounds.watched {
            match watched.rounds_to_skip.checked_sub(1) {
                Some(left) => watched.rounds_to_skip = left,
                None => watched.look(cgroups, id),
            }
            watched.contender.debt = watched.contender.debt.after(elapsed, watched.contender.busy);
        }
        // Weights matter only while threads wait for a core. This thread is one of those counted.
        let unseen = if runnable_threads() > self.cores { self.search(cgroups, &mut rounds) } else { 0.0 };

        let contenders: Vec<_> = rounds.watched.values().map(|watched| watched.contender).collect();
        let runners = self.table.lock().graded.len().min(self.cores);
        let weights = shares::divide(&contenders, unseen, Grading { share: self.grading_share, runners });
        let mut rested = Vec::new();
        for ((id, watched), weight) in rounds.watched.iter().zip(weights.leases) {
            let mut table = self.table.lock();
            let Some(member) = table.leases.get_mut(id) else {
                rested.push(id.clone());
                continue;
            };
            let has_rested = !watched.contender.busy && watched.contender.debt.is_within_allowance();
            let agent_starves = watched.agent_waits.is_some_and(|(_, since)| since.elapsed() >= MAX_AGENT_WAIT);
            let weight = if has_rested || agent_starves { resting_weight(member.cpu) } else { weight };
            member.set_weight(cgroups, id, weight);
            rested.extend(has_rested.then(|| id.clone()));
        }
        for id in rested {
            rounds.watched.remove(&id);
        }

        let mut table = self.table.lock();
        table.graded_weight = weights.graded;
        for (id, member) in &mut table.graded {
            member.set_weight(cgroups, id, weights.graded.max(resting_weight(member.cpu)));
        }
    }

    /// Looks at the next leases in turn, and watches those that are busy. Returns the estimated weight of
    /// the busy ones among the rest.
    fn search(&self, cgroups: &Cgroups, rounds: &mut Rounds) -> f64 {
        let (next, total): (Vec<_>, _) = {
            let table = self.table.lock();
            let start = rounds.searched_up_to.take().map_or(Bound::Unbounded, Bound::Excluded);
            let in_turn = table.leases.range((start, Bound::Unbounded)).chain(&table.leases).take(table.leases.len());
            let unwatched = in_turn.filter(|(id, _)| !rounds.watched.contains_key(id));
            let next = unwatched.take(SEARCHED_THREADS).map(|(id, member)| (id.clone(), *member)).collect();
            (next, table.leases.len().saturating_sub(rounds.watched.len()))
        };
        let (mut threads_seen, mut leases_seen, mut found) = (0, 0, 0.0);
        for (id, member) in next {
            if threads_seen >= SEARCHED_THREADS {
                break;
            }
            let threads = cgroups.threads(&id);
            threads_seen += threads.len();
            leases_seen += 1;
            if let Some(thread) = find_busy(&threads) {
                found += member.weight;
                let contender = Contender { cpu: member.cpu, debt: Debt::default(), busy: true };
                let watched = Watched {
                    contender,
                    agent: member.agent,
                    busy_thread: Some(thread),
                    agent_waits: None,
                    rounds_to_skip: 0,
                };
                rounds.watched.insert(id.clone(), watched);
            }
            rounds.searched_up_to = Some(id);
        }
        found * total.saturating_sub(leases_seen) as f64 / leases_seen.max(1) as f64
    }
}

impl Member {
    fn set_weight(&mut self, cgroups: &Cgroups, id: &RunnerId, weight: f64) {
        let back_to_rest = weight == resting_weight(self.cpu) && weight != self.weight;
        // A write fails if the runner has just ended. Otherwise the next round tries again.
        if (back_to_rest || (weight / self.weight - 1.0).abs() > TOLERANCE) && cgroups.set_weight(id, weight).is_ok() {
            self.weight = weight;
        }
    }
}

impl Watched {
    /// Checks whether the runner is busy.
    fn look(&mut self, cgroups: &Cgroups, id: &RunnerId) {
        let agent = status(self.agent).filter(|status| is_runnable(status) || status.contains("\nState:\tD"));
        self.agent_waits = agent.as_deref().map(switches).map(|count| match self.agent_waits {
            Some((before, since)) if before == count => (count, since),
            _ => (count, Instant::now()),
        });
        if agent.is_none() {
            let still_busy = self.busy_thread.filter(|thread| status(*thread).is_some_and(|text| is_runnable(&text)));
            self.busy_thread = still_busy.or_else(|| {
                let threads = cgroups.threads(id);
                self.rounds_to_skip = threads.len() / WATCHED_THREADS;
                find_busy(&threads)
            });
        }
        self.contender.busy = agent.is_some() || self.busy_thread.is_some();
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

fn switches(status: &str) -> u64 {
    ["voluntary_ctxt_switches:", "nonvoluntary_ctxt_switches:"].into_iter().filter_map(|name| field(status, name)).sum()
}

/// The machine's threads that run or wait for a core. If that is unknown, there may be any number.
fn runnable_threads() -> usize {
    let load = fs::read_to_string("/proc/loadavg").unwrap_or_default();
    let running = load.split(' ').nth(3).and_then(|field| field.split('/').next()?.parse().ok());
    running.unwrap_or(usize::MAX)
}
