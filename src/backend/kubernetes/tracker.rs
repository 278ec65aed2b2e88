//! What one look at a pod cannot tell: for how long it has been in trouble, and how it ended.
//!
//! Grace periods run on this server's clock, since the cluster's may differ. Only a fresh look at a
//! pod ends it, so that no lease is given up while the API server is away.

use std::collections::{BTreeMap, HashMap};

use tokio::{sync::broadcast, time::Instant};

use super::{
    checks::{self, Health, Pulls, Trouble},
    objects::{Node, Pod, Texts},
};
use crate::{
    backend::{Hint, Phase},
    config::KubernetesSettings,
    model::{Ending, RunnerId},
};

struct Entry {
    uid: String,
    node: Option<String>,
    phase: Option<Phase>,
    trouble: Option<(Trouble, Instant)>,
    pulls_finished: u32,
    terminating_since: Option<Instant>,
    /// Kept from listings, while the kubelet takes it down.
    destroyed: bool,
    /// The API server no longer has it.
    gone: bool,
    touched: Instant,
}

impl Entry {
    fn new() -> Self {
        let (uid, node, phase, trouble, pulls_finished, terminating_since, destroyed, gone) = Default::default();
        Self { uid, node, phase, trouble, pulls_finished, terminating_since, destroyed, gone, touched: Instant::now() }
    }

    fn is_live(&self) -> bool {
        !self.destroyed && !self.gone && !matches!(self.phase, Some(Phase::Ended(_)))
    }
}

struct NodeView {
    ready: Option<bool>,
    labels: Texts,
}

pub struct Tracker {
    settings: KubernetesSettings,
    entries: HashMap<RunnerId, Entry>,
    nodes: HashMap<String, NodeView>,
    nodes_read: Instant,
    avoided: BTreeMap<String, Instant>,
    hints: broadcast::Sender<Hint>,
    /// Of the last listing: where a watch begins.
    pub listed_version: String,
}

const MAX_AVOIDED: usize = 50;

impl Tracker {
    pub fn new(settings: &KubernetesSettings) -> Self {
        let (entries, nodes, avoided, listed_version) = Default::default();
        let hints = broadcast::Sender::new(4096);
        Self { settings: settings.clone(), entries, nodes, nodes_read: Instant::now(), avoided, hints, listed_version }
    }

    pub fn hints(&self) -> broadcast::Receiver<Hint> {
        self.hints.subscribe()
    }

    /// Takes in a fresh look at a pod. Gives its phase, or `None` if it has been destroyed.
    pub fn observe(&mut self, id: &RunnerId, pod: &Pod) -> Option<Phase> {
        let now = Instant::now();
        let node_ready = pod.spec.node_name.as_ref().and_then(|name| self.nodes.get(name)?.ready);
        let entry = self.entries.entry(id.clone()).or_insert_with(Entry::new);
        let replaced = !entry.uid.is_empty() && entry.uid != pod.metadata.uid;
        if replaced {
            // The copy must be listed, so that it is destroyed in its turn.
            (entry.destroyed, entry.gone, entry.terminating_since) = (false, false, None);
        }
        entry.uid.clone_from(&pod.metadata.uid);
        entry.node.clone_from(&pod.spec.node_name);
        entry.touched = now;
        if pod.metadata.deletion_timestamp.is_some() {
            entry.terminating_since.get_or_insert(now);
        }
        if entry.destroyed {
            return None;
        }
        let phase = match checks::assess(pod, node_ready) {
            _ if matches!(entry.phase, Some(Phase::Ended(_))) => return entry.phase.clone(),
            _ if replaced => Phase::Ended(Ending::Lost(checks::REPLACED.into())),
            Health::Ended(ending) => Phase::Ended(ending),
            Health::Running => {
                entry.trouble = None;
                Phase::Running
            }
            Health::Troubled(trouble, detail) => {
                let since = entry.trouble.filter(|(known, _)| *known == trouble).map_or(now, |(_, since)| since);
                entry.trouble = Some((trouble, since));
                // The node may have come back since it was last read.
                let seen = if trouble == Trouble::NodeLost && node_ready.is_some() { self.nodes_read } else { now };
                // A slow start may be a pull, which only the pod's events tell.
                if trouble != Trouble::Starting && seen >= since + trouble.grace(&self.settings) {
                    Phase::Ended(trouble.ending(detail))
                } else {
                    trouble.phase(detail)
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
        // No watch is open: the listing before the next one makes up for it.
        let _ = self.hints.send(hint);
    }

    pub fn vanished(&mut self, id: &RunnerId) {
        if self.entries.get(id).is_some_and(Entry::is_live) {
            self.set_phase(id, Phase::Ended(Ending::Lost(checks::DELETED.into())));
        }
        if let Some(entry) = self.entries.get_mut(id) {
            entry.gone = true;
        }
    }

    pub fn destroyed(&mut self, id: &RunnerId) {
        let entry = self.entries.entry(id.clone()).or_insert_with(Entry::new);
        (entry.destroyed, entry.touched) = (true, Instant::now());
    }

    /// After a listing that began then: what it lacked, and nothing has shown since, is no more.
    pub fn forget_unseen_since(&mut self, began: Instant) {
        self.entries.retain(|_, entry| entry.touched >= began);
    }

    /// Runners to look at again, since a grace period has run out or their node's state has changed.
    pub fn due(&self) -> Vec<RunnerId> {
        let due = |entry: &Entry| {
            let node_ready = entry.node.as_ref().and_then(|name| self.nodes.get(name)?.ready);
            match (entry.trouble, node_ready) {
                (Some((Trouble::NodeLost, _)), Some(true)) | (None, Some(false)) => true,
                (Some((Trouble::NodeLost, since)), Some(false)) => {
                    self.nodes_read >= since + self.settings.node_lost_grace
                }
                (Some((trouble, since)), _) => since.elapsed() >= trouble.grace(&self.settings),
                (None, _) => false,
            }
        };
        self.entries.iter().filter(|(_, entry)| entry.is_live() && due(entry)).map(|(id, _)| id.clone()).collect()
    }

    pub fn is_slow_to_start(&self, id: &RunnerId) -> bool {
        let trouble = self.entries.get(id).filter(|entry| entry.is_live()).and_then(|entry| entry.trouble);
        matches!(trouble, Some((Trouble::Starting, since)) if since.elapsed() >= self.settings.starting_grace)
    }

    /// Gives a slow start a new grace period if it is pulling, or has finished a pull in the last one.
    pub fn excuse_pulls(&mut self, id: &RunnerId, pulls: Pulls) -> bool {
        let Some(entry) = self.entries.get_mut(id) else { return false };
        let excused = pulls.under_way || pulls.finished > entry.pulls_finished;
        entry.pulls_finished = pulls.finished;
        if let (true, Some((_, since))) = (excused, &mut entry.trouble) {
            *since = Instant::now();
        }
        excused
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
        self.avoided.keys().take(MAX_AVOIDED).cloned().collect()
    }

    /// The pods, with their UIDs, that have been terminating for too long. Their time starts anew.
    pub fn take_stuck_terminating(&mut self) -> Vec<(RunnerId, String)> {
        let grace = self.settings.terminating_grace;
        let stuck = self.entries.iter_mut().filter(|(_, entry)| !entry.gone).filter_map(|(id, entry)| {
            *entry.terminating_since.as_mut().filter(|since| since.elapsed() >= grace)? = Instant::now();
            Some((id.clone(), entry.uid.clone()))
        });
        stuck.collect()
    }

    /// `None` when they could not be read: their labels stay, but not their readiness.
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

    pub fn node_labels(&self, node: &str) -> Texts {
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
    async fn trouble_ends_a_runner_for_good_once_it_outlasts_its_grace() {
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
    async fn a_pull_excuses_a_slow_start_while_it_lasts_and_for_one_grace_after() {
        let (mut tracker, id) = tracker();
        tracker.observe(&id, &pod("a", json!({"waiting": {"reason": "ContainerCreating"}})));
        for (under_way, finished, excused) in [(true, 0, true), (false, 1, true), (false, 1, false)] {
            tokio::time::advance(Duration::from_secs(60)).await;
            assert!(tracker.is_slow_to_start(&id));
            assert_eq!(tracker.excuse_pulls(&id, Pulls { under_way, finished }), excused);
            assert_eq!(tracker.is_slow_to_start(&id), !excused);
        }
    }

    #[test]
    fn another_pod_under_a_destroyed_runners_name_is_listed_as_ended() {
        let (mut tracker, id) = tracker();
        tracker.observe(&id, &pod("a", json!({"running": {}})));
        tracker.destroyed(&id);
        assert_eq!(tracker.observe(&id, &pod("a", json!({"running": {}}))), None);
        assert!(matches!(tracker.observe(&id, &pod("b", json!({"running": {}}))), Some(Phase::Ended(_))));
    }
}
