//! Versions, and what is kept and freed.

use std::fs;

use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    fixtures::{Problems, SUM, client, mark, server, stored_bytes, submission, sum_problem},
    grading::Grading,
    support::{Reply, Server, eventually, merged},
};

const SIZE: usize = 300_000;

/// A problem whose answer is its input: `SIZE` times the letter.
fn echo_problem(letter: &str) -> Value {
    let text = letter.repeat(SIZE);
    sum_problem(json!({"cases": [{"stdin": text, "expectedOutput": text}]}))
}

#[tokio::test]
async fn each_content_is_a_version_and_a_run_names_the_one_that_graded_it() {
    let mut server = server(&[]).await;
    let first = server.put("/problems/sum", sum_problem(json!({}))).await.expect(201)["version"].clone();
    server.put("/problems/sum", sum_problem(json!({"sharedWith": ["lms"]}))).await.expect(204);
    assert_eq!(server.problem("sum").await["version"], first);
    let run = server.solve("sum", SUM).await;
    assert_eq!((mark(&run), &run["problem"], &run["problemVersion"]), ("ok 1/1".into(), &json!("sum"), &first));

    server.patch("/problems/sum", json!({"cpuTimeLimit": 40})).await.expect(204);
    server.restart().await;
    let (problem, run) = (server.problem("sum").await, server.solve("sum", SUM).await);
    assert!(problem["version"] != first && problem["sharedWith"] == json!(["lms"]), "{problem}");
    assert_eq!((&run["problemVersion"], &run["limits"]["cpuTimeLimit"]), (&problem["version"], &json!(40.0)));
    assert_eq!(server.get("/problems/sum/cases/1/expectedOutput").await.text(), "3\n");
    for path in ["0/stdin", "2/stdin", "1/stdout"] {
        server.get(&format!("/problems/sum/cases/{path}")).await.expect(404);
    }
}

#[tokio::test]
async fn data_is_stored_once_and_freed_when_no_run_needs_it() {
    let mut server = server(&[]).await;
    for (id, letter) in [("a", "a"), ("twin", "a"), ("unused", "u")] {
        server.put(&format!("/problems/{id}"), echo_problem(letter)).await.expect(201);
    }
    assert_eq!(stored_bytes(&server) as usize / SIZE, 2);
    server.set_queue(false).await;
    let waiting = server.hand_in("a", "cat", json!({})).await;
    server.put("/problems/a", echo_problem("b")).await.expect(204);
    server.delete("/problems/twin").await.expect(204);
    server.restart().await;
    server.delete("/problems/unused").await.expect(204);
    eventually("a sweep has passed", async || stored_bytes(&server) as usize / SIZE == 2).await;

    server.set_queue(true).await;
    let run = server.ended(&waiting).await;
    let printed = run["cases"][0]["stdout"].as_str().unwrap();
    assert!(
        mark(&run) == "ok 1/1" && printed.starts_with('a') && printed.len() < SIZE / 10,
        "{:.500}",
        run.to_string()
    );
    eventually("the old version is freed", async || stored_bytes(&server) as usize / SIZE == 1).await;
    server.delete("/problems/a").await.expect(204);
    eventually("nothing is left", async || stored_bytes(&server) == 0).await;
    assert_eq!(mark(&server.run(&waiting).await), "ok 1/1");
}

#[tokio::test]
async fn submissions_are_graded_while_their_problem_is_replaced_again_and_again() {
    let server = server(&[]).await;
    server.put("/problems/p", echo_problem("0")).await.expect(201);
    for round in 1..8 {
        let put = server.put("/problems/p", echo_problem(&round.to_string()));
        let (put, one, other) = tokio::join!(put, server.solve("p", "cat"), server.solve("p", "cat"));
        put.expect(204);
        assert!([one, other].iter().all(|run| run["verdict"] == "ok" && run["attempts"] == 1));
    }
}

#[tokio::test]
async fn a_submission_brings_only_accepted_files_and_no_cases_or_limits() {
    let server = server(&[]).await;
    let test = json!({"path": "test.sh", "text": ". ./sum.sh", "access": "readonly"});
    let problem = json!({"executionEnvironmentId": 0, "command": "bash test.sh", "files": [test], "accept": ["sum.sh", "lib/*.sh"]});
    server.put("/problems/p", sum_problem(problem)).await.expect(201);
    let with = |path: &str| json!({"problem": "p", "files": [{"path": "sum.sh", "text": SUM}, {"path": path}]});
    assert_eq!(mark(&server.post("/runs?wait=true", with("lib/a.sh")).await.expect(200)), "ok 1/1");
    for path in ["conftest.py", "test.sh", "lib/deep/a.sh"] {
        server.post("/runs", with(path)).await.expect_error(400, path);
    }
    for (field, value) in
        [("timeLimit", json!(5)), ("cases", json!([{}])), ("command", json!("echo 3")), ("accept", json!(["*"]))]
    {
        server.post("/runs", merged(with("lib/a.sh"), json!({field: value}))).await.expect_error(400, field);
    }
    server.post("/runs", submission("q", SUM)).await.expect_error(404, "no problem \"q\"");
}

#[tokio::test]
async fn a_repeated_submission_is_answered_after_its_problem_has_gone() {
    let server = server(&[]).await;
    server.put("/problems/p", sum_problem(json!({"language": "bash"}))).await.expect(201);
    let submit = async || {
        let request = server.request(Method::POST, "/runs").header("Idempotency-Key", "k");
        Reply::of(request.json(&json!({"problem": "p", "source": SUM}))).await.expect(202)["id"].clone()
    };
    let first = submit().await;
    server.delete("/problems/p").await.expect(204);
    assert_eq!(submit().await, first);
}

#[tokio::test]
async fn a_token_stores_only_so_much_and_leaves_others_their_share() {
    let server = server(&[("PROBLEMS_PER_TOKEN", "2"), ("PROBLEMS_TOKEN_SIZE", "400000")]).await;
    let (ada, bob) = (client(&server, "ada").await, client(&server, "bob").await);
    ada.put("/problems/a", echo_problem("a")).await.expect(201);
    ada.put("/problems/a", echo_problem("b")).await.expect(204);
    ada.put("/problems/b", echo_problem("c")).await.expect_error(409, "TIDEPOOL_PROBLEMS_TOKEN_SIZE");
    ada.put("/problems/b", sum_problem(json!({}))).await.expect(201);
    ada.put("/problems/c", sum_problem(json!({}))).await.expect_error(409, "TIDEPOOL_PROBLEMS_PER_TOKEN");
    bob.put("/problems/c", echo_problem("d")).await.expect(201);
    eventually("what was refused is freed", async || stored_bytes(&server) as usize / SIZE == 2).await;
}

#[tokio::test]
async fn an_owner_who_is_over_the_limit_can_still_revoke_sharing() {
    let mut server = Server::with().sqlite().env("TIDEPOOL_PROBLEMS_PER_TOKEN", "1").start().await;
    server.put_environment(0, json!({"languages": ["bash"]})).await;
    server.put("/problems/a", sum_problem(json!({"sharedWith": ["lms"]}))).await.expect(201);
    // As if it had been put under a higher limit.
    fs::copy(server.data_dir().join("problems/a.json"), server.data_dir().join("problems/b.json")).unwrap();
    server.restart().await;
    server.patch("/problems/a", json!({"sharedWith": []})).await.expect(204);
    server.put("/problems/c", sum_problem(json!({}))).await.expect_error(409, "TIDEPOOL_PROBLEMS_PER_TOKEN");
}

#[tokio::test]
async fn a_damaged_record_costs_only_its_own_problem() {
    let mut server = Server::with().sqlite().start().await;
    server.put_environment(0, json!({"languages": ["bash"]})).await;
    for id in ["a", "b"] {
        server.put(&format!("/problems/{id}"), echo_problem(id)).await.expect(201);
    }
    let record = server.data_dir().join("problems/a.json");
    fs::write(&record, fs::read_to_string(&record).unwrap().replace(r#""format":1"#, r#""format":2"#)).unwrap();
    server.restart().await;
    server.logged(&["cannot free the data"]).await;
    assert_eq!(stored_bytes(&server) as usize / SIZE, 2);
    server.get("/problems/a").await.expect_error(500, "it has format 2");
    assert_eq!(mark(&server.solve("b", "cat").await), "ok 1/1");
    server.delete("/problems/a").await.expect(204);
    eventually("its data is freed", async || stored_bytes(&server) as usize / SIZE == 1).await;
}
