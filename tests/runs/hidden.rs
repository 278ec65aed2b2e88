//! What a result tells of a case: feedback, exact bytes, and nothing of a hidden one.

use serde_json::json;

use crate::{
    client,
    grading::{Grading, assert_mentions, assert_verdicts, collected, column, script, tests_of},
    server,
};

#[tokio::test]
async fn a_hidden_case_tells_its_verdict_score_and_usage_unless_it_is_revealed() {
    let server = server(&[]).await;
    let (owner, other) = (client(&server, "owner", json!({})).await, client(&server, "other", json!({})).await);
    let cases = json!([
        {"stdin": "open", "expectedOutput": "wide"},
        {"stdin": "s3cret", "expectedOutput": "answ3r", "hidden": true},
        {"stdin": "77", "command": "exit $(cat)", "hidden": true},
    ]);
    let run = owner
        .grade(json!({"command": r"tee copy /dev/stderr; printf '\xff'", "collect": ["copy"], "cases": cases}))
        .await;
    assert_verdicts(&run, &["wrong_answer", "wrong_answer", "runtime_error"]);
    assert_eq!(column(&run, "feedback"), json!(["line 1: expected \"wide\", but got \"open\u{fffd}\"", null, null]));
    assert_eq!(column(&run, "message"), json!(["line 1 differs: the output is not UTF-8", null, null]));
    assert_eq!((column(&run, "exitCode"), column(&run, "maxScore")), (json!([0, 0, 0]), json!([1.0, 1.0, 1.0])));
    assert_eq!(collected(&run), [("1", "copy", b"open".into())]);
    assert!(!run.to_string().contains("s3cret") && !run.to_string().contains("answ3r"), "{run}");
    assert!(run["cases"][1]["memoryKb"].as_u64().unwrap() > 0);

    let path = format!("/runs/{}", run["id"].as_str().unwrap());
    for reader in [&owner, &server] {
        let revealed = reader.get(&format!("{path}?reveal=true")).await.expect(200);
        assert_mentions(&revealed["cases"][1]["feedback"], "answ3r");
        assert_eq!((&revealed["cases"][2]["exitCode"], collected(&revealed).len()), (&json!(77), 2));
        assert_eq!(reader.get(&format!("{path}/cases/1/stdout")).await.body, b"open\xff"[..]);
        assert_eq!(reader.get(&format!("{path}/cases/2/stderr?reveal=true")).await.body, b"s3cret"[..]);
        reader.get(&format!("{path}/cases/2/stdout")).await.expect_error(403, "hidden");
    }
    for case in ["0", "4", "x"] {
        owner.get(&format!("{path}/cases/{case}/stdout")).await.expect_error(404, "case");
    }
    for rest in ["?reveal=true", "/cases/1/stdout"] {
        other.get(&format!("{path}{rest}")).await.expect(404);
    }
}

#[tokio::test]
async fn a_hidden_input_leaks_through_no_report_and_no_checkers_error() {
    let server = server(&[]).await;
    let cases = json!([{"stdin": "s3cret", "hidden": true}]);
    let command = r#"read -r it; printf '1..1\nnot ok 1 - %s\n# %s\n' $it $it"#;
    let run = server.grade(json!({"command": command, "report": {"format": "tap"}, "cases": cases})).await;
    assert_eq!(tests_of(&run["cases"][0]), "-1");
    assert!(!run.to_string().contains("s3cret"), "{run}");

    let error = server.refuse_to_grade(json!({"checker": script("icpc", r#"cat "$1" >&2"#), "cases": cases})).await;
    assert!(!error.to_string().contains("s3cret"), "{error}");
    server.logged(&["a checker failed on a hidden case", "s3cret"]).await;
}
