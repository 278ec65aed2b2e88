//! The agent's end of the byte stream: buffers around two descriptors that never block.

use std::{collections::VecDeque, io, os::fd::OwnedFd, time::Instant};

use rustix::{
    buffer::spare_capacity,
    event::PollFlags,
    io::{Errno, ioctl_fionbio},
};

use super::{
    outbox::Outbox,
    poll::{PollSet, Ready},
    sys,
};
use crate::wire;

/// The byte stream to the server, with what has been read and what waits to be written.
pub struct Connection {
    input: OwnedFd,
    output: OwnedFd,
    pub inbox: Vec<u8>,
    pub outbox: Outbox,
    /// The descriptors that have come with the bytes, and that no request has taken yet.
    pub descriptors: VecDeque<OwnedFd>,
    is_socket: bool,
    /// When bytes last arrived.
    heard: Instant,
    /// The socket of the exec that passed the stream. The exec ends when this is closed.
    _exec: Option<OwnedFd>,
}

impl Connection {
    /// Sends the agent's greeting.
    pub fn new(input: OwnedFd, output: OwnedFd) -> io::Result<Self> {
        ioctl_fionbio(&input, true)?;
        ioctl_fionbio(&output, true)?;
        let is_socket = rustix::net::sockopt::socket_type(&input).is_ok();
        let mut connection = Self {
            input,
            output,
            is_socket,
            descriptors: VecDeque::new(),
            inbox: Vec::new(),
            outbox: Outbox::default(),
            heard: Instant::now(),
            _exec: None,
        };
        wire::put_hello(&mut connection.outbox.frames, wire::Hello::AGENT);
        connection.flush()?;
        Ok(connection)
    }

    pub fn through(self, exec: OwnedFd) -> Self {
        Self { _exec: Some(exec), ..self }
    }

    pub fn watch<'a>(&'a self, polled: &mut PollSet<'a>) {
        polled.add(&self.input, PollFlags::IN);
        match self.outbox.held_until() {
            Some(time) => {
                polled.wake_at(time);
                polled.avoid_preempting = true;
            }
            None if self.outbox.frames.is_empty() => {}
            None => polled.add(&self.output, PollFlags::OUT),
        }
        polled.wake_at(self.deadline());
    }

    fn deadline(&self) -> Instant {
        self.heard + wire::PING_INTERVAL + wire::SILENCE_LIMIT
    }

    /// Reads, and returns whether bytes have arrived. Fails if the server has gone or been silent for too long.
    pub fn fill(&mut self, ready: &Ready) -> io::Result<bool> {
        if !ready.has(&self.input) {
            return if Instant::now() < self.deadline() { Ok(false) } else { Err(io::ErrorKind::TimedOut.into()) };
        }
        self.inbox.reserve(wire::MAX_DATA);
        let read = if self.is_socket {
            sys::receive_onto(&self.input, &mut self.inbox, &mut self.descriptors)
        } else {
            rustix::io::read(&self.input, spare_capacity(&mut self.inbox))
        };
        match read {
            Ok(0) => Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(_) => {
                self.heard = Instant::now();
                Ok(true)
            }
            Err(Errno::AGAIN | Errno::INTR) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    /// Writes all the frames that have gathered in one call.
    pub fn flush(&mut self) -> io::Result<()> {
        if self.outbox.release() {
            match rustix::io::write(&self.output, &self.outbox.frames) {
                Ok(written) => drop(self.outbox.frames.drain(..written)),
                Err(Errno::AGAIN | Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}
