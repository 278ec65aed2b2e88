//! Learners good and bad, graded runs, greedy tokens and updates, while the server, its store, sandboxes and the
//! engine fail.
//!
//! `TIDEPOOL_SOAK_SECONDS` (20) and `TIDEPOOL_SOAK_SEED` (1) set the length and the choices.

#[path = "../support/mod.rs"]
mod support;

#[allow(dead_code, reason = "the soak causes its faults elsewhere")]
#[path = "../conformance/conversation.rs"]
mod conversation;
mod faults;
mod labs;
mod learners;
mod neighbours;
mod operators;
mod pressure;
mod workers;
mod world;

use std::{collections::BTreeSet, time::Duration};

use futures_util::future::join_all;
use serde_json::json;
use support::{Backend, Server, eventually};
use world::{CHANGING, STEADY, World};

const POOL_SIZE: u32 = 2;
/// Caches that fill with use: the history of events, and SQLite's pages.
const HEAP_SLACK_KB: u64 = 24 << 10;
/// An engine's client keeps a few connections open for the next call.
const DESCRIPTOR_SLACK: usize = 8;

fn setting(name: &str, default: u64) -> u64 {
    let parse = |text: String| text.trim().parse().unwrap_or_else(|_| panic!("{name} must be a whole number"));
    std::env::var(name).map_or(default, parse)
}

/// Waits until only the pools are left, in the server's view and in the backend's.
async fn at_rest(server: &Server) {
    let mut idle = BTreeSet::new();
    for environment in [STEADY, CHANGING] {
        server.settled(environment, POOL_SIZE).await;
        idle.extend(server.runners_in(environment, "idle").await.into_iter().map(|runner| runner.id));
    }
    eventually("only idle runners are left", async || match server.sandboxes() {
        found if found == idle => Ok(()),
        found => Err(format!("{found:?} exist, and {idle:?} are idle")),
    })
    .await;
}

#[tokio::test]
async fn nothing_is_lost_doubled_or_left_behind() {
    let (seconds, seed) = (setting("TIDEPOOL_SOAK_SECONDS", 20), setting("TIDEPOOL_SOAK_SEED", 1));
    println!("TIDEPOOL_SOAK_SECONDS={seconds} TIDEPOOL_SOAK_SEED={seed}");
    let mut random = fastrand::Rng::with_seed(seed);
    // The platform's results take less than half of this, and its neighbour's more than all.
    let keep_size = format!("{}KiB", 1000 + 60 * seconds);
    let options = Server::with().env("TIDEPOOL_POOL_CLAIM_TIMEOUT", "100s").env("TIDEPOOL_RUNS_KEEP_SIZE", keep_size);
    let mut server = options.env("TIDEPOOL_RUNS_QUEUE_LENGTH", neighbours::QUEUE_LENGTH.to_string()).start().await;
    let neighbours = neighbours::Neighbours::create(&server).await;
    for environment in [STEADY, CHANGING] {
        server.put_environment(environment, json!({"prewarmingPoolSize": POOL_SIZE})).await;
    }
    let first_run = json!({"executionEnvironmentId": STEADY, "command": "true"});
    assert_eq!(server.post("/runs?wait=true", first_run).await.expect(200)["verdict"], "ok");
    at_rest(&server).await;
    let measure = |server: &Server| {
        let processes: usize = server.sandbox_processes().values().map(Vec::len).sum();
        (server.descriptors(), processes, server.traces().len())
    };
    let (heap, (descriptors, processes, traces)) = (server.heap_kb(), measure(&server));

    let world = World::new(server.fresh(), Duration::from_secs(seconds));
    let count = if Backend::current() == Backend::Local { 6 } else { 4 };
    let learners = join_all((0..count).map(|n| learners::learn(&world, random.fork(), n % 2 == 1)).collect::<Vec<_>>());
    let (_, results, (), (), (), ()) = tokio::join!(
        learners,
        operators::grade(&world, random.fork()),
        operators::update(&world, random.fork()),
        neighbours.misbehave(&world),
        labs::attend(&world),
        faults::cause(&world, &mut server, random.fork()),
    );

    operators::assert_results_stand(&world, results).await;
    world.end_unanswered_leases().await;
    server.put_environment(CHANGING, json!({"prewarmingPoolSize": POOL_SIZE})).await;
    at_rest(&server).await;
    let tally = world.tally();
    drop((world, neighbours));
    eventually("descriptors, processes and cgroups are as at the start", async || match measure(&server) {
        (open, running, made) if open <= descriptors + DESCRIPTOR_SLACK && running <= processes && made <= traces => {
            Ok(())
        }
        now => Err(format!("{now:?}, from {:?}", (descriptors, processes, traces))),
    })
    .await;
    // The output of a client that vanished is kept for as long as it may resume.
    let heap_now = eventually("the heap is as at the start", async || match server.heap_kb() {
        now if now <= heap + HEAP_SLACK_KB => Ok(now),
        now => Err(format!("{now} kB, from {heap}")),
    })
    .await;
    println!("{tally:#?}\nheap: {heap} to {heap_now} kB; descriptors: {descriptors} to {}", server.descriptors());
    let faults = ["server kills", "sandbox kills", "lost stores", "refusals at a cap", "refusals of a full queue"];
    for needed in
        ["checked outputs", "kept workspaces", "graded runs", "updates", "trimmed runs"].into_iter().chain(faults)
    {
        assert!(tally.contains_key(needed), "the soak had no {needed}");
    }

    server.delete_environments().await.expect("the environments can be deleted");
    assert_eq!(server.sandboxes(), [].into());
}
