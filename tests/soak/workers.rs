//! Runs without end on three workers, while workers, the server and the stores are killed, frozen and cut off.

#[path = "../stores/workers/hosts.rs"]
mod hosts;

use std::{
    cell::Cell,
    collections::BTreeMap,
    time::{Duration, Instant},
};

use fastrand::Rng;
use futures_util::future::join_all;
use hosts::{Host, STORES_ADDRESS, on_own_network};
use reqwest::{Method, RequestBuilder};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    setting,
    support::{Api, Reply, Server, Stores, Worker, eventually},
};

const SETTINGS: [(&str, &str); 6] = [
    ("TIDEPOOL_RUNS_SERVER_GRADES", "false"),
    ("TIDEPOOL_RUNS_WORKER_TIMEOUT", "6s"),
    ("TIDEPOOL_RUNS_RETRY_DELAY", "100ms"),
    ("TIDEPOOL_DATABASE_TIMEOUT", "4s"),
    ("TIDEPOOL_DATABASE_LEASE_TIME", "2s"),
    ("TIDEPOOL_SHUTDOWN_GRACE", "300ms"),
];
const CLIENTS: u64 = 4;
/// Large enough to be a blob.
const INPUT_BYTES: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    /// One is killed, one frozen and one cut off, all at once.
    LoseWorkers,
    DrainWorker,
    KillServer,
    CutServer,
    Restart(&'static str),
}

struct Cluster {
    workers: Vec<Worker>,
    server: Server,
    /// The workers' and then the server's.
    hosts: Vec<Host>,
    stores: Stores,
}

impl Cluster {
    async fn start() -> Self {
        let (stores, hosts) = (Stores::start_on(STORES_ADDRESS), join_all((2..6).map(Host::new)).await);
        let options = SETTINGS.iter().fold(Server::with().stores(&stores), |all, (name, value)| all.env(name, value));
        let server = hosts[3].place(options).start().await;
        server.put_environment(0, json!({})).await;
        let cases = vec![json!({"stdin": "x".repeat(INPUT_BYTES)}); 2];
        assert!(server.put("/problems/count", json!({"timeLimit": 100, "cases": cases})).await.status < 300);
        let prepare =
            |number: usize| Worker::prepare_in(Some(&hosts[number].network()), &server, &format!("w{number}"), 1);
        let mut workers: Vec<Worker> = (0..3).map(prepare).collect();
        workers.iter_mut().for_each(Worker::spawn);
        let cluster = Self { workers, server, hosts, stores };
        cluster.healed().await;
        cluster
    }

    async fn healed(&self) {
        eventually("the server is ready", async || self.server.readiness().await).await;
        for worker in &self.workers {
            worker.ready(&self.server).await;
        }
        let count = async || self.server.get("/workers").await.json()["workers"].as_array().map(Vec::len);
        eventually("no former worker is listed", async || count().await == Some(3)).await;
    }

    async fn suffer(&mut self, fault: Fault, random: &mut Rng) {
        let mut order = [0, 1, 2];
        random.shuffle(&mut order);
        let [first, second, third] = order;
        let outage = Duration::from_millis(random.u64(500..3000));
        match fault {
            Fault::LoseWorkers => {
                self.workers[first].kill();
                self.workers[second].signal(Signal::STOP);
                self.hosts[third].cut();
                for worker in &self.workers {
                    worker.listed(&self.server, |view| view["state"] == "lost" && view["running"] == 0).await;
                }
                self.workers[first].spawn();
                self.workers[second].signal(Signal::CONT);
                self.hosts[third].reconnect();
            }
            Fault::DrainWorker => {
                self.workers[first].signal(Signal::TERM);
                assert!(self.workers[first].exited().await.success());
                self.workers[first].spawn();
            }
            Fault::KillServer => self.server.restart().await,
            Fault::CutServer => {
                self.hosts[3].cut();
                sleep(outage).await;
                self.hosts[3].reconnect();
            }
            Fault::Restart(store) => {
                self.stores.stop(store);
                sleep(outage).await;
                self.stores.start_again(store);
            }
        }
        self.healed().await;
    }

    /// The results that the present workers have made, as of a heartbeat that is yet to come.
    async fn graded(&self) -> u64 {
        let mut count = 0;
        for worker in &self.workers {
            let before = worker.listed(&self.server, |_| true).await;
            let after = worker.listed(&self.server, |view| view["lastSeenAt"] != before["lastSeenAt"]).await;
            let after = worker.listed(&self.server, |view| view["lastSeenAt"] != after["lastSeenAt"]).await;
            count += after["graded"].as_u64().unwrap();
        }
        count
    }
}

/// Repeats a request until it gets the status 200 or 202.
async fn insist(request: impl Fn() -> RequestBuilder) -> Value {
    eventually("the server answers", async || match Reply::try_of(request()).await {
        Ok(reply) if reply.status == 503 => Err(reply.text()),
        Ok(reply) => Ok(reply.expect(if reply.status == 200 { 200 } else { 202 })),
        Err(error) => Err(error.to_string()),
    })
    .await
}

/// Has one run after another graded until `is_over`, and gives their results.
async fn submit(api: &Api, mut random: Rng, is_over: &Cell<bool>) -> Vec<Value> {
    let mut results = Vec::new();
    while !is_over.get() {
        let (mark, key) = (random.u64(..), ["a", "b", "c", "d", "e"][random.usize(..5)]);
        let command = format!("sleep 0.{}; echo {mark} $(wc -c) $SRANDOM", random.u8(..4));
        let request = json!({"problem": "count", "executionEnvironmentId": 0, "command": command, "key": key});
        let accepted =
            insist(|| api.request(Method::POST, "/runs").header("Idempotency-Key", mark).json(&request)).await;
        let path = format!("/runs/{}?wait=true", accepted["id"].as_str().unwrap());
        let ended =
            async || Some(insist(|| api.request(Method::GET, &path)).await).filter(|run| !run["finishedAt"].is_null());
        let run = eventually("the run ends", ended).await;
        let is_right = |case: &Value| {
            case["stdout"].as_str().is_some_and(|text| text.starts_with(&format!("{mark} {INPUT_BYTES} ")))
        };
        assert!(run["verdict"] == "ok" && is_right(&run["cases"][0]) && is_right(&run["cases"][1]), "{run}");
        results.push(run);
    }
    results
}

#[tokio::test]
#[ignore = "needs root, PostgreSQL and MinIO"]
async fn workers_lose_no_run_and_grade_none_twice_over() {
    if !on_own_network() {
        return;
    }
    let (seconds, seed) = (setting("TIDEPOOL_SOAK_SECONDS", 20), setting("TIDEPOOL_SOAK_SEED", 1));
    println!("TIDEPOOL_SOAK_SECONDS={seconds} TIDEPOOL_SOAK_SEED={seed}");
    let (mut random, mut cluster, started) = (Rng::with_seed(seed), Cluster::start().await, Instant::now());
    let mut faults = [
        Fault::LoseWorkers,
        Fault::DrainWorker,
        Fault::KillServer,
        Fault::CutServer,
        Fault::Restart("postgres"),
        Fault::Restart("s3"),
    ];
    let (api, mut results, mut tally) = (cluster.server.fresh(), Vec::new(), BTreeMap::<Fault, usize>::new());
    let mut graded = 0;
    while tally.is_empty() || started.elapsed().as_secs() < seconds {
        random.shuffle(&mut faults);
        for fault in faults {
            let is_over = Cell::new(false);
            let clients = join_all((0..CLIENTS).map(|_| submit(&api, random.fork(), &is_over)).collect::<Vec<_>>());
            let (runs, ()) = tokio::join!(clients, async {
                sleep(Duration::from_millis(random.u64(300..1000))).await;
                cluster.suffer(fault, &mut random).await;
                is_over.set(true);
            });
            let runs = runs.concat();
            let most_attempts = if fault == Fault::LoseWorkers { 2 } else { 1 };
            for run in &runs {
                assert!(run["attempts"].as_u64().unwrap() <= most_attempts, "after {fault:?}: {run}");
            }
            let before = std::mem::replace(&mut graded, cluster.graded().await);
            if !matches!(fault, Fault::LoseWorkers | Fault::DrainWorker) {
                assert_eq!(graded - before, runs.len() as u64, "results that workers made during {fault:?}");
            }
            *tally.entry(fault).or_default() += runs.len();
            results.extend(runs);
        }
    }

    println!("runs during each fault: {tally:#?}");
    for run in &results {
        assert_eq!(insist(|| api.request(Method::GET, &format!("/runs/{}", run["id"].as_str().unwrap()))).await, *run);
    }
    let stored = || cluster.server.sql("SELECT (SELECT count(*) FROM runs), (SELECT count(*) FROM deliveries)");
    eventually("only these runs are stored, and no delivery", async || stored() == format!("{}|0", results.len()))
        .await;
}
