//! `env apply`: what it says before it changes anything, and when it asks.

use std::{fs, process::Stdio};

use rustix::pty::{self, OpenptFlags};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{
    support::{Server, in_time},
    tidepool,
};

const APPLY: [&str; 3] = ["env", "apply", "e.yaml"];

fn write(server: &Server, text: &str) {
    fs::write(server.directory().join("e.yaml"), text).unwrap();
}

async fn memory_limit(server: &Server) -> u64 {
    server.get("/execution-environments/1").await.expect(200)["memoryLimit"].as_u64().unwrap()
}

/// Runs `env apply` on a terminal. If it asks, runs `meanwhile` and types `answer`. Returns its exit code and the screen.
async fn on_terminal(server: &Server, flags: &[&str], meanwhile: impl AsyncFnOnce(), answer: &str) -> (i32, String) {
    let open = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = pty::openpt(open).unwrap();
    pty::unlockpt(&master).unwrap();
    let terminal = pty::ioctl_tiocgptpeer(&master, open).unwrap();
    let side = || Stdio::from(terminal.try_clone().unwrap());
    let mut child = server.cli().args(APPLY).args(flags).stdin(side()).stdout(side()).stderr(side()).spawn().unwrap();
    drop(terminal);
    let mut keyboard = tokio::fs::File::from(fs::File::from(master.try_clone().unwrap()));
    let mut display = tokio::fs::File::from(fs::File::from(master));
    let (mut screen, mut meanwhile) = (Vec::new(), Some(meanwhile));
    // A terminal's end reads as an error.
    while let Ok(1..) = in_time("the command's output", display.read_buf(&mut screen)).await {
        if let Some(meanwhile) = meanwhile.take_if(|_| screen.ends_with(b"[y/N] ")) {
            meanwhile().await;
            keyboard.write_all(answer.as_bytes()).await.unwrap();
            keyboard.flush().await.unwrap();
        }
    }
    (child.wait().await.unwrap().code().unwrap(), String::from_utf8_lossy(&screen).into_owned())
}

#[tokio::test]
async fn apply_prints_the_dry_runs_warnings_and_the_leases_that_it_ends() {
    let server = Server::start().await;
    server.put_environment(1, json!({})).await;
    let lease = server.claim(1).await;
    write(&server, "id: 1\nmemoryLimit: 100\ndiskLimit: 80\n");
    let shown = tidepool(&server, &[&APPLY[..], &["--dry-run"]].concat()).await.ok();
    let expected = "environment 1: update\n  diskLimit: 80\n  memoryLimit: 256 -> 100\n  warning: diskLimit: a runner can \
        write only 50 of 80 MB, since its files count toward its memoryLimit of 100 MB\n  ends 1 lease\n";
    assert_eq!(shown, expected);
    let plans = tidepool(&server, &[&APPLY[..], &["--dry-run", "--keep-leases", "--json"]].concat()).await.json();
    assert_eq!((&plans[0]["endsLeases"], plans[0]["warnings"].as_array().unwrap().len()), (&json!(0), 1));
    assert!(!lease.is_gone().await);

    assert_eq!(tidepool(&server, &APPLY).await.ok(), expected, "without a terminal it does not ask");
    assert!(lease.is_gone().await);
}

#[tokio::test]
async fn on_a_terminal_apply_asks_before_it_ends_a_lease() {
    let server = Server::start().await;
    server.put_environment(1, json!({})).await;
    write(&server, "id: 1\nmemoryLimit: 200\n");
    let (code, screen) = on_terminal(&server, &[], async || (), "n\n").await;
    assert!(code == 0 && !screen.contains("[y/N]"), "{screen}");

    let lease = server.claim(1).await;
    write(&server, "id: 1\nmemoryLimit: 300\n");
    let (code, screen) = on_terminal(&server, &[], async || (), "\n").await;
    assert!(code == 1 && screen.contains("This ends 1 lease. Go on?"), "{screen}");
    let rename = async || server.put_environment(1, json!({"memoryLimit": 200, "name": "theirs"})).await;
    let (code, screen) = on_terminal(&server, &[], rename, "y\n").await;
    assert!(code == 1 && screen.contains("changed by someone else"), "{screen}");
    assert_eq!((memory_limit(&server).await, lease.is_gone().await), (200, false));

    assert_eq!(on_terminal(&server, &[], async || (), "Yes\n").await.0, 0);
    assert_eq!((memory_limit(&server).await, lease.is_gone().await), (300, true));

    let lease = server.claim(1).await;
    write(&server, "id: 1\nmemoryLimit: 400\n");
    assert_eq!(on_terminal(&server, &["--yes"], async || (), "n\n").await.0, 0);
    assert!(lease.is_gone().await);
}

#[tokio::test]
async fn apply_takes_variables_as_written_and_refuses_those_that_yaml_would_change() {
    let server = Server::start().await;
    write(&server, "id: 1\nimage: host\nprewarmingPoolSize: 0\nvariables:\n  PS1: '$ '\n  version: \"1.10\"\n");
    tidepool(&server, &APPLY).await.ok();
    let stored = server.get("/execution-environments/1").await.expect(200);
    assert_eq!(stored["variables"], json!({"PS1": "$ ", "version": "1.10"}));
    assert_eq!(tidepool(&server, &APPLY).await.ok(), "environment 1: unchanged\n");

    write(&server, "id: 1\nvariables: {VERSION: 1.10}\n");
    tidepool(&server, &APPLY).await.fails(1, "variables.VERSION must be text: put its value in quotes");
}
