//! The workers' job in deploy/, and a standby on another machine, with PostgreSQL and S3.

use serde_json::json;

use crate::{
    cluster::shared,
    conversation::Conversation,
    images::{move_tag, publish},
    support::{Server, Stores, eventually},
    worker_job::WorkerJob,
};

const PLAIN_REGISTRY: &str = "127.0.0.1:5000";

#[tokio::test]
async fn the_workers_job_grades_by_the_pinned_digest_once_an_environment_opts_in_and_drains() {
    let _turn = shared().await;
    let options = Server::with().stores(&Stores::shared()).env("TIDEPOOL_RUNS_SERVER_GRADES", "false");
    let server = options.env("TIDEPOOL_PULL", "always").env("TIDEPOOL_IMAGES_PLAIN_HTTP", PLAIN_REGISTRY).start().await;
    let image = format!("{PLAIN_REGISTRY}/{}:1", server.tenant());
    publish(&server, &image, "one");
    server.put_environment(1, json!({"image": image})).await;
    let request = json!({"executionEnvironmentId": 1, "command": "cat /version", "timeLimit": 100});
    let id = server.post("/runs", request).await.expect(202)["id"].clone();
    let queue = server.get("/queue").await.expect(200);
    assert!(queue["environments"]["1"]["reason"].as_str().unwrap().contains("does not allow workers"), "{queue}");

    server.put_environment(1, json!({"image": image, "workers": true})).await;
    move_tag(&server, "two");
    let _job = WorkerJob::run(&server, &[&format!("TIDEPOOL_IMAGES_PLAIN_HTTP={PLAIN_REGISTRY}")]).await;
    let run = server.get(&format!("/runs/{}?wait=true", id.as_str().unwrap())).await.expect(200);
    assert_eq!(json!([run["node"], run["cases"][0]["stdout"], run["attempts"]]), json!(["main", "one", 1]), "{run}");
    assert_eq!(run["digest"], server.status(1).await["digest"]);
}

#[tokio::test]
async fn a_standby_on_another_machine_takes_over_tokens_and_resumes_a_socket() {
    let _turn = shared().await;
    let mut first = Server::with().stores(&Stores::shared()).start().await;
    first.put_environment(1, json!({})).await;
    let token = first.post("/tokens", json!({"name": "lab"})).await.expect(200)["token"].clone();
    let runner = first.with_token(token.as_str()).claim(1).await;
    let mut conversation = Conversation::start(&runner).await;
    conversation.talk().await;

    let second = first.standby_elsewhere().await;
    conversation.api = second.with_token(token.as_str());
    let take_over = async {
        first.stop().await;
        eventually("the standby takes over", async || second.readiness().await).await;
    };
    conversation.through(take_over).await;
    assert!(conversation.connections >= 2);
    conversation.finish().await.unwrap();
    assert_eq!(second.with_token(token.as_str()).runner(&runner.id).sh("echo hi").await.trim(), "hi");
}
