//! Stored problems, their packages and their commands, on the local backend. Every program here is in Bash.

#[path = "../runs/grading.rs"]
mod grading;
#[path = "../support/mod.rs"]
mod support;

mod bad_input;
mod cli;
mod fixtures;
mod large;
mod packages;
mod regrading;
mod sharing;
mod storage;
mod teaching;
