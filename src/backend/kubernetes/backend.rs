//! The backend's traits, each passed on to the part that does the job.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::{future::BoxFuture, stream::BoxStream};
use tokio_util::task::AbortOnDropHandle;

use super::{
    cluster::Cluster,
    environments::Environments,
    error::Result,
    exec::Exec,
    gates::Gates,
    lock::Lock,
    maintenance::Maintenance,
    manifest, objects,
    probe::Probe,
    runners::{self, Runners},
    watch,
};
use crate::{
    backend::{
        Backend, BackendError, ByteStream, Capabilities, EnvironmentStore, Hint, Leadership, Parts, Phase, Progress,
        RecordStore, RunnerInfo, RunnerLimits, bootstrap, engine,
    },
    config::{DataDir, Settings},
    model::{Environment, EnvironmentId, EnvironmentSpec, Record, RunnerId, StoredEnvironments},
};

const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

struct Kubernetes {
    cluster: Arc<Cluster>,
    server_id: String,
    /// The volumes that an environment may mount.
    mount_sources: Vec<String>,
    environments: Environments,
    runners: Arc<Runners>,
    gates: Arc<Gates>,
    maintenance: Arc<Maintenance>,
    lock: Arc<Lock>,
}

/// Opens the backend. It sends no request.
pub async fn open(settings: &Settings, data: &DataDir) -> anyhow::Result<Parts> {
    let cluster = Arc::new(Cluster::new(settings).await?);
    let gates = Arc::new(Gates::new(Arc::clone(&cluster))?);
    tracing::info!(server = cluster.api.server, namespace = cluster.api.namespace, "runners are pods");
    if !cluster.settings.require_isolation {
        tracing::warn!("runners may reach the whole cluster: TIDEPOOL_KUBERNETES_REQUIRE_ISOLATION is off");
    }
    if !cluster.settings.require_pids_limit {
        tracing::warn!("runners may have no process limit: TIDEPOOL_KUBERNETES_REQUIRE_PIDS_LIMIT is off");
    }
    let runners = Arc::new(Runners::new(Arc::clone(&cluster)));
    Ok(Parts::of_engine(Arc::new(Kubernetes {
        server_id: data.server_id().into(),
        mount_sources: settings.pool.mount_sources.clone(),
        environments: Environments::new(cluster.api.clone()),
        maintenance: Arc::new(Maintenance::new(Arc::clone(&cluster), Arc::clone(&runners))),
        lock: Arc::new(Lock::new(cluster.api.clone(), data.server_id(), cluster.settings.lock_duration)),
        runners,
        gates,
        cluster,
    })))
}

#[async_trait]
impl Backend for Kubernetes {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            name: "kubernetes",
            keeps_idle_runners: true,
            creates_at_once: 16,
            updates_at_once: 32,
            deletes_at_once: 16,
            runs_at_once: 16,
            boot_timeout: Duration::from_secs(600),
            needs_filler: false,
            descriptors_of_a_runner: Some(1),
            refill_delay: Duration::ZERO,
        }
    }

    fn unhealthy(&self) -> Option<String> {
        self.gates.allow_create().err().map(|problem| problem.to_string())
    }

    fn limits(&self, spec: &EnvironmentSpec) -> RunnerLimits {
        let disk_bytes = spec.disk_limit.map_or(self.cluster.settings.disk_limit.max, |limit| limit.bytes());
        RunnerLimits { processes: None, disk_bytes: Some(disk_bytes), own_disk: false }
    }

    fn check(&self, spec: &EnvironmentSpec) -> Result<(), String> {
        manifest::check(spec)?;
        engine::check_mounts_allowed(spec, &self.mount_sources)
    }

    async fn start(&self) -> Result<BoxFuture<'static, ()>> {
        let gates = Arc::clone(&self.gates);
        let maintenance = Arc::clone(&self.maintenance);
        let server_id = self.server_id.clone();
        // A task of its own, so that reading a long listing delays neither the pool nor the lock's renewal.
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::join!(maintenance.run(), gates.run(&server_id));
        }));
        Ok(Box::pin(async move {
            if let Err(Ok(panic)) = task.await.map_err(|error| error.try_into_panic()) {
                std::panic::resume_unwind(panic)
            }
        }))
    }

    async fn resolve(&self, spec: &EnvironmentSpec, _: Progress) -> Result<Option<String>> {
        self.check(spec).map_err(BackendError::Rejected)?;
        // An update that arrives just after the start waits for the probe, and does not fail for it.
        self.gates.wait_for_first_probe().await;
        self.gates.refuse_if_unsafe()?;
        // The trial runner gives the digest: only the nodes are sure to reach the registry.
        Ok(None)
    }

    async fn list(&self) -> Result<Vec<RunnerInfo>> {
        self.runners.list().await
    }

    async fn watch(&self) -> Result<BoxStream<'static, Hint>> {
        watch::watch(Arc::clone(&self.cluster)).await
    }

    async fn inspect(&self, id: &RunnerId) -> Result<RunnerInfo> {
        self.runners.inspect(id).await
    }

    async fn create(&self, id: &RunnerId, environment: &Environment, record: &Record) -> Result<RunnerInfo> {
        self.gates.allow_create()?;
        self.runners.create(id, environment, record).await
    }

    async fn connect(&self, id: &RunnerId) -> Result<Box<dyn ByteStream>> {
        let exec = Exec::open(&self.cluster.api, &objects::name_of(id), &bootstrap::command()).await;
        // An exec goes by name, so the pod is read afterwards: that shows which pod the name meant.
        if let Phase::Ended(_) = self.runners.inspect(id).await?.phase {
            return Err(BackendError::Gone);
        }
        // A refused exec says nothing about the image, whatever its status: the kubelet may be starting.
        let exec = exec.map_err(|error| BackendError::Unreachable(error.to_string()))?;
        bootstrap::start_agent(exec).await
    }

    async fn destroy(&self, id: &RunnerId, expected: &Record) -> Result<()> {
        self.runners.destroy(id, expected).await
    }
}

#[async_trait]
impl Leadership for Kubernetes {
    async fn acquire(&self) -> Result<BoxFuture<'static, ()>> {
        let lock = Arc::clone(&self.lock);
        lock.acquire().await?;
        Ok(Box::pin(async move { lock.renew_until_lost().await }))
    }

    async fn release(&self) {
        let probe = Probe { cluster: &self.cluster, owner: &self.server_id };
        let releasing = async { tokio::join!(self.lock.release(), probe.remove_pods()).0 };
        if !matches!(tokio::time::timeout(RELEASE_TIMEOUT, releasing).await, Ok(Ok(()))) {
            tracing::warn!("could not give up the Lease: a standby takes over once it expires");
        }
    }
}

#[async_trait]
impl EnvironmentStore for Kubernetes {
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
impl RecordStore for Kubernetes {
    async fn write_record(&self, id: &RunnerId, expected: &Record, new: &Record) -> Result<()> {
        if runners::begins_lease(expected, new) {
            self.gates.refuse_if_unsafe()?;
        }
        self.runners.write_record(id, expected, new).await
    }
}
