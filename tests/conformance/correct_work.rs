//! Correct work passes, and a bad grade is the learner's doing and can be explained.

use serde_json::{Value, json};

use crate::{
    fixtures::{own_environment, shared},
    grading::{Grading, assert_verdicts, column, request},
};

/// A command that fills this many megabytes of memory.
fn filling(megabytes: u32) -> String {
    format!("dd if=/dev/zero of=/dev/null bs={megabytes}M count=1 iflag=fullblock status=none")
}

fn message(run: &Value, case: usize) -> &str {
    run["cases"][case]["message"].as_str().unwrap_or_default()
}

#[tokio::test]
async fn input_is_a_whole_regular_file_and_is_not_the_programs_memory() {
    let size = 20 << 20;
    let command = format!("test -f /dev/stdin && stat -L -c %s /dev/stdin && cat >/dev/null && {}", filling(20));
    let changes =
        json!({"command": command, "stdin": "x".repeat(size), "expectedOutput": size.to_string(), "memoryLimit": 32});
    assert_verdicts(&shared().grade(changes).await, &["ok"]);
}

#[tokio::test]
async fn the_stack_may_use_the_memory_limit() {
    let command = "stack=$(ulimit -s); [ $stack = unlimited ] || [ $stack -ge $((200 << 10)) ]";
    assert_verdicts(&shared().grade(json!({"command": command, "memoryLimit": 200})).await, &["ok"]);
}

#[tokio::test]
async fn a_case_has_the_runs_memory_limit_and_the_compiler_the_environments() {
    let cases = json!([{"command": format!("{}; sleep 999", filling(150))}, {"command": filling(20)}]);
    let run = shared().grade(json!({"compile": filling(150), "cases": cases, "memoryLimit": 32})).await;
    assert_verdicts(&run, &["memory_limit", "ok"]);
    assert!(message(&run, 0).contains("32 MB"), "{run}");
    assert!(run["cases"][0]["memoryKb"].as_u64().unwrap() >= 32 << 10, "{run}");
    assert_eq!([&run["limits"]["memoryLimit"], &run["limits"]["compileMemoryLimit"]], [32, 256]);
}

#[tokio::test]
async fn the_teachers_files_are_not_the_programs_memory() {
    let case = json!({"files": [{"path": "data", "text": "x".repeat(20 << 20)}]});
    let command = format!("cat data >/dev/null && {}", filling(45));
    let run = shared().grade(json!({"command": command, "cases": [case], "memoryLimit": 64})).await;
    assert_verdicts(&run, &["ok"]);
    // The peak falls between two samples, where the figure may be a few MB low.
    assert!((41 << 10..64 << 10).contains(&run["cases"][0]["memoryKb"].as_u64().unwrap()), "{run}");
}

#[tokio::test]
async fn what_is_not_judged_is_cut_and_marked() {
    let chatter = "head -c 2000000 /dev/zero | tr '\\0' x";
    let changes = json!({"compile": format!("{chatter}; {chatter} >&2"), "command": format!("{chatter} >&2; echo 3"), "expectedOutput": "3"});
    let run = shared().grade(changes).await;
    assert_verdicts(&run, &["ok"]);
    for (step, stream) in [(&run["compile"], "stdout"), (&run["compile"], "stderr"), (&run["cases"][0], "stderr")] {
        assert_eq!((step[stream].as_str().unwrap().len(), &step["truncated"]), (1 << 20, &json!(true)));
    }
}

#[tokio::test]
async fn a_runs_own_output_limit_is_exact_and_named() {
    let cases = json!([{"command": "echo 1234; echo longer than that >&2"}, {"command": "echo 12345"}]);
    let run = shared().grade(json!({"cases": cases, "outputLimit": 5})).await;
    assert_verdicts(&run, &["ok", "output_limit"]);
    assert_eq!(message(&run, 1), "it printed more bytes on stdout than the limit of 5 (outputLimit)");
    assert_eq!((&run["limits"]["outputLimit"], &run["cases"][0]["stderr"]), (&json!(5), &json!("longer than that\n")));
}

#[tokio::test]
async fn invisible_bytes_are_ignored_normalized_or_named() {
    let api = shared();
    let files = json!([{"path": "reverse", "text": "read -r s\nwhile [ -n \"$s\" ]; do printf %s \"${s: -1}\"; s=${s%?}; done\n"}]);
    let cases = json!([{"command": "echo 3", "expectedOutput": "\u{feff}3\r\n"}, {"stdin": "abc\r\n", "expectedOutput": "cba\r\n"}]);
    let run = api.grade(json!({"files": files, "command": "bash reverse", "cases": cases})).await;
    assert_verdicts(&run, &["ok", "wrong_answer"]);
    assert!(message(&run, 1).contains("CRLF line ends"), "{run}");

    let saved_on_windows = format!("\u{feff}{}", files[0]["text"].as_str().unwrap().replace('\n', "\r\n"));
    let files = json!([{"path": "reverse", "text": saved_on_windows}]);
    let run = api.grade(json!({"files": files, "command": "bash reverse", "cases": cases, "normalize": true})).await;
    assert_verdicts(&run, &["ok", "ok"]);
}

#[tokio::test]
async fn exact_numbers_stay_exact() {
    let case = |printed: &str| json!({"command": format!("echo {printed}"), "expectedOutput": "1000000000000000000"});
    let cases = [case("1000000000000000001"), case("1e18")];
    let run = shared().grade(json!({"cases": cases, "compare": "tokens", "tolerance": 0})).await;
    assert_verdicts(&run, &["wrong_answer", "ok"]);
}

#[tokio::test]
async fn a_childs_late_line_counts_and_a_daemon_is_only_mentioned() {
    let cases = json!([
        {"command": "(sleep .2; echo child) & echo parent", "expectedOutput": "parent\nchild\n"},
        {"command": "setsid sleep 999 >/dev/null 2>&1 & echo done", "expectedOutput": "done"},
    ]);
    let run = shared().grade(json!({"cases": cases})).await;
    assert_verdicts(&run, &["ok", "ok"]);
    assert_eq!(column(&run, "processesLeftBehind"), json!([null, 1]));
}

#[tokio::test]
async fn a_crash_names_its_signal_with_redirections_too() {
    let files = json!([{"path": "a.out", "text": "#!/bin/bash\nkill -SEGV $$", "mode": "0755"}, {"path": "in"}]);
    let cases = json!([{"command": "./a.out < in"}, {"command": "./a.out <in >out 2>&1"}, {"command": "exit 139"}]);
    let run = shared().grade(json!({"files": files, "cases": cases})).await;
    assert_eq!(column(&run, "signal"), json!(["SIGSEGV", "SIGSEGV", null]));
    assert_eq!([message(&run, 0), message(&run, 2)], ["it was ended by SIGSEGV", "it exited with code 139"]);
}

#[tokio::test]
async fn a_program_that_is_not_installed_gives_no_grade() {
    let api = shared();
    let ended = async |changes| api.post("/runs?wait=true", request(changes)).await.expect(200);
    let runs =
        tokio::join!(ended(json!({"compile": "no-such-cc main.c"})), ended(json!({"command": "no-such-cc main.c"})));
    for run in [runs.0, runs.1] {
        assert_eq!((&run["status"], &run["verdict"], &run["attempts"]), (&json!("failed"), &Value::Null, &json!(3)));
        assert_eq!(run["error"], "no-such-cc is not installed in its environment");
    }
    let cases = json!([{"command": "exit 127"}, {"command": "./missing"}, {"command": "bash -c no-such-cc"}]);
    assert_verdicts(&api.grade(json!({"cases": cases})).await, &["runtime_error"; 3]);
}

#[tokio::test]
async fn cases_after_the_first_failure_can_be_skipped() {
    let cases = json!([{}, {"expectedOutput": "x"}, {"command": "sleep 999"}, {"name": "last"}]);
    let run = shared().grade(json!({"cases": cases, "stopOnFailure": true})).await;
    assert_verdicts(&run, &["ok", "wrong_answer", "skipped", "skipped"]);
    assert_eq!([&run["verdict"], &run["cases"][3]["name"]], ["wrong_answer", "last"]);
}

#[tokio::test]
async fn a_language_gives_commands_utf_8_and_a_named_toolchain() {
    let own = own_environment(json!({"languages": ["bash"], "variables": {"COURSE": "7", "OWN": "environment"}})).await;
    let source = "\u{feff}read -r line\r\necho ${#line} $COURSE $OWN $BASH_VERSION\r\n";
    let changes = json!({"executionEnvironmentId": own.id, "language": "Bash", "command": null, "source": source,
        "stdin": "Größe\r\n", "environment": {"OWN": "run"}});
    let run = own.api.grade(changes).await;
    let version = run["toolchain"]["version"].as_str().unwrap();
    assert!(run["cases"][0]["stdout"].as_str().unwrap().starts_with(&format!("5 7 run {version}(")), "{run}");
    assert_eq!(run["toolchain"]["language"], "bash");
}
