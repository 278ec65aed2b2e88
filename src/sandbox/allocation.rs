//! A sandbox in a Slurm allocation: what can only be found out on the node.
//!
//! The job's log carries one line of facts, and then `ready` or the cause of a failure. Jobs outlive
//! upgrades, so `attach` must go on reading the lines of earlier releases.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsStr,
    fs::{self, File},
    io::{Seek, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use rustix::{
    fs::{Access, MemfdFlags, access, memfd_create},
    io::Errno,
};
use serde::{Deserialize, Serialize};

use super::{Bind, Context, ID_COUNT, Ids, Job, Result, standalone};

/// Starts the line of `name=value` facts.
pub const FACTS: &str = "tidepool:facts";
/// The line that says that the agent listens.
pub const READY: &str = "ready";

const DRIVER_LIBRARIES: [&str; 5] =
    ["libcuda.so", "libcudadebugger.so", "libnvidia-", "libnvcuvid.so", "libnvoptix.so"];
/// Outside `/usr`, which is read-only in the image `host`.
const DRIVER_HOME: &str = "/run/nvidia";
const MAX_GPUS: u32 = 64;
const START_TIMEOUT: Duration = Duration::from_secs(45);

const NO_SUBORDINATE_IDS: &str = "the cluster account has no subordinate ids on this node (65536 in /etc/subuid and \
    /etc/subgid, and the program newuidmap), so root and learner would be one user, and a learner could change \
    uploaded files such as the teacher's tests; ask the cluster's admin for them, or accept that with \
    TIDEPOOL_SLURM_ALLOW_SINGLE_UID=true";

/// What the server asks of a job. The node fills in the ids, the devices and the OOM counter.
#[derive(Serialize, Deserialize)]
pub struct Order {
    pub job: Job,
    pub allow_single_uid: bool,
    /// A GPU's device, less its number.
    pub gpu_device: String,
    pub gpu_control_devices: Vec<PathBuf>,
    pub gpu_libraries: Vec<PathBuf>,
}

impl Order {
    /// Encodes the order as one word for a command line.
    pub fn encode(&self) -> std::result::Result<String, postcard::Error> {
        Ok(postcard::to_stdvec(self)?.iter().map(|byte| format!("{byte:02x}")).collect())
    }

    fn decode(word: &OsStr) -> Option<Self> {
        let byte = |digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
        postcard::from_bytes(&word.as_encoded_bytes().chunks(2).map(byte).collect::<Option<Vec<_>>>()?).ok()
    }

    /// Shows the granted GPUs and no others. Returns the facts about them.
    fn add_gpus(&mut self, granted: &str) -> Result<String> {
        let Job { setup, spec } = &mut self.job;
        let may_open = |number| access(format!("{}{number}", self.gpu_device), Access::READ_OK | Access::WRITE_OK);
        let granted = device_numbers(granted, may_open);
        for number in granted.split(',') {
            let device = PathBuf::from(format!("{}{number}", self.gpu_device));
            fs::metadata(&device).cannot(format_args!("find {} (TIDEPOOL_SLURM_GPU_DEVICE)", device.display()))?;
            setup.devices.push(device);
        }
        // CUDA numbers the GPUs that it can open from 0, so the node's numbers would miss them.
        let visible = (0..setup.devices.len()).map(|index| index.to_string()).collect::<Vec<_>>().join(",");
        setup.devices.append(&mut self.gpu_control_devices);

        let entries = self.gpu_libraries.iter().flat_map(fs::read_dir).flatten().flatten();
        let is_driver = |name: &OsStr| DRIVER_LIBRARIES.iter().any(|start| name.to_string_lossy().starts_with(start));
        let libraries = entries.filter(|entry| is_driver(&entry.file_name()));
        let files: BTreeMap<_, _> = (libraries.map(|entry| (Path::new("lib").join(entry.file_name()), entry.path())))
            .chain(find_program("nvidia-smi").map(|path| ("bin/nvidia-smi".into(), path)))
            .collect();
        let files = files.into_iter().filter(|(_, source)| source.is_file());
        spec.binds.extend(files.map(|(name, source)| Bind { source, target: Path::new(DRIVER_HOME).join(name) }));
        for (_, path) in spec.env.iter_mut().filter(|(name, _)| name == "PATH") {
            *path += &format!(":{DRIVER_HOME}/bin");
        }
        spec.env.push(("LD_LIBRARY_PATH".into(), format!("{DRIVER_HOME}/lib")));
        spec.env.push(("CUDA_VISIBLE_DEVICES".into(), visible.clone()));
        Ok(format!(" gpus={granted} CUDA_VISIBLE_DEVICES={visible}"))
    }
}

/// Turns Slurm's GPU indices into device numbers.
///
/// Slurm counts GPUs in the order of `gres.conf` or of the PCI bus, which need not be that of their
/// devices. Where a device cgroup denies the other jobs' GPUs, it tells which are ours.
fn device_numbers(indices: &str, may_open: impl Fn(u32) -> rustix::io::Result<()>) -> String {
    let constrained = (0..MAX_GPUS).any(|number| may_open(number) == Err(Errno::PERM));
    let open: Vec<_> = (0..MAX_GPUS).filter(|&number| may_open(number).is_ok()).map(|n| n.to_string()).collect();
    if constrained && open.len() == indices.split(',').count() { open.join(",") } else { indices.into() }
}

/// The job's batch step. It becomes `sandbox run`, so the job lasts exactly as long as the sandbox.
pub(super) fn start(order: &OsStr) -> Result<()> {
    let mut order = Order::decode(order).ok_or("cannot read the order")?;
    let (ids, users) = match subordinate_ids() {
        Some(ids) => (ids, "separate"),
        None if order.allow_single_uid => (Ids::Single, "single"),
        None => return Err(NO_SUBORDINATE_IDS.into()),
    };
    order.job.setup.ids = ids;
    order.job.spec.oom_counter = crate::agent::find_oom_counter();
    let granted = env::var("SLURM_JOB_GPUS").ok().filter(|granted| !granted.is_empty());
    let gpus = granted.map(|granted| order.add_gpus(&granted)).transpose()?.unwrap_or_default();
    println!("{FACTS} users={users}{gpus}");

    let mut input = File::from(memfd_create("job", MemfdFlags::CLOEXEC).cannot("make a file in memory")?);
    let job = order.job.encode().map_err(std::io::Error::other).cannot("encode the job")?;
    input.write_all(&job).and_then(|()| input.rewind()).cannot("pass the job on")?;
    let error = Command::new("/proc/self/exe").arg0("tidepool-agent").args(["sandbox", "run"]).stdin(input).exec();
    Err(error).cannot("start the sandbox")
}

/// A step beside the sandbox: waits for it, prints its facts, and then joins standard input and
/// output to its agent.
pub(super) fn attach(log: &Path, socket: &Path) -> Result<()> {
    let started = Instant::now();
    loop {
        let text = String::from_utf8_lossy(&fs::read(log).unwrap_or_default()).into_owned();
        if text.lines().any(|line| line == READY) {
            println!("{}", text.lines().find(|line| line.starts_with(FACTS)).unwrap_or(FACTS));
            return standalone::connect(socket);
        } else if started.elapsed() > START_TIMEOUT {
            return Err(format!("the sandbox has not started: {text}").into());
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn find_program(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|directory| directory.join(name)).find(|path| path.is_file())
}

fn subordinate_ids() -> Option<Ids> {
    find_program("newuidmap").and(find_program("newgidmap"))?;
    let names = [env::var("SLURM_JOB_USER").unwrap_or_default(), rustix::process::geteuid().as_raw().to_string()];
    let first = |path| {
        fs::read_to_string(path).ok()?.lines().find_map(|line| {
            let [owner, first, count] = line.trim().split(':').collect::<Vec<_>>()[..] else { return None };
            (names.iter().any(|name| name == owner) && count.parse::<u32>().ok()? >= ID_COUNT)
                .then(|| first.parse().ok())?
        })
    };
    Some(Ids::Range { uid: first("/etc/subuid")?, gid: first("/etc/subgid")? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_cgroup_overrules_slurms_index_and_a_missing_device_does_not() {
        let numbers = |indices, devices: &[rustix::io::Result<()>]| {
            device_numbers(indices, |number| devices.get(number as usize).copied().unwrap_or(Err(Errno::NOENT)))
        };
        assert_eq!(numbers("0,1", &[Err(Errno::PERM), Ok(()), Err(Errno::PERM), Ok(())]), "1,3");
        assert_eq!(numbers("1", &[Ok(()), Ok(())]), "1");
        assert_eq!(numbers("0", &[Err(Errno::NOENT), Ok(())]), "0");
    }
}
