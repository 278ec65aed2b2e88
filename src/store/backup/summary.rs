//! What a backup holds.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::IgnoredAny};

use super::format::Entry;

/// Counts of what was copied.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    /// When the backup began.
    pub time: Timestamp,
    pub tokens: usize,
    pub environments: usize,
    pub problems: usize,
    pub runs: usize,
    pub workspaces: usize,
    pub blobs: usize,
    /// What was damaged in the store already.
    pub warnings: Vec<String>,
}

impl Summary {
    pub(super) fn count(&mut self, entry: &Entry) {
        #[derive(Deserialize)]
        struct Tokens {
            tokens: Vec<IgnoredAny>,
        }
        match entry {
            Entry::Begin { time, .. } => self.time = *time,
            Entry::Tokens { text } => match serde_json::from_str::<Tokens>(text) {
                Ok(list) => self.tokens = list.tokens.len(),
                Err(_) => self.warnings.push("the list of tokens is damaged, and was copied as it is".into()),
            },
            Entry::Environment { .. } => self.environments += 1,
            Entry::Problem { .. } => self.problems += 1,
            Entry::Run(_) => self.runs += 1,
            Entry::Workspace(_) => self.workspaces += 1,
            Entry::Blob { .. } => self.blobs += 1,
            Entry::Secret { .. } | Entry::Queue { .. } | Entry::Chunk(_) | Entry::End => {}
        }
    }

    /// Whether there is nothing but what a server makes by itself.
    pub(super) fn is_empty(&self) -> bool {
        self.tokens + self.environments + self.problems + self.runs + self.workspaces + self.warnings.len() == 0
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let counts = [
            (self.tokens, "token"),
            (self.environments, "environment"),
            (self.problems, "problem"),
            (self.runs, "run"),
            (self.workspaces, "workspace"),
            (self.blobs, "blob"),
        ];
        let parts = counts.map(|(count, what)| format!("{count} {what}{}", if count == 1 { "" } else { "s" }));
        formatter.write_str(&parts.join(", "))
    }
}
