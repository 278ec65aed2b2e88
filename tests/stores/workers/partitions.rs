//! Servers and workers on hosts of their own, which are cut off from the stores.

use std::time::Duration;

use serde_json::json;

use super::{
    fixtures::{SHORT_WORKER_TIMEOUT, fate, gate, open, options, reached, unready, waits_at},
    hosts::{Host, STORES_ADDRESS, on_own_network},
};
use crate::{
    grading::Grading,
    support::{Server, Stores, Worker, eventually},
};

async fn server_on(host: &Host, stores: &Stores, worker_timeout: &str) -> Server {
    let settings = [("RUNS_WORKER_TIMEOUT", worker_timeout), ("DATABASE_LEASE_TIME", "3s")];
    let server = host.place(options(stores, &settings)).start().await;
    server.put_environment(0, json!({})).await;
    server
}

async fn worker_on(host: &Host, server: &Server, name: &str, places: usize) -> Worker {
    let mut worker = Worker::prepare_in(Some(&host.network()), server, name, places);
    worker.spawn();
    worker.ready(server).await;
    worker
}

#[tokio::test]
async fn a_worker_that_is_cut_off_loses_its_runs_and_what_it_brings_back_changes_nothing() {
    if !on_own_network() {
        return;
    }
    let (stores, hosts) =
        (Stores::start_on(STORES_ADDRESS), [Host::new(2).await, Host::new(3).await, Host::new(4).await]);
    let server = server_on(&hosts[0], &stores, SHORT_WORKER_TIMEOUT.1).await;
    let cut_off = worker_on(&hosts[1], &server, "cut off", 2).await;
    let ids = [
        server.submit(json!({"command": gate("ending")})).await,
        server.submit(json!({"command": gate("lasting")})).await,
    ];
    reached(&[&cut_off], "lasting").await;
    reached(&[&cut_off], "ending").await;
    let heir = worker_on(&hosts[2], &server, "heir", 2).await;

    hosts[1].cut();
    open(&cut_off, "ending").await;
    reached(&[&heir], "ending").await;
    reached(&[&heir], "lasting").await;
    hosts[1].reconnect();
    eventually("it stops the run that it has lost", async || !waits_at(&cut_off, "lasting")).await;
    cut_off.listed(&server, |view| view["state"] == "ready" && view["graded"] == 1).await;
    assert_eq!(server.grade(json!({})).await["node"], "cut off");
    for (id, gate) in ids.iter().zip(["ending", "lasting"]) {
        assert_eq!(server.run(id).await["status"], "running");
        open(&heir, gate).await;
        assert_eq!(fate(&server.ended(id).await), json!(["done", 2, "heir"]));
    }
}

#[tokio::test]
async fn a_worker_keeps_its_runs_while_everybody_is_cut_off_and_when_a_standby_takes_over() {
    if !on_own_network() {
        return;
    }
    let (stores, hosts) =
        (Stores::start_on(STORES_ADDRESS), [Host::new(2).await, Host::new(3).await, Host::new(4).await]);
    let mut first = server_on(&hosts[0], &stores, "10s").await;
    let worker = worker_on(&hosts[1], &first, "a", 3).await;
    let mut ids = Vec::new();
    for name in ["one", "two", "three"] {
        ids.push(first.submit(json!({"command": gate(name)})).await);
        reached(&[&worker], name).await;
    }

    hosts[..2].iter().for_each(Host::cut);
    let longer_than_the_timeout = tokio::time::sleep(Duration::from_secs(11));
    open(&worker, "one").await;
    unready(&first, "database").await;
    longer_than_the_timeout.await;
    hosts[..2].iter().for_each(Host::reconnect);
    eventually("the server is ready", async || first.readiness().await).await;
    assert_eq!(fate(&first.ended(&ids[0]).await), json!(["done", 1, "a"]));

    first.options = hosts[2].place(first.options.clone());
    let mut second = first.standby_elsewhere().await;
    hosts[0].cut();
    open(&worker, "two").await;
    eventually("the standby takes over", async || second.readiness().await).await;
    hosts[0].reconnect();
    unready(&first, "standby").await;
    open(&worker, "three").await;
    for id in &ids[1..] {
        assert_eq!(fate(&second.ended(id).await), json!(["done", 1, "a"]));
    }
    worker.listed(&second, |view| view["graded"] == 3).await;
    drop(worker);
    second.stop().await;
}
