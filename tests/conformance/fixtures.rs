//! One server, one environment and a few leases that tests share, since an engine needs a second or
//! two for each runner.

use std::{
    collections::BTreeSet,
    ops::Deref,
    sync::{
        Arc, LazyLock, Mutex, Weak,
        atomic::{AtomicU32, Ordering},
    },
};

use serde_json::{Value, json};

use crate::support::{Api, Backend, Options, Runner, Server, at_exit, block_on, eventually};

/// The shared server's environment with CodeOcean's usual limits. Tests must not change it.
pub const COMMON: u32 = 0;
/// A runner that never existed.
pub const STRANGER: &str = "0-00000000-0000-4000-8000-000000000000";

/// A server whose claims outwait a busy engine.
pub fn patient_server() -> Options {
    Server::with().env("TIDEPOOL_POOL_CLAIM_TIMEOUT", "110s")
}

/// The shared server. Tests must not stop it.
pub struct Shared {
    api: Api,
    pub server: Arc<Server>,
    log_start: usize,
}

pub fn shared() -> Shared {
    static SERVER: LazyLock<Weak<Server>> = LazyLock::new(|| {
        let started = block_on(async || {
            let server = patient_server()
                .env("TIDEPOOL_POOL_DRAIN_QUIET_TIME", "1s")
                .env("TIDEPOOL_PREVIEW_LISTEN", "127.0.0.1:0")
                .env("SECRET_OF_THE_SERVER", "1")
                .start()
                .await;
            server.put_environment(COMMON, json!({"prewarmingPoolSize": 1})).await;
            Arc::new(server)
        });
        let server = started.expect("the shared server starts");
        let weak = Arc::downgrade(&server);
        at_exit(move || drop(server));
        weak
    });
    let server = SERVER.upgrade().expect("the process is not exiting");
    Shared { api: server.fresh(), log_start: server.log().len(), server }
}

impl Deref for Shared {
    type Target = Api;
    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("---- the shared server's log meanwhile ----\n{:.6000}", &self.server.log()[self.log_start..]);
        }
    }
}

impl Shared {
    /// Waits until the backend itself no longer has the runner.
    pub async fn destroyed(&self, runner: &Runner) {
        eventually("the sandbox is removed", async || !self.server.sandboxes().contains(&runner.id)).await
    }

    /// By the backend's word.
    pub fn sandboxes_of(&self, environment: u32) -> BTreeSet<String> {
        self.server.sandboxes().into_iter().filter(|id| id.starts_with(&format!("{environment}-"))).collect()
    }
}

/// An id on the shared server that is this test's alone. Its environment is deleted with it.
pub struct OwnEnvironment {
    pub api: Shared,
    pub id: u32,
    pub path: String,
}

/// An id that has no environment yet.
pub fn unused_environment() -> OwnEnvironment {
    static NEXT: AtomicU32 = AtomicU32::new(100);
    let id = NEXT.fetch_add(1, Ordering::Relaxed);
    OwnEnvironment { api: shared(), id, path: format!("/execution-environments/{id}") }
}

pub async fn own_environment(changes: Value) -> OwnEnvironment {
    let own = unused_environment();
    own.put(changes).await;
    own
}

impl OwnEnvironment {
    pub async fn put(&self, changes: Value) {
        self.api.put_environment(self.id, changes).await
    }

    pub async fn get(&self) -> Value {
        self.api.get(&self.path).await.expect(200)
    }

    pub async fn claim(&self) -> Runner {
        self.api.claim(self.id).await
    }

    pub async fn settled(&self, idle: u32) {
        self.api.settled(self.id, idle).await
    }

    pub async fn idle(&self) -> BTreeSet<String> {
        self.api.runners_in(self.id, "idle").await.into_iter().map(|runner| runner.id).collect()
    }
}

impl Drop for OwnEnvironment {
    fn drop(&mut self) {
        _ = block_on(async || self.api.fresh().delete(&self.path).await);
    }
}

/// A lease in the common environment.
pub struct Lease {
    runner: Runner,
    pub shared: Shared,
    reusable: bool,
}

static SPARE_LEASES: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// A runner that nobody has used, for a test that damages it or leaves processes in it.
pub async fn fresh_runner() -> Lease {
    let shared = shared();
    Lease { runner: shared.claim(COMMON).await, shared, reusable: false }
}

/// A runner with an empty workspace, which other tests use before and after.
pub async fn runner() -> Lease {
    let (shared, spare) = (shared(), SPARE_LEASES.lock().unwrap().pop());
    let runner = match spare {
        Some(id) => shared.runner(&id),
        None => shared.claim(COMMON).await,
    };
    runner.sudo("shopt -s dotglob; rm -rf ./*").await;
    Lease { runner, shared, reusable: true }
}

impl Deref for Lease {
    type Target = Runner;
    fn deref(&self) -> &Runner {
        &self.runner
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.reusable && !std::thread::panicking() {
            SPARE_LEASES.lock().unwrap().push(self.runner.id.clone());
        } else {
            _ = block_on(async || self.shared.fresh().runner(&self.runner.id).delete().await);
        }
    }
}

/// A count that is smaller where runners are dear.
pub fn scaled(local: u32, engine: u32) -> u32 {
    if Backend::current() == Backend::Local { local } else { engine }
}

/// Whether a process in the runner has exactly this command line.
pub async fn is_running(runner: &Runner, command: &str) -> bool {
    let list = r#"for p in /proc/[0-9]*; do mapfile -d '' words <$p/cmdline && echo "${words[*]}"; done 2>&-; true"#;
    runner.sh(list).await.lines().any(|line| line == command)
}

pub async fn until_ended(runner: &Runner, command: &str) {
    eventually(&format!("`{command}` has ended"), async || !is_running(runner, command).await).await
}

/// What `seq 1 LAST` prints.
pub fn numbers(last: u32, line_end: &str) -> String {
    (1..=last).map(|number| format!("{number}{line_end}")).collect()
}

/// Bytes of every value, in no order.
pub fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(7).fill(&mut bytes);
    bytes
}
