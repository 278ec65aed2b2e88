//! Disk space that is set aside, so that a full disk still takes the ends of the runs under way.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::PathBuf,
};

use rustix::{fs::FallocateFlags, io::Errno};

/// Enough for the write-ahead log to fill and be checkpointed.
const SIZE: u64 = 12 << 20;
/// The room that ends a full disk: the reserve, and as much again.
pub(super) const ENOUGH_BYTES: u64 = 2 * SIZE;
/// With less room than this beside the reserve, the disk counts as full.
const MIN_FREE_BYTES: u64 = 1 << 20;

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
        self.held = if self.held { self.has_room(MIN_FREE_BYTES) } else { self.allocate().is_ok() };
        if !self.held {
            self.release();
        }
        self.held
    }

    fn has_room(&self, bytes: u64) -> bool {
        let directory = self.path.parent().unwrap_or(&self.path);
        crate::disk::free_bytes(directory).is_none_or(|free| free >= bytes)
    }

    fn allocate(&self) -> io::Result<()> {
        if !self.has_room(ENOUGH_BYTES) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let mut file = File::create(&self.path)?;
        match rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, SIZE) {
            Err(Errno::OPNOTSUPP) => io::copy(&mut io::repeat(1).take(SIZE), &mut file).map(drop),
            allocated => Ok(allocated?),
        }
    }
}
