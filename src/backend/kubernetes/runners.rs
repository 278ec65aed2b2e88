//! Runners as pods: making, reading, recording and removing them.

use std::{collections::HashSet, net::SocketAddr, sync::Arc};

use http::Method;
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    client::Priority,
    cluster::Cluster,
    error::{Reason, Result},
    health,
    listing::{self, Selector},
    objects::{BOUND_TO, NODE_PORTS, Pod, RECORD, ROLE, RUNNER, RUNNERS, Service, name_of},
};
use crate::{
    backend::{BackendError, Phase, RunnerInfo},
    config::PortExposure,
    model::{Environment, MappedPort, Record, RunnerId},
};

/// How often a conditional delete is tried. The kubelet's status updates also change a pod's version.
const MAX_DELETE_ATTEMPTS: usize = 5;

/// Reads and writes the pods and services of runners.
pub struct Runners {
    cluster: Arc<Cluster>,
    /// The runners whose `create` is under way. Their service may exist before their pod does.
    creating: Mutex<HashSet<RunnerId>>,
}

/// Keeps a runner in `Runners::creating` until it is dropped.
struct CreateGuard<'a> {
    runners: &'a Runners,
    id: &'a RunnerId,
}

impl Drop for CreateGuard<'_> {
    fn drop(&mut self) {
        self.runners.creating.lock().remove(self.id);
    }
}

impl Runners {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self { cluster, creating: Mutex::default() }
    }

    pub fn is_being_created(&self, id: &RunnerId) -> bool {
        self.creating.lock().contains(id)
    }

    /// Returns `None` for a runner that has been destroyed.
    fn describe(&self, id: &RunnerId, pod: &Pod) -> Option<RunnerInfo> {
        let mut tracker = self.cluster.tracker.lock();
        let phase = tracker.observe(id, pod)?;
        let mut attributes = pod.spec.node_name.as_ref().map(|node| tracker.node_labels(node)).unwrap_or_default();
        drop(tracker);
        let gpus =
            pod.container().and_then(|container| container.resources.requests.get(&self.cluster.settings.gpu_resource));
        for (name, value) in [
            ("namespace", Some(&self.cluster.api.namespace)),
            ("pod", Some(&pod.metadata.name)),
            ("runtimeClass", pod.spec.runtime_class_name.as_ref()),
            ("gpus", gpus),
        ] {
            attributes.extend(value.map(|value| (name.to_owned(), value.clone())));
        }
        let created_at = pod.metadata.creation_timestamp.unwrap_or_default();
        Some(RunnerInfo {
            node: pod.spec.node_name.clone(),
            attributes,
            mapped_ports: mapped_ports(pod),
            digest: health::digest(pod),
            retiring: pod.condition("DisruptionTarget", "True").is_some(),
            ..RunnerInfo::new(id.clone(), pod.record(), phase, created_at)
        })
    }

    pub async fn list(&self) -> Result<Vec<RunnerInfo>> {
        let began = Instant::now();
        let pods =
            listing::list::<Pod>(&self.cluster.api, &self.cluster.api.path("pods"), Selector::Labels(RUNNERS)).await?;
        let runners = pods.iter().filter_map(|pod| self.describe(&pod.metadata.runner_id("runner")?, pod)).collect();
        self.cluster.tracker.lock().forget_unseen_since(began);
        Ok(runners)
    }

    pub async fn fetch_pod(&self, id: &RunnerId) -> Result<Pod> {
        match self.cluster.api.get::<Pod>(&self.cluster.pod_path(id)).await {
            Ok(pod) if pod.metadata.runner_id("runner").is_some() => Ok(pod),
            Err(error) if !error.is(Reason::NotFound) => Err(error.into()),
            _ => {
                self.cluster.tracker.lock().mark_gone(id);
                Err(BackendError::Gone)
            }
        }
    }

    pub async fn inspect(&self, id: &RunnerId) -> Result<RunnerInfo> {
        self.describe(id, &self.fetch_pod(id).await?).ok_or(BackendError::Gone)
    }

    pub async fn create(&self, id: &RunnerId, environment: &Environment, record: &Record) -> Result<RunnerInfo> {
        self.creating.lock().insert(id.clone());
        let _guard = CreateGuard { runners: self, id };
        let ports = environment.spec.open_ports();
        // The service comes first, so that there is never a pod whose ports are unknown.
        let node_ports = match self.cluster.settings.expose {
            PortExposure::NodePort if !ports.is_empty() => Some(self.create_service(id, &ports).await?),
            _ => None,
        };
        let avoid = self.cluster.tracker.lock().avoided_nodes();
        let manifest = self.cluster.template.runner(id, environment, record, node_ports.as_deref(), &avoid);
        let pod = match self.cluster.api.send::<Pod>(Method::POST, &self.cluster.pod_creation_path(), &manifest).await {
            Ok(pod) => pod,
            Err(error) if error.is(Reason::AlreadyExists) => self.fetch_pod(id).await?,
            Err(error) => {
                let error = BackendError::from(error);
                if node_ports.is_some() && !matches!(error, BackendError::Unreachable(_)) {
                    // If this fails too, the periodic clean-up removes the service.
                    let _ = self.cluster.api.delete(&self.cluster.service_path(id), &json!({})).await;
                }
                return Err(error);
            }
        };
        let runner = self.describe(id, &pod).ok_or(BackendError::Gone)?;
        self.record_uid(id, &pod).await;
        if node_ports.is_some() {
            let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": pod.metadata.name, "uid": pod.metadata.uid});
            self.add_metadata(&self.cluster.service_path(id), json!({"ownerReferences": [owner]})).await;
        }
        Ok(runner)
    }

    /// Creates the runner's service, and returns the value of the `NODE_PORTS` annotation.
    async fn create_service(&self, id: &RunnerId, ports: &[u16]) -> Result<String> {
        let ports: Vec<Value> = ports.iter().map(|port| json!({"name": format!("tcp-{port}"), "port": port})).collect();
        let manifest = json!({
            "metadata": {"name": name_of(id), "labels": {ROLE: "ports", RUNNER: id}},
            "spec": {
                "type": "NodePort",
                "selector": {RUNNER: id},
                "ports": ports,
                // Open on the runner's own node only, with the client's address intact for the policy.
                "externalTrafficPolicy": "Local",
                "publishNotReadyAddresses": true,
            },
        });
        let service: Service =
            match self.cluster.api.send(Method::POST, &self.cluster.api.path("services"), &manifest).await {
                Err(error) if error.is(Reason::AlreadyExists) => {
                    self.cluster.api.get(&self.cluster.service_path(id)).await?
                }
                other => other?,
            };
        let pairs: Vec<_> = service.spec.ports.iter().map(|port| format!("{}:{}", port.port, port.node_port)).collect();
        Ok(pairs.join(","))
    }

    /// Replaces the record by compare-and-set. That is usually one request, since a JSON patch tests and
    /// sets the annotation in one step.
    pub async fn write_record(&self, id: &RunnerId, expected: &Record, new: &Record) -> Result<()> {
        let path = self.cluster.pod_path(id);
        let field = format!("/metadata/annotations/{}", RECORD.replace('/', "~1"));
        let mut stored = Some(expected.encode());
        for _ in 0..2 {
            let patch = json!([
                {"op": "test", "path": field, "value": stored},
                {"op": "add", "path": field, "value": new.encode()},
            ]);
            let refusal = match self.cluster.api.call::<Pod>(Priority::Urgent, Method::PATCH, &path, Some(&patch)).await
            {
                Ok(pod) => {
                    let ended = matches!(self.cluster.tracker.lock().observe(id, &pod), None | Some(Phase::Ended(_)));
                    self.record_uid(id, &pod).await;
                    return if ended && begins_lease(expected, new) { Err(BackendError::Gone) } else { Ok(()) };
                }
                Err(error) if error.is(Reason::NotFound) => return Err(BackendError::Gone),
                Err(error) if error.is(Reason::Unprocessable) => error,
                Err(error) => return Err(error.into()),
            };
            // An equal record may be stored as different text, such as an earlier release's.
            let pod = self.fetch_pod(id).await?;
            let found = pod.metadata.annotations.get(RECORD).cloned();
            if pod.record() != *expected {
                break;
            } else if found == stored {
                return Err(refusal.into());
            }
            stored = found;
        }
        Err(BackendError::Conflict)
    }

    /// Writes the pod's UID into an annotation, unless it is there. If that fails, the next record tries again.
    async fn record_uid(&self, id: &RunnerId, pod: &Pod) {
        let uid = &pod.metadata.uid;
        if !pod.metadata.annotations.contains_key(BOUND_TO) {
            self.add_metadata(&self.cluster.pod_path(id), json!({"uid": uid, "annotations": {BOUND_TO: uid}})).await;
        }
    }

    /// Adds metadata to an object. A failure is only logged, since the runner works without it.
    async fn add_metadata(&self, path: &str, metadata: Value) {
        if let Err(error) =
            self.cluster.api.send::<IgnoredAny>(Method::PATCH, path, &json!({"metadata": metadata})).await
        {
            tracing::debug!(%path, %error, "could not tie an object to its pod");
        }
    }

    /// Deletes the runner, unless another server has leased or held it meanwhile. It returns once the
    /// deletion is stored; the kubelet then takes a second or two.
    pub async fn destroy(&self, id: &RunnerId, expected: &Record) -> Result<()> {
        let has_service = match self.delete_pod(id, expected).await {
            Ok(pod) => pod.metadata.annotations.contains_key(NODE_PORTS),
            Err(BackendError::Gone) => false,
            Err(error) => return Err(error),
        };
        if has_service {
            self.cluster.api.delete(&self.cluster.service_path(id), &json!({})).await?;
        }
        self.cluster.tracker.lock().mark_destroyed(id);
        Ok(())
    }

    /// Deletes the pod on the condition that it is still the version whose record was checked.
    async fn delete_pod(&self, id: &RunnerId, expected: &Record) -> Result<Pod> {
        // A grace period of 0 would drop the object before its processes have ended.
        let mut options = json!({"gracePeriodSeconds": 1});
        for _ in 0..MAX_DELETE_ATTEMPTS {
            // No server ever leases a trial runner.
            if !expected.is_final() && !id.is_trial() {
                let pod = self.fetch_pod(id).await?;
                if !pod.record().permits_destroy(expected) {
                    return Err(BackendError::Conflict);
                }
                let metadata = pod.metadata;
                options["preconditions"] = json!({"uid": metadata.uid, "resourceVersion": metadata.resource_version});
            }
            match self.cluster.api.send(Method::DELETE, &self.cluster.pod_path(id), &options).await {
                Err(error) if error.is(Reason::Conflict) => {}
                Err(error) if error.is(Reason::NotFound) => return Err(BackendError::Gone),
                other => return Ok(other?),
            }
        }
        Err(BackendError::Unreachable(format!("its pod changed during each of {MAX_DELETE_ATTEMPTS} deletes")))
    }
}

/// Whether writing `after` over `before` leases the runner.
pub fn begins_lease(before: &Record, after: &Record) -> bool {
    before.lease.is_none() && after.lease.is_some()
}

fn mapped_ports(pod: &Pod) -> Vec<MappedPort> {
    let mapped = |exposed_port, ip: &str, port| {
        Some(MappedPort { exposed_port, host_address: SocketAddr::new(ip.parse().ok()?, port).to_string() })
    };
    if let Some(pairs) = pod.metadata.annotations.get(NODE_PORTS) {
        let pairs = pairs.split(',').filter_map(|pair| pair.split_once(':'));
        return pairs
            .filter_map(|(exposed, node)| mapped(exposed.parse().ok()?, &pod.status.host_ip, node.parse().ok()?))
            .collect();
    }
    let ports = pod.container().into_iter().flat_map(|container| &container.ports).map(|port| port.container_port);
    ports.filter_map(|port| mapped(port, &pod.status.pod_ips.first()?.ip, port)).collect()
}

#[cfg(test)]
mod tests {
    use super::{
        super::client::mock::{api, failure, response},
        *,
    };
    use crate::model::{EnvironmentId, Lease};

    /// Destroys an idle runner whose pod gets the record `meanwhile`, and a new version, just before the
    /// first delete arrives. Returns the outcome, and whether the pod was deleted.
    async fn destroy_while_the_pod_changes(meanwhile: Record) -> (Result<()>, bool) {
        let id = RunnerId::new(EnvironmentId(1), uuid::Uuid::nil());
        let mut pod = json!({"metadata": {"name": name_of(&id), "uid": "u", "resourceVersion": "1",
            "labels": {ROLE: "runner"}, "annotations": {RECORD: Record::default().encode()}}});
        let deleted = Arc::new(Mutex::new(false));
        let was_deleted = Arc::clone(&deleted);
        let api = api(move |request| {
            if request.method() == Method::DELETE {
                pod["metadata"]["resourceVersion"] = "2".into();
                pod["metadata"]["annotations"][RECORD] = meanwhile.encode().into();
                let options: Value = serde_json::from_str(request.body()).unwrap();
                if options["preconditions"]["resourceVersion"].as_str().is_some_and(|version| version != "2") {
                    return failure(409, "Conflict");
                }
                *deleted.lock() = true;
            }
            response(200, &pod)
        });
        let cluster = Cluster::with_defaults(api);
        let outcome = Runners::new(Arc::new(cluster)).destroy(&id, &Record::default()).await;
        (outcome, *was_deleted.lock())
    }

    #[tokio::test]
    async fn a_delete_that_a_lease_overtakes_spares_the_runner_and_one_that_a_status_update_overtakes_does_not() {
        let leased = Record { used: true, lease: Some(Lease::default()), ..Record::default() };
        assert_eq!(destroy_while_the_pod_changes(leased).await, (Err(BackendError::Conflict), false));
        assert_eq!(destroy_while_the_pod_changes(Record::default()).await, (Ok(()), true));
    }
}
