//! Who goes next: priorities, turns and keys. No step looks at more than the front of each line.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    ops::Bound,
    sync::Arc,
};

use super::types::{Key, QueuedRun};
use crate::model::{EnvironmentId, run::Seq};

type Owner = Arc<str>;
/// Sorts the runs of one key and environment in the order in which they go.
type Place = (Key, EnvironmentId, Reverse<u8>, Seq);

/// One environment's runs that are due.
#[derive(Default)]
struct Line {
    /// By priority, then by token. Of the runs with one key, only the first is here.
    ready: BTreeMap<u8, BTreeMap<Owner, BTreeSet<Seq>>>,
    ready_count: u64,
    /// Ready or blocked.
    count: u64,
    /// The turn that each token had last.
    turns: HashMap<Owner, u64>,
}

impl Line {
    fn offer(&mut self, priority: u8, owner: &Owner, seq: Seq) {
        self.ready.entry(priority).or_default().entry(owner.clone()).or_default().insert(seq);
        self.ready_count += 1;
    }

    fn withdraw(&mut self, priority: u8, owner: &Owner, seq: Seq) {
        let Some(owners) = self.ready.get_mut(&priority) else { return };
        let Some(runs) = owners.get_mut(owner) else { return };
        self.ready_count -= u64::from(runs.remove(&seq));
        if runs.is_empty() {
            owners.remove(owner);
        }
        if owners.is_empty() {
            self.ready.remove(&priority);
        }
    }

    /// The run that goes next, after what ranks it against those of other environments.
    fn next(&self) -> Option<(Reverse<u8>, u64, Seq)> {
        let (priority, owners) = self.ready.last_key_value()?;
        let turn = |owner| self.turns.get(owner).copied().unwrap_or(0);
        owners.iter().filter_map(|(owner, runs)| Some((Reverse(*priority), turn(owner), *runs.first()?))).min()
    }
}

/// The runs that are due, in all environments.
#[derive(Default)]
pub(super) struct Lines {
    lines: BTreeMap<EnvironmentId, Line>,
    keyed: BTreeSet<Place>,
    /// The keys of runs that are delivered.
    busy: HashSet<Key>,
    turn: u64,
}

impl Lines {
    pub fn add(&mut self, seq: Seq, run: &QueuedRun) {
        let line = self.lines.entry(run.environment).or_default();
        line.count += 1;
        let Some(key) = run.key else { return line.offer(run.priority, &run.owner, seq) };
        self.with_first(key, run.environment, &run.owner, Line::withdraw);
        self.keyed.insert((key, run.environment, Reverse(run.priority), seq));
        self.with_first(key, run.environment, &run.owner, Line::offer);
    }

    pub fn remove(&mut self, seq: Seq, run: &QueuedRun) {
        let line = self.lines.entry(run.environment).or_default();
        line.count -= 1;
        let Some(key) = run.key else { return line.withdraw(run.priority, &run.owner, seq) };
        self.with_first(key, run.environment, &run.owner, Line::withdraw);
        self.keyed.remove(&(key, run.environment, Reverse(run.priority), seq));
        self.with_first(key, run.environment, &run.owner, Line::offer);
    }

    pub fn next(&self, eligible: impl Fn(EnvironmentId) -> bool) -> Option<Seq> {
        let lines = self.lines.iter().filter(|(environment, _)| eligible(**environment));
        lines.filter_map(|(_, line)| line.next()).min().map(|(.., seq)| seq)
    }

    /// Records that a run has used its token's turn, and holds its key.
    pub fn started(&mut self, run: &QueuedRun) {
        self.turn += 1;
        self.lines.entry(run.environment).or_default().turns.insert(run.owner.clone(), self.turn);
        if let Some(key) = run.key {
            self.with_firsts(key, &run.owner, Line::withdraw);
            self.busy.insert(key);
        }
    }

    pub fn stopped(&mut self, run: &QueuedRun) {
        if let Some(key) = run.key {
            self.busy.remove(&key);
            self.with_firsts(key, &run.owner, Line::offer);
        }
    }

    /// Each environment's ready and blocked runs.
    pub fn counts(&self) -> impl Iterator<Item = (EnvironmentId, u64, u64)> {
        self.lines.iter().map(|(environment, line)| (*environment, line.ready_count, line.count - line.ready_count))
    }

    /// The first ready run of each priority and token.
    pub fn fronts(&self, environment: EnvironmentId) -> impl Iterator<Item = Seq> {
        let priorities = self.lines.get(&environment).into_iter().flat_map(|line| line.ready.values());
        priorities.flat_map(BTreeMap::values).filter_map(|runs| runs.first().copied())
    }

    /// Offers or withdraws a free key's first run in one environment. Each environment has its own
    /// first, so that a run which waits in a stuck one holds up no other.
    fn with_first(&mut self, key: Key, environment: EnvironmentId, owner: &Owner, act: fn(&mut Line, u8, &Owner, Seq)) {
        let places = (key, environment, Reverse(u8::MAX), Seq::MIN)..=(key, environment, Reverse(0), Seq::MAX);
        if !self.busy.contains(&key)
            && let Some(&(.., Reverse(priority), seq)) = self.keyed.range(places).next()
        {
            act(self.lines.entry(environment).or_default(), priority, owner, seq);
        }
    }

    fn with_firsts(&mut self, key: Key, owner: &Owner, act: fn(&mut Line, u8, &Owner, Seq)) {
        let mut from = Bound::Included((key, EnvironmentId(0), Reverse(u8::MAX), Seq::MIN));
        while let Some(&(_, environment, ..)) =
            self.keyed.range((from, Bound::Unbounded)).next().filter(|place| place.0 == key)
        {
            self.with_first(key, environment, owner, act);
            from = Bound::Excluded((key, environment, Reverse(0), Seq::MAX));
        }
    }
}
