//! How the cores are shared among busy runners. Pure: `scheduler` looks and writes.
//!
//! A lease runs up a debt for the time in which it wants a core, and its weight falls with the square of
//! that debt. So a command that has just begun goes before an endless loop. Rest pays the debt off.

use std::time::Duration;

use crate::model::Megahertz;

/// The highest weight that both versions of cgroups take.
pub const MAX_WEIGHT: f64 = 10_000.0;
/// The weight of one MHz of `cpuLimit`. It leaves the usual limit of 20 room to fall, and to be outweighed.
const WEIGHT_OF_A_MEGAHERTZ: f64 = 50.0;
/// The debt, in seconds, up to which a runner keeps its whole weight.
const ALLOWANCE: f64 = 0.3;
/// A runner keeps at least this part of its weight.
const LEAST_PART: f64 = 1.0 / 512.0;
/// The rest, in seconds, that halves a debt.
const HALF_LIFE: f64 = 2.0;

/// The weight of a runner that is not known to be busy.
pub fn resting_weight(cpu: Megahertz) -> f64 {
    (f64::from(cpu.0.max(1)) * WEIGHT_OF_A_MEGAHERTZ).min(MAX_WEIGHT)
}

/// The seconds for which a lease has lately wanted a core.
#[derive(Clone, Copy, Debug, Default)]
pub struct Debt(f64);

impl Debt {
    /// The debt after `time` of work or of rest.
    pub fn after(self, time: Duration, busy: bool) -> Self {
        if busy {
            Self((self.0 + time.as_secs_f64()).min(ALLOWANCE / LEAST_PART.sqrt()))
        } else {
            Self(self.0 * 0.5_f64.powf(time.as_secs_f64() / HALF_LIFE))
        }
    }

    /// Whether the runner has its whole weight.
    pub fn is_within_allowance(self) -> bool {
        self.0 <= ALLOWANCE
    }

    fn part_kept(self) -> f64 {
        (ALLOWANCE / self.0.max(ALLOWANCE)).powi(2)
    }
}

/// A lease that is busy, or was so lately.
#[derive(Clone, Copy, Debug)]
pub struct Contender {
    pub cpu: Megahertz,
    pub debt: Debt,
    pub busy: bool,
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

/// Divides the weights. `unseen` is the estimated weight of the busy leases that are not among `contenders`.
pub fn divide(contenders: &[Contender], unseen: f64, grading: Grading) -> Weights {
    let own = |lease: &Contender| f64::from(lease.cpu.0.max(1)) * WEIGHT_OF_A_MEGAHERTZ * lease.debt.part_kept();
    let fresh = |lease: &Contender| f64::from(lease.cpu.0) * WEIGHT_OF_A_MEGAHERTZ;
    let odds = grading.share / (1.0 - grading.share) / grading.runners.max(1) as f64;
    let demand: f64 = contenders.iter().filter(|lease| lease.busy).map(own).sum();

    // The kernel caps weights. Lowering all by one factor keeps their proportions.
    let highest = contenders.iter().map(fresh).fold(MAX_WEIGHT, f64::max);
    let for_grading = if grading.runners == 0 { 0.0 } else { demand * odds };
    let scale = MAX_WEIGHT / highest.max(for_grading);
    Weights {
        leases: contenders.iter().map(|lease| own(lease) * scale).collect(),
        graded: ((demand * scale + unseen) * odds).min(MAX_WEIGHT),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NO_GRADING: Grading = Grading { share: 0.5, runners: 0 };

    fn busy_for(seconds: f64, cpu: u32) -> Contender {
        let debt = Debt::default().after(Duration::from_secs_f64(seconds), true);
        Contender { cpu: Megahertz(cpu), debt, busy: true }
    }

    #[test]
    fn a_short_command_keeps_its_weight_and_an_endless_one_keeps_a_part_of_it() {
        for cpu in [1, 20, 200, 4000, 100_000] {
            let weights = divide(&[busy_for(0.2, cpu), busy_for(1.2, cpu), busy_for(3600.0, cpu)], 0.0, NO_GRADING);
            let parts: Vec<_> =
                weights.leases.iter().map(|own| (resting_weight(Megahertz(cpu)) / own).round()).collect();
            assert_eq!(parts, [1.0, 16.0, 512.0], "cpuLimit {cpu}");
        }
    }

    #[test]
    fn ten_seconds_of_rest_pay_off_any_debt() {
        let debt = busy_for(3600.0, 20).debt;
        assert!(!debt.after(Duration::from_secs(5), false).is_within_allowance());
        assert!(debt.after(Duration::from_secs(10), false).is_within_allowance());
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
