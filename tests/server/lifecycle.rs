//! Starting, standing by and stopping.

use std::{fs, net::TcpListener};

use rustix::process::Signal;
use serde_json::json;

use crate::{
    fixtures::{client, leased},
    support::{End, Server, Terminal, eventually, in_time},
};

#[tokio::test]
async fn the_demo_prints_a_command_and_a_link_that_signs_in_once() {
    let server = Server::with().arg("--demo").start().await;
    server.logged(&["tidepool run -- python3 -c 'print(6*7)'"]).await;
    let link = server.logged(&[&format!("{}/#code=", server.url())]).await;
    assert_eq!(server.claim(0).await.sh("echo $((6*7))").await, "42\n");

    let (visitor, code) = (server.with_token(None), link.rsplit('=').next().unwrap());
    visitor.post("/sign-in", json!({"code": "0".repeat(32)})).await.expect_error(401, "code: ");
    visitor.post("/sign-in", json!({"code": "0".repeat(2000)})).await.expect_error(413, "1024");
    server.with_token(Some(code)).get("/whoami").await.expect(401);
    let answer = visitor.post("/sign-in", json!({"code": code})).await.expect(200);
    visitor.post("/sign-in", json!({"code": code})).await.expect(401);

    let console = server.with_token(answer["token"].as_str());
    assert_ne!(console.token(), server.token());
    console.get("/runners").await.expect(200);
    console.delete("/tokens/console").await.expect(204);
    console.get("/whoami").await.expect(401);
}

#[tokio::test]
async fn the_demo_leaves_an_existing_environment_alone() {
    let mut server = Server::start().await;
    server.put_environment(0, json!({"memoryLimit": 77})).await;
    server.options = Server::with().arg("--demo");
    server.restart().await;
    server.logged(&["tidepool run"]).await;
    assert_eq!(server.get("/execution-environments/0").await.expect(200)["memoryLimit"], 77);
}

#[tokio::test]
async fn an_address_that_is_taken_is_named_with_its_setting() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let log = Server::with().env("TIDEPOOL_LISTEN", &address).refused().await;
    assert!(log.contains(&address) && log.contains("TIDEPOOL_LISTEN"), "{log}");
}

#[tokio::test]
async fn an_execution_that_outlasts_the_grace_is_told_so_or_left_for_the_next_server() {
    let (mut server, runner) = leased(Server::with().env("TIDEPOOL_SHUTDOWN_GRACE", "1s")).await;
    let mut socket = runner.open(json!({"command": "echo up; sleep 999"})).await;
    socket.until("up").await;
    let mut terminal = runner.terminal(json!({"command": "sleep 999"})).await;
    let mut events = server.events(None).await;

    server.signal(Signal::TERM);
    let (outcome, last) = tokio::join!(socket.finish(), terminal.frame());
    assert_eq!((outcome.end, outcome.close_code), (End::Error("Error executing the request".into()), Some(1000)));
    assert_eq!(last, None, "its connection drops, with no exit");
    events.find("the stop's event", |data| data["stoppedBy"] == "shutdown").await;
    while in_time("the events to end", events.next()).await.is_some() {}
    assert!(server.exited().await.success());
    assert!(!server.data_dir().join("url").exists());

    let address = server.address();
    server.start_again().await;
    let mut terminal = Terminal::open(&terminal.resume_url().replace(&address, &server.address())).await;
    terminal.input("\x03").await;
    assert_eq!(terminal.finish().await.exit["signal"], "SIGINT");
}

#[tokio::test]
async fn a_stopping_server_closes_its_listener_when_the_last_execution_ends() {
    let (mut server, runner) = leased(Server::with().env("TIDEPOOL_SHUTDOWN_GRACE", "1h")).await;
    let mut first = runner.open(json!({"command": "read"})).await;
    server.signal(Signal::TERM);
    eventually("it is stopping", async || server.get("/ready").await.status == 503).await;

    let mut second = runner.open(json!({"command": "read"})).await;
    first.send("\n").await;
    first.finish().await.success("the execution from before the signal");
    assert_eq!(runner.sh("echo served").await, "served\n");
    second.send("\n").await;
    second.finish().await.success("the execution from after the signal");
    assert!(server.exited().await.success());
}

#[tokio::test]
async fn a_stopping_server_serves_learners_and_resumes_sockets_until_a_second_signal() {
    let (mut server, runner) = leased(Server::with().env("TIDEPOOL_SHUTDOWN_GRACE", "1h")).await;
    let terminal = runner.terminal(json!({"command": "cat"})).await;

    server.signal(Signal::TERM);
    eventually("it is stopping", async || server.get("/ready").await.status == 503).await;
    server.get("/ready").await.expect_error(503, "stopping");
    server.get("/health").await.expect(204);
    let newcomer = server.fresh().claim(0).await;
    newcomer.upload("main.sh", "echo served").await;
    assert_eq!(newcomer.sh("sh main.sh").await, "served\n");
    runner.list(&[]).await.expect(200);
    let mut terminal = terminal.resume().await;
    terminal.input("still here\n").await;
    terminal.until("still here\r\nstill here").await;

    server.signal(Signal::INT);
    while terminal.advance().await {}
    assert!(terminal.seen.exit.is_null(), "it is left for the next server");
    assert!(server.exited().await.success());
}

#[tokio::test]
async fn a_standby_follows_the_tokens_and_takes_the_url_file_only_with_the_lead() {
    let mut active = Server::start().await;
    let standby = active.standby().await;
    let url = || fs::read_to_string(standby.data_dir().join("url")).unwrap_or_default().trim().to_owned();
    standby.get("/health").await.expect(204);
    standby.get("/ready").await.expect(503);
    standby.post("/tokens", json!({"name": "lms"})).await.expect_error(503, "standby");
    assert_eq!(url(), active.url());

    let (kept, revoked) =
        (client(&active, json!({"name": "kept"})).await, client(&active, json!({"name": "gone"})).await);
    standby.with_token(revoked.token()).get("/whoami").await.expect(200);
    active.delete("/tokens/gone").await.expect(204);
    active.kill();
    eventually("the standby leads", async || standby.readiness().await.is_ok() && url() == standby.url()).await;
    standby.with_token(kept.token()).get("/whoami").await.expect(200);
    standby.with_token(revoked.token()).get("/whoami").await.expect(401);
}

#[tokio::test]
async fn a_start_that_fails_late_stops_the_pool_in_order() {
    let mut server = Server::with().sqlite().start().await;
    server.put_environment(0, json!({"prewarmingPoolSize": 2})).await;
    server.stop().await;
    let earlier = server.log().len();
    let problems = server.data_dir().join("problems");
    fs::remove_dir_all(&problems).and_then(|()| fs::write(&problems, "no directory")).unwrap();
    server.spawn();
    assert!(!server.exited().await.success());
    let log = &server.log()[earlier..];
    assert!(log.contains("stopped") && log.contains("the directory of problems"), "{log}");
    assert_eq!(server.traces(), [""; 0]);
}
