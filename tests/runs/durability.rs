//! Crashes, stops and backups.

use std::{cell::RefCell, collections::BTreeMap, fs, time::Duration};

use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    grading::{Grading, gate, request},
    server,
    support::{Reply, eventually},
};

#[tokio::test]
async fn a_run_that_a_killed_server_had_taken_finishes_once_after_the_restart() {
    let mut server = server(&[]).await;
    let id = server.submit(json!({"command": gate("go")})).await;
    // More often than a run has deliveries: a crash of the server uses up none.
    for _ in 0..4 {
        server.running(&id).await;
        server.restart().await;
    }
    server.running(&id).await;
    server.open_gate(0, "go").await;
    let run = server.ended(&id).await;
    assert_eq!((&run["verdict"], &run["attempts"]), (&json!("ok"), &json!(1)));
    eventually("no sandbox is left", async || server.sandboxes().is_empty()).await;
    server.restart().await;
    assert_eq!((server.run(&id).await, server.listed("").await), (run, vec![id]));
}

#[tokio::test]
async fn every_accepted_run_survives_kills_at_any_moment_and_keeps_its_first_result() {
    let mut server = server(&[]).await;
    let mut random = fastrand::Rng::with_seed(4);
    let (accepted, results) = (RefCell::new(Vec::new()), RefCell::new(BTreeMap::<String, Value>::new()));
    for round in 1..=6 {
        let api = server.fresh();
        let submit = async |query: &str| {
            let body = request(json!({"command": "head -c 12 /dev/urandom | base64"}));
            for _ in 0..10 {
                let Ok(reply) = Reply::try_of(api.request(Method::POST, &format!("/runs{query}")).json(&body)).await
                else {
                    return;
                };
                let id = reply.json()["id"].as_str().unwrap_or_else(|| panic!("{}", reply.text())).to_owned();
                accepted.borrow_mut().push(id.clone());
                results.borrow_mut().extend((reply.status == 200).then(|| (id, reply.json())));
            }
        };
        let kill = async {
            eventually("runs are accepted", async || accepted.borrow().len() >= 3 * round).await;
            tokio::time::sleep(Duration::from_millis(random.u64(..150))).await;
            server.kill();
        };
        tokio::join!(submit(""), submit("?wait=true"), kill);
        server.start_again().await;
    }
    for id in accepted.into_inner() {
        let run = server.ended(&id).await;
        assert_eq!(run["verdict"], "ok", "{run}");
        assert_eq!(results.borrow().get(&id).unwrap_or(&run), &run);
    }
}

#[tokio::test]
async fn a_stop_releases_those_who_wait_and_loses_neither_runs_nor_the_pause() {
    let mut server = server(&[]).await;
    let id = server.submit(json!({"command": gate("go")})).await;
    server.running(&id).await;
    server.set_queue(false).await;
    let api = server.fresh();
    let stop = async {
        eventually("a client waits", async || server.listed("").await.len() == 2).await;
        server.stop().await
    };
    let (waited, status) = tokio::join!(api.post("/runs?wait=true", request(json!({}))), stop);
    assert!(status.success());
    let waited = waited.expect(202);

    server.start_again().await;
    let queue = server.get("/queue").await.expect(200);
    assert_eq!((&queue["enabled"], &queue["ready"]), (&json!(false), &json!(2)));
    server.set_queue(true).await;
    server.running(&id).await;
    server.open_gate(0, "go").await;
    for id in [&*id, waited["id"].as_str().unwrap()] {
        let run = server.ended(id).await;
        assert_eq!((&run["verdict"], &run["attempts"]), (&json!("ok"), &json!(1)));
    }
}

#[tokio::test]
async fn a_standby_leaves_the_queue_alone_until_it_takes_over() {
    let mut server = server(&[]).await;
    server.set_queue(false).await;
    let id = server.submit(json!({})).await;
    let standby = server.standby().await;
    standby.post("/runs", request(json!({}))).await.expect(503);
    server.kill();
    eventually("the standby takes over", async || standby.readiness().await).await;
    standby.set_queue(true).await;
    assert_eq!(standby.ended(&id).await["verdict"], "ok");
}

#[tokio::test]
async fn a_backup_taken_while_serving_restores_results_and_the_queue() {
    let mut server = crate::sqlite_server(&[]).await;
    let done = server.grade(json!({"command": "echo hi"})).await;
    server.set_queue(false).await;
    let waiting = server.submit(json!({})).await;
    let (store, backup) = (server.data_dir().join("runs.db"), server.directory().join("backup.db"));
    rusqlite::Connection::open(&store).unwrap().execute("VACUUM INTO ?", [backup.to_str()]).unwrap();
    server.delete("/queue").await.expect(204);

    server.stop().await;
    for suffix in ["wal", "shm"] {
        _ = fs::remove_file(store.with_extension(format!("db-{suffix}")));
    }
    fs::copy(&backup, &store).unwrap();
    server.start_again().await;
    assert_eq!(server.run(done["id"].as_str().unwrap()).await, done);
    server.set_queue(true).await;
    assert_eq!(server.ended(&waiting).await["verdict"], "ok");
}

#[tokio::test]
async fn a_run_whose_environment_was_not_recorded_by_an_earlier_format_is_graded() {
    let mut server = crate::sqlite_server(&[]).await;
    server.set_queue(false).await;
    let id = server.submit(json!({})).await;
    server.stop().await;
    let store = rusqlite::Connection::open(server.data_dir().join("runs.db")).unwrap();
    assert_eq!(store.execute("UPDATE runs SET environment_uid = NULL", []), Ok(1));
    drop(store);
    server.start_again().await;
    server.set_queue(true).await;
    assert_eq!(server.ended(&id).await["verdict"], "ok");
}
