//! What a lab's lasting parts cost: resuming after a restart, previews and workspaces.

use std::{
    fs::{self, File},
    io::{Read, Write},
    net::{Ipv4Addr, TcpStream},
    os::fd::AsFd,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, future::join_all, stream};
use reqwest::Method;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde_json::json;
use url::Url;

use crate::{
    executions::{echoing, press_a_key},
    measure::{Samples, Scale, in_turns, server_with, timed},
    report::{Figure, Report, Target},
    support::{Reply, Server, Terminal, in_time},
};

/// Resumes a terminal whose server has died, and waits until its program has answered a key.
async fn come_back(terminal: &mut Terminal, offset: usize) {
    let url = format!("{}&offset={offset}", terminal.start["resumeUrl"].as_str().unwrap());
    *terminal = loop {
        match Terminal::try_open(&url).await {
            Ok(resumed) => break resumed,
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    };
    press_a_key(terminal).await;
}

pub async fn resume(scale: Scale, report: &mut Report) {
    let mut server = server_with(json!({})).await;
    let (count, address) = (scale.of(500), server.address());
    let learners = stream::iter(0..count).map(async |_| echoing(&server.claim(0).await).await);
    let mut terminals: Vec<_> = learners.buffer_unordered(4).collect().await;
    server.options = server.options.clone().env("TIDEPOOL_LISTEN", &address);

    let mut samples = Samples::default();
    for keys_pressed in 0..5 {
        server.kill();
        let restart = timed(async {
            server.spawn();
            while tokio::net::TcpStream::connect(&address).await.is_err() {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
            join_all(terminals.iter_mut().map(|terminal| come_back(terminal, "up\n".len() + keys_pressed))).await
        });
        samples.0.push(in_time("all to resume", restart).await.0);
    }
    let what = format!("from a new server's start until {count} programs, each in its runner, have answered a key");
    report.within(Figure::median(what, &samples), 1000.0);
}

/// A way to one web server.
struct Route {
    /// The network namespace to connect from, if not ours.
    network: Option<File>,
    host: String,
    port: u16,
}

impl Route {
    /// The time to connect, ask for a file of `size` bytes and read it.
    fn get(&self, path: &str, size: usize) -> Duration {
        let get = || {
            if let Some(network) = &self.network {
                move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).expect("this needs root");
            }
            let request = format!("GET /{path} HTTP/1.1\r\nHost: {}\r\nConnection: close\r\n\r\n", self.host);
            let (mut buffer, mut received) = (vec![1; 256 << 10], 0);
            let started = Instant::now();
            let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).expect("the port is open");
            stream.write_all(request.as_bytes()).unwrap();
            while let count @ 1.. = stream.read(&mut buffer).unwrap() {
                assert!(
                    received > 0 || buffer[8..].starts_with(b" 200"),
                    "{}",
                    String::from_utf8_lossy(&buffer[..count])
                );
                received += count;
            }
            assert!(received > size, "the answer was cut short");
            started.elapsed()
        };
        thread::scope(|scope| scope.spawn(get).join().unwrap())
    }
}

pub async fn preview(scale: Scale, report: &mut Report) {
    let server = Server::with().env("TIDEPOOL_PREVIEW_LISTEN", "127.0.0.1:0").start().await;
    server.put_environment(0, json!({})).await;
    let runner = server.claim(0).await;
    let megabytes = scale.of(200);
    runner.sh(&format!("head -c 1K /dev/urandom >small; truncate -s {megabytes}M large")).await;
    let command = "exec python3 -u -m http.server --bind 127.0.0.1 8000 2>/dev/null";
    let mut program = runner.terminal(json!({"command": command})).await;
    program.until("Serving").await;

    let answer = Reply::of(runner.request(Method::POST, "/previews").json(&json!({"port": 8000}))).await.expect(200);
    let url: Url = answer["url"].as_str().unwrap().parse().unwrap();
    let preview = Route { network: None, host: url.authority().into(), port: url.port().unwrap() };
    let processes = server.sandbox_processes().into_values().next().expect("one sandbox");
    let is_python =
        |pid: &&u32| fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name.starts_with("python"));
    let network = File::open(format!("/proc/{}/ns/net", processes.iter().find(is_python).unwrap())).unwrap();
    let direct = Route { network: Some(network), host: preview.host.clone(), port: 8000 };
    let both = async |rounds, path, size| {
        in_turns(rounds, async || preview.get(path, size), async || direct.get(path, size)).await
    };

    let (ours, theirs) = both(scale.of(1000), "small", 1 << 10).await;
    let ours = Figure::median("1 KB from `python3 -m http.server` through a preview", &ours);
    report.added(ours, Figure::median("on the runner's own loopback", &theirs), 1.0);

    let (ours, theirs) = both(scale.of(20), "large", megabytes << 20).await;
    let rate = |what: String, samples: Samples| Figure::amount(what, megabytes as f64 / samples.median(), "MB/s");
    let ours = rate(format!("{megabytes} MB from it through a preview"), ours);
    report.ratio(ours, rate("on the runner's own loopback".into(), theirs), Target::AtLeast(0.5));
}

pub async fn workspace(scale: Scale, report: &mut Report) {
    let server = server_with(json!({"prewarmingPoolSize": 2})).await;
    let claim = async || server.claim_with(json!({"executionEnvironmentId": 0, "workspace": "course"})).await;
    let runner = claim().await;
    runner.sh("for week in $(seq 20); do mkdir $week; head -c 500K /dev/urandom | split -b 20K - $week/; done").await;
    runner.delete().await.expect(204);
    let archive = server.directory().join("course.tar");
    fs::write(&archive, server.get("/workspaces/course/archive").await.body).unwrap();

    let ours = async || {
        server.settled(0, 2).await;
        let (took, runner) = timed(claim()).await;
        assert_eq!(runner.sh("find . -type f -size 20k | wc -l").await, "500\n");
        runner.delete().await.expect(204);
        server.settled(0, 2).await;
        took
    };
    let bare = async || {
        let folder = tempfile::tempdir_in(server.directory()).unwrap();
        let started = Instant::now();
        assert!(Command::new("tar").arg("-xf").arg(&archive).arg("-C").arg(folder.path()).status().unwrap().success());
        started.elapsed()
    };
    let (ours, theirs) = in_turns(scale.of(100), ours, bare).await;
    let ours = Figure::median("a warm claim with a workspace of 10 MB in 500 files", &ours);
    report.ratio(ours, Figure::median("`tar -x` of it", &theirs), Target::AtMost(2.0));
}
