//! The queue of graded runs, its durability, its webhooks and its commands, on the local backend.

#[path = "../support/mod.rs"]
mod support;

mod checkers;
mod cli;
mod damage;
mod durability;
mod full_disk;
mod grading;
mod hidden;
mod languages;
mod limits;
mod queue;
mod readers;
mod requests;
mod sharing;
mod starvation;
mod webhooks;

use serde_json::{Value, json};
use support::{Api, Options, Server, merged};

/// A server with environment 0. Settings are named without `TIDEPOOL_RUNS_`.
async fn server(settings: &[(&str, &str)]) -> Server {
    started(Server::with(), settings).await
}

/// Like `server`, for a test of the data directory's own files.
async fn sqlite_server(settings: &[(&str, &str)]) -> Server {
    started(Server::with().sqlite(), settings).await
}

async fn started(options: Options, settings: &[(&str, &str)]) -> Server {
    let options = options.env("TIDEPOOL_RUNS_RETRY_DELAY", "20ms");
    let options = settings.iter().fold(options, |all, (name, value)| all.env(format!("TIDEPOOL_RUNS_{name}"), value));
    let server = options.start().await;
    server.put_environment(0, json!({})).await;
    server
}

async fn client(server: &Server, name: &str, caps: Value) -> Api {
    let created = server.post("/tokens", merged(json!({"name": name, "role": "client"}), caps)).await.json();
    server.with_token(Some(created["token"].as_str().unwrap_or_else(|| panic!("no token in {created}"))))
}
