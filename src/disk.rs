//! Tells how much room a disk has.

use std::path::Path;

/// The bytes that may still be written below `directory`. `None` if that is not known: a file system without a size
/// reports no blocks at all.
pub fn free_bytes(directory: &Path) -> Option<u64> {
    let disk = rustix::fs::statvfs(directory).ok().filter(|disk| disk.f_blocks > 0)?;
    Some(disk.f_bavail.saturating_mul(disk.f_frsize))
}
