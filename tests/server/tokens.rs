//! Tokens, their caps, and what the log tells and keeps quiet.

use std::{fs, os::unix::fs::PermissionsExt};

use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    fixtures::{client, leased},
    support::{Reply, Server, Terminal, base64, eventually, in_time, refusal},
};

#[tokio::test]
async fn the_first_start_writes_a_private_admin_token_that_later_starts_keep() {
    let mut server = Server::with().without("TIDEPOOL_TOKEN").start().await;
    let file = server.data_dir().join("token");
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    let token = server.token().unwrap().to_owned();

    server.kill();
    fs::write(&file, format!("\u{feff}{token}\r\n")).unwrap();
    server.launch().await;
    let request =
        server.with_token(None).request(Method::GET, "/whoami").header("Authorization", format!("bearer {token}"));
    assert_eq!(Reply::of(request).await.expect(200), json!({"name": "admin", "role": "admin", "authenticated": true}));
}

#[tokio::test]
async fn an_empty_token_file_or_a_store_of_a_later_format_stops_the_start() {
    let log = Server::with().sqlite().without("TIDEPOOL_TOKEN").file("data/token", "\n").refused().await;
    assert!(log.contains("token is empty"), "{log}");
    let log = Server::with().sqlite().file("data/tokens.json", r#"{"format":99}"#).refused().await;
    assert!(log.contains("tokens.json") && log.contains("format 99"), "{log}");
}

#[tokio::test]
async fn a_damaged_store_costs_only_the_named_tokens_until_it_is_restored() {
    let mut server = Server::with().sqlite().start().await;
    server.put_environment(0, json!({})).await;
    let lms = client(&server, json!({"name": "lms"})).await;
    let lease = lms.claim(0).await;
    let path = server.data_dir().join("tokens.json");
    let backup = fs::read(&path).unwrap();
    fs::write(&path, &backup[..backup.len() / 2]).unwrap();
    server.restart().await;
    server.logged(&["ERROR", "tokens.json"]).await;
    lms.get("/whoami").await.expect_error(503, "cannot read its named tokens");
    server.post("/tokens", json!({"name": "other"})).await.expect_error(500, "tokens.json");
    assert_eq!(server.runner(&lease.id).sh("echo hi").await, "hi\n");
    fs::write(&path, backup).unwrap();
    assert_eq!(lease.sh("echo hi").await, "hi\n");
}

#[tokio::test]
async fn a_store_of_format_1_is_read() {
    // The hash is that of "abc".
    let store = r#"{"format":1,"tokens":[{"sha256":"ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad",
        "name":"lms","role":"client","maxRunners":3,"createdAt":"2027-01-01T08:00:00Z"}]}"#;
    let server = Server::with().sqlite().file("data/tokens.json", store).start().await;
    let me = server.with_token(Some("abc")).get("/whoami").await.expect(200);
    assert_eq!((&me["name"], &me["role"], &me["maxRunners"]), (&json!("lms"), &json!("client"), &json!(3)));
}

#[tokio::test]
async fn a_token_is_stored_hashed_survives_kill_9_and_is_revoked_at_once_and_for_good() {
    let mut server = Server::start().await;
    let lms = client(&server, json!({"name": "lms", "maxRunners": 5})).await;
    let secret = lms.token().unwrap();
    let stored = server.document("tokens.json");
    assert!(stored.contains("lms") && !stored.contains(secret));

    // With PostgreSQL, tokens can be changed only once the server leads.
    server.kill();
    server.start_again().await;
    let list = server.get("/tokens").await;
    assert_eq!(
        (&list.json()["tokens"][0]["name"], &list.json()["tokens"][0]["maxRunners"]),
        (&json!("lms"), &json!(5))
    );
    assert!(!list.text().contains(secret) && !list.text().contains("sha256"), "{}", list.text());
    let mut events = lms.events(None).await;

    server.delete("/tokens/lms").await.expect(204);
    lms.get("/whoami").await.expect_error(401, "revoked");
    assert_eq!(in_time("the stream to end", events.next()).await, None);
    server.kill();
    server.start_again().await;
    lms.get("/whoami").await.expect(401);
    server.delete("/tokens/lms").await.expect(404);
    server.delete("/tokens/admin").await.expect_error(409, "TIDEPOOL_TOKEN");
}

#[tokio::test]
async fn a_bad_token_is_refused_and_changes_nothing() {
    let server = Server::with().env("TIDEPOOL_LIMITS_TOKENS", "2").start().await;
    client(&server, json!({"name": "lms"})).await;
    for (token, status, words) in [
        (json!({}), 400, "name: is required"),
        (json!({"name": "a\nb"}), 400, "name: "),
        (json!({"name": ".."}), 400, "name: "),
        (json!({"name": "a", "role": "root"}), 400, "role: "),
        (json!({"name": "a", "role": "admin", "maxRunners": 1}), 400, "role: "),
        (json!({"name": "a", "maxRunner": 1}), 400, "maxRunner"),
        (json!({"name": "a", "maxRunners": -1}), 400, "maxRunners: "),
        (json!({"name": "a", "requestsPerSecond": 0}), 400, "requestsPerSecond: "),
        (json!({"name": "a", "maxPriority": 101}), 400, "maxPriority: "),
        (json!({"name": "lms"}), 409, "already"),
        (json!({"name": "admin"}), 409, "already"),
    ] {
        server.post("/tokens", token).await.expect_error(status, words);
    }
    client(&server, json!({"name": "second", "role": "admin", "maxRunners": null}))
        .await
        .get("/tokens")
        .await
        .expect(200);
    server.post("/tokens", json!({"name": "third"})).await.expect_error(409, "TIDEPOOL_LIMITS_TOKENS");
    assert_eq!(server.get("/tokens").await.expect(200)["tokens"].as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn each_cap_holds_and_is_named() {
    let server = Server::start().await;
    server.put_environment(0, json!({})).await;
    let caps = json!({"name": "lms", "maxRunners": 1, "maxQueuedRuns": 1, "environments": [0], "maxPriority": 60,
        "privilegedExecution": false});
    let lms = client(&server, caps).await;
    let claim = async |id: u32| lms.post("/runners", json!({"executionEnvironmentId": id})).await;

    claim(1).await.expect_error(403, "environments");
    let runner = lms.claim(0).await;
    let second = claim(0).await;
    second.expect(429);
    assert_eq!(second.header("retry-after"), "1");

    let as_root = json!({"command": "true", "privilegedExecution": true});
    runner.try_execute(as_root).await.expect_error(403, "privilegedExecution");
    runner.list(&[("privilegedExecution", "true")]).await.expect_error(403, "privilegedExecution");
    runner.download_privileged("/etc/passwd").await.expect_error(403, "privilegedExecution");
    runner.inspected().list(&[]).await.expect_error(403, "inspect");
    lms.get("/execution-environments?fetch=true").await.expect_error(403, "fetch");
    runner.sh("true").await;
    runner.delete().await.expect(204);
    claim(0).await.expect(200);

    server.put("/queue", json!({"enabled": false})).await.expect(204);
    let run = |id: u32, priority: u8| json!({"executionEnvironmentId": id, "command": "true", "priority": priority});
    lms.post("/runs", run(1, 60)).await.expect_error(403, "environments");
    lms.post("/runs", run(0, 61)).await.expect_error(403, "maxPriority");
    lms.post("/runs", run(0, 60)).await.expect(202);
    lms.post("/runs", run(0, 60)).await.expect(429);
}

#[tokio::test]
async fn a_request_rate_slows_its_own_token_alone() {
    let server = Server::start().await;
    let hasty = client(&server, json!({"name": "hasty", "requestsPerSecond": 1})).await;
    let refusal = eventually("a request is refused", async || {
        let (first, second) = tokio::join!(hasty.get("/whoami"), hasty.get("/whoami"));
        [first, second].into_iter().find(|reply| reply.status != 200)
    })
    .await;
    refusal.expect_error(429, "requestsPerSecond");
    assert_eq!(refusal.header("retry-after"), "1");
    server.get("/whoami").await.expect(200);
    eventually("it is served again", async || hasty.get("/whoami").await.status == 200).await;
}

#[tokio::test]
async fn the_log_names_the_token_of_an_admins_action_and_holds_no_secret_at_any_level() {
    let options = Server::with().env("TIDEPOOL_LOG_LEVEL", "trace").env("TIDEPOOL_LOG_FORMAT", "json");
    let (server, runner) = leased(options).await;
    let operator = client(&server, json!({"name": "operator", "role": "admin"})).await;
    operator.runner(&runner.id).set_idle_behavior("hold").await;
    operator.runner(&runner.id).inspected().list(&[]).await.expect(200);
    server.logged(&["admin action", r#""token":"operator""#, &runner.id, "hold", "204"]).await;
    server.logged(&["admin action", r#""token":"operator""#, "GET", "/files", "200"]).await;
    server.logged(&["admin action", r#""token":"admin""#, "operator as admin"]).await;

    runner.upload("private-name", "private-content").await;
    runner.download("private-missing").await.expect(424);
    runner.patch(json!({"copy": [{"path": "/proc/private-unwritable"}]})).await.expect(500);
    runner.try_execute(json!({"command": ["private-malformed"]})).await.expect(400);
    server.with_token(Some("private-guess")).get("/whoami").await.expect(401);
    let ticket = runner.execute(json!({"command": "cat # private-code", "environment": {"A": "private-value"}})).await;
    let mut terminal = Terminal::open(&ticket.url).await.resume().await;
    let resume_url = terminal.start["resumeUrl"].as_str().unwrap().to_owned();
    terminal.input("private-input\n").await;
    terminal.control(json!({"type": "eof"})).await;
    assert_eq!(terminal.finish().await.exit["exitCode"], Value::from(0));
    assert_eq!(refusal(&ticket.url).await, 404);

    let told = server.log() + &server.metrics().await;
    let tickets = [&ticket.url, &resume_url].map(|url| url.rsplit('=').next().unwrap());
    let others = ["private-", &base64("private-content"), server.token().unwrap(), operator.token().unwrap()];
    for secret in tickets.into_iter().chain(others) {
        assert_eq!(told.lines().find(|line| line.contains(secret)), None);
    }
}

#[tokio::test]
async fn the_log_has_what_an_admin_does_in_anothers_lease_and_not_in_its_own() {
    let (server, own) = leased(Server::with().env("TIDEPOOL_LOG_FORMAT", "json")).await;
    let others = client(&server, json!({"name": "lms"})).await.claim(0).await;
    for runner in [own.clone(), server.runner(&others.id)] {
        runner.upload("a", "").await;
        runner.read("a").await;
        runner.sh("true").await;
        runner.delete().await.expect(204);
    }
    server.get("/execution-environments/0").await.expect(200);
    server.get("/execution-environments?fetch=true").await.expect(200);
    server.logged(&["admin action", r#""token":"admin""#, r#""detail":"fetch""#, "200"]).await;
    for method in ["PATCH", "GET", "POST", "DELETE"] {
        server.logged(&["admin action", r#""token":"admin""#, method, &others.id, "lease of lms"]).await;
    }
    let log = server.log();
    let actions =
        |words: &str| log.lines().filter(|line| line.contains("admin action") && line.contains(words)).count();
    assert_eq!((actions(&own.id), actions("fetch")), (0, 1));
}
