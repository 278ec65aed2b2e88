//! What the two versions of the ICPC format say, as verdicts and scores.

use serde_json::{Value, json};

use crate::{
    fixtures::{Problems, SUM, mark, server, submission, sum_package, zip},
    grading::{assert_verdicts, column},
    support::Server,
};

const NEW: &str = "problem_format_version: 2025-09\nlimits: {time_limit: 50}\n";

/// Stores a package as `p`. Each of `cases` is a name, an input and an answer.
async fn put(server: &Server, files: &[(&str, &str)], cases: &[(&str, &str, &str)]) {
    let data = cases
        .iter()
        .flat_map(|(name, input, answer)| [(format!("data/{name}.in"), *input), (format!("data/{name}.ans"), *answer)]);
    let reply = server.put_zip("p", zip(files.iter().map(|(name, text)| (name.to_string(), *text)).chain(data))).await;
    assert!(reply.status < 300, "{}", reply.text());
}

/// Echoes its input, unless that is one of the letters in `fails`.
fn echo_but(fails: &str) -> String {
    format!("read word; [[ {fails}_ == *$word* ]] || echo $word")
}

fn group_marks(run: &Value) -> Vec<String> {
    run["groups"]
        .as_array()
        .unwrap()
        .iter()
        .map(|group| format!("{} {}", group["name"].as_str().unwrap(), mark(group)))
        .collect()
}

#[tokio::test]
async fn the_default_validator_takes_its_flags_from_the_problem_and_the_nearest_group() {
    let server = server(&[]).await;
    let files = [
        ("problem.yaml", "validator_flags: float_tolerance 0.1"),
        ("data/testdata.yaml", "on_reject: continue"),
        ("data/secret/strict/testdata.yaml", "output_validator_flags: case_sensitive"),
    ];
    let cases = [
        ("secret/strict/deep/1", "yes 1", "YES 1"),
        ("secret/b", "YES 1.2", "YES 1"),
        ("secret/a", "yes   1.05", "YES\n1"),
        ("sample/1", "1", "1"),
    ];
    put(&server, &files, &cases).await;
    let run = server.solve("p", "cat").await;
    assert_eq!(column(&run, "name"), json!(["sample/1", "secret/a", "secret/b", "secret/strict/deep/1"]));
    assert_verdicts(&run, &["ok", "ok", "wrong_answer", "wrong_answer"]);
    assert_eq!((mark(&run), column(&run, "hidden")), ("wrong_answer 0/1".into(), json!([null, true, true, true])));
}

#[tokio::test]
async fn legacy_groups_inherit_break_and_combine_as_their_flags_say() {
    let server = server(&[]).await;
    let files = [
        ("problem.yaml", "type: scoring"),
        ("data/testdata.yaml", "on_reject: continue\ngrader_flags: ignore_sample"),
        ("data/secret/testdata.yaml", "grader_flags: first_error accept_if_any_accepted\naccept_score: 40"),
        ("data/secret/all/testdata.yaml", "on_reject: break\ngrader_flags: min"),
        ("data/secret/mean/testdata.yaml", "grader_flags: avg\naccept_score: 60\nreject_score: 10"),
    ];
    let cases = [
        ("sample/1", "s", "s"),
        ("secret/all/1", "a", "a"),
        ("secret/all/2", "b", "b"),
        ("secret/mean/1", "c", "c"),
        ("secret/mean/2", "d", "d"),
    ];
    put(&server, &files, &cases).await;
    assert_eq!(mark(&server.solve("p", &echo_but("s")).await), "ok 100/100");
    assert_eq!(mark(&server.solve("p", &echo_but("d")).await), "ok 75/100");
    let run = server.solve("p", &echo_but("ac")).await;
    assert_verdicts(&run, &["ok", "wrong_answer", "skipped", "wrong_answer", "ok"]);
    assert_eq!(mark(&run), "wrong_answer 35/100");
}

#[tokio::test]
async fn new_groups_share_out_their_maximum_and_wait_for_those_that_they_require() {
    let server = server(&[]).await;
    let metadata = format!("{NEW}type: scoring\nconstants: {{last: 50}}");
    let files = [
        ("problem.yaml", &*metadata),
        ("data/secret/1/test_group.yaml", "max_score: 20"),
        ("data/secret/2/test_group.yaml", "max_score: 30\nscore_aggregation: sum"),
        (
            "data/secret/3/test_group.yaml",
            "max_score: {{last}}\nscore_aggregation: min\nrequire_pass: [sample, secret/1]",
        ),
    ];
    let cases = [
        ("sample/1", "s"),
        ("secret/1/1", "a"),
        ("secret/1/2", "b"),
        ("secret/2/1", "c"),
        ("secret/2/deep/2", "d"),
        ("secret/2/3", "e"),
        ("secret/3/1", "f"),
        ("secret/3/2", "g"),
    ];
    put(&server, &files, &cases.map(|(name, word)| (name, word, word))).await;
    for (fails, expected) in
        [("", "ok 100/100"), ("d", "wrong_answer 90/100"), ("g", "wrong_answer 50/100"), ("s", "wrong_answer 50/100")]
    {
        assert_eq!(mark(&server.solve("p", &echo_but(fails)).await), expected, "{fails}");
    }
    let expected = [
        "sample ok 0/0",
        "secret wrong_answer 30/100",
        "secret/1 wrong_answer 0/20",
        "secret/2 ok 30/30",
        "secret/3 skipped 0/50",
    ];
    assert_eq!(group_marks(&server.solve("p", &echo_but("b")).await), expected);
}

#[tokio::test]
async fn every_legacy_validator_is_built_gets_its_flags_and_must_accept() {
    let server = server(&[]).await;
    let files = [
        ("problem.yaml", "validation: custom\nvalidator_flags: 10"),
        ("data/secret/testdata.yaml", "output_validator_flags: 20"),
        (
            "output_validators/between.sh",
            r#"read n; ((n > $4 && n < $5)) && exit 42; echo "not below $5" > "$3"judgemessage.txt; exit 43"#,
        ),
        ("output_validators/even/build", "cp source run"),
        ("output_validators/even/source", "#!/bin/bash\nread n; exit $((42 + n % 2))"),
    ];
    put(&server, &files, &[("secret/1", "", "")]).await;
    assert_eq!(mark(&server.solve("p", "echo 12").await), "ok 1/1");
    assert_eq!(mark(&server.solve("p", "echo 13").await), "wrong_answer 0/1");
    let revealed = server.post("/runs?wait=true&reveal=true", submission("p", "echo 22")).await.expect(200);
    assert!(revealed["cases"][0]["notes"].as_str().is_some_and(|notes| notes.contains("not below 20")), "{revealed}");
}

#[tokio::test]
async fn a_validator_gives_scores_in_both_versions() {
    let server = server(&[]).await;
    let cases = [("sample/1", "0.5", ""), ("secret/1", "1", ""), ("secret/2", "0.5", "")];
    let writes = |file: &str| format!(r#"cat > "$3"{file}; exit 42"#);
    let legacy =
        [("problem.yaml", "type: scoring\nvalidation: custom score"), ("output_validators/v.sh", &writes("score.txt"))];
    put(&server, &legacy, &cases).await;
    assert_eq!(mark(&server.solve("p", "cat").await), "ok 2/none");
    let new =
        [("problem.yaml", &*format!("{NEW}type: scoring")), ("output_validator/v.sh", &writes("score_multiplier.txt"))];
    put(&server, &new, &cases).await;
    assert_eq!(mark(&server.solve("p", "cat").await), "ok 75/100");
}

#[tokio::test]
async fn interactive_and_multi_pass_packages_are_judged() {
    let server = server(&[]).await;
    let asks = r#"read n < "$1"; echo $n; read reply; exit $((reply == 2 * n ? 42 : 43))"#;
    for files in [
        [("problem.yaml", "validation: custom interactive"), ("output_validators/ask/ask.sh", asks)],
        [("problem.yaml", &format!("{NEW}type: interactive")), ("output_validator/nested/ask.sh", asks)],
    ] {
        put(&server, &files, &[("secret/1", "21\n", "")]).await;
        assert_eq!(mark(&server.solve("p", "read n; echo $((n + n))").await), "ok 1/1");
        assert_eq!(mark(&server.solve("p", "read n; echo $n").await), "wrong_answer 0/1");
    }

    let passes = r#"read step _ < "$1"; read said
        if [ $step = encode ]; then echo "decode $said" > "$3"nextpass.in; exit 42; fi
        [ "$said" = "$(cat "$2")" ] && exit 42; exit 43"#;
    let files = [("problem.yaml", &*format!("{NEW}type: [pass-fail, multi-pass]")), ("output_validator/v.sh", passes)];
    put(&server, &files, &[("secret/1", "encode 7\n", "7\n")]).await;
    assert_eq!(mark(&server.solve("p", "read _ n; echo $((-n))").await), "ok 1/1");
    let keeps_a_note = "read step n; [ $step = encode ] && echo $n > note && echo 0 || cat note || true";
    assert_eq!(mark(&server.solve("p", keeps_a_note).await), "wrong_answer 0/1");
}

#[tokio::test]
async fn a_case_gets_its_files_arguments_and_hint_and_included_files_overwrite() {
    let server = server(&[]).await;
    let files = [
        ("problem.yaml", &*format!("{NEW}constants: {{word: included}}\nlanguages: [bash, cobol]")),
        ("include/default/lib.txt", "default"),
        ("include/bash/lib.txt", "{{word}} "),
        ("include/bash/unused.sh", "exit 1"),
        ("data/secret/test_group.yaml", "args: [group]"),
        ("data/secret/1.files/sub/own.txt", "own "),
        ("data/secret/1.yaml", "args: ['$HOME; x', y]"),
        ("data/secret/2.yaml", "full_feedback: true\nhint: Think of {{word}}."),
    ];
    put(&server, &files, &[("secret/1", "", "included own $HOME; x y"), ("secret/2", "", "other")]).await;
    let submitted = json!([{"path": "solve.sh", "text": r#"cat lib.txt sub/own.txt; echo "$@""#}, {"path": "lib.txt", "text": "mine"}]);
    let run = server.post("/runs?wait=true", json!({"problem": "p", "files": submitted})).await.expect(200);
    assert_verdicts(&run, &["ok", "wrong_answer"]);
    let shown = &run["cases"][1];
    assert!(
        shown["stdout"] == "included group\n" && shown["feedback"].as_str().unwrap().contains("Think of {{word}}."),
        "{shown}"
    );
    assert!(server.problem("p").await["warnings"].to_string().contains("cobol"));
    server.post("/runs", json!({"problem": "p", "language": "c", "source": ""})).await.expect_error(400, "language");
}

#[tokio::test]
async fn default_limits_are_lowered_with_a_warning_and_given_ones_are_kept() {
    let server = server(&[]).await;
    server.put_environment(1, json!({"memoryLimit": 3000})).await;
    server.put_zip("p", sum_package(&[("problem.yaml", "-")])).await.expect(201);
    let warnings = server.problem("p").await["warnings"].to_string();
    assert!(
        warnings.contains("2048 MB is lowered to 256 MB in environment 0\"") && warnings.contains("10 s apply"),
        "{warnings}"
    );
    let limits = async |environment: u32| {
        let request = json!({"problem": "p", "language": "bash", "source": SUM, "executionEnvironmentId": environment});
        let run = server.post("/runs?wait=true", request).await.expect(200);
        ["cpuTimeLimit", "timeLimit", "memoryLimit", "outputLimit"].map(|limit| run["limits"][limit].as_f64().unwrap())
    };
    assert_eq!(limits(0).await, [10.0, 20.0, 256.0, 8_388_608.0]);
    assert_eq!(limits(1).await[2], 2048.0);

    let given = [("problem.yaml", "limits: {memory: 64, output: 2, code: 1}"), (".timelimit", "7.5\r\n")];
    server.put_zip("p", sum_package(&given)).await.expect(204);
    assert_eq!((limits(0).await, &server.problem("p").await["warnings"]), ([7.5, 15.0, 64.0, 2_097_152.0], &json!([])));
    server.post("/runs", submission("p", &"#".repeat(1025))).await.expect_error(400, "at most 1024");
}
