//! Memory and storage are shared out so that one runner cannot take them from the others.

use std::fs;

use serde_json::json;

use crate::{
    init_pid, leased, probe, start,
    support::{End, Server, environment, eventually, proc_number},
};

#[tokio::test]
async fn claims_are_refused_while_memory_is_full_and_served_when_it_is_free() {
    let server = probe::server().env("TIDEPOOL_LOCAL_MEMORY", "192MiB").start().await;
    let too_large = server.put("/execution-environments/1", environment(json!({"memoryLimit": 256}))).await;
    too_large.expect_error(400, "TIDEPOOL_LOCAL_MEMORY");
    server.put_environment(1, json!({"memoryLimit": 128})).await;
    let (first, _idle) = (server.claim(1).await, server.claim(1).await);
    let hog = start(&first, "hold 90", "holding").await;

    server.put_environment(1, json!({"memoryLimit": 128, "claimTimeout": 1})).await;
    let claim = async || server.post("/runners", json!({"executionEnvironmentId": 1})).await;
    assert_eq!(claim().await.expect_error(500, "TIDEPOOL_LOCAL_MEMORY")["errorCode"], "NOMAD_OVERLOAD");
    hog.close().await;
    eventually("a claim is served", async || claim().await.status == 200).await;
}

#[tokio::test]
async fn when_runners_together_pass_the_cap_a_program_is_killed_and_never_the_server() {
    let server = probe::server().env("TIDEPOOL_LOCAL_MEMORY", "192MiB").start().await;
    server.put_environment(1, json!({"memoryLimit": 160})).await;
    let (one, other) = (server.claim(1).await, server.claim(1).await);
    let first = start(&one, "hold 130", "holding").await;
    let _second = start(&other, "hold 80", "holding").await;
    assert_eq!(first.finish().await.end, End::Exit(137));

    let score =
        |pid: u32| fs::read_to_string(format!("/proc/{pid}/oom_score_adj")).unwrap().trim().parse::<i32>().unwrap();
    assert_eq!((score(init_pid(&one).await), one.sh("cat /proc/self/oom_score_adj").await.as_str()), (200, "1000\n"));
}

#[tokio::test]
async fn files_and_shared_memory_cannot_use_up_a_runners_memory() {
    let (_server, runner) = leased(json!({"memoryLimit": 16})).await;
    let segment = |megabytes: i64| format!("call {} 0 {} {}", libc::SYS_shmget, megabytes << 20, 0o600);
    let segments = probe::command(&format!("{};{}", segment(3), segment(3)));
    assert_eq!(runner.sh(&segments).await, format!("ok\n{}", probe::error(libc::ENOSPC)));
    for fill in ["head -c 20M /dev/zero >/dev/shm/a", "rm /dev/shm/a; for n in {1..5000}; do : >/tmp/$n || exit; done"]
    {
        let outcome = runner.run(fill).await;
        assert!(outcome.stderr.contains("No space left"), "{outcome:?}");
        assert_eq!(runner.sh("echo ok").await, "ok\n");
    }
}

#[tokio::test]
async fn the_smallest_memory_limit_runs_a_command() {
    let (_server, runner) = leased(json!({"memoryLimit": 4})).await;
    assert_eq!(runner.sh("echo ok").await, "ok\n");
}

#[tokio::test]
async fn an_idle_runner_is_one_process_of_under_a_megabyte() {
    let server = Server::start().await;
    server.put_environment(1, json!({"prewarmingPoolSize": 4})).await;
    server.settled(1, 4).await;
    eventually("only the pool's sandboxes are left", async || server.sandboxes().len() == 4).await;
    for processes in server.sandbox_processes().values() {
        assert_eq!(processes.len(), 1);
        assert!(proc_number(processes[0], "status", "RssAnon").unwrap() < 1024);
    }
}
