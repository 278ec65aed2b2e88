//! Drives the broker with seeded submissions, faults and restarts, beside a plain list of runs that
//! says what must happen. With odd seeds, workers come, change and are lost. It then heals the faults and demands that every run ends, once.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc, time::Duration};

use uuid::Uuid;

use super::{
    places::{Offer, Place, Site},
    state::{Broker, Taken},
    types::*,
};
use crate::model::{
    EnvironmentId,
    run::{Millis, Seq, WorkerId},
};

const RULES: Rules = Rules {
    at_once: 2,
    spare_places: 1,
    spare_after: 60,
    time_slice: 8,
    max_runs: 15,
    max_bytes: 900,
    retry_delay: 40,
};
/// Each token, as often as it submits, with its cap on unfinished runs.
const TOKENS: [(&str, Option<u32>); 6] =
    [("a", None), ("a", None), ("a", None), ("b", Some(4)), ("c", None), ("d", Some(12))];
const LEASE: Millis = 150;

/// A rule that the broker is made to break, by lying to it, to show that the checks would notice.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Sabotage {
    Priority,
    Turns,
    Keys,
    NotBefore,
    AtOnce,
    QueueLimit,
    RetryDelay,
    Pause,
    StaleDeliveries,
    Deadlines,
    WaitingIsFree,
    ThreeDeliveries,
    Recovery,
    SeparateEnvironments,
    Caps,
    Shares,
    SparePlaces,
    Starvation,
    LongRunsGoLast,
    Outage,
    WorkerPlaces,
    WorkerEnvironments,
    CheckerEnvironments,
    Ahead,
    Adoption,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Arriving,
    Queued,
    Working(DeliveryId, Millis),
    StoringResult,
    StoringProgress(Interruption),
    StoringFailure,
    StoringCancel { delivered: bool },
}

struct Run {
    queued: QueuedRun,
    stage: Stage,
    /// Of its last delivery.
    site: Site,
    started: Millis,
    has_yielded: bool,
    /// When it arrived or last yielded, in the order of such events.
    position: u64,
}

impl Run {
    fn delivered(&self) -> bool {
        !matches!(self.stage, Stage::Arriving | Stage::Queued | Stage::StoringCancel { delivered: false })
    }
}

struct World {
    random: fastrand::Rng,
    sabotage: Option<Sabotage>,
    broker: Broker,
    now: Millis,
    enabled: bool,
    outage: bool,
    opened_at: Millis,
    stuck: Option<EnvironmentId>,
    has_workers: bool,
    offers: BTreeMap<WorkerId, Offer>,
    /// How many runs each worker may have beyond its places.
    ahead: BTreeMap<WorkerId, usize>,
    runs: BTreeMap<Seq, Run>,
    /// Every delivery that this server gave out, current or stale.
    deliveries: Vec<DeliveryId>,
    /// Who was served, the latest last.
    served: Vec<(EnvironmentId, Arc<str>)>,
    /// When each token last started a run that had yielded.
    long_starts: BTreeMap<Arc<str>, Millis>,
    last_seq: Seq,
    last_position: u64,
}

type Checked = Result<(), String>;

fn same<T: PartialEq + std::fmt::Debug>(what: &str, actual: T, expected: T) -> Checked {
    if actual == expected { Ok(()) } else { Err(format!("{what}: {actual:?}, but the rules say {expected:?}")) }
}

fn steady(time: Millis) -> Duration {
    Duration::from_millis(time as u64)
}

impl World {
    fn new(seed: u64, sabotage: Option<Sabotage>) -> Self {
        let (random, broker) = (fastrand::Rng::with_seed(seed), Broker::new(RULES, 0, true, 0));
        let (runs, deliveries, served, long_starts) = Default::default();
        let mut world = Self {
            random,
            sabotage,
            broker,
            now: 0,
            enabled: true,
            outage: false,
            opened_at: 0,
            stuck: None,
            has_workers: seed % 2 == 1,
            offers: BTreeMap::new(),
            ahead: BTreeMap::new(),
            runs,
            deliveries,
            served,
            long_starts,
            last_seq: 0,
            last_position: 0,
        };
        world.restart();
        world
    }

    fn breaks(&self, rule: Sabotage) -> bool {
        self.sabotage == Some(rule)
    }

    fn as_told(&self, queued: &QueuedRun) -> QueuedRun {
        let mut queued = queued.clone();
        match self.sabotage {
            Some(Sabotage::Priority) => queued.priority = 1,
            Some(Sabotage::Keys) => queued.key = None,
            Some(Sabotage::NotBefore) => queued.due = 0,
            Some(Sabotage::ThreeDeliveries) => queued.attempts = 0,
            _ => {}
        }
        queued
    }

    /// `kill -9`: writes under way are lost, and so are the server's own deliveries. Those on workers are adopted.
    fn restart(&mut self) {
        let mut rules = RULES;
        rules.at_once += usize::from(self.breaks(Sabotage::AtOnce));
        rules.max_runs += u64::from(self.breaks(Sabotage::QueueLimit));
        rules.retry_delay *= Millis::from(!self.breaks(Sabotage::RetryDelay));
        rules.spare_places += usize::from(self.breaks(Sabotage::SparePlaces));
        rules.spare_after *= 1 + Millis::from(self.breaks(Sabotage::Starvation));
        self.broker = Broker::new(rules, self.last_seq, self.enabled, self.now);
        self.opened_at = self.now;
        (self.deliveries, self.served, self.long_starts, self.outage, self.ahead) = Default::default();
        for (seq, mut run) in std::mem::take(&mut self.runs) {
            if run.stage == Stage::Arriving {
                continue;
            }
            run.queued.attempts -= u32::from(run.delivered());
            run.queued.checker_environment = None;
            if !(self.breaks(Sabotage::Recovery) && run.delivered()) {
                self.broker.recover(seq, self.as_told(&run.queued), self.now);
            }
            let position = self.next_position();
            let mut stage = Stage::Queued;
            if let Site::Worker(worker) = run.site
                && run.delivered()
            {
                run.queued.attempts += 1;
                let adopted = (!self.breaks(Sabotage::Adoption))
                    .then(|| self.broker.adopt(seq, worker, run.queued.attempts, run.started));
                let delivery = adopted.flatten().unwrap_or(DeliveryId { seq, serial: 0 });
                stage = Stage::Working(delivery, Millis::MAX);
                self.deliveries.push(delivery);
                self.served.push((run.queued.environment, run.queued.owner.clone()));
            }
            self.runs.insert(seq, Run { stage, has_yielded: false, position, ..run });
        }
        self.tell_offers();
    }

    fn tell_offers(&mut self) {
        let mut offers = self.offers.clone();
        for offer in offers.values_mut() {
            offer.places += usize::from(self.breaks(Sabotage::WorkerPlaces));
            offer.environments.extend((0..3).map(EnvironmentId).filter(|_| self.breaks(Sabotage::WorkerEnvironments)));
        }
        self.broker.set_offers(offers);
        let gone =
            self.ahead.keys().filter(|id| !self.offers.contains_key(id) && self.working_at(Site::Worker(**id)) == 0);
        gone.copied().collect::<Vec<_>>().iter().for_each(|id| _ = self.ahead.remove(id));
    }

    /// A worker makes a new offer, or drains, or is lost with its deliveries.
    fn change_worker(&mut self, kind: u8) -> Checked {
        let id = Uuid::from_u128(self.random.u128(..3));
        let environments = (0..3).map(EnvironmentId).filter(|_| self.random.u8(..4) > 0).collect();
        match kind {
            0 | 1 => self.offers.remove(&id),
            _ => self.offers.insert(id, Offer { places: self.random.usize(1..3), environments }),
        };
        self.tell_offers();
        let lost = self.runs.values().filter_map(|run| match run.stage {
            Stage::Working(delivery, _) if kind == 0 && run.site == Site::Worker(id) => Some(delivery),
            _ => None,
        });
        lost.collect::<Vec<_>>().into_iter().try_for_each(|delivery| self.report(delivery, 1))
    }

    fn working_at(&self, site: Site) -> usize {
        self.runs.values().filter(|run| matches!(run.stage, Stage::Working(..)) && run.site == site).count()
    }

    /// Every place that the rules allow for a run.
    fn places_for(&self, run: &QueuedRun, is_starved: bool) -> Vec<(Site, Place)> {
        let has_environments = |offer: &Offer| run.environments().all(|id| offer.environments.contains(&id));
        let workers = self.offers.iter().filter(|(_, offer)| has_environments(offer));
        let workers =
            workers.map(|(id, offer)| (Site::Worker(*id), offer.places, self.ahead.get(id).copied().unwrap_or(0)));
        let server = (Some(run.environment) != self.stuck).then_some((Site::Server, RULES.at_once, 0));
        let places = workers.chain(server).filter_map(|(site, places, ahead)| match self.working_at(site) {
            working if working < places => Some((site, Place::Free)),
            working if is_starved => (working < places + ahead + RULES.spare_places).then_some((site, Place::Spare)),
            working => (working < places + ahead).then_some((site, Place::Ahead)),
        });
        places.collect()
    }

    fn next_position(&mut self) -> u64 {
        self.last_position += 1;
        self.last_position
    }

    fn is_open(&self) -> bool {
        self.enabled && !self.outage
    }

    fn switch(&mut self, enabled: bool, outage: bool) {
        if !self.is_open() {
            self.opened_at = self.now;
        }
        (self.enabled, self.outage) = (enabled, outage);
        self.broker.set_enabled(enabled || self.breaks(Sabotage::Pause), self.now);
        self.broker.set_stalled(outage && !self.breaks(Sabotage::Outage), self.now);
    }

    fn submit(&mut self) -> Checked {
        let (owner, cap) = TOKENS[self.random.usize(..TOKENS.len())];
        let queued = QueuedRun {
            id: Uuid::nil(),
            owner: owner.into(),
            environment: EnvironmentId(self.random.u32(..3)),
            environment_uid: None,
            checker_environment: None,
            progress_bytes: 0,
            priority: [1, 50, 50, 50, 100][self.random.usize(..5)],
            key: self.random.bool().then(|| Key::new(owner, ["x", "y"][self.random.usize(..2)])),
            size: self.random.u64(1..120),
            due: self.now + if self.random.u8(..5) == 0 { self.random.i64(1..300) } else { 0 },
            attempts: 0,
        };
        // What the token and all tokens would have with this run. Without shares, the token counts as having it all.
        let with_it = |amount: fn(&QueuedRun) -> u64, limit: u64| {
            let all = || self.runs.values().map(|run| &run.queued).chain([&queued]);
            let own = all().filter(|run| run.owner == queued.owner || self.breaks(Sabotage::Shares));
            own.map(amount).sum::<u64>() + all().map(amount).sum::<u64>() > 2 * limit + 1
        };
        let owned = self.runs.values().filter(|run| run.queued.owner == queued.owner).count() as u32;
        let expected = match cap {
            Some(cap) if owned >= cap => Err(Full::Owner(cap)),
            _ if with_it(|_| 1, RULES.max_runs) => Err(Full::Runs),
            _ if with_it(|run| run.size, RULES.max_bytes) => Err(Full::Bytes),
            _ => Ok(self.last_seq + 1),
        };
        let told_cap = cap.filter(|_| !self.breaks(Sabotage::Caps));
        same("admitted", self.broker.admit(self.as_told(&queued), told_cap), expected)?;
        if let Ok(seq) = expected {
            self.last_seq = seq;
            let position = self.next_position();
            let (stage, site) = (Stage::Arriving, Site::Server);
            self.runs.insert(seq, Run { queued, stage, site, started: 0, has_yielded: false, position });
        }
        Ok(())
    }

    fn is_due(&self, run: &Run) -> bool {
        run.stage == Stage::Queued && run.queued.due <= self.now
    }

    fn is_ready(&self, seq: Seq, run: &Run) -> bool {
        let QueuedRun { key, environment, priority, .. } = run.queued;
        let holds_up = |(other_seq, other): (&Seq, &Run)| {
            let earlier = (Reverse(other.queued.priority), *other_seq) < (Reverse(priority), seq);
            other.queued.key == key
                && (other.delivered() || self.is_due(other) && other.queued.environment == environment && earlier)
        };
        self.is_due(run) && (key.is_none() || !self.runs.iter().any(holds_up))
    }

    fn working(&self, owner: &str) -> usize {
        self.runs.values().filter(|run| matches!(run.stage, Stage::Working(..)) && *run.queued.owner == *owner).count()
    }

    /// The run that the rules choose, and the places that it may get.
    fn next(&self) -> Option<(Seq, Vec<(Site, Place)>)> {
        let line = |Run { queued, has_yielded, .. }: &Run| {
            (queued.environment, queued.priority, queued.owner.clone(), *has_yielded, queued.checker_environment)
        };
        let mut fronts: Vec<_> =
            self.runs.iter().filter(|(seq, run)| self.is_open() && self.is_ready(**seq, run)).collect();
        fronts.sort_by_key(|(_, run)| (line(run), run.position));
        fronts.dedup_by_key(|(_, run)| line(run));

        let rank = |Run { queued, has_yielded, position, .. }: &Run| {
            let turn = self.served.iter().rposition(|(id, owner)| *id == queued.environment && *owner == queued.owner);
            let long_start = self.long_starts.get(&queued.owner).copied().unwrap_or(0);
            let is_overdue = *has_yielded && self.now - queued.due.max(long_start) >= 12 * RULES.time_slice;
            let goes_last = *has_yielded && !is_overdue && !self.breaks(Sabotage::LongRunsGoLast);
            let turn = turn.filter(|_| !self.breaks(Sabotage::Turns));
            (Reverse(queued.priority), self.working(&queued.owner), !is_overdue, goes_last, turn, *position)
        };
        let is_starved = |owner: &Arc<str>| {
            let has_waited = |run: &Run| self.now - run.queued.due.max(self.opened_at) >= RULES.spare_after;
            self.working(owner) == 0 && fronts.iter().any(|(_, run)| run.queued.owner == *owner && has_waited(run))
        };
        let startable =
            |starved| fronts.iter().filter(move |(_, run)| !self.places_for(&run.queued, starved).is_empty());
        let starved = startable(true)
            .filter(|(_, run)| is_starved(&run.queued.owner))
            .min_by_key(|(_, run)| (self.served.iter().rposition(|(_, owner)| *owner == run.queued.owner), rank(run)));
        let (seq, run) = starved.or(startable(false).min_by_key(|(_, run)| rank(run)))?;
        Some((**seq, self.places_for(&run.queued, starved.is_some())))
    }

    fn take(&mut self) -> Checked {
        let expected = self.next();
        let (stuck, all_stuck) = (self.stuck, self.stuck.is_some() && self.breaks(Sabotage::SeparateEnvironments));
        let taken = self.broker.take(|id| Some(id) != stuck && !all_stuck, self.now, steady(self.now + LEASE));
        same("delivered", taken.as_ref().map(|taken| taken.id.seq), expected.as_ref().map(|(seq, _)| *seq))?;
        let Some((Taken { id: delivery, run: queued, site, place }, (_, allowed))) = taken.zip(expected) else {
            return Ok(());
        };
        same("its place is allowed", allowed.contains(&(site, place)), true)?;
        same("the kind of its place", Some(place), allowed.iter().map(|(_, place)| *place).min())?;
        let run = self.runs.get_mut(&delivery.seq).unwrap();
        run.stage = Stage::Working(delivery, if site == Site::Server { self.now + LEASE } else { Millis::MAX });
        (run.site, run.started) = (site, self.now);
        run.queued.attempts += 1;
        self.deliveries.push(delivery);
        if run.has_yielded {
            self.long_starts.insert(queued.owner.clone(), self.now);
        }
        self.served.push((queued.environment, queued.owner));
        same("attempts", queued.attempts, run.queued.attempts)
    }

    fn is_current(&self, delivery: DeliveryId) -> bool {
        self.runs.get(&delivery.seq).is_some_and(|run| matches!(run.stage, Stage::Working(held, _) if held == delivery))
    }

    fn expect_nack(&mut self, seq: Seq) -> Nacked {
        let run = self.runs.get_mut(&seq).unwrap();
        if self.outage {
            run.stage = Stage::Queued;
            run.queued.attempts -= 1;
            return Nacked::Excused;
        }
        if run.queued.attempts == 3 {
            run.stage = Stage::StoringFailure;
            return Nacked::Exhausted;
        }
        run.stage = Stage::Queued;
        run.queued.due = self.now + RULES.retry_delay * Millis::from(run.queued.attempts);
        Nacked::Again { due: run.queued.due }
    }

    /// A delivery speaks, perhaps long after it has lost its run.
    fn report(&mut self, delivery: DeliveryId, kind: u8) -> Checked {
        let current = self.is_current(delivery);
        let newest =
            self.deliveries.iter().rfind(|other| other.seq == delivery.seq && self.breaks(Sabotage::StaleDeliveries));
        let told = newest.copied().unwrap_or(delivery);
        let run = self.runs.get_mut(&delivery.seq).filter(|_| current);
        match kind {
            0 => {
                if let Some(run) = run {
                    run.stage = Stage::StoringResult;
                    if let Site::Worker(id) = run.site {
                        let (ahead, places) =
                            (self.ahead.entry(id).or_default(), self.offers.get(&id).map(|offer| offer.places));
                        *ahead = if self.now - run.started < 1000 { places.unwrap_or(0).min(*ahead + 1) } else { 0 };
                    }
                }
                if !self.breaks(Sabotage::Ahead) {
                    self.broker.pace(told, self.now);
                }
                same("acked", self.broker.ack(told), current)
            }
            1 | 2 => same("nacked", self.broker.nack(told, self.now), current.then(|| self.expect_nack(delivery.seq))),
            3 => {
                use Interruption::*;
                let why = [NoRunner, NoPlace, Drained, Preempted, Yielded, Yielded, Overloaded][self.random.usize(..7)];
                run.into_iter().for_each(|run| run.stage = Stage::StoringProgress(why));
                same("interrupted", self.broker.ack(told), current)
            }
            _ if run.as_ref().is_some_and(|run| run.site != Site::Server) => Ok(()),
            _ => {
                run.into_iter().for_each(|run| run.stage = Stage::Working(delivery, self.now + LEASE));
                let lease = if self.breaks(Sabotage::Deadlines) { 100 * LEASE } else { LEASE };
                self.broker.renew(told, steady(self.now + lease));
                Ok(())
            }
        }
    }

    fn requeue(&mut self, seq: Seq, why: Interruption, is_stored: bool) {
        let (position, bytes) = (self.next_position(), is_stored.then(|| self.random.u64(1..100)));
        let run = self.runs.get_mut(&seq).unwrap();
        run.stage = Stage::Queued;
        run.queued.attempts -= 1;
        run.queued.progress_bytes = bytes.unwrap_or(run.queued.progress_bytes);
        match (why, run.site) {
            (Interruption::NoPlace, Site::Worker(id)) => _ = self.ahead.remove(&id),
            (Interruption::NoRunner, Site::Worker(_)) => {
                let lacking = EnvironmentId(self.random.u32(..3));
                run.queued.checker_environment = Some(lacking);
                if self.sabotage != Some(Sabotage::CheckerEnvironments) {
                    self.broker.require(seq, lacking);
                }
            }
            _ => {}
        }
        if matches!(why, Interruption::Preempted | Interruption::Yielded | Interruption::Overloaded) {
            run.queued.due = self.now + if why == Interruption::Overloaded { RULES.retry_delay } else { 0 };
        }
        if matches!(why, Interruption::Yielded | Interruption::Overloaded) {
            (run.has_yielded, run.position) = (true, position);
        }
        if self.breaks(Sabotage::WaitingIsFree) {
            self.broker.result_lost(seq, self.now);
        } else {
            self.broker.requeue(seq, why, bytes, self.now);
        }
    }

    fn finish_write(&mut self, seq: Seq, succeeds: bool) -> Checked {
        let run = self.runs.get_mut(&seq).unwrap();
        match (run.stage, succeeds) {
            (Stage::Queued | Stage::Working(..), _) | (Stage::StoringFailure, false) => {}
            (Stage::StoringProgress(why), _) => self.requeue(seq, why, succeeds),
            (Stage::Arriving, true) => {
                run.stage = Stage::Queued;
                self.broker.stored(seq, self.now);
            }
            (Stage::StoringResult, false) => {
                same("result lost", self.broker.result_lost(seq, self.now), self.expect_nack(seq))?;
            }
            (Stage::StoringCancel { delivered }, false) => {
                run.stage = Stage::Queued;
                run.queued.attempts -= u32::from(delivered);
                self.broker.reopen(seq, self.now);
            }
            (Stage::Arriving, false) | (_, true) => {
                self.runs.remove(&seq);
                same("removed", self.broker.remove(seq).is_some(), true)?;
            }
        }
        Ok(())
    }

    fn cancel(&mut self, seq: Seq) -> Checked {
        let run = self.runs.get_mut(&seq).filter(|run| matches!(run.stage, Stage::Queued | Stage::Working(..)));
        let expected = run.map(|run| run.stage = Stage::StoringCancel { delivered: run.delivered() }).is_some();
        same("cancelled", self.broker.cancel(seq), expected)
    }

    fn flush(&mut self) -> Checked {
        let mut expected = Vec::new();
        for (seq, run) in self.runs.iter_mut().filter(|(_, run)| run.stage == Stage::Queued) {
            run.stage = Stage::StoringCancel { delivered: false };
            expected.push(*seq);
        }
        same("flushed", self.broker.cancel_waiting(|_, _| true), expected)
    }

    fn pass_time(&mut self) -> Checked {
        self.now += self.random.i64(1..30);
        self.broker.advance(self.now);
        let late = self.runs.values().filter_map(|run| match run.stage {
            Stage::Working(delivery, deadline) if deadline <= self.now => Some(delivery),
            _ => None,
        });
        let late: Vec<DeliveryId> = late.collect();
        same("overdue", &self.broker.overdue(steady(self.now)), &late)?;
        late.into_iter().try_for_each(|delivery| self.report(delivery, 1))
    }

    fn check_counts(&self) -> Checked {
        let mut expected = BTreeMap::<EnvironmentId, Counts>::new();
        for (seq, run) in self.runs.iter().filter(|(_, run)| run.delivered() || run.stage == Stage::Queued) {
            let counts = expected.entry(run.queued.environment).or_default();
            match () {
                () if run.delivered() => counts.running += 1,
                () if !self.is_due(run) => counts.delayed += 1,
                () if self.is_ready(*seq, run) => counts.ready += 1,
                () => counts.blocked += 1,
            }
        }
        let mut actual = self.broker.counts();
        actual.retain(|_, counts| *counts != Counts::default());
        same("progress", self.broker.progress_bytes, self.runs.values().map(|run| run.queued.progress_bytes).sum())?;
        same("counts", actual, expected)
    }

    fn step(&mut self) -> Checked {
        let some_run = self.random.choice(self.runs.keys().copied());
        let writing = self.runs.iter().filter(|(_, run)| !matches!(run.stage, Stage::Queued | Stage::Working(..)));
        let some_write = self.random.choice(writing.map(|(seq, _)| *seq).collect::<Vec<_>>());
        let recent_token = self.random.choice(self.deliveries.iter().rev().take(6)).copied();
        let (kind, succeeds) = (self.random.u8(..6), self.random.u8(..6) > 0);
        match self.random.u16(..1000) {
            0..25 if self.has_workers => self.change_worker(kind)?,
            0..150 => self.submit()?,
            150..350 => self.take()?,
            350..620 => recent_token.map_or(Ok(()), |delivery| self.report(delivery, kind))?,
            620..820 => some_write.map_or(Ok(()), |seq| self.finish_write(seq, succeeds))?,
            820..950 => self.pass_time()?,
            950..965 => some_run.map_or(Ok(()), |seq| self.cancel(seq))?,
            965..980 => self.stuck = (kind < 3).then_some(EnvironmentId(kind.into())),
            980..986 => self.switch(kind > 1, self.outage),
            986..992 => self.switch(self.enabled, kind < 2),
            992..994 => self.flush()?,
            _ => self.restart(),
        }
        self.check_counts()
    }

    fn heal(&mut self) -> Checked {
        self.stuck = None;
        self.switch(true, false);
        for _ in 0..500 {
            if self.runs.is_empty() {
                return same("left in the broker", (self.broker.entries.len(), self.broker.bytes), (0, 0));
            }
            self.take()?;
            let current: Vec<_> =
                self.deliveries.iter().copied().filter(|delivery| self.is_current(*delivery)).collect();
            current.into_iter().try_for_each(|delivery| self.report(delivery, 0))?;
            self.runs
                .keys()
                .copied()
                .collect::<Vec<_>>()
                .into_iter()
                .try_for_each(|seq| self.finish_write(seq, true))?;
            self.pass_time()?;
        }
        Err(format!("{} runs never ended", self.runs.len()))
    }
}

fn simulate(seed: u64, sabotage: Option<Sabotage>) -> Checked {
    let mut world = World::new(seed, sabotage);
    (0..1000).try_for_each(|step| world.step().map_err(|problem| format!("step {step}: {problem}")))?;
    world.heal()
}

#[test]
fn the_queue_keeps_its_rules_under_faults_and_then_drains() {
    for seed in 0..100 {
        simulate(seed, None).unwrap_or_else(|problem| panic!("seed {seed}, {problem}"));
    }
}

#[test]
fn the_simulation_notices_each_broken_rule() {
    use Sabotage::*;
    let order = [Priority, Turns, Keys, NotBefore, SeparateEnvironments, Pause, AtOnce, QueueLimit];
    let delivery = [RetryDelay, StaleDeliveries, Deadlines, WaitingIsFree, ThreeDeliveries, Recovery];
    let sharing = [Caps, Shares, SparePlaces, Starvation, LongRunsGoLast, Outage];
    let workers = [WorkerPlaces, WorkerEnvironments, CheckerEnvironments, Ahead, Adoption];
    for rule in order.into_iter().chain(delivery).chain(sharing).chain(workers) {
        assert!((0..100).any(|seed| simulate(seed, Some(rule)).is_err()), "breaking {rule:?} went unnoticed");
    }
}
