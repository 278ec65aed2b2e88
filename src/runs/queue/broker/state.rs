//! The broker: the state of every run that has not ended, and the steps between the states.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use super::{
    lines::Lines,
    types::{Counts, DeliveryId, Full, MAX_DELIVERIES, Nacked, QueuedRun, Rules},
};
use crate::model::{
    EnvironmentId,
    run::{Millis, Seq},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// A write about it is under way, and nothing else may happen to it.
    Writing,
    Delayed,
    /// Ready, or blocked by its key.
    Waiting,
    Working,
}

pub(super) struct Entry {
    run: QueuedRun,
    state: State,
}

/// A worker's attempt at a run. It lasts, and holds the run's key, until the run's end is stored or it is queued again.
struct Delivery {
    id: DeliveryId,
    started: Millis,
    deadline: Duration,
}

/// Decides which run goes next. Its deadlines use a steady `Duration`, which a change of the wall clock leaves alone.
pub struct Broker {
    rules: Rules,
    pub enabled: bool,
    pub(super) entries: BTreeMap<Seq, Entry>,
    lines: Lines,
    delayed: BTreeSet<(Millis, Seq)>,
    delayed_in: BTreeMap<EnvironmentId, u64>,
    deliveries: BTreeMap<Seq, Delivery>,
    working: usize,
    owned: HashMap<Arc<str>, u32>,
    pub(super) bytes: u64,
    last_seq: Seq,
    last_serial: u64,
}

impl Broker {
    pub fn new(rules: Rules, last_seq: Seq, enabled: bool) -> Self {
        Self {
            rules,
            enabled,
            entries: BTreeMap::new(),
            lines: Lines::default(),
            delayed: BTreeSet::new(),
            delayed_in: BTreeMap::new(),
            deliveries: BTreeMap::new(),
            working: 0,
            owned: HashMap::new(),
            bytes: 0,
            last_seq,
            last_serial: 0,
        }
    }

    /// Makes room for a new run. `stored` or `remove` follows.
    pub fn admit(&mut self, run: QueuedRun, owner_cap: Option<u32>) -> Result<Seq, Full> {
        if let Some(cap) = owner_cap.filter(|cap| self.owned.get(&run.owner).unwrap_or(&0) >= cap) {
            return Err(Full::Owner(cap));
        }
        if self.entries.len() as u64 >= self.rules.max_runs {
            return Err(Full::Runs);
        }
        if self.bytes + run.size > self.rules.max_bytes {
            return Err(Full::Bytes);
        }
        self.last_seq += 1;
        self.insert(self.last_seq, run);
        Ok(self.last_seq)
    }

    /// Takes back a run that an earlier server accepted, whatever the limits are now.
    pub fn recover(&mut self, seq: Seq, run: QueuedRun, now: Millis) {
        self.insert(seq, run);
        self.queue(seq, now);
    }

    pub fn stored(&mut self, seq: Seq, now: Millis) {
        self.queue(seq, now);
    }

    /// Makes the runs ready whose time has come.
    pub fn advance(&mut self, now: Millis) {
        while let Some(&(_, seq)) = self.delayed.first().filter(|(due, _)| *due <= now) {
            self.hold(seq);
            self.queue(seq, now);
        }
    }

    /// How many runners each environment could use next.
    pub fn demand(&self) -> BTreeMap<EnvironmentId, usize> {
        let ready = self.lines.counts().filter(|(_, ready, _)| self.enabled && *ready > 0);
        ready.map(|(environment, ready, _)| (environment, self.rules.at_once.min(ready as usize))).collect()
    }

    /// Delivers the next run among the environments that have a runner at hand.
    pub fn take(
        &mut self,
        has_runner: impl Fn(EnvironmentId) -> bool,
        now: Millis,
        deadline: Duration,
    ) -> Option<(DeliveryId, QueuedRun)> {
        if !self.enabled || self.working >= self.rules.at_once {
            return None;
        }
        let seq = self.lines.next(has_runner)?;
        self.hold(seq);
        let entry = self.entries.get_mut(&seq)?;
        entry.state = State::Working;
        entry.run.attempts += 1;
        self.lines.started(&entry.run);
        self.working += 1;
        self.last_serial += 1;
        let id = DeliveryId { seq, serial: self.last_serial };
        self.deliveries.insert(seq, Delivery { id, started: now, deadline });
        Some((id, entry.run.clone()))
    }

    /// Whether this delivery's worker still has the run.
    pub fn is_current(&self, id: DeliveryId) -> bool {
        self.deliveries.get(&id.seq).is_some_and(|delivery| delivery.id == id)
            && self.entries[&id.seq].state == State::Working
    }

    pub fn renew(&mut self, id: DeliveryId, deadline: Duration) {
        if let Some(delivery) = self.deliveries.get_mut(&id.seq).filter(|delivery| delivery.id == id) {
            delivery.deadline = deadline;
        }
    }

    /// The deliveries to nack because their workers stopped renewing.
    pub fn overdue(&self, steady: Duration) -> Vec<DeliveryId> {
        let late = self.deliveries.values().filter(|delivery| delivery.deadline <= steady);
        late.map(|delivery| delivery.id).filter(|id| self.is_current(*id)).collect()
    }

    /// Whether the worker's result counts. If so, `remove` or `result_lost` follows.
    pub fn ack(&mut self, id: DeliveryId) -> bool {
        let current = self.is_current(id);
        if current {
            self.hold(id.seq);
        }
        current
    }

    /// Records that a delivery has failed. Gives `None` if the delivery is not the current one.
    pub fn nack(&mut self, id: DeliveryId, now: Millis) -> Option<Nacked> {
        self.ack(id).then(|| self.result_lost(id.seq, now))
    }

    /// An acked result could not be stored, which counts as a nack.
    pub fn result_lost(&mut self, seq: Seq, now: Millis) -> Nacked {
        let run = &mut self.entries.get_mut(&seq).expect("an acked run stays until it is removed").run;
        if run.attempts >= MAX_DELIVERIES {
            return Nacked::Exhausted;
        }
        let due = now + self.rules.retry_delay * Millis::from(run.attempts);
        run.due = due;
        self.end_delivery(seq);
        self.queue(seq, now);
        Nacked::Again { due }
    }

    /// Undoes a delivery whose worker turned out to have no runner.
    pub fn give_back(&mut self, id: DeliveryId, now: Millis) -> bool {
        let current = self.ack(id);
        if current {
            self.reopen(id.seq, now);
        }
        current
    }

    /// Stops a run, unless it is unknown or a write about it is under way. `remove` or `reopen` follows.
    pub fn cancel(&mut self, seq: Seq) -> bool {
        let open = self.entries.get(&seq).is_some_and(|entry| entry.state != State::Writing);
        if open {
            self.hold(seq);
        }
        open
    }

    /// Cancels every run that waits.
    pub fn flush(&mut self) -> Vec<Seq> {
        let waiting = self.entries.iter().filter(|(_, entry)| matches!(entry.state, State::Delayed | State::Waiting));
        let waiting: Vec<Seq> = waiting.map(|(seq, _)| *seq).collect();
        waiting.iter().for_each(|seq| self.hold(*seq));
        waiting
    }

    /// Queues a run again whose cancellation could not be stored.
    pub fn reopen(&mut self, seq: Seq, now: Millis) {
        if self.end_delivery(seq) {
            self.entries.entry(seq).and_modify(|entry| entry.run.attempts -= 1);
        }
        self.queue(seq, now);
    }

    /// Forgets a run whose end is stored, or that was never stored.
    pub fn remove(&mut self, seq: Seq) -> Option<QueuedRun> {
        self.hold(seq);
        self.end_delivery(seq);
        let run = self.entries.remove(&seq)?.run;
        self.bytes -= run.size;
        self.owned.entry(run.owner.clone()).and_modify(|count| *count -= 1);
        Some(run)
    }

    pub fn run(&self, seq: Seq) -> Option<&QueuedRun> {
        self.entries.get(&seq).map(|entry| &entry.run)
    }

    /// When the present delivery of a run started.
    pub fn started(&self, seq: Seq) -> Option<Millis> {
        self.deliveries.get(&seq).map(|delivery| delivery.started)
    }

    pub fn running(&self) -> impl Iterator<Item = Seq> {
        self.deliveries.keys().copied()
    }

    pub fn next_due(&self) -> Option<Millis> {
        self.delayed.first().map(|(due, _)| *due)
    }

    /// Counts the runs by state. There is an entry for each environment that has had a run.
    pub fn counts(&self) -> BTreeMap<EnvironmentId, Counts> {
        let mut all = BTreeMap::new();
        for (environment, ready, blocked) in self.lines.counts() {
            all.insert(environment, Counts { ready, blocked, ..Counts::default() });
        }
        for (environment, delayed) in &self.delayed_in {
            all.entry(*environment).or_default().delayed = *delayed;
        }
        for seq in self.running() {
            all.entry(self.entries[&seq].run.environment).or_default().running += 1;
        }
        all
    }

    /// Since when the environment's longest-waiting ready run has been due.
    pub fn waiting_since(&self, environment: EnvironmentId) -> Option<Millis> {
        self.lines.fronts(environment).map(|seq| self.entries[&seq].run.due).min()
    }

    fn insert(&mut self, seq: Seq, mut run: QueuedRun) {
        let owned = self.owned.entry(run.owner.clone());
        // All runs of a token share one copy of its name.
        run.owner = owned.key().clone();
        *owned.or_default() += 1;
        self.bytes += run.size;
        self.entries.insert(seq, Entry { run, state: State::Writing });
    }

    /// Moves a run from `Writing` to `Delayed` or `Waiting`.
    fn queue(&mut self, seq: Seq, now: Millis) {
        let Some(Entry { run, state }) = self.entries.get_mut(&seq) else { return };
        if run.due > now {
            *state = State::Delayed;
            self.delayed.insert((run.due, seq));
            *self.delayed_in.entry(run.environment).or_default() += 1;
        } else {
            *state = State::Waiting;
            self.lines.add(seq, run);
        }
    }

    /// Moves a run from any state to `Writing`.
    fn hold(&mut self, seq: Seq) {
        let Some(Entry { run, state }) = self.entries.get_mut(&seq) else { return };
        match std::mem::replace(state, State::Writing) {
            State::Writing => {}
            State::Delayed => {
                self.delayed.remove(&(run.due, seq));
                self.delayed_in.entry(run.environment).and_modify(|count| *count -= 1);
            }
            State::Waiting => self.lines.remove(seq, run),
            State::Working => self.working -= 1,
        }
    }

    fn end_delivery(&mut self, seq: Seq) -> bool {
        let delivered = self.deliveries.remove(&seq).is_some();
        if delivered {
            self.lines.stopped(&self.entries[&seq].run);
        }
        delivered
    }
}
