//! The memory and the disk space that all executions share for input that waits.

use std::{fs::File, io, os::unix::fs::FileExt, path::PathBuf, sync::Arc};

use bytes::Bytes;
use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, fallocate};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    task::spawn_blocking,
};

use crate::config::{DataDir, LimitSettings};

/// Input is stored in blocks of this many bytes.
pub const BLOCK_SIZE: usize = 64 << 10;

/// Hands out room for blocks, within `limits.input_memory` and `limits.input_disk`.
pub struct InputStore {
    /// One permit for each block that may be in memory.
    memory: Arc<Semaphore>,
    spool: Arc<Spool>,
}

/// A file of blocks. It has no name, so it vanishes with the process.
struct Spool {
    directory: PathBuf,
    max_slots: u64,
    /// Created when it is first needed.
    file: Mutex<Option<Arc<File>>>,
    slots: Mutex<Slots>,
}

/// Which places in the spool are free, by their index.
#[derive(Default)]
struct Slots {
    freed: Vec<u64>,
    /// This one and all that follow were never used.
    first_unused: u64,
}

/// One block's place in the spool. Dropping it frees the place.
pub struct Slot {
    spool: Arc<Spool>,
    index: u64,
}

/// Up to [`BLOCK_SIZE`] bytes of input. On disk, a block is always whole.
pub enum Block {
    /// `_permit` is absent for a block that is on its way to the link, or that the disk refused.
    Memory {
        bytes: Bytes,
        _permit: Option<OwnedSemaphorePermit>,
    },
    Disk(Slot),
}

impl InputStore {
    pub fn new(limits: &LimitSettings, data: &DataDir) -> Self {
        let spool = Spool {
            directory: data.path().to_owned(),
            max_slots: limits.input_disk.max / BLOCK_SIZE as u64,
            file: Mutex::default(),
            slots: Mutex::default(),
        };
        Self { memory: Arc::new(Semaphore::new(limits.input_memory.as_usize() / BLOCK_SIZE)), spool: Arc::new(spool) }
    }

    /// Reserves memory for one block, if any is left.
    pub fn reserve_memory(&self) -> Option<OwnedSemaphorePermit> {
        self.memory.clone().try_acquire_owned().ok()
    }

    /// Reserves disk space for one block, if any is left.
    pub fn reserve_disk(&self) -> Option<Slot> {
        let mut slots = self.spool.slots.lock();
        let index = match slots.freed.pop() {
            Some(index) => index,
            None if slots.first_unused < self.spool.max_slots => {
                slots.first_unused += 1;
                slots.first_unused - 1
            }
            None => return None,
        };
        Some(Slot { spool: self.spool.clone(), index })
    }
}

impl Spool {
    /// Returns the file, and creates it if need be. Blocks on the disk.
    fn file(&self) -> io::Result<Arc<File>> {
        let mut file = self.file.lock();
        match &*file {
            Some(file) => Ok(file.clone()),
            None => Ok(file.insert(Arc::new(tempfile::tempfile_in(&self.directory)?)).clone()),
        }
    }
}

impl Slot {
    fn offset(&self) -> u64 {
        self.index * BLOCK_SIZE as u64
    }

    /// Writes a block into this place.
    pub async fn write(self, bytes: Bytes) -> io::Result<Block> {
        // The thread owns the slot, so that a cancelled write cannot land in the slot's next use.
        spawn_blocking(move || {
            if !crate::disk::has_room_for_buffer(&self.spool.directory, bytes.len()) {
                return Err(io::ErrorKind::StorageFull.into());
            }
            self.spool.file()?.write_all_at(&bytes, self.offset())?;
            Ok(Block::Disk(self))
        })
        .await?
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let (spool, index, offset) = (self.spool.clone(), self.index, self.offset());
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        runtime.spawn_blocking(move || {
            // Where the file system cannot punch holes, the space stays with the file and is used again.
            if let Ok(file) = spool.file() {
                let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
                let _ = fallocate(&*file, flags, offset, BLOCK_SIZE as u64);
            }
            spool.slots.lock().freed.push(index);
        });
    }
}

impl Block {
    pub fn size(&self) -> usize {
        match self {
            Self::Memory { bytes, .. } => bytes.len(),
            Self::Disk(_) => BLOCK_SIZE,
        }
    }

    /// Returns the block's bytes, and frees its room.
    pub async fn take(self) -> io::Result<Bytes> {
        match self {
            Self::Memory { bytes, .. } => Ok(bytes),
            Self::Disk(slot) => {
                spawn_blocking(move || {
                    let mut bytes = vec![0; BLOCK_SIZE];
                    slot.spool.file()?.read_exact_at(&mut bytes, slot.offset())?;
                    Ok(bytes.into())
                })
                .await?
            }
        }
    }
}
