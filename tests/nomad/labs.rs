//! Labs while Nomad's own agents restart, and where a runner has its node's network.

use reqwest::Method;
use serde_json::json;

use crate::{
    cluster::{alone, halt, shared},
    conversation::Conversation,
    support::{Reply, Server, eventually},
};

#[tokio::test]
async fn a_program_goes_on_through_restarts_of_nomads_client_its_server_and_ours() {
    let _turn = alone().await;
    let mut server = Server::start().await;
    server.put_environment(1, json!({})).await;
    let runner = server.claim_with(json!({"executionEnvironmentId": 1, "workspace": "lab"})).await;
    runner.upload("work", "essay").await;
    let mut conversation = Conversation::start(&runner).await;
    for agent in ["main", "server"] {
        conversation.through(async { drop(halt(agent)) }).await;
        eventually("the server is ready", async || server.readiness().await).await;
    }
    conversation.through(server.restart()).await;
    assert!(conversation.connections >= 3, "the client's restart broke no link");
    conversation.finish().await.unwrap();

    runner.delete().await.expect(204);
    let next = server.claim_with(json!({"executionEnvironmentId": 1, "workspace": "lab"})).await;
    assert_eq!(next.read("work").await, "essay");
}

#[tokio::test]
async fn a_runner_on_its_nodes_network_gets_no_preview() {
    let _turn = shared().await;
    let options =
        Server::with().env("TIDEPOOL_PREVIEW_LISTEN", "127.0.0.1:0").env("TIDEPOOL_NOMAD_NETWORK_MODE", "host");
    let server = options.start().await;
    for (environment, network, status) in [(1, true, 409), (2, false, 200)] {
        server.put_environment(environment, json!({"networkAccess": network})).await;
        let runner = server.claim(environment).await;
        let reply = Reply::of(runner.request(Method::POST, "/previews").json(&json!({"port": 8000}))).await;
        assert!(reply.status == status && reply.text().contains("node's network") == network, "{}", reply.text());
    }
}
