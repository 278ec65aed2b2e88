//! `lease`, `workspaces`, and programs that outlive their server.

use std::{fs, os::unix::fs::PermissionsExt, process::Stdio};

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};

use crate::{
    Ran, demo, open_terminal, screen_of,
    support::{Server, in_time},
    tidepool,
};

async fn line(server: &Server, arguments: &[&str]) -> String {
    tidepool(server, arguments).await.ok().trim().into()
}

#[tokio::test]
async fn files_go_into_a_lease_and_come_back_from_its_workspace() {
    let server = demo().await;
    let starter = server.directory().join("starter");
    fs::create_dir(&starter).unwrap();
    fs::write(starter.join(".notes"), "one\n").unwrap();
    fs::write(starter.join("go.sh"), "echo two >>.notes; exit 3").unwrap();
    fs::set_permissions(starter.join("go.sh"), fs::Permissions::from_mode(0o755)).unwrap();

    let runner = line(&server, &["lease", "claim", "-w", "week-1", "-m", "course=Algebra"]).await;
    tidepool(&server, &["lease", "claim", "-w", "week-1"]).await.fails(1, "in use");
    tidepool(&server, &["lease", "claim", "-w", "../x"]).await.fails(2, "--workspace");
    assert!(line(&server, &["runners", "list", "--search", "algebra"]).await.contains(&runner));
    line(&server, &["lease", "push", &runner, "starter"]).await;
    assert_eq!(tidepool(&server, &["lease", "exec", &runner, "./go.sh"]).await.code, 3);
    line(&server, &["lease", "pull", &runner, "pulled.tar"]).await;
    tidepool(&server, &["lease", "preview", &runner, "80"]).await.fails(1, "TIDEPOOL_PREVIEW_LISTEN");
    line(&server, &["lease", "release", &runner]).await;

    assert_eq!(line(&server, &["run", "-w", "week-1", "--", "cat", ".notes"]).await, "one\ntwo");
    assert!(line(&server, &["workspaces", "list"]).await.contains("week-1"));
    line(&server, &["workspaces", "download", "week-1", "kept.tar"]).await;
    for archive in ["pulled.tar", "kept.tar"] {
        let mut tar = tokio::process::Command::new("tar");
        tar.current_dir(server.directory()).args(["-xOf", archive, ".notes"]);
        assert_eq!(Ran::of(&mut tar, b"").await.ok(), "one\ntwo\n");
    }
    line(&server, &["workspaces", "delete", "week-1"]).await;
    tidepool(&server, &["workspaces", "show", "week-1"]).await.fails(1, "workspace");
}

#[tokio::test]
async fn a_detached_program_is_listed_watched_typed_to_and_stopped() {
    let server = demo().await;
    let runner = line(&server, &["lease", "claim"]).await;
    let program = ["lease", "exec", "-d", &runner, "--", "bash", "-c", "echo early; read a; echo got $a; exit 4"];
    let execution = line(&server, &program).await;
    assert!(line(&server, &["lease", "executions", &runner]).await.contains(&execution));

    let mut watcher = server.cli();
    watcher.args(["lease", "attach", "--watch", &runner]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut watcher = watcher.spawn().unwrap();
    watcher.stdin.take().unwrap().write_all(b"wrong\n").await.unwrap();
    let (mut watched, mut screen) = (BufReader::new(watcher.stdout.take().unwrap()), String::new());
    in_time("the replay", watched.read_line(&mut screen)).await.unwrap();
    let typed = Ran::of(server.cli().args(["lease", "attach", &runner]), b"right\n").await;
    in_time("the watcher's end", watched.read_to_string(&mut screen)).await.unwrap();
    assert_eq!((typed.code, typed.stdout.as_str()), (4, "early\r\nright\r\ngot right\r\n"));
    assert_eq!(screen, typed.stdout);

    let execution = line(&server, &["lease", "exec", "-d", &runner, "sleep", "600"]).await;
    line(&server, &["lease", "stop", &runner, &execution]).await;
}

#[tokio::test]
async fn run_goes_on_over_a_stop_that_does_not_wait_for_it_and_a_kill() {
    let address = TcpListener::bind("127.0.0.1:0").await.unwrap().local_addr().unwrap().to_string();
    let mut server = Server::with().env("TIDEPOOL_LISTEN", address).env("TIDEPOOL_SHUTDOWN_GRACE", "1h").start().await;
    server.put_environment(0, serde_json::json!({})).await;
    let mut child = server.cli().args(["run", "cat"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, mut output) = (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
    let mut hears =
        async |word: &str| assert_eq!(in_time("the echo", output.next_line()).await.unwrap().unwrap(), word);

    input.write_all(b"one\n").await.unwrap();
    hears("one").await;
    assert!(server.stop().await.success());
    input.write_all(b"two\n").await.unwrap();
    server.launch().await;
    hears("two").await;
    server.kill();
    input.write_all(b"three\n").await.unwrap();
    server.launch().await;
    hears("three").await;
    drop(input);
    assert!(in_time("its end", child.wait()).await.unwrap().success());
}

#[tokio::test]
async fn run_on_a_terminal_keeps_the_order_of_both_streams() {
    let server = demo().await;
    let (master, terminal) = open_terminal();
    let side = || Stdio::from(terminal.try_clone().unwrap());
    let script = "for i in $(seq 100); do printf o; printf e >&2; done";
    let child =
        server.cli().args(["run", "--", "bash", "-c", script]).stdin(side()).stdout(side()).stderr(side()).spawn();
    assert!(in_time("its end", child.unwrap().wait()).await.unwrap().success());
    drop(terminal);
    let screen = screen_of(master).await;
    assert!(screen.ends_with(&"oe".repeat(100)), "{screen}");
}
