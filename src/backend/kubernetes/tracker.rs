//! Remembers what one reading of a pod cannot tell: for how long it has had a problem, and how it ended.
//!
//! Grace periods run on this server's clock, since the cluster's may differ. Only a fresh reading of a
//! pod ends its runner, so that no lease is given up while the API server is unreachable.

use std::collections::{BTreeMap, HashMap};

use tokio::{sync::broadcast, time::Instant};

use super::{
    health::{self, Health, Problem, Pulls},
    objects::{Node, Pod, StringMap},
};
use crate::{
    backend::{Hint, Phase},
    config::KubernetesSettings,
    model::{Ending, RunnerId},
};

/// What is known of one runner's pod.
struct Entry {
    uid: String,
    node: Option<String>,
    phase: Option<Phase>,
    /// Its current problem, and when that was first seen.
    problem: Option<(Problem, Instant)>,
    pulls_finished: u32,
    terminating_since: Option<Instant>,
    /// We have deleted it. It is left out of listings while the kubelet takes it down.
    destroyed: bool,
    /// The API server no longer has it.
    gone: bool,
    last_seen: Instant,
}

impl Entry {
    fn new() -> Self {
        Self {
            uid: String::new(),
            node: None,
            phase: None,
            problem: None,
            pulls_finished: 0,
            terminating_since: None,
            destroyed: false,
            gone: false,
            last_seen: Instant::now(),
        }
    }

    fn is_live(&self) -> bool {
        !self.destroyed && !self.gone && !matches!(self.phase, Some(Phase::Ended(_)))
    }
}

struct NodeView {
    ready: Option<bool>,
    labels: StringMap,
}

/// The history of the runners' pods and the state of their nodes. It sends a hint for each change of phase.
pub struct Tracker {
    settings: KubernetesSettings,
    entries: HashMap<RunnerId, Entry>,
    nodes: HashMap<String, NodeView>,
    nodes_read: Instant,
    /// The nodes on which a pod was stuck starting, and when.
    avoided: BTreeMap<String, Instant>,
    hints: broadcast::Sender<Hint>,
}

const MAX_AVOIDED_NODES: usize = 50;

impl Tracker {
    pub fn new(settings: &KubernetesSettings) -> Self {
        Self {
            settings: settings.clone(),
            entries: HashMap::new(),
            nodes: HashMap::new(),
            nodes_read: Instant::now(),
            avoided: BTreeMap::new(),
            hints: broadcast::Sender::new(4096),
        }
    }

    pub fn hints(&self) -> broadcast::Receiver<Hint> {
        self.hints.subscribe()
    }

    /// Records a fresh reading of a pod. Returns its phase, or `None` if it has been destroyed.
    pub fn observe(&mut self, id: &RunnerId, pod: &Pod) -> Option<Phase> {
        let now = Instant::now();
        let node_ready = pod.spec.node_name.as_ref().and_then(|name| self.nodes.get(name)?.ready);
        let entry = self.entries.entry(id.clone()).or_insert_with(Entry::new);
        let replaced = !entry.uid.is_empty() && entry.uid != pod.metadata.uid;
        if replaced {
            // The copy must be listed, so that it is destroyed in its turn.
            entry.destroyed = false;
            entry.gone = false;
            entry.terminating_since = None;
        }
        entry.uid.clone_from(&pod.metadata.uid);
        entry.node.clone_from(&pod.spec.node_name);
        entry.last_seen = now;
        if pod.metadata.deletion_timestamp.is_some() {
            entry.terminating_since.get_or_insert(now);
        }
        if entry.destroyed {
            return None;
        }
        let phase = match health::assess(pod, node_ready) {
            _ if matches!(entry.phase, Some(Phase::Ended(_))) => return entry.phase.clone(),
            _ if replaced => Phase::Ended(Ending::Lost(health::REPLACED.into())),
            Health::Ended(ending) => Phase::Ended(ending),
            Health::Running => {
                entry.problem = None;
                Phase::Running
            }
            Health::Unwell(problem, detail) => {
                let since = entry.problem.filter(|(known, _)| *known == problem).map_or(now, |(_, since)| since);
                entry.problem = Some((problem, since));
                // The node may have come back since it was last read.
                let seen = if problem == Problem::NodeLost && node_ready.is_some() { self.nodes_read } else { now };
                // A slow start may be a pull, which only the pod's events tell.
                if problem != Problem::Starting && seen >= since + problem.grace(&self.settings) {
                    Phase::Ended(problem.ending(detail))
                } else {
                    problem.phase(detail)
                }
            }
        };
        self.set_phase(id, phase.clone());
        Some(phase)
    }

    fn set_phase(&mut self, id: &RunnerId, phase: Phase) {
        let Some(entry) = self.entries.get_mut(id).filter(|entry| entry.phase.as_ref() != Some(&phase)) else { return };
        let hint = match &phase {
            Phase::Ended(ending) => Hint::Ended(id.clone(), ending.clone()),
            _ => Hint::Changed(id.clone()),
        };
        entry.phase = Some(phase);
        // Sending fails if no watch is open. The listing before the next one makes up for that.
        let _ = self.hints.send(hint);
    }

    /// Records that the API server no longer has the pod.
    pub fn mark_gone(&mut self, id: &RunnerId) {
        if self.entries.get(id).is_some_and(Entry::is_live) {
            self.set_phase(id, Phase::Ended(Ending::Lost(health::DELETED.into())));
        }
        if let Some(entry) = self.entries.get_mut(id) {
            entry.gone = true;
        }
    }

    /// Records that this server has deleted the pod.
    pub fn mark_destroyed(&mut self, id: &RunnerId) {
        let entry = self.entries.entry(id.clone()).or_insert_with(Entry::new);
        entry.destroyed = true;
        entry.last_seen = Instant::now();
    }

    /// Asks the pool to inspect each live runner that was missing from a listing which started at `began`.
    pub fn hint_unseen_since(&self, began: Instant) {
        for (id, _) in self.entries.iter().filter(|(_, entry)| entry.is_live() && entry.last_seen < began) {
            let _ = self.hints.send(Hint::Changed(id.clone()));
        }
    }

    /// Forgets the pods that were missing from a listing which started at `began`, and have not been seen since.
    pub fn forget_unseen_since(&mut self, began: Instant) {
        self.entries.retain(|_, entry| entry.last_seen >= began);
    }

    /// The runners to read again, since a grace period has run out or their node's state has changed.
    pub fn due(&self) -> Vec<RunnerId> {
        let due = |entry: &Entry| {
            let node_ready = entry.node.as_ref().and_then(|name| self.nodes.get(name)?.ready);
            match (entry.problem, node_ready) {
                (Some((Problem::NodeLost, _)), Some(true)) | (None, Some(false)) => true,
                (Some((Problem::NodeLost, since)), Some(false)) => {
                    self.nodes_read >= since + self.settings.node_lost_grace
                }
                (Some((problem, since)), _) => since.elapsed() >= problem.grace(&self.settings),
                (None, _) => false,
            }
        };
        self.entries.iter().filter(|(_, entry)| entry.is_live() && due(entry)).map(|(id, _)| id.clone()).collect()
    }

    pub fn is_slow_to_start(&self, id: &RunnerId) -> bool {
        let problem = self.entries.get(id).filter(|entry| entry.is_live()).and_then(|entry| entry.problem);
        matches!(problem, Some((Problem::Starting, since)) if since.elapsed() >= self.settings.starting_grace)
    }

    /// Gives a slow start a new grace period if it is pulling, or has finished a pull in the last one.
    /// Returns whether it did.
    pub fn extend_grace_for_pulls(&mut self, id: &RunnerId, pulls: Pulls) -> bool {
        let Some(entry) = self.entries.get_mut(id) else { return false };
        let extended = pulls.under_way || pulls.finished > entry.pulls_finished;
        entry.pulls_finished = pulls.finished;
        if let (true, Some((_, since))) = (extended, &mut entry.problem) {
            *since = Instant::now();
        }
        extended
    }

    /// Ends a runner that is still slow to start, and keeps new ones away from its node.
    pub fn give_up_starting(&mut self, id: &RunnerId, node: &str, ending: Ending) {
        if self.is_slow_to_start(id) {
            self.avoid(node);
            self.set_phase(id, Phase::Ended(ending));
        }
    }

    pub fn avoid(&mut self, node: &str) {
        self.avoided.insert(node.into(), Instant::now());
    }

    pub fn avoided_nodes(&mut self) -> Vec<String> {
        self.avoided.retain(|_, since| since.elapsed() < self.settings.avoid_node_time);
        self.avoided.keys().take(MAX_AVOIDED_NODES).cloned().collect()
    }

    /// The pods, with their UIDs, that have been terminating for too long. Their grace period starts anew.
    pub fn take_stuck_terminating(&mut self) -> Vec<(RunnerId, String)> {
        let grace = self.settings.terminating_grace;
        let mut stuck = Vec::new();
        for (id, entry) in &mut self.entries {
            if !entry.gone && entry.terminating_since.is_some_and(|since| since.elapsed() >= grace) {
                entry.terminating_since = Some(Instant::now());
                stuck.push((id.clone(), entry.uid.clone()));
            }
        }
        stuck
    }

    /// Records a reading of the nodes. `None` means that it failed: their labels stay, but not their readiness.
    pub fn set_nodes(&mut self, nodes: Option<&[Node]>) {
        let Some(nodes) = nodes else { return self.nodes.values_mut().for_each(|node| node.ready = None) };
        let view = |node: &Node| {
            let mut labels = node.metadata.labels.clone();
            labels.retain(|label, _| self.settings.node_labels.contains(label));
            (node.metadata.name.clone(), NodeView { ready: Some(node.is_ready()), labels })
        };
        self.nodes = nodes.iter().map(view).collect();
        self.nodes_read = Instant::now();
    }

    pub fn node_labels(&self, node: &str) -> StringMap {
        self.nodes.get(node).map(|node| node.labels.clone()).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::{Value, json};
    use uuid::Uuid;

    use super::*;

    fn pod(uid: &str, state: Value) -> Pod {
        let status =
            json!({"podIPs": [{"ip": "192.0.2.1"}], "containerStatuses": [{"name": "runner", "state": state}]});
        serde_json::from_value(json!({"metadata": {"uid": uid}, "spec": {"nodeName": "n1"}, "status": status})).unwrap()
    }

    fn tracker() -> (Tracker, RunnerId) {
        (Tracker::new(&KubernetesSettings::default()), RunnerId::trial(Uuid::nil()))
    }

    #[tokio::test(start_paused = true)]
    async fn a_problem_ends_a_runner_for_good_once_it_outlasts_its_grace() {
        let (mut tracker, id) = tracker();
        let waiting = |reason| pod("a", json!({"waiting": {"reason": reason}}));
        assert_eq!(tracker.observe(&id, &waiting("ErrImagePull")), Some(Phase::Starting("ErrImagePull".into())));
        tokio::time::advance(Duration::from_secs(14)).await;
        assert!(matches!(tracker.observe(&id, &waiting("ImagePullBackOff")), Some(Phase::Starting(_))));
        assert!(tracker.due().is_empty());
        tokio::time::advance(Duration::from_secs(1)).await;
        assert_eq!(tracker.due(), std::slice::from_ref(&id));
        let ended = Some(Phase::Ended(Ending::CannotStart("ErrImagePull".into())));
        assert_eq!(tracker.observe(&id, &waiting("ErrImagePull")), ended);
        assert_eq!(tracker.observe(&id, &pod("a", json!({"running": {}}))), ended);
    }

    #[tokio::test(start_paused = true)]
    async fn a_node_is_lost_only_when_it_is_seen_down_at_both_ends_of_the_grace() {
        let (mut tracker, id) = tracker();
        let running = pod("a", json!({"running": {}}));
        let node = |status: &str| -> Node {
            let conditions = json!([{"type": "Ready", "status": status}]);
            serde_json::from_value(json!({"metadata": {"name": "n1"}, "status": {"conditions": conditions}})).unwrap()
        };
        for status in ["Unknown", "True", "Unknown"] {
            tracker.set_nodes(Some(&[node(status)]));
            assert_eq!(tracker.observe(&id, &running), Some(Phase::Running));
            tokio::time::advance(Duration::from_secs(90)).await;
            assert!(tracker.due().is_empty());
            assert_eq!(tracker.observe(&id, &running), Some(Phase::Running));
        }
        tracker.set_nodes(Some(&[node("Unknown")]));
        assert_eq!(tracker.due(), std::slice::from_ref(&id));
        assert_eq!(tracker.observe(&id, &running), Some(Phase::Ended(Ending::Lost("its node n1 was lost".into()))));
    }

    #[tokio::test(start_paused = true)]
    async fn a_pull_extends_a_slow_starts_grace_while_it_lasts_and_for_one_grace_after() {
        let (mut tracker, id) = tracker();
        tracker.observe(&id, &pod("a", json!({"waiting": {"reason": "ContainerCreating"}})));
        for (under_way, finished, extended) in [(true, 0, true), (false, 1, true), (false, 1, false)] {
            tokio::time::advance(Duration::from_secs(60)).await;
            assert!(tracker.is_slow_to_start(&id));
            assert_eq!(tracker.extend_grace_for_pulls(&id, Pulls { under_way, finished }), extended);
            assert_eq!(tracker.is_slow_to_start(&id), !extended);
        }
    }

    #[test]
    fn another_pod_under_a_destroyed_runners_name_is_listed_as_ended() {
        let (mut tracker, id) = tracker();
        tracker.observe(&id, &pod("a", json!({"running": {}})));
        tracker.mark_destroyed(&id);
        assert_eq!(tracker.observe(&id, &pod("a", json!({"running": {}}))), None);
        assert!(matches!(tracker.observe(&id, &pod("b", json!({"running": {}}))), Some(Phase::Ended(_))));
    }
}
