//! Keeps the plan's environments ready in this machine's pool, and claims their runners.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, watch},
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::pinning;
use crate::{
    backoff::Backoff,
    config::Settings,
    model::{Environment, EnvironmentId, EnvironmentSpec},
    pool::Pool,
    runs::queue::{
        remote::messages::{EnvironmentVersion, Environments, Readiness},
        supply::Lease,
    },
};

/// A run waits this long for a runner here, and then goes to another worker.
const CLAIM_TIMEOUT_SECONDS: u32 = 10;
/// The inactivity that ends the lease of a trial runner, if its release got lost.
const TRIAL_LEASE_SECONDS: u32 = 60;
/// How often a ready environment's image is checked for a change in place.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const MAX_PAUSE: Duration = Duration::from_secs(60);
const MAX_CAUSE_BYTES: usize = 500;

/// An environment that this worker can grade in.
struct Ready {
    version: EnvironmentVersion,
    /// As it is in the pool.
    local: Arc<Environment>,
    /// As the grader sees it. It has the server's fingerprint, so a run's progress holds from one machine to the next.
    shown: Arc<Environment>,
    /// Takes the cause of a claim that has failed.
    trouble: mpsc::Sender<String>,
}

struct Shared {
    pool: Pool,
    node: String,
    require_digest: bool,
    ready: Mutex<BTreeMap<EnvironmentId, Arc<Ready>>>,
    states: watch::Sender<Environments>,
}

/// This worker's copies of the server's environments.
pub struct Mirror {
    shared: Arc<Shared>,
    /// One task prepares and watches each environment.
    tasks: Mutex<BTreeMap<EnvironmentId, (EnvironmentVersion, AbortOnDropHandle<()>)>>,
}

impl Mirror {
    pub fn new(pool: Pool, settings: &Settings) -> Self {
        let shared = Shared {
            pool,
            node: settings.worker.name(),
            require_digest: settings.worker.require_digest,
            ready: Mutex::default(),
            states: watch::Sender::default(),
        };
        Self { shared: Arc::new(shared), tasks: Mutex::default() }
    }

    pub fn states(&self) -> watch::Receiver<Environments> {
        self.shared.states.subscribe()
    }

    /// Prepares what is new or changed in `planned`, and removes every other environment from the pool.
    pub fn follow(&self, planned: Vec<Environment>) {
        let mut tasks = self.tasks.lock();
        let mut before = std::mem::take(&mut *tasks);
        let versions: BTreeMap<_, _> =
            planned.iter().map(|each| (each.spec.id, EnvironmentVersion::of(each))).collect();
        before.retain(|id, (version, _)| versions.get(id) == Some(version));
        self.shared.states.send_modify(|states| {
            states.retain(|id, _| before.contains_key(id));
            for (id, version) in &versions {
                states.entry(*id).or_insert((*version, Readiness::Preparing));
            }
            self.shared.ready.lock().retain(|id, _| before.contains_key(id));
        });
        for environment in planned {
            let (id, shared) = (environment.spec.id, self.shared.clone());
            let start = || (versions[&id], AbortOnDropHandle::new(tokio::spawn(shared.keep_ready(environment))));
            tasks.insert(id, before.remove(&id).unwrap_or_else(start));
        }
        tokio::spawn(self.shared.clone().remove_unplanned());
    }

    /// The version in which an environment is ready, if it is.
    pub fn version(&self, id: EnvironmentId) -> Option<EnvironmentVersion> {
        self.shared.ready.lock().get(&id).map(|ready| ready.version)
    }

    /// Claims a runner. If that fails, the environment is not offered until a runner can be made again.
    pub async fn claim(&self, id: EnvironmentId, lease_timeout: u32) -> Option<Lease> {
        let ready = self.shared.ready.lock().get(&id).cloned()?;
        let cause = match Lease::claim(self.shared.pool.clone(), id, lease_timeout).await {
            Ok(mut lease) if lease.claimed.environment == ready.local => {
                lease.claimed.environment = ready.shown.clone();
                lease.claimed.node = Some(self.shared.node.clone());
                return Some(lease);
            }
            Ok(_) => "its image has changed on this machine".into(),
            Err(error) => error.to_string(),
        };
        let _ = ready.trouble.try_send(cause);
        None
    }
}

impl Shared {
    async fn keep_ready(self: Arc<Self>, environment: Environment) {
        let (id, version) = (environment.spec.id, EnvironmentVersion::of(&environment));
        let mut failures = 0;
        loop {
            let cause = match self.prepare(&environment).await {
                Ok((local, shown)) => {
                    failures = 0;
                    let (trouble, troubles) = mpsc::channel(1);
                    self.set(id, version, Ok(Ready { version, local: local.clone(), shown: Arc::new(shown), trouble }));
                    self.watch(&local, troubles).await
                }
                Err(cause) => cause,
            };
            self.set(id, version, Err(cause));
            failures += 1;
            sleep(Backoff::new(FIRST_PAUSE, MAX_PAUSE).delay(failures)).await;
        }
    }

    /// Pulls the image, compares it with the server's, and proves that a runner can be made.
    async fn prepare(&self, environment: &Environment) -> Result<(Arc<Environment>, Environment), String> {
        let id = environment.spec.id;
        let spec = pinning::local_spec(environment, self.require_digest)?;
        let spec = EnvironmentSpec { claim_timeout: Some(CLAIM_TIMEOUT_SECONDS), ..spec };
        self.pool.put_environment(id, true, move |_| Ok(spec)).await.map_err(|error| error.to_string())?;
        let lease =
            Lease::claim(self.pool.clone(), id, TRIAL_LEASE_SECONDS).await.map_err(|error| error.to_string())?;
        let local = lease.claimed.environment.clone();
        let shown = pinning::verify(environment, &local, self.require_digest)?;
        Ok((local, shown))
    }

    /// Waits until `local` is no longer fit, and tells why.
    async fn watch(&self, local: &Arc<Environment>, mut troubles: mpsc::Receiver<String>) -> String {
        loop {
            if let Ok(cause) = timeout(CHECK_INTERVAL, troubles.recv()).await {
                return cause.unwrap_or_default();
            }
            if self.pool.stored_environment(local.spec.id).await.as_ref() != Ok(local) {
                return "its image has changed on this machine".into();
            }
        }
    }

    /// Records how far a version is, unless the plan has moved on.
    fn set(&self, id: EnvironmentId, version: EnvironmentVersion, outcome: Result<Ready, String>) {
        self.states.send_if_modified(|states| {
            let Some((_, state)) = states.get_mut(&id).filter(|(planned, _)| *planned == version) else { return false };
            let readiness = match outcome {
                Ok(ready) => {
                    self.ready.lock().insert(id, Arc::new(ready));
                    Readiness::Ready
                }
                Err(mut cause) => {
                    self.ready.lock().remove(&id);
                    cause.truncate(cause.floor_char_boundary(MAX_CAUSE_BYTES));
                    Readiness::Failed(cause)
                }
            };
            match &readiness {
                _ if readiness == *state => return false,
                Readiness::Failed(cause) => tracing::warn!(environment = %id, cause, "cannot grade in an environment"),
                _ => tracing::info!(environment = %id, "an environment is ready"),
            }
            *state = readiness;
            true
        });
    }

    async fn remove_unplanned(self: Arc<Self>) {
        for spec in self.pool.environments(false).await.unwrap_or_default() {
            let is_planned = self.states.borrow().contains_key(&spec.id);
            if !is_planned && let Err(error) = self.pool.delete_environment(spec.id).await {
                tracing::warn!(environment = %spec.id, %error, "cannot remove an environment");
            }
        }
    }
}
