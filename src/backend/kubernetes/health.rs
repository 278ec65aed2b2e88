//! Reads from a pod's status whether it runs, has ended or has a problem. It uses no I/O and no clock.

use std::time::Duration;

use super::objects::{BOUND_TO, Condition, Event, Pod, StateDetail};
use crate::{backend::Phase, config::KubernetesSettings, image::Reference, model::Ending};

/// A state of a pod that may pass, and ends the runner if it outlasts its grace period.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Problem {
    /// The scheduler has not looked at it yet.
    Unscheduled,
    Unschedulable,
    /// Its image cannot be pulled.
    Pull,
    /// It refers to something that is missing, such as a Secret or a volume claim.
    Config,
    /// It has a node, and its container does not run yet.
    Starting,
    NodeLost,
    /// Its container has been told to stop. The kubelet gives the reason only with the pod's end.
    Stopped,
}

impl Problem {
    pub fn grace(self, settings: &KubernetesSettings) -> Duration {
        match self {
            Self::Unscheduled => settings.unschedulable_grace.max(settings.starting_grace),
            Self::Unschedulable => settings.unschedulable_grace,
            Self::Pull => settings.pull_grace,
            Self::Config => settings.config_grace,
            Self::Starting => settings.starting_grace,
            Self::NodeLost => settings.node_lost_grace,
            Self::Stopped => Duration::from_secs(15),
        }
    }

    /// The runner's phase during the grace period.
    pub fn phase(self, detail: String) -> Phase {
        match self {
            Self::Unschedulable => Phase::Queued(detail),
            Self::NodeLost | Self::Stopped => Phase::Running,
            Self::Unscheduled | Self::Pull | Self::Config | Self::Starting => Phase::Starting(detail),
        }
    }

    /// The runner's ending once the grace period is over.
    pub fn ending(self, detail: String) -> Ending {
        match self {
            Self::Unscheduled | Self::Unschedulable => Ending::NoRoom(detail),
            Self::Pull | Self::Config | Self::Starting => Ending::CannotStart(detail),
            Self::NodeLost | Self::Stopped => Ending::Lost(detail),
        }
    }
}

/// What one reading of a pod shows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    Running,
    /// It has this problem, which the text describes.
    Unwell(Problem, String),
    Ended(Ending),
}

/// Judges a pod. `node_ready` is `None` where the nodes cannot be read.
pub fn assess(pod: &Pod, node_ready: Option<bool>) -> Health {
    if let Some(ending) = ending(pod) {
        return Health::Ended(ending);
    }
    if pod.container_status().is_some_and(|status| status.state.terminated.is_some()) {
        return Health::Unwell(Problem::Stopped, "its container was stopped".into());
    }
    let Some(node) = &pod.spec.node_name else {
        return match pod.condition("PodScheduled", "False") {
            Some(condition) => {
                Health::Unwell(scheduling_problem(condition), explain(&condition.reason, &condition.message))
            }
            None => Health::Unwell(Problem::Unscheduled, "waiting for the scheduler".into()),
        };
    };
    if pod.container_status().is_some_and(|status| status.state.running.is_some()) && !pod.status.pod_ips.is_empty() {
        // The kubelet would change both conditions; the node controller changes only this one.
        let marked = || pod.condition("Ready", "False").is_some() && pod.condition("ContainersReady", "True").is_some();
        return if node_ready.map_or_else(marked, |ready| !ready) {
            Health::Unwell(Problem::NodeLost, format!("its node {node} was lost"))
        } else {
            Health::Running
        };
    }
    let statuses = pod.status.init_container_statuses.iter().chain(&pod.status.container_statuses);
    let failure = statuses.filter_map(|status| status.state.waiting.as_ref()).find_map(
        |StateDetail { reason, message, .. }| {
            let detail = explain(reason, message);
            match reason.as_str() {
                "" | "ContainerCreating" | "PodInitializing" => None,
                "InvalidImageName" | "ErrImageNeverPull" => Some(Health::Ended(Ending::CannotStart(detail))),
                "ErrImagePull" | "ImagePullBackOff" | "RegistryUnavailable" | "ImageInspectError" => {
                    Some(Health::Unwell(Problem::Pull, detail))
                }
                _ => Some(Health::Unwell(Problem::Config, detail)),
            }
        },
    );
    failure.unwrap_or_else(|| Health::Unwell(Problem::Starting, format!("starting on node {node}")))
}

/// Tells a volume claim that does not exist from a lack of room. The scheduler says which only in its message.
fn scheduling_problem(condition: &Condition) -> Problem {
    let claim = condition.message.split_once("persistentvolumeclaim \"");
    if claim.is_some_and(|(_, rest)| rest.contains("\" not found")) { Problem::Config } else { Problem::Unschedulable }
}

/// Tells how a pod has ended, if it has.
///
/// The order of the checks matters: a pod that is evicted or deleted also shows a killed container, and some
/// runtimes call that OOMKilled if any process in it ever was.
fn ending(pod: &Pod) -> Option<Ending> {
    let lost = |text: String| Some(Ending::Lost(text));
    let (meta, status) = (&pod.metadata, &pod.status);
    if meta.annotations.get(BOUND_TO).is_some_and(|uid| *uid != meta.uid) {
        return lost(REPLACED.into());
    }
    let finished = pod.is_finished();
    if finished && status.reason == "Evicted" {
        return lost(explain("its pod was evicted", &status.message));
    }
    // The condition alone only announces a disruption, which may yet be called off.
    let disruption = pod.condition("DisruptionTarget", "True").filter(|condition| {
        finished || meta.deletion_timestamp.is_some() || condition.reason == "TerminationByKubelet"
    });
    if let Some(condition) = disruption {
        let what = match condition.reason.as_str() {
            "PreemptionByScheduler" => "its pod was preempted",
            "DeletionByPodGC" => "its node was lost",
            _ => "its pod was evicted",
        };
        return lost(explain(what, &condition.message));
    }
    if meta.deletion_timestamp.is_some() {
        return lost(DELETED.into());
    }
    if finished && !status.reason.is_empty() {
        let detail = explain(&status.reason, &status.message);
        return if status.reason.starts_with("OutOf") { Some(Ending::NoRoom(detail)) } else { lost(detail) };
    }
    if pod.container_status().is_some_and(|container| container.restart_count > 0) {
        return lost("its container was restarted".into());
    }
    match pod.container_status().and_then(|container| container.state.terminated.as_ref()) {
        // PID 1 exits with 143 only on SIGTERM.
        Some(StateDetail { exit_code: 143, .. }) => finished.then(|| Ending::Lost("its container was stopped".into())),
        Some(StateDetail { reason, .. }) if reason == "OOMKilled" => Some(Ending::OutOfMemory),
        Some(StateDetail { reason, message, .. }) if matches!(reason.as_str(), "StartError" | "ContainerCannotRun") => {
            Some(Ending::CannotStart(explain(reason, message)))
        }
        Some(StateDetail { exit_code: 127, .. }) => Some(Ending::CannotStart("its image has no working sleep".into())),
        Some(StateDetail { exit_code, message, .. }) => {
            lost(explain(&format!("its container ended with code {exit_code}"), message))
        }
        None if finished => Some(Ending::CannotStart("an init container of the pod template failed".into())),
        None => None,
    }
}

/// What a pod's events tell of its images.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pulls {
    pub under_way: bool,
    pub finished: u32,
}

/// Counts pulls in a pod's events. The kubelet tells them from other events only in its messages.
pub fn pulls(events: &[Event]) -> Pulls {
    // `Pulled` also stands for an image that was already present, and `Failed` for any failure.
    let count = |reason: &str, opening: &str| -> u32 {
        let found = events.iter().filter(|event| event.reason == reason && event.message.starts_with(opening));
        found.map(|event| event.count.max(1)).sum()
    };
    let finished = count("Pulled", "Successfully pulled");
    Pulls { under_way: count("Pulling", "") > finished + count("Failed", "Failed to pull"), finished }
}

pub const DELETED: &str = "its pod was deleted";
pub const REPLACED: &str = "its pod was replaced by a copy";

/// Joins our words and a message of Kubernetes, which is cut to a bounded length.
pub fn explain(what: &str, message: &str) -> String {
    let message: String = message.trim().chars().take(1000).collect();
    if message.is_empty() { what.into() } else { format!("{what}: {message}") }
}

/// Gives `repository@sha256:…` if other nodes can pull the pod's image by that, or else its local id.
pub fn digest(pod: &Pod) -> Option<String> {
    let id = pod.container_status()?.image_id.rsplit("://").next().filter(|id| !id.is_empty())?;
    let repository = |name: &str| {
        let reference: Reference = name.parse().ok()?;
        Some((reference.registry().to_owned(), reference.repository().to_owned()))
    };
    match id.split_once('@') {
        // An image that was imported into the node, or pulled under two names, may show another repository.
        Some((_, hash)) if repository(id) != repository(&pod.container()?.image) => Some(hash.into()),
        _ => Some(id.into()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod(metadata: Value, status: Value) -> Pod {
        let spec = json!({"nodeName": "n1", "containers": [{"name": "runner", "image": "python:3"}]});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap()
    }

    fn with_state(state: Value) -> Value {
        json!({"podIPs": [{"ip": "192.0.2.1"}], "containerStatuses": [{"name": "runner", "state": state}]})
    }

    fn ended(pod: &Pod) -> String {
        match assess(pod, Some(true)) {
            Health::Ended(ending) => ending.to_string(),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn the_first_cause_of_an_ending_is_told_and_not_its_effects() {
        let deleted = json!({"deletionTimestamp": "2027-01-01T08:00:00Z"});
        let mut status = with_state(json!({"terminated": {"reason": "OOMKilled", "exitCode": 137}}));
        assert_eq!(assess(&pod(json!({}), status.clone()), None), Health::Ended(Ending::OutOfMemory));
        assert_eq!(ended(&pod(deleted.clone(), status.clone())), DELETED);
        for (reason, cause) in [
            ("PreemptionByScheduler", "its pod was preempted: why"),
            ("EvictionByEvictionAPI", "its pod was evicted: why"),
            ("DeletionByPodGC", "its node was lost: why"),
        ] {
            status["conditions"] =
                json!([{"type": "DisruptionTarget", "status": "True", "reason": reason, "message": "why"}]);
            assert_eq!(ended(&pod(deleted.clone(), status.clone())), cause);
        }
    }

    #[test]
    fn a_stopped_container_waits_for_the_kubelets_reason() {
        let mut status = with_state(json!({"terminated": {"reason": "OOMKilled", "exitCode": 143}}));
        assert!(matches!(assess(&pod(json!({}), status.clone()), None), Health::Unwell(Problem::Stopped, _)));
        for (field, text) in [("phase", "Failed"), ("reason", "Evicted"), ("message", "disk")] {
            status[field] = text.into();
        }
        assert_eq!(ended(&pod(json!({}), status)), "its pod was evicted: disk");
    }

    #[test]
    fn a_cached_image_or_an_earlier_failure_does_not_hide_a_pull() {
        let event = |reason: &str, message: &str, count| Event {
            reason: reason.into(),
            message: message.into(),
            count,
            ..Event::default()
        };
        let mut events = vec![
            event("Pulled", "Container image a already present on machine", 1),
            event("Pulling", "Pulling image b", 2),
            event("Failed", "Failed to pull image b", 1),
            event("Failed", "Error: ErrImagePull", 1),
        ];
        assert_eq!(pulls(&events), Pulls { under_way: true, finished: 0 });
        events.push(event("Pulled", "Successfully pulled image b in 59s", 0));
        assert_eq!(pulls(&events), Pulls { under_way: false, finished: 1 });
    }

    #[test]
    fn an_announced_disruption_does_not_end_a_running_pod() {
        let mut status = with_state(json!({"running": {}}));
        status["conditions"] =
            json!([{"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}]);
        assert_eq!(assess(&pod(json!({}), status), Some(true)), Health::Running);
    }

    #[test]
    fn without_access_to_nodes_the_pod_tells_of_a_lost_one() {
        let mut status = with_state(json!({"running": {}}));
        status["conditions"] =
            json!([{"type": "Ready", "status": "False"}, {"type": "ContainersReady", "status": "True"}]);
        let pod = pod(json!({}), status);
        assert!(matches!(assess(&pod, None), Health::Unwell(Problem::NodeLost, _)));
        assert_eq!(assess(&pod, Some(true)), Health::Running);
    }

    #[test]
    fn only_a_digest_of_the_same_repository_is_pullable() {
        let hash = format!("sha256:{}", "a".repeat(64));
        let seen =
            |id: String| digest(&pod(json!({}), json!({"containerStatuses": [{"name": "runner", "imageID": id}]})));
        assert_eq!(seen(format!("docker.io/library/python@{hash}")), Some(format!("docker.io/library/python@{hash}")));
        assert_eq!(seen(format!("docker-pullable://python@{hash}")), Some(format!("python@{hash}")));
        assert_eq!(seen(format!("docker.io/library/import-2027@{hash}")), Some(hash.clone()));
        assert_eq!(seen(hash.clone()), Some(hash));
        assert_eq!(seen(String::new()), None);
    }
}
