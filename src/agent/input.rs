//! Feeding a pipe or a terminal from the link, without ever blocking.

use std::{collections::VecDeque, io, os::fd::OwnedFd, rc::Rc};

use rustix::{
    event::PollFlags,
    io::Errno,
    termios::{self, LocalModes, SpecialCodeIndex},
};

use super::poll::PollSet;
use crate::wire::{self, ToServer};

/// Further ends of input are dropped while this many wait.
const MAX_PENDING_ENDS: usize = 64;

/// The input that waits for a program to read it.
pub struct InputWriter {
    /// `None` once it is closed, after which input is dropped.
    fd: Option<Rc<OwnedFd>>,
    is_terminal: bool,
    pending: VecDeque<u8>,
    /// Each end of input, as the number of pending bytes before it.
    ends: VecDeque<usize>,
    /// The end-of-file characters that are being typed.
    typing: Vec<u8>,
    mid_line: bool,
    unacknowledged: usize,
}

impl InputWriter {
    pub fn new(fd: Rc<OwnedFd>, is_terminal: bool) -> Self {
        Self {
            fd: Some(fd),
            is_terminal,
            pending: VecDeque::new(),
            ends: VecDeque::new(),
            typing: Vec::new(),
            mid_line: false,
            unacknowledged: 0,
        }
    }

    /// Fails if the server has sent more than its credit.
    pub fn push(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.pending.len() + bytes.len() > wire::INPUT_WINDOW {
            return Err(io::Error::other("input beyond its credit"));
        }
        self.append(bytes);
        Ok(())
    }

    /// Adds input that the caller has bounded.
    pub fn append(&mut self, bytes: &[u8]) {
        self.pending.extend(bytes);
    }

    /// Ends the input after what is pending. A terminal stays open, so its input can end more than once.
    pub fn end(&mut self) {
        if self.ends.len() < MAX_PENDING_ENDS {
            self.ends.push_back(self.pending.len());
        }
    }

    pub fn watch<'a>(&'a self, polled: &mut PollSet<'a>) {
        if let Some(fd) = self.fd.as_ref().filter(|_| !self.pending.is_empty() || !self.typing.is_empty()) {
            polled.add(fd, PollFlags::OUT);
        }
    }

    /// Writes what the program will take, and acknowledges it.
    pub fn feed(&mut self, channel: u32, out: &mut Vec<u8>) {
        while self.step() {}
        if self.unacknowledged >= wire::INPUT_STEP {
            let credit = std::mem::take(&mut self.unacknowledged) as u32;
            wire::put_message(out, channel, &ToServer::Credit(credit));
        }
    }

    /// Like `feed`, but returns the number of bytes taken in place of acknowledging them.
    pub fn write_pending(&mut self) -> usize {
        while self.step() {}
        std::mem::take(&mut self.unacknowledged)
    }

    /// Writes one piece, and returns whether that made progress.
    fn step(&mut self) -> bool {
        if !self.typing.is_empty() {
            let typed = write(&mut self.fd, &self.typing);
            self.typing.drain(..typed);
            return typed > 0;
        }
        if self.ends.pop_front_if(|before| *before == 0).is_some() {
            self.type_end_of_file();
            return true;
        }
        let bytes = self.pending.as_slices().0;
        let bytes = &bytes[..bytes.len().min(self.ends.front().copied().unwrap_or(usize::MAX))];
        let written = if bytes.is_empty() { 0 } else { write(&mut self.fd, bytes) };
        if let Some(last) = bytes[..written].last() {
            self.mid_line = !matches!(last, b'\n' | b'\r' | 0x04);
        }
        self.pending.drain(..written);
        self.ends.iter_mut().for_each(|before| *before -= written);
        self.unacknowledged += written;
        written > 0
    }

    fn type_end_of_file(&mut self) {
        match self.fd.as_ref().filter(|_| self.is_terminal).and_then(|fd| termios::tcgetattr(fd).ok()) {
            Some(modes) => {
                // After an unfinished line, the first one only hands that line over.
                let twice = std::mem::take(&mut self.mid_line) && modes.local_modes.contains(LocalModes::ICANON);
                self.typing = vec![modes.special_codes[SpecialCodeIndex::VEOF]; 1 + usize::from(twice)];
            }
            None => self.fd = None,
        }
    }
}

/// Returns how many bytes were taken. A program that has closed its input takes all.
fn write(fd: &mut Option<Rc<OwnedFd>>, bytes: &[u8]) -> usize {
    match fd.as_ref().map(|fd| rustix::io::write(fd, bytes)) {
        Some(Ok(written)) => written,
        Some(Err(Errno::AGAIN | Errno::INTR)) => 0,
        Some(Err(_)) | None => {
            *fd = None;
            bytes.len()
        }
    }
}
