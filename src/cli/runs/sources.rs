//! Reads a submission's files.

use std::{
    collections::HashSet,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};

use crate::runs::RunFile;

/// Deeper than any project, and the end of a loop of links.
const MAX_DEPTH: usize = 32;

/// Every file under a folder but the hidden ones, each with its name relative to the folder.
pub fn walk(folder: &Path) -> anyhow::Result<Vec<(String, PathBuf)>> {
    let (mut files, mut unread) = (Vec::new(), vec![(String::new(), folder.to_owned())]);
    while let Some((prefix, directory)) = unread.pop() {
        ensure!(prefix.matches('/').count() < MAX_DEPTH, "{} is nested too deeply", directory.display());
        for entry in fs::read_dir(&directory).with_context(|| format!("cannot read {}", directory.display()))? {
            let entry = entry?;
            let (name, path) = (entry.file_name().to_string_lossy().into_owned(), entry.path());
            if name.starts_with('.') {
                continue;
            }
            let metadata = fs::metadata(&path).with_context(|| format!("cannot read {}", path.display()))?;
            if metadata.is_dir() {
                unread.push((format!("{prefix}{name}/"), path));
            } else if metadata.is_file() {
                files.push((format!("{prefix}{name}"), path));
            }
        }
    }
    files.sort();
    Ok(files)
}

/// A path within the current directory keeps its folders. Any other keeps only its last part.
/// A folder's files leave out `answers`, which are canonical paths.
pub fn read(paths: &[PathBuf], answers: &HashSet<PathBuf>) -> anyhow::Result<Vec<RunFile>> {
    let mut files = Vec::new();
    for path in paths {
        let inside = path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        let name: PathBuf = match inside {
            true => path.components().filter(|part| *part != Component::CurDir).collect(),
            false => path.file_name().unwrap_or_default().into(),
        };
        if path.is_dir() {
            for (relative, path) in walk(path)? {
                if !path.canonicalize().is_ok_and(|path| answers.contains(&path)) {
                    files.push(file(&name.join(relative), &path)?);
                }
            }
        } else {
            files.push(file(&name, path)?);
        }
    }
    Ok(files)
}

/// Reads the file at `path`, to be sent as `name`.
pub fn file(name: &Path, path: &Path) -> anyhow::Result<RunFile> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let mode = (fs::metadata(path)?.permissions().mode() & 0o100 != 0).then(|| "0755".into());
    let (text, content) = match String::from_utf8(bytes) {
        Ok(text) => (Some(text), None),
        Err(binary) => (None, Some(STANDARD.encode(binary.as_bytes()))),
    };
    Ok(RunFile { path: name.to_string_lossy().into(), text, content, mode, access: None })
}
