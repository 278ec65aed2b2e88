//! Environments, where a test needs the server's own files.

use std::fs;

use serde_json::json;

use crate::{fixtures::client, support::Server};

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
    let mut server = Server::start().await;
    server.put_environment(1, json!({"name": "kept"})).await;
    fs::write(server.data_dir().join("local/environments/1.json"), "{").unwrap();
    assert_eq!(server.get(&format!("{PATH}?fetch=true")).await.expect(200)["name"], "kept");
    server.logged(&["a stored environment is damaged", "1.json"]).await;
    server.claim(1).await;

    server.put_environment(1, json!({})).await;
    server.restart().await;
    assert_eq!(server.get(PATH).await.expect(200)["name"], "kept");
}
