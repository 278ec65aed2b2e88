//! Unpacking an archive's members into a folder, without following a link.

use std::{
    ffi::{CStr, CString},
    fs::File,
    io::{self, ErrorKind, Seek, Write},
    os::fd::{AsFd, OwnedFd},
    rc::Rc,
};

use rustix::{
    fs::{self, AtFlags, Gid, Mode, Timespec, Timestamps, Uid},
    io::Errno,
};

use super::{
    directory,
    errors::{classify, describe_at},
    update::open_folder,
};
use crate::{
    agent::{accounts::Account, runner::Runner},
    wire::{self, Member, MemberKind, Owner, Unpack, WriteFailure},
};

/// The mode of a directory that the archive needs and has no member for.
const PARENT_MODE: u32 = 0o755;
/// The name under which a file is written that replaces another.
const TEMPORARY: &CStr = c".tidepool-unpacking";

/// The least run of zeros that becomes a hole.
const BLOCK: usize = 4096;

/// A member that could not be made, with the cause.
pub type Failure = (String, WriteFailure);

/// The folder, and how far the archive has come. It is dropped after its first failure.
pub struct Unpacker {
    top: Rc<OwnedFd>,
    replace_directories: bool,
    root: Account,
    learner: Account,
    /// The last member's directory, with its path. The next member is usually in the same one.
    last_parent: Option<(Vec<u8>, Rc<OwnedFd>)>,
    writing: Option<PartialFile>,
    /// Their modes and times are set last, since adding entries would change or be refused by them.
    directories: Vec<Member>,
}

/// A file that is removed again unless all its content arrives.
struct PartialFile {
    member: Member,
    parent: Rc<OwnedFd>,
    name: CString,
    /// It is written under `TEMPORARY`, so that a failure leaves the former file.
    replaces: bool,
    file: File,
    left: u64,
    kept: bool,
}

impl Drop for PartialFile {
    fn drop(&mut self) {
        if !self.kept {
            let _ = fs::unlinkat(&self.parent, if self.replaces { TEMPORARY } else { &self.name }, AtFlags::empty());
        }
    }
}

impl Unpacker {
    pub fn new(Unpack { path, for_learner, replace_directories }: Unpack, runner: &Runner) -> Result<Self, Failure> {
        let top = open_folder(&path, runner.account(!for_learner), runner);
        Ok(Self {
            top: top.map_err(|error| failure(path.as_bytes(), &error))?.into(),
            replace_directories,
            root: runner.root.clone(),
            learner: runner.learner.clone(),
            last_parent: None,
            writing: None,
            directories: Vec::new(),
        })
    }

    pub fn add(&mut self, member: Member) -> Result<(), Failure> {
        self.expect_no_content()?;
        self.create(&member).map_err(|error| failure(&member.path, &error))?;
        self.write(&[])
    }

    /// Takes content of the last member, and completes that file after its last byte.
    pub fn write(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        let Some(mut writing) = self.writing.take() else { return Ok(()) };
        let bytes = &bytes[..writing.left.min(bytes.len() as u64) as usize];
        writing.left -= bytes.len() as u64;
        // A workspace's holes are saved as zeros. Written out, they might no longer fit the disk that they came from.
        let file = &mut writing.file;
        let mut written = if self.replace_directories { write_with_holes(file, bytes) } else { file.write_all(bytes) };
        if writing.left == 0 {
            written = written.and_then(|()| self.complete(&mut writing));
        }
        written.map_err(|error| failure(&writing.member.path, &error))?;
        self.writing = (writing.left > 0).then_some(writing);
        Ok(())
    }

    pub fn commit(&mut self) -> Result<(), Failure> {
        self.expect_no_content()?;
        while let Some(member) = self.directories.pop() {
            // A program may have removed it since, and one that is mounted read-only keeps its mode.
            if let Ok(made) = self.open(&member.path, None) {
                let _ = fs::fchmod(&made, mode(member.mode)).and_then(|()| fs::futimens(&made, &times(&member)));
            }
        }
        Ok(())
    }

    fn expect_no_content(&self) -> Result<(), Failure> {
        let cut_off = |writing: &PartialFile| Err(failure(&writing.member.path, &io::Error::other("It is cut off")));
        self.writing.as_ref().map_or(Ok(()), cut_off)
    }

    fn create(&mut self, member: &Member) -> io::Result<()> {
        let (parent, name) = self.locate(&member.path, Some(member))?;
        match &member.kind {
            MemberKind::Directory => {
                let make = || match fs::mkdirat(&parent, &name, Mode::RWXU) {
                    Ok(()) | Err(Errno::EXIST) => directory::enter(&parent, &name),
                    Err(error) => Err(error),
                };
                let made = make().or_else(|error| match error {
                    Errno::NOTDIR | Errno::LOOP => fs::unlinkat(&parent, &name, AtFlags::empty()).and_then(|()| make()),
                    _ => Err(error),
                })?;
                match self.assign(&made, member, member.mode | 0o700) {
                    Ok(()) | Err(Errno::ROFS) => self.directories.push(member.clone()),
                    Err(error) => return Err(error.into()),
                }
                self.last_parent = Some((member.path.clone(), made.into()));
            }
            MemberKind::File { size } => {
                let (file, replaces) = make_entry(&parent, &name, |name| directory::create(&parent, name))?;
                let (member, file) = (member.clone(), file.into());
                self.writing = Some(PartialFile { member, parent, name, replaces, file, left: *size, kept: false });
            }
            MemberKind::Symlink(target) => {
                let ((), replaces) = make_entry(&parent, &name, |name| fs::symlinkat(&target[..], &parent, name))?;
                if replaces {
                    self.replace(&parent, &name)?;
                }
                let (user, group) = self.ids(member);
                // As for a file, an owner that this runner lacks is left out.
                let _ = fs::chownat(&parent, &name, user, group, AtFlags::SYMLINK_NOFOLLOW);
                fs::utimensat(&parent, &name, &times(member), AtFlags::SYMLINK_NOFOLLOW)?;
            }
            MemberKind::HardLink(first) => {
                let (from, first) = self.locate(first, None)?;
                let before = fs::statat(&from, &first, AtFlags::SYMLINK_NOFOLLOW)?;
                let link = |name: &CStr| fs::linkat(&from, &first, &parent, name, AtFlags::empty());
                if make_entry(&parent, &name, link)?.1 {
                    self.replace(&parent, &name)?;
                    // Renaming one name of a file onto another leaves both.
                    let _ = fs::unlinkat(&parent, TEMPORARY, AtFlags::empty());
                }
                // gVisor gives a file to whoever links it.
                let after = fs::statat(&parent, &name, AtFlags::SYMLINK_NOFOLLOW)?;
                if after.st_ino == before.st_ino && (after.st_uid, after.st_gid) != (before.st_uid, before.st_gid) {
                    let (user, group) = (Uid::from_raw(before.st_uid), Gid::from_raw(before.st_gid));
                    fs::chownat(&parent, &name, Some(user), Some(group), AtFlags::SYMLINK_NOFOLLOW)?;
                }
            }
        }
        Ok(())
    }

    /// Moves the entry under `TEMPORARY` to `name`.
    fn replace(&self, parent: &OwnedFd, name: &CStr) -> Result<(), Errno> {
        let rename = || fs::renameat(parent, TEMPORARY, parent, name);
        let replaced = match rename() {
            Err(Errno::ISDIR) if self.replace_directories => directory::remove(parent, name).and_then(|()| rename()),
            renamed => renamed,
        };
        replaced.inspect_err(|_| _ = fs::unlinkat(parent, TEMPORARY, AtFlags::empty()))
    }

    fn complete(&self, writing: &mut PartialFile) -> io::Result<()> {
        self.assign(&writing.file, &writing.member, writing.member.mode)?;
        fs::futimens(&writing.file, &times(&writing.member))?;
        if writing.replaces {
            self.replace(&writing.parent, &writing.name)?;
        }
        writing.kept = true;
        Ok(())
    }

    fn ids(&self, member: &Member) -> (Option<Uid>, Option<Gid>) {
        let id = |owner, root: u32, learner: u32| match owner {
            Owner::Root | Owner::Id(u32::MAX) => root,
            Owner::Learner => learner,
            Owner::Id(id) => id,
        };
        let user = id(member.user, self.root.uid.as_raw(), self.learner.uid.as_raw());
        let group = id(member.group, self.root.gid.as_raw(), self.learner.gid.as_raw());
        (Some(Uid::from_raw(user)), Some(Gid::from_raw(group)))
    }

    /// Sets the owner and then the mode. An id that the runner does not map leaves the entry to root.
    fn assign(&self, file: impl AsFd, member: &Member, bits: u32) -> Result<(), Errno> {
        let (user, group) = self.ids(member);
        match fs::fchown(&file, user, group) {
            Ok(()) => fs::fchmod(&file, mode(bits)),
            Err(Errno::INVAL | Errno::PERM) => fs::fchmod(&file, mode(bits & 0o1777)),
            Err(error) => Err(error),
        }
    }

    /// Opens a path's directory, and returns it with the last name. `open` explains `owner_of_new`.
    fn locate(&mut self, path: &[u8], owner_of_new: Option<&Member>) -> io::Result<(Rc<OwnedFd>, CString)> {
        if !wire::is_member_path(path) {
            return Err(io::Error::other("It leaves the folder"));
        }
        let Some(slash) = path.iter().rposition(|byte| *byte == b'/') else {
            return Ok((self.top.clone(), CString::new(path)?));
        };
        let (above, name) = (&path[..slash], CString::new(&path[slash + 1..])?);
        let parent = match &self.last_parent {
            Some((last, parent)) if last == above => parent.clone(),
            _ => self.open(above, owner_of_new)?,
        };
        self.last_parent = Some((above.into(), parent.clone()));
        Ok((parent, name))
    }

    /// Opens a directory below the folder. Given an `owner_of_new`, it makes those that are missing.
    fn open(&self, path: &[u8], owner_of_new: Option<&Member>) -> io::Result<Rc<OwnedFd>> {
        let mut current = self.top.clone();
        for name in path.split(|byte| *byte == b'/') {
            current = Rc::new(match (directory::enter(&current, name), owner_of_new) {
                (Err(Errno::NOENT), Some(owner)) => {
                    fs::mkdirat(&current, name, Mode::RWXU)?;
                    let made = directory::enter(&current, name)?;
                    self.assign(&made, owner, PARENT_MODE)?;
                    made
                }
                (Err(Errno::NOTDIR | Errno::LOOP), _) => {
                    return Err(io::Error::new(ErrorKind::NotADirectory, "Its path leads through a link or a file"));
                }
                (entered, _) => entered?,
            });
        }
        Ok(current)
    }
}

/// Appends `bytes`, with a hole for each block of zeros.
fn write_with_holes(file: &mut File, bytes: &[u8]) -> io::Result<()> {
    let is_hole = |block: &[u8]| block == [0; BLOCK];
    if !bytes.chunks(BLOCK).any(is_hole) {
        return file.write_all(bytes);
    }
    for block in bytes.chunks(BLOCK) {
        if is_hole(block) { file.seek_relative(BLOCK as i64)? } else { file.write_all(block)? }
    }
    let end = file.stream_position()?;
    file.set_len(end)
}

/// Makes an entry under `name`, or under `TEMPORARY` if that is taken. Also returns whether it was.
fn make_entry<T>(parent: &OwnedFd, name: &CStr, make: impl Fn(&CStr) -> Result<T, Errno>) -> Result<(T, bool), Errno> {
    match make(name) {
        Err(Errno::EXIST) => directory::remove(parent, TEMPORARY).and_then(|()| Ok((make(TEMPORARY)?, true))),
        made => Ok((made?, false)),
    }
}

fn failure(path: &[u8], error: &io::Error) -> Failure {
    (describe_at(path, error), classify(error))
}

fn mode(bits: u32) -> Mode {
    Mode::from_raw_mode(bits & 0o7777)
}

fn times(member: &Member) -> Timestamps {
    let time = Timespec { tv_sec: member.modified, tv_nsec: 0 };
    Timestamps { last_access: time, last_modification: time }
}
