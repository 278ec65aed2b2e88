//! Who reaches the foreign APIs: tokens with their caps, guests, listeners, and the operator's map of languages.

use reqwest::Method;
use serde_json::json;

use crate::{
    client::{Foreign, assert_has, jobe, judge0, piston, piston_job},
    fixtures::{admin, patient, runs_of, serving, token, user, version_of},
    support::{Api, Options, Reply, Server, eventually},
};

const LISTINGS: [(&str, &str, u16); 3] =
    [("jobe", "/languages", 403), ("judge0", "/languages", 401), ("piston", "/api/v2/runtimes", 401)];

fn prefixed(api: &Api, name: &str) -> Foreign {
    match name {
        "jobe" => jobe(api),
        "judge0" => judge0(api),
        _ => piston(api),
    }
}

/// The same setting for all three APIs.
fn each(options: Options, setting: &str, value: &str) -> Options {
    ["JOBE", "JUDGE0", "PISTON"].iter().fold(options, |all, api| all.env(format!("TIDEPOOL_{api}_{setting}"), value))
}

fn with_guests() -> Options {
    each(each(patient(), "LISTEN", "127.0.0.1:0"), "GUEST", "visitors")
}

async fn listener_url(server: &Server, name: &str) -> String {
    let line = server.logged(&["serving a foreign API", name]).await;
    format!("http://{}", line.split([' ', '"', '=']).find(|word| word.starts_with("127.0.0.1:")).unwrap())
}

/// An API on its own listener, without a key.
async fn alone(server: &Server, name: &str) -> Foreign {
    prefixed(server, name).alone_at(&listener_url(server, name).await).with_key(None)
}

#[tokio::test]
async fn without_a_valid_token_each_api_refuses_in_its_own_way() {
    let api = user().await;
    for (key, text) in [(None, "Missing API key"), (Some("wrong"), "Unknown API key")] {
        let refusal = jobe(&api).with_key(key).post("/runs", json!({})).await;
        assert_eq!((refusal.status, &*refusal.text()), (403, text));
        let refusal = judge0(&api).with_key(key).get("/about").await;
        assert_eq!((refusal.status, &*refusal.text()), (401, ""));
        piston(&api).with_key(key).get("/api/v2/runtimes").await.expect_error(401, "token");
    }
    let key = api.token().unwrap();
    judge0(&api).with_key(None).post(&format!("/authenticate?X-Auth-Token={key}"), json!({})).await.expect(200);
    piston(&api).with_key(Some(&format!("Bearer {key}"))).get("/api/v2/runtimes").await.expect(200);
}

#[tokio::test]
async fn each_api_and_the_native_one_name_utf16_as_the_cause_of_a_refusal() {
    let api = user().await;
    for text in ["\u{feff}{}\r\n", "{}"] {
        let little_endian: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big_endian: Vec<u8> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for body in [little_endian, big_endian] {
            for request in [
                api.request(Method::POST, "/runs"),
                jobe(&api).request(Method::POST, "/runs"),
                judge0(&api).request(Method::POST, "/submissions"),
                piston(&api).request(Method::POST, "/api/v2/execute"),
            ] {
                let refusal = Reply::of(request.body(body.clone())).await;
                assert!(refusal.status == 400 && refusal.text().contains("the body is UTF-16"), "{refusal:?}");
            }
        }
    }
}

#[tokio::test]
async fn while_the_tokens_are_unreadable_no_api_calls_a_key_wrong() {
    let server = Server::with().sqlite().file("data/tokens.json", r#"{"format":1,"tok"#).start().await;
    for (name, path, _) in LISTINGS {
        let refusal = prefixed(&server, name).with_key(Some("a named token")).get(path).await;
        assert!(refusal.status == 503 && refusal.text().contains("cannot read its named tokens"), "{refusal:?}");
    }
}

#[tokio::test]
async fn browsers_may_call_each_api_without_a_token_in_the_preflight() {
    for (name, path, _) in LISTINGS {
        let api = prefixed(&admin(), name).with_key(None);
        let preflight = api.request(Method::OPTIONS, path).header("Access-Control-Request-Headers", "authorization");
        let allowed = Reply::of(preflight).await;
        let (status, header) = if name == "jobe" { (204, "X-API-KEY") } else { (200, "authorization") };
        assert!(
            allowed.status == status && allowed.header("Access-Control-Allow-Headers").contains(header),
            "{allowed:?}"
        );
        assert_eq!(api.get(path).await.header("Access-Control-Allow-Origin"), "*");
    }
}

#[tokio::test]
async fn a_listener_has_no_guests_by_default_and_serves_only_its_own_api() {
    let server = each(patient(), "LISTEN", "127.0.0.1:0").start().await;
    for (name, path, refused) in LISTINGS {
        let api = alone(&server, name).await;
        assert_eq!(api.get(path).await.status, refused);
        api.with_key(server.token()).get(path).await.expect(200);
        let native = Api::new(&listener_url(&server, name).await, server.token());
        for path in ["/api/v1/runs", "/api/v1/openapi.yaml", "/metrics", "/judge0/languages", "/piston/api/v2/runtimes"]
        {
            assert_eq!(Reply::of(native.request_root(Method::GET, path)).await.status, 404, "{name} {path}");
        }
    }
    let log = Server::with().env("TIDEPOOL_JOBE_GUEST", "visitors").refused().await;
    assert!(log.contains("TIDEPOOL_JOBE_GUEST needs TIDEPOOL_JOBE_LISTEN"), "{log}");
}

#[tokio::test]
async fn guests_act_as_their_token_on_their_own_listener_alone() {
    let server = serving(with_guests(), &["bash"]).await;
    for (name, path, refused) in LISTINGS {
        assert_eq!(alone(&server, name).await.get(path).await.status, refused, "the token does not exist yet");
    }
    let visitors = token(&server, "visitors", json!({})).await;
    for (name, path, refused) in LISTINGS {
        let guest = alone(&server, name).await;
        guest.get(path).await.expect(200);
        guest.with_key(Some("a fixed key")).get(path).await.expect(200);
        assert_eq!(prefixed(&server, name).with_key(None).get(path).await.status, refused);
        for (header, value) in [
            ("X-Forwarded-For", "127.0.0.1"),
            ("Forwarded", "for=127.0.0.1"),
            ("Origin", "https://other.example"),
            ("Sec-Fetch-Site", "cross-site"),
        ] {
            assert_eq!(
                Reply::of(guest.request(Method::GET, path).header(header, value)).await.status,
                refused,
                "{header}"
            );
        }
    }
    server.with_token(None).get("/runs").await.expect(401);

    // A large body takes its memory from the guests' token.
    let guest = alone(&server, "judge0").await;
    assert_eq!(guest.submit(46, "wc -c", json!({"stdin": "x".repeat(400_000)})).await["stdout"], "400000\n");
    assert_eq!(runs_of(&visitors).await[0]["owner"], "visitors");
    assert_eq!(guest.get("/submissions").await.status, 403, "a guest cannot list the others' submissions");
    guest.with_key(server.token()).submit(46, "true", json!({})).await;
    assert_eq!(runs_of(&server).await[0]["owner"], "admin");

    server.delete("/tokens/visitors").await.expect(204);
    token(&server, "visitors", json!({"role": "admin"})).await;
    assert_eq!(guest.get("/languages").await.status, 401, "guests never act as an admin");
}

#[tokio::test]
async fn further_settings_admit_proxies_and_pages_or_shut_addresses_out() {
    let options = with_guests()
        .env("TIDEPOOL_PISTON_GUEST_FORWARDED", "true")
        .env("TIDEPOOL_PISTON_GUEST_ORIGINS", "https://course.example")
        .env("TIDEPOOL_JOBE_GUEST_RANGES", "192.0.2.0/24");
    let server = options.start().await;
    token(&server, "visitors", json!({})).await;
    let guest = alone(&server, "piston").await;
    let from = |origin| {
        guest.request(Method::GET, "/api/v2/runtimes").header("X-Forwarded-For", "192.0.2.1").header("Origin", origin)
    };
    Reply::of(from("https://course.example")).await.expect(200);
    Reply::of(from("https://other.example")).await.expect_error(401, "TIDEPOOL_PISTON_GUEST_ORIGINS");
    assert_eq!(alone(&server, "jobe").await.get("/languages").await.status, 403);
    server.logged(&["is no guest", "TIDEPOOL_JOBE_GUEST_RANGES"]).await;
}

#[tokio::test]
async fn a_tokens_caps_hold_in_each_api_and_what_is_refused_or_abandoned_does_not_stay_queued() {
    let server = serving(patient().env("TIDEPOOL_JOBE_QUEUE_TIME", "1s"), &["python"]).await;
    server.put("/queue", json!({"enabled": false})).await.expect(204);
    let api = token(&server, "capped", json!({"maxQueuedRuns": 2})).await;
    let is_cancelled = async |count| {
        let runs = runs_of(&api).await;
        runs.len() == count && runs.iter().all(|run| run["status"] == "cancelled")
    };
    assert_has(&jobe(&api).run("python3", "", json!({})).await, json!({"outcome": 21, "stdout": "", "stderr": ""}));
    assert!(is_cancelled(1).await);

    let impatient = piston(&api);
    tokio::select! {
        answer = impatient.execute("python", "", json!({})) => panic!("a paused queue gave {answer}"),
        () = eventually("the run is queued", async || runs_of(&api).await.len() == 2) => {}
    }
    eventually("the run of a client that hung up is cancelled", async || is_cancelled(2).await).await;

    let item = json!({"language_id": 71, "source_code": "1"});
    let full = judge0(&api).post("/submissions/batch", json!({"submissions": [item, item, item]})).await;
    assert_eq!(full.expect(503), json!({"error": "queue is full"}));
    assert!(is_cancelled(2).await);
    judge0(&api).post("/submissions/batch", json!({"submissions": [item, item]})).await.expect(201);
    assert_eq!(jobe(&api).run("python3", "", json!({})).await["outcome"], 21);
    let refusal = piston(&api).post("/api/v2/execute", piston_job("python", "")).await;
    refusal.expect_error(429, "maxQueuedRuns");
    assert_ne!(refusal.header("Retry-After"), "");

    let elsewhere = token(&server, "elsewhere", json!({"environments": [7], "maxRunners": 0})).await;
    assert_eq!(jobe(&elsewhere).get("/languages").await.expect(200), json!([]));
    assert_eq!(judge0(&elsewhere).post("/submissions", item).await.status, 422);
    let unleased = token(&server, "unleased", json!({"maxRunners": 0})).await;
    let messages = piston(&unleased).init("python", "").await.until("error").await;
    assert!(messages[0]["message"].as_str().unwrap().contains("maxRunners"), "{messages:?}");

    let slow = jobe(&token(&server, "slow", json!({"requestsPerSecond": 1})).await);
    let refusal = eventually("the rate is passed", async || {
        Some(slow.get("/languages").await).filter(|reply| reply.status != 200)
    })
    .await;
    assert_eq!((refusal.status, &*refusal.text()), (429, "Max RUN rate for this server exceeded"));
}

#[tokio::test]
async fn runs_of_each_api_show_in_the_native_one_with_their_source() {
    let api = user().await;
    jobe(&api).run("python3", "print(1)", json!({})).await;
    judge0(&api).submit(71, "print(1)", json!({})).await;
    piston(&api).execute("python", "print(1)", json!({})).await;
    let (runs, version) = (runs_of(&api).await, version_of(&api, "python").await);
    assert_eq!(runs.iter().map(|run| &run["dialect"]).collect::<Vec<_>>(), ["piston", "judge0", "jobe"]);
    for run in runs {
        let path = format!("/runs/{}", run["id"].as_str().unwrap());
        let toolchain = json!({"language": "python", "version": version});
        assert_has(&api.get(&path).await.expect(200), json!({"verdict": "ok", "toolchain": toolchain}));
        assert_eq!(api.get(&format!("{path}/request")).await.expect(200)["files"][0]["text"], "print(1)");
    }
}

#[tokio::test]
async fn the_operator_maps_further_ids_and_versions_in_the_catalogue() {
    let map =
        "\u{feff}- id: python\r\n  judge0: [{ids: [10]}]\r\n  piston: [{language: python, versions: [2.7.18]}]\r\n";
    let server = serving(patient().file("map.yaml", map).env("TIDEPOOL_LANGUAGES_FILE", "map.yaml"), &["python"]).await;
    let version = version_of(&server, "python").await;
    let language = json!({"id": 10, "name": format!("Python ({version})")});
    assert_eq!(judge0(&server).get("/languages").await.expect(200), json!([language]));
    assert_has(
        &judge0(&server).submit(10, "print(1)", json!({})).await,
        json!({"stdout": "1\n", "language": language}),
    );
    assert_eq!(piston(&server).execute("python", "", json!({"version": "2.7.18"})).await["version"], version);
    assert_eq!(jobe(&server).get("/languages").await.expect(200), json!([["python3", version]]));
}
