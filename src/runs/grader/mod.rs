//! Carries out one job in runners: uploads its files, compiles, runs the cases and collects what they wrote.
//!
//! The grader knows nothing of how a job was asked for, or of the queue. Its caller supplies one runner at a time, and
//! keeps the `Progress` between them.

mod budget;
mod collect;
mod contract;
mod grade;
mod progress;
mod runner;

pub use contract::{Fault, Leased, Stop, Supervisor};
pub use grade::Grader;
pub use progress::Progress;
