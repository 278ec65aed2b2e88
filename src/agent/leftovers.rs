//! Kernel objects that outlive the processes that made them, and so could pass between graded cases.

use std::io;

use super::{accounts::Account, files::empty_directory, process::read_proc, runner::Runner, sys};

/// Removes the learner's System V objects, and the POSIX message queues that no snapshot covers.
pub fn remove_ipc_objects(runner: &Runner) -> io::Result<()> {
    for kind in ["shm", "sem", "msg"] {
        remove_system_v_objects(kind, &runner.learner)?;
    }
    runner.message_queues.as_ref().map_or(Ok(()), empty_directory)
}

/// Acts as the objects' creator, who may remove them even after giving them away.
fn remove_system_v_objects(kind: &str, creator: &Account) -> io::Result<()> {
    let table = read_proc(&format!("/proc/sysvipc/{kind}")).unwrap_or_default();
    let mut rows = table.lines().map(str::split_ascii_whitespace);
    let Some(column) = rows.next().and_then(|mut titles| titles.position(|title| title == "cuid")) else {
        return Ok(());
    };
    let ids: Vec<i32> = rows
        .filter(|row| row.clone().nth(column).and_then(|uid| uid.parse().ok()) == Some(creator.uid.as_raw()))
        .filter_map(|mut row| row.nth(1)?.parse().ok())
        .collect();
    if ids.is_empty() {
        return Ok(());
    }
    creator.acting(|| ids.iter().try_for_each(|&id| sys::remove_ipc(kind, id)))?
}

/// Finds a TCP port that a socket with no owner still occupies, as one in `TIME_WAIT` does.
pub fn lingering_port() -> Option<u16> {
    // Listing sockets walks a table of the whole machine, so the cheap counters are read first.
    let counts_sockets = |path| read_proc(path).is_some_and(|counters| has_tcp_sockets(&counters));
    if !["/proc/net/sockstat", "/proc/net/sockstat6"].into_iter().any(counts_sockets) {
        return None;
    }
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().filter_map(read_proc);
    tables.into_iter().find_map(|table| table.lines().find_map(ownerless_port))
}

/// Reads a line such as `TCP: inuse 0 orphan 3 tw 1`. `orphan` counts the whole machine's.
fn has_tcp_sockets(counters: &str) -> bool {
    let line = counters.lines().find(|line| line.starts_with("TCP")).unwrap_or_default();
    let words: Vec<_> = line.split_ascii_whitespace().collect();
    words.windows(2).any(|pair| matches!(pair[0], "inuse" | "tw") && pair[1] != "0")
}

/// The local port in a row of `/proc/net/tcp`, if the socket has no inode.
fn ownerless_port(row: &str) -> Option<u16> {
    let columns: Vec<_> = row.split_ascii_whitespace().collect();
    let (address, inode) = (columns.get(1)?, columns.get(9)?);
    let port = u16::from_str_radix(address.rsplit_once(':')?.1, 16).ok()?;
    (*inode == "0").then_some(port)
}
