//! Where environments and records are stored in a job. Poseidon reads and writes the same places.

use serde_json::{Value, json};

use crate::model::{Environment, EnvironmentId, IdleBehavior, Lease, Megabytes, Megahertz, Record, stored};

/// The group of the sandbox.
pub const GROUP: &str = "default-group";
/// The task of the sandbox.
pub const TASK: &str = "default-task";
/// The name of the group that never runs, and of its task. Changing its meta restarts nothing.
pub const CONFIG: &str = "config";
pub const TEMPLATE_PREFIX: &str = "template-";
/// The least memory that Nomad accepts for a task.
pub const MIN_MEMORY_MB: u32 = 10;

// Poseidon's keys in the meta.
const USED: &str = "used";
const TIMEOUT: &str = "timeout";
const POOL_SIZE: &str = "prewarmingPoolSize";
// Tidepool's keys in the meta.
const RECORD: &str = "tidepoolRecord";
const SANDBOX: &str = "tidepoolAllocation";
const ENVIRONMENT: &str = "tidepoolEnvironment";
const REGISTERED: &str = "tidepoolRegistered";

pub fn template_name(id: EnvironmentId) -> String {
    format!("{TEMPLATE_PREFIX}{id}")
}

pub fn template_id(job: &str) -> Option<EnvironmentId> {
    job.strip_prefix(TEMPLATE_PREFIX)?.parse().ok()
}

fn named<'a>(list: &'a Value, name: &str) -> Option<&'a Value> {
    list.as_array()?.iter().find(|item| item["Name"] == name)
}

/// Returns the array in `slot`, and creates it if it is missing.
pub fn array(slot: &mut Value) -> &mut Vec<Value> {
    if !slot.is_array() {
        *slot = json!([]);
    }
    slot.as_array_mut().expect("it was just made an array")
}

/// Returns the item of that name in `list`, and adds it if it is missing.
pub fn entry<'a>(list: &'a mut Value, name: &str) -> &'a mut Value {
    let items = array(list);
    let position = items.iter().position(|item| item["Name"] == name).unwrap_or_else(|| {
        items.push(json!({"Name": name}));
        items.len() - 1
    });
    &mut items[position]
}

fn group(job: &Value) -> Option<&Value> {
    named(&job["TaskGroups"], GROUP)
}

/// The sandbox's task. A job without one is not ours.
pub fn task(job: &Value) -> Option<&Value> {
    named(&group(job)?["Tasks"], TASK)
}

fn meta<'a>(job: &'a Value, key: &str) -> Option<&'a str> {
    named(&job["TaskGroups"], CONFIG)?["Meta"][key].as_str()
}

fn set_meta(job: &mut Value, key: &str, value: Option<String>) {
    let meta = &mut entry(&mut job["TaskGroups"], CONFIG)["Meta"];
    match value {
        Some(value) if meta.is_object() => meta[key] = value.into(),
        Some(value) => *meta = json!({key: value}),
        None => _ = meta.as_object_mut().map(|meta| meta.remove(key)),
    }
}

fn positive_number(value: &Value) -> Option<u32> {
    value.as_u64()?.try_into().ok().filter(|number| *number > 0)
}

fn memory_limit(task: &Value) -> Option<u32> {
    positive_number(&task["Resources"]["MemoryMaxMB"]).or_else(|| positive_number(&task["Resources"]["MemoryMB"]))
}

fn exposed_ports(job: &Value) -> Vec<u16> {
    let ports = group(job).and_then(|group| group["Networks"][0]["DynamicPorts"].as_array());
    let port = |port: &Value| port["Label"].as_str()?.parse::<u16>().ok().filter(|label| port["To"] == *label);
    ports.into_iter().flatten().filter_map(port).collect()
}

/// Whether the sandbox may share its node's network. A group's network without a mode has the mode `host`.
fn has_node_network(job: &Value, task: &Value) -> bool {
    let group_mode = group(job).and_then(|group| group["Networks"][0]["Mode"].as_str());
    match task["Config"]["network_mode"].as_str().unwrap_or_default() {
        "none" => false,
        "" => matches!(group_mode, None | Some("" | "host")),
        docker_mode => docker_mode == "host",
    }
}

pub fn write_environment(job: &mut Value, environment: &Environment) {
    set_meta(job, USED, Some("false".into()));
    set_meta(job, POOL_SIZE, Some(environment.spec.prewarming_pool_size.to_string()));
    set_meta(job, ENVIRONMENT, Some(stored::encode(environment)));
    renew(job);
}

/// Makes the job differ from its last version. Only then does Nomad run a dead batch job again.
pub fn renew(job: &mut Value) {
    set_meta(job, REGISTERED, Some(jiff::Timestamp::now().to_string()));
}

/// Reads a template job, or says how it is damaged. Poseidon's seven fields come from the job itself,
/// since an operator may have edited it.
pub fn read_environment(id: EnvironmentId, job: &Value) -> Result<Environment, String> {
    let task = task(job).ok_or_else(|| format!("it has no task {TASK}"))?;
    let mut environment = match meta(job, ENVIRONMENT) {
        Some(text) => decode_environment(text).map_err(|problem| format!("its meta {ENVIRONMENT}: {problem}"))?,
        None => Environment::default(),
    };
    let Environment { spec, pin } = &mut environment;
    let image = task["Config"]["image"].as_str().ok_or("its task has no image")?;
    if spec.image != image {
        spec.image = image.into();
        pin.digest = None;
    }
    spec.id = id;
    spec.prewarming_pool_size = meta(job, POOL_SIZE).and_then(|size| size.trim().parse().ok()).unwrap_or(0);
    spec.cpu_limit = Megahertz(positive_number(&task["Resources"]["CPU"]).unwrap_or(1));
    let memory = memory_limit(task).ok_or("its task has no memory")?;
    if spec.memory_limit.0 == 0 || spec.memory_limit.0.max(MIN_MEMORY_MB) != memory {
        spec.memory_limit = Megabytes(memory);
    }
    spec.network_access = task["Config"]["network_mode"] != "none";
    let ports = exposed_ports(job);
    if spec.open_ports() != ports {
        spec.exposed_ports = ports;
    }
    Ok(environment)
}

fn decode_environment(text: &str) -> anyhow::Result<Environment> {
    let environment: Environment = stored::decode(text)?;
    environment.spec.validate()?;
    Ok(environment)
}

/// One start of a container. After a restart or in another allocation, the learner's files are gone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sandbox {
    pub allocation: String,
    pub restarts: i32,
}

/// Whether Poseidon must not treat the runner as idle.
fn is_taken(record: &Record) -> bool {
    record.used || record.lease.is_some() || record.idle_behavior != IdleBehavior::Run
}

/// Stops the sandbox at the job's next registration, and keeps Nomad from starting another.
pub fn scale_to_zero(job: &mut Value) {
    entry(&mut job["TaskGroups"], GROUP)["Count"] = 0.into();
}

pub fn write_record(job: &mut Value, record: &Record, sandbox: Option<&Sandbox>) {
    set_meta(job, USED, Some(is_taken(record).to_string()));
    set_meta(job, TIMEOUT, record.lease.as_ref().map(|lease| lease.timeout.to_string()));
    set_meta(job, RECORD, Some(record.encode()));
    if let Some(Sandbox { allocation, restarts }) = sandbox {
        set_meta(job, SANDBOX, Some(format!("{allocation}/{restarts}")));
    }
}

/// What a runner's job says, as of one modify index.
#[derive(Clone, Debug, Default)]
pub struct RunnerJob {
    pub index: u64,
    /// When this version was registered, in Unix nanoseconds.
    pub submitted: i64,
    pub region: String,
    pub record: Record,
    pub sandbox: Option<Sandbox>,
    pub stopped: bool,
    pub digest: Option<String>,
    pub has_ports: bool,
    pub has_node_network: bool,
    pub memory_limit: u32,
}

impl RunnerJob {
    /// Returns `None` for a job that is not ours: it has another layout, or it is a stopped one that
    /// Tidepool never wrote to.
    pub fn read(job: &Value) -> Option<Self> {
        let task = task(job)?;
        let stored = meta(job, RECORD);
        let stopped = job["Stop"] == true;
        if named(&job["TaskGroups"], CONFIG).is_none() || (stopped && stored.is_none()) {
            return None;
        }
        let mut record = stored.map(Record::decode).unwrap_or_default();
        // Poseidon leased it, perhaps while it had taken back a runner of ours.
        if meta(job, USED) == Some("true") && !is_taken(&record) {
            let timeout = meta(job, TIMEOUT).and_then(|timeout| timeout.trim().parse().ok());
            record.used = true;
            record.lease = Some(Lease { timeout: timeout.unwrap_or(Lease::FALLBACK_TIMEOUT), ..Lease::default() });
        }
        let sandbox = meta(job, SANDBOX).and_then(|text| {
            let (allocation, restarts) = text.split_once('/')?;
            Some(Sandbox { allocation: allocation.into(), restarts: restarts.parse().ok()? })
        });
        Some(Self {
            index: job["JobModifyIndex"].as_u64().unwrap_or(0),
            submitted: job["SubmitTime"].as_i64().unwrap_or(0),
            region: job["Region"].as_str().unwrap_or("global").into(),
            record,
            sandbox,
            stopped,
            digest: task["Config"]["image"].as_str().and_then(|image| Some(image.split_once('@')?.1.into())),
            has_ports: !exposed_ports(job).is_empty(),
            has_node_network: has_node_network(job, task),
            memory_limit: memory_limit(task).unwrap_or(0),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn poseidon_job(meta: Value) -> Value {
        json!({"TaskGroups": [
            {"Name": GROUP, "Tasks": [{"Name": TASK, "Config": {"image": "python:3", "network_mode": "none"},
                "Resources": {"CPU": 20, "MemoryMB": 50, "MemoryMaxMB": 0}}]},
            {"Name": CONFIG, "Meta": meta}]})
    }

    fn lease(meta: Value) -> Option<u32> {
        RunnerJob::read(&poseidon_job(meta)).unwrap().record.lease.map(|lease| lease.timeout)
    }

    #[test]
    fn a_runner_in_the_mode_host_has_its_nodes_network() {
        for (docker, group, shared) in [
            ("none", "host", false),
            ("", "bridge", false),
            ("", "cni/tidepool", false),
            ("", "host", true),
            ("", "", true),
            ("host", "bridge", true),
        ] {
            let mut job = poseidon_job(json!({}));
            job["TaskGroups"][0]["Tasks"][0]["Config"]["network_mode"] = docker.into();
            job["TaskGroups"][0]["Networks"] = json!([{"Mode": group}]);
            assert_eq!(RunnerJob::read(&job).unwrap().has_node_network, shared, "{docker:?} in {group:?}");
        }
    }

    crate::fuzz::target!(fuzzed_jobs_are_left_alone_or_keep_a_record);
    fn fuzzed_jobs_are_left_alone_or_keep_a_record() -> crate::fuzz::Target {
        let mut sample = poseidon_job(json!({"used": "true", "timeout": "180", POOL_SIZE: "2", SANDBOX: "a/0"}));
        sample["TaskGroups"][0]["Networks"] = json!([{"DynamicPorts": [{"Label": "80", "To": 80}]}]);
        crate::fuzz::json(2000, &[sample], |job| {
            let is_template = read_environment(EnvironmentId(1), job).is_ok();
            let Some(read) = RunnerJob::read(job) else { return false };
            let mut job = job.clone();
            write_record(&mut job, &read.record, read.sandbox.as_ref());
            assert_eq!(RunnerJob::read(&job).unwrap().record, read.record);
            is_template
        })
    }

    #[test]
    fn poseidons_leases_keep_their_timeouts() {
        assert_eq!(lease(json!({"used": "true", "timeout": "180"})), Some(180));
        assert_eq!(lease(json!({"used": "true", "timeout": "0"})), Some(0));
        assert_eq!(lease(json!({"used": "true", "timeout": "soon"})), Some(60));
        assert_eq!(lease(json!({"used": "false", "timeout": "180"})), None);
        assert_eq!(lease(Value::Null), None);
    }

    #[test]
    fn a_runner_of_ours_that_poseidon_leased_is_not_idle() {
        assert_eq!(lease(json!({"used": "true", "timeout": "5", RECORD: Record::default().encode()})), Some(5));
    }

    #[test]
    fn poseidon_sees_a_held_or_released_runner_as_used_and_we_see_no_lease() {
        let held = Record { idle_behavior: IdleBehavior::Hold, ..Record::default() };
        for record in [held, Record { used: true, ..Record::default() }] {
            let mut job = poseidon_job(json!({"used": "false", "timeout": "9"}));
            write_record(&mut job, &record, None);
            assert_eq!((meta(&job, USED), meta(&job, TIMEOUT)), (Some("true"), None));
            assert_eq!(RunnerJob::read(&job).unwrap().record, record);
        }
    }

    #[test]
    fn a_template_without_memory_max_or_meta_is_an_environment() {
        let spec = read_environment(EnvironmentId(3), &poseidon_job(Value::Null)).unwrap().spec;
        assert_eq!((spec.memory_limit.0, spec.prewarming_pool_size, spec.network_access), (50, 0, false));
    }

    #[test]
    fn jobs_of_another_layout_are_not_ours() {
        let job = json!({"TaskGroups": [{"Name": "web", "Tasks": [{"Name": "web"}]}]});
        assert!(RunnerJob::read(&job).is_none() && read_environment(EnvironmentId(1), &job).is_err());
    }
}
