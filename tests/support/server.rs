//! The real binary, with a data directory and a share of the backend of its own.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::{OsStr, OsString},
    fs::{self, File},
    ops::Deref,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::Arc,
};

use rustix::process::Signal;
use tempfile::TempDir;

use super::{
    Api, Backend, Stores,
    backend::{self, Tenant},
    block_on, eventually, patiently, process,
};

const TOKEN: &str = "admin-token-of-the-tests";

/// How to start a server: `Server::with().env("TIDEPOOL_LIMITS_EXECUTIONS", "2").start().await`.
#[derive(Clone, Default)]
pub struct Options {
    variables: Vec<(OsString, Option<OsString>)>,
    arguments: Vec<OsString>,
    files: Vec<(PathBuf, Vec<u8>)>,
    open_files: Option<u64>,
    network: Option<PathBuf>,
    /// `None` follows the suite, and `Some(None)` is the data directory alone.
    stores: Option<Option<Stores>>,
}

impl Options {
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.variables.push((name.as_ref().into(), Some(value.as_ref().into())));
        self
    }

    /// Leaves out a variable that is otherwise set, such as `TIDEPOOL_TOKEN` or `TIDEPOOL_BACKEND`.
    pub fn without(mut self, name: impl AsRef<OsStr>) -> Self {
        self.variables.push((name.as_ref().into(), None));
        self
    }

    /// An argument after `serve`.
    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.arguments.push(argument.as_ref().into());
        self
    }

    /// A file in the server's working directory, whose `data/` is the data directory.
    pub fn file(mut self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> Self {
        self.files.push((path.as_ref().into(), content.as_ref().into()));
        self
    }

    /// A hard limit on the open files of the server and of its command line.
    pub fn open_files(self, limit: u64) -> Self {
        Self { open_files: Some(limit), ..self }
    }

    /// The network namespace to run in. It does not go together with `open_files`.
    pub fn network(self, namespace: PathBuf) -> Self {
        Self { network: Some(namespace), ..self }
    }

    pub(super) fn set_variables(&self, command: &mut Command) {
        for (name, value) in &self.variables {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
    }

    /// A schema and a prefix of its own in these stores.
    pub fn stores(self, stores: &Stores) -> Self {
        Self { stores: Some(Some(stores.clone())), ..self }
    }

    /// No database, even where the suite runs on one: for a test of the data directory's own files.
    pub fn sqlite(self) -> Self {
        Self { stores: Some(None), ..self }
    }

    /// Makes the directories and the tenant, and starts nothing.
    pub fn prepare(self) -> Server {
        let directory = tempfile::Builder::new().prefix("tidepool-").tempdir().expect("a temporary directory");
        for (path, content) in &self.files {
            let path = directory.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(&path, content)).expect("a file");
        }
        let data = directory.path().join("data");
        let (tenant, stores) = (Tenant::new(), self.stores.clone().unwrap_or_else(Stores::current));
        let store_variables = stores.iter().flat_map(|stores| stores.tenant(&tenant.name)).collect();
        Server::at(Arc::new(Shared { directory, tenant, stores, store_variables }), data, self)
    }

    /// Returns once `/ready` answers 204.
    pub async fn start(self) -> Server {
        let mut server = self.prepare();
        server.start_again().await;
        server
    }

    /// The log of a server that must refuse to start.
    pub async fn refused(self) -> String {
        let mut server = self.prepare();
        server.spawn();
        assert!(!server.exited().await.success(), "the server exited with success");
        server.log()
    }
}

/// What the servers of one test have in common. The last of them removes it.
struct Shared {
    directory: TempDir,
    tenant: Tenant,
    stores: Option<Stores>,
    store_variables: Vec<(String, String)>,
}

/// A server process. It dereferences to the admin's `Api`. Dropping it removes its environments and sandboxes, and fails the test
/// if any is left. When a test fails, the end of its log is shown.
pub struct Server {
    api: Api,
    shared: Arc<Shared>,
    data: PathBuf,
    log: PathBuf,
    /// The options for the next start.
    pub options: Options,
    child: Option<Child>,
}

impl Deref for Server {
    type Target = Api;
    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Server {
    pub fn with() -> Options {
        Options::default()
    }

    pub async fn start() -> Self {
        Self::with().start().await
    }

    fn at(shared: Arc<Shared>, data: PathBuf, options: Options) -> Self {
        let log = shared.directory.path().join(format!("server-{:08x}.log", fastrand::u32(..)));
        Self { api: Api::new("", Some(TOKEN)), shared, data, log, options, child: None }
    }

    /// A second server on the same tenant and data directory. It listens, and need not be ready.
    pub async fn standby(&self) -> Self {
        self.sibling(self.data.clone()).await
    }

    /// Like `standby`, with a data directory of its own, as on another machine.
    pub async fn standby_elsewhere(&self) -> Self {
        self.sibling(self.directory().join(format!("data-{:08x}", fastrand::u32(..)))).await
    }

    async fn sibling(&self, data: PathBuf) -> Self {
        let mut server = Self::at(self.shared.clone(), data, self.options.clone());
        server.launch().await;
        server
    }

    /// The binary with none of this machine's own settings, in the server's working directory.
    fn command(&self) -> Command {
        self.command_in(self.options.network.as_deref())
    }

    pub(super) fn command_in(&self, network: Option<&Path>) -> Command {
        let mut command = Command::new(process::binary());
        if let Some(network) = network {
            command = Command::new("nsenter");
            command.arg(format!("--net={}", network.display())).arg(process::binary());
        }
        if let Some(limit) = self.options.open_files {
            command = Command::new("prlimit");
            command.arg(format!("--nofile={limit}")).arg(process::binary());
        }
        let starts = |name: &str, prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
        for (name, _) in std::env::vars_os() {
            let text = name.to_string_lossy();
            if starts(&text, &["TIDEPOOL_", "POSEIDON_", "OTEL_", "AWS_"])
                && !starts(&text, &["TIDEPOOL_LOCAL_", "TIDEPOOL_SLURM_", "TIDEPOOL_LOG_LEVEL"])
            {
                command.env_remove(&name);
            }
        }
        command.current_dir(self.directory()).env("TIDEPOOL_DATA_DIR", &self.data).stdin(Stdio::null());
        command.env("TIDEPOOL_BACKEND", Backend::current().name()).envs(self.shared.tenant.variables.iter().cloned());
        command.envs(self.store_variables().iter().cloned());
        command
    }

    /// The binary as a client of this server: `server.cli().args(["env", "list"]).output().await`.
    pub fn cli(&self) -> tokio::process::Command {
        let mut command = tokio::process::Command::from(self.command());
        command.env("TIDEPOOL_URL", self.url()).envs(self.token().map(|token| ("TIDEPOOL_TOKEN", token)));
        command.kill_on_drop(true);
        command
    }

    /// Starts the process and waits for nothing.
    pub fn spawn(&mut self) {
        assert!(self.child.is_none(), "the server is already running");
        let log = File::options().create(true).append(true).open(&self.log).expect("a log file");
        let mut command = self.command();
        command.arg("serve").args(&self.options.arguments).stdout(log.try_clone().unwrap()).stderr(log);
        command.env("TIDEPOOL_LISTEN", "127.0.0.1:0").env("TIDEPOOL_TOKEN", TOKEN).env("NO_COLOR", "1");
        self.options.set_variables(&mut command);
        self.child = Some(process::spawn(command).expect("the server's binary starts"));
    }

    /// Starts the process, and returns once it listens. Its port is new; its clients follow.
    pub async fn launch(&mut self) {
        let (earlier, url_file) = (self.log().len(), self.data.join("url"));
        let alone = Arc::strong_count(&self.shared) == 1;
        if alone {
            _ = fs::remove_file(&url_file);
        }
        self.spawn();
        let url = eventually("the server listens", async || {
            assert!(self.is_running(), "the server exited at its start");
            if alone {
                fs::read_to_string(&url_file).ok().map(|url| url.trim().to_owned()).filter(|url| !url.is_empty())
            } else {
                logged_address(&self.log()[earlier..]).map(|address| format!("http://{address}"))
            }
        })
        .await;
        self.api.move_to(&url);
        let given = self.options.variables.iter().rfind(|(name, _)| name == "TIDEPOOL_TOKEN");
        if let Some((_, token)) = given {
            let written = || Some(fs::read_to_string(self.data.join("token")).ok()?.trim().to_owned());
            let token = token.as_ref().map(|token| token.to_string_lossy().into_owned()).or_else(written);
            self.api = self.api.with_token(token.as_deref());
        }
    }

    /// Starts a server that is not running, and returns once it is ready.
    pub async fn start_again(&mut self) {
        self.launch().await;
        let api = self.api.fresh();
        eventually("the server is ready", async || {
            assert!(self.is_running(), "the server exited at its start");
            api.readiness().await
        })
        .await;
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            _ = child.kill();
            _ = child.wait();
        }
    }

    /// `kill -9`, then a start on the same data directory. It listens, and may still be recovering.
    pub async fn restart(&mut self) {
        self.kill();
        self.launch().await;
    }

    pub fn signal(&self, signal: Signal) {
        process::signal(self.pid(), signal);
    }

    /// SIGTERM, and waits for the exit.
    pub async fn stop(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.exited().await
    }

    pub async fn exited(&mut self) -> ExitStatus {
        let child = self.child.as_mut().expect("the server was started");
        let status = eventually("the server exits", async || child.try_wait().expect("its status")).await;
        self.child = None;
        status
    }

    pub fn is_running(&mut self) -> bool {
        self.child.as_mut().is_some_and(|child| matches!(child.try_wait(), Ok(None)))
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().expect("the server is running").id()
    }

    pub fn descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.pid())).expect("the server's descriptors").count()
    }

    /// Resident memory that no file backs.
    pub fn heap_kb(&self) -> u64 {
        process::proc_number(self.pid(), "status", "RssAnon").expect("the server's memory")
    }

    /// From now on the server aborts if it takes more than `megabytes` of further memory.
    pub fn cap_memory(&self, megabytes: u64) {
        let now = process::proc_number(self.pid(), "status", "VmData").expect("the server's memory") << 10;
        let cap = Some(now + (megabytes << 20));
        let limit = rustix::process::Rlimit { current: cap, maximum: cap };
        let pid = rustix::process::Pid::from_raw(self.pid() as i32);
        rustix::process::prlimit(pid, rustix::process::Resource::Data, limit).expect("a cap on memory");
    }

    /// All that it has printed, over every start.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Waits for a line of the log that holds all of `words`.
    pub async fn logged(&self, words: &[&str]) -> Arc<str> {
        let find = || self.log().lines().find(|line| words.iter().all(|word| line.contains(word))).map(Arc::from);
        eventually(&format!("the log has {words:?}"), async || find()).await
    }

    /// Its working directory, which a test may use too.
    pub fn directory(&self) -> &Path {
        self.shared.directory.path()
    }

    pub fn data_dir(&self) -> &Path {
        &self.data
    }

    /// The name of its namespace on an engine.
    pub fn tenant(&self) -> &str {
        &self.shared.tenant.name
    }

    /// The variables that name its database and its blob store. There are none on SQLite.
    pub fn store_variables(&self) -> &[(String, String)] {
        &self.shared.store_variables
    }

    fn stores(&self) -> &Stores {
        self.shared.stores.as_ref().expect("the server has a database")
    }

    /// Runs SQL in its schema, and returns the rows, one to a line.
    pub fn sql(&self, text: &str) -> String {
        self.stores().sql(self.tenant(), text)
    }

    /// The sizes of the blobs in `problems`, `workspaces` or `outputs` and of those being staged, on either store.
    pub fn blobs(&self, namespace: &str) -> Vec<u64> {
        let folders =
            [format!("blobs/{namespace}"), format!("blobs/{namespace}/staging"), format!("staging/{namespace}")];
        let entries = folders.iter().flat_map(|folder| fs::read_dir(self.data.join(folder))).flatten().flatten();
        let files = entries.filter_map(|entry| entry.metadata().ok()).filter(|found| found.is_file());
        let objects = self.shared.stores.iter().flat_map(|stores| stores.objects(self.tenant(), namespace));
        files.map(|file| file.len()).chain(objects).collect()
    }

    /// What the data directory has in the file `name`, such as `webhook-secret` or `tokens.json`, on either store.
    pub fn document(&self, name: &str) -> String {
        match self.shared.stores {
            Some(_) => self.sql(&format!("SELECT body FROM documents WHERE name = '{name}'")),
            None => fs::read_to_string(self.data.join(name)).expect("the file is there"),
        }
    }

    /// The ids of the runners that really exist, according to the backend and not the server.
    pub fn sandboxes(&self) -> BTreeSet<String> {
        self.shared.tenant.sandboxes(&self.data)
    }

    /// Kills a sandbox without telling the server.
    pub fn kill_sandbox(&self, runner: &str) {
        self.shared.tenant.kill(&self.data, runner).unwrap_or_else(|failure| panic!("killing {runner}: {failure}"));
    }

    /// Like `kill_sandbox`, but returns false if the sandbox had already ended.
    pub fn try_kill_sandbox(&self, runner: &str) -> bool {
        self.shared.tenant.kill(&self.data, runner).is_ok()
    }

    /// On the local backend, the host's process ids in each sandbox.
    pub fn sandbox_processes(&self) -> BTreeMap<String, Vec<u32>> {
        backend::local_processes(&self.data)
    }

    /// On the local backend, its cgroups and mounts.
    pub fn traces(&self) -> Vec<String> {
        backend::local_traces(&self.data)
    }

    /// Only a server can take local sandboxes apart, so one is started if the test's own cannot help.
    async fn remove_local_sandboxes(&mut self) {
        if !self.is_running() && self.traces().is_empty() {
            return;
        }
        let api = self.api.fresh();
        if !self.is_running() || api.readiness().await.is_err() || api.delete_environments().await.is_err() {
            self.kill();
            (self.options, self.api) = (Options::default(), Api::new("", Some(TOKEN)));
            self.start_again().await;
            self.api.fresh().delete_environments().await.expect("the environments can be deleted");
        }
        self.stop().await;
        let left = patiently(async || match self.traces() {
            traces if traces.is_empty() => Ok(()),
            traces => Err(traces.join("\n")),
        });
        left.await.unwrap_or_else(|traces| panic!("the server left these behind:\n{traces}"));
    }

    fn show_log(&self) {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        eprintln!("---- the end of the server's log ----\n{}", lines[lines.len().saturating_sub(40)..].join("\n"));
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let failed = std::thread::panicking();
        if failed {
            self.show_log();
        }
        let (last, log) = (Arc::strong_count(&self.shared) == 1, self.log());
        let cleaned = block_on(async || match Backend::current() {
            _ if !last => {}
            Backend::Local => self.remove_local_sandboxes().await,
            _ => {
                self.kill();
                backend::engine("untenant", &[self.tenant()]);
            }
        });
        self.kill();
        if cleaned.is_err() && Backend::current() == Backend::Local {
            self.sandboxes().iter().for_each(|runner| _ = self.try_kill_sandbox(runner));
            self.traces().iter().rev().for_each(|cgroup| _ = fs::remove_dir(cgroup));
        }
        if !failed {
            if let Some(at) = log.find(" panicked at ") {
                panic!("the server{}", log[at..].lines().take(3).collect::<Vec<_>>().join("\n"));
            }
            if cleaned.is_err() {
                self.show_log();
                panic!("cleaning up after the server failed");
            }
        }
    }
}

/// The address in the log's `listening` line, as text or JSON.
pub(super) fn logged_address(log: &str) -> Option<std::net::SocketAddr> {
    let lines = log.split_inclusive('\n').filter(|line| line.contains("listening") && line.ends_with('\n'));
    lines.flat_map(|line| line.split([' ', '"', '=', '/', '\n'])).find_map(|word| word.parse().ok())
}
