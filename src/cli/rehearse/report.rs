//! The result of a rehearsal. `--json` prints it as it is, and the text and the page are made from it.

use std::collections::BTreeMap;

use serde::Serialize;
use uuid::Uuid;

use super::{
    diagnosis::{Bottleneck, Diagnosis},
    plan::Plan,
    recording::{Distribution, Recording, Reference, Sample, Step, show_time},
};
use crate::model::EnvironmentId;

/// The most intervals in a step's timeline, samples in the report, and different errors in it.
const INTERVALS: f64 = 60.0;
const MAX_SAMPLES: usize = 600;
const MAX_ERRORS: usize = 20;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Holds,
    Fails,
    Interrupted,
}

/// All times are in seconds.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub format: u32,
    pub outcome: Outcome,
    pub exam: ExamSummary,
    pub steps: Vec<StepSummary>,
    /// The most frequent first.
    pub errors: Vec<ErrorGroup>,
    /// In the order in which learners felt them.
    pub bottlenecks: Vec<Bottleneck>,
    pub cleaned_up: bool,
    pub samples: Vec<Sample>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ExamSummary {
    pub id: Uuid,
    pub server: String,
    pub execution_environment_id: EnvironmentId,
    pub language: String,
    pub language_version: String,
    pub learners: u32,
    pub misbehaving: u32,
    pub misbehaving_clicks: u64,
    pub graded_percent: u32,
    pub hand_in: bool,
    pub duration: f64,
    pub arrival: f64,
    pub think: f64,
    pub time_limit: f64,
    pub seed: u64,
    /// As it was played, with the wait for the last answers.
    pub length: f64,
}

#[derive(Serialize)]
pub struct StepSummary {
    pub step: Step,
    pub succeeded: usize,
    pub failed: usize,
    pub alone: f64,
    pub median: Option<f64>,
    pub p95: Option<f64>,
    pub p99: Option<f64>,
    pub max: Option<f64>,
    pub goal: f64,
    pub holds: bool,
    pub timeline: Vec<Interval>,
}

/// The actions of a step that began around one moment.
#[derive(Serialize)]
pub struct Interval {
    pub at: f64,
    pub median: Option<f64>,
    pub p95: Option<f64>,
    pub failed: usize,
}

#[derive(Serialize)]
pub struct ErrorGroup {
    pub step: Step,
    pub count: usize,
    pub since: f64,
    /// That of the first. The others differ from it only in their numbers.
    pub message: String,
}

impl Report {
    pub const STEP_HEADINGS: [&str; 10] =
        ["Step", "Done", "Failed", "Alone", "Median", "95%", "99%", "Slowest", "Goal for 95%", "Result"];

    pub fn new(plan: &Plan, recording: &Recording, interrupted: bool, cleaned_up: bool) -> Self {
        let steps: Vec<_> =
            recording.references.iter().map(|reference| StepSummary::new(recording, reference)).collect();
        let outcome = match steps.iter().all(|step| step.holds) {
            _ if interrupted => Outcome::Interrupted,
            true => Outcome::Holds,
            false => Outcome::Fails,
        };
        let diagnosis =
            Diagnosis { recording, learners: plan.learners, max_lease_time: plan.environment.max_lease_time };
        let exam = ExamSummary {
            id: plan.id,
            server: plan.server.clone(),
            execution_environment_id: plan.environment.id,
            language: plan.language.id.clone(),
            language_version: plan.language.version.clone(),
            learners: plan.learners,
            misbehaving: plan.misbehaving,
            misbehaving_clicks: recording.misbehaving_clicks,
            graded_percent: plan.graded_percent,
            hand_in: plan.hand_in,
            duration: plan.duration.as_secs_f64(),
            arrival: plan.arrival.as_secs_f64(),
            think: plan.think.as_secs_f64(),
            time_limit: plan.time_limit.as_secs_f64(),
            seed: plan.seed,
            length: recording.length,
        };
        let stride = recording.samples.len().div_ceil(MAX_SAMPLES).max(1);
        Self {
            format: 1,
            outcome,
            exam,
            steps,
            errors: group_errors(recording),
            bottlenecks: diagnosis.bottlenecks(),
            cleaned_up,
            samples: recording.samples.iter().step_by(stride).cloned().collect(),
        }
    }

    pub fn headline(&self) -> &'static str {
        match self.outcome {
            Outcome::Holds => "The exam would hold",
            Outcome::Fails => "The exam would not hold",
            Outcome::Interrupted => "The rehearsal was interrupted",
        }
    }

    /// What was played, in two sentences.
    pub fn description(&self) -> String {
        let exam = &self.exam;
        format!(
            "{} learners wrote {} {} for {} in environment {} of {}, and {} of them misbehaved. They arrived within {}, \
             thought for {} between clicks, and submitted on {}% of those{}.",
            exam.learners,
            exam.language,
            exam.language_version,
            show_time(exam.duration.min(exam.length)),
            exam.execution_environment_id,
            exam.server,
            exam.misbehaving,
            show_time(exam.arrival),
            show_time(exam.think),
            exam.graded_percent,
            if exam.hand_in { " and at the end" } else { "" },
        )
    }

    /// For an exam without a bottleneck, says which goal came closest to being missed.
    pub fn headroom(&self) -> Option<String> {
        let shares = self.steps.iter().filter_map(|step| Some((step.step, step.p95? / step.goal)));
        let (step, share) = shares.max_by(|a, b| a.1.total_cmp(&b.1)).filter(|_| self.bottlenecks.is_empty())?;
        Some(format!(
            "No bottleneck was reached. The {} came closest, at {:.0}% of their goal. To find the first, raise --learners.",
            step.plural(),
            share * 100.0
        ))
    }
}

impl Bottleneck {
    /// Its heading, as the one at `index` in a report.
    pub fn heading(&self, index: usize) -> String {
        let rank = if index == 0 { "First bottleneck" } else { "Then" };
        format!("{rank}: {}, from {} on", self.name, show_time(self.since))
    }
}

impl StepSummary {
    fn new(recording: &Recording, &Reference { step, alone, goal, .. }: &Reference) -> Self {
        let times = recording.times(step);
        let failed = recording.of(step).count() - times.count();
        let p95 = times.percentile(95);
        Self {
            step,
            succeeded: times.count(),
            failed,
            alone,
            median: times.percentile(50),
            p95,
            p99: times.percentile(99),
            max: times.percentile(100),
            goal,
            holds: failed == 0 && p95.is_none_or(|time| time <= goal),
            timeline: timeline(recording, step),
        }
    }

    /// Its row under `Report::STEP_HEADINGS`.
    pub fn cells(&self) -> Vec<String> {
        let times = [Some(self.alone), self.median, self.p95, self.p99, self.max, Some(self.goal)];
        let result = match self.holds {
            false if self.failed > 0 => "errors",
            false => "too slow",
            true if self.succeeded == 0 => "not played",
            true => "ok",
        };
        let mut cells = vec![self.step.plural().into(), self.succeeded.to_string(), self.failed.to_string()];
        cells.extend(times.map(|time| time.map_or("-".into(), show_time)));
        cells.push(result.into());
        cells
    }
}

fn timeline(recording: &Recording, step: Step) -> Vec<Interval> {
    let width = recording.length / INTERVALS;
    let mut intervals = BTreeMap::<u64, (Vec<f64>, usize)>::new();
    for action in recording.of(step) {
        let (times, failed) = intervals.entry((action.start / width) as u64).or_default();
        match action.result {
            Ok(_) => times.push(action.time()),
            Err(_) => *failed += 1,
        }
    }
    let summarise = |(index, (times, failed)): (u64, (Vec<f64>, usize))| {
        let times = Distribution::from_iter(times);
        Interval { at: (index as f64 + 0.5) * width, median: times.percentile(50), p95: times.percentile(95), failed }
    };
    intervals.into_iter().map(summarise).collect()
}

fn group_errors(recording: &Recording) -> Vec<ErrorGroup> {
    let mut groups = BTreeMap::new();
    for action in &recording.actions {
        let Err(failure) = &action.result else { continue };
        let key = (action.step, failure.message.replace(|c: char| c.is_ascii_digit(), ""));
        let first = || ErrorGroup { step: action.step, count: 0, since: action.end, message: failure.message.clone() };
        groups.entry(key).or_insert_with(first).count += 1;
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|group| std::cmp::Reverse(group.count));
    groups.truncate(MAX_ERRORS);
    groups
}

impl ErrorGroup {
    pub const HEADINGS: [&str; 4] = ["Errors", "In", "First at", "Message"];

    pub fn cells(&self) -> Vec<String> {
        vec![self.count.to_string(), self.step.plural().into(), show_time(self.since), self.message.clone()]
    }
}
