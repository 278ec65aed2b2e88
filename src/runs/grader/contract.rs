//! What the grader needs from its caller, and what it answers.

use std::time::Duration;

use crate::runs::outcome::Outcome;

/// Watches a job while it is graded.
pub trait Supervisor: Sync {
    /// A step begins, which may take `time_limit`.
    fn step_begins(&self, time_limit: Duration);

    /// A step has ended, and used this much CPU time.
    fn used_cpu(&self, time: Duration);
}

/// Why the grader has finished with a runner. Unless it is `Done`, the job goes on in another one.
#[derive(Debug)]
pub enum Stop {
    Done(Box<Outcome>),
    /// The runner had gone before it was used, or was left by an earlier release.
    RunnerGone,
    /// A case has left the runner unfit for the next one.
    RunnerSpent,
}

/// Why a job could not be graded. It is never the learner's doing.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Fault(pub String);
