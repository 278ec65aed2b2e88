//! What is accepted, from whom, and how often.

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    client,
    grading::{Grading, request},
    server,
    support::{Api, Reply},
};

pub async fn keyed(api: &Api, key: &str, body: &str) -> Reply {
    Reply::of(api.request(Method::POST, "/runs").header("Idempotency-Key", key).body(body.to_owned())).await
}

#[tokio::test]
async fn bad_input_names_its_field_and_queues_nothing() {
    let server = server(&[]).await;
    let file = |file: Value| json!({"files": [file]});
    for (changes, field) in [
        (json!({"command": null}), "command:"),
        (json!({"command": " "}), "command:"),
        (json!({"command": "a\0"}), "command:"),
        (json!({"compile": "x".repeat(70_000)}), "compile:"),
        (json!({"executionEnvironmentId": "0"}), "executionEnvironmentId:"),
        (file(json!({"path": "../a"})), "files[0].path: must stay in the workspace"),
        (file(json!({"path": "a/../../b"})), "files[0].path: must stay in the workspace"),
        (file(json!({"path": "/tmp/a"})), "files[0].path: must stay in the workspace"),
        (file(json!({"path": "./"})), "files[0].path:"),
        (file(json!({"path": "x".repeat(256)})), "files[0].path:"),
        (file(json!({"path": "a/", "text": "x"})), "files[0].path:"),
        (file(json!({"text": "x"})), "files[0].path: is required"),
        (file(json!({"path": "a", "content": "not base64!"})), "files[0].content:"),
        (file(json!({"path": "a", "content": "", "text": ""})), "files[0].content:"),
        (file(json!({"path": "a", "mode": "4755"})), "files[0].mode:"),
        (file(json!({"path": "a", "mode": 755})), "files[0].mode:"),
        (json!({"files": [{"path": "a"}, {"path": "./a"}]}), "files[1].path:"),
        (json!({"files": [{"path": "a"}, {"path": "a/b"}]}), "files[1].path:"),
        (json!({"files": [{"path": "a/b"}], "cases": [file(json!({"path": "a"}))]}), "cases[0].files[0].path:"),
        (json!({"cases": []}), "cases:"),
        (json!({"cases": [{}], "stdin": ""}), "stdin:"),
        (json!({"cases": [{"expectedOuput": "3"}]}), "cases[0].expectedOuput:"),
        (json!({"cases": [{"name": "a"}, {"name": "a"}]}), "cases[1].name:"),
        (json!({"cases": [{}, {"timeLimit": 0}]}), "cases[1].timeLimit:"),
        (json!({"cases": [{"collect": ["../*"]}]}), "cases[0].collect[0]: must stay in the workspace"),
        (json!({"collect": ["[a"]}), "collect[0]:"),
        (json!({"cpuTimeLimit": -1}), "cpuTimeLimit:"),
        (json!({"timeLimit": 1e300}), "timeLimit: is in seconds, and at most 3600 (TIDEPOOL_RUNS_LONGEST_TIME_LIMIT)"),
        (json!({"environment": {"A=B": "c"}}), "environment:"),
        (json!({"compare": "fuzzy"}), "compare:"),
        (json!({"tolerance": 0.1}), "tolerance:"),
        (json!({"compare": "tokens", "tolerance": -1}), "tolerance:"),
        (json!({"priority": 0}), "priority:"),
        (json!({"priority": 101}), "priority:"),
        (json!({"key": ""}), "key:"),
        (json!({"notBefore": "2027-01-01T08:00:00"}), "notBefore:"),
        (json!({"metadata": {"a": "x".repeat(20_000)}}), "metadata:"),
        (json!({"callbackUrl": "graded"}), "callbackUrl:"),
    ] {
        server.post("/runs", request(changes)).await.expect_error(400, field);
    }
    server
        .post("/runs", request(json!({"executionEnvironmentId": 9})))
        .await
        .expect_error(404, "executionEnvironmentId:");
    server.post("/runs?wait=soon", request(json!({}))).await.expect_error(400, "wait:");
    keyed(&server, &"k".repeat(300), &request(json!({})).to_string()).await.expect_error(400, "Idempotency-Key:");
    server.get("/runs/not-an-id").await.expect(404);
    assert_eq!(server.listed("").await, [""; 0]);
}

#[tokio::test]
async fn a_request_comes_back_as_it_was_sent_and_null_counts_as_absent() {
    let server = server(&[]).await;
    let body = "{\"command\": \"cat a\\r\\necho b\\r\\n\", \"executionEnvironmentId\": 0,\r\n \"cases\": null, \
        \"files\": [{\"path\": \"a\", \"content\": \"YW\\r\\nE\", \"text\": null}], \"timeLimit\": 100}";
    let run =
        Reply::of(server.request(Method::POST, "/runs?wait=true").body(format!("\u{feff}{body}"))).await.expect(200);
    assert_eq!(run["cases"][0]["stdout"], "aab\n");
    assert_eq!(server.get(&format!("/runs/{}/request", run["id"].as_str().unwrap())).await.text(), body);
}

#[tokio::test]
async fn an_idempotency_key_drops_duplicates_within_one_token() {
    let mut server = server(&[]).await;
    let body = r#"{"executionEnvironmentId": 0, "command": "true", "metadata": {"a": 1, "b": 2}}"#;
    let answers = join_all((0..20).map(|_| keyed(&server, "once", body))).await;
    let id = answers[0].expect(202)["id"].as_str().unwrap().to_owned();
    assert!(answers.iter().all(|answer| answer.expect(202)["id"] == id));
    assert_eq!(server.listed("").await, [&*id]);

    server.ended(&id).await;
    server.restart().await;
    let reordered = r#"{"metadata":{"b":2,"a":1},"command":"true","executionEnvironmentId":0}"#;
    assert_eq!(keyed(&server, "once", reordered).await.expect(202), json!({"id": id, "status": "done"}));
    keyed(&server, "once", &body.replace("true", "false")).await.expect_error(409, "Idempotency-Key");
    assert_ne!(keyed(&client(&server, "other", json!({})).await, "once", body).await.expect(202)["id"], id);
}

#[tokio::test]
async fn a_full_queue_answers_429_and_still_knows_a_repeat() {
    let server = server(&[("QUEUE_LENGTH", "3"), ("QUEUE_SIZE", "2KiB")]).await;
    server.set_queue(false).await;
    let body = request(json!({})).to_string();
    let first = keyed(&server, "first", &body).await.expect(202);
    server
        .post("/runs", request(json!({"stdin": "x".repeat(2000)})))
        .await
        .expect_error(429, "TIDEPOOL_RUNS_QUEUE_SIZE");
    let answers = join_all((0..10).map(|_| server.post("/runs", request(json!({}))))).await;
    let refused: Vec<_> = answers.iter().filter(|answer| answer.status != 202).collect();
    assert_eq!(refused.len(), 8);
    refused[0].expect_error(429, "3 (TIDEPOOL_RUNS_QUEUE_LENGTH)");
    assert_ne!(refused[0].header("retry-after"), "");
    assert_eq!(keyed(&server, "first", &body).await.expect(202), first);

    server.delete("/queue").await.expect(204);
    server.submit(json!({})).await;
}

#[tokio::test]
async fn a_client_has_only_its_own_runs_within_its_caps() {
    let server = server(&[]).await;
    server.put_environment(1, json!({})).await;
    server.set_queue(false).await;
    let owner = client(&server, "owner", json!({"maxQueuedRuns": 1, "maxPriority": 20, "environments": [0]})).await;
    let other = client(&server, "other", json!({})).await;
    owner.post("/runs", request(json!({"priority": 21}))).await.expect_error(403, "maxPriority");
    owner.post("/runs", request(json!({"executionEnvironmentId": 1}))).await.expect_error(403, "environments");
    let id = owner.submit(json!({})).await;
    assert_eq!(owner.run(&id).await["priority"], 20);
    owner.post("/runs", request(json!({}))).await.expect_error(429, "maxQueuedRuns");

    let others = other.submit(json!({})).await;
    let path = format!("/runs/{id}");
    other.get(&format!("{path}?wait=true")).await.expect(404);
    other.get(&format!("{path}/request")).await.expect(404);
    other.delete(&path).await.expect(404);
    other.post(&format!("{path}/retry"), json!({})).await.expect(404);
    for reply in [other.get("/queue").await, other.delete("/queue").await, other.put("/queue", json!({})).await] {
        reply.expect(403);
    }
    assert_eq!(other.listed("status=queued").await, [&*others]);
    assert_eq!(server.listed("").await, [&*others, &id]);

    server.delete(&path).await.expect(204);
    let again = server.post(&format!("{path}/retry"), json!({})).await.expect(202);
    assert_eq!(owner.run(again["id"].as_str().unwrap()).await["priority"], 20);
}

#[tokio::test]
async fn a_client_cannot_reach_the_runner_of_its_own_run() {
    let server = server(&[]).await;
    let owner = client(&server, "owner", json!({})).await;
    let id = owner.submit(json!({"command": "sleep 100"})).await;
    assert!(owner.runner(&server.busy_runner(0).await).is_gone().await);
    owner.delete(&format!("/runs/{id}")).await.expect(204);
}
