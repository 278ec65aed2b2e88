//! How the cores are shared among busy runners. Pure: `scheduler` looks and writes.
//!
//! A lease may use a core for a short allowance. From then on it runs up a debt for the time in which it
//! wants one, and its weight falls with that debt. So a command that has just begun goes before an endless loop.
//! Rest pays the debt off.
//!
//! A low weight does not suit a *swarm*: a lease with many busy processes, such as a fork bomb. Those take the kernel's
//! locks on the libraries that all runners share. One that is next in line for a lock would wait for a core behind
//! all its siblings, and every program's start would wait behind it. So a swarm keeps part of its weight and gets a
//! cap, which stops a process only once it has left the kernel and holds no lock.

use std::time::Duration;

use crate::model::Megahertz;

/// The highest weight that both versions of cgroups take.
pub const MAX_WEIGHT: f64 = 10_000.0;
/// The weight of the kernel's idle class. Any other runner that wakes takes the core from this class at once.
pub const IDLE_WEIGHT: f64 = 0.3;
/// The weight of one MHz of `cpuLimit`. It leaves the usual limit of 20 room to fall, and to be outweighed.
const WEIGHT_OF_A_MEGAHERTZ: f64 = 200.0;
/// The seconds on a core for which a lease keeps its whole weight.
const ALLOWANCE: f64 = 0.1;
/// The part of its weight that is left to a lease when it passes the allowance.
const FIRST_STEP: f64 = 0.5;
/// With a debt of 1 s a lease keeps this part of its weight, and less in proportion. So a compiler still goes
/// before the loops at the floor.
const PART_AT_A_SECOND: f64 = 0.002;
/// Up to this debt, in seconds, waiting for a core counts only with `SMALL_DEBT_WAITING`.
const SMALL_DEBT: f64 = 0.25;
const SMALL_DEBT_WAITING: f64 = 0.125;
/// The debt, in seconds, from which on a lease has its lowest weight.
const FLOOR_DEBT: f64 = 3.0;
/// A debt grows a little further, so that a short pause does not lift a lease off its floor.
const MAX_DEBT: f64 = 3.5;
/// The rest, in seconds, that halves a debt.
const HALF_LIFE: f64 = 1.9;
/// The part of its weight that a swarm keeps.
const SWARM_WEIGHT: f64 = 1.0 / 16.0;
/// A swarm's cap, as a part of its even share of the cores. It must be low enough to be met in every period.
const SWARM_CAP: f64 = 0.5;

/// The weight and the cap of a runner's cgroup.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Share {
    pub weight: f64,
    /// In cores.
    pub cap: Option<f64>,
}

impl Share {
    pub fn uncapped(weight: f64) -> Self {
        Self { weight, cap: None }
    }
}

fn whole_weight(cpu: Megahertz) -> f64 {
    f64::from(cpu.0.max(1)) * WEIGHT_OF_A_MEGAHERTZ
}

/// The weight of a runner that is not known to be busy.
pub fn resting_weight(cpu: Megahertz) -> f64 {
    whole_weight(cpu).min(MAX_WEIGHT)
}

/// The seconds for which a lease has lately wanted a core.
#[derive(Clone, Copy, Debug, Default)]
pub struct Debt(f64);

impl Debt {
    fn after_work(self, time: Duration) -> Self {
        Self((self.0 + time.as_secs_f64()).min(MAX_DEBT))
    }

    fn after_rest(self, time: Duration) -> Self {
        Self(self.0 * 0.5_f64.powf(time.as_secs_f64() / HALF_LIFE))
    }

    /// Whether the lease has its whole weight.
    pub fn is_within_allowance(self) -> bool {
        self.0 <= ALLOWANCE
    }

    /// Whether it still grows mainly with CPU time, and not with waiting.
    pub fn is_small(self) -> bool {
        self.0 <= SMALL_DEBT
    }

    /// Whether the lease has its lowest weight.
    pub fn is_at_floor(self) -> bool {
        self.0 >= FLOOR_DEBT
    }

    fn part_kept(self) -> f64 {
        if self.is_within_allowance() {
            1.0
        } else {
            FIRST_STEP * (ALLOWANCE / self.0).powi(4) + PART_AT_A_SECOND / self.0
        }
    }
}

/// A lease that is busy, or was so lately.
#[derive(Clone, Copy, Debug)]
pub struct Contender {
    pub cpu: Megahertz,
    pub debt: Debt,
    pub busy: bool,
    /// The CPU time that it has had since the last round, if that is known.
    pub used: Option<Duration>,
}

impl Contender {
    fn weight(&self) -> f64 {
        whole_weight(self.cpu) * self.debt.part_kept()
    }
}

/// Brings the debts up to date after `elapsed`.
///
/// Within its allowance a lease pays only for its CPU time, and for a while after that for little else. If waiting
/// counted in full, a short rush would send honest commands to the back, behind all that begin later.
pub fn charge<'a>(leases: impl Iterator<Item = &'a mut Contender>, elapsed: Duration, cores: usize) {
    let leases: Vec<_> = leases.collect();
    let demand: f64 = leases.iter().filter(|lease| lease.busy).map(|lease| lease.weight()).sum();
    for lease in leases {
        let estimate = || elapsed.mul_f64(cores as f64 * lease.weight() / demand);
        let used = || lease.used.unwrap_or_else(estimate).min(elapsed);
        lease.debt = if !lease.busy {
            lease.debt.after_rest(elapsed)
        } else if lease.debt.is_within_allowance() {
            lease.debt.after_work(used())
        } else if lease.debt.is_small() {
            lease.debt.after_work(used().max(elapsed.mul_f64(SMALL_DEBT_WAITING)))
        } else {
            lease.debt.after_work(elapsed)
        };
    }
}

/// The cores that are divided by `cpuLimit` among the busy leases past their allowance, as caps for the swarms.
pub struct SwarmBudget {
    cores: f64,
    demand: f64,
}

impl SwarmBudget {
    pub fn new(contenders: &[Contender], cores: usize) -> Self {
        let debtors = contenders.iter().filter(|lease| lease.busy && !lease.debt.is_within_allowance());
        Self { cores: cores as f64 * SWARM_CAP, demand: debtors.map(|lease| whole_weight(lease.cpu)).sum() }
    }

    pub fn share(&self, swarm: &Contender) -> Share {
        let own = whole_weight(swarm.cpu);
        Share { weight: resting_weight(swarm.cpu) * SWARM_WEIGHT, cap: Some(self.cores * own / self.demand.max(own)) }
    }
}

/// What grading is owed.
#[derive(Clone, Copy, Debug)]
pub struct Grading {
    /// Its share of the machine, from 0 to below 1.
    pub share: f64,
    /// The graded runners among which that share is divided.
    pub runners: usize,
}

pub struct Weights {
    /// One for each contender, in their order.
    pub leases: Vec<f64>,
    /// The least weight of each graded runner.
    pub graded: f64,
}

/// Divides the weights. `unseen` is the estimated weight that leases have beyond what `contenders` get here.
pub fn divide(contenders: &[Contender], unseen: f64, grading: Grading) -> Weights {
    let odds = grading.share / (1.0 - grading.share) / grading.runners.max(1) as f64;
    let demand: f64 = contenders.iter().filter(|lease| lease.busy).map(Contender::weight).sum();

    // The kernel caps weights. Lowering all by one factor keeps their proportions.
    let highest = contenders.iter().map(|lease| whole_weight(lease.cpu)).fold(MAX_WEIGHT, f64::max);
    let for_grading = if grading.runners == 0 { 0.0 } else { demand * odds };
    let scale = MAX_WEIGHT / highest.max(for_grading);

    // At the floor the lowest `cpuLimit` has the idle class, and the others keep their proportion to it.
    let at_floor = contenders.iter().filter(|lease| lease.debt.is_at_floor());
    let lowest = at_floor.map(|lease| whole_weight(lease.cpu)).fold(f64::INFINITY, f64::min);
    let weight = |lease: &Contender| {
        if lease.debt.is_at_floor() {
            (IDLE_WEIGHT * (whole_weight(lease.cpu) / lowest)).min(lease.weight() * scale)
        } else {
            lease.weight() * scale
        }
    };
    Weights {
        leases: contenders.iter().map(weight).collect(),
        graded: ((demand * scale + unseen) * odds).min(MAX_WEIGHT),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NO_GRADING: Grading = Grading { share: 0.5, runners: 0 };

    fn busy_for(seconds: f64, cpu: u32) -> Contender {
        let debt = Debt::default().after_work(Duration::from_secs_f64(seconds));
        Contender { cpu: Megahertz(cpu), debt, busy: true, used: None }
    }

    #[test]
    fn a_short_command_keeps_its_weight_and_an_endless_one_ends_in_the_idle_class() {
        for cpu in [1, 20, 200, 4000, 100_000] {
            let leases = [busy_for(0.1, cpu), busy_for(0.5, cpu), busy_for(3600.0, cpu)];
            let (weights, resting) = (divide(&leases, 0.0, NO_GRADING).leases, resting_weight(Megahertz(cpu)));
            assert_eq!(
                [(resting / weights[0]).round(), (resting / weights[1]).round()],
                [1.0, 208.0],
                "cpuLimit {cpu}"
            );
            assert!(weights[2] > 0.0 && weights[2] <= IDLE_WEIGHT, "cpuLimit {cpu}: {weights:?}");
        }
    }

    #[test]
    fn a_command_that_waits_in_a_rush_keeps_its_weight_until_it_has_had_its_allowance() {
        let mut rush = vec![busy_for(0.0, 20); 40];
        let mut rounds_until = |done: fn(Debt) -> bool| {
            (1..100).find(|_| {
                charge(rush.iter_mut(), Duration::from_millis(60), 2);
                done(rush[0].debt)
            })
        };
        // Each has a twentieth of a core, and so 3 ms in a round.
        assert_eq!(rounds_until(|debt| !debt.is_within_allowance()), Some(34));
        assert_eq!(rounds_until(|debt| !debt.is_small()), Some(20), "then an eighth of the time counts");
        assert_eq!(rounds_until(Debt::is_at_floor), Some(46), "and then all of it");
    }

    #[test]
    fn a_command_that_gets_no_core_runs_up_no_debt() {
        let mut alone = [Contender { used: Some(Duration::ZERO), ..busy_for(0.0, 20) }];
        charge(alone.iter_mut(), Duration::from_secs(60), 2);
        assert!(alone[0].debt.is_within_allowance());
    }

    #[test]
    fn a_swarm_is_capped_at_half_of_its_share_among_the_leases_past_their_allowance() {
        let leases = [busy_for(0.0, 20), busy_for(1.0, 20), busy_for(60.0, 60)];
        let budget = SwarmBudget::new(&leases, 8);
        assert_eq!([budget.share(&leases[1]).cap, budget.share(&leases[2]).cap], [Some(1.0), Some(3.0)]);
        assert_eq!(SwarmBudget::new(&leases[..1], 8).share(&leases[0]).cap, Some(4.0));
    }

    #[test]
    fn ten_seconds_of_rest_pay_off_any_debt() {
        let debt = busy_for(3600.0, 20).debt;
        assert!(debt.after_rest(Duration::from_millis(300)).is_at_floor());
        assert!(!debt.after_rest(Duration::from_secs(5)).is_within_allowance());
        assert!(debt.after_rest(Duration::from_secs(10)).is_within_allowance());
    }

    #[test]
    fn cpu_limits_rank_equals_even_past_the_highest_weight() {
        for (seconds, cpu) in [(0.1, 20), (60.0, 20), (0.1, 4000), (60.0, 4000)] {
            let weights = divide(&[busy_for(seconds, cpu), busy_for(seconds, 3 * cpu)], 0.0, NO_GRADING).leases;
            assert!((weights[1] / weights[0] - 3.0).abs() < 1e-9 && weights[1] <= MAX_WEIGHT + 1e-9, "{weights:?}");
        }
    }

    #[test]
    fn grading_gets_its_share_beside_any_crowd_of_leases() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let count = random.usize(1..2000);
            let leases: Vec<_> = (0..count).map(|_| busy_for(random.f64() * 3.0, random.u32(1..5000))).collect();
            let grading = Grading { share: random.f64() * 0.9, runners: random.usize(1..64) };
            let weights = divide(&leases, 0.0, grading);
            let graded = weights.graded * grading.runners as f64;
            let share = graded / (graded + weights.leases.iter().sum::<f64>());
            assert!((share - grading.share).abs() < 1e-6, "{share} of {grading:?}");
        }
    }
}
