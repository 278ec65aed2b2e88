//! The client commands and `doctor`, against a real server.

#[path = "../support/mod.rs"]
mod support;

mod apply;
mod labs;
mod pages;
mod rehearse;

use std::{fs, os::fd::OwnedFd, process::Stdio};

use rustix::{
    event::{PollFd, PollFlags, poll},
    process::Signal,
    pty,
};
use serde_json::{Value, json};
use support::{Server, eventually, in_time};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
    process::{Child, Command},
};

struct Ran {
    code: i32,
    stdout: String,
    stderr: String,
}

impl Ran {
    async fn of(command: &mut Command, input: &[u8]) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        let feed = async move { stdin.write_all(input).await };
        let (_, output) = in_time("the command ends", async { tokio::join!(feed, child.wait_with_output()) }).await;
        let (output, text) = (output.unwrap(), |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned());
        Self { code: output.status.code().unwrap(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    #[track_caller]
    fn ok(self) -> String {
        assert_eq!(self.code, 0, "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    #[track_caller]
    fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    #[track_caller]
    fn fails(self, code: i32, words: &str) {
        assert!(self.code == code && self.stderr.contains(words), "exit code {}: {}", self.code, self.stderr);
    }
}

async fn tidepool(server: &Server, arguments: &[&str]) -> Ran {
    Ran::of(server.cli().args(arguments), b"").await
}

fn signal(child: &Child, signal: Signal) {
    rustix::process::kill_process(rustix::process::Pid::from_raw(child.id().unwrap() as i32).unwrap(), signal).unwrap();
}

/// A pty's master, and its terminal.
fn open_terminal() -> (OwnedFd, OwnedFd) {
    let flags = pty::OpenptFlags::RDWR | pty::OpenptFlags::NOCTTY | pty::OpenptFlags::CLOEXEC;
    let master = pty::openpt(flags).unwrap();
    pty::unlockpt(&master).unwrap();
    let terminal = pty::ioctl_tiocgptpeer(&master, flags).unwrap();
    (master, terminal)
}

/// All that was written to a terminal that is now closed.
async fn screen_of(master: OwnedFd) -> String {
    let mut screen = Vec::new();
    // A terminal's end reads as an error.
    _ = tokio::fs::File::from(fs::File::from(master)).read_to_end(&mut screen).await;
    String::from_utf8_lossy(&screen).into_owned()
}

async fn demo() -> Server {
    let server = Server::with().arg("--demo").without("TIDEPOOL_TOKEN").start().await;
    server.logged(&["run -- python3 -c 'print(6*7)'"]).await;
    server
}

#[tokio::test]
async fn run_finds_the_local_server_and_keeps_arguments_streams_and_the_exit_code() {
    let server = demo().await;
    let words = ["a b", "it's", "$HOME", "*", "-n", "", "\\", "x\r\ny"];
    let mut command = server.cli();
    command.env_remove("TIDEPOOL_URL").env_remove("TIDEPOOL_TOKEN").args(["run", "--", "printf", "[%s]"]).args(words);
    assert_eq!(Ran::of(&mut command, b"").await.ok(), words.map(|word| format!("[{word}]")).concat());

    let ran = tidepool(&server, &["run", "sh", "-c", "echo out; echo err >&2; exit 7"]).await;
    assert_eq!((ran.code, ran.stdout.as_str(), ran.stderr.as_str()), (7, "out\n", "err\n"));
    tidepool(&server, &["run", "-t", "1", "--", "sleep", "99"]).await.fails(124, "time limit");
    tidepool(&server, &["run", "-e", "9", "--", "true"]).await.fails(125, "environment");
    assert_eq!(server.status(0).await["runners"]["leased"], 0);
}

#[tokio::test]
async fn run_copies_files_and_passes_on_all_input_with_its_end() {
    let server = demo().await;
    fs::create_dir_all(server.directory().join("src/empty")).unwrap();
    fs::write(server.directory().join("src/a.txt"), "a\n").unwrap();
    assert_eq!(
        tidepool(&server, &["run", "-f", "src", "--", "sh", "-c", "ls src; cat src/a.txt"]).await.ok(),
        "a.txt\nempty\na\n"
    );
    tidepool(&server, &["run", "-f", "missing", "--", "true"]).await.fails(125, "cannot read missing");

    let input: String = (0..500_000).map(|number| format!("{number}\n")).collect();
    assert!(Ran::of(server.cli().args(["run", "cat"]), input.as_bytes()).await.ok() == input);
}

#[tokio::test]
async fn run_passes_an_interrupt_to_the_program() {
    let server = demo().await;
    let script = "trap 'exit 9' INT; echo ready; while :; do sleep 0.1; done";
    let mut child = server.cli().args(["run", "bash", "-c", script]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert_eq!(in_time("it starts", lines.next_line()).await.unwrap().unwrap(), "ready");
    signal(&child, Signal::INT);
    assert_eq!(in_time("it ends", child.wait()).await.unwrap().code(), Some(9));
}

#[tokio::test]
async fn run_hears_signals_while_nobody_reads_its_output() {
    let server = demo().await;
    for (sent, code) in [(Signal::TERM, 143), (Signal::INT, 130)] {
        let (_unread, output) = std::io::pipe().unwrap();
        let mut child = server.cli().args(["run", "yes"]).stdout(output.try_clone().unwrap()).spawn().unwrap();
        let is_full = || poll(&mut [PollFd::new(&output, PollFlags::OUT)], Some(&Default::default())) == Ok(0);
        eventually("the pipe is full", async || is_full()).await;
        let status = eventually("it ends", async || {
            signal(&child, sent);
            child.try_wait().unwrap()
        });
        assert_eq!(status.await.code(), Some(code));
        assert_eq!(server.status(0).await["runners"]["leased"], 0);
    }
}

#[tokio::test]
async fn run_hears_signals_while_it_resumes() {
    for (sent, code) in [(Signal::TERM, 143), (Signal::INT, 130)] {
        let mut server = demo().await;
        let script = "echo ready; sleep 999";
        let mut child = server.cli().args(["run", "sh", "-c", script]).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        in_time("it starts", lines.next_line()).await.unwrap();
        server.kill();
        let stand_in = eventually("the port is free", async || TcpListener::bind(server.address()).await).await;
        let _resuming = in_time("it tries to resume", stand_in.accept()).await.unwrap();
        drop(stand_in);
        signal(&child, sent);
        assert_eq!(in_time("it ends", child.wait()).await.unwrap().code(), Some(code));
    }
}

#[tokio::test]
async fn shell_is_a_terminal_of_the_users_size_and_restores_it() {
    let server = demo().await;
    let (master, terminal) = open_terminal();
    rustix::termios::tcsetwinsize(
        &master,
        rustix::termios::Winsize { ws_row: 31, ws_col: 97, ws_xpixel: 0, ws_ypixel: 0 },
    )
    .unwrap();
    let before = rustix::termios::tcgetattr(&terminal).unwrap().local_modes;
    let side = || Stdio::from(terminal.try_clone().unwrap());
    let mut child = server.cli().arg("shell").stdin(side()).stdout(side()).stderr(side()).spawn().unwrap();
    rustix::io::write(&master, b"stty size; exit 5\n").unwrap();
    assert_eq!(in_time("the shell ends", child.wait()).await.unwrap().code(), Some(5));
    assert_eq!(rustix::termios::tcgetattr(&terminal).unwrap().local_modes, before);
    drop(terminal);
    let screen = screen_of(master).await;
    assert!(screen.contains("31 97"), "{screen}");
}

#[tokio::test]
async fn env_apply_shows_its_changes_and_reads_a_file_saved_on_windows() {
    let server = Server::start().await;
    let apply = async |text: &str, flags: &[&str]| {
        fs::write(server.directory().join("e.yaml"), text).unwrap();
        tidepool(&server, &[&["env", "apply", "e.yaml"], flags].concat()).await
    };
    let file = "\u{feff}- ID: 4\r\n  Image: ' host '\r\n  memory_limit: \"64\"\r\n  name: 2027\r\n  networkAccess: 'FALSE'\r\n";
    assert!(apply(file, &["--dry-run"]).await.ok().starts_with("environment 4: create\n"));
    server.get("/execution-environments/4").await.expect(404);
    apply(file, &[]).await.ok();
    let stored = server.get("/execution-environments/4").await.expect(200);
    assert_eq!(
        (&stored["memoryLimit"], &stored["name"], &stored["image"]),
        (&json!(64), &json!("2027"), &json!("host"))
    );
    assert_eq!(apply(file, &[]).await.ok(), "environment 4: unchanged\n");
    let update = apply("{\n\t\"id\": 4, \"prewarmingPoolSize\": 2, \"name\": null\n}", &[]).await.ok();
    assert_eq!(update, "environment 4: update\n  name: 2027 -> -\n  prewarmingPoolSize: 1 -> 2\n");

    apply("id: 4\nmemoryLimt: 9", &[]).await.fails(1, "memoryLimt is not a field; did you mean memoryLimit?");
    apply("id: 4\nremarks: a", &[]).await.fails(1, "remarks is not a field\n");
    apply("- {id: 5, image: host}\n- {id: 4, memoryLimit: 1}", &[]).await.fails(1, "memoryLimit: must be from 4");
    server.get("/execution-environments/5").await.expect(404);
}

#[tokio::test]
async fn an_admin_manages_environments_runners_and_tokens() {
    let server = Server::start().await;
    assert_eq!(
        tidepool(&server, &["env", "put", "1", "--image", "host", "--set", "max-runners=9"]).await.ok(),
        "1: created\n"
    );
    tidepool(&server, &["env", "put", "1", "--pool-size", "2"]).await.ok();
    server.settled(1, 2).await;
    let shown = tidepool(&server, &["env", "show", "1", "--json"]).await.json();
    assert_eq!((&shown["maxRunners"], &shown["runners"]["idle"]), (&json!(9), &json!(2)));
    let table = tidepool(&server, &["env", "list"]).await.ok();
    assert_eq!(
        table.lines().nth(1).unwrap().split_whitespace().collect::<Vec<_>>(),
        ["1", "-", "host", "2", "2", "0", "256", "false"]
    );

    let runner = tidepool(&server, &["runners", "list", "--json"]).await.json()["runners"][0].take();
    let (id, node) = (runner["id"].as_str().unwrap(), runner["node"].as_str().unwrap());
    assert_eq!(tidepool(&server, &["runners", "hold", "--node", node]).await.ok().matches(": held").count(), 2);
    assert_eq!(Ran::of(server.cli().args(["shell", "--runner", id]), b"exit 3\n").await.code, 3);
    assert_eq!(tidepool(&server, &["runners", "show", id, "--json"]).await.json()["state"], "released");
    tidepool(&server, &["runners", "delete", id]).await.ok();
    tidepool(&server, &["runners", "drain", id]).await.fails(1, "gone");

    let token = tidepool(&server, &["token", "create", "lms", "--environments", "1"]).await.ok();
    let as_client =
        async |arguments: &[&str]| Ran::of(server.cli().env("TIDEPOOL_TOKEN", token.trim()).args(arguments), b"").await;
    assert_eq!(as_client(&["run", "echo", "hi"]).await.ok(), "hi\n");
    as_client(&["env", "delete", "1"]).await.fails(1, "admin");
    assert!(tidepool(&server, &["token", "list"]).await.ok().contains("lms"));
    tidepool(&server, &["token", "revoke", "lms"]).await.ok();
    as_client(&["env", "list"]).await.fails(1, "TIDEPOOL_TOKEN");
    tidepool(&server, &["env", "delete", "1"]).await.ok();
    assert!(server.sandboxes().is_empty());
}

#[tokio::test]
async fn doctor_tries_a_sandbox_with_and_without_a_server() {
    let mut server = demo().await;
    for how in ["the running server ran a command", "a runner of host ran a command"] {
        let findings = tidepool(&server, &["doctor", "--json"]).await.json()["findings"].take();
        let sandbox = findings.as_array().unwrap().last().unwrap();
        assert!(sandbox["severity"] == "ok" && sandbox["detail"].as_str().unwrap().contains(how), "{findings}");
        if server.is_running() {
            server.stop().await;
        }
    }
    assert_eq!(server.traces(), [""; 0]);
    tidepool(&server, &["env", "list"]).await.fails(3, "no server answers");
    assert!(tidepool(&server, &["completions", "bash"]).await.ok().contains("--pool-size"));
}

#[tokio::test]
async fn serve_reads_dotenv_and_names_a_bad_setting() {
    let server = Server::with().file(".env", "\u{feff}tidepool_pool_claim_timeout = soon \r\n").prepare();
    tidepool(&server, &["serve"]).await.fails(2, "TIDEPOOL_POOL_CLAIM_TIMEOUT must be a duration");
    fs::remove_file(server.directory().join(".env")).unwrap();
    tidepool(&server, &["serve", "--listen", "7200"]).await.fails(2, "--listen must be an address with a port");
}

#[tokio::test]
async fn a_command_reads_a_token_file_that_was_saved_on_windows() {
    let server = Server::start().await;
    let saved = format!("\u{feff}{}\r\n", server.token().unwrap());
    for bytes in [saved.encode_utf16().flat_map(u16::to_le_bytes).collect(), saved.into_bytes()] {
        fs::write(server.data_dir().join("token"), bytes).unwrap();
        Ran::of(server.cli().env_remove("TIDEPOOL_TOKEN").args(["env", "list"]), b"").await.ok();
    }
}
