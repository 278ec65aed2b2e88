//! The runners of this server: making, watching, recovering and removing them.
//!
//! Whatever has a cgroup or a file but is not in the table is a leftover, and `sweep` removes it.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, File},
    io,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
    sync::{Arc, atomic::Ordering::Relaxed},
};

use anyhow::Context;
use parking_lot::{Condvar, Mutex, MutexGuard};
use sha2::{Digest, Sha256};
use tokio::{net::UnixStream, sync::broadcast};

use super::{
    BackendError, Hint, Result, RunnerInfo, RunnerLimits,
    cgroups::{self, Limits},
    fault,
    host::{self, Host},
    images::{Contents, Images},
    launcher::{Launcher, Started},
    memory::Memory,
    network::{HostAddresses, Networking},
    prepared::PreparedStore,
    removals::Removals,
    runner::{self, Facts, Runner},
    scheduler::Scheduler,
    shares::resting_weight,
};
use crate::{
    backend::binds,
    config::{DataDir, LocalSettings, Settings},
    model::{Ending, Environment, EnvironmentSpec, IdleBehavior, Megahertz, Purpose, Record, RunnerId},
    sandbox::{Bind, Network, Spec},
};

/// The `cpuLimit` of a recovered runner whose environment cannot be read.
const FALLBACK_CPU_LIMIT: Megahertz = Megahertz(20);

/// All sandboxes of this server.
pub struct Fleet {
    pub images: Images,
    pub prepared: PreparedStore,
    pub host: Host,
    pub settings: LocalSettings,
    mount_sources: Vec<String>,
    data_dir: PathBuf,
    pub memory: Memory,
    pub scheduler: Scheduler,
    removals: Removals,
    /// The sandboxes of `setup` commands, which are no leftovers although they are not in the table.
    pub setups: Mutex<HashSet<RunnerId>>,
    networking: Networking,
    directory: PathBuf,
    /// Gives the sockets in `directory` a path that is short enough to connect to.
    handle: File,
    launcher: Mutex<Option<Arc<Launcher>>>,
    table: Mutex<Table>,
    unlocked: Condvar,
    hints: broadcast::Sender<Hint>,
}

#[derive(Default)]
struct Table {
    runners: HashMap<RunnerId, Arc<Runner>>,
    /// The runners that are being made or removed.
    busy: HashSet<RunnerId>,
    /// True from the recovery until `close`. A standby must not touch what the leader has made.
    leading: bool,
}

/// What becomes of the files that a sandbox writes.
#[derive(Clone, Copy, PartialEq)]
pub enum Writes {
    Discarded,
    Kept,
}

/// A new sandbox.
pub struct Launched {
    pub started: Started,
    /// With network access, this machine's addresses and a hash of the sandbox's rules.
    addresses: Option<HostAddresses>,
    firewall: Option<String>,
}

/// While it lives, no other thread makes or removes that runner.
struct RunnerLock<'a>(&'a Fleet, &'a RunnerId);

impl Drop for RunnerLock<'_> {
    fn drop(&mut self) {
        self.0.table().busy.remove(self.1);
        self.0.unlocked.notify_all();
    }
}

fn rules_hash(network: &Network) -> String {
    hex::encode(&Sha256::digest(serde_json::json!(network.ranges).to_string())[..8])
}

impl Fleet {
    pub fn new(host: Host, cores: usize, settings: &Settings, data: &DataDir) -> anyhow::Result<Self> {
        let directory = data.path().join("local/runners");
        let handle = fs::create_dir_all(&directory).and_then(|()| File::open(&directory));
        Ok(Self {
            images: Images::open(settings, data, host.setup.ids)?,
            prepared: PreparedStore::new(&settings.local, data),
            memory: Memory::new(&settings.local, &host.cgroups)?,
            scheduler: Scheduler::new(cores, settings.local.grading_percent),
            removals: Removals::default(),
            networking: Networking::new(settings)?,
            settings: settings.local.clone(),
            mount_sources: settings.pool.mount_sources.clone(),
            data_dir: data.path().into(),
            host,
            handle: handle.with_context(|| format!("cannot make {}", directory.display()))?,
            directory,
            launcher: Mutex::default(),
            table: Mutex::default(),
            setups: Mutex::default(),
            unlocked: Condvar::new(),
            hints: broadcast::Sender::new(1024),
        })
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock()
    }

    fn lock_runner<'a>(&'a self, id: &'a RunnerId) -> RunnerLock<'a> {
        let mut table = self.table();
        self.unlocked.wait_while(&mut table, |table| table.busy.contains(id));
        table.busy.insert(id.clone());
        RunnerLock(self, id)
    }

    fn get(&self, id: &RunnerId) -> Result<Arc<Runner>> {
        self.table().runners.get(id).cloned().ok_or(BackendError::Gone)
    }

    /// The path of a file in `directory`, short enough for a socket's address.
    pub fn short_path(&self, name: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{name}", self.handle.as_raw_fd()).into()
    }

    /// The launcher, started again if it has ended.
    fn launcher(&self) -> anyhow::Result<Arc<Launcher>> {
        let mut slot = self.launcher.lock();
        if let Some(running) = slot.as_ref().filter(|launcher| !launcher.has_ended()) {
            return Ok(running.clone());
        }
        let launcher = Launcher::start(&self.host.setup, self.host.cgroups.launcher_wrapper())?;
        self.host.cgroups.prepare(launcher.pid(), self.memory.budget)?;
        Ok(slot.insert(Arc::new(launcher)).clone())
    }

    /// Refuses what this machine cannot provide.
    pub fn check(&self, spec: &EnvironmentSpec) -> std::result::Result<(), String> {
        spec.placement.as_ref().map_or(Ok(()), |placement| placement.allow_only("local", &[]))?;
        if spec.memory_limit.bytes() > self.memory.budget {
            let budget = self.memory.budget >> 20;
            return Err(format!("memoryLimit is more than the {budget} MB for all runners (TIDEPOOL_LOCAL_MEMORY)"));
        }
        if spec.network_access {
            Networking::helper()?;
        } else if spec.setup.is_some() {
            Networking::helper().map_err(|lack| format!("setup runs with the network, and {lack}"))?;
        }
        self.mounts(spec)?;
        if !spec.open_ports().is_empty() {
            self.networking.expose_on()?;
        }
        Ok(())
    }

    /// The binds for the environment's mounts. Links are followed anew for each runner.
    fn mounts(&self, spec: &EnvironmentSpec) -> std::result::Result<Vec<Bind>, String> {
        let mounts = binds::for_mounts(spec.mounts(), &self.mount_sources, Path::canonicalize)?;
        let overlaps = |bind: &Bind| self.data_dir.starts_with(&bind.source) || bind.source.starts_with(&self.data_dir);
        match mounts.iter().position(overlaps) {
            Some(index) => Err(format!("mounts[{index}].source: it would show the data directory to learners")),
            None => Ok(mounts),
        }
    }

    pub fn limits(&self, spec: &EnvironmentSpec) -> RunnerLimits {
        RunnerLimits::with_files_in_memory(spec, self.settings.pids_limit, self.settings.disk_limit.max)
    }

    /// Takes over the runners of the server before.
    pub fn recover(self: &Arc<Self>, environments: &[Environment]) -> anyhow::Result<()> {
        self.table().leading = true;
        self.launcher()?;
        for id in self.runners_with_files() {
            let own = environments.iter().find(|environment| Some(environment.spec.id) == id.environment());
            let cpu_limit = own.map_or(FALLBACK_CPU_LIMIT, |environment| environment.spec.cpu_limit);
            if self.get(&id).is_err()
                && let Some(runner) = Runner::load(&self.directory, &id, cpu_limit)?
            {
                // The last server may have lowered these. They fail only for a runner that has ended.
                let _ = self.host.cgroups.set_weight(&id, resting_weight(cpu_limit));
                let _ = self.host.cgroups.set_cap(&id, None);
                self.memory.adopt(runner.facts.memory_limit);
                self.track(runner);
            }
        }
        self.sweep();
        Ok(())
    }

    fn runners_with_files(&self) -> HashSet<RunnerId> {
        let entries = fs::read_dir(&self.directory).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.path().file_stem()?.to_str()?.parse().ok()).collect()
    }

    /// Removes what a crash or a failed clean-up left behind.
    pub fn sweep(&self) {
        let mut found = self.runners_with_files();
        found.extend(self.host.cgroups.runners());
        for id in found {
            let _lock = self.lock_runner(&id);
            if self.get(&id).is_err()
                && !self.setups.lock().contains(&id)
                && let Err(error) = self.erase(&id, &self.host.cgroups.directories(&id))
            {
                tracing::warn!(runner = %id, "cannot remove what is left of a runner: {error:#}");
            }
        }
    }

    /// Enters a runner in the table, and watches for its end.
    fn track(self: &Arc<Self>, runner: Runner) -> Arc<Runner> {
        let (fleet, runner) = (self.clone(), Arc::new(runner));
        self.table().runners.insert(runner.id.clone(), runner.clone());
        self.schedule(&runner, &runner.file.record());
        let watched = runner.clone();
        tokio::spawn(async move {
            // If it cannot be watched, the next listing notices its end.
            if let Some(init) = &watched.init {
                init.end().await;
            }
            fleet.has_ended(&watched);
        });
        runner
    }

    /// Tells the scheduler of a runner that is in use.
    fn schedule(&self, runner: &Runner, record: &Record) {
        if record.used && !record.is_final() {
            let purpose = record.lease.as_ref().map_or(Purpose::Interactive, |lease| lease.purpose);
            self.scheduler.add(&self.host.cgroups, &runner.id, runner.cpu_limit, runner.facts.pid, purpose);
            // It may have been destroyed since its record was read.
            if runner.ending.get().is_some() {
                self.scheduler.remove(&self.host.cgroups, &runner.id);
            }
        }
    }

    /// Checks whether the sandbox has exited, and records the cause.
    fn has_ended(&self, runner: &Runner) -> bool {
        if runner.is_running() {
            return false;
        }
        runner.ending.get_or_init(|| {
            let ending = if self.host.cgroups.oom_kills(&runner.id) > runner.oom_kills_survived.load(Relaxed) {
                Ending::OutOfMemory
            } else {
                Ending::Lost("its sandbox has ended".into())
            };
            let _ = self.hints.send(Hint::Ended(runner.id.clone(), ending.clone()));
            ending
        });
        true
    }

    pub fn hints(&self) -> broadcast::Receiver<Hint> {
        self.hints.subscribe()
    }

    pub fn list(&self) -> Vec<RunnerInfo> {
        let runners: Vec<_> = self.table().runners.values().cloned().collect();
        let rules = std::cell::LazyCell::new(|| self.current_rules());
        runners.iter().map(|runner| self.describe(runner, || rules.clone())).collect()
    }

    pub fn inspect(&self, id: &RunnerId) -> Result<RunnerInfo> {
        Ok(self.describe(&*self.get(id)?, || self.current_rules()))
    }

    fn current_rules(&self) -> Option<String> {
        Some(rules_hash(&self.networking.plan(&HostAddresses::read().ok()?, None).ok()?))
    }

    /// Describes a runner, which retires when the machine's addresses or the operator's ranges have changed.
    fn describe(&self, runner: &Runner, rules: impl FnOnce() -> Option<String>) -> RunnerInfo {
        let oom_kills = self.host.cgroups.oom_kills(&runner.id);
        if !self.has_ended(runner) {
            runner.oom_kills_survived.store(oom_kills, Relaxed);
        }
        let retiring = runner.facts.firewall.as_ref().is_some_and(|own| rules().is_some_and(|now| now != *own));
        RunnerInfo { retiring, ..runner.info() }
    }

    pub fn create(self: &Arc<Self>, id: &RunnerId, environment: &Environment, record: &Record) -> Result<RunnerInfo> {
        let _lock = self.lock_runner(id);
        if let Ok(made) = self.get(id) {
            return Ok(made.info());
        }
        if !self.table().leading {
            return Err(BackendError::Unreachable("the server is stopping".into()));
        }
        let limit = environment.spec.memory_limit.bytes();
        self.memory.admit(limit, &self.host.cgroups).map_err(BackendError::AtCapacity)?;
        match self.start(id, environment, record) {
            Ok(runner) => Ok(self.track(runner).info()),
            Err(error) => {
                self.memory.release(limit);
                if let Err(second) = self.erase(id, &self.host.cgroups.directories(id)) {
                    tracing::warn!(runner = %id, "cannot clean up after a failed start: {second:#}");
                }
                Err(error)
            }
        }
    }

    /// Makes a sandbox with its cgroup, and returns once its agent listens.
    pub fn launch(
        &self,
        id: &RunnerId,
        wanted: &EnvironmentSpec,
        contents: Contents,
        writes: Writes,
    ) -> Result<Launched> {
        let cgroups = &self.host.cgroups;
        let mounts = self.mounts(wanted).map_err(BackendError::Rejected)?;
        let addresses = wanted.network_access.then(HostAddresses::read).transpose().map_err(fault)?;
        let api_path = (!wanted.open_ports().is_empty()).then(|| self.directory.join(format!("{id}.net")));
        let network = addresses.as_ref().map(|own| self.networking.plan(own, api_path));
        let network = network.transpose().map_err(BackendError::Rejected)?;

        let memory = wanted.memory_limit.bytes();
        let pids = wanted.pids_limit.unwrap_or(self.settings.pids_limit);
        let disk = wanted.disk_limit.map_or(self.settings.disk_limit.max, |limit| limit.bytes());
        let launcher = self.launcher().map_err(fault)?;
        let cgroup = cgroups.create(id, &Limits { memory, pids, cpu: wanted.cpu_limit }).map_err(|error| {
            // Someone may have removed the server's cgroups, and a new launcher makes them again.
            self.launcher.lock().take();
            fault(error)
        })?;
        let spec = Spec {
            root: contents.root,
            keep_writes: writes == Writes::Kept,
            binds: [contents.binds, mounts, cgroups.views(id)].concat(),
            socket: self.directory.join(format!("{id}.sock")),
            cgroup,
            oom_counter: cgroups.oom_counter(id),
            // What is written stays in memory, and must leave room for the next program.
            disk_bytes: disk.min(memory / 2),
            shared_memory_bytes: memory / 4,
            // Before Linux 5.14 this limit counts all runners together.
            process_limit: (!cgroups.has("pids") || host::kernel() >= (5, 14)).then_some(pids),
            network,
            env: contents.env,
            working_dir: contents.working_dir,
            orphan_timeout: Some(self.settings.orphan_timeout),
        };
        match launcher.launch(&spec) {
            Ok(Ok(started)) => Ok(Launched { started, addresses, firewall: spec.network.as_ref().map(rules_hash) }),
            _ if cgroups.oom_kills(id) > 0 => {
                Err(BackendError::Rejected("memoryLimit is too small for the runner to start".into()))
            }
            Ok(Err(error)) if error.is_exhaustion() => Err(BackendError::AtCapacity(error.to_string())),
            Ok(Err(error)) => Err(BackendError::Rejected(error.to_string())),
            Err(error) => Err(fault(error)),
        }
    }

    fn start(&self, id: &RunnerId, environment: &Environment, record: &Record) -> Result<Runner> {
        let wanted = &environment.spec;
        let mut contents =
            self.images.contents(&wanted.image, environment.pin.digest.as_deref().unwrap_or_default())?;
        // This mount comes first, since its mount point could not be made below another one.
        contents.binds.splice(..0, (!id.is_trial()).then(|| self.prepared.bind(environment)).flatten());
        let (digest, ports) = (contents.digest.clone(), wanted.open_ports());
        let Launched { started, addresses, firewall } = self.launch(id, wanted, contents, Writes::Discarded)?;
        let init = started.init;
        let register = || {
            let facts = Facts {
                pid: init.pid,
                start_time: runner::start_time(init.pid).context("a sandbox ended as soon as it had started")?,
                cgroups: self.host.cgroups.directories(id),
                created_at: jiff::Timestamp::now(),
                digest,
                memory_limit: wanted.memory_limit.bytes(),
                mapped_ports: match addresses.filter(|_| !ports.is_empty()) {
                    Some(own) => self.networking.expose(&self.short_path(&format!("{id}.net")), &ports, &own)?,
                    None => Vec::new(),
                },
                firewall,
            };
            Runner::save(&self.directory, id, record, facts, wanted.cpu_limit)
        };
        match register() {
            Ok(mut runner) => {
                runner.init = Some(init);
                Ok(runner)
            }
            Err(error) => Err(fault(init.kill().err().unwrap_or(error))),
        }
    }

    pub async fn connect(&self, id: &RunnerId) -> Result<UnixStream> {
        let runner = self.get(id)?;
        match UnixStream::connect(self.short_path(&format!("{id}.sock"))).await {
            Ok(stream) => Ok(stream),
            Err(_) if self.has_ended(&runner) => Err(BackendError::Gone),
            Err(error) => Err(error).context("cannot connect to a runner's agent").map_err(fault),
        }
    }

    pub fn write_record(&self, id: &RunnerId, expected: &Record, new: &Record) -> Result<()> {
        let runner = self.get(id)?;
        if self.has_ended(&runner) {
            return Err(BackendError::Gone);
        }
        runner.file.swap_record(expected, new)?;
        self.schedule(&runner, new);
        Ok(())
    }

    /// Refuses further writes to the runner's record, if that record permits destroying it.
    pub fn seal(&self, id: &RunnerId, expected: &Record) -> Result<()> {
        let Ok(runner) = self.get(id) else { return Ok(()) };
        Ok(runner.file.seal(expected)?)
    }

    pub fn destroy(&self, id: &RunnerId) -> anyhow::Result<()> {
        let _lock = self.lock_runner(id);
        let Ok(runner) = self.get(id) else { return Ok(()) };
        let _ = runner.ending.set(Ending::Lost("it was destroyed".into()));
        let removal = self.removals.begin();
        self.scheduler.remove(&self.host.cgroups, id);
        if let Some(init) = &runner.init {
            init.kill()?;
        }
        // The network helper lives outside the sandbox, and ends only with the cgroup.
        if runner.facts.firewall.is_some() {
            self.erase(id, &runner.facts.cgroups)?;
        } else {
            self.erase(id, &[])?;
            removal.remove_later(&runner.facts.cgroups);
        }
        self.table().runners.remove(id);
        self.memory.release(runner.facts.memory_limit);
        Ok(())
    }

    /// Removes a runner's cgroups and files. Its own file goes last, so that a crash midway leaves a trace to follow.
    pub fn erase(&self, id: &RunnerId, directories: &[PathBuf]) -> anyhow::Result<()> {
        directories.iter().try_for_each(|directory| cgroups::remove(directory))?;
        for path in [".sock", ".net", ""].map(|ending| self.directory.join(format!("{id}{ending}"))) {
            match fs::remove_file(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                other => other.with_context(|| format!("cannot remove {}", path.display()))?,
            }
        }
        Ok(())
    }

    pub fn close(&self) {
        let mut table = self.table();
        if !std::mem::take(&mut table.leading) {
            return;
        }
        self.unlocked.wait_while(&mut table, |table| !table.busy.is_empty());
        drop(table);
        // The pool does not know of a runner that it stopped waiting for.
        let idle =
            |record: &Record| !record.used && record.lease.is_none() && record.idle_behavior != IdleBehavior::Hold;
        for runner in self.list().into_iter().filter(|runner| idle(&runner.record)) {
            if let Err(error) = self.destroy(&runner.id) {
                tracing::warn!(runner = %runner.id, "cannot remove an idle runner: {error:#}");
            }
        }
        self.launcher.lock().take();
        self.host.cgroups.release();
    }
}
