//! A jailed agent, started as in a container, with a link to it.

use std::{
    future::Future,
    io,
    os::{fd::OwnedFd, unix::net::UnixStream},
    process::{self, Child},
    time::Duration,
};

use futures_util::TryStreamExt;
use tidepool::{
    backend::bootstrap,
    link::{Command, Execution, Exit, FileError, Link, LinkOptions, Output, TerminalSize, Upload},
};

use crate::jail;

pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(90), future).await.expect("it did not happen in time")
}

/// Dropping it ends the jail with all in it.
pub struct Jail(Child);

impl Drop for Jail {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn socket_pair() -> (tokio::net::UnixStream, OwnedFd) {
    let (ours, theirs) = UnixStream::pair().unwrap();
    ours.set_nonblocking(true).unwrap();
    (ours.try_into().unwrap(), theirs.into())
}

impl Jail {
    /// Returns a socket for the program's stdin and stdout, and one for its stderr.
    pub fn start(argv: &[String], customize: fn() -> io::Result<()>) -> (Self, [tokio::net::UnixStream; 2]) {
        let ((stdio, their_stdio), (stderr, their_stderr)) = (socket_pair(), socket_pair());
        let mut command = process::Command::new(&argv[0]);
        command.args(&argv[1..]).stdin(their_stdio.try_clone().unwrap()).stdout(their_stdio).stderr(their_stderr);
        command.env_clear().envs([
            ("PATH", "/opt:/usr/bin:/bin"),
            ("OF_THE_IMAGE", "yes"),
            ("NOMAD_ALLOC_ID", "secret"),
            ("KUBERNETES_PORT", "secret"),
            ("SLURM_JOB_ID", "secret"),
        ]);
        jail::confine(&mut command, customize);
        (Self(command.spawn().expect("these tests need root, or unprivileged user namespaces")), [stdio, stderr])
    }
}

pub async fn connect(stream: tokio::net::UnixStream, options: LinkOptions) -> Link {
    let stream = bootstrap::start_agent(stream).await.unwrap();
    Link::open(stream, options).await.unwrap()
}

pub struct Runner {
    pub link: Link,
    _jail: Jail,
}

#[derive(Debug)]
pub struct Ran {
    pub stdout: String,
    pub stderr: String,
    pub exit: Exit,
}

pub fn on_pipes(line: &str) -> Command {
    Command { line: line.into(), ..Command::default() }
}

pub fn on_terminal(line: &str) -> Command {
    Command { terminal: Some(TerminalSize { cols: 80, rows: 24 }), ..on_pipes(line) }
}

pub fn graded(line: &str) -> Command {
    Command { graded: true, ..on_pipes(line) }
}

pub fn file(path: &str, content: &str) -> Upload {
    Upload { path: path.into(), content: content.to_owned().into(), ..Upload::default() }
}

pub async fn finish(mut execution: Execution) -> Ran {
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    loop {
        match soon(execution.next()).await {
            Output::Stdout(bytes) => stdout.extend_from_slice(&bytes),
            Output::Stderr(bytes) => stderr.extend_from_slice(&bytes),
            Output::End(exit) => return Ran { stdout: text(&stdout), stderr: text(&stderr), exit: exit.unwrap() },
        }
    }
}

/// Reads stdout until it has shown `wanted`.
pub async fn await_output(execution: &mut Execution, wanted: &str) {
    let mut seen = String::new();
    while !seen.contains(wanted) {
        match soon(execution.next()).await {
            Output::Stdout(bytes) => seen += &String::from_utf8_lossy(&bytes),
            Output::Stderr(_) => {}
            Output::End(exit) => panic!("ended with {exit:?} after {seen:?}, without {wanted:?}"),
        }
    }
}

impl Runner {
    pub async fn start() -> Self {
        Self::start_with(|| Ok(()), LinkOptions::default()).await
    }

    pub async fn start_with(customize: fn() -> io::Result<()>, options: LinkOptions) -> Self {
        Self::start_by(&bootstrap::command(), customize, options).await
    }

    pub async fn start_by(argv: &[String], customize: fn() -> io::Result<()>, options: LinkOptions) -> Self {
        let (jail, [stdio, _]) = Jail::start(argv, customize);
        Self { link: connect(stdio, options).await, _jail: jail }
    }

    pub async fn spawn(&self, command: Command) -> Execution {
        self.link.execute(command).await.unwrap()
    }

    pub async fn run(&self, command: Command) -> Ran {
        finish(self.spawn(command).await).await
    }

    async fn stdout(&self, command: Command) -> String {
        let ran = self.run(command).await;
        assert_eq!((ran.exit.code, &*ran.stderr), (0, ""), "{ran:?}");
        ran.stdout
    }

    /// The output of a command of the learner's that must succeed.
    pub async fn sh(&self, line: &str) -> String {
        self.stdout(on_pipes(line)).await
    }

    pub async fn sudo(&self, line: &str) -> String {
        self.stdout(Command { privileged: true, ..on_pipes(line) }).await
    }

    /// How many processes have this name, zombies too.
    pub async fn count(&self, name: &str) -> usize {
        let names = self.sh("for p in /proc/[0-9]*; do read -r n <$p/comm && echo $n; done 2>/dev/null; true").await;
        names.lines().filter(|line| *line == name).count()
    }

    pub async fn await_count(&self, name: &str, wanted: usize) {
        soon(async {
            while self.count(name).await != wanted {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        })
        .await;
    }

    pub async fn put(&self, files: impl Into<Vec<Upload>>) -> Result<(), FileError> {
        soon(self.link.update_files(vec![], files.into())).await
    }

    pub async fn delete(&self, paths: &[&str]) {
        soon(self.link.update_files(paths.iter().map(|&path| path.into()).collect(), vec![])).await.unwrap();
    }

    pub async fn names(&self, path: &str, recursive: bool) -> Vec<String> {
        let entries = soon(self.link.list_files(path, recursive, false, 100_000)).await.unwrap();
        entries.into_iter().map(|entry| entry.name).collect()
    }

    pub async fn fetch(&self, path: &str, privileged: bool) -> Result<Vec<u8>, FileError> {
        let download = soon(self.link.download(path, privileged)).await?;
        let bytes = soon(download.body.try_collect::<Vec<_>>()).await?.concat();
        assert_eq!(bytes.len() as u64, download.size);
        Ok(bytes)
    }
}
