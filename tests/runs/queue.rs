//! Order, keys, delays, retries and the queue's own routes.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::{
    client,
    grading::{Grading, assert_verdicts, gate, request},
    server,
    support::{Api, EventStream, eventually},
};

const FAR_OFF: &str = "2999-01-01T00:00:00Z";

async fn starts(events: &mut EventStream, count: usize) -> Vec<String> {
    let mut ids = Vec::new();
    for _ in 0..count {
        let event = events.find("a start", |event| event["type"] == "run" && event["status"] == "running").await;
        ids.push(event.data["runId"].as_str().unwrap().into());
    }
    ids
}

/// Ready, running, blocked, delayed and failed.
fn counts(queue: &Value) -> [u64; 5] {
    ["ready", "running", "blocked", "delayed", "failed"].map(|state| queue[state].as_u64().unwrap())
}

async fn queue(api: &Api) -> Value {
    api.get("/queue").await.expect(200)
}

fn time(run: &Value, field: &str) -> Timestamp {
    run[field].as_str().unwrap_or_else(|| panic!("no {field} in {run}")).parse().unwrap()
}

#[tokio::test]
async fn runs_go_by_priority_then_by_turns_of_tokens_then_by_arrival() {
    let server = server(&[("AT_ONCE", "1"), ("SPARE_AFTER", "1h")]).await;
    let (a, b) = (client(&server, "a", json!({})).await, client(&server, "b", json!({})).await);
    server.set_queue(false).await;
    let mut ids = Vec::new();
    for (api, priority) in [(&a, 1), (&a, 50), (&a, 50), (&a, 50), (&b, 50), (&b, 50), (&*server, 100)] {
        ids.push(api.submit(json!({"priority": priority})).await);
    }
    let mut events = server.events(None).await;
    server.set_queue(true).await;
    assert_eq!(starts(&mut events, 7).await, [6, 1, 4, 2, 5, 3, 0].map(|index| ids[index].clone()));
}

#[tokio::test]
async fn no_more_than_the_limit_run_at_once_and_a_key_goes_one_at_a_time() {
    let server = server(&[("AT_ONCE", "2")]).await;
    let other = client(&server, "other", json!({})).await;
    let first = server.submit(json!({"command": gate("first"), "key": "k"})).await;
    server.running(&first).await;
    let second = server.submit(json!({"key": "k", "priority": 100})).await;
    let other_tokens = other.submit(json!({"command": gate("other"), "key": "k"})).await;
    server.running(&other_tokens).await;
    let plain = server.submit(json!({})).await;
    server.submit(json!({"notBefore": FAR_OFF})).await;

    eventually("the next runner is at hand", async || server.runners_in(0, "leased").await.len() == 3).await;
    let state = queue(&server).await;
    assert_eq!((counts(&state), counts(&state["environments"]["0"])), ([1, 2, 1, 1, 0], [1, 2, 1, 1, 0]));
    assert_eq!(server.listed("status=running").await, [&*other_tokens, &first]);
    assert_eq!(server.listed("status=queued&key=k").await, [&*second]);

    server.open_gate(0, "other").await;
    assert_eq!(server.ended(&plain).await["verdict"], "ok");
    assert_eq!(server.run(&second).await["status"], "queued");
    server.open_gate(0, "first").await;
    assert!(time(&server.ended(&second).await, "startedAt") >= time(&server.run(&first).await, "finishedAt"));
}

#[tokio::test]
async fn a_run_starts_no_earlier_than_not_before() {
    let server = server(&[]).await;
    let not_before = Timestamp::now() + SignedDuration::from_millis(1500);
    let run = server.grade(json!({"notBefore": not_before})).await;
    assert!(time(&run, "startedAt") >= not_before, "{run}");
}

#[tokio::test]
async fn a_stuck_environment_blocks_no_other_and_its_waiting_costs_no_delivery() {
    let server = server(&[("AT_ONCE", "1")]).await;
    server.put_environment(1, json!({"maxRunners": 1, "claimTimeout": 1})).await;
    let only_runner = eventually("environment 1 has its runner", async || {
        server.post("/runners", json!({"executionEnvironmentId": 1})).await.json()["runnerId"]
            .as_str()
            .map(str::to_owned)
    })
    .await;
    let stuck = server.submit(json!({"executionEnvironmentId": 1, "priority": 100, "key": "k"})).await;
    server.grade(json!({"priority": 1, "key": "k"})).await;
    eventually("the queue tells why", async || queue(&server).await["environments"]["1"]["reason"].is_string()).await;
    assert_eq!(server.run(&stuck).await["attempts"], 0);

    server.runner(&only_runner).delete().await.expect(204);
    let run = server.ended(&stuck).await;
    assert_eq!((&run["verdict"], &run["attempts"]), (&json!("ok"), &json!(1)));
}

#[tokio::test]
async fn a_backlog_of_runs_does_not_starve_an_interactive_claim() {
    let server = server(&[("AT_ONCE", "4")]).await;
    server.put_environment(0, json!({"prewarmingPoolSize": 1, "maxRunners": 2, "claimTimeout": 100})).await;
    server.set_queue(false).await;
    for _ in 0..200 {
        server.submit(json!({"command": "sleep 1"})).await;
    }
    server.set_queue(true).await;
    eventually("runs are under way", async || queue(&server).await["running"] != 0).await;
    assert_eq!(server.claim(0).await.sh("echo hi").await, "hi\n");
    assert!(counts(&queue(&server).await)[0] > 100);
    server.delete("/queue").await.expect(204);
}

#[tokio::test]
async fn a_runner_that_waits_for_its_run_gives_way_to_an_interactive_claim() {
    let server = server(&[("AT_ONCE", "1")]).await;
    server.put_environment(0, json!({"maxRunners": 2, "claimTimeout": 60})).await;
    let long = server.submit(json!({"command": gate("go")})).await;
    let next = server.submit(json!({})).await;
    eventually("runs have both runners", async || server.runners_in(0, "leased").await.len() == 2).await;
    server.claim(0).await;
    assert_eq!(server.run(&long).await["status"], "running");
    server.open_gate(0, "go").await;
    assert_eq!(server.ended(&next).await["attempts"], 1);
}

#[tokio::test]
async fn cases_go_on_in_new_runners_when_theirs_cannot_be_reset_and_before_other_runs() {
    let server = server(&[("AT_ONCE", "1"), ("TIME_SLICE", "1h")]).await;
    server.put_environment(0, json!({"maxRunners": 1})).await;
    let too_deep_to_remember = format!("mkdir -p {}; echo built", "d/".repeat(300));
    let case = json!({"command": "[ ! -e left ] && touch left && [ -d d ]"});
    server.set_queue(false).await;
    let id = server.submit(json!({"compile": too_deep_to_remember, "cases": [case, case, case]})).await;
    let next = server.submit(json!({})).await;
    server.set_queue(true).await;
    let run = server.ended(&id).await;
    assert_verdicts(&run, &["ok"; 3]);
    assert_eq!((&run["attempts"], &run["compile"]["stdout"]), (&json!(1), &json!("built\n")));
    assert!(time(&server.ended(&next).await, "startedAt") > time(&run, "startedAt"));
}

#[tokio::test]
async fn a_run_whose_further_runner_is_late_goes_on_where_it_was() {
    let server = server(&[]).await;
    server.put_environment(0, json!({"prewarmingPoolSize": 1})).await;
    server.put_environment(0, json!({"prewarmingPoolSize": 1, "maxRunners": 1, "claimTimeout": 1})).await;
    let mut events = server.events(None).await;
    let too_deep_to_remember = format!("mkdir -p {}", "d/".repeat(300));
    let id = server.submit(json!({"compile": too_deep_to_remember, "cases": [{"command": gate("go")}, {}]})).await;
    // Held, it keeps the environment's only place. The gate opens in no later runner.
    let first = server.runner(&server.busy_runner(0).await);
    first.set_idle_behavior("hold").await;
    server.open_gate(0, "go").await;
    events.find("it gives up its place", |event| event["cause"] == "it waits for another runner").await;
    first.inspected().delete().await.expect(204);
    let run = server.ended(&id).await;
    assert_verdicts(&run, &["ok", "ok"]);
    assert_eq!(run["attempts"], 1);
}

#[tokio::test]
async fn after_three_lost_runners_a_run_is_failed_and_listed_until_it_is_retried() {
    let server = server(&[]).await;
    let mut events = server.events(None).await;
    let id = server.submit(json!({"command": gate("go")})).await;
    for attempt in 1..=3 {
        events.find("a delivery", |event| event["status"] == "running" && event["attempts"] == attempt).await;
        let runner = server.runner(&server.busy_runner(0).await);
        eventually("its command runs", async || server.sandbox_processes()[&runner.id].len() > 2).await;
        server.kill_sandbox(&runner.id);
    }
    let run = server.ended(&id).await;
    assert_eq!((&run["status"], &run["verdict"], &run["attempts"]), (&json!("failed"), &Value::Null, &json!(3)));
    assert!(run["error"].as_str().unwrap().contains("runner"), "{run}");
    assert_eq!(
        (counts(&queue(&server).await), server.listed("status=failed").await),
        ([0, 0, 0, 0, 1], vec![id.clone()])
    );

    let again = server.post(&format!("/runs/{id}/retry"), json!({})).await.expect(202);
    let again = again["id"].as_str().unwrap();
    server.post(&format!("/runs/{again}/retry"), json!({})).await.expect_error(409, "wait for its end");
    assert_eq!((counts(&queue(&server).await)[4], server.listed("status=failed").await), (0, vec![]));
    assert_eq!(server.run(&id).await["retriedAs"], again);
    server.running(again).await;
    server.open_gate(0, "go").await;
    assert_eq!(server.ended(again).await["verdict"], "ok");
}

#[tokio::test]
async fn a_worker_that_makes_no_progress_loses_its_run() {
    let server = server(&[("STEP_TIMEOUT", "2"), ("AT_ONCE", "1")]).await;
    let first = server.submit(json!({"command": gate("go")})).await;
    server.running(&first).await;
    let busy = server.busy_runner(0).await;
    let mut events = server.events(None).await;
    let id = server.submit(json!({"files": [{"path": "a"}]})).await;
    let next = eventually("the next runner is at hand", async || {
        server.runners_in(0, "leased").await.into_iter().find(|runner| runner.id != busy)
    })
    .await;
    for pid in &server.sandbox_processes()[&next.id] {
        let pid = rustix::process::Pid::from_raw(*pid as i32).unwrap();
        rustix::process::kill_process(pid, rustix::process::Signal::STOP).unwrap();
    }
    server.runner(&busy).upload("gate-go", "").await;
    let nack = events.find("the nack", |event| event["runId"] == id && event["cause"].is_string()).await;
    assert!(nack.data["cause"].as_str().unwrap().contains("TIDEPOOL_RUNS_STEP_TIMEOUT"), "{nack:?}");
    assert_eq!(server.ended(&id).await["verdict"], "ok");
}

#[tokio::test]
async fn the_runs_of_a_deleted_environment_fail_with_that_cause() {
    let server = server(&[]).await;
    server.set_queue(false).await;
    let id = server.submit(json!({})).await;
    server.delete("/execution-environments/0").await.expect(204);
    server.set_queue(true).await;
    let run = server.ended(&id).await;
    assert_eq!((&run["status"], &run["error"]), (&json!("failed"), &json!("environment 0 has been deleted")));
}

#[tokio::test]
async fn a_run_after_an_update_never_gets_a_runner_from_before_it() {
    let server = server(&[("AT_ONCE", "1")]).await;
    let first = server.submit(json!({"command": gate("go")})).await;
    server.running(&first).await;
    let second = server.submit(json!({})).await;
    eventually("the next runner is at hand", async || server.runners_in(0, "leased").await.len() == 2).await;
    server.put_environment(0, json!({"memoryLimit": 128})).await;
    server.open_gate(0, "go").await;
    for (id, memory) in [(first, 256), (second, 128)] {
        let run = server.ended(&id).await;
        assert_eq!((&run["limits"]["memoryLimit"], &run["attempts"]), (&json!(memory), &json!(1)), "{run}");
    }
}

#[tokio::test]
async fn delete_cancels_and_then_erases_and_a_flush_spares_what_runs() {
    let server = server(&[("AT_ONCE", "1")]).await;
    let running = server.submit(json!({"command": "sleep 100"})).await;
    server.running(&running).await;
    let waiting = [server.submit(json!({})).await, server.submit(json!({"notBefore": FAR_OFF})).await];
    server.delete("/queue").await.expect(204);
    for id in &waiting {
        assert_eq!(server.run(id).await["status"], "cancelled");
    }
    assert_eq!(counts(&queue(&server).await), [0, 1, 0, 0, 0]);

    let path = format!("/runs/{running}");
    let (run, deleted) = tokio::join!(server.ended(&running), server.delete(&path));
    assert_eq!((&run["status"], deleted.status), (&json!("cancelled"), 204));
    eventually("no sandbox is left", async || server.sandboxes().is_empty()).await;
    server.delete(&format!("{path}?erase=false")).await.expect(204);
    server.delete(&path).await.expect(204);
    for gone in [path.clone(), format!("{path}/request")] {
        server.get(&gone).await.expect(404);
    }
}

#[tokio::test]
async fn a_list_is_paged_without_a_gap_or_a_repeat() {
    let server = server(&[]).await;
    server.set_queue(false).await;
    let mut ids = Vec::new();
    for _ in 0..7 {
        ids.insert(0, server.submit(json!({})).await);
    }
    let (mut seen, mut cursor) = (Vec::new(), Some(String::new()));
    while let Some(from) = cursor {
        let page = server.get(&format!("/runs?limit=3&cursor={from}")).await.expect(200);
        seen.extend(page["runs"].as_array().unwrap().iter().map(|run| run["id"].as_str().unwrap().to_owned()));
        cursor = page["nextCursor"].as_str().map(str::to_owned);
        server.submit(json!({})).await;
    }
    assert_eq!(seen, ids);
    for (query, field) in [("status=lost", "status:"), ("limit=0", "limit:"), ("cursor=x", "cursor:")] {
        server.get(&format!("/runs?{query}")).await.expect_error(400, field);
    }
}

#[tokio::test]
async fn a_wait_that_takes_too_long_answers_202() {
    let server = server(&[("WAIT_TIMEOUT", "50ms")]).await;
    let run = server.post("/runs?wait=true", request(json!({"notBefore": FAR_OFF}))).await.expect(202);
    assert_eq!(run["status"], "queued");
}

#[tokio::test]
async fn events_and_metrics_tell_of_runs_and_the_log_holds_nothing_of_a_learners() {
    let server = server(&[]).await;
    let (owner, other) = (client(&server, "owner", json!({})).await, client(&server, "other", json!({})).await);
    let (mut owners, mut others) = (owner.events(None).await, other.events(None).await);
    let run = owner.grade(json!({"command": "echo learners-words; exit 1"})).await;
    for status in ["queued", "running", "done"] {
        let event = owners.find("the next change", |event| event["type"] == "run").await.data;
        assert_eq!((&event["runId"], &event["status"]), (&run["id"], &json!(status)));
        assert_eq!(event["verdict"] == "runtime_error", status == "done");
    }
    server.set_queue(false).await;
    let waiting = other.submit(json!({})).await;
    assert_eq!(others.find("a run", |event| event["type"] == "run").await.data["runId"], waiting);

    let value = async |name: &str, label: &str| {
        let metrics = server.metrics().await;
        let line = metrics.lines().find(|line| line.starts_with(&format!("{name}{{")) && line.contains(label));
        line.unwrap_or_else(|| panic!("no {name} in {metrics}")).rsplit(' ').next().unwrap().parse::<f64>().unwrap()
    };
    assert_eq!(value("tidepool_runs_total", r#"verdict="runtime_error""#).await, 1.0);
    assert_eq!(value("tidepool_queue_depth", r#"state="ready""#).await, 1.0);
    assert_eq!(value("tidepool_run_duration_seconds_count", "").await, 1.0);
    assert!(value("tidepool_run_cpu_seconds_total", "").await > 0.0);
    eventually("the queue has an age", async || value("tidepool_queue_age_seconds", "").await > 0.0).await;
    assert!(!server.log().contains("learners-words"));
}
