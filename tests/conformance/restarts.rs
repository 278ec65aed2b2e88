//! Programs that outlive their server.

use serde_json::json;

use crate::{
    conversation::Conversation,
    fixtures::{is_running, patient_server, until_ended},
    support::{Options, Runner, Server, Terminal, eventually},
};

async fn leased(options: Options) -> (Server, Runner) {
    let server = options.start().await;
    server.put_environment(0, json!({})).await;
    let runner = server.claim(0).await;
    (server, runner)
}

/// The terminal's resume URL at the server's present address.
fn resume_url(server: &Server, terminal: &Terminal) -> String {
    let url = terminal.resume_url();
    format!("ws://{}{}", server.address(), &url[url.find("/api/v1/").unwrap()..])
}

#[tokio::test]
async fn no_byte_is_lost_or_repeated_over_kill_9_sigterm_and_a_take_over() {
    // A stop that waited for this client would outlast the test.
    let (mut server, runner) = leased(patient_server().env("TIDEPOOL_SHUTDOWN_GRACE", "1h")).await;
    let mut conversation = Conversation::start(&runner).await;
    for _ in 0..2 {
        conversation.through(server.restart()).await;
    }
    conversation
        .through(async {
            assert!(server.stop().await.success());
            server.launch().await;
        })
        .await;

    let standby = server.standby().await;
    conversation.api = standby.fresh();
    conversation.through(async { server.kill() }).await;
    assert!(conversation.connections >= 5, "{}", conversation.connections);
    conversation.finish().await.unwrap();
}

#[tokio::test]
async fn limits_hold_and_ends_are_kept_while_no_server_is_there() {
    let (mut server, runner) = leased(patient_server()).await;
    let ticks = "echo up; for i in $(seq 600); do sleep 0.1; echo >>ticks; done";
    let mut limited = runner.terminal(json!({"command": ticks, "timeLimit": 3})).await;
    let mut ending = runner.terminal(json!({"command": "echo up; sleep 2; seq 20000; exit 5", "tty": false})).await;
    let ticket = runner.execute(json!({"command": "echo up; sleep 911", "detach": true})).await;
    let mut detached = Terminal::open(&ticket.url).await;
    for terminal in [&mut limited, &mut ending, &mut detached] {
        terminal.until("up").await;
    }
    detached.close().await;

    server.kill();
    tokio::time::sleep(std::time::Duration::from_secs(5)).await;
    server.start_again().await;

    let seen = Terminal::open(&resume_url(&server, &limited)).await.finish().await;
    assert_eq!(seen.exit["reason"], "time_limit");
    assert!(runner.read("ticks").await.len() <= 45, "it went on until the server was back");
    let seen = Terminal::open(&resume_url(&server, &ending)).await.finish().await;
    assert!(seen.text() == crate::fixtures::numbers(20_000, "\n") && seen.exit["exitCode"] == 5, "{}", seen.exit);

    // The new server accounts for what it found running, and can stop it.
    let mut events = server.events(None).await;
    eventually("it counts as running", async || runner.view().await.expect(200)["runningExecutions"] == 1).await;
    server.delete(&format!("/runners/{}/executions/{}", runner.id, ticket.execution_id)).await.expect(204);
    let end = events.find("its end", |event| event["executionId"] == ticket.execution_id).await.data;
    assert_eq!((&end["stoppedBy"], &end["owner"]), (&json!("request"), &json!("admin")));
    until_ended(&runner, "sleep 911").await;
}

#[tokio::test]
async fn what_nobody_resumes_is_killed_unless_it_is_detached() {
    let (mut server, runner) = leased(patient_server().env("TIDEPOOL_LIMITS_RESTART_TIME", "1s")).await;
    let mut forgotten = runner.terminal(json!({"command": "echo up; sleep 912"})).await;
    let mut detached = runner.terminal(json!({"command": "echo up; sleep 913", "detach": true})).await;
    forgotten.until("up").await;
    detached.until("up").await;
    server.restart().await;

    until_ended(&runner, "sleep 912").await;
    assert!(is_running(&runner, "sleep 913").await);
    let refused = Terminal::try_open(&resume_url(&server, &forgotten)).await.err().expect("it is over");
    assert!(refused.to_string().contains("404"), "{refused}");
}
