//! Makes a pod's manifest from the template, the settings and an environment.

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};

use super::objects::{CONTAINER, ENVIRONMENT, NETWORK, NODE_PORTS, RECORD, ROLE, RUNNER, name_of};
use crate::{
    backend::{bootstrap, engine},
    config::{KubernetesSettings, PullPolicy},
    model::{Environment, EnvironmentSpec, Placement, Record, RunnerId},
};

const BUILT_IN: &str = include_str!("../../../templates/pod.yaml");

/// The script that is PID 1. Unlike a bare `sleep`, it reaps orphans and ends at once when the pod is deleted.
/// It never exits with 0: the pod would count as succeeded, and lose the reason of an eviction.
const IDLE_SCRIPT: &str =
    "trap 'exit 143' TERM; while :; do sleep 2147483647 & wait $!; [ $? -gt 128 ] || exit 127; done";

/// Variables with the API server's address. The kubelet sets them whatever `enableServiceLinks` says,
/// unless the container has its own.
const API_VARIABLES: [&str; 8] = [
    "KUBERNETES_SERVICE_HOST",
    "KUBERNETES_SERVICE_PORT",
    "KUBERNETES_SERVICE_PORT_HTTPS",
    "KUBERNETES_PORT",
    "KUBERNETES_PORT_443_TCP",
    "KUBERNETES_PORT_443_TCP_ADDR",
    "KUBERNETES_PORT_443_TCP_PORT",
    "KUBERNETES_PORT_443_TCP_PROTO",
];

/// Which network policies apply to a pod.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Network {
    None,
    Internet,
    /// The internet, and connections from outside.
    Exposed,
    /// Open to and from our other pods, so that only their own policy can stop them.
    Probe,
}

impl Network {
    fn label(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Internet => "internet",
            Self::Exposed => "exposed",
            Self::Probe => "probe",
        }
    }
}

/// The parsed pod template, with the settings that apply to every pod.
pub struct Template {
    pod: Value,
    /// Where the runner is among the containers.
    container: usize,
    /// The template's `command` and `args` for the runner, which start the image's services.
    entrypoint: Vec<Value>,
    settings: KubernetesSettings,
    pull: PullPolicy,
}

impl Template {
    pub fn load(settings: &KubernetesSettings, pull: PullPolicy) -> anyhow::Result<Self> {
        let Some(path) = &settings.template_file else { return Self::parse(BUILT_IN, settings, pull) };
        let read = || Self::parse(&crate::text::read(path)?, settings, pull);
        read().with_context(|| {
            format!("cannot use the pod template {} (TIDEPOOL_KUBERNETES_TEMPLATE_FILE)", path.display())
        })
    }

    fn parse(text: &str, settings: &KubernetesSettings, pull: PullPolicy) -> anyhow::Result<Self> {
        let mut pod: Value = serde_saphyr::from_str(&crate::text::decode(text.as_bytes())?)?;
        ensure!(pod["kind"] == "Pod", "its kind must be Pod");
        let containers = pod["spec"]["containers"].as_array().map(Vec::as_slice).unwrap_or_default();
        let Some(container) = containers.iter().position(|container| container["name"] == CONTAINER) else {
            bail!("it needs a container named {CONTAINER} in spec.containers");
        };
        ensure!(pod["spec"]["hostNetwork"] != true, "spec.hostNetwork would put runners outside the network policies");
        // Indexing into anything else below would panic.
        let resources = format!("/spec/containers/{container}/resources");
        let (limits, requests) = (format!("{resources}/limits"), format!("{resources}/requests"));
        let env = format!("/spec/containers/{container}/env");
        let command = format!("/spec/containers/{container}/command");
        let args = format!("/spec/containers/{container}/args");
        let mounts = format!("/spec/containers/{container}/volumeMounts");
        let maps = ["/metadata", "/metadata/labels", "/metadata/annotations", "/spec/nodeSelector", "/spec/affinity"];
        for path in maps.into_iter().chain(["/spec/affinity/nodeAffinity", &resources, &limits, &requests]) {
            ensure!(pod.pointer(path).is_none_or(|value| value.is_object() || value.is_null()), "{path} must be a map");
        }
        for path in ["/spec/tolerations", "/spec/imagePullSecrets", "/spec/volumes", &env, &command, &args, &mounts] {
            ensure!(pod.pointer(path).is_none_or(|value| value.is_array() || value.is_null()), "{path} must be a list");
        }
        let words = |path: &str| pod.pointer(path).and_then(Value::as_array).cloned().unwrap_or_default();
        let mut entrypoint = words(&command);
        if !entrypoint.is_empty() {
            entrypoint.extend(words(&args));
        }
        pod["apiVersion"] = "v1".into();
        pod["metadata"] = json!({"labels": pod["metadata"]["labels"], "annotations": pod["metadata"]["annotations"]});
        Ok(Self { pod, container, entrypoint, settings: settings.clone(), pull })
    }

    /// Makes the part of a pod that runners and probes share, so that a probe meets what a runner would.
    fn base(&self, name: &str, role: &str, network: Network, placement: &Placement) -> Value {
        let settings = &self.settings;
        let mut pod = self.pod.clone();
        pod["metadata"]["name"] = name.into();
        pod["metadata"]["labels"][ROLE] = role.into();
        pod["metadata"]["labels"][NETWORK] = network.label().into();

        let spec = &mut pod["spec"];
        spec["restartPolicy"] = "Never".into();
        spec["automountServiceAccountToken"] = false.into();
        spec["enableServiceLinks"] = false.into();
        if network == Network::None {
            // A look-up then fails at once, rather than wait for a server that it cannot reach.
            spec["dnsPolicy"] = "None".into();
            spec["dnsConfig"] = json!({"nameservers": ["127.0.0.1"]});
        }
        for (label, value) in settings.node_selector.iter().chain(placement.node_selector.iter().flatten()) {
            spec["nodeSelector"][label] = value.as_str().into();
        }
        for toleration in settings.tolerations.0.iter().chain(placement.tolerations.iter().flatten()) {
            push(&mut spec["tolerations"], json!(toleration));
        }
        for secret in &settings.image_pull_secrets {
            push(&mut spec["imagePullSecrets"], json!({"name": secret}));
        }
        for (field, own, default) in [
            ("priorityClassName", &placement.priority_class, &settings.priority_class),
            ("runtimeClassName", &placement.runtime_class, &settings.runtime_class),
        ] {
            if let Some(class) = own.as_deref().or(default.as_deref()) {
                spec[field] = class.into();
            }
        }

        let container = &mut spec["containers"][self.container];
        container["command"] = json!(["/bin/sh", "-c", IDLE_SCRIPT]);
        container["args"] = Value::Null;
        container["imagePullPolicy"] = "IfNotPresent".into();
        for variable in API_VARIABLES {
            push(&mut container["env"], json!({"name": variable, "value": ""}));
        }
        pod
    }

    fn set_resources(&self, pod: &mut Value, millicores: u64, memory: u64, disk: u64) {
        let resources = &mut pod["spec"]["containers"][self.container]["resources"];
        resources["requests"]["cpu"] = format!("{millicores}m").into();
        resources["requests"]["memory"] = memory.min(self.settings.memory_request.max).to_string().into();
        resources["limits"]["memory"] = memory.to_string().into();
        // Without a request of its own, each runner would reserve its whole limit.
        resources["requests"]["ephemeral-storage"] = disk.min(16 << 20).to_string().into();
        resources["limits"]["ephemeral-storage"] = disk.to_string().into();
    }

    /// Makes a runner's pod. It prefers nodes that are not in `avoid`.
    pub fn runner(
        &self,
        id: &RunnerId,
        environment: &Environment,
        record: &Record,
        node_ports: Option<&str>,
        avoid: &[String],
    ) -> Value {
        let spec = &environment.spec;
        let placement = spec.placement.clone().unwrap_or_default();
        let ports = spec.open_ports();
        let network = match (spec.network_access, ports.is_empty()) {
            (false, _) => Network::None,
            (true, true) => Network::Internet,
            (true, false) => Network::Exposed,
        };
        let mut pod = self.base(&name_of(id), "runner", network, &placement);
        pod["metadata"]["labels"][RUNNER] = id.as_str().into();
        pod["metadata"]["labels"][ENVIRONMENT] = spec.id.to_string().into();
        pod["metadata"]["annotations"][RECORD] = record.encode().into();
        if let Some(node_ports) = node_ports {
            pod["metadata"]["annotations"][NODE_PORTS] = node_ports.into();
        }
        avoid_nodes(&mut pod, avoid);

        let millicores = (u64::from(spec.cpu_limit.0) * 1000).div_ceil(self.settings.core_mhz.into());
        let disk = spec.disk_limit.map_or(self.settings.disk_limit.max, |limit| limit.bytes());
        self.set_resources(&mut pod, millicores, spec.memory_limit.bytes(), disk);
        self.add_volumes(&mut pod, spec);
        let container = &mut pod["spec"]["containers"][self.container];
        if !self.entrypoint.is_empty() {
            container["command"] = self.command_with_entrypoint();
        }
        if let Some(gpus) = placement.gpus.filter(|gpus| *gpus > 0) {
            container["resources"]["limits"][&self.settings.gpu_resource] = gpus.to_string().into();
        }
        container["ports"] = ports.iter().map(|port| json!({"containerPort": port})).collect();
        // A digest without a repository is an image's local id, which no other node could pull.
        let pinned = environment.pin.digest.as_deref().filter(|digest| digest.contains('@') && !id.is_trial());
        container["image"] = pinned.unwrap_or(&spec.image).into();
        if id.is_trial() && self.pull == PullPolicy::Always {
            container["imagePullPolicy"] = "Always".into();
        }
        pod
    }

    /// Makes the command that runs the entrypoint below our init script. The template serves every
    /// environment, so an image in which the entrypoint fails runs without it.
    fn command_with_entrypoint(&self) -> Value {
        // The kubelet expands `$(NAME)`, and reads `$$` as `$`.
        let script = bootstrap::INIT_SCRIPT.replace('$', "$$");
        let mut command = Vec::from(["/bin/sh", "-c", &script, "tidepool-init", "optional"].map(Value::from));
        command.extend(self.entrypoint.iter().cloned());
        command.extend(["sleep", "2147483647"].map(Value::from));
        command.into()
    }

    /// Adds the environment's mounts as read-only volume claims.
    fn add_volumes(&self, pod: &mut Value, spec: &EnvironmentSpec) {
        let mounts = spec.mounts();
        for (index, mount) in mounts.iter().enumerate() {
            // A pod that names one claim in two volumes can hang at its start.
            let first = mounts.iter().position(|other| other.source == mount.source).unwrap_or(index);
            let name = format!("tidepool-mount-{first}");
            if first == index {
                let claim = json!({"claimName": mount.source, "readOnly": true});
                push(&mut pod["spec"]["volumes"], json!({"name": name, "persistentVolumeClaim": claim}));
            }
            let container = &mut pod["spec"]["containers"][self.container];
            push(&mut container["volumeMounts"], json!({"name": name, "mountPath": mount.target, "readOnly": true}));
        }
    }

    /// Makes a pod of the probe, which ends by itself after `lifetime` seconds.
    pub fn probe(&self, name: &str, network: Network, memory: u64, lifetime: u64, avoid: &[String]) -> Value {
        let mut pod = self.base(name, "probe", network, &Placement::default());
        avoid_nodes(&mut pod, avoid);
        self.set_resources(&mut pod, 10, memory, 16 << 20);
        pod["spec"]["activeDeadlineSeconds"] = lifetime.into();
        pod["spec"]["containers"][self.container]["image"] = self.settings.probe_image.as_str().into();
        pod
    }
}

/// Makes the pod prefer other nodes. It is no requirement: where no other fits, a second try is better than none.
fn avoid_nodes(pod: &mut Value, nodes: &[String]) {
    if !nodes.is_empty() {
        let elsewhere: Vec<_> =
            nodes.iter().map(|node| json!({"key": "metadata.name", "operator": "NotIn", "values": [node]})).collect();
        push(
            &mut pod["spec"]["affinity"]["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"],
            json!({"weight": 100, "preference": {"matchFields": elsewhere}}),
        );
    }
}

fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        _ => *list = json!([item]),
    }
}

/// Refuses what a pod cannot provide.
pub fn check(spec: &EnvironmentSpec) -> Result<(), String> {
    engine::check(spec)?;
    if spec.pids_limit.is_some() {
        return Err("pidsLimit does not apply to the kubernetes backend: the kubelet's podPidsLimit sets it".into());
    }
    let known = ["gpus", "nodeSelector", "tolerations", "runtimeClass", "priorityClass"];
    spec.placement.as_ref().map_or(Ok(()), |placement| placement.allow_only("kubernetes", &known))
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::model::{EnvironmentId, Megabytes, Megahertz, Pin};

    fn parse(text: &str) -> anyhow::Result<Template> {
        Template::parse(text, &KubernetesSettings::default(), PullPolicy::Always)
    }

    fn pod(template: &str, id: &RunnerId, digest: &str) -> Value {
        let spec = EnvironmentSpec {
            image: "python:3".into(),
            cpu_limit: Megahertz(20),
            memory_limit: Megabytes(32),
            ..EnvironmentSpec::default()
        };
        let environment = Environment { spec, pin: Pin { digest: Some(digest.into()), ..Pin::default() } };
        parse(template).unwrap().runner(id, &environment, &Record::default(), None, &[])
    }

    crate::fuzz::target!(fuzzed_templates_are_refused_or_make_a_pod_without_a_token);
    fn fuzzed_templates_are_refused_or_make_a_pod_without_a_token() -> crate::fuzz::Target {
        let container = json!({"name": CONTAINER, "env": [], "resources": {"limits": {}, "requests": {}}});
        let sample = json!({"kind": "Pod", "metadata": {"labels": {}, "annotations": {}}, "spec": {"containers": [container],
            "nodeSelector": {}, "tolerations": [], "affinity": {"nodeAffinity": {}}}});
        let settings = KubernetesSettings::default();
        crate::fuzz::json(1000, &[sample], move |value| {
            let Ok(template) = Template::parse(&value.to_string(), &settings, PullPolicy::Always) else { return false };
            let id = RunnerId::trial(Uuid::nil());
            let pod = template.runner(&id, &Environment::default(), &Record::default(), Some("1"), &["n1".into()]);
            assert_eq!(pod["spec"]["automountServiceAccountToken"], false);
            true
        })
    }

    #[test]
    fn only_a_trial_pulls_the_tag_and_runners_keep_to_the_pin() {
        let image = |id: &RunnerId, digest| {
            let container = &pod(BUILT_IN, id, digest)["spec"]["containers"][0];
            format!("{} {}", container["image"].as_str().unwrap(), container["imagePullPolicy"].as_str().unwrap())
        };
        let runner = RunnerId::new(EnvironmentId(1), Uuid::nil());
        assert_eq!(image(&RunnerId::trial(Uuid::nil()), "python@sha256:ab"), "python:3 Always");
        assert_eq!(image(&runner, "python@sha256:ab"), "python@sha256:ab IfNotPresent");
        assert_eq!(image(&runner, "sha256:ab"), "python:3 IfNotPresent");
    }

    #[test]
    fn a_template_keeps_its_fields_but_cannot_bring_back_the_token_or_restarts() {
        let template = "\u{feff}kind: Pod\r\nspec:\r\n  restartPolicy: Always\r\n  automountServiceAccountToken: true\r\n  \
                        newField: 1\r\n  containers:\r\n  - name: other\r\n  - name: runner\r\n";
        let spec = &pod(template, &RunnerId::trial(Uuid::nil()), "")["spec"];
        assert_eq!((&spec["restartPolicy"], &spec["automountServiceAccountToken"]), (&json!("Never"), &json!(false)));
        assert_eq!((&spec["newField"], &spec["containers"][0]), (&json!(1), &json!({"name": "other"})));
        assert_eq!(spec["containers"][1]["resources"]["requests"]["cpu"], "10m");
        assert_eq!(spec["containers"][1]["resources"]["requests"]["memory"], (32 << 20).to_string());
    }

    #[test]
    fn an_image_of_the_local_backend_is_not_looked_for_in_a_registry() {
        let spec = EnvironmentSpec { image: "docker-archive:course.tar".into(), ..EnvironmentSpec::default() };
        assert!(check(&spec).unwrap_err().contains("must be a registry name"));
    }

    #[test]
    fn a_bad_template_is_refused_with_its_fault() {
        for (text, fault) in [
            ("[1]", "kind must be Pod"),
            ("{kind: Pod, spec: 3}", "container named runner"),
            ("{kind: Pod, spec: {hostNetwork: true, containers: [{name: runner}]}}", "hostNetwork"),
            ("{kind: Pod, metadata: {labels: [a]}, spec: {containers: [{name: runner}]}}", "/metadata/labels"),
            ("{kind: Pod, spec: {containers: [{name: runner, resources: {limits: 1}}]}}", "resources/limits"),
        ] {
            let error = parse(text).err().unwrap().to_string();
            assert!(error.contains(fault), "{text}: {error}");
        }
    }
}
