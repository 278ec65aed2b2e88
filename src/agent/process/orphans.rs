//! Keeping orphans in their execution's tree.
//!
//! Linux passes an orphan to the nearest subreaper. Older gVisor has no subreapers, and passes it to
//! PID 1. There each command gets one more group, whose id names its supervisor. Every descendant
//! inherits the group, and an unprivileged one cannot leave it.

use std::{io, sync::OnceLock};

use rustix::{
    io::Errno,
    process::{self, Gid},
    thread,
};

use crate::agent::sys::Pid;

/// A supervisor's group id is this plus its pid.
const FIRST_GROUP: u32 = 0x7000_0000;

/// The agent's pid. It is set only where the kernel has no subreapers.
static AGENT: OnceLock<Pid> = OnceLock::new();

/// Makes this process responsible for its descendants' orphans. The agent must be the first to call it.
pub fn adopt_orphans() -> io::Result<()> {
    let own = process::getpid();
    match process::set_child_subreaper(Some(own)) {
        Err(Errno::INVAL) => _ = AGENT.set(own.as_raw_pid()),
        other => other?,
    }
    Ok(())
}

/// The agent's pid, if orphans are known by their group and not by their parent.
pub fn agent_without_subreapers() -> Option<Pid> {
    AGENT.get().copied()
}

/// Adds the supervisor's group to this process's, where that is needed.
pub fn join_group_of(supervisor: Pid) -> io::Result<()> {
    if agent_without_subreapers().is_some() {
        let mut groups = process::getgroups()?;
        groups.push(Gid::from_raw(FIRST_GROUP + supervisor.cast_unsigned()));
        thread::set_thread_groups(&groups)?;
    }
    Ok(())
}

/// Reads from the text of `/proc/PID/status` which supervisor a process belongs to.
pub fn supervisor_in(status: &str) -> Option<Pid> {
    // The last such line counts: the program's name comes first, and may hold line breaks.
    let groups = status.lines().rev().find_map(|line| line.strip_prefix("Groups:"))?;
    let pid = |group: &str| group.parse::<u32>().ok()?.checked_sub(FIRST_GROUP)?.try_into().ok();
    groups.split_ascii_whitespace().rev().find_map(pid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_programs_name_cannot_forge_its_supervisor() {
        let status = format!("Name:\ta\nGroups: {}\nGroups:\t 50 {} \n", FIRST_GROUP + 1, FIRST_GROUP + 42);
        assert_eq!(supervisor_in(&status), Some(42));
        assert_eq!(supervisor_in("Groups:\t 50 \n"), None);
    }
}
