//! Protects blobs that are in use from a sweep, while no index names them.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use parking_lot::Mutex;

use crate::model::blob::{Blob, BlobId};

#[derive(Default)]
pub(super) struct Pins {
    counts: HashMap<BlobId, usize>,
    /// During a sweep: all that has been pinned since it began. The sweep may have read the index before it named them.
    spared: Option<HashSet<BlobId>>,
}

impl Pins {
    pub fn is_spared(&self, id: BlobId) -> bool {
        self.spared.as_ref().is_some_and(|spared| spared.contains(&id))
    }
}

/// A blob that no sweep frees while this value lives.
#[must_use = "a sweep may free the blob once this is dropped"]
pub struct Pinned {
    blob: Blob,
    pins: Arc<Mutex<Pins>>,
}

impl Pinned {
    pub(super) fn new(pins: &Arc<Mutex<Pins>>, blob: Blob) -> Self {
        let mut locked = pins.lock();
        *locked.counts.entry(blob.id).or_default() += 1;
        if let Some(spared) = &mut locked.spared {
            spared.insert(blob.id);
        }
        Self { blob, pins: pins.clone() }
    }

    pub fn blob(&self) -> Blob {
        self.blob
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        let counts = &mut self.pins.lock().counts;
        match counts.get_mut(&self.blob.id) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(counts.remove(&self.blob.id)),
        }
    }
}

/// Records pins for as long as a sweep lasts.
pub(super) struct SweepGuard<'a>(&'a Mutex<Pins>);

impl<'a> SweepGuard<'a> {
    pub fn begin(pins: &'a Mutex<Pins>) -> Self {
        let mut locked = pins.lock();
        locked.spared = Some(locked.counts.keys().copied().collect());
        Self(pins)
    }
}

impl Drop for SweepGuard<'_> {
    fn drop(&mut self) {
        self.0.lock().spared = None;
    }
}
