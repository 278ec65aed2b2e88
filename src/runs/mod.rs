//! Graded runs.
//!
//! `admission` checks a request and makes a `job` of it. The `queue` decides when the job starts, the `grader` carries
//! it out in runners, and the `judge` turns the evidence into an `outcome`. `native` translates the native API to and
//! from these types, and `service` is the handle that the rest of the server uses. A `worker` grades on another machine.

mod admission;
mod binary;
mod counts;
mod error;
mod grader;
pub(crate) mod job;
mod judge;
mod live;
pub(crate) mod native;
mod offload;
pub(crate) mod outcome;
mod problems;
mod queue;
mod report;
pub(crate) mod results;
mod retention;
mod retry;
mod served;
mod service;
mod setup;
pub(crate) mod stored;
mod submitter;
mod tasks;
pub(crate) mod verification;
mod webhooks;
pub mod worker;

pub use self::{
    admission::{Accepted, JobSubmission, Submission},
    error::RunError,
    job::Compare,
    live::{LiveOutput, LiveStep},
    native::{RequestSize, RunCase, RunFile, RunReport, RunRequest, StepResult},
    offload::offload_if_large,
    queue::remote::view::WorkerList,
    report::{JsonView, OutputStream, Queue, Run, RunPage, StreamView, View},
    retry::RetriedRuns,
    served::{InstalledLanguage, LanguageList, ServedLanguage},
    service::{Runs, Scope, ShownRun},
    setup::{RunSetup, SetupPart},
    submitter::Submitter,
    webhooks::Judge0Callback,
};
pub use crate::{
    model::run::{Dialect, RunStatus, RunSummary, Verdict},
    store::runs::{Filter, StoreError, Tally},
};
