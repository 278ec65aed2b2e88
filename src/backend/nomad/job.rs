//! Makes the jobs of environments and runners from the template. They stay raw JSON, so that every
//! field of a site's template reaches Nomad, also one that is newer than this code.

use serde_json::{Map, Value, json};

use super::layout::{self, CONFIG, GROUP, MIN_MEMORY_MB, TASK, array, entry};
use crate::{
    backend::{bootstrap, engine},
    config::NomadSettings,
    model::{Environment, EnvironmentSpec, Placement, Record, RunnerId},
};

pub const BUILT_IN: &str = include_str!("../../../templates/nomad-job.hcl");
const DEFAULT_RESERVATION_MB: u64 = 50;
/// The init script, its sleep, the agent and a supervisor. They count against `pids_limit`, but not against a ulimit.
const ROOT_PROCESSES: u64 = 4;
const NANOS_PER_SECOND: u64 = 1_000_000_000;

/// The parsed template, with the groups and tasks that every job needs.
pub struct Template {
    job: Value,
    built_in: bool,
    network_mode: String,
    network: Map<String, Value>,
}

/// The parts of a job that come from neither the template nor the environment.
#[derive(Clone, Copy, Default)]
pub struct JobOptions {
    /// The cluster ignores `memory_max`, so the whole limit must be reserved.
    pub reserve_all: bool,
    /// The node must pull the image even if it has one of that name.
    pub pull: bool,
}

fn set_default(slot: &mut Value, value: Value) {
    if slot.is_null() || *slot == "" {
        *slot = value;
    }
}

fn sandbox(job: &mut Value) -> &mut Value {
    entry(&mut entry(&mut job["TaskGroups"], GROUP)["Tasks"], TASK)
}

impl Template {
    pub fn new(mut job: Value, settings: &NomadSettings) -> Self {
        job["Namespace"] = settings.namespace.as_str().into();
        set_default(&mut job["Type"], "batch".into());
        entry(&mut job["TaskGroups"], GROUP)["Count"] = 1.into();
        array(&mut job["TaskGroups"]).sort_by_key(|group| group["Name"] != GROUP);

        let task = sandbox(&mut job);
        set_default(&mut task["Driver"], "docker".into());
        task["Config"]["command"] = "sleep".into();
        task["Config"]["args"] = json!(["infinity"]);
        if task["Driver"] == "docker" && task["Config"]["init"].is_null() {
            use_own_init(task);
        }

        let group = entry(&mut job["TaskGroups"], CONFIG);
        group["Count"] = 0.into();
        let task = entry(&mut group["Tasks"], CONFIG);
        set_default(&mut task["Driver"], "exec".into());
        set_default(&mut task["Config"], json!({"command": "true"}));
        set_default(&mut task["Resources"], json!({"CPU": 1, "MemoryMB": MIN_MEMORY_MB}));

        Self {
            job,
            built_in: settings.job_file.is_none(),
            network_mode: settings.network_mode.clone(),
            network: settings.network.0.clone(),
        }
    }

    /// The sandbox's options for the Docker driver.
    pub fn docker(&self) -> &Value {
        layout::task(&self.job).map_or(&Value::Null, |task| &task["Config"])
    }

    /// The template's bound on a runner's processes.
    pub fn pids_limit(&self) -> Option<u32> {
        let limit = self.docker()["pids_limit"].as_u64()?;
        u32::try_from(limit).ok().filter(|limit| *limit > 0)
    }

    /// The template's disk quota in bytes.
    pub fn disk_quota(&self) -> Option<u64> {
        // HCL gives a list for a block, and an object for an attribute.
        let options = &self.docker()["storage_opt"];
        docker_size(options.get(0).unwrap_or(options)["size"].as_str()?)
    }

    /// Makes a runner's job.
    pub fn runner(&self, id: &RunnerId, environment: &Environment, record: &Record, options: JobOptions) -> Value {
        let spec = &environment.spec;
        let mut job = self.job(id.as_str(), spec, options);
        let task = sandbox(&mut job);
        if let Some(digest) = &environment.pin.digest {
            task["Config"]["image"] = pinned(&spec.image, digest).into();
        }
        if let Some(gpus) = spec.placement.as_ref().and_then(|placement| placement.gpus).filter(|gpus| *gpus > 0) {
            // A template that asks for a GPU says which kind.
            let devices = array(&mut task["Resources"]["Devices"]);
            let is_gpu =
                |device: &Value| device["Name"].as_str().is_some_and(|name| name.split('/').any(|part| part == "gpu"));
            match devices.iter().position(is_gpu) {
                Some(position) => devices[position]["Count"] = gpus.into(),
                None => devices.push(json!({"Name": "gpu", "Count": gpus})),
            }
        }
        layout::write_record(&mut job, record, None);
        job
    }

    /// Makes the job `template-<id>`. It runs no learner's code, so it takes no GPU and may be restarted.
    pub fn environment(&self, environment: &Environment, options: JobOptions) -> Value {
        let mut job = self.job(&layout::template_name(environment.spec.id), &environment.spec, options);
        if self.built_in {
            let group = entry(&mut job["TaskGroups"], GROUP);
            group["RestartPolicy"] = json!({"Attempts": 3, "Delay": 5 * NANOS_PER_SECOND, "Interval": 3600 * NANOS_PER_SECOND, "Mode": "fail"});
            group["ReschedulePolicy"] = json!({"Unlimited": true, "Attempts": 0, "Interval": 0,
                "Delay": 15 * NANOS_PER_SECOND, "DelayFunction": "exponential", "MaxDelay": 600 * NANOS_PER_SECOND});
        }
        layout::write_environment(&mut job, environment);
        job
    }

    fn job(&self, name: &str, spec: &EnvironmentSpec, options: JobOptions) -> Value {
        let mut job = self.job.clone();
        job["ID"] = name.into();
        job["Name"] = name.into();

        let task = sandbox(&mut job);
        let resources = &mut task["Resources"];
        let limit = u64::from(spec.memory_limit.0.max(MIN_MEMORY_MB));
        let reserved =
            if options.reserve_all { limit } else { resources["MemoryMB"].as_u64().unwrap_or(DEFAULT_RESERVATION_MB) };
        resources["CPU"] = spec.cpu_limit.0.into();
        resources["MemoryMB"] = reserved.min(limit).into();
        resources["MemoryMaxMB"] = limit.into();

        let docker = &mut task["Config"];
        docker["image"] = spec.image.as_str().into();
        docker["force_pull"] = options.pull.into();
        // Empty, so that the container joins the group's network and not Docker's bridge.
        docker["network_mode"] = if spec.network_access { "" } else { "none" }.into();
        if let Some(pids) = spec.pids_limit {
            docker["pids_limit"] = pids.into();
        }
        if docker["runtime"] == "runsc" {
            limit_processes_inside_gvisor(docker);
        }
        if let Some(disk) = spec.disk_limit {
            // Docker refuses this where it cannot enforce it, and the update then fails with that cause.
            docker["storage_opt"] = json!([{"size": format!("{}M", disk.0)}]);
        }

        add_volumes(&mut job, spec);
        let networks = &mut entry(&mut job["TaskGroups"], GROUP)["Networks"];
        *networks = if spec.network_access { json!([self.network(&networks[0], spec)]) } else { json!([]) };
        if let Some(placement) = &spec.placement {
            place(&mut job, placement);
        }
        job
    }

    /// Makes the network block: the template's, then the settings, then our mode and ports.
    fn network(&self, from_template: &Value, spec: &EnvironmentSpec) -> Value {
        let lower = |(name, value): (&String, &Value)| (name.to_lowercase(), value.clone());
        // Nomad reads names in any letter case; here each must occur once.
        let mut network: Map<_, _> = from_template.as_object().into_iter().flatten().map(lower).collect();
        network.retain(|name, value| !value.is_null() && !name.ends_with("ports"));
        network.extend(self.network.iter().map(lower));
        let mut network = Value::Object(network);
        network["mode"] = self.network_mode.as_str().into();
        let ports = spec.open_ports().into_iter().map(|port| json!({"Label": port.to_string(), "To": port}));
        array(&mut network["dynamicports"]).extend(ports);
        network
    }
}

/// Makes our init script the container's PID 1.
///
/// Only Docker knows the image's entrypoint, and setting another would drop it. But with `init`, Docker
/// passes the entrypoint to /sbin/docker-init as arguments, and a mount of ours replaces that program.
fn use_own_init(task: &mut Value) {
    const SCRIPT: &str = "local/tidepool-init";
    let file =
        json!({"EmbeddedTmpl": bootstrap::INIT_SCRIPT, "DestPath": SCRIPT, "Perms": "755", "ChangeMode": "noop"});
    array(&mut task["Templates"]).push(file);
    let docker = &mut task["Config"];
    docker["init"] = true.into();
    let mount = json!({"type": "bind", "source": SCRIPT, "target": "/sbin/docker-init", "readonly": true});
    array(&mut docker["mount"]).push(mount);
}

/// Turns Docker's `pids_limit` into a ulimit, which gVisor enforces itself.
///
/// The node's limit also counts gVisor's own threads, and reaching it would crash the whole sandbox.
fn limit_processes_inside_gvisor(docker: &mut Value) {
    let limit = docker.as_object_mut().and_then(|docker| docker.remove("pids_limit"));
    let Some(limit) = limit.and_then(|limit| limit.as_u64()).filter(|limit| *limit > 0) else { return };
    // HCL gives a list for a block, and an object for an attribute.
    let mut ulimits = docker["ulimit"].get(0).unwrap_or(&docker["ulimit"]).as_object().cloned().unwrap_or_default();
    ulimits.insert("nproc".into(), limit.saturating_sub(ROOT_PROCESSES).max(1).to_string().into());
    docker["ulimit"] = json!([ulimits]);
}

/// Adds the environment's mounts as read-only host volumes.
fn add_volumes(job: &mut Value, spec: &EnvironmentSpec) {
    for (index, mount) in spec.mounts().iter().enumerate() {
        let name = format!("tidepool-mount-{index}");
        let volume = json!({"Name": name, "Type": "host", "Source": mount.source, "ReadOnly": true});
        entry(&mut job["TaskGroups"], GROUP)["Volumes"][&name] = volume;
        let mount = json!({"Volume": name, "Destination": mount.target, "ReadOnly": true});
        array(&mut sandbox(job)["VolumeMounts"]).push(mount);
    }
}

/// Reads a size such as `10G` or `1.5 GiB`. Docker counts in powers of 1,024.
fn docker_size(text: &str) -> Option<u64> {
    let text = text.to_ascii_lowercase();
    let number = text.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
    let unit = text[number.len()..].chars().next().unwrap_or('b');
    let power = "bkmgtp".find(unit)?;
    Some((number.trim().parse::<f64>().ok()? * 1024f64.powi(power as i32)) as u64)
}

fn place(job: &mut Value, placement: &Placement) {
    if let Some(pool) = &placement.node_pool {
        job["NodePool"] = pool.as_str().into();
    }
    for constraint in placement.constraints.iter().flatten() {
        let constraint = json!({
            "LTarget": constraint.attribute,
            "Operand": constraint.operator.as_deref().unwrap_or("="),
            "RTarget": constraint.value.as_deref().unwrap_or(""),
        });
        array(&mut job["Constraints"]).push(constraint);
    }
}

/// Gives `registry/name@digest`. It drops the tag, since Nomad pulls `latest` at every start.
fn pinned(image: &str, digest: &str) -> String {
    let image = image.split_once('@').map_or(image, |(name, _)| name);
    let name = image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(image, |(name, _)| name);
    format!("{name}@{digest}")
}

/// Refuses what Nomad cannot provide, or would read as something else than it says.
pub fn check(spec: &EnvironmentSpec) -> Result<(), String> {
    let image = &spec.image;
    engine::check(spec)?;
    // Nomad would expand `${…}`.
    if !image.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-/:@[]".contains(letter)) {
        return Err("image: a name holds only letters, digits and . _ - / : @".into());
    }
    if let Some(index) = spec.mounts().iter().position(|mount| mount.target.contains("${")) {
        return Err(format!("mounts[{index}].target: Nomad would read ${{ as the start of a variable"));
    }
    let Some(placement) = &spec.placement else { return Ok(()) };
    placement.allow_only("nomad", &["gpus", "constraints", "nodePool"])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        config::Json,
        model::{EnvironmentId, Megabytes, Megahertz, Pin},
    };

    fn environment(memory: u32) -> Environment {
        let spec = EnvironmentSpec {
            id: EnvironmentId(7),
            image: "registry.example:5000/python:3".into(),
            cpu_limit: Megahertz(20),
            memory_limit: Megabytes(memory),
            name: Some("${node.unique.name}".into()),
            exposed_ports: vec![90, 80],
            ..EnvironmentSpec::default()
        };
        Environment {
            spec,
            pin: Pin { digest: Some("sha256:ab".into()), revision: 2, drain_leases: true, ..Pin::default() },
        }
    }

    fn runner(template: Value, settings: &NomadSettings, environment: &Environment, options: JobOptions) -> Value {
        let id = RunnerId::new(environment.spec.id, uuid::Uuid::nil());
        Template::new(template, settings).runner(&id, environment, &Record::default(), options)
    }

    #[test]
    fn an_environment_reads_back_whole_until_someone_edits_its_job() {
        let stored = environment(4);
        let mut job = Template::new(json!({}), &NomadSettings::default()).environment(&stored, JobOptions::default());
        assert_eq!(layout::read_environment(stored.spec.id, &job), Ok(stored.clone()));
        sandbox(&mut job)["Config"]["image"] = "python:4".into();
        sandbox(&mut job)["Resources"]["MemoryMaxMB"] = 512.into();
        let Environment { spec, pin } = layout::read_environment(stored.spec.id, &job).unwrap();
        assert_eq!(
            (&*spec.image, spec.memory_limit.0, pin.digest, spec.name),
            ("python:4", 512, None, stored.spec.name)
        );
    }

    #[test]
    fn the_reservation_is_within_nomads_minimum_and_the_limit() {
        for (limit, reserve_all, expected) in
            [(256, false, [50, 256]), (30, false, [30, 30]), (4, false, [10, 10]), (256, true, [256, 256])]
        {
            let options = JobOptions { reserve_all, pull: false };
            let job = runner(json!({}), &NomadSettings::default(), &environment(limit), options);
            let resources = &layout::task(&job).unwrap()["Resources"];
            assert_eq!(json!([resources["MemoryMB"], resources["MemoryMaxMB"]]), json!(expected));
        }
    }

    #[test]
    fn a_templates_own_limits_are_read_in_every_form() {
        let limits = |docker: Value| {
            let mut job = json!({});
            sandbox(&mut job)["Config"] = docker;
            let template = Template::new(job, &NomadSettings::default());
            (template.pids_limit(), template.disk_quota())
        };
        assert_eq!(limits(json!({"pids_limit": 64, "storage_opt": [{"size": "2G"}]})), (Some(64), Some(2 << 30)));
        assert_eq!(limits(json!({"pids_limit": 0, "storage_opt": {"size": "1.5 MiB"}})), (None, Some(3 << 19)));
        assert_eq!(limits(json!({"pids_limit": -1, "storage_opt": {"size": "4096"}})), (None, Some(4096)));
        assert_eq!(limits(json!({"storage_opt": {"size": "much"}})), (None, None));
    }

    #[test]
    fn under_gvisor_the_process_limit_is_a_ulimit() {
        let mut template = json!({});
        sandbox(&mut template)["Config"] = json!({"runtime": "runsc", "pids_limit": 64, "ulimit": [{"core": "0"}]});
        let job = runner(template, &NomadSettings::default(), &environment(256), JobOptions::default());
        let docker = &layout::task(&job).unwrap()["Config"];
        assert_eq!(json!([docker["pids_limit"], docker["ulimit"]]), json!([null, [{"core": "0", "nproc": "60"}]]));
    }

    #[test]
    fn a_digest_replaces_the_tag_and_not_the_registrys_port() {
        for (image, expected) in
            [("a:5000/b:3", "a:5000/b@d"), ("a:5000/b", "a:5000/b@d"), ("b", "b@d"), ("b:1@c", "b@d")]
        {
            assert_eq!(pinned(image, "d"), expected);
        }
    }

    #[test]
    fn the_network_has_the_templates_fields_the_settings_and_the_exposed_ports() {
        let network = json!({"Dns": {"servers": ["192.0.2.53"]}}).as_object().unwrap().clone();
        let settings = NomadSettings { network: Json(network), ..NomadSettings::default() };
        let template =
            json!({"TaskGroups": [{"Name": GROUP, "Networks": [{"Mode": "host", "DNS": {}, "Hostname": "box"}]}]});
        let mut environment = environment(256);
        environment.spec.network_access = true;
        let job = runner(template, &settings, &environment, JobOptions::default());
        let expected = json!([{"mode": "bridge", "hostname": "box", "dns": {"servers": ["192.0.2.53"]},
            "dynamicports": [{"Label": "80", "To": 80}, {"Label": "90", "To": 90}]}]);
        assert_eq!(job["TaskGroups"][0]["Networks"], expected);
    }

    #[test]
    fn gpus_are_of_the_templates_kind_and_the_template_job_takes_none() {
        let mut environment = environment(256);
        environment.spec.placement = Some(Placement { gpus: Some(2), ..Placement::default() });
        let settings = NomadSettings::default();
        let devices = |job: &Value| layout::task(job).unwrap()["Resources"]["Devices"].clone();
        let mut choosy = json!({});
        sandbox(&mut choosy)["Resources"]["Devices"] = json!([{"Name": "nvidia/gpu/A100", "Count": 1}]);
        for (template, name) in [(json!({}), "gpu"), (choosy, "nvidia/gpu/A100")] {
            let job = runner(template, &settings, &environment, JobOptions::default());
            assert_eq!(devices(&job), json!([{"Name": name, "Count": 2}]));
        }
        assert!(
            devices(&Template::new(json!({}), &settings).environment(&environment, JobOptions::default())).is_null()
        );
    }
}
