//! Waiting for descriptors and deadlines.

use std::{
    io,
    os::fd::{AsRawFd, OwnedFd, RawFd},
    time::Instant,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
};

use super::sys;

/// What the next turn of the loop waits for.
#[derive(Default)]
pub struct PollSet<'a> {
    fds: Vec<PollFd<'a>>,
    numbers: Vec<RawFd>,
    deadline: Option<Instant>,
    /// Whether waking must not preempt a program. The agent outranks it, and would interrupt a flood of
    /// output after each write.
    pub avoid_preempting: bool,
}

/// The descriptors that woke the loop. A number may be stale, so its user must expect `EAGAIN`.
pub struct Ready(Vec<RawFd>);

impl<'a> PollSet<'a> {
    pub fn add(&mut self, fd: &'a OwnedFd, flags: PollFlags) {
        self.fds.push(PollFd::new(fd, flags));
        self.numbers.push(fd.as_raw_fd());
    }

    pub fn wake_at(&mut self, time: Instant) {
        self.deadline = Some(self.deadline.map_or(time, |earlier| earlier.min(time)));
    }

    pub fn wait(mut self) -> io::Result<Ready> {
        let left = self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let mut wait = || poll(&mut self.fds, left.and_then(|left| Timespec::try_from(left).ok()).as_ref());
        match if self.avoid_preempting { sys::without_preempting(wait) } else { wait() } {
            // A runner at its memory limit can refuse the kernel's table for a moment.
            Ok(_) | Err(Errno::INTR | Errno::NOMEM) => {}
            Err(error) => return Err(error.into()),
        }
        let woken = self.fds.iter().zip(self.numbers).filter(|(fd, _)| !fd.revents().is_empty());
        Ok(Ready(woken.map(|(_, number)| number).collect()))
    }
}

impl Ready {
    pub fn has(&self, fd: &OwnedFd) -> bool {
        self.0.contains(&fd.as_raw_fd())
    }
}
