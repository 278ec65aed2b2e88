//! The native API's request and report, and their translation to a job and from an outcome.

mod commands;
mod normalize;
mod report;
mod request;
mod size;
mod translate;

pub use report::{RunReport, StepResult};
pub use request::{RunCase, RunFile, RunRequest};
pub use size::RequestSize;
