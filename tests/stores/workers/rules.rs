//! The queue's rules, across workers.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::fixtures::{client, fate, gate, open, reached, server, waits_at};
use crate::{
    grading::{Grading, assert_verdicts, column, commands},
    support::{EventStream, Worker, eventually},
};

async fn made_way(events: &mut EventStream, id: &str, words: &str) {
    let is_it =
        |event: &Value| event["runId"] == id && event["cause"].as_str().is_some_and(|cause| cause.contains(words));
    events.find("the run makes way", is_it).await;
}

#[tokio::test]
async fn priorities_turns_keys_and_delays_hold_across_workers() {
    let server = server(&[("RUNS_SPARE_AFTER", "1h")]).await;
    let workers = [Worker::start(&server, "a", 1).await, Worker::start(&server, "b", 1).await];
    let both = [&workers[0], &workers[1]];
    let (one, other) = (client(&server, "one").await, client(&server, "other").await);

    server.set_queue(false).await;
    one.submit(json!({"command": gate("low"), "priority": 1})).await;
    for name in ["first", "second"] {
        one.submit(json!({"command": gate(name)})).await;
    }
    other.submit(json!({"command": gate("others")})).await;
    other.submit(json!({"command": gate("high"), "priority": 60})).await;
    server.set_queue(true).await;
    // One worker keeps `first` all along, so the token `other` has fewer runs under way and goes before `second`.
    let (holding, free) = (both[reached(&both, "first").await], both[reached(&both, "high").await]);
    for name in ["high", "others", "second", "low"] {
        open(free, name).await;
    }
    open(holding, "first").await;

    one.submit(json!({"command": gate("keyed"), "key": "k"})).await;
    let holding = both[reached(&both, "keyed").await];
    let blocked = one.submit(json!({"key": "k"})).await;
    let not_before = Timestamp::now() + Duration::from_secs(1);
    let delayed = one.grade(json!({"notBefore": not_before})).await;
    assert!(delayed["startedAt"].as_str().unwrap().parse::<Timestamp>().unwrap() >= not_before, "{delayed}");
    assert_eq!(one.run(&blocked).await["status"], "queued");
    open(holding, "keyed").await;
    assert_verdicts(&one.ended(&blocked).await, &["ok"]);
}

#[tokio::test]
async fn a_run_that_was_handed_ahead_goes_to_another_worker_if_its_own_stays_busy() {
    let server = server(&[]).await;
    let busy = Worker::start(&server, "busy", 1).await;
    let mut events = server.events(None).await;
    // Only a worker whose last run was short gets one ahead, and on a busy machine not every run is.
    let waiting = eventually("a run is handed ahead", async || {
        server.grade(json!({})).await;
        server.submit(json!({"command": gate("long")})).await;
        reached(&[&busy], "long").await;
        let waiting = server.submit(json!({})).await;
        eventually("it waits", async || server.run(&waiting).await["status"] == "queued").await;
        tokio::time::sleep(Duration::from_secs(1)).await;
        if server.metrics().await.contains("no_place") {
            return Some(waiting);
        }
        server.delete(&format!("/runs/{waiting}")).await.expect(204);
        open(&busy, "long").await;
        None
    })
    .await;
    made_way(&mut events, &waiting, "a free place").await;
    let _idle = Worker::start(&server, "idle", 1).await;
    assert_eq!(fate(&server.ended(&waiting).await), json!(["done", 1, "idle"]));
}

#[tokio::test]
async fn a_token_with_nothing_running_gets_a_spare_place_on_a_worker_and_a_cancelled_run_stops() {
    let server = server(&[("RUNS_SPARE_AFTER", "100ms")]).await;
    let worker = Worker::start(&server, "a", 1).await;
    let hog = client(&server, "hog").await;
    let long = hog.submit(json!({"command": gate("long"), "priority": 100})).await;
    reached(&[&worker], "long").await;
    let programs = worker.processes("gate-long");
    assert_verdicts(&server.grade(json!({"priority": 1})).await, &["ok"]);
    assert_eq!(worker.processes("gate-long"), programs);

    hog.delete(&format!("/runs/{long}")).await.expect(204);
    eventually("its program has ended", async || !waits_at(&worker, "long")).await;
    assert_verdicts(&hog.grade(json!({})).await, &["ok"]);
    assert_eq!(hog.run(&long).await["status"], "cancelled");
}

#[tokio::test]
async fn a_run_on_a_worker_is_preempted_and_yields_and_keeps_its_cases_and_deliveries() {
    let settings = [("RUNS_SPARE_PLACES", "0"), ("RUNS_SPARE_AFTER", "100ms"), ("RUNS_TIME_SLICE", "10ms")];
    let server = server(&settings).await;
    let worker = Worker::start(&server, "a", 1).await;
    let hog = client(&server, "hog").await;
    let mut events = hog.events(None).await;
    let cases = ["one", "two", "three"].map(|name| format!("{}; echo {name}", gate(name)));
    let long = hog.submit(json!({"cases": commands(&cases.each_ref().map(String::as_str))})).await;
    // Each gate opens once, so the run ends only if no finished case is graded again.
    open(&worker, "one").await;
    reached(&[&worker], "two").await;
    assert_verdicts(&server.grade(json!({})).await, &["ok"]);
    made_way(&mut events, &long, "a token that had nothing running").await;

    reached(&[&worker], "two").await;
    let short = hog.submit(json!({})).await;
    eventually("it is told to yield", async || server.sql("SELECT count(*) FROM deliveries WHERE signal = 1") == "1")
        .await;
    // The worker reads that within a heartbeat, and yields only once its cases have taken as long as their set-up.
    let beat = || server.sql("SELECT seen_at FROM workers");
    for _ in 0..2 {
        let last = beat();
        eventually("the worker beats", async || beat() != last).await;
    }
    open(&worker, "two").await;
    made_way(&mut events, &long, "runs that have waited").await;
    assert_verdicts(&hog.ended(&short).await, &["ok"]);
    open(&worker, "three").await;
    let run = hog.ended(&long).await;
    assert_eq!((fate(&run), column(&run, "stdout")), (json!(["done", 1, "a"]), json!(["one\n", "two\n", "three\n"])));
}
