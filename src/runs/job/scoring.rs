//! What cases are worth, and how groups combine them.

use serde::{Deserialize, Serialize};

/// What one case is worth.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Worth {
    /// The score of a case that passes. By default 1, or with a report the number of its tests.
    pub points: Option<f64>,
    /// The score of a case that fails.
    pub rejected: f64,
    pub checker_score: CheckerScore,
}

/// Whether a checker may give a case its score. Breaking the rule is the teacher's mistake.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum CheckerScore {
    /// It may give a score up to the case's points, or a multiplier of them.
    #[default]
    UpToPoints,
    Forbidden,
    /// A score counts for nothing, and is no mistake.
    Ignored,
    /// It must give each accepted case a score, which has no bound.
    Required,
}

/// Cases, and further groups, that are scored together.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Group {
    pub name: String,
    /// The group that it is a part of, which comes earlier in the job's list. Without it, it is a part of the run.
    pub parent: Option<String>,
    /// Groups whose cases all come earlier. Unless all of those pass, this group's are skipped.
    pub requires: Vec<String>,
    /// It counts neither for the score nor for the verdict of what it is a part of.
    pub ignored: bool,
    pub scoring: Scoring,
}

/// How the results of a group's parts, or of a run's, make one. Parts are in the order of their first cases.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scoring {
    pub score: ScoreRule,
    /// What full marks are worth. With it, the parts' scores are scaled, and `Min` compares them as fractions of their
    /// maximums. Without it, they count as they are.
    pub points: Option<f64>,
    pub verdict: VerdictRule,
    /// The verdict is `ok` if that of any part is.
    pub accept_if_any: bool,
    /// The parts after the first one that is not `ok` are skipped.
    pub stop_on_failure: bool,
    /// The score's bounds, which may be infinite. A finite upper one is the maximum where the parts give none.
    pub range: Option<(f64, f64)>,
}

/// How scores are combined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ScoreRule {
    #[default]
    Sum,
    /// The sum if every part passes, else 0.
    All,
    Min,
    Max,
    /// The mean of the parts that ran.
    Average,
}

/// How verdicts are combined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum VerdictRule {
    #[default]
    FirstError,
    /// In the order `runtime_error`, `memory_limit`, `time_limit`, `output_limit`, `wrong_answer`.
    WorstError,
    AlwaysAccept,
}
