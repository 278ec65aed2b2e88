//! Claims runners ahead of the runs that will use them.
//!
//! A run is delivered only when its environment has a runner at hand. So waiting for one takes no
//! place among the runs at once and no delivery, and runners boot while other runs execute.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::{Duration, Instant},
};

use tokio::{
    sync::oneshot,
    task::{AbortHandle, JoinSet},
};

use crate::{
    backoff::Backoff,
    config::RunSettings,
    model::{EnvironmentId, Purpose},
    pool::{Access, Claim, Claimed, Pool, PoolError},
};

/// The owner of the leases. No token has this name, so no client reaches the runner of its own run.
const OWNER: &str = "(graded runs)";
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(5);
/// How long a runner may lie unused where runners are limited in number.
const MAX_UNUSED_TIME: Duration = Duration::from_secs(5);

/// A claimed runner. Dropping it destroys the runner.
pub struct Lease {
    pub claimed: Claimed,
    since: Instant,
    pool: Pool,
}

impl Lease {
    /// The seconds after which an unused lease ends. That is longer than a runner is ever
    /// left alone while its run goes on.
    pub fn timeout(settings: &RunSettings) -> u32 {
        (settings.longest_time_limit.max + 2 * settings.step_timeout.as_secs() + 60) as u32
    }

    /// Claims a runner. `timeout` ends a lease whose release got lost.
    pub async fn claim(pool: Pool, environment: EnvironmentId, timeout: u32) -> Result<Self, PoolError> {
        let claim = Claim {
            environment,
            owner: OWNER.into(),
            timeout,
            purpose: Purpose::Run,
            max_owned: None,
            options: Default::default(),
        };
        Ok(Self { claimed: pool.claim(claim).await?, since: Instant::now(), pool })
    }

    /// Whether the runner has lain unused for too long. Giving it up lets an interactive claim have its place.
    fn is_stale(&self) -> bool {
        self.claimed.environment.spec.max_runners.is_some() && self.since.elapsed() > MAX_UNUSED_TIME
    }

    pub fn access() -> Access {
        Access::Owner(OWNER.into())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let (pool, id) = (self.pool.clone(), self.claimed.id.clone());
        tokio::spawn(async move { pool.release(&id, Self::access()).await });
    }
}

/// One environment's part of the supply.
#[derive(Default)]
struct Stock {
    at_hand: VecDeque<Lease>,
    /// Attempts that need a further runner. They come before runs that have not started.
    attempts: VecDeque<oneshot::Sender<Lease>>,
    /// The claims under way, the oldest first.
    claims: Vec<AbortHandle>,
    /// The claims that have failed in a row. They set the pause before the next one.
    failures: u32,
}

impl Stock {
    fn serve_attempts(&mut self) {
        self.attempts.retain(|attempt| !attempt.is_closed());
        let count = self.attempts.len().min(self.at_hand.len());
        self.attempts
            .drain(..count)
            .zip(self.at_hand.drain(..count))
            .for_each(|(attempt, lease)| _ = attempt.send(lease));
    }
}

/// The runners that have been claimed, or are being claimed, for runs.
pub struct Supply {
    pool: Pool,
    timeout: u32,
    stocks: BTreeMap<EnvironmentId, Stock>,
    claims: JoinSet<(EnvironmentId, Result<Lease, PoolError>)>,
}

impl Supply {
    pub fn new(pool: Pool, timeout: u32) -> Self {
        Self { pool, timeout, stocks: BTreeMap::new(), claims: JoinSet::new() }
    }

    pub fn has_runner(&self, environment: EnvironmentId) -> bool {
        self.stocks.get(&environment).is_some_and(|stock| !stock.at_hand.is_empty())
    }

    /// The environments that have a runner at hand.
    pub fn supplied(&self) -> BTreeSet<EnvironmentId> {
        self.stocks.keys().copied().filter(|environment| self.has_runner(*environment)).collect()
    }

    pub fn take(&mut self, environment: EnvironmentId) -> Option<Lease> {
        self.stocks.get_mut(&environment)?.at_hand.pop_front()
    }

    /// Gives `attempt` the next runner of the environment.
    pub fn enqueue_attempt(&mut self, environment: EnvironmentId, attempt: oneshot::Sender<Lease>) {
        let stock = self.stocks.entry(environment).or_default();
        stock.attempts.push_back(attempt);
        stock.serve_attempts();
    }

    /// Claims and lets go until each environment has, or is about to have, as many as it could use.
    pub fn meet_demand(&mut self, demand: &BTreeMap<EnvironmentId, usize>) {
        for environment in demand.keys() {
            self.stocks.entry(*environment).or_default();
        }
        self.stocks.retain(|&environment, stock| {
            stock.serve_attempts();
            stock.at_hand.retain(|lease| !lease.is_stale());
            let wanted = demand.get(&environment).unwrap_or(&0) + stock.attempts.len();
            stock.at_hand.truncate(wanted);
            let missing = wanted - stock.at_hand.len();
            stock.claims.drain(missing.min(stock.claims.len())..).for_each(|claim| claim.abort());
            while stock.claims.len() < missing {
                let pause = Backoff::new(FIRST_PAUSE, MAX_PAUSE).delay(stock.failures);
                let claim = Lease::claim(self.pool.clone(), environment, self.timeout);
                stock.claims.push(self.claims.spawn(async move {
                    if !pause.is_zero() {
                        tokio::time::sleep(pause).await;
                    }
                    (environment, claim.await)
                }));
            }
            wanted > 0
        });
    }

    /// Resolves when a claim has ended. Cancel-safe.
    pub async fn next(&mut self) -> (EnvironmentId, Result<(), PoolError>) {
        loop {
            let Some(joined) = self.claims.join_next_with_id().await else { return std::future::pending().await };
            let task = joined.as_ref().map_or_else(|error| error.id(), |(task, _)| *task);
            self.stocks.values_mut().for_each(|stock| stock.claims.retain(|claim| claim.id() != task));
            let Ok((_, (environment, claimed))) = joined else { continue };
            let stock = self.stocks.entry(environment).or_default();
            stock.failures = match claimed {
                Ok(_) => 0,
                Err(_) => stock.failures.saturating_add(1),
            };
            let claimed = claimed.map(|lease| stock.at_hand.push_back(lease));
            stock.serve_attempts();
            return (environment, claimed);
        }
    }
}
