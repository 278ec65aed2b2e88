//! Takes a problem in: as a run's JSON, or as a package.

use std::{fs::File, pin::pin, sync::Arc};

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use tokio::{
    io::{AsyncWriteExt, BufWriter},
    runtime::Handle,
    task::spawn_blocking,
};

use super::{
    definition::Definition,
    error::ProblemError,
    package::{self, Archive, Solutions},
    service::{Problems, check_shared_with},
    stored::Requester,
};
use crate::{
    config::Limit,
    model::{Environment, EnvironmentId},
    runs::native::RunRequest,
};

const SPOOL_BUFFER_BYTES: usize = 1 << 20;

/// What a package has no place for.
#[derive(Clone, Debug)]
pub struct PackageOptions {
    pub shared_with: Option<Vec<String>>,
    pub accept: Option<Vec<String>>,
    pub environment: Option<EnvironmentId>,
    /// Seconds, in place of the package's time limit.
    pub cpu_time_limit: Option<f64>,
    /// Whether text files lose their byte-order marks and CRLF line ends.
    pub normalize: bool,
}

/// A package that has become a problem.
pub struct StoredPackage {
    pub is_new: bool,
    /// A file without a name, which is gone once it is dropped.
    pub zip: File,
}

impl Problems {
    /// The bound on a package's zip.
    pub fn package_limit(&self) -> Limit {
        self.0.settings.problems.package_size
    }

    /// Stores a run's fields as a problem, and tells whether it is new. `environments` are those of the requester.
    pub async fn put_json(
        &self,
        requester: &Requester,
        id: &str,
        mut request: RunRequest,
        environments: &[Arc<Environment>],
    ) -> Result<bool, ProblemError> {
        self.check_may_put(requester, id).await?;
        let shared_with = request.shared_with.take();
        check_shared_with(shared_with.as_deref())?;
        let service = self.0.clone();
        let translate = spawn_blocking(move || {
            request.check_times(&service.settings.runs)?;
            let accept = request.accept.take();
            let mut definition = Definition { task: request.into_task(&service.catalogue)?, ..Definition::default() };
            definition.set_accept(accept)?;
            definition.task.check_limits(&service.settings.runs).map(|()| definition)
        });
        let definition = translate.await??;
        definition.check_fits(environments)?;
        self.put(requester, id, definition, shared_with, self.stage()).await
    }

    /// Imports a zip as a problem. The caller holds the stream to `package_limit`.
    pub async fn put_package<E: From<ProblemError>>(
        &self,
        requester: &Requester,
        id: &str,
        zip: impl Stream<Item = Result<Bytes, E>>,
        options: PackageOptions,
        environments: &[Arc<Environment>],
    ) -> Result<StoredPackage, E> {
        self.check_may_put(requester, id).await?;
        check_shared_with(options.shared_with.as_deref()).map_err(ProblemError::from)?;
        // A token's uploads go one at a time, which bounds the disk that they take and leaves others their turn.
        let _turn = self.turn(format!("upload by {}", requester.name)).await;
        let zip = self.spool(zip).await?;
        let imported = zip.try_clone().map_err(ProblemError::from)?;
        Ok(StoredPackage { is_new: self.import(requester, id, imported, options, environments).await?, zip })
    }

    /// Reads the solutions of a package, which are no part of its problem.
    pub async fn read_solutions(&self, zip: File) -> Result<Solutions, ProblemError> {
        let service = self.0.clone();
        let read = spawn_blocking(move || {
            Solutions::read(&mut Archive::open(zip, &service.settings.problems, true)?, &service.catalogue)
        });
        Ok(read.await??)
    }

    /// Writes a stream to a file without a name. A zip can only be read from its end.
    async fn spool<E: From<ProblemError>>(&self, chunks: impl Stream<Item = Result<Bytes, E>>) -> Result<File, E> {
        let directory = self.0.stores.data().path().to_owned();
        let file = spawn_blocking(|| tempfile::tempfile_in(directory)).await.map_err(ProblemError::from)?;
        let file = tokio::fs::File::from_std(file.map_err(ProblemError::from)?);
        let mut writer = BufWriter::with_capacity(SPOOL_BUFFER_BYTES, file);
        let mut chunks = pin!(chunks);
        while let Some(chunk) = chunks.next().await {
            writer.write_all(&chunk?).await.map_err(ProblemError::from)?;
        }
        writer.flush().await.map_err(ProblemError::from)?;
        Ok(writer.into_inner().into_std().await)
    }

    async fn import(
        &self,
        requester: &Requester,
        id: &str,
        zip: File,
        options: PackageOptions,
        environments: &[Arc<Environment>],
    ) -> Result<bool, ProblemError> {
        let permit = self.0.imports.clone().acquire_owned().await.expect("the semaphore is never closed");
        let (service, mut staged, runtime) = (self.0.clone(), self.stage(), Handle::current());
        let environments = environments.to_vec();
        let import = spawn_blocking(move || {
            let _permit = permit;
            let mut archive = Archive::open(zip, &service.settings.problems, options.normalize)?;
            let mut plan = package::plan(&mut archive, &service.catalogue, &service.settings.runs)?;
            let definition = &mut plan.definition;
            definition.task.environment = options.environment;
            definition.set_accept(options.accept)?;
            if let Some(seconds) = options.cpu_time_limit {
                definition.set_time_limit("cpuTimeLimit", seconds, &service.settings.runs)?;
            }
            definition.check_fits(&environments)?;
            let definition = plan.load(&mut archive, &service.settings.runs, |archive, path| {
                let mut writer = service.blobs.writer()?;
                archive.copy(path, &mut writer)?;
                let pinned = runtime.block_on(service.blobs.commit(writer))?;
                let blob = pinned.blob();
                staged.pins.push(pinned);
                Ok(blob)
            })?;
            Ok::<_, ProblemError>((definition, staged))
        });
        let (definition, staged) = import.await??;
        self.put(requester, id, definition, options.shared_with, staged).await
    }
}
