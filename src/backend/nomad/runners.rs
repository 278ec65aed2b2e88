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
use reqwest::StatusCode;
use serde_json::Value;

use super::{
    Result,
    cluster::{self, Cluster},
    exec::Target,
    job::Options,
    layout::{self, GROUP, RunnerJob, TASK},
    phase::{self, Life},
};
use crate::{
    backend::{BackendError, Phase, RunnerInfo},
    model::{Ending, Environment, MappedPort, Record, RunnerId},
};

/// The least time between two requests to place one queued runner.
const REEVALUATION: Duration = Duration::from_secs(5);

/// What need not be read again at every listing.
#[derive(Default)]
struct Remembered {
    job: Option<RunnerJob>,
    granted: Option<Granted>,
    /// While it is queued: when the scheduler last had its turn, and our purges until then.
    evaluated: Option<(Instant, u64)>,
}

/// What the scheduler gave an allocation.
#[derive(Clone, Default)]
struct Granted {
    ports: Vec<MappedPort>,
    memory: Option<i64>,
}

/// A runner's job and allocations, fresh from Nomad.
struct Look {
    raw: Value,
    job: RunnerJob,
    allocations: Vec<Allocation>,
}

pub struct Runners {
    cluster: Arc<Cluster>,
    pull: bool,
    remembered: Mutex<HashMap<RunnerId, Remembered>>,
    draining_nodes: Mutex<HashSet<String>>,
    purges: AtomicU64,
}

impl Runners {
    pub fn new(cluster: Arc<Cluster>, pull: bool) -> Self {
        Self { cluster, pull, remembered: Mutex::default(), draining_nodes: Mutex::default(), purges: 0.into() }
    }

    /// The runners among the listed jobs. One that is running and unchanged costs no call of its own.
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
        self.remembered.lock().retain(|id, _| jobs.contains_key(id));
        let looks: Vec<_> =
            jobs.iter().map(|(id, stub)| self.listed(id, stub, by_job.remove(&stub.id).unwrap_or_default())).collect();
        let found: Vec<_> = stream::iter(looks).buffer_unordered(8).try_collect().await?;
        Ok(found.into_iter().flatten().collect())
    }

    async fn listed(
        &self,
        id: &RunnerId,
        stub: &JobListStub,
        allocations: Vec<Allocation>,
    ) -> Result<Option<RunnerInfo>> {
        let job = self.remembered.lock().get(id).and_then(|remembered| remembered.job.clone());
        let job = job.filter(|job| Some(job.index) == stub.job_modify_index && has_no_past(stub));
        let life = job.as_ref().and_then(|job| phase::life(job, &allocations));
        let info = match (&job, life) {
            (Some(job), Some(life)) if life.phase == Phase::Running => self.describe(id, job, life).await,
            _ => self.inspect(id).await,
        };
        match info {
            Err(BackendError::Gone) => Ok(None),
            other => other.map(Some),
        }
    }

    /// A token that may not read nodes only loses the early move from a draining one.
    async fn note_draining_nodes(&self) {
        if let Ok((nodes, _)) = self.cluster.client.list::<NodeListStub>("nodes", &[]).await {
            *self.draining_nodes.lock() =
                nodes.into_iter().filter(|node| node.drain == Some(true)).filter_map(|node| node.id).collect();
        }
    }

    async fn look(&self, id: &RunnerId) -> Result<Look> {
        let client = &self.cluster.client;
        // The job first: a status or a recorded allocation must not be newer than the allocations.
        let raw = client.job(id.as_str()).await?.ok_or(BackendError::Gone)?;
        let job = RunnerJob::read(&raw).ok_or(BackendError::Gone)?;
        let allocations: Option<_> = client.get(&format!("job/{id}/allocations")).await?;
        self.remembered.lock().entry(id.clone()).or_default().job = Some(job.clone());
        Ok(Look { raw, job, allocations: allocations.unwrap_or_default() })
    }

    pub async fn inspect(&self, id: &RunnerId) -> Result<RunnerInfo> {
        let Look { raw, job, allocations } = self.look(id).await?;
        let life = match phase::life(&job, &allocations) {
            Some(life) => life,
            None => Life { phase: self.unplaced(id, &raw).await?, allocation: None, sandbox: None },
        };
        self.describe(id, &job, life).await
    }

    async fn unplaced(&self, id: &RunnerId, job: &Value) -> Result<Phase> {
        let evaluations: Option<Vec<Evaluation>> = self.cluster.client.get(&format!("job/{id}/evaluations")).await?;
        let failures = evaluations.iter().flatten().filter_map(|evaluation| {
            Some((evaluation.modify_index, evaluation.failed_tg_allocs.as_ref()?.get(GROUP)?))
        });
        Ok(match failures.max_by_key(|(index, _)| *index).map(|(_, metric)| metric) {
            _ if job["Status"] == "dead" => Phase::Ended(Ending::Lost("its job is dead".into())),
            // An admin waits for the trial, and is better served by the reason than by a timeout.
            Some(metric) if id.is_trial() && phase::fits_nowhere(metric) => {
                Phase::Ended(Ending::NoRoom(phase::no_room(metric)))
            }
            Some(metric) => {
                self.reevaluate_if_due(id).await;
                Phase::Queued(phase::no_room(metric))
            }
            None => Phase::Starting(SCHEDULING.into()),
        })
    }

    /// Nomad looks at a queued job again only when a node reports an allocation's end. A quiet node can
    /// miss a purge for minutes, and the room that this made would lie unused.
    async fn reevaluate_if_due(&self, id: &RunnerId) {
        let (now, purges) = (Instant::now(), self.purges.load(Relaxed));
        {
            let mut remembered = self.remembered.lock();
            let last = remembered.entry(id.clone()).or_default().evaluated.get_or_insert((now, 0));
            if now < last.0 + REEVALUATION || purges == last.1 {
                return;
            }
            *last = (now, purges);
        }
        let request = serde_json::json!({"JobID": id});
        if let Err(failure) = self.cluster.client.post::<Value>(&format!("job/{id}/evaluate"), &request).await {
            tracing::debug!(runner = %id, %failure, "cannot ask the scheduler again");
        }
    }

    async fn describe(&self, id: &RunnerId, job: &RunnerJob, life: Life<'_>) -> Result<RunnerInfo> {
        let created = life.allocation.and_then(|allocation| allocation.create_time).unwrap_or(job.submitted);
        let created = Timestamp::from_nanosecond(created.into()).unwrap_or_default();
        let mut info = RunnerInfo::new(id.clone(), job.record.clone(), life.phase, created);
        info.digest = job.digest.clone();
        info.attributes.insert("jobId".into(), id.to_string());
        let Some(allocation) = life.allocation else { return Ok(info) };
        let (allocation_id, node) =
            (allocation.id.clone().unwrap_or_default(), allocation.node_id.clone().unwrap_or_default());
        info.node = allocation.node_name.clone();
        info.retiring = self.draining_nodes.lock().contains(&node);
        // Poseidon's runners may have got only their reservation; `create` sees to that for ours.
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
        if let Some(granted) = self.remembered.lock().get(id).and_then(|remembered| remembered.granted.clone()) {
            return Ok(granted);
        }
        let granted = match self.cluster.client.get::<Allocation>(&format!("allocation/{allocation}")).await {
            Err(failure) if failure.is(StatusCode::NOT_FOUND) && failure.says("alloc") => {
                return Err(BackendError::Gone);
            }
            other => other?.allocated_resources.map(Granted::from).unwrap_or_default(),
        };
        self.remembered.lock().entry(id.clone()).or_default().granted = Some(granted.clone());
        Ok(granted)
    }

    pub async fn create(&self, id: &RunnerId, environment: &Environment, record: &Record) -> Result<RunnerInfo> {
        let cluster = &self.cluster;
        let template = cluster.template().await?;
        let options = Options { pull: self.pull && id.is_trial(), ..cluster.options() };
        let answer = cluster.client.register(&template.runner(id, environment, record, options), Some(0)).await?;
        let ignored = cluster::ignores_memory_max(answer.warnings.as_deref().unwrap_or_default());
        cluster.set_reserve_all(ignored);
        if ignored && !options.reserve_all {
            // Oversubscription has just been switched off. This one would get only its reservation.
            self.destroy(id).await?;
            return Err(BackendError::Unreachable(cluster::NO_OVERSUBSCRIPTION.into()));
        }
        Ok(RunnerInfo::new(id.clone(), record.clone(), Phase::Starting(SCHEDULING.into()), Timestamp::now()))
    }

    /// Where the runner's sandbox is now, and its record. A replacement is never it.
    pub async fn target(&self, id: &RunnerId) -> Result<(Target, Record)> {
        let Look { job, allocations, .. } = self.look(id).await?;
        match phase::life(&job, &allocations) {
            Some(Life { phase: Phase::Running, allocation: Some(allocation), .. }) => {
                Ok((Target::of(allocation, &job.region), job.record.clone()))
            }
            // Not `Gone`: the pool learns the cause from `inspect`, and keeps a runner that is held.
            Some(Life { phase: Phase::Ended(ending), .. }) => Err(BackendError::Unreachable(ending.to_string())),
            _ => Err(BackendError::Unreachable("its container is not running yet".into())),
        }
    }

    pub async fn write_record(&self, id: &RunnerId, expected: &Record, new: &Record) -> Result<()> {
        let Look { mut raw, job, allocations } = self.look(id).await?;
        if job.record != *expected {
            return Err(BackendError::Conflict);
        }
        let life = phase::life(&job, &allocations);
        if life.as_ref().is_some_and(|life| matches!(life.phase, Phase::Ended(_))) {
            if expected.lease.is_none() && new.lease.is_some() {
                return Err(BackendError::Gone);
            }
            // A new version of a dead batch job would be run again.
            layout::entry(&mut raw["TaskGroups"], GROUP)["Count"] = 0.into();
        }
        layout::write_record(&mut raw, new, life.and_then(|life| life.sandbox).as_ref());
        match self.cluster.client.register(&raw, Some(job.index)).await {
            Err(failure) if failure.says("job does not exist") => Err(BackendError::Gone),
            Err(failure) if failure.says("conflicting job modify index") => Err(BackendError::Conflict),
            Err(failure) => Err(failure.into()),
            Ok(answer) => {
                raw["JobModifyIndex"] = answer.job_modify_index.into();
                self.remembered.lock().entry(id.clone()).or_default().job = RunnerJob::read(&raw);
                Ok(())
            }
        }
    }

    pub async fn destroy(&self, id: &RunnerId) -> Result<()> {
        self.cluster.client.purge(id.as_str()).await?;
        self.purges.fetch_add(1, Relaxed);
        self.remembered.lock().remove(id);
        Ok(())
    }
}

const SCHEDULING: &str = "waiting for Nomad's scheduler";

/// Whether the job's one running allocation is the only one that it ever had.
fn has_no_past(stub: &JobListStub) -> bool {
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
