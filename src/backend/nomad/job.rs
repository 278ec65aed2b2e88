//! Makes the jobs of environments and runners from the template. They stay raw JSON, so that every
//! field of a site's template reaches Nomad, also one that is newer than this code.

use serde_json::{Map, Value, json};

use super::layout::{self, CONFIG, GROUP, LEAST_MEMORY, TASK, array, entry};
use crate::{
    config::NomadSettings,
    model::{Environment, EnvironmentSpec, Placement, Record, RunnerId},
};

pub const BUILT_IN: &str = include_str!("../../../templates/nomad-job.hcl");
const USUAL_RESERVATION: u64 = 50;
const SECOND: u64 = 1_000_000_000;

/// The parsed template, with the groups and tasks that every job needs.
pub struct Template {
    job: Value,
    built_in: bool,
    network_mode: String,
    network: Map<String, Value>,
}

/// How a job differs by the state of the cluster and the cause for which it is made.
#[derive(Clone, Copy, Default)]
pub struct Options {
    /// The cluster ignores `memory_max`, so the whole limit must be reserved.
    pub reserve_all: bool,
    pub pull: bool,
}

fn fill(slot: &mut Value, value: Value) {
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
        fill(&mut job["Type"], "batch".into());
        entry(&mut job["TaskGroups"], GROUP)["Count"] = 1.into();
        array(&mut job["TaskGroups"]).sort_by_key(|group| group["Name"] != GROUP);

        let task = sandbox(&mut job);
        fill(&mut task["Driver"], "docker".into());
        task["Config"]["command"] = "sleep".into();
        task["Config"]["args"] = json!(["infinity"]);

        let group = entry(&mut job["TaskGroups"], CONFIG);
        group["Count"] = 0.into();
        let task = entry(&mut group["Tasks"], CONFIG);
        fill(&mut task["Driver"], "exec".into());
        fill(&mut task["Config"], json!({"command": "true"}));
        fill(&mut task["Resources"], json!({"CPU": 1, "MemoryMB": LEAST_MEMORY}));

        let (network_mode, network) = (settings.network_mode.clone(), settings.network.0.clone());
        Self { job, built_in: settings.job_file.is_none(), network_mode, network }
    }

    /// The sandbox's options for the Docker driver.
    pub fn docker(&self) -> &Value {
        layout::task(&self.job).map_or(&Value::Null, |task| &task["Config"])
    }

    pub fn runner(&self, id: &RunnerId, environment: &Environment, record: &Record, options: Options) -> Value {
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

    /// The job `template-<id>`. It runs no learner's code, so it takes no GPU and may come back.
    pub fn environment(&self, environment: &Environment, options: Options) -> Value {
        let mut job = self.job(&layout::template_name(environment.spec.id), &environment.spec, options);
        if self.built_in {
            let group = entry(&mut job["TaskGroups"], GROUP);
            group["RestartPolicy"] =
                json!({"Attempts": 3, "Delay": 5 * SECOND, "Interval": 3600 * SECOND, "Mode": "fail"});
            group["ReschedulePolicy"] = json!({"Unlimited": true, "Attempts": 0, "Interval": 0,
                "Delay": 15 * SECOND, "DelayFunction": "exponential", "MaxDelay": 600 * SECOND});
        }
        layout::write_environment(&mut job, environment);
        job
    }

    fn job(&self, name: &str, spec: &EnvironmentSpec, options: Options) -> Value {
        let mut job = self.job.clone();
        (job["ID"], job["Name"]) = (name.into(), name.into());

        let task = sandbox(&mut job);
        let (resources, limit) = (&mut task["Resources"], u64::from(spec.memory_limit.0.max(LEAST_MEMORY)));
        let reserved =
            if options.reserve_all { limit } else { resources["MemoryMB"].as_u64().unwrap_or(USUAL_RESERVATION) };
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
        if let Some(disk) = spec.disk_limit {
            // Docker refuses this where it cannot enforce it, and the update then fails with that cause.
            docker["storage_opt"] = json!([{"size": format!("{}M", disk.0)}]);
            if self.built_in {
                docker["ulimit"][0]["fsize"] = disk.bytes().to_string().into();
            }
        }

        let networks = &mut entry(&mut job["TaskGroups"], GROUP)["Networks"];
        *networks = if spec.network_access { json!([self.network(&networks[0], spec)]) } else { json!([]) };
        if let Some(placement) = &spec.placement {
            place(&mut job, placement);
        }
        job
    }

    /// The template's network block with the settings on top. Its mode and ports are ours.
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

fn place(job: &mut Value, placement: &Placement) {
    if let Some(pool) = &placement.node_pool {
        job["NodePool"] = pool.as_str().into();
    }
    for constraint in placement.constraints.iter().flatten() {
        let (operator, value) = (constraint.operator.as_deref().unwrap_or("="), constraint.value.as_deref());
        let constraint = json!({"LTarget": constraint.attribute, "Operand": operator, "RTarget": value.unwrap_or("")});
        array(&mut job["Constraints"]).push(constraint);
    }
}

/// `registry/name@digest`. Without the tag, since Nomad pulls `latest` at every start.
fn pinned(image: &str, digest: &str) -> String {
    let image = image.split_once('@').map_or(image, |(name, _)| name);
    let name = image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(image, |(name, _)| name);
    format!("{name}@{digest}")
}

/// Refuses what Nomad cannot provide, or would read as something else than it says.
pub fn check(spec: &EnvironmentSpec) -> Result<(), String> {
    let image = &spec.image;
    crate::image::require_registry(image)?;
    // Nomad would expand `${…}`.
    if !image.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-/:@[]".contains(letter)) {
        return Err("image: a name holds only letters, digits and . _ - / : @".into());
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

    fn runner(template: Value, settings: &NomadSettings, environment: &Environment, options: Options) -> Value {
        let id = RunnerId::new(environment.spec.id, uuid::Uuid::nil());
        Template::new(template, settings).runner(&id, environment, &Record::default(), options)
    }

    #[test]
    fn an_environment_reads_back_whole_until_someone_edits_its_job() {
        let stored = environment(4);
        let mut job = Template::new(json!({}), &NomadSettings::default()).environment(&stored, Options::default());
        assert_eq!(layout::read_environment(stored.spec.id, &job), Some(stored.clone()));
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
            let options = Options { reserve_all, pull: false };
            let job = runner(json!({}), &NomadSettings::default(), &environment(limit), options);
            let resources = &layout::task(&job).unwrap()["Resources"];
            assert_eq!(json!([resources["MemoryMB"], resources["MemoryMaxMB"]]), json!(expected));
        }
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
        let job = runner(template, &settings, &environment, Options::default());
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
            let job = runner(template, &settings, &environment, Options::default());
            assert_eq!(devices(&job), json!([{"Name": name, "Count": 2}]));
        }
        assert!(devices(&Template::new(json!({}), &settings).environment(&environment, Options::default())).is_null());
    }
}
