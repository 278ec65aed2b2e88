//! Moves a socket's bytes into another socket, without copying them.

use std::{io, os::fd::OwnedFd, rc::Rc};

use rustix::{
    event::PollFlags,
    io::{Errno, ioctl_fionbio},
    pipe::{PipeFlags, SpliceFlags, pipe_with, splice},
};

use super::poll::PollSet;

/// The most that one turn of the agent's loop moves.
const MAX_BYTES: usize = 512 << 10;

/// One direction between two sockets. The kernel splices only through a pipe.
pub struct Splice {
    source: Rc<OwnedFd>,
    target: OwnedFd,
    pipe_reader: OwnedFd,
    pipe_writer: OwnedFd,
    in_pipe: usize,
}

impl Splice {
    /// `source` must not block.
    pub fn new(source: Rc<OwnedFd>, target: OwnedFd) -> io::Result<Self> {
        ioctl_fionbio(&target, true)?;
        let (pipe_reader, pipe_writer) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        Ok(Self { source, target, pipe_reader, pipe_writer, in_pipe: 0 })
    }

    pub fn watch<'a>(&'a self, polled: &mut PollSet<'a>) {
        match self.in_pipe {
            0 => polled.add(&self.source, PollFlags::IN),
            _ => polled.add(&self.target, PollFlags::OUT),
        }
    }

    /// Moves what can be moved now, and returns whether either end has closed.
    pub fn advance(&mut self) -> bool {
        !matches!(self.move_bytes(), Ok(1..) | Err(Errno::AGAIN | Errno::INTR))
    }

    fn move_bytes(&mut self) -> Result<usize, Errno> {
        if self.in_pipe == 0 {
            self.in_pipe = splice(&self.source, None, &self.pipe_writer, None, MAX_BYTES, SpliceFlags::NONBLOCK)?;
        }
        let moved = splice(&self.pipe_reader, None, &self.target, None, self.in_pipe, SpliceFlags::NONBLOCK)?;
        self.in_pipe -= moved;
        Ok(moved)
    }
}
