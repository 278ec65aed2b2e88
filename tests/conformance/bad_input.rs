//! A bad request gets a 4xx that names the field, and changes nothing.

use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    fixtures::{COMMON, runner, shared, unused_environment},
    support::{Reply, base64, environment, merged},
};

/// Values that no count, size or time can have.
fn bad_numbers() -> [Value; 6] {
    [json!(-1), json!(1e30), json!(u64::MAX), json!("1"), json!(true), json!([1])]
}

fn bad_fields(numbers: &[&'static str], others: Value) -> Vec<(String, Value)> {
    let numbers = numbers.iter().flat_map(|field| bad_numbers().map(|value| (field.to_string(), value)));
    let others = others.as_object().unwrap().iter();
    let others = others
        .flat_map(|(field, values)| values.as_array().unwrap().iter().map(|value| (field.clone(), value.clone())));
    numbers.chain(others).collect()
}

#[track_caller]
fn assert_names(reply: Reply, field: &str, value: &Value) {
    assert!(
        reply.status == 400 && reply.text().contains(field),
        "{field} = {value}: {} {}",
        reply.status,
        reply.text()
    );
    assert_eq!(reply.json().as_object().unwrap().keys().collect::<Vec<_>>(), ["message"]);
}

#[tokio::test]
async fn a_body_that_is_not_a_json_object_gets_400() {
    let (runner, own) = (runner().await, unused_environment());
    let routes = [
        (Method::PUT, own.path.clone()),
        (Method::POST, "/runners".into()),
        (Method::PATCH, format!("/runners/{}/files", runner.id)),
        (Method::POST, format!("/runners/{}/execute", runner.id)),
        (Method::PUT, format!("/runners/{}/idle-behavior", runner.id)),
    ];
    let nested = "[".repeat(100_000);
    for (method, path) in routes {
        for body in [&b""[..], b"{", b"[]", b"null", b"7", b"{} {}", b"{\"a\xff\":1}", nested.as_bytes()] {
            let reply = Reply::of(own.api.request(method.clone(), &path).body(body.to_vec())).await;
            assert_eq!(reply.status, 400, "{path} with {:.20}", String::from_utf8_lossy(body));
            reply.expect_error(400, "");
        }
    }
}

#[tokio::test]
async fn a_bad_environment_is_refused_and_the_old_one_stays() {
    let api = shared();
    let path = format!("/execution-environments/{COMMON}");
    let before = api.get(&path).await.expect(200);
    let numbers = [
        "prewarmingPoolSize",
        "cpuLimit",
        "memoryLimit",
        "maxPoolSize",
        "maxRunners",
        "claimTimeout",
        "maxLeaseTime",
        "pidsLimit",
        "diskLimit",
    ];
    let backwards = json!([{"from": "2030-01-02T00:00:00Z", "until": "2030-01-01T00:00:00Z", "poolSize": 1}]);
    let others = json!({
        "image": [null, "", 7, "a\u{0}b", "two\nlines"],
        "memoryLimit": [0, 3, 1.5],
        "prewarmingPoolSize": [4_000_000_000_u32],
        "networkAccess": ["yes", 1],
        "exposedPorts": [[65536], [-1], ["80"], 80],
        "name": [7, "a\u{0}b"],
        "warmUp": [backwards, [{"from": "tomorrow", "until": "later", "poolSize": 1}], {}],
        "placement": [{"noSuchField": 1}, {"gpus": -1}, "gpu"],
    });
    for (field, value) in bad_fields(&numbers, others) {
        assert_names(api.put(&path, environment(json!({&field: value}))).await, &field, &value);
    }
    for id in ["-1", "x", "1.5", "99999999999999999999"] {
        api.put(&format!("/execution-environments/{id}"), environment(json!({}))).await.expect_error(400, "");
    }
    api.put(&format!("{path}?keepLeases=maybe"), environment(json!({}))).await.expect_error(400, "keepLeases");
    for path in ["/execution-environments", &path] {
        api.get(&format!("{path}?fetch=maybe")).await.expect_error(400, "fetch");
    }
    assert_eq!(api.get(&path).await.expect(200), before);
}

#[tokio::test]
async fn a_bad_claim_is_refused() {
    let api = shared();
    for (field, value) in
        bad_fields(&["executionEnvironmentId", "inactivityTimeout"], json!({"executionEnvironmentId": [null]}))
    {
        let body = merged(json!({"executionEnvironmentId": COMMON}), json!({&field: value}));
        assert_names(api.post("/runners", body).await, &field, &value);
    }
}

#[tokio::test]
async fn a_bad_upload_is_refused_before_anything_is_deleted_or_written() {
    let runner = runner().await;
    runner.upload("kept", "kept").await;
    let good = json!({"path": "new", "content": base64("new")});
    for (field, bad) in [
        ("content", json!({"path": "a", "content": "not base64!"})),
        ("content", json!({"path": "a", "content": 7})),
        ("path", json!({"path": "a\u{0}b"})),
        ("path", json!({"path": 7})),
        ("copy", json!("a")),
    ] {
        assert_names(runner.patch(json!({"delete": ["./*"], "copy": [good, bad]})).await, field, &bad);
    }
    for bad in [json!(["kept", "a\u{0}b"]), json!(["kept", 7]), json!("kept")] {
        assert_names(runner.patch(json!({"delete": bad, "copy": [good]})).await, "delete", &bad);
    }
    runner.patch(json!({})).await.expect(204);
    assert_eq!(runner.sh("ls").await, "kept\n");
}

#[tokio::test]
async fn a_bad_query_is_refused() {
    let runner = runner().await;
    for (field, value) in [("recursive", "maybe"), ("privilegedExecution", "2"), ("path", "a\0b")] {
        runner.list(&[(field, value)]).await.expect_error(400, field);
    }
    runner.download("a\0b").await.expect_error(400, "path");
}

#[tokio::test]
async fn a_bad_execution_is_refused() {
    let runner = runner().await;
    let others = json!({
        "command": [null, 7, ["ls"], "a\u{0}b"],
        "privilegedExecution": ["yes"],
        "tty": ["no"],
        "environment": [["A=1"], {"A": 1}, {"A": "a\u{0}b"}, {"A=B": "c"}, {"": "c"}],
    });
    for (field, value) in bad_fields(&["timeLimit", "cols", "rows"], others) {
        let body = merged(json!({"command": "true"}), json!({&field: value}));
        assert_names(runner.try_execute(body).await, &field, &value);
    }
    let path = format!("/runners/{}/idle-behavior", runner.id);
    runner.api.put(&path, json!({"idleBehavior": "sleep"})).await.expect_error(400, "idleBehavior");
}

#[tokio::test]
async fn a_body_past_its_limit_gets_413_with_the_setting() {
    let body = json!({"executionEnvironmentId": COMMON, "padding": "x".repeat(1 << 20)});
    shared().post("/runners", body).await.expect_error(413, "TIDEPOOL_LIMITS_BODY_SIZE");
}
