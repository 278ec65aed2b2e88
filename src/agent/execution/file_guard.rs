//! Notices a change to read-only files where their ownership does not prevent one.

use std::{
    collections::BTreeMap,
    fs, io,
    os::{fd::OwnedFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
};

use rustix::{
    fs::inotify::{self, CreateFlags, WatchFlags},
    io::ioctl_fionread,
};

use crate::agent::runner::Runner;

/// Removing a file or renaming another onto it is a change of its attributes. A write through a mapping causes no event
/// but `CLOSE_WRITE`.
const FILE_EVENTS: WatchFlags =
    WatchFlags::MODIFY.union(WatchFlags::CLOSE_WRITE).union(WatchFlags::ATTRIB).union(WatchFlags::MOVE_SELF);
const DIRECTORY_EVENTS: WatchFlags = WatchFlags::CREATE.union(WatchFlags::MOVED_TO).union(WatchFlags::MOVE_SELF);

/// Guards files for the time of one step.
pub enum FileGuard {
    /// With a single uid the learner owns them like all others, so they and the directories above them are watched.
    Events(OwnedFd),
    /// Older gVisor lets a rename replace another's file in a sticky directory, so in a container they are compared.
    Marks(Vec<(PathBuf, Option<Mark>)>),
}

/// A file's owner, and the size and time of a regular one.
type Mark = (u32, Option<(u64, i64, i64)>);

fn mark(path: &Path) -> Option<Mark> {
    let found = fs::symlink_metadata(path).ok()?;
    Some((found.uid(), found.is_file().then(|| (found.len(), found.mtime(), found.mtime_nsec()))))
}

impl FileGuard {
    /// A path that ends in a slash is a directory to which nothing may be added. Gives `None` if no guard is needed.
    pub fn new(runner: &Runner, paths: &[String]) -> io::Result<Option<Self>> {
        if paths.is_empty() || runner.in_sandbox && !runner.single_uid {
            return Ok(None);
        }
        if !runner.single_uid {
            let paths = paths.iter().map(|path| runner.workspace.join(path));
            return Ok(Some(Self::Marks(paths.map(|path| (path.clone(), mark(&path))).collect())));
        }
        let mut watches = BTreeMap::new();
        for given in paths {
            let path = runner.workspace.join(given);
            for parent in path.ancestors().skip(1) {
                watches.entry(parent.to_owned()).or_insert(WatchFlags::MOVE_SELF);
            }
            watches.insert(path, if given.ends_with('/') { DIRECTORY_EVENTS } else { FILE_EVENTS });
        }
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        for (path, flags) in watches {
            inotify::add_watch(&events, &path, flags)
                .map_err(|error| io::Error::other(format!("cannot watch {}: {error}", path.display())))?;
        }
        Ok(Some(Self::Events(events)))
    }

    pub fn saw_a_change(&self) -> bool {
        match self {
            Self::Events(events) => ioctl_fionread(events) != Ok(0),
            Self::Marks(marks) => marks.iter().any(|(path, before)| mark(path) != *before),
        }
    }
}
