//! What grading on workers gains on a cluster, and what it costs to hand them a job.

#[path = "../../tests/nomad/worker_job.rs"]
mod worker_job;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, future::BoxFuture, stream};
use serde_json::{Value, json};
use tidepool::{
    config::{DataDir, Settings, Sources},
    runs::{
        Verdict,
        worker::{
            Control, Delivery, EnvironmentVersion, Environments, Executor, Graded, Plan, Readiness, Report as Ending,
            Session, Stores as WorkerStores,
        },
    },
};
use tokio::{sync::watch, task::JoinSet};
use worker_job::WorkerJob;

use crate::{
    measure::{Samples, Scale, cores},
    report::{Figure, Report, Target},
    runs::{counts, enable},
    support::{Server, Stores, eventually},
};

fn python_run() -> Value {
    let case = json!({"stdin": "1 2\n", "expectedOutput": "3\n"});
    json!({"executionEnvironmentId": 0, "command": "python3 sum.py", "timeLimit": 100, "cases": [case],
        "files": [{"path": "sum.py", "text": "print(sum(map(int, input().split())))\n"}]})
}

async fn submit_many(server: &Server, count: usize) -> Vec<String> {
    let submit = async |_| server.post("/runs", python_run()).await.expect(202)["id"].as_str().unwrap().to_owned();
    stream::iter(0..count).map(submit).buffered(64).collect().await
}

/// The time from opening a queue of `count` runs until all their results are stored.
async fn grade(server: &Server, count: usize) -> Duration {
    enable(server, false).await;
    let ids = submit_many(server, count).await;
    let started = Instant::now();
    enable(server, true).await;
    while counts(server).await != (0, 0) {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    let took = started.elapsed();
    for id in ids {
        assert_eq!(server.get(&format!("/runs/{id}")).await.expect(200)["verdict"], "ok");
    }
    server.settled(0, 0).await;
    took
}

/// Workers that Nomad has placed, against a job for each run and against one machine. All share its cores, in turns.
pub async fn placed(scale: Scale, report: &mut Report) {
    const ROUNDS: usize = 3;
    let stores = Stores::start();
    let local = || Server::with().env("TIDEPOOL_BACKEND", "local");
    let mut with_workers = local().stores(&stores).env("TIDEPOOL_RUNS_SERVER_GRADES", "false").start().await;
    let (mut alone, with_jobs) = (local().sqlite().start().await, Server::with().sqlite().start().await);
    with_workers.put_environment(0, json!({"image": "host"})).await;
    alone.put_environment(0, json!({"image": "host"})).await;
    with_jobs.put_environment(0, json!({})).await;
    let job = WorkerJob::run(&with_workers, &[]).await;

    let mut sides = [(&with_workers, 300), (&alone, 300), (&with_jobs, 24)]
        .map(|(server, count)| (server, scale.of(count), Duration::ZERO));
    for (server, ..) in &sides {
        grade(server, 2).await;
    }
    for _ in 0..ROUNDS {
        for (server, count, elapsed) in &mut sides {
            *elapsed += grade(server, *count).await;
        }
    }
    let [workers, local, jobs] = sides.map(|(_, count, elapsed)| (ROUNDS * count) as f64 / elapsed.as_secs_f64());
    let ours = || Figure::amount(format!("short Python runs on a worker with {} places", cores()), workers, "a second");
    report.ratio(ours(), Figure::amount("a Nomad job for each run", jobs, "a second"), Target::AtLeast(10.0));
    report.ratio(ours(), Figure::amount("the local backend on SQLite", local, "a second"), Target::AtLeast(0.7));
    drop(job);
    with_workers.stop().await;
    alone.stop().await;
}

/// Stands in for a worker's sandboxes: it reads each job, and has a result at once. All else of the worker is real.
#[derive(Default)]
struct Simulated(watch::Sender<Environments>);

impl Executor for Simulated {
    fn follow(&self, plan: Plan) {
        let ready =
            plan.environments.iter().map(|each| (each.spec.id, (EnvironmentVersion::of(each), Readiness::Ready)));
        self.0.send_replace(ready.collect());
    }

    fn environments(&self) -> watch::Receiver<Environments> {
        self.0.subscribe()
    }

    fn grade(self: Arc<Self>, delivery: Delivery) -> BoxFuture<'static, Ending> {
        // About the size of a short run's outcome. Nobody reads it.
        let graded = |_| Graded { verdict: Verdict::Ok, score: None, outcome: vec![0; 600].into() };
        Box::pin(async move { Ending { ending: delivery.start.await.map(graded), cpu_time: Duration::ZERO } })
    }
}

/// Starts simulated workers with two places and connections of their own. Dropping the result ends them.
async fn simulate(server: &Server, count: usize) -> JoinSet<()> {
    let variables =
        server.store_variables().iter().cloned().chain([("TIDEPOOL_DATABASE_CONNECTIONS".into(), "2".into())]);
    let settings = Settings::load(&Sources::gather(None, &variables.collect()).unwrap()).unwrap();
    let data = DataDir::open(Some(&server.directory().join("simulated"))).unwrap();
    let mut workers = JoinSet::new();
    for _ in 0..count {
        let stores = WorkerStores::open(&settings, &data).await.unwrap();
        let session = Session::new(&stores, &settings, 2, Arc::new(Simulated::default()), Control::default());
        workers.spawn(session.unwrap().run());
    }
    eventually("all have places", async || server.get("/queue").await.json()["runsAtOnce"] == 2 * count).await;
    workers
}

/// Opens the queue until `count` runs or a few more have gone, and gives the time for each until its result was stored.
async fn take(server: &Server, count: usize) -> Duration {
    let ((before, _), started) = (counts(server).await, Instant::now());
    enable(server, true).await;
    while counts(server).await.0 > before - count {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    enable(server, false).await;
    while counts(server).await.1 > 0 {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    started.elapsed() / (before - counts(server).await.0) as u32
}

/// Copies the server's only run in the database, which is far quicker than submitting as many.
fn multiply(server: &Server, length: usize) {
    server.sql(&format!(
        "CREATE TEMPORARY TABLE copies AS SELECT * FROM generate_series(2, {length}) AS seq;
         INSERT INTO runs SELECT (jsonb_populate_record(runs, jsonb_build_object('seq', copies.seq, 'id', gen_random_uuid()))).*
             FROM runs, copies;
         INSERT INTO requests (seq, body) SELECT copies.seq, body FROM requests, copies;
         INSERT INTO jobs (seq, body) SELECT copies.seq, body FROM jobs, copies;
         ANALYZE runs, requests, jobs"
    ));
}

/// Taking a job from a long queue with many workers, against a short queue and one worker.
pub async fn taking(scale: Scale, report: &mut Report) {
    const ROUNDS: usize = 5;
    let (stores, mut sides) = (Stores::start(), Vec::new());
    for (length, count) in [(scale.of(100_000), scale.of(50)), (scale.of(1000), 1)] {
        let mut server = Server::with().stores(&stores).env("TIDEPOOL_RUNS_SERVER_GRADES", "false").start().await;
        server.put_environment(0, json!({})).await;
        enable(&server, false).await;
        submit_many(&server, 1).await;
        server.stop().await;
        multiply(&server, length);
        server.start_again().await;
        sides.push((simulate(&server, count).await, server, length, Samples::default()));
    }
    for round in 0..=ROUNDS {
        for (_, server, length, samples) in &mut sides {
            let took = take(server, scale.of(500)).await;
            samples.0.extend((round > 0).then_some(took));
            submit_many(server, *length - counts(server).await.0).await;
        }
    }
    let figure = |(workers, _, length, samples): &(JoinSet<()>, Server, usize, Samples)| {
        Figure::median(
            format!("taking a job and storing its result: {length} queued, workers: {}", workers.len()),
            samples,
        )
    };
    report.ratio(figure(&sides[0]), figure(&sides[1]), Target::AtMost(2.0));
}
