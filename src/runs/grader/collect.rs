//! Fetches the files that a case has written. It reads with the learner's rights, and takes only regular files.

use std::{collections::BTreeSet, time::Duration};

use bytes::Bytes;
use futures_util::TryStreamExt;

use super::{progress::CaseDraft, runner::Runner};
use crate::{
    link::{FileError, Link, LinkError},
    runs::{job::Patterns, judge::MAX_REPORT_BYTES, outcome::FileOutcome},
};

const MAX_REPORT_FILES: usize = 256;

/// Adds the files that match `patterns` to the draft of the case with the name `case`, as far as its budget goes.
pub(super) async fn collect(
    runner: &Runner<'_>,
    patterns: &Patterns,
    max_entries: usize,
    case: &str,
    draft: &mut CaseDraft,
) -> Result<(), FileError> {
    for path in find_matches(&runner.link, patterns, max_entries).await? {
        runner.context.supervisor.step_begins(Duration::ZERO);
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

/// Reads up to `max_bytes` of a file.
pub(super) async fn read_start(link: &Link, path: &str, max_bytes: usize) -> Result<Vec<u8>, FileError> {
    let mut download = link.download(path, false).await?;
    let mut content = Vec::new();
    while content.len() < max_bytes
        && let Some(chunk) = download.body.try_next().await?
    {
        content.extend_from_slice(&chunk[..chunk.len().min(max_bytes - content.len())]);
    }
    Ok(content)
}

/// Reads the files of a report. The inner error is the learner's doing.
pub(super) async fn read_report(link: &Link, paths: BTreeSet<String>) -> Result<Result<Vec<Bytes>, String>, LinkError> {
    if paths.len() > MAX_REPORT_FILES {
        return Ok(Err(format!("it has more than {MAX_REPORT_FILES} files")));
    }
    let (mut documents, mut room) = (Vec::new(), MAX_REPORT_BYTES);
    for path in paths {
        match read_start(link, &format!("./{path}"), room + 1).await {
            Ok(content) if content.len() > room => {
                return Ok(Err(format!("it has more than {MAX_REPORT_BYTES} bytes")));
            }
            Ok(content) => {
                room -= content.len();
                documents.push(content.into());
            }
            Err(FileError::Link(error)) => return Err(error),
            Err(_) => return Ok(Err("one of its files is closed to the learner".into())),
        }
    }
    Ok(Ok(documents))
}

pub(super) async fn find_matches(
    link: &Link,
    patterns: &Patterns,
    max_entries: usize,
) -> Result<BTreeSet<String>, FileError> {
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
