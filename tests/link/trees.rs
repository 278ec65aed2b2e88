//! Killing and measuring whole process trees.

use std::time::Duration;

use tidepool::link::{Command, ExitReason};

use crate::{
    jail::two_users,
    runner::{Runner, finish, graded, on_pipes, on_terminal},
};

/// Puts `sleep` into a process group of its own, whose parent has gone.
const ORPHAN: &str = "(set -m; sleep 999 &)";
/// The jail's limit on processes caps it.
const BOMB: &str = "exec 2>/dev/null; b() { b | b & }; b";
const SPIN: &str = "while :; do :; done";

fn limited(seconds: u64, command: Command) -> Command {
    Command { time_limit: Some(Duration::from_secs(seconds)), ..command }
}

#[tokio::test]
async fn a_time_limit_leaves_no_process_and_loses_no_output() {
    let runner = Runner::start().await;
    let ran = runner.run(limited(2, on_terminal(&format!("echo start; {ORPHAN}; trap '' TERM HUP; sleep 999")))).await;
    assert_eq!((&*ran.stdout, &*ran.stderr, ran.exit.reason), ("start\r\n", "", ExitReason::TimeLimit));
    assert_eq!(runner.count("sleep").await, 0);
}

#[tokio::test]
async fn a_kill_or_a_drop_ends_that_tree_and_no_other() {
    let runner = Runner::start().await;
    let command = on_pipes(&format!("{ORPHAN}; kill -STOP $$"));
    let (killed, dropped) = (runner.spawn(command.clone()).await, runner.spawn(command.clone()).await);
    let _bystander = runner.spawn(command).await;
    runner.await_count("sleep", 3).await;
    killed.control().kill();
    assert_eq!(finish(killed).await.exit.reason, ExitReason::Killed);
    assert_eq!(runner.count("sleep").await, 2);
    drop(dropped);
    runner.await_count("sleep", 1).await;
}

#[tokio::test]
async fn a_process_that_keeps_forking_into_new_groups_is_caught() {
    let runner = Runner::start().await;
    let hopper = "echo 'set -m; echo >>hops; bash ./hop &' >hop; bash ./hop; sleep 999";
    assert_eq!(runner.run(limited(2, on_pipes(hopper))).await.exit.reason, ExitReason::TimeLimit);
    assert_eq!(runner.sh("test -s hops && rm hops && sleep 0.3; ls").await, "hop\n");
}

#[tokio::test]
async fn background_processes_live_on_but_cannot_delay_the_exit() {
    let runner = Runner::start().await;
    for command in [on_terminal("sleep 999 & echo done"), on_pipes("sleep 999 & echo done")] {
        assert_eq!(runner.run(command).await.stdout.trim(), "done");
    }
    for command in [on_terminal("yes & sleep 0.1"), on_pipes("yes & sleep 0.1")] {
        assert_eq!(runner.run(command).await.exit.reason, ExitReason::Exited);
    }
    runner.await_count("sleep", 2).await;
    assert_eq!(runner.run(graded(&format!("{ORPHAN}; exit 3"))).await.exit.code, 3);
    assert_eq!(runner.count("sleep").await, 2);
}

#[tokio::test]
async fn the_runner_serves_on_after_a_fork_bomb() {
    let runner = Runner::start().await;
    let ran = runner.run(limited(2, on_pipes(&format!("{BOMB}; {SPIN}")))).await;
    assert_ne!(ran.exit.code, 0);
    runner.await_count("bash", 1).await;
    // This one's shell exits at once, and leaves the bomb in the background.
    runner.run(on_terminal(BOMB)).await;
    assert_eq!(runner.run(on_pipes("echo ok")).await.stdout, "ok\n");
    runner.await_count("bash", 1).await;
}

#[tokio::test]
async fn the_runner_survives_signals_to_every_process() {
    let runner = Runner::start().await;
    for signal in ["STOP", "TERM", "KILL"] {
        let ran = runner.run(graded(&format!("{ORPHAN}; kill -{signal} -1; kill -{signal} 1; exit 0"))).await;
        // With one uid, the learner can kill the supervisor, and with it the execution.
        assert!(ran.exit.code == 0 || !two_users() && ran.exit.code == 137, "{signal}: {ran:?}");
        runner.await_count("sleep", 0).await;
    }
}

#[tokio::test]
async fn a_tree_whose_supervisor_is_killed_dies_too() {
    let runner = Runner::start().await;
    let ran =
        runner.run(Command { privileged: true, ..on_pipes(&format!("{ORPHAN}; kill -9 $PPID; sleep 999")) }).await;
    assert_eq!(ran.exit.code, 137);
    runner.await_count("sleep", 0).await;
}

#[tokio::test]
async fn the_cpu_limit_counts_work_in_the_whole_tree_and_not_waiting() {
    let runner = Runner::start().await;
    let limit = Duration::from_millis(300);
    let run = async |line: &str| runner.run(Command { cpu_time_limit: Some(limit), ..graded(line) }).await.exit;
    let exit = run("sleep 0.6").await;
    assert!(exit.reason == ExitReason::Exited && exit.wall_time >= 2 * limit, "{exit:?}");
    for line in [SPIN, &format!("(set -m; {SPIN} &); sleep 999"), "while :; do /bin/true; done"] {
        let exit = run(line).await;
        assert!(exit.reason == ExitReason::CpuTimeLimit && exit.cpu_time > limit, "{line}: {exit:?}");
    }
}

#[tokio::test]
async fn cpu_time_is_what_the_kernel_tells_the_shell() {
    let runner = Runner::start().await;
    let ran = runner.run(graded("w() { for ((i = 0; i < 60000; i++)); do :; done; }; w & w & w; wait; times")).await;
    let seconds = |time: &str| time.strip_prefix("0m").unwrap().trim_end_matches('s').parse::<f64>().unwrap();
    let observed: f64 = ran.stdout.split_whitespace().map(seconds).sum();
    assert!((ran.exit.cpu_time.as_secs_f64() - observed).abs() <= (observed * 0.05).max(0.01), "{ran:?}");
}

#[tokio::test]
async fn peak_memory_sums_the_tree_and_counts_no_page_twice_nor_the_page_cache() {
    let runner = Runner::start().await;
    let peak_mb = async |line: &str| runner.run(graded(line)).await.exit.memory_kb / 1024;
    // Fills a buffer of 40 MB, tells so with its first byte, and holds it while the pipe is open.
    let hold = "dd if=/dev/zero bs=40M count=1 2>/dev/null | (read -rd ''; touch $0; until [ -e a -a -e b ]; do sleep 0.1; done; sleep 1)";
    let one = peak_mb("dd if=/dev/zero of=/dev/null bs=40M count=1").await;
    assert!((40..=44).contains(&one), "{one}");
    let two = peak_mb(&format!("h() {{ {}; }}; h a & h b; wait", hold.replace("$0", "$1"))).await;
    assert!((80..=88).contains(&two), "{two}");
    let big = "printf -v big %20000000s";
    let alone = peak_mb(big).await;
    let forked = peak_mb(&format!("{big}; for i in 1 2 3 4; do (sleep 0.5; :) & done; wait")).await;
    assert!(forked <= alone + 6, "{forked} against {alone}");
    let cached = peak_mb("head -c 30M /dev/zero >file; cat file >/dev/null").await;
    assert!(cached < 10, "{cached}");
}
