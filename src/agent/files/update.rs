//! Deleting and uploading files.

use std::{
    ffi::{CStr, CString},
    fs::File,
    io::{self, Write},
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Component, PathBuf},
};

use rustix::{
    fs::{self, AtFlags, CWD, FileType, Mode},
    io::Errno,
};

use super::{
    directory::{self, DIRECTORY},
    errors::{classify, describe},
};
use crate::{
    agent::{
        accounts::Account,
        runner::{Runner, SHARED_DIRECTORY},
    },
    wire::{Target, WriteFailure},
};

const FILE_MODE: u32 = 0o744;
const PARENT_MODE: u32 = 0o755;
/// How often a step is tried against a running program that keeps undoing it.
const ATTEMPTS: usize = 8;
const MAX_PROBLEMS: usize = 8;

/// A series of deletes and uploads, with what has gone wrong so far.
#[derive(Default)]
pub struct Update {
    writing: Option<PartialFile>,
    problems: Vec<String>,
    /// How many problems did not fit into `problems`.
    omitted: usize,
    /// The first cause that is more specific than `Other`.
    cause: Option<WriteFailure>,
}

/// A file that is removed again unless it is kept, so that none is left half written.
struct PartialFile {
    path: String,
    parent: OwnedFd,
    name: CString,
    file: File,
    kept: bool,
}

impl Drop for PartialFile {
    fn drop(&mut self) {
        if !self.kept {
            let _ = fs::unlinkat(&self.parent, &self.name, AtFlags::empty());
        }
    }
}

impl Update {
    pub fn delete(&mut self, path: &str, runner: &Runner) {
        match delete(path, runner) {
            Err(error) if !matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENOTDIR | libc::ENAMETOOLONG)) => {
                self.fail(path, "remove", &error);
            }
            _ => {}
        }
    }

    pub fn create(&mut self, target: Target, runner: &Runner) {
        self.keep();
        match create(&target, runner) {
            Ok(writing) => self.writing = writing,
            Err(error) => self.fail(&target.path, "open", &error),
        }
    }

    pub fn write(&mut self, bytes: &[u8]) {
        if let Some(mut writing) = self.writing.take() {
            match writing.file.write_all(bytes) {
                Ok(()) => self.writing = Some(writing),
                Err(error) => self.fail(&writing.path, "open", &error),
            }
        }
    }

    /// Keeps the last file, and returns what went wrong.
    pub fn commit(&mut self) -> Option<(String, WriteFailure)> {
        self.keep();
        if self.omitted > 0 {
            self.problems.push(format!("and {} more", self.omitted));
        }
        (!self.problems.is_empty()).then(|| (self.problems.join("; "), self.cause.unwrap_or(WriteFailure::Other)))
    }

    fn keep(&mut self) {
        if let Some(mut writing) = self.writing.take() {
            writing.kept = true;
        }
    }

    fn fail(&mut self, path: &str, verb: &str, error: &io::Error) {
        self.cause = self.cause.or(Some(classify(error)).filter(|cause| *cause != WriteFailure::Other));
        if self.problems.len() < MAX_PROBLEMS {
            self.problems.push(format!(
                "{}: Cannot {verb}: {}",
                &path[..path.floor_char_boundary(512)],
                describe(error)
            ));
        } else {
            self.omitted += 1;
        }
    }
}

/// An absolute path as its names. `..` is resolved in the text, where no program can redirect it.
struct Location {
    names: Vec<CString>,
    /// How many of the names lead to the workspace, if the path lies in it.
    workspace_depth: Option<usize>,
    /// Whether the path is the workspace or a directory above it.
    holds_workspace: bool,
}

impl Location {
    fn of(path: &str, runner: &Runner) -> io::Result<Self> {
        runner.ensure_workspace()?;
        let mut plain = PathBuf::new();
        for component in runner.workspace.join(path).components() {
            match component {
                Component::ParentDir => drop(plain.pop()),
                component => plain.push(component),
            }
        }
        Ok(Self {
            names: plain.iter().skip(1).map(|name| CString::new(name.as_bytes())).collect::<Result<_, _>>()?,
            workspace_depth: plain.starts_with(&runner.workspace).then(|| runner.workspace.iter().count() - 1),
            holds_workspace: runner.workspace.starts_with(&plain),
        })
    }

    /// Opens the directory that the first `depth` names lead to. Given an `owner_of_new`, it makes
    /// those that are missing or are links. Only the image's own links, such as `/bin`, are followed.
    fn open(&self, depth: usize, owner_of_new: Option<&Account>, runner: &Runner) -> io::Result<OwnedFd> {
        let mut current = directory::enter(CWD, c"/")?;
        for name in &self.names[..depth] {
            current = retry_on_race(|| match directory::enter(&current, name) {
                Err(Errno::NOENT) => make_directory(&current, name, owner_of_new.ok_or(Errno::NOENT)?),
                Err(Errno::NOTDIR | Errno::LOOP) => {
                    let found = directory::inspect(&current, name)?;
                    if FileType::from_raw_mode(found.st_mode) != FileType::Symlink {
                        Err(Errno::NOTDIR)
                    } else if self.workspace_depth.is_none() && found.st_uid == runner.root.uid.as_raw() {
                        fs::openat(&current, name, DIRECTORY, Mode::empty())
                    } else {
                        let owner_of_new = owner_of_new.ok_or(Errno::NOENT)?;
                        fs::unlinkat(&current, name, AtFlags::empty())?;
                        make_directory(&current, name, owner_of_new)
                    }
                }
                entered => entered,
            })?;
        }
        Ok(current)
    }
}

/// Opens the directory at `path`, and makes it and its parents for `owner` if they are missing.
pub fn open_folder(path: &str, owner: &Account, runner: &Runner) -> io::Result<OwnedFd> {
    let location = Location::of(path, runner)?;
    location.open(location.names.len(), Some(owner), runner)
}

/// Tries again while the name is taken, or the directory refilled, between two calls.
fn retry_on_race<T>(mut step: impl FnMut() -> Result<T, Errno>) -> Result<T, Errno> {
    for _ in 1..ATTEMPTS {
        match step() {
            Err(Errno::EXIST | Errno::NOTEMPTY) => {}
            outcome => return outcome,
        }
    }
    step()
}

fn make_directory(parent: &OwnedFd, name: &CStr, owner: &Account) -> Result<OwnedFd, Errno> {
    fs::mkdirat(parent, name, Mode::RWXU)?;
    let made = directory::enter(parent, name)?;
    assign(&made, owner, PARENT_MODE)?;
    Ok(made)
}

fn assign(file: &OwnedFd, owner: &Account, mode: u32) -> Result<(), Errno> {
    fs::fchown(file, Some(owner.uid), Some(owner.gid))?;
    fs::fchmod(file, Mode::from_raw_mode(mode & 0o7777))
}

fn delete(path: &str, runner: &Runner) -> io::Result<()> {
    if path.is_empty() {
        return Ok(());
    }
    let pattern = path == "./*";
    let location = Location::of(if pattern { "." } else { path }, runner)?;
    let depth = location.names.len();
    // The workspace is emptied, but stays.
    let (parent, names) = if location.workspace_depth == Some(depth) {
        let workspace = location.open(depth, None, runner)?;
        let mut names = directory::names(&workspace)?;
        names.retain(|name| !(pattern && name.to_bytes().starts_with(b".")));
        (workspace, names)
    } else {
        let name = location.names.last().ok_or(Errno::BUSY)?;
        (location.open(depth - 1, None, runner)?, vec![name.clone()])
    };
    let outcomes = names.iter().map(|name| retry_on_race(|| directory::remove(&parent, name)));
    Ok(outcomes.reduce(Result::and).unwrap_or(Ok(()))?)
}

/// Creates the target. Returns the file that takes the content, unless the target is a directory.
fn create(target: &Target, runner: &Runner) -> io::Result<Option<PartialFile>> {
    let owner = runner.account(!target.for_learner);
    let location = Location::of(&target.path, runner)?;
    let is_directory = target.path.ends_with('/');
    // The workspace and the directories above it exist, and keep their owners and modes.
    if is_directory && location.holds_workspace {
        return Ok(None);
    }
    let (name, parents) = location.names.split_last().ok_or(Errno::ISDIR)?;
    let parent = location.open(parents.len(), Some(owner), runner)?;
    let unlink = || fs::unlinkat(&parent, name, AtFlags::empty());
    if is_directory {
        let open = || location.open(location.names.len(), Some(owner), runner);
        let made = open().or_else(|error| match error.kind() {
            io::ErrorKind::NotADirectory => unlink().map_err(Into::into).and_then(|()| open()),
            _ => Err(error),
        })?;
        return match assign(&made, owner, target.mode.unwrap_or(SHARED_DIRECTORY)) {
            // The directory is there, as was asked, but it is read-only or not the runner's own.
            Ok(()) | Err(Errno::ROFS | Errno::PERM) => Ok(None),
            Err(error) => Err(error.into()),
        };
    }
    // Always a new file: the old one may be a link of either kind, or open in a program.
    let file = retry_on_race(|| {
        directory::create(&parent, name).or_else(|error| match error {
            Errno::EXIST => unlink().and_then(|()| directory::create(&parent, name)),
            _ => Err(error),
        })
    })?;
    let assigned = assign(&file, owner, target.mode.unwrap_or(FILE_MODE));
    let writing = PartialFile { path: target.path.clone(), parent, name: name.clone(), file: file.into(), kept: false };
    assigned?;
    Ok(Some(writing))
}
