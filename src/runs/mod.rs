//! Graded runs.
//!
//! `admission` checks a request and makes a `job` of it. The `queue` decides when the job starts, the `grader` carries
//! it out in runners, and the `judge` turns the evidence into an `outcome`. `native` translates the native API to and
//! from these types, and `service` is the handle that the rest of the server uses.

mod admission;
mod binary;
mod error;
mod grader;
pub(crate) mod job;
mod judge;
pub(crate) mod native;
mod offload;
pub(crate) mod outcome;
mod queue;
mod report;
mod retention;
mod retry;
mod served;
mod service;
pub(crate) mod stored;
mod submitter;
mod tasks;
mod webhooks;

pub use self::{
    admission::{Accepted, JobSubmission, Submission},
    error::RunError,
    job::Compare,
    native::{RequestSize, RunCase, RunFile, RunReport, RunRequest, StepResult},
    report::{JsonView, OutputStream, Queue, Run, RunPage, StreamView, View},
    retry::RetriedRuns,
    served::{LanguageList, ServedLanguage},
    service::{Runs, Scope, ShownRun},
    submitter::Submitter,
};
pub use crate::{
    model::run::{Dialect, RunStatus, RunSummary, Verdict},
    store::runs::{Filter, StoreError},
};
