//! What the grader needs from its caller, and what it answers.

use std::time::Duration;

use futures_util::future::BoxFuture;

use crate::{
    model::EnvironmentId,
    pool::{Access, Claimed},
    runs::outcome::Outcome,
};

/// Stands for a run's token and key. A compile is reused only within one scope.
pub type Scope = [u8; 16];

/// Watches a job while it is graded.
pub trait Supervisor: Sync {
    /// A step begins, which may take `time_limit`.
    fn step_begins(&self, time_limit: Duration);

    /// A step has ended, and used this much CPU time.
    fn used_cpu(&self, time: Duration);

    /// Whether the job should make way for others. This is asked between cases.
    fn should_yield(&self) -> bool;

    /// Whether no other job is under way or waits on this machine.
    fn is_alone(&self) -> bool;

    fn scope(&self) -> Option<Scope>;

    /// Gets a runner for a checker or for further cases, ahead of the jobs that have not started. Gives `None` if none comes in time.
    fn further_runner(&self, environment: EnvironmentId) -> BoxFuture<'_, Option<Box<dyn Leased>>>;
}

/// A claimed runner. Dropping it destroys the runner.
pub trait Leased: Send + Sync {
    fn claimed(&self) -> &Claimed;

    fn access(&self) -> Access;
}

/// Why the grader has finished with a runner. Unless it is `Done` or `Failed`, the job goes on in another one.
#[derive(Debug)]
pub enum Stop {
    Done(Box<Outcome>),
    /// The teacher's mistake, such as a checker that crashes. Another delivery would end in the same way.
    Failed(String),
    /// The runner had gone before it was used or was left by an earlier release, or a checker got no runner.
    RunnerGone,
    /// A case has left the runner unfit for the next one.
    RunnerSpent,
    /// The supervisor asked the job to make way.
    Yielded,
    /// A case got too little of a core to be judged.
    Starved,
}

/// Why a job could not be graded. It is never the learner's doing.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Fault(pub String);

/// Why grading cannot go on in this runner.
#[derive(Debug)]
pub(super) enum Halt {
    Stop(Stop),
    Fault(Fault),
}

impl Halt {
    pub fn fault(cause: impl ToString) -> Self {
        Self::Fault(Fault(cause.to_string()))
    }

    pub fn teachers_mistake(cause: String) -> Self {
        Self::Stop(Stop::Failed(cause))
    }
}

impl From<Stop> for Halt {
    fn from(stop: Stop) -> Self {
        Self::Stop(stop)
    }
}
