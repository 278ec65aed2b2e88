//! Finds a cgroup under which this server may make its own.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, bail};
use rustix::fs::{Access, access};

pub const CONTROLLERS: [&str; 3] = ["memory", "pids", "cpu"];

/// The child cgroup into which processes are moved, since one that delegates controllers may hold none.
const LEAF: &str = "server";

/// A mounted cgroup hierarchy.
#[derive(Clone)]
pub struct Hierarchy {
    pub mount: PathBuf,
    /// Empty for version 2.
    pub controllers: Vec<String>,
    /// This process's cgroup.
    pub own: PathBuf,
}

impl Hierarchy {
    pub fn all() -> anyhow::Result<Vec<Self>> {
        let mounts = fs::read("/proc/self/mountinfo").context("cannot read /proc/self/mountinfo")?;
        let own = fs::read_to_string("/proc/self/cgroup").context("this kernel has no cgroups")?;
        Ok(Self::parse(&String::from_utf8_lossy(&mounts), &own))
    }

    fn parse(mounts: &str, own: &str) -> Vec<Self> {
        let hierarchy = |line: &str| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let controllers: Vec<_> = controllers.split_terminator(',').map(String::from).collect();
            mounts.lines().find_map(|mount| {
                let (place, system) = mount.split_once(" - ")?;
                let (place, system): (Vec<_>, Vec<_>) = (place.split(' ').collect(), system.split(' ').collect());
                let matches = match (controllers.first(), system.as_slice()) {
                    (None, ["cgroup2", ..]) => true,
                    (Some(first), ["cgroup", _, options]) => options.split(',').any(|option| option == first),
                    _ => false,
                };
                let mount = PathBuf::from(place.get(4).filter(|_| matches)?);
                let own = mount.join(Path::new(path).strip_prefix(place[3]).ok()?);
                Some(Self { mount, controllers: controllers.clone(), own })
            })
        };
        own.lines().filter_map(hierarchy).collect()
    }

    pub fn has(&self, controller: &str) -> bool {
        self.controllers.iter().any(|name| name == controller)
    }

    fn at(&self, path: &Path) -> PathBuf {
        self.mount.join(path.strip_prefix("/").unwrap_or(path))
    }
}

/// The cgroup in which the server makes one of its own.
pub struct Parent {
    pub path: PathBuf,
    /// The scope that systemd's user manager is to make at that path.
    scope: Option<String>,
    /// The processes in it are ours to move.
    ours: bool,
}

impl Parent {
    /// Finds the cgroup, and changes nothing. `name` is unique to the server.
    pub fn find(hierarchy: &Hierarchy, configured: Option<&Path>, name: &str) -> anyhow::Result<Self> {
        let plain = |path, ours| Ok(Self { path, scope: None, ours });
        let uid = rustix::process::geteuid().as_raw();
        if let Some(path) = configured.map(|path| hierarchy.at(path)) {
            if !writable(&path) {
                bail!("the cgroup {} (TIDEPOOL_LOCAL_CGROUP) is missing, or not this user's to write", path.display());
            }
            return plain(path, true);
        }
        if uid == 0 {
            if !writable(&hierarchy.mount) {
                bail!(
                    "{} is read-only. Run a container with --privileged, and a systemd unit without \
                     ProtectControlGroups=",
                    hierarchy.mount.display()
                );
            }
            // Only a container's top has a type; the machine's may hold processes.
            return plain(hierarchy.mount.clone(), hierarchy.mount.join("cgroup.type").exists());
        }

        let manager = hierarchy.at(format!("user.slice/user-{uid}.slice/user@{uid}.service").as_ref());
        let unified = hierarchy.controllers.is_empty();
        let own = if hierarchy.own.ends_with(LEAF) { hierarchy.own.parent() } else { None }.unwrap_or(&hierarchy.own);
        if writable(own) && !(unified && own.starts_with(&manager)) {
            return plain(own.to_owned(), true);
        }
        if !unified {
            bail!(
                "this machine has cgroup v1, which systemd does not delegate to users. Run `for c in memory pids cpu; \
                 do sudo install -d -o {uid} /sys/fs/cgroup/$c/tidepool; done` and set TIDEPOOL_LOCAL_CGROUP=/tidepool"
            );
        }
        if !writable(&manager) {
            bail!("systemd has delegated no cgroup to this user. Run `sudo loginctl enable-linger {uid}`");
        }
        let scope = format!("{name}.scope");
        Ok(Self { path: manager.join("app.slice").join(&scope), scope: Some(scope), ours: true })
    }

    /// The controllers of version 2 that it has, or will have once it is made.
    pub fn controllers(&self) -> Vec<String> {
        let existing = self.path.ancestors().nth(if self.scope.is_some() { 2 } else { 0 }).unwrap_or(&self.path);
        let offered = fs::read_to_string(existing.join("cgroup.controllers")).unwrap_or_default();
        offered.split_whitespace().map(String::from).collect()
    }

    /// What the launcher must be started through, so that it may fork into this cgroup.
    ///
    /// The scope lasts while a launcher or a sandbox is in it, so leases outlive the server. A later
    /// launcher cannot be started in it, but from any scope beside it, it can be moved there.
    pub fn wrapper(&self) -> Option<Command> {
        let scope = self.scope.as_ref()?;
        let mut command = Command::new("systemd-run");
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.env("XDG_RUNTIME_DIR", format!("/run/user/{}", rustix::process::geteuid().as_raw()));
        command.args(["--user", "--scope", "--quiet", "--collect", "--slice=app.slice"]);
        if !self.path.exists() {
            command.args(["--unit", scope, "--property=Delegate=yes", "--property=TasksMax=infinity"]);
        }
        command.args(["--description=Tidepool's runners", "--"]);
        Some(command)
    }

    /// Lets the cgroups below use `controllers` of version 2.
    pub fn delegate(&self, controllers: &[String], launcher: u32) -> anyhow::Result<()> {
        if self.ours {
            let mut processes = fs::read_to_string(self.path.join("cgroup.procs"))
                .with_context(|| format!("the cgroup {} is gone", self.path.display()))?;
            if self.scope.is_some() {
                processes += &launcher.to_string();
            }
            let leaf = self.path.join(LEAF);
            for pid in processes.lines() {
                // One that has ended cannot be moved, and one that stays makes the next step fail.
                let _ = fs::create_dir_all(&leaf).and_then(|()| fs::write(leaf.join("cgroup.procs"), pid));
            }
        }
        enable(&self.path, controllers)
    }
}

pub fn enable(cgroup: &Path, controllers: &[String]) -> anyhow::Result<()> {
    let wanted = controllers.iter().map(|name| format!("+{name}")).collect::<Vec<_>>().join(" ");
    let path = cgroup.join("cgroup.subtree_control");
    fs::write(&path, &wanted).with_context(|| format!("cannot write \"{wanted}\" to {}", path.display()))
}

fn writable(path: &Path) -> bool {
    access(path, Access::WRITE_OK).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    crate::fuzz::target!(fuzzed_mount_tables_give_cgroups_under_their_mounts);
    fn fuzzed_mount_tables_give_cgroups_under_their_mounts() -> crate::fuzz::Target {
        let sample = "30 25 0:26 / /a rw shared:5 - cgroup2 cgroup2 rw\n33 25 0:29 /b /c rw - cgroup cgroup rw,memory\n\
                      3:memory:/b/x\n0::/d:e\n";
        crate::fuzz::text(2000, &[sample], |text| {
            let found = Hierarchy::parse(text, text);
            // The kernel leaves no field empty.
            assert!(text.contains("  ") || found.iter().all(|hierarchy| hierarchy.own.starts_with(&hierarchy.mount)));
            !found.is_empty()
        })
    }

    #[test]
    fn hierarchies_are_found_when_joined_or_mounted_from_below_their_top() {
        let mounts = "30 25 0:26 / /sys/fs/cgroup/unified rw shared:5 - cgroup2 cgroup2 rw\n\
                      31 25 0:27 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n\
                      32 25 0:28 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n\
                      33 25 0:29 /docker/ab /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n";
        let found = Hierarchy::parse(mounts, "4:pids:/\n3:memory:/docker/ab/x\n2:cpu,cpuacct:/a\n0::/b:c\n");
        let own: Vec<_> = found.iter().map(|hierarchy| hierarchy.own.to_str().unwrap()).collect();
        assert_eq!(own, ["/sys/fs/cgroup/memory/x", "/sys/fs/cgroup/cpu,cpuacct/a", "/sys/fs/cgroup/unified/b:c"]);
        assert!(found[1].has("cpu") && found[1].has("cpuacct") && found[2].controllers.is_empty());
    }
}
