//! Time that a case spends waiting for a core. Other runs crowd it onto one, since no share protects it from those.

use serde_json::json;

use crate::{
    grading::{Grading, assert_verdicts, commands},
    server,
    support::{Server, eventually},
};

/// Runs what follows on the first core that the runner may use.
const PINNED: &str = r"taskset -pc $(taskset -pc $$ | grep -oP ': \K\d+') $$ >/dev/null";
/// Needs 0.3 s of CPU time.
const WORK: &str = "until read -ra stat </proc/$$/stat; ((stat[13] + stat[14] >= 30)); do :; done";

async fn crowd(server: &Server, count: usize) -> Vec<String> {
    let mut ids = Vec::new();
    for _ in 0..count {
        ids.push(server.submit(json!({"command": format!("{PINNED}; while :; do :; done")})).await);
    }
    for id in &ids {
        server.running(id).await;
    }
    ids
}

#[tokio::test]
async fn a_starved_case_gets_its_time_and_one_that_sleeps_or_spins_still_ends() {
    let server = server(&[("AT_ONCE", "5")]).await;
    crowd(&server, 4).await;
    let threads = "python3 -c 'import threading, time\ndef work():\n  while time.process_time() < 0.3: pass\nthreading.Thread(target=work).start()'";
    let lines = [WORK, threads, "sleep 999", "while :; do :; done"].map(|line| format!("{PINNED}; {line}"));
    let run = server.grade(json!({"timeLimit": 0.6, "cases": commands(&lines.each_ref().map(String::as_str))})).await;
    assert_verdicts(&run, &["ok", "ok", "time_limit", "time_limit"]);
    let figure = |case: usize, name: &str| run["cases"][case][name].as_u64().unwrap_or(0);
    assert!(figure(0, "wallTimeMs") > 600 && figure(0, "extraTimeMs") > 0, "{run}");
    assert!((400..900).contains(&figure(3, "cpuTimeMs")), "{run}");
}

#[tokio::test]
async fn a_programs_own_threads_earn_it_no_time() {
    let server = server(&[]).await;
    let command = format!("{PINNED}; for _ in 1 2 3 4 5 6 7 8; do while :; do :; done & done; wait");
    let run = server.grade(json!({"timeLimit": 0.6, "command": command})).await;
    assert_verdicts(&run, &["time_limit"]);
    assert!(run["cases"][0]["cpuTimeMs"].as_u64().unwrap() < 1000, "{run}");
}

#[tokio::test]
async fn a_case_that_is_starved_for_too_long_is_delivered_again_at_no_cost() {
    // It may wait for 4 times its limit and half of the step timeout, which is 3.6 s. It would need over 5 s.
    let server = server(&[("AT_ONCE", "21"), ("STEP_TIMEOUT", "4")]).await;
    let hogs = crowd(&server, 20).await;
    let id = server.submit(json!({"timeLimit": 0.4, "command": format!("{PINNED}; {WORK}")})).await;
    server.running(&id).await;
    let first_start = server.run(&id).await["startedAt"].clone();
    eventually("it is given back", async || server.run(&id).await["startedAt"] != first_start).await;
    for hog in hogs {
        server.delete(&format!("/runs/{hog}")).await.expect(204);
    }
    let run = server.ended(&id).await;
    assert_eq!((&run["verdict"], &run["attempts"]), (&json!("ok"), &json!(1)), "{run}");
}
