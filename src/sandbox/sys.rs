//! The system calls that have no safe wrapper. All of them count on the process having one thread.
#![allow(unsafe_code)]

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
};

use rustix::{
    io::retry_on_intr,
    process::{self, Pid, Signal, WaitOptions},
    thread::UnshareFlags,
};

fn checked(result: libc::c_long) -> io::Result<libc::c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// A forked process.
pub struct Child {
    pub pid: Pid,
    pub pidfd: OwnedFd,
}

/// Forks into new namespaces and a cgroup of version 2. The child gets `None`.
///
/// Starting in a cgroup avoids the lock that moving into one takes, which waits for every CPU.
pub fn fork(namespaces: UnshareFlags, cgroup: Option<BorrowedFd>) -> io::Result<Option<Child>> {
    const CLONE_INTO_CGROUP: u64 = 1 << 33;
    let mut pidfd: libc::c_int = -1;
    let arguments = libc::clone_args {
        flags: u64::from(namespaces.bits()) | libc::CLONE_PIDFD as u64 | cgroup.map_or(0, |_| CLONE_INTO_CGROUP),
        pidfd: &raw mut pidfd as u64,
        child_tid: 0,
        parent_tid: 0,
        exit_signal: libc::SIGCHLD as u64,
        stack: 0,
        stack_size: 0,
        tls: 0,
        set_tid: 0,
        set_tid_size: 0,
        cgroup: cgroup.map_or(0, |directory| directory.as_raw_fd() as u64),
    };
    // SAFETY: the child gets a copy of the memory, in which no other thread can have held a lock.
    let pid = checked(unsafe { libc::syscall(libc::SYS_clone3, &raw const arguments, size_of_val(&arguments)) })?;
    // SAFETY: in the parent, the kernel has stored a new descriptor that nothing else owns.
    Ok(Pid::from_raw(pid as i32).map(|pid| Child { pid, pidfd: unsafe { OwnedFd::from_raw_fd(pidfd) } }))
}

/// A child that only waits in a new user namespace, until it is dropped or its parent ends.
///
/// It shares its parent's memory and descriptors, since copying and freeing them is most of a fork's cost.
pub struct Holder {
    child: Child,
    _stack: Vec<u128>,
}

impl Holder {
    pub fn start() -> io::Result<Self> {
        // It runs beside its parent, so it makes raw calls only: no allocation, and no write to `errno`.
        extern "C" fn wait(parent: *mut libc::c_void) -> libc::c_int {
            let _ = process::set_parent_process_death_signal(Some(Signal::KILL));
            while process::getppid().is_some_and(|pid| pid.as_raw_pid() as usize == parent.addr()) {
                rustix::event::pause();
            }
            0
        }
        let mut stack = Vec::<u128>::with_capacity(1024);
        let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
        let flags = libc::CLONE_NEWUSER | libc::CLONE_VM | libc::CLONE_FILES | libc::CLONE_PIDFD | libc::SIGCHLD;
        let parent = std::ptr::without_provenance_mut(process::getpid().as_raw_pid() as usize);
        let mut pidfd: libc::c_int = -1;
        // SAFETY: the child touches nothing but its aligned stack, which is freed only after it has ended.
        let pid = checked(unsafe { libc::clone(wait, top.cast(), flags, parent, &raw mut pidfd) }.into())?;
        // SAFETY: the kernel has given a positive id, and stored a new descriptor that nothing else owns.
        let child = unsafe { Child { pid: Pid::from_raw_unchecked(pid as i32), pidfd: OwnedFd::from_raw_fd(pidfd) } };
        Ok(Self { child, _stack: stack })
    }

    pub fn pid(&self) -> Pid {
        self.child.pid
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        if process::pidfd_send_signal(&self.child.pidfd, Signal::KILL).is_ok() {
            let _ = retry_on_intr(|| process::waitpid(Some(self.child.pid), WaitOptions::empty()));
        }
    }
}

pub fn unshare(namespaces: UnshareFlags) -> io::Result<()> {
    // SAFETY: the danger is to other threads that share the descriptor table, and there are none.
    Ok(unsafe { rustix::thread::unshare_unsafe(namespaces) }?)
}

/// Makes a detached tree of mounts read-only and private, and disarms set-id programs in it.
pub fn make_read_only(tree: BorrowedFd) -> io::Result<()> {
    let attributes: [u64; 4] = [libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NOSUID, 0, libc::MS_PRIVATE, 0];
    let flags = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
    let (tree, size) = (tree.as_raw_fd(), size_of_val(&attributes));
    // SAFETY: the array has the layout of `struct mount_attr`, and the kernel only reads it.
    checked(unsafe { libc::syscall(libc::SYS_mount_setattr, tree, c"".as_ptr(), flags, attributes.as_ptr(), size) })?;
    Ok(())
}

pub fn install_filter(program: &[libc::sock_filter]) -> io::Result<()> {
    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut() };
    // SAFETY: the kernel copies the instructions, which outlive the call.
    checked(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &raw const program) })?;
    Ok(())
}

pub fn bring_up_loopback(socket: BorrowedFd) -> io::Result<()> {
    let mut request =
        libc::ifreq { ifr_name: [0; 16], ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as i16 } };
    request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
    // SAFETY: this request reads the name and the flags of an `ifreq`.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS, &raw const request) }.into())?;
    Ok(())
}

/// Closes what the parent left open above standard error. Call it before anything is opened.
pub fn close_inherited() -> io::Result<()> {
    // SAFETY: nothing in this process owns such a descriptor yet.
    checked(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) }).map(drop)
}

/// Resets signals that a parent such as `nohup` ignored or blocked, since programs would inherit that.
pub fn reset_signals() {
    for signal in (1..=libc::SIGRTMAX()).filter(|signal| *signal != libc::SIGPIPE) {
        // The C library's own call refuses the two signals that it keeps for itself.
        // SAFETY: zeros are the kernel's `sigaction` for the default action, which runs none of our code.
        unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, [0u64; 4].as_ptr(), 0usize, size_of::<u64>()) };
    }
    // SAFETY: a zeroed set is an empty one.
    unsafe { libc::sigprocmask(libc::SIG_SETMASK, &std::mem::zeroed(), std::ptr::null_mut()) };
}

/// Sets whether the kernel reaps children that end, without a wait.
pub fn auto_reap_children(enabled: bool) {
    // SAFETY: neither action runs any of our code.
    unsafe { libc::signal(libc::SIGCHLD, if enabled { libc::SIG_IGN } else { libc::SIG_DFL }) };
}
