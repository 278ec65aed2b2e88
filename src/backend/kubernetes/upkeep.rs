//! What the active server does by the clock: grace periods, surveys and clean-ups.

use std::{collections::HashSet, time::Duration};

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use serde_json::json;
use tokio::time::sleep;

use super::{
    Cluster, Result,
    checks::{explain, pulls},
    client::ApiError,
    objects::{Event, List, Node, Pod, PodMetrics, ROLE, RUNNERS, Service},
    probe,
    survey::Survey,
};
use crate::{
    backend::BackendError,
    config::PortExposure,
    model::{Ending, RunnerId},
};

const AT_ONCE: usize = 8;

impl Cluster {
    /// Never ends.
    pub async fn keep_up(&self) {
        tokio::join!(self.enforce_graces(), self.survey_and_clean(), self.watch_etcd(), self.keep_proof());
    }

    async fn enforce_graces(&self) {
        loop {
            sleep(Duration::from_millis(500)).await;
            let due = self.tracker().due();
            let mut reviews = stream::iter(due).map(|id| self.review(id)).buffer_unordered(AT_ONCE);
            while let Some(outcome) = reviews.next().await {
                if let Err(BackendError::Unreachable(_)) = outcome {
                    break;
                }
            }
            drop(reviews);
            let stuck = self.tracker().take_stuck_terminating();
            for (id, uid) in stuck {
                tracing::warn!(runner = %id, "its pod is stuck terminating: removing it by force");
                let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid}});
                if let Err(error) = self.api.delete(&self.pod_path(&id), &options).await {
                    tracing::warn!(runner = %id, %error, "could not remove its pod");
                }
            }
        }
    }

    /// Looks at a pod again. The cause of a slow start is only in its events.
    async fn review(&self, id: RunnerId) -> Result<()> {
        let pod = self.fetch_pod(&id).await?;
        self.tracker().observe(&id, &pod);
        if !self.tracker().is_slow_to_start(&id) {
            return Ok(());
        }
        let selector = format!("involvedObject.uid={}", pod.metadata.uid);
        let events = match self.api.list::<Event>(&self.api.path("events"), &[("fieldSelector", &selector)]).await {
            Err(error) if error.is(403) => Vec::new(),
            other => other?.items,
        };
        // The pool's boot timeout bounds a pull.
        if self.tracker().excuse_pulls(&id, pulls(&events)) {
            return Ok(());
        }
        let node = pod.spec.node_name.as_deref().unwrap_or_default();
        let stuck = format!("its pod was stuck starting on node {node}");
        let warnings = events.iter().filter(|event| event.r#type == "Warning" && event.reason != "FailedScheduling");
        let ending = match warnings.max_by_key(|event| event.last_timestamp) {
            Some(event) => Ending::CannotStart(explain(&stuck, &event.message)),
            None => Ending::Lost(stuck),
        };
        self.tracker().give_up_starting(&id, node, ending);
        Ok(())
    }

    pub async fn read_nodes(&self) -> Result<Vec<Node>, ApiError> {
        let nodes = self.api.list::<Node>("/api/v1/nodes", &[]).await.map(|nodes| nodes.items);
        self.tracker().set_nodes(nodes.as_deref().ok());
        nodes
    }

    pub async fn read_usage(&self) -> Result<List<PodMetrics>, ApiError> {
        let path = format!("/apis/metrics.k8s.io/v1beta1/namespaces/{}/pods", self.api.namespace);
        self.api.list(&path, &[("labelSelector", RUNNERS)]).await
    }

    async fn survey_and_clean(&self) {
        let mut unowned = HashSet::new();
        loop {
            // Runners work without either of these; `doctor` says what is missing.
            let mut nodes = self.read_nodes().await.unwrap_or_default();
            let usage = self.read_usage().await.map(|usage| usage.items).unwrap_or_default();
            let selector = &self.settings.node_selector;
            nodes.retain(|node| selector.iter().all(|(label, value)| node.metadata.labels.get(label) == Some(value)));

            let selector = format!("{ROLE} in (runner,probe)");
            let pods = self.api.list::<Pod>(&self.api.path("pods"), &[("labelSelector", &selector)]).await;
            let mut survey = Survey::default();
            if let Ok(pods) = pods {
                let is_probe = |pod: &Pod| pod.metadata.labels.get(ROLE).is_some_and(|role| role == "probe");
                let (probes, runners): (Vec<_>, Vec<_>) = pods.items.into_iter().partition(is_probe);
                survey = Survey::new(&nodes, &runners, &usage, &self.settings.gpu_resource);
                if let Err(error) = self.clean_up(&runners, &probes, &mut unowned).await {
                    tracing::warn!(%error, "could not clean up");
                }
            }
            *self.survey.lock() = survey;
            sleep(self.settings.survey_interval).await;
        }
    }

    /// Removes what a crash has left. The pool itself destroys runners that have ended.
    async fn clean_up(&self, runners: &[Pod], probes: &[Pod], unowned: &mut HashSet<RunnerId>) -> Result<(), ApiError> {
        for probe in probes {
            let age = Timestamp::now().duration_since(probe.metadata.creation_timestamp.unwrap_or_default());
            if probe.is_finished() || age.unsigned_abs() > probe::LIFETIME * 2 {
                let path = self.api.path(&format!("pods/{}", probe.metadata.name));
                self.api.delete(&path, &json!({"gracePeriodSeconds": 0})).await?;
            }
        }
        if self.settings.expose != PortExposure::NodePort {
            return Ok(());
        }
        let selector = format!("{ROLE}=ports");
        let services = self.api.list::<Service>(&self.api.path("services"), &[("labelSelector", &selector)]).await?;
        let pods: HashSet<_> = runners.iter().map(|pod| &pod.metadata.name).collect();
        let podless = services.items.iter().filter(|service| !pods.contains(&service.metadata.name));
        let before =
            std::mem::replace(unowned, podless.filter_map(|service| service.metadata.runner_id("ports")).collect());
        // Only at the second sight, and not during its create: a service is made before its pod.
        for id in before.intersection(unowned) {
            let creating = self.creating().contains(id);
            if !creating && self.api.get::<Pod>(&self.pod_path(id)).await.is_err_and(|error| error.not_found()) {
                self.api.delete(&self.service_path(id), &json!({})).await?;
            }
        }
        Ok(())
    }
}
