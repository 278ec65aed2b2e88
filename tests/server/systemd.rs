//! The server as systemd starts it. These tests play systemd's part of each protocol.

use std::{
    fs,
    net::TcpListener,
    os::fd::{AsRawFd, OwnedFd},
    process::Stdio,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::{Pid, Signal, kill_process},
};
use serde_json::json;
use tokio::{
    io::AsyncReadExt,
    net::UnixDatagram,
    process::{Child, Command},
};

use crate::{
    fixtures::Raw,
    support::{Api, Server, Socket, binary, eventually, in_time},
};

async fn hear(manager: &UnixDatagram, wanted: &str) {
    let mut message = [0; 256];
    loop {
        let size = in_time(wanted, manager.recv(&mut message)).await.unwrap();
        if message[..size].trim_ascii() == wanted.as_bytes() {
            return;
        }
    }
}

#[tokio::test]
async fn it_takes_its_sockets_raises_its_file_limit_tells_its_state_and_feeds_the_watchdog() {
    let site = Server::with().prepare();
    let manager = UnixDatagram::bind(site.directory().join("notify")).unwrap();
    let [api, sockets] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [inside, outside] = [&api, &sockets]
        .map(|listener| Api::new(&format!("http://{}", listener.local_addr().unwrap()), Some("secret")));
    let start =
        r#"ulimit -Sn 200; LISTEN_PID=$$ LISTEN_FDS=2 WATCHDOG_PID=$$ exec "$0" serve 3<&0 4>&1 </dev/null >&2"#;
    let mut server = Command::new("bash")
        .args(["-c", start])
        .arg(binary())
        .current_dir(site.directory())
        .env("TIDEPOOL_DATA_DIR", site.data_dir())
        .env("NOTIFY_SOCKET", site.directory().join("notify"))
        .envs([("TIDEPOOL_SOCKET_ACTIVATION", "true"), ("TIDEPOOL_TOKEN", "secret"), ("WATCHDOG_USEC", "300000")])
        .stdin(OwnedFd::from(api))
        .stdout(OwnedFd::from(sockets))
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let pid = server.id().unwrap();

    // A request that comes before the server is up waits in the socket.
    let (early, ()) = tokio::join!(inside.get("/whoami"), hear(&manager, "READY=1"));
    early.expect(200);
    outside.get("/whoami").await.expect_error(404, "only sockets");
    for _ in 0..3 {
        hear(&manager, "WATCHDOG=1").await;
    }
    let limits = fs::read_to_string(format!("/proc/{pid}/limits")).unwrap();
    let mut files = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap().split_whitespace();
    assert_eq!(files.next(), files.next());

    terminate(&server);
    hear(&manager, "STOPPING=1").await;
    drop(manager);
    assert!(in_time("the exit", server.wait()).await.unwrap().success());
}

/// Starts a server on a copy of `listener`. The caller keeps the socket open, as systemd does.
fn activate(site: &Server, listener: &TcpListener) -> Child {
    Command::new("bash")
        .args(["-c", r#"LISTEN_PID=$$ LISTEN_FDS=1 exec "$0" serve 3<&0 </dev/null"#])
        .arg(binary())
        .current_dir(site.directory())
        .env("TIDEPOOL_DATA_DIR", site.data_dir())
        .envs([("TIDEPOOL_SOCKET_ACTIVATION", "true"), ("TIDEPOOL_TOKEN", "secret"), ("TIDEPOOL_SHUTDOWN_GRACE", "1h")])
        .stdin(OwnedFd::from(listener.try_clone().unwrap()))
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap()
}

fn terminate(server: &Child) {
    kill_process(Pid::from_raw(server.id().unwrap() as i32).unwrap(), Signal::TERM).unwrap();
}

/// Whether `server` has a descriptor of `listener`.
fn holds(server: &Child, listener: &TcpListener) -> bool {
    let socket = fs::read_link(format!("/proc/self/fd/{}", listener.as_raw_fd())).unwrap();
    let descriptors = fs::read_dir(format!("/proc/{}/fd", server.id().unwrap())).unwrap();
    descriptors.flatten().any(|descriptor| fs::read_link(descriptor.path()).is_ok_and(|target| target == socket))
}

/// Whether a connection waits in the kernel to be accepted.
fn has_waiting_connection(listener: &TcpListener) -> bool {
    poll(&mut [PollFd::new(listener, PollFlags::IN)], Some(&Timespec::default())).unwrap() == 1
}

#[tokio::test]
async fn with_socket_activation_new_connections_wait_for_the_next_server_while_executions_finish() {
    let site = Server::with().prepare();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let api = Api::new(&format!("http://{}", listener.local_addr().unwrap()), Some("secret"));
    let mut old = activate(&site, &listener);
    api.put_environment(0, json!({})).await;
    let runner = api.claim(0).await;
    let mut waiting = runner.open(json!({"command": "echo up; read word; echo $word >kept"})).await;
    waiting.until("up").await;
    let mut kept_alive = Raw::begin(&api, "GET", "/health", "Connection: keep-alive").await;
    kept_alive.until("\r\n\r\n").await;

    // Only this server knows the ticket, so it accepts the socket that follows the signal.
    let ticket = runner.execute(json!({"command": "echo just in time"})).await;
    terminate(&old);
    assert_eq!(Socket::open(&ticket.url).await.finish().await.success("echo"), "just in time\n");

    // An idle connection is closed, or its next request would reach the old server.
    assert_eq!(in_time("the idle connection's end", kept_alive.0.read(&mut [0])).await.unwrap(), 0);
    eventually("the old server has closed its listener", async || !holds(&old, &listener)).await;
    let other_learner = api.fresh().runner(&runner.id);
    let click = tokio::spawn(async move { other_learner.sh("cat kept").await });
    eventually("the connection waits", async || has_waiting_connection(&listener)).await;

    waiting.send("finished\n").await;
    waiting.finish().await.success("the execution that waited");
    assert!(in_time("the exit", old.wait()).await.unwrap().success());
    assert!(!click.is_finished());
    let mut new = activate(&site, &listener);
    assert_eq!(click.await.unwrap(), "finished\n");
    terminate(&new);
    assert!(in_time("the exit", new.wait()).await.unwrap().success());
}

#[tokio::test]
async fn socket_activation_without_a_socket_stops_the_start() {
    let log = Server::with().env("TIDEPOOL_SOCKET_ACTIVATION", "true").refused().await;
    assert!(log.contains("TIDEPOOL_SOCKET_ACTIVATION") && log.contains("tidepool.socket"), "{log}");
}
