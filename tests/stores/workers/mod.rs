//! `tidepool worker`, with real sandboxes.

mod environments;
mod faults;
mod fixtures;
mod grading;
mod hosts;
mod partitions;
mod rules;
