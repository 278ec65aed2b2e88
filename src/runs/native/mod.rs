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
pub use report::{RunReport, StepResult};
pub use request::{RunCase, RunFile, RunRequest};
pub use size::RequestSize;
