//! Checks what this machine has and lacks, and says how to fix each lack. The calls block.

use std::fs;

use anyhow::{Context, bail};

use super::{
    Finding, Severity,
    cgroups::Cgroups,
    images::HostPaths,
    launcher::Launcher,
    memory::Memory,
    network::{Networking, find_program},
};
use crate::{
    config::{DataDir, LocalSettings, Settings},
    sandbox::{Cgroup, ID_COUNT, Ids, Root, Setup, Spec},
};

const SINGLE_UID: &str = "root and the learner are one user in each runner, so learners can change uploaded files, and \
    code that breaks out has the server's account (TIDEPOOL_LOCAL_ALLOW_SINGLE_UID=true)";

const NO_CGROUPS: &str = "runners lack a limit on memory or a fair share of CPU, so one can exhaust the machine \
    (TIDEPOOL_LOCAL_ALLOW_NO_CGROUPS=true)";

/// The ids and cgroups that sandboxes on this machine can use.
pub struct Host {
    pub setup: Setup,
    pub cgroups: Cgroups,
    findings: [Finding; 2],
}

impl Host {
    /// Fails unless a sandbox can be made, and a weaker kind only where the settings allow that.
    pub fn examine(settings: &LocalSettings, data: &DataDir) -> anyhow::Result<Self> {
        let host = Self::inspect(settings, data);
        let problems = host.findings.iter().filter(|finding| finding.severity == Severity::Problem);
        let problems: Vec<_> = problems.map(|finding| finding.detail.as_str()).collect();
        if !problems.is_empty() {
            bail!("this machine cannot run sandboxes yet:\n{}", problems.join("\n"));
        }
        host.try_sandbox().context("this machine cannot run sandboxes yet")?;
        Ok(host)
    }

    fn inspect(settings: &LocalSettings, data: &DataDir) -> Self {
        let lacking = |check, lack: anyhow::Error, allowed, weakness| match allowed {
            true => {
                Finding::new(Severity::Warning, check, format!("weaker protection: {weakness}. The cause: {lack:#}"))
            }
            false => Finding::new(Severity::Problem, check, format!("{lack:#}. Or accept that {weakness}")),
        };
        let (ids, about_ids) = match find_ids(settings) {
            Ok((uid, gid)) => {
                (Ids::Range { uid, gid }, Finding::new(Severity::Ok, "ids", format!("{ID_COUNT} from {uid} on")))
            }
            Err(lack) if rustix::process::geteuid().is_root() => {
                (Ids::Single, Finding::new(Severity::Problem, "ids", lack.to_string()))
            }
            Err(lack) => (Ids::Single, lacking("ids", lack, settings.allow_single_uid, SINGLE_UID)),
        };
        let (cgroups, lack) = Cgroups::find(settings.cgroup.as_deref(), data.server_id());
        let about_cgroups = match lack {
            None => Finding::new(Severity::Ok, "cgroups", cgroups.describe()),
            Some(lack) => lacking("cgroups", lack, settings.allow_no_cgroups, NO_CGROUPS),
        };
        let setup = Setup { ids, scratch: data.path().join("local/mount"), devices: Vec::new() };
        Self { setup, cgroups, findings: [about_ids, about_cgroups] }
    }

    pub fn weaknesses(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.severity == Severity::Warning)
    }

    /// Makes a sandbox that runs nothing, and ends it. It uses nothing of a running server's.
    fn try_sandbox(&self) -> anyhow::Result<()> {
        let scratch = &self.setup.scratch;
        let directory = fs::create_dir_all(scratch).and_then(|()| tempfile::tempdir_in(scratch));
        let directory = directory.with_context(|| format!("cannot write to {}", scratch.display()))?;
        let [mount, image] = ["mount", "image"].map(|name| directory.path().join(name));
        fs::create_dir(&image)?;
        let spec = Spec {
            root: Root::Directory(image),
            keep_writes: false,
            binds: Vec::new(),
            socket: directory.path().join("socket"),
            cgroup: Cgroup::Inherited,
            oom_counter: None,
            disk_bytes: 1 << 20,
            shared_memory_bytes: 0,
            process_limit: None,
            network: None,
            env: Vec::new(),
            working_dir: None,
            orphan_timeout: Some(std::time::Duration::from_secs(10)),
        };
        let launcher = Launcher::start(&Setup { scratch: mount, ..self.setup.clone() }, None);
        match launcher.and_then(|launcher| launcher.launch(&spec)?.map_err(anyhow::Error::new)) {
            Ok(started) => started.init.kill(),
            Err(error) => {
                let read = |name: &str| fs::read_to_string(format!("/proc/{name}")).ok();
                bail!("{error:#}. {}", advice(rustix::process::geteuid().is_root(), kernel(), read))
            }
        }
    }
}

/// How to make sandboxes possible, as far as the files tell that `read` finds in `/proc`.
fn advice(root: bool, kernel: (u32, u32), read: impl Fn(&str) -> Option<String>) -> String {
    let is = |name, value| read(&format!("sys/{name}")).is_some_and(|found| found.trim() == value);
    if kernel < (5, 12) {
        "Tidepool needs Linux 5.12 or later".into()
    } else if is("user/max_user_namespaces", "0") {
        "User namespaces are switched off. Run `sudo sysctl -w user.max_user_namespaces=65536`".into()
    } else if !root && is("kernel/unprivileged_userns_clone", "0") {
        "Only root may make user namespaces. Run `sudo sysctl -w kernel.unprivileged_userns_clone=1`".into()
    } else if !root && is("kernel/apparmor_restrict_unprivileged_userns", "1") {
        let program = std::env::current_exe().unwrap_or_else(|_| "/usr/local/bin/tidepool".into());
        format!(
            "AppArmor keeps user namespaces from this program. Run `echo 'abi <abi/4.0>, profile tidepool \"{}\" \
             flags=(unconfined) {{ userns, }}' | sudo tee /etc/apparmor.d/tidepool && sudo apparmor_parser -r \
             /etc/apparmor.d/tidepool`",
            program.display()
        )
    } else if is("vm/memfd_noexec", "2") {
        "Programs may not run from memory. Run `sudo sysctl -w vm.memfd_noexec=1`".into()
    } else if read("filesystems").is_some_and(|known| !known.split_whitespace().any(|name| name == "overlay")) {
        "Run `sudo modprobe overlay`".into()
    } else {
        "Run a container with --privileged, and a systemd unit without NoNewPrivileges=, RestrictNamespaces=, \
         SystemCallFilter= and the Protect options"
            .into()
    }
}

/// The major and minor version of Linux.
pub fn kernel() -> (u32, u32) {
    let name = rustix::system::uname();
    let release = name.release().to_string_lossy();
    let mut numbers = release.split(|letter: char| !letter.is_ascii_digit()).map(|number| number.parse().unwrap_or(0));
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}

/// The first user id and group id for sandboxes.
fn find_ids(settings: &LocalSettings) -> anyhow::Result<(u32, u32)> {
    let read = |path: &str| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
    let uid = rustix::process::geteuid().as_raw();
    if uid == 0 {
        let first = settings.first_id;
        let covers = |line: &str| match line.split_whitespace().flat_map(str::parse::<u64>).collect::<Vec<_>>()[..] {
            [start, _, count] => start <= first.into() && u64::from(first) + u64::from(ID_COUNT) <= start + count,
            _ => false,
        };
        if !["/proc/self/uid_map", "/proc/self/gid_map"].iter().all(|map| read(map).lines().any(covers)) {
            bail!(
                "this container has no ids from {first} on. Give it {ID_COUNT} ids more than it uses, and set \
                 TIDEPOOL_LOCAL_FIRST_ID to the first of them"
            );
        }
        return Ok((first, first));
    }

    let (passwd, number) = (read("/etc/passwd"), uid.to_string());
    let account = passwd.lines().find(|line| line.split(':').nth(2) == Some(&number));
    let name = account.and_then(|line| line.split(':').next()).map(String::from);
    let name = name.or_else(|| std::env::var("USER").ok()).unwrap_or_else(|| number.clone());
    let tables = ["/etc/subuid", "/etc/subgid"].map(read);
    let [Some(uid), Some(gid)] = tables.each_ref().map(|table| subordinate(table, [&name, &number])) else {
        let free = tables.iter().flat_map(|table| grants(table)).map(|(_, first, count)| first.saturating_add(count));
        let first = free.max().unwrap_or(100_000);
        let range = format!("{first}-{}", first.saturating_add(ID_COUNT - 1));
        bail!(
            "{name} has no {ID_COUNT} subordinate ids. Run `sudo usermod --add-subuids {range} --add-subgids {range} {name}`"
        );
    };
    if find_program("newuidmap").and(find_program("newgidmap")).is_none() {
        bail!("newuidmap and newgidmap are missing. Run `sudo apt install uidmap` or `sudo dnf install shadow-utils`");
    }
    Ok((uid, gid))
}

/// The owner, first id and count on each line of `/etc/subuid`.
fn grants(table: &str) -> impl Iterator<Item = (&str, u32, u32)> {
    table.lines().filter_map(|line| {
        let mut fields = line.trim().split(':');
        Some((fields.next()?, fields.next()?.parse().ok()?, fields.next()?.parse().ok()?))
    })
}

fn subordinate(table: &str, names: [&str; 2]) -> Option<u32> {
    grants(table).find(|(owner, _, count)| names.contains(owner) && *count >= ID_COUNT).map(|(_, first, _)| first)
}

pub fn diagnose(settings: &Settings, data: &DataDir) -> Vec<Finding> {
    let host = Host::inspect(&settings.local, data);
    let mut findings = host.findings.to_vec();
    // Without ids, trying the weaker kind still tells whether namespaces are the next obstacle.
    if host.setup.ids != Ids::Single || !rustix::process::geteuid().is_root() {
        findings.push(Finding::of("isolation", host.try_sandbox().map(|()| "namespaces, overlay and seccomp work")));
    }
    let memory = Memory::new(&settings.local, &host.cgroups);
    findings.push(Finding::of("memory", memory.map(|memory| format!("{} MB for all runners", memory.budget >> 20))));
    let image = HostPaths::new(&settings.local.host_paths, data);
    findings
        .push(Finding::of("image host", image.map(|image| format!("/usr and {} further paths", image.binds.len()))));
    findings.push(match (Networking::new(settings), Networking::helper()) {
        (Err(problem), _) => Finding::new(Severity::Problem, "network", problem.to_string()),
        (_, Err(lack)) => Finding::new(Severity::Warning, "network", lack),
        (_, Ok(helper)) => Finding::new(Severity::Ok, "network", helper.display().to_string()),
    });
    if !rustix::process::geteuid().is_root() && kernel() < (6, 6) {
        let detail = "before Linux 6.6, the runners of a server that is not root cannot remove directories that came \
                      with their image. Upgrade the kernel, or run as root";
        findings.push(Finding::new(Severity::Warning, "overlay", detail));
    }
    findings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn subordinate_ids_are_found_by_name_or_number_and_must_be_enough() {
        let table = "ada:100000:1000\r\nbob:165536:65536\r\n# note\nada:300000:65536\n1002:400000:70000\n";
        assert_eq!(subordinate(table, ["ada", "1000"]), Some(300_000));
        assert_eq!(subordinate(table, ["cy", "1002"]), Some(400_000));
        assert_eq!(subordinate(table, ["dee", "1003"]), None);
    }

    #[test]
    fn each_restriction_on_user_namespaces_has_its_own_advice() {
        for (name, value, words) in [
            ("user/max_user_namespaces", "0\n", "sysctl -w user.max_user_namespaces="),
            ("kernel/unprivileged_userns_clone", "0\n", "sysctl -w kernel.unprivileged_userns_clone=1"),
            ("kernel/apparmor_restrict_unprivileged_userns", "1\n", "apparmor_parser -r"),
        ] {
            let found = advice(false, (6, 8), |asked| (asked == format!("sys/{name}")).then(|| value.into()));
            assert!(found.contains(words), "{found}");
        }
        let no_overlay = advice(true, (6, 8), |asked| (asked == "filesystems").then(|| "nodev\ttmpfs\n".into()));
        assert!(no_overlay.contains("modprobe overlay"), "{no_overlay}");
        assert!(advice(true, (5, 10), |_| None).contains("5.12"));
    }
}
