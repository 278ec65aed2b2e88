//! `POST /problems/{id}/regrade`.

use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

use crate::{
    fixtures::{Problems, SUM, client, mark, server, sum_problem},
    grading::Grading,
    support::{Api, in_time},
};

fn with_wrong_answer() -> Value {
    sum_problem(json!({"cases": [{"stdin": "1 2\n", "expectedOutput": "4\n"}], "sharedWith": ["lms"]}))
}

async fn successor(api: &Api, id: &str) -> Value {
    api.ended(api.run(id).await["retriedAs"].as_str().expect("a new run")).await
}

/// Takes one webhook, which must name the run `id`.
async fn expect_webhook(listener: &TcpListener, id: &str) {
    let (mut connection, _) = in_time("a webhook", listener.accept()).await.unwrap();
    let mut request = Vec::new();
    while !String::from_utf8_lossy(&request).contains(id) {
        assert_ne!(in_time("the run's id", connection.read_buf(&mut request)).await.unwrap(), 0);
    }
    connection.write_all(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n").await.unwrap();
    _ = connection.read_to_end(&mut request).await;
}

#[tokio::test]
async fn the_latest_run_of_each_submission_is_graded_again_with_its_webhook() {
    let server = server(&[("RUNS_WEBHOOK_HOSTS", "127.0.0.1")]).await;
    let (teacher, lms) = (client(&server, "teacher").await, client(&server, "lms").await);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    teacher.put("/problems/p", with_wrong_answer()).await.expect(201);
    let callback = format!("http://{}/", listener.local_addr().unwrap());
    let first = lms.hand_in("p", SUM, json!({"key": "ada", "metadata": {"n": 1}, "callbackUrl": callback})).await;
    assert_eq!(mark(&lms.ended(&first).await), "wrong_answer 0/1");
    expect_webhook(&listener, &first).await;

    teacher.put("/problems/p", sum_problem(json!({"sharedWith": []}))).await.expect(204);
    let mut latest = first.clone();
    for _ in 0..2 {
        assert_eq!(
            teacher.post("/problems/p/regrade", json!({})).await.expect(202),
            json!({"retried": 1, "refused": 0, "refusals": []})
        );
        let again = successor(&lms, &latest).await;
        assert_eq!((mark(&again), &again["problemVersion"]), ("ok 1/1".into(), &teacher.problem("p").await["version"]));
        assert_eq!(
            (&again["owner"], &again["key"], &again["metadata"]),
            (&json!("lms"), &json!("ada"), &json!({"n": 1}))
        );
        latest = again["id"].as_str().unwrap().into();
        expect_webhook(&listener, &latest).await;
    }
    assert_eq!(teacher.post("/problems/p/regrade?outdated=true", json!({})).await.expect(202)["retried"], 0);
    assert_eq!(teacher.listed("problem=p&latest=true").await, [latest]);
    assert_eq!(mark(&lms.run(&first).await), "wrong_answer 0/1");
}

#[tokio::test]
async fn a_waiting_run_moves_to_the_new_version_and_one_that_no_longer_fits_is_named() {
    let server = server(&[]).await;
    server.put("/problems/p", with_wrong_answer()).await.expect(201);
    let misfit = server.hand_in("p", SUM, json!({"files": [{"path": "notes.txt"}]})).await;
    server.ended(&misfit).await;
    server.set_queue(false).await;
    let (waiting, withdrawn) = (server.hand_in("p", SUM, json!({})).await, server.hand_in("p", SUM, json!({})).await);
    server.delete(&format!("/runs/{withdrawn}")).await.expect(204);
    server.put("/problems/p", sum_problem(json!({"accept": ["*.sh"]}))).await.expect(204);

    // The second of two regrades finds the new run waiting at the newest version.
    let regrade = async || server.post("/problems/p/regrade", json!({})).await.expect(202);
    let (one, other) = tokio::join!(regrade(), regrade());
    assert_eq!(one["retried"].as_u64().unwrap() + other["retried"].as_u64().unwrap(), 1);
    let refusal = &one["refusals"][0];
    assert!(refusal["id"] == *misfit && refusal["message"].as_str().unwrap().contains("notes.txt"), "{one}");
    server.set_queue(true).await;
    assert_eq!(server.run(&waiting).await["status"], "cancelled");
    assert_eq!(mark(&successor(&server, &waiting).await), "ok 1/1");
    assert!(server.run(&withdrawn).await.get("retriedAs").is_none());
}

#[tokio::test]
async fn a_regrade_keeps_to_its_callers_cap_and_the_rest_follows_later() {
    let server = server(&[]).await;
    let created = server.post("/tokens", json!({"name": "teacher", "maxQueuedRuns": 1})).await.expect(200);
    let teacher = server.with_token(created["token"].as_str());
    teacher.put("/problems/p", with_wrong_answer()).await.expect(201);
    let runs = [teacher.solve("p", SUM).await, teacher.solve("p", SUM).await];
    teacher.put("/problems/p", sum_problem(json!({}))).await.expect(204);
    for (run, refused) in runs.iter().zip([1, 0]) {
        server.set_queue(false).await;
        let regraded = teacher.post("/problems/p/regrade?outdated=true", json!({})).await.expect(202);
        assert!(regraded["retried"] == 1 && regraded["refused"] == refused, "{regraded}");
        server.set_queue(true).await;
        assert_eq!(mark(&successor(&teacher, run["id"].as_str().unwrap()).await), "ok 1/1");
    }
}

#[tokio::test]
async fn the_cases_of_a_run_that_a_regrade_has_moved_to_another_environment_can_be_read() {
    let server = server(&[]).await;
    server.put_environment(1, json!({"languages": ["bash"]})).await;
    server.put("/problems/p", sum_problem(json!({}))).await.expect(201);
    let first = server.hand_in("p", SUM, json!({"executionEnvironmentId": 0})).await;
    server.ended(&first).await;
    server.put("/problems/p", sum_problem(json!({"executionEnvironmentId": 1}))).await.expect(204);
    assert_eq!(server.post("/problems/p/regrade", json!({})).await.expect(202)["retried"], 1);
    let again = successor(&server, &first).await;
    assert_eq!(again["executionEnvironmentId"], 1);
    server.get(&format!("/runs/{}/cases", again["id"].as_str().unwrap())).await.expect(200);
}

#[tokio::test]
async fn a_problems_run_is_retried_only_once() {
    let server = server(&[]).await;
    server.put("/problems/p", sum_problem(json!({}))).await.expect(201);
    let first = server.hand_in("p", SUM, json!({})).await;
    server.ended(&first).await;
    let retry = async || server.post(&format!("/runs/{first}/retry"), json!({})).await;
    tokio::join!(retry(), retry());
    let again = successor(&server, &first).await;
    let again = again["id"].as_str().unwrap();
    retry().await.expect_error(409, again);
    assert_eq!(server.listed("problem=p&latest=true").await, [again]);
}

#[tokio::test]
async fn a_retry_follows_its_problem_out_of_the_environment_that_its_request_names() {
    let server = server(&[]).await;
    server.put_environment(1, json!({"languages": ["bash"]})).await;
    server.put("/problems/p", sum_problem(json!({}))).await.expect(201);
    let mut latest = server.hand_in("p", SUM, json!({"executionEnvironmentId": 0})).await;
    server.ended(&latest).await;
    for fields in [json!({"executionEnvironmentId": 1}), json!({})] {
        server.put("/problems/p", sum_problem(fields)).await.expect(204);
        server.post(&format!("/runs/{latest}/retry"), json!({})).await.expect(202);
        let again = successor(&server, &latest).await;
        assert_eq!(again["executionEnvironmentId"], 1);
        latest = again["id"].as_str().unwrap().into();
    }
}
