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
    child: Option<Child>,
}

impl Worker {
    /// A worker with a data directory of its own, which is not started yet.
    pub fn prepare(server: &Server, name: &str, places: usize) -> Self {
        let data = server.directory().join(format!("worker-{:08x}", fastrand::u32(..)));
        let mut command = server.command();
        command.args(["worker", "--name", name, "--listen", "127.0.0.1:0", "--places", &places.to_string()]);
        command.env("TIDEPOOL_DATA_DIR", &data).env("NO_COLOR", "1");
        Self { name: name.into(), command, log: data.with_extension("log"), data: data.join("worker"), child: None }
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
        let log = File::options().create(true).append(true).open(&self.log).expect("a log file");
        let mut command = Command::new(self.command.get_program());
        command.args(self.command.get_args()).stdout(log.try_clone().unwrap()).stderr(log);
        command.current_dir(self.command.get_current_dir().expect("a working directory"));
        for (name, value) in self.command.get_envs() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        self.child = Some(process::spawn(command).expect("the worker's binary starts"));
    }

    /// Waits until the latest worker with its name is listed as ready in every environment.
    pub async fn ready(&self, server: &Api) {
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
        let address = eventually("the worker listens", async || logged_address(&self.log())).await;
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

    pub fn data_dir(&self) -> &Path {
        &self.data
    }

    /// The ids of the processes in its sandboxes whose command line holds `words`.
    pub fn processes(&self, words: &str) -> Vec<u32> {
        let line = |pid: &u32| fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default().replace('\0', " ");
        backend::local_processes(&self.data).into_values().flatten().filter(|pid| line(pid).contains(words)).collect()
    }

    /// Only a worker can take its sandboxes apart, so one that was killed is started again.
    async fn stop(&mut self) {
        if self.child.is_none() && !backend::local_traces(&self.data).is_empty() {
            let earlier = self.log().len();
            self.spawn();
            eventually("the worker has recovered", async || self.log()[earlier..].contains("started")).await;
        }
        if self.child.is_some() {
            [Signal::CONT, Signal::TERM, Signal::INT].into_iter().for_each(|signal| self.signal(signal));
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
            eprintln!("---- the end of {}'s log ----\n{}", self.name, lines[lines.len().saturating_sub(20)..].join("\n"));
        }
        assert!(failed || is_well, "the worker panicked, or did not stop cleanly");
    }
}
