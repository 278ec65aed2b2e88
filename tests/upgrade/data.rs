//! The released data directory opens whole.

use std::{collections::HashMap, fs};

use base64::{Engine, engine::general_purpose::STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use reqwest::Method;
use serde_json::{Value, json};
use tidepool::{
    config::{ImageSettings, LocalSettings},
    image::{IdRange, Ownership, Store},
};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use crate::{
    fixture::{self, Upgraded, fact},
    support::{Reply, base64, eventually, in_time},
};

/// Asserts that `now` has every value that `released` had. It may have further fields.
#[track_caller]
fn assert_keeps(released: &Value, now: Option<&Value>, place: &str) {
    match (released, now) {
        (Value::Object(fields), Some(now @ Value::Object(_))) => {
            for (name, value) in fields {
                assert_keeps(value, now.get(name), &format!("{place}.{name}"));
            }
        }
        (Value::Array(items), Some(Value::Array(now))) if items.len() == now.len() => {
            for (index, item) in items.iter().enumerate() {
                assert_keeps(item, now.get(index), &format!("{place}[{index}]"));
            }
        }
        _ => assert_eq!(now, Some(released), "{place} differs from what was released"),
    }
}

fn run_path(name: &str) -> String {
    format!("/runs/{}", fact(&format!("/runs/{name}")))
}

fn released_answer(path: &str) -> Value {
    fixture::json("facts.json")["answers"][path].take()
}

#[tokio::test]
async fn every_answer_keeps_its_values_after_the_upgrade_and_after_a_crash() {
    let mut upgraded = Upgraded::start().await;
    let mut answers = fixture::json("facts.json")["answers"].take();
    // The webhook is under way again, to another port. It has a test of its own.
    answers[run_path("webhook")].as_object_mut().unwrap().remove("callback").unwrap();
    for _ in 0..2 {
        for (path, released) in answers.as_object().unwrap() {
            assert_keeps(released, Some(&upgraded.get(path).await.expect(200)), path);
        }
        let listed = upgraded.client("lms").get("/runs").await.expect(200);
        assert_eq!(listed["runs"].as_array().unwrap().len(), 7);
        upgraded.server.kill();
        upgraded.server.start_again().await;
    }
}

#[tokio::test]
async fn tokens_keep_their_secrets_roles_and_caps() {
    let upgraded = Upgraded::start().await;
    for (name, role) in [("admin", "admin"), ("ada", "admin"), ("lms", "client")] {
        let caller = upgraded.client(name).get("/whoami").await.expect(200);
        assert_eq!([&caller["name"], &caller["role"]], [name, role]);
    }
    upgraded.client("revoked").get("/whoami").await.expect(401);
    let urgent = json!({"executionEnvironmentId": 1, "command": "true", "priority": 81});
    upgraded.client("lms").post("/runs", urgent).await.expect(403);
}

#[tokio::test]
async fn environments_fill_their_pools_and_a_lease_whose_sandbox_has_ended_is_cleared_away() {
    let upgraded = Upgraded::start().await;
    upgraded.settled(2, 1).await;
    let lms = upgraded.client("lms");
    assert_eq!(lms.claim(2).await.sh("echo hi").await, "hi\n");

    let lease = fact("/lease");
    eventually("the lease has ended", async || lms.runner(&lease).is_gone().await).await;
    let record = upgraded.data_dir().join("local/runners").join(&lease);
    eventually("its record is deleted", async || !record.exists()).await;
}

#[tokio::test]
async fn queued_runs_are_graded_as_the_released_server_graded_them() {
    let upgraded = Upgraded::start().await;
    let lms = upgraded.client("lms");
    assert!(upgraded.put("/queue", json!({"enabled": true})).await.status < 300);
    let again = lms.post(&format!("{}/retry", run_path("graded")), json!({})).await.expect(202);

    // All three have the same request.
    let released = released_answer(&run_path("graded"));
    for path in [run_path("queued"), format!("/runs/{}", again["id"].as_str().unwrap())] {
        let run = lms.get(&format!("{path}?wait=true")).await.expect(200);
        for field in ["verdict", "files", "metadata", "priority", "key"] {
            assert_keeps(&released[field], run.get(field), field);
        }
        for (index, case) in released["cases"].as_array().unwrap().iter().enumerate() {
            for field in ["name", "verdict", "stdout", "stderr", "exitCode", "signal"] {
                assert_eq!(run["cases"][index][field], case[field], "{field} of case {index}");
            }
        }
    }
    let retry = lms.get(&format!("{}?wait=true", run_path("retry"))).await.expect(200);
    assert_eq!(retry["verdict"], "compile_error");
    assert_eq!(lms.get(&run_path("delayed")).await.expect(200)["status"], "queued");
}

#[tokio::test]
async fn an_idempotency_key_still_names_its_run() {
    let upgraded = Upgraded::start().await;
    let lms = upgraded.client("lms");
    let submit =
        |body: &Value| Reply::of(lms.request(Method::POST, "/runs").header("Idempotency-Key", "first").json(body));
    let mut body = released_answer(&format!("{}/request", run_path("graded")));
    assert_eq!(submit(&body).await.json()["id"], fact("/runs/graded"));
    body["command"] = "false".into();
    submit(&body).await.expect(409);
}

#[tokio::test]
async fn a_pending_webhook_arrives_signed_with_the_stored_secret() {
    let upgraded = Upgraded::start().await;
    let mut stream = BufReader::new(in_time("the webhook", upgraded.receiver.accept()).await.unwrap().0);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        assert_ne!(stream.read_line(&mut head).await.unwrap(), 0, "the request ended early");
    }
    assert!(head.starts_with("POST /graded "), "{head}");
    let headers: HashMap<&str, &str> = head.lines().filter_map(|line| line.split_once(": ")).collect();
    let mut body = vec![0; headers["content-length"].parse().unwrap()];
    stream.read_exact(&mut body).await.unwrap();
    stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.unwrap();

    let secret = fs::read_to_string(fixture::path("data/webhook-secret")).unwrap();
    let key = STANDARD.decode(secret.trim().trim_start_matches("whsec_")).unwrap();
    let mut mac = Hmac::<sha2::Sha256>::new_from_slice(&key).unwrap();
    mac.update(format!("{}.{}.", headers["webhook-id"], headers["webhook-timestamp"]).as_bytes());
    mac.update(&body);
    assert_eq!(headers["webhook-signature"], format!("v1,{}", base64(mac.finalize().into_bytes())));

    let mut released = released_answer(&run_path("webhook"));
    let earlier = released.as_object_mut().unwrap().remove("callback").unwrap();
    assert_keeps(&released, Some(&serde_json::from_slice(&body).unwrap()), "the webhook");
    let callback = eventually("the delivery is recorded", async || {
        let mut run = upgraded.get(&run_path("webhook")).await.expect(200);
        Some(run["callback"].take()).filter(|callback| callback["status"] == "delivered")
    });
    assert!(callback.await["attempts"].as_u64() > earlier["attempts"].as_u64());
}

#[test]
fn a_stored_image_is_found_without_its_source() {
    let data = tempfile::tempdir().unwrap();
    fixture::copy_directory(&fixture::path("data"), data.path());
    let ids = vec![IdRange { inside: 0, outside: LocalSettings::default().first_id, count: 65_536 }];
    let ownership = Ownership::Mapped { uids: ids.clone(), gids: ids };
    let store = Store::open(data.path(), &ImageSettings::default(), ownership).unwrap();
    let image = store.get(&fact("/image/digest")).expect("the image is in the store");
    assert_eq!(fs::read_to_string(image.root().join("etc/course")).unwrap(), "released");
    assert_eq!(image.env, [("COURSE".into(), "7".into())]);
    assert_eq!(image.working_dir, Some("/course".into()));
}
