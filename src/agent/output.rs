//! Sending a channel's output over the link, without ever blocking.

use std::{
    os::fd::OwnedFd,
    rc::Rc,
    time::{Duration, Instant},
};

use rustix::{
    event::PollFlags,
    io::{Errno, ioctl_fionread},
    termios,
};

use super::{
    outbox::Outbox,
    poll::{PollSet, Ready},
    sys,
};
use crate::wire::{self, Stream};

/// More than a terminal can hold. Unlike a pipe, it does not tell how much it does hold.
const TERMINAL_CAPACITY: usize = 128 << 10;
/// The same for a terminal of older gVisor, which never blocks its writer and so holds any amount.
const GVISOR_TERMINAL_CAPACITY: usize = 64 << 20;

/// Output is a flood once it is `FLOOD_AFTER` ahead of this time for each byte: 16 kB beyond 4 MB/s.
const NORMAL_PACE: Duration = Duration::from_nanos(250);
const FLOOD_AFTER: Duration = Duration::from_millis(4);

/// Bounds what a terminal holds. Older gVisor's is known by a call that Linux answers on every master.
fn terminal_capacity(master: &OwnedFd) -> usize {
    if matches!(termios::tcgetpgrp(master), Err(Errno::NOTTY)) { GVISOR_TERMINAL_CAPACITY } else { TERMINAL_CAPACITY }
}

/// Tells a flood of output from a normal pace. It holds when the output so far would have been written at
/// `NORMAL_PACE`.
#[derive(Default)]
pub struct Pace(Option<Instant>);

impl Pace {
    pub fn floods(&self) -> bool {
        self.0.is_some_and(|until| until > Instant::now() + FLOOD_AFTER)
    }

    pub fn count(&mut self, bytes: usize) {
        let now = Instant::now();
        let until = self.0.map_or(now, |until| until.max(now)) + NORMAL_PACE * bytes as u32;
        self.0 = Some(until.min(now + 4 * FLOOD_AFTER));
    }
}

/// A pipe or terminal that a program writes to.
struct Source {
    fd: Rc<OwnedFd>,
    stream: Stream,
    is_terminal: bool,
    /// The most that is still to be read, once the command has ended.
    left: Option<usize>,
}

/// A channel's output, which is read only as far as the server has given credit.
pub struct OutputSender {
    channel: u32,
    credit: usize,
    sources: Vec<Source>,
    /// Bytes for stderr that are in no source. After `seal`, they follow all other output.
    stderr_queue: Vec<u8>,
    stdout_sent: u64,
    discarded: bool,
    /// `None` if frames never wait to be filled.
    pace: Option<Pace>,
}

impl OutputSender {
    pub fn new(channel: u32) -> Self {
        Self {
            channel,
            credit: wire::OUTPUT_WINDOW,
            sources: Vec::new(),
            stderr_queue: Vec::new(),
            stdout_sent: 0,
            discarded: false,
            pace: Some(Pace::default()),
        }
    }

    /// For a peer that waits for an answer before it sends more, so that waiting to fill a frame only delays both.
    pub fn unbatched(channel: u32) -> Self {
        Self { pace: None, ..Self::new(channel) }
    }

    pub fn add_source(&mut self, stream: Stream, fd: Rc<OwnedFd>) {
        self.sources.push(Source { is_terminal: termios::isatty(&fd), fd, stream, left: None });
    }

    /// Stops sending a stream, and gives its pipe away.
    pub fn take_source(&mut self, stream: Stream) -> Option<Rc<OwnedFd>> {
        let index = self.sources.iter().position(|source| source.stream == stream)?;
        Some(self.sources.remove(index).fd)
    }

    pub fn stdout_sent(&self) -> u64 {
        self.stdout_sent
    }

    /// Whether a source may still yield output.
    pub fn has_sources(&self) -> bool {
        !self.sources.is_empty()
    }

    pub fn add_credit(&mut self, credit: u32) {
        self.credit = self.credit.saturating_add(credit as usize);
    }

    pub fn queue_stderr(&mut self, bytes: &[u8]) {
        if !self.discarded {
            self.stderr_queue.extend_from_slice(bytes);
        }
    }

    pub fn queued_stderr(&self) -> usize {
        self.stderr_queue.len()
    }

    /// How many bytes the program has written to stdout, sent or not.
    pub fn stdout_bytes(&self) -> u64 {
        let stdout = self.sources.iter().find(|source| source.stream == Stream::Stdout);
        self.stdout_sent + stdout.map_or(0, |source| ioctl_fionread(&source.fd).unwrap_or(0))
    }

    /// Ends the output at what has been written so far, so that a background process cannot prolong it.
    pub fn seal(&mut self) {
        for source in &mut self.sources {
            let buffered = || ioctl_fionread(&source.fd).unwrap_or(0) as usize;
            source.left = Some(if source.is_terminal { terminal_capacity(&source.fd) } else { buffered() });
        }
        self.sources.retain(|source| source.left != Some(0));
    }

    /// Drops all present and future output.
    pub fn discard(&mut self) {
        self.discarded = true;
        self.sources.clear();
        self.stderr_queue.clear();
    }

    /// The most bytes that the next frame may carry.
    fn room(&self) -> usize {
        self.credit.saturating_sub(wire::FRAME_COST).min(wire::MAX_DATA)
    }

    fn can_send_queue(&self) -> bool {
        !self.stderr_queue.is_empty() && self.room() > 0 && self.sources.iter().all(|source| source.left.is_none())
    }

    pub fn watch<'a>(&'a self, polled: &mut PollSet<'a>) {
        for source in self.sources.iter().filter(|_| self.room() > 0) {
            match source.left {
                None => polled.add(&source.fd, PollFlags::IN),
                Some(_) => polled.wake_at(Instant::now()),
            }
        }
        if self.can_send_queue() {
            polled.wake_at(Instant::now());
        }
    }

    /// Whether nothing is left to send.
    pub fn is_done(&self) -> bool {
        self.sources.is_empty() && self.stderr_queue.is_empty()
    }

    /// Sends up to a frame from each source and from the queue, and returns whether all has been sent.
    pub fn send(&mut self, ready: &Ready, out: &mut Outbox) -> bool {
        // The queue goes first, or a flood on stdout would take all the credit.
        if self.can_send_queue() {
            let length = self.room().min(self.stderr_queue.len());
            wire::put_data(&mut out.frames, self.channel, Stream::Stderr, &self.stderr_queue[..length]);
            self.stderr_queue.drain(..length);
            self.credit -= length + wire::FRAME_COST;
        }
        // One source can use up the credit, so the one that was served goes to the back.
        for mut source in std::mem::take(&mut self.sources) {
            let room = self.room().min(source.left.unwrap_or(usize::MAX));
            if room == 0 || source.left.is_none() && !ready.has(&source.fd) {
                self.sources.insert(0, source);
            } else if self.send_from(&mut source, room, out) {
                self.sources.push(source);
            }
        }
        self.is_done()
    }

    /// Like `send`, but hands up to `room` bytes to `keep` and uses no credit. `buffer` is scratch space.
    pub fn read(&mut self, ready: &Ready, mut room: usize, buffer: &mut Vec<u8>, mut keep: impl FnMut(Stream, &[u8])) {
        for mut source in std::mem::take(&mut self.sources) {
            let most = room.min(source.left.unwrap_or(usize::MAX));
            if most == 0 || source.left.is_none() && !ready.has(&source.fd) {
                self.sources.insert(0, source);
                continue;
            }
            buffer.clear();
            let is_open = source.read(most, buffer);
            room -= buffer.len();
            keep(source.stream, buffer);
            if is_open {
                self.sources.push(source);
            }
        }
        if self.can_send_queue() {
            keep(Stream::Stderr, &std::mem::take(&mut self.stderr_queue));
        }
    }

    /// Sends up to `room` bytes, and returns whether more may follow.
    fn send_from(&mut self, source: &mut Source, room: usize, out: &mut Outbox) -> bool {
        let floods = self.pace.as_ref().is_some_and(Pace::floods);
        let mut open = true;
        let cost = out.put_output((self.channel, source.stream), room, floods, |frames, room| {
            let before = frames.len();
            open = source.read(room, frames);
            if source.stream == Stream::Stdout {
                self.stdout_sent += (frames.len() - before) as u64;
            }
        });
        self.credit -= cost;
        if let Some(pace) = &mut self.pace {
            pace.count(cost);
        }
        open
    }
}

impl Source {
    /// Appends up to `room` bytes, and returns whether more may follow.
    fn read(&mut self, room: usize, out: &mut Vec<u8>) -> bool {
        let mut length = 0;
        let open = loop {
            match sys::read_onto(&self.fd, out, room - length) {
                Ok(0) => break false,
                Ok(more) => length += more,
                Err(Errno::AGAIN) => break self.left.is_none(),
                Err(Errno::INTR) => continue,
                Err(_) => break false,
            }
            // A pipe gives all that it has at once, and a terminal 4 KiB at a time.
            if length == room || !self.is_terminal {
                break true;
            }
        };
        self.left = self.left.map(|left| left - length);
        open && self.left != Some(0)
    }
}
