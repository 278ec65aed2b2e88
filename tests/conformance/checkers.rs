//! Checkers and interactors: their protocols, their order of verdicts, and their own runner.

use serde_json::{Value, json};

use crate::{
    fixtures::{own_environment, scaled, shared},
    grading::{Grading, assert_mentions, assert_verdicts, column, commands, score, script},
    support::merged,
};

/// Accepts any divisor of the input but 1. A smaller one than the answer earns half.
const DIVISOR: &str = r#"read -r n <"$1"; read -r best <"$2"; read -r got
    [ -z "$(ls -A "$3")" ] && [[ $3 == */ && $4 == "it's \$one word" && ! -e left ]] || exit 1
    touch left
    if ((got > 1 && n % got == 0)); then ((got == best)) || echo 0.5 >"$3score_multiplier.txt"; exit 42; fi
    echo "$got does not divide $n" >"$3teammessage.txt"; echo "try $best" >"$3judgemessage.txt"; exit 43"#;

/// Answers up to five guesses of the input.
const GUESS: &str = r#"read -r secret <"$1"; echo go
    for _ in 1 2 3 4 5; do
        read -r guess || exit 43
        if ((guess == secret)); then echo right; exit 42; elif ((guess < secret)); then echo more; else echo less; fi
    done; exit 43"#;

fn with_each(cases: Value, fields: &Value) -> Value {
    cases.as_array().unwrap().iter().map(|case| merged(fields.clone(), case.clone())).collect()
}

#[tokio::test]
async fn an_icpc_checker_judges_each_case_from_a_runner_that_the_learner_cannot_see() {
    let look = "if cat /tmp/case/* judge.sh */judge.sh 2>&- | read -r _; then echo 5; else echo 6; fi";
    let cases = commands(&["echo 6", "echo 3", "echo 5", "echo 6; exit 1", look]);
    let run = shared()
        .grade(json!({
            "checker": merged(script("icpc", DIVISOR), json!({"arguments": ["it's $one word"]})),
            "cases": with_each(cases, &json!({"stdin": "12\n", "expectedOutput": "6\n", "points": 2})),
        }))
        .await;
    assert_verdicts(&run, &["ok", "ok", "wrong_answer", "runtime_error", "ok"]);
    assert_eq!(column(&run, "score"), json!([2.0, 1.0, 0.0, 0.0, 2.0]));
    assert_eq!(column(&run, "feedback"), json!([null, null, "5 does not divide 12", null, null]));
    assert_eq!((&run["cases"][2]["notes"], score(&run)), (&json!("try 6"), (Some(5.0), Some(10.0))));
}

#[tokio::test]
async fn a_testlib_checker_gets_the_output_as_its_second_file() {
    let checker = r#"read -r input <"$1"; read -r got <"$2"; read -r answer <"$3"
        case $input$got in
            in$answer) echo "ok fine" >&2 ;;
            inhalf) echo "points 0.5 nearly" >&2; exit 7 ;;
            *) echo "wrong answer expected $answer" >&2; exit 1 ;;
        esac"#;
    let cases = with_each(commands(&["echo a", "echo half", "echo b"]), &json!({"stdin": "in", "expectedOutput": "a"}));
    let run = shared().grade(json!({"checker": script("testlib", checker), "cases": cases})).await;
    assert_verdicts(&run, &["ok", "ok", "wrong_answer"]);
    assert_eq!(column(&run, "score"), json!([1.0, 0.5, 0.0]));
    assert_eq!(run["cases"][2]["notes"], "wrong answer expected a");
}

#[tokio::test]
async fn a_checker_that_crashes_hangs_or_does_not_compile_gives_no_grade() {
    let api = shared();
    let icpc = |text, changes| merged(script("icpc", text), changes);
    for (field, program, words) in [
        (
            "checker",
            icpc("echo oops >&2; exit 0", json!({})),
            "in case 1, the checker exited with code 0, but must accept with 42 or reject with 43\noops",
        ),
        ("checker", icpc("kill -SEGV $$", json!({})), "SIGSEGV"),
        ("checker", icpc("sleep 999", json!({"timeLimit": 0.3})), "passed the time limit of 0.3 s"),
        (
            "checker",
            icpc("", json!({"compile": "echo no such header; exit 1"})),
            "does not compile: it exited with code 1\nno such header",
        ),
        ("checker", icpc("touch $3nextpass.in; exit 42", json!({})), "asked for pass 2, but the limit is 1"),
        ("interactor", icpc("exit 1", json!({})), "the interactor exited with code 1"),
        ("interactor", icpc("sleep 999", json!({"timeLimit": 0.3})), "the interactor gave no verdict"),
    ] {
        assert_mentions(&api.refuse_to_grade(json!({field: program})).await, words);
    }
}

#[tokio::test]
async fn an_interactive_case_gets_the_first_verdict_in_the_formats_order() {
    let wrong = "read -r _; for _ in 1 2 3 4 5; do echo 0; read -r _; done";
    let cases = json!([
        {"command": "read -r _; n=5; while echo $n; read -r word; [ $word = more ]; do ((n++)); done"},
        {"command": format!("{wrong}; sleep 999")},
        {"command": format!("{wrong}; cat; exit 1")},
        {"command": "exit 1"},
        {"command": "true"},
        {"command": "read -r _; read -r _", "timeLimit": 0.5},
        {"command": "read -r _; echo 7; cat; exit 1"},
        {"command": "read -r _; echo 7; sleep 999", "timeLimit": 1},
        {"command": "read -r _; echo 7; cat; head -c 1000000 /dev/zero"},
    ]);
    let run = shared()
        .grade(json!({"interactor": script("icpc", GUESS), "cases": with_each(cases, &json!({"stdin": "7"}))}))
        .await;
    let (wrong, error, time) = ("wrong_answer", "runtime_error", "time_limit");
    assert_verdicts(&run, &["ok", wrong, wrong, error, wrong, time, error, time, "ok"]);
}

#[tokio::test]
async fn the_interactors_time_and_the_relaying_are_not_the_learners() {
    // It computes for 1.5 s of CPU time, and then writes more than a pipe holds to a program that has gone.
    let interactor = r#"read -r count <"$1"
        until read -ra stat </proc/$$/stat; ((stat[13] + stat[14] >= 150)); do :; done
        for ((i = 0; i < count; i++)); do echo $i; read -r back; ((back == i)) || exit 43; done
        echo end; cat; head -c 1000000 /dev/zero; exit 42"#;
    let run = shared()
        .grade(json!({
            "interactor": script("icpc", interactor), "stdin": "200", "timeLimit": 1,
            "command": "while read -r line; [ $line != end ]; do echo $line; done",
        }))
        .await;
    assert_verdicts(&run, &["ok"]);
    assert!(run["cases"][0]["extraTimeMs"].as_u64().unwrap() >= 1000, "{run}");
}

#[tokio::test]
async fn a_testlib_interactor_hands_its_log_to_the_checker() {
    let run = shared()
        .grade(json!({
            "interactor": script("testlib", r#"cat "$1"; read -r reply || exit 2; echo "$reply" >"$2""#),
            "checker": script("testlib", r#"[ "$(<"$2")" = "$(<"$3")" ]"#),
            "cases": with_each(commands(&["read -r a b; echo $((a + b))", "echo 4", "true"]), &json!({"stdin": "1 2\n", "expectedOutput": "3"})),
        }))
        .await;
    assert_verdicts(&run, &["ok", "wrong_answer", "wrong_answer"]);
    assert_eq!(
        column(&run, "message"),
        json!([null, "the checker rejected its output", "the interactor rejected its output"])
    );
}

#[tokio::test]
async fn a_testlib_interactors_partial_result_counts_although_its_code_is_that_of_another_verdict() {
    let interactor = r#"read -r n <"$1"; echo "partially correct ($n) a little" >&2; exit $n"#;
    let cases = ["1\n", "3\n", "8\n"].map(|percent| json!({"stdin": percent, "points": 100}));
    // The program outlasts the time that a rejected one gets.
    let request = json!({"interactor": script("testlib", interactor), "command": "cat; sleep 0.5", "timeLimit": 30, "cases": cases});
    let run = shared().grade(request).await;
    assert_verdicts(&run, &["ok"; 3]);
    assert_eq!(column(&run, "score"), json!([1.0, 3.0, 8.0]));
}

#[tokio::test]
async fn a_further_pass_gets_the_checkers_input_and_nothing_of_the_programs() {
    let judge = r#"read -r got
        if [ -e "$3first" ]; then [ ! -e "$3nextpass.in" ] && [ "$got" = "$(<"$2")" ] && exit 42; exit 43; fi
        touch "$3first"; echo "decode ${got:0:2}" >"$3nextpass.in"; exit 42"#;
    let honest = "read -r verb word; if [ $verb = encode ]; then printf '%x\\n' $word; else echo $((16#$word)); fi";
    let smuggler = "read -r verb word; if [ $verb = encode ]; then echo $word | tee kept /tmp/kept; else cat kept /tmp/kept; echo; fi";
    let cases = with_each(commands(&[honest, smuggler]), &json!({"stdin": "encode 200\n", "expectedOutput": "200"}));
    for (field, program) in [("checker", judge.into()), ("interactor", format!("cat \"$1\"; {judge}"))] {
        let run = shared().grade(json!({field: script("icpc", &program), "maxPasses": 2, "cases": cases})).await;
        assert_verdicts(&run, &["ok", "wrong_answer"]);
        assert_eq!(run["cases"][1]["message"], format!("in pass 2, the {field} rejected its output"));
    }
}

#[tokio::test]
async fn runs_with_different_checkers_all_end_in_a_pool_of_two() {
    let own = own_environment(json!({"maxRunners": 2})).await;
    let request = |index: u32| {
        let field = ["checker", "interactor"][index as usize % 2];
        json!({"executionEnvironmentId": own.id, field: script("icpc", &format!("exit 42 # {index}"))})
    };
    let runs = futures_util::future::join_all((0..scaled(4, 3)).map(|index| own.api.grade(request(index)))).await;
    runs.iter().for_each(|run| assert_verdicts(run, &["ok"]));

    own.put(json!({"maxRunners": 1})).await;
    own.api
        .post("/runs", crate::grading::request(request(0)))
        .await
        .expect_error(400, "checker: needs a second runner");
}
