//! Graded runs: verdicts, what a case starts from, and what comes back.

use serde_json::{Value, json};

use crate::{
    fixtures::{noise, numbers, own_environment, shared},
    grading::{Grading, assert_verdicts, collected, column, gate},
    support::{base64, eventually, image},
};

#[tokio::test]
async fn a_run_compiles_once_and_tells_what_a_disputed_grade_needs() {
    let api = shared();
    let run = api
        .grade(json!({
            "files": [{"path": "src/sum.sh", "text": "read a b; echo $((a + b))"},
                      {"path": "build", "text": "#!/bin/sh\ncp src/sum.sh src/main; echo $GREETING", "mode": "0755"}],
            "compile": "./build", "command": "bash src/main", "environment": {"GREETING": "it's $built"},
            "cases": [{"name": "small", "stdin": "1 2\n", "expectedOutput": "3 \r\n\r\n"},
                      {"stdin": "2 2\n", "expectedOutput": "5\n", "timeLimit": 90},
                      {"command": "echo no >&2; exit 3", "expectedOutput": ""},
                      {"command": "[ $(id -u) != 0 ] && [ ! -t 0 ] && [ ! -t 1 ] && [ -n \"$GREETING\" ]"}],
            "cpuTimeLimit": 20, "metadata": {"exercise": ["sum", 1]},
        }))
        .await;
    assert_verdicts(&run, &["ok", "wrong_answer", "runtime_error", "ok"]);
    assert_eq!((&run["verdict"], &run["compile"]["stdout"]), (&json!("wrong_answer"), &json!("it's $built\n")));
    assert_eq!(column(&run, "name"), json!(["small", "2", "3", "4"]));
    assert_eq!(column(&run, "stdout"), json!(["3\n", "4\n", "", ""]));
    assert_eq!(column(&run, "stderr"), json!(["", "", "no\n", ""]));
    assert_eq!(column(&run, "exitCode"), json!([0, 0, 3, 0]));
    assert_eq!(column(&run, "timeLimit"), json!([null, 90.0, null, null]));
    assert!(run["cases"][0]["memoryKb"].as_u64().unwrap() > 100, "{run}");

    assert_eq!((&run["metadata"], &run["image"]), (&json!({"exercise": ["sum", 1]}), &json!(image())));
    assert_eq!(run["digest"], api.status(0).await["digest"]);
    let limits = ["timeLimit", "cpuTimeLimit", "memoryLimit", "outputLimit"].map(|name| run["limits"][name].as_f64());
    assert_eq!(limits, [100.0, 20.0, 256.0, 1048576.0].map(Some));
    let times = ["queuedAt", "startedAt", "finishedAt"];
    assert!(times.map(|name| run[name].as_str().unwrap().parse::<jiff::Timestamp>().unwrap()).is_sorted(), "{run}");
    assert_eq!(api.run(run["id"].as_str().unwrap()).await, run);
}

#[tokio::test]
async fn a_limit_ends_its_case_and_an_exit_code_alone_proves_nothing() {
    let cases = json!([
        {"command": "exit 137"},
        {"command": "kill -KILL $$"},
        {"command": "kill -SEGV $$"},
        {"command": "sleep 2", "cpuTimeLimit": 1},
        {"command": "while :; do :; done", "cpuTimeLimit": 1},
        {"command": "(while :; do :; done) & (while :; do :; done) & wait", "cpuTimeLimit": 0.3},
        {"command": "setsid sleep 999 & wait", "timeLimit": 0.5},
        {"command": "sleep 999 & echo done"},
    ]);
    let run = shared().grade(json!({"cases": cases})).await;
    let (error, time) = ("runtime_error", "time_limit");
    assert_verdicts(&run, &[error, error, error, "ok", time, time, time, "ok"]);
    let cases = &run["cases"];
    assert_eq!([0, 1, 2].map(|case| cases[case]["signal"].as_str()), [None, Some("SIGKILL"), Some("SIGSEGV")]);
    assert_eq!(cases[4]["message"], "it passed the CPU time limit of 1 s");
    assert!((1000..2000).contains(&cases[4]["cpuTimeMs"].as_u64().unwrap()), "{run}");
    assert!(cases[3]["wallTimeMs"].as_u64().unwrap() >= 2000, "{run}");
}

#[tokio::test]
async fn running_out_of_memory_is_a_verdict_and_the_next_case_is_graded() {
    let own = own_environment(json!({"memoryLimit": 64})).await;
    let hog = "dd if=/dev/zero of=/dev/null bs=512M count=1";
    let cases = json!([{"command": hog}, {"command": "cat built"}, {"command": format!("{hog}; sleep 999")}]);
    let run = own.api.grade(json!({"executionEnvironmentId": own.id, "compile": "touch built", "cases": cases})).await;
    assert_verdicts(&run, &["memory_limit", "ok", "memory_limit"]);
    assert!(run["cases"][2]["wallTimeMs"].as_u64().unwrap() < 100_000, "{}", run["cases"][2]);
    eventually("its runner is destroyed", async || own.api.sandboxes_of(own.id).is_empty()).await;
}

#[tokio::test]
async fn output_past_the_cap_keeps_the_same_prefix_however_it_is_written() {
    let cases = json!([
        {"command": "dd if=numbers bs=4M status=none"},
        {"command": "while read -r line; do echo $line; done < numbers; sleep 999"},
        {"command": "yes >&2"},
        {"command": "head -c 1048576 numbers"},
    ]);
    let run = shared().grade(json!({"compile": "seq 1 300000 > numbers", "cases": cases})).await;
    assert_verdicts(&run, &["output_limit", "output_limit", "output_limit", "ok"]);
    let prefix = &numbers(300_000, "\n")[..1 << 20];
    assert!([0, 1, 3].iter().all(|case| run["cases"][case]["stdout"] == prefix));
    assert!(run["cases"][2]["message"].as_str().unwrap().contains("on stderr than the limit of 67108864"));
    assert!(run["cases"][0]["message"].as_str().unwrap().contains("TIDEPOOL_RUNS_OUTPUT_SIZE"));
}

#[tokio::test]
async fn a_compiler_that_never_ends_or_prints_other_bytes_gives_compile_error() {
    let api = shared();
    let (endless, garbled) = tokio::join!(
        api.grade(json!({"compile": "sleep 999", "compileTimeLimit": 0.5})),
        api.grade(json!({"compile": r"printf 'caf\xe9\0' >&2; exit 1"})),
    );
    for run in [&endless, &garbled] {
        assert_eq!((&run["verdict"], &run["cases"]), (&json!("compile_error"), &json!([])));
    }
    assert_eq!(endless["compile"]["cause"], "time_limit");
    assert_eq!((&garbled["compile"]["stderr"], &garbled["compile"]["exitCode"]), (&json!("caf\u{fffd}\0"), &json!(1)));
}

#[tokio::test]
async fn each_case_starts_from_the_files_after_compiling_and_nothing_else() {
    let litter = "echo changed > given; rm built; chmod 0 dir; mkdir -p new/deep; \
        touch .hidden /tmp/left /var/tmp/left /dev/shm/left ~/left; setsid sleep 987 > /dev/null 2>&1 &";
    let look = "cat given built dir/kept; ls -A; find /tmp/left /var/tmp/left /dev/shm/left ~/left; \
        cat /proc/[0-9]*/cmdline | tr -d '\\0' | { read -r all; [[ $all != *sleep98[7]* ]]; }";
    let clean = json!({"command": look, "expectedOutput": "given\nbuilt\nkept\nbuilt\ndir\ngiven\n"});
    let own_files = json!([{"path": "given", "text": "own\n"}, {"path": "dir/extra", "text": "extra\n"}]);
    let run = shared()
        .grade(json!({
            "files": [{"path": "given", "text": "given\n"}, {"path": "dir/kept", "text": "kept\n"}],
            "compile": "echo built > built",
            "cases": [{"command": litter}, clean,
                      {"files": own_files, "command": "cat given dir/extra", "expectedOutput": "own\nextra\n"},
                      {"command": "cd dir && ls", "expectedOutput": "kept"}, clean],
        }))
        .await;
    assert_verdicts(&run, &["ok"; 5]);
}

#[tokio::test]
async fn input_of_any_size_arrives_whether_or_not_it_is_read() {
    let input = numbers(120_000, "\n");
    let cases = json!([
        {"command": "cat", "stdin": input, "expectedOutput": input},
        {"command": "true", "stdin": input, "expectedOutput": ""},
        {"command": "cat", "expectedOutput": ""},
        {"command": "cat", "stdin": "a\n", "expectedOutput": "a"},
    ]);
    assert_verdicts(
        &shared().grade(json!({"cases": cases, "compare": "exact"})).await,
        &["ok", "ok", "ok", "wrong_answer"],
    );
}

#[tokio::test]
async fn regular_files_are_collected_and_links_are_not_followed() {
    let bytes = noise(100_000);
    let cases = json!([
        {"name": "plot", "command": "cp data.bin a.png; mkdir out d.png; echo b > out/b.png; echo r > .report"},
        {"name": "links", "command": "ln -s /etc/shadow a.png; ln -s /proc/1/environ .report; mkfifo f.png"},
        {"name": "deep", "command": "mkdir -p out/in; echo c > out/in/c.xml; touch a.png; exit 1", "collect": ["**/*.xml"]},
    ]);
    let files = json!([{"path": "data.bin", "content": base64(&bytes)}]);
    let run = shared().grade(json!({"files": files, "cases": cases, "collect": ["*.png", ".report", "missing"]})).await;
    assert_verdicts(&run, &["ok", "ok", "runtime_error"]);
    let expected =
        [("plot", ".report", b"r\n".into()), ("plot", "a.png", bytes), ("deep", "out/in/c.xml", b"c\n".into())];
    assert!(collected(&run) == expected, "{:.2000}", run["files"].to_string());
}

#[tokio::test]
async fn a_run_whose_runner_is_lost_is_delivered_again() {
    let own = own_environment(json!({})).await;
    let api = &own.api;
    let id =
        api.submit(json!({"executionEnvironmentId": own.id, "command": format!("touch up; {}", gate("go"))})).await;
    let first = api.runner(&api.busy_runner(own.id).await);
    eventually("its command runs", async || first.download("up").await.status == 200).await;
    api.server.kill_sandbox(&first.id);
    let second = async || Some(api.run(&id).await).filter(|run| run["attempts"] == 2 && run["status"] == "running");
    eventually("it is delivered again", second).await;
    api.open_gate(own.id, "go").await;
    let run = api.ended(&id).await;
    assert_eq!((&run["verdict"], &run["attempts"], &run["error"]), (&json!("ok"), &json!(2), &Value::Null));
}
