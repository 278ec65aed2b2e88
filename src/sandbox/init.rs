//! A sandbox's first process, from the fork until it is the agent.

use std::{
    fs::{self, File},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::net::UnixListener,
    },
    path::Path,
};

use rustix::{
    fs::{Mode, OFlags, openat},
    net::{AddressFamily, SocketFlags, SocketType, socket_with},
    process::{self, Resource, Signal},
    stdio,
    thread::UnshareFlags,
};

use super::{
    Cgroup, Context, Reply, Result, Spec, channel, mounts,
    network::Tether,
    shared::{Shared, lower_limit},
    sys,
};
use crate::agent;

/// Whether a sandbox ends with the process that forked it.
#[derive(Clone, Copy, PartialEq)]
pub enum Lifetime {
    Independent,
    Launcher,
}

pub fn run(shared: &Shared, spec: &Spec, lifetime: Lifetime, reply: OwnedFd, tether: Option<Tether>) -> ! {
    match confine(shared, spec, lifetime, tether.as_ref()) {
        // With nobody to hear of it, nobody would ever use or remove this sandbox.
        Ok((listener, options, upper))
            if channel::send(&reply, &Reply::Ready, upper.as_ref().map(AsFd::as_fd)).is_ok() =>
        {
            drop((reply, upper));
            let _kept_for_life = tether.map(Tether::into_lifeline);
            agent::serve_listener(listener, options)
        }
        Ok(_) => {}
        Err(problem) => drop(channel::send(&reply, &Reply::Failed(problem), None)),
    }
    std::process::exit(1)
}

fn confine(
    shared: &Shared,
    spec: &Spec,
    lifetime: Lifetime,
    tether: Option<&Tether>,
) -> Result<(OwnedFd, agent::Options, Option<OwnedFd>)> {
    leave_launcher(&spec.cgroup)?;
    let others = UnshareFlags::NEWNS
        | UnshareFlags::NEWNET
        | UnshareFlags::NEWIPC
        | UnshareFlags::NEWUTS
        | UnshareFlags::NEWCGROUP;
    sys::unshare(others).cannot("make namespaces")?;
    let proc = mounts::new_proc()?;
    let user_namespace = shared.owners.namespace(proc.as_fd())?;
    // Opened now, it stays writable beneath the read-only mount that will cover it.
    let sysctl = openat(&proc, "sys", OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).cannot("open /proc/sys")?;
    let sysctl = Sysctl(sysctl.as_fd());

    rustix::system::sethostname(mounts::HOSTNAME.as_bytes()).cannot("set the host name")?;
    let socket = socket_with(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None);
    sys::bring_up_loopback(socket.cannot("make a socket")?.as_fd()).cannot("bring up the loopback interface")?;
    sysctl.set("net/ipv4/ip_unprivileged_port_start", 0);
    sysctl.set("kernel/shmall", spec.shared_memory_bytes / rustix::param::page_size() as u64);
    sysctl.set("kernel/msgmni", 32);
    sysctl.set("kernel/sem", "250 8000 500 128");
    if let Some((tether, network)) = tether.zip(spec.network.as_ref()) {
        tether.connect(network, proc.as_fd(), &sysctl, shared.owners)?;
    }

    let listener = listen(&spec.socket).cannot(format_args!("listen at {}", spec.socket.display()))?;
    let oom_counter = spec.oom_counter.as_ref().map(File::open).transpose().cannot("open the OOM counter")?;
    let upper = mounts::enter(shared, spec, proc.as_fd())?;

    user_namespace.enter()?;
    sysctl.set("user/max_user_namespaces", 0);
    sysctl.set("user/max_inotify_instances", 8);
    sysctl.set("user/max_inotify_watches", 4096);
    // In the new namespace these count this sandbox alone.
    lower_limit(Resource::Sigpending, 1024, 1024)?;
    if let Some(limit) = spec.process_limit {
        lower_limit(Resource::Nproc, limit.into(), limit.into())?;
    }
    shared.owners.drop_privileges().cannot("drop privileges")?;
    if lifetime == Lifetime::Launcher {
        process::set_parent_process_death_signal(Some(Signal::KILL)).cannot("follow the launcher")?;
    }
    sys::install_filter(&shared.filter).cannot("install the seccomp filter")?;

    let options = agent::Options {
        env: spec.env.iter().map(|(name, value)| (name.into(), value.into())).collect(),
        working_dir: spec.working_dir.clone(),
        orphan_timeout: spec.orphan_timeout,
        oom_counter: oom_counter.map(OwnedFd::from),
        single_uid: shared.owners.single,
    };
    Ok((listener.into(), options, upper))
}

/// The first step of a process that the launcher forked for a sandbox.
pub fn leave_launcher(cgroup: &Cgroup) -> Result<()> {
    sys::disown_children(false);
    process::setsid().cannot("start a session")?;
    let null = File::options().read(true).write(true).open("/dev/null").cannot("open /dev/null")?;
    let replaced = stdio::dup2_stdin(&null).and(stdio::dup2_stdout(&null)).and(stdio::dup2_stderr(&null));
    replaced.cannot("replace the standard streams")?;
    if let Cgroup::V1(directories) = cgroup {
        for directory in directories {
            // A thread that moves itself takes no machine-wide lock, unlike a write to cgroup.procs.
            fs::write(directory.join("tasks"), "0").cannot(format_args!("join {}", directory.display()))?;
        }
    }
    Ok(())
}

/// Enters the directory of `socket` and returns the rest, since an address holds only 107 bytes.
pub fn approach(socket: &Path) -> std::io::Result<&Path> {
    let (directory, name) = socket.parent().zip(socket.file_name()).ok_or(std::io::ErrorKind::InvalidFilename)?;
    process::chdir(directory)?;
    Ok(Path::new(name))
}

fn listen(socket: &Path) -> std::io::Result<UnixListener> {
    UnixListener::bind(approach(socket)?)
}

/// Settings of the caller's namespaces.
pub struct Sysctl<'a>(BorrowedFd<'a>);

impl Sysctl<'_> {
    /// Confinement rests on none of these, and older kernels keep some for the machine's root.
    pub fn set(&self, name: &str, value: impl ToString) {
        if let Ok(file) = openat(self.0, name, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty()) {
            let _ = rustix::io::write(file, value.to_string().as_bytes());
        }
    }
}
