//! Input that programs do not read: the server's budget for it, and the back-pressure past that.

use std::{fs, os::unix::fs::MetadataExt};

use futures_util::{SinkExt, StreamExt, future::join_all};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::{
    Message,
    protocol::frame::{
        Frame,
        coding::{Data, OpCode},
    },
};

use crate::{
    fixtures::{closing, leased},
    support::{Runner, Server, Terminal, WebSocket, connect, eventually, in_time},
};

const MESSAGE_SIZE: usize = 4 << 20;
/// Reads nothing until SIGUSR1, and then copies its input to a file.
const LATE_READER: &str = "trap 'cat >input; exit' USR1; echo up; while :; do sleep 0.1; done 2>/dev/null";

/// Sends the largest messages until the server stops reading, which it shows by pinging every second.
async fn flood(socket: WebSocket) -> WebSocket {
    let (mut sink, mut stream) = socket.split();
    let message = Message::binary(vec![0; MESSAGE_SIZE]);
    let send = async { while sink.send(message.clone()).await.is_ok() {} };
    let pings = async {
        let mut count = 0;
        while count < 2 {
            count += usize::from(stream.next().await.unwrap().unwrap().is_ping());
        }
    };
    tokio::select! {
        () = send => panic!("the connection ended"),
        () = pings => sink.reunite(stream).unwrap(),
    }
}

/// The disk space of the nameless files that the server has open in its data directory.
fn spooled_bytes(server: &Server) -> u64 {
    let data = server.data_dir().canonicalize().unwrap();
    let descriptors = fs::read_dir(format!("/proc/{}/fd", server.pid())).unwrap().flatten().map(|entry| entry.path());
    let files = descriptors.filter(|path| fs::read_link(path).is_ok_and(|target| target.starts_with(&data)));
    files.flat_map(fs::metadata).filter(|file| file.nlink() == 0).map(|file| file.blocks() * 512).sum()
}

async fn late_reader(runner: &Runner, query: &str) -> Terminal {
    let url = runner.execute(json!({"command": LATE_READER, "tty": false})).await.url;
    let mut terminal = Terminal::open(&format!("{url}{query}")).await;
    terminal.until("up").await;
    terminal
}

/// Skips to the exit message.
async fn exit(stream: &mut (impl StreamExt<Item = tokio_tungstenite::tungstenite::Result<Message>> + Unpin)) -> Value {
    loop {
        if let Message::Text(text) = in_time("the exit", stream.next()).await.unwrap().unwrap() {
            let message: Value = serde_json::from_str(&text).unwrap();
            if message["type"] == "exit" {
                return message;
            }
        }
    }
}

fn random_bytes(count: usize) -> Vec<u8> {
    let mut bytes = vec![0; count];
    fastrand::Rng::with_seed(count as u64).fill(&mut bytes);
    bytes
}

#[tokio::test]
async fn input_that_128_programs_do_not_read_keeps_the_server_under_300_mb() {
    let (server, first) = leased(Server::with().env("TIDEPOOL_SOCKETS_PING_INTERVAL", "1h")).await;
    let mut sockets = Vec::new();
    for runner in [first, server.claim(0).await, server.claim(0).await, server.claim(0).await] {
        for index in 0..32 {
            let url = runner.execute(json!({"command": "exec sleep 999", "tty": false})).await.url;
            let socket = match index % 4 {
                0 => connect(&format!("{url}&stdinAcks=true"), Some("tidepool.v1")).await,
                1 => connect(&url, Some("tidepool.v1")).await,
                _ => connect(&url, None).await,
            };
            sockets.push(socket.unwrap());
        }
    }
    let sockets = join_all(sockets.into_iter().map(flood)).await;

    let status = fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let peak_kb: u64 = peak.trim().trim_end_matches(" kB").parse().unwrap();
    println!("peak {peak_kb} kB, heap {} kB, on disk {} kB", server.heap_kb(), spooled_bytes(&server) / 1000);
    assert!(peak_kb * 1024 < 300_000_000);

    let mut neighbour = server.claim(0).await.terminal(json!({"command": "wc -c", "tty": false})).await;
    neighbour.input(vec![b'x'; 1 << 20]).await;
    neighbour.control(json!({"type": "eof"})).await;
    assert_eq!(neighbour.finish().await.text(), "1048576\n");

    assert!(spooled_bytes(&server) > 0);
    drop(sockets);
    eventually("the disk space is free again", async || spooled_bytes(&server) == 0).await;
}

#[tokio::test]
async fn a_client_with_stdin_acks_keeps_its_window_on_disk_when_memory_is_used_up() {
    let (server, runner) = leased(Server::with().env("TIDEPOOL_LIMITS_INPUT_MEMORY", "256KiB")).await;
    let input = random_bytes(MESSAGE_SIZE - 1);
    let mut terminal = late_reader(&runner, "&stdinAcks=true").await;
    in_time("the input is sent", terminal.input(&input)).await;
    terminal.control(json!({"type": "eof"})).await;
    eventually("the input is on disk", async || spooled_bytes(&server) > 3 << 20).await;

    // The signal arrives only if the server has read all of the input before it.
    terminal.control(json!({"type": "signal", "signal": "SIGUSR1"})).await;
    assert_eq!(exit(&mut terminal.stream).await["exitCode"], 0);
    assert!(runner.download("input").await.body == input);
    eventually("the disk space is free again", async || spooled_bytes(&server) == 0).await;
}

#[tokio::test]
async fn a_client_waits_and_loses_nothing_when_the_budget_is_used_up_or_the_disk_fails() {
    for (query, disk, has_directory) in
        [("", "4GiB", true), ("&stdinAcks=true", "128KiB", true), ("&stdinAcks=true", "4GiB", false)]
    {
        let options = Server::with()
            .env("TIDEPOOL_LIMITS_INPUT_MEMORY", "128KiB")
            .env("TIDEPOOL_LIMITS_INPUT_DISK", disk)
            .env("TIDEPOOL_SOCKETS_PING_INTERVAL", "1h");
        let (server, runner) = leased(options).await;
        let input = random_bytes(3 << 20);
        let url = runner
            .execute(json!({"command": "until [ -e go ]; do sleep 0.1; done; cat >input", "tty": false}))
            .await
            .url;
        let (mut sink, mut stream) = Terminal::open(&format!("{url}{query}")).await.stream.split();
        let moved = server.directory().join("moved");
        if !has_directory {
            fs::rename(server.data_dir(), &moved).unwrap();
        }
        let send = async {
            sink.send(Message::binary([&[0], &input[..]].concat())).await.unwrap();
            sink.send(Message::text(r#"{"type":"eof"}"#)).await.unwrap();
        };
        let receive = async {
            while !in_time("a ping", stream.next()).await.unwrap().unwrap().is_ping() {}
            if !has_directory {
                fs::rename(&moved, server.data_dir()).unwrap();
                server.logged(&["cannot write an execution's input to disk"]).await;
            }
            assert!(spooled_bytes(&server) <= if query.is_empty() { 0 } else { 128 << 10 });
            runner.upload("go", "").await;
            exit(&mut stream).await
        };
        assert_eq!(tokio::join!(send, receive).1["exitCode"], 0);
        assert!(runner.download("input").await.body == input);
    }
}

#[tokio::test]
async fn a_message_that_a_lost_connection_cut_off_is_sent_again_and_arrives_once() {
    let (_server, runner) = leased(Server::with()).await;
    let input = random_bytes(200_000);
    let mut terminal = runner.terminal(json!({"command": "cat", "tty": false})).await;
    terminal.input(&input[..10]).await;
    let start = Frame::message([&[0], &input[10..100_000]].concat(), OpCode::Data(Data::Binary), false);
    terminal.stream.send(Message::Frame(start)).await.unwrap();
    while terminal.seen.offset() < 100_000 {
        assert!(terminal.advance().await);
    }

    let mut terminal = terminal.resume().await;
    assert_eq!(terminal.start["stdinOffset"], 10);
    terminal.input(&input[10..50]).await;
    terminal.input(&input[50..]).await;
    terminal.control(json!({"type": "eof"})).await;
    assert!(terminal.finish().await.stdout == input);
}

#[tokio::test]
async fn large_text_is_input_only_if_it_is_utf8() {
    let (_server, runner) = leased(Server::with()).await;
    let text = "€".repeat(50_000);
    let mut socket = runner.open(json!({"command": "head -c 150000", "tty": false})).await;
    socket.send(&text).await;
    assert!(socket.finish().await.success("head") == text);

    for broken in [&text.as_bytes()[..100_000], &[text.as_bytes(), b"\xff."].concat()] {
        let mut socket = runner.open(json!({"command": "cat >/dev/null", "tty": false})).await;
        let frame = Frame::message(broken.to_vec(), OpCode::Data(Data::Text), true);
        socket.stream.send(Message::Frame(frame)).await.unwrap();
        assert_eq!(closing(&mut socket.stream).await.0, 1002);
    }
}
