//! The agent's own children, and the killing of their trees.

use std::{
    collections::BTreeMap,
    io,
    thread::sleep,
    time::{Duration, Instant},
};

use rustix::process::{self, WaitOptions};

use super::tree;
use crate::agent::sys::{self, Pid};

/// A tree that is being killed is swept again this often until it is empty. One sweep nearly always does it.
pub const SWEEP_INTERVAL: Duration = Duration::from_millis(10);
/// A process that is stuck in the kernel holds up the agent no longer than this.
const KILL_TIMEOUT: Duration = Duration::from_secs(10);

/// What a child of the agent is doing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Its command is running.
    Supervisor,
    /// Its command has ended and left background processes.
    Background,
    /// Its tree is being killed.
    Killing,
    /// It has no children: a query's worker, or a supervisor that is about to exit.
    Childless,
}

/// The agent's children. Each is listed until it is reaped, so its pid cannot have passed to another process.
#[derive(Default)]
pub struct Children {
    roles: BTreeMap<Pid, Role>,
    /// A supervisor was killed, and its tree has become the agent's children.
    has_orphans: bool,
    next_sweep: Option<Instant>,
}

/// Whether a fork failed at one of the runner's limits.
pub fn is_runner_full(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::ENOMEM))
}

impl Children {
    /// Forks a child. If the runner is full, it first kills earlier executions' background processes.
    pub fn fork(&mut self, role: Role, child: impl Fn()) -> io::Result<Pid> {
        let pid = sys::fork(&child).or_else(|error| {
            if !is_runner_full(&error) {
                return Err(error);
            }
            self.kill_background_trees();
            self.await_killed()?;
            sys::fork(&child)
                .map_err(|error| io::Error::new(error.kind(), format!("the runner has no room for a process: {error}")))
        })?;
        self.roles.insert(pid, role);
        Ok(pid)
    }

    /// Records that the supervisor's command has ended.
    pub fn command_ended(&mut self, supervisor: Pid, tree_is_empty: bool) {
        if let Some(role) = self.roles.get_mut(&supervisor).filter(|role| tree_is_empty || **role == Role::Supervisor) {
            *role = if tree_is_empty { Role::Childless } else { Role::Background };
        }
    }

    pub fn forward_signal(&self, supervisor: Pid, signal: i32) {
        if self.roles.get(&supervisor) == Some(&Role::Supervisor) {
            sys::queue_value(supervisor, signal);
        }
    }

    /// Begins to kill a supervisor's tree. The next sweep does the work.
    pub fn kill_tree(&mut self, supervisor: Pid) {
        self.kill_trees_where(|pid, _| pid == supervisor);
    }

    pub fn kill_background_trees(&mut self) {
        self.kill_trees_where(|_, role| role == Role::Background);
    }

    pub fn kill_all_trees(&mut self) {
        self.kill_trees_where(|_, role| role != Role::Childless);
    }

    fn kill_trees_where(&mut self, chosen: impl Fn(Pid, Role) -> bool) {
        for (_, role) in self.roles.iter_mut().filter(|(pid, role)| chosen(**pid, **role)) {
            *role = Role::Killing;
            self.next_sweep = Some(Instant::now());
        }
    }

    pub fn next_sweep(&self) -> Option<Instant> {
        self.next_sweep
    }

    pub fn reap(&mut self) {
        while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            let pid = pid.as_raw_pid();
            if status.stopped() {
                // With a single uid, an execution can stop its supervisor.
                sys::kill(pid, libc::SIGCONT);
            } else if self.roles.remove(&pid).is_some() && status.signaled() {
                self.has_orphans = true;
                self.next_sweep = Some(Instant::now());
            }
        }
    }

    pub fn sweep_if_due(&mut self) {
        if self.next_sweep.is_none_or(|due| Instant::now() < due) {
            return;
        }
        for (&supervisor, _) in self.roles.iter().filter(|(_, role)| **role == Role::Killing) {
            // While the supervisor reaps nothing, the dead keep their places under the limit on
            // processes, so a bomb cannot refill them.
            sys::kill(supervisor, libc::SIGSTOP);
            tree::kill_descendants(supervisor, &[]);
            sys::kill(supervisor, libc::SIGCONT);
        }
        if self.has_orphans {
            let known: Vec<_> = self.roles.keys().copied().collect();
            self.has_orphans = tree::kill_descendants(process::getpid().as_raw_pid(), &known);
        }
        self.next_sweep = self.is_killing().then(|| Instant::now() + SWEEP_INTERVAL);
    }

    fn is_killing(&self) -> bool {
        self.has_orphans || self.roles.values().any(|role| *role == Role::Killing)
    }

    /// Blocks until every tree that is being killed is gone.
    pub fn await_killed(&mut self) -> io::Result<()> {
        let started = Instant::now();
        loop {
            self.reap();
            self.sweep_if_due();
            if !self.is_killing() {
                return Ok(());
            } else if started.elapsed() > KILL_TIMEOUT {
                return Err(io::Error::other("a process in the runner cannot be killed"));
            }
            sleep(Duration::from_micros(250));
        }
    }
}
