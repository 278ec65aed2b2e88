//! Drives the broker with seeded submissions, faults and restarts, beside a plain list of runs that
//! says what must happen. It then heals the faults and demands that every run ends, once.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc, time::Duration};

use uuid::Uuid;

use super::{state::Broker, types::*};
use crate::model::{
    EnvironmentId,
    run::{Millis, Seq},
};

const RULES: Rules = Rules { at_once: 3, max_runs: 25, max_bytes: 1500, retry_delay: 40 };
const OWNER_CAP: u32 = 12;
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
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Arriving,
    Queued,
    Working(DeliveryId, Millis),
    StoringResult,
    StoringFailure,
    StoringCancel { delivered: bool },
}

struct Run {
    queued: QueuedRun,
    stage: Stage,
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
    stuck: Option<EnvironmentId>,
    runs: BTreeMap<Seq, Run>,
    /// Every delivery that this server gave out, current or stale.
    deliveries: Vec<DeliveryId>,
    /// Who was served, the latest last.
    served: Vec<(EnvironmentId, Arc<str>)>,
    last_seq: Seq,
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
        let (random, broker) = (fastrand::Rng::with_seed(seed), Broker::new(RULES, 0, true));
        let (runs, deliveries, served) = Default::default();
        let mut world = Self {
            random,
            sabotage,
            broker,
            now: 0,
            enabled: true,
            stuck: None,
            runs,
            deliveries,
            served,
            last_seq: 0,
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

    /// `kill -9`: writes under way are lost, and so are deliveries.
    fn restart(&mut self) {
        let mut rules = RULES;
        rules.at_once += usize::from(self.breaks(Sabotage::AtOnce));
        rules.max_runs += u64::from(self.breaks(Sabotage::QueueLimit));
        rules.retry_delay *= Millis::from(!self.breaks(Sabotage::RetryDelay));
        self.broker = Broker::new(rules, self.last_seq, self.enabled);
        (self.deliveries, self.served) = Default::default();
        for (seq, mut run) in std::mem::take(&mut self.runs) {
            if run.stage == Stage::Arriving {
                continue;
            }
            run.queued.attempts -= u32::from(run.delivered());
            if !(self.breaks(Sabotage::Recovery) && run.delivered()) {
                self.broker.recover(seq, self.as_told(&run.queued), self.now);
            }
            self.runs.insert(seq, Run { stage: Stage::Queued, ..run });
        }
    }

    fn submit(&mut self) -> Checked {
        let owner = ["a", "b", "c"][self.random.usize(..3)];
        let queued = QueuedRun {
            id: Uuid::nil(),
            owner: owner.into(),
            environment: EnvironmentId(self.random.u32(..3)),
            priority: [1, 50, 50, 50, 100][self.random.usize(..5)],
            key: self.random.bool().then(|| Key::new(owner, ["x", "y"][self.random.usize(..2)])),
            size: self.random.u64(1..120),
            due: self.now + if self.random.u8(..5) == 0 { self.random.i64(1..300) } else { 0 },
            attempts: 0,
        };
        let expected = if self.runs.values().filter(|run| run.queued.owner == queued.owner).count() as u32 >= OWNER_CAP
        {
            Err(Full::Owner(OWNER_CAP))
        } else if self.runs.len() as u64 >= RULES.max_runs {
            Err(Full::Runs)
        } else if self.runs.values().map(|run| run.queued.size).sum::<u64>() + queued.size > RULES.max_bytes {
            Err(Full::Bytes)
        } else {
            Ok(self.last_seq + 1)
        };
        same("admitted", self.broker.admit(self.as_told(&queued), Some(OWNER_CAP)), expected)?;
        if let Ok(seq) = expected {
            self.last_seq = seq;
            self.runs.insert(seq, Run { queued, stage: Stage::Arriving });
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

    fn take(&mut self) -> Checked {
        let working = self.runs.values().filter(|run| matches!(run.stage, Stage::Working(..))).count();
        let candidates = self.runs.iter().filter(|(seq, run)| {
            self.enabled
                && working < RULES.at_once
                && Some(run.queued.environment) != self.stuck
                && self.is_ready(**seq, run)
        });
        let expected = candidates.min_by_key(|(seq, Run { queued, .. })| {
            let turn = self.served.iter().rposition(|(id, owner)| *id == queued.environment && *owner == queued.owner);
            (Reverse(queued.priority), turn.filter(|_| !self.breaks(Sabotage::Turns)), **seq)
        });
        let expected = expected.map(|(seq, _)| *seq);
        let (stuck, all_stuck) = (self.stuck, self.stuck.is_some() && self.breaks(Sabotage::SeparateEnvironments));
        let taken = self.broker.take(|id| Some(id) != stuck && !all_stuck, self.now, steady(self.now + LEASE));
        same("delivered", taken.as_ref().map(|(delivery, _)| delivery.seq), expected)?;
        let Some((delivery, queued)) = taken else { return Ok(()) };
        let run = self.runs.get_mut(&delivery.seq).unwrap();
        run.stage = Stage::Working(delivery, self.now + LEASE);
        run.queued.attempts += 1;
        self.deliveries.push(delivery);
        self.served.push((queued.environment, queued.owner));
        same("attempts", queued.attempts, run.queued.attempts)
    }

    fn is_current(&self, delivery: DeliveryId) -> bool {
        self.runs.get(&delivery.seq).is_some_and(|run| matches!(run.stage, Stage::Working(held, _) if held == delivery))
    }

    fn expect_nack(&mut self, seq: Seq) -> Nacked {
        let run = self.runs.get_mut(&seq).unwrap();
        if run.queued.attempts == 3 {
            run.stage = Stage::StoringFailure;
            return Nacked::Exhausted;
        }
        run.stage = Stage::Queued;
        run.queued.due = self.now + RULES.retry_delay * Millis::from(run.queued.attempts);
        Nacked::Again { due: run.queued.due }
    }

    /// A worker speaks, perhaps long after it has lost its run.
    fn report(&mut self, delivery: DeliveryId, kind: u8) -> Checked {
        let current = self.is_current(delivery);
        let newest =
            self.deliveries.iter().rfind(|other| other.seq == delivery.seq && self.breaks(Sabotage::StaleDeliveries));
        let told = newest.copied().unwrap_or(delivery);
        let run = self.runs.get_mut(&delivery.seq).filter(|_| current);
        match kind {
            0 => {
                run.into_iter().for_each(|run| run.stage = Stage::StoringResult);
                same("acked", self.broker.ack(told), current)
            }
            1 | 2 => same("nacked", self.broker.nack(told, self.now), current.then(|| self.expect_nack(delivery.seq))),
            3 => {
                if let Some(run) = run {
                    run.stage = Stage::Queued;
                    run.queued.attempts -= 1;
                }
                match self.breaks(Sabotage::WaitingIsFree) {
                    true => same("given back", self.broker.nack(told, self.now).is_some(), current),
                    false => same("given back", self.broker.give_back(told, self.now), current),
                }
            }
            _ => {
                run.into_iter().for_each(|run| run.stage = Stage::Working(delivery, self.now + LEASE));
                let lease = if self.breaks(Sabotage::Deadlines) { 100 * LEASE } else { LEASE };
                self.broker.renew(told, steady(self.now + lease));
                Ok(())
            }
        }
    }

    fn finish_write(&mut self, seq: Seq, succeeds: bool) -> Checked {
        let run = self.runs.get_mut(&seq).unwrap();
        match (run.stage, succeeds) {
            (Stage::Queued | Stage::Working(..), _) | (Stage::StoringFailure, false) => {}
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
        same("flushed", self.broker.flush(), expected)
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
        same("counts", actual, expected)
    }

    fn step(&mut self) -> Checked {
        let some_run = self.random.choice(self.runs.keys().copied());
        let writing = self.runs.iter().filter(|(_, run)| !matches!(run.stage, Stage::Queued | Stage::Working(..)));
        let some_write = self.random.choice(writing.map(|(seq, _)| *seq).collect::<Vec<_>>());
        let recent_token = self.random.choice(self.deliveries.iter().rev().take(6)).copied();
        let (kind, succeeds) = (self.random.u8(..6), self.random.u8(..6) > 0);
        match self.random.u16(..1000) {
            0..150 => self.submit()?,
            150..350 => self.take()?,
            350..620 => recent_token.map_or(Ok(()), |delivery| self.report(delivery, kind))?,
            620..820 => some_write.map_or(Ok(()), |seq| self.finish_write(seq, succeeds))?,
            820..950 => self.pass_time()?,
            950..965 => some_run.map_or(Ok(()), |seq| self.cancel(seq))?,
            965..980 => self.stuck = (kind < 3).then_some(EnvironmentId(kind.into())),
            980..992 => {
                self.enabled = kind > 1;
                self.broker.enabled = self.enabled || self.breaks(Sabotage::Pause);
            }
            992..994 => self.flush()?,
            _ => self.restart(),
        }
        self.check_counts()
    }

    fn heal(&mut self) -> Checked {
        (self.stuck, self.enabled, self.broker.enabled) = (None, true, true);
        for _ in 0..500 {
            if self.runs.is_empty() {
                return same("left in the broker", (self.broker.entries.len(), self.broker.bytes), (0, 0));
            }
            self.take()?;
            self.deliveries.last().copied().map_or(Ok(()), |delivery| self.report(delivery, 0))?;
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
    for rule in order.into_iter().chain(delivery) {
        assert!((0..100).any(|seed| simulate(seed, Some(rule)).is_err()), "breaking {rule:?} went unnoticed");
    }
}
