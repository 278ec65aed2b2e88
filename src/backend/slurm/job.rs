//! From an environment to the options of its job and the order for its sandbox.

use std::path::{Component, Path, PathBuf};

use crate::{
    config::SlurmSettings,
    model::{EnvironmentSpec, Mount, Placement},
    sandbox::{Bind, Cgroup, Ids, Job, Root, Setup, Spec, allocation::Order},
    shell::{quote, quote_all},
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

/// Shell functions for `mount_check`. `resolve` sets `real` to a real path with a slash at its end. The dot keeps the
/// shell from dropping line ends that are part of a name. Like `binds::for_mounts`, a refusal names no path.
const MOUNT_FUNCTIONS: [&str; 5] = [
    r#"resolve() { real=$(realpath -e -- "$1" 2>/dev/null && echo .) && real=${real%??} && real=${real%/}/; }"#,
    r#"within() { case "$1" in "$2"*) return 0;; esac; return 1; }"#,
    r#"allowed() { for directory in "$@"; do resolve "$directory" && within "$found" "$real" && return 0; done; return 1; }"#,
    r#"shows() { resolve "$1" && { within "$found" "$real" || within "$real" "$found"; }; }"#,
    r#"refuse() { echo "mounts[$1].source: it $2"; exit 1; }"#,
];

/// The start of a job's script, which ends the job if a link leads a mount out of `allowed` or to `runners`.
///
/// It runs on the node, since links may change while the job is queued and may differ from the login node's.
pub fn mount_check(mounts: &[Mount], allowed: &[String], runners: &str) -> String {
    if mounts.is_empty() {
        return String::new();
    }
    let allowed = quote_all(allowed.iter().filter(|path| Path::new(path).is_absolute()));
    let mut lines = MOUNT_FUNCTIONS.map(String::from).to_vec();
    for (index, mount) in mounts.iter().enumerate() {
        lines.extend([
            format!("resolve {} || refuse {index} 'cannot be found on the node'", quote(&mount.source)),
            "found=$real".to_owned(),
            format!("allowed {allowed} || refuse {index} 'is not below a directory in TIDEPOOL_POOL_MOUNT_SOURCES'"),
            format!("! shows {} || refuse {index} 'would show TIDEPOOL_SLURM_DIRECTORY to learners'", quote(runners)),
        ]);
    }
    format!("({}) || exit 1; ", lines.join("; "))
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

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink, process::Command};

    use super::*;

    #[test]
    fn a_job_ends_if_a_link_leads_a_mount_out_of_the_allowed_directories() {
        let top = tempfile::tempdir().unwrap();
        let path = |name: &str| format!("{}/{name}", top.path().display());
        for name in ["it's [a]/set", "it's [a]/own/runners", "it's [a]2", "it's [a]\n"] {
            fs::create_dir_all(path(name)).unwrap();
        }
        symlink("it's [a]", path("data")).unwrap();
        for (name, target) in [("in", "set"), ("up", ".."), ("beside", "../it's [a]2"), ("line", "../it's [a]\n")] {
            symlink(target, path(&format!("data/{name}"))).unwrap();
        }
        let run = |name: &str| {
            let mounts = ["set", name].map(|name| Mount { source: path(&format!("data/{name}")), target: "/a".into() });
            let allowed = [path("absent"), ".".to_owned(), path("data")];
            let script = format!("{}echo started", mount_check(&mounts, &allowed, &path("data/own/runners")));
            let output = Command::new("/bin/sh").args(["-c", script.as_str()]).current_dir("/").output().unwrap();
            String::from_utf8(output.stdout).unwrap()
        };
        assert_eq!(run("in"), "started\n");
        let outside = "is not below a directory in TIDEPOOL_POOL_MOUNT_SOURCES";
        for (name, problem) in [
            ("up", outside),
            ("beside", outside),
            ("line", outside),
            ("absent", "cannot be found on the node"),
            ("own", "would show TIDEPOOL_SLURM_DIRECTORY to learners"),
        ] {
            assert_eq!(run(name), format!("mounts[1].source: it {problem}\n"), "{name}");
        }
    }
}
