//! The runs that are due, in one line for each environment, priority and token. No step looks past a line's front.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashSet},
    ops::Bound,
    sync::Arc,
};

use super::types::{Key, QueuedRun};
use crate::model::{EnvironmentId, run::Seq};

/// Sorts the runs of one key and environment in the order in which they go.
type KeyOrder = (Key, EnvironmentId, Reverse<u8>, Seq);

/// Where a run stands among its token's runs of the same priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Standing {
    /// It has yielded. Such runs have a line of their own.
    pub is_long: bool,
    /// Counts arrivals and yields.
    pub position: u64,
}

/// A priority, a token, `Standing::is_long` and `QueuedRun::checker_environment`. With the last, a run whose checkers no
/// worker can run holds up no other.
type LineName = (u8, Arc<str>, bool, Option<EnvironmentId>);

fn line_of(run: &QueuedRun, standing: Standing) -> LineName {
    (run.priority, run.owner.clone(), standing.is_long, run.checker_environment)
}

/// One environment's runs that are due.
#[derive(Default)]
struct Environment {
    /// Of the runs with one key, only the first is here.
    ready: BTreeMap<LineName, BTreeSet<(u64, Seq)>>,
    ready_count: u64,
    /// Ready or blocked.
    count: u64,
}

type Change = fn(&mut Environment, LineName, (u64, Seq));

impl Environment {
    fn offer(&mut self, line: LineName, run: (u64, Seq)) {
        self.ready.entry(line).or_default().insert(run);
        self.ready_count += 1;
    }

    fn withdraw(&mut self, line: LineName, run: (u64, Seq)) {
        let Some(runs) = self.ready.get_mut(&line) else { return };
        self.ready_count -= u64::from(runs.remove(&run));
        if runs.is_empty() {
            self.ready.remove(&line);
        }
    }
}

/// The runs that are due, in all environments.
#[derive(Default)]
pub(super) struct Lines {
    environments: BTreeMap<EnvironmentId, Environment>,
    keyed: BTreeMap<KeyOrder, (Standing, Option<EnvironmentId>)>,
    /// The keys of runs that are delivered.
    busy: HashSet<Key>,
}

impl Lines {
    pub fn add(&mut self, seq: Seq, run: &QueuedRun, standing: Standing) {
        let environment = self.environments.entry(run.environment).or_default();
        environment.count += 1;
        let Some(key) = run.key else {
            return environment.offer(line_of(run, standing), (standing.position, seq));
        };
        self.with_first(key, run.environment, &run.owner, Environment::withdraw);
        self.keyed.insert((key, run.environment, Reverse(run.priority), seq), (standing, run.checker_environment));
        self.with_first(key, run.environment, &run.owner, Environment::offer);
    }

    pub fn remove(&mut self, seq: Seq, run: &QueuedRun, standing: Standing) {
        let environment = self.environments.entry(run.environment).or_default();
        environment.count -= 1;
        let Some(key) = run.key else {
            return environment.withdraw(line_of(run, standing), (standing.position, seq));
        };
        self.with_first(key, run.environment, &run.owner, Environment::withdraw);
        self.keyed.remove(&(key, run.environment, Reverse(run.priority), seq));
        self.with_first(key, run.environment, &run.owner, Environment::offer);
    }

    /// Whether a delivered run holds this one's key.
    pub fn is_blocked(&self, run: &QueuedRun) -> bool {
        run.key.is_some_and(|key| self.busy.contains(&key))
    }

    /// Records that a run holds its key.
    pub fn started(&mut self, run: &QueuedRun) {
        if let Some(key) = run.key {
            self.with_firsts(key, &run.owner, Environment::withdraw);
            self.busy.insert(key);
        }
    }

    pub fn stopped(&mut self, run: &QueuedRun) {
        if let Some(key) = run.key {
            self.busy.remove(&key);
            self.with_firsts(key, &run.owner, Environment::offer);
        }
    }

    /// Each environment's ready and blocked runs.
    pub fn counts(&self) -> impl Iterator<Item = (EnvironmentId, u64, u64)> {
        self.environments.iter().map(|(id, runs)| (*id, runs.ready_count, runs.count - runs.ready_count))
    }

    /// The first ready run of each line.
    pub fn fronts(&self) -> impl Iterator<Item = Seq> {
        let lines = self.environments.values().flat_map(|environment| environment.ready.values());
        lines.filter_map(|runs| runs.first().map(|(_, seq)| *seq))
    }

    /// Offers or withdraws a free key's first run in one environment. Each environment has its own
    /// first, so that a run which waits in a stuck one holds up no other.
    fn with_first(&mut self, key: Key, environment: EnvironmentId, owner: &Arc<str>, change: Change) {
        let runs = (key, environment, Reverse(u8::MAX), Seq::MIN)..=(key, environment, Reverse(0), Seq::MAX);
        if !self.busy.contains(&key)
            && let Some((&(.., Reverse(priority), seq), (standing, checkers))) = self.keyed.range(runs).next()
        {
            let line = (priority, owner.clone(), standing.is_long, *checkers);
            change(self.environments.entry(environment).or_default(), line, (standing.position, seq));
        }
    }

    fn with_firsts(&mut self, key: Key, owner: &Arc<str>, change: Change) {
        let mut from = Bound::Included((key, EnvironmentId(0), Reverse(u8::MAX), Seq::MIN));
        while let Some((&(_, environment, ..), _)) =
            self.keyed.range((from, Bound::Unbounded)).next().filter(|(order, _)| order.0 == key)
        {
            self.with_first(key, environment, owner, change);
            from = Bound::Excluded((key, environment, Reverse(0), Seq::MAX));
        }
    }
}
