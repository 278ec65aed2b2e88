//! Notices a change to read-only files where only one uid is mapped, so that the learner owns them like all others.

use std::{collections::BTreeMap, io, os::fd::OwnedFd, path::Path};

use rustix::{
    fs::inotify::{self, CreateFlags, WatchFlags},
    io::ioctl_fionread,
};

/// Removing a file or renaming another onto it is a change of its attributes. A write through a mapping causes no event
/// but `CLOSE_WRITE`.
const FILE_EVENTS: WatchFlags =
    WatchFlags::MODIFY.union(WatchFlags::CLOSE_WRITE).union(WatchFlags::ATTRIB).union(WatchFlags::MOVE_SELF);
const DIRECTORY_EVENTS: WatchFlags = WatchFlags::CREATE.union(WatchFlags::MOVED_TO).union(WatchFlags::MOVE_SELF);

/// Watches files, and the directories above them.
pub struct FileGuard(OwnedFd);

impl FileGuard {
    /// A path that ends in a slash is a directory to which nothing may be added.
    pub fn new(workspace: &Path, paths: &[String]) -> io::Result<Self> {
        let mut watches = BTreeMap::new();
        for given in paths {
            let path = workspace.join(given);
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
        Ok(Self(events))
    }

    pub fn saw_a_change(&self) -> bool {
        ioctl_fionread(&self.0) != Ok(0)
    }
}
