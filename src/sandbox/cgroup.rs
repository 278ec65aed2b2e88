//! A sandbox's memory limit: showing it to programs, and letting the agent change it for a graded step.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use super::{Bind, Cgroup, Context, Result};
use crate::agent::{MemoryFiles, own_cgroup};

const V1_LIMIT: &str = "memory.limit_in_bytes";
const V1_LIMIT_WITH_SWAP: &str = "memory.memsw.limit_in_bytes";
const V1_COUNTERS: [&str; 2] = ["memory.failcnt", "memory.memsw.failcnt"];
const V2_LIMIT: &str = "memory.max";
const V2_COUNTER: &str = "memory.events";

/// Opens the memory controller's files in a cgroup that was made for this sandbox.
///
/// Call it before entering a cgroup namespace: version 2 refuses writes to the limits of a namespace's
/// root through files that were opened inside it.
pub fn open_memory_files(cgroup: &Cgroup) -> MemoryFiles {
    let (directories, limits, counters): (&[PathBuf], &[&str], &[&str]) = match cgroup {
        Cgroup::Inherited | Cgroup::Foreign { .. } => return MemoryFiles::default(),
        Cgroup::V1(directories) => (directories, &[V1_LIMIT, V1_LIMIT_WITH_SWAP], &V1_COUNTERS),
        Cgroup::V2(directory) => (std::slice::from_ref(directory), &[V2_LIMIT], &[V2_COUNTER]),
    };
    let Some(directory) = directories.iter().find(|directory| directory.join(limits[0]).exists()) else {
        return MemoryFiles::default();
    };
    let open = |names: &[&str], writable: bool| -> Vec<File> {
        let paths = names.iter().map(|name| directory.join(name));
        paths.filter_map(|path| File::options().read(true).write(writable).open(path).ok()).collect()
    };
    MemoryFiles { limits: open(limits, true), counters: open(counters, false) }
}

/// The mounts that show a sandbox this process's cgroup with `bytes` as its limit. Runtimes such as the
/// JVM size their heaps by it.
///
/// Slurm sets the limit on a cgroup above the task's, where runtimes do not look, or only polls it. So a
/// file in `scratch` covers the cgroup's own.
pub fn show_memory_limit(bytes: u64, scratch: &Path) -> Result<Vec<Bind>> {
    let Some(View { directories, target, limit_name }) = View::find() else { return Ok(Vec::new()) };
    let limit = scratch.join("memory-limit");
    fs::write(&limit, format!("{bytes}\n")).cannot("write the memory limit")?;
    let mut binds: Vec<_> = directories.into_iter().map(|source| Bind { source, target: target.into() }).collect();
    binds.push(Bind { source: limit, target: Path::new(target).join(limit_name) });
    Ok(binds)
}

/// Cgroups to mount on top of each other. The last is the memory controller's.
struct View {
    directories: Vec<PathBuf>,
    target: &'static str,
    limit_name: &'static str,
}

impl View {
    fn find() -> Option<Self> {
        if let Some(memory) = own_cgroup("memory") {
            // Java ignores version 1 unless these are mounted too.
            let covered = ["cpuset", "cpuacct", "cpu"].into_iter().filter_map(own_cgroup);
            let directories = covered.chain([memory]).collect();
            return Some(Self { directories, target: "/sys/fs/cgroup/memory", limit_name: V1_LIMIT });
        }
        // The task's own cgroup may lack the controller.
        let own = own_cgroup("")?;
        let with_controller = own.ancestors().find(|directory| directory.join(V2_LIMIT).exists())?;
        Some(Self { directories: vec![with_controller.to_owned()], target: "/sys/fs/cgroup", limit_name: V2_LIMIT })
    }
}
