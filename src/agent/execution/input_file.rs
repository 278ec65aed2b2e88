//! Standard input as a regular file, which is filled before the command starts.

use std::{
    fs::File,
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::fs::FileExt,
    },
};

use rustix::fs::{self, MemfdFlags, Mode};

use crate::{
    agent::{files::unnamed_file, runner::Runner},
    wire::{self, INPUT_FILE_NAME, ToServer},
};

/// In an engine's container, larger input goes to disk, where the kernel can take its memory back.
const MAX_IN_MEMORY: u64 = 256 << 10;

/// The agent's end of an input file that is still being received.
pub struct InputFile {
    file: File,
    size: u64,
    written: u64,
    unacknowledged: usize,
}

impl InputFile {
    /// Also returns the program's end, which is read-only.
    pub fn new(size: u64, runner: &Runner) -> io::Result<(Self, OwnedFd)> {
        let in_memory = || fs::memfd_create(INPUT_FILE_NAME, MemfdFlags::CLOEXEC);
        let file = File::from(if runner.in_sandbox || size <= MAX_IN_MEMORY {
            in_memory()?
        } else {
            unnamed_file(&runner.workspace).or_else(|_| in_memory())?
        });
        // Readable by all, so that a program can open /dev/stdin.
        fs::fchmod(&file, Mode::from_raw_mode(0o444))?;
        // Some kernels cannot open a file again that has no name. The program then gets a copy of our end.
        let theirs = File::open(format!("/proc/self/fd/{}", file.as_raw_fd())).or_else(|_| file.try_clone())?;
        Ok((Self { file, size, written: 0, unacknowledged: 0 }, theirs.into()))
    }

    /// Appends input. Bytes beyond the announced size are dropped.
    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let length = (bytes.len() as u64).min(self.size - self.written);
        self.file.write_all_at(&bytes[..length as usize], self.written)?;
        self.written += length;
        self.unacknowledged += bytes.len();
        Ok(())
    }

    pub fn acknowledge(&mut self, channel: u32, out: &mut Vec<u8>) {
        if self.unacknowledged >= wire::INPUT_STEP {
            let credit = std::mem::take(&mut self.unacknowledged) as u32;
            wire::put_message(out, channel, &ToServer::Credit(credit));
        }
    }

    pub fn is_complete(&self) -> bool {
        self.written == self.size
    }
}

impl Drop for InputFile {
    /// Frees abandoned input at once, since the supervisor may keep the file open a little longer.
    fn drop(&mut self) {
        if !self.is_complete() {
            let _ = self.file.set_len(0);
        }
    }
}
