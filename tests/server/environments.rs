//! Environments, where a test needs the server's own files.

use std::fs;

use reqwest::Method;
use serde_json::json;

use crate::{
    fixtures::client,
    support::{Reply, Server, environment},
};

const PATH: &str = "/execution-environments/1";

#[tokio::test]
async fn mounts_stay_when_omitted_go_when_null_and_are_hidden_from_clients() {
    let courses = tempfile::tempdir().unwrap();
    let server = Server::with().env("TIDEPOOL_POOL_MOUNT_SOURCES", courses.path()).start().await;
    let mounts = json!([{"source": courses.path(), "target": "/data"}]);
    server.put_environment(1, json!({"mounts": mounts})).await;
    server.put_environment(1, json!({"name": "renamed"})).await;
    assert_eq!(server.get(PATH).await.expect(200)["mounts"], mounts);

    let platform = client(&server, json!({"name": "platform", "role": "client"})).await;
    assert_eq!(platform.get(PATH).await.expect(200).get("mounts"), None);
    assert_eq!(
        platform.get("/execution-environments").await.expect(200)["executionEnvironments"][0].get("mounts"),
        None
    );

    server.put_environment(1, json!({"mounts": null})).await;
    assert_eq!(server.get(PATH).await.expect(200).get("mounts"), None);
}

#[tokio::test]
async fn an_environment_whose_file_is_damaged_goes_on_serving_and_a_put_repairs_it() {
    let mut server = Server::with().sqlite().start().await;
    server.put_environment(1, json!({"name": "kept"})).await;
    fs::write(server.data_dir().join("local/environments/1.json"), "{").unwrap();
    assert_eq!(server.get(&format!("{PATH}?fetch=true")).await.expect(200)["name"], "kept");
    server.logged(&["a stored environment is damaged", "1.json"]).await;
    server.claim(1).await;

    server.put_environment(1, json!({})).await;
    server.restart().await;
    assert_eq!(server.get(PATH).await.expect(200)["name"], "kept");
}

#[tokio::test]
async fn if_none_match_creates_an_environment_and_never_replaces_one() {
    let server = Server::start().await;
    let create = async |name: &str, condition: &str| {
        let request = server.request(Method::PUT, PATH).header("If-None-Match", condition);
        Reply::of(request.json(&environment(json!({"name": name})))).await
    };
    create("tagged", "\"a\"").await.expect_error(400, "If-None-Match");
    create("first", "*").await.expect(201);
    create("second", "*").await.expect_error(412, "already");
    assert_eq!(server.get(PATH).await.expect(200)["name"], "first");
}

#[tokio::test]
async fn each_environments_last_update_is_listed_until_it_is_deleted() {
    let server = Server::start().await;
    let listed = async || {
        let list = server.get("/environment-updates").await.expect(200);
        let updates = list["updates"].as_array().unwrap().iter();
        json!(updates.map(|update| json!([update["executionEnvironmentId"], update["state"]])).collect::<Vec<_>>())
    };
    server.put_environment(1, json!({})).await;
    server.put_environment(2, json!({})).await;
    server.put(PATH, environment(json!({"memoryLimit": 1}))).await.expect(400);
    assert_eq!(listed().await, json!([[1, "succeeded"], [2, "succeeded"]]));

    server.put(PATH, environment(json!({"image": "dir:missing"}))).await.expect(400);
    assert_eq!(listed().await, json!([[2, "succeeded"], [1, "failed"]]));
    server.delete(PATH).await.expect(204);
    assert_eq!(listed().await, json!([[2, "succeeded"]]));
}
