//! Which environments a worker grades in, and what a change to one does.

use serde_json::json;

use super::fixtures::{fate, gate, open, reached, server, waits_at, waits_for};
use crate::{
    grading::{Grading, assert_mentions, assert_verdicts, column},
    support::{Worker, eventually},
};

#[path = "../../images/fixtures.rs"]
mod images;

#[tokio::test]
async fn a_run_is_graded_by_the_last_update_and_not_on_a_worker_once_that_forbids_it() {
    let server = server(&[]).await;
    let worker = Worker::start(&server, "a", 1).await;
    for memory in [70, 80, 90] {
        server
            .put_environment(0, json!({"memoryLimit": memory / 20 * 20, "variables": {"WORD": memory.to_string()}}))
            .await;
        let run = server.grade(json!({"command": "echo $WORD"})).await;
        assert_eq!(column(&run, "stdout"), json!([format!("{memory}\n")]));
        assert_eq!(run["limits"]["memoryLimit"], memory / 20 * 20);
    }

    let id = server.submit(json!({"command": gate("a")})).await;
    reached(&[&worker], "a").await;
    server.put_environment(0, json!({"workers": false})).await;
    assert_eq!(server.get("/execution-environments/0").await.expect(200)["workers"], false);
    waits_for(&server, 0, "worker", "environment 0 does not allow workers").await;
    eventually("its program has ended", async || !waits_at(&worker, "a")).await;
    server.put_environment(0, json!({"workers": null})).await;
    open(&worker, "a").await;
    assert_eq!(fate(&server.ended(&id).await), json!(["done", 1, "a"]));
}

#[tokio::test]
async fn the_runs_of_a_deleted_environment_fail_also_if_another_gets_its_id() {
    let server = server(&[]).await;
    let worker = Worker::start(&server, "a", 1).await;
    for is_replaced in [true, false] {
        let ids = [server.submit(json!({"command": gate("a")})).await, server.submit(json!({})).await];
        reached(&[&worker], "a").await;
        server.set_queue(false).await;
        server.delete("/execution-environments/0").await.expect(204);
        if is_replaced {
            server.put_environment(0, json!({})).await;
        }
        server.set_queue(true).await;
        for id in ids {
            assert_mentions(&server.ended(&id).await["error"], "environment 0 has been deleted");
        }
        eventually("its program has ended", async || !waits_at(&worker, "a")).await;
    }
    worker.listed(&server, |view| view["environments"] == json!([])).await;
}

#[tokio::test]
async fn a_worker_that_lacks_the_pinned_image_says_why_takes_other_runs_and_recovers() {
    let [theirs, own] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let write = |directory: &tempfile::TempDir, version: &str| {
        let layers = [images::programs(&["/bin/bash", "/bin/cat"]), images::layer(&[&format!("version={version}")])];
        images::docker_archive(&directory.path().join("staged"), &layers);
        std::fs::rename(directory.path().join("staged"), directory.path().join("a.tar")).unwrap();
    };
    write(&theirs, "one");
    let server = server(&[("IMAGES_DIRECTORY", theirs.path().to_str().unwrap())]).await;
    server.put_environment(1, json!({"image": "docker-archive:a.tar"})).await;
    let mut worker = Worker::prepare(&server, "a", 1);
    worker.command.env("TIDEPOOL_IMAGES_DIRECTORY", own.path());
    worker.spawn();

    let id = server.submit(json!({"executionEnvironmentId": 1, "command": "cat /version"})).await;
    waits_for(&server, 1, "worker", "worker a cannot grade in environment 1").await;
    let view = worker.listed(&server, |view| view["environments"][1]["state"] == "failed").await;
    assert_mentions(&view["environments"][1]["reason"], "a.tar");
    assert_verdicts(&server.grade(json!({})).await, &["ok"]);
    write(&own, "two");
    waits_for(&server, 1, "worker", "the server has pinned sha256:").await;
    write(&own, "one");
    let run = server.ended(&id).await;
    assert_eq!((fate(&run), column(&run, "stdout")), (json!(["done", 1, "a"]), json!(["one"])));
    assert_eq!(run["digest"], server.status(1).await["digest"]);
}

#[tokio::test]
async fn another_machines_host_serves_only_with_consent_and_results_name_its_digest() {
    let server = server(&[]).await;
    server.put_environment(0, json!({"languages": ["bash"]})).await;
    let [mut strict, mut lenient] = ["strict", "lenient"].map(|name| Worker::prepare(&server, name, 1));
    strict.command.env("TIDEPOOL_LOCAL_HOST_PATHS", "/srv");
    strict.spawn();
    let id = server.submit(json!({"language": "bash", "source": "echo hi", "command": null})).await;
    waits_for(&server, 0, "worker", "TIDEPOOL_WORKER_REQUIRE_DIGEST").await;
    lenient.command.env("TIDEPOOL_LOCAL_HOST_PATHS", "/srv").env("TIDEPOOL_WORKER_REQUIRE_DIGEST", "false");
    lenient.spawn();
    let run = server.ended(&id).await;
    assert_eq!(fate(&run), json!(["done", 1, "lenient"]));
    assert_mentions(&run["digest"], "host:");
    assert_ne!(run["digest"], server.status(0).await["digest"]);
}

#[tokio::test]
async fn a_checker_never_runs_on_a_worker_that_its_environment_forbids_and_its_run_holds_up_no_other() {
    let server = server(&[]).await;
    server.put_environment(0, json!({"languages": ["bash"]})).await;
    server.put_environment(1, json!({"languages": ["python"], "workers": false})).await;
    let _worker = Worker::start(&server, "a", 1).await;
    let checked = json!({"checker": {"protocol": "icpc", "language": "python", "source": "raise SystemExit(42)"}});
    let id = server.submit(checked.clone()).await;
    assert_verdicts(&server.grade(json!({})).await, &["ok"]);
    waits_for(&server, 0, "worker", "its checker's environment 1 does not allow workers").await;
    server.put_environment(1, json!({"workers": true})).await;
    assert_eq!(fate(&server.ended(&id).await), json!(["done", 1, "a"]));

    server.put_environment(1, json!({"workers": false})).await;
    let id = server.submit(checked).await;
    waits_for(&server, 0, "worker", "its checker's environment 1").await;
    server.delete("/execution-environments/1").await.expect(204);
    assert_mentions(&server.ended(&id).await["error"], "its checker's environment 1 has been deleted");
}

#[tokio::test]
async fn a_run_waits_again_if_its_checkers_environment_leaves_the_worker_between_two_checks() {
    let server = server(&[]).await;
    server.put_environment(0, json!({"languages": ["bash"]})).await;
    server.put_environment(1, json!({"languages": ["python"]})).await;
    let worker = Worker::start(&server, "a", 1).await;
    let checker = json!({"protocol": "icpc", "language": "python", "source": "raise SystemExit(42)"});
    // With files to collect, the second case starts only after the first has been checked.
    let cases = json!([{"command": "true"}, {"command": gate("a")}]);
    let id = server.submit(json!({"checker": checker, "collect": ["*.txt"], "cases": cases})).await;
    reached(&[&worker], "a").await;
    assert!(worker.has_sandbox_of(1));

    server.put_environment(1, json!({"workers": false})).await;
    eventually("the checker's runner has gone", async || !worker.has_sandbox_of(1)).await;
    open(&worker, "a").await;
    waits_for(&server, 0, "worker", "its checker's environment 1 does not allow workers").await;
    server.put_environment(1, json!({"workers": true})).await;
    open(&worker, "a").await;
    assert_verdicts(&server.ended(&id).await, &["ok", "ok"]);
}
