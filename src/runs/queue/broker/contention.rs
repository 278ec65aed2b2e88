//! Plays seeded exams against the broker, with graders that go case by case, and checks how long people wait.
//!
//! The token `hog` floods the queue with endless runs of the highest priority. The token `class` has a few endless
//! loops among its short runs. Two further tokens submit a short run now and then, with the lowest priority.

use std::{collections::BTreeMap, time::Duration};

use uuid::Uuid;

use super::{
    places::Offer,
    state::{Broker, Taken},
    types::{DeliveryId, Interruption, QueuedRun, Rules},
};
use crate::model::{
    EnvironmentId,
    run::{Millis, Seq},
};

const TICK: Millis = 100;
const EXAM: Millis = 600_000;
const RULES: Rules = Rules {
    at_once: 2,
    spare_places: 16,
    spare_after: 1000,
    time_slice: 5000,
    max_runs: 200,
    max_bytes: 1 << 30,
    retry_delay: 2000,
};
/// The time limit of a case of the class.
const CLASS_CASE: Millis = 10_000;

#[derive(Clone, Copy)]
struct Setup {
    rules: Rules,
    /// The server's.
    max_runners: usize,
    /// Each has two places.
    workers: u128,
    preempts: bool,
    yields: bool,
}

struct Run {
    owner: &'static str,
    arrived: Millis,
    has_started: bool,
    case_time: Millis,
    cases_left: u32,
    /// Its delivery, and when the present case ends.
    working: Option<(DeliveryId, Millis)>,
}

struct Exam {
    setup: Setup,
    broker: Broker,
    now: Millis,
    runs: BTreeMap<Seq, Run>,
    /// The longest time that each token has had a run waiting and none running, and since when it has now.
    idle: BTreeMap<&'static str, (Millis, Millis)>,
    /// The longest wait of a run of the class for its first start.
    class_wait: Millis,
    refused: Vec<&'static str>,
}

impl Exam {
    fn new(setup: Setup) -> Self {
        let (mut broker, (runs, idle, refused)) = (Broker::new(setup.rules, 0, true, 0), Default::default());
        let offer = Offer { places: 2, environments: [EnvironmentId(0)].into() };
        broker.set_offers((0..setup.workers).map(|id| (Uuid::from_u128(id), offer.clone())).collect());
        Self { setup, broker, now: 0, runs, idle, class_wait: 0, refused }
    }

    fn submit(&mut self, owner: &'static str, priority: u8, cases_left: u32, case_time: Millis) {
        let queued = QueuedRun {
            id: Uuid::nil(),
            owner: owner.into(),
            environment: EnvironmentId(0),
            environment_uid: None,
            checker_environment: None,
            priority,
            key: None,
            size: 1,
            progress_bytes: 0,
            due: self.now,
            attempts: 0,
        };
        let Ok(seq) = self.broker.admit(queued, None) else { return self.refused.push(owner) };
        self.broker.stored(seq, self.now);
        let run = Run { owner, arrived: self.now, has_started: false, case_time, cases_left, working: None };
        self.runs.insert(seq, run);
    }

    fn working(&self) -> usize {
        self.runs.values().filter(|run| run.working.is_some()).count()
    }

    fn interrupt(&mut self, delivery: DeliveryId, why: Interruption) {
        assert!(self.broker.ack(delivery));
        self.broker.requeue(delivery.seq, why, (why == Interruption::Yielded).then_some(1), self.now);
        self.runs.get_mut(&delivery.seq).unwrap().working = None;
    }

    fn end_cases(&mut self) {
        let ended: Vec<_> =
            self.runs.values().filter_map(|run| run.working).filter(|(_, end)| *end <= self.now).collect();
        for (delivery, _) in ended {
            let has_runner = self.working() < self.setup.max_runners;
            let run = self.runs.get_mut(&delivery.seq).unwrap();
            run.cases_left -= 1;
            run.working = Some((delivery, self.now + run.case_time));
            if run.cases_left == 0 {
                assert!(self.broker.ack(delivery));
                self.broker.remove(delivery.seq);
                self.runs.remove(&delivery.seq);
            } else if self.setup.yields && self.broker.should_yield(delivery, |_| has_runner, self.now) {
                self.interrupt(delivery, Interruption::Yielded);
            }
        }
    }

    fn dispatch(&mut self) {
        loop {
            let has_runner = self.working() < self.setup.max_runners;
            if let Some(Taken { id: delivery, run: queued, .. }) =
                self.broker.take(|_| has_runner, self.now, Duration::MAX)
            {
                assert_eq!(queued.attempts, 1, "making way uses up no delivery");
                let run = self.runs.get_mut(&delivery.seq).unwrap();
                run.working = Some((delivery, self.now + run.case_time));
                if !std::mem::replace(&mut run.has_started, true) && run.owner == "class" {
                    self.class_wait = self.class_wait.max(self.now - run.arrived);
                }
            } else if self.setup.preempts
                && let Some(victim) = self.broker.preempt(|_| has_runner, |_| true, self.now)
            {
                self.interrupt(victim, Interruption::Preempted);
            } else {
                return;
            }
        }
    }

    fn tick(&mut self) {
        self.now += TICK;
        self.end_cases();
        self.dispatch();
        assert!(self.working() <= self.broker.at_once() + self.setup.rules.spare_places);
        for token in ["hog", "class", "first", "second"] {
            let mut own = self.runs.values().filter(|run| run.owner == token).peekable();
            let (longest, since) = self.idle.entry(token).or_default();
            if own.peek().is_none() || own.any(|run| run.working.is_some()) {
                *since = self.now;
            }
            *longest = (*longest).max(self.now - *since);
        }
        let waiting = self.runs.values().filter(|run| run.owner == "class" && !run.has_started);
        self.class_wait = waiting.map(|run| self.now - run.arrived).fold(self.class_wait, Millis::max);
    }

    fn longest_idle(&self) -> Millis {
        self.idle.values().map(|(longest, _)| *longest).max().unwrap()
    }

    fn play(seed: u64, setup: Setup) -> Self {
        let (mut random, mut exam) = (fastrand::Rng::with_seed(seed), Self::new(setup));
        (0..300).for_each(|_| exam.submit("hog", 100, 1000, 3_599_000));
        while exam.now < EXAM {
            match random.u32(..1000) {
                0..25 => exam.submit("class", 50, random.u32(1..4), 100),
                25..28 => exam.submit("first", 1, 1, random.i64(100..3000)),
                28..31 => exam.submit("second", 1, 1, random.i64(100..3000)),
                _ if exam.now % 100_000 == 0 => exam.submit("class", 50, 1000, CLASS_CASE),
                _ => {}
            }
            exam.tick();
        }
        exam
    }
}

/// Spare places alone; pre-emption for a place; pre-emption for a runner; and pre-emption for a place on one of two
/// workers. Each has room for four tokens.
fn setups() -> [Setup; 4] {
    let usual = Setup { rules: RULES, max_runners: usize::MAX, workers: 0, preempts: true, yields: true };
    let without_spare_places = Setup { rules: Rules { at_once: 4, spare_places: 0, ..RULES }, ..usual };
    let few_runners = Setup { rules: Rules { at_once: 8, ..RULES }, max_runners: 4, ..usual };
    let on_workers =
        Setup { rules: Rules { at_once: 0, spare_places: 0, ..RULES }, max_runners: 0, workers: 2, ..usual };
    [usual, without_spare_places, few_runners, on_workers]
}

#[test]
fn a_token_with_nothing_running_starts_within_two_seconds_and_endless_loops_do_not_hold_up_their_class() {
    for seed in 0..3 {
        for (index, setup) in setups().into_iter().enumerate() {
            let exam = Exam::play(seed, setup);
            assert!(exam.longest_idle() <= 2000, "seed {seed}, setup {index}: {:?}", exam.idle);
            // The case under way, the long runs' turn, and a new endless loop that arrived a moment earlier.
            assert!(exam.class_wait <= 4 * CLASS_CASE, "seed {seed}, setup {index}: {} ms", exam.class_wait);
            assert_eq!(exam.refused, ["hog"; 100], "seed {seed}, setup {index}");
        }
    }
}

#[test]
fn without_preemption_or_yielding_the_waits_are_noticed() {
    let [usual, for_a_place, for_a_runner, on_workers] = setups();
    assert!(Exam::play(0, Setup { yields: false, ..usual }).class_wait > EXAM / 2);
    for setup in [for_a_place, for_a_runner, on_workers] {
        assert!(Exam::play(0, Setup { preempts: false, ..setup }).longest_idle() > EXAM / 2);
    }
}

#[test]
fn two_tokens_that_take_one_place_from_each_other_both_finish() {
    let mut exam = Exam::new(Setup { max_runners: 1, ..setups()[0] });
    exam.submit("first", 50, 3, 20_000);
    exam.submit("second", 50, 3, 20_000);
    while !exam.runs.is_empty() {
        exam.tick();
        assert!(exam.now < EXAM, "no case is ever finished");
    }
}

#[test]
fn a_long_run_finishes_although_short_ones_never_stop_coming() {
    let mut exam = Exam::new(Setup { rules: Rules { at_once: 1, ..RULES }, ..setups()[0] });
    exam.submit("class", 50, 5, CLASS_CASE);
    while exam.runs.contains_key(&1) {
        exam.submit("class", 50, 1, 1000);
        exam.tick();
        assert!(exam.now < EXAM, "it never gets a turn");
    }
}
