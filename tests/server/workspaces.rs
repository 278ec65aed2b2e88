//! Workspaces' owners, quotas and expiry, and what happens when a save or a restore cannot be done.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use serde_json::{Value, json};

use crate::{
    fixtures::client,
    support::{Api, Options, Runner, Server, eventually},
};

async fn started(options: Options) -> Server {
    let server = options.start().await;
    server.put_environment(0, json!({})).await;
    server
}

fn claim_of(name: &str) -> Value {
    json!({"executionEnvironmentId": 0, "workspace": name})
}

async fn claim(api: &Api, name: &str) -> Runner {
    api.claim_with(claim_of(name)).await
}

/// Runs `command` in a lease of the workspace, and returns the workspace afterwards.
async fn work(api: &Api, name: &str, command: &str) -> Value {
    let runner = claim(api, name).await;
    runner.sh(command).await;
    runner.delete().await.expect(204);
    api.get(&format!("/workspaces/{name}")).await.expect(200)
}

fn stored_blobs(server: &Server) -> usize {
    server.blobs("workspaces").len()
}

#[tokio::test]
async fn a_workspace_belongs_to_its_token() {
    let server = started(Server::with()).await;
    let one = client(&server, json!({"name": "one", "role": "client"})).await;
    let two = client(&server, json!({"name": "two", "role": "client"})).await;
    for name in ["b", "a@x.y", "c"] {
        work(&one, name, "echo one >file").await;
    }
    let page = one.get("/workspaces?limit=2").await.expect(200);
    assert_eq!([&page["workspaces"][0]["name"], &page["workspaces"][1]["name"], &page["next"]], ["a@x.y", "b", "b"]);
    let page = one.get("/workspaces?limit=2&after=b").await.expect(200);
    assert!(page["workspaces"][0]["name"] == "c" && page["next"].is_null(), "{page}");

    for other in [&two, &server] {
        assert_eq!(other.get("/workspaces").await.expect(200)["workspaces"], json!([]));
        for reply in [
            other.get("/workspaces/b").await,
            other.get("/workspaces/b/archive").await,
            other.delete("/workspaces/b").await,
        ] {
            reply.expect_error(404, "no such workspace");
        }
    }
    let (own, theirs) = (claim(&one, "b").await, claim(&two, "b").await);
    assert_eq!((own.sh("ls").await, theirs.sh("ls").await), ("file\n".into(), "".into()));

    for name in ["", ".", "..", "a/b", "a b", "-a", "é", "a\n", &"a".repeat(129)] {
        one.post("/runners", claim_of(name)).await.expect_error(400, "workspace: must be 1 to 128");
    }
    one.get("/workspaces/a%20b").await.expect_error(400, "name: must be");
}

#[tokio::test]
async fn a_save_past_a_quota_keeps_the_former_copy_and_says_so() {
    let limits =
        Server::with().env("TIDEPOOL_WORKSPACES_SIZE", "1MiB").env("TIDEPOOL_WORKSPACES_TOKEN_SIZE", "1500KiB");
    let server = started(limits.env("TIDEPOOL_WORKSPACES_TOKEN_COUNT", "2")).await;
    let mut events = server.events(None).await;
    let first = work(&server, "a", "head -c 900K /dev/zero >fits").await;
    assert!(first["saveError"].is_null() && first["expiresAt"].is_string(), "{first}");

    // A sparse file is refused by its size, unread.
    let failed = work(&server, "a", "rm fits; truncate -s 100G sparse").await;
    let cause = "sparse: with it the workspace has more bytes than the limit of 1048576 (TIDEPOOL_WORKSPACES_SIZE)";
    assert_eq!(
        [&failed["saveError"], &failed["savedAt"], &failed["size"]],
        [&json!(cause), &first["savedAt"], &first["size"]]
    );
    assert_eq!(events.find("the failure", |event| event["change"] == "failed").await.data["cause"], cause);
    assert!(
        server
            .metrics()
            .await
            .lines()
            .any(|line| line.contains("workspace_saves") && line.contains("failed") && line.ends_with(" 1"))
    );
    assert!(!server.log().contains("sparse"), "the log names a learner's file");
    assert!(work(&server, "a", "test -e fits -a ! -e sparse").await["saveError"].is_null());

    let over = work(&server, "b", "head -c 900K /dev/urandom >more").await;
    assert!(
        over["saveError"].as_str().unwrap().contains("TIDEPOOL_WORKSPACES_TOKEN_SIZE") && over["size"] == 0,
        "{over}"
    );
    server.post("/runners", claim_of("c")).await.expect_error(403, "TIDEPOOL_WORKSPACES_TOKEN_COUNT");
    eventually("only the kept copy is stored", async || stored_blobs(&server) == 1).await;
}

#[tokio::test]
async fn a_periodic_save_tells_of_its_failure_in_time_and_stores_nothing_unchanged() {
    let server =
        started(Server::with().env("TIDEPOOL_WORKSPACES_SIZE", "1MiB").env("TIDEPOOL_WORKSPACES_SAVE_INTERVAL", "1s"))
            .await;
    let mut events = server.events(None).await;
    let runner = claim(&server, "a").await;
    runner.sh("echo essay >essay; head -c 2M /dev/zero >big").await;
    events.find("the failure", |event| event["change"] == "failed" && event["runnerId"] == runner.id).await;
    runner.sh("rm big").await;
    events.find("the save", |event| event["change"] == "saved").await;
    let saved = server.get("/workspaces/a").await.expect(200);
    assert!(saved["saveError"].is_null() && saved["expiresAt"].is_null(), "{saved}");
    runner.delete().await.expect(204);
    assert_eq!(server.get("/workspaces/a").await.expect(200)["savedAt"], saved["savedAt"]);
}

#[tokio::test]
async fn entries_nested_too_deeply_are_left_out_of_every_save() {
    let server = started(Server::with().env("TIDEPOOL_WORKSPACES_SAVE_INTERVAL", "1s")).await;
    let runner = claim(&server, "a").await;
    runner.sh(&format!("mkdir -p {}; echo essay >essay", "d/".repeat(300))).await;
    eventually("the essay is saved during the lease", async || {
        server.get("/workspaces/a/archive").await.body.windows(6).any(|bytes| bytes == b"essay\n")
    })
    .await;
    runner.delete().await.expect(204);
    let saved = server.get("/workspaces/a").await.expect(200);
    assert!(saved["saveError"].is_null(), "{saved}");
    assert_eq!(claim(&server, "a").await.sh("cat essay; find d | grep -c .").await, "essay\n256\n");
}

#[tokio::test]
async fn a_request_behind_a_claim_that_waits_for_a_runner_is_told_so() {
    let options = Server::with().env("TIDEPOOL_POOL_MAX_RUNNERS", "2").env("TIDEPOOL_POOL_CLAIM_TIMEOUT", "300s");
    let server = started(options.env("TIDEPOOL_WORKSPACES_SAVE_TIME", "1s")).await;
    let _all_runners = (server.claim(0).await, server.claim(0).await);
    let behind = async {
        eventually("the first claim waits", async || server.status(0).await["waitingClaims"] == 1).await;
        server.post("/runners", claim_of("a")).await.expect_error(429, "another claim of it is still waiting");
        server.delete("/workspaces/a").await.expect_error(429, "another claim of it is still waiting");
        server.get("/workspaces/a/archive").await.expect_error(404, "no such workspace");
    };
    tokio::select! {
        reply = server.post("/runners", claim_of("a")) => panic!("{}", reply.text()),
        () = behind => {}
    }
}

#[tokio::test]
async fn saving_needs_no_disk_space_and_no_process_in_the_runner() {
    let server = started(Server::with().env("TIDEPOOL_WORKSPACES_SAVE_INTERVAL", "1s")).await;
    server.put_environment(0, json!({"diskLimit": 8, "pidsLimit": 16})).await;
    let mut events = server.events(None).await;
    let runner = claim(&server, "full").await;
    // Bash says when it cannot fork, and tries again for a while.
    let fill = "cat /dev/zero >big; (for i in {1..32}; do sleep 600 & done; wait) & read; : >last; read";
    let mut terminal = runner.terminal(json!({"command": fill, "mergeOutput": true})).await;
    terminal.until("fork: retry").await;
    terminal.input("\n").await;
    eventually("it is saved while the runner is full", async || {
        events.find("a save", |event| event["type"] == "workspace").await;
        let tar = server.get("/workspaces/full/archive").await.body;
        tar.len() > 7 << 20 && tar.windows(5).any(|name| name == b"last\0")
    })
    .await;
}

#[tokio::test]
async fn a_workspace_that_does_not_fit_is_refused_and_stays_whole() {
    let server = started(Server::with()).await;
    server.put_environment(1, json!({"diskLimit": 4})).await;
    let before = work(&server, "a", "echo 1 >a; head -c 6M /dev/urandom >data; echo 2 >z").await;
    let refused = server.post("/runners", json!({"executionEnvironmentId": 1, "workspace": "a"})).await;
    refused.expect_error(413, "does not fit into a runner of this environment: data: No space left");
    eventually("its runner is given back", async || server.sandboxes().is_empty()).await;
    assert_eq!(server.get("/workspaces/a").await.expect(200), before);
    server.post("/runners", json!({"executionEnvironmentId": 9, "workspace": "new"})).await.expect(404);
    server.get("/workspaces/new").await.expect(404);

    let runner = server.claim(1).await;
    runner.sh("head -c 3M /dev/zero >filler").await;
    let mut tar = tar::Builder::new(Vec::new());
    let mut header = tar::Header::new_gnu();
    header.set_size(2 << 20);
    header.set_mode(0o644);
    tar.append_data(&mut header, "filler", &vec![1; 2 << 20][..]).unwrap();
    let upload = runner.request(reqwest::Method::PUT, "/files/archive").body(tar.into_inner().unwrap());
    crate::support::Reply::of(upload)
        .await
        .expect_error(413, "filler: No space left on device: it passes the runner's disk limit");
    assert_eq!(runner.sh("ls -A; wc -c <filler").await, "filler\n3145728\n");
}

#[tokio::test]
async fn a_kill_amid_a_release_or_a_claim_never_gives_an_older_or_a_partial_copy() {
    let mut server = started(Server::with()).await;
    let mut random = fastrand::Rng::with_seed(3);
    let mut runner = claim(&server, "a").await;
    runner.sh("for i in $(seq 40); do head -c 200K /dev/urandom >$i; done").await;
    for round in 0..6 {
        runner.sh(&format!("echo {round} >round")).await;
        let (api, ending) = (server.fresh(), runner.request(reqwest::Method::DELETE, ""));
        let cut_short = tokio::spawn(async move {
            _ = ending.send().await;
            _ = api.request(reqwest::Method::POST, "/runners").json(&claim_of("a")).send().await;
        });
        tokio::time::sleep(std::time::Duration::from_millis(random.u64(..400))).await;
        server.kill();
        cut_short.await.unwrap();
        server.launch().await;
        // Both 200 and 409 name the runner that has the workspace now.
        runner = server.runner(server.post("/runners", claim_of("a")).await.json()["runnerId"].as_str().unwrap());
        assert_eq!(runner.sh("cat round; cat [0-9]* | wc -c").await, format!("{round}\n8192000\n"));
    }
}

#[tokio::test]
async fn a_workspace_expires_only_after_its_last_lease() {
    let server = started(Server::with().env("TIDEPOOL_WORKSPACES_EXPIRY", "1s")).await;
    let mut events = server.events(None).await;
    let leased = claim(&server, "leased").await;
    let old = claim(&server, "old").await;
    old.sh("echo a >a").await;
    old.delete().await.expect(204);
    assert_eq!(events.find("the expiry", |event| event["change"] == "expired").await.data["name"], "old");
    server.get("/workspaces/old").await.expect(404);
    assert_eq!(server.get("/workspaces/leased").await.expect(200)["runnerId"], leased.id);
    eventually("its content is freed", async || stored_blobs(&server) == 0).await;
}

#[tokio::test]
async fn a_sparse_file_larger_than_the_disk_comes_back() {
    let server = Server::start().await;
    server.put_environment(0, json!({"diskLimit": 4})).await;
    let runner = claim(&server, "a").await;
    runner.sh("echo start >holes; truncate -s 5M holes; echo middle >>holes; truncate -s 8M holes").await;
    let before = runner.sh("cksum holes").await;
    runner.delete().await.expect(204);
    assert_eq!(claim(&server, "a").await.sh("cksum holes").await, before);
}

#[tokio::test]
async fn what_is_mounted_in_a_workspace_is_not_saved() {
    let data = tempfile::tempdir().unwrap();
    fs::set_permissions(data.path(), fs::Permissions::from_mode(0o755)).unwrap();
    fs::write(data.path().join("x.csv"), "1\n").unwrap();
    let server = Server::with().env("TIDEPOOL_POOL_MOUNT_SOURCES", data.path()).start().await;
    let mounts = json!([
        {"source": data.path(), "target": "/workspace/data"},
        {"source": data.path().join("x.csv"), "target": "/workspace/x.csv"},
    ]);
    server.put_environment(0, json!({"mounts": mounts})).await;
    work(&server, "a", "cat x.csv data/x.csv >mine").await;
    assert_eq!(claim(&server, "a").await.sh("cat mine x.csv").await, "1\n1\n1\n");
}

#[tokio::test]
async fn a_lost_index_is_named_and_costs_no_content() {
    let mut server = started(Server::with().sqlite()).await;
    work(&server, "a", "echo essay >file").await;
    assert!(server.stop().await.success());
    let files = ["workspaces.db", "workspaces.db-wal", "workspaces.db-shm"];
    let move_index = |from: &Path, to: &Path| files.map(|name| fs::rename(from.join(name), to.join(name)).is_ok())[0];
    assert!(move_index(server.data_dir(), server.directory()));
    server.start_again().await;
    server.post("/runners", claim_of("a")).await.expect_error(500, "workspaces.db is missing");
    server.logged(&["cannot look after the workspaces"]).await;
    assert_eq!(stored_blobs(&server), 1);

    assert!(move_index(server.directory(), server.data_dir()));
    assert_eq!(claim(&server, "a").await.read("file").await, "essay\n");
}

#[tokio::test]
async fn a_lease_that_would_never_be_saved_ends_at_the_next_start() {
    let mut server = started(Server::with().sqlite()).await;
    let (unsaved, other) = (claim(&server, "a").await, claim(&server, "b").await);
    server.kill();
    // As after a kill between the last save and the record of the lease's end.
    let index = rusqlite::Connection::open(server.data_dir().join("workspaces.db")).unwrap();
    assert_eq!(index.execute("UPDATE workspaces SET holder = NULL WHERE name = 'a'", []).unwrap(), 1);
    drop(index);
    server.start_again().await;
    eventually("the lease has ended", async || unsaved.is_gone().await).await;
    assert_eq!(other.sh("echo here").await, "here\n");
}

#[tokio::test]
async fn only_an_admin_reaches_another_tokens_workspaces() {
    let server = started(Server::with()).await;
    let (lms, other) = (client(&server, json!({"name": "lms"})).await, client(&server, json!({"name": "other"})).await);
    let size = work(&lms, "ada", "echo words > essay").await["size"].clone();
    assert_eq!(other.get("/workspaces").await.expect(200), json!({"workspaces": [], "next": null}));
    let owners = json!([{"name": "lms", "count": 1, "size": size}]);
    assert_eq!(server.get("/workspaces").await.expect(200)["owners"], owners);
    for path in ["/workspaces", "/workspaces/ada", "/workspaces/ada/archive"] {
        other.get(&format!("{path}?owner=lms")).await.expect_error(403, "only admins");
        assert_eq!(server.get(&format!("{path}?owner=lms")).await.body, lms.get(path).await.body);
    }
    other.delete("/workspaces/ada?owner=lms").await.expect(403);
    server.delete("/workspaces/ada?owner=lms").await.expect(204);
    lms.get("/workspaces/ada").await.expect(404);
}
