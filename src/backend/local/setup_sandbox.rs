//! Makes and removes the sandbox in which an environment's `setup` or a language's preparation runs.

use std::{os::fd::OwnedFd, path::PathBuf, sync::Arc};

use anyhow::Context;
use uuid::Uuid;

use super::{
    BackendError, Result, fault,
    fleet::{Fleet, Writes},
    launcher::Started,
    process::Init,
};
use crate::model::{Environment, EnvironmentSpec, Megabytes, RunnerId};

/// The processes and threads of a `setup` command.
const SETUP_PROCESSES: u32 = 4096;
/// The memory for a language's preparation, unless a `setup` command gets less.
const PREPARATION_MEMORY: Megabytes = Megabytes(2048);

/// The sandbox in which a `setup` command or a preparation runs. It is no runner, and dropping it removes it.
pub struct SetupSandbox {
    fleet: Arc<Fleet>,
    id: RunnerId,
    init: Option<Init>,
    pub memory: Megabytes,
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
        let Self { fleet, id, init, memory } = self;
        let killed = init.as_ref().map_or(Ok(()), Init::kill);
        if let Err(error) = killed.and_then(|()| fleet.erase(id, &fleet.host.cgroups.directories(id))) {
            tracing::warn!("cannot remove the sandbox of a setup command: {error:#}");
        }
        fleet.setups.lock().remove(id);
        fleet.memory.release(memory.bytes());
    }
}

impl Fleet {
    /// The memory for a `setup` command.
    fn setup_memory(&self) -> Megabytes {
        Megabytes((self.settings.setup_memory.max.min(self.memory.budget / 2) >> 20) as u32)
    }

    /// Makes a sandbox for an environment's `setup`, and returns it with the directory that takes its writes.
    pub fn start_for_setup(self: &Arc<Self>, spec: &EnvironmentSpec, digest: &str) -> Result<(SetupSandbox, OwnedFd)> {
        let spec = EnvironmentSpec { memory_limit: self.setup_memory(), network_access: true, ..spec.clone() };
        let (sandbox, writes) = self.start_outside_pool(spec, digest, Writes::Kept)?;
        Ok((sandbox, writes.context("the server has too many open files").map_err(fault)?))
    }

    /// Makes a sandbox like the environment's runners for a language's preparation, with more memory and no network.
    pub fn start_for_preparation(self: &Arc<Self>, Environment { spec, pin }: &Environment) -> Result<SetupSandbox> {
        let memory_limit = self.setup_memory().min(PREPARATION_MEMORY);
        let spec = EnvironmentSpec { memory_limit, network_access: false, ..spec.clone() };
        Ok(self.start_outside_pool(spec, pin.digest.as_deref().unwrap_or_default(), Writes::Discarded)?.0)
    }

    fn start_outside_pool(
        self: &Arc<Self>,
        spec: EnvironmentSpec,
        digest: &str,
        writes: Writes,
    ) -> Result<(SetupSandbox, Option<OwnedFd>)> {
        let memory = spec.memory_limit;
        let wanted = EnvironmentSpec {
            disk_limit: Some(memory),
            pids_limit: Some(SETUP_PROCESSES),
            exposed_ports: Vec::new(),
            ..spec
        };
        let contents = self.images.contents(&wanted.image, digest)?;
        self.memory.admit(memory.bytes(), &self.host.cgroups).map_err(BackendError::AtCapacity)?;
        let mut sandbox = SetupSandbox { fleet: self.clone(), id: RunnerId::trial(Uuid::new_v4()), init: None, memory };
        self.setups.lock().insert(sandbox.id.clone());
        let Started { init, writes } = self.launch(&sandbox.id, &wanted, contents, writes)?.started;
        sandbox.init = Some(init);
        Ok((sandbox, writes))
    }
}
