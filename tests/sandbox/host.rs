//! What runners see of this machine: an environment's `mounts`, and the image `host` as software is installed.

use std::{
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
};

use serde_json::json;
use tempfile::TempDir;

use crate::support::{Server, environment};

/// A directory that learners may read, with these directories in it.
fn readable(directories: &[&str]) -> TempDir {
    let top = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o755)).tempdir().unwrap();
    directories.iter().for_each(|name| fs::create_dir_all(top.path().join(name)).unwrap());
    top
}

#[tokio::test]
async fn a_mount_is_read_only_and_shown_to_its_environment_alone() {
    let data = readable(&["algebra"]);
    fs::write(data.path().join("algebra/set.csv"), "1,2").unwrap();
    let server = Server::with().env("TIDEPOOL_POOL_MOUNT_SOURCES", data.path()).start().await;
    let mounts = json!([
        {"source": data.path().join("algebra"), "target": "/srv/course data"},
        {"source": data.path().join("algebra/set.csv"), "target": "/opt/deep/one.csv"},
    ]);
    server.put_environment(1, json!({"mounts": mounts})).await;
    server.put_environment(2, json!({})).await;
    let runner = server.claim(1).await;
    assert_eq!(runner.sh("cat '/srv/course data/set.csv' /opt/deep/one.csv").await, "1,21,2");
    let written =
        runner.run_with(json!({"command": "touch '/srv/course data/new'", "privilegedExecution": true})).await;
    assert!(written.stderr.contains("Read-only file system"), "{written:?}");
    server.claim(2).await.sh("[ ! -e '/srv/course data' ]").await;
}

#[tokio::test]
async fn a_mounts_source_must_lie_in_an_allowed_directory() {
    let data = readable(&["allowed", "allowed-not", "secret"]);
    let path = |name: &str| data.path().join(name);
    symlink("../secret", path("allowed/link")).unwrap();
    let put = async |server: &Server, source: &std::path::Path| {
        let mounts = json!([{"source": source, "target": "/data"}]);
        server.put("/execution-environments/1", environment(json!({"mounts": mounts}))).await
    };
    let mut server = Server::start().await;
    put(&server, &path("allowed")).await.expect_error(400, "TIDEPOOL_POOL_MOUNT_SOURCES");

    let allowed = format!("{},{}", path("allowed").display(), server.directory().display());
    server.options = server.options.clone().env("TIDEPOOL_POOL_MOUNT_SOURCES", allowed);
    server.restart().await;
    for name in ["secret", "allowed-not", "allowed/link", "missing"] {
        put(&server, &path(name)).await.expect_error(400, "TIDEPOOL_POOL_MOUNT_SOURCES");
    }
    put(&server, &path("allowed/../secret")).await.expect_error(400, "mounts[0].source");
    put(&server, &path("allowed/missing")).await.expect_error(400, "No such file");
    for source in [server.directory(), &server.data_dir().join("local")] {
        put(&server, source).await.expect_error(400, "data directory");
    }
}

/// Python uses a module's bytecode only while its source has the recorded time.
#[tokio::test]
async fn the_files_from_the_hosts_etc_keep_their_times() {
    let (_server, runner) = crate::leased(json!({})).await;
    let modified = fs::metadata("/etc/ld.so.cache").unwrap().mtime();
    assert_eq!(runner.sh("stat -c %Y /etc/ld.so.cache").await, format!("{modified}\n"));
}

/// The toolchain goes into a further path, since a test must not install into the machine's `/usr`.
#[tokio::test]
async fn an_install_on_the_host_changes_the_digest_and_renews_idle_runners_but_no_lease() {
    let toolchains = readable(&["bin"]);
    let server = Server::with().env("TIDEPOOL_LOCAL_HOST_PATHS", toolchains.path()).start().await;
    server.put_environment(1, json!({"prewarmingPoolSize": 1})).await;
    let graded_with = async || {
        let run = json!({"executionEnvironmentId": 1, "command": "true"});
        let result = server.post("/runs?wait=true", run).await.expect(200);
        result["digest"].as_str().unwrap_or_else(|| panic!("{result}")).to_owned()
    };
    let before = graded_with().await;
    assert_eq!(graded_with().await, before);
    let lease = server.claim(1).await;
    lease.upload("essay", "kept").await;
    server.settled(1, 1).await;
    let stale = server.runners_in(1, "idle").await.remove(0).id;

    fs::write(toolchains.path().join("bin/compiler"), "").unwrap();
    assert_ne!(server.claim(1).await.id, stale);
    assert_ne!(graded_with().await, before);
    lease.patch(json!({"delete": ["./other"]})).await.expect(204);
    assert_eq!(lease.read("essay").await, "kept");
}
