//! Environments, stored as template jobs.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, TryStreamExt, stream};
use nomad_client_rs::job::JobListStub;
use parking_lot::Mutex;

use super::{Result, cluster::Cluster, job, layout};
use crate::{
    backend::{BackendError, Progress},
    config::{ImageSettings, PullPolicy},
    image,
    model::{Environment, EnvironmentId, EnvironmentSpec, Pin},
};

/// An update goes on without a digest after this, since only the nodes need to reach the registry.
const REGISTRY_DEADLINE: Duration = Duration::from_secs(15);
/// A template that dies at once is not registered in a tight loop.
const REVIVAL_PAUSE: Duration = Duration::from_secs(10);

pub struct Environments {
    cluster: Arc<Cluster>,
    images: ImageSettings,
    /// Those that the pool has been given, with when each template was last revived.
    known: Mutex<HashMap<EnvironmentId, Option<Instant>>>,
}

impl Environments {
    pub fn new(cluster: Arc<Cluster>, images: &ImageSettings) -> Self {
        Self { cluster, images: images.clone(), known: Mutex::default() }
    }

    pub async fn load(&self) -> Result<Vec<Environment>> {
        let client = &self.cluster.client;
        let (stubs, _) = client.list::<JobListStub>("jobs", &[("prefix", layout::TEMPLATE_PREFIX)]).await?;
        let live = stubs.iter().filter(|stub| stub.stop != Some(true));
        let ids: Vec<_> = live.filter_map(|stub| layout::template_id(stub.id.as_ref()?)).collect();
        let read = async |id| -> Result<_> {
            Ok(client.job(&layout::template_name(id)).await?.and_then(|job| layout::read_environment(id, &job)))
        };
        let found: Vec<_> = stream::iter(ids).map(read).buffered(8).try_collect().await?;
        let environments: Vec<_> = found.into_iter().flatten().collect();
        *self.known.lock() = environments.iter().map(|environment| (environment.spec.id, None)).collect();
        Ok(environments)
    }

    pub async fn resolve(&self, spec: &EnvironmentSpec, progress: Progress) -> Result<Option<String>> {
        job::check(spec).map_err(BackendError::Rejected)?;
        let (cluster, environment) = (&self.cluster, Environment { spec: spec.clone(), pin: Pin::default() });
        let template = cluster.template().await?;
        let name = layout::template_name(spec.id);
        if cluster.client.job(&name).await?.is_some_and(|job| layout::task(&job).is_none()) {
            return Err(BackendError::Rejected(format!("the job {name} exists, and is not an environment")));
        }
        cluster.validate(&template.environment(&environment, cluster.options())).await?;
        if spec.network_access && cluster.settings.network_mode == "bridge" {
            tracing::warn!(environment = %spec.id, "{}", super::OPEN_BRIDGE);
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
        let cause = match tokio::time::timeout(REGISTRY_DEADLINE, image::remote_digest(&spec.image, &self.images)).await
        {
            Ok(Ok(digest)) => return Ok(Some(digest)),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "the registry did not answer in time".into(),
        };
        tracing::warn!(image = spec.image, cause, "no digest is pinned, so nodes that have an older image keep it");
        Ok(None)
    }

    pub async fn store(&self, environment: &Environment) -> Result<()> {
        let job = self.cluster.template().await?.environment(environment, self.cluster.options());
        self.cluster.client.register(&job, None).await?;
        self.known.lock().insert(environment.spec.id, None);
        Ok(())
    }

    pub async fn delete(&self, id: EnvironmentId) -> Result<()> {
        self.cluster.client.purge(&layout::template_name(id)).await?;
        self.known.lock().remove(&id);
        Ok(())
    }

    /// Registers dead templates again: Nomad would collect them, and Poseidon would skip them.
    pub async fn revive(&self, stubs: &[JobListStub]) {
        let dead = stubs.iter().filter(|stub| stub.status.as_deref() == Some("dead") && stub.stop != Some(true));
        for stub in dead {
            let Some(id) = stub.id.as_deref().and_then(layout::template_id).filter(|id| self.may_revive(*id)) else {
                continue;
            };
            let client = &self.cluster.client;
            let revival = async {
                let Some(mut job) = client.job(&layout::template_name(id)).await? else { return Ok(()) };
                layout::renew(&mut job);
                // By the listing's index, so that an update, a stop or a deletion since then wins.
                client.register(&job, stub.job_modify_index).await.map(drop)
            };
            match revival.await {
                Ok(()) => tracing::info!(environment = %id, "registered a dead template job again"),
                Err(error) => tracing::warn!(environment = %id, %error, "cannot register a dead template job again"),
            }
        }
    }

    fn may_revive(&self, id: EnvironmentId) -> bool {
        let mut known = self.known.lock();
        let due = known.get_mut(&id).filter(|last| last.is_none_or(|last| last.elapsed() >= REVIVAL_PAUSE));
        due.map(|last| *last = Some(Instant::now())).is_some()
    }
}
