//! What a worker grades, what admins see of it, and how it starts.

use std::{process::Stdio, time::Duration};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::fixtures::{fate, gate, measures, open, reached, server, unready, waits_for};
use crate::{
    grading::{Grading, assert_mentions, assert_verdicts, commands, script},
    support::{Server, Worker, eventually, in_time, merged},
};

#[tokio::test]
async fn runs_wait_for_a_worker_and_say_so_and_the_worker_shows_in_the_api_and_the_metrics() {
    let server = server(&[]).await;
    assert_eq!(server.get("/workers").await.expect(200), json!({"serverGrades": false, "workers": []}));
    let first = server.submit(json!({"command": gate("first")})).await;
    waits_for(&server, 0, "worker", "no worker is connected").await;
    measures(&server, "tidepool_queue_waiting", r#"waits_for="worker""#, 1).await;

    let worker = Worker::start(&server, "grader 'é' <1>", 1).await;
    reached(&[&worker], "first").await;
    let second = server.submit(json!({})).await;
    waits_for(&server, 0, "place", "").await;
    let view = worker.listed(&server, |view| view["running"] == 1).await;
    assert_eq!(json!([view["places"], view["version"]]), json!([1, env!("CARGO_PKG_VERSION")]));
    assert_eq!(view["environments"], json!([{"executionEnvironmentId": 0, "state": "ready"}]));
    assert_eq!(server.get("/queue").await.expect(200)["runsAtOnce"], 1);
    measures(&server, "tidepool_workers", r#"state="ready""#, 1).await;
    server.set_queue(false).await;
    waits_for(&server, 0, "queue", "").await;
    server.set_queue(true).await;

    open(&worker, "first").await;
    for id in [first, second] {
        let run = server.ended(&id).await;
        assert_eq!(fate(&run), json!(["done", 1, worker.name]));
        assert_eq!(run["digest"], server.status(0).await["digest"]);
    }
    worker.listed(&server, |view| view["graded"] == 2).await;
    let own = worker.api().await;
    own.get("/health").await.expect(204);
    own.get("/ready").await.expect(204);
    measures(&own, "tidepool_worker_deliveries_total", "graded", 2).await;
    assert_eq!(own.get("/runs").await.status, 404);
    eventually("no delivery is left", async || server.sql("SELECT count(*) FROM deliveries") == "0").await;
}

#[tokio::test]
async fn a_worker_grades_problems_checkers_and_large_outputs_by_the_servers_limits() {
    let server = server(&[("RUNS_OUTPUT_SIZE", "12MiB")]).await;
    let mut worker = Worker::prepare(&server, "a", 1);
    worker.command.env("TIDEPOOL_RUNS_OUTPUT_SIZE", "1KiB");
    worker.spawn();

    let checker = script("icpc", r#"[ "$(cat)" = "$(wc -c < "$1")" ] && exit 42; exit 43"#);
    let problem =
        json!({"timeLimit": 100, "checker": checker, "cases": [{"stdin": "x".repeat(200_000)}, {"stdin": "y"}]});
    assert!(server.put("/problems/count", problem).await.status < 300);
    for (command, verdicts) in [("wc -c", ["ok", "ok"]), ("echo 1", ["wrong_answer", "ok"])] {
        let request = json!({"problem": "count", "executionEnvironmentId": 0, "command": command});
        assert_verdicts(&server.post("/runs?wait=true", request).await.expect(200), &verdicts);
    }

    let id = server.submit(json!({"command": "head -c 10000000 /dev/zero | tr '\\0' '\\377'"})).await;
    assert_verdicts(&server.ended(&id).await, &["ok"]);
    assert!(server.get(&format!("/runs/{id}/cases/1/stdout")).await.body == vec![0xff; 10_000_000]);
    assert_mentions(&server.refuse_to_grade(json!({"checker": script("icpc", "exit 7")})).await, "checker");
}

#[tokio::test]
async fn a_server_that_grades_too_shares_the_work_with_two_workers_of_one_name() {
    let server = server(&[("RUNS_SERVER_GRADES", "true"), ("RUNS_AT_ONCE", "1")]).await;
    let twins = [Worker::start(&server, "twin", 1).await, Worker::start(&server, "twin", 1).await];
    let second_state =
        async || server.get("/workers").await.expect(200)["workers"][1]["environments"][0]["state"].clone();
    eventually("both are ready", async || second_state().await == "ready").await;
    assert_eq!(server.get("/queue").await.expect(200)["runsAtOnce"], 3);
    let ids = [server.submit(json!({"command": gate("a")})).await, server.submit(json!({"command": gate("a")})).await];
    for twin in &twins {
        reached(&[twin], "a").await;
    }
    assert_ne!(server.grade(json!({})).await["node"], "twin");
    for twin in &twins {
        open(twin, "a").await;
    }
    for id in ids {
        assert_eq!(fate(&server.ended(&id).await), json!(["done", 1, "twin"]));
    }
}

#[tokio::test]
async fn a_worker_and_a_server_of_different_releases_keep_apart_and_say_why() {
    let server = server(&[]).await;
    let worker = Worker::start(&server, "a", 1).await;
    server.sql(
        "UPDATE workers SET release = '0.0.1'; UPDATE worker_plan SET release = '9.9.9', revision = gen_random_uuid()",
    );
    let view = worker.listed(&server, |view| view["state"] == "incompatible").await;
    assert_eq!(view["version"], "0.0.1");
    unready(&worker.api().await, "the server is of release 9.9.9").await;
    server.submit(json!({})).await;
    waits_for(&server, 0, "worker", "another release").await;
}

#[tokio::test]
async fn a_worker_that_is_set_up_wrongly_stops_with_the_cause_and_no_secret() {
    let server = server(&[]).await;
    let running = Worker::start(&server, "a", 1).await;
    let variable =
        |name: &str| running.command.get_envs().find(|(own, _)| *own == name).unwrap().1.unwrap().to_str().unwrap();
    let wrong_password = variable("TIDEPOOL_DATABASE_URL").replace("password-of", "hunter2-of");
    for (name, value, words) in [
        ("TIDEPOOL_DATABASE_URL", "", "set TIDEPOOL_DATABASE_URL"),
        ("TIDEPOOL_DATABASE_URL", &wrong_password, "password authentication failed"),
        ("TIDEPOOL_BLOB_URL", "", "TIDEPOOL_BLOB_URL"),
        ("TIDEPOOL_DATA_DIR", variable("TIDEPOOL_DATA_DIR"), "another worker uses"),
    ] {
        let output = tokio::process::Command::from(Worker::prepare(&server, "b", 1).command_for_start())
            .env(name, value)
            .output();
        let output = output.await.unwrap();
        let printed = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && printed.contains(words) && !printed.contains("hunter2"),
            "{name}: {printed}"
        );
    }
    for (flag, value) in [("--places", "0"), ("--name", "a\nb"), ("--listen", "nowhere")] {
        let output = server.cli().args(["worker", flag, value]).output().await.unwrap();
        assert!(
            output.status.code() == Some(2) && String::from_utf8_lossy(&output.stderr).contains(flag),
            "{output:?}"
        );
    }
    let alone = Server::with().sqlite().env("TIDEPOOL_RUNS_SERVER_GRADES", "false");
    assert!(alone.refused().await.contains("workers need a database"));
}

#[tokio::test]
async fn a_rehearsal_names_the_lack_of_a_worker() {
    let server = server(&[]).await;
    server.put_environment(0, json!({"languages": ["bash"]})).await;
    let mut worker = Worker::start(&server, "a", 1).await;
    let flags =
        "rehearse --json -l sh -n 1 -d 10m --arrival 0 --think 2s --graded 100 --misbehave 0 -t 100s --max-verdict 1s";
    let rehearsal = server.cli().args(flags.split(' ')).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let runs = async || server.get("/runs").await.expect(200)["runs"].as_array().unwrap().len();
    eventually("the lone learner's two runs are over", async || runs().await > 2).await;

    worker.signal(Signal::TERM);
    worker.exited().await;
    waits_for(&server, 0, "worker", "no worker is connected").await;
    let before = runs().await;
    // The verdict must miss its goal.
    tokio::time::sleep(Duration::from_secs(3)).await;
    worker.spawn();
    eventually("the learner has had the late verdict", async || runs().await > before).await;
    kill_process(Pid::from_raw(rehearsal.id().unwrap() as i32).unwrap(), Signal::INT).unwrap();

    let report = in_time("the rehearsal ends", rehearsal.wait_with_output()).await.unwrap().stdout;
    let report: Value = serde_json::from_slice(&report).unwrap();
    let found = report["bottlenecks"].as_array().unwrap().iter().find(|found| found["cause"] == "workers");
    assert!(found.is_some_and(|found| found["evidence"].to_string().contains("The queue said: ")), "{report}");
}

#[tokio::test]
async fn a_worker_reuses_a_compile_within_one_key_and_runs_a_lone_runs_cases_side_by_side() {
    let server = server(&[]).await;
    server.put_environment(0, json!({"languages": ["c"]})).await;
    let worker = Worker::start(&server, "a", 2).await;
    let program = json!({"language": "c", "source": "int main(void) {}", "command": "./main"});
    for (key, shortcut) in [("ada", json!(null)), ("ada", json!("reused")), ("bob", json!(null))] {
        let run = server.grade(merged(program.clone(), json!({"key": key}))).await;
        assert_eq!(json!([run["verdict"], run["compile"]["shortcut"]]), json!(["ok", shortcut]));
    }

    let cases = commands(&["sleep 0.1", &gate("slow-lane"), &format!("{}; ./main", gate("quick-lane"))]);
    let id = server.submit(merged(program, json!({"cases": cases}))).await;
    open(&worker, "quick-lane").await;
    open(&worker, "slow-lane").await;
    assert_verdicts(&server.ended(&id).await, &["ok"; 3]);
}
