//! The broker: the state of every run that has not ended, and the steps between the states.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use super::{
    lines::{Lines, Standing},
    places::{Offer, Place, Places, Site},
    types::{Counts, DeliveryId, Full, Interruption, MAX_DELIVERIES, Nacked, QueuedRun, Rules},
};
use crate::model::{
    EnvironmentId,
    run::{Millis, Seq, WorkerId},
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
    pub run: QueuedRun,
    pub standing: Standing,
    /// How often it was pre-empted since it last finished a case.
    pub preemptions: u8,
    state: State,
}

/// An attempt at a run. It lasts, and holds the run's key, until the run's end is stored or it is queued again.
pub(super) struct Delivery {
    pub id: DeliveryId,
    pub site: Site,
    pub started: Millis,
    pub is_preempted: bool,
    deadline: Duration,
}

/// A delivery that has just begun.
pub struct Taken {
    pub id: DeliveryId,
    pub run: QueuedRun,
    pub site: Site,
    pub place: Place,
}

/// What one token has in the queue, and when it was last served.
#[derive(Default)]
pub(super) struct Token {
    pub runs: u64,
    pub bytes: u64,
    pub progress_bytes: u64,
    /// Its runs that are being graded.
    pub running: usize,
    /// The serial of its last delivery in each environment.
    pub turns: BTreeMap<EnvironmentId, u64>,
    /// When one of its runs that had yielded last started.
    pub last_long_start: Millis,
}

/// Decides which run goes next. Its deadlines use a steady `Duration`, which a change of the wall clock leaves alone.
pub struct Broker {
    pub(super) rules: Rules,
    /// An admin's switch.
    enabled: bool,
    /// The store is out of service, so no result could be kept.
    stalled: bool,
    /// When runs could last start again. The time before that does not count as waiting.
    pub(super) opened_at: Millis,
    pub(super) entries: BTreeMap<Seq, Entry>,
    pub(super) lines: Lines,
    delayed: BTreeSet<(Millis, Seq)>,
    delayed_in: BTreeMap<EnvironmentId, u64>,
    pub(super) deliveries: BTreeMap<Seq, Delivery>,
    pub(super) places: Places,
    pub(super) tokens: HashMap<Arc<str>, Token>,
    pub(super) bytes: u64,
    pub(super) progress_bytes: u64,
    last_seq: Seq,
    last_serial: u64,
    last_position: u64,
}

impl Broker {
    pub fn new(rules: Rules, last_seq: Seq, enabled: bool, now: Millis) -> Self {
        Self {
            rules,
            enabled,
            stalled: false,
            opened_at: now,
            entries: BTreeMap::new(),
            lines: Lines::default(),
            delayed: BTreeSet::new(),
            delayed_in: BTreeMap::new(),
            deliveries: BTreeMap::new(),
            places: Places::new(&rules),
            tokens: HashMap::new(),
            bytes: 0,
            progress_bytes: 0,
            last_seq,
            last_serial: 0,
            last_position: 0,
        }
    }

    pub fn is_enabled(&self) -> bool {
        self.enabled
    }

    pub fn set_enabled(&mut self, enabled: bool, now: Millis) {
        self.note_opening(now);
        self.enabled = enabled;
    }

    /// While the queue is stalled no run starts, and no failure uses up a delivery.
    pub fn set_stalled(&mut self, stalled: bool, now: Millis) {
        self.note_opening(now);
        self.stalled = stalled;
    }

    /// Replaces what the workers can take.
    pub fn set_offers(&mut self, offers: BTreeMap<WorkerId, Offer>) {
        self.places.set_offers(offers);
    }

    /// The places of the server and of all workers.
    pub fn at_once(&self) -> usize {
        self.places.total()
    }

    pub fn server_grades(&self) -> bool {
        self.rules.at_once > 0
    }

    /// How many runs a site has now.
    pub fn working(&self, site: Site) -> usize {
        self.places.working(site)
    }

    /// Makes room for a new run. `stored` or `remove` follows.
    pub fn admit(&mut self, run: QueuedRun, owner_cap: Option<u32>) -> Result<Seq, Full> {
        self.check_room(&run, owner_cap)?;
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

    /// How many of the server's runners each environment with ready runs could use next.
    pub fn demand(&self) -> BTreeMap<EnvironmentId, usize> {
        let ready = self.lines.counts().filter(|(_, ready, _)| self.is_open() && *ready > 0);
        ready.map(|(environment, ready, _)| (environment, self.rules.at_once.min(ready as usize))).collect()
    }

    /// Delivers the next run that has a place: on a worker, or in an environment where the server `has_runner`.
    ///
    /// `deadline` counts only on the server. A worker watches its own steps.
    pub fn take(
        &mut self,
        has_runner: impl Fn(EnvironmentId) -> bool,
        now: Millis,
        deadline: Duration,
    ) -> Option<Taken> {
        let (seq, (site, place)) = self.next(has_runner, now)?;
        let id = self.deliver(seq, site, now, if site == Site::Server { deadline } else { Duration::MAX })?;
        Some(Taken { id, run: self.entries[&seq].run.clone(), site, place })
    }

    /// Takes over a delivery that an earlier server gave to a worker, unless its run has ended or its key is taken.
    pub fn adopt(&mut self, seq: Seq, worker: WorkerId, attempt: u32, started: Millis) -> Option<DeliveryId> {
        let entry =
            self.entries.get_mut(&seq).filter(|entry| matches!(entry.state, State::Delayed | State::Waiting))?;
        if self.lines.is_blocked(&entry.run) {
            return None;
        }
        entry.run.attempts = attempt.saturating_sub(1);
        self.deliver(seq, Site::Worker(worker), started, Duration::MAX)
    }

    /// Whether this delivery still has the run.
    pub fn is_current(&self, id: DeliveryId) -> bool {
        self.deliveries.get(&id.seq).is_some_and(|delivery| delivery.id == id)
            && self.entries[&id.seq].state == State::Working
    }

    pub fn renew(&mut self, id: DeliveryId, deadline: Duration) {
        if let Some(delivery) = self.deliveries.get_mut(&id.seq).filter(|delivery| delivery.id == id) {
            delivery.deadline = deadline;
        }
    }

    /// The deliveries to nack because they are no longer renewed.
    pub fn overdue(&self, steady: Duration) -> Vec<DeliveryId> {
        let late = self.deliveries.values().filter(|delivery| delivery.deadline <= steady);
        late.map(|delivery| delivery.id).filter(|id| self.is_current(*id)).collect()
    }

    /// Notes that a delivery has a result, before its `ack`. That decides how many runs its worker gets ahead.
    pub fn pace(&mut self, id: DeliveryId, now: Millis) {
        if self.is_current(id) {
            let Delivery { site, started, .. } = self.deliveries[&id.seq];
            self.places.pace(site, Some(now - started));
        }
    }

    /// Whether what a delivery reports counts. If so, `remove`, `result_lost` or `requeue` follows.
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
        if self.stalled {
            self.requeue(seq, Interruption::Outage, None, now);
            return Nacked::Excused;
        }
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

    /// Queues an acked run again, and gives its delivery back. `progress_bytes` is set if new progress is stored.
    pub fn requeue(&mut self, seq: Seq, why: Interruption, progress_bytes: Option<u64>, now: Millis) {
        let entry = self.entries.get_mut(&seq).expect("an acked run stays until it is removed");
        if let Some(bytes) = progress_bytes {
            let before = std::mem::replace(&mut entry.run.progress_bytes, bytes);
            self.progress_bytes = self.progress_bytes - before + bytes;
            let token = self.tokens.entry(entry.run.owner.clone()).or_default();
            token.progress_bytes = token.progress_bytes - before + bytes;
            entry.preemptions = 0;
        }
        match why {
            Interruption::NoRunner | Interruption::Drained | Interruption::Outage => {}
            Interruption::NoPlace => self.places.pace(self.deliveries[&seq].site, None),
            Interruption::Preempted => {
                entry.run.due = now;
                entry.preemptions = entry.preemptions.saturating_add(1);
            }
            Interruption::Yielded | Interruption::Overloaded => {
                entry.run.due = if why == Interruption::Yielded { now } else { now + self.rules.retry_delay };
                self.last_position += 1;
                entry.standing = Standing { is_long: true, position: self.last_position };
            }
        }
        self.reopen(seq, now);
    }

    /// From now on, only a worker that has `environment` too gets this acked run.
    pub fn require(&mut self, seq: Seq, environment: EnvironmentId) {
        self.entries.entry(seq).and_modify(|entry| entry.run.checker_environment = Some(environment));
    }

    /// Undoes `require` for the waiting runs whose checkers' environment is gone. Their next delivery fails them.
    pub fn waive(&mut self, environment: EnvironmentId, now: Millis) {
        for seq in self.cancel_waiting(|_, run| run.checker_environment == Some(environment)) {
            self.entries.entry(seq).and_modify(|entry| entry.run.checker_environment = None);
            self.queue(seq, now);
        }
    }

    /// Stops a run, unless it is unknown or a write about it is under way. `remove` or `reopen` follows.
    pub fn cancel(&mut self, seq: Seq) -> bool {
        let open = self.entries.get(&seq).is_some_and(|entry| entry.state != State::Writing);
        if open {
            self.hold(seq);
        }
        open
    }

    /// Stops every run that waits and is `chosen`. `remove` or `reopen` follows for each.
    pub fn cancel_waiting(&mut self, chosen: impl Fn(Seq, &QueuedRun) -> bool) -> Vec<Seq> {
        let waits = |entry: &Entry| matches!(entry.state, State::Delayed | State::Waiting);
        let waiting = self.entries.iter().filter(|(seq, entry)| waits(entry) && chosen(**seq, &entry.run));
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
        self.progress_bytes -= run.progress_bytes;
        let token = self.tokens.get_mut(&run.owner)?;
        token.runs -= 1;
        token.bytes -= run.size;
        token.progress_bytes -= run.progress_bytes;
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

    /// The last run that was admitted.
    pub fn last_seq(&self) -> Seq {
        self.last_seq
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
        let fronts = self.lines.fronts().map(|seq| &self.entries[&seq].run);
        fronts.filter(|run| run.environment == environment).map(|run| run.due).min()
    }

    /// One of the environment's ready runs, if no worker could grade any of them.
    pub fn unserved(&self, environment: EnvironmentId) -> Option<&QueuedRun> {
        let fronts = self.lines.fronts().map(|seq| &self.entries[&seq].run);
        let fronts: Vec<_> = fronts.filter(|run| run.environment == environment).collect();
        fronts.first().copied().filter(|_| !fronts.iter().any(|run| self.places.any_worker_serves(run)))
    }

    /// Whether runs may start.
    pub(super) fn is_open(&self) -> bool {
        self.enabled && !self.stalled
    }

    /// Comes before each change that may open the queue.
    fn note_opening(&mut self, now: Millis) {
        if !self.is_open() {
            self.opened_at = now;
        }
    }

    /// Moves a run that waits to `Working`.
    fn deliver(&mut self, seq: Seq, site: Site, now: Millis, deadline: Duration) -> Option<DeliveryId> {
        self.hold(seq);
        let entry = self.entries.get_mut(&seq)?;
        entry.state = State::Working;
        entry.run.attempts += 1;
        self.lines.started(&entry.run);
        self.places.occupy(site);
        self.last_serial += 1;
        let token = self.tokens.get_mut(&entry.run.owner)?;
        token.running += 1;
        token.turns.insert(entry.run.environment, self.last_serial);
        if entry.standing.is_long {
            token.last_long_start = now;
        }
        let id = DeliveryId { seq, serial: self.last_serial };
        self.deliveries.insert(seq, Delivery { id, site, started: now, is_preempted: false, deadline });
        Some(id)
    }

    fn insert(&mut self, seq: Seq, mut run: QueuedRun) {
        let token = self.tokens.entry(run.owner.clone());
        // All runs of a token share one copy of its name.
        run.owner = token.key().clone();
        let token = token.or_default();
        token.runs += 1;
        token.bytes += run.size;
        token.progress_bytes += run.progress_bytes;
        self.bytes += run.size;
        self.progress_bytes += run.progress_bytes;
        self.last_position += 1;
        let standing = Standing { is_long: false, position: self.last_position };
        self.entries.insert(seq, Entry { run, standing, preemptions: 0, state: State::Writing });
    }

    /// Moves a run from `Writing` to `Delayed` or `Waiting`.
    fn queue(&mut self, seq: Seq, now: Millis) {
        let Some(Entry { run, standing, state, .. }) = self.entries.get_mut(&seq) else { return };
        if run.due > now {
            *state = State::Delayed;
            self.delayed.insert((run.due, seq));
            *self.delayed_in.entry(run.environment).or_default() += 1;
        } else {
            *state = State::Waiting;
            self.lines.add(seq, run, *standing);
        }
    }

    /// Moves a run from any state to `Writing`.
    fn hold(&mut self, seq: Seq) {
        let Some(Entry { run, standing, state, .. }) = self.entries.get_mut(&seq) else { return };
        match std::mem::replace(state, State::Writing) {
            State::Writing => {}
            State::Delayed => {
                self.delayed.remove(&(run.due, seq));
                self.delayed_in.entry(run.environment).and_modify(|count| *count -= 1);
            }
            State::Waiting => self.lines.remove(seq, run, *standing),
            State::Working => {
                self.places.vacate(self.deliveries[&seq].site);
                self.tokens.entry(run.owner.clone()).and_modify(|token| token.running -= 1);
            }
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
