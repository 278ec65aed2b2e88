//! Finds the busy runners, and gives their cgroups the shares that `shares` decides on. The calls block.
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
    host::kernel,
    shares::{self, Contender, Debt, Grading, IDLE_WEIGHT, Share, SwarmBudget, resting_weight},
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
const WEIGHT_TOLERANCE: f64 = 0.1;
/// Likewise for a cap. Writing one costs the kernel a walk over all cgroups.
const CAP_TOLERANCE: f64 = 0.4;
/// From this version on, Linux lets a process that meets its cap leave the kernel first. Before, it would keep its locks.
const FIRST_SAFE_CAPS: (u32, u32) = (6, 18);
/// Swarms are capped for this long after any other runner was at work.
const COMPANY_TIME: Duration = Duration::from_secs(10);
/// A runner whose agent has been stalled this long gets at least `RESCUE_WEIGHT`.
const LONG_STALL: Duration = Duration::from_millis(500);
/// After this long it gets its whole weight.
const MAX_STALL: Duration = Duration::from_millis(1500);
/// A part of the runner's weight: far above the floor, and far below a new command.
const RESCUE_WEIGHT: f64 = 1.0 / 64.0;
/// A swarm whose agent has been busy this long gets at least `RESCUE_CAP`, since its processes use up a smaller cap
/// first. Swarms take turns at that, one for each two cores, or together they would fill the machine.
const LONG_AGENT_WORK: Duration = Duration::from_millis(400);
/// In cores.
const RESCUE_CAP: f64 = 0.2;

/// Shares the cores among the runners that are in use.
pub struct Scheduler {
    cores: usize,
    grading_share: f64,
    can_cap: bool,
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
    /// What its cgroup has.
    share: Share,
}

/// What one round leaves to the next.
struct Rounds {
    last: Instant,
    watched: HashMap<RunnerId, Watched>,
    searched_up_to: Option<RunnerId>,
    /// When a runner that is no swarm was last at work.
    last_company: Instant,
}

/// A lease that is busy, or has a debt.
struct Watched {
    contender: Contender,
    activity: Activity,
}

impl Scheduler {
    pub fn new(cores: usize, grading_percent: u32) -> Self {
        let rounds = Rounds {
            last: Instant::now(),
            watched: HashMap::new(),
            searched_up_to: None,
            last_company: Instant::now(),
        };
        Self {
            cores,
            grading_share: f64::from(grading_percent) / 100.0,
            can_cap: kernel() >= FIRST_SAFE_CAPS,
            table: Mutex::default(),
            loads: Mutex::default(),
            rounds: Mutex::new(rounds),
            busy_leases: AtomicUsize::new(0),
        }
    }

    /// Takes in a runner that has come into use, and whose cgroup has its resting weight.
    pub fn add(&self, cgroups: &Cgroups, id: &RunnerId, cpu: Megahertz, agent: i32, purpose: Purpose) {
        let mut member = Member { cpu, agent, share: Share::uncapped(resting_weight(cpu)) };
        let mut table = self.table.lock();
        match purpose {
            Purpose::Interactive => _ = table.leases.entry(id.clone()).or_insert(member),
            Purpose::Run => {
                // Most runs are over before the next round.
                member.set(cgroups, id, Share::uncapped(table.graded_weight.max(member.share.weight)));
                table.graded.insert(id.clone(), member);
            }
        }
    }

    /// Forgets a runner. It gets its whole share back, since its processes need a core to exit.
    pub fn remove(&self, cgroups: &Cgroups, id: &RunnerId) {
        let mut table = self.table.lock();
        table.graded.remove(id);
        if let Some(mut member) = table.leases.remove(id) {
            member.set(cgroups, id, Share::uncapped(resting_weight(member.cpu)));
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

    /// Looks at the runners, and corrects their shares.
    pub fn round(&self, cgroups: &Cgroups) {
        let rounds = &mut *self.rounds.lock();
        let elapsed = std::mem::replace(&mut rounds.last, Instant::now()).elapsed();
        let loads = self.recent_loads();
        for (id, Watched { contender, activity }) in &mut rounds.watched {
            let floods = loads.get(id) == Some(&Load::Output);
            activity.update(cgroups, id, contender.debt.is_at_floor());
            contender.busy = activity.wants_a_core() || floods;
            // A flood's cost is mostly the server's.
            contender.used = if contender.debt.is_small() && !floods { activity.take_cpu_time() } else { None };
        }
        shares::charge(rounds.watched.values_mut().map(|watched| &mut watched.contender), elapsed, self.cores);
        let is_swarm = |id| rounds.watched.get(id).is_some_and(|watched| watched.activity.is_swarm());
        if loads.keys().chain(rounds.watched.keys()).any(|id| !is_swarm(id)) || !self.table.lock().graded.is_empty() {
            rounds.last_company = Instant::now();
        }

        let mut unseen = 0.0;
        // Weights matter only while threads wait for a core. This thread is one of those counted.
        if runnable_threads() > self.cores {
            for (id, load) in loads {
                self.watch_if_busy(cgroups, rounds, id, Some(load));
            }
            unseen = self.search(cgroups, rounds);
        }
        self.write_shares(cgroups, rounds, unseen);
        self.busy_leases.store(rounds.watched.values().filter(|watched| watched.contender.busy).count(), Relaxed);
    }

    fn recent_loads(&self) -> HashMap<RunnerId, Load> {
        let mut loads = self.loads.lock();
        let recent = loads.iter().map(|(id, (load, _))| (id.clone(), *load)).collect();
        loads.retain(|_, (_, noted)| noted.elapsed() < LOAD_TIME);
        recent
    }

    /// Begins to watch a lease that is busy and not watched yet, and then returns its weight.
    fn watch_if_busy(&self, cgroups: &Cgroups, rounds: &mut Rounds, id: RunnerId, load: Option<Load>) -> Option<f64> {
        let member = *self.table.lock().leases.get(&id).filter(|_| !rounds.watched.contains_key(&id))?;
        let activity = Activity::of(cgroups, &id, member.agent, self.cores);
        if load != Some(Load::Output) && !activity.wants_a_core() {
            return None;
        }
        let contender = Contender { cpu: member.cpu, debt: Debt::default(), busy: true, used: None };
        rounds.watched.insert(id, Watched { contender, activity });
        Some(member.share.weight)
    }

    /// Looks at the next leases in turn, and watches those that are busy. Returns the estimated weight of
    /// the busy ones among the rest.
    fn search(&self, cgroups: &Cgroups, rounds: &mut Rounds) -> f64 {
        let table = self.table.lock();
        let start = rounds.searched_up_to.take().map_or(Bound::Unbounded, Bound::Excluded);
        let in_turn = table.leases.range((start, Bound::Unbounded)).chain(&table.leases).take(table.leases.len());
        let unwatched = in_turn.map(|(id, _)| id).filter(|id| !rounds.watched.contains_key(*id));
        let next: Vec<_> = unwatched.take(SEARCHED_LEASES).cloned().collect();
        let (seen, rest) = (next.len(), table.leases.len().saturating_sub(rounds.watched.len() + next.len()));
        drop(table);

        rounds.searched_up_to = next.last().cloned();
        let found: f64 = next.into_iter().filter_map(|id| self.watch_if_busy(cgroups, rounds, id, None)).sum();
        found * rest as f64 / seen.max(1) as f64
    }

    /// The swarms whose agents have been busy for longest.
    fn swarms_to_rescue<'a>(&self, rounds: &'a Rounds) -> Vec<&'a RunnerId> {
        let swarms = rounds.watched.iter().filter(|(_, watched)| watched.activity.is_swarm());
        let busy_times = swarms.map(|(id, watched)| (watched.activity.agent_busy_time(), id));
        let mut due: Vec<_> = busy_times.filter(|(time, _)| *time >= LONG_AGENT_WORK).collect();
        due.sort_unstable();
        due.into_iter().rev().take(self.cores.div_ceil(2)).map(|(_, id)| id).collect()
    }

    /// Gives the watched leases and the graded runners their shares, and stops watching the leases that rest or are gone.
    fn write_shares(&self, cgroups: &Cgroups, rounds: &mut Rounds, unseen: f64) {
        let contenders: Vec<_> = rounds.watched.values().map(|watched| watched.contender).collect();
        let has_company = rounds.last_company.elapsed() < COMPANY_TIME;
        let budget = (self.can_cap && has_company).then(|| SwarmBudget::new(&contenders, self.cores));
        let rescued = self.swarms_to_rescue(rounds);
        let least_share = |(id, watched): (_, &Watched)| watched.least_share(budget.as_ref(), rescued.contains(&id));
        let least: Vec<_> = rounds.watched.iter().map(least_share).collect();
        let added = unseen + least.iter().map(|share| share.weight).sum::<f64>();
        let runners = self.table.lock().graded.len().min(self.cores);
        let weights = shares::divide(&contenders, added, Grading { share: self.grading_share, runners });

        let mut finished = Vec::new();
        for (((id, Watched { contender, .. }), weight), least) in rounds.watched.iter().zip(weights.leases).zip(least) {
            let has_rested = !contender.busy && contender.debt.is_within_allowance();
            let share = if has_rested {
                Share::uncapped(resting_weight(contender.cpu))
            } else {
                Share { weight: weight.max(least.weight), ..least }
            };
            let mut table = self.table.lock();
            let member = table.leases.get_mut(id);
            finished.extend((has_rested || member.is_none()).then(|| id.clone()));
            if let Some(member) = member {
                member.set(cgroups, id, share);
            }
        }
        for id in finished {
            rounds.watched.remove(&id);
        }

        let mut table = self.table.lock();
        table.graded_weight = weights.graded;
        for (id, member) in &mut table.graded {
            member.set(cgroups, id, Share::uncapped(weights.graded.max(resting_weight(member.cpu))));
        }
    }
}

impl Watched {
    /// The lease's cap, and the weight that it needs whatever its debt, so that no limit and no neighbour waits for it.
    /// Without a `budget`, nothing is capped.
    fn least_share(&self, budget: Option<&SwarmBudget>, is_rescued: bool) -> Share {
        let budget = budget.filter(|_| self.activity.is_swarm());
        let mut share = budget.map_or(Share::uncapped(0.0), |budget| budget.share(&self.contender));
        let stalled = self.activity.agent_stalled_time();
        if stalled >= LONG_STALL {
            let part = if stalled >= MAX_STALL { 1.0 } else { RESCUE_WEIGHT };
            share.weight = share.weight.max(resting_weight(self.contender.cpu) * part);
        }
        if is_rescued {
            share.cap = share.cap.map(|cap| cap.max(RESCUE_CAP));
        }
        share
    }
}

impl Member {
    /// Writes what is off. A write fails if the runner has just ended. Otherwise the next round tries again.
    fn set(&mut self, cgroups: &Cgroups, id: &RunnerId, Share { weight, cap }: Share) {
        let is_off = |new: f64, old: f64, tolerance: f64| (new / old - 1.0).abs() > tolerance;
        let cap_is_off = match (cap, self.share.cap) {
            (Some(new), Some(old)) => is_off(new, old, CAP_TOLERANCE),
            (new, old) => new != old,
        };
        if cap_is_off && cgroups.set_cap(id, cap).is_ok() {
            self.share.cap = cap;
        }
        // A swarm's high weight is safe only with its cap.
        if cap.is_some() && self.share.cap.is_none() && weight > self.share.weight {
            return;
        }
        let is_exact = weight == resting_weight(self.cpu) || weight == IDLE_WEIGHT;
        let tolerance = if is_exact { 0.0 } else { WEIGHT_TOLERANCE };
        if is_off(weight, self.share.weight, tolerance) && cgroups.set_weight(id, weight).is_ok() {
            self.share.weight = weight;
        }
    }
}
