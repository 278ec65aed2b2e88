//! The queue's rules, without I/O or a clock of their own.
//!
//! The broker knows the runs that have not ended. Whatever must be durable takes two steps, with the
//! caller's write between them: `admit` then `stored`, and `ack`, `nack` or `cancel` then `remove`.

mod lines;
#[cfg(test)]
mod simulation;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use sha2::{Digest, Sha256};
use uuid::Uuid;

use self::lines::Lines;
use crate::model::EnvironmentId;

/// A run's place in the order of arrival, and its row in the store.
pub type Seq = i64;
/// Milliseconds since 1970. Deadlines use a steady `Duration`, which a change of the clock leaves alone.
pub type Millis = i64;

pub const DELIVERIES: u32 = 3;

/// A run's `key` together with its token's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key([u8; 16]);

impl Key {
    pub fn new(owner: &str, key: &str) -> Self {
        let hash = Sha256::new().chain_update(owner).chain_update([0]).chain_update(key).finalize();
        Self(std::array::from_fn(|index| hash[index]))
    }
}

/// All that is kept in memory of a run.
#[derive(Clone, Debug)]
pub struct Ticket {
    pub id: Uuid,
    pub owner: Arc<str>,
    pub environment: EnvironmentId,
    pub priority: u8,
    pub key: Option<Key>,
    pub size: u64,
    /// It starts no earlier.
    pub due: Millis,
    /// Deliveries so far, the present one included.
    pub attempts: u32,
}

/// Names one delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Token {
    pub seq: Seq,
    serial: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub at_once: usize,
    pub max_runs: u64,
    pub max_bytes: u64,
    pub retry_delay: Millis,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Full {
    Runs,
    Bytes,
    /// The token's own cap.
    Owner(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nacked {
    Again {
        due: Millis,
    },
    /// Store it as failed, then `remove` it.
    Exhausted,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub ready: u64,
    pub running: u64,
    pub blocked: u64,
    pub delayed: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// A write about it is under way, and nothing else may happen to it.
    Writing,
    Delayed,
    /// Ready, or blocked by its key.
    Waiting,
    Working,
}

struct Entry {
    ticket: Ticket,
    state: State,
}

/// Lasts, and holds the run's key, until the run's end is stored or it is queued again.
struct Delivery {
    token: Token,
    started: Millis,
    deadline: Duration,
}

pub struct Broker {
    rules: Rules,
    pub enabled: bool,
    entries: BTreeMap<Seq, Entry>,
    lines: Lines,
    delayed: BTreeSet<(Millis, Seq)>,
    delayed_in: BTreeMap<EnvironmentId, u64>,
    deliveries: BTreeMap<Seq, Delivery>,
    working: usize,
    owned: HashMap<Arc<str>, u32>,
    bytes: u64,
    last_seq: Seq,
    last_serial: u64,
}

impl Broker {
    pub fn new(rules: Rules, last_seq: Seq, enabled: bool) -> Self {
        let (entries, lines, delayed, delayed_in, deliveries, owned) = Default::default();
        let (working, bytes, last_serial) = (0, 0, 0);
        Self {
            rules,
            enabled,
            entries,
            lines,
            delayed,
            delayed_in,
            deliveries,
            working,
            owned,
            bytes,
            last_seq,
            last_serial,
        }
    }

    /// Makes room for a new run. `stored` or `remove` follows.
    pub fn admit(&mut self, ticket: Ticket, owner_cap: Option<u32>) -> Result<Seq, Full> {
        if let Some(cap) = owner_cap.filter(|cap| self.owned.get(&ticket.owner).unwrap_or(&0) >= cap) {
            return Err(Full::Owner(cap));
        }
        if self.entries.len() as u64 >= self.rules.max_runs {
            return Err(Full::Runs);
        }
        if self.bytes + ticket.size > self.rules.max_bytes {
            return Err(Full::Bytes);
        }
        self.last_seq += 1;
        self.insert(self.last_seq, ticket);
        Ok(self.last_seq)
    }

    /// Takes back a run that an earlier server accepted, whatever the limits are now.
    pub fn recover(&mut self, seq: Seq, ticket: Ticket, now: Millis) {
        self.insert(seq, ticket);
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
    ) -> Option<(Token, Ticket)> {
        if !self.enabled || self.working >= self.rules.at_once {
            return None;
        }
        let seq = self.lines.next(has_runner)?;
        self.hold(seq);
        let entry = self.entries.get_mut(&seq)?;
        entry.state = State::Working;
        entry.ticket.attempts += 1;
        self.lines.started(&entry.ticket);
        self.working += 1;
        self.last_serial += 1;
        let token = Token { seq, serial: self.last_serial };
        self.deliveries.insert(seq, Delivery { token, started: now, deadline });
        Some((token, entry.ticket.clone()))
    }

    /// Whether this delivery's worker still has the run.
    pub fn is_current(&self, token: Token) -> bool {
        self.deliveries.get(&token.seq).is_some_and(|delivery| delivery.token == token)
            && self.entries[&token.seq].state == State::Working
    }

    pub fn renew(&mut self, token: Token, deadline: Duration) {
        if let Some(delivery) = self.deliveries.get_mut(&token.seq).filter(|delivery| delivery.token == token) {
            delivery.deadline = deadline;
        }
    }

    /// The deliveries to nack because their workers stopped renewing.
    pub fn overdue(&self, steady: Duration) -> Vec<Token> {
        let late = self.deliveries.values().filter(|delivery| delivery.deadline <= steady);
        late.map(|delivery| delivery.token).filter(|token| self.is_current(*token)).collect()
    }

    /// Whether the worker's result counts. If so, `remove` or `result_lost` follows.
    pub fn ack(&mut self, token: Token) -> bool {
        let current = self.is_current(token);
        if current {
            self.hold(token.seq);
        }
        current
    }

    /// `None` for a stale token.
    pub fn nack(&mut self, token: Token, now: Millis) -> Option<Nacked> {
        self.ack(token).then(|| self.result_lost(token.seq, now))
    }

    /// An acked result could not be stored, which counts as a nack.
    pub fn result_lost(&mut self, seq: Seq, now: Millis) -> Nacked {
        let ticket = &mut self.entries.get_mut(&seq).expect("an acked run stays until it is removed").ticket;
        if ticket.attempts >= DELIVERIES {
            return Nacked::Exhausted;
        }
        let due = now + self.rules.retry_delay * Millis::from(ticket.attempts);
        ticket.due = due;
        self.end_delivery(seq);
        self.queue(seq, now);
        Nacked::Again { due }
    }

    /// Undoes a delivery whose worker turned out to have no runner.
    pub fn give_back(&mut self, token: Token, now: Millis) -> bool {
        let current = self.ack(token);
        if current {
            self.reopen(token.seq, now);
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
            self.entries.entry(seq).and_modify(|entry| entry.ticket.attempts -= 1);
        }
        self.queue(seq, now);
    }

    /// Forgets a run whose end is stored, or that was never stored.
    pub fn remove(&mut self, seq: Seq) -> Option<Ticket> {
        self.hold(seq);
        self.end_delivery(seq);
        let ticket = self.entries.remove(&seq)?.ticket;
        self.bytes -= ticket.size;
        self.owned.entry(ticket.owner.clone()).and_modify(|count| *count -= 1);
        Some(ticket)
    }

    pub fn ticket(&self, seq: Seq) -> Option<&Ticket> {
        self.entries.get(&seq).map(|entry| &entry.ticket)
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

    /// Has an entry for each environment that has had a run.
    pub fn counts(&self) -> BTreeMap<EnvironmentId, Counts> {
        let mut all = BTreeMap::new();
        for (environment, ready, blocked) in self.lines.counts() {
            all.insert(environment, Counts { ready, blocked, ..Counts::default() });
        }
        for (environment, delayed) in &self.delayed_in {
            all.entry(*environment).or_default().delayed = *delayed;
        }
        for seq in self.running() {
            all.entry(self.entries[&seq].ticket.environment).or_default().running += 1;
        }
        all
    }

    /// Since when the environment's longest-waiting ready run has been due.
    pub fn waiting_since(&self, environment: EnvironmentId) -> Option<Millis> {
        self.lines.fronts(environment).map(|seq| self.entries[&seq].ticket.due).min()
    }

    fn insert(&mut self, seq: Seq, mut ticket: Ticket) {
        let owned = self.owned.entry(ticket.owner.clone());
        // All runs of a token share one copy of its name.
        ticket.owner = owned.key().clone();
        *owned.or_default() += 1;
        self.bytes += ticket.size;
        self.entries.insert(seq, Entry { ticket, state: State::Writing });
    }

    /// From `Writing` to `Delayed` or `Waiting`.
    fn queue(&mut self, seq: Seq, now: Millis) {
        let Some(Entry { ticket, state }) = self.entries.get_mut(&seq) else { return };
        if ticket.due > now {
            *state = State::Delayed;
            self.delayed.insert((ticket.due, seq));
            *self.delayed_in.entry(ticket.environment).or_default() += 1;
        } else {
            *state = State::Waiting;
            self.lines.add(seq, ticket);
        }
    }

    /// From any state to `Writing`.
    fn hold(&mut self, seq: Seq) {
        let Some(Entry { ticket, state }) = self.entries.get_mut(&seq) else { return };
        match std::mem::replace(state, State::Writing) {
            State::Writing => {}
            State::Delayed => {
                self.delayed.remove(&(ticket.due, seq));
                self.delayed_in.entry(ticket.environment).and_modify(|count| *count -= 1);
            }
            State::Waiting => self.lines.remove(seq, ticket),
            State::Working => self.working -= 1,
        }
    }

    fn end_delivery(&mut self, seq: Seq) -> bool {
        let delivered = self.deliveries.remove(&seq).is_some();
        if delivered {
            self.lines.stopped(&self.entries[&seq].ticket);
        }
        delivered
    }
}
