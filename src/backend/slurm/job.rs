//! From an environment to the options of its job and the order for its sandbox.

use std::path::{Component, Path, PathBuf};

use crate::{
    config::SlurmSettings,
    model::{EnvironmentSpec, Placement},
    sandbox::{Bind, Cgroup, Ids, Job, Root, Setup, Spec, allocation::Order},
};

const ENV: [(&str, &str); 2] =
    [("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"), ("LANG", "C.UTF-8")];

/// The directory of a `dir:` image, which must lie in `images`, or `None` for `host`.
pub fn image_path(image: &str, images: &Path) -> Result<Option<PathBuf>, String> {
    if image == "host" {
        return Ok(None);
    }
    let Some(name) = image.strip_prefix("dir:") else {
        return Err(format!(
            "the image {image} cannot be pulled on the slurm backend, which takes `host` and `dir:NAME`"
        ));
    };
    // A shell drops a NUL, and would then look at another path than the one checked here.
    if name.contains('\0') {
        return Err("the name of an image must not hold a NUL".into());
    }
    let path = images.join(name);
    let inside =
        path.starts_with(images) && path != images && !path.components().any(|part| part == Component::ParentDir);
    let outside =
        || format!("the image {image} must lie in {} on the cluster (TIDEPOOL_SLURM_IMAGES)", images.display());
    inside.then_some(Some(path)).ok_or_else(outside)
}

/// What `sbatch` is asked for. Refuses what this backend cannot provide.
pub fn resources(spec: &EnvironmentSpec, settings: &SlurmSettings) -> Result<Vec<String>, String> {
    if spec.network_access {
        return Err("networkAccess is not available on the slurm backend: a node's network is the cluster's own".into());
    }
    if spec.setup.is_some() {
        return Err("setup is not available on the slurm backend: build it into the image".into());
    }
    let placement = spec.placement.clone().unwrap_or_default();
    placement.allow_only("slurm", &["gpus", "cpus", "partition", "gres", "constraint"])?;
    let Placement { gpus, cpus, partition, gres, constraint, .. } = placement;
    if cpus == Some(0) {
        return Err("placement.cpus must be at least 1".into());
    }
    for (field, value, signs) in
        [("partition", &partition, "_.,-"), ("gres", &gres, "_.,-:"), ("constraint", &constraint, "_.,-:&|*()[]")]
    {
        let allowed = |letter: char| letter.is_ascii_alphanumeric() || signs.contains(letter);
        if value.as_ref().is_some_and(|text| text.is_empty() || text.starts_with('-') || !text.chars().all(allowed)) {
            return Err(format!(
                "placement.{field} takes only letters, digits and {signs} and must not start with a dash"
            ));
        }
    }
    let gres: Vec<_> =
        gpus.filter(|&count| count > 0).map(|count| format!("gpu:{count}")).into_iter().chain(gres).collect();
    let options = [
        ("cpus-per-task", Some(cpus.unwrap_or(1).to_string())),
        ("mem", Some(format!("{}M", spec.memory_limit.0))),
        ("time", Some(settings.time_limit.as_secs().div_ceil(60).to_string())),
        ("partition", partition),
        ("gres", (!gres.is_empty()).then(|| gres.join(","))),
        ("constraint", constraint),
    ];
    Ok(options.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value?))).collect())
}

/// What the job is told about the sandbox that it is to hold.
pub fn order(
    spec: &EnvironmentSpec,
    settings: &SlurmSettings,
    image: Option<PathBuf>,
    scratch: PathBuf,
    socket: PathBuf,
) -> Order {
    let mut shown = if image.is_none() { settings.host_paths.clone() } else { Vec::new() };
    // A parent is mounted before what lies in it.
    shown.sort();
    let memory = spec.memory_limit.bytes();
    let sandbox = Spec {
        root: image.map_or(Root::Host, Root::Directory),
        keep_writes: false,
        binds: shown.into_iter().map(|path| Bind { source: path.clone(), target: path }).collect(),
        socket,
        cgroup: Cgroup::Foreign { memory_bytes: memory },
        oom_counter: None,
        disk_bytes: spec.disk_limit.map_or(settings.disk_limit.max, |limit| limit.bytes()).min(memory / 2),
        shared_memory_bytes: memory / 4,
        process_limit: Some(spec.pids_limit.unwrap_or(settings.pids_limit)),
        network: None,
        env: ENV.map(|(name, value)| (name.into(), value.into())).into(),
        working_dir: None,
        orphan_timeout: Some(settings.orphan_timeout),
    };
    Order {
        job: Job { setup: Setup { ids: Ids::Single, scratch, devices: Vec::new() }, spec: sandbox },
        allow_single_uid: settings.allow_single_uid,
        gpu_device: settings.gpu_device.clone(),
        gpu_control_devices: settings.gpu_control_devices.clone(),
        gpu_libraries: settings.gpu_libraries.clone(),
    }
}
