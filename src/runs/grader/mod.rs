//! Carries out one job in runners: uploads its files, compiles, runs the cases and collects what they wrote.
//!
//! The grader knows nothing of how a job was asked for, or of the queue. Its caller supplies one runner at a time, and
//! keeps the `Progress` between them. Checkers and interactors get a further runner, which outlasts the job. A job
//! that is alone on its machine gets further runners for its cases.

mod budget;
mod case;
mod checkers;
mod collect;
mod compile;
mod compile_cache;
mod contract;
mod data;
mod grade;
mod layout;
mod lru;
mod parallel;
mod progress;
mod runner;
mod steps;

pub use contract::{Fault, Leased, Scope, Stop, Supervisor};
pub use grade::Grader;
pub use progress::Progress;
