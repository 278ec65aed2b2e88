//! One cgroup for all of a server's runners, and one in it for each, in version 1 or 2. The calls block.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use super::{
    delegation::{self, CONTROLLERS, Hierarchy, Parent},
    shares::{IDLE_WEIGHT, MAX_WEIGHT, resting_weight},
};
use crate::{
    model::{Megahertz, RunnerId},
    sandbox::{Bind, Cgroup},
};

/// A new cgroup's period for CPU quotas, and the least quota that the kernel takes.
const QUOTA_PERIOD: Duration = Duration::from_millis(100);
const MIN_QUOTA: Duration = Duration::from_millis(1);

/// What one runner may use.
pub struct Limits {
    pub memory: u64,
    pub pids: u32,
    pub cpu: Megahertz,
}

/// The cgroups that this server makes its runners' in.
#[derive(Default)]
pub struct Cgroups {
    trees: Vec<Tree>,
    /// In version 2, where the only tree lies.
    parent: Option<Parent>,
    /// This process's cgroups in the hierarchies of version 1 that runners do not use.
    unused: Vec<PathBuf>,
}

/// The server's cgroup in one hierarchy.
struct Tree {
    path: PathBuf,
    controllers: Vec<String>,
}

impl Tree {
    fn has(&self, controller: &str) -> bool {
        self.controllers.iter().any(|name| name == controller)
    }
}

impl Cgroups {
    /// Finds the cgroups that this server may use, and the reason if some are missing. Changes nothing.
    pub fn find(configured: Option<&Path>, server_id: &str) -> (Self, Option<anyhow::Error>) {
        let mut found = Self::default();
        let lack = found.fill(configured, &format!("tidepool-{server_id}")).err();
        (found, lack)
    }

    fn fill(&mut self, configured: Option<&Path>, name: &str) -> anyhow::Result<()> {
        let wanted = |controller: &String| CONTROLLERS.contains(&controller.as_str());
        let hierarchies = Hierarchy::all()?;
        if hierarchies.iter().any(|hierarchy| hierarchy.has("memory")) {
            for hierarchy in hierarchies {
                if hierarchy.controllers.iter().any(wanted) {
                    let path = Parent::find(&hierarchy, configured, name)?.path.join(name);
                    self.trees.push(Tree { path, controllers: hierarchy.controllers });
                } else if hierarchy.has("cpuset") || hierarchy.has("cpuacct") {
                    self.unused.push(hierarchy.own);
                }
            }
        } else {
            let unified = hierarchies.iter().find(|hierarchy| hierarchy.controllers.is_empty());
            let unified = unified.context("no cgroups are mounted. Run `sudo mount -t cgroup2 none /sys/fs/cgroup`")?;
            let parent = Parent::find(unified, configured, name)?;
            let controllers = parent.controllers().into_iter().filter(wanted).collect();
            self.trees.push(Tree { path: parent.path.join(name), controllers });
            self.parent = Some(parent);
        }
        match CONTROLLERS.into_iter().find(|controller| !self.has(controller)) {
            None => Ok(()),
            Some(missing) if rustix::process::geteuid().is_root() || self.parent.is_none() => {
                bail!("the controller {missing} is not available. Boot the kernel with cgroup_enable={missing}")
            }
            Some(missing) => bail!(
                "systemd does not delegate the controller {missing}. Run `sudo systemctl edit user@.service`, enter \
                 the lines [Service] and Delegate=memory pids cpu, and log in again"
            ),
        }
    }

    fn tree(&self, controller: &str) -> Option<&Path> {
        self.trees.iter().find(|tree| tree.has(controller)).map(|tree| tree.path.as_path())
    }

    pub fn has(&self, controller: &str) -> bool {
        self.tree(controller).is_some()
    }

    fn by_version<T>(&self, first: T, second: T) -> T {
        if self.parent.is_some() { second } else { first }
    }

    pub fn describe(&self) -> String {
        let place = self.tree("memory").map(|path| format!(", under {}", path.display()));
        format!("version {}{}", self.by_version(1, 2), place.unwrap_or_default())
    }

    pub fn launcher_wrapper(&self) -> Option<Command> {
        self.parent.as_ref()?.wrapper()
    }

    /// Makes the server's cgroups where they are missing, and caps all runners together at `memory`.
    pub fn prepare(&self, launcher: u32, memory: u64) -> anyhow::Result<()> {
        for tree in &self.trees {
            if let Some(parent) = &self.parent {
                parent.delegate(&tree.controllers, launcher)?;
            }
            fs::create_dir_all(&tree.path).with_context(|| format!("cannot make {}", tree.path.display()))?;
            if self.parent.is_some() {
                delegation::enable(&tree.path, &tree.controllers)?;
            }
        }
        if let Some(all) = self.tree("memory") {
            // Version 1 refuses a limit above the one that includes swap, which an earlier start set.
            let _ = set(all, "memory.memsw.limit_in_bytes", -1);
            match self.limit_memory(all, memory) {
                // Surviving leases use more than a new, lower cap. No runner is added while they do.
                Err(error) if self.memory_used(0) > memory => tracing::warn!("{error:#}"),
                other => other?,
            }
        }
        if let (Some(all), Some(max)) = (self.tree("pids"), max_processes()) {
            set(all, "pids.max", max)?;
        }
        Ok(())
    }

    fn limit_memory(&self, cgroup: &Path, bytes: u64) -> anyhow::Result<()> {
        set(cgroup, self.by_version("memory.limit_in_bytes", "memory.max"), bytes)?;
        // These files exist only where the kernel counts swap, and sockets apart from other memory.
        if self.parent.is_some() {
            let _ = set(cgroup, "memory.swap.max", 0);
        } else {
            let _ = set(cgroup, "memory.memsw.limit_in_bytes", bytes).or_else(|_| set(cgroup, "memory.swappiness", 0));
            let _ = set(cgroup, "memory.kmem.tcp.limit_in_bytes", bytes);
        }
        Ok(())
    }

    pub fn directories(&self, id: &RunnerId) -> Vec<PathBuf> {
        self.trees.iter().map(|tree| tree.path.join(id.as_str())).collect()
    }

    pub fn create(&self, id: &RunnerId, limits: &Limits) -> anyhow::Result<Cgroup> {
        let directories = self.directories(id);
        for (tree, path) in self.trees.iter().zip(&directories) {
            fs::create_dir(path).with_context(|| format!("cannot make {}", path.display()))?;
            if tree.has("memory") {
                self.limit_memory(path, limits.memory)?;
            }
            if tree.has("pids") {
                set(path, "pids.max", limits.pids)?;
            }
        }
        self.set_weight(id, resting_weight(limits.cpu))?;
        Ok(match directories.as_slice() {
            [] => Cgroup::Inherited,
            [only] if self.parent.is_some() => Cgroup::V2(only.clone()),
            _ => Cgroup::V1(directories),
        })
    }

    /// Sets a runner's weight, which counts only against other runners' and never leaves a core idle.
    pub fn set_weight(&self, id: &RunnerId, weight: f64) -> anyhow::Result<()> {
        let Some(all) = self.tree("cpu") else { return Ok(()) };
        let cgroup = all.join(id.as_str());
        // Linux has the idle class from 5.15 on. Before that, the lowest weight stands in for it.
        if weight <= IDLE_WEIGHT && set(&cgroup, "cpu.idle", 1).is_ok() {
            return Ok(());
        }
        let (file, unit) = self.by_version(("cpu.shares", 10.0), ("cpu.weight", 1.0));
        let least = self.by_version(3.0, 1.0);
        let write = || set(&cgroup, file, (weight.min(MAX_WEIGHT) * unit).max(least).round());
        // A cgroup in the idle class takes no weight.
        write().or_else(|_| set(&cgroup, "cpu.idle", 0).and_then(|()| write()))
    }

    /// Caps a runner's CPU time at so many cores, or lifts that cap. Either also forgives time that it has overdrawn.
    pub fn set_cap(&self, id: &RunnerId, cores: Option<f64>) -> anyhow::Result<()> {
        let cgroup = self.tree("cpu").context("runners have no cpu controller")?.join(id.as_str());
        let quota = cores.map(|cores| QUOTA_PERIOD.mul_f64(cores).max(MIN_QUOTA).as_micros().to_string());
        let (file, none) = self.by_version(("cpu.cfs_quota_us", "-1"), ("cpu.max", "max"));
        set(&cgroup, file, quota.as_deref().unwrap_or(none))
    }

    /// The ids of a runner's threads.
    pub fn threads(&self, id: &RunnerId) -> Vec<i32> {
        self.members(id, self.by_version("tasks", "cgroup.threads"))
    }

    /// The ids of a runner's processes.
    pub fn processes(&self, id: &RunnerId) -> Vec<i32> {
        self.members(id, "cgroup.procs")
    }

    fn members(&self, id: &RunnerId, list: &str) -> Vec<i32> {
        let file = self.tree("cpu").map(|all| all.join(id.as_str()).join(list));
        let list = file.and_then(|path| fs::read_to_string(path).ok()).unwrap_or_default();
        list.lines().flat_map(str::parse).collect()
    }

    /// Shows a runner its own limits, by which Java, Node.js and .NET size their heaps.
    pub fn views(&self, id: &RunnerId) -> Vec<Bind> {
        let own = |controller| self.tree(controller).map(|tree| tree.join(id.as_str()));
        let bind = |source, target: &str| Bind { source, target: Path::new("/sys/fs").join(target) };
        match (own("memory"), own("cpu")) {
            (Some(unified), _) if self.parent.is_some() => vec![bind(unified, "cgroup")],
            // Java ignores version 1 unless cpuset and cpuacct are mounted too. They lie covered under cpu.
            (Some(memory), Some(cpu)) => {
                let stacked = self.unused.iter().cloned().chain([cpu]).map(|source| bind(source, "cgroup/cpu"));
                stacked.chain([bind(memory, "cgroup/memory")]).collect()
            }
            _ => Vec::new(),
        }
    }

    pub fn oom_counter(&self, id: &RunnerId) -> Option<PathBuf> {
        Some(self.tree("memory")?.join(id.as_str()).join(self.by_version("memory.oom_control", "memory.events")))
    }

    pub fn oom_kills(&self, id: &RunnerId) -> u64 {
        self.oom_counter(id).and_then(|path| field(&fs::read_to_string(path).ok()?, "oom_kill")).unwrap_or(0)
    }

    /// The memory that all runners hold. File cache, which is slow to count, is left out above `cheap_below`.
    pub fn memory_used(&self, cheap_below: u64) -> u64 {
        let Some(all) = self.tree("memory") else { return 0 };
        let used = number(&all.join(self.by_version("memory.usage_in_bytes", "memory.current"))).unwrap_or(0);
        if used < cheap_below {
            return used;
        }
        let stat = fs::read_to_string(all.join("memory.stat")).unwrap_or_default();
        let cache = self.by_version(["total_active_file", "total_inactive_file"], ["active_file", "inactive_file"]);
        used.saturating_sub(cache.into_iter().filter_map(|name| field(&stat, name)).sum())
    }

    /// The lowest limit of the cgroups above the server's own, such as a container's.
    pub fn outer_memory_limit(&self) -> Option<u64> {
        let file = self.by_version("memory.limit_in_bytes", "memory.max");
        self.tree("memory")?.ancestors().skip(1).filter_map(|cgroup| number(&cgroup.join(file))).min()
    }

    /// The runners that have a cgroup.
    pub fn runners(&self) -> Vec<RunnerId> {
        let entries = self.trees.iter().flat_map(|tree| fs::read_dir(&tree.path).into_iter().flatten().flatten());
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
    }

    /// Removes the server's cgroups, unless a runner is left in them.
    pub fn release(&self) {
        for tree in &self.trees {
            let _ = fs::remove_dir(&tree.path);
        }
    }
}

/// Removes a runner's cgroup, and kills what is left in it. Already gone is success.
pub fn remove(cgroup: &Path) -> anyhow::Result<()> {
    let deadline = Instant::now() + Duration::from_secs(30);
    let members = || fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
    let mut pause = Duration::from_micros(200);
    loop {
        match fs::remove_dir(cgroup) {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy && Instant::now() < deadline => {}
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            other => return other.with_context(|| format!("cannot remove {}", cgroup.display())),
        }
        // A process id may be reused at any time, so each is checked again once a pidfd holds it.
        let hold = |pid: &str| {
            Some((pid.to_owned(), pidfd_open(Pid::from_raw(pid.parse().ok()?)?, PidfdFlags::empty()).ok()?))
        };
        let held: Vec<_> = members().lines().take(256).filter_map(hold).collect();
        let still = members();
        for (_, pidfd) in held.iter().filter(|(pid, _)| still.lines().any(|line| line == pid)) {
            let _ = pidfd_send_signal(pidfd, Signal::KILL);
        }
        std::thread::sleep(pause);
        pause = (2 * pause).min(Duration::from_millis(100));
    }
}

fn set(cgroup: &Path, file: &str, value: impl ToString) -> anyhow::Result<()> {
    let (path, value) = (cgroup.join(file), value.to_string());
    let written = fs::File::options().write(true).open(&path).and_then(|mut file| file.write_all(value.as_bytes()));
    written.with_context(|| format!("cannot write {value} to {}", path.display()))
}

/// The processes and threads for all runners together. Fork bombs in many at once must leave the machine some.
pub fn max_processes() -> Option<u64> {
    let limits = ["pid_max", "threads-max"].map(|name| number(&Path::new("/proc/sys/kernel").join(name)));
    limits.into_iter().flatten().min().map(|lowest| (lowest / 4 * 3).min(4_000_000))
}

pub fn number(path: &Path) -> Option<u64> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// The number after `name` in one of the kernel's tables.
pub fn field(table: &str, name: &str) -> Option<u64> {
    let mut lines = table.lines().map(str::split_whitespace);
    lines.find_map(|mut words| words.next().filter(|word| *word == name).and(words.next()?.parse().ok()))
}
