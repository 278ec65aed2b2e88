//! The backend's traits, each passed on to the part that does the job.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use async_trait::async_trait;
use futures_util::{future::BoxFuture, stream::BoxStream};

use super::{
    cluster::Cluster,
    environments::Environments,
    error::Result,
    events,
    exec::{Channels, ExecError},
    job,
    lock::Lock,
    runners::Runners,
};
use crate::{
    backend::{
        Backend, BackendError, ByteStream, Capabilities, EnvironmentStore, Hint, Leadership, Parts, Progress,
        RecordStore, RunnerInfo, RunnerLimits, engine,
    },
    config::{DataDir, PullPolicy, Settings},
    model::{Environment, EnvironmentId, EnvironmentSpec, IdleBehavior, Record, RunnerId, StoredEnvironments},
};

struct Nomad {
    cluster: Arc<Cluster>,
    /// The host volumes that an environment may mount.
    mount_sources: Vec<String>,
    environments: Environments,
    runners: Runners,
    channels: Channels,
    lock: Arc<Lock>,
    /// The Raft index of the last listing, from which a watch continues.
    listed_at: AtomicU64,
}

/// Opens the backend. It fails if Nomad refuses the job template.
pub async fn open(settings: &Settings, data: &DataDir) -> anyhow::Result<Parts> {
    let cluster = Arc::new(Cluster::new(&settings.nomad)?);
    // A Nomad that is down does not stop the start: `acquire` asks again.
    if let Ok(Err(BackendError::Rejected(cause))) =
        tokio::time::timeout(Duration::from_secs(10), cluster.template()).await
    {
        anyhow::bail!(cause);
    }
    Ok(Parts::of_engine(Arc::new(Nomad {
        mount_sources: settings.pool.mount_sources.clone(),
        environments: Environments::new(Arc::clone(&cluster), &settings.images),
        runners: Runners::new(Arc::clone(&cluster), settings.images.pull == PullPolicy::Always),
        channels: Channels::new(Arc::clone(&cluster)),
        lock: Lock::new(Arc::clone(&cluster.client), data.server_id()),
        listed_at: AtomicU64::new(0),
        cluster,
    })))
}

#[async_trait]
impl Backend for Nomad {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            name: "nomad",
            keeps_idle_runners: true,
            creates_at_once: 8,
            updates_at_once: 16,
            deletes_at_once: 8,
            runs_at_once: 16,
            // Nomad gives up on a pull after five minutes, and then tells why.
            boot_timeout: Duration::from_secs(360),
            needs_filler: false,
            descriptors_of_a_runner: Some(1),
            refill_delay: Duration::ZERO,
        }
    }

    fn limits(&self, spec: &EnvironmentSpec) -> RunnerLimits {
        let template = self.cluster.parsed_template();
        RunnerLimits {
            processes: spec.pids_limit.or_else(|| template?.pids_limit()),
            disk_bytes: spec.disk_limit.map(|limit| limit.bytes()).or_else(|| template?.disk_quota()),
            own_disk: false,
        }
    }

    fn check(&self, spec: &EnvironmentSpec) -> Result<(), String> {
        job::check(spec)?;
        engine::check_mounts_allowed(spec, &self.mount_sources)
    }

    async fn resolve(&self, spec: &EnvironmentSpec, progress: Progress) -> Result<Option<String>> {
        self.check(spec).map_err(BackendError::Rejected)?;
        self.environments.resolve(spec, progress).await
    }

    async fn list(&self) -> Result<Vec<RunnerInfo>> {
        let (jobs, index) = self.cluster.client.list("jobs", &[]).await?;
        let runners = self.runners.list(&jobs).await?;
        self.environments.revive_dead_templates(&jobs).await;
        self.listed_at.store(index, Ordering::Relaxed);
        Ok(runners)
    }

    async fn watch(&self) -> Result<BoxStream<'static, Hint>> {
        events::watch(&self.cluster.client, self.listed_at.load(Ordering::Relaxed)).await
    }

    async fn inspect(&self, id: &RunnerId) -> Result<RunnerInfo> {
        self.runners.inspect(id).await
    }

    async fn create(&self, id: &RunnerId, environment: &Environment, record: &Record) -> Result<RunnerInfo> {
        self.runners.create(id, environment, record).await
    }

    async fn connect(&self, id: &RunnerId) -> Result<Box<dyn ByteStream>> {
        // `Rejected` destroys the runner, and an expired token must not end leases.
        let (target, record) = self.runners.target(id).await.map_err(|error| match error {
            BackendError::Rejected(cause) => BackendError::Unreachable(cause),
            error => error,
        })?;
        let is_expendable = record.lease.is_none() && record.idle_behavior != IdleBehavior::Hold;
        self.channels.connect(&target).await.map_err(|error| match error {
            // A busy node can report a task as running, and yet refuse every exec in it for good.
            ExecError::TaskNotStarted(cause) if is_expendable => {
                BackendError::Rejected(format!("its node does not know that it runs; another may work: {cause}"))
            }
            ExecError::Denied if id.is_trial() => BackendError::Rejected(error.to_string()),
            ExecError::UnfitImage(cause) => BackendError::Rejected(cause),
            error => BackendError::Unreachable(error.to_string()),
        })
    }

    async fn destroy(&self, id: &RunnerId, expected: &Record) -> Result<()> {
        self.runners.destroy(id, expected).await
    }
}

#[async_trait]
impl Leadership for Nomad {
    async fn acquire(&self) -> Result<BoxFuture<'static, ()>> {
        // A server that cannot make jobs must not keep another from leading.
        self.cluster.template().await?;
        Ok(self.lock.acquire().await?)
    }

    async fn release(&self) {
        self.lock.release().await;
    }
}

#[async_trait]
impl EnvironmentStore for Nomad {
    async fn load(&self) -> Result<StoredEnvironments> {
        self.environments.load().await
    }

    async fn store(&self, environment: &Environment) -> Result<()> {
        self.environments.store(environment).await
    }

    async fn delete(&self, id: EnvironmentId) -> Result<()> {
        self.environments.delete(id).await
    }
}

#[async_trait]
impl RecordStore for Nomad {
    async fn write_record(&self, id: &RunnerId, expected: &Record, new: &Record) -> Result<()> {
        self.runners.write_record(id, expected, new).await
    }
}
