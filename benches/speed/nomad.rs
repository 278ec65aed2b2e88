//! Tidepool against Poseidon on the same Nomad. One client sends both the same requests.

use std::{
    cell::Cell,
    env,
    time::{Duration, Instant},
};

use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::json;

use crate::{
    measure::{Scale, in_turns, server_with, timed},
    peers::{Peer, poseidon},
    report::{Figure, Report},
    support::{End, Runner, Server, base64, eventually},
};

/// A lease on each server, in a namespace of its own and with the same image and limits.
struct Contest {
    ours: Runner,
    theirs: Runner,
    /// Poseidon's commands, and those of them whose output Nomad's exec has lost.
    commands: Cell<usize>,
    lost: Cell<usize>,
    _poseidon: Peer,
    /// The second one is never started. It holds Poseidon's namespace and directory.
    _servers: [Server; 2],
}

impl Contest {
    /// Gives `None`, and reports that, if there is no Poseidon to measure.
    async fn set_up(group: &str, report: &mut Report) -> Option<Self> {
        let binary = report.peer(group, poseidon::VARIABLE)?;
        require_direct_execs();
        let environment = json!({"image": poseidon::build_image(), "prewarmingPoolSize": 1});
        let (server, host) = (server_with(environment.clone()).await, Server::with().prepare());
        let api = poseidon::configure(host.directory(), host.tenant(), &env::var("NOMAD_TOKEN").unwrap());
        let peer = poseidon::start(&binary, host.directory(), &api).await;
        api.put_environment(0, environment).await;
        poseidon::await_idle(&api, 0).await;
        let (ours, theirs) = (server.claim(0).await, api.claim(0).await);
        // Neither side's samples should pay for a refill.
        tokio::join!(server.settled(0, 1), poseidon::await_idle(&api, 0));
        eventually("Poseidon's runner answers", async || execute(&theirs, "echo hi").await.1).await;
        let (commands, lost) = Default::default();
        Some(Self { ours, theirs, commands, lost, _poseidon: peer, _servers: [server, host] })
    }

    /// Takes turns at `work`, which gives its time and whether the command's output arrived.
    async fn report(
        &self,
        what: &str,
        rounds: usize,
        work: impl AsyncFn(&Runner) -> (Duration, bool),
        target: f64,
        report: &mut Report,
    ) {
        let ours = async || {
            let (took, arrived) = work(&self.ours).await;
            assert!(arrived, "Tidepool lost a command's output");
            took
        };
        let theirs = async || {
            let (took, arrived) = work(&self.theirs).await;
            self.commands.update(|count| count + 1);
            self.lost.update(|count| count + usize::from(!arrived));
            took
        };
        let (ours, theirs) = in_turns(rounds, ours, theirs).await;
        report.faster(Figure::median(what, &ours), Figure::median("Poseidon", &theirs), target);
        report.note(format!("Poseidon lost the output of {} of {} commands.", self.lost.get(), self.commands.get()));
    }
}

/// Poseidon knows no region. Unless the nodes have the default one's name, its execs take a detour through the server.
fn require_direct_execs() {
    const NAME: &[u8] = b"client.global.nomad";
    let directory = env::var("TIDEPOOL_TEST_ENGINE_DIR").expect("this needs `tests/engines/nomad.sh in`");
    let certificate = CertificateDer::from_pem_file(format!("{directory}/nomad/campus-client-nomad.pem")).unwrap();
    let is_named = certificate.windows(NAME.len()).any(|bytes| bytes == NAME);
    assert!(is_named, "set {} before `tests/engines/nomad.sh up` too", poseidon::VARIABLE);
}

/// The time from the request to the exit message of a command that prints `hi`, and whether that arrived.
async fn execute(runner: &Runner, command: &str) -> (Duration, bool) {
    let started = Instant::now();
    let mut socket = poseidon::open(runner, command).await;
    while socket.advance().await {}
    let took = started.elapsed();
    let outcome = socket.finish().await;
    assert_eq!(outcome.end, End::Exit(0), "{outcome:?}");
    (took, outcome.stdout == "hi\r\n")
}

pub async fn echo(scale: Scale, report: &mut Report) {
    let Some(contest) = Contest::set_up("echo", report).await else { return };
    let echo = async |runner: &Runner| execute(runner, "echo hi").await;
    contest.report("`echo hi`, request to exit message", scale.of(100), echo, 30.0, report).await;
}

pub async fn click(scale: Scale, report: &mut Report) {
    let Some(contest) = Contest::set_up("click", report).await else { return };
    let content = base64(format!("echo hi\n{}", "# a line of a learner's program\n".repeat(64)));
    let copy: Vec<_> = (0..10).map(|n| json!({"path": format!("file-{n}"), "content": content})).collect();
    let click = async |runner: &Runner| {
        let whole = timed(async {
            runner.patch(json!({"delete": ["./*"], "copy": copy})).await.expect(204);
            let (_, printed) = execute(runner, "bash file-0").await;
            let listing = runner.list(&[]).await;
            printed && listing.status == 200 && listing.json()["files"].as_array().map(Vec::len) == Some(copy.len())
        });
        whole.await
    };
    contest.report("a learner's Run: upload 10 files, run, list", scale.of(50), click, 20.0, report).await;
}
