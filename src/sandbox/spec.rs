//! What a launcher is told and what it answers. Both ends come from one build, and none of it is stored.

use std::{net::IpAddr, path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};

use super::error::Error;

/// The user and group ids in a sandbox that has more than one.
pub const ID_COUNT: u32 = 65_536;

/// What all sandboxes of one launcher have in common.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setup {
    pub ids: Ids,
    /// A directory for the launcher to mount on, out of everyone else's sight. It is made if missing.
    pub scratch: PathBuf,
    /// Devices to show besides the harmless ones, such as `/dev/nvidia0`. Missing ones are left out.
    pub devices: Vec<PathBuf>,
}

/// The ids of the host that stand behind those of a sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ids {
    /// [`ID_COUNT`] ids from these on. Unless the launcher is root, they are its subordinate ids.
    Range { uid: u32, gid: u32 },
    /// The launcher's own id, which is 1000 inside.
    Single,
}

/// One sandbox.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spec {
    pub root: Root,
    /// Attach the overlay's upper directory to `Reply::Ready`, so that what is written can become a layer.
    pub keep_writes: bool,
    pub binds: Vec<Bind>,
    /// Where the agent listens. The path may be longer than a socket's address.
    pub socket: PathBuf,
    pub cgroup: Cgroup,
    /// A file of the cgroup that counts kills for lack of memory.
    pub oom_counter: Option<PathBuf>,
    /// Bounds what may be written, which is kept in memory.
    pub disk_bytes: u64,
    /// Bounds System V shared memory, which outlives the program that made it.
    pub shared_memory_bytes: u64,
    /// Bounds the processes of each user.
    pub process_limit: Option<u32>,
    pub network: Option<Network>,
    pub env: Vec<(String, String)>,
    pub working_dir: Option<PathBuf>,
    pub orphan_timeout: Option<Duration>,
}

/// Where a sandbox's files come from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Root {
    /// The machine's own programs, and a generated `/etc`.
    Host,
    /// Like `Host`, beneath the files of this directory.
    HostWith(PathBuf),
    /// An unpacked image, whose files belong to the sandbox's ids.
    Directory(PathBuf),
}

/// A file or directory of the host that a sandbox may read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bind {
    pub source: PathBuf,
    pub target: PathBuf,
}

/// The cgroup that a sandbox starts in. Its limits are already set.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Cgroup {
    /// The launcher's own.
    Inherited,
    /// The launcher's own, which a scheduler such as Slurm has limited. Programs are shown this limit.
    Foreign {
        memory_bytes: u64,
    },
    /// A directory in each hierarchy.
    V1(Vec<PathBuf>),
    V2(PathBuf),
}

/// A sandbox's access to the network.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Network {
    /// The program `slirp4netns`.
    pub helper: PathBuf,
    /// Where the helper takes requests to expose ports.
    pub api_socket: Option<PathBuf>,
    pub ipv6: bool,
    /// The first range that holds a destination decides. One that is in none is allowed.
    pub ranges: Vec<Range>,
}

/// A block of addresses that the firewall allows or denies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Range {
    pub address: IpAddr,
    pub prefix: u8,
    pub allowed: bool,
}

/// Answers a [`Setup`], or comes on the channel that was sent with a [`Spec`].
#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// The sandbox's first process, with a pidfd attached. It may come before or after the others.
    Forked {
        pid: i32,
    },
    Ready,
    Failed(Error),
}

/// The input of `sandbox run`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub setup: Setup,
    pub spec: Spec,
}

impl Job {
    /// Encodes the job: four bytes of length, little-endian, and then the body.
    pub fn encode(&self) -> Result<Vec<u8>, postcard::Error> {
        let body = postcard::to_stdvec(self)?;
        Ok([&(body.len() as u32).to_le_bytes(), body.as_slice()].concat())
    }
}
