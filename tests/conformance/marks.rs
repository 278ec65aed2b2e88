//! What makes a mark defensible: read-only files, reports, scores, hidden cases, and time that is the program's own.

use serde_json::json;

use crate::{
    fixtures::{fresh_runner, scaled, shared},
    grading::{Grading, assert_mentions, assert_verdicts, column, commands, score, tests_of},
};

#[tokio::test]
async fn a_read_only_file_cannot_be_changed_removed_renamed_or_shadowed() {
    let attempts = [
        "chmod u+w t.sh; echo true >t.sh",
        "rm -f t.sh; echo true >t.sh",
        "echo true >new; mv -f new t.sh",
        "mv deep/er away; mkdir deep/er; echo true >deep/er/u.sh",
        "mv deep away; mkdir -p deep/er; echo true >deep/er/u.sh",
    ];
    let mut lines = attempts.map(|attempt| format!("{{ {attempt}; }} 2>&-; bash t.sh || bash deep/er/u.sh")).to_vec();
    lines.push("chmod u+w closed 2>&-; touch closed/added".into());
    lines.push("echo own >deep/er/own && cat t.sh deep/er/u.sh deep/mine && rm deep/mine".into());
    let readonly = |path| json!({"path": path, "text": "exit 3", "access": "readonly"});
    let files = json!([readonly("t.sh"), readonly("deep/er/u.sh"), {"path": "deep/"}, {"path": "deep/mine"},
        {"path": "closed/", "access": "readonly"}]);
    let cases = commands(&lines.iter().map(String::as_str).collect::<Vec<_>>());
    let run = shared().grade(json!({"files": files, "cases": cases})).await;
    let error = "runtime_error";
    assert_verdicts(&run, &[error, error, error, error, error, error, "ok"]);
}

#[tokio::test]
async fn only_a_report_that_the_case_has_written_passes_a_test() {
    let write = |text: &str| format!("printf '{text}' >out/r.tap");
    let cases = commands(&[
        &write(r"1..2\nok 1 - a\nok 2 - b\n"),
        &format!("{}; exit 1", write(r"1..2\nok 1 - a\nnot ok 2 - b\n# 3 is not 4\n")),
        &write(r"1..2\nok 1 - a\n"),
        "exit 0",
        "ln -s ../forged out/r.tap",
        &format!("{}; exit 1", write(r"1..3\nok 1 - a\nok 2 - b\nnot ok 3 - unlisted\n")),
        &format!("{}; kill -SEGV $$", write(r"1..2\nok 1 - a\nok 2 - b\n")),
        "head -c 9000000 /dev/zero >out/r.tap",
    ]);
    let forged = "1..2\nok 1 - a\nok 2 - b\n";
    let run = shared()
        .grade(json!({
            "files": [{"path": "out/r.tap", "text": forged}, {"path": "forged", "text": forged}],
            "report": {"format": "tap", "path": "out/*.tap", "tests": ["a", "b"]}, "cases": cases,
        }))
        .await;
    let wrong = "wrong_answer";
    assert_verdicts(&run, &["ok", wrong, wrong, wrong, wrong, "ok", "runtime_error", wrong]);
    assert_eq!(column(&run, "score"), json!([2.0, 1.0, 1.0, 0.0, 0.0, 2.0, 0.0, 0.0]));
    let cases = &run["cases"];
    assert_eq!([1, 2, 3].map(|case| tests_of(&cases[case])), ["+a -b", "+a ?b", "?a ?b"]);
    assert_eq!(
        (&cases[1]["message"], &cases[1]["tests"][1]["message"]),
        (&json!("1 of 2 tests failed"), &json!("3 is not 4"))
    );
    assert_mentions(&cases[7]["message"], "more than 8388608 bytes");
    assert_eq!(score(&run), (Some(6.0), Some(16.0)));
}

#[tokio::test]
async fn groups_are_scored_by_their_rules_and_skipped_by_their_requirements() {
    let case = |group: &str, passes: bool| json!({"group": group, "command": passes.to_string()});
    let run = shared()
        .grade(json!({
            "groups": [{"name": "sum", "points": 30}, {"name": "all", "points": 20, "score": "all"},
                       {"name": "min", "points": 10, "score": "min", "requires": ["all"]},
                       {"name": "late", "points": 38, "requires": ["sum"]}],
            "cases": [case("sum", true), case("sum", false), case("sum", true), case("all", true), case("all", true),
                      case("min", true), case("min", false), case("late", true), {"points": 2}],
        }))
        .await;
    let error = "runtime_error";
    assert_verdicts(&run, &["ok", error, "ok", "ok", "ok", "ok", error, "skipped", "ok"]);
    let group = |name, verdict, score: f64, max: f64| json!({"name": name, "verdict": verdict, "score": score, "maxScore": max});
    let groups = [
        group("sum", error, 20.0, 30.0),
        group("all", "ok", 20.0, 20.0),
        group("min", error, 0.0, 10.0),
        group("late", "skipped", 0.0, 38.0),
    ];
    assert_eq!((&run["groups"], score(&run)), (&json!(groups), (Some(42.0), Some(100.0))));
    assert_mentions(&run["cases"][7]["message"], "requires sum");
}

#[tokio::test]
async fn a_case_gets_its_time_beside_leases_that_spin_and_a_sleeper_still_ends() {
    let mut spinners = Vec::new();
    for _ in 0..scaled(6, 2) {
        let lease = fresh_runner().await;
        let socket =
            lease.open(json!({"command": "while :; do :; done & while :; do :; done", "timeLimit": 100})).await;
        spinners.push((socket, lease));
    }
    let work = "until read -ra stat </proc/$$/stat; ((stat[13] + stat[14] >= 30)); do :; done";
    let run = shared().grade(json!({"timeLimit": 0.6, "cases": commands(&[work, "sleep 999"])})).await;
    assert_verdicts(&run, &["ok", "time_limit"]);
}
