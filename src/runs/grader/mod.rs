//! Carries out one job in runners: uploads its files, compiles, runs the cases and collects what they wrote.
//!
//! The grader knows nothing of how a job was asked for, or of the queue. Its caller supplies one runner at a time, and
//! keeps the `Progress` between them. Checkers and interactors get a further runner, which outlasts the job.

mod budget;
mod case;
mod checkers;
mod collect;
mod contract;
mod data;
mod grade;
mod layout;
mod lru;
mod progress;
mod runner;
mod steps;

pub use contract::{Fault, Leased, Stop, Supervisor};
pub use grade::Grader;
pub use progress::Progress;
