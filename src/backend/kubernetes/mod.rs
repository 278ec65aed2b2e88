//! The Kubernetes backend: a runner is a pod, and its stream is an exec session.

mod checks;
mod client;
mod doctor;
mod environments;
mod etcd;
mod exec;
mod gates;
mod lock;
mod manifest;
mod objects;
mod probe;
mod runners;
mod survey;
mod tracker;
mod upkeep;
mod watch;

use std::{collections::HashSet, sync::Arc, time::Duration};

use async_trait::async_trait;
pub use doctor::diagnose;
use futures_util::{future::BoxFuture, stream::BoxStream};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch::Sender;
use tokio_util::task::AbortOnDropHandle;

use self::{
    client::Api, environments::Environments, etcd::Etcd, exec::Exec, gates::Proof, lock::Lock, manifest::Template,
    probe::Probe, survey::Survey, tracker::Tracker,
};
use super::{
    Backend, BackendError, ByteStream, Capabilities, EnvironmentStore, Hint, Leadership, Parts, Phase, Progress,
    RecordStore, RunnerInfo, RunnerLimits, bootstrap,
};
use crate::{
    config::{DataDir, KubernetesSettings, Settings},
    model::{Environment, EnvironmentId, EnvironmentSpec, Record, RunnerId, StoredEnvironments},
};

type Result<T, E = BackendError> = std::result::Result<T, E>;

struct Cluster {
    api: Api,
    settings: KubernetesSettings,
    server_id: String,
    template: Template,
    lock: Lock,
    environments: Environments,
    tracker: Mutex<Tracker>,
    /// Runners whose service may exist before their pod does.
    creating: Mutex<HashSet<RunnerId>>,
    survey: Arc<Mutex<Survey>>,
    etcd: Option<Etcd>,
    etcd_problem: Sender<Option<String>>,
    proof: Sender<Proof>,
}

pub async fn open(settings: &Settings, data: &DataDir) -> anyhow::Result<Parts> {
    let cluster = Cluster::new(settings, data).await?;
    tracing::info!(server = cluster.api.server, namespace = cluster.api.namespace, "runners are pods");
    if !cluster.settings.require_isolation {
        tracing::warn!("runners may reach the whole cluster: TIDEPOOL_KUBERNETES_REQUIRE_ISOLATION is off");
    }
    if !cluster.settings.require_pids_limit {
        tracing::warn!("runners may have no process limit: TIDEPOOL_KUBERNETES_REQUIRE_PIDS_LIMIT is off");
    }
    Survey::export(&cluster.survey);
    Ok(Parts::of_engine(Arc::new(Kubernetes(Arc::new(cluster)))))
}

impl Cluster {
    async fn new(all: &Settings, data: &DataDir) -> anyhow::Result<Self> {
        let settings = &all.kubernetes;
        let probes = settings.require_isolation || settings.require_pids_limit;
        Ok(Self {
            template: Template::load(settings, all.images.pull)?,
            etcd: Etcd::new(settings)?,
            api: Api::new(settings).await?,
            settings: settings.clone(),
            server_id: data.server_id().into(),
            lock: Lock::new(data.server_id(), settings.lock_duration),
            environments: Environments::default(),
            tracker: Mutex::new(Tracker::new(settings)),
            creating: Mutex::default(),
            survey: Arc::default(),
            etcd_problem: Sender::new(
                (!settings.etcd_urls.is_empty()).then(|| "etcd's health is not known yet".into()),
            ),
            proof: Sender::new(if probes { Proof::Pending } else { Proof::Passed }),
        })
    }

    fn tracker(&self) -> MutexGuard<'_, Tracker> {
        self.tracker.lock()
    }

    fn creating(&self) -> MutexGuard<'_, HashSet<RunnerId>> {
        self.creating.lock()
    }
}

/// Marks a create as under way, until it ends or is dropped.
struct Creating<'a>(&'a Cluster, &'a RunnerId);

impl Drop for Creating<'_> {
    fn drop(&mut self) {
        self.0.creating().remove(self.1);
    }
}

struct Kubernetes(Arc<Cluster>);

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
        }
    }

    fn unhealthy(&self) -> Option<String> {
        self.0.gate().err().map(|closed| closed.to_string())
    }

    fn limits(&self, spec: &EnvironmentSpec) -> RunnerLimits {
        let disk_bytes = spec.disk_limit.map_or(self.0.settings.disk_limit.max, |limit| limit.bytes());
        RunnerLimits { processes: None, disk_bytes: Some(disk_bytes), own_disk: false }
    }

    fn check(&self, spec: &EnvironmentSpec) -> std::result::Result<(), String> {
        manifest::check(spec)
    }

    async fn resolve(&self, spec: &EnvironmentSpec, _: Progress) -> Result<Option<String>> {
        manifest::check(spec).map_err(BackendError::Rejected)?;
        // An update that arrives just after the start waits for the probe rather than fail.
        let mut proof = self.0.proof.subscribe();
        let _ = tokio::time::timeout(self.0.settings.starting_grace, proof.wait_for(|proof| *proof != Proof::Pending))
            .await;
        self.0.refuse_if_unsafe()?;
        // Only the nodes are sure to have the registry's address and credentials.
        Ok(None)
    }

    async fn list(&self) -> Result<Vec<RunnerInfo>> {
        self.0.list_runners().await
    }

    async fn watch(&self) -> Result<BoxStream<'static, Hint>> {
        self.0.clone().watch_runners().await
    }

    async fn inspect(&self, id: &RunnerId) -> Result<RunnerInfo> {
        self.0.inspect_runner(id).await
    }

    async fn create(&self, id: &RunnerId, environment: &Environment, record: &Record) -> Result<RunnerInfo> {
        self.0.gate()?;
        self.0.creating().insert(id.clone());
        let _creating = Creating(&self.0, id);
        self.0.create_runner(id, environment, record).await
    }

    async fn connect(&self, id: &RunnerId) -> Result<Box<dyn ByteStream>> {
        let exec = Exec::open(&self.0.api, &objects::name_of(id), &bootstrap::command()).await;
        // An exec goes by name, so this look comes after it: it shows which pod the name meant.
        if let Phase::Ended(_) = self.0.inspect_runner(id).await?.phase {
            return Err(BackendError::Gone);
        }
        // Whatever its status, a refusal says nothing about the image: the kubelet may be starting.
        bootstrap::start_agent(exec.map_err(|error| BackendError::Unreachable(error.to_string()))?).await
    }

    async fn destroy(&self, id: &RunnerId, _expected: &Record) -> Result<()> {
        self.0.destroy_runner(id).await
    }
}

#[async_trait]
impl Leadership for Kubernetes {
    async fn acquire(&self) -> Result<BoxFuture<'static, ()>> {
        let cluster = self.0.clone();
        cluster.lock.acquire(&cluster.api).await?;
        // A task of its own, so that reading a long listing delays neither the pool nor a renewal.
        let keeper = cluster.clone();
        let upkeep = AbortOnDropHandle::new(tokio::spawn(async move { keeper.keep_up().await }));
        Ok(Box::pin(async move {
            tokio::select! {
                () = cluster.lock.keep(&cluster.api) => {}
                Err(error) = upkeep => if let Ok(panic) = error.try_into_panic() {
                    std::panic::resume_unwind(panic)
                },
            }
        }))
    }

    async fn release(&self) {
        let Cluster { api, lock, server_id, .. } = &*self.0;
        let probe = Probe { cluster: &self.0, prober: server_id };
        let closing = async { tokio::join!(lock.release(api), probe.remove_pods()).0 };
        if !matches!(tokio::time::timeout(Duration::from_secs(5), closing).await, Ok(Ok(()))) {
            tracing::warn!("could not give up the Lease: a standby takes over once it expires");
        }
    }
}

#[async_trait]
impl EnvironmentStore for Kubernetes {
    async fn load(&self) -> Result<StoredEnvironments> {
        self.0.environments.load(&self.0.api).await.map(StoredEnvironments::from)
    }

    async fn store(&self, environment: &Environment) -> Result<()> {
        self.0.environments.store(&self.0.api, environment).await
    }

    async fn delete(&self, id: EnvironmentId) -> Result<()> {
        self.0.environments.delete(&self.0.api, id).await
    }
}

#[async_trait]
impl RecordStore for Kubernetes {
    async fn write_record(&self, id: &RunnerId, expected: &Record, new: &Record) -> Result<()> {
        if runners::begins_lease(expected, new) {
            self.0.refuse_if_unsafe()?;
        }
        self.0.swap_record(id, expected, new).await
    }
}
