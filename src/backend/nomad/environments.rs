//! Environments, stored as template jobs.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, TryStreamExt, stream};
use nomad_client_rs::job::JobListStub;
use parking_lot::Mutex;

use super::{
    cluster::{self, Cluster},
    error::{ApiError, Result},
    layout,
};
use crate::{
    backend::{BackendError, Progress},
    config::{ImageSettings, PullPolicy},
    image,
    model::{DamagedEnvironment, Environment, EnvironmentId, EnvironmentSpec, Pin, StoredEnvironments},
};

/// An update goes on without a digest after this, since only the nodes need to reach the registry.
const REGISTRY_TIMEOUT: Duration = Duration::from_secs(15);
/// A template that dies at once is not registered in a tight loop.
const MIN_REVIVAL_INTERVAL: Duration = Duration::from_secs(10);

/// Reads and writes the template jobs.
pub struct Environments {
    cluster: Arc<Cluster>,
    images: ImageSettings,
    /// The environments that the pool knows, with when each template was last revived.
    known: Mutex<HashMap<EnvironmentId, Option<Instant>>>,
}

impl Environments {
    pub fn new(cluster: Arc<Cluster>, images: &ImageSettings) -> Self {
        Self { cluster, images: images.clone(), known: Mutex::default() }
    }

    pub async fn load(&self) -> Result<StoredEnvironments> {
        let client = &self.cluster.client;
        let (stubs, _) = client.list::<JobListStub>("jobs", &[("prefix", layout::TEMPLATE_PREFIX)]).await?;
        let live = stubs.iter().filter(|stub| stub.stop != Some(true));
        let ids: Vec<_> = live.filter_map(|stub| layout::template_id(stub.id.as_ref()?)).collect();
        let fetch = async |id| -> Result<_> { Ok((id, client.job(&layout::template_name(id)).await?)) };
        let jobs: Vec<_> = stream::iter(ids).map(fetch).buffered(8).try_collect().await?;

        let mut stored = StoredEnvironments::default();
        let mut known = HashMap::new();
        for (id, job) in jobs {
            // A job of another layout is someone else's.
            let Some(job) = job.filter(|job| layout::task(job).is_some()) else { continue };
            known.insert(id, None);
            match layout::read_environment(id, &job) {
                Ok(environment) => stored.readable.push(environment),
                Err(problem) => {
                    let problem = format!("the job {}: {problem}", layout::template_name(id));
                    stored.damaged.push(DamagedEnvironment { id, problem });
                }
            }
        }
        *self.known.lock() = known;
        Ok(stored)
    }

    /// Has Nomad validate the environment's job, and returns the digest to pin, if there is one.
    pub async fn resolve(&self, spec: &EnvironmentSpec, progress: Progress) -> Result<Option<String>> {
        let cluster = &self.cluster;
        let environment = Environment { spec: spec.clone(), pin: Pin::default() };
        let template = cluster.template().await?;
        let name = layout::template_name(spec.id);
        if cluster.client.job(&name).await?.is_some_and(|job| layout::task(&job).is_none()) {
            return Err(BackendError::Rejected(format!("the job {name} exists, and is not an environment")));
        }
        cluster.validate(&template.environment(&environment, cluster.job_options())).await?;
        if spec.network_access && cluster.settings.network_mode == "bridge" {
            tracing::warn!(environment = %spec.id, "{}", cluster::OPEN_BRIDGE);
        }
        if let Some((_, digest)) = spec.image.split_once('@') {
            return Ok(Some(digest.into()));
        }
        // Unless the nodes pull, the registry's digest need not be what they have under that name.
        let nodes_pull = self.images.pull == PullPolicy::Always && template.docker()["load"].is_null();
        if !(nodes_pull && cluster.settings.pin_digests) {
            return Ok(None);
        }
        progress("asking the registry for the digest", 0, 0);
        let cause = match tokio::time::timeout(REGISTRY_TIMEOUT, image::remote_digest(&spec.image, &self.images)).await
        {
            Ok(Ok(digest)) => return Ok(Some(digest)),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "the registry did not answer in time".into(),
        };
        tracing::warn!(image = spec.image, cause, "no digest is pinned, so nodes that have an older image keep it");
        Ok(None)
    }

    pub async fn store(&self, environment: &Environment) -> Result<()> {
        let job = self.cluster.template().await?.environment(environment, self.cluster.job_options());
        let writer = self.cluster.client.writer(&layout::template_name(environment.spec.id)).await?;
        writer.register(&job, None).await?;
        self.known.lock().insert(environment.spec.id, None);
        Ok(())
    }

    pub async fn delete(&self, id: EnvironmentId) -> Result<()> {
        self.cluster.client.writer(&layout::template_name(id)).await?.purge().await?;
        self.known.lock().remove(&id);
        Ok(())
    }

    /// Registers dead templates again: Nomad would collect them, and Poseidon would skip them.
    pub async fn revive_dead_templates(&self, stubs: &[JobListStub]) {
        let dead = stubs.iter().filter(|stub| stub.status.as_deref() == Some("dead") && stub.stop != Some(true));
        for stub in dead {
            let Some(id) = stub.id.as_deref().and_then(layout::template_id) else { continue };
            if !self.begin_revival(id) {
                continue;
            }
            match self.revive(id, stub.job_modify_index).await {
                Ok(()) => tracing::info!(environment = %id, "registered a dead template job again"),
                Err(error) => tracing::warn!(environment = %id, %error, "cannot register a dead template job again"),
            }
        }
    }

    /// Registers a template again, unless it was updated, stopped or deleted after `listed_index`.
    async fn revive(&self, id: EnvironmentId, listed_index: Option<u64>) -> Result<(), ApiError> {
        let client = &self.cluster.client;
        let name = layout::template_name(id);
        let writer = client.writer(&name).await?;
        let Some(mut job) = client.job(&name).await? else { return Ok(()) };
        layout::renew(&mut job);
        writer.register(&job, listed_index).await.map(drop)
    }

    /// Notes the time of a revival. Returns false for an unknown environment, or if the last was too recent.
    fn begin_revival(&self, id: EnvironmentId) -> bool {
        let mut known = self.known.lock();
        let Some(last) = known.get_mut(&id) else { return false };
        let is_due = last.is_none_or(|last| last.elapsed() >= MIN_REVIVAL_INTERVAL);
        if is_due {
            *last = Some(Instant::now());
        }
        is_due
    }
}
