//! User namespaces, and the privileges that are left in a sandbox's.

use std::{
    fs::File,
    io::{self, Write},
    os::fd::{AsFd, BorrowedFd},
    process::{Command, Stdio},
};

use rustix::{
    fs::{Gid, Mode, OFlags, Uid, openat},
    io::Errno,
    process::{self, DumpableBehavior},
    thread::{self, CapabilitySet, CapabilitySets, LinkNameSpaceType},
};

use super::{Context, ID_COUNT, Ids, Result, sys};

/// The learner's uid and gid in the image `host`, and the only id where there is one.
pub const LEARNER: u32 = 1000;

/// What a privileged execution keeps: power over the runner's own files and processes.
const PRIVILEGED: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID);

/// What the agent keeps. The extra ones protect it: the kernel lets no process inspect one that has a
/// capability which it lacks itself.
const AGENT: CapabilitySet = PRIVILEGED.union(CapabilitySet::SETPCAP).union(CapabilitySet::SYS_PTRACE);

/// A sandbox's ids as the launcher's user namespace numbers them.
#[derive(Clone, Copy)]
pub struct Owners {
    uid: u32,
    gid: u32,
    pub single: bool,
    /// The launcher is in the machine's first user namespace.
    pub real_root: bool,
}

impl Owners {
    /// Gives the launcher the power to mount, and to act as any id of its sandboxes.
    pub fn assume(ids: Ids) -> Result<Self> {
        let (own_uid, own_gid) = (process::geteuid().as_raw(), process::getegid().as_raw());
        match ids {
            Ids::Range { uid: 0, .. } | Ids::Range { gid: 0, .. } => return Err(NEVER_ROOT.into()),
            Ids::Single if own_uid == 0 => return Err(NEVER_ROOT.into()),
            Ids::Range { uid, gid } if own_uid == 0 => {
                let map = std::fs::read_to_string("/proc/self/uid_map").cannot("read /proc/self/uid_map")?;
                let real_root = map.split_whitespace().eq(["0", "0", "4294967295"]);
                return Ok(Self { uid, gid, single: false, real_root });
            }
            _ => {}
        }
        let proc = File::open("/proc").cannot("open /proc")?;
        let namespace = Namespace::new(proc.as_fd()).cannot("make a user namespace")?;
        if let Ids::Range { uid, gid } = ids {
            namespace.map_with("newuidmap", own_uid, uid)?;
            namespace.map_with("newgidmap", own_gid, gid)?;
        } else {
            namespace.write("setgroups", "deny")?;
            namespace.write("uid_map", &format!("0 {own_uid} 1"))?;
            namespace.write("gid_map", &format!("0 {own_gid} 1"))?;
        }
        namespace.enter()?;
        let single = ids == Ids::Single;
        let first = u32::from(!single);
        Ok(Self { uid: first, gid: first, single, real_root: false })
    }

    /// The owner of a file that is to belong to `id` in the sandbox.
    pub fn of(self, id: u32) -> (Option<u32>, Option<u32>) {
        let offset = if self.single { 0 } else { id };
        (Some(self.uid + offset), Some(self.gid + offset))
    }

    /// Makes a sandbox's user namespace. `proc` shows the caller's PID namespace.
    pub fn namespace(self, proc: BorrowedFd<'_>) -> Result<Namespace<'_>> {
        // The kernel counts a namespace's inotify instances and pending signals against its maker
        // too, and the machine's root must never run out of those.
        let act_as = |uid| {
            if !self.real_root {
                return Ok(());
            }
            thread::set_thread_res_uid(None, Uid::from_raw(uid), None)?;
            let held = thread::capabilities(None)?;
            thread::set_capabilities(None, CapabilitySets { effective: held.permitted, ..held })
        };
        act_as(self.uid).cannot(format_args!("act as uid {}", self.uid))?;
        let namespace = Namespace::new(proc).cannot("make a user namespace")?;
        act_as(0).cannot("act as root again")?;
        let (first, count) = if self.single { (LEARNER, 1) } else { (0, ID_COUNT) };
        namespace.write("uid_map", &format!("{first} {} {count}", self.uid))?;
        namespace.write("gid_map", &format!("{first} {} {count}", self.gid))?;
        Ok(namespace)
    }

    /// Becomes root of the sandbox's namespace, with only the capabilities that the agent needs.
    pub fn drop_privileges(self) -> rustix::io::Result<()> {
        if !self.single {
            thread::set_thread_groups(&[])?;
            thread::set_thread_res_gid(Gid::ROOT, Gid::ROOT, Gid::ROOT)?;
            thread::set_thread_res_uid(Uid::ROOT, Uid::ROOT, Uid::ROOT)?;
        }
        let kept = if self.single { CapabilitySet::empty() } else { PRIVILEGED };
        for capability in (0..64).map(|bit| CapabilitySet::from_bits_retain(1 << bit)) {
            if !kept.contains(capability) {
                match thread::remove_capability_from_bounding_set(capability) {
                    Err(Errno::INVAL) => break, // past the last one that this kernel knows
                    other => other?,
                }
            }
        }
        let sets = CapabilitySets { effective: AGENT, permitted: AGENT, inheritable: CapabilitySet::empty() };
        thread::set_capabilities(None, sets)?;
        thread::set_no_new_privs(true)?;
        // Otherwise the agent's own files in /proc would belong to the machine's root.
        process::set_dumpable_behavior(DumpableBehavior::Dumpable)
    }
}

const NEVER_ROOT: &str = "a sandbox's ids must not include the machine's root";

/// A new user namespace. A child waits in it, because only a process outside can write its maps.
pub struct Namespace<'a> {
    holder: sys::Holder,
    proc: BorrowedFd<'a>,
}

impl<'a> Namespace<'a> {
    fn new(proc: BorrowedFd<'a>) -> io::Result<Self> {
        Ok(Self { holder: sys::Holder::start()?, proc })
    }

    fn open(&self, name: &str, access: OFlags) -> io::Result<File> {
        let path = format!("{}/{name}", self.holder.pid().as_raw_nonzero());
        Ok(openat(self.proc, path, access | OFlags::CLOEXEC, Mode::empty())?.into())
    }

    fn write(&self, name: &str, text: &str) -> Result<()> {
        let written = self.open(name, OFlags::WRONLY).and_then(|mut file| file.write_all(text.as_bytes()));
        written.cannot(format_args!("write \"{text}\" to a user namespace's {name}"))
    }

    /// Maps 0 to the caller's own id, and the ids from 1 on to its subordinate ones.
    fn map_with(&self, program: &str, own: u32, first: u32) -> Result<()> {
        let numbers = [self.holder.pid().as_raw_nonzero().get() as u32, 0, own, 1, 1, first, ID_COUNT];
        let output = Command::new(program).args(numbers.map(|number| number.to_string())).stdin(Stdio::null()).output();
        let output = output.cannot(format_args!("run {program}"))?;
        if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stderr).trim().into()) }
    }

    pub fn enter(self) -> Result<()> {
        let namespace = self.open("ns/user", OFlags::RDONLY).cannot("open a user namespace")?;
        drop(self);
        thread::move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::User))
            .cannot("enter a user namespace")
    }
}
