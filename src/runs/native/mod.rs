//! The native API's request and report, and their translation to a job and from an outcome.

mod checked;
mod commands;
mod files;
mod judging;
mod normalize;
mod problem;
mod report;
mod request;
mod size;
mod translate;

pub use commands::find_language;
pub use judging::checker;
pub use report::{CaseResult, RunReport, StepResult};
pub use request::{FileAccess, RunCase, RunChecker, RunFile, RunRequest};
pub use size::RequestSize;
