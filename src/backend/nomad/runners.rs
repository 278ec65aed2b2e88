//! Runners, each a job with one allocation.

use std::{
    collections::{HashMap, HashSet},
    net::{IpAddr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use nomad_client_rs::{
    allocation::{AllocatedResources, AllocationListStub as Allocation, PortMapping},
    event::Evaluation,
    job::JobListStub,
    node::NodeListStub,
};
use parking_lot::Mutex;
use serde_json::Value;

use super::{
    client::JobWriter,
    cluster::{self, Cluster},
    error::{Reason, Result},
    exec::Target,
    job::JobOptions,
    layout::{self, GROUP, RunnerJob, TASK},
    phase::{self, Status},
};
use crate::{
    backend::{BackendError, Phase, RunnerInfo},
    model::{Ending, Environment, MappedPort, Record, RunnerId},
};

/// The least time between two requests to place one queued runner.
const MIN_REEVALUATION_INTERVAL: Duration = Duration::from_secs(5);

/// What need not be read again at every listing.
#[derive(Default)]
struct Cached {
    job: Option<RunnerJob>,
    granted: Option<Granted>,
    /// Set while the runner is queued.
    evaluated: Option<LastEvaluation>,
}

/// When the scheduler last tried to place a queued runner.
struct LastEvaluation {
    time: Instant,
    /// How many jobs this server had purged by then.
    purges: u64,
}

/// What the scheduler gave an allocation.
#[derive(Clone, Default)]
struct Granted {
    ports: Vec<MappedPort>,
    memory: Option<i64>,
}

/// A runner's job and allocations, fresh from Nomad.
struct Snapshot {
    raw: Value,
    job: RunnerJob,
    allocations: Vec<Allocation>,
}

/// Reads and writes the jobs of runners.
pub struct Runners {
    cluster: Arc<Cluster>,
    /// Whether trial runners pull their image.
    pull: bool,
    cache: Mutex<HashMap<RunnerId, Cached>>,
    draining_nodes: Mutex<HashSet<String>>,
    /// Counts the jobs that this server has purged.
    purges: AtomicU64,
}

impl Runners {
    pub fn new(cluster: Arc<Cluster>, pull: bool) -> Self {
        Self { cluster, pull, cache: Mutex::default(), draining_nodes: Mutex::default(), purges: 0.into() }
    }

    /// Describes the runners among the listed jobs. One that is running and unchanged costs no call of its own.
    pub async fn list(&self, stubs: &[JobListStub]) -> Result<Vec<RunnerInfo>> {
        // Allocations outlive their purged jobs by hours, and would be most of the answer.
        let wanted = [("filter", r#"DesiredStatus == "run""#)];
        let (allocations, _) = self.cluster.client.list::<Allocation>("allocations", &wanted).await?;
        let mut by_job = HashMap::<_, Vec<_>>::new();
        for allocation in allocations {
            by_job.entry(allocation.job_id.clone()).or_default().push(allocation);
        }
        self.note_draining_nodes().await;

        let jobs: HashMap<RunnerId, _> =
            stubs.iter().filter_map(|stub| Some((stub.id.as_ref()?.parse().ok()?, stub))).collect();
        self.cache.lock().retain(|id, _| jobs.contains_key(id));
        let readings: Vec<_> = jobs
            .iter()
            .map(|(id, stub)| self.describe_listed(id, stub, by_job.remove(&stub.id).unwrap_or_default()))
            .collect();
        let found: Vec<_> = stream::iter(readings).buffer_unordered(8).try_collect().await?;
        Ok(found.into_iter().flatten().collect())
    }

    /// Returns `None` for a job that is gone, or is not ours.
    async fn describe_listed(
        &self,
        id: &RunnerId,
        stub: &JobListStub,
        allocations: Vec<Allocation>,
    ) -> Result<Option<RunnerInfo>> {
        let job = self.cache.lock().get(id).and_then(|cached| cached.job.clone());
        let job = job.filter(|job| Some(job.index) == stub.job_modify_index && has_only_run_once(stub));
        let status = job.as_ref().and_then(|job| phase::status(job, &allocations));
        let info = match (&job, status) {
            (Some(job), Some(status)) if status.phase == Phase::Running => self.describe(id, job, status).await,
            _ => self.inspect(id).await,
        };
        match info {
            Err(BackendError::Gone) => Ok(None),
            other => other.map(Some),
        }
    }

    /// Records which nodes are draining. If the token may not read nodes, idle runners just leave them later.
    async fn note_draining_nodes(&self) {
        if let Ok((nodes, _)) = self.cluster.client.list::<NodeListStub>("nodes", &[]).await {
            *self.draining_nodes.lock() =
                nodes.into_iter().filter(|node| node.drain == Some(true)).filter_map(|node| node.id).collect();
        }
    }

    async fn snapshot(&self, id: &RunnerId) -> Result<Snapshot> {
        let client = &self.cluster.client;
        // The job is read first: a status or a recorded allocation must not be newer than the allocations.
        let raw = client.job(id.as_str()).await?.ok_or(BackendError::Gone)?;
        let job = RunnerJob::read(&raw).ok_or(BackendError::Gone)?;
        let allocations: Option<_> = client.get(&format!("job/{id}/allocations")).await?;
        self.cache.lock().entry(id.clone()).or_default().job = Some(job.clone());
        Ok(Snapshot { raw, job, allocations: allocations.unwrap_or_default() })
    }

    pub async fn inspect(&self, id: &RunnerId) -> Result<RunnerInfo> {
        let Snapshot { raw, job, allocations } = self.snapshot(id).await?;
        let status = match phase::status(&job, &allocations) {
            Some(status) => status,
            None => Status { phase: self.unplaced_phase(id, &raw).await?, allocation: None, sandbox: None },
        };
        self.describe(id, &job, status).await
    }

    /// Gives the phase of a job that has no allocation.
    async fn unplaced_phase(&self, id: &RunnerId, job: &Value) -> Result<Phase> {
        let evaluations: Option<Vec<Evaluation>> = self.cluster.client.get(&format!("job/{id}/evaluations")).await?;
        let failures = evaluations.iter().flatten().filter_map(|evaluation| {
            Some((evaluation.modify_index, evaluation.failed_tg_allocs.as_ref()?.get(GROUP)?))
        });
        Ok(match failures.max_by_key(|(index, _)| *index).map(|(_, metric)| metric) {
            _ if job["Status"] == "dead" => Phase::Ended(Ending::Lost("its job is dead".into())),
            // An admin waits for the trial, and is better served by the reason than by a timeout.
            Some(metric) if id.is_trial() && phase::fits_nowhere(metric) => {
                Phase::Ended(match phase::missing_on_nodes(metric) {
                    Some(missing) => Ending::CannotStart(missing),
                    None => Ending::NoRoom(phase::no_room(metric)),
                })
            }
            Some(metric) => {
                self.reevaluate_if_due(id).await;
                Phase::Queued(phase::no_room(metric))
            }
            None => Phase::Starting(SCHEDULING.into()),
        })
    }

    /// Asks the scheduler to try a queued job again, if we have purged a job since its last try.
    ///
    /// Nomad does so by itself only when a node reports an allocation's end. A quiet node can miss a
    /// purge for minutes, and the room that this made would stay unused.
    async fn reevaluate_if_due(&self, id: &RunnerId) {
        let now = Instant::now();
        let purges = self.purges.load(Relaxed);
        {
            let mut cache = self.cache.lock();
            let evaluated = &mut cache.entry(id.clone()).or_default().evaluated;
            let last = evaluated.get_or_insert(LastEvaluation { time: now, purges: 0 });
            if now < last.time + MIN_REEVALUATION_INTERVAL || purges == last.purges {
                return;
            }
            *last = LastEvaluation { time: now, purges };
        }
        let request = serde_json::json!({"JobID": id});
        if let Err(error) = self.cluster.client.post::<Value>(&format!("job/{id}/evaluate"), &request).await {
            tracing::debug!(runner = %id, %error, "cannot ask the scheduler again");
        }
    }

    async fn describe(&self, id: &RunnerId, job: &RunnerJob, status: Status<'_>) -> Result<RunnerInfo> {
        let created = status.allocation.and_then(|allocation| allocation.create_time).unwrap_or(job.submitted);
        let created = Timestamp::from_nanosecond(created.into()).unwrap_or_default();
        let mut info = RunnerInfo::new(id.clone(), job.record.clone(), status.phase, created);
        info.digest = job.digest.clone();
        if job.has_node_network {
            info.mark_node_network();
        }
        info.attributes.insert("jobId".into(), id.to_string());
        let Some(allocation) = status.allocation else { return Ok(info) };
        let allocation_id = allocation.id.clone().unwrap_or_default();
        let node = allocation.node_id.clone().unwrap_or_default();
        info.node = allocation.node_name.clone();
        info.retiring = self.draining_nodes.lock().contains(&node);
        // Poseidon's runners may have got only their reservation. `create` prevents that for ours.
        if info.phase == Phase::Running && (job.has_ports || job.record.fingerprint.is_none()) {
            let Granted { ports, memory } = self.granted(id, &allocation_id).await?;
            info.mapped_ports = ports;
            if let Some(memory) = memory.filter(|memory| *memory < job.memory_limit.into()) {
                info.retiring = true;
                info.attributes.insert("memoryGranted".into(), format!("{memory} MB"));
            }
        }
        info.attributes.extend([("allocationId".into(), allocation_id), ("nodeId".into(), node)]);
        Ok(info)
    }

    async fn granted(&self, id: &RunnerId, allocation: &str) -> Result<Granted> {
        if let Some(granted) = self.cache.lock().get(id).and_then(|cached| cached.granted.clone()) {
            return Ok(granted);
        }
        let granted = match self.cluster.client.get::<Allocation>(&format!("allocation/{allocation}")).await {
            Err(error) if error.is(Reason::AllocationNotFound) => return Err(BackendError::Gone),
            other => other?.allocated_resources.map(Granted::from).unwrap_or_default(),
        };
        self.cache.lock().entry(id.clone()).or_default().granted = Some(granted.clone());
        Ok(granted)
    }

    pub async fn create(&self, id: &RunnerId, environment: &Environment, record: &Record) -> Result<RunnerInfo> {
        let cluster = &self.cluster;
        let template = cluster.template().await?;
        let options = JobOptions { pull: self.pull && id.is_trial(), ..cluster.job_options() };
        let writer = cluster.client.writer(id.as_str()).await?;
        let answer = match writer.register(&template.runner(id, environment, record, options), Some(0)).await {
            Err(error) if error.is(Reason::Forbidden) && !environment.spec.mounts().is_empty() => {
                return Err(BackendError::Rejected(format!("{error}, with a host_volume rule for each of the mounts")));
            }
            other => other?,
        };
        let ignored = cluster::ignores_memory_max(answer.warnings.as_deref().unwrap_or_default());
        cluster.set_reserve_all(ignored);
        if ignored && !options.reserve_all {
            // Oversubscription has just been switched off. This runner would get only its reservation.
            self.purge(id, &writer).await?;
            return Err(BackendError::Unreachable(cluster::NO_OVERSUBSCRIPTION.into()));
        }
        Ok(RunnerInfo::new(id.clone(), record.clone(), Phase::Starting(SCHEDULING.into()), Timestamp::now()))
    }

    /// Finds the runner's running sandbox, never a replacement of it. Also returns its record.
    pub async fn target(&self, id: &RunnerId) -> Result<(Target, Record)> {
        let Snapshot { job, allocations, .. } = self.snapshot(id).await?;
        match phase::status(&job, &allocations) {
            Some(Status { phase: Phase::Running, allocation: Some(allocation), .. }) => {
                Ok((Target::of(allocation, &job.region), job.record.clone()))
            }
            // Not `Gone`: the pool learns the cause from `inspect`, and keeps a runner that is held.
            Some(Status { phase: Phase::Ended(ending), .. }) => Err(BackendError::Unreachable(ending.to_string())),
            _ => Err(BackendError::Unreachable("its container is not running yet".into())),
        }
    }

    pub async fn write_record(&self, id: &RunnerId, expected: &Record, new: &Record) -> Result<()> {
        let writer = self.cluster.client.writer(id.as_str()).await?;
        let Snapshot { mut raw, job, allocations } = self.snapshot(id).await?;
        if job.record != *expected {
            return Err(BackendError::Conflict);
        }
        let status = phase::status(&job, &allocations);
        if status.as_ref().is_some_and(|status| matches!(status.phase, Phase::Ended(_))) {
            if expected.lease.is_none() && new.lease.is_some() {
                return Err(BackendError::Gone);
            }
            // A new version of a dead batch job would be run again.
            layout::scale_to_zero(&mut raw);
        }
        layout::write_record(&mut raw, new, status.and_then(|status| status.sandbox).as_ref());
        match writer.register(&raw, Some(job.index)).await {
            Err(error) if error.is(Reason::JobNotFound) => Err(BackendError::Gone),
            Err(error) if error.is(Reason::StaleIndex) => Err(BackendError::Conflict),
            Err(error) => Err(error.into()),
            Ok(answer) => {
                raw["JobModifyIndex"] = answer.job_modify_index.into();
                self.cache.lock().entry(id.clone()).or_default().job = RunnerJob::read(&raw);
                Ok(())
            }
        }
    }

    /// Purges the job, unless another server has leased the runner meanwhile.
    ///
    /// Nomad has no conditional delete. So a runner that could still be leased first gets a final
    /// record, by compare-and-set. No lease can follow that, however late the purge arrives.
    pub async fn destroy(&self, id: &RunnerId, expected: &Record) -> Result<()> {
        let writer = self.cluster.client.writer(id.as_str()).await?;
        // No server ever leases a trial runner.
        if !expected.is_final() && !id.is_trial() {
            match self.finalize_record(id, &writer, expected).await {
                Err(BackendError::Gone) => return Ok(()),
                other => other?,
            }
        }
        self.purge(id, &writer).await
    }

    async fn finalize_record(&self, id: &RunnerId, writer: &JobWriter, expected: &Record) -> Result<()> {
        let mut raw = self.cluster.client.job(id.as_str()).await?.ok_or(BackendError::Gone)?;
        let job = RunnerJob::read(&raw).ok_or(BackendError::Gone)?;
        if !job.record.permits_destroy(expected) {
            return Err(BackendError::Conflict);
        }
        if job.record.is_final() {
            return Ok(());
        }
        layout::write_record(&mut raw, &expected.finalized(), None);
        // A new version of a dead or queued job would start a container.
        layout::scale_to_zero(&mut raw);
        match writer.register(&raw, Some(job.index)).await {
            Ok(_) => Ok(()),
            Err(error) if error.is(Reason::JobNotFound) => Err(BackendError::Gone),
            Err(error) if error.is(Reason::StaleIndex) => Err(BackendError::Conflict),
            // Nomad would refuse another server's lease on this job too, and the job must not stay for ever.
            Err(error)
                if [Reason::Invalid, Reason::Forbidden, Reason::RegistrationPaused]
                    .iter()
                    .any(|reason| error.is(*reason)) =>
            {
                tracing::debug!(runner = %id, %error, "purging a job that cannot be registered again");
                Ok(())
            }
            Err(error) => Err(error.into()),
        }
    }

    async fn purge(&self, id: &RunnerId, writer: &JobWriter) -> Result<()> {
        writer.purge().await?;
        self.purges.fetch_add(1, Relaxed);
        self.cache.lock().remove(id);
        Ok(())
    }
}

const SCHEDULING: &str = "waiting for Nomad's scheduler";

/// Whether the job's one running allocation is the only one that it ever had.
fn has_only_run_once(stub: &JobListStub) -> bool {
    let summary = stub.job_summary.as_ref().and_then(|summary| summary.summary.as_ref()?.get(GROUP));
    summary.is_some_and(|counts| {
        let others = [counts.complete, counts.failed, counts.lost, counts.starting, counts.unknown];
        counts.running == Some(1) && others.iter().all(|count| count.unwrap_or(0) == 0)
    })
}

impl From<AllocatedResources> for Granted {
    fn from(resources: AllocatedResources) -> Self {
        let mapped = |port: PortMapping| {
            let exposed_port = port.label?.parse::<u16>().ok().filter(|label| port.to == Some((*label).into()))?;
            let address = SocketAddr::new(port.host_ip?.parse::<IpAddr>().ok()?, port.value?.try_into().ok()?);
            Some(MappedPort { exposed_port, host_address: address.to_string() })
        };
        let ports = resources.shared.and_then(|shared| shared.ports).into_iter().flatten().filter_map(mapped).collect();
        let memory = resources.tasks.and_then(|mut tasks| tasks.remove(TASK)?.memory);
        Self { ports, memory: memory.and_then(|memory| memory.memory_mb.max(memory.memory_max_mb)) }
    }
}
