//! Keeps the agent alive from one exec session to the next.
//!
//! An engine ends an exec's process with its session. So the first exec starts the agent in a session of its own,
//! and every exec only passes its stdin and stdout to it over a socket. No byte is copied on the way.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, IoSlice, IoSliceMut, Read},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::{UnixListener, UnixStream},
    },
    path::Path,
    time::Duration,
};

use rustix::{
    fs::{FlockOperation, fcntl_lock},
    net::{
        self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
        SendFlags,
    },
    process, stdio,
};

use super::{connection::Connection, sys};

/// An agent that does not take a link within this time is stuck, and is replaced.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(20);
/// How long the agent waits for the streams of an exec that has connected.
const STREAMS_TIMEOUT: Duration = Duration::from_secs(2);

/// Passes stdin and stdout to the agent that listens beside `lock`, and returns when that has ended the link. If
/// none listens, a new process calls `serve` with the listener.
pub fn relay(lock: &Path, serve: impl FnOnce(OwnedFd)) -> io::Result<()> {
    let path = lock.with_file_name("socket");
    // Two execs at once must not both start an agent. A child does not inherit this kind of lock.
    let turn = File::create(lock.with_file_name("starting"))?;
    fcntl_lock(&turn, FlockOperation::LockExclusive)?;
    let mut agent = hand_over(&path).or_else(|_| {
        let _ = fs::remove_file(&path);
        let listener = UnixListener::bind(&path)?;
        sys::fork(|| {
            if leave_exec().is_ok() {
                serve(listener.into());
            }
        })?;
        hand_over(&path)
    })?;
    drop(turn);
    agent.set_read_timeout(None)?;
    agent.read_to_end(&mut Vec::new()).map(drop)
}

/// Gives up the exec's session and streams, so that the engine neither kills this process nor waits for it.
fn leave_exec() -> io::Result<()> {
    process::setsid()?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    stdio::dup2_stdin(&null)?;
    stdio::dup2_stdout(&null)?;
    Ok(stdio::dup2_stderr(&null)?)
}

fn hand_over(path: &Path) -> io::Result<UnixStream> {
    let mut agent = UnixStream::connect(path)?;
    let streams = [stdio::stdin(), stdio::stdout()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&streams));
    net::sendmsg(&agent, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)?;
    agent.set_read_timeout(Some(HANDOVER_TIMEOUT))?;
    agent.read_exact(&mut [0])?;
    Ok(agent)
}

/// The agent's side: takes the streams of the exec that has connected on `socket`.
pub fn take_over(socket: OwnedFd) -> io::Result<Connection> {
    let exec = UnixStream::from(socket);
    exec.set_read_timeout(Some(STREAMS_TIMEOUT))?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    net::recvmsg(&exec, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    let Some(RecvAncillaryMessage::ScmRights(mut streams)) = control.drain().next() else {
        return Err(ErrorKind::InvalidData.into());
    };
    let (input, output) = streams.next().zip(streams.next()).ok_or(ErrorKind::InvalidData)?;
    net::send(exec.as_fd(), &[0], SendFlags::NOSIGNAL)?;
    Ok(Connection::new(input, output)?.through(exec.into()))
}
