//! A store that is removed, emptied or corrupt, before the start or while the server runs.

use std::{fs, os::unix::fs::FileExt, path::Path};

use serde_json::json;

use crate::{
    grading::{Grading, gate, request},
    requests::keyed,
    sqlite_server,
    support::{Server, eventually, in_time},
};

/// Waits until `/ready` and the log have `words`, and checks that no run is accepted.
async fn assert_noticed(server: &Server, words: &str) {
    eventually("/ready tells of it", async || {
        let ready = server.get("/ready").await;
        if ready.status == 503 && ready.text().contains(words) { Ok(()) } else { Err(ready.text()) }
    })
    .await;
    server.post("/runs", request(json!({}))).await.expect_error(503, words);
    server.logged(&["ERROR", words]).await;
}

/// Folds the write-ahead log into the file of a server that has stopped.
fn checkpoint(store: &Path) {
    rusqlite::Connection::open(store).unwrap().query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(())).unwrap();
}

fn overwrite(store: &Path, offset: u64, bytes: usize) {
    fs::File::options().write(true).open(store).unwrap().write_all_at(&vec![0x5a; bytes], offset).unwrap();
}

#[tokio::test]
async fn a_store_that_is_damaged_at_the_start_is_named_takes_no_run_and_leaves_leases_alone() {
    let mut server = sqlite_server(&[]).await;
    let done = server.grade(json!({"stdin": "x".repeat(100_000)})).await;
    let lease = server.claim(0).await;
    server.stop().await;
    let store = server.data_dir().join("runs.db");
    checkpoint(&store);
    let backup = fs::read(&store).unwrap();
    let size = backup.len();
    let page = "SELECT (rootpage - 1) * page_size FROM sqlite_schema, pragma_page_size WHERE name = 'outcomes'";
    let outcomes: u32 = rusqlite::Connection::open(&store).unwrap().query_row(page, [], |row| row.get(0)).unwrap();

    let damages: [(&str, &dyn Fn()); 5] = [
        ("removed or emptied", &|| fs::remove_file(&store).unwrap()),
        ("removed or emptied", &|| fs::write(&store, "").unwrap()),
        ("not a database", &|| overwrite(&store, 0, 100)),
        ("runs.db", &|| fs::write(&store, &backup[..size / 2]).unwrap()),
        // Nothing that the server needs for its start is in this page.
        ("runs.db is corrupt", &|| overwrite(&store, outcomes.into(), 100)),
    ];
    for (words, damage) in damages {
        damage();
        server.launch().await;
        assert_noticed(&server, words).await;
        assert_eq!(lease.sh("echo hi").await, "hi\n");
        server.kill();
        for suffix in ["db-wal", "db-shm"] {
            _ = fs::remove_file(store.with_extension(suffix));
        }
        fs::write(&store, &backup).unwrap();
    }
    server.start_again().await;
    assert_eq!(server.run(done["id"].as_str().unwrap()).await, done);
}

#[tokio::test]
async fn an_operator_can_start_anew_without_a_restart_as_the_error_says() {
    let mut server = sqlite_server(&[]).await;
    server.grade(json!({})).await;
    server.kill();
    fs::remove_file(server.data_dir().join("runs.db")).unwrap();
    server.launch().await;
    assert_noticed(&server, "runs.created").await;
    fs::remove_file(server.data_dir().join("runs.created")).unwrap();
    eventually("the server is ready", async || server.readiness().await).await;
    assert!(server.listed("").await.is_empty());
    assert_eq!(server.grade(json!({})).await["verdict"], "ok");
    server.logged(&["starting with no runs"]).await;
}

#[tokio::test]
async fn while_the_data_directory_is_gone_nothing_is_accepted_and_no_result_is_lost() {
    let mut server = sqlite_server(&[]).await;
    let id = server.submit(json!({"command": format!("{}; echo kept", gate("go"))})).await;
    let runner = server.runner(&server.busy_runner(0).await);
    let elsewhere = server.directory().join("elsewhere");
    fs::rename(server.data_dir(), &elsewhere).unwrap();
    server.post("/runs", request(json!({}))).await.expect_error(503, "runs.db has been removed");
    assert_noticed(&server, "runs.db has been removed").await;
    runner.upload("gate-go", "").await;
    eventually("its case has ended", async || server.metrics().await.contains("tidepool_run_cpu_seconds_total")).await;
    assert!(server.get("/queue").await.expect(200)["stalled"].is_string());
    assert_eq!(server.run(&id).await["status"], "running");

    fs::rename(&elsewhere, server.data_dir()).unwrap();
    let run = server.ended(&id).await;
    assert_eq!((&run["cases"][0]["stdout"], &run["attempts"]), (&json!("kept\n"), &json!(1)));
    eventually("the server is ready", async || server.readiness().await).await;
    server.restart().await;
    assert_eq!((server.run(&id).await, server.listed("").await), (run, vec![id]));
}

/// A server whose `runs.db` was moved to `elsewhere` while it wrote `body`, unless the write was over first.
async fn interrupted_while_storing(body: &str) -> Option<Server> {
    let server = sqlite_server(&[]).await;
    let (store, elsewhere) = (server.data_dir().join("runs.db"), server.directory().join("elsewhere"));
    let log_size = || fs::metadata(store.with_extension("db-wal")).map_or(0, |log| log.len());
    let size_in_mid_write = log_size() + (1 << 20);
    let take_away = in_time("the write to begin", async {
        while log_size() < size_in_mid_write {
            tokio::task::yield_now().await;
        }
        fs::rename(&store, elsewhere).unwrap();
    });
    let (answer, ()) = tokio::join!(keyed(&server, "once", body), take_away);
    (answer.status == 503).then_some(server)
}

#[tokio::test]
async fn the_repeat_of_a_request_that_an_outage_refused_gets_no_run_that_is_then_discarded() {
    let body = request(json!({"stdin": "x".repeat(8 << 20)})).to_string();
    let server = eventually("a write is interrupted", async || interrupted_while_storing(&body).await).await;
    keyed(&server, "once", &body).await.expect_error(503, "runs.db has been removed");

    fs::rename(server.directory().join("elsewhere"), server.data_dir().join("runs.db")).unwrap();
    eventually("the server is ready", async || server.readiness().await).await;
    let accepted = keyed(&server, "once", &body).await.expect(202);
    assert_eq!(server.ended(accepted["id"].as_str().unwrap()).await["verdict"], "ok");
}

#[tokio::test]
async fn a_store_that_is_emptied_or_replaced_or_loses_its_log_while_the_server_runs_is_noticed() {
    let mut server = sqlite_server(&[]).await;
    let (store, other) = (server.data_dir().join("runs.db"), server.directory().join("other"));
    let replace = || fs::copy(&store, &other).and_then(|_| fs::rename(&other, &store));
    let damages: [(&str, &dyn Fn() -> std::io::Result<()>); 3] = [
        ("runs.db has been emptied", &|| fs::write(&store, "")),
        ("runs.db has been replaced", &replace),
        ("runs.db-wal has been removed", &|| fs::remove_file(store.with_extension("db-wal"))),
    ];
    for (words, damage) in damages {
        damage().unwrap();
        assert_noticed(&server, words).await;
        server.kill();
        for suffix in ["db", "db-wal", "db-shm", "created"] {
            _ = fs::remove_file(store.with_extension(suffix));
        }
        server.start_again().await;
    }
}

#[tokio::test]
async fn a_damaged_job_or_result_costs_only_its_run() {
    let mut server = sqlite_server(&[]).await;
    let results = [server.grade(json!({})).await, server.grade(json!({})).await];
    server.set_queue(false).await;
    let waiting = [server.submit(json!({})).await, server.submit(json!({})).await];
    server.stop().await;
    let store = rusqlite::Connection::open(server.data_dir().join("runs.db")).unwrap();
    let cut = "SET body = substr(body, 1, 9) WHERE seq IN (1, 3)";
    store.execute_batch(&format!("UPDATE outcomes {cut}; UPDATE jobs {cut}")).unwrap();
    drop(store);

    server.start_again().await;
    server.set_queue(true).await;
    server.get(&format!("/runs/{}", results[0]["id"].as_str().unwrap())).await.expect_error(500, "cannot be read");
    assert_eq!(server.run(results[1]["id"].as_str().unwrap()).await, results[1]);
    assert!(server.ended(&waiting[0]).await["error"].as_str().unwrap().contains("its job could not be read"));
    assert_eq!(server.ended(&waiting[1]).await["verdict"], "ok");
    assert_eq!(server.post("/queue/retry", json!({})).await.expect(200)["retried"], 1);
    assert_eq!(server.listed("").await.len(), 5);
}

#[tokio::test]
async fn the_runs_of_a_damaged_environment_wait_for_its_file() {
    let mut server = sqlite_server(&[]).await;
    server.set_queue(false).await;
    let id = server.submit(json!({})).await;
    server.stop().await;
    let path = server.data_dir().join("local/environments/0.json");
    let backup = fs::read(&path).unwrap();
    fs::write(&path, &backup[..20]).unwrap();
    server.start_again().await;
    server.put_environment(1, json!({})).await;
    server.set_queue(true).await;
    let reason = async || server.get("/queue").await.json()["environments"]["0"]["reason"].is_string();
    eventually("it gets no runner", reason).await;
    server.grade(json!({"executionEnvironmentId": 1})).await;
    assert_eq!(server.run(&id).await["status"], "queued");

    fs::write(&path, backup).unwrap();
    server.get("/execution-environments?fetch=true").await.expect(200);
    assert_eq!(server.ended(&id).await["verdict"], "ok");
}
