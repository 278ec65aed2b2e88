//! The owners and modes that keep a job's read-only files out of the learner's reach.
//!
//! Such a file is root's. So is each directory above it, with the sticky bit: the learner can add files there, as a
//! compiler must, but can neither remove nor rename what is root's.

use std::collections::BTreeMap;

use crate::runs::job::{Data, File};

const SHARED_DIRECTORY: u32 = 0o1777;
const CLOSED_DIRECTORY: u32 = 0o755;

/// A file or directory as it is written.
pub(super) struct Placed {
    pub path: String,
    pub content: Data,
    pub mode: u32,
    pub for_learner: bool,
}

impl Placed {
    /// A file or directory that belongs to the learner's account, whatever its `readonly` says.
    pub fn writable(folder: &str, file: &File) -> Self {
        Self {
            path: format!("{folder}{}", file.path),
            content: file.content.clone(),
            mode: file.mode,
            for_learner: true,
        }
    }
}

/// Lays `files` out on top of the `earlier` ones, which are in the workspace already.
pub(super) fn lay_out(files: &[File], earlier: &[File]) -> Vec<Placed> {
    if files.is_empty() {
        return Vec::new();
    }
    let mut placed: Vec<Placed> =
        files.iter().filter(|file| !file.readonly).map(|file| Placed::writable("", file)).collect();
    // These come after the learner's, which may name the same directories.
    let mut directories = BTreeMap::new();
    for file in earlier.iter().chain(files).filter(|file| file.readonly) {
        for (end, _) in file.path.match_indices('/') {
            directories.entry(&file.path[..=end]).or_insert(SHARED_DIRECTORY);
        }
        if file.path.ends_with('/') {
            directories.insert(&file.path, CLOSED_DIRECTORY);
        }
    }
    let of_root = |path: &str, content, mode| Placed { path: path.into(), content, mode, for_learner: false };
    placed.extend(directories.into_iter().map(|(path, mode)| of_root(path, Data::default(), mode)));
    for file in files.iter().filter(|file| file.readonly && !file.path.ends_with('/')) {
        let mode = if file.mode & 0o111 == 0 { 0o444 } else { 0o555 };
        placed.push(of_root(&file.path, file.content.clone(), mode));
    }
    placed
}

pub(super) fn readonly_paths<'a>(files: impl IntoIterator<Item = &'a File>) -> Vec<String> {
    files.into_iter().filter(|file| file.readonly).map(|file| file.path.clone()).collect()
}
