//! The size that a pool aims at.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

use super::protocol::Now;
use crate::model::EnvironmentSpec;

/// A pool must hold the claims that arrive while a replacement boots. It grows by this many for
/// each further claim within one boot time, which covers bursts and a rate that is still rising.
const HEADROOM: u32 = 3;
const SHORTEST_WINDOW: Duration = Duration::from_millis(250);

/// Follows one pool's claims and boot times.
#[derive(Debug, Default)]
pub struct Demand {
    /// A moving average of the time to boot a runner; `None` until a runner has booted.
    boot_time: Option<Duration>,
    recent_claims: VecDeque<Instant>,
    /// The size that demand has called for, and when it last called for half of that.
    peak: Option<(u32, Instant)>,
}

impl Demand {
    pub fn booted(&mut self, took: Duration) {
        self.boot_time = Some(self.boot_time.map_or(took, |average| (average * 3 + took) / 4));
    }

    pub fn claimed(&mut self, spec: &EnvironmentSpec, now: Instant, quiet_time: Duration) {
        let Some(max) = spec.max_pool_size else { return };
        let window = self.boot_time.unwrap_or(Duration::from_secs(2)).max(SHORTEST_WINDOW);
        self.recent_claims.push_back(now);
        while self.recent_claims.len() > max as usize || self.recent_claims.front().is_some_and(|at| *at + window < now)
        {
            self.recent_claims.pop_front();
        }
        let called_for =
            (spec.prewarming_pool_size + (self.recent_claims.len() as u32).saturating_sub(1) * HEADROOM).min(max);
        match self.peak.filter(|(_, at)| now < *at + quiet_time) {
            Some((peak, _)) if called_for * 2 < peak => {}
            peak => self.peak = Some((called_for.max(peak.map_or(0, |(size, _)| size)), now)),
        }
    }

    /// The size, and when it next changes by itself.
    pub fn target(&self, spec: &EnvironmentSpec, now: Now, quiet_time: Duration) -> (u32, Option<Instant>) {
        let mut size = spec.prewarming_pool_size;
        let mut changes = Vec::new();
        if let Some((peak, at)) = self.peak.filter(|(_, at)| now.instant < *at + quiet_time) {
            size = size.max(peak.min(spec.max_pool_size.unwrap_or(0)));
            changes.push(at + quiet_time);
        }
        for window in spec.warm_ups().iter().filter(|window| now.wall < window.until) {
            let open = window.from <= now.wall;
            if open {
                size = size.max(window.pool_size);
            }
            let edge = if open { window.until } else { window.from };
            changes.push(now.instant + edge.duration_since(now.wall).unsigned_abs().min(Duration::from_secs(3600)));
        }
        (size, changes.into_iter().min())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::WarmUp;

    #[test]
    fn a_warm_up_raises_the_size_from_its_start_until_its_end() {
        let at = |time: &str| format!("2027-01-01T{time}:00Z").parse().unwrap();
        let warm_up = Some(vec![WarmUp { from: at("08:00"), until: at("08:30"), pool_size: 200 }]);
        let spec = EnvironmentSpec { prewarming_pool_size: 5, warm_up, ..EnvironmentSpec::default() };
        let instant = Instant::now();
        let target = |time| Demand::default().target(&spec, Now { instant, wall: at(time) }, Duration::ZERO);
        assert_eq!(target("07:59"), (5, Some(instant + Duration::from_secs(60))));
        assert_eq!(target("08:00"), (200, Some(instant + Duration::from_secs(1800))));
        assert_eq!(target("08:30"), (5, None));
    }
}
