//! A number of bytes that all tokens share, and of which one token gets at most half.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout_at},
};

/// The bytes of memory or disk that buffers of one kind may take.
pub struct SharedBudget {
    /// The size of a token's share. Sizes are counted in KiB, so that they fit a semaphore.
    half: u32,
    whole: Arc<Semaphore>,
    /// Each token's share, for as long as it uses any of it.
    shares: Mutex<HashMap<String, Weak<Semaphore>>>,
}

/// A part of a budget. Dropping it gives the part back.
pub struct Reservation {
    permits: [OwnedSemaphorePermit; 2],
}

/// What had no room in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exhausted {
    Share,
    Whole,
}

impl Reservation {
    /// Whether its token's share or the whole budget is used up, so that others may be waiting.
    pub fn is_wanted(&self) -> bool {
        self.permits.iter().any(|permit| permit.semaphore().available_permits() == 0)
    }
}

impl SharedBudget {
    /// A budget of places, such as connections, which `take_place` hands out one at a time.
    pub fn of_places(count: u64) -> Self {
        Self::new(count.saturating_mul(1024))
    }

    pub async fn take_place(&self, token: &str, wait: Duration) -> Result<Reservation, Exhausted> {
        self.reserve(token, 1024, wait).await
    }

    pub fn new(bytes: u64) -> Self {
        let whole = kibibytes(bytes);
        Self { half: whole.div_ceil(2), whole: Arc::new(Semaphore::new(whole as usize)), shares: Mutex::default() }
    }

    /// Reserves all of `bytes` at once, since buffers that each held a part could deadlock. A buffer that is larger
    /// than a share takes the token's whole share.
    pub async fn reserve(&self, token: &str, bytes: u64, wait: Duration) -> Result<Reservation, Exhausted> {
        let (wanted, deadline) = (kibibytes(bytes).min(self.half), Instant::now() + wait);
        let take = async |room: Arc<Semaphore>, cause| {
            timeout_at(deadline, room.acquire_many_owned(wanted)).await.ok().and_then(Result::ok).ok_or(cause)
        };
        // The token's share is taken first, so that its waiting buffers do not hold up other tokens'.
        let own = take(self.share(token), Exhausted::Share).await?;
        Ok(Reservation { permits: [own, take(self.whole.clone(), Exhausted::Whole).await?] })
    }

    /// Reserves `bytes` if there is room for all of them now.
    pub fn try_reserve(&self, token: &str, bytes: u64) -> Option<Reservation> {
        let take = |room: Arc<Semaphore>| room.try_acquire_many_owned(kibibytes(bytes)).ok();
        Some(Reservation { permits: [take(self.share(token))?, take(self.whole.clone())?] })
    }

    fn share(&self, token: &str) -> Arc<Semaphore> {
        let mut shares = self.shares.lock();
        shares.retain(|_, share| share.strong_count() > 0);
        let share = shares.get(token).and_then(Weak::upgrade);
        let share = share.unwrap_or_else(|| Arc::new(Semaphore::new(self.half as usize)));
        shares.insert(token.into(), Arc::downgrade(&share));
        share
    }
}

fn kibibytes(bytes: u64) -> u32 {
    u32::try_from(bytes.div_ceil(1024)).unwrap_or(u32::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn one_token_leaves_half_to_the_others_however_much_it_asks_for() {
        let (budget, wait) = (SharedBudget::new(8 << 10), Duration::from_secs(1));
        let first = budget.reserve("a", 1 << 30, wait).await.unwrap();
        assert_eq!(budget.reserve("a", 1, wait).await.err(), Some(Exhausted::Share));
        let _second = budget.try_reserve("b", 4 << 10).unwrap();
        assert_eq!(budget.reserve("c", 1, wait).await.err(), Some(Exhausted::Whole));
        drop(first);
        assert!(budget.try_reserve("c", 5 << 10).is_none() && budget.try_reserve("c", 4 << 10).is_some());
    }
}
