//! C: verdicts, the accuracy of usage, and an interactive exercise.

use serde_json::{Value, json};

use crate::{
    commands,
    grading::{Grading, assert_verdicts},
    program, programs, server,
    support::{Api, merged},
};

pub async fn subject(api: &Api, changes: Value) -> Value {
    let compile = "cc -O1 -o subject subject.c && cc -o observer observer.c";
    api.grade(merged(json!({"files": programs(&["subject.c", "observer.c"]), "compile": compile}), changes)).await
}

#[tokio::test]
async fn each_way_to_fail_gets_its_verdict() {
    let server = server(64).await;
    let cases = commands(&[
        "./subject touch 512",
        "./subject exit 137",
        "./subject crash",
        "./subject touch 40",
        "./subject reserve 1024",
        "./subject sleep 2",
        "./subject spin 100000",
        "./subject block 40000",
        "./subject lines 40000",
    ]);
    let run = subject(&server, json!({"cases": cases, "cpuTimeLimit": 1})).await;
    let (error, output) = ("runtime_error", "output_limit");
    assert_verdicts(&run, &["memory_limit", error, error, "ok", "ok", "ok", "time_limit", output, output]);
    assert_eq!(run["cases"][2]["signal"], "SIGSEGV");
    assert!(run["cases"][7]["stdout"] == run["cases"][8]["stdout"]);

    let files = json!([{"path": "main.c", "text": "int main(void) { return missing; }"}]);
    let run = server.grade(json!({"files": files, "compile": "cc main.c"})).await;
    assert_eq!(run["verdict"], "compile_error");
    assert!(run["compile"]["stderr"].as_str().unwrap().contains("missing"), "{run}");
}

#[tokio::test]
async fn usage_agrees_with_an_independent_observer() {
    let server = server(256).await;
    // A case is a shell command, so the observer watches a shell too.
    let observed = [
        "./subject exit 0",
        "./subject spin 50",
        "./subject spin 700",
        "./subject touch 10",
        "./subject touch 150",
        "./subject exit 0",
        "./subject spin 200; ./subject spin 200 & ./subject touch 100; wait",
        "python3 -c 'kept = [str(n) for n in range(500000)]'",
    ];
    let cases = observed.map(|line| json!({"command": format!("./observer bash -c \"{line}\"")}));
    let run = subject(&server, json!({"cases": cases})).await;
    assert_verdicts(&run, &["ok"; 8]);
    // `wait4` also counts mapped program files, which the limit does not. They are nearly all of an idle shell.
    let idle_shell: f64 =
        run["cases"][0]["stdout"].as_str().unwrap().split_whitespace().nth(1).unwrap().parse().unwrap();
    for case in run["cases"].as_array().unwrap() {
        let observed: Vec<f64> =
            case["stdout"].as_str().unwrap().split_whitespace().map(|n| n.parse().unwrap()).collect();
        let [cpu, memory] = ["cpuTimeMs", "memoryKb"].map(|field| case[field].as_f64().unwrap());
        println!("CPU {cpu} ms, observed {}; memory {memory} kB, observed {}", observed[0], observed[1]);
        assert!((cpu - observed[0]).abs() <= (0.05 * observed[0]).max(10.0), "{case}");
        let slack = (0.1 * observed[1]).max(2048.0);
        assert!(memory > 0.0 && (observed[1] - idle_shell - slack..=observed[1] + slack).contains(&memory), "{case}");
    }
}

#[tokio::test]
async fn usage_covers_the_whole_tree() {
    let server = server(256).await;
    let together = "./subject hold 50 & ./subject hold 50; wait";
    let orphan = "(setsid sh -c './subject spin 300; touch done' &); until [ -e done ]; do sleep 0.2; done";
    let run = subject(&server, json!({"cases": commands(&[together, orphan])})).await;
    assert!((100 << 10..112 << 10).contains(&run["cases"][0]["memoryKb"].as_u64().unwrap()), "{run}");
    assert!(run["cases"][1]["cpuTimeMs"].as_u64().unwrap() >= 300, "{run}");
}

#[tokio::test]
async fn load_changes_no_verdict_by_cpu_time() {
    let server = server(256).await;
    let neighbour = server.claim(0).await;
    let loops = 2 * std::thread::available_parallelism().unwrap().get().min(100);
    let command = format!("for _ in $(seq {loops}); do while :; do :; done & done; echo busy; wait");
    let mut load = neighbour.open(json!({"command": command, "timeLimit": 100})).await;
    load.until("busy").await;
    let cases = commands(&["./subject spin 400", "./subject spin 600"]);
    assert_verdicts(&subject(&server, json!({"cases": cases, "cpuTimeLimit": 0.5})).await, &["ok", "time_limit"]);
}

#[tokio::test]
async fn an_interactive_exercise_works_through_poseidons_routes() {
    let server = server(256).await;
    let runner = server.claim(0).await;
    runner.upload("greet.c", program("greet.c")).await;
    runner.upload("Makefile", "run: greet\n\t@./greet\n").await;
    let mut socket = runner.open(json!({"command": "make run", "timeLimit": 100})).await;
    socket.until("Your name?\r\n").await;
    socket.send("Ada\n").await;
    assert!(socket.finish().await.success("make run").ends_with("Ada\nHello, Ada!\n"));
}
