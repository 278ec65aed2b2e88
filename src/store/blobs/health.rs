//! Whether the blob store answers.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::store::error::StoreError;

/// What the latest probe has found. A store that is never probed counts as in service. It is cheap to clone.
#[derive(Clone, Default)]
pub struct Health(Arc<Shared>);

#[derive(Default)]
struct Shared {
    outage: Mutex<Option<StoreError>>,
    doubted: Notify,
}

pub(super) fn unreachable(cause: impl std::fmt::Display) -> StoreError {
    StoreError::Unreachable(format!("the blob store is out of service: {cause}"))
}

impl Health {
    /// Why the store is away, if it is.
    pub fn outage(&self) -> Option<StoreError> {
        self.0.outage.lock().clone()
    }

    /// Records a probe's finding, and logs a change. An outage keeps its first cause.
    pub(super) fn record(&self, found: Result<(), StoreError>) {
        let mut outage = self.0.outage.lock();
        match (found, &*outage) {
            (Ok(()), Some(_)) => {
                tracing::info!("the blob store is in service again");
                *outage = None;
            }
            (Err(error), None) => {
                tracing::error!("{error}");
                *outage = Some(error);
            }
            _ => {}
        }
    }

    /// Asks for a probe now, since an operation has failed.
    pub(super) fn doubt(&self) {
        self.0.doubted.notify_one();
    }

    pub(super) async fn doubted(&self) {
        self.0.doubted.notified().await;
    }
}
