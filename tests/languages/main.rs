//! Real programs in real sandboxes. docs/testing.md tells what this suite needs.
//!
//! `c` and `python` run on every backend. The other modules need the local one, whose image has the other languages.

#[path = "../dialects/client.rs"]
mod client;
#[path = "../runs/grading.rs"]
mod grading;
#[path = "../support/mod.rs"]
mod support;

mod c;
mod catalogue;
mod correct_work;
mod examples;
mod host;
mod manual;
mod python;
mod reports;
mod shortcuts;

use grading::commands;
use serde_json::{Value, json};
use support::Server;

/// A server whose environment 0 has this many megabytes.
async fn server(memory: u32) -> Server {
    let server = Server::with().env("TIDEPOOL_POOL_CLAIM_TIMEOUT", "110s").start().await;
    server.put_environment(0, json!({"memoryLimit": memory})).await;
    server
}

/// Files of `programs/`, as a run takes them.
fn programs(names: &[&str]) -> Value {
    names.iter().map(|name| json!({"path": name, "text": program(name)})).collect()
}

fn program(name: &str) -> String {
    std::fs::read_to_string(format!("{}/tests/languages/programs/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}
