//! The C library keeps memory that was freed, so after a burst a process would stay as large as it was.
#![allow(unsafe_code)]

/// Gives freed memory back to the kernel.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: touches only free memory, under the allocator's locks.
    unsafe {
        libc::malloc_trim(0)
    };
}

/// Makes each large buffer a mapping of its own, which goes back to the kernel when it is freed.
///
/// By default the threshold rises to the largest buffer that was freed, up to 32 MiB. Every thread that has built one
/// large response would then keep that much.
#[cfg(feature = "server")]
pub fn map_large_buffers() {
    #[cfg(target_env = "gnu")]
    // SAFETY: sets two thresholds, under the allocator's lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 768 << 10);
        // Without this, setting the first would leave it at 128 KiB, and heaps would shrink and grow all the time.
        libc::mallopt(libc::M_TRIM_THRESHOLD, 4 << 20);
    }
}
