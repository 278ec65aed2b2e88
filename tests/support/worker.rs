//! A process of `tidepool worker`, on a test server's database.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus},
};

use rustix::process::Signal;
use serde_json::Value;

use super::{Api, Server, backend, block_on, eventually, process, server::logged_address};

/// Dropping it stops it, and fails the test if it leaves a sandbox behind or has panicked. Drop it before its server.
pub struct Worker {
    pub name: String,
    /// For the next start.
    pub command: Command,
    data: PathBuf,
    log: PathBuf,
    /// Where the log of its last start begins.
    log_start: usize,
    child: Option<Child>,
}

impl Worker {
    /// A worker with a data directory of its own, which is not started yet.
    pub fn prepare(server: &Server, name: &str, places: usize) -> Self {
        Self::prepare_in(None, server, name, places)
    }

    /// Like `prepare`, in the network namespace at that path.
    pub fn prepare_in(network: Option<&Path>, server: &Server, name: &str, places: usize) -> Self {
        let data = server.directory().join(format!("worker-{:08x}", fastrand::u32(..)));
        let mut command = server.command_in(network);
        command.args(["worker", "--name", name, "--listen", "127.0.0.1:0", "--places", &places.to_string()]);
        // Like an operator's, it has the server's settings.
        server.options.set_variables(&mut command);
        command.env("TIDEPOOL_DATA_DIR", &data).env("NO_COLOR", "1");
        Self {
            name: name.into(),
            command,
            log: data.with_extension("log"),
            log_start: 0,
            data: data.join("worker"),
            child: None,
        }
    }

    /// Returns once the server could give it runs of all its environments.
    pub async fn start(server: &Server, name: &str, places: usize) -> Self {
        let mut worker = Self::prepare(server, name, places);
        worker.spawn();
        worker.ready(server).await;
        worker
    }

    pub fn spawn(&mut self) {
        assert!(self.child.is_none(), "the worker is already running");
        self.log_start = self.log().len();
        let log = File::options().create(true).append(true).open(&self.log).expect("a log file");
        let mut command = self.command_for_start();
        command.stdout(log.try_clone().unwrap()).stderr(log);
        self.child = Some(process::spawn(command).expect("the worker's binary starts"));
    }

    /// A copy of `command`.
    pub fn command_for_start(&self) -> Command {
        let mut command = Command::new(self.command.get_program());
        command.args(self.command.get_args());
        command.current_dir(self.command.get_current_dir().expect("a working directory"));
        for (name, value) in self.command.get_envs() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command
    }

    /// Waits until the latest worker with its name is listed as ready in every environment.
    pub async fn ready(&self, server: &Api) {
        eventually("the worker has a plan", async || self.log()[self.log_start..].contains("ready for runs")).await;
        let is_ready = |part: &Value| part["state"] == "ready";
        let all_ready = |view: &Value| is_ready(view) && view["environments"].as_array().unwrap().iter().all(is_ready);
        self.listed(server, all_ready).await;
    }

    /// Waits until the latest worker with its name is listed as `wanted`, and gives that entry.
    pub async fn listed(&self, server: &Api, wanted: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("{} is listed as wanted", self.name), async || {
            let list = server.get("/workers").await.json();
            let view = list["workers"].as_array().and_then(|all| all.iter().rfind(|view| view["name"] == *self.name));
            view.filter(|view| wanted(view)).cloned().ok_or(list.to_string())
        })
        .await
    }

    /// A client of its own listener.
    pub async fn api(&self) -> Api {
        let address = eventually("the worker listens", async || logged_address(&self.log()[self.log_start..])).await;
        Api::new(&format!("http://{address}"), None)
    }

    pub fn signal(&self, signal: Signal) {
        process::signal(self.child.as_ref().expect("the worker is running").id(), signal);
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            _ = child.kill();
            _ = child.wait();
        }
    }

    pub async fn exited(&mut self) -> ExitStatus {
        let child = self.child.as_mut().expect("the worker was started");
        let status = eventually("the worker exits", async || child.try_wait().expect("its status")).await;
        self.child = None;
        status
    }

    /// All that it has printed, over every start.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// The ids of the processes in its sandboxes whose command line starts with `words`.
    pub fn processes(&self, words: &str) -> Vec<u32> {
        let line =
            |pid: &u32| fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default().replace('\0', " ");
        backend::local_processes(&self.data)
            .into_values()
            .flatten()
            .filter(|pid| line(pid).starts_with(words))
            .collect()
    }

    /// Whether something runs in a sandbox of that environment.
    pub fn has_sandbox_of(&self, environment: u32) -> bool {
        backend::local_processes(&self.data).keys().any(|runner| runner.starts_with(&format!("{environment}-")))
    }

    /// Only a worker can take its sandboxes apart, so one that was killed is started again.
    async fn stop(&mut self) {
        if self.child.is_none() && !backend::local_traces(&self.data).is_empty() {
            self.spawn();
        }
        if self.child.as_mut().is_some_and(|child| matches!(child.try_wait(), Ok(None))) {
            self.signal(Signal::CONT);
            eventually("the worker has recovered", async || self.log()[self.log_start..].contains("started")).await;
            [Signal::TERM, Signal::INT].into_iter().for_each(|signal| self.signal(signal));
            self.exited().await;
        }
        eventually("it has left no cgroup", async || backend::local_traces(&self.data).is_empty()).await;
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let (failed, log) = (std::thread::panicking(), self.log());
        let stopped = block_on(async || self.stop().await);
        self.kill();
        let is_well = stopped.is_ok() && !log.contains(" panicked at ");
        if failed || !is_well {
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "---- the end of {}'s log ----\n{}",
                self.name,
                lines[lines.len().saturating_sub(20)..].join("\n")
            );
        }
        assert!(failed || is_well, "the worker panicked, or did not stop cleanly");
    }
}
