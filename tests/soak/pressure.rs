//! A server that is short of connections or of disk.

use std::{fs, io::Write, path::Path, process::Command, time::Duration};

use futures_util::future::join_all;
use serde_json::json;
use tokio::{io::AsyncWriteExt, net::TcpStream};

use crate::support::{Server, eventually};

#[tokio::test]
async fn slow_connections_hold_up_nobody_and_are_closed_in_the_end() {
    let options = Server::with().env("TIDEPOOL_POOL_CLAIM_TIMEOUT", "100s");
    let server = options.env("TIDEPOOL_LIMITS_REQUEST_TIME", "5s").start().await;
    server.put_environment(0, json!({})).await;
    let runner = server.claim(0).await;
    let descriptors = server.descriptors();

    let head = format!("PATCH /api/v1/runners/{}/files HTTP/1.1\r\nHost: {}\r\n", runner.id, server.address());
    let token = format!("Poseidon-Token: {}\r\n", server.token().unwrap());
    let body = "Content-Length: 100000000\r\n\r\n{\"copy\":[";
    let beginnings = [String::new(), head.clone(), format!("{head}{body}"), format!("{head}{token}{body}")];
    let mut slow = Vec::new();
    for beginning in beginnings.iter().cycle().take(600) {
        let mut connection = TcpStream::connect(server.address()).await.unwrap();
        connection.write_all(beginning.as_bytes()).await.unwrap();
        slow.push(connection);
    }

    runner.upload("large", "x".repeat(1 << 20)).await;
    assert_eq!(runner.sh("wc -c <large").await, "1048576\n");
    eventually("the server ends them all, although they trickle on", async || {
        slow.retain(|connection| connection.try_write(b"1").is_ok());
        slow.is_empty()
    })
    .await;
    eventually("their descriptors are closed", async || server.descriptors() <= descriptors).await;
}

/// A small file system of the test's own.
struct Disk(tempfile::TempDir);

impl Disk {
    fn mount() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let mounted =
            Command::new("mount").args(["-t", "tmpfs", "-o", "size=128m", "tmpfs"]).arg(directory.path()).status();
        assert!(mounted.is_ok_and(|status| status.success()), "mounting a tmpfs needs root");
        Self(directory)
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn fill(&self) {
        let mut ballast = fs::File::options().create(true).append(true).open(self.path().join("ballast")).unwrap();
        while ballast.write_all(&[1; 4096]).is_ok() {}
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        _ = rustix::mount::unmount(self.path(), rustix::mount::UnmountFlags::DETACH);
    }
}

#[tokio::test]
#[ignore = "needs root, to mount a small disk: cargo test --test soak -- --include-ignored"]
async fn a_full_disk_refuses_new_work_loses_none_that_was_accepted_and_passes() {
    let disk = Disk::mount();
    let mut server = Server::with().env("TIDEPOOL_POOL_CLAIM_TIMEOUT", "10s").prepare();
    std::os::unix::fs::symlink(disk.path(), server.data_dir()).unwrap();
    server.start_again().await;
    server.put_environment(0, json!({"prewarmingPoolSize": 1})).await;
    server.settled(0, 1).await;
    let mut leases = vec![server.claim(0).await];
    server.settled(0, 1).await;
    let run = json!({"executionEnvironmentId": 0, "command": "sleep 0.05; cat", "stdin": "x".repeat(70_000)});
    let submissions = (0..200).map(async |_| server.post("/runs", run.clone()).await.expect(202));
    let mut runs = join_all(submissions).await;

    // The queue is at work, and its results are what meets the full disk.
    disk.fill();
    eventually("/ready tells of it", async || server.get("/ready").await.text().contains("directory is full")).await;
    server.post("/runs", run.clone()).await.expect_error(503, "full");
    // Longer than three deliveries take.
    tokio::time::sleep(Duration::from_secs(7)).await;
    let queue = server.get("/queue").await.expect(200);
    assert!(queue["failed"] == 0 && queue["ready"] != 0, "{queue}");
    let claim = server.post("/runners", json!({"executionEnvironmentId": 0})).await;
    match claim.json()["runnerId"].as_str() {
        Some(id) => leases.push(server.runner(id)),
        None => assert!(claim.status >= 500, "{claim:?}"),
    }
    leases[0].upload("kept", "kept").await;
    assert_eq!(leases[0].sh("cat kept").await, "kept");

    fs::remove_file(disk.path().join("ballast")).unwrap();
    eventually("the server is ready by itself", async || server.readiness().await).await;
    runs.push(server.post("/runs", run).await.expect(202));
    let mut results = Vec::new();
    for run in runs {
        let path = format!("/runs/{}?wait=true", run["id"].as_str().unwrap());
        let result = server.get(&path).await.expect(200);
        let printed = result["cases"][0]["stdout"].as_str().map(str::len);
        assert!(printed == Some(70_000) && result["attempts"] == 1, "{:.1000}", result.to_string());
        results.push((path, result));
    }
    server.restart().await;
    for lease in leases {
        lease.sh("true").await;
    }
    for (path, result) in results {
        assert!(server.get(&path).await.expect(200) == result);
    }
}

#[tokio::test]
#[ignore = "needs root, to mount a small disk: cargo test --test soak -- --include-ignored"]
async fn a_disk_that_runs_have_filled_has_room_again_once_they_are_erased() {
    let disk = Disk::mount();
    let mut server = Server::with().prepare();
    std::os::unix::fs::symlink(disk.path(), server.data_dir()).unwrap();
    server.start_again().await;
    server.put_environment(0, json!({})).await;
    server.put("/queue", json!({"enabled": false})).await.expect(204);
    let run = json!({"executionEnvironmentId": 0, "command": "wc -c", "stdin": "x".repeat(1_000_000)});
    let mut paths = Vec::new();
    while let Some(id) = server.post("/runs", run.clone()).await.json()["id"].as_str() {
        paths.push(format!("/runs/{id}"));
        assert!(paths.len() < 200, "more runs were accepted than the disk can hold");
    }
    eventually("/ready tells of it", async || server.get("/ready").await.text().contains("directory is full")).await;

    server.delete("/queue").await.expect(204);
    for path in paths {
        server.delete(&path).await.expect(204);
    }
    eventually("the server is ready by itself", async || server.readiness().await).await;
    server.put("/queue", json!({"enabled": true})).await.expect(204);
    assert_eq!(server.post("/runs?wait=true", run).await.expect(200)["cases"][0]["stdout"], "1000000\n");
}
