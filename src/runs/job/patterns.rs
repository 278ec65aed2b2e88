//! The patterns that choose files: those that are returned after a case, or that a submission may bring.

use std::collections::BTreeSet;

use globset::{GlobBuilder, GlobSet};

use super::paths::workspace_path;
use crate::model::InvalidField;

pub const MAX_PATTERNS: usize = 32;
/// Compiling one byte of a pattern takes about as long as parsing this many bytes of JSON.
pub const GLOB_COST: usize = 1024;

/// A compiled list of patterns.
#[derive(Default)]
pub struct Patterns {
    /// Paths without wildcards. They need no listing, and may name dot files.
    pub literal: BTreeSet<String>,
    pub globs: GlobSet,
    /// Whether a glob can match below the workspace's top level.
    pub deep: bool,
}

impl Patterns {
    pub fn compile(given: &[String]) -> Result<Self, InvalidField> {
        check_pattern_count(given.len())?;
        let mut patterns = Self::default();
        let mut globs = Vec::new();
        for (index, pattern) in given.iter().enumerate() {
            let invalid = |problem| InvalidField::new(format!("collect[{index}]"), problem);
            let mut pattern = workspace_path(pattern).map_err(invalid)?;
            if pattern.ends_with('/') {
                pattern.push_str("**");
            }
            if !has_wildcard(&pattern) {
                patterns.literal.insert(pattern);
                continue;
            }
            patterns.deep |= pattern.contains('/') || pattern.contains("**");
            let glob = GlobBuilder::new(&pattern).literal_separator(true).build();
            globs.push(glob.map_err(|error| invalid(format!("is not a pattern: {}", error.kind())))?);
        }
        patterns.globs = GlobSet::new(globs).map_err(|error| InvalidField::new("collect", error.kind().to_string()))?;
        Ok(patterns)
    }

    pub fn is_empty(&self) -> bool {
        self.literal.is_empty() && self.globs.is_empty()
    }

    pub fn is_match(&self, path: &str) -> bool {
        self.literal.contains(path) || self.globs.is_match(path)
    }
}

pub fn check_pattern_count(count: usize) -> Result<(), InvalidField> {
    if count > MAX_PATTERNS {
        return Err(InvalidField::new("collect", format!("takes at most {MAX_PATTERNS} patterns")));
    }
    Ok(())
}

/// The bytes in those patterns that have to be compiled.
pub fn glob_bytes(patterns: &[String]) -> usize {
    patterns.iter().filter(|pattern| has_wildcard(pattern)).map(String::len).sum()
}

fn has_wildcard(pattern: &str) -> bool {
    pattern.contains(['*', '?', '[', '{', '\\']) || pattern.ends_with('/')
}
