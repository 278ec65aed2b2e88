//! Our labels and names, and the few fields of Kubernetes' objects that we read.
//!
//! A listing of thousands of pods stays small this way. What we write is raw JSON, so that a
//! template may use fields that are newer than this server.

use std::{collections::BTreeMap, fmt::Debug};

use jiff::Timestamp;
use serde::{Deserialize, de::DeserializeOwned};

use crate::model::{Record, RunnerId};

/// Label: `runner`, `probe`, `ports` or `environment`.
pub const ROLE: &str = "tidepool/role";
/// Label that the network policies select by.
pub const NETWORK: &str = "tidepool/network";
/// Label: a runner's id.
pub const RUNNER: &str = "tidepool/runner";
/// Label: the id of a runner's environment.
pub const ENVIRONMENT: &str = "tidepool/environment";
/// Annotation: a runner's record.
pub const RECORD: &str = "tidepool/record";
/// Annotation: the pod's own UID, which reveals a copy that was restored under its name.
pub const BOUND_TO: &str = "tidepool/uid";
/// Annotation: `exposed:node` port pairs.
pub const NODE_PORTS: &str = "tidepool/node-ports";

/// The label selector for runners' pods.
pub const RUNNERS: &str = "tidepool/role=runner";
/// The name of the container in which the agent runs.
pub const CONTAINER: &str = "runner";

/// The name of a runner's pod and service. It has a prefix, since a service's name must start with a letter.
pub fn name_of(id: &RunnerId) -> String {
    format!("runner-{id}")
}

/// Labels, annotations, or quantities by their resource.
pub type StringMap = BTreeMap<String, String>;

/// An object that can be listed and watched.
pub trait Object: DeserializeOwned + Clone + Debug + Send + Sync + 'static {
    fn metadata(&self) -> &Meta;
}

macro_rules! objects {
    ($($name:ident),*) => {$(
        impl Object for $name {
            fn metadata(&self) -> &Meta {
                &self.metadata
            }
        }
    )*};
}

objects!(Pod, Node, Event, ConfigMap, Service);

/// Declares structs that Kubernetes fills: their fields are in camel case, and any may be absent.
macro_rules! views {
    ($(pub struct $name:ident { $($(#[$meta:meta])* $field:ident: $type:ty,)* })*) => {$(
        #[doc = concat!("The fields that we read of Kubernetes' ", stringify!($name), ".")]
        #[derive(Clone, Debug, Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name {
            $($(#[$meta])* pub $field: $type,)*
        }
    )*};
}

views! {
    pub struct Meta {
        name: String,
        uid: String,
        resource_version: String,
        labels: StringMap,
        annotations: StringMap,
        creation_timestamp: Option<Timestamp>,
        deletion_timestamp: Option<Timestamp>,
    }
    pub struct Condition {
        r#type: String,
        status: String,
        reason: String,
        message: String,
    }

    pub struct Pod {
        metadata: Meta,
        spec: PodSpec,
        status: PodStatus,
    }
    pub struct PodSpec {
        node_name: Option<String>,
        runtime_class_name: Option<String>,
        containers: Vec<Container>,
    }
    pub struct Container {
        name: String,
        image: String,
        ports: Vec<ContainerPort>,
        resources: Resources,
    }
    pub struct ContainerPort {
        container_port: u16,
    }
    pub struct Resources {
        requests: StringMap,
    }
    pub struct PodStatus {
        phase: String,
        reason: String,
        message: String,
        #[serde(rename = "hostIP")]
        host_ip: String,
        #[serde(rename = "podIPs")]
        pod_ips: Vec<PodIp>,
        conditions: Vec<Condition>,
        init_container_statuses: Vec<ContainerStatus>,
        container_statuses: Vec<ContainerStatus>,
    }
    pub struct PodIp {
        ip: String,
    }
    pub struct ContainerStatus {
        name: String,
        restart_count: u32,
        #[serde(rename = "imageID")]
        image_id: String,
        state: ContainerState,
    }
    pub struct ContainerState {
        waiting: Option<StateDetail>,
        running: Option<StateDetail>,
        terminated: Option<StateDetail>,
    }
    pub struct StateDetail {
        reason: String,
        message: String,
        exit_code: i32,
    }

    pub struct Node {
        metadata: Meta,
        spec: NodeSpec,
        status: NodeStatus,
    }
    pub struct NodeSpec {
        unschedulable: bool,
    }
    pub struct NodeStatus {
        allocatable: StringMap,
        conditions: Vec<Condition>,
    }
    pub struct PodMetricsList {
        items: Option<Vec<PodMetrics>>,
    }
    pub struct PodMetrics {
        metadata: Meta,
        containers: Vec<ContainerMetrics>,
    }
    pub struct ContainerMetrics {
        usage: StringMap,
    }

    pub struct Event {
        metadata: Meta,
        r#type: String,
        reason: String,
        message: String,
        /// Repeats are folded into one event.
        count: u32,
        last_timestamp: Option<Timestamp>,
    }
    pub struct ConfigMap {
        metadata: Meta,
        data: StringMap,
    }
    pub struct Service {
        metadata: Meta,
        spec: ServiceSpec,
    }
    pub struct ServiceSpec {
        ports: Vec<ServicePort>,
    }
    pub struct ServicePort {
        port: u16,
        node_port: u16,
    }
}

impl Meta {
    /// The id of the runner that this object belongs to, if it has our name and the label of `role`.
    pub fn runner_id(&self, role: &str) -> Option<RunnerId> {
        self.labels.get(ROLE).filter(|label| *label == role)?;
        self.name.strip_prefix("runner-")?.parse().ok()
    }
}

impl Pod {
    pub fn record(&self) -> Record {
        Record::decode(self.metadata.annotations.get(RECORD).map_or("", String::as_str))
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.status.phase.as_str(), "Failed" | "Succeeded")
    }

    pub fn container(&self) -> Option<&Container> {
        self.spec.containers.iter().find(|container| container.name == CONTAINER)
    }

    pub fn container_status(&self) -> Option<&ContainerStatus> {
        self.status.container_statuses.iter().find(|status| status.name == CONTAINER)
    }

    /// The condition of that type, if it has that status.
    pub fn condition(&self, kind: &str, status: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.r#type == kind && condition.status == status)
    }
}

impl Node {
    pub fn is_ready(&self) -> bool {
        self.status.conditions.iter().any(|condition| condition.r#type == "Ready" && condition.status == "True")
    }
}
