//! What a rehearsal observes. All times are in seconds, and moments count from the exam's start.

use serde::{Deserialize, Serialize};

/// What a learner waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    /// From asking for a lease to having it.
    Claim,
    /// From the upload of the source to the program's exit message.
    Run,
    /// From submitting to the graded run's result.
    Verdict,
}

impl Step {
    pub const ALL: [Self; 3] = [Self::Claim, Self::Run, Self::Verdict];

    pub fn plural(self) -> &'static str {
        match self {
            Self::Claim => "claims",
            Self::Run => "Runs",
            Self::Verdict => "verdicts",
        }
    }
}

/// Where the time of a step went, by the server's own account.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// In the queue of graded runs.
    pub queued: f64,
    /// The wall time of the compiler and the program.
    pub wall: f64,
    /// Their CPU time.
    pub cpu: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailureKind {
    /// The connection failed, or the server is stopping or a standby.
    Unreachable,
    /// The learner gave up waiting.
    NoAnswer,
    /// The learner gave up on a graded run that was in the queue.
    StillQueued,
    TimeLimit,
    MemoryLimit,
    /// The lease ended at this age.
    LeaseLost(f64),
    /// Anything else, which only the message explains.
    Other,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
}

impl Failure {
    /// Keeps the first 500 characters of `message`.
    pub fn new(kind: FailureKind, message: impl AsRef<str>) -> Self {
        Self { kind, message: message.as_ref().trim().chars().take(500).collect() }
    }
}

/// One step of one learner.
#[derive(Clone, Debug)]
pub struct Action {
    pub step: Step,
    pub start: f64,
    pub end: f64,
    pub result: Result<Usage, Failure>,
}

impl Action {
    pub fn time(&self) -> f64 {
        self.end - self.start
    }
}

/// What a step takes while nobody else is there, and what it may take in the exam.
#[derive(Clone, Copy, Debug)]
pub struct Reference {
    pub step: Step,
    pub alone: f64,
    pub usage: Usage,
    pub goal: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolSample {
    pub available: u32,
    pub waiting_claims: u32,
    pub runners: RunnerCounts,
    /// Why the pool is not full.
    pub reason: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RunnerCounts {
    pub booting: u32,
    pub leased: u32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueSample {
    pub enabled: bool,
    pub stalled: Option<String>,
    pub ready: u64,
    pub running: u64,
    pub runs_at_once: u64,
    /// Why no worker can grade the exam's runs, if they wait for one.
    #[serde(skip_deserializing)]
    pub no_worker: Option<String>,
}

/// The server's state at one moment. A part is absent if the server did not give it.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Sample {
    pub at: f64,
    pub pool: Option<PoolSample>,
    pub queue: Option<QueueSample>,
    /// How late this process woke up for the sample.
    pub lag: f64,
}

#[derive(Clone, Default)]
pub struct Recording {
    /// One for each step that the exam has.
    pub references: Vec<Reference>,
    /// All claims, and the honest learners' Runs and verdicts, in the order of their ends.
    pub actions: Vec<Action>,
    /// In the order of time.
    pub samples: Vec<Sample>,
    /// The Runs and submissions that misbehaving learners began.
    pub misbehaving_clicks: u64,
    /// The share of all grading time that went to their submissions.
    pub misbehaving_grading_share: f64,
    pub length: f64,
}

impl Recording {
    pub fn of(&self, step: Step) -> impl Iterator<Item = &Action> {
        self.actions.iter().filter(move |action| action.step == step)
    }

    /// The times of the step's actions that succeeded.
    pub fn times(&self, step: Step) -> Distribution {
        self.of(step).filter(|action| action.result.is_ok()).map(Action::time).collect()
    }

    /// The actions that ended at `moment` or later.
    pub fn ending_from(&self, moment: f64) -> &[Action] {
        &self.actions[self.actions.partition_point(|action| action.end < moment)..]
    }

    pub fn samples_between(&self, start: f64, end: f64) -> &[Sample] {
        let from = self.samples.partition_point(|sample| sample.at < start);
        let to = self.samples.partition_point(|sample| sample.at <= end);
        &self.samples[from..to.max(from)]
    }
}

/// Numbers in ascending order.
pub struct Distribution(Vec<f64>);

impl FromIterator<f64> for Distribution {
    fn from_iter<I: IntoIterator<Item = f64>>(numbers: I) -> Self {
        let mut numbers: Vec<f64> = numbers.into_iter().collect();
        numbers.sort_by(f64::total_cmp);
        Self(numbers)
    }
}

impl Distribution {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// The smallest number that at least `percent` of all do not exceed.
    pub fn percentile(&self, percent: usize) -> Option<f64> {
        self.0.get((self.0.len() * percent).div_ceil(100).saturating_sub(1)).copied()
    }

    pub fn median(&self) -> f64 {
        self.percentile(50).unwrap_or_default()
    }
}

/// Formats a time with about three digits.
pub fn show_time(seconds: f64) -> String {
    match seconds {
        ..0.01 => format!("{:.1} ms", seconds * 1e3),
        ..0.9995 => format!("{:.0} ms", seconds * 1e3),
        ..10.0 => format!("{seconds:.2} s"),
        ..100.0 => format!("{seconds:.1} s"),
        _ => format!("{seconds:.0} s"),
    }
}
