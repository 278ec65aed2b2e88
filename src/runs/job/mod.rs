//! A job: what to grade, in terms that belong to no API.

mod data;
mod file;
mod is_default;
mod judging;
mod limits;
mod paths;
mod patterns;
mod scoring;
mod spec;
mod step;
mod task;

pub use data::Data;
pub use file::File;
pub use judging::{Checker, Compare, MAX_TESTS, Protocol, ReportFormat, TestReport, ValidatorFlags};
pub use limits::{StdoutLimit, check_case_count, check_file_count};
pub use paths::{check_label, find_clash, find_shadowed, workspace_path};
pub use patterns::{GLOB_COST, MAX_PATTERNS, Patterns, check_pattern_count, glob_bytes};
pub use scoring::{CheckerScore, Group, ScoreRule, Scoring, VerdictRule, Worth};
pub use spec::{Case, Job, Runtime};
pub use step::{ProcessLimits, Step, StreamLimit, Streams, Success};
pub use task::Task;
