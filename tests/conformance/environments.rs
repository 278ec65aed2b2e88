//! Creating, updating and deleting environments.

use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};
use tokio::{io::AsyncWriteExt, net::TcpListener};

use crate::{
    fixtures::{COMMON, own_environment, shared, unused_environment},
    support::{End, Reply, environment, eventually, merged},
};

#[tokio::test]
async fn an_environment_is_created_read_replaced_and_deleted() {
    let own = unused_environment();
    let (api, path) = (&own.api, &own.path);
    api.get(path).await.expect_error(404, "");
    api.delete(path).await.expect_error(404, "");

    let first = environment(json!({"id": own.id, "cpuLimit": 30, "memoryLimit": 128}));
    let sent = merged(first.clone(), json!({"id": 99, "exposedPorts": null, "somethingNew": [1]}));
    assert!(api.put(path, sent).await.expect(201).is_null());
    assert_eq!(own.get().await, first, "the path decides the id, and only Poseidon's fields are answered");
    api.get("/execution-environments/99").await.expect(404);

    let second = environment(json!({"cpuLimit": 40, "exposedPorts": [8080]}));
    assert!(api.put(path, second.clone()).await.expect(204).is_null());
    let second = merged(second, json!({"id": own.id}));
    for query in ["", "?fetch=true", "?fetch=false"] {
        assert_eq!(api.get(&format!("{path}{query}")).await.expect(200), second);
        let list = api.get(&format!("/execution-environments{query}")).await.expect(200);
        let list = list["executionEnvironments"].as_array().unwrap();
        assert!(list.contains(&second) && list.iter().any(|entry| entry["id"] == COMMON), "{list:?}");
    }

    let claim = api.post("/runners", json!({"executionEnvironmentId": own.id})).await.expect(200);
    assert_eq!(claim["mappedPorts"], json!([]), "ports count only with network access");

    assert!(api.delete(path).await.expect(204).is_null());
    api.get(&format!("{path}?fetch=true")).await.expect(404);
    api.post("/runners", json!({"executionEnvironmentId": own.id})).await.expect_error(404, "");
}

#[tokio::test]
async fn deleting_an_environment_removes_all_its_runners_and_no_others() {
    let api = shared();
    let prepare = async |id| {
        api.put_environment(id, json!({"prewarmingPoolSize": u32::from(id == 1)})).await;
        api.claim(id).await
    };
    let (leased, ten, eleven) = tokio::join!(prepare(1), prepare(10), prepare(11));
    let held = api.claim(1).await;
    held.set_idle_behavior("hold").await;
    let mut socket = leased.open(json!({"command": "echo up; sleep 600"})).await;
    socket.until("up").await;

    api.delete("/execution-environments/1").await.expect(204);
    assert_eq!(api.sandboxes_of(1), [].into());
    assert_eq!(socket.finish().await.end, End::Error("the allocation stopped as expected".into()));
    assert!(leased.is_gone().await && held.inspected().is_gone().await);
    for (id, other) in [(10, ten), (11, eleven)] {
        assert_eq!(other.sh("echo fine").await, "fine\n");
        api.delete(&format!("/execution-environments/{id}")).await.expect(204);
    }
}

/// An image in a registry of the test's own, which has none.
async fn missing_image() -> String {
    let registry = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let image = format!("{}/missing:1", registry.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((mut client, _)) = registry.accept().await {
            _ = client.write_all(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\nConnection: close\r\n\r\n").await;
        }
    });
    image
}

#[tokio::test]
async fn a_bad_image_leaves_the_old_environment_serving() {
    let own = own_environment(json!({"prewarmingPoolSize": 1})).await;
    let (before, lease) = (own.get().await, own.claim().await);
    own.settled(1).await;
    let idle = own.idle().await;

    let bad = environment(json!({"image": missing_image().await, "prewarmingPoolSize": 3}));
    let never = unused_environment();
    let (replaced, created) = tokio::join!(own.api.put(&own.path, bad.clone()), own.api.put(&never.path, bad));
    replaced.expect_error(400, "missing");
    created.expect_error(400, "missing");

    own.api.get(&never.path).await.expect(404);
    assert_eq!((own.get().await, own.idle().await), (before, idle));
    assert_eq!(lease.sh("echo fine").await, "fine\n");
}

#[tokio::test]
async fn a_change_of_limits_renews_idle_runners_and_drains_leases() {
    let own = own_environment(json!({"prewarmingPoolSize": 1})).await;
    let (quiet, busy) = tokio::join!(own.claim(), own.claim());
    let mut socket = busy.open(json!({"command": "echo up; read word; echo got $word"})).await;
    socket.until("up").await;
    own.settled(1).await;
    let outdated = own.idle().await;

    own.put(json!({"prewarmingPoolSize": 1, "memoryLimit": 200})).await;
    assert!(quiet.is_gone().await, "a quiet lease is gone before the update answers");
    assert!(!outdated.contains(&own.claim().await.id));

    socket.send("on\n").await;
    assert!(socket.finish().await.success("the busy lease").ends_with("got on\n"));
    own.api.destroyed(&busy).await;
    eventually("no outdated runner is left", async || own.api.sandboxes_of(own.id).is_disjoint(&outdated)).await;
}

#[tokio::test]
async fn keep_leases_lets_leases_run_to_their_end() {
    let own = own_environment(json!({})).await;
    let lease = own.claim().await;
    // With no upload the lease is in no click, so draining would end it at once.
    lease.sh("printf kept > kept").await;

    own.api.put(&format!("{}?keepLeases=true", own.path), environment(json!({"memoryLimit": 200}))).await.expect(204);
    assert_eq!(lease.read("kept").await, "kept");
    lease.patch(json!({"delete": ["./*"]})).await.expect(204);
    assert_eq!(lease.view().await.expect(200)["idleBehavior"], "run");
}

#[tokio::test]
async fn an_update_finishes_although_its_caller_hangs_up() {
    let own = unused_environment();
    let mut events = own.api.events(None).await;
    let put = Reply::of(own.api.request(Method::PUT, &own.path).json(&environment(json!({}))));
    let about = |event: &Value| event["type"] == "environment" && event["executionEnvironmentId"] == own.id;
    tokio::select! {
        _ = put => {}
        _ = events.find("the update to begin", about) => {}
    }
    eventually("the environment exists", async || own.api.get(&own.path).await.status == 200).await;
}

#[tokio::test]
async fn optional_fields_stay_when_omitted_and_go_when_null() {
    let past = json!([{"from": "2020-01-01T08:00:00Z", "until": "2020-01-01T10:00:00Z", "poolSize": 50}]);
    let optional = json!({"name": "Ünï \"code\" ${x} {{y}}", "maxPoolSize": 0, "warmUp": past, "maxRunners": 9,
        "claimTimeout": 100, "maxLeaseTime": 3600});
    let own = own_environment(optional.clone()).await;
    let all = merged(environment(optional), json!({"id": own.id}));
    assert_eq!(own.get().await, all);

    own.put(json!({"name": null})).await;
    let mut rest = all;
    rest.as_object_mut().unwrap().remove("name");
    assert_eq!(own.api.get(&format!("{}?fetch=true", own.path)).await.expect(200), rest);
    assert_eq!(own.api.status(own.id).await["targetPoolSize"], 0);
}

#[tokio::test]
async fn warm_up_fills_the_pool_for_its_time() {
    let now = jiff::Timestamp::now();
    let hour = Duration::from_secs(3600);
    let own = own_environment(json!({"warmUp": [{"from": now - hour, "until": now + hour, "poolSize": 2}]})).await;
    own.settled(2).await;
    own.put(json!({"warmUp": null})).await;
    own.settled(0).await;
}
