//! The server's end of the launcher process. The calls block.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::{
        fd::{AsFd, OwnedFd},
        unix::process::CommandExt,
    },
    process::{Child, Command, Stdio},
    time::Duration,
};

use anyhow::{Context, anyhow, bail};
use rustix::{
    fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create},
    net::sockopt::{Timeout, set_socket_timeout},
};

use super::process::{Init, SANDBOX_TIMEOUT, readable_within};
use crate::{
    backend::bootstrap::AGENT,
    sandbox::{self, Reply, Setup, Spec, channel},
};

/// A sandbox whose agent listens.
pub struct Started {
    pub init: Init,
    /// With `Spec::keep_writes`, the upper directory of its overlay.
    pub writes: Option<OwnedFd>,
}

/// The process that forks this server's sandboxes.
pub struct Launcher {
    process: Child,
    requests: OwnedFd,
}

fn pair() -> io::Result<(OwnedFd, OwnedFd)> {
    let (ours, theirs) = channel::pair()?;
    set_socket_timeout(&ours, Timeout::Recv, Some(SANDBOX_TIMEOUT))?;
    set_socket_timeout(&ours, Timeout::Send, Some(SANDBOX_TIMEOUT))?;
    Ok((ours, theirs))
}

/// The agent as a file in memory. All sandboxes share its pages, and none can ever change it.
fn agent_file() -> io::Result<File> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let file =
        memfd_create("tidepool-agent", flags | MemfdFlags::EXEC).or_else(|_| memfd_create("tidepool-agent", flags));
    let mut file = File::from(file?);
    file.write_all(AGENT)?;
    fcntl_add_seals(&file, SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK | SealFlags::SEAL)?;
    Ok(file)
}

impl Launcher {
    /// Starts the launcher. `wrapper` is a program that ends by executing the arguments that are added to it.
    pub fn start(setup: &Setup, wrapper: Option<Command>) -> anyhow::Result<Self> {
        let agent = agent_file().context("cannot put the agent into memory")?;
        // As standard output the file is open in this child alone, and stays so through the wrapper.
        let program = "/proc/self/fd/1";
        let mut command = match wrapper {
            Some(mut wrapper) => {
                wrapper.arg(program);
                wrapper
            }
            None => {
                let mut command = Command::new(program);
                command.arg0("tidepool-agent").env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
                command
            }
        };
        let (requests, theirs) = pair()?;
        // In a group of its own, it does not get the Ctrl-C that is meant for the server.
        command.args(["sandbox", "launcher"]).current_dir("/").process_group(0);
        command.stdin(theirs).stdout(agent).stderr(Stdio::piped());
        let process = command.spawn().context("cannot start the launcher")?;
        drop(command);

        let mut launcher = Self { process, requests };
        let answer = channel::send(&launcher.requests, setup, None).and_then(|()| channel::receive(&launcher.requests));
        let stderr = launcher.process.stderr.take();
        if let Ok(Some((Reply::Ready, _))) = answer {
            return Ok(launcher);
        }
        drop(launcher);
        let mut message = Vec::new();
        if let Some(stderr) = stderr {
            stderr.take(2000).read_to_end(&mut message)?;
        }
        match String::from_utf8_lossy(&message).trim() {
            "" => bail!("the launcher did not answer"),
            message => bail!("{message}"),
        }
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Whether the process has exited. It sends nothing after its start, so only its exit makes the channel readable.
    pub fn has_ended(&self) -> bool {
        readable_within(&self.requests, Duration::ZERO)
    }

    /// Makes a sandbox, and returns once its agent listens. The inner error is the sandbox's own reason why it cannot be made.
    pub fn launch(&self, spec: &Spec) -> anyhow::Result<Result<Started, sandbox::Error>> {
        let (answers, theirs) = pair()?;
        channel::send(&self.requests, spec, Some(theirs.as_fd())).context("cannot reach the launcher")?;
        drop(theirs);
        let (mut init, mut ready, mut writes) = (None, false, None);
        let failure = loop {
            match channel::receive(&answers) {
                Ok(Some((Reply::Forked { pid }, Some(pidfd)))) => init = Some(Init { pid, pidfd }),
                Ok(Some((Reply::Forked { .. }, None))) => break Err(anyhow!("the server has too many open files")),
                Ok(Some((Reply::Ready, upper))) => (ready, writes) = (true, upper),
                Ok(Some((Reply::Failed(problem), _))) => break Ok(Err(problem)),
                Ok(None) => break Err(anyhow!("a sandbox or the launcher was killed while the sandbox started")),
                Err(error) => break Err(error).context("a sandbox did not start in time"),
            }
            if let Some(init) = init.take_if(|_| ready) {
                return Ok(Ok(Started { init, writes }));
            }
        };
        if let Some(init) = init {
            init.kill()?;
        }
        failure
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
