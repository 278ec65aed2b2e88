//! The first steps of a process that the launcher has forked.

use std::{
    fs::{self, File},
    path::Path,
};

use rustix::{process, stdio};

use super::{Cgroup, Context, Result, sys};

/// Leaves the launcher's session and streams, and joins a cgroup of version 1.
pub fn leave_launcher(cgroup: &Cgroup) -> Result<()> {
    sys::auto_reap_children(false);
    process::setsid().cannot("start a session")?;
    let null = File::options().read(true).write(true).open("/dev/null").cannot("open /dev/null")?;
    let replaced = stdio::dup2_stdin(&null).and(stdio::dup2_stdout(&null)).and(stdio::dup2_stderr(&null));
    replaced.cannot("replace the standard streams")?;
    if let Cgroup::V1(directories) = cgroup {
        for directory in directories {
            // A thread that moves itself takes no machine-wide lock, unlike a write to cgroup.procs.
            fs::write(directory.join("tasks"), "0").cannot(format_args!("join {}", directory.display()))?;
        }
    }
    Ok(())
}

/// Enters the directory of `socket` and returns its name, since an address holds only 107 bytes.
pub fn enter_socket_directory(socket: &Path) -> std::io::Result<&Path> {
    let (directory, name) = socket.parent().zip(socket.file_name()).ok_or(std::io::ErrorKind::InvalidFilename)?;
    process::chdir(directory)?;
    Ok(Path::new(name))
}
