//! Turns evidence into verdicts and scores. Everything here is a pure function, and knows nothing of runners.

mod answer;
mod checker;
mod compare;
mod difference;
mod mismatch;
mod number;
mod report;
mod score;
mod step;
mod validator;

pub use answer::{Comparison, explain_input, judge_answer};
pub use checker::{
    CheckerError, CheckerEvidence, Decision, FEEDBACK_FILES, FeedbackFiles, MAX_TEXT_BYTES, accepts, apply_decision,
    read_decision,
};
pub use report::{MAX_REPORT_BYTES, judge_report};
pub use score::{Scorer, plain_score};
pub use step::{Evidence, StepLimits, judge_compiler, judge_ending, never_ran};
