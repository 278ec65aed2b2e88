//! Every route of the OpenAPI document, with every kind of caller.

use std::{collections::BTreeSet, fs};

use reqwest::Method;
use serde_json::{Value, json};
use tidepool::api::openapi;

use crate::{
    fixtures::client,
    support::{Api, Reply, Server, environment},
};

#[test]
fn the_openapi_file_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/api/openapi.yaml");
    if std::env::var_os("TIDEPOOL_TEST_REGENERATE").is_some() {
        fs::write(path, openapi::yaml()).unwrap();
    }
    let advice = "api/openapi.yaml is stale: run `TIDEPOOL_TEST_REGENERATE=1 cargo test --test server openapi`";
    assert!(fs::read_to_string(path).unwrap_or_default() == openapi::yaml(), "{advice}");
    assert_eq!(&serde_saphyr::from_str::<Value>(openapi::yaml()).unwrap(), openapi::document());
}

#[test]
fn every_reference_in_the_openapi_document_resolves() {
    for rest in openapi::document().to_string().split(r##""$ref":"#"##).skip(1) {
        let pointer = rest.split('"').next().unwrap();
        assert!(openapi::document().pointer(pointer).is_some(), "{pointer}");
    }
}

#[derive(Clone, Copy)]
enum Who {
    Anyone,
    AnyToken,
    /// Another client gets this status.
    Owner(u16),
    Admin,
}

/// Each route with a valid request, and the status for one who may use it. Those that destroy come last.
fn routes() -> Vec<(&'static str, Who, u16, Value)> {
    use Who::*;
    let none = || Value::Null;
    let run = json!({"executionEnvironmentId": 0, "command": "true"});
    vec![
        ("GET /api/v1/health", Anyone, 204, none()),
        ("GET /api/v1/ready", Anyone, 204, none()),
        ("GET /api/v1/version", Anyone, 200, none()),
        ("GET /api/v1/openapi.yaml", Anyone, 200, none()),
        ("POST /api/v1/sign-in", Anyone, 401, json!({"code": "wrong"})),
        ("GET /api/v1/runners/{id}/websocket", Anyone, 404, none()),
        ("GET /metrics", AnyToken, 200, none()),
        ("GET /api/v1/whoami", AnyToken, 200, none()),
        ("GET /api/v1/events", AnyToken, 200, none()),
        ("GET /api/v1/statistics/execution-environments", AnyToken, 200, none()),
        ("GET /api/v1/execution-environments", AnyToken, 200, none()),
        ("GET /api/v1/execution-environments/{id}", AnyToken, 200, none()),
        ("GET /api/v1/execution-environments/{id}/status", AnyToken, 200, none()),
        ("GET /api/v1/environment-updates", Admin, 200, none()),
        ("POST /api/v1/runners", AnyToken, 200, json!({"executionEnvironmentId": 0})),
        ("GET /api/v1/runners", Admin, 200, none()),
        ("GET /api/v1/runners/{id}", Admin, 200, none()),
        ("PUT /api/v1/runners/{id}/idle-behavior", Admin, 204, json!({"idleBehavior": "run"})),
        ("PATCH /api/v1/runners/{id}/files", Owner(410), 204, json!({"copy": [{"path": "a"}]})),
        ("GET /api/v1/runners/{id}/files", Owner(410), 200, none()),
        ("GET /api/v1/runners/{id}/files/raw?path=a", Owner(410), 200, none()),
        ("POST /api/v1/runners/{id}/execute", Owner(410), 200, json!({"command": "true"})),
        ("GET /api/v1/runners/{id}/files/archive", Owner(410), 200, none()),
        ("PUT /api/v1/runners/{id}/files/archive", Owner(410), 400, json!("no tar")),
        ("POST /api/v1/runners/{id}/previews", Owner(410), 200, json!({"port": 80})),
        ("GET /api/v1/runners/{id}/executions", Owner(410), 200, none()),
        ("POST /api/v1/runners/{id}/executions/{executionId}/attach", Owner(410), 404, json!({"mode": "watch"})),
        ("GET /api/v1/workspaces", AnyToken, 200, none()),
        ("GET /api/v1/workspaces/{name}", Owner(404), 200, none()),
        ("GET /api/v1/workspaces/{name}/archive", Owner(404), 200, none()),
        ("DELETE /api/v1/workspaces/{name}", Owner(404), 204, none()),
        ("DELETE /api/v1/runners/{id}/executions/{executionId}", Owner(410), 204, none()),
        ("DELETE /api/v1/runners/{id}", Owner(410), 204, none()),
        ("GET /api/v1/languages", AnyToken, 200, none()),
        ("POST /api/v1/runs", AnyToken, 202, run),
        ("GET /api/v1/runs", AnyToken, 200, none()),
        ("GET /api/v1/runs/{id}", Owner(404), 200, none()),
        ("GET /api/v1/runs/{id}/request", Owner(404), 200, none()),
        ("GET /api/v1/runs/{id}/cases/{n}/stdout", Owner(404), 200, none()),
        ("GET /api/v1/runs/{id}/cases/{n}/stderr", Owner(404), 200, none()),
        ("GET /api/v1/runs/{id}/cases", Owner(404), 200, none()),
        ("GET /api/v1/runs/{id}/cases/{n}/{part}", Owner(404), 200, none()),
        ("POST /api/v1/runs/{id}/retry", Owner(404), 202, none()),
        ("DELETE /api/v1/runs/{id}", Owner(404), 204, none()),
        ("GET /api/v1/problems", AnyToken, 200, none()),
        ("PUT /api/v1/problems/{id}", Owner(403), 204, problem()),
        ("GET /api/v1/problems/{id}", Owner(404), 200, none()),
        ("GET /api/v1/problems/{id}/cases/{n}/{part}", Owner(404), 200, none()),
        ("GET /api/v1/problems/{id}/results", Owner(404), 200, none()),
        ("POST /api/v1/verifications", Admin, 400, json!("no zip")),
        ("PATCH /api/v1/problems/{id}", Owner(404), 204, json!({"cpuTimeLimit": 1})),
        ("POST /api/v1/problems/{id}/regrade", Owner(404), 202, none()),
        ("DELETE /api/v1/problems/{id}", Owner(404), 204, none()),
        ("GET /api/v1/workers", Admin, 200, none()),
        ("GET /api/v1/queue", Admin, 200, none()),
        ("POST /api/v1/queue/retry", Admin, 200, none()),
        ("PUT /api/v1/queue", Admin, 204, json!({"enabled": false})),
        ("DELETE /api/v1/queue", Admin, 204, none()),
        ("GET /api/v1/tokens", Admin, 200, none()),
        ("POST /api/v1/tokens", Admin, 200, json!({"name": "new"})),
        ("DELETE /api/v1/tokens/{name}", Admin, 204, none()),
        ("PUT /api/v1/execution-environments/{id}", Admin, 204, environment(json!({}))),
        ("DELETE /api/v1/execution-environments/{id}", Admin, 204, none()),
    ]
}

fn problem() -> Value {
    json!({"expectedOutput": "1"})
}

fn documented() -> BTreeSet<String> {
    let paths = openapi::document()["paths"].as_object().unwrap().iter();
    let methods = |item: &Value| item.as_object().unwrap().keys().map(|name| name.to_uppercase()).collect::<Vec<_>>();
    paths.flat_map(|(path, item)| methods(item).into_iter().map(move |method| format!("{method} {path}"))).collect()
}

#[tokio::test]
async fn every_route_admits_only_those_whom_it_should_and_answers_as_documented() {
    let listed = routes().into_iter().map(|(route, ..)| route.split('?').next().unwrap().to_owned());
    assert_eq!(listed.collect::<BTreeSet<_>>(), documented(), "each route must say here who may use it");

    let server = Server::with().env("TIDEPOOL_PREVIEW_LISTEN", "127.0.0.1:0").start().await;
    server.put_environment(0, json!({})).await;
    let (owner, other) =
        (client(&server, json!({"name": "owner"})).await, client(&server, json!({"name": "other"})).await);
    let (nobody, forger) = (server.with_token(None), server.with_token(Some("tp_0")));
    owner.claim_with(json!({"executionEnvironmentId": 0, "workspace": "new"})).await.delete().await.expect(204);
    let runner = owner.claim(0).await;
    let execution = runner.execute(json!({"command": "true"})).await.execution_id;
    let run = owner.post("/runs?wait=true", json!({"executionEnvironmentId": 0, "command": "true"})).await.expect(200);
    owner.put("/problems/0", problem()).await.expect(201);

    for (route, who, allowed, body) in routes() {
        let (method, template) = route.split_once(' ').unwrap();
        let path = template
            .replace("runners/{id}", &format!("runners/{}", runner.id))
            .replace("runs/{id}", &format!("runs/{}", run["id"].as_str().unwrap()))
            .replace("{id}", "0")
            .replace("{n}/{part}", "1/stdin")
            .replace("{n}", "1")
            .replace("{executionId}", &execution)
            .replace("{name}", "new");
        let operation = &openapi::document()["paths"][template.split('?').next().unwrap()][method.to_lowercase()];
        assert_eq!(operation.get("security").is_some(), matches!(who, Who::Anyone), "{route}");
        let callers: Vec<(&Api, u16)> = match who {
            Who::Anyone => vec![(&nobody, allowed)],
            Who::AnyToken => vec![(&nobody, 401), (&forger, 401), (&other, allowed), (&owner, allowed)],
            Who::Owner(refused) => vec![(&nobody, 401), (&forger, 401), (&other, refused), (&owner, allowed)],
            Who::Admin => vec![(&nobody, 401), (&forger, 401), (&other, 403), (&owner, 403), (&server, allowed)],
        };
        for (index, (caller, expected)) in callers.into_iter().enumerate() {
            let request = caller.request_root(method.parse().unwrap(), &path);
            let response = if body.is_null() { request } else { request.json(&body) }.send().await.unwrap();
            let status = response.status().as_u16();
            assert_eq!(status, expected, "{route}, caller {index}: {}", response.text().await.unwrap());
            assert!(operation["responses"].get(status.to_string()).is_some(), "{route} does not document {status}");
        }
    }
}

#[tokio::test]
async fn an_unknown_route_or_method_gets_a_json_error_and_the_document_is_served() {
    let server = Server::start().await;
    server.get("/nothing").await.expect_error(404, "openapi.yaml");
    let refusal = Reply::of(server.request(Method::PUT, "/runners")).await;
    refusal.expect_error(405, "GET, POST");
    assert_eq!(refusal.header("allow"), "GET, POST");
    assert!(server.get("/openapi.yaml").await.text() == openapi::yaml());
}
