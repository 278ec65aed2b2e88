//! Moves a socket's bytes into another socket, without copying them.

use std::{io, os::fd::OwnedFd};

use rustix::{
    event::PollFlags,
    io::{Errno, ioctl_fionbio},
    pipe::{PipeFlags, SpliceFlags, pipe_with, splice},
};

use super::poll::PollSet;

/// The most that one turn of the agent's loop moves.
const MAX_BYTES: usize = 512 << 10;

/// The way into a socket from another, which must not block. The kernel splices only through a pipe.
pub struct Splice {
    target: OwnedFd,
    pipe_reader: OwnedFd,
    pipe_writer: OwnedFd,
    in_pipe: usize,
}

impl Splice {
    pub fn new(target: OwnedFd) -> io::Result<Self> {
        ioctl_fionbio(&target, true)?;
        let (pipe_reader, pipe_writer) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        Ok(Self { target, pipe_reader, pipe_writer, in_pipe: 0 })
    }

    pub fn watch<'a>(&'a self, source: &'a OwnedFd, polled: &mut PollSet<'a>) {
        match self.in_pipe {
            0 => polled.add(source, PollFlags::IN),
            _ => polled.add(&self.target, PollFlags::OUT),
        }
    }

    /// Moves what can be moved now, and returns whether either end has closed.
    pub fn advance(&mut self, source: &OwnedFd) -> bool {
        !matches!(self.move_bytes(source), Ok(1..) | Err(Errno::AGAIN | Errno::INTR))
    }

    fn move_bytes(&mut self, source: &OwnedFd) -> Result<usize, Errno> {
        if self.in_pipe == 0 {
            self.in_pipe = splice(source, None, &self.pipe_writer, None, MAX_BYTES, SpliceFlags::NONBLOCK)?;
        }
        let moved = splice(&self.pipe_reader, None, &self.target, None, self.in_pipe, SpliceFlags::NONBLOCK)?;
        self.in_pipe -= moved;
        Ok(moved)
    }
}
