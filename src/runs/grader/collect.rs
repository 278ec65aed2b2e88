//! Fetches the files that a case has written. It reads with the learner's rights, and takes only regular files.

use std::{collections::BTreeSet, time::Duration};

use bytes::Bytes;
use futures_util::TryStreamExt;

use super::{progress::CaseDraft, runner::Runner};
use crate::{
    link::{FileError, Link},
    runs::{job::Patterns, outcome::FileOutcome},
};

/// Adds the files that match `patterns` to the draft of the case with the name `case`, as far as its budget goes.
pub(super) async fn collect(
    runner: &Runner<'_>,
    patterns: &Patterns,
    max_entries: usize,
    case: &str,
    draft: &mut CaseDraft,
) -> Result<(), FileError> {
    for path in find_matches(&runner.link, patterns, max_entries).await? {
        runner.begin_step(Duration::ZERO);
        let download = match runner.link.download(&format!("./{path}"), false).await {
            Err(FileError::Unreadable(_)) => continue,
            download => download?,
        };
        if !draft.budget.fit_file_entry(case, &path) {
            draft.truncated = true;
            break;
        }
        let mut file = FileOutcome { case: case.into(), path, size: download.size, ..FileOutcome::default() };
        if draft.budget.fit_file_content(download.size) {
            file.content = download.body.try_collect::<Vec<Bytes>>().await?.concat().into();
        } else {
            file.truncated = true;
            draft.truncated = true;
        }
        draft.files.push(file);
    }
    Ok(())
}

async fn find_matches(link: &Link, patterns: &Patterns, max_entries: usize) -> Result<BTreeSet<String>, FileError> {
    let mut paths = BTreeSet::new();
    for path in &patterns.literal {
        let listed_as = format!("./{path}");
        if list_regular_files(link, &listed_as, false, max_entries).await?.contains(&listed_as) {
            paths.insert(path.clone());
        }
    }
    if !patterns.globs.is_empty() {
        for name in list_regular_files(link, "./", patterns.deep, max_entries).await? {
            let path = name.strip_prefix("./").unwrap_or(&name);
            if patterns.globs.is_match(path) {
                paths.insert(path.to_owned());
            }
        }
    }
    Ok(paths)
}

async fn list_regular_files(
    link: &Link,
    path: &str,
    recursive: bool,
    max_entries: usize,
) -> Result<Vec<String>, FileError> {
    match link.list_files(path, recursive, false, max_entries).await {
        Ok(entries) => {
            Ok(entries.into_iter().filter(|entry| entry.entry_type == '-').map(|entry| entry.name).collect())
        }
        Err(FileError::Unreadable(_)) => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}
