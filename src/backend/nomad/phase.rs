//! Reads a runner's phase from its allocations, and the reason why it has none.

use jiff::Timestamp;
use nomad_client_rs::allocation::{AllocationListStub as Allocation, AllocationMetric, TaskEvent, TaskState};

use super::{
    error::one_line,
    layout::{GROUP, RunnerJob, Sandbox, TASK},
};
use crate::{backend::Phase, model::Ending};

fn task_state(allocation: &Allocation) -> Option<&TaskState> {
    allocation.task_states.as_ref()?.get(TASK)
}

/// The task's events, newest first.
fn events(allocation: &Allocation) -> impl Iterator<Item = &TaskEvent> {
    task_state(allocation).into_iter().flat_map(|state| state.events.iter().flatten().rev())
}

fn restarts(allocation: &Allocation) -> i32 {
    task_state(allocation).and_then(|state| state.restarts).unwrap_or(0)
}

pub fn is_sandbox(allocation: &Allocation) -> bool {
    allocation.task_group.as_deref() == Some(GROUP)
}

/// Whether the allocation has ended, or has been told to.
pub fn is_over(allocation: &Allocation) -> bool {
    matches!(allocation.client_status.as_deref(), Some("complete" | "failed" | "lost"))
        || matches!(allocation.desired_status.as_deref(), Some("stop" | "evict"))
        || task_state(allocation).is_some_and(|state| state.state.as_deref() == Some("dead"))
}

/// A runner's phase, and the allocation that it was read from.
pub struct Status<'a> {
    pub phase: Phase,
    /// `None` once Nomad has collected the allocation.
    pub allocation: Option<&'a Allocation>,
    /// The sandbox that is, or was, this runner.
    pub sandbox: Option<Sandbox>,
}

/// Finds the sandbox of a job that records none.
fn infer_sandbox(job: &RunnerJob, allocations: &[Allocation]) -> Option<Sandbox> {
    let all = || allocations.iter().filter(|allocation| is_sandbox(allocation));
    // Poseidon records no allocation. Its lease is on what ran when the lease was written.
    let before_lease = all().filter(|allocation| job.record.used && allocation.create_index < Some(job.index));
    let allocation = match before_lease.max_by_key(|allocation| allocation.create_index) {
        Some(leased) => leased,
        None => all().min_by_key(|allocation| allocation.create_index)?,
    };
    let last_restart = task_state(allocation).and_then(|state| state.last_restart.as_ref()?.parse::<Timestamp>().ok());
    let restarted_before_lease =
        job.record.used && last_restart.is_some_and(|time| time.as_nanosecond() < job.submitted.into());
    Some(Sandbox {
        allocation: allocation.id.clone()?,
        restarts: if restarted_before_lease { restarts(allocation) } else { 0 },
    })
}

/// Reads a runner's status. Returns `None` while the job has not been placed.
pub fn status<'a>(job: &RunnerJob, allocations: &'a [Allocation]) -> Option<Status<'a>> {
    let all = || allocations.iter().filter(|allocation| is_sandbox(allocation));
    let sandbox = job.sandbox.clone().or_else(|| infer_sandbox(job, allocations));
    let lost = |cause: &str| Phase::Ended(Ending::Lost(cause.into()));
    let allocation = all().find(|allocation| allocation.id.as_ref() == sandbox.as_ref().map(|own| &own.allocation));
    let phase = match (&sandbox, allocation) {
        _ if job.stopped => lost("its job was stopped"),
        (None, _) => return None,
        (_, None) => lost("its allocation is gone"),
        (Some(own), Some(allocation)) if is_over(allocation) || restarts(allocation) > own.restarts => {
            Phase::Ended(ending(allocation))
        }
        (_, Some(allocation)) if all().any(|other| other.create_index > allocation.create_index) => {
            lost("Nomad replaced its allocation")
        }
        (_, Some(allocation))
            if task_state(allocation).is_some_and(|state| state.state.as_deref() == Some("running")) =>
        {
            Phase::Running
        }
        (_, Some(allocation)) => {
            let activity = events(allocation).find_map(|event| event.display_message.as_deref());
            Phase::Starting(one_line(activity.unwrap_or("placed on a node")))
        }
    };
    Some(Status { phase, allocation, sandbox })
}

/// Tells why an allocation is over, or was restarted.
fn ending(allocation: &Allocation) -> Ending {
    let node = allocation.node_name.as_deref().unwrap_or_default();
    if allocation.client_status.as_deref() == Some("lost") {
        return Ending::Lost(format!("its node {node} was lost"));
    }
    let of_type =
        |kinds: &[&str]| events(allocation).find(|event| kinds.contains(&event.r#type.as_deref().unwrap_or("")));
    let failure =
        ["Driver Failure", "Setup Failure", "Failed Validation", "Failed Artifact Download", "Task hook failed"];
    if let Some(event) = of_type(&failure) {
        let message = one_line(event.display_message.as_deref().unwrap_or_default());
        return Ending::CannotStart(format!("{message}{}", advice(&message)));
    }
    // An allocation is also told to stop after it has died, and then its death is the cause.
    let was_told_to_stop = of_type(&["Killing", "Restart Signaled"]).is_some();
    let failed = allocation.client_status.as_deref() == Some("failed");
    let exit = of_type(&["Terminated"]).filter(|_| failed || !was_told_to_stop);
    match exit.map(|event| (event.find_detail("oom_killed"), event.find_exit_code().unwrap_or(0))) {
        Some((Some("true"), _)) => Ending::OutOfMemory,
        Some((_, 137 | 143)) => Ending::Lost("its container was killed".into()),
        Some((_, code)) => Ending::CannotStart(format!(
            "its container, which needs /bin/sh and must run `sleep infinity`, exited with code {code}"
        )),
        None => {
            let descriptions = [&allocation.desired_description, &allocation.client_description];
            let description = descriptions.into_iter().flatten().find(|text| !text.is_empty());
            Ending::Lost(match description.filter(|_| is_over(allocation)) {
                Some(description) => format!("Nomad stopped it: {}", one_line(description)),
                None => "Nomad restarted it".into(),
            })
        }
    }
}

/// The plugins that Nomad's bridge uses.
const CNI_PLUGINS: &str = "bridge, firewall, host-local, loopback and portmap";

/// Says how to fix a failed start, for the failures that are common. It only adds to the message.
fn advice(message: &str) -> &'static str {
    if message.contains("storage-opt") {
        "; diskLimit needs a Docker that has disk quotas"
    } else if message.contains("failed to find plugin") {
        "; networkAccess needs the CNI plugins (containernetworking-plugins) in the node's cni_path"
    } else if message.contains("docker-init") {
        "; the image needs /bin/sh, and the node needs docker-init unless the job template sets `init = false`"
    } else {
        ""
    }
}

/// Says what must be installed, if the scheduler turned nodes down for their network or their volumes.
/// Waiting would not help then, unlike in a cluster that is full.
pub fn missing_on_nodes(metric: &AllocationMetric) -> Option<String> {
    let mut filters: Vec<_> = metric.constraint_filtered.iter().flatten().map(|(filter, _)| filter.as_str()).collect();
    filters.sort_unstable();
    // For the mode `bridge`, Nomad adds a constraint on each plugin's version.
    let is_network =
        |filter: &&&str| **filter == "missing network" || filter.starts_with("${attr.plugins.cni.version.");
    if let Some(filter) = filters.iter().find(is_network) {
        return Some(format!(
            "networkAccess needs the CNI plugins (containernetworking-plugins: {CNI_PLUGINS}) and the network that \
             TIDEPOOL_NOMAD_NETWORK_MODE names, and no eligible node has them (Nomad says: {filter})"
        ));
    }
    let lacks_volumes = filters.contains(&"missing compatible host volumes");
    lacks_volumes.then(|| "mounts: no eligible node has a host volume for each source".into())
}

/// Tells why the scheduler found no node.
pub fn no_room(metric: &AllocationMetric) -> String {
    let nodes = |count: &i32| if *count == 1 { "1 node".into() } else { format!("{count} nodes") };
    let mut reasons = Vec::new();
    for (resource, count) in metric.dimension_exhausted.iter().flatten() {
        reasons.push(format!("{resource} is exhausted on {}", nodes(count)));
    }
    for (filter, count) in metric.constraint_filtered.iter().flatten() {
        reasons.push(format!("\"{filter}\" excludes {}", nodes(count)));
    }
    for quota in metric.quota_exhausted.iter().flatten() {
        reasons.push(format!("the quota is reached: {quota}"));
    }
    reasons.sort();
    if reasons.is_empty() {
        reasons.push("no node of its datacenters and node pool is ready".into());
    }
    format!("Nomad is at capacity: {}", reasons.join(", "))
}

/// Whether the job would fit on no node, even in an empty cluster.
pub fn fits_nowhere(metric: &AllocationMetric) -> bool {
    metric.nodes_exhausted.unwrap_or(0) == 0 && metric.quota_exhausted.as_ref().is_none_or(Vec::is_empty)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::model::Record;

    fn allocation(index: u64, status: &str, task: Value) -> Allocation {
        let allocation = json!({"ID": index.to_string(), "CreateIndex": index, "TaskGroup": GROUP, "NodeName": "n1",
            "ClientStatus": status, "DesiredStatus": "run", "TaskStates": {TASK: task}});
        serde_json::from_value(allocation).unwrap()
    }

    fn running(index: u64) -> Allocation {
        allocation(index, "running", json!({"State": "running"}))
    }

    fn dead(index: u64, details: Value) -> Allocation {
        allocation(index, "failed", json!({"State": "dead", "Events": [{"Type": "Terminated", "Details": details}]}))
    }

    fn leased_at(index: u64, submitted: i64) -> RunnerJob {
        RunnerJob { index, submitted, record: Record { used: true, ..Record::default() }, ..RunnerJob::default() }
    }

    fn has_ended(job: &RunnerJob, allocations: &[Allocation]) -> bool {
        matches!(status(job, allocations).unwrap().phase, Phase::Ended(_))
    }

    crate::fuzz::target!(fuzzed_allocations_that_are_over_never_count_as_running);
    fn fuzzed_allocations_that_are_over_never_count_as_running() -> crate::fuzz::Target {
        let event = json!({"Type": "Terminated", "DisplayMessage": "é\n", "Details": {"exit_code": "137", "oom_killed": "true"}});
        let allocation = |index: u64, state| {
            json!({"ID": index.to_string(), "CreateIndex": index, "TaskGroup": GROUP,
            "ClientStatus": state, "TaskStates": {TASK: {"State": state, "Restarts": 1,
            "LastRestart": "1970-01-01T00:00:01Z", "Events": [event]}}})
        };
        crate::fuzz::json(2000, &[json!([allocation(10, "failed"), allocation(20, "running")])], |value| {
            let Ok(allocations) = serde_json::from_value::<Vec<Allocation>>(value.clone()) else { return false };
            allocations.iter().for_each(|allocation| drop(ending(allocation)));
            let Some(status) = status(&leased_at(25, 2_000_000_000), &allocations) else { return false };
            assert!(status.phase != Phase::Running || !is_over(status.allocation.unwrap()));
            true
        })
    }

    #[test]
    fn poseidons_lease_survives_only_a_replacement_that_came_before_it() {
        let allocations = [dead(10, json!({"exit_code": "137"})), running(20)];
        assert!(!has_ended(&leased_at(25, 0), &allocations));
        assert!(has_ended(&leased_at(15, 0), &allocations));
        assert!(has_ended(&RunnerJob::default(), &allocations));
    }

    #[test]
    fn poseidons_lease_survives_only_a_restart_that_came_before_it() {
        let task = json!({"State": "running", "Restarts": 1, "LastRestart": "1970-01-01T00:00:01Z"});
        let allocations = [allocation(10, "running", task)];
        assert!(!has_ended(&leased_at(25, 2_000_000_000), &allocations));
        assert!(has_ended(&leased_at(25, 500), &allocations));
    }

    #[test]
    fn a_recorded_allocation_is_the_only_one_that_counts() {
        let job = RunnerJob { sandbox: Some(Sandbox { allocation: "10".into(), restarts: 0 }), ..leased_at(99, 0) };
        assert!(!has_ended(&job, &[running(10)]));
        assert!(has_ended(&job, &[running(20)]));
        assert!(has_ended(&job, &[running(10), running(20)]));
    }

    #[test]
    fn an_ending_is_told_as_what_it_is() {
        assert_eq!(ending(&dead(1, json!({"exit_code": "137", "oom_killed": "true"}))), Ending::OutOfMemory);
        assert!(matches!(ending(&dead(1, json!({"exit_code": "137", "oom_killed": "false"}))), Ending::Lost(_)));
        assert!(matches!(ending(&dead(1, json!({"exit_code": "127"}))), Ending::CannotStart(_)));
        assert_eq!(ending(&allocation(1, "lost", json!({}))), Ending::Lost("its node n1 was lost".into()));
    }
}
