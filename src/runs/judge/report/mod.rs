//! Judges a case by the report of a test framework.
//!
//! A report comes from the learner's process, so it is hostile input: everything that is kept of it has a bound.

mod entry;
mod junit;
mod tap;
mod verdict;

pub use verdict::{MAX_REPORT_BYTES, judge_report};
