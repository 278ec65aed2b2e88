//! Tells how much room a disk has.

use std::path::Path;

/// The room that buffers on disk leave to what must be stored.
const KEPT_FREE_BYTES: u64 = 256 << 20;

/// Whether a buffer of `bytes` may be written below `directory`.
pub fn has_room_for_buffer(directory: &Path, bytes: usize) -> bool {
    free_bytes(directory).is_none_or(|free| free >= bytes as u64 + KEPT_FREE_BYTES)
}

/// The bytes that may still be written below `directory`. `None` if that is not known: a file system without a size
/// reports no blocks at all.
pub fn free_bytes(directory: &Path) -> Option<u64> {
    let disk = rustix::fs::statvfs(directory).ok().filter(|disk| disk.f_blocks > 0)?;
    Some(disk.f_bavail.saturating_mul(disk.f_frsize))
}
