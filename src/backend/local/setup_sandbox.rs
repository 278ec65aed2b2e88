//! Makes and removes the sandbox in which an environment's `setup` runs.

use std::{os::fd::OwnedFd, path::PathBuf, sync::Arc};

use anyhow::Context;
use uuid::Uuid;

use super::{
    BackendError, Result, fault,
    fleet::{Fleet, Writes},
    launcher::Started,
    process::Init,
};
use crate::model::{EnvironmentSpec, Megabytes, RunnerId};

/// The processes and threads of a `setup` command.
const SETUP_PROCESSES: u32 = 4096;

/// The sandbox in which a `setup` command runs. It is no runner, and dropping it removes it.
pub struct SetupSandbox {
    fleet: Arc<Fleet>,
    id: RunnerId,
    init: Option<Init>,
}

impl SetupSandbox {
    pub fn socket(&self) -> PathBuf {
        self.fleet.short_path(&format!("{}.sock", self.id))
    }

    pub fn ran_out_of_memory(&self) -> bool {
        self.fleet.host.cgroups.oom_kills(&self.id) > 0
    }

    /// Returns once none of its processes is left.
    pub fn stop(self) -> anyhow::Result<()> {
        self.init.as_ref().map_or(Ok(()), Init::kill)
    }
}

impl Drop for SetupSandbox {
    fn drop(&mut self) {
        let Self { fleet, id, init } = self;
        let killed = init.as_ref().map_or(Ok(()), Init::kill);
        if let Err(error) = killed.and_then(|()| fleet.erase(id, &fleet.host.cgroups.directories(id))) {
            tracing::warn!("cannot remove the sandbox of a setup command: {error:#}");
        }
        fleet.setups.lock().remove(id);
        fleet.memory.release(fleet.setup_memory().bytes());
    }
}

impl Fleet {
    /// The memory for a `setup` command.
    pub fn setup_memory(&self) -> Megabytes {
        Megabytes((self.settings.setup_memory.max.min(self.memory.budget / 2) >> 20) as u32)
    }

    /// Makes a sandbox for an environment's `setup`, and returns it with the directory that takes its writes.
    pub fn start_for_setup(self: &Arc<Self>, spec: &EnvironmentSpec, digest: &str) -> Result<(SetupSandbox, OwnedFd)> {
        let memory_limit = self.setup_memory();
        let wanted = EnvironmentSpec {
            memory_limit,
            disk_limit: Some(memory_limit),
            pids_limit: Some(SETUP_PROCESSES),
            network_access: true,
            exposed_ports: Vec::new(),
            ..spec.clone()
        };
        let contents = self.images.contents(&spec.image, digest)?;
        self.memory.admit(memory_limit.bytes(), &self.host.cgroups).map_err(BackendError::AtCapacity)?;
        let mut sandbox = SetupSandbox { fleet: self.clone(), id: RunnerId::trial(Uuid::new_v4()), init: None };
        self.setups.lock().insert(sandbox.id.clone());
        let Started { init, writes } = self.launch(&sandbox.id, &wanted, contents, Writes::Kept)?.started;
        sandbox.init = Some(init);
        Ok((sandbox, writes.context("the server has too many open files").map_err(fault)?))
    }
}
