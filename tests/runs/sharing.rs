//! What one token can do to the others, and one learner to the class.

use serde_json::{Value, json};

use crate::{
    client,
    grading::{Grading, assert_verdicts, column, gate, request},
    server,
    support::{EventStream, eventually},
};

const YEAR_9999: &str = "9999-01-01T00:00:00Z";

fn endless() -> Value {
    json!({"command": "sleep 3599", "timeLimit": 3600, "cases": vec![json!({}); 1000], "priority": 100})
}

async fn made_way(events: &mut EventStream, id: &str, reason: &str) {
    let is_it =
        |event: &Value| event["runId"] == id && event["cause"].as_str().is_some_and(|text| text.contains(reason));
    events.find("the run makes way", is_it).await;
}

#[tokio::test]
async fn a_token_with_nothing_running_gets_a_spare_place_whatever_the_priorities() {
    let server = server(&[("AT_ONCE", "2")]).await;
    let (hog, other) = (client(&server, "hog", json!({})).await, client(&server, "other", json!({})).await);
    let long = [hog.submit(endless()).await, hog.submit(endless()).await, hog.submit(endless()).await];
    hog.running(&long[1]).await;
    let started = hog.run(&long[1]).await["startedAt"].clone();
    for _ in 0..2 {
        assert_eq!(other.grade(json!({"priority": 1})).await["verdict"], "ok");
    }
    assert_eq!(hog.listed("status=running").await, [&*long[1], &long[0]]);
    assert_eq!(hog.run(&long[1]).await["startedAt"], started);
}

#[tokio::test]
async fn without_a_spare_place_or_a_runner_a_run_is_preempted_and_keeps_its_cases_and_deliveries() {
    for (spare_places, environment) in [("0", json!({})), ("16", json!({"maxRunners": 1}))] {
        let server = server(&[("AT_ONCE", "1"), ("SPARE_PLACES", spare_places), ("SPARE_AFTER", "200ms")]).await;
        server.put_environment(0, environment).await;
        let (hog, other) = (client(&server, "hog", json!({})).await, client(&server, "other", json!({})).await);
        let mut events = hog.events(None).await;
        // The first gate opens only in the first runner, so the run ends only if that case is not graded again.
        let cases = json!([{"command": gate("first")}, {"command": format!("touch second; {}", gate("second"))}]);
        let long = hog.submit(json!({"cases": cases, "priority": 100})).await;
        let second = format!("/runners/{}/files/raw?path=second", server.busy_runner(0).await);
        server.open_gate(0, "first").await;
        eventually("the second case runs", async || server.get(&second).await.status == 200).await;

        // More often than a run has deliveries.
        for _ in 0..4 {
            hog.running(&long).await;
            assert_eq!(other.ended(&other.submit(json!({"priority": 1})).await).await["verdict"], "ok");
            made_way(&mut events, &long, "a token that had nothing running").await;
        }
        eventually("the long run ends", async || {
            server.open_gate(0, "second").await;
            hog.run(&long).await["status"] == "done"
        })
        .await;
        let run = hog.run(&long).await;
        assert_verdicts(&run, &["ok", "ok"]);
        assert_eq!(run["attempts"], 1);
    }
}

#[tokio::test]
async fn a_long_run_yields_between_cases_to_its_own_token_and_goes_on_after_a_crash_where_it_was() {
    let mut server = server(&[("AT_ONCE", "1"), ("TIME_SLICE", "10ms"), ("SPARE_AFTER", "10ms")]).await;
    let mut events = server.events(None).await;
    let cases = json!([{"command": format!("{}; sleep 2; echo first", gate("first"))}, {"command": "cat built"}]);
    let long = server.submit(json!({"compile": "echo second > built", "cases": cases, "key": "k"})).await;
    server.running(&long).await;
    let same_key = server.submit(json!({"key": "k"})).await;
    let short = server.submit(json!({"command": gate("short")})).await;
    eventually("the next runner is at hand", async || server.runners_in(0, "leased").await.len() == 2).await;
    eventually("the short run starts", async || {
        server.open_gate(0, "first").await;
        server.run(&short).await["status"] == "running"
    })
    .await;
    made_way(&mut events, &long, "runs that have waited").await;
    assert_eq!(server.run(&same_key).await["status"], "queued");

    server.restart().await;
    let run = server.ended(&long).await;
    assert_eq!((column(&run, "stdout"), &run["attempts"]), (json!(["first\n", "second\n"]), &json!(1)));
}

#[tokio::test]
async fn a_run_that_is_slow_to_compile_and_quick_to_test_does_not_yield() {
    let server = server(&[("AT_ONCE", "1"), ("TIME_SLICE", "10ms"), ("SPARE_AFTER", "10ms")]).await;
    let first = server.submit(json!({"compile": "sleep 3", "cases": [{}, {}, {}]})).await;
    server.grade(json!({})).await;
    assert_verdicts(&server.run(&first).await, &["ok"; 3]);
    assert!(!server.metrics().await.contains("yielded"));
}

#[tokio::test]
async fn a_token_that_fills_the_queue_leaves_room_for_the_others() {
    let server = server(&[("QUEUE_LENGTH", "12"), ("QUEUE_SIZE", "120000")]).await;
    for (padding, setting) in [(0, "TIDEPOOL_RUNS_QUEUE_LENGTH"), (19_000, "TIDEPOOL_RUNS_QUEUE_SIZE")] {
        let never = request(json!({"notBefore": YEAR_9999, "stdin": "x".repeat(padding)}));
        let mut accepted = Vec::new();
        for name in ["first", "second"] {
            let hog = client(&server, &format!("{name}-{padding}"), json!({})).await;
            let mut count = 0;
            while count < 100 && hog.post("/runs", never.clone()).await.status == 202 {
                count += 1;
            }
            hog.post("/runs", never.clone()).await.expect_error(429, setting);
            accepted.push(count);
        }
        assert_eq!(accepted, if padding == 0 { [12, 6] } else { [6, 3] });
        assert_eq!(server.grade(json!({"stdin": "x".repeat(padding)})).await["verdict"], "ok");
        server.delete("/queue").await.expect(204);
    }
}

#[tokio::test]
async fn room_is_taken_from_the_token_that_holds_most_which_keeps_its_verdicts_and_is_told() {
    let server = server(&[("KEEP_SIZE", "1MiB")]).await;
    let (hog, other) = (client(&server, "hog", json!({})).await, client(&server, "other", json!({})).await);
    let kept = other.grade(json!({"command": "echo kept"})).await;
    let mut events = hog.events(None).await;
    let large = json!({"command": "cat; exit 3", "stdin": "x".repeat(400_000), "metadata": {"learner": 7}});
    let mut runs = Vec::new();
    for _ in 0..3 {
        runs.push(hog.grade(large.clone()).await);
    }
    let id = |index: usize| runs[index]["id"].as_str().unwrap();
    eventually("two are trimmed", async || hog.run(id(1)).await["trimmed"] == true).await;

    let trimmed = hog.run(id(0)).await;
    for field in ["verdict", "metadata", "score", "limits", "finishedAt"] {
        assert_eq!(trimmed[field], runs[0][field], "{field}");
    }
    for field in ["verdict", "exitCode", "wallTimeMs", "cpuTimeMs", "memoryKb"] {
        assert_eq!(column(&trimmed, field), column(&runs[0], field), "{field}");
    }
    assert_eq!((column(&trimmed, "stdout"), &trimmed["truncated"]), (json!([""]), &json!(true)));
    hog.get(&format!("/runs/{}/request", id(0))).await.expect_error(410, "to make room");
    assert_eq!((hog.run(id(2)).await, other.run(kept["id"].as_str().unwrap()).await), (runs[2].clone(), kept));

    let event = events.find("the eviction", |event| event["type"] == "eviction").await.data;
    assert_eq!((&event["action"], &event["runIds"][0]), (&json!("trimmed"), &json!(id(0))));
    server.logged(&["trimmed", "hog", "TIDEPOOL_RUNS_KEEP_SIZE"]).await;
    let is_counted = |line: &str| line.starts_with("tidepool_run_evictions_total") && line.ends_with(" 2");
    eventually("the metric counts them", async || server.metrics().await.lines().any(is_counted)).await;
}

#[tokio::test]
async fn max_lease_time_ends_leases_and_no_run() {
    let server = server(&[]).await;
    server.put_environment(0, json!({"maxLeaseTime": 1})).await;
    let id = server.submit(json!({"command": gate("go")})).await;
    let runner = server.busy_runner(0).await;
    let lease = server.claim(0).await;
    eventually("the later lease ends", async || !server.sandboxes().contains(&lease.id)).await;
    assert_eq!(server.busy_runner(0).await, runner);
    server.open_gate(0, "go").await;
    let run = server.ended(&id).await;
    assert_eq!((&run["verdict"], &run["attempts"]), (&json!("ok"), &json!(1)));
}

#[tokio::test]
async fn a_new_environment_with_the_same_id_grades_no_earlier_run_until_an_admin_retries_them_all() {
    let mut server = server(&[]).await;
    server.put_environment(1, json!({})).await;
    let owner = client(&server, "owner", json!({})).await;
    server.set_queue(false).await;
    let mut old = Vec::new();
    for changes in
        [json!({}), json!({"key": "k"}), json!({"notBefore": YEAR_9999}), json!({"executionEnvironmentId": 1})]
    {
        old.push(owner.submit(changes).await);
    }
    server.delete_environments().await.unwrap();
    server.put_environment(0, json!({})).await;
    let new = owner.submit(json!({})).await;
    server.restart().await;
    server.set_queue(true).await;
    assert_eq!(owner.ended(&new).await["verdict"], "ok");
    for id in &old {
        let run = owner.ended(id).await;
        assert!(run["status"] == "failed" && run["error"].as_str().unwrap().contains("has been deleted"), "{run}");
    }

    owner.post("/queue/retry", json!({})).await.expect(403);
    let only_one = server.post("/queue/retry?executionEnvironmentId=1", json!({})).await.expect(200);
    assert_eq!((&only_one["retried"], &only_one["refusals"][0]["id"]), (&json!(0), &json!(old[3])));
    let printed = server.cli().args(["runs", "retry", "--failed"]).output().await.unwrap();
    let (stdout, stderr) = (String::from_utf8_lossy(&printed.stdout), String::from_utf8_lossy(&printed.stderr));
    assert!(!printed.status.success() && stdout.contains("retried 3") && stderr.contains(&old[3]), "{printed:?}");
    assert_eq!(server.listed("status=failed").await, [&*old[3]]);
    let again = owner.ended(owner.run(&old[0]).await["retriedAs"].as_str().unwrap()).await;
    assert_eq!((&again["verdict"], &again["owner"]), (&json!("ok"), &json!("owner")));
}
