//! Runners as Nomad jobs, in the layout that Poseidon uses.

mod client;
mod cluster;
mod doctor;
mod environments;
mod events;
mod exec;
mod job;
mod layout;
mod lock;
mod phase;
mod runners;
mod tls;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use async_trait::async_trait;
pub use doctor::diagnose;
use futures_util::{future::BoxFuture, stream::BoxStream};

use self::{cluster::Cluster, environments::Environments, exec::Channels, lock::Lock, runners::Runners};
use super::{
    Backend, BackendError, ByteStream, Capabilities, EnvironmentStore, Hint, Leadership, Parts, Progress, RecordStore,
    RunnerInfo, RunnerLimits,
};
use crate::{
    config::{DataDir, PullPolicy, Settings},
    model::{Environment, EnvironmentId, EnvironmentSpec, IdleBehavior, Record, RunnerId, StoredEnvironments},
};

type Result<T, E = BackendError> = std::result::Result<T, E>;

const OPEN_BRIDGE: &str = "on Nomad's own bridge, runners with network access reach private addresses and each other; \
    install the network from deploy/nomad and set TIDEPOOL_NOMAD_NETWORK_MODE=cni/tidepool";

struct Nomad {
    cluster: Arc<Cluster>,
    environments: Environments,
    runners: Runners,
    channels: Channels,
    lock: Arc<Lock>,
    /// The Raft index of the last listing, from which a watch goes on.
    listed_at: AtomicU64,
}

pub async fn open(settings: &Settings, data: &DataDir) -> anyhow::Result<Parts> {
    let cluster = Arc::new(Cluster::new(&settings.nomad)?);
    // A Nomad that is down does not stop the start: `acquire` asks again.
    if let Ok(Err(BackendError::Rejected(cause))) =
        tokio::time::timeout(Duration::from_secs(10), cluster.template()).await
    {
        anyhow::bail!(cause);
    }
    Ok(Parts::of_engine(Arc::new(Nomad {
        environments: Environments::new(Arc::clone(&cluster), &settings.images),
        runners: Runners::new(Arc::clone(&cluster), settings.images.pull == PullPolicy::Always),
        channels: Channels::new(Arc::clone(&cluster)),
        lock: Lock::new(Arc::clone(&cluster), data.server_id()),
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
        }
    }

    fn limits(&self, spec: &EnvironmentSpec) -> RunnerLimits {
        RunnerLimits {
            processes: spec.pids_limit,
            disk_bytes: spec.disk_limit.map(|limit| limit.bytes()),
            own_disk: false,
        }
    }

    fn check(&self, spec: &EnvironmentSpec) -> std::result::Result<(), String> {
        job::check(spec)
    }

    async fn resolve(&self, spec: &EnvironmentSpec, progress: Progress) -> Result<Option<String>> {
        self.environments.resolve(spec, progress).await
    }

    async fn list(&self) -> Result<Vec<RunnerInfo>> {
        let (jobs, index) = self.cluster.client.list("jobs", &[]).await?;
        let runners = self.runners.list(&jobs).await?;
        self.environments.revive(&jobs).await;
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
        // A rejection costs the runner, and an expired token must not cost leases.
        let (target, record) = self.runners.target(id).await.map_err(|error| match error {
            BackendError::Rejected(cause) => BackendError::Unreachable(cause),
            error => error,
        })?;
        let expendable = record.lease.is_none() && record.idle_behavior != IdleBehavior::Hold;
        self.channels.connect(&target).await.map_err(|error| match error {
            // A busy client can report a task as running, and yet refuse every exec in it for good.
            BackendError::Unreachable(cause) if expendable && cause.contains(exec::NOT_STARTED) => {
                BackendError::Rejected(format!("its node does not know that it runs; another may work: {cause}"))
            }
            BackendError::Unreachable(cause) if id.is_trial() && cause.contains(exec::DENIED) => {
                BackendError::Rejected(format!("{cause}; NOMAD_TOKEN needs alloc-exec"))
            }
            error => error,
        })
    }

    async fn destroy(&self, id: &RunnerId, _expected: &Record) -> Result<()> {
        self.runners.destroy(id).await
    }
}

#[async_trait]
impl Leadership for Nomad {
    async fn acquire(&self) -> Result<BoxFuture<'static, ()>> {
        self.cluster.template().await?;
        self.lock.take().await
    }

    async fn release(&self) {
        self.lock.release().await;
    }
}

#[async_trait]
impl EnvironmentStore for Nomad {
    async fn load(&self) -> Result<StoredEnvironments> {
        self.environments.load().await.map(StoredEnvironments::from)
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
