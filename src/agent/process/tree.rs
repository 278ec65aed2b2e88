//! Finding a process's descendants in /proc.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::Read,
    iter,
    path::Path,
    sync::LazyLock,
    time::Duration,
};

use super::orphans;
use crate::agent::sys::{self, Pid};

/// Bounds the chase of a process that keeps forking and exiting. The next sweep goes on with it.
const MAX_ROUNDS: usize = 32;

/// Reads a file in /proc, which may vanish and may hold a name that is not UTF-8.
pub fn read_proc(path: &str) -> Option<String> {
    let mut bytes = Vec::with_capacity(1024);
    // `take` spares the calls that ask for a size, which these files do not have.
    File::open(path).ok()?.take(u64::MAX).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// What is needed of `/proc/PID/stat`. Times are in clock ticks.
#[derive(Default)]
pub struct Stat {
    pub parent: Pid,
    pub own_ticks: u64,
    pub reaped_ticks: u64,
    pub own_faults: u64,
    pub reaped_faults: u64,
    /// Whether it is a zombie, or about to be one.
    pub exiting: bool,
    /// Whether it runs, or waits for a core.
    pub runnable: bool,
    pub threads: usize,
    pub start_time: u64,
}

impl Stat {
    pub fn of(pid: Pid) -> Option<Self> {
        Self::parse(&read_proc(&format!("/proc/{pid}/stat"))?)
    }

    fn parse(text: &str) -> Option<Self> {
        // The program chooses its name, which stands in parentheses and may hold anything.
        let fields: Vec<_> = text.rsplit_once(')')?.1.split_ascii_whitespace().collect();
        // By its number in proc(5).
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        Some(Self {
            parent: field(4)? as Pid,
            own_ticks: field(14)? + field(15)?,
            reaped_ticks: field(16)? + field(17)?,
            own_faults: field(10)?,
            reaped_faults: field(11)?,
            // gVisor sets no flags.
            exiting: (field(9)? & libc::PF_EXITING as u64 != 0 || fields.first() == Some(&"Z")) && field(20)? <= 1,
            runnable: fields.first() == Some(&"R"),
            threads: field(20)? as usize,
            start_time: field(22)?,
        })
    }
}

fn numbers_in(directory: &str) -> impl Iterator<Item = Pid> + use<> {
    fs::read_dir(directory).into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

/// A way to find a process's children.
enum ProcessTable {
    /// The kernel lists each thread's children.
    Listed,
    /// The kernel lists none, so every process was asked for its parent.
    Scanned(BTreeMap<Pid, Vec<Pid>>),
}

impl ProcessTable {
    fn take() -> Self {
        static LISTED: LazyLock<bool> = LazyLock::new(|| Path::new("/proc/thread-self/children").exists());
        if *LISTED && orphans::agent_without_subreapers().is_none() { Self::Listed } else { Self::scan() }
    }

    fn scan() -> Self {
        let mut children = BTreeMap::<_, Vec<_>>::new();
        for (pid, stat) in numbers_in("/proc").filter_map(|pid| Some((pid, Stat::of(pid)?))) {
            children.entry(adopter(pid, &stat).unwrap_or(stat.parent)).or_default().push(pid);
        }
        Self::Scanned(children)
    }

    fn children(&self, pid: Pid) -> Vec<Pid> {
        match self {
            Self::Scanned(children) => children.get(&pid).cloned().unwrap_or_default(),
            Self::Listed => numbers_in(&format!("/proc/{pid}/task"))
                .filter_map(|thread| read_proc(&format!("/proc/{pid}/task/{thread}/children")))
                .flat_map(|list| list.split_ascii_whitespace().flat_map(str::parse).collect::<Vec<_>>())
                .collect(),
        }
    }
}

/// Where the kernel has no subreapers, finds the process that would have adopted this orphan.
fn adopter(pid: Pid, stat: &Stat) -> Option<Pid> {
    let agent = orphans::agent_without_subreapers().filter(|_| stat.parent == 1 && !stat.exiting)?;
    let supervisor = orphans::supervisor_in(&read_proc(&format!("/proc/{pid}/status"))?)?;
    Some(if Stat::of(supervisor).is_some() { supervisor } else { agent })
}

/// Yields each descendant that is not in `seen` or below one that is, parents first. A process's children are
/// read once the caller has dealt with it.
fn walk(root: Pid, seen: &mut BTreeSet<Pid>) -> impl Iterator<Item = Pid> {
    let (table, mut waiting, mut last) = (ProcessTable::take(), Vec::new(), Some(root));
    iter::from_fn(move || {
        waiting.extend(table.children(last?));
        last = iter::from_fn(|| waiting.pop()).find(|pid| seen.insert(*pid));
        last
    })
}

/// Lists the descendants, parents first.
pub fn descendants(root: Pid) -> Vec<Pid> {
    walk(root, &mut BTreeSet::new()).collect()
}

/// Reads the descendants, parents first, and stops once more than `max_runnable` of them want a core.
pub fn stats(root: Pid, max_runnable: usize) -> Vec<(Pid, Stat)> {
    let (mut found, mut runnable) = (Vec::new(), 0);
    for (pid, stat) in walk(root, &mut BTreeSet::new()).filter_map(|pid| Some((pid, Stat::of(pid)?))) {
        runnable += usize::from(stat.runnable);
        found.push((pid, stat));
        if runnable > max_runnable {
            break;
        }
    }
    found
}

/// How many descendants have not begun to exit.
pub fn count_running(root: Pid) -> u32 {
    descendants(root).into_iter().filter_map(Stat::of).filter(|stat| !stat.exiting).count() as u32
}

/// How the scheduler sees a thread.
pub struct Schedule {
    pub is_runnable: bool,
    /// Its time in the queue for a core. Zero where the kernel does not tell.
    pub waited: Duration,
}

/// Reads the schedule of each thread of a process.
pub fn schedules(pid: Pid, stat: &Stat) -> Vec<Schedule> {
    let waited = |thread: Pid| {
        let figures = read_proc(&format!("/proc/{pid}/task/{thread}/schedstat"))?;
        figures.split(' ').nth(1)?.parse().ok().map(Duration::from_nanos)
    };
    let schedule =
        |thread, stat: &Stat| Schedule { is_runnable: stat.runnable, waited: waited(thread).unwrap_or_default() };
    if stat.threads == 1 {
        return vec![schedule(pid, stat)];
    }
    let of_thread =
        |thread| Some(schedule(thread, &Stat::parse(&read_proc(&format!("/proc/{pid}/task/{thread}/stat"))?)?));
    numbers_in(&format!("/proc/{pid}/task")).filter_map(of_thread).collect()
}

/// How many threads the descendants have.
pub fn count_tasks(root: Pid) -> usize {
    descendants(root).into_iter().filter_map(Stat::of).map(|stat| stat.threads).sum()
}

/// Kills all below `root`, which must be a subreaper, except `spared` and their trees. Returns whether
/// it found any.
///
/// A killed process cannot fork, so its list of children is final, unless it has already passed
/// them to `root`, where the next round finds them.
pub fn kill_descendants(root: Pid, spared: &[Pid]) -> bool {
    let mut seen: BTreeSet<_> = spared.iter().copied().collect();
    let mut groups = BTreeSet::from([sys::group_of(root), sys::group_of(0)]);
    for _ in 0..MAX_ROUNDS {
        let before = seen.len();
        for pid in walk(root, &mut seen) {
            // The kernel kills a group in one step, which is what stops a bomb from starving us.
            let group = sys::group_of(pid);
            if groups.insert(group) {
                sys::kill_group(group, libc::SIGKILL);
            }
            sys::kill(pid, libc::SIGKILL);
        }
        if seen.len() == before {
            break;
        }
    }
    seen.len() > spared.len()
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    crate::fuzz::target!(fuzzed_names_change_no_figure);
    fn fuzzed_names_change_no_figure() -> crate::fuzz::Target {
        crate::fuzz::text(2000, &["a) R 1 1 \n("], |name| {
            let stat = Stat::parse(&format!("7 ({name}) S 42 7 7 0 -1 0 0 0 0 0 3 4 5 6 20 0 2 0 99 0 0")).unwrap();
            assert_eq!((stat.parent, stat.own_ticks, stat.start_time), (42, 7, 99));
            true
        })
    }

    #[test]
    fn a_programs_name_cannot_forge_its_figures() {
        let stat = Stat::parse("7 (a) R 1 1 \n) S 42 7 7 0 -1 0 0 0 0 0 3 4 5 6 20 0 2 0 99 0 0").unwrap();
        assert_eq!((stat.parent, stat.own_ticks, stat.reaped_ticks, stat.threads, stat.start_time), (42, 7, 11, 2, 99));
    }

    #[test]
    fn a_child_is_found_where_the_kernel_lists_none() {
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let found = ProcessTable::scan().children(std::process::id() as Pid);
        child.wait().unwrap();
        assert!(found.contains(&(child.id() as Pid)), "{found:?}");
    }
}
