//! Programs that misbehave. Each is capped, so that a missing limit fails the test and not the machine.

use serde_json::json;

use crate::{
    differences::{this_backend, under_gvisor},
    fixtures::{fresh_runner, is_running, own_environment, runner},
    support::{End, eventually},
};

#[tokio::test]
async fn a_fork_bomb_meets_the_process_limit_and_the_runner_serves_the_next_command() {
    // gVisor's own memory for each process counts toward the limit.
    let own = own_environment(json!({"memoryLimit": if under_gvisor() { 1024 } else { 256 }})).await;
    let runner = own.claim().await;
    let bomb = "bomb() { if (($1 < 8)); then bomb $(($1 + 1)) & bomb $(($1 + 1)) & fi; exec sleep 905; }; bomb 0";
    let mut socket = runner.open(json!({"command": bomb})).await;
    socket.until("Resource temporarily unavailable").await;
    socket.close().await;
    eventually("the runner has room again", async || runner.run("echo ok").await.end == End::Exit(0)).await;
    crate::fixtures::until_ended(&runner, "sleep 905").await;

    assert_eq!(runner.run_with(json!({"command": bomb, "timeLimit": 2})).await.end, End::Timeout);
    assert_eq!(runner.sh("echo ok").await, "ok\n");
    assert!(!is_running(&runner, "sleep 905").await);
}

#[tokio::test]
async fn programs_yield_the_cpu_to_the_agent_and_cannot_take_it_back() {
    let runner = runner().await;
    let report = "for p in $$ $PPID; do read -ra stat </proc/$p/stat; echo ${stat[18]}; done; ulimit -He";
    for printed in [runner.sh(report).await, runner.sudo(report).await] {
        let figures: Vec<i32> = printed.lines().map(|line| line.parse().unwrap()).collect();
        let [program, supervisor, ceiling] = figures[..] else { panic!("{printed}") };
        assert_eq!((program, ceiling), (19, 0));
        assert!(supervisor < program, "{printed}");
    }
}

#[tokio::test]
async fn a_process_that_keeps_forking_away_does_not_outlive_the_time_limit() {
    let runner = fresh_runner().await;
    let hopper = "trap '' HUP; hop() { (($1 < 3000)) || exit; echo >>hops; hop $(($1 + 1)) & }; (hop 0); sleep 600";
    assert_eq!(runner.run_with(json!({"command": hopper, "timeLimit": 1})).await.end, End::Timeout);
    assert_eq!(runner.sh("rm -f hops; sleep 0.3; ls").await, "");
}

#[tokio::test]
async fn the_runner_survives_a_learner_who_kills_everything() {
    let runner = fresh_runner().await;
    runner.upload("kept", "kept").await;
    for command in ["kill -9 -1", "kill -STOP $PPID; kill -9 $PPID 1", "kill -9 0"] {
        assert!(matches!(runner.run(command).await.end, End::Exit(_)), "{command}");
        assert_eq!(runner.sh("cat kept").await, "kept");
    }
}

#[tokio::test]
async fn the_memory_limit_is_a_hard_cap_that_kills_the_hog() {
    let own = own_environment(json!({"memoryLimit": 64})).await;
    let runner = own.claim().await;
    // `tail` keeps the last line, which here is all of its input.
    let hog = |megabytes| format!("tail -n 1 >/dev/null < <(head -c {megabytes}M /dev/zero)");
    runner.sh(&hog(30)).await;

    let outcome = runner.run(&format!("{}; echo the shell saw $?", hog(200))).await;
    if this_backend().out_of_memory_ends_the_runner() {
        assert_eq!(outcome.end, End::Error("the allocation was OOM Killed".into()));
        return assert!(runner.is_gone().await);
    }
    assert_eq!(outcome.success("the hog's shell"), "the shell saw 137\n");

    let outcome = runner.run(&format!("exec {}", hog(200))).await;
    assert!(outcome.end == End::Exit(137) && outcome.stderr.contains("Killed"), "{outcome:?}");
    let exit = runner.terminal(json!({"command": format!("exec {}", hog(200))})).await.finish().await.exit;
    assert_eq!(exit["reason"], "memory_limit", "{exit}");
    let exit = runner.terminal(json!({"command": "exit 137"})).await.finish().await.exit;
    assert_eq!(exit["reason"], "exited", "{exit}");
}

#[tokio::test]
async fn the_cpu_limit_is_a_share_and_not_a_cap() {
    // Capped at its 20 MHz, a runner would need over 100 s for one second of a core.
    let body = json!({"command": "ulimit -t 1; while :; do :; done", "timeLimit": 90});
    let outcome = runner().await.run_with(body).await;
    assert!(matches!(outcome.end, End::Exit(137 | 152)), "{outcome:?}");
}

#[tokio::test]
async fn runners_see_nothing_of_each_other_or_of_the_server() {
    let (one, other) = tokio::join!(runner(), runner());
    let marks = "/tmp/mark-of-one /dev/shm/mark-of-one mark-of-one";
    let mut socket = one.open(json!({"command": format!("touch {marks}; echo up; exec sleep 906")})).await;
    socket.until("up").await;
    let data = one.shared.server.data_dir().display();
    assert_eq!(other.sudo(&format!("for path in {marks} '{data}'; do [ ! -e $path ] || echo $path; done")).await, "");
    assert!(!is_running(&other, "sleep 906").await);
    socket.close().await;
    one.sh(&format!("rm {marks}")).await;

    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let connect = format!(": </dev/tcp/127.0.0.1/{}", listener.local_addr().unwrap().port());
    let outcome = other.run(&connect).await;
    assert!(outcome.end == End::Exit(1) && outcome.stderr.contains("refused"), "{outcome:?}");
}
