//! How soon a slow client hears that its program has ended.

use std::time::Duration;

use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    task::JoinHandle,
};

use crate::{
    fixtures::leased,
    support::{Api, End, Runner, Server, Socket, Terminal},
};

const BYTES_PER_SECOND: usize = 200_000;
const TIME_LIMIT: usize = 1;
/// What the client takes until 3 s after the time limit. Counting bytes makes the test independent of
/// the machine's load.
const MAX_BYTES: usize = (TIME_LIMIT + 3) * BYTES_PER_SECOND;

/// Relays one connection to the server, and takes its bytes slowly. Returns the relay's form of `url`, and
/// a task that counts those bytes.
async fn slow_path(server: &Api, url: &str) -> (String, JoinHandle<usize>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = server.address();
    let url = url.replace(&address, &listener.local_addr().unwrap().to_string());
    let relay = tokio::spawn(async move {
        let (mut from_client, mut to_client) = listener.accept().await.unwrap().0.into_split();
        let (mut from_server, mut to_server) = TcpStream::connect(address).await.unwrap().into_split();
        tokio::spawn(async move { tokio::io::copy(&mut from_client, &mut to_server).await });
        let mut pace = tokio::time::interval(Duration::from_millis(20));
        let mut buffer = [0; BYTES_PER_SECOND / 50];
        let mut total = 0;
        loop {
            pace.tick().await;
            let count = from_server.read(&mut buffer).await.unwrap_or(0);
            total += count;
            if count == 0 || to_client.write_all(&buffer[..count]).await.is_err() {
                return total;
            }
        }
    });
    (url, relay)
}

/// Checks that the client received every byte that the program had written. `tee` writes each piece to its
/// output first, so the file `copy` lacks at most the piece that it was killed in.
async fn assert_nothing_lost(runner: &Runner, received: &str) {
    let copied: usize = runner.sh("wc -c <copy").await.trim().parse().unwrap();
    assert!(copied > 0 && received.len() >= copied, "{} of {copied} bytes", received.len());
    assert!("y\n".repeat(received.len()).starts_with(received.trim_end_matches('\r')));
}

#[tokio::test]
async fn a_slow_client_hears_of_the_timeout_within_three_seconds_and_loses_no_byte() {
    let (server, runner) = leased(Server::with()).await;
    for tty in [true, false] {
        let flood = json!({"command": "yes | tee copy", "timeLimit": TIME_LIMIT, "tty": tty});

        let (url, relay) = slow_path(&server, &runner.execute(flood.clone()).await.url).await;
        let outcome = Socket::open(&url).await.finish().await;
        assert_eq!((outcome.end, outcome.close_code), (End::Timeout, Some(1000)));
        let bytes = relay.await.unwrap();
        println!("Poseidon's messages, tty {tty}: {bytes} bytes");
        assert!(bytes <= MAX_BYTES);
        assert_nothing_lost(&runner, &outcome.stdout.replace("\r\n", "\n")).await;

        let (url, relay) = slow_path(&server, &runner.execute(flood).await.url).await;
        let transcript = Terminal::open(&url).await.finish().await;
        assert_eq!(transcript.exit["reason"], "time_limit");
        let bytes = relay.await.unwrap();
        println!("tidepool.v1, tty {tty}: {bytes} bytes");
        assert!(bytes <= MAX_BYTES);
        assert_nothing_lost(&runner, &transcript.text()).await;
    }
}
