//! Read-only data that an environment shows to its runners.

use std::path::Path;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::invalid::InvalidField;

/// Data that every runner of an environment can read, such as a course's data set.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Mount {
    /// An absolute path on the host or, on an engine, the name of a volume. It must be, or lie below, an
    /// entry of `TIDEPOOL_POOL_MOUNT_SOURCES`.
    pub source: String,
    /// The absolute path at which runners see it.
    pub target: String,
}

const MAX_MOUNTS: usize = 32;
const MAX_PATH_BYTES: usize = 1024;
/// Directories that the kernel fills. A mount must not cover any part of them.
const KERNEL_DIRECTORIES: [&str; 3] = ["/proc", "/sys", "/dev"];

/// Checks the form of an environment's mounts. Which sources exist and are allowed is each backend's check.
pub(super) fn validate(mounts: &[Mount]) -> Result<(), InvalidField> {
    if mounts.len() > MAX_MOUNTS {
        return Err(InvalidField::new("mounts", format!("takes at most {MAX_MOUNTS} entries")));
    }
    for (index, mount) in mounts.iter().enumerate() {
        let invalid = |field: &str, problem: String| InvalidField::new(format!("mounts[{index}].{field}"), problem);
        check_path(&mount.source).map_err(|problem| invalid("source", problem))?;
        check_target(&mount.target, &mounts[..index]).map_err(|problem| invalid("target", problem))?;
    }
    Ok(())
}

fn check_path(path: &str) -> Result<(), String> {
    if path.is_empty() || path.len() > MAX_PATH_BYTES || path.contains(char::is_control) {
        return Err(format!("must be 1 to {MAX_PATH_BYTES} bytes of text without control characters"));
    }
    if path.split('/').any(|part| matches!(part, "." | "..")) {
        return Err("must not have . or .. as a part".into());
    }
    Ok(())
}

fn check_target(text: &str, earlier: &[Mount]) -> Result<(), String> {
    check_path(text)?;
    let target = Path::new(text);
    if !target.is_absolute() || target.parent().is_none() {
        return Err("must be an absolute path other than /".into());
    }
    if let Some(directory) = KERNEL_DIRECTORIES.iter().find(|directory| target.starts_with(directory)) {
        return Err(format!("must not lie in {directory}"));
    }
    let overlaps = |other: &&Mount| target.starts_with(&other.target) || Path::new(&other.target).starts_with(target);
    match earlier.iter().find(overlaps) {
        Some(other) => Err(format!("overlaps the target {}", other.target)),
        None => Ok(()),
    }
}
