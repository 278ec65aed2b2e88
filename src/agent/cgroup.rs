//! The runner's memory cgroup: finding it, and changing its limit for a graded step.

use std::{
    cell::{Cell, OnceCell},
    fs::{self, File},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    rc::Rc,
};

use super::options::MemoryFiles;

/// The directory of this process's cgroup for a controller of version 1, or for `""` in version 2.
///
/// A container sees its own cgroup at the root of the mount, unless it shares the host's view.
pub fn own_cgroup(controller: &str) -> Option<PathBuf> {
    let cgroups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let path = cgroups.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        controllers.split(',').any(|name| name == controller).then_some(path)
    })?;
    let mount = Path::new("/sys/fs/cgroup").join(controller);
    [mount.join(path.trim_start_matches('/')), mount].into_iter().find(|directory| directory.is_dir())
}

/// The file that counts the out-of-memory kills in this process's cgroup.
pub fn find_oom_counter() -> Option<PathBuf> {
    let file = match own_cgroup("memory") {
        Some(directory) => directory.join("memory.oom_control"),
        None => own_cgroup("")?.join("memory.events"),
    };
    file.exists().then_some(file)
}

/// The limit of the runner's cgroup. While steps run, it is the sum of their reservations.
pub struct MemoryLimit {
    files: MemoryFiles,
    /// The limit that the runner was made with.
    original: OnceCell<Option<u64>>,
    reserved: Cell<u64>,
}

/// One step's part of the limit. Dropping the last one brings the original limit back.
pub struct Reservation {
    limit: Rc<MemoryLimit>,
    bytes: u64,
    times_reached_before: Option<u64>,
}

impl MemoryLimit {
    pub fn new(files: MemoryFiles) -> Rc<Self> {
        Rc::new(Self { files, original: OnceCell::new(), reserved: Cell::new(0) })
    }

    /// Returns `None` where the agent cannot change the limit.
    pub fn reserve(self: &Rc<Self>, bytes: u64) -> Option<Reservation> {
        (*self.original.get_or_init(|| read_number(self.files.limits.first()?)))?;
        self.reserved.set(self.reserved.get().checked_add(bytes)?);
        self.apply();
        Some(Reservation { limit: self.clone(), bytes, times_reached_before: self.times_reached() })
    }

    fn times_reached(&self) -> Option<u64> {
        self.files.counters.iter().filter_map(read_number).reduce(u64::wrapping_add)
    }

    /// A limit that the kernel refuses is no error, since sampling enforces the step's limit too.
    fn apply(&self) {
        let Some(&Some(original)) = self.original.get() else { return };
        let bytes = if self.reserved.get() == 0 { original } else { self.reserved.get() };
        let text = bytes.to_string();
        let write = |file: &File| file.write_at(text.as_bytes(), 0).is_ok();
        // Version 1 refuses a limit above the one that includes swap, so that one must be raised first.
        let refused: Vec<_> = self.files.limits.iter().filter(|file| !write(file)).collect();
        for file in refused {
            write(file);
        }
    }
}

impl Reservation {
    /// Whether the runner is known to have stayed below its limit since this was made. An out-of-memory
    /// kill then came from a limit above the runner's.
    pub fn was_never_reached(&self) -> bool {
        self.times_reached_before.is_some() && self.limit.times_reached() == self.times_reached_before
    }
}

/// Reads a file that holds one number, or the count `oom` of `memory.events`.
fn read_number(file: &File) -> Option<u64> {
    let mut text = [0; 256];
    let length = file.read_at(&mut text, 0).ok()?;
    let mut lines = str::from_utf8(&text[..length]).ok()?.lines();
    lines.find_map(|line| line.strip_prefix("oom ").unwrap_or(line).parse().ok())
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.limit.reserved.set(self.limit.reserved.get() - self.bytes);
        self.limit.apply();
    }
}
