//! The backend under test, reached directly and not through the server.

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fs,
    path::Path,
    process::Command,
};

use anyhow::{Context, ensure};
use rustix::process::Signal;

use super::process;

/// The kind of backend that the suite runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Local,
    Nomad,
    Kubernetes,
    Slurm,
}

impl Backend {
    /// `TIDEPOOL_TEST_BACKEND`, by default `local`.
    pub fn current() -> Self {
        let name = env::var("TIDEPOOL_TEST_BACKEND").unwrap_or_else(|_| "local".into());
        let known = [Self::Local, Self::Nomad, Self::Kubernetes, Self::Slurm];
        let found = known.into_iter().find(|backend| backend.name().eq_ignore_ascii_case(name.trim()));
        found.unwrap_or_else(|| panic!("TIDEPOOL_TEST_BACKEND must be local, nomad, kubernetes or slurm, not {name:?}"))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Local => "local",
            Self::Nomad => "nomad",
            Self::Kubernetes => "kubernetes",
            Self::Slurm => "slurm",
        }
    }
}

/// `TIDEPOOL_TEST_IMAGE`, by default `host`.
pub fn image() -> String {
    env::var("TIDEPOOL_TEST_IMAGE").unwrap_or_else(|_| "host".into())
}

/// Runs `tests/engines/ENGINE.sh VERB DIR ARGUMENTS…` and returns what it printed.
pub fn engine(verb: &str, arguments: &[&str]) -> String {
    try_engine(verb, arguments).unwrap_or_else(|failure| panic!("{failure}"))
}

fn try_engine(verb: &str, arguments: &[&str]) -> anyhow::Result<String> {
    let name = Backend::current().name();
    let directory = env::var("TIDEPOOL_TEST_ENGINE_DIR")
        .unwrap_or_else(|_| panic!("this needs a running engine: use `tests/engines/{name}.sh test`"));
    let script = format!("{}/tests/engines/{name}.sh", env!("CARGO_MANIFEST_DIR"));
    let output = Command::new(&script).arg(verb).arg(directory).args(arguments).output();
    let output = output.unwrap_or_else(|error| panic!("cannot run {script}: {error}"));
    ensure!(output.status.success(), "{name}.sh {verb} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// One server's share of the backend.
pub struct Tenant {
    pub name: String,
    /// What a server needs to use it.
    pub variables: Vec<(String, String)>,
}

impl Tenant {
    pub fn new() -> Self {
        let name = format!("test-{:08x}", fastrand::u32(..));
        let printed = if Backend::current() == Backend::Local { String::new() } else { engine("tenant", &[&name]) };
        let variables = printed.lines().filter_map(|line| line.split_once('='));
        Self { variables: variables.map(|(name, value)| (name.into(), value.into())).collect(), name }
    }

    pub fn sandboxes(&self, data: &Path) -> BTreeSet<String> {
        match Backend::current() {
            Backend::Local => local_processes(data).into_keys().collect(),
            _ => engine("sandboxes", &[&self.name]).split_whitespace().map(str::to_owned).collect(),
        }
    }

    pub fn kill(&self, data: &Path, runner: &str) -> anyhow::Result<()> {
        match Backend::current() {
            Backend::Local => {
                // PID 1 first, so that it cannot report the death of another process.
                let processes = local_processes(data).remove(runner).context("it has no process")?;
                let (first, rest): (Vec<u32>, _) = processes.into_iter().partition(|pid| is_init(*pid));
                first.into_iter().chain(rest).for_each(|pid| process::signal(pid, Signal::KILL));
            }
            _ => _ = try_engine("kill", &[&self.name, runner])?,
        }
        Ok(())
    }
}

fn is_init(pid: u32) -> bool {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    status.lines().any(|line| line.starts_with("NSpid:") && line.ends_with("\t1"))
}

/// What the names of a local server's cgroups contain; `None` if no server ever ran on `data`.
fn cgroup_mark(data: &Path) -> Option<String> {
    Some(fs::read_to_string(data.join("server-id")).ok()?.get(..8)?.to_owned())
}

fn is_runner_id(name: &str) -> bool {
    name.split_once('-').is_some_and(|(prefix, uuid)| {
        (prefix == "trial" || prefix.parse::<u32>().is_ok()) && uuid::Uuid::try_parse(uuid).is_ok()
    })
}

/// The living processes of each local sandbox, found by their cgroups.
/// One that is exiting drops out before the kernel has closed its files and sockets.
pub fn local_processes(data: &Path) -> BTreeMap<String, Vec<u32>> {
    let mut found = BTreeMap::<String, Vec<u32>>::new();
    let Some(mark) = cgroup_mark(data) else { return found };
    for entry in fs::read_dir("/proc").expect("/proc").flatten() {
        let Ok(pid) = entry.file_name().to_string_lossy().parse() else { continue };
        let cgroups = fs::read_to_string(entry.path().join("cgroup")).unwrap_or_default();
        let ours = cgroups.lines().filter(|line| line.contains(&mark));
        if let Some(runner) = ours.flat_map(|line| line.split('/')).find(|name| is_runner_id(name))
            && process::proc_number(pid, "status", "VmRSS").is_some()
        {
            found.entry(runner.into()).or_default().push(pid);
        }
    }
    found
}

/// The cgroups and mounts that a local server on `data` has made and not removed.
pub fn local_traces(data: &Path) -> Vec<String> {
    let Some(mark) = cgroup_mark(data) else { return Vec::new() };
    let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap_or_default();
    let mounts = mounts.lines().filter(|line| line.contains(&*data.to_string_lossy()));
    let mut found: Vec<String> = mounts.map(str::to_owned).collect();
    let mut unvisited = vec![Path::new("/sys/fs/cgroup").to_owned()];
    while let Some(directory) = unvisited.pop() {
        for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
            let path = entry.path().to_string_lossy().into_owned();
            let ours = path.contains(&mark);
            // Other servers' sandboxes are many, and hold nothing of this one's.
            if entry.file_type().is_ok_and(|kind| kind.is_dir())
                && (ours || !is_runner_id(&entry.file_name().to_string_lossy()))
            {
                unvisited.push(entry.path());
                found.extend(ours.then_some(path));
            }
        }
    }
    found
}
