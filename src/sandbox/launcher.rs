//! Forks sandboxes on request. They outlive it.

use std::{
    fs::File,
    io,
    os::fd::{AsFd, OwnedFd},
};

use rustix::thread::UnshareFlags;

use super::{
    Cgroup, Context, Reply, Result, Root, Setup, Spec, channel,
    init::{self, Lifetime},
    network::{self, NetworkHelper},
    shared::Shared,
    sys,
};

/// Serves until the server closes the channel.
pub fn serve() -> Result<()> {
    sys::close_inherited().cannot("close inherited descriptors")?;
    let server = io::stdin();
    let Some((setup, _)) = channel::receive::<Setup>(&server).cannot("read the setup")? else { return Ok(()) };
    let mut shared = Shared::prepare(&setup)?;
    sys::auto_reap_children(true);
    channel::send(&server, &Reply::Ready, None).cannot("answer the server")?;

    while let Some((spec, reply)) = channel::receive::<Spec>(&server).cannot("read a request")? {
        let Some(reply) = reply else { continue };
        // If the server no longer listens, the sandbox notices that too, and ends.
        let _ = match fork(&mut shared, &spec) {
            Ok(Side::Sandbox(helper)) => init::run(&shared, &spec, Lifetime::Independent, reply, helper),
            Ok(Side::Launcher(child)) => {
                let pid = child.pid.as_raw_nonzero().get();
                channel::send(reply, &Reply::Forked { pid }, Some(child.pidfd.as_fd()))
            }
            Err(problem) => channel::send(reply, &Reply::Failed(problem), None),
        };
    }
    Ok(())
}

/// On which side of the fork the caller finds itself.
pub enum Side {
    Launcher(sys::Child),
    Sandbox(Option<NetworkHelper>),
}

/// Forks a sandbox's first process. This does little else, since sandboxes are forked one at a time
/// and built side by side.
pub fn fork(shared: &mut Shared, spec: &Spec) -> Result<Side> {
    if matches!(spec.root, Root::Host | Root::HostWith(_)) {
        shared.host_image.refresh(shared.owners)?;
    }
    let cgroup: Option<OwnedFd> = match &spec.cgroup {
        Cgroup::V2(path) => Some(File::open(path).cannot(format_args!("open {}", path.display()))?.into()),
        _ => None,
    };
    let cgroup = cgroup.as_ref().map(AsFd::as_fd);
    let helper =
        spec.network.as_ref().map(|network| network::fork_helper(network, &spec.cgroup, cgroup)).transpose()?;
    Ok(match sys::fork(UnshareFlags::NEWPID, cgroup).cannot("fork a sandbox")? {
        Some(child) => Side::Launcher(child),
        None => Side::Sandbox(helper),
    })
}
