//! What graded runs and their queue cost.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use crate::{
    bare::Bare,
    crun::{Crun, Sustained, server_with_image},
    measure::{Samples, Scale, cores, in_turns, server_with, timed},
    report::{Figure, Report, Target},
    support::{Server, proc_number},
};

fn run_of(cases: usize) -> Value {
    json!({"executionEnvironmentId": 0, "command": "echo hi", "cases": vec![json!({"expectedOutput": "hi\n"}); cases]})
}

async fn submit(server: &Server) -> String {
    server.post("/runs", run_of(1)).await.expect(202)["id"].as_str().unwrap().into()
}

async fn submit_many(server: &Server, count: usize) -> Vec<String> {
    stream::iter(0..count).map(|_| submit(server)).buffered(64).collect().await
}

pub async fn enable(server: &Server, enabled: bool) {
    server.put("/queue", json!({"enabled": enabled})).await.expect(204);
}

/// Runs that wait, and runs that are under way.
pub async fn counts(server: &Server) -> (usize, usize) {
    let queue = server.get("/queue").await.expect(200);
    assert!(queue["failed"] == 0 && queue["delayed"] == 0, "{queue}");
    (queue["ready"].as_u64().unwrap() as usize, queue["running"].as_u64().unwrap() as usize)
}

/// Lets the paused queue work off `count` runs or a few more. Gives how many, and the time until their
/// results were stored and their sandboxes removed.
async fn work_off(server: &Server, count: usize) -> (usize, Duration) {
    let wait = || tokio::time::sleep(Duration::from_millis(10));
    let ((before, _), started) = (counts(server).await, Instant::now());
    enable(server, true).await;
    while counts(server).await.0 > before - count {
        wait().await;
    }
    enable(server, false).await;
    while counts(server).await.1 > 0 {
        wait().await;
    }
    server.settled(0, 0).await;
    (before - counts(server).await.0, started.elapsed())
}

pub async fn runs(scale: Scale, report: &mut Report) {
    const SLICES: usize = 3;
    let (server, root) = server_with_image(json!({})).await;
    let workers: Vec<_> = (0..cores()).map(|_| Crun::new(&root, "echo hi", "hi\n")).collect();
    enable(&server, false).await;
    let slice = scale.of(300);
    let mut ids = submit_many(&server, SLICES * slice + 200).await;
    let (mut done, mut elapsed, mut theirs) = (0, Duration::ZERO, Sustained::default());
    for _ in 0..SLICES {
        let (count, took) = work_off(&server, slice).await;
        (done, elapsed) = (done + count, elapsed + took);
        theirs.add(took, &workers, Crun::run).await;
    }
    enable(&server, true).await;
    while let Some(id) = ids.pop() {
        assert_eq!(server.get(&format!("/runs/{id}?wait=true")).await.expect(200)["verdict"], "ok");
    }
    let what = format!("{done} trivial runs from a full queue, {} at once", cores());
    let ours = Figure::amount(what, done as f64 / elapsed.as_secs_f64(), "a second");
    let theirs = Figure::amount(format!("`crun run`, {} at once", cores()), theirs.per_second(), "a second");
    report.ratio(ours, theirs, Target::AtLeast(1.0));
    drop((workers, server));

    further_case(scale, report).await;
    unchanged_files(scale, report).await;
}

/// A run of 51 cases less a run of one, against as many bare spawns in a row.
async fn further_case(scale: Scale, report: &mut Report) {
    const FURTHER: u32 = 50;
    let server = server_with(json!({})).await;
    let bare = Bare::like(&server.claim(0).await).await;
    let run = async |cases| {
        let (took, reply) = timed(server.post("/runs?wait=true", run_of(cases))).await;
        assert_eq!(reply.expect(200)["verdict"], "ok");
        server.settled(0, 0).await;
        took
    };
    let ours = async || run(1 + FURTHER as usize).await.saturating_sub(run(1).await) / FURTHER;
    let spawns = async || (0..FURTHER).map(|_| bare.on_pipes("echo hi", 3)).sum::<Duration>() / FURTHER;
    let (ours, theirs) = in_turns(scale.of(30), ours, spawns).await;
    let theirs = Figure::median("bare `bash -c 'echo hi'` on pipes", &theirs);
    report.ratio(Figure::median("a further case in a run", &ours), theirs, Target::AtMost(2.0));
}

/// A further case beside many files that no case changes, against one beside few.
async fn unchanged_files(scale: Scale, report: &mut Report) {
    const FURTHER: u32 = 400;
    let server = server_with(json!({})).await;
    let run = async |cases, files: usize| {
        let mut request = run_of(cases);
        request["files"] =
            (0..files).map(|file| json!({"path": format!("{}/{file}", file % 20), "text": "x"})).collect();
        let (took, reply) = timed(server.post("/runs?wait=true", request)).await;
        assert_eq!(reply.expect(200)["verdict"], "ok");
        server.settled(0, 0).await;
        took
    };
    // A run of two cases takes the snapshot too.
    let case = async |files| run(2 + FURTHER as usize, files).await.saturating_sub(run(2, files).await) / FURTHER;
    let (many, few) = in_turns(scale.of(10), async || case(2000).await, async || case(200).await).await;
    let many = Figure::median("a further case beside 2,000 files", &many);
    report.ratio(many, Figure::median("beside 200", &few), Target::AtMost(1.2));
}

pub async fn queue(scale: Scale, report: &mut Report) {
    let (batch, rounds) = (scale.of(50), 5);
    let mut servers = Vec::new();
    for length in [scale.of(100_000), scale.of(1000)] {
        let server = server_with(json!({})).await;
        enable(&server, false).await;
        submit_many(&server, length - batch).await;
        servers.push((server, length, Samples::default(), Samples::default()));
    }
    for _ in 0..rounds {
        for (server, length, enqueues, dequeues) in &mut servers {
            while counts(server).await.0 < *length {
                enqueues.0.push(timed(submit(server)).await.0);
            }
            let (count, took) = work_off(server, batch).await;
            dequeues.0.push(took / count as u32);
        }
    }
    let [(server, long, enqueues, dequeues), (_, short, few_enqueues, few_dequeues)] = &servers[..] else { return };
    // From outside, a dequeue cannot be told from the run that it starts.
    for (what, ours, baseline) in [("enqueue", enqueues, few_enqueues), ("dequeue and run", dequeues, few_dequeues)] {
        let ours = Figure::median(format!("{what} with {long} queued"), ours);
        report.ratio(ours, Figure::median(format!("with {short} queued"), baseline), Target::AtMost(2.0));
    }
    let peak = proc_number(server.pid(), "status", "VmHWM").unwrap();
    report.megabytes(format!("the server's peak memory with {long} queued"), peak as f64, 200.0);
}
