//! Disk space that is set aside, so that a full disk can still be told that a run has failed.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::PathBuf,
};

use rustix::{fs::FallocateFlags, io::Errno};

/// Enough for the write-ahead log to fill and be checkpointed.
const SIZE: u64 = 12 << 20;

/// A file that holds the space.
pub(super) struct Reserve {
    path: PathBuf,
    held: bool,
}

impl Reserve {
    pub fn new(path: PathBuf) -> Self {
        Self { held: fs::metadata(&path).is_ok_and(|file| file.len() == SIZE), path }
    }

    /// Gives the space up, and tells whether that freed anything.
    pub fn release(&mut self) -> bool {
        self.held = false;
        fs::remove_file(&self.path).is_ok()
    }

    /// Sets the space aside unless that would leave less than as much again. Tells whether it is held.
    pub fn restore(&mut self) -> bool {
        if !self.held {
            self.held = self.allocate().is_ok();
            if !self.held {
                self.release();
            }
        }
        self.held
    }

    fn allocate(&self) -> io::Result<()> {
        let mut file = File::create(&self.path)?;
        let disk = rustix::fs::fstatvfs(&file)?;
        // A file system without a size reports no blocks at all.
        if disk.f_blocks > 0 && disk.f_bavail.saturating_mul(disk.f_frsize) < 2 * SIZE {
            return Err(io::ErrorKind::StorageFull.into());
        }
        match rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, SIZE) {
            Err(Errno::OPNOTSUPP) => io::copy(&mut io::repeat(1).take(SIZE), &mut file).map(drop),
            allocated => Ok(allocated?),
        }
    }
}
