//! The request log.

use serde_json::{Value, json};

use crate::{
    fixtures::{client, leased},
    support::{Server, Socket},
};

#[tokio::test]
async fn the_debug_log_gives_each_requests_method_route_status_and_token() {
    let (server, runner) =
        leased(Server::with().env("TIDEPOOL_LOG_LEVEL", "debug").env("TIDEPOOL_LOG_FORMAT", "json")).await;
    let platform = client(&server, json!({"name": "lms"})).await;
    platform.runner(&runner.id).delete().await.expect(410);
    platform.get("/tokens").await.expect(403);
    server.with_token(Some("a-wrong-secret")).get("/whoami").await.expect(401);
    server.get("/no-such-route").await.expect(404);
    let ticket = runner.execute(json!({"command": "true"})).await;
    Socket::open(&ticket.url).await.finish().await.success("true");

    let log = server.log();
    let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let requests: Vec<Value> = lines
        .filter(|line| line["message"] == "answered")
        .map(|line| json!([line["method"], line["route"], line["status"], line["token"]]))
        .collect();
    for request in [
        json!(["DELETE", "/api/v1/runners/{id}", 410, "lms"]),
        json!(["GET", "/api/v1/tokens", 403, "lms"]),
        json!(["GET", "/api/v1/whoami", 401, null]),
        json!(["GET", "other", 404, null]),
        json!(["POST", "/api/v1/runners/{id}/execute", 200, "admin"]),
        json!(["GET", "/api/v1/runners/{id}/websocket", 101, null]),
    ] {
        assert!(requests.contains(&request), "{request} is not among {requests:#?}");
    }
    for secret in [platform.token().unwrap(), "a-wrong-secret", ticket.url.rsplit('=').next().unwrap()] {
        assert!(!log.contains(secret), "{secret} was logged");
    }
}
