//! Who gets the cores. The probe spins on one core and shares are compared, so other load does not matter.

use std::{fs, path::Path};

use serde_json::json;

use crate::{
    leased, probe, start,
    support::{End, Runner, Server, Socket, eventually},
};

/// The weight of a runner that can yield no further, as either version of cgroups shows it.
const FLOOR: f64 = 1.0;

async fn spin(runner: &Runner) -> Socket {
    start(runner, "spin 1", "spinning").await
}

/// The CPU time of a runner's living processes, in hundredths of a second.
fn ticks(server: &Server, runner: &Runner) -> u64 {
    let of = |pid: &u32| {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        Some(stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2).flat_map(str::parse::<u64>).sum::<u64>())
    };
    server.sandbox_processes()[&runner.id].iter().filter_map(of).sum()
}

/// How the next `total` ticks of these runners are divided among them.
async fn divide(server: &Server, runners: &[&Runner], total: u64) -> Vec<u64> {
    let before: Vec<_> = runners.iter().map(|runner| ticks(server, runner)).collect();
    eventually("they have had their CPU time", async || {
        let used: Vec<_> = runners.iter().zip(&before).map(|(runner, before)| ticks(server, runner) - before).collect();
        (used.iter().sum::<u64>() >= total).then_some(used)
    })
    .await
}

/// The weight of a runner's cgroup, in the unit of version 2.
fn weight(server: &Server, runner: &Runner) -> f64 {
    let read =
        |cgroup: &String, name| fs::read_to_string(Path::new(cgroup).join(name)).ok()?.trim().parse::<f64>().ok();
    let own = server.traces().into_iter().filter(|cgroup| cgroup.ends_with(&runner.id));
    let mut weights =
        own.filter_map(|cgroup| read(&cgroup, "cpu.weight").or(read(&cgroup, "cpu.shares").map(|n| n / 10.0)));
    weights.next().expect("the runner has a weight")
}

async fn has_yielded(server: &Server, runner: &Runner, to: f64) {
    eventually("the runner has yielded", async || weight(server, runner) <= to).await
}

#[tokio::test]
async fn many_threads_get_no_more_cpu_than_a_neighbours_one() {
    let (server, greedy) = leased(json!({})).await;
    let modest = server.claim(1).await;
    let _spinning = (start(&greedy, "spin 64", "spinning").await, spin(&modest).await);
    for runner in [&greedy, &modest] {
        has_yielded(&server, runner, FLOOR).await;
    }
    let used = divide(&server, &[&greedy, &modest], 200).await;
    assert!(used[0] < used[1] * 3 / 2, "64 threads and one got {used:?} ticks");
}

#[tokio::test]
async fn a_runner_that_burns_cpu_yields_to_a_new_command_and_recovers_when_it_rests() {
    let (mut server, burner) = leased(json!({})).await;
    let (newcomer, resting) = (server.claim(1).await, weight(&server, &burner));
    let spinning = start(&burner, "spin 64", "spinning").await;
    has_yielded(&server, &burner, FLOOR).await;
    assert_eq!(weight(&server, &newcomer), resting);

    let new = spin(&newcomer).await;
    let used = divide(&server, &[&burner, &newcomer], 20).await;
    assert!(used[1] > 4 * used[0], "the burner and the newcomer got {used:?} ticks");
    divide(&server, &[&burner], 2).await;

    spinning.close().await;
    eventually("the burner has recovered", async || weight(&server, &burner) == resting).await;
    assert!(weight(&server, &newcomer) < resting);
    new.close().await;
    server.kill();
    server.start_again().await;
    assert_eq!(weight(&server, &newcomer), resting, "a restart leaves no runner with a lowered weight");
}

#[tokio::test]
async fn the_cpu_limit_ranks_runners_that_have_both_yielded() {
    let (server, small) = leased(json!({"cpuLimit": 1000})).await;
    server.put_environment(2, json!({"cpuLimit": 4000})).await;
    let large = server.claim(2).await;
    let _spinning = (start(&small, "spin 64", "spinning").await, start(&large, "spin 64", "spinning").await);
    has_yielded(&server, &small, FLOOR).await;
    has_yielded(&server, &large, 4.0 * FLOOR).await;
    let used = divide(&server, &[&small, &large], 100).await;
    assert!((2 * used[0]..8 * used[0]).contains(&used[1]), "1000 and 4000 MHz got {used:?} ticks");
}

#[tokio::test]
async fn a_fork_bomb_that_has_yielded_still_meets_its_time_limit_and_keeps_its_lease() {
    let (server, bomber) = leased(json!({})).await;
    let neighbour = server.claim(1).await;
    let _spinning = start(&neighbour, "spin 8", "spinning").await;
    let bomb = json!({"command": probe::command("spin 0; fork"), "timeLimit": 8});
    let mut socket = bomber.open(bomb).await;
    socket.send("\n").await;
    assert_eq!(socket.finish().await.end, End::Timeout);
    assert_eq!(bomber.sh("echo ok").await, "ok\n");
}

/// Whether the runner's cgroup has a quota of CPU time.
fn is_capped(server: &Server, runner: &Runner) -> bool {
    let own = server.traces().into_iter().filter(|cgroup| cgroup.ends_with(&runner.id));
    let files = own.flat_map(|cgroup| ["cpu.max", "cpu.cfs_quota_us"].map(|name| Path::new(&cgroup).join(name)));
    let quota = files.filter_map(|file| fs::read_to_string(file).ok()).next().expect("the runner has a quota file");
    quota.starts_with(|first: char| first.is_ascii_digit())
}

#[tokio::test]
async fn many_busy_processes_are_capped_where_that_is_safe_until_they_rest_or_the_server_restarts() {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let version: Vec<u32> = release.split(['.', '-']).take(2).flat_map(|number| number.trim().parse()).collect();
    let is_safe = version >= vec![6, 18];
    let (mut server, swarm) = leased(json!({})).await;
    let neighbour = server.claim(1).await;
    let _threads = start(&neighbour, "spin 64", "spinning").await;
    let processes = 2 * std::thread::available_parallelism().unwrap().get() + 12;
    let command = format!("for _ in $(seq {processes}); do while :; do :; done & done; echo busy; wait");
    let has_settled = async |server: &Server| {
        if is_safe {
            eventually("the swarm is capped", async || is_capped(server, &swarm)).await
        } else {
            has_yielded(server, &swarm, FLOOR).await
        }
    };

    let mut socket = swarm.open(json!({"command": command})).await;
    socket.until("busy").await;
    has_yielded(&server, &neighbour, FLOOR).await;
    has_settled(&server).await;
    assert_eq!([is_capped(&server, &swarm), is_capped(&server, &neighbour)], [is_safe, false]);
    socket.close().await;
    eventually("the cap is lifted", async || !is_capped(&server, &swarm)).await;

    let mut socket = swarm.open(json!({"command": command})).await;
    socket.until("busy").await;
    has_settled(&server).await;
    socket.close().await;
    server.kill();
    server.start_again().await;
    eventually("the next server lifts the cap", async || !is_capped(&server, &swarm)).await;
}

#[tokio::test]
async fn leases_cannot_take_the_share_of_grading() {
    let server = probe::server().env("TIDEPOOL_LOCAL_GRADING_PERCENT", "90").start().await;
    // By their limits alone, the leases would get 200 times as much as the run.
    server.put_environment(1, json!({"cpuLimit": 1})).await;
    server.put_environment(2, json!({"cpuLimit": 200})).await;
    let command = format!("sleep 3600 | {}", probe::command("spin 1"));
    server.post("/runs", json!({"executionEnvironmentId": 1, "command": command, "timeLimit": 600})).await.expect(202);
    let graded = eventually("the run has its runner", async || server.runners_in(1, "leased").await.pop()).await;

    let (mut leases, mut spinning) = (Vec::new(), Vec::new());
    for _ in 0..4 {
        leases.push(server.claim(2).await);
    }
    // Leases that have spun for a while would yield anyway, so the run's weight is read while each is still new.
    let mut highest = 0_f64;
    for lease in &leases {
        spinning.push(start(lease, "spin 16", "spinning").await);
        has_yielded(&server, lease, 9000.0).await;
        highest = highest.max(weight(&server, &graded));
    }
    assert!(highest > 400.0, "the run's own weight is 200, and it rose only to {highest}");
    let used = divide(&server, &std::iter::once(&graded).chain(&leases).collect::<Vec<_>>(), 100).await;
    assert!(used[0] * 3 > used.iter().sum(), "the run and four leases got {used:?} ticks");
}
