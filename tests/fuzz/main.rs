//! Damaged requests and socket frames, sent to the real server as bytes.

#[allow(unused)]
#[path = "../../src/fuzz/mod.rs"]
mod fuzz;
#[path = "../support/mod.rs"]
mod support;

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{Shutdown, TcpStream},
};

use reqwest::Method;
use serde_json::json;
use support::{Reply, Runner, Server, eventually};

const UPGRADE: &str = "Host: localhost\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
                       Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n";

async fn server_with_runner() -> (Server, Runner) {
    let server = Server::start().await;
    server.put_environment(0, json!({})).await;
    let runner = server.claim(0).await;
    (server, runner)
}

/// Sends `GET` and the rest of a head. Gives the status, and the connection after the answer's head.
fn get(address: &str, rest: &[u8]) -> (u16, BufReader<TcpStream>) {
    let mut stream = BufReader::new(TcpStream::connect(address).unwrap());
    stream.get_mut().write_all(&[b"GET ", rest, b"\r\n\r\n"].concat()).unwrap();
    let head: Vec<_> = stream.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    (head[0].split(' ').nth(1).unwrap().parse().unwrap(), stream)
}

/// A client's frame, masked with zeros so that a change to its payload stays readable.
fn frame(first: u8, payload: &[u8]) -> Vec<u8> {
    [&[first, 0x80 | payload.len() as u8, 0, 0, 0, 0], payload].concat()
}

#[tokio::test(flavor = "multi_thread")]
async fn fuzzed_paths_queries_and_headers_cause_no_server_error() {
    let (server, runner) = server_with_runner().await;
    runner.upload("a/b.txt", "kept").await;
    let (address, id, token) = (server.address(), &runner.id, server.token().unwrap());
    let samples = [
        (format!("runners/{id}/files?path=./a&recursive=T&inspect=1"), "Forwarded: proto=https;host=a.example"),
        (format!("runners/{id}/files/raw?path=a%2Fb.txt&privilegedExecution=true"), "Range: bytes=1-2"),
        (
            "execution-environments/0?fetch=f".into(),
            "traceparent: 00-0123456789abcdef0123456789abcdef-0123456789abcdef-01",
        ),
        ("runs?status=queued&limit=5&key=a".into(), "Origin: http://localhost"),
        ("events".into(), "Last-Event-ID: 7"),
    ];
    let samples = samples.map(|(target, header)| format!("/api/v1/{target} HTTP/1.1\r\nHost: localhost\r\n{header}"));
    let authorization = format!("\r\nAuthorization: Bearer {token}");
    fuzz::bytes(1000, &samples, move |head| {
        let (status, _) = get(&address, &[head, authorization.as_bytes()].concat());
        assert!(status < 500, "the status is {status}");
        status == 200
    })
    .test();
    assert_eq!(runner.sh("cat a/b.txt").await, "kept");
}

#[tokio::test(flavor = "multi_thread")]
async fn fuzzed_frames_of_both_protocols_end_their_execution_alone() {
    let (server, runner) = server_with_runner().await;
    let (text, binary, last) = (0x01, 0x02, 0x80);
    let sample = [
        frame(last | binary, b"\0typed\n"),
        frame(text, br#"{"type":"resize","#),
        frame(last | 0x09, b"ping"),
        frame(last, br#""cols":1,"rows":65535}"#),
        frame(last | text, br#"{"type":"ack","offset":0}"#),
        frame(last | text, br#"{"type":"signal","signal":"WINCH"}"#),
        frame(last | text, br#"{"type":"eof"}"#),
        frame(last | 0x08, b"\x03\xe8bye"),
    ];
    for protocol in ["X-Protocol: Poseidon's", "Sec-WebSocket-Protocol: tidepool.v1"] {
        let (address, runner, runtime) = (server.address(), runner.clone(), tokio::runtime::Handle::current());
        fuzz::bytes(100, &[sample.concat()], move |frames| {
            let call = async |method, path: &str, body| Reply::of(runner.request(method, path).json(&body)).await;
            // On a busy machine, executions can be stopped faster than they die.
            let admitted = eventually("the runner has room", async || {
                Some(call(Method::POST, "/execute", json!({"command": "cat"})).await)
                    .filter(|reply| reply.status != 429)
            });
            let ticket = runtime.block_on(admitted).expect(200);
            let target = ticket["websocketUrl"].as_str().unwrap().split_once(&address).unwrap().1;
            let (status, mut socket) = get(&address, format!("{target} HTTP/1.1\r\n{UPGRADE}{protocol}").as_bytes());
            assert_eq!(status, 101);
            // The server may hang up at any byte, and must once the client has.
            _ = socket.get_mut().write_all(frames).and_then(|()| socket.get_ref().shutdown(Shutdown::Write));
            let closed_in_order = socket.read_to_end(&mut Vec::new()).is_ok();
            // One that waits to be resumed would count against the runner's limit.
            let execution = format!("/executions/{}", ticket["executionId"].as_str().unwrap());
            assert!([204, 404].contains(&runtime.block_on(call(Method::DELETE, &execution, json!({}))).status));
            closed_in_order
        })
        .test();
    }
    assert_eq!(runner.sh("echo alive").await, "alive\n");
}
