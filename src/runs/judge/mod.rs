//! Turns evidence into verdicts. Everything here is a pure function, and knows nothing of runners.

mod answer;
mod compare;
mod number;
mod step;

pub use answer::{explain_input, judge_answer};
pub use step::{Evidence, StepLimits, judge_compiler, judge_ending, never_ran};
