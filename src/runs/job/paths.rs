//! The rules for paths and names in a job.

use std::{collections::BTreeSet, ops::Bound};

use crate::model::InvalidField;

const MAX_NAME_BYTES: usize = 255;
const MAX_PATH_BYTES: usize = 1024;

/// Checks a short name, such as a case's name or a run's key.
pub fn check_label(field: &str, text: &str) -> Result<(), InvalidField> {
    if text.is_empty() || text.len() > MAX_NAME_BYTES || text.contains(char::is_control) {
        let problem = format!("must be 1 to {MAX_NAME_BYTES} bytes without control characters");
        return Err(InvalidField::new(field, problem));
    }
    Ok(())
}

/// The normal form of a path, or why it does not name something in the workspace.
pub fn workspace_path(path: &str) -> Result<String, String> {
    if path.len() > MAX_PATH_BYTES || path.split('/').any(|part| part.len() > MAX_NAME_BYTES) {
        return Err(format!("must be at most {MAX_PATH_BYTES} bytes, and each part at most {MAX_NAME_BYTES}"));
    }
    let parts: Vec<&str> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    if path.starts_with('/') || parts.contains(&"..") {
        return Err("must stay in the workspace: it cannot start with / or contain ..".into());
    }
    if parts.is_empty() || path.contains('\0') {
        return Err("must name something in the workspace, without NUL".into());
    }
    let ending = if path.ends_with('/') { "/" } else { "" };
    Ok(parts.join("/") + ending)
}

/// Finds a path among `others` that is a file where `path` needs a directory, or the reverse.
pub fn find_clash<'a>(path: &str, others: &BTreeSet<&'a str>) -> Option<&'a str> {
    if let Some(file_above) = path.match_indices('/').find_map(|(end, _)| others.get(&path[..end])) {
        return Some(file_above);
    }
    let directory = format!("{path}/");
    let next = others.range::<str, _>((Bound::Included(directory.as_str()), Bound::Unbounded)).next()?;
    next.starts_with(&directory).then_some(next)
}
