//! Operations within a directory that never follow a link.

use std::{
    ffi::{CStr, CString},
    io,
    mem::MaybeUninit,
    os::fd::{AsFd, OwnedFd},
    path::Path,
};

use rustix::{
    fs::{self, AtFlags, CWD, Mode, OFlags, RawDir, Stat},
    io::{Errno, Result},
    path::Arg,
};

pub const DIRECTORY: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// Opens a directory. It takes two steps, because older gVisor follows a link in spite of `O_NOFOLLOW`
/// if `O_DIRECTORY` comes without `O_PATH`.
pub fn enter(parent: impl AsFd, name: impl Arg) -> Result<OwnedFd> {
    name.into_with_c_str(|name| {
        let handle = fs::openat(&parent, name, DIRECTORY | OFlags::NOFOLLOW | OFlags::PATH, Mode::empty())?;
        match fs::openat(handle, c".", DIRECTORY, Mode::empty()) {
            // An agent that is not root may be allowed to read a directory, and not to search it.
            Err(Errno::ACCESS) => fs::openat(&parent, name, DIRECTORY | OFlags::NOFOLLOW, Mode::empty()),
            opened => opened,
        }
    })
}

pub fn inspect(parent: impl AsFd, name: impl Arg) -> Result<Stat> {
    fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)
}

pub fn read(parent: impl AsFd, name: impl Arg) -> Result<OwnedFd> {
    fs::openat(parent, name, OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())
}

/// Creates a file, and fails if the name exists, even as a link. Nobody else can open it until it gets its mode.
pub fn create(parent: impl AsFd, name: impl Arg) -> Result<OwnedFd> {
    fs::openat(parent, name, OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC, Mode::RUSR | Mode::WUSR)
}

/// Creates a file on the disk of `directory`, and removes its name.
pub fn unnamed_file(directory: &Path) -> Result<OwnedFd> {
    const NAME: &CStr = c".tidepool-temporary";
    let directory = enter(CWD, directory)?;
    let file = create(&directory, NAME)?;
    fs::unlinkat(&directory, NAME, AtFlags::empty())?;
    Ok(file)
}

/// Removes all that is in a directory.
pub fn empty_directory(directory: &OwnedFd) -> io::Result<()> {
    let directory = enter(directory, c".")?;
    Ok(names(&directory)?.iter().try_for_each(|name| remove(&directory, name))?)
}

/// Lists a directory that has just been opened. A busy writer cannot prolong this without bound.
pub fn names(directory: &OwnedFd) -> Result<Vec<CString>> {
    const MAX_NAMES: usize = 4 << 20;
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut entries = RawDir::new(directory, &mut buffer);
    let mut names = Vec::new();
    while let Some(entry) = entries.next().transpose()? {
        if ![c".", c".."].contains(&entry.file_name()) {
            names.push(entry.file_name().to_owned());
        }
        if names.len() == MAX_NAMES {
            break;
        }
    }
    Ok(names)
}

/// Removes an entry with all that is in it. One that is missing is no error.
///
/// A learner can nest directories deeper than the stack, a path or the descriptors would reach. So
/// this holds one directory open, and checks on the way up that `..` is where it came from.
pub fn remove(parent: &OwnedFd, name: &CStr) -> Result<()> {
    struct Level {
        name: CString,
        above: (u64, u64),
        siblings: Vec<CString>,
    }
    let identity = |directory: &OwnedFd| fs::fstat(directory).map(|stat| (stat.st_dev, stat.st_ino));
    let (mut levels, mut waiting) = (Vec::new(), vec![name.to_owned()]);
    let mut entered = None;
    let mut outcome = Ok(());
    loop {
        let current = entered.as_ref().unwrap_or(parent);
        let step = if let Some(name) = waiting.pop() {
            match fs::unlinkat(current, &name, AtFlags::empty()) {
                Err(Errno::ISDIR) => identity(current).and_then(|above| {
                    let inner = enter(current, &name)?;
                    let siblings = std::mem::replace(&mut waiting, names(&inner)?);
                    levels.push(Level { name, above, siblings });
                    Ok(Some(inner))
                }),
                unlinked => unlinked.map(|()| None),
            }
        } else if let Some(Level { name, above, siblings }) = levels.pop() {
            let outer = enter(current, c"..")?;
            if identity(&outer)? != above {
                return Err(Errno::BUSY);
            }
            waiting = siblings;
            let removed = fs::unlinkat(&outer, &name, AtFlags::REMOVEDIR);
            entered = Some(outer);
            removed.map(|()| None)
        } else {
            return outcome;
        };
        match step {
            Ok(Some(inner)) => entered = Some(inner),
            Ok(None) | Err(Errno::NOENT) => {}
            Err(error) => outcome = outcome.and(Err(error)),
        }
    }
}
