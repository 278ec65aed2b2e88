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

/// Finds the source among `others` in whose place a runtime would load the file at `path`.
///
/// Python prefers a package, an extension and cached byte code to a module. The JVM loads a class without a look at its
/// source, and Node.js prefers a file without a suffix.
pub fn find_shadowed<'a>(path: &str, others: &BTreeSet<&'a str>) -> Option<&'a str> {
    let (folder, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
    let stem = name.split(['.', '$']).next().unwrap_or_default();
    let source = match (stem, name.rsplit_once('.').map(|(_, suffix)| suffix)) {
        ("__init__", _) => format!("{}.py", folder.trim_end_matches('/')),
        (_, Some("pyc" | "so")) => format!("{}{stem}.py", folder.trim_end_matches("__pycache__/")),
        (_, Some("class")) => format!("{folder}{stem}.java"),
        (_, None) => format!("{path}.js"),
        _ => return None,
    };
    others.get(source.as_str()).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_would_be_loaded_in_place_of_a_source_is_found() {
        let sources = BTreeSet::from(["t/check.py", "AddTest.java", "lib.js", "list.h"]);
        for (path, shadowed) in [
            ("t/check/__init__.py", Some("t/check.py")),
            ("t/__pycache__/check.cpython-311.pyc", Some("t/check.py")),
            ("t/check.abi3.so", Some("t/check.py")),
            ("AddTest$1.class", Some("AddTest.java")),
            ("lib", Some("lib.js")),
            ("list.c", None),
            ("check.py", None),
            ("t/__init__.py", None),
        ] {
            assert_eq!(find_shadowed(path, &sources), shadowed, "{path}");
        }
    }
}
