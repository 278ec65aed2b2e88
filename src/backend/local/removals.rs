//! Puts off removing the cgroups of ended runners while further runners are being ended. The calls block.
//!
//! To remove a memory cgroup, the kernel visits every mounted file system, and each living runner has
//! several. Removing thousands of runners one after another would take time by the square of their number.

use std::path::PathBuf;

use parking_lot::Mutex;

use super::cgroups;

/// With this many cgroups waiting, they are removed whatever else is under way.
const MAX_WAITING: usize = 16_384;

#[derive(Default)]
pub struct Removals(Mutex<State>);

#[derive(Default)]
struct State {
    under_way: usize,
    waiting: Vec<PathBuf>,
}

/// The ending of one runner. The last one to be dropped removes the cgroups of all.
pub struct Removal<'a>(&'a Mutex<State>);

impl Removals {
    pub fn begin(&self) -> Removal<'_> {
        self.0.lock().under_way += 1;
        Removal(&self.0)
    }
}

impl Removal<'_> {
    /// Hands over cgroups in which no process is left.
    pub fn remove_later(&self, cgroups: &[PathBuf]) {
        self.0.lock().waiting.extend_from_slice(cgroups);
    }
}

impl Drop for Removal<'_> {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.under_way -= 1;
        if state.under_way > 0 && state.waiting.len() < MAX_WAITING {
            return;
        }
        let waiting = std::mem::take(&mut state.waiting);
        drop(state);
        for cgroup in waiting {
            // The next sweep tries again.
            if let Err(error) = cgroups::remove(&cgroup) {
                tracing::warn!("{error:#}");
            }
        }
    }
}
