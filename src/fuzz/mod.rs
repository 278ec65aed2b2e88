//! Fuzzes the parsers, in the tests whose names start with `fuzzed_`.
//!
//! Such a test is a function that returns a `Target`, and is declared with `target!`. `cargo test` gives it inputs
//! from `proptest`, and `fuzz/run` inputs from libFuzzer, which follows coverage.

#[cfg(not(fuzzing))]
mod damage;
#[cfg(fuzzing)]
pub mod registry;
#[cfg(not(fuzzing))]
mod seeded;
mod target;

#[cfg(fuzzing)]
pub(crate) use registry::target;
#[cfg(not(fuzzing))]
pub(crate) use seeded::target;
pub use target::{Target, bytes, json, text};
