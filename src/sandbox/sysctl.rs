//! Writing kernel settings.

use std::os::fd::BorrowedFd;

use rustix::fs::{Mode, OFlags, openat};

/// An open `/proc/sys`, which holds the settings of the caller's namespaces.
pub struct Sysctl<'a>(pub BorrowedFd<'a>);

impl Sysctl<'_> {
    /// Writes a setting and ignores a refusal. Confinement rests on none of them, and older kernels keep
    /// some for the machine's root.
    pub fn set(&self, name: &str, value: impl ToString) {
        if let Ok(file) = openat(self.0, name, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty()) {
            let _ = rustix::io::write(file, value.to_string().as_bytes());
        }
    }
}
