//! The system calls for which `rustix` has no safe form. The agent has one thread.
#![allow(unsafe_code)]

use std::{
    collections::VecDeque,
    ffi::{CStr, CString, c_char, c_int, c_void},
    io, mem,
    os::fd::{FromRawFd, OwnedFd},
    ptr,
    time::Duration,
};

use serde::{Deserialize, Serialize};

/// A process id. Unlike `rustix`'s, it can hold what a failed call returns.
pub type Pid = i32;

fn checked(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Runs `child` in a new process, which then exits without running a destructor of its parent's.
pub fn fork(child: impl FnOnce()) -> io::Result<Pid> {
    // SAFETY: with one thread, no lock is held and the child may do anything.
    let pid = checked(unsafe { libc::fork() })?;
    if pid == 0 {
        child();
        // SAFETY: ends the process.
        unsafe { libc::_exit(0) }
    }
    Ok(pid)
}

/// In the child of `fork`: makes `keep` the descriptors 0, 1, … and closes all others. The child must
/// not use or drop any descriptor that it inherited afterwards.
pub fn keep_only<const N: usize>(keep: [&OwnedFd; N]) -> io::Result<[OwnedFd; N]> {
    use std::os::fd::AsRawFd;
    let mut moved = [0; N];
    for (moved, fd) in moved.iter_mut().zip(keep) {
        *moved = fd.as_raw_fd();
        if *moved < N as c_int {
            // SAFETY: duplicates an open descriptor, out of the way of the targets.
            *moved = checked(unsafe { libc::fcntl(*moved, libc::F_DUPFD, N as c_int) })?;
        }
    }
    for (target, fd) in moved.into_iter().enumerate() {
        // SAFETY: the owner of what this replaces is in a stack frame that the child never returns to.
        checked(unsafe { libc::dup2(fd, target as c_int) })?;
    }
    // SAFETY: as above.
    if unsafe { libc::syscall(libc::SYS_close_range, N, u32::MAX, 0) } < 0 {
        let names = std::fs::read_dir("/proc/self/fd")?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
        let open: Vec<c_int> = names.filter_map(|name| name.parse().ok()).collect();
        for fd in open.into_iter().filter(|&fd| fd >= N as c_int) {
            // SAFETY: as above.
            unsafe { libc::close(fd) };
        }
    }
    // SAFETY: each of these was made by `dup2` just now.
    Ok(std::array::from_fn(|fd| unsafe { OwnedFd::from_raw_fd(fd as c_int) }))
}

/// Starts a program without copying this process, as `vfork` does. `prepare` runs in the child on
/// the parent's memory, while the parent waits. The program starts with no signal blocked.
pub fn spawn(program: &CStr, args: &[&CStr], env: &[CString], prepare: &dyn Fn() -> io::Result<()>) -> io::Result<Pid> {
    struct Launch<'a> {
        program: &'a CStr,
        args: Vec<*const c_char>,
        env: Vec<*const c_char>,
        prepare: &'a dyn Fn() -> io::Result<()>,
        error: c_int,
    }
    extern "C" fn child(launch: *mut c_void) -> c_int {
        // SAFETY: `spawn` passes its `Launch`, and is suspended until this process execs or exits.
        let launch = unsafe { &mut *launch.cast::<Launch>() };
        let error = (launch.prepare)().err().unwrap_or_else(|| {
            // SAFETY: both lists point to live strings and end in null.
            unsafe {
                libc::sigprocmask(libc::SIG_SETMASK, &signal_set(&[]), ptr::null_mut());
                libc::execve(launch.program.as_ptr(), launch.args.as_ptr(), launch.env.as_ptr());
            }
            io::Error::last_os_error()
        });
        launch.error = error.raw_os_error().unwrap_or(libc::EINVAL);
        127
    }
    let args = args.iter().map(|arg| arg.as_ptr()).chain([ptr::null()]).collect();
    let env = env.iter().map(|variable| variable.as_ptr()).chain([ptr::null()]).collect();
    let mut launch = Launch { program, args, env, prepare, error: 0 };
    let mut stack = Vec::<u128>::with_capacity(4096);
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: the child has an aligned stack of its own, and no signal has a handler that could run on it.
    let pid = checked(unsafe { libc::clone(child, top.cast(), flags, (&raw mut launch).cast()) })?;
    if launch.error == 0 { Ok(pid) } else { Err(io::Error::from_raw_os_error(launch.error)) }
}

/// Whether the kernel has `count` process ids for this runner at once. Each probe exits as it starts, and
/// holds its id until it is reaped.
pub fn can_start_processes(count: u32) -> bool {
    extern "C" fn exit_at_once(_: *mut c_void) -> c_int {
        0
    }
    let mut stack = Vec::<u128>::with_capacity(1024);
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_FILES | libc::CLONE_FS | libc::SIGCHLD;
    let mut probes = Vec::new();
    let started = (0..count).try_for_each(|_| {
        // SAFETY: the child only returns, on an aligned stack of its own, while this process is suspended.
        probes.push(checked(unsafe { libc::clone(exit_at_once, top.cast(), flags, ptr::null_mut()) })?);
        io::Result::Ok(())
    });
    for probe in probes {
        // SAFETY: the status may be null.
        unsafe { libc::waitpid(probe, ptr::null_mut(), 0) };
    }
    !started.is_err_and(|error| error.raw_os_error() == Some(libc::EAGAIN))
}

/// Signals one process, which may have gone. Does nothing for a pid that would mean many processes.
pub fn kill(pid: Pid, signal: c_int) {
    if pid > 0 {
        // SAFETY: takes no pointer.
        unsafe { libc::kill(pid, signal) };
    }
}

pub fn kill_group(group: Pid, signal: c_int) {
    if group > 1 {
        // SAFETY: takes no pointer.
        unsafe { libc::kill(-group, signal) };
    }
}

/// The process's group. It is not positive if the process has gone, or its group lies outside this namespace.
pub fn group_of(pid: Pid) -> Pid {
    // SAFETY: takes no pointer.
    unsafe { libc::getpgid(pid) }
}

fn signal_set(signals: &[c_int]) -> libc::sigset_t {
    // SAFETY: all zeroes is the empty set.
    let mut set = unsafe { mem::zeroed() };
    for &signal in signals {
        // SAFETY: `set` is valid.
        unsafe { libc::sigaddset(&mut set, signal) };
    }
    set
}

/// Blocks every signal, and forgets which were ignored, since executions would inherit that.
/// The descriptor becomes readable when one of `wanted` is pending.
pub fn take_over_signals(wanted: &[c_int]) -> io::Result<OwnedFd> {
    let all: Vec<_> = (1..=libc::SIGRTMAX()).collect();
    // SAFETY: the sets are valid, and no code here relies on a handler.
    unsafe {
        libc::sigprocmask(libc::SIG_SETMASK, &signal_set(&all), ptr::null_mut());
        for signal in all {
            libc::signal(signal, libc::SIG_DFL);
        }
        let fd = checked(libc::signalfd(-1, &signal_set(wanted), libc::SFD_CLOEXEC | libc::SFD_NONBLOCK))?;
        Ok(OwnedFd::from_raw_fd(fd))
    }
}

/// Queues a number for `await_child_or_value` in another process.
pub fn queue_value(pid: Pid, value: c_int) {
    // SAFETY: the value is never used as a pointer.
    unsafe { libc::sigqueue(pid, libc::SIGRTMIN(), libc::sigval { sival_ptr: value as usize as *mut c_void }) };
}

/// Waits for `SIGCHLD`, a value from `queue_value` or the timeout, and returns the value.
pub fn await_child_or_value(timeout: Option<Duration>) -> Option<c_int> {
    let set = signal_set(&[libc::SIGCHLD, libc::SIGRTMIN()]);
    let timeout = timeout.map(|time| libc::timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos() as _ });
    // SAFETY: all zeroes is a valid `siginfo_t`, and its value is read only for a queued signal.
    unsafe {
        let mut info: libc::siginfo_t = mem::zeroed();
        let signal = libc::sigtimedwait(&set, &mut info, timeout.as_ref().map_or(ptr::null(), ptr::from_ref));
        (signal == libc::SIGRTMIN() && info.si_code == libc::SI_QUEUE).then(|| info.si_value().sival_ptr as c_int)
    }
}

/// What the descendants that a process has reaped used.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct ReapedUsage {
    pub cpu_time: Duration,
    /// The largest peak of resident memory among them.
    pub peak_kb: u64,
    pub page_faults: u64,
}

pub fn usage_of_reaped() -> ReapedUsage {
    // SAFETY: all zeroes is a valid `rusage`, which the call fills.
    let usage = unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    let time = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    ReapedUsage {
        cpu_time: time(usage.ru_utime) + time(usage.ru_stime),
        peak_kb: usage.ru_maxrss as u64,
        page_faults: usage.ru_minflt as u64,
    }
}

/// What a shell prints for this signal.
pub fn describe_signal(signal: c_int) -> String {
    // SAFETY: the text is valid until the next call, and is copied at once.
    unsafe { CStr::from_ptr(libc::strsignal(signal)) }.to_string_lossy().into_owned()
}

/// Removes a System V object. `kind` is its table's name in `/proc/sysvipc`.
pub fn remove_ipc(kind: &str, id: c_int) -> io::Result<()> {
    // SAFETY: `IPC_RMID` uses no buffer.
    let result = unsafe {
        match kind {
            "shm" => libc::shmctl(id, libc::IPC_RMID, ptr::null_mut()),
            "msg" => libc::msgctl(id, libc::IPC_RMID, ptr::null_mut()),
            _ => libc::semctl(id, 0, libc::IPC_RMID),
        }
    };
    checked(result).map(drop)
}

/// Appends what one read of at most `most` bytes gives, with no copy and no zeroing.
pub fn read_onto(fd: &OwnedFd, buffer: &mut Vec<u8>, most: usize) -> rustix::io::Result<usize> {
    buffer.reserve(most);
    let length = rustix::io::read(fd, &mut buffer.spare_capacity_mut()[..most])?.0.len();
    // SAFETY: the read has filled that much of the spare capacity.
    unsafe { buffer.set_len(buffer.len() + length) };
    Ok(length)
}

/// Fills the spare capacity of `buffer` from a socket, with no zeroing, and adds the descriptors that came along.
pub fn receive_onto(
    socket: &OwnedFd,
    buffer: &mut Vec<u8>,
    descriptors: &mut VecDeque<OwnedFd>,
) -> rustix::io::Result<usize> {
    use std::os::fd::AsRawFd;
    let spare = buffer.spare_capacity_mut();
    let mut vector = libc::iovec { iov_base: spare.as_mut_ptr().cast(), iov_len: spare.len() };
    // Room for a header and the descriptors, with the header's alignment.
    let mut control = [0_u64; 2 + crate::wire::MAX_DESCRIPTORS / 2];
    // SAFETY: the message points to live buffers of the stated lengths. The kernel fills as many bytes as it returns,
    // and as many new descriptors as its header says.
    unsafe {
        let mut message: libc::msghdr = mem::zeroed();
        (message.msg_iov, message.msg_iovlen) = (&raw mut vector, 1);
        (message.msg_control, message.msg_controllen) = (control.as_mut_ptr().cast(), size_of_val(&control) as _);
        let received = libc::recvmsg(socket.as_raw_fd(), &mut message, libc::MSG_CMSG_CLOEXEC);
        let last_error = |_| rustix::io::Errno::from_raw_os_error(*libc::__errno_location());
        let length = usize::try_from(received).map_err(last_error)?;
        buffer.set_len(buffer.len() + length);
        if let Some(header) = libc::CMSG_FIRSTHDR(&message).as_ref()
            && (header.cmsg_level, header.cmsg_type) == (libc::SOL_SOCKET, libc::SCM_RIGHTS)
        {
            let first = libc::CMSG_DATA(libc::CMSG_FIRSTHDR(&message)).cast::<c_int>();
            let count = (header.cmsg_len - libc::CMSG_LEN(0) as usize) / size_of::<c_int>();
            descriptors.extend((0..count).map(|index| OwnedFd::from_raw_fd(*first.add(index))));
        }
        Ok(length)
    }
}

/// Runs `wait` so that, when it wakes, whatever runs on its core finishes its turn first. A kernel may refuse.
pub fn without_preempting<T>(wait: impl FnOnce() -> T) -> T {
    // SAFETY: the call only reads the parameters, which outlive it.
    let set = |policy| unsafe { libc::sched_setscheduler(0, policy, &libc::sched_param { sched_priority: 0 }) };
    set(libc::SCHED_BATCH);
    let outcome = wait();
    set(libc::SCHED_OTHER);
    outcome
}
