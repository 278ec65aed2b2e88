//! Finds the busy runners, and gives their cgroups the weights that `shares` decides on. The calls block.
//!
//! A runner is busy if one of its threads runs or waits for a core. Unlike CPU time, that also shows a
//! loop that gets little of a crowded machine, and it reads the same in both versions of cgroups. A runner
//! that floods the server with output is busy too: its threads mostly wait, while the server works for it.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Bound,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{
    activity::{Activity, runnable_threads},
    cgroups::Cgroups,
    shares::{self, Contender, Debt, Grading, IDLE_WEIGHT, resting_weight},
};
use crate::{
    backend::Load,
    model::{Megahertz, Purpose, RunnerId},
};

/// The time between two rounds.
pub const INTERVAL: Duration = Duration::from_millis(50);
/// The leases that a round looks at in turn, to find more busy ones. The next round goes on from there.
const SEARCHED_LEASES: usize = 16;
/// For this long, a lease with a new command is looked at in every round, and one with much output is busy.
const LOAD_TIME: Duration = Duration::from_millis(200);
/// A weight is written again once it is off by this part. The resting and the idle weight are met exactly.
const TOLERANCE: f64 = 0.05;

/// Shares the cores among the runners that are in use.
pub struct Scheduler {
    cores: usize,
    grading_share: f64,
    /// Held only briefly, since claims wait for it.
    table: Mutex<Table>,
    /// The latest load that was noted for each runner, and when.
    loads: Mutex<HashMap<RunnerId, (Load, Instant)>>,
    /// Held for a whole round.
    rounds: Mutex<Rounds>,
    busy_leases: AtomicUsize,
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
    activity: Activity,
}

impl Scheduler {
    pub fn new(cores: usize, grading_percent: u32) -> Self {
        let rounds = Rounds { last: Instant::now(), watched: HashMap::new(), searched_up_to: None };
        Self {
            cores,
            grading_share: f64::from(grading_percent) / 100.0,
            table: Mutex::default(),
            loads: Mutex::default(),
            rounds: Mutex::new(rounds),
            busy_leases: AtomicUsize::new(0),
        }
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

    /// Has the next rounds look at a runner out of turn. This call does not block.
    pub fn note_load(&self, id: &RunnerId, load: Load) {
        self.loads.lock().insert(id.clone(), (load, Instant::now()));
    }

    /// The leases that wanted a core in the last round. This call does not block.
    pub fn busy_leases(&self) -> usize {
        self.busy_leases.load(Relaxed)
    }

    /// Looks at the runners, and corrects their weights.
    pub fn round(&self, cgroups: &Cgroups) {
        let rounds = &mut *self.rounds.lock();
        let elapsed = std::mem::replace(&mut rounds.last, Instant::now()).elapsed();
        let loads = self.recent_loads();
        for (id, Watched { contender, activity }) in &mut rounds.watched {
            let floods = loads.get(id) == Some(&Load::Output);
            contender.busy = activity.is_busy(cgroups, id, contender.debt.is_at_floor()) || floods;
        }
        shares::charge(rounds.watched.values_mut().map(|watched| &mut watched.contender), elapsed, self.cores);

        let mut unseen = 0.0;
        // Weights matter only while threads wait for a core. This thread is one of those counted.
        if runnable_threads() > self.cores {
            for (id, load) in loads {
                self.watch_if_busy(cgroups, rounds, id, load == Load::Output);
            }
            unseen = self.search(cgroups, rounds);
        }
        self.write_weights(cgroups, rounds, unseen);
        self.busy_leases.store(rounds.watched.values().filter(|watched| watched.contender.busy).count(), Relaxed);
    }

    fn recent_loads(&self) -> HashMap<RunnerId, Load> {
        let mut loads = self.loads.lock();
        let recent = loads.iter().map(|(id, (load, _))| (id.clone(), *load)).collect();
        loads.retain(|_, (_, noted)| noted.elapsed() < LOAD_TIME);
        recent
    }

    /// Begins to watch a lease that is busy and not watched yet, and then returns its weight.
    fn watch_if_busy(&self, cgroups: &Cgroups, rounds: &mut Rounds, id: RunnerId, floods: bool) -> Option<f64> {
        let member = *self.table.lock().leases.get(&id).filter(|_| !rounds.watched.contains_key(&id))?;
        let activity = Some(Activity::of(cgroups, &id, member.agent)).filter(|seen| floods || seen.wants_a_core())?;
        let contender = Contender { cpu: member.cpu, debt: Debt::default(), busy: true };
        rounds.watched.insert(id, Watched { contender, activity });
        Some(member.weight)
    }

    /// Looks at the next leases in turn, and watches those that are busy. Returns the estimated weight of
    /// the busy ones among the rest.
    fn search(&self, cgroups: &Cgroups, rounds: &mut Rounds) -> f64 {
        let table = self.table.lock();
        let start = rounds.searched_up_to.take().map_or(Bound::Unbounded, Bound::Excluded);
        let in_turn = table.leases.range((start, Bound::Unbounded)).chain(&table.leases).take(table.leases.len());
        let unwatched = in_turn.map(|(id, _)| id).filter(|id| !rounds.watched.contains_key(id));
        let next: Vec<_> = unwatched.take(SEARCHED_LEASES).cloned().collect();
        let (seen, rest) = (next.len(), table.leases.len().saturating_sub(rounds.watched.len() + next.len()));
        drop(table);

        rounds.searched_up_to = next.last().cloned();
        let found: f64 = next.into_iter().filter_map(|id| self.watch_if_busy(cgroups, rounds, id, false)).sum();
        found * rest as f64 / seen.max(1) as f64
    }

    /// Gives the watched leases and the graded runners their weights, and stops watching the leases that rest or are gone.
    fn write_weights(&self, cgroups: &Cgroups, rounds: &mut Rounds, unseen: f64) {
        let contenders: Vec<_> = rounds.watched.values().map(|watched| watched.contender).collect();
        let runners = self.table.lock().graded.len().min(self.cores);
        let lift = |watched: &Watched| resting_weight(watched.contender.cpu) * watched.activity.part_needed();
        let lifted: f64 = rounds.watched.values().map(lift).sum();
        let weights = shares::divide(&contenders, unseen + lifted, Grading { share: self.grading_share, runners });
        let mut finished = Vec::new();
        for ((id, Watched { contender, activity }), weight) in rounds.watched.iter().zip(weights.leases) {
            let has_rested = !contender.busy && contender.debt.is_within_allowance();
            let mut table = self.table.lock();
            let member = table.leases.get_mut(id);
            finished.extend((has_rested || member.is_none()).then(|| id.clone()));
            if let Some(member) = member {
                let resting = resting_weight(member.cpu);
                let weight = if has_rested { resting } else { weight.max(resting * activity.part_needed()) };
                member.set_weight(cgroups, id, weight);
            }
        }
        for id in finished {
            rounds.watched.remove(&id);
        }

        let mut table = self.table.lock();
        table.graded_weight = weights.graded;
        for (id, member) in &mut table.graded {
            member.set_weight(cgroups, id, weights.graded.max(resting_weight(member.cpu)));
        }
    }
}

impl Member {
    fn set_weight(&mut self, cgroups: &Cgroups, id: &RunnerId, weight: f64) {
        let is_an_end = weight == resting_weight(self.cpu) || weight == IDLE_WEIGHT;
        let is_off = if is_an_end { weight != self.weight } else { (weight / self.weight - 1.0).abs() > TOLERANCE };
        // A write fails if the runner has just ended. Otherwise the next round tries again.
        if is_off && cgroups.set_weight(id, weight).is_ok() {
            self.weight = weight;
        }
    }
}
