//! Workers, servers and stores that stop, and come back.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use super::fixtures::{
    SHORT_WORKER_TIMEOUT, fate, gate, measures, open, reached, server, server_on, unready, waits_at,
};
use crate::{
    grading::{Grading, assert_mentions, assert_verdicts, column, commands},
    proxy::Proxy,
    support::{Stores, Worker, eventually},
};

#[tokio::test]
async fn a_killed_and_a_frozen_worker_lose_their_runs_and_the_late_result_changes_nothing() {
    let server = server(&[SHORT_WORKER_TIMEOUT]).await;
    let (mut killed, frozen) = (Worker::start(&server, "killed", 1).await, Worker::start(&server, "frozen", 1).await);
    let request = json!({"command": format!("{}; echo $SRANDOM", gate("a"))});
    let ids = [server.submit(request.clone()).await, server.submit(request).await];
    for worker in [&killed, &frozen] {
        reached(&[worker], "a").await;
    }
    let heir = Worker::start(&server, "heir", 1).await;
    killed.kill();
    frozen.signal(Signal::STOP);
    open(&frozen, "a").await;

    open(&heir, "a").await;
    eventually("one run is done", async || server.listed("status=done").await.len() == 1).await;
    reached(&[&heir], "a").await;
    for worker in [&killed, &frozen] {
        assert_mentions(
            &worker.listed(&server, |view| view["state"] == "lost").await["reason"],
            "TIDEPOOL_RUNS_WORKER_TIMEOUT",
        );
    }
    measures(&server, "tidepool_workers_lost_total", "", 2).await;
    let runs = async || [server.run(&ids[0]).await, server.run(&ids[1]).await];
    let before = runs().await;
    frozen.signal(Signal::CONT);
    frozen.listed(&server, |view| view["state"] == "ready").await;
    assert_eq!(server.grade(json!({})).await["node"], "frozen");
    assert_eq!(runs().await, before);
    open(&heir, "a").await;
    for id in &ids {
        assert_eq!(fate(&server.ended(id).await), json!(["done", 2, "heir"]));
    }

    killed.spawn();
    killed.ready(&server).await;
    eventually("its old sandbox is gone", async || !waits_at(&killed, "a")).await;
    let count = async || server.get("/workers").await.expect(200)["workers"].as_array().unwrap().len();
    eventually("its predecessor is forgotten", async || count().await == 3).await;
}

#[tokio::test]
async fn a_draining_worker_finishes_what_it_can_and_hands_the_rest_over_with_its_cases() {
    let server = server(&[("SHUTDOWN_GRACE", "1h")]).await;
    let mut leaving = Worker::start(&server, "leaving", 2).await;
    let short = server.submit(json!({"command": gate("short")})).await;
    let long = server.submit(json!({"cases": commands(&[&gate("one"), &gate("two")])})).await;
    open(&leaving, "one").await;
    reached(&[&leaving], "two").await;
    reached(&[&leaving], "short").await;

    leaving.signal(Signal::TERM);
    leaving.listed(&server, |view| view["state"] == "draining").await;
    unready(&leaving.api().await, "stopping").await;
    open(&leaving, "short").await;
    assert_eq!(fate(&server.ended(&short).await), json!(["done", 1, "leaving"]));
    let later = server.submit(json!({})).await;
    let mut heir = Worker::start(&server, "heir", 1).await;
    assert_eq!(fate(&server.ended(&later).await), json!(["done", 1, "heir"]));

    leaving.signal(Signal::TERM);
    assert!(leaving.exited().await.success());
    open(&heir, "two").await;
    let run = server.ended(&long).await;
    assert_eq!((column(&run, "verdict"), &run["attempts"]), (json!(["ok", "ok"]), &json!(1)));
    heir.signal(Signal::TERM);
    assert!(heir.exited().await.success());
    eventually("both have left", async || server.get("/workers").await.expect(200)["workers"] == json!([])).await;
}

#[tokio::test]
async fn a_new_server_adopts_the_runs_that_workers_have_and_the_results_that_came_meanwhile() {
    let mut server = server(&[("DATABASE_LEASE_TIME", "3s")]).await;
    let worker = Worker::start(&server, "a", 2).await;
    let (ending, lasting) = (json!({"command": gate("ending")}), json!({"command": gate("lasting"), "key": "k"}));
    let ids = [server.submit(ending).await, server.submit(lasting).await, server.submit(json!({"key": "k"})).await];
    reached(&[&worker], "lasting").await;
    reached(&[&worker], "ending").await;
    server.kill();
    open(&worker, "ending").await;
    eventually("it is reported", async || server.sql("SELECT count(report) FROM deliveries") == "1").await;

    server.start_again().await;
    assert_eq!(fate(&server.ended(&ids[0]).await), json!(["done", 1, "a"]));
    assert_verdicts(&server.grade(json!({})).await, &["ok"]);
    assert_eq!(
        json!([server.run(&ids[1]).await["status"], server.run(&ids[2]).await["status"]]),
        json!(["running", "queued"])
    );
    open(&worker, "lasting").await;
    for id in &ids[1..] {
        assert_eq!(fate(&server.ended(id).await), json!(["done", 1, "a"]));
    }
    measures(&worker.api().await, "tidepool_worker_deliveries_total", "graded", 4).await;
}

#[tokio::test]
async fn a_delivery_that_the_database_has_lost_is_made_again_and_an_unreadable_report_costs_one() {
    let server = server(&[]).await;
    let worker = Worker::start(&server, "a", 1).await;
    for (damage, attempts) in [("DELETE FROM deliveries", 1), ("UPDATE deliveries SET report = 'damaged'", 2)] {
        let id = server.submit(json!({"command": gate("a")})).await;
        reached(&[&worker], "a").await;
        let first = worker.processes("gate-a");
        server.sql(damage);
        let is_another = |now: Vec<u32>| now.len() == 1 && now != first;
        eventually("it starts again", async || is_another(worker.processes("gate-a"))).await;
        open(&worker, "a").await;
        assert_eq!(fate(&server.ended(&id).await), json!(["done", attempts, "a"]));
    }
}

#[tokio::test]
async fn a_result_that_the_database_never_takes_fails_its_run_and_holds_up_no_other() {
    let server = server(&[]).await;
    let _worker = Worker::start(&server, "a", 1).await;
    server.sql("ALTER TABLE deliveries ADD CHECK (octet_length(report) < 10000)");
    let run = server.ended(&server.submit(json!({"command": "seq 10000"})).await).await;
    assert_eq!(fate(&run), json!(["failed", 3, null]));
    assert_mentions(&run["error"], "its result could not be stored");
    assert_verdicts(&server.grade(json!({})).await, &["ok"]);
}

#[tokio::test]
async fn a_large_job_and_a_large_result_may_take_longer_than_the_databases_timeout() {
    let server = server(&[("RUNS_OUTPUT_SIZE", "20MiB"), ("RUNS_WORKER_TIMEOUT", "100s")]).await;
    let proxy = Proxy::beside(&server);
    proxy.slow_down(Duration::from_millis(300));
    let mut worker = Worker::prepare(&server, "a", 1);
    worker.command.env("TIDEPOOL_DATABASE_URL", &proxy.url).env("TIDEPOOL_DATABASE_TIMEOUT", "4s");
    worker.spawn();
    let id = server.submit(json!({"command": "cat", "stdin": "x".repeat(16 << 20)})).await;
    assert_eq!(fate(&server.ended(&id).await), json!(["done", 1, "a"]));
    assert_eq!(server.get(&format!("/runs/{id}/cases/1/stdout")).await.body.len(), 16 << 20);
}

#[tokio::test]
async fn outages_of_the_database_and_the_blob_store_cost_no_delivery_and_grade_nothing_twice() {
    let stores = Stores::start();
    let server = server_on(&stores, &[SHORT_WORKER_TIMEOUT]).await;
    let worker = Worker::start(&server, "a", 2).await;
    let own = worker.api().await;
    let ids = [
        server.submit(json!({"command": gate("ending")})).await,
        server.submit(json!({"command": gate("lasting")})).await,
    ];
    reached(&[&worker], "lasting").await;
    reached(&[&worker], "ending").await;

    stores.stop("postgres");
    unready(&own, "database").await;
    own.get("/health").await.expect(204);
    open(&worker, "ending").await;
    // Longer than a worker may be silent.
    tokio::time::sleep(Duration::from_secs(7)).await;
    stores.start_again("postgres");
    eventually("the server is ready", async || server.readiness().await).await;
    assert_eq!(fate(&server.ended(&ids[0]).await), json!(["done", 1, "a"]));
    open(&worker, "lasting").await;
    assert_eq!(fate(&server.ended(&ids[1]).await), json!(["done", 1, "a"]));
    measures(&own, "tidepool_worker_deliveries_total", "graded", 2).await;

    // The input is too large to be part of the job, and is read only after the compiler.
    let problem = json!({"timeLimit": 100, "compileTimeLimit": 100, "cases": [{"stdin": "x".repeat(200_000), "expectedOutput": "200000\n"}]});
    assert!(server.put("/problems/count", problem).await.status < 300);
    let request =
        json!({"problem": "count", "executionEnvironmentId": 0, "compile": gate("compile"), "command": "wc -c"});
    let id = server.post("/runs", request).await.expect(202)["id"].as_str().unwrap().to_owned();
    reached(&[&worker], "compile").await;
    stores.stop("s3");
    open(&worker, "compile").await;
    unready(&own, "blob store").await;
    measures(&own, "tidepool_worker_deliveries_total", "given_back", 1).await;
    stores.start_again("s3");
    open(&worker, "compile").await;
    let run = server.ended(&id).await;
    assert_eq!((fate(&run), &run["verdict"]), (json!(["done", 1, "a"]), &json!("ok")));
    measures(&server, "tidepool_workers_lost_total", "", 0).await;
}
