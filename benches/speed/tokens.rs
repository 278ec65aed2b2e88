//! What one token's endless runs and slow readers cost the others.

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::json;

use crate::{
    measure::{Scale, cores, in_turns, server_with, timed},
    report::{Figure, Report},
    support::{Server, eventually, proc_number},
};

pub async fn tokens(scale: Scale, report: &mut Report) {
    beside_endless_runs(scale, report).await;
    slow_readers(scale, report).await;
}

/// A run of the lowest priority while another token has every place, against the same run on an idle server.
async fn beside_endless_runs(scale: Scale, report: &mut Report) {
    let (busy, idle) = (server_with(json!({})).await, server_with(json!({})).await);
    let created = busy.post("/tokens", json!({"name": "hog"})).await.json();
    let hog = busy.with_token(created["token"].as_str());
    let endless = json!({"executionEnvironmentId": 0, "command": "sleep 3599", "timeLimit": 3600, "priority": 100,
        "cases": vec![json!({}); 1000]});
    for _ in 0..2 * cores() {
        hog.post("/runs", endless.clone()).await.expect(202);
    }
    eventually("every place is taken", async || busy.get("/queue").await.json()["running"] == cores()).await;
    let run = async |server: &Server| {
        let request = json!({"executionEnvironmentId": 0, "command": "true", "priority": 1});
        let (took, reply) = timed(server.post("/runs?wait=true", request)).await;
        assert_eq!(reply.expect(200)["verdict"], "ok");
        took
    };
    let (ours, baseline) = in_turns(scale.of(10), async || run(&busy).await, async || run(&idle).await).await;
    let ours = Figure::p99("a run beside another token's endless ones, 99th percentile", &ours);
    report.added(ours, Figure::median("on an idle server", &baseline), 2000.0);
}

/// Each reader has a run of its own, so that none can share another's copy.
async fn slow_readers(scale: Scale, report: &mut Report) {
    let (server, count) = (server_with(json!({})).await, scale.of(60));
    let large = json!({"executionEnvironmentId": 0, "command": "yes 123456789 | head -c 1000000",
        "cases": vec![json!({}); 28]});
    let mut paths = Vec::new();
    for _ in 0..count {
        let accepted = server.post("/runs", large.clone()).await.expect(202);
        paths.push(format!("/runs/{}?wait=true", accepted["id"].as_str().unwrap()));
    }
    let readers =
        join_all(paths.iter().map(async |path| server.request(Method::GET, path).send().await.unwrap())).await;
    assert!(readers.iter().all(|reader| reader.content_length() > Some(30_000_000)));
    let peak = proc_number(server.pid(), "status", "VmHWM").unwrap();
    report.megabytes(format!("the server's peak memory with {count} slow readers of 30 MB"), peak as f64, 300.0);
}
