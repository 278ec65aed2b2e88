//! The process of another system's server.

use std::{
    env,
    fs::{self, File},
    net::TcpListener,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use reqwest::Method;
use rustix::process::{Pid, Signal, kill_process};

use crate::support::{Api, Reply, eventually};

/// The binary that `variable` names, or `None` if it is not set.
pub fn binary_in(variable: &str) -> Option<PathBuf> {
    let path = env::var_os(variable).filter(|path| !path.is_empty())?;
    Some(fs::canonicalize(&path).unwrap_or_else(|error| panic!("{variable} names {}: {error}", path.display())))
}

/// A port on loopback, for a server that cannot pick one itself.
pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").and_then(|listener| listener.local_addr()).expect("a free port").port()
}

/// A running server. Dropping it sends SIGTERM and waits. When a test fails, the end of its log is shown.
pub struct Peer {
    child: Child,
    log: PathBuf,
}

impl Peer {
    /// Starts `binary` in `directory`, and returns once `api` answers at `probe`.
    ///
    /// It inherits no variable but `PATH`, since one such as `SENTRY_DSN` would make it report to a hosted service.
    pub async fn start(binary: &Path, arguments: &[&str], directory: &Path, api: &Api, probe: &str) -> Self {
        let log = directory.join("peer.log");
        let file = File::options().create(true).append(true).open(&log).expect("a log file");
        let mut command = Command::new("setpriv");
        command.args(["--pdeathsig", "TERM"]).arg(binary).args(arguments).current_dir(directory);
        command.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path))).env("TMPDIR", directory);
        command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file);
        let mut peer = Self { child: command.spawn().expect("setpriv starts"), log };
        eventually("the peer answers", async || {
            assert!(matches!(peer.child.try_wait(), Ok(None)), "{} exited at its start", binary.display());
            Reply::try_of(api.request_root(Method::GET, probe)).await
        })
        .await;
        peer
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            _ = kill_process(Pid::from_child(&self.child), Signal::TERM);
            _ = self.child.wait();
        }
        if std::thread::panicking() {
            let log = fs::read_to_string(&self.log).unwrap_or_default();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("---- the end of the peer's log ----\n{}", lines[lines.len().saturating_sub(40)..].join("\n"));
        }
    }
}
