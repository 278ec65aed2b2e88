//! One sandbox on a machine that has no server, such as a cluster's node.

use std::{
    fs::File,
    io::{self, Read, Write},
    net::Shutdown,
    os::{fd::AsFd, unix::net::UnixStream},
    path::Path,
};

use rustix::{
    io::retry_on_intr,
    process::{WaitOptions, waitpid},
};

use super::{
    Cgroup, Context, Job, Reply, Result, cgroup, channel, detach,
    init::{self, Lifetime},
    launcher::{self, Side},
    shared::Shared,
    sys,
};

const MAX_JOB_SIZE: usize = 1 << 20;

/// Reads a job from standard input, starts its sandbox, and waits for that to end.
pub fn run() -> Result<()> {
    sys::close_inherited().cannot("close inherited descriptors")?;
    let Job { setup, mut spec } = read_job().cannot("read the job")?;
    let mut shared = Shared::prepare(&setup)?;
    if let Cgroup::Foreign { memory_bytes } = spec.cgroup {
        spec.binds.extend(cgroup::show_memory_limit(memory_bytes, &setup.scratch)?);
    }
    let (answers, reply) = channel::pair().cannot("make a channel")?;
    let child = match launcher::fork(&mut shared, &spec)? {
        Side::Launcher(child) => child,
        Side::Sandbox(helper) => {
            drop(answers);
            init::run(&shared, &spec, Lifetime::Launcher, reply, helper)
        }
    };
    drop(reply);
    let outcome = match channel::receive(answers).cannot("hear from the sandbox")? {
        Some((Reply::Ready, _)) => {
            // The sandbox lives on if whoever started it has lost the connection.
            let _ = writeln!(io::stdout(), "ready");
            Ok(())
        }
        Some((Reply::Failed(problem), _)) => Err(problem),
        _ => Err("the sandbox was killed while it started".into()),
    };
    retry_on_intr(|| waitpid(Some(child.pid), WaitOptions::empty())).cannot("wait for the sandbox")?;
    let _ = std::fs::remove_file(&spec.socket);
    outcome
}

fn read_job() -> io::Result<Job> {
    let mut length = [0; 4];
    io::stdin().read_exact(&mut length)?;
    let length = u32::from_le_bytes(length) as usize;
    if length > MAX_JOB_SIZE {
        return Err(io::Error::other("it is too long"));
    }
    let mut bytes = vec![0; length];
    io::stdin().read_exact(&mut bytes)?;
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}

/// Relays between the standard streams and an agent's socket.
pub fn connect(socket: &Path) -> Result<()> {
    let relay = || {
        let agent = UnixStream::connect(detach::enter_socket_directory(socket)?)?;
        let input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let inward = agent.try_clone()?;
        // This mode never forks, so it may have a thread.
        std::thread::Builder::new().spawn(move || {
            let _ = pump(input, &inward);
            let _ = inward.shutdown(Shutdown::Both);
        })?;
        pump(&agent, output)
    };
    relay().cannot(format_args!("reach the agent at {}", socket.display()))
}

/// Copies until the end of input. Unlike `io::copy` it never splices, which would lock a pipe while it waits for the socket.
fn pump(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        match from.read(&mut buffer)? {
            0 => return Ok(()),
            length => to.write_all(&buffer[..length])?,
        }
    }
}
