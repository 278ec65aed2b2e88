//! Whether the machine's memory can hold one more runner.
//!
//! Most runners are idle most of the time, so their limits may add up to more than there is. A
//! runner is admitted while its whole limit still fits beside what the others hold or have set aside.

use std::fs;

use anyhow::Context;
use parking_lot::{Mutex, MutexGuard};

use super::cgroups::{Cgroups, field};
use crate::{backend::Capacity, config::LocalSettings};

const MEGABYTE: u64 = 1 << 20;

/// What an idle runner costs, the kernel's part included.
const IDLE: u64 = 2 * MEGABYTE;

/// Admits runners against the memory for all of them.
pub struct Memory {
    /// The bytes for all runners together.
    pub budget: u64,
    share: f64,
    reserved: Mutex<u64>,
}

fn meminfo(name: &str) -> Option<u64> {
    Some(field(&fs::read_to_string("/proc/meminfo").ok()?, name)? << 10)
}

impl Memory {
    pub fn new(settings: &LocalSettings, cgroups: &Cgroups) -> anyhow::Result<Self> {
        let total = meminfo("MemTotal:").context("cannot read /proc/meminfo")?;
        let total = total.min(cgroups.outer_memory_limit().unwrap_or(u64::MAX));
        let for_others = (total / 10).max(512 * MEGABYTE).min(total / 2);
        let budget = settings.memory.map_or(total - for_others, |limit| limit.max);
        Ok(Self { budget, share: settings.memory_reserve, reserved: Mutex::new(0) })
    }

    fn reservation(&self, limit: u64) -> u64 {
        IDLE.max((limit as f64 * self.share) as u64)
    }

    fn reserved(&self) -> MutexGuard<'_, u64> {
        self.reserved.lock()
    }

    /// Sets memory aside for a new runner with this limit, or says why not.
    pub fn admit(&self, limit: u64, cgroups: &Cgroups) -> Result<(), String> {
        let room = self.budget.saturating_sub(limit);
        let used = cgroups.memory_used(room);
        let available = meminfo("MemAvailable:").unwrap_or(u64::MAX);
        let mut reserved = self.reserved();
        let taken = used.max(*reserved);
        let [wanted, taken_mb, budget] = [limit, taken, self.budget].map(|bytes| bytes / MEGABYTE);
        if taken > room {
            return Err(format!(
                "there is no memory for another runner of {wanted} MB: runners hold or reserve {taken_mb} of \
                 {budget} MB (TIDEPOOL_LOCAL_MEMORY)"
            ));
        }
        if available < limit {
            let available = available / MEGABYTE;
            return Err(format!(
                "there is no memory for another runner of {wanted} MB: the machine has {available} MB free"
            ));
        }
        *reserved += self.reservation(limit);
        Ok(())
    }

    /// How many runners with this limit `admit` lets in while each holds no more than is set aside for it.
    pub fn capacity(&self, limit: u64) -> Capacity {
        let each = self.reservation(limit);
        let runners = self.budget.checked_sub(limit).map_or(0, |room| room / each + 1);
        let (budget, each) = (self.budget / MEGABYTE, each as f64 / MEGABYTE as f64);
        Capacity::new(runners, format!("the {budget} MB for all runners (TIDEPOOL_LOCAL_MEMORY), at {each:.1} MB each"))
    }

    /// Counts a runner that is already there.
    pub fn adopt(&self, limit: u64) {
        *self.reserved() += self.reservation(limit);
    }

    pub fn release(&self, limit: u64) {
        *self.reserved() -= self.reservation(limit);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admitted(budget_mb: u64, share: f64, limit_mb: u64) -> usize {
        let memory = Memory { budget: budget_mb * MEGABYTE, share, reserved: Mutex::new(0) };
        let count = (0..).take_while(|_| memory.admit(limit_mb * MEGABYTE, &Cgroups::default()).is_ok()).count();
        assert_eq!(memory.capacity(limit_mb * MEGABYTE).learners as usize, count, "the forecast");
        count
    }

    #[test]
    fn idle_runners_are_admitted_far_past_the_sum_of_their_limits() {
        assert!((1000..1500).contains(&admitted(7000, LocalSettings::default().memory_reserve, 256)));
    }

    #[test]
    fn with_a_full_reserve_the_limits_never_add_up_to_more_than_there_is() {
        assert_eq!(admitted(1024, 1.0, 256), 4);
        assert_eq!(admitted(1023, 1.0, 256), 3);
    }
}
