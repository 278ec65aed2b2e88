//! Labs while Kubernetes' own parts restart.

#[path = "../conformance/conversation.rs"]
mod conversation;

use conversation::Conversation;
use serde_json::json;

use crate::{
    cluster,
    support::{Server, engine, eventually},
};

#[tokio::test]
async fn a_program_goes_on_through_restarts_of_the_api_server_and_ours() {
    let _cluster = cluster::alone().await;
    let mut server = Server::start().await;
    server.put_environment(1, json!({})).await;
    let runner = server.claim_with(json!({"executionEnvironmentId": 1, "workspace": "lab"})).await;
    runner.upload("work", "essay").await;
    let mut conversation = Conversation::start(&runner).await;
    conversation.through(async { _ = engine("restart_api", &[]) }).await;
    eventually("the server is ready", async || server.readiness().await).await;
    conversation.through(server.restart()).await;
    assert!(conversation.connections >= 3, "the API server's restart broke no link");
    conversation.finish().await.unwrap();

    runner.delete().await.expect(204);
    let next = server.claim_with(json!({"executionEnvironmentId": 1, "workspace": "lab"})).await;
    assert_eq!(next.read("work").await, "essay");
    cluster::leaves_nothing(&server).await;
}
