//! Proves, between pods of our own, that the network policies and a process limit are in force.
//!
//! Kubernetes accepts a NetworkPolicy that nothing enforces, and shows a pod no sign of its limit.

use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use http::Method;
use serde_json::json;
use tokio::{
    io::AsyncReadExt,
    time::{Instant, sleep, timeout},
};

use super::{
    cluster::Cluster,
    exec::Exec,
    health::{self, Health, Problem},
    listing::{self, Selector},
    manifest::Network,
    objects::Pod,
};
use crate::config::KubernetesSettings;

/// Label: the id of the server, or of the run of `doctor`, that made the pod.
const OWNER: &str = "tidepool/prober";
const PORT: u16 = 8080;
/// The time after which a pod of the probe ends by itself.
pub const LIFETIME: Duration = Duration::from_secs(600);

/// Why the probe did not pass.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProbeError {
    /// The cluster is shown to be unsafe.
    #[error("{0}")]
    Unsafe(String),
    #[error("the probe of the cluster's isolation could not finish: {0}")]
    Inconclusive(String),
}

fn inconclusive(cause: impl ToString) -> ProbeError {
    ProbeError::Inconclusive(cause.to_string())
}

/// One run of the probe.
pub struct Probe<'a> {
    pub cluster: &'a Cluster,
    /// Labels its pods, so that two probes leave each other alone.
    pub owner: &'a str,
}

impl Probe<'_> {
    pub fn is_required(settings: &KubernetesSettings) -> bool {
        settings.require_isolation || settings.require_pids_limit
    }

    /// Runs the checks that the settings require, and says what was shown.
    pub async fn run(&self) -> Result<String, ProbeError> {
        self.remove_pods().await;
        let outcome =
            timeout(LIFETIME / 2, self.check()).await.unwrap_or_else(|_| Err(inconclusive("it took too long")));
        self.remove_pods().await;
        outcome
    }

    /// Removes this owner's pods. If that fails, the periodic clean-up takes them after their lifetime.
    pub async fn remove_pods(&self) {
        let api = &self.cluster.api;
        let selector = format!("{OWNER}={}", self.owner);
        let Ok(pods) = listing::list::<Pod>(api, &api.path("pods"), Selector::Labels(&selector)).await else { return };
        for pod in pods {
            let path = api.path(&format!("pods/{}", pod.metadata.name));
            let _ = api.delete(&path, &json!({"gracePeriodSeconds": 1})).await;
        }
    }

    async fn check(&self) -> Result<String, ProbeError> {
        let settings = &self.cluster.settings;
        let mut networks = vec![Network::None];
        if settings.require_isolation {
            networks.extend([Network::Internet, Network::Probe, Network::Probe]);
        }
        // Every create is awaited, even after one has failed, so that no pod appears after the removal.
        let created = join_all(networks.into_iter().map(|network| self.create(network))).await;
        let names = created.into_iter().collect::<Result<Vec<_>, _>>()?;
        let pods = try_join_all(names.iter().map(|name| self.await_running(name))).await?;
        let mut shown = Vec::new();
        if let [offline, online, target, control] = &pods[..] {
            self.check_isolation(offline, online, target, control).await?;
            shown.push("the network policies are enforced".to_owned());
        }
        if settings.require_pids_limit {
            shown.push(format!("a pod can start {} processes", self.count_processes(&pods[0]).await?));
        }
        Ok(shown.join(", and "))
    }

    async fn create(&self, network: Network) -> Result<String, ProbeError> {
        let Cluster { api, template, settings, .. } = self.cluster;
        let name = format!("probe-{}", uuid::Uuid::new_v4());
        let counts = network == Network::None && settings.require_pids_limit;
        let memory = (64 << 20) + if counts { u64::from(settings.max_pod_pids) * (192 << 10) } else { 0 };
        let avoid = self.cluster.tracker.lock().avoided_nodes();
        let mut manifest = template.probe(&name, network, memory, LIFETIME.as_secs(), &avoid);
        manifest["metadata"]["labels"][OWNER] = self.owner.into();
        api.send::<Pod>(Method::POST, &self.cluster.pod_creation_path(), &manifest).await.map_err(inconclusive)?;
        Ok(name)
    }

    async fn await_running(&self, name: &str) -> Result<Pod, ProbeError> {
        let Cluster { api, settings, .. } = self.cluster;
        let began = Instant::now();
        loop {
            let pod: Pod = api.get(&api.path(&format!("pods/{name}"))).await.map_err(inconclusive)?;
            let problem = match health::assess(&pod, None) {
                Health::Running => return Ok(pod),
                Health::Ended(ending) => ending.to_string(),
                Health::Unwell(kind, detail)
                    if began.elapsed() >= kind.grace(settings).min(settings.starting_grace) =>
                {
                    if let (Problem::Starting, Some(node)) = (kind, &pod.spec.node_name) {
                        self.cluster.tracker.lock().avoid(node);
                    }
                    detail
                }
                Health::Unwell(..) => {
                    sleep(Duration::from_millis(500)).await;
                    continue;
                }
            };
            let image = &settings.probe_image;
            return Err(inconclusive(format!("its pod of {image} (TIDEPOOL_KUBERNETES_PROBE_IMAGE): {problem}")));
        }
    }

    async fn shell(&self, pod: &Pod, script: &str, arguments: &[&str]) -> Result<String, ProbeError> {
        let command = [&["/bin/sh", "-c", script, "probe"], arguments].concat();
        let exec = Exec::open(&self.cluster.api, &pod.metadata.name, &command).await.map_err(inconclusive)?;
        let mut output = String::new();
        exec.take(1 << 20).read_to_string(&mut output).await.map_err(inconclusive)?;
        Ok(output)
    }

    /// Whether the listener of `to` answers `from` at any of its addresses, within `tries`.
    async fn reaches(&self, from: &Pod, to: &Pod, tries: u32) -> Result<bool, ProbeError> {
        let script = format!(
            r"for try in $(seq {tries}); do
                for address; do
                  printf 'GET / HTTP/1.0\r\n\r\n' | nc -w 2 $address {PORT} | grep -q HTTP && echo open && exit
                done
                [ $try = {tries} ] || sleep 1
              done
              echo closed"
        );
        let addresses: Vec<_> = to.status.pod_ips.iter().map(|address| address.ip.as_str()).collect();
        // Silence is no evidence: an exec can lose its output.
        match self.shell(from, &script, &addresses).await?.trim() {
            "open" => Ok(true),
            "closed" => Ok(false),
            _ => Err(inconclusive("a try to connect gave no result")),
        }
    }

    /// Checks that the policies stop four kinds of connection. It first shows that each end works, since a
    /// failed connection would otherwise prove nothing.
    async fn check_isolation(
        &self,
        offline: &Pod,
        online: &Pod,
        target: &Pod,
        control: &Pod,
    ) -> Result<(), ProbeError> {
        let listen = format!(
            r"mkdir -p /tmp/empty && httpd -p {PORT} -h /tmp/empty </dev/null >/dev/null &&
              printf 'GET / HTTP/1.0\r\n\r\n' | nc -w 10 127.0.0.1 {PORT}"
        );
        let answers = try_join_all([offline, online, target].map(|pod| self.shell(pod, &listen, &[]))).await?;
        if !answers.iter().all(|answer| answer.contains("HTTP")) {
            return Err(inconclusive("its image lacks BusyBox's httpd or nc (TIDEPOOL_KUBERNETES_PROBE_IMAGE)"));
        }
        let namespace = &self.cluster.api.namespace;
        if !self.reaches(control, target, 5).await? {
            return Err(inconclusive(format!(
                "two pods that should reach each other do not, so a failed connection would prove nothing. \
                 Install the chart's network policies in the namespace {namespace}"
            )));
        }
        let barred = [
            (offline, target, "a pod without network access reached another pod"),
            (control, offline, "a pod without network access was reached from another pod"),
            (online, target, "a pod with network access reached another pod"),
            (control, online, "a pod without exposed ports was reached from another pod"),
        ];
        let reached = try_join_all(barred.iter().map(|(from, to, _)| self.reaches(from, to, 1))).await?;
        match barred.iter().zip(reached).find(|(_, reached)| *reached) {
            None => Ok(()),
            Some(((.., leak), _)) => Err(ProbeError::Unsafe(format!(
                "runners would not be isolated: {leak}. Install the chart's network policies in the namespace \
                 {namespace} and a network plugin that enforces NetworkPolicy, or accept the risk with \
                 TIDEPOOL_KUBERNETES_REQUIRE_ISOLATION=false"
            ))),
        }
    }

    /// Starts processes until the kernel refuses one, or there are too many for a limit.
    async fn count_processes(&self, pod: &Pod) -> Result<u32, ProbeError> {
        let max = self.cluster.settings.max_pod_pids;
        // The shell ends when it cannot fork.
        let script =
            format!("exec 2>&1; n=0; while [ $n -lt {max} ]; do sleep 60 >/dev/null 2>&1 & n=$((n+1)); echo $n; done");
        let output = self.shell(pod, &script, &[]).await?;
        match output.lines().rev().find_map(|line| line.parse().ok()) {
            Some(count) if count == max => Err(ProbeError::Unsafe(format!(
                "a fork bomb could take down the node {}: a pod there started {max} processes \
                 (TIDEPOOL_KUBERNETES_MAX_POD_PIDS). Set podPidsLimit in the kubelet's configuration, or accept the \
                 risk with TIDEPOOL_KUBERNETES_REQUIRE_PIDS_LIMIT=false",
                pod.spec.node_name.as_deref().unwrap_or_default()
            ))),
            Some(count) if stopped_at_process_limit(&output) => Ok(count),
            _ => Err(inconclusive("counting processes stopped for another cause than a limit")),
        }
    }
}

/// Whether a shell's output says that a fork failed, and not for lack of memory. A shell gives only text.
fn stopped_at_process_limit(output: &str) -> bool {
    output.contains("fork") && !output.contains("memory")
}
