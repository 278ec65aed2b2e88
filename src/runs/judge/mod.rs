//! Turns evidence into verdicts. Everything here is a pure function, and knows nothing of runners.

mod compare;
mod step;

pub use step::{Evidence, Stream, judge_answer, judge_compiler, judge_ending, never_ran};
