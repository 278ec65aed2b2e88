//! A sandbox's first process, from the fork until it is the agent.

use std::{
    fs::File,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixListener,
    },
    path::Path,
};

use rustix::{
    fs::{Mode, OFlags, openat},
    net::{AddressFamily, SocketFlags, SocketType, socket_with},
    process::{self, Resource, Signal},
    thread::UnshareFlags,
};

use super::{
    Context, Reply, Result, Spec, cgroup, channel,
    detach::{enter_socket_directory, leave_launcher},
    mounts,
    network::NetworkHelper,
    shared::{Shared, lower_limit},
    sys,
    sysctl::Sysctl,
};
use crate::agent;

/// Whether a sandbox ends with the process that forked it.
#[derive(Clone, Copy, PartialEq)]
pub enum Lifetime {
    Independent,
    Launcher,
}

/// Builds the sandbox, answers on `reply`, and becomes the agent.
pub fn run(shared: &Shared, spec: &Spec, lifetime: Lifetime, reply: OwnedFd, helper: Option<NetworkHelper>) -> ! {
    match confine(shared, spec, lifetime, helper.as_ref()) {
        // If the reply cannot be sent, the sandbox ends, since nobody would ever use or remove it.
        Ok((listener, options, upper))
            if channel::send(&reply, &Reply::Ready, upper.as_ref().map(AsFd::as_fd)).is_ok() =>
        {
            drop((reply, upper));
            let _keeps_helper_alive = helper.map(NetworkHelper::into_channel);
            agent::serve_listener(listener, options)
        }
        Ok(_) => {}
        Err(problem) => drop(channel::send(&reply, &Reply::Failed(problem), None)),
    }
    std::process::exit(1)
}

/// Returns the agent's socket and options, and the upper directory if the spec asks for it.
fn confine(
    shared: &Shared,
    spec: &Spec,
    lifetime: Lifetime,
    helper: Option<&NetworkHelper>,
) -> Result<(OwnedFd, agent::Options, Option<OwnedFd>)> {
    leave_launcher(&spec.cgroup)?;
    let memory_files = cgroup::open_memory_files(&spec.cgroup);
    let others = UnshareFlags::NEWNS
        | UnshareFlags::NEWNET
        | UnshareFlags::NEWIPC
        | UnshareFlags::NEWUTS
        | UnshareFlags::NEWCGROUP;
    sys::unshare(others).cannot("make namespaces")?;
    let proc = mounts::new_proc()?;
    let message_queues = mounts::new_message_queues();
    let user_namespace = shared.owners.namespace(proc.as_fd())?;
    // Open /proc/sys now, so that it stays writable beneath the read-only mount that will cover it.
    let sysctl = openat(&proc, "sys", OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).cannot("open /proc/sys")?;
    let sysctl = Sysctl(sysctl.as_fd());

    rustix::system::sethostname(mounts::HOSTNAME.as_bytes()).cannot("set the host name")?;
    let socket = socket_with(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None);
    sys::bring_up_loopback(socket.cannot("make a socket")?.as_fd()).cannot("bring up the loopback interface")?;
    sysctl.set("net/ipv4/ip_unprivileged_port_start", 0);
    // Without TIME_WAIT, a port is free for the next program as soon as the last has closed it.
    sysctl.set("net/ipv4/tcp_max_tw_buckets", 0);
    sysctl.set("kernel/shmall", spec.shared_memory_bytes / rustix::param::page_size() as u64);
    sysctl.set("kernel/msgmni", 32);
    sysctl.set("kernel/sem", "250 8000 500 128");
    if let Some((helper, network)) = helper.zip(spec.network.as_ref()) {
        helper.connect(network, proc.as_fd(), &sysctl, shared.owners)?;
    }

    let listener = listen(&spec.socket).cannot(format_args!("listen at {}", spec.socket.display()))?;
    let oom_counter = spec.oom_counter.as_ref().map(File::open).transpose().cannot("open the OOM counter")?;
    let upper = mounts::enter(shared, spec, proc.as_fd())?;

    user_namespace.enter()?;
    sysctl.set("user/max_user_namespaces", 0);
    sysctl.set("user/max_inotify_instances", 8);
    sysctl.set("user/max_inotify_watches", 16_384);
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
        memory_files,
        message_queues,
        single_uid: shared.owners.single,
        in_sandbox: true,
    };
    Ok((listener.into(), options, upper))
}

fn listen(socket: &Path) -> std::io::Result<UnixListener> {
    UnixListener::bind(enter_socket_directory(socket)?)
}
