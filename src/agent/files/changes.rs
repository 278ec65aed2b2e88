//! Finding out what a case changed without looking at every file, by inotify.
//!
//! Every file has a watch of its own, besides its directory's. A directory's watch alone would miss a
//! write through a hard link in another directory.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::{CStr, CString, OsStr},
    mem::MaybeUninit,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
};

use rustix::{
    fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags},
    io::Errno,
};

/// Leaves programs a quarter of the sandbox's allowance, which they share with the agent under a single uid.
const MAX_WATCHES: usize = 12_288;

/// A write through a mapping causes no event but `CLOSE_WRITE`.
const EVENTS: WatchFlags = WatchFlags::MODIFY
    .union(WatchFlags::CLOSE_WRITE)
    .union(WatchFlags::ATTRIB)
    .union(WatchFlags::CREATE)
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::MOVE_SELF)
    .union(WatchFlags::DELETE_SELF)
    .union(WatchFlags::DONT_FOLLOW);

/// What may have changed at one path. A directory's own attributes are always suspected.
pub enum Changes {
    /// Anything at or below it.
    All,
    /// Only these entries of the directory.
    Entries(BTreeMap<CString, Changes>),
}

impl Changes {
    /// What may have changed in an entry of this directory, or `None` if nothing has.
    pub fn entry(&self, name: &CStr) -> Option<&Self> {
        match self {
            Self::All => Some(self),
            Self::Entries(entries) => entries.get(name),
        }
    }

    /// Like `entry`, for an absolute path below the root.
    pub fn at(&self, path: &Path) -> Option<&Self> {
        names(path).try_fold(self, |changes, name| changes.entry(&name))
    }

    /// Adds a path. Unless `deep`, it is a directory of which only the attributes may have changed.
    fn add(&mut self, path: &Path, deep: bool) {
        let mut current = self;
        for name in names(path) {
            let Self::Entries(entries) = current else { return };
            current = entries.entry(name).or_insert_with(|| Self::Entries(BTreeMap::new()));
        }
        if deep {
            *current = Self::All;
        }
    }
}

fn names(path: &Path) -> impl Iterator<Item = CString> {
    path.iter().skip(1).filter_map(|name| CString::new(name.as_bytes()).ok())
}

/// Watches the entries of a snapshot.
pub struct ChangeTracker {
    inotify: OwnedFd,
    /// The paths of each watch. Hard links share one.
    paths: BTreeMap<i32, Vec<PathBuf>>,
    /// The paths that got no watch, and so always count as changed.
    unwatched: BTreeSet<PathBuf>,
}

impl ChangeTracker {
    pub fn new() -> Option<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
        Some(Self { inotify, paths: BTreeMap::new(), unwatched: BTreeSet::new() })
    }

    /// Watches what is at `path` now. Returns false if it cannot, which covers all below that path.
    pub fn watch(&mut self, path: &Path) -> bool {
        let has_room = self.paths.len() < MAX_WATCHES;
        let Some(Ok(watch)) = has_room.then(|| inotify::add_watch(&self.inotify, path, EVENTS)) else {
            self.unwatched.insert(path.to_owned());
            return false;
        };
        self.unwatched.remove(path);
        let paths = self.paths.entry(watch).or_default();
        if !paths.iter().any(|known| known == path) {
            paths.push(path.to_owned());
        }
        true
    }

    /// Returns the changes below the root since the last call.
    pub fn take_changes(&mut self) -> Changes {
        let mut changes = Changes::Entries(BTreeMap::new());
        for path in &self.unwatched {
            changes.add(path, true);
        }
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        loop {
            let event = match events.next() {
                Ok(event) => event,
                Err(Errno::AGAIN) => return changes,
                Err(_) => return Changes::All,
            };
            let flags = event.events();
            if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
                changes = Changes::All;
            }
            let only_attributes = flags.contains(ReadFlags::ISDIR | ReadFlags::ATTRIB);
            for path in self.paths.get(&event.wd()).into_iter().flatten() {
                match event.file_name() {
                    Some(name) => changes.add(&path.join(OsStr::from_bytes(name.to_bytes())), !only_attributes),
                    None => changes.add(path, !only_attributes),
                }
            }
            if flags.contains(ReadFlags::IGNORED) {
                self.paths.remove(&event.wd());
            }
        }
    }
}
