//! Erases ended runs when their time is over, and makes room when they take up too much.
//!
//! Room is taken from the token that holds most. Its oldest runs are first trimmed to their verdicts, scores and
//! usage. They are erased only when trimmed runs make up more than half of what it holds.

use std::time::Duration;

use opentelemetry::KeyValue;
use serde_json::json;

use super::{
    offload::offload_if_large,
    queue::ledger::{Ledger, now},
    stored,
};
use crate::{
    config::RunSettings,
    events::Audience,
    store::runs::{EndedRun, Holding, RunStore, StoreError},
};

const INTERVAL: Duration = Duration::from_secs(1);
/// The most runs, and about the most bytes, in one step: few enough that other writes are not held up.
const STEP_RUNS: u32 = 500;
const STEP_BYTES: u64 = 4 << 20;
/// A trimmed run keeps a request of up to this size, so that it can still be graded again.
const KEPT_REQUEST_BYTES: u32 = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Action {
    Trim,
    Erase,
}

/// The next step towards the limit.
#[derive(Debug, PartialEq, Eq)]
struct Eviction<'a> {
    owner: &'a str,
    action: Action,
    /// The size of the runs to apply it to.
    bytes: u64,
}

/// Keeps the ended runs within their limits, and never returns.
pub async fn enforce(ledger: &Ledger, settings: &RunSettings) {
    loop {
        let expired = expire(&ledger.store, settings).await;
        let evicted = evict(ledger, settings).await;
        if expired != Ok(true) && evicted != Ok(true) {
            tokio::time::sleep(INTERVAL).await;
        }
    }
}

/// Erases some of the runs whose time is over, and tells whether there were any.
async fn expire(store: &RunStore, settings: &RunSettings) -> Result<bool, StoreError> {
    let cutoff = now().saturating_sub(settings.keep_time.as_millis().try_into().unwrap_or(i64::MAX));
    let runs = first_bytes(store.ended_before(cutoff, STEP_RUNS).await?, STEP_BYTES);
    if runs.is_empty() {
        return Ok(false);
    }
    store.erase(runs.iter().map(|run| run.id).collect()).await?;
    log_lost_webhooks(&runs);
    Ok(true)
}

/// Takes one step if the ended runs are too large, and tells whether it did.
async fn evict(ledger: &Ledger, settings: &RunSettings) -> Result<bool, StoreError> {
    let store = &ledger.store;
    let holdings = store.holdings().await?;
    let Some(Eviction { owner, action, bytes }) = choose(&holdings, settings.keep_size.max) else { return Ok(false) };
    let oldest = |awaited| store.oldest(owner.into(), action == Action::Erase, awaited, STEP_RUNS);
    let mut runs = oldest(false).await?;
    if runs.is_empty() {
        runs = oldest(true).await?;
    }
    let runs = first_bytes(runs, bytes.min(STEP_BYTES));
    if runs.is_empty() {
        return Ok(false);
    }
    let action = match action {
        Action::Trim => trim(store, &runs).await.map(|()| "trimmed")?,
        Action::Erase => {
            store.erase(runs.iter().map(|run| run.id).collect()).await?;
            log_lost_webhooks(&runs);
            "erased"
        }
    };
    let (count, limit) = (runs.len(), settings.keep_size);
    tracing::warn!(token = owner, runs = count, "{action} a token's oldest runs: ended runs pass the limit of {limit}");
    ledger.metrics.evictions.add(count as u64, &[KeyValue::new("action", action)]);
    let ids: Vec<_> = runs.iter().map(|run| run.id).collect();
    ledger.events.publish("eviction", Audience::of(Some(owner)), json!({"action": action, "runIds": ids}));
    Ok(true)
}

/// Chooses whose runs give way, and how. It takes no more than brings that token level with the next one.
fn choose(holdings: &[Holding], max_bytes: u64) -> Option<Eviction<'_>> {
    let total: u64 = holdings.iter().map(|holding| holding.bytes).sum();
    let excess = total.checked_sub(max_bytes).filter(|excess| *excess > 0)?;
    let largest = holdings.iter().max_by_key(|holding| holding.bytes)?;
    let others = holdings.iter().filter(|holding| holding.owner != largest.owner);
    let lead = largest.bytes - others.map(|holding| holding.bytes).max().unwrap_or(0);
    // Trimmed runs must not fill the token's room, or each new result would be trimmed before anyone has read it.
    let action = if 2 * largest.trimmed_bytes > largest.bytes { Action::Erase } else { Action::Trim };
    Some(Eviction { owner: &largest.owner, action, bytes: excess.min(lead).max(1) })
}

/// The fewest first runs that have `bytes` together, or all of them.
fn first_bytes(runs: Vec<EndedRun>, bytes: u64) -> Vec<EndedRun> {
    let mut taken = 0;
    let is_needed = |run: &EndedRun| {
        taken += run.size;
        taken - run.size < bytes
    };
    runs.into_iter().take_while(is_needed).collect()
}

async fn trim(store: &RunStore, runs: &[EndedRun]) -> Result<(), StoreError> {
    let mut trimmed = Vec::new();
    for run in runs {
        let outcome = store.outcome(run.seq).await?;
        let outcome = offload_if_large(run.size as usize, move || outcome.map(without_outputs)).await;
        trimmed.push((run.seq, outcome));
    }
    store.trim(trimmed, KEPT_REQUEST_BYTES).await
}

/// An outcome that cannot be read becomes an empty one, which cannot be read either.
fn without_outputs(encoded: Vec<u8>) -> Vec<u8> {
    let Ok(mut outcome) = stored::decode_outcome(&encoded) else { return Vec::new() };
    outcome.drop_outputs();
    stored::encode_outcome(&outcome)
}

fn log_lost_webhooks(erased: &[EndedRun]) {
    for run in erased.iter().filter(|run| run.webhook_pending) {
        tracing::warn!(run = %run.id, "erased a run whose webhook was not delivered");
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    const LIMIT: u64 = 100_000;
    const TRIMMED_SIZE: u64 = 100;

    /// One token's runs: the sizes of the whole ones, the oldest first, and the number of trimmed ones.
    #[derive(Default)]
    struct Runs {
        whole: VecDeque<u64>,
        trimmed: u64,
    }

    fn holdings(tokens: &[Runs]) -> Vec<Holding> {
        let holding = |(name, runs): (usize, &Runs)| {
            let trimmed_bytes = runs.trimmed * TRIMMED_SIZE;
            Holding { owner: name.to_string(), bytes: runs.whole.iter().sum::<u64>() + trimmed_bytes, trimmed_bytes }
        };
        tokens.iter().enumerate().map(holding).collect()
    }

    #[test]
    fn a_token_within_its_equal_part_loses_nothing_and_a_small_new_result_stays_whole() {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut tokens: [Runs; 4] = Default::default();
            for _ in 0..3000 {
                let (token, size) = match random.u8(..20) {
                    0 => (0, random.u64(TRIMMED_SIZE..2 * LIMIT)),
                    1 => (1, TRIMMED_SIZE),
                    kind => (2 + usize::from(kind % 2), random.u64(TRIMMED_SIZE..1000)),
                };
                tokens[token].whole.push_back(size);
                loop {
                    let held = holdings(&tokens);
                    let Some(Eviction { owner, action, .. }) = choose(&held, LIMIT) else { break };
                    let owner: usize = owner.parse().unwrap();
                    assert!(held[owner].bytes > LIMIT / 4, "seed {seed}: {held:?}");
                    if action == Action::Erase {
                        tokens[owner].trimmed -= 1;
                    } else {
                        tokens[owner].whole.pop_front().unwrap();
                        tokens[owner].trimmed += 1;
                    }
                }
                assert!(holdings(&tokens).iter().map(|holding| holding.bytes).sum::<u64>() <= LIMIT);
                assert!(size >= 1000 || tokens[token].whole.back() == Some(&size), "seed {seed}");
            }
            assert!(tokens[2].trimmed > 0, "seed {seed}: the limit was never reached");
        }
    }
}
