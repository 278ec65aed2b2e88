//! Cutting stderr inside the runner, so that a program is not slowed by sending what nobody keeps.

use std::{
    os::fd::OwnedFd,
    rc::Rc,
    time::{Duration, Instant},
};

use rustix::{
    event::PollFlags,
    io::{Errno, ioctl_fionread},
};

use super::extras::StderrLimits;
use crate::{
    agent::{
        output::OutputSender,
        poll::{PollSet, Ready},
        sys,
    },
    wire::{self, Finding},
};

/// Stderr is unbuffered, and waking the agent for each write would slow the program. So after a read of
/// less than `SMALL_READ`, the pipe is left to fill for `PAUSE`.
const SMALL_READ: usize = 8 << 10;
const PAUSE: Duration = Duration::from_millis(1);

/// Reads all of stderr, passes its start on, and keeps its end.
pub struct StderrCutter {
    /// `None` once every writer has closed it.
    pipe: Option<Rc<OwnedFd>>,
    limits: StderrLimits,
    total: u64,
    tail: Vec<u8>,
    paused_until: Instant,
}

impl StderrCutter {
    pub fn new(pipe: Rc<OwnedFd>, limits: StderrLimits) -> Self {
        Self { pipe: Some(pipe), limits, total: 0, tail: Vec::new(), paused_until: Instant::now() }
    }

    pub fn is_closed(&self) -> bool {
        self.pipe.is_none()
    }

    pub fn is_flooded(&self) -> bool {
        self.total > self.limits.max
    }

    pub fn watch<'a>(&'a self, polled: &mut PollSet<'a>, output: &OutputSender) {
        let Some(pipe) = &self.pipe else { return };
        if Instant::now() < self.paused_until {
            polled.wake_at(self.paused_until);
        } else if self.total >= self.limits.keep || output.queued_stderr() < wire::MAX_DATA {
            polled.add(pipe, PollFlags::IN);
        }
    }

    pub fn advance(&mut self, ready: &Ready, output: &mut OutputSender) {
        if self.pipe.as_ref().is_some_and(|pipe| ready.has(pipe)) && self.read(wire::MAX_DATA, output) < SMALL_READ {
            self.paused_until = Instant::now() + PAUSE;
        }
    }

    /// Takes what is left in the pipe, and reports what was cut.
    pub fn finish(mut self, output: &mut OutputSender) -> Option<Finding> {
        let left = self.pipe.as_ref().map_or(0, |pipe| ioctl_fionread(pipe).unwrap_or(0));
        if left > 0 {
            self.read(left as usize, output);
        }
        let bytes = self.total.saturating_sub(self.limits.keep);
        (bytes > 0).then_some(Finding::StderrCut { bytes, tail: self.tail })
    }

    /// Returns the number of bytes read.
    fn read(&mut self, most: usize, output: &mut OutputSender) -> usize {
        let Some(pipe) = &self.pipe else { return 0 };
        let mut bytes = Vec::new();
        match sys::read_onto(pipe, &mut bytes, most) {
            Ok(1..) | Err(Errno::AGAIN | Errno::INTR) => {}
            Ok(0) | Err(_) => self.pipe = None,
        }
        let room = self.limits.keep.saturating_sub(self.total);
        let (kept, cut) = bytes.split_at(room.min(bytes.len() as u64) as usize);
        output.queue_stderr(kept);
        self.tail.extend_from_slice(&cut[cut.len().saturating_sub(wire::STDERR_TAIL)..]);
        self.tail.drain(..self.tail.len().saturating_sub(wire::STDERR_TAIL));
        self.total += bytes.len() as u64;
        bytes.len()
    }
}
