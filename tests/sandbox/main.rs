//! The local backend's own promises, among them each claim of `docs/security.md`.

mod capacity;
#[path = "../images/fixtures.rs"]
mod fixtures;
mod hardening;
mod host;
mod images;
mod lifetime;
mod probe;
mod resources;
mod shares;
mod steps;
#[path = "../support/mod.rs"]
mod support;
mod unprivileged;

use serde_json::{Value, json};
use support::{Runner, Server, Socket};

/// A server that shows the probe, and a lease on a runner of its environment 1.
async fn leased(changes: Value) -> (Server, Runner) {
    let server = probe::server().start().await;
    server.put_environment(1, changes).await;
    let runner = server.claim(1).await;
    (server, runner)
}

/// Starts the probe, and waits until it prints `word`.
async fn start(runner: &Runner, order: &str, word: &str) -> Socket {
    let mut socket = runner.open(json!({"command": probe::command(order)})).await;
    socket.until(word).await;
    socket
}

/// The host's number for a runner's first process.
async fn init_pid(runner: &Runner) -> u32 {
    runner.view().await.expect(200)["attributes"]["pid"].as_str().unwrap().parse().unwrap()
}

/// Asserts that `command` prints `expected`, for the learner and for a privileged execution.
async fn both_see(runner: &Runner, command: &str, expected: &str) {
    for privileged in [false, true] {
        let outcome = runner.run_with(json!({"command": command, "privilegedExecution": privileged})).await;
        assert_eq!(outcome.success(command), expected, "privileged: {privileged}: {command}");
    }
}

#[test]
fn each_test_that_the_security_page_names_exists() {
    let sources = [
        include_str!("hardening.rs"),
        include_str!("images.rs"),
        include_str!("lifetime.rs"),
        include_str!("resources.rs"),
        include_str!("shares.rs"),
        include_str!("steps.rs"),
        include_str!("unprivileged.rs"),
        include_str!("../network/main.rs"),
        include_str!("../conformance/containment.rs"),
        include_str!("../conformance/differences.rs"),
    ];
    let quoted = include_str!("../../docs/security.md").split('`').skip(1).step_by(2);
    let names: Vec<_> = quoted.filter(|word| word.matches('_').count() > 3 && *word == word.to_lowercase()).collect();
    assert!(names.len() > 20, "{names:?}");
    for name in names {
        assert!(sources.iter().any(|source| source.contains(&format!("fn {name}("))), "{name}");
    }
}
