//! Which runs get an earlier compile, and that it is all that they get.

use serde_json::{Value, json};

use super::{options, script_language, shortcut, stdout};
use crate::{
    catalogue::grade,
    grading::{Grading, assert_verdicts},
    support::{Server, merged},
};

/// A server with a language whose compiler makes a random stamp, and then runs the source's comments.
async fn server(cache_size: &str) -> Server {
    let compile = r#"echo $SRANDOM$SRANDOM >stamp; echo a warning >&2; eval "$(sed -n 's/^#//p' main.sh)""#;
    let language = merged(script_language("built", compile), json!({"compileKind": "build"}));
    let server = options(&json!([language])).env("TIDEPOOL_RUNS_COMPILE_CACHE_SIZE", cache_size).start().await;
    server.put_environment(0, json!({"languages": ["built", "c"]})).await;
    server
}

/// Grades the same request twice, and gives the second run's shortcut.
async fn second_time(server: &Server, changes: Value) -> String {
    assert_eq!(shortcut(&grade(server, "built", changes.clone()).await), "none", "{changes}");
    shortcut(&grade(server, "built", changes).await).into()
}

#[tokio::test]
async fn a_regrade_gets_the_workspace_as_the_compiler_left_it_and_says_so() {
    let server = server("1MiB").await;
    let source = "#mkdir made; ln -s ../stamp made/link; chmod 710 made; rm gone\n\
        cat stamp; find . -mindepth 1 -printf '%p %y %m %u\\n' | sort; echo written >stamp; touch left; rm -f tests/fixed";
    let files = json!([{"path": "gone", "text": ""}, {"path": "tests/fixed", "text": "a", "access": "readonly"}]);
    let first = grade(&server, "built", json!({"source": source, "files": files})).await;
    assert_verdicts(&first, &["runtime_error"]);
    let retried = server.post(&format!("/runs/{}/retry", first["id"].as_str().unwrap()), json!({})).await.json();
    let other_cases = json!({"source": source, "files": files, "cases": [{"stdin": "new"}, {}], "memoryLimit": 64});
    for again in [server.ended(retried["id"].as_str().unwrap()).await, grade(&server, "built", other_cases).await] {
        assert_eq!((shortcut(&again), stdout(&again)), ("reused", stdout(&first)));
        assert_eq!(again["verdict"], "runtime_error");
        assert_eq!(json!([again["compile"]["stderr"], again["compile"]["cpuTimeMs"]]), json!(["a warning\n", 0]));
    }

    let program = json!({"source": "#include <stdio.h>\nint main(void) { puts(\"hi\"); }", "expectedOutput": "hi"});
    for expected in ["none", "reused"] {
        let run = grade(&server, "c", program.clone()).await;
        assert_eq!((run["verdict"].as_str(), shortcut(&run)), (Some("ok"), expected));
    }
}

#[tokio::test]
async fn other_sources_variables_keys_tokens_and_environments_compile_anew() {
    let server = server("1MiB").await;
    let usual = json!({"language": "built", "source": "true", "timeLimit": 100, "compileTimeLimit": 200});
    for changes in [
        json!({}),
        json!({"source": "true "}),
        json!({"files": [{"path": "a.h", "text": ""}]}),
        json!({"files": [{"path": "a.h", "text": "", "mode": "0700"}]}),
        json!({"environment": {"A": "b"}}),
        json!({"compileTimeLimit": 199}),
        json!({"key": "ada"}),
        json!({"key": "bob"}),
    ] {
        assert_eq!(second_time(&server, merged(usual.clone(), changes)).await, "reused");
    }
    let token = server.post("/tokens", json!({"name": "other"})).await.expect(200);
    let run = server.with_token(token["token"].as_str()).post("/runs?wait=true", usual.clone()).await.expect(200);
    assert_eq!((run["verdict"].as_str(), shortcut(&run)), (Some("ok"), "none"));

    for changes in [json!({"variables": {"A": "b"}}), json!({"memoryLimit": 128})] {
        server.put_environment(0, merged(json!({"languages": ["built"]}), changes)).await;
        assert_eq!(second_time(&server, usual.clone()).await, "reused");
    }
}

#[tokio::test]
async fn failures_own_commands_and_what_passes_the_bound_are_not_reused() {
    let server = server("256KiB").await;
    for changes in [
        json!({"source": "#exit 1"}),
        json!({"source": "#sleep 100", "compileTimeLimit": 0.1}),
        json!({"source": "true", "compile": "touch /tmp/needed"}),
        json!({"source": "#head -c 100K /dev/urandom >large"}),
    ] {
        assert_eq!(second_time(&server, changes).await, "none");
    }
    let numbered = |number: u32| json!({"source": format!("#head -c 50K /dev/urandom >file-{number}")});
    for number in 0..6 {
        assert_eq!(second_time(&server, numbered(number)).await, "reused");
    }
    assert_eq!(shortcut(&grade(&server, "built", numbered(0)).await), "none");
}
