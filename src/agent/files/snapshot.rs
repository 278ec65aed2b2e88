//! Remembers the directories that a learner can write to, and puts them back between graded cases.
//! No process of the learner's runs meanwhile. What has not changed is never written, and with a
//! `ChangeTracker` not even looked at.

use std::{
    collections::BTreeMap,
    ffi::{CStr, CString, OsStr},
    fs::File,
    io,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

use rustix::{
    fs::{self, AtFlags, CWD, FileType, Gid, Mode, Stat, Timespec, Timestamps, Uid},
    io::Errno,
};

use super::{
    backup::{Backup, Content},
    changes::{ChangeTracker, Changes},
    directory,
    errors::describe,
};
use crate::agent::runner::Runner;

/// The directories that a snapshot covers, besides the workspace and the learner's home.
const SHARED_PLACES: [&str; 5] = ["/tmp", "/var/tmp", "/dev/shm", "/dev/mqueue", "/run/lock"];
const MAX_DEPTH: usize = 256;
const MAX_ENTRIES: usize = 200_000;

/// A snapshot with no more entries or copied bytes than these is quicker to check than to watch.
const MAX_UNTRACKED_ENTRIES: usize = 16;
const MAX_UNTRACKED_BYTES: u64 = 256 << 10;

/// The state of the directories that a learner can write to.
pub struct Snapshot {
    roots: Vec<(PathBuf, Node)>,
    backup: Backup,
    /// Without one, each restore checks every entry.
    tracker: Option<ChangeTracker>,
}

/// A file, directory or link as it was.
struct Node {
    metadata: Metadata,
    kind: Kind,
}

enum Kind {
    Directory { entries: BTreeMap<CString, Node>, attributes: Vec<CString> },
    File(Content),
    Link(CString),
    Special,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Metadata {
    inode: u64,
    mode: u32,
    owner: (u32, u32),
    size: u64,
    modified: Timespec,
    changed: Timespec,
}

impl From<Stat> for Metadata {
    fn from(stat: Stat) -> Self {
        Self {
            inode: stat.st_ino,
            mode: stat.st_mode,
            owner: (stat.st_uid, stat.st_gid),
            size: stat.st_size as u64,
            modified: Timespec { tv_sec: stat.st_mtime, tv_nsec: stat.st_mtime_nsec as _ },
            changed: Timespec { tv_sec: stat.st_ctime, tv_nsec: stat.st_ctime_nsec as _ },
        }
    }
}

fn failure(verb: &str, path: &Path, error: &io::Error) -> io::Error {
    io::Error::other(format!("cannot {verb} {}: {}", path.display(), describe(error)))
}

impl Snapshot {
    pub fn take(runner: &Runner) -> io::Result<Self> {
        runner.ensure_workspace()?;
        let mut places = vec![runner.workspace.clone()];
        let others = SHARED_PLACES.iter().map(Path::new).chain([&*runner.learner.home]);
        for place in others.filter_map(|path| path.canonicalize().ok()).filter(|path| path.parent().is_some()) {
            if place.is_dir() && !places.iter().any(|outer| place.starts_with(outer)) {
                places.retain(|inner| !inner.starts_with(&place));
                places.push(place);
            }
        }
        let started = runner.started.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as i64;
        let mut recorder = Recorder { runner, backup: Backup::new(&runner.workspace)?, started, entries: 0 };
        let mut roots = Vec::new();
        for place in places {
            let node = directory::enter(CWD, &place).map_err(Into::into).and_then(|root| recorder.directory(&root, 0));
            roots.push((place.clone(), node.map_err(|error| failure("remember", &place, &error))?));
        }
        let is_large = recorder.entries > MAX_UNTRACKED_ENTRIES || recorder.backup.size() > MAX_UNTRACKED_BYTES;
        // In an engine's container, watches would come out of the allowance of the node's root.
        let tracker = (is_large && runner.in_sandbox).then(ChangeTracker::new).flatten();
        let mut snapshot = Self { roots, backup: recorder.backup, tracker };
        snapshot.watch(&Changes::All);
        Ok(snapshot)
    }

    /// Undoes every change since the snapshot was taken.
    pub fn restore(&mut self) -> io::Result<()> {
        let changes = self.tracker.as_mut().map_or(Changes::All, ChangeTracker::take_changes);
        // On a full disk, a file may fit only once the first pass has removed the case's own.
        let outcome = self.undo(&changes).or_else(|_| self.undo(&changes));
        if outcome.is_err() {
            self.tracker = None;
        }
        self.watch(&changes);
        outcome
    }

    fn undo(&mut self, changes: &Changes) -> io::Result<()> {
        let mut outcome = Ok(());
        for (path, node) in &mut self.roots {
            let Some(changes) = changes.at(path) else { continue };
            let root = directory::enter(CWD, &*path).map_err(io::Error::from);
            let restored = root.and_then(|root| node.restore_directory(&root, changes, &self.backup));
            outcome = outcome.and(restored.map_err(|error| failure("restore", path, &error)));
        }
        outcome
    }

    /// Watches the entries that may have been made anew, and forgets the events that restoring them caused.
    fn watch(&mut self, changes: &Changes) {
        let Some(tracker) = &mut self.tracker else { return };
        tracker.take_changes();
        for (path, node) in &self.roots {
            if let Some(changes) = changes.at(path) {
                node.watch(path, changes, tracker);
            }
        }
    }
}

/// Builds a snapshot's nodes.
struct Recorder<'a> {
    runner: &'a Runner,
    backup: Backup,
    /// Files that last changed before this second are the image's.
    started: i64,
    entries: usize,
}

impl Recorder<'_> {
    fn directory(&mut self, directory: &OwnedFd, depth: usize) -> io::Result<Node> {
        let names = directory::names(directory)?;
        self.entries += names.len();
        if depth > MAX_DEPTH || self.entries > MAX_ENTRIES {
            return Err(io::Error::other(format!("it has over {MAX_ENTRIES} entries or {MAX_DEPTH} levels")));
        }
        let mut entries = BTreeMap::new();
        for name in names {
            let node = self.entry(directory, &name, depth)?;
            entries.insert(name, node);
        }
        let kind = Kind::Directory { entries, attributes: attributes(directory) };
        Ok(Node { metadata: fs::fstat(directory)?.into(), kind })
    }

    fn entry(&mut self, parent: &OwnedFd, name: &CStr, depth: usize) -> io::Result<Node> {
        let metadata = Metadata::from(directory::inspect(parent, name)?);
        let kind = match FileType::from_raw_mode(metadata.mode) {
            FileType::Directory => return self.directory(&directory::enter(parent, name)?, depth + 1),
            FileType::Symlink => Kind::Link(fs::readlinkat(parent, name, Vec::new())?),
            FileType::RegularFile => {
                let writable = metadata.owner.0 == self.runner.learner.uid.as_raw() || metadata.mode & 0o022 != 0;
                // File times come from a clock that lags a little.
                let recent = metadata.changed.tv_sec >= self.started - 1;
                Kind::File(self.backup.save(directory::read(parent, name)?, metadata.size, writable, recent))
            }
            _ => Kind::Special,
        };
        Ok(Node { metadata, kind })
    }
}

impl Node {
    fn watch(&self, path: &Path, changes: &Changes, tracker: &mut ChangeTracker) {
        if matches!(changes, Changes::All) && !tracker.watch(path) {
            return;
        }
        let Kind::Directory { entries, .. } = &self.kind else { return };
        let mut watch_entry = |name: &CString, changes| {
            if let Some(node) = entries.get(name) {
                node.watch(&path.join(OsStr::from_bytes(name.as_bytes())), changes, tracker);
            }
        };
        match changes {
            Changes::All => entries.keys().for_each(|name| watch_entry(name, changes)),
            Changes::Entries(changed) => changed.iter().for_each(|(name, changes)| watch_entry(name, changes)),
        }
    }

    /// Makes the open directory like this one. One entry that fails does not stop the others.
    fn restore_directory(&mut self, directory: &OwnedFd, changes: &Changes, backup: &Backup) -> io::Result<()> {
        let Kind::Directory { entries, attributes: known } = &mut self.kind else { return Err(Errno::NOTDIR.into()) };
        // Attributes go first, since new files would inherit a default access list.
        for attribute in attributes(directory).iter().filter(|attribute| !known.contains(attribute)) {
            fs::fremovexattr(directory, attribute)?;
        }
        let mut outcome = Ok(());
        let suspects = match changes {
            Changes::All => directory::names(directory)?,
            Changes::Entries(changed) => changed.keys().cloned().collect(),
        };
        for name in suspects.iter().filter(|name| !entries.contains_key(*name)) {
            outcome = outcome.and(directory::remove(directory, name).map_err(Into::into));
        }
        match changes {
            Changes::All => {
                for (name, node) in entries {
                    outcome = outcome.and(node.restore(directory, name, changes, backup));
                }
            }
            Changes::Entries(changed) => {
                for (name, changes) in changed {
                    if let Some(node) = entries.get_mut(name) {
                        outcome = outcome.and(node.restore(directory, name, changes, backup));
                    }
                }
            }
        }
        let now = Metadata::from(fs::fstat(directory)?);
        if (now.mode, now.owner, now.modified) != (self.metadata.mode, self.metadata.owner, self.metadata.modified) {
            self.metadata.apply(directory, c".")?;
        }
        outcome
    }

    fn restore(&mut self, parent: &OwnedFd, name: &CStr, changes: &Changes, backup: &Backup) -> io::Result<()> {
        if let Kind::Directory { .. } = self.kind {
            let inner = directory::enter(parent, name).or_else(|_| {
                directory::remove(parent, name)?;
                fs::mkdirat(parent, name, Mode::RWXU)?;
                directory::enter(parent, name)
            })?;
            return self.restore_directory(&inner, changes, backup);
        }
        if directory::inspect(parent, name).is_ok_and(|now| self.metadata == now.into()) {
            match &self.kind {
                Kind::File(content) if backup.differs(content, || directory::read(parent, name))? => {}
                _ => return Ok(()),
            }
        }
        directory::remove(parent, name)?;
        match &mut self.kind {
            Kind::File(content) => backup.restore(content, &File::from(directory::create(parent, name)?))?,
            Kind::Link(target) => fs::symlinkat(&**target, parent, name)?,
            _ => fs::mknodat(parent, name, FileType::from_raw_mode(self.metadata.mode), Mode::empty(), 0)?,
        }
        self.metadata.apply(parent, name)?;
        self.metadata = directory::inspect(parent, name)?.into();
        Ok(())
    }
}

impl Metadata {
    /// Gives an entry this owner, mode and modification time.
    fn apply(&self, parent: &OwnedFd, name: &CStr) -> io::Result<()> {
        let (uid, gid) = (Uid::from_raw(self.owner.0), Gid::from_raw(self.owner.1));
        let now = Metadata::from(directory::inspect(parent, name)?);
        if now.owner != self.owner {
            fs::chownat(parent, name, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW)?;
        }
        if now.mode != self.mode {
            fs::chmodat(parent, name, Mode::from_raw_mode(self.mode & 0o7777), AtFlags::empty())?;
        }
        // Times are restored too, since `make` compares them.
        let times = Timestamps { last_access: self.modified, last_modification: self.modified };
        match fs::utimensat(parent, name, &times, AtFlags::SYMLINK_NOFOLLOW) {
            // A mount such as /dev/mqueue may belong to somebody outside the runner.
            Ok(()) | Err(Errno::PERM) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

/// The extended attributes that a learner could have set.
fn attributes(directory: &OwnedFd) -> Vec<CString> {
    let mut list = vec![0; fs::flistxattr_query(directory).unwrap_or(0)];
    let length = if list.is_empty() { 0 } else { fs::flistxattr(directory, &mut list[..]).unwrap_or(0) };
    let names = list[..length].split(|&byte| byte == 0).filter(|name| {
        name.starts_with(b"system.posix_acl") || name.starts_with(b"user.") && !name.starts_with(b"user.overlay.")
    });
    names.filter_map(|name| CString::new(name).ok()).collect()
}
