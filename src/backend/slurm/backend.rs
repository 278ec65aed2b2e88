//! The Slurm backend's answers to the pool.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::{StreamExt, future::BoxFuture, stream::BoxStream};
use tokio::time::Instant;

use super::{Result, blocking, cluster::Cluster, fault, fleet::Fleet};
use crate::{
    backend::{Backend, ByteStream, Capabilities, Hint, Parts, Progress, RecordStore, RunnerInfo, RunnerLimits},
    config::{DataDir, Settings},
    model::{Environment, EnvironmentSpec, Record, RunnerId},
    store::environment_files::{self, EnvironmentFiles},
};

/// Opens the backend, and checks only the settings. The cluster may be out of reach: `/ready` then says so.
pub async fn open(settings: &Settings, data: &DataDir) -> anyhow::Result<Parts> {
    let directory = data.path().join("slurm");
    let cluster = Cluster::new(settings, data.server_id(), directory.join("ssh"))?;
    let environments = Arc::new(EnvironmentFiles::open(environment_files::directory(settings, data))?);
    let slurm = Arc::new(Slurm { fleet: Arc::new(Fleet::new(cluster, directory.join("runners"))) });
    // The lock on the data directory is enough, since jobs are named for that directory's id.
    Ok(Parts { backend: slurm.clone(), leadership: None, environments, records: slurm })
}

struct Slurm {
    fleet: Arc<Fleet>,
}

#[async_trait]
impl Backend for Slurm {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            name: "slurm",
            keeps_idle_runners: true,
            // The controller is shared with the whole cluster.
            creates_at_once: 4,
            updates_at_once: 32,
            deletes_at_once: 4,
            runs_at_once: 8,
            // A node may have to be powered up first.
            boot_timeout: Duration::from_secs(600),
            needs_filler: true,
            // The three streams of `srun`, and its pidfd.
            descriptors_of_a_runner: Some(4),
            refill_delay: Duration::ZERO,
        }
    }

    async fn start(&self) -> Result<BoxFuture<'static, ()>> {
        let fleet = self.fleet.clone();
        blocking(move || fleet.recover().map_err(fault)).await?;
        Ok(Box::pin(std::future::pending()))
    }

    fn limits(&self, spec: &EnvironmentSpec) -> RunnerLimits {
        let settings = &self.fleet.cluster.settings;
        RunnerLimits::with_files_in_memory(spec, settings.pids_limit, settings.disk_limit.max)
    }

    fn check(&self, spec: &EnvironmentSpec) -> std::result::Result<(), String> {
        self.fleet.cluster.check(spec)
    }

    /// Checks what the login node can tell. Slurm checks the rest when the trial runner is submitted.
    async fn resolve(&self, spec: &EnvironmentSpec, _: Progress) -> Result<Option<String>> {
        self.fleet.cluster.resolve(spec).await
    }

    async fn list(&self) -> Result<Vec<RunnerInfo>> {
        self.fleet.refresh(Instant::now()).await?;
        Ok(self.fleet.list())
    }

    async fn watch(&self) -> Result<BoxStream<'static, Hint>> {
        let rounds = futures_util::stream::unfold(self.fleet.clone(), async |fleet| {
            let hints = fleet.next_hints().await.ok()?;
            Some((futures_util::stream::iter(hints), fleet))
        });
        Ok(rounds.flatten().boxed())
    }

    async fn inspect(&self, id: &RunnerId) -> Result<RunnerInfo> {
        self.fleet.inspect(id).await
    }

    /// Submits in a task of its own, so that a job that Slurm has accepted is always recorded.
    async fn create(&self, id: &RunnerId, environment: &Environment, record: &Record) -> Result<RunnerInfo> {
        let (fleet, id, environment, record) = (self.fleet.clone(), id.clone(), environment.clone(), record.clone());
        tokio::spawn(async move { fleet.create(id, &environment, record).await }).await.map_err(fault)?
    }

    async fn connect(&self, id: &RunnerId) -> Result<Box<dyn ByteStream>> {
        Ok(Box::new(self.fleet.connect(id).await?))
    }

    async fn destroy(&self, id: &RunnerId, expected: &Record) -> Result<()> {
        self.fleet.destroy(id, expected).await
    }
}

#[async_trait]
impl RecordStore for Slurm {
    async fn write_record(&self, id: &RunnerId, expected: &Record, new: &Record) -> Result<()> {
        let (runner, expected, new) = (self.fleet.get(id)?, expected.clone(), new.clone());
        blocking(move || Ok(runner.file.swap_record(&expected, &new)?)).await
    }
}
