//! Shared SSH connections. sshd allows few sessions on each, and every link takes one.

use std::{path::PathBuf, time::Duration};

use tokio::{process::Command, sync::Mutex, time::Instant};

use super::{
    BackendError, Result, fault,
    shell::{SessionSlot, Shell},
};

/// These come first on the command line, so no configuration file can weaken them.
const OPTIONS: [&str; 11] = [
    "StrictHostKeyChecking=yes",
    "NoHostAuthenticationForLocalhost=no",
    "BatchMode=yes",
    "ForwardAgent=no",
    "ForwardX11=no",
    "ClearAllForwardings=yes",
    "RemoteCommand=none",
    "ControlPersist=no",
    "ConnectTimeout=15",
    "ServerAliveInterval=10",
    "ServerAliveCountMax=3",
];

/// The pause after a failed login doubles between these, since login nodes ban those who keep failing.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(16);

/// The SSH connections to one login node.
pub struct Ssh {
    host: String,
    config: Option<PathBuf>,
    /// Holds the control sockets. It is ssh's working directory, since a socket's address is short.
    sockets: PathBuf,
    sessions: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    connections: Vec<Connection>,
    /// How the last login failed, if it did.
    failure: Option<Failure>,
}

struct Failure {
    error: BackendError,
    at: Instant,
    pause: Duration,
}

struct Connection {
    /// The control master. It waits for the end of its input, so that it also ends when the server is killed.
    master: Shell,
    socket: String,
    slot: SessionSlot,
}

impl Connection {
    fn sessions(&self) -> usize {
        self.slot.sessions()
    }
}

impl Ssh {
    pub fn new(host: String, config: Option<PathBuf>, sockets: PathBuf, sessions: usize) -> Self {
        Self { host, config, sockets, sessions, state: Mutex::default() }
    }

    /// Removes the sockets of a server that was killed.
    pub fn clear(&self) {
        let _ = std::fs::remove_dir_all(&self.sockets);
    }

    /// The remote command is always the same, so the account's own shell never sees a value of ours.
    fn command(&self, socket: &str, master: bool) -> Command {
        let mut command = Command::new("ssh");
        command.args(OPTIONS.iter().flat_map(|option| ["-o", option]));
        command.args(["-T", "-S", socket, "-o", if master { "ControlMaster=yes" } else { "ControlMaster=no" }]);
        if let Some(config) = &self.config {
            command.arg("-F").arg(config);
        }
        command.args(["--", &self.host, "/bin/sh"]).current_dir(&self.sockets);
        command
    }

    /// A command that gives a shell on a connection with room. Connections are made one at a time,
    /// since sshd drops logins that come in a crowd.
    pub async fn session(&self) -> Result<(Command, SessionSlot)> {
        let State { connections, failure } = &mut *self.state.lock().await;
        let mut spare = 0;
        connections.retain_mut(|connection| {
            spare += usize::from(connection.sessions() == 0);
            let keep = connection.master.is_running() && (connection.sessions() > 0 || spare == 1);
            if !keep {
                let _ = std::fs::remove_file(self.sockets.join(&connection.socket));
            }
            keep
        });
        let index = match connections.iter().position(|connection| connection.sessions() < self.sessions) {
            Some(index) => index,
            None => {
                connections.push(self.log_in(failure).await?);
                connections.len() - 1
            }
        };
        let connection = &connections[index];
        Ok((self.command(&connection.socket, false), connection.slot.clone()))
    }

    async fn log_in(&self, failure: &mut Option<Failure>) -> Result<Connection> {
        if let Some(recent) = failure.as_ref().filter(|failure| failure.at.elapsed() < failure.pause) {
            return Err(recent.error.clone());
        }
        std::fs::create_dir_all(&self.sockets).map_err(fault)?;
        let socket = format!("./{:016x}", fastrand::u64(..));
        let master = Shell::start(self.command(&socket, true), SessionSlot::default(), "read -r _").await;
        let pause = failure.as_ref().map_or(FIRST_PAUSE, |failure| (failure.pause * 2).min(MAX_PAUSE));
        *failure = master.as_ref().err().map(|error| Failure { error: error.clone(), at: Instant::now(), pause });
        Ok(Connection { master: master?, socket, slot: SessionSlot::default() })
    }
}
