//! Work on this machine, for the backends that keep their own files and processes.

use super::contract::{BackendError, Result};

/// Turns a fault of this machine, which may be transient, into a backend's error.
pub fn fault(error: impl Into<anyhow::Error>) -> BackendError {
    BackendError::Unreachable(format!("{:#}", error.into()))
}

/// Runs `work` to its end on a thread that may block, even if the caller stops waiting.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(fault)?
}
