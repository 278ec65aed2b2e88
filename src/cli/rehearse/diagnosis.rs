//! Finds the bottlenecks in a recording.
//!
//! Each action that failed, or that was late in a step which missed its goal, gets a cause from evidence: the limit
//! that the server named, or the part of its time that grew most, with the pool and the queue as they were meanwhile.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{
    cause::Cause,
    recording::{
        Action, Distribution, Failure, FailureKind, PoolSample, Recording, Reference, Sample, Step, Usage, show_time,
    },
};

/// Programs that take this many times as long as alone, and at least `NOTICEABLE` longer, are short of CPU.
const SLOWDOWN: f64 = 2.0;
const NOTICEABLE: f64 = 0.1;
const QUEUE_UNSEEN: &str = "This cause is uncertain, since the queue was not seen, which takes an admin's token. \
    The runs may instead have waited for a worker, or in a paused or stalled queue.";

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Bottleneck {
    pub cause: Cause,
    pub name: &'static str,
    /// When the first learner felt it.
    pub since: f64,
    pub late: usize,
    pub failed: usize,
    pub evidence: Vec<String>,
    pub setting: Option<&'static str>,
    pub advice: String,
}

/// An action that went badly, and when its learner noticed.
struct Symptom<'a> {
    action: &'a Action,
    reference: &'a Reference,
    at: f64,
}

impl Symptom<'_> {
    /// Whether it is a graded run that the queue held up more than anything else did.
    fn waited_in_queue(&self) -> bool {
        match &self.action.result {
            Err(failure) => matches!(failure.kind, FailureKind::StillQueued),
            Ok(usage) => {
                let (running, elsewhere) = growth(self.action, self.reference, usage);
                self.action.step == Step::Verdict && usage.queued >= running.max(elsewhere)
            }
        }
    }
}

pub struct Diagnosis<'a> {
    pub recording: &'a Recording,
    pub learners: u32,
    pub max_lease_time: Option<u32>,
}

impl Diagnosis<'_> {
    /// Returns the bottlenecks in the order in which they were felt. There is none exactly if the exam holds.
    pub fn bottlenecks(&self) -> Vec<Bottleneck> {
        let mut by_cause = BTreeMap::<Cause, Vec<Symptom>>::new();
        for reference in &self.recording.references {
            let missed = self.recording.times(reference.step).percentile(95).is_some_and(|time| time > reference.goal);
            for action in self.recording.of(reference.step) {
                let cause = match &action.result {
                    Err(failure) => self.of_failure(action, reference, failure),
                    Ok(usage) if missed && action.time() > reference.goal => self.of_delay(action, reference, usage),
                    Ok(_) => continue,
                };
                let at = action.end.min(action.start + reference.goal);
                by_cause.entry(cause).or_default().push(Symptom { action, reference, at });
            }
        }
        // A cause of no error and of few delays is noise beside the largest.
        let largest = by_cause.values().map(Vec::len).max().unwrap_or_default();
        let mut found: Vec<_> = by_cause.iter().map(|(cause, symptoms)| self.describe(*cause, symptoms)).collect();
        found.retain(|bottleneck| bottleneck.failed > 0 || bottleneck.late * 5 >= largest);
        found.sort_by(|a, b| a.since.total_cmp(&b.since));
        found
    }

    fn of_failure(&self, action: &Action, reference: &Reference, failure: &Failure) -> Cause {
        match failure.kind {
            FailureKind::Unreachable if failure.message.contains("Too many open files") => Cause::RehearsingMachine,
            FailureKind::Unreachable => Cause::Unreachable,
            FailureKind::NoAnswer if action.step == Step::Claim => self.of_claim(action),
            FailureKind::StillQueued => self.of_queueing(action.start, action.end, reference),
            FailureKind::NoAnswer if action.step == Step::Run => Cause::Requests,
            // The same program kept these limits when it was alone.
            FailureKind::TimeLimit => Cause::Cpu,
            FailureKind::MemoryLimit => Cause::Memory,
            FailureKind::LeaseLost(age) if self.max_lease_time.is_some_and(|max| age >= max.into()) => Cause::LeaseTime,
            FailureKind::LeaseLost(_) | FailureKind::NoAnswer => Cause::Unexplained,
            FailureKind::Other => match Cause::named_in(&failure.message) {
                Some(cause) => cause,
                None if failure.message.contains("faster than they boot") => Cause::WarmPool,
                None => Cause::Unexplained,
            },
        }
    }

    fn of_delay(&self, action: &Action, reference: &Reference, usage: &Usage) -> Cause {
        if action.step == Step::Claim {
            return self.of_claim(action);
        }
        let alone = &reference.usage;
        let (running, elsewhere) = growth(action, reference, usage);
        if alone.wall > usage.queued.max(running).max(elsewhere) && reference.alone * 1.25 > reference.goal {
            Cause::Program
        } else if usage.queued >= running.max(elsewhere) {
            self.of_queueing(action.start, action.start + usage.queued, reference)
        } else if running >= elsewhere || is_slowed(usage, alone) {
            Cause::Cpu
        } else {
            self.of_overhead(action, elsewhere)
        }
    }

    /// Tells this process's own delays from the server's.
    fn of_overhead(&self, action: &Action, delay: f64) -> Cause {
        // A stall shows in the sample that it delayed, which may come just after the action's end.
        let samples = self.recording.samples_between(action.start, action.end + delay);
        let lag: f64 = samples.iter().map(|sample| sample.lag).sum();
        if lag > NOTICEABLE && lag * 2.0 >= delay { Cause::RehearsingMachine } else { Cause::Requests }
    }

    fn of_claim(&self, action: &Action) -> Cause {
        let samples = self.recording.samples_between(action.start, action.end);
        if let Some(cause) = shortage(samples) {
            return cause;
        }
        // No sample saw a claim wait. One that fell between two samples still did if the pool cannot have lasted.
        let mut before = self.recording.samples_between(0.0, action.start).iter().rev();
        let drained = before.find_map(|sample| Some((sample.at, sample.pool.as_ref()?))).is_some_and(|(at, pool)| {
            let since = self.recording.ending_from(at).iter().take_while(|other| other.end <= action.end);
            since.filter(|other| other.step == Step::Claim).count() > pool.available as usize
        });
        let had_runners = samples.iter().filter_map(|sample| sample.pool.as_ref()).any(|pool| pool.available > 0);
        if drained && !had_runners { Cause::WarmPool } else { self.of_overhead(action, action.time()) }
    }

    /// Why a graded run did not start between these moments.
    fn of_queueing(&self, start: f64, end: f64, reference: &Reference) -> Cause {
        let samples = self.recording.samples_between(start, end);
        let mostly =
            |holds: fn(&Sample) -> bool| samples.iter().filter(|sample| holds(sample)).count() * 2 > samples.len();
        if mostly(|sample| sample.queue.as_ref().is_some_and(|queue| !queue.enabled || queue.stalled.is_some())) {
            return Cause::QueueStopped;
        }
        if mostly(|sample| sample.queue.as_ref().is_some_and(|queue| queue.no_worker.is_some())) {
            return Cause::Workers;
        }
        let lacks_runners = |sample: &Sample| {
            // After a refusal the queue pauses before it claims again, and only the pool's reason shows the lack.
            let is_exhausted =
                |pool: &PoolSample| pool.available == 0 && pool.reason.as_deref().and_then(Cause::named_in).is_some();
            sample.pool.as_ref().is_some_and(|pool| pool.waiting_claims > 0 || is_exhausted(pool))
                && sample.queue.as_ref().is_none_or(|queue| queue.running < queue.runs_at_once)
        };
        if let Some(cause) = shortage(samples).filter(|_| mostly(lacks_runners)) {
            return cause;
        }
        if self.recording.misbehaving_grading_share > 0.5 {
            return Cause::EndlessSubmissions;
        }
        // More places would not help runs that are short of CPU already.
        let meanwhile = self.recording.ending_from(start).iter();
        let graded =
            meanwhile.filter(|action| action.step == Step::Verdict).filter_map(|action| action.result.as_ref().ok());
        let wall = graded.take(25).map(|usage| usage.wall).collect::<Distribution>().median();
        if is_slowed(&Usage { wall, ..Usage::default() }, &reference.usage) { Cause::Cpu } else { Cause::GradingPlaces }
    }

    fn describe(&self, cause: Cause, symptoms: &[Symptom]) -> Bottleneck {
        let mut evidence = Vec::new();
        for step in Step::ALL {
            let of_step: Vec<_> = symptoms.iter().filter(|symptom| symptom.action.step == step).collect();
            let failures: Vec<_> = of_step.iter().filter_map(|symptom| symptom.action.result.as_ref().err()).collect();
            if let Some(first) = failures.first() {
                evidence.push(format!("{} of the {} failed, the first with: {first}", failures.len(), step.plural()));
            }
            evidence.extend(describe_delays(&of_step));
        }
        evidence.extend(self.describe_server(cause));
        let saw_queue = self.recording.samples.iter().any(|sample| sample.queue.is_some());
        if !saw_queue && cause != Cause::Program && symptoms.iter().any(Symptom::waited_in_queue) {
            evidence.push(QUEUE_UNSEEN.into());
        }
        let failed = symptoms.iter().filter(|symptom| symptom.action.result.is_err()).count();
        let since = symptoms.iter().map(|symptom| symptom.at).fold(f64::INFINITY, f64::min);
        let remedy = cause.remedy(self.learners);
        let late = symptoms.len() - failed;
        Bottleneck {
            cause,
            name: remedy.name,
            since,
            late,
            failed,
            evidence,
            setting: remedy.setting,
            advice: remedy.advice,
        }
    }

    /// What the samples add to the evidence for `cause`.
    fn describe_server(&self, cause: Cause) -> Option<String> {
        let samples = &self.recording.samples;
        let pools = || samples.iter().filter_map(|sample| sample.pool.as_ref());
        let queues = || samples.iter().filter_map(|sample| sample.queue.as_ref());
        match cause {
            Cause::WarmPool => {
                let warm = pools().next()?.available;
                let waiting = pools().map(|pool| pool.waiting_claims).max().filter(|waiting| *waiting > 0);
                let waiting =
                    waiting.map(|most| format!(", and up to {most} claims waited at once")).unwrap_or_default();
                Some(format!("{warm} runners were warm for {} learners{waiting}.", self.learners))
            }
            Cause::GradingPlaces => {
                let fullest = queues().max_by_key(|queue| queue.ready)?;
                Some(format!(
                    "Up to {} runs waited, while the server grades {} at once.",
                    fullest.ready, fullest.runs_at_once
                ))
            }
            Cause::EndlessSubmissions => Some(format!(
                "The submissions of those who misbehave took {:.0}% of all grading time.",
                self.recording.misbehaving_grading_share * 100.0
            )),
            Cause::QueueStopped => Some(match queues().find_map(|queue| queue.stalled.as_ref()) {
                Some(reason) => format!("The queue was stalled: {reason}"),
                None => "The queue was paused.".into(),
            }),
            Cause::Workers => Some(format!("The queue said: {}", queues().find_map(|queue| queue.no_worker.as_ref())?)),
            Cause::RehearsingMachine => {
                let lag = samples.iter().map(|sample| sample.lag).fold(0.0, f64::max);
                Some(format!("This process woke up as much as {} late.", show_time(lag)))
            }
            _ => {
                let mut reasons = pools().filter_map(|pool| pool.reason.as_ref());
                Some(format!("The pool said: {}", reasons.find(|reason| Cause::named_in(reason) == Some(cause))?))
            }
        }
    }
}

/// How much longer than alone an action spent in its programs, and outside both them and the queue.
fn growth(action: &Action, reference: &Reference, usage: &Usage) -> (f64, f64) {
    let alone = &reference.usage;
    (usage.wall - alone.wall, outside(action.time(), usage) - outside(reference.alone, alone))
}

/// The part of `time` that was spent neither in the queue nor in programs.
fn outside(time: f64, usage: &Usage) -> f64 {
    (time - usage.queued - usage.wall).max(0.0)
}

fn is_slowed(usage: &Usage, alone: &Usage) -> bool {
    usage.wall > (alone.wall * SLOWDOWN).max(alone.wall + NOTICEABLE)
}

/// Why claims waited in these samples, if any did.
fn shortage(samples: &[Sample]) -> Option<Cause> {
    let waiting = || samples.iter().filter_map(|sample| sample.pool.as_ref()).filter(|pool| pool.waiting_claims > 0);
    let limit = waiting().rev().find_map(|pool| Cause::named_in(pool.reason.as_ref()?));
    limit.or_else(|| waiting().next().map(|_| Cause::WarmPool))
}

/// Says where the time of one step's late actions went, by their medians.
fn describe_delays(symptoms: &[&Symptom]) -> Option<String> {
    let late: Vec<(f64, &Usage)> = symptoms
        .iter()
        .filter_map(|symptom| Some((symptom.action.time(), symptom.action.result.as_ref().ok()?)))
        .collect();
    let reference = symptoms.first().filter(|_| !late.is_empty())?.reference;
    let median = |part: fn(f64, &Usage) -> f64| {
        show_time(late.iter().map(|(time, usage)| part(*time, usage)).collect::<Distribution>().median())
    };
    let mut text = format!(
        "{} of the {} took longer than {}, typically {}",
        late.len(),
        reference.step.plural(),
        show_time(reference.goal),
        median(|time, _| time)
    );
    if reference.step != Step::Claim {
        let queued = format!("{} in the queue, ", median(|_, usage| usage.queued));
        text += &format!(
            ": {}{} in programs that used {} of CPU time and take {} alone, and {} elsewhere",
            if reference.step == Step::Verdict { &queued } else { "" },
            median(|_, usage| usage.wall),
            median(|_, usage| usage.cpu),
            show_time(reference.usage.wall),
            median(outside)
        );
    }
    Some(text + ".")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::rehearse::recording::QueueSample;

    /// Twenty actions of a step that takes 0.2 s alone and has a goal of 1 s, while the server is as in `sample`.
    fn recording(step: Step, time: f64, usage: Usage, sample: Sample) -> Recording {
        let alone = Usage { queued: 0.0, wall: 0.1, cpu: 0.1 };
        let action = |n: u8| Action { step, start: n.into(), end: f64::from(n) + time, result: Ok(usage) };
        Recording {
            references: vec![Reference { step, alone: 0.2, usage: alone, goal: 1.0 }],
            actions: (0..20).map(action).collect(),
            samples: (0..30u8).map(|n| Sample { at: n.into(), ..sample.clone() }).collect(),
            ..Recording::default()
        }
    }

    fn causes(recording: &Recording) -> Vec<Cause> {
        let diagnosis = Diagnosis { recording, learners: 20, max_lease_time: None };
        diagnosis.bottlenecks().iter().map(|bottleneck| bottleneck.cause).collect()
    }

    fn usage(queued: f64, wall: f64) -> Usage {
        Usage { queued, wall, cpu: 0.1 }
    }

    fn pool(available: u32, waiting_claims: u32, reason: &str) -> Sample {
        let pool = PoolSample { available, waiting_claims, reason: Some(reason.into()), ..PoolSample::default() };
        Sample { pool: Some(pool), ..Sample::default() }
    }

    fn queue(enabled: bool, running: u64, sample: Sample) -> Sample {
        Sample {
            queue: Some(QueueSample { enabled, ready: 9, running, runs_at_once: 2, ..QueueSample::default() }),
            ..sample
        }
    }

    #[test]
    fn the_same_delay_gets_the_cause_that_its_evidence_shows() {
        let (calm, full) = (pool(5, 0, ""), pool(0, 3, "the environment is at its maxRunners of 4"));
        let unserved = QueueSample { enabled: true, no_worker: Some("none is connected".into()), ..Default::default() };
        for (step, usage, sample, cause) in [
            (Step::Claim, Usage::default(), pool(0, 3, "runners are booting"), Cause::WarmPool),
            (Step::Claim, Usage::default(), pool(0, 3, "Nomad is at capacity: memory"), Cause::Cluster),
            (Step::Claim, Usage::default(), full.clone(), Cause::EnvironmentRunners),
            (Step::Claim, Usage::default(), calm.clone(), Cause::Requests),
            (Step::Run, usage(0.0, 2.9), calm.clone(), Cause::Cpu),
            (Step::Run, usage(0.0, 0.1), calm.clone(), Cause::Requests),
            (Step::Run, usage(0.0, 0.1), Sample { lag: 0.9, ..calm.clone() }, Cause::RehearsingMachine),
            (Step::Verdict, usage(2.8, 0.1), queue(true, 2, calm.clone()), Cause::GradingPlaces),
            (Step::Verdict, usage(2.8, 0.1), queue(true, 2, full.clone()), Cause::GradingPlaces),
            (Step::Verdict, usage(2.8, 0.1), queue(true, 0, full.clone()), Cause::EnvironmentRunners),
            (Step::Verdict, usage(2.8, 0.1), queue(false, 0, calm.clone()), Cause::QueueStopped),
            (Step::Verdict, usage(2.8, 0.1), Sample { queue: Some(unserved), ..full.clone() }, Cause::Workers),
            (Step::Verdict, usage(2.3, 0.6), queue(true, 2, calm.clone()), Cause::Cpu),
        ] {
            assert_eq!(causes(&recording(step, 3.0, usage, sample)), [cause], "{step:?} {usage:?}");
        }
    }

    #[test]
    fn a_wait_in_a_queue_that_was_not_seen_has_an_uncertain_cause() {
        let is_uncertain = |recording: &Recording| {
            let found = Diagnosis { recording, learners: 20, max_lease_time: None }.bottlenecks();
            found[0].evidence.iter().any(|line| line == QUEUE_UNSEEN)
        };
        let (calm, full) = (pool(5, 0, ""), pool(0, 3, "the environment is at its maxRunners of 4"));
        for (step, usage, sample, expected) in [
            (Step::Verdict, usage(2.8, 0.1), calm.clone(), true),
            (Step::Verdict, usage(2.8, 0.1), full.clone(), true),
            (Step::Verdict, usage(2.3, 0.6), calm.clone(), true),
            (Step::Verdict, usage(2.8, 0.1), queue(true, 2, calm.clone()), false),
            (Step::Verdict, usage(0.0, 2.9), calm.clone(), false),
            (Step::Claim, Usage::default(), full, false),
        ] {
            assert_eq!(is_uncertain(&recording(step, 3.0, usage, sample)), expected, "{step:?} {usage:?}");
        }

        let mut given_up = recording(Step::Verdict, 0.2, usage(0.0, 0.1), calm);
        given_up.actions[19].result = Err(Failure::new(FailureKind::StillQueued, "still queued"));
        assert!(is_uncertain(&given_up));
    }

    #[test]
    fn one_late_action_in_twenty_holds_and_one_error_does_not() {
        let mut recording = recording(Step::Run, 0.2, usage(0.0, 0.1), Sample::default());
        recording.actions[19].end += 5.0;
        assert_eq!(causes(&recording), []);
        recording.actions[19].result = Err(Failure::new(FailureKind::Other, "something new"));
        assert_eq!(causes(&recording), [Cause::Unexplained]);
    }

    #[test]
    fn the_first_bottleneck_is_the_one_felt_first_and_not_the_largest() {
        let mut recording = recording(Step::Run, 3.0, usage(0.0, 2.9), Sample::default());
        recording.actions[0].end = 0.1;
        recording.actions[0].result = Err(Failure::new(FailureKind::Other, "(its cap requestsPerSecond)"));
        assert_eq!(causes(&recording), [Cause::TokenRate, Cause::Cpu]);
    }
}
