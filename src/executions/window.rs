//! How much unacknowledged output a session may keep, within the memory that all sessions share for that.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::config::LimitSettings;

/// The most output that is sent past the last acknowledged byte, and kept for a resume.
const LARGE: usize = 1 << 20;
/// The window that every session has. It is enough for a client that acknowledges every 256 KiB, as it is asked to.
const SMALL: usize = 320 << 10;

/// Hands out the large windows that fit into `limits.output_memory`.
#[derive(Clone)]
pub struct Windows(Arc<Semaphore>);

/// One session's window. It is large only while the session needs that, and there is room.
pub struct Window {
    all: Windows,
    large: Option<OwnedSemaphorePermit>,
}

impl Windows {
    pub fn new(limits: &LimitSettings) -> Self {
        Self(Arc::new(Semaphore::new(limits.output_memory.as_usize() / LARGE)))
    }

    pub fn open(&self) -> Window {
        Window { all: self.clone(), large: None }
    }
}

impl Window {
    pub fn size(&self) -> usize {
        if self.large.is_some() { LARGE } else { SMALL }
    }

    /// Grows if the `kept` bytes fill it, and there is room.
    pub fn grow(&mut self, kept: usize) {
        if kept >= SMALL && self.large.is_none() {
            self.large = self.all.0.clone().try_acquire_owned().ok();
        }
    }

    /// Gives its room back if the `kept` bytes do not need it.
    pub fn shrink(&mut self, kept: usize) {
        self.large.take_if(|_| kept < SMALL);
    }
}
