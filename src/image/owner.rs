//! Gives an image's files to the host ids that sandboxes see as their users.
#![allow(unsafe_code)]

use std::{
    io::{self, Read, Write},
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd},
        unix::net::UnixStream,
    },
    panic::{AssertUnwindSafe, catch_unwind},
    process::Command,
};

use rustix::{
    fs::{self, AtFlags, Gid, Mode, Timespec, Timestamps, Uid},
    process::{self, Pid, Signal, WaitOptions},
};

use super::{
    digest::Digest,
    layer::{Kind, Meta},
};

const NOBODY: u64 = 65534;

/// One line of a sandbox's `uid_map` or `gid_map`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IdRange {
    pub inside: u32,
    pub outside: u32,
    pub count: u32,
}

/// Which host ids own an image's files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ownership {
    /// Every file belongs to the server's user.
    Single,
    /// Owners are shifted by these maps. One that they lack becomes 65534, or failing that 0.
    Mapped { uids: Vec<IdRange>, gids: Vec<IdRange> },
}

fn outside(ranges: &[IdRange], id: u64) -> io::Result<u32> {
    let shift = |id: u64| {
        ranges.iter().find_map(|range| {
            let offset = u32::try_from(id).ok()?.checked_sub(range.inside).filter(|offset| *offset < range.count)?;
            range.outside.checked_add(offset)
        })
    };
    [id, NOBODY, 0].into_iter().find_map(shift).ok_or_else(|| io::Error::other("the id map lacks id 0"))
}

impl Ownership {
    /// A suffix for names in the store, which keeps files of different maps apart.
    pub(super) fn tag(&self) -> String {
        let Self::Mapped { uids, gids } = self else { return "single".into() };
        let line = |range: &IdRange| format!("{} {} {}\n", range.inside, range.outside, range.count);
        let maps = [uids, gids].map(|ranges| ranges.iter().map(line).collect::<String>()).join("\n");
        Digest::of(maps.as_bytes()).hex()[..12].into()
    }

    /// Sets the owner, mode and time of something that the caller has just made as `kind`.
    pub(super) fn stamp(
        &self,
        directory: impl AsFd,
        name: impl rustix::path::Arg + Copy,
        kind: &Kind,
        meta: Meta,
    ) -> io::Result<()> {
        if let Self::Mapped { uids, gids } = self {
            let (uid, gid) = (Uid::from_raw(outside(uids, meta.uid)?), Gid::from_raw(outside(gids, meta.gid)?));
            fs::chownat(&directory, name, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW)?;
        }
        let mode = match kind {
            Kind::Symlink(_) => None,
            // Without capabilities, the server could not delete a closed directory.
            Kind::Directory if *self == Self::Single => Some(meta.mode & 0o3777 | 0o700),
            Kind::Directory => Some(meta.mode & 0o3777),
            // Set-id bits do nothing in a sandbox, and would be a hazard on the host.
            _ => Some(meta.mode & 0o777),
        };
        if let Some(mode) = mode {
            fs::chmodat(&directory, name, Mode::from_raw_mode(mode), AtFlags::empty())?;
        }
        let time = Timespec { tv_sec: meta.modified, tv_nsec: 0 };
        let times = Timestamps { last_access: time, last_modification: time };
        Ok(fs::utimensat(&directory, name, &times, AtFlags::SYMLINK_NOFOLLOW)?)
    }

    /// Runs `work` with power over the mapped ids. For an ordinary user that is in a forked process, so
    /// `work` must open its own files, and must not log or take a lock.
    pub(super) fn act(&self, work: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        self.act_keeping(None, work)
    }

    /// Like `act`, but `work` may also use the descriptor `kept`.
    pub(super) fn act_keeping(
        &self,
        kept: Option<BorrowedFd>,
        work: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        match self {
            Self::Mapped { uids, gids } if !process::geteuid().is_root() => in_user_namespace(uids, gids, kept, work),
            _ => work(),
        }
    }

    /// The user and group that a sandbox sees as the owners of a file with these host ids.
    pub(super) fn inside(&self, uid: u32, gid: u32) -> (u64, u64) {
        let Self::Mapped { uids, gids } = self else { return (0, 0) };
        let shift = |ranges: &[IdRange], id: u32| {
            let range = ranges.iter().find(|range| id.checked_sub(range.outside).is_some_and(|at| at < range.count));
            range.map_or(NOBODY, |range| u64::from(range.inside + (id - range.outside)))
        };
        (shift(uids, uid), shift(gids, gid))
    }
}

/// Runs `work` in a forked child, since a process with threads cannot enter a user namespace.
fn in_user_namespace(
    uids: &[IdRange],
    gids: &[IdRange],
    kept: Option<BorrowedFd>,
    work: impl FnOnce() -> io::Result<()>,
) -> io::Result<()> {
    let (mut channel, mut theirs) = UnixStream::pair()?;
    let mut kept = [theirs.as_fd(), kept.unwrap_or(theirs.as_fd())].map(|descriptor| descriptor.as_raw_fd() as u32);
    kept.sort_unstable();
    // SAFETY: the child makes system calls and allocates, which glibc and musl allow after a fork. It
    // takes no other lock, and leaves by `_exit`.
    let pid = unsafe { libc::fork() };
    if pid == 0 {
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let entered = isolate(kept);
            theirs.write_all(&[u8::from(entered.is_ok())])?;
            entered?;
            theirs.read_exact(&mut [0])?;
            work()
        }));
        if let Ok(Err(error)) = &outcome {
            let _ = write!(theirs, "{error}");
        }
        // SAFETY: ends the child without running the parent's destructors.
        unsafe { libc::_exit(i32::from(!matches!(outcome, Ok(Ok(()))))) }
    }
    let child = Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error)?;
    drop(theirs);
    let mut talk_to_child = || -> io::Result<String> {
        let (mut entered, mut message) = ([0], String::new());
        channel.read_exact(&mut entered)?;
        if entered == [1] {
            map("newuidmap", pid, process::geteuid().as_raw(), uids)?;
            map("newgidmap", pid, process::getegid().as_raw(), gids)?;
            channel.write_all(&[1])?;
        }
        channel.read_to_string(&mut message)?;
        Ok(message)
    };
    let message = talk_to_child();
    if message.is_err() {
        let _ = process::kill_process(child, Signal::KILL);
    }
    let status = rustix::io::retry_on_intr(|| process::waitpid(Some(child), WaitOptions::empty()))?;
    match (message?, status.and_then(|(_, status)| status.exit_status())) {
        (_, Some(0)) => Ok(()),
        (message, _) => Err(io::Error::other(format!("cannot act for the subordinate ids: {message}"))),
    }
}

/// Closes all descriptors but the two given, blocks the server's signal handlers, and enters a new user namespace.
fn isolate([low, high]: [u32; 2]) -> io::Result<()> {
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    // SAFETY: the signal set is filled before it is read, and the child never again uses or drops the
    // descriptors that are closed here.
    let entered = unsafe {
        let mut all = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::sigprocmask(libc::SIG_BLOCK, &all, std::ptr::null_mut());
        libc::syscall(libc::SYS_close_range, 3, low.saturating_sub(1), 0);
        libc::syscall(libc::SYS_close_range, low + 1, high.saturating_sub(1), 0);
        libc::syscall(libc::SYS_close_range, high + 1, u32::MAX, 0);
        libc::unshare(libc::CLONE_NEWUSER)
    };
    if entered == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Maps each host id to itself, so that the child uses the same numbers as root would.
fn map(tool: &str, pid: i32, own: u32, ranges: &[IdRange]) -> io::Result<()> {
    let others = ranges.iter().map(|range| (range.outside, range.count)).filter(|(first, _)| *first != own);
    let numbers = others.chain([(own, 1)]).flat_map(|(first, count)| [first, first, count]);
    let output = Command::new(tool).arg(pid.to_string()).args(numbers.map(|number| number.to_string())).output();
    let output = output.map_err(|error| io::Error::other(format!("cannot run {tool} (package uidmap): {error}")))?;
    if !output.status.success() {
        return Err(io::Error::other(format!("{tool} failed: {}", String::from_utf8_lossy(&output.stderr).trim())));
    }
    Ok(())
}
