//! What a launcher prepares once, so that each sandbox costs few system calls.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use rustix::{
    fs::Mode,
    mount::{MountFlags, MountPropagationFlags, mount, mount_bind, mount_change},
    process::{self, Resource, Rlimit},
    thread::UnshareFlags,
};

use super::{Context, Result, Setup, host_image::HostImage, seccomp, sys, users::Owners};

const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];

const DEVICE_LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];

/// Soft and hard limits, so that programs behave the same however the server was started.
const LIMITS: [(Resource, u64, u64); 4] = [
    // The kernel takes 1 to mean that not even the host's crash handler is to be run.
    (Resource::Core, 1, 1),
    (Resource::Nofile, 4096, 16_384),
    (Resource::Stack, 8 << 20, u64::MAX),
    (Resource::Rtprio, 0, 0),
];

/// What all sandboxes of one launcher use.
pub struct Shared {
    pub owners: Owners,
    pub host_image: HostImage,
    pub filter: Vec<libc::sock_filter>,
    /// Becomes each sandbox's `/dev`.
    pub dev: PathBuf,
    /// An empty directory, on which each sandbox mounts its own storage.
    pub stage: PathBuf,
}

impl Shared {
    pub fn prepare(setup: &Setup) -> Result<Self> {
        sys::reset_signals();
        let scratch = &setup.scratch;
        fs::create_dir_all(scratch).cannot(format_args!("make {}", scratch.display()))?;
        process::umask(Mode::from_raw_mode(0o022));
        // If the whole machine runs out of memory, sandboxes go before the server. Executions go first.
        // The kernel refuses only a process that was given a higher score and must keep it.
        let _ = fs::write("/proc/self/oom_score_adj", "200");
        let owners = Owners::assume(setup.ids)?;
        for (resource, soft, hard) in LIMITS {
            lower_limit(resource, soft, hard)?;
        }

        sys::unshare(UnshareFlags::NEWNS).cannot("make a mount namespace")?;
        mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)
            .cannot("keep mounts from the host")?;
        mount("tmpfs", scratch, "tmpfs", MountFlags::NOSUID, c"mode=755").cannot("mount a tmpfs")?;
        let [dev, stage, host] = ["dev", "stage", "host"].map(|name| scratch.join(name));
        for directory in [&dev, &stage, &host, &dev.join("pts"), &dev.join("shm")] {
            fs::create_dir(directory).cannot("fill a tmpfs")?;
        }
        for (name, target) in DEVICE_LINKS {
            symlink(target, dev.join(name)).cannot("fill /dev")?;
        }
        let extra = setup.devices.iter().map(PathBuf::as_path).filter(|device| device.exists());
        for device in DEVICES.iter().map(Path::new).chain(extra) {
            show_device(device, &dev).cannot(format_args!("show the device {}", device.display()))?;
        }
        Ok(Self { owners, host_image: HostImage::at(host), filter: seccomp::program(), dev, stage })
    }
}

fn show_device(device: &Path, dev: &Path) -> std::io::Result<()> {
    let target = dev.join(device.strip_prefix("/dev").map_err(|_| std::io::Error::other("it is not under /dev"))?);
    fs::create_dir_all(target.parent().unwrap_or(dev))?;
    fs::File::create_new(&target)?;
    Ok(mount_bind(device, &target)?)
}

/// Sets a limit, as far as the present hard limit allows.
pub fn lower_limit(resource: Resource, soft: u64, hard: u64) -> Result<()> {
    let hard = hard.min(process::getrlimit(resource).maximum.unwrap_or(u64::MAX));
    process::setrlimit(resource, Rlimit { current: Some(soft.min(hard)), maximum: Some(hard) })
        .cannot("set a resource limit")
}
