//! The local backend's answers to the pool.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::{StreamExt, future::BoxFuture, stream::BoxStream};
use tokio::sync::broadcast::error::RecvError;

use super::{
    Result, blocking,
    capacity::capacity,
    fault,
    fleet::Fleet,
    host::{self, Host},
    prepare, scheduler, setup,
};
use crate::{
    backend::{
        Backend, BackendError, ByteStream, Capabilities, Capacity, Finding, Hint, Load, Parts, Phase, Progress,
        RecordStore, RunnerInfo, RunnerLimits, Severity,
    },
    config::{DataDir, Settings},
    model::{Environment, EnvironmentSpec, Preparation, PreparedFiles, Record, RunnerId, StoredEnvironments},
    store::environment_files::{self, EnvironmentFiles},
};

/// The time between two removals of leftovers, and of unused images and prepared files.
const CLEAN_UP_INTERVAL: Duration = Duration::from_secs(60);

/// Opens the backend. Unless a sandbox can really be made here, it fails and says how to fix that.
pub async fn open(settings: &Settings, data: &DataDir) -> anyhow::Result<Parts> {
    let (settings, data) = (settings.clone(), data.clone());
    tokio::task::spawn_blocking(move || {
        let host = Host::examine(&settings.local, &data)?;
        for weakness in host.weaknesses() {
            tracing::warn!("{}", weakness.detail);
        }
        let environments = EnvironmentFiles::open(environment_files::directory(&settings, &data))?;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let fleet = Arc::new(Fleet::new(host, cores, &settings, &data)?);
        let local = Arc::new(Local { environments: environments.clone(), fleet, cores });
        Ok(Parts { backend: local.clone(), leadership: None, environments: Arc::new(environments), records: local })
    })
    .await?
}

/// What this machine has and lacks.
pub async fn diagnose(settings: &Settings, data: &DataDir) -> Vec<Finding> {
    let (settings, data) = (settings.clone(), data.clone());
    let findings = tokio::task::spawn_blocking(move || host::diagnose(&settings, &data)).await;
    findings.unwrap_or_else(|failure| vec![Finding::new(Severity::Problem, "sandbox", failure.to_string())])
}

/// Shares out the cores, for as long as it is polled.
async fn schedule(fleet: Arc<Fleet>) {
    loop {
        tokio::time::sleep(scheduler::INTERVAL).await;
        let fleet = fleet.clone();
        let _ = tokio::task::spawn_blocking(move || fleet.scheduler.round(&fleet.host.cgroups)).await;
    }
}

/// Removes leftovers, and unused images and prepared files, for as long as it is polled.
async fn clean_up(fleet: Arc<Fleet>, environments: EnvironmentFiles) {
    loop {
        tokio::time::sleep(CLEAN_UP_INTERVAL).await;
        let (sweeping, environments) = (fleet.clone(), environments.clone());
        let stored = blocking(move || {
            sweeping.sweep();
            let stored = environments.load().map_err(fault)?;
            collect_prepared(&sweeping, &stored);
            Ok((stored, sweeping.list()))
        });
        // A damaged environment may pin any image, so none is removed until it is repaired.
        if let Ok((stored, runners)) = stored.await
            && stored.damaged.is_empty()
        {
            let pinned = stored.readable.into_iter().map(|environment| environment.pin.digest);
            let running = runners.into_iter().map(|runner| runner.digest);
            fleet.images.collect(pinned.chain(running).flatten().collect()).await;
        }
    }
}

fn collect_prepared(fleet: &Fleet, stored: &StoredEnvironments) {
    if stored.damaged.is_empty() {
        fleet.prepared.collect(&stored.readable, &fleet.list());
    }
}

struct Local {
    environments: EnvironmentFiles,
    fleet: Arc<Fleet>,
    cores: usize,
}

#[async_trait]
impl Backend for Local {
    fn capabilities(&self) -> Capabilities {
        let cores = self.cores;
        Capabilities {
            name: "local",
            keeps_idle_runners: false,
            creates_at_once: 2 * cores,
            updates_at_once: 256,
            // Ending a sandbox is mostly waiting for the kernel.
            deletes_at_once: (4 * cores).clamp(16, 128),
            runs_at_once: cores,
            boot_timeout: Duration::from_secs(60),
            needs_filler: false,
            // A pidfd and the link.
            descriptors_of_a_runner: Some(2),
            // Making a sandbox slows the claim's upload and first command. A short script ends within this delay.
            refill_delay: Duration::from_millis(50),
        }
    }

    async fn start(&self) -> Result<BoxFuture<'static, ()>> {
        let (fleet, environments) = (self.fleet.clone(), self.environments.clone());
        let (recovering, stored) = (fleet.clone(), environments.clone());
        let recover = move || {
            let stored = stored.load().map_err(fault)?;
            recovering.recover(&stored.readable).map_err(fault)?;
            collect_prepared(&recovering, &stored);
            Ok(())
        };
        blocking(recover).await?;
        Ok(Box::pin(async move {
            tokio::join!(schedule(fleet.clone()), prepare::serve(fleet.clone()), clean_up(fleet, environments));
        }))
    }

    fn limits(&self, spec: &EnvironmentSpec) -> RunnerLimits {
        self.fleet.limits(spec)
    }

    fn note_load(&self, id: &RunnerId, load: Load) {
        self.fleet.scheduler.note_load(id, load);
    }

    fn cores_for_runs(&self) -> usize {
        if self.fleet.prepared.is_preparing() {
            0
        } else {
            self.cores.saturating_sub(self.fleet.scheduler.busy_leases())
        }
    }

    fn prepared_files(&self, environment: &Environment, language: &str, preparation: &Preparation) -> PreparedFiles {
        self.fleet.prepared.files(environment, language, preparation)
    }

    fn note_unprepared_compile(&self, environment: &Environment, language: &str, how: &Preparation, cpu: Duration) {
        self.fleet.prepared.note_compile(environment, language, how, cpu);
    }

    fn capacity(&self, spec: &EnvironmentSpec) -> Option<Capacity> {
        Some(capacity(&self.fleet.memory, spec))
    }

    fn check(&self, spec: &EnvironmentSpec) -> std::result::Result<(), String> {
        self.fleet.check(spec)
    }

    async fn resolve(&self, spec: &EnvironmentSpec, progress: Progress) -> Result<Option<String>> {
        self.fleet.check(spec).map_err(BackendError::Rejected)?;
        let base = self.fleet.images.resolve(&spec.image, progress.clone()).await?;
        match &spec.setup {
            Some(command) => setup::ensure_run(&self.fleet, spec, command, &base, &progress).await.map(Some),
            None => Ok(Some(base)),
        }
    }

    fn image_changed(&self, environment: &Environment) -> bool {
        self.fleet.images.has_changed(environment)
    }

    async fn list(&self) -> Result<Vec<RunnerInfo>> {
        let fleet = self.fleet.clone();
        blocking(move || Ok(fleet.list())).await
    }

    async fn watch(&self) -> Result<BoxStream<'static, Hint>> {
        let future = futures_util::stream::unfold(self.fleet.hints(), async |mut hints| match hints.recv().await {
            Ok(hint) => Some((hint, hints)),
            Err(RecvError::Lagged(_)) => Some((Hint::Relist, hints)),
            Err(RecvError::Closed) => None,
        });
        let missed = self.list().await?.into_iter().filter_map(|runner| match runner.phase {
            Phase::Ended(ending) => Some(Hint::Ended(runner.id, ending)),
            _ => None,
        });
        Ok(futures_util::stream::iter(missed).chain(future).boxed())
    }

    async fn inspect(&self, id: &RunnerId) -> Result<RunnerInfo> {
        self.fleet.inspect(id)
    }

    async fn create(&self, id: &RunnerId, environment: &Environment, record: &Record) -> Result<RunnerInfo> {
        let (fleet, environment, record) = (self.fleet.clone(), environment.clone(), record.clone());
        let id = id.clone();
        blocking(move || fleet.create(&id, &environment, &record)).await
    }

    async fn connect(&self, id: &RunnerId) -> Result<Box<dyn ByteStream>> {
        Ok(Box::new(self.fleet.connect(id).await?))
    }

    async fn destroy(&self, id: &RunnerId, expected: &Record) -> Result<()> {
        self.fleet.seal(id, expected)?;
        let (fleet, id) = (self.fleet.clone(), id.clone());
        blocking(move || fleet.destroy(&id).map_err(fault)).await
    }

    async fn close(&self) {
        let fleet = self.fleet.clone();
        let _ = tokio::task::spawn_blocking(move || fleet.close()).await;
    }
}

#[async_trait]
impl RecordStore for Local {
    /// Writes in place: one write to the page cache is quicker than handing it to another thread.
    async fn write_record(&self, id: &RunnerId, expected: &Record, new: &Record) -> Result<()> {
        self.fleet.write_record(id, expected, new)
    }
}
