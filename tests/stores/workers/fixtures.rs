//! Servers that leave all grading to workers, and runs that end when a test lets them.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::{Api, Options, Server, Stores, Worker, eventually};

/// Long enough for a busy machine.
pub const SHORT_WORKER_TIMEOUT: (&str, &str) = ("RUNS_WORKER_TIMEOUT", "6s");

/// Settings are named without `TIDEPOOL_`.
pub fn options(stores: &Stores, settings: &[(&str, &str)]) -> Options {
    let usual = [("RUNS_SERVER_GRADES", "false"), ("RUNS_RETRY_DELAY", "20ms")];
    let named = usual.iter().chain(settings).map(|(name, value)| (format!("TIDEPOOL_{name}"), value));
    named.fold(Server::with().stores(stores), |options, (name, value)| options.env(name, value))
}

/// A server with environment 0.
pub async fn server_on(stores: &Stores, settings: &[(&str, &str)]) -> Server {
    let server = options(stores, settings).start().await;
    server.put_environment(0, json!({})).await;
    server
}

pub async fn server(settings: &[(&str, &str)]) -> Server {
    // No test of these has an outage, so a busy machine must not cause one.
    server_on(&Stores::shared(), &[&[("DATABASE_TIMEOUT", "100s")], settings].concat()).await
}

pub async fn client(server: &Server, name: &str) -> Api {
    server.with_token(server.post("/tokens", json!({"name": name})).await.expect(200)["token"].as_str())
}

/// A command that waits until `open` is called with the same name.
pub fn gate(name: &str) -> String {
    format!("(exec -a gate-{name}. sleep 100) || true")
}

pub fn waits_at(worker: &Worker, gate: &str) -> bool {
    !worker.processes(&format!("gate-{gate}.")).is_empty()
}

/// Waits until a run is at the gate, and gives the index of its worker.
pub async fn reached(workers: &[&Worker], gate: &str) -> usize {
    eventually(&format!("a run is at {gate}"), async || workers.iter().position(|worker| waits_at(worker, gate))).await
}

/// Lets the run go on that is at the gate, or comes to it next.
pub async fn open(worker: &Worker, gate: &str) {
    let pid =
        eventually(&format!("a run is at {gate}"), async || worker.processes(&format!("gate-{gate}.")).pop()).await;
    kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::KILL).unwrap();
}

/// A run's status, attempts and node.
pub fn fate(run: &Value) -> Value {
    json!([run["status"], run["attempts"], run["node"]])
}

/// Waits until an environment's ready runs wait for `what`, with a reason that holds `words`.
pub async fn waits_for(server: &Api, environment: u32, what: &str, words: &str) {
    eventually(&format!("runs wait for {what}: {words}"), async || {
        let queue = server.get("/queue").await.expect(200)["environments"][environment.to_string()].clone();
        let is_it = queue["waitsFor"] == what && queue["reason"].as_str().unwrap_or_default().contains(words);
        if is_it { Ok(()) } else { Err(queue) }
    })
    .await;
}

/// Waits until the value of the series whose line starts with `name` and holds `label` is `value`.
pub async fn measures(api: &Api, name: &str, label: &str, value: u32) {
    eventually(&format!("{name} with {label} is {value}"), async || {
        let metrics = api.metrics().await;
        let line =
            metrics.lines().find(|line| line.starts_with(name) && line.contains(label)).unwrap_or("no such series");
        if line.ends_with(&format!(" {value}")) { Ok(()) } else { Err(line.to_owned()) }
    })
    .await;
}

/// Waits until `/ready` fails with those words.
pub async fn unready(api: &Api, words: &str) {
    eventually(&format!("/ready says {words:?}"), async || match api.readiness().await {
        Err(cause) if cause.to_string().contains(words) => Ok(()),
        other => Err(format!("{other:?}")),
    })
    .await;
}
