//! Packing a directory into an archive's members, without following a link.

use std::{
    collections::BTreeMap,
    ffi::{CStr, CString},
    fs::File,
    hash::{DefaultHasher, Hash, Hasher},
    io::{self, ErrorKind, Read},
    os::fd::OwnedFd,
    time::{SystemTime, UNIX_EPOCH},
};

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, Stat, StatxAttributes, StatxFlags};

use super::{
    directory::{self, DIRECTORY},
    errors::describe_at,
};
use crate::{
    agent::{accounts::Account, runner::Runner},
    wire::{self, Answer, Member, MemberKind, Owner, Packing},
};

/// Each level holds a descriptor.
const MAX_DEPTH: usize = 256;

/// Walks a directory in the order of its names, one entry or one piece of content at a time.
pub struct Packer {
    /// `None` for a folder that a client asked for.
    workspace: Option<Packing>,
    levels: Vec<Level>,
    content: Option<Content>,
    /// The first path of each file that has several, by its device and inode.
    linked: BTreeMap<(u64, u64), Vec<u8>>,
    fingerprint: DefaultHasher,
    device: u64,
    began: SystemTime,
    root: Account,
    learner: Account,
}

struct Level {
    directory: OwnedFd,
    /// Empty, or a path that ends in `/`.
    prefix: Vec<u8>,
    /// What is left to visit, last first.
    names: Vec<CString>,
}

/// The rest of the file whose member was sent last.
struct Content {
    file: File,
    path: Vec<u8>,
    left: u64,
    /// Once the file has failed, zeros fill its announced size, and then the archive ends with this.
    failure: Option<io::Error>,
}

impl Level {
    fn new(directory: OwnedFd, prefix: Vec<u8>) -> io::Result<Self> {
        let mut names = directory::names(&directory)?;
        names.sort_unstable_by(|a, b| b.cmp(a));
        Ok(Self { directory, prefix, names })
    }
}

impl Packer {
    /// Packs a folder, less what this process may not read.
    pub fn of_folder(path: &str, runner: &Runner) -> io::Result<Self> {
        Self::new(fs::open(path, DIRECTORY, Mode::empty())?, None, runner)
    }

    /// Packs the workspace, less what is mounted in it. An entry that cannot be read fails it.
    pub fn of_workspace(packing: Packing, runner: &Runner) -> io::Result<Self> {
        Self::new(directory::enter(CWD, &runner.workspace)?, Some(packing), runner)
    }

    fn new(top: OwnedFd, workspace: Option<Packing>, runner: &Runner) -> io::Result<Self> {
        Ok(Self {
            workspace,
            device: fs::fstat(&top)?.st_dev,
            levels: vec![Level::new(top, Vec::new())?],
            content: None,
            linked: BTreeMap::new(),
            fingerprint: DefaultHasher::new(),
            began: SystemTime::now(),
            root: runner.root.clone(),
            learner: runner.learner.clone(),
        })
    }

    /// Appends the next answer or piece of content. Returns false after the last answer.
    pub fn step(&mut self, out: &mut Vec<u8>) -> bool {
        let last = match self.try_step(out) {
            Ok(true) => return true,
            Ok(false) => Answer::EndOfArchive { fingerprint: self.fingerprint.finish() },
            Err(problem) => Answer::Refused(problem),
        };
        wire::put_message(out, 0, &last);
        false
    }

    fn try_step(&mut self, out: &mut Vec<u8>) -> Result<bool, String> {
        if let Some(mut content) = self.content.take() {
            content.copy(out);
            match content {
                Content { left: 1.., .. } => self.content = Some(content),
                Content { failure: Some(error), path, .. } => return Err(describe_at(&path, &error)),
                _ => {}
            }
            return Ok(true);
        }
        let Some(mut level) = self.levels.pop() else { return Ok(false) };
        let Some(name) = level.names.pop() else { return Ok(true) };
        let path = [&level.prefix, name.as_bytes()].concat();
        let visited = self.visit(&level.directory, &name, &path, out);
        self.levels.push(level);
        match visited {
            Ok(inner) => self.levels.extend(inner),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) if error.kind() == ErrorKind::PermissionDenied && self.workspace.is_none() => {}
            Err(error) => return Err(describe_at(&path, &error)),
        }
        Ok(true)
    }

    /// Sends one entry's member. Returns the level to visit next, if the entry is a directory.
    fn visit(&mut self, parent: &OwnedFd, name: &CStr, path: &[u8], out: &mut Vec<u8>) -> io::Result<Option<Level>> {
        if path.len() > wire::MAX_PATH || self.levels.len() >= MAX_DEPTH {
            // A save that failed for this entry would lose every other change.
            if matches!(self.workspace, Some(Packing::Fingerprint | Packing::Live | Packing::Final)) {
                return Ok(None);
            }
            return Err(io::Error::other("It is nested too deeply"));
        }
        let stat = directory::inspect(parent, name)?;
        let (mut inner, mut start) = (None, Vec::new());
        let kind = match FileType::from_raw_mode(stat.st_mode) {
            FileType::Directory if self.workspace.is_some() && stat.st_dev != self.device => return Ok(None),
            FileType::Directory => {
                inner = Some(Level::new(directory::enter(parent, name)?, [path, b"/"].concat())?);
                MemberKind::Directory
            }
            FileType::Symlink => MemberKind::Symlink(fs::readlinkat(parent, name, Vec::new())?.into_bytes()),
            FileType::RegularFile if self.workspace == Some(Packing::Fingerprint) => MemberKind::File { size: 0 },
            FileType::RegularFile if self.workspace.is_some() && is_mounted(parent, name) => return Ok(None),
            FileType::RegularFile => match self.linked.get(&(stat.st_dev, stat.st_ino)) {
                Some(first) => MemberKind::HardLink(first.clone()),
                None => MemberKind::File { size: self.open(parent, name, path, &stat, &mut start)? },
            },
            _ => return Ok(None),
        };
        self.add_to_fingerprint(path, &stat);
        if self.workspace != Some(Packing::Fingerprint) {
            let member = Member {
                path: path.into(),
                kind,
                mode: stat.st_mode & 0o7777,
                user: owner(stat.st_uid, self.learner.uid.as_raw(), self.root.uid.as_raw()),
                group: owner(stat.st_gid, self.learner.gid.as_raw(), self.root.gid.as_raw()),
                modified: stat.st_mtime,
            };
            wire::put_message(out, 0, &Answer::Member(member));
            out.extend(start);
        }
        Ok(inner)
    }

    /// Opens a file and returns its size. A small one is read into `start` now, so it cannot change after its member.
    fn open(
        &mut self,
        parent: &OwnedFd,
        name: &CStr,
        path: &[u8],
        stat: &Stat,
        start: &mut Vec<u8>,
    ) -> io::Result<u64> {
        let file = File::from(directory::read(parent, name)?);
        let found = file.metadata()?;
        if !found.is_file() {
            return Err(ErrorKind::NotFound.into());
        }
        if stat.st_nlink > 1 {
            self.linked.insert((stat.st_dev, stat.st_ino), path.into());
        }
        if found.len() <= wire::MAX_DATA as u64 {
            start.reserve(found.len() as usize);
            return Ok(file.take(found.len()).read_to_end(start)? as u64);
        }
        self.content = Some(Content { file, path: path.into(), left: found.len(), failure: None });
        Ok(found.len())
    }

    fn add_to_fingerprint(&mut self, path: &[u8], stat: &Stat) {
        (path, stat.st_ino, stat.st_size, stat.st_mode, stat.st_ctime, stat.st_ctime_nsec).hash(&mut self.fingerprint);
        // A further write in the same clock tick would leave the times as they are. So the fingerprint of an entry
        // that has just changed matches no later one.
        let now = self.began.duration_since(UNIX_EPOCH).unwrap_or_default();
        if stat.st_ctime.abs_diff(now.as_secs().cast_signed()) <= 1 {
            now.hash(&mut self.fingerprint);
        }
    }
}

/// A file's device does not tell this, since on an overlay it may be that of its layer.
fn is_mounted(parent: &OwnedFd, name: &CStr) -> bool {
    let found = fs::statx(parent, name, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty());
    found.is_ok_and(|found| found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

fn owner(id: u32, learner: u32, root: u32) -> Owner {
    match id {
        _ if id == learner => Owner::Learner,
        _ if id == root => Owner::Root,
        _ => Owner::Id(id),
    }
}

impl Content {
    fn copy(&mut self, out: &mut Vec<u8>) {
        let (before, length) = (out.len(), self.left.min(wire::MAX_DATA as u64));
        out.resize(before + length as usize, 0);
        self.left -= length;
        if self.failure.is_none() {
            self.failure = self.file.read_exact(&mut out[before..]).err().map(|error| match error.kind() {
                ErrorKind::UnexpectedEof => io::Error::other("It shrank while it was read"),
                _ => error,
            });
        }
    }
}
