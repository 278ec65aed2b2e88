//! The core of each foreign API. `tests/dialects` has the rest, on the local backend.

#[path = "../dialects/client.rs"]
mod client;

use client::{assert_has, jobe, judge0, piston, printed};
use reqwest::Method;
use serde_json::json;

use crate::{
    fixtures::patient_server,
    support::{Server, base64},
};

/// Jobe has no shell among its languages, and the test images have nothing else.
const CATALOGUE: &str = "- {id: bash, jobe: [{id: bash, command: 'bash {{main}}'}]}";

async fn server() -> Server {
    let options = patient_server().file("languages.yaml", CATALOGUE).env("TIDEPOOL_LANGUAGES_FILE", "languages.yaml");
    let server =
        options.env("TIDEPOOL_PISTON_RUN_TIMEOUT", "100s").env("TIDEPOOL_JOBE_QUEUE_TIME", "110s").start().await;
    server.put_environment(0, json!({"languages": ["bash"], "prewarmingPoolSize": 1})).await;
    server
}

#[tokio::test]
async fn a_jobe_run_gets_its_cached_files_and_limits_and_goes_on_after_its_output_is_cut() {
    let server = server().await;
    let api = jobe(&server);
    api.send(Method::PUT, "/files/abcdefgh", json!({"file_contents": base64("cached\n")})).await.expect(204);
    let source = "{ cat data -; echo $1; ulimit -v -f | tr -dc '0-9\n'; } >&2; seq 100000";
    let parameters =
        json!({"memorylimit": 100, "disklimit": 1, "streamsize": 0.001, "runargs": ["word"], "cputime": 50});
    let result = api
        .run("bash", source, json!({"input": "typed\n", "file_list": [["abcdefgh", "data"]], "parameters": parameters}))
        .await;
    assert_has(&result, json!({"outcome": 12, "stderr": "cached\ntyped\nword\n100000\n1000\n"}));
    assert_eq!(result["stdout"].as_str().unwrap().len(), 1024);
    assert_eq!(api.run("bash", "exit 3", json!({})).await["outcome"], 15);
}

#[tokio::test]
async fn a_judge0_submission_is_compared_with_its_streams_merged_and_a_crash_is_told() {
    let server = server().await;
    let changes = json!({"stdin": "a\n", "command_line_arguments": "'b c'", "expected_output": "a\nb c\n9000",
        "redirect_stderr_to_stdout": true, "stack_limit": 9000});
    let shown = judge0(&server).submit(46, "cat; echo \"$1\" >&2; ulimit -s", changes).await;
    assert_has(&shown, json!({"stdout": "a\nb c\n9000\n", "stderr": null, "status_id": 3}));
    assert_has(
        &judge0(&server).submit(46, "kill -SEGV $$", json!({})).await,
        json!({"status_id": 11, "exit_code": 139}),
    );
}

#[tokio::test]
async fn a_large_body_does_not_wait_for_memory_that_it_holds_itself() {
    let options = patient_server().file("languages.yaml", CATALOGUE).env("TIDEPOOL_LANGUAGES_FILE", "languages.yaml");
    let server =
        options.env("TIDEPOOL_LIMITS_UPLOAD_MEMORY", "1MiB").env("TIDEPOOL_JOBE_QUEUE_TIME", "110s").start().await;
    server.put_environment(0, json!({"languages": ["bash"], "prewarmingPoolSize": 1})).await;
    // A token's share has room for this once, and not twice.
    let text = "x".repeat(300 << 10);

    let api = jobe(&server);
    api.send(Method::PUT, "/files/abcdefgh", json!({"file_contents": base64(&text)})).await.expect(204);
    let result =
        api.run("bash", "cat data - | wc -c", json!({"input": text, "file_list": [["abcdefgh", "data"]]})).await;
    assert_eq!(result["outcome"], 15, "{result}");

    let repeated = json!({"language_id": 46, "source_code": "wc -c", "stdin": text, "number_of_runs": 3});
    judge0(&server).post("/submissions", repeated).await.expect(201);
}

#[tokio::test]
async fn a_piston_job_runs_in_one_request_or_with_live_input() {
    let server = server().await;
    let answer =
        piston(&server).execute("bash", "cat; echo \"$1\" >&2; exit 2", json!({"stdin": "a", "args": ["$b"]})).await;
    assert_has(&answer["run"], json!({"stdout": "a\n", "stderr": "$b\n", "code": 2, "status": "RE"}));

    let mut socket = piston(&server).init("bash", "echo name; read -r name; echo \"hi $name\"").await;
    assert_eq!(printed(&socket.until("data").await, "stdout"), "name\n");
    socket.type_in("you\n").await;
    let messages = socket.until("close").await;
    assert_eq!((&*printed(&messages, "stdout"), &messages.last().unwrap()["code"]), ("hi you\n", &json!(4999)));
}
