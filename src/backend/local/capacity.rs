//! How many learners this machine holds, each with a runner and a running program.

use std::path::Path;

use super::{
    cgroups::{max_processes, number},
    memory::Memory,
};
use crate::{backend::Capacity, model::EnvironmentSpec};

/// The agent, a supervisor, a shell and the program.
const PROCESSES_OF_A_LEARNER: u64 = 4;

/// The lowest of the machine's bounds on runners made from `spec`.
pub fn capacity(memory: &Memory, spec: &EnvironmentSpec) -> Capacity {
    let sysctl = |name: &str| number(&Path::new("/proc/sys").join(name.replace('.', "/")));
    let mut bounds = Vec::new();
    if let (Some(max), Some(reserve)) = (sysctl("kernel.pty.max"), sysctl("kernel.pty.reserve")) {
        let terminals = max.saturating_sub(reserve);
        bounds.push(Capacity::new(terminals, format!("the {terminals} terminals for runners (sysctl kernel.pty.max)")));
    }
    if let Some(max) = max_processes() {
        let bound = format!("the {max} processes for all runners (sysctl kernel.pid_max and kernel.threads-max)");
        bounds.push(Capacity::new(max / PROCESSES_OF_A_LEARNER, bound));
    }
    for kind in ["user", "mnt", "pid", "net", "ipc", "uts", "cgroup"] {
        let name = format!("user.max_{kind}_namespaces");
        bounds.extend(sysctl(&name).map(|max| Capacity::new(max, format!("the {max} namespaces of sysctl {name}"))));
    }
    bounds.into_iter().fold(memory.capacity(spec.memory_limit.bytes()), Capacity::lower)
}
