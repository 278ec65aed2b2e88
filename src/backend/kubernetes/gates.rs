//! The two conditions for new runners: etcd is healthy, and the probe of the cluster's isolation has passed.

use std::{sync::Arc, time::Duration};

use tokio::{sync::watch::Sender, time::sleep};

use super::{
    cluster::Cluster,
    error::Result,
    etcd::Etcd,
    probe::{Probe, ProbeError},
};
use crate::{backend::BackendError, backoff::Backoff};

const PROBE_RETRY: Backoff = Backoff::new(Duration::from_secs(5), Duration::from_secs(300));

/// What is known of the cluster's isolation.
#[derive(Clone, Debug, PartialEq, Eq)]
enum ProbeState {
    Pending,
    /// The probe has passed, or the settings ask for none.
    Passed,
    Failed(ProbeError),
}

/// Keeps checking both conditions, and answers from memory.
pub struct Gates {
    cluster: Arc<Cluster>,
    etcd: Option<Etcd>,
    etcd_problem: Sender<Option<String>>,
    probe: Sender<ProbeState>,
}

impl Gates {
    pub fn new(cluster: Arc<Cluster>) -> anyhow::Result<Self> {
        let etcd = Etcd::new(&cluster.settings)?;
        let probe = if Probe::is_required(&cluster.settings) { ProbeState::Pending } else { ProbeState::Passed };
        Ok(Self {
            etcd_problem: Sender::new(etcd.as_ref().map(|_| "etcd's health is not known yet".into())),
            probe: Sender::new(probe),
            etcd,
            cluster,
        })
    }

    /// Fails unless runners may be made now.
    pub fn allow_create(&self) -> Result<()> {
        if let Some(problem) = self.etcd_problem.borrow().clone() {
            return Err(BackendError::AtCapacity(problem));
        }
        let problem = match &*self.probe.borrow() {
            ProbeState::Passed => return Ok(()),
            ProbeState::Pending => "the probe of the cluster's isolation is running".into(),
            ProbeState::Failed(error) => error.to_string(),
        };
        Err(BackendError::AtCapacity(problem))
    }

    /// Fails if the probe has shown the cluster to be unsafe. Runners that exist were made after a probe
    /// had passed, so nothing less stops their leasing.
    pub fn refuse_if_unsafe(&self) -> Result<()> {
        match &*self.probe.borrow() {
            ProbeState::Failed(ProbeError::Unsafe(evidence)) => Err(BackendError::Rejected(evidence.clone())),
            _ => Ok(()),
        }
    }

    /// Waits for the first probe's outcome, but no longer than a pod may take to start.
    pub async fn wait_for_first_probe(&self) {
        let mut probe = self.probe.subscribe();
        let outcome = probe.wait_for(|state| *state != ProbeState::Pending);
        _ = tokio::time::timeout(self.cluster.settings.starting_grace, outcome).await;
    }

    /// Repeats the checks that the settings ask for.
    pub async fn run(&self, server_id: &str) {
        tokio::join!(self.monitor_etcd(), self.repeat_probe(server_id));
    }

    async fn monitor_etcd(&self) {
        let Some(etcd) = &self.etcd else { return };
        let mut was_closed = false;
        loop {
            let problem = etcd.check().await.err();
            match (was_closed, &problem) {
                (false, Some(problem)) => tracing::warn!(problem, "creating runners stops"),
                (true, None) => tracing::info!("etcd is healthy again: creating runners resumes"),
                _ => {}
            }
            was_closed = problem.is_some();
            self.etcd_problem.send_replace(problem);
            sleep(self.cluster.settings.etcd_interval).await;
        }
    }

    async fn repeat_probe(&self, server_id: &str) {
        let settings = &self.cluster.settings;
        if !Probe::is_required(settings) {
            return;
        }
        let mut failures = 0;
        loop {
            // The probe makes pods, so it too waits for etcd.
            _ = self.etcd_problem.subscribe().wait_for(Option::is_none).await;
            match (Probe { cluster: &self.cluster, owner: server_id }).run().await {
                Ok(shown) => {
                    tracing::info!("the probe passed: {shown}");
                    self.probe.send_replace(ProbeState::Passed);
                    failures = 0;
                    sleep(settings.probe_interval).await;
                }
                Err(error) => {
                    self.record_failure(error);
                    failures += 1;
                    sleep(PROBE_RETRY.delay(failures)).await;
                }
            }
        }
    }

    fn record_failure(&self, error: ProbeError) {
        let before = self.probe.borrow().clone();
        let was_conclusive = matches!(before, ProbeState::Passed | ProbeState::Failed(ProbeError::Unsafe(_)));
        // A full or busy cluster does not change what an earlier probe has shown.
        if was_conclusive && matches!(error, ProbeError::Inconclusive(_)) {
            return tracing::warn!("{error}");
        }
        if before != ProbeState::Failed(error.clone()) {
            tracing::error!("refusing to make runners: {error}");
        }
        self.probe.send_replace(ProbeState::Failed(error));
    }
}
