//! What a claim, an upload, a listing and an execution may ask for beyond Poseidon's fields.

use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    fixtures::{COMMON, runner, shared, until_ended},
    support::{Reply, Runner, eventually},
};

async fn wait(runner: &Runner, body: Value) -> Reply {
    Reply::of(runner.request(Method::POST, "/execute?wait=true").json(&body)).await
}

#[tokio::test]
async fn starter_files_can_be_text_with_a_mode_and_the_learners_own() {
    let runner = runner().await;
    let copy = json!([
        {"path": "src/run.sh", "text": "#!/bin/sh\necho é\n", "mode": "0750"},
        {"path": "tests.txt", "text": "fixed\r\n", "owner": "root"},
    ]);
    runner.patch(json!({"owner": "user", "copy": copy})).await.expect(204);
    runner.patch(json!({"copy": [{"path": "own/", "owner": "user", "mode": "700"}]})).await.expect(204);
    assert_eq!(runner.sh("echo 'echo more' >>src/run.sh && touch src/new own/new && src/run.sh").await, "é\nmore\n");
    assert_eq!(runner.read("tests.txt").await, "fixed\r\n");
    assert_eq!(runner.sh("stat -c %a src/run.sh tests.txt own").await, "750\n744\n700\n");
    assert_eq!(runner.sh("stat -c %u tests.txt").await, runner.sudo("id -u").await);

    for (entry, words) in [
        (json!({"path": "a", "text": "a", "content": "YQ=="}), "copy[0]: takes content or text"),
        (json!({"path": "a", "mode": "rwx"}), "copy[0].mode: must be octal"),
        (json!({"path": "a", "mode": "4755"}), "copy[0].mode: must be octal"),
        (json!({"path": "a", "mode": 755}), "copy[0].mode"),
        (json!({"path": "a", "owner": "daemon"}), "copy[0].owner: must be user or root"),
    ] {
        runner.patch(json!({"copy": [entry]})).await.expect_error(400, words);
    }
}

#[tokio::test]
async fn a_listing_has_dot_files_only_if_asked() {
    let runner = runner().await;
    runner.sh("mkdir .git; touch .env .git/HEAD main.c").await;
    let names = async |query| {
        let listing = runner.list(query).await.expect(200);
        listing["files"]
            .as_array()
            .unwrap()
            .iter()
            .map(|file| file["name"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(names(&[]).await, ["./main.c"]);
    assert_eq!(names(&[("hidden", "true")]).await, ["./.env", "./.git", "./main.c", "./.git/HEAD"]);
}

#[tokio::test]
async fn merged_output_keeps_the_order_in_which_it_was_written() {
    let runner = runner().await;
    let command = "for i in $(seq 300); do echo out $i; echo err $i >&2; done; kill -SEGV $$";
    let expected: String =
        (1..=300).map(|i| format!("out {i}\nerr {i}\n")).collect::<String>() + "Segmentation fault\n";
    for tty in [true, false] {
        let seen = runner.terminal(json!({"command": command, "mergeOutput": true, "tty": tty})).await.finish().await;
        assert_eq!((seen.text(), &*seen.stderr), (expected.clone(), &b""[..]));
    }
    assert_eq!(runner.run("echo apart >&2").await.stderr, "apart\n");
}

#[tokio::test]
async fn a_command_can_be_waited_for_without_a_socket() {
    let runner = runner().await;
    let done = wait(&runner, json!({"command": r"tr a-z A-Z; printf '\xff' >&2; exit 3", "stdin": "a\r\nb"}))
        .await
        .expect(200);
    let fields = ["stdout", "stderr", "reason", "exitCode", "truncated"].map(|field| done[field].clone());
    assert_eq!(json!(fields), json!(["A\r\nB", "\u{fffd}", "exited", 3, false]));
    assert!(done["wallTimeMs"].is_u64() && done["memoryKb"].is_u64(), "{done}");

    let long = "0123456789".repeat(90_000);
    assert!(wait(&runner, json!({"command": "cat", "stdin": long})).await.expect(200)["stdout"] == long);
    let cut = wait(&runner, json!({"command": "head -c 3M /dev/zero | tr '\\0' a; echo end >&2"})).await.expect(200);
    assert_eq!(
        (cut["stdout"].as_str().unwrap().len(), &cut["stderr"], &cut["truncated"]),
        (1 << 20, &json!("end\n"), &json!(true))
    );
    assert_eq!(
        wait(&runner, json!({"command": "sleep 99", "timeLimit": 0.2})).await.expect(200)["reason"],
        "time_limit"
    );

    wait(&runner, json!({"command": "true", "detach": true})).await.expect_error(400, "detach");
    runner.try_execute(json!({"command": "cat", "stdin": "a"})).await.expect_error(400, "stdin: needs ?wait=true");
}

#[tokio::test]
async fn hanging_up_on_a_wait_kills_the_command() {
    let runner = runner().await;
    tokio::select! {
        reply = wait(&runner, json!({"command": "touch up; sleep 918"})) => panic!("{}", reply.text()),
        () = eventually("it runs", async || runner.download("up").await.status == 200) => {}
    }
    until_ended(&runner, "sleep 918").await;
}

#[tokio::test]
async fn metadata_is_shown_and_searched_by_its_values() {
    let shared = shared();
    // The largest that is allowed, with what an engine might interpolate.
    let mut metadata = json!({"learner": "Ådå ${attr.x} \"L\"", "course": {"ids": [77123]}, "score": 0.1, "fill": ""});
    metadata["fill"] = "x".repeat(2048 - metadata.to_string().len()).into();
    let claim = json!({"executionEnvironmentId": COMMON, "metadata": metadata});
    let runner = shared.claim_with(claim.clone()).await;
    assert_eq!(runner.view().await.expect(200)["metadata"], metadata);
    for (text, is_found) in [("åDÅ", true), ("77123", true), (&runner.id[..12], true), ("learner", false)] {
        let found = Reply::of(shared.request(Method::GET, "/runners").query(&[("search", text)])).await.expect(200);
        assert_eq!(found["runners"].as_array().unwrap().iter().any(|view| view["id"] == runner.id), is_found, "{text}");
    }
    runner.delete().await.expect(204);

    for (field, value, words) in [
        ("metadata", json!({"a": "x".repeat(2041)}), "metadata: must be at most 2048 bytes"),
        ("metadata", json!("text"), "metadata"),
        ("activity", json!("output"), "activity"),
    ] {
        shared.post("/runners", json!({"executionEnvironmentId": COMMON, field: value})).await.expect_error(400, words);
    }
}

#[tokio::test]
async fn typing_keeps_a_lease_only_if_asked_and_output_never_does() {
    let shared = shared();
    let claim = async |activity: Value, command: &str| {
        let body = json!({"executionEnvironmentId": COMMON, "inactivityTimeout": 5, "activity": activity});
        let runner = shared.claim_with(body).await;
        let terminal = runner.terminal(json!({"command": command})).await;
        (runner, terminal)
    };
    let ((typed, mut typing), (plain, mut ignored), (printed, _printing)) = tokio::join!(
        claim(json!("input"), "cat"),
        claim(Value::Null, "cat"),
        claim(json!("input"), "while sleep 0.2; do echo; done"),
    );
    let is_leased = async |runner: &Runner| runner.view().await.json()["state"] == "leased";
    let mut keys_after_their_end = 0;
    while keys_after_their_end < 20 {
        typing.input("k").await;
        _ = futures_util::SinkExt::send(&mut ignored.stream, vec![0, b'k'].into()).await;
        keys_after_their_end += u32::from(!is_leased(&plain).await && !is_leased(&printed).await);
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    assert!(is_leased(&typed).await);
    assert_eq!(typing.finish().await.exit["message"], "the runner's lease timed out");
}
