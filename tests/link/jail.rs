//! A container for the real agent: private PID, mount, IPC and network namespaces around a root in
//! memory. Nothing in it can signal, or write to, anything else on this machine.
#![allow(unsafe_code)]

use std::{
    fs, io,
    os::unix::{fs::symlink, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::{AtomicU32, Ordering},
};

use rustix::{
    fs::{Mode, StatVfsMountFlags as Inherited},
    mount::{self, MountFlags, MountPropagationFlags},
    process::{self, Resource, Rlimit, Signal, WaitOptions},
    thread::{self, CapabilitySet, CapabilitySets},
};

/// What a container engine leaves the agent.
const CAPABILITIES: [CapabilitySet; 6] = [
    CapabilitySet::CHOWN,
    CapabilitySet::DAC_OVERRIDE,
    CapabilitySet::FOWNER,
    CapabilitySet::KILL,
    CapabilitySet::SETGID,
    CapabilitySet::SETUID,
];
pub const PROCESS_LIMIT: u64 = 64;
pub const DISK_MB: usize = 48;

/// Root can give the learner an account of its own. An ordinary user has only one id to map.
pub fn two_users() -> bool {
    process::geteuid().is_root()
}

/// Makes `command` PID 1 of a new jail, which ends when the spawned process is killed. `customize`
/// runs in the finished root.
pub fn confine(command: &mut Command, customize: fn() -> io::Result<()>) {
    static JAILS: AtomicU32 = AtomicU32::new(0);
    // The limit on processes counts by uid, so each jail's learner has another.
    let unique = 1_000_000 + std::process::id() % 100_000 * 1000 + JAILS.fetch_add(1, Ordering::Relaxed);
    let (uid, gid, two_users) = (process::geteuid().as_raw(), process::getegid().as_raw(), two_users());
    let enter = move || {
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        let spaces = libc::CLONE_NEWNS | libc::CLONE_NEWPID | libc::CLONE_NEWIPC | libc::CLONE_NEWNET;
        // SAFETY: shares no descriptor table, since this process has one thread.
        if unsafe { libc::unshare(spaces | if two_users { 0 } else { libc::CLONE_NEWUSER }) } != 0 {
            return Err(io::Error::last_os_error());
        }
        if !two_users {
            fs::write("/proc/self/setgroups", "deny")?;
            fs::write("/proc/self/uid_map", format!("1000 {uid} 1"))?;
            fs::write("/proc/self/gid_map", format!("1000 {gid} 1"))?;
        }
        continue_in_child()?;
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        process::setsid()?;
        build_root(if two_users { unique } else { 1000 })?;
        customize()?;
        process::setrlimit(Resource::Nproc, Rlimit { current: Some(PROCESS_LIMIT), maximum: Some(PROCESS_LIMIT) })?;
        limit_capabilities()
    };
    // SAFETY: beyond system calls it only allocates, which glibc allows after a fork.
    unsafe { command.pre_exec(enter) };
}

/// Gives the jail's network namespace its loopback interface.
pub fn bring_up_loopback() -> io::Result<()> {
    let socket = std::os::unix::net::UnixDatagram::unbound()?;
    let flags = libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as i16 };
    let mut request = libc::ifreq { ifr_name: [0; 16], ifr_ifru: flags };
    request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
    // SAFETY: this request reads the name and the flags of an `ifreq`.
    let result =
        unsafe { libc::ioctl(std::os::fd::AsRawFd::as_raw_fd(&socket), libc::SIOCSIFFLAGS, &raw const request) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Only a child enters a new PID namespace. The parent stays outside, holding no descriptor.
fn continue_in_child() -> io::Result<()> {
    // SAFETY: this process has one thread, and the parent never returns to the descriptors' owners.
    unsafe {
        match libc::fork() {
            ..0 => Err(io::Error::last_os_error()),
            0 => Ok(()),
            _ => {
                libc::syscall(libc::SYS_close_range, 0, u32::MAX, 0);
                let _ = process::wait(WaitOptions::empty());
                libc::_exit(0)
            }
        }
    }
}

fn build_root(learner: u32) -> io::Result<()> {
    process::umask(Mode::empty());
    mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    let options = std::ffi::CString::new(format!("size={DISK_MB}m,mode=755"))?;
    mount::mount("tmpfs", "/tmp", "tmpfs", MountFlags::empty(), &*options)?;
    process::chdir("/tmp")?;
    for directory in ["etc", "proc", "dev", "dev/pts", "var", "root", "home"] {
        rustix::fs::mkdir(directory, Mode::from_raw_mode(0o755))?;
    }
    for directory in ["tmp", "var/tmp", "dev/shm"] {
        rustix::fs::mkdir(directory, Mode::from_raw_mode(0o1777))?;
    }
    process::umask(Mode::from_raw_mode(0o022));
    for name in ["usr", "bin", "sbin", "lib", "lib64", "etc/alternatives"] {
        let host = Path::new("/").join(name);
        if let Ok(target) = fs::read_link(&host) {
            symlink(target, name)?;
        } else if host.exists() {
            fs::create_dir(name)?;
            bind_read_only(&host, name)?;
        }
    }
    for name in ["dev/null", "dev/zero", "dev/urandom", "dev/tty"] {
        fs::write(name, "")?;
        mount::mount_bind(PathBuf::from("/").join(name), name)?;
    }
    mount::mount("devpts", "dev/pts", "devpts", MountFlags::empty(), c"newinstance,ptmxmode=666")?;
    mount::mount("proc", "proc", "proc", MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC, None)?;
    symlink("pts/ptmx", "dev/ptmx")?;
    for (name, target) in [("fd", ""), ("stdin", "/0"), ("stdout", "/1"), ("stderr", "/2")] {
        symlink(format!("/proc/self/fd{target}"), format!("dev/{name}"))?;
    }
    fs::write("etc/passwd", format!("root:x:0:0::/root:/bin/sh\nuser:x:{learner}:{learner}::/home/user:/bin/sh\n"))?;
    fs::write("etc/group", format!("root:x:0:\nuser:x:{learner}:\npupils:x:4242:other,user\n"))?;
    process::chroot(".")?;
    Ok(process::chdir("/")?)
}

fn bind_read_only(source: &Path, target: &str) -> io::Result<()> {
    mount::mount_bind_recursive(source, target)?;
    // A user namespace may not clear these.
    let inherited = rustix::fs::statvfs(target)?.f_flag & (Inherited::NOSUID | Inherited::NODEV | Inherited::NOEXEC);
    let flags = MountFlags::from_bits_retain(inherited.bits() as u32) | MountFlags::BIND | MountFlags::RDONLY;
    Ok(mount::mount_remount(target, flags, "")?)
}

fn limit_capabilities() -> io::Result<()> {
    let kept = CapabilitySet::from_iter(CAPABILITIES);
    for capability in (0..64).map(|bit| CapabilitySet::from_bits_retain(1 << bit)).filter(|&one| !kept.contains(one)) {
        // The kernel does not know the last ones.
        let _ = thread::remove_capability_from_bounding_set(capability);
    }
    thread::set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable: kept })?;
    // So that they survive the exec of a user other than root.
    Ok(CAPABILITIES
        .into_iter()
        .try_for_each(|capability| thread::configure_capability_in_ambient_set(capability, true))?)
}
