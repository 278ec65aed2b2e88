//! Delays between retries: how they grow, and how they are spread.

use std::time::Duration;

/// Randomness in a delay, so that retries which failed together do not come back together.
#[derive(Clone, Copy, Debug)]
pub enum Jitter {
    /// Shortens the delay by up to this share of it. For a delay that is an upper bound.
    Shorter(f64),
    /// Lengthens the delay by up to this share of it. For a delay that the other side asked for.
    Longer(f64),
}

impl Jitter {
    pub fn apply(self, delay: Duration) -> Duration {
        self.apply_with(delay, &mut fastrand::Rng::new())
    }

    /// Like `apply`, with the caller's generator, so that a seed replays exactly.
    pub fn apply_with(self, delay: Duration, rng: &mut fastrand::Rng) -> Duration {
        match self {
            Self::Shorter(share) => delay.mul_f64(1.0 - share * rng.f64()),
            Self::Longer(share) => delay.mul_f64(1.0 + share * rng.f64()),
        }
    }
}

/// Delays that grow exponentially with the number of failures in a row.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: Duration,
    max: Duration,
    factor: u32,
    jitter: Jitter,
}

impl Backoff {
    /// Doubles from `first` up to `max`, and shortens each delay by up to half.
    pub const fn new(first: Duration, max: Duration) -> Self {
        Self { first, max, factor: 2, jitter: Jitter::Shorter(0.5) }
    }

    pub const fn factor(self, factor: u32) -> Self {
        Self { factor, ..self }
    }

    pub const fn jitter(self, jitter: Jitter) -> Self {
        Self { jitter, ..self }
    }

    /// Raises every delay to `least`, such as a `Retry-After`, but not past the maximum.
    pub fn delay_at_least(&self, failures: u32, least: Duration) -> Duration {
        self.jitter.apply(self.without_jitter(failures).max(least).min(self.max))
    }

    /// The delay after this many failures in a row. It is zero after none.
    pub fn delay(&self, failures: u32) -> Duration {
        self.jitter.apply(self.without_jitter(failures))
    }

    /// Like `delay`, with the caller's generator, so that a seed replays exactly.
    pub fn delay_with(&self, failures: u32, rng: &mut fastrand::Rng) -> Duration {
        self.jitter.apply_with(self.without_jitter(failures), rng)
    }

    fn without_jitter(&self, failures: u32) -> Duration {
        match failures.checked_sub(1) {
            None => Duration::ZERO,
            Some(earlier) => self.first.saturating_mul(self.factor.saturating_pow(earlier)).min(self.max),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn delays_grow_by_their_factor_and_stop_at_the_maximum() {
        let backoff = Backoff::new(SECOND, 20 * SECOND).factor(3).jitter(Jitter::Shorter(0.0));
        assert_eq!([0, 1, 2, 3, 4, u32::MAX].map(|failures| backoff.delay(failures).as_secs()), [0, 1, 3, 9, 20, 20]);
        assert_eq!([2, 5, 99].map(|least| backoff.delay_at_least(2, least * SECOND).as_secs()), [3, 5, 20]);
    }

    #[test]
    fn jitter_spreads_a_delay_over_its_range_and_no_further() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (jitter, expected) in [(Jitter::Shorter(0.5), (5, 9)), (Jitter::Longer(0.5), (10, 14))] {
            let mut seconds: Vec<_> = (0..200).map(|_| jitter.apply_with(10 * SECOND, &mut rng).as_secs()).collect();
            seconds.sort_unstable();
            assert_eq!((seconds[0], seconds[199]), expected);
        }
    }
}
