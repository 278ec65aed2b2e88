//! What the agent keeps between links.

use std::io;

use super::{files::Snapshot, leftovers, process::Children, runner::Runner};

/// The runner, with the processes and the snapshot in it.
pub struct State {
    pub runner: Runner,
    pub children: Children,
    /// Whether the agent stays when it has no link.
    pub held: bool,
    snapshot: Option<Snapshot>,
}

impl State {
    pub fn new(runner: Runner) -> Self {
        Self { runner, children: Children::default(), held: false, snapshot: None }
    }

    /// Kills every execution, and records the files that the learner can change.
    pub fn take_snapshot(&mut self) -> io::Result<()> {
        self.snapshot = None;
        self.clear_processes()?;
        self.snapshot = Some(Snapshot::take(&self.runner)?);
        Ok(())
    }

    /// Resets the runner to its snapshot, or fails if something of the last case would remain.
    pub fn restore_snapshot(&mut self) -> io::Result<()> {
        self.clear_processes()?;
        let snapshot = self.snapshot.as_mut().ok_or_else(|| io::Error::other("no snapshot has been taken"))?;
        if let Some(port) = leftovers::lingering_port() {
            return Err(io::Error::other(format!("a closed connection still occupies TCP port {port}")));
        }
        snapshot.restore()
    }

    /// Kills every execution's tree, and waits until all are gone.
    pub fn kill_all(&mut self) -> io::Result<()> {
        self.children.kill_all_trees();
        self.children.await_killed()
    }

    fn clear_processes(&mut self) -> io::Result<()> {
        self.kill_all()?;
        leftovers::remove_ipc_objects(&self.runner)
    }
}
