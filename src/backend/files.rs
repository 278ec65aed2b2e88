//! Lets the backends that have no engine to store things in use files in the data directory.

use async_trait::async_trait;

use super::{
    blocking::{blocking, fault},
    contract::{BackendError, EnvironmentStore, Result},
};
use crate::{
    model::{Environment, EnvironmentId, StoredEnvironments},
    store::{environment_files::EnvironmentFiles, runner_file::WriteError},
};

#[async_trait]
impl EnvironmentStore for EnvironmentFiles {
    async fn load(&self) -> Result<StoredEnvironments> {
        on_blocking_thread(self, EnvironmentFiles::load).await
    }

    async fn store(&self, environment: &Environment) -> Result<()> {
        let environment = environment.clone();
        on_blocking_thread(self, move |files| EnvironmentFiles::store(files, &environment)).await
    }

    async fn delete(&self, id: EnvironmentId) -> Result<()> {
        on_blocking_thread(self, move |files| EnvironmentFiles::delete(files, id)).await
    }
}

async fn on_blocking_thread<T: Send + 'static>(
    files: &EnvironmentFiles,
    work: impl FnOnce(&EnvironmentFiles) -> anyhow::Result<T> + Send + 'static,
) -> Result<T> {
    let files = files.clone();
    blocking(move || work(&files).map_err(fault)).await
}

impl From<WriteError> for BackendError {
    fn from(error: WriteError) -> Self {
        match error {
            WriteError::Gone => Self::Gone,
            WriteError::Conflict => Self::Conflict,
            WriteError::TooLong => Self::Rejected(error.to_string()),
            WriteError::Io { .. } => Self::Unreachable(error.to_string()),
        }
    }
}
