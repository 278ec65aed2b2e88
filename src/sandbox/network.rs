//! Network access through `slirp4netns`, which turns a sandbox's packets into sockets of the host.
//!
//! The helper runs in the runner's cgroup but outside its namespaces, and ends with the sandbox.

use std::{
    fs::File,
    io::{self, Read, Write},
    net::Ipv4Addr,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
        unix::process::CommandExt,
    },
    process::Command,
};

use rustix::{
    fs::{Mode, OFlags, openat},
    pipe::{PipeFlags, pipe_with},
    thread::UnshareFlags,
};

use super::{
    Cgroup, Context, ID_COUNT, Network, Result, channel, detach, firewall, sys, sysctl::Sysctl, users::Owners,
};

/// Where the helper passes queries on to the host's resolver.
pub const RESOLVER: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 3);

/// The sandbox's ends of the pipes to its helper.
pub struct NetworkHelper {
    /// Carries the namespace out and the word "ready" back. The helper ends when it closes.
    channel_end: OwnedFd,
    /// The helper's standard error.
    errors: File,
}

/// Forks the helper, which waits for the sandbox's network namespace. `start_in` is a cgroup of version 2.
pub fn fork_helper(network: &Network, cgroup: &Cgroup, start_in: Option<BorrowedFd>) -> Result<NetworkHelper> {
    let (channel_end, far_end) = channel::pair().cannot("make a channel")?;
    let (errors, stderr) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).cannot("make a pipe")?;
    let helper = NetworkHelper { channel_end, errors: errors.into() };
    if sys::fork(UnshareFlags::empty(), start_in).cannot("fork the network helper")?.is_some() {
        return Ok(helper);
    }
    drop(helper);
    let Err(problem) = detach::leave_launcher(cgroup).and_then(|()| {
        become_helper(network, &far_end, &stderr).cannot(format_args!("run {}", network.helper.display()))
    });
    let _ = File::from(stderr).write_all(problem.to_string().as_bytes());
    std::process::exit(1)
}

fn become_helper(network: &Network, channel_end: &OwnedFd, stderr: &OwnedFd) -> io::Result<std::convert::Infallible> {
    let Some((true, Some(namespace))) = channel::receive::<bool>(channel_end)? else {
        return Err(io::ErrorKind::UnexpectedEof.into());
    };
    // These copies stay open across the exec.
    let [namespace, ready, exit] = [&namespace, channel_end, channel_end].map(rustix::io::dup);
    let (namespace, ready, exit) = (namespace?, ready?, exit?);
    let mut command = Command::new(&network.helper);
    command.env_clear().stderr(stderr.try_clone()?);
    command.args(["--configure", "--mtu=65520", "--disable-host-loopback", "--enable-sandbox", "--enable-seccomp"]);
    command.arg(format!("--ready-fd={}", ready.as_raw_fd())).arg(format!("--exit-fd={}", exit.as_raw_fd()));
    if network.ipv6 {
        command.arg("--enable-ipv6");
    }
    if let Some(socket) = &network.api_socket {
        command.arg("--api-socket").arg(detach::enter_socket_directory(socket)?);
    }
    command.args(["--netns-type=path", &format!("/proc/self/fd/{}", namespace.as_raw_fd()), "eth0"]);
    Err(command.exec())
}

impl NetworkHelper {
    /// Connects the caller's network namespace. The filter is in place before there is any way out.
    pub fn connect(&self, network: &Network, proc: BorrowedFd, sysctl: &Sysctl, owners: Owners) -> Result<()> {
        firewall::install(&network.ranges, RESOLVER).cannot("filter the network with the kernel's nftables")?;
        if let (_, Some(first)) = owners.of(0) {
            let last = if owners.single { first } else { first + ID_COUNT - 1 };
            sysctl.set("net/ipv4/ping_group_range", format!("{first} {last}"));
        }
        // The link is ours alone, so the address need not be tried out for a second.
        sysctl.set("net/ipv6/conf/default/accept_dad", 0);
        sysctl.set("net/ipv6/conf/default/router_solicitation_delay", 0);

        let namespace = openat(proc, "self/ns/net", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
        let namespace = namespace.cannot("open the network namespace")?;
        let sent = channel::send(&self.channel_end, &true, Some(namespace.as_fd()));
        if sent.is_ok() && rustix::io::read(&self.channel_end, &mut [0u8; 1]) == Ok(1) {
            return Ok(());
        }
        let mut said = Vec::new();
        let _ = (&self.errors).take(2000).read_to_end(&mut said);
        let said = String::from_utf8_lossy(&said);
        let said: Vec<_> = said.lines().filter(|line| !line.starts_with("WARNING")).collect();
        Err(format!("the network helper failed: {}", said.join("; ")).into())
    }

    /// Keeps only the channel, whose closing ends the helper.
    pub fn into_channel(self) -> OwnedFd {
        self.channel_end
    }
}
