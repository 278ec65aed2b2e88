//! What a run knows of its problem.

/// The most tokens that a problem is shared with.
pub const MAX_SHARED_WITH: usize = 1000;

/// The version of a problem that a run was admitted against.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ProblemRef {
    pub id: String,
    pub version: String,
    /// The name of the token that owned the problem then. It may read the run, hidden cases included.
    pub owner: String,
}
