//! Real PostgreSQL and a real S3 server, which `tests/stores.sh` runs on loopback.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, LazyLock},
};

use tempfile::TempDir;

use super::process;

/// A running pair of servers. It is cheap to clone, and the last clone of a pair that `start` made stops it.
#[derive(Clone)]
pub struct Stores(Arc<Pair>);

struct Pair {
    directory: PathBuf,
    owned: Option<TempDir>,
}

impl Drop for Pair {
    fn drop(&mut self) {
        if self.owned.is_some() {
            script("down", &self.directory, &[]);
        }
    }
}

fn script(verb: &str, directory: &Path, arguments: &[&str]) -> String {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stores.sh");
    let output = Command::new(script).arg(verb).arg(directory).args(arguments).output().expect("the script runs");
    assert!(output.status.success(), "stores.sh {verb} failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().into()
}

impl Stores {
    /// A pair for one test, which may stop and start its servers.
    pub fn start() -> Self {
        Self::start_on("127.0.0.1")
    }

    /// Like `start`, on an address in a network namespace of the test's own.
    pub fn start_on(address: &str) -> Self {
        let directory = tempfile::Builder::new().prefix("tidepool-stores-").tempdir().expect("a temporary directory");
        let pair = Pair { directory: directory.path().into(), owned: Some(directory) };
        script("up", &pair.directory, &[address]);
        Self(Arc::new(pair))
    }

    /// The pair that is up in `directory`, and that somebody else stops.
    pub fn at(directory: impl Into<PathBuf>) -> Self {
        Self(Arc::new(Pair { directory: directory.into(), owned: None }))
    }

    /// The pair of `tests/stores.sh in`, which every test server then uses.
    pub fn current() -> Option<Self> {
        env::var_os("TIDEPOOL_TEST_STORES_DIR").map(Self::at)
    }

    /// One pair for all tests of this process.
    pub fn shared() -> Self {
        static SHARED: LazyLock<Stores> = LazyLock::new(|| {
            Stores::current().unwrap_or_else(|| {
                let started = Stores::start();
                let shared = Stores::at(started.directory());
                process::at_exit(|| drop(started));
                shared
            })
        });
        SHARED.clone()
    }

    /// It has the certificate of the servers' authority, `ca.crt`.
    pub fn directory(&self) -> &Path {
        &self.0.directory
    }

    /// Makes an empty schema and prefix, and returns the variables with which a server uses them.
    pub fn tenant(&self, name: &str) -> Vec<(String, String)> {
        let printed = script("tenant", self.directory(), &[name]);
        printed
            .lines()
            .filter_map(|line| line.split_once('='))
            .map(|(name, value)| (name.into(), value.into()))
            .collect()
    }

    /// Runs SQL in a tenant's schema, and returns its rows, one to a line.
    pub fn sql(&self, tenant: &str, text: &str) -> String {
        script("sql", self.directory(), &[tenant, text])
    }

    /// The sizes of a tenant's objects in one namespace of the bucket.
    pub fn objects(&self, tenant: &str, namespace: &str) -> Vec<u64> {
        script("objects", self.directory(), &[tenant, namespace])
            .lines()
            .map(|size| size.parse().expect("a size"))
            .collect()
    }

    /// Ends `postgres` or `s3` as a crash would.
    pub fn stop(&self, server: &str) {
        script("stop", self.directory(), &[server]);
    }

    pub fn start_again(&self, server: &str) {
        script("start", self.directory(), &[server]);
    }
}
