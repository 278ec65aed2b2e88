//! A job: what to grade, in terms that belong to no API.

mod limits;
mod paths;
mod patterns;
mod spec;

pub use limits::{StdoutLimit, check_case_count, check_file_count};
pub use paths::{check_label, find_clash, workspace_path};
pub use patterns::{GLOB_COST, MAX_PATTERNS, Patterns, check_pattern_count, glob_bytes};
pub use spec::{Case, Compare, File, Job, Runtime, Step};
