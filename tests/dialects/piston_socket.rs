//! Piston's WebSocket.

use futures_util::SinkExt;
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::Message;

use crate::{
    client::{assert_has, piston, piston_job, printed},
    fixtures::{admin, token, user, version_of},
    support::{eventually, merged, refusal},
};

fn closed(code: u16, reason: &str) -> Value {
    json!({"type": "close", "code": code, "reason": reason})
}

fn exit(stage: &str, code: Option<u8>, signal: Option<&str>) -> Value {
    json!({"type": "exit", "stage": stage, "code": code, "signal": signal})
}

#[tokio::test]
async fn the_stages_come_in_order_and_early_input_waits_for_the_run_stage() {
    let owner = user().await;
    let source = "#include <stdio.h>\nint main() { int n; scanf(\"%d\", &n); return n; }";
    let mut socket = piston(&owner).init("gcc", source).await;
    socket.send(json!({"type": "unknown"})).await;
    socket.type_in("7\n").await;
    let expected = [
        json!({"type": "runtime", "language": "c", "version": version_of(&owner, "c").await}),
        json!({"type": "stage", "stage": "compile"}),
        exit("compile", Some(0), None),
        json!({"type": "stage", "stage": "run"}),
        exit("run", Some(7), None),
        closed(4999, "Job Completed"),
    ];
    assert_eq!(socket.until("close").await, expected);

    let messages = piston(&owner).init("c", "int main( {").await.until("close").await;
    assert!(printed(&messages, "stderr").contains("error"));
    assert_eq!(messages[messages.len() - 2..], [exit("compile", Some(1), None), closed(4999, "Job Completed")]);
}

#[tokio::test]
async fn much_input_and_output_pass_whole_with_no_character_split() {
    let text = "€".repeat(2_000_000);
    let mut socket = piston(&user().await).init("bash", "head -c 600000 >f; for _ in {1..10}; do cat f; done").await;
    socket.type_in(&text[..600_000]).await;
    assert!(printed(&socket.until("close").await, "stdout") == text);
}

#[tokio::test]
async fn signals_and_time_limits_end_the_stage() {
    let api = piston(&user().await);
    let mut socket = api.init("bash", "echo ready; exec sleep 100").await;
    socket.until("data").await;
    socket.send(json!({"type": "signal", "signal": "SIGTERM"})).await;
    assert_eq!(socket.next().await, exit("run", None, Some("SIGTERM")));

    let mut socket = api.connect().await;
    socket.send(merged(piston_job("bash", "read"), json!({"type": "init", "run_timeout": 200}))).await;
    assert_eq!(socket.until("exit").await.pop().unwrap(), exit("run", None, Some("SIGKILL")));
}

#[tokio::test]
async fn each_mistake_has_its_close_code_and_no_lease_outlives_its_socket() {
    let api = piston(&token(&admin(), "socket-mistakes", json!({})).await);
    assert_eq!(refusal(&(api.url().replacen("http", "ws", 1) + "/api/v2/connect")).await, 401);
    assert_eq!(api.connect().await.next().await, closed(4001, "Initialization Timeout"));
    let mut socket = api.connect().await;
    socket.type_in("early").await;
    assert_eq!(socket.next().await, closed(4003, "Not yet initialized"));
    let mut socket = api.connect().await;
    socket.0.send(Message::text("{")).await.unwrap();
    assert_has(&socket.next().await, json!({"type": "error"}));
    let unknown = api.init("cobol", "").await.until("close").await;
    assert_eq!(
        unknown,
        [json!({"type": "error", "message": "cobol-* runtime is unknown"}), closed(4002, "Notified Error")]
    );

    for (message, expected) in [
        (json!({"type": "init"}), closed(4000, "Already Initialized")),
        (json!({"type": "data", "stream": "stdout", "data": ""}), closed(4004, "Can only write to stdin")),
        (json!({"type": "signal", "signal": "SIGNOTHING"}), closed(4005, "Invalid signal")),
    ] {
        let mut socket = api.init("bash", "read").await;
        socket.send(message).await;
        assert_eq!(socket.until("close").await.pop().unwrap(), expected);
    }

    let admin = admin();
    let is_leased = async || admin.get("/runners").await.text().contains("socket-mistakes");
    eventually("the earlier leases have ended", async || !is_leased().await).await;
    let mut socket = api.init("bash", "read").await;
    socket.until("stage").await;
    assert!(is_leased().await);
    drop(socket);
    eventually("the lease has ended", async || !is_leased().await).await;
}
