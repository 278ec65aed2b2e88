//! A file of a job.

use serde::{Deserialize, Serialize};

use super::{data::Data, is_default::is_default};

/// A file or directory to put into the workspace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    /// Relative, without `.` or `..`. A directory's path ends in a slash.
    pub path: String,
    pub content: Data,
    pub mode: u32,
    /// The program cannot change, remove, rename or shadow it.
    #[serde(skip_serializing_if = "is_default")]
    pub readonly: bool,
}

impl File {
    /// An ordinary file that belongs to the learner.
    pub fn new(path: impl Into<String>, content: impl Into<Data>) -> Self {
        Self { path: path.into(), content: content.into(), mode: 0o644, readonly: false }
    }
}
