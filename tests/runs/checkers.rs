//! What checkers cost the pool, and the requests that ask for them wrongly.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{
    grading::{Grading, assert_verdicts, collected, request, script},
    server,
    support::{eventually, merged},
};

#[tokio::test]
async fn a_checker_is_compiled_once_for_all_its_runners_and_they_are_freed() {
    let server = server(&[("AT_ONCE", "3")]).await;
    server.put_environment(0, json!({"maxRunners": 20})).await;
    let checker = merged(
        script("icpc", r#"cat made/stamp made/.stamp >"$3teammessage.txt"; exit 42"#),
        json!({"compile": "mkdir made; echo $SRANDOM$SRANDOM | tee made/stamp >made/.stamp"}),
    );
    let mut stamps = BTreeSet::new();
    for _ in 0..2 {
        let runs = (0..6).map(|_| server.grade(json!({"checker": checker, "command": "sleep 0.2"})));
        for run in futures_util::future::join_all(runs).await {
            stamps.insert(run["cases"][0]["feedback"].as_str().unwrap().to_owned());
        }
        eventually("the checkers' runners are destroyed", async || server.sandboxes().is_empty()).await;
    }
    assert_eq!(stamps.len(), 1, "{stamps:?}");
}

#[tokio::test]
async fn a_checker_runs_in_an_environment_that_serves_its_language() {
    let server = server(&[]).await;
    server.put_environment(0, json!({"languages": ["bash"]})).await;
    let source = "\u{feff}import os, sys\r\nsys.exit(42 if input() == os.environ['WORD'] else 43)\r\n";
    let changes = json!({"language": "bash", "source": "echo hi", "command": null,
        "checker": {"protocol": "icpc", "language": "Python", "source": source}});
    server
        .post("/runs", request(changes.clone()))
        .await
        .expect_error(400, "checker.language: no environment serves python");
    server.put_environment(1, json!({"languages": ["python"], "variables": {"WORD": "hi"}})).await;
    assert_verdicts(&server.grade(changes).await, &["ok"]);
}

#[tokio::test]
async fn judging_that_is_asked_for_wrongly_names_its_field() {
    let server = server(&[]).await;
    let checker = |changes: Value| json!({"checker": merged(script("icpc", ""), changes)});
    let tap = |changes: Value| json!({"report": merged(json!({"format": "tap"}), changes)});
    let grouped = |groups: Value| json!({"groups": groups, "cases": [{"group": "a"}, {"group": "b"}]});
    for (changes, words) in [
        (checker(json!({"protocol": null})), "checker.protocol:"),
        (checker(json!({"command": null})), "checker.command: is required"),
        (checker(json!({"language": "cobol"})), "checker.language:"),
        (checker(json!({"files": [{"path": "../a"}]})), "checker.files[0].path:"),
        (checker(json!({"arguments": ["a\0"]})), "checker.arguments:"),
        (checker(json!({"timeLimit": 1e9})), "checker.timeLimit:"),
        (merged(checker(json!({})), json!({"compare": "exact"})), "compare: has no effect"),
        (merged(checker(json!({})), json!({"interactor": script("icpc", "")})), "checker: has nothing to read"),
        (merged(checker(json!({"protocol": "testlib"})), json!({"maxPasses": 2})), "maxPasses: needs"),
        (merged(tap(json!({})), json!({"expectedOutput": ""})), "report: judges alone"),
        (tap(json!({"format": "xunit"})), "report.format:"),
        (tap(json!({"path": "/tmp/r"})), "report.path:"),
        (tap(json!({"tests": []})), "report.tests:"),
        (tap(json!({"tests": ["a", "a"]})), "report.tests[1]: is listed twice"),
        (json!({"cases": [{"points": -1}]}), "cases[0].points:"),
        (grouped(json!([{"name": "a"}])), "cases[1].group:"),
        (grouped(json!([{"name": "a"}, {"name": "b"}, {"name": "c"}])), "groups[2].name: is the group of no case"),
        (grouped(json!([{"name": "a"}, {"name": "b"}, {"name": "a"}])), "groups[2].name: is also"),
        (grouped(json!([{"name": "a", "requires": ["b"]}, {"name": "b"}])), "groups[0].requires[0]:"),
        (json!({"files": [{"path": "a", "access": "root"}]}), "files[0].access:"),
        (
            json!({"files": [{"path": "a", "access": "readonly"}], "cases": [{"files": [{"path": "a"}]}]}),
            "cases[0].files[0].path:",
        ),
    ] {
        server.post("/runs", request(changes)).await.expect_error(400, words);
    }
    assert_eq!(server.listed("").await, [""; 0]);
}

#[tokio::test]
async fn a_program_can_open_its_pipes_to_the_interactor_by_path() {
    let interactor = script("icpc", "echo 1; read -r back && ((back == 2)) && exit 42; exit 43");
    let changes = json!({"interactor": interactor, "command": "read -r n </dev/stdin; echo $((n + 1)) >/dev/stdout"});
    assert_verdicts(&server(&[]).await.grade(changes).await, &["ok"]);
}

#[tokio::test]
async fn cases_that_run_while_the_last_is_checked_keep_their_own_files_and_verdicts() {
    let server = server(&[]).await;
    // The case `x` is rejected, and so the one after it, which would never end, is skipped.
    let words = ["a", "b", "c", "x", "sleep", "d", "e", "f"];
    let case = |(index, word): (usize, &str)| {
        let group = ["first", "later", "last"][usize::from(index >= 4) + usize::from(index >= 5)];
        json!({"stdin": word, "group": group, "files": [{"path": "own", "text": word}], "collect": if word == "e" { json!(["left"]) } else { json!([]) }})
    };
    let run = server
        .grade(json!({
            "command": r#"[ -e left ] && exit 1; read -r word <own; echo $word >left; [ $word = sleep ] && sleep 999; echo $word"#,
            "checker": script("icpc", r#"read -r got; [[ $got == "$(<"$1")" && $got != x ]] && exit 42; exit 43"#),
            "groups": [{"name": "first"}, {"name": "later", "requires": ["first"]}, {"name": "last"}],
            "cases": words.into_iter().enumerate().map(case).collect::<Value>(),
        }))
        .await;
    assert_verdicts(&run, &["ok", "ok", "ok", "wrong_answer", "skipped", "ok", "ok", "ok"]);
    assert_eq!(collected(&run), [("7", "left", b"e\n".into())]);
}
