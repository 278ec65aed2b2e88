//! Executions over a broken link and a stop, and the settings of previews.

#[path = "../conformance/conversation.rs"]
mod conversation;

use conversation::Conversation;
use reqwest::Method;
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, prlimit};
use serde_json::json;
use tidepool::link::{Link, LinkOptions};

use crate::{
    fixtures::{client, leased},
    support::{End, Reply, Runner, Server, Terminal, eventually},
};

/// An agent serves its newest link, so opening one ends the server's.
async fn break_link(server: &Server, runner: &Runner) {
    let socket = server.data_dir().join(format!("local/runners/{}.sock", runner.id));
    let link =
        Link::open(tokio::net::UnixStream::connect(socket).await.unwrap(), LinkOptions::default()).await.unwrap();
    link.closed().await;
}

#[tokio::test]
async fn a_broken_link_costs_a_resuming_client_nothing_and_its_end_is_reported_once() {
    let (server, runner) = leased(Server::with()).await;
    let mut events = server.events(None).await;
    let mut socket = runner.open(json!({"command": "echo up; sleep 919"})).await;
    socket.until("up").await;
    let mut conversation = Conversation::start(&runner).await;
    for _ in 0..3 {
        conversation.through(break_link(&server, &runner)).await;
    }
    assert!(conversation.connections >= 4);
    conversation.finish().await.unwrap();
    assert_eq!(socket.finish().await.end, End::Error("Error executing the request".into()));
    assert_eq!(runner.sh("cat /proc/[0-9]*/comm 2>&- | grep -c sleep; exit 0").await, "0\n");

    eventually("nothing counts as running", async || runner.view().await.expect(200)["runningExecutions"] == 0).await;
    runner.delete().await.expect(204);
    let mut reasons = Vec::new();
    loop {
        match events.next().await.unwrap().data {
            event if event["type"] == "execution" => reasons.push(event["reason"].clone()),
            event if event["state"] == "stopping" => break,
            _ => {}
        }
    }
    assert_eq!(reasons, ["error", "exited", "exited"]);
}

#[tokio::test]
async fn a_stop_waits_for_other_clients_but_not_for_those_that_resume_or_watch() {
    let (mut server, runner) = leased(Server::with().env("TIDEPOOL_SHUTDOWN_GRACE", "1h")).await;
    let ticket = runner.execute(json!({"command": "cat"})).await;
    let mut resuming = Terminal::open(&format!("{}&resumes=true", ticket.url)).await;
    assert_eq!(resuming.start["resumeTime"], 120);
    let path = format!("/executions/{}/attach", ticket.execution_id);
    let url = Reply::of(runner.request(Method::POST, &path).json(&json!({"mode": "watch"}))).await.expect(200);
    let _watcher = Terminal::open(url["websocketUrl"].as_str().unwrap()).await;
    let mut plain = runner.terminal(json!({"command": "read; echo finished"})).await;

    server.signal(Signal::TERM);
    eventually("it is stopping", async || server.get("/ready").await.status == 503).await;
    resuming.input("served").await;
    resuming.until("served").await;
    plain.input("\n").await;
    assert_eq!(plain.finish().await.exit["exitCode"], 0);
    assert_eq!(crate::fixtures::closing(&mut resuming.stream).await.0, 1012);
    assert!(server.exited().await.success());
}

#[tokio::test]
async fn another_token_reaches_no_execution_archive_or_preview_of_a_lease() {
    let (server, runner) = leased(Server::with().env("TIDEPOOL_PREVIEW_LISTEN", "127.0.0.1:0")).await;
    let ticket = runner.execute(json!({"command": "cat"})).await;
    let _terminal = Terminal::open(&ticket.url).await;
    let stranger = client(&server, json!({"name": "other", "role": "client"})).await.runner(&runner.id);
    for (method, path) in [
        (Method::GET, "/executions"),
        (Method::POST, &format!("/executions/{}/attach", ticket.execution_id)),
        (Method::POST, "/previews"),
        (Method::GET, "/files/archive"),
        (Method::PUT, "/files/archive"),
    ] {
        Reply::of(stranger.request(method, path).json(&json!({"mode": "watch", "port": 80}))).await.expect(410);
    }
}

#[tokio::test]
async fn a_previews_url_follows_the_settings_and_needs_the_listener() {
    let (mut server, runner) = leased(Server::with()).await;
    let preview = async || Reply::of(runner.request(Method::POST, "/previews").json(&json!({"port": 80}))).await;
    preview().await.expect_error(409, "TIDEPOOL_PREVIEW_LISTEN");

    let behind_a_proxy =
        Server::with().env("TIDEPOOL_PREVIEW_LISTEN", "127.0.0.1:0").env("TIDEPOOL_PREVIEW_HTTPS", "true");
    server.options = behind_a_proxy.env("TIDEPOOL_PREVIEW_DOMAIN", "*.Labs.Example");
    server.restart().await;
    let url = preview().await.expect(200)["url"].as_str().unwrap().to_owned();
    assert!(url.starts_with("https://") && url.ends_with(".labs.example/"), "{url}");

    let log = Server::with().env("TIDEPOOL_PREVIEW_DOMAIN", "https://labs.example").refused().await;
    assert!(log.contains("TIDEPOOL_PREVIEW_DOMAIN") && log.contains("must be a domain name"), "{log}");
}

#[tokio::test]
async fn a_preview_names_the_limit_on_open_files_once_they_are_used_up() {
    let (server, runner) = leased(Server::with().env("TIDEPOOL_PREVIEW_LISTEN", "127.0.0.1:0")).await;
    let preview = Reply::of(runner.request(Method::POST, "/previews").json(&json!({"port": 80}))).await.expect(200);
    let url = reqwest::Url::parse(preview["url"].as_str().unwrap()).unwrap();
    let listener = ([127, 0, 0, 1], url.port().unwrap()).into();
    let browser = reqwest::Client::builder().no_proxy().tls_certs_only([]).resolve(url.host_str().unwrap(), listener);
    let browser = browser.build().unwrap();

    let (pid, maximum) = (Pid::from_raw(server.pid() as i32), getrlimit(Resource::Nofile).maximum);
    let allow = |current| prlimit(pid, Resource::Nofile, Rlimit { current, maximum }).unwrap();
    // The browser keeps this connection, since the server could accept no other afterwards.
    assert_eq!(Reply::of(browser.get(url.clone())).await.status, 502);
    allow(Some(3));
    let refusal = Reply::of(browser.get(url.clone())).await;
    allow(maximum);
    assert!(refusal.status == 503 && refusal.text().contains("LimitNOFILE"), "{}", refusal.text());
    assert_eq!(Reply::of(browser.get(url)).await.status, 502);
}
