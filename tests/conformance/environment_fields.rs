//! An environment's variables, the fields that only admins see, dry runs and conditional updates.

use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    fixtures::{OwnEnvironment, own_environment, patient_server, unused_environment},
    support::{Api, Reply, environment},
};

async fn client_of(own: &OwnEnvironment) -> Api {
    let token = own.api.post("/tokens", json!({"name": format!("course-{}", own.id), "role": "client"})).await;
    own.api.with_token(token.expect(200)["token"].as_str())
}

async fn dry_run(own: &OwnEnvironment, query: &str, changes: Value) -> Reply {
    own.api.put(&format!("{}?dryRun=true{query}", own.path), environment(changes)).await
}

async fn put_if_match(own: &OwnEnvironment, tag: &str, changes: Value) -> Reply {
    Reply::of(own.api.request(Method::PUT, &own.path).header("If-Match", tag).json(&environment(changes))).await
}

/// The fields that a dry run's warnings start with.
fn warned_fields(preview: &Value) -> Vec<&str> {
    let warnings = preview["warnings"].as_array().expect("warnings");
    warnings.iter().map(|warning| warning.as_str().unwrap().split_once(": ").expect("a field").0).collect()
}

#[tokio::test]
async fn variables_reach_every_command_and_graded_step_and_a_requests_own_win() {
    const ODD: &str = " it's \"$HOME\" ${x} {{y}} é\nz ";
    let own = own_environment(json!({"variables": {"COURSE": ODD, "LEVEL": "1", "TERM": "dumb"}})).await;
    let runner = own.claim().await;
    let show = r#"printf '%s|' "$COURSE" "$LEVEL" "$TERM""#;
    assert_eq!(runner.sh(show).await, format!("{ODD}|1|dumb|"));
    assert_eq!(runner.sudo(show).await, format!("{ODD}|1|dumb|"));
    let with_own = runner.run_with(json!({"command": show, "environment": {"LEVEL": "2"}})).await;
    assert_eq!(with_own.success(show), format!("{ODD}|2|dumb|"));

    let request = json!({"executionEnvironmentId": own.id, "compile": show, "command": show, "timeLimit": 100,
        "environment": {"LEVEL": "3"}, "cases": [{}, {}]});
    let run = own.api.post("/runs?wait=true", request).await.expect(200);
    for step in [&run["compile"], &run["cases"][0], &run["cases"][1]] {
        assert_eq!(step["stdout"], format!("{ODD}|3|dumb|"), "{run}");
    }

    own.put(json!({"variables": {"LEVEL": "4"}})).await;
    assert_eq!(runner.sh("echo ${COURSE-none} $LEVEL").await, "none 4\n", "the lease stays, with the new values");
}

#[tokio::test]
async fn variables_stay_when_omitted_go_when_null_and_are_hidden_from_clients() {
    let own = own_environment(json!({"variables": {"KEY": "a secret"}})).await;
    let client = client_of(&own).await;
    own.put(json!({"name": "renamed"})).await;
    let stored = own.api.get(&format!("{}?fetch=true", own.path)).await.expect(200);
    assert_eq!(stored["variables"], json!({"KEY": "a secret"}));

    for path in [&own.path, "/execution-environments", &format!("{}/status", own.path)] {
        let reply = client.get(path).await;
        assert!(reply.status == 200 && !reply.text().contains("secret"), "{}", reply.text());
    }
    let tag = client.get(&own.path).await.header("ETag");
    own.put(json!({"variables": null})).await;
    assert_eq!(own.get().await.get("variables"), None);
    assert_eq!(client.get(&own.path).await.header("ETag"), tag, "a client's tag would let it test guesses");
}

#[tokio::test]
async fn a_bad_language_variable_mount_or_setup_is_refused_by_name() {
    let own = unused_environment();
    let mounts = |targets: &[&str]| json!({"mounts": targets.iter().map(|target| json!({"source": "/srv/a", "target": target})).collect::<Vec<_>>()});
    for (changes, words) in [
        (json!({"languages": "python"}), "languages: "),
        (json!({"languages": [""]}), "languages[0]: "),
        (json!({"languages": ["cobol"]}), "languages: \"cobol\" is unknown"),
        (json!({"variables": {"A=B": ""}}), "variables: a name"),
        (json!({"variables": {"A": 1}}), "variables.A: "),
        (json!({"variables": {"A": "\0"}}), "variables.A: must not contain a NUL"),
        (json!({"variables": {"A": "x".repeat(40_000)}}), "variables: must be at most 32768 bytes"),
        (json!({"mounts": [{"source": "/srv/../etc", "target": "/a"}]}), "mounts[0].source: "),
        (json!({"mounts": [{"source": "/srv/a", "target": "/a", "readOnly": false}]}), "readOnly"),
        (mounts(&["data"]), "mounts[0].target: must be an absolute path"),
        (mounts(&["//"]), "mounts[0].target: must be an absolute path"),
        (mounts(&["//proc/1"]), "mounts[0].target: must not lie in /proc"),
        (mounts(&["/data/a", "/data/"]), "mounts[1].target: overlaps"),
        (json!({"setup": " "}), "setup: "),
    ] {
        dry_run(&own, "", changes.clone()).await.expect_error(400, words);
        own.api.put(&own.path, environment(changes)).await.expect_error(400, words);
    }
    own.api.get(&own.path).await.expect(404);
}

#[tokio::test]
async fn ports_without_network_access_are_ignored_whatever_they_are() {
    let own = own_environment(json!({"exposedPorts": [0, 80]})).await;
    assert_eq!(own.api.get(&format!("{}?fetch=true", own.path)).await.expect(200)["exposedPorts"], json!([0, 80]));
    let claim = own.api.post("/runners", json!({"executionEnvironmentId": own.id})).await.expect(200);
    assert_eq!(claim["mappedPorts"], json!([]));
    own.put(json!({"exposedPorts": (1..=100).collect::<Vec<_>>()})).await;

    let open = environment(json!({"networkAccess": true, "exposedPorts": [0, 80]}));
    own.api.put(&own.path, open).await.expect_error(400, "exposedPorts");
}

#[tokio::test]
async fn a_dry_run_changes_nothing_and_counts_the_leases_that_the_update_ends() {
    let own = unused_environment();
    let preview = dry_run(&own, "", json!({})).await.expect(200);
    assert!(preview["changes"].as_array().unwrap().contains(&json!({"field": "memoryLimit", "from": null, "to": 256})));
    own.api.get(&own.path).await.expect(404);

    own.put(json!({"name": "old"})).await;
    let (before, first, second, held) = (own.get().await, own.claim().await, own.claim().await, own.claim().await);
    held.set_idle_behavior("hold").await;
    let larger = json!({"memoryLimit": 300, "name": null});
    let changes =
        json!([{"field": "memoryLimit", "from": 256, "to": 300}, {"field": "name", "from": "old", "to": null}]);
    let preview = dry_run(&own, "", larger.clone()).await.expect(200);
    let capacity = &preview["capacity"];
    assert!(capacity["learners"].as_u64() > Some(3) && capacity["bound"].is_string(), "{capacity}");
    assert_eq!(preview, json!({"changes": changes, "endsLeases": 2, "warnings": [], "capacity": capacity}));
    assert_eq!(dry_run(&own, "&keepLeases=true", larger.clone()).await.expect(200)["endsLeases"], 0);
    assert_eq!(dry_run(&own, "", json!({"prewarmingPoolSize": 1})).await.expect(200)["endsLeases"], 0);
    dry_run(&own, "", json!({"memoryLimit": 1})).await.expect_error(400, "memoryLimit");
    assert_eq!((own.get().await, own.api.sandboxes_of(own.id).len()), (before, 3));

    own.put(larger).await;
    assert_eq!([first.is_gone().await, second.is_gone().await, held.is_gone().await], [true, true, false]);
}

#[tokio::test]
async fn a_dry_run_warns_of_each_value_that_would_not_apply_as_written() {
    let own = unused_environment();
    let window = |year: u32, size: u32| json!({"from": format!("{year}-01-01T08:00:00Z"), "until": format!("{year}-01-01T09:00:00Z"), "poolSize": size});
    for (changes, fields) in [
        (json!({"id": own.id, "maxRunners": 2, "maxPoolSize": 2, "warmUp": [window(2999, 2)]}), &[][..]),
        (json!({"exposedPorts": [80]}), &["exposedPorts"]),
        (json!({"maxRunners": 2, "warmUp": [window(2020, 1), window(2999, 3)]}), &["warmUp[0]", "warmUp[1].poolSize"]),
        (json!({"maxRunners": 1, "prewarmingPoolSize": 2, "maxPoolSize": 3}), &["prewarmingPoolSize", "maxPoolSize"]),
        (json!({"prewarmingPoolSize": 2, "maxPoolSize": 1}), &["maxPoolSize"]),
        (json!({"id": 7, "colour": null}), &["id", "colour"]),
    ] {
        assert_eq!(warned_fields(&dry_run(&own, "", changes).await.expect(200)), fields);
    }
    let preview = dry_run(&own, "", json!({"memorylimit": 64})).await.expect(200);
    assert_eq!(
        preview["warnings"],
        json!(["memorylimit: this field is unknown, and is ignored; did you mean memoryLimit?"])
    );
}

#[tokio::test]
async fn a_put_with_a_stale_entity_tag_gets_412() {
    let own = unused_environment();
    put_if_match(&own, "*", json!({})).await.expect_error(412, "no such environment");
    own.put(json!({})).await;
    let tag = own.api.get(&own.path).await.header("ETag");
    assert_eq!(own.api.get(&format!("{}?fetch=true", own.path)).await.header("ETag"), tag);

    let (one, two) = tokio::join!(
        put_if_match(&own, &tag, json!({"name": "one"})),
        put_if_match(&own, &tag, json!({"name": "two"}))
    );
    let winner = match (one.status, two.status) {
        (204, 412) => "one",
        (412, 204) => "two",
        other => panic!("exactly one of two updates from the same tag succeeds: {other:?}"),
    };
    let fresh = own.api.get(&own.path).await.header("ETag");
    for stale in [&tag, "", fresh.trim_matches('"'), &format!("W/{fresh}")] {
        put_if_match(&own, stale, json!({"name": "lost"})).await.expect_error(412, "If-Match");
    }
    assert_eq!(own.get().await["name"], winner);
    put_if_match(&own, &format!("{tag}, {fresh}"), json!({"name": "listed"})).await.expect(204);
    put_if_match(&own, "*", json!({"name": "any"})).await.expect(204);
}

#[tokio::test]
async fn after_an_update_a_shell_that_was_just_in_use_gets_410_and_a_click_goes_on() {
    let server = patient_server().env("TIDEPOOL_POOL_DRAIN_QUIET_TIME", "1h").start().await;
    server.put_environment(0, json!({})).await;
    let (shell, click) = tokio::join!(server.claim(0), server.claim(0));
    shell.sh("true").await;
    click.upload("test", "graded").await;

    server.put_environment(0, json!({"memoryLimit": 300})).await;
    shell.try_execute(json!({"command": "true"})).await.expect(410);
    assert_eq!((click.sh("cat test").await, click.read("test").await), ("graded".into(), "graded".into()));
    click.patch(json!({"delete": ["./*"]})).await.expect(410);
}

#[tokio::test]
async fn statistics_and_health_show_the_recovered_pool_just_after_a_restart() {
    let mut server = patient_server().env("TIDEPOOL_POOL_ALERT_THRESHOLD", "1").start().await;
    server.put_environment(0, json!({"prewarmingPoolSize": 2})).await;
    server.claim(0).await;
    server.settled(0, 2).await;

    server.kill();
    server.launch().await;
    let (health, statistics) = tokio::join!(server.get("/health"), server.get("/statistics/execution-environments"));
    health.expect(204);
    assert_eq!(
        statistics.expect(200)["0"],
        json!({"id": 0, "prewarmingPoolSize": 2, "idleRunners": 2, "usedRunners": 1})
    );
}
