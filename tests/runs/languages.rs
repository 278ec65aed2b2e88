//! The catalogue, and how a run finds its language and its environment. Only bash is needed.

use serde_json::{Value, json};

use crate::{
    client,
    grading::{Grading, assert_verdicts},
    server,
    support::{Api, Server, merged},
};

/// `shout` is a language of the operator's own. `bash` gets a compiler that is not installed.
const CATALOGUE: &str = "
- {id: shout, name: Shout, suffixes: [shout], sourceName: a.shout, version: echo 1.5, command: 'tr a-z A-Z < {{main}}'}
- {id: bash, name: Bash, suffixes: [sh], sourceName: a.sh, version: no-bashc -v, compile: 'no-bashc {{main}}', command: ./a}
";

async fn graded(api: &Api, changes: Value) -> Value {
    api.post("/runs?wait=true", merged(json!({"timeLimit": 100}), changes)).await.expect(200)
}

async fn listed(api: &Api) -> Vec<String> {
    let list = api.get("/languages").await.expect(200);
    let languages = list["languages"].as_array().unwrap().iter();
    languages
        .map(|language| format!("{} {}", language["id"].as_str().unwrap(), language["executionEnvironmentId"]))
        .collect()
}

#[tokio::test]
async fn a_language_runs_in_the_lowest_environment_that_the_token_may_use() {
    let server = server(&[]).await;
    for id in [5, 3] {
        server.put_environment(id, json!({"languages": ["bash"]})).await;
    }
    let course = client(&server, "course", json!({"environments": [0, 5]})).await;
    let outsider = client(&server, "outsider", json!({"environments": [0]})).await;
    assert_eq!(listed(&server).await, ["bash 3", "bash 5"]);
    assert_eq!(listed(&course).await, ["bash 5"]);
    assert_eq!(listed(&outsider).await, [""; 0]);

    let hello = json!({"language": "sh", "source": "echo hi", "expectedOutput": "hi"});
    for (api, environment) in [(&*server, 3), (&course, 5)] {
        let run = graded(api, hello.clone()).await;
        assert_eq!((&run["verdict"], &run["executionEnvironmentId"]), (&json!("ok"), &json!(environment)));
    }
    outsider.post("/runs", hello.clone()).await.expect_error(400, "language: no environment of this token serves bash");

    let given = json!({"executionEnvironmentId": 5, "compile": "cp main.sh other", "command": "bash other"});
    let run = graded(&server, merged(hello, given)).await;
    assert_eq!((&run["verdict"], &run["executionEnvironmentId"]), (&json!("ok"), &json!(5)));
    let again = server.post(&format!("/runs/{}/retry", run["id"].as_str().unwrap()), json!({})).await.expect(202);
    assert_eq!(server.ended(again["id"].as_str().unwrap()).await["verdict"], "ok");
}

#[tokio::test]
async fn bad_input_names_what_is_possible() {
    let server = server(&[]).await;
    server.put_environment(0, json!({"languages": ["bash"], "memoryLimit": 128})).await;
    for (changes, words) in [
        (json!({"language": "cobol"}), "language: \"cobol\" is unknown; the known ones are bash, c, cpp, csharp, go,"),
        (json!({"language": "c", "executionEnvironmentId": 0}), "environment 0 does not serve c; it serves bash"),
        (json!({"language": null}), "source: needs a language"),
        (json!({"language": null, "source": null, "command": "true"}), "executionEnvironmentId: is required"),
        (json!({"source": null, "files": [{"path": "a.txt"}]}), "files: has no source in Bash"),
        (json!({"source": null, "files": [{"path": "a.sh"}, {"path": "b.sh"}]}), "which of a.sh, b.sh starts"),
        (json!({"files": [{"path": "./main.sh"}]}), "source: is stored as main.sh"),
        (json!({"memoryLimit": 129}), "memoryLimit: is 129 MB, and the limit of environment 0 is 128 MB"),
        (json!({"memoryLimit": 0}), "memoryLimit:"),
        (json!({"outputLimit": 0}), "outputLimit:"),
        (
            json!({"outputLimit": 1_048_577}),
            "is 1048577, and the server's limit is 1048576 (TIDEPOOL_RUNS_OUTPUT_SIZE)",
        ),
        (json!({"outputLimit": 2, "expectedOutput": "123"}), "which is 2 (outputLimit)"),
    ] {
        let body = merged(json!({"language": "bash", "source": "true"}), changes);
        server.post("/runs", body).await.expect_error(400, words);
    }
    assert_eq!(server.listed("").await, [""; 0]);
}

#[tokio::test]
async fn a_run_whose_environment_has_shrunk_below_its_limit_gets_no_grade() {
    let server = server(&[]).await;
    server.set_queue(false).await;
    let id = server.submit(json!({"memoryLimit": 200})).await;
    server.put_environment(0, json!({"memoryLimit": 64})).await;
    server.set_queue(true).await;
    let run = server.ended(&id).await;
    assert_eq!(
        [&run["status"], &run["error"]],
        ["failed", "memoryLimit: is 200 MB, and the limit of environment 0 is 64 MB"]
    );
}

#[tokio::test]
async fn an_operators_file_adds_and_replaces_languages_for_the_api_and_the_command_line() {
    let options = Server::with().env("TIDEPOOL_LANGUAGES_FILE", "own.yaml").env("TIDEPOOL_RUNS_RETRY_DELAY", "20ms");
    let refusal = options.clone().file("own.yaml", CATALOGUE.replace("{{main}}", "{{file}}")).refused().await;
    assert!(refusal.contains("own.yaml: language shout:"), "{refusal}");

    let server = options.file("own.yaml", CATALOGUE).file("b.shout", "hi").start().await;
    server.put_environment(0, json!({})).await;
    server.put_environment(1, json!({"languages": ["shout"]})).await;
    let run = graded(&server, json!({"language": "shout", "source": "hi", "expectedOutput": "HI"})).await;
    assert_verdicts(&run, &["ok"]);
    assert_eq!(run["toolchain"], json!({"language": "shout", "version": "1.5"}));
    let run = graded(&server, json!({"language": "bash", "source": "true", "executionEnvironmentId": 0})).await;
    assert_eq!([&run["status"], &run["error"]], ["failed", "no-bashc is not installed in its environment"]);

    let table = String::from_utf8(server.cli().arg("languages").output().await.unwrap().stdout).unwrap();
    assert_eq!(Vec::from_iter(table.split_whitespace().skip(6)), ["shout", "Shout", "1.5", "1", "shout"]);
    let output = server.cli().args(["runs", "submit", "b.shout", "--json"]).output().await.unwrap();
    let run: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    assert_eq!(run["cases"][0]["stdout"], "HI");
}
