//! Network access on the local backend. Needs root, slirp4netns and iproute2: `cargo test --test network`.

#[path = "../images/fixtures.rs"]
mod fixtures;
#[path = "../sandbox/probe.rs"]
mod probe;
mod setup;
#[path = "../support/mod.rs"]
mod support;
mod world;

use std::net::SocketAddr;

use serde_json::{Value, json};
use support::{Options, Runner, Server, eventually, merged};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use world::{CAMPUS, HOST, INTERNET, PORT, PRIVATE, world};

async fn start(options: Options, changes: Value) -> Server {
    world();
    let server = options.start().await;
    server.put_environment(1, merged(json!({"networkAccess": true}), changes)).await;
    server
}

fn at(address: &str) -> SocketAddr {
    SocketAddr::new(address.parse().unwrap(), PORT)
}

async fn reaches(runner: &Runner, addresses: &[&str]) {
    for address in addresses.iter().copied().map(at) {
        let command = probe::command(&format!("tcp {address}; udp {address}"));
        // The IPv6 address arrives a moment after the start.
        eventually(&format!("{address} answers"), async || runner.sh(&command).await == "hello\nhello\n").await;
    }
}

/// Tries as root, also with the socket tied to the interface, which gets around a missing route.
async fn is_kept_from(runner: &Runner, addresses: &[&str]) {
    for address in addresses.iter().copied().map(at) {
        let said =
            runner.sudo(&probe::command(&format!("tcp {address}; tcp {address} through eth0; udp {address}"))).await;
        assert_eq!(said.matches("error").count(), 3, "{address}: {said}");
        assert!(said.ends_with(&probe::error(libc::EPERM)), "{address} was not stopped by the filter: {said}");
    }
}

async fn echoes(address: String) -> bool {
    let talk = async {
        let mut stream = TcpStream::connect(address).await?;
        stream.write_all(b"ping").await?;
        stream.read_u32().await
    };
    talk.await.is_ok_and(|word| word.to_be_bytes() == *b"ping")
}

/// A lease whose program listens on port 80, and the address under which that is exposed.
async fn serving(server: &Server) -> (Runner, String, support::Socket) {
    let lease = server.post("/runners", json!({"executionEnvironmentId": 1})).await.expect(200);
    assert_eq!(lease["mappedPorts"][0]["exposedPort"], 80);
    let runner = server.runner(lease["runnerId"].as_str().unwrap());
    let mut socket = runner.open(json!({"command": probe::command("serve 80")})).await;
    socket.until("serving").await;
    (runner, lease["mappedPorts"][0]["hostAddress"].as_str().unwrap().into(), socket)
}

#[tokio::test]
async fn a_runner_reaches_the_internet_but_not_the_host_or_private_ranges() {
    let server = start(probe::server(), json!({})).await;
    let runner = server.claim(1).await;
    reaches(&runner, &[INTERNET, CAMPUS].concat()).await;
    assert_eq!(runner.sh(&probe::command("resolve example.test")).await.trim(), INTERNET[0]);
    for address in HOST.iter().chain(&PRIVATE) {
        TcpStream::connect(at(address)).await.expect("the host itself reaches it");
    }
    is_kept_from(&runner, &[&HOST[..], &PRIVATE].concat()).await;
    // The helper's names for the host, and IPv4 in the dress of IPv6.
    is_kept_from(&runner, &["10.0.2.2", "10.0.2.3", "fd00::2", "::ffff:192.168.7.7"]).await;
}

#[tokio::test]
async fn without_network_access_a_runner_reaches_nothing() {
    let server = start(probe::server(), json!({"networkAccess": false})).await;
    let command = probe::command(&format!("tcp {}", at(INTERNET[0])));
    assert_eq!(server.claim(1).await.sudo(&command).await, probe::error(libc::ENETUNREACH));
}

#[tokio::test]
async fn the_operator_can_allow_and_deny_further_ranges() {
    let options = probe::server()
        .env("TIDEPOOL_LOCAL_ALLOW_RANGES", "192.168.0.0/16, fd77::/64")
        .env("TIDEPOOL_LOCAL_DENY_RANGES", "198.51.100.0/24, 2001:db8:7::/48");
    let server = start(options, json!({})).await;
    let runner = server.claim(1).await;
    reaches(&runner, &[&INTERNET, &PRIVATE[..2]].concat()).await;
    is_kept_from(&runner, &[&CAMPUS, &PRIVATE[2..]].concat()).await;
}

#[tokio::test]
async fn a_privileged_execution_cannot_change_the_network() {
    let server = start(probe::server(), json!({})).await;
    let runner = server.claim(1).await;
    for change in ["ip link set eth0 down", "ip address add 10.0.2.9/24 dev eth0", "ip route delete default"] {
        let outcome = runner.run_with(json!({"command": change, "privilegedExecution": true})).await;
        assert!(outcome.stderr.contains("not permitted"), "{outcome:?}");
    }
    reaches(&runner, &INTERNET).await;
}

#[tokio::test]
async fn an_exposed_port_answers_clients_but_not_other_runners() {
    let options = probe::server().env("TIDEPOOL_LOCAL_EXPOSE_ADDRESS", "0.0.0.0");
    let server = start(options, json!({"exposedPorts": [80]})).await;
    let (_runner, address, _socket) = serving(&server).await;
    assert!(address.starts_with(HOST[0]), "{address}");
    assert!(echoes(address.clone()).await);
    let from_a_private_client = world().spawn({
        let address = address.parse().unwrap();
        async move {
            let socket = tokio::net::TcpSocket::new_v4()?;
            socket.bind(SocketAddr::new(PRIVATE[0].parse().unwrap(), 0))?;
            let mut stream = socket.connect(address).await?;
            stream.write_u32(7).await?;
            stream.read_u32().await
        }
    });
    assert_eq!(support::in_time("the answer", from_a_private_client).await.unwrap().unwrap(), 7);

    // Nor does the exposed port's number open a way out.
    let attempts = probe::command(&format!("tcp {address}; tcp {} from 0.0.0.0:80", at(PRIVATE[0])));
    assert_eq!(server.claim(1).await.sh(&attempts).await, probe::error(libc::EHOSTUNREACH).repeat(2));
}

#[tokio::test]
async fn the_network_outlives_the_server_and_ends_with_the_runner() {
    let mut server = start(probe::server(), json!({"exposedPorts": [80]})).await;
    let (runner, address, _socket) = serving(&server).await;
    assert!(address.starts_with("127.0.0.1:"), "{address}");
    server.restart().await;
    reaches(&runner, &INTERNET).await;
    let mut socket = runner.open(json!({"command": probe::command("serve 80")})).await;
    socket.until("serving").await;
    assert!(echoes(address.clone()).await);

    // With no server to clean up, the helper must notice by itself.
    let init = runner.view().await.expect(200)["attributes"]["pid"].as_str().unwrap().parse().unwrap();
    server.kill();
    rustix::process::kill_process(rustix::process::Pid::from_raw(init).unwrap(), rustix::process::Signal::KILL)
        .unwrap();
    eventually("the helper is ending", async || server.sandboxes().is_empty()).await;
    eventually("its port is closed", async || TcpStream::connect(&address).await.is_err()).await;
}

#[tokio::test]
async fn idle_runners_are_replaced_when_the_host_gains_an_address() {
    let options = probe::server().env("TIDEPOOL_POOL_RELIST_INTERVAL", "1s");
    let server = start(options, json!({"prewarmingPoolSize": 1})).await;
    server.settled(1, 1).await;
    let old = server.runners_in(1, "idle").await.remove(0).id;
    world::sh("ip address add 203.0.113.9/24 dev near");
    eventually("it is replaced", async || !server.sandboxes().contains(&old)).await;
    is_kept_from(&server.claim(1).await, &["203.0.113.9"]).await;
}
