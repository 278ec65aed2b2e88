//! The active server's periodic work: grace periods, surveys and clean-up.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::sleep;

use super::{
    client::Api,
    cluster::Cluster,
    error::{ApiError, Reason, Result},
    health::{explain, pulls},
    listing::{self, Selector},
    objects::{Event, Pod, ROLE, Service},
    probe,
    runners::Runners,
    survey::{self, Survey},
};
use crate::{
    backend::BackendError,
    config::PortExposure,
    model::{Ending, RunnerId},
};

const GRACE_CHECK_INTERVAL: Duration = Duration::from_millis(500);
const MAX_CONCURRENT_REVIEWS: usize = 8;

/// The state of the periodic work.
pub struct Maintenance {
    cluster: Arc<Cluster>,
    runners: Arc<Runners>,
    survey: Arc<Mutex<Survey>>,
}

impl Maintenance {
    /// Also registers the survey's metrics.
    pub fn new(cluster: Arc<Cluster>, runners: Arc<Runners>) -> Self {
        let survey = Arc::default();
        Survey::export(&survey);
        Self { cluster, runners, survey }
    }

    /// Does the work. It never returns.
    pub async fn run(&self) {
        tokio::join!(self.enforce_grace_periods(), self.survey_and_clean_up());
    }

    async fn enforce_grace_periods(&self) {
        loop {
            sleep(GRACE_CHECK_INTERVAL).await;
            self.review_due_runners().await;
            self.remove_stuck_pods().await;
        }
    }

    /// Stops early if the API server cannot be reached.
    async fn review_due_runners(&self) {
        let due = self.cluster.tracker.lock().due();
        let mut reviews = stream::iter(due).map(|id| self.review(id)).buffer_unordered(MAX_CONCURRENT_REVIEWS);
        while let Some(outcome) = reviews.next().await {
            if let Err(BackendError::Unreachable(_)) = outcome {
                return;
            }
        }
    }

    async fn remove_stuck_pods(&self) {
        let stuck = self.cluster.tracker.lock().take_stuck_terminating();
        for (id, uid) in stuck {
            tracing::warn!(runner = %id, "its pod is stuck terminating: removing it by force");
            let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid}});
            if let Err(error) = self.cluster.api.delete(&self.cluster.pod_path(&id), &options).await {
                tracing::warn!(runner = %id, %error, "could not remove its pod");
            }
        }
    }

    /// Reads a pod again. For one that is slow to start it also reads the events, which alone tell why.
    async fn review(&self, id: RunnerId) -> Result<()> {
        let Cluster { api, tracker, .. } = &*self.cluster;
        let pod = self.runners.fetch_pod(&id).await?;
        tracker.lock().observe(&id, &pod);
        if !tracker.lock().is_slow_to_start(&id) {
            return Ok(());
        }
        let selector = format!("involvedObject.uid={}", pod.metadata.uid);
        let events: Vec<Event> = match listing::list(api, &api.path("events"), Selector::Fields(&selector)).await {
            Err(error) if error.is(Reason::Denied) => Vec::new(),
            other => other?,
        };
        // The pool's boot timeout bounds a pull.
        if tracker.lock().extend_grace_for_pulls(&id, pulls(&events)) {
            return Ok(());
        }
        let node = pod.spec.node_name.as_deref().unwrap_or_default();
        let stuck = format!("its pod was stuck starting on node {node}");
        let warnings = events.iter().filter(|event| event.r#type == "Warning" && event.reason != "FailedScheduling");
        let ending = match warnings.max_by_key(|event| event.last_timestamp) {
            Some(event) => Ending::CannotStart(explain(&stuck, &event.message)),
            None => Ending::Lost(stuck),
        };
        tracker.lock().give_up_starting(&id, node, ending);
        Ok(())
    }

    async fn survey_and_clean_up(&self) {
        let Cluster { api, settings, tracker, .. } = &*self.cluster;
        let mut orphans = HashSet::new();
        loop {
            // Runners work without the nodes and the usage; `doctor` says what is missing.
            let nodes = survey::read_nodes(api).await.ok();
            tracker.lock().set_nodes(nodes.as_deref());
            let usage = survey::read_usage(api).await.unwrap_or_default();
            let mut nodes = nodes.unwrap_or_default();
            let wanted = &settings.node_selector;
            nodes.retain(|node| wanted.iter().all(|(label, value)| node.metadata.labels.get(label) == Some(value)));

            let selector = format!("{ROLE} in (runner,probe)");
            let mut survey = Survey::default();
            if let Ok(pods) = listing::list::<Pod>(api, &api.path("pods"), Selector::Labels(&selector)).await {
                let is_probe = |pod: &Pod| pod.metadata.labels.get(ROLE).is_some_and(|role| role == "probe");
                let (probes, runners): (Vec<_>, Vec<_>) = pods.into_iter().partition(is_probe);
                survey = Survey::new(&nodes, &runners, &usage, &settings.gpu_resource);
                if let Err(error) = remove_old_probes(api, &probes).await {
                    tracing::warn!(%error, "could not remove the probe's pods");
                }
                if let Err(error) = self.remove_orphaned_services(&runners, &mut orphans).await {
                    tracing::warn!(%error, "could not remove the services that have no pod");
                }
            }
            *self.survey.lock() = survey;
            sleep(settings.survey_interval).await;
        }
    }

    /// Removes the services that a crash has left without a pod. `orphans` carries them from one round
    /// to the next: a service is made before its pod, so it is removed only when seen alone twice.
    async fn remove_orphaned_services(&self, pods: &[Pod], orphans: &mut HashSet<RunnerId>) -> Result<(), ApiError> {
        let Cluster { api, settings, .. } = &*self.cluster;
        if settings.expose != PortExposure::NodePort {
            return Ok(());
        }
        let selector = format!("{ROLE}=ports");
        let services: Vec<Service> = listing::list(api, &api.path("services"), Selector::Labels(&selector)).await?;
        let pods: HashSet<_> = pods.iter().map(|pod| &pod.metadata.name).collect();
        let alone = services.iter().filter(|service| !pods.contains(&service.metadata.name));
        let earlier =
            std::mem::replace(orphans, alone.filter_map(|service| service.metadata.runner_id("ports")).collect());
        for id in earlier.intersection(orphans) {
            if self.runners.is_being_created(id) {
                continue;
            }
            if api.get::<Pod>(&self.cluster.pod_path(id)).await.is_err_and(|error| error.is(Reason::NotFound)) {
                api.delete(&self.cluster.service_path(id), &json!({})).await?;
            }
        }
        Ok(())
    }
}

/// Removes the probe's pods that a crash has left.
async fn remove_old_probes(api: &Api, probes: &[Pod]) -> Result<(), ApiError> {
    for probe in probes {
        let age = Timestamp::now().duration_since(probe.metadata.creation_timestamp.unwrap_or_default());
        if probe.is_finished() || age.unsigned_abs() > probe::LIFETIME * 2 {
            let path = api.path(&format!("pods/{}", probe.metadata.name));
            api.delete(&path, &json!({"gracePeriodSeconds": 0})).await?;
        }
    }
    Ok(())
}
