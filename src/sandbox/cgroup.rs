//! A sandbox's memory limit: showing it to programs, and letting the agent change it for a graded step.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use super::{Bind, Cgroup, Context, Result};
use crate::agent::own_cgroup;

const V1_LIMIT: &str = "memory.limit_in_bytes";
const V1_LIMIT_WITH_SWAP: &str = "memory.memsw.limit_in_bytes";
const V2_LIMIT: &str = "memory.max";

/// Opens the files that set the limit of a cgroup that was made for this sandbox.
///
/// Call it before entering a cgroup namespace: version 2 refuses writes to the limits of a namespace's
/// root through files that were opened inside it.
pub fn open_memory_limits(cgroup: &Cgroup) -> Vec<File> {
    let paths = match cgroup {
        Cgroup::Inherited | Cgroup::Foreign { .. } => Vec::new(),
        Cgroup::V1(directories) => {
            directories.iter().flat_map(|path| [path.join(V1_LIMIT), path.join(V1_LIMIT_WITH_SWAP)]).collect()
        }
        Cgroup::V2(directory) => vec![directory.join(V2_LIMIT)],
    };
    paths.into_iter().filter_map(|path| File::options().read(true).write(true).open(path).ok()).collect()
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
