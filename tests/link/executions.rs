//! Streams, users and endings of executions.

use std::{fs, time::Duration};

use bytes::Bytes;
use tidepool::backend::bootstrap;
use tidepool::link::{Command, ExitReason, LinkOptions, Output, TerminalSize};

use crate::{
    jail::two_users,
    runner::{Runner, await_output, finish, on_pipes, on_terminal, soon},
};

#[tokio::test]
async fn short_commands_lose_no_output_and_leak_nothing() {
    let runner = Runner::start().await;
    let terminals = async || runner.run(on_terminal("ls /dev/pts")).await.stdout;
    let before = terminals().await;
    for _ in 0..300 {
        let ran = runner.run(on_terminal("echo hi; echo ho >&2")).await;
        assert_eq!(
            (&*ran.stdout, &*ran.stderr, ran.exit.reason, ran.exit.code),
            ("hi\r\n", "ho\n", ExitReason::Exited, 0)
        );
    }
    soon(async { while terminals().await != before {} }).await;
    assert_eq!(runner.sh("ls /proc/self/fd").await, "0\n1\n2\n3\n");
}

#[tokio::test]
async fn exactly_one_shell_reads_the_command() {
    let runner = Runner::start().await;
    assert_eq!(runner.sh("echo 'a\"$HOME' \"b'\" \\\\ # no\necho $HOME").await, "a\"$HOME b' \\\n/home/user\n");
    assert_eq!(runner.sh("echo one\r\necho two\r\n").await, "one\ntwo\n");
    assert_eq!(runner.run(on_pipes("--version")).await.exit.code, 127);
}

#[tokio::test]
async fn a_command_sees_the_images_variables_and_none_of_the_engines() {
    let runner = Runner::start().await;
    let env = vec![("MINE".into(), "a b\n'".into()), ("TERM".into(), "dumb".into())];
    let ran = runner.run(Command { env, ..on_pipes("cat /proc/$$/environ; true") }).await;
    let expected =
        "CODEOCEAN=true|HOME=/home/user|MINE=a b\n'|OF_THE_IMAGE=yes|PATH=/opt:/usr/bin:/bin|TERM=dumb|USER=user|";
    assert_eq!(ran.stdout.replace('\0', "|"), expected);
}

/// Starts the agent as a container would whose image has these variables and the working directory `/go`.
async fn in_image(variables: &str) -> Runner {
    let mut argv = bootstrap::command();
    argv[2] = format!("export {variables}; mkdir -p /go/pkg/mod; cd /go\n{}", argv[2]);
    Runner::start_by(&argv, || Ok(()), Default::default()).await
}

#[tokio::test]
async fn an_images_own_term_is_kept() {
    assert_eq!(in_image("TERM=ansi").await.sh("echo $TERM").await, "ansi\n");
    assert_eq!(Runner::start().await.sh("echo $TERM").await, "xterm\n");
}

#[tokio::test]
async fn the_workspace_is_never_first_in_gopath() {
    let look = "echo $PWD $GOPATH $GOMODCACHE";
    assert_eq!(in_image("GOPATH=/go").await.sh(look).await, "/go /home/user/go:/go /go/pkg/mod\n");
    assert_eq!(in_image("GOPATH=/go/ GOMODCACHE=/m").await.sh(look).await, "/go /home/user/go:/go/ /m\n");
    assert_eq!(in_image("GOPATH=/var:/go").await.sh(look).await, "/go /var:/go\n");
}

#[tokio::test]
async fn a_command_runs_as_the_learner_in_the_workspace_with_no_privilege() {
    let runner = Runner::start().await;
    assert_eq!(runner.sh("whoami; pwd; touch ~/mine here; umask").await, "user\n/workspace\n0022\n");
    let status = runner.sh("cat /proc/self/status /proc/self/oom_score_adj").await;
    let none = "\t0000000000000000\n";
    for line in ["CapPrm:", "CapAmb:", "SigBlk:"].map(|name| format!("{name}{none}")) {
        assert!(status.contains(&line), "{line} in {status}");
    }
    assert!(status.contains("NoNewPrivs:\t1\n") && status.ends_with("\n1000\n"), "{status}");
    let ran = runner.run(on_pipes("cat /proc/1/environ || ls /proc/1/fd/0/ || cat /proc/$PPID/environ")).await;
    assert_eq!((&*ran.stdout, ran.stderr.matches("Permission denied").count()), ("", 3), "{ran:?}");
    if two_users() {
        assert_eq!(runner.sh("id -Gn").await, "user pupils\n");
    }
    assert_eq!(runner.sudo("whoami").await, if two_users() { "root\n" } else { "user\n" });
}

#[tokio::test]
async fn an_image_without_the_account_gets_one() {
    let without_user = || {
        let other = if two_users() { "other" } else { "user" };
        fs::write("/etc/passwd", format!("root:x:0:0::/root:/bin/sh\n{other}:x:1000:1000::/home/user:/bin/sh"))
    };
    let runner = Runner::start_with(without_user, LinkOptions::default()).await;
    let expected = if two_users() { "user\n1001\n" } else { "user\n1000\n" };
    assert_eq!(runner.sh("whoami; id -u; touch ~/file").await, expected);
}

#[tokio::test]
async fn the_images_working_directory_is_the_workspace() {
    let in_app = || fs::create_dir("/app").and_then(|()| std::env::set_current_dir("/app"));
    let runner = Runner::start_with(in_app, LinkOptions::default()).await;
    assert_eq!(runner.sh("pwd; stat -c %a .").await, "/app\n1777\n");
    runner.sudo("cd /; rmdir /app").await;
    assert_eq!(runner.sh("pwd").await, "/app\n");
}

#[tokio::test]
async fn the_streams_can_be_opened_again_by_path() {
    let runner = Runner::start().await;
    let line = "echo a >/dev/stdout; echo b >/dev/stderr; : </dev/stdin; for n in 0 1 2; do [ -t $n ] && echo $n; done";
    let (terminal, pipes) = (runner.run(on_terminal(line)).await, runner.run(on_pipes(line)).await);
    assert_eq!((&*terminal.stdout, &*terminal.stderr), ("a\r\n0\r\n1\r\n", "b\n"));
    assert_eq!((&*pipes.stdout, &*pipes.stderr), ("a\n", "b\n"));
}

#[tokio::test]
async fn the_end_of_input_ends_cat() {
    let runner = Runner::start().await;
    for (command, input, expected) in [
        (on_pipes("cat"), "abc", "abc"),
        (on_pipes("cat"), "", ""),
        (on_terminal("cat"), "abc", "abcabc"),
        (on_terminal("cat >/dev/null"), "abc\n", "abc\r\n"),
        (on_terminal("cat"), "", ""),
    ] {
        let execution = runner.spawn(command).await;
        execution.control().input(input.into()).await;
        execution.control().end_input();
        let ran = finish(execution).await;
        assert_eq!((&*ran.stdout, ran.exit.code), (expected, 0));
    }
}

#[tokio::test]
async fn megabytes_of_input_never_deadlock() {
    let runner = Runner::start_with(|| Ok(()), LinkOptions { filler: true }).await;
    let lines: String = (0..400_000).map(|number| format!("{number:07}\n")).collect();
    let feed = async |command, input: &str| {
        let execution = runner.spawn(command).await;
        let (control, input) = (execution.control(), Bytes::from(input.to_owned()));
        let typing = async {
            control.input(input).await;
            control.end_input();
        };
        tokio::join!(finish(execution), soon(typing)).0
    };
    assert!(feed(on_pipes("cat"), &lines).await.stdout == lines);
    assert_eq!(feed(on_terminal("wc -c >&2"), &lines).await.stderr, "3200000\n");
    assert_eq!(feed(on_terminal("wc -c >&2"), &("x".repeat(10_000) + "\n")).await.stderr, "4096\n");
    assert_eq!(feed(on_pipes("exec <&-; sleep 0.1; echo deaf"), &lines).await.stdout, "deaf\n");
}

#[tokio::test]
async fn a_reader_that_stalls_holds_up_only_its_own_program() {
    let runner = Runner::start().await;
    let stalled = runner.spawn(on_terminal("seq 1 500000; touch done")).await;
    let flood = runner.spawn(Command { time_limit: Some(Duration::from_secs(2)), ..on_pipes("yes") }).await;
    runner.await_count("yes", 1).await;
    runner.await_count("yes", 0).await;
    assert_eq!(runner.sh("ls").await, "");
    let flood = finish(flood).await;
    assert_eq!(flood.exit.reason, ExitReason::TimeLimit);
    assert!(flood.stdout.len() <= 256 << 10, "{} bytes were buffered", flood.stdout.len());
    assert!(finish(stalled).await.stdout == (1..=500_000).map(|number| format!("{number}\r\n")).collect::<String>());
}

#[tokio::test]
async fn neither_stream_starves_the_other() {
    let runner = Runner::start().await;
    let mut execution = runner.spawn(on_pipes("yes >&2 & sleep 0.2; echo here; wait")).await;
    await_output(&mut execution, "here").await;
    let mut execution = runner.spawn(on_pipes("yes & sleep 0.2; echo here >&2; wait")).await;
    soon(async { while !matches!(execution.next().await, Output::Stderr(_)) {} }).await;
}

#[tokio::test]
async fn a_fatal_signal_is_told_as_a_shell_would_unless_we_sent_it() {
    let runner = Runner::start().await;
    let ran = runner.run(on_terminal("echo last >&2; kill -SEGV $$")).await;
    assert_eq!((&*ran.stderr, ran.exit.code, ran.exit.signal), ("last\nSegmentation fault\n", 139, Some(11)));
    let ran = runner.run(on_pipes("exit 137")).await;
    assert_eq!((&*ran.stderr, ran.exit.reason, ran.exit.signal), ("", ExitReason::Exited, None));
    for command in [on_pipes("sleep 999"), on_terminal("sleep 999")] {
        let execution = runner.spawn(command).await;
        execution.control().signal(libc::SIGTERM);
        let ran = finish(execution).await;
        assert_eq!((&*ran.stderr, ran.exit.reason, ran.exit.code), ("", ExitReason::Signalled, 143));
    }
}

#[tokio::test]
async fn the_terminal_has_job_control_and_a_size() {
    let runner = Runner::start().await;
    let mut execution = runner.spawn(on_terminal("stty size; read; stty size; exec sleep 999")).await;
    let control = execution.control();
    await_output(&mut execution, "24 80").await;
    control.resize(TerminalSize { cols: 132, rows: 50 });
    // Ctrl-Z must not leave it stopped for ever.
    control.input("\x1a\n".into()).await;
    await_output(&mut execution, "50 132").await;
    runner.await_count("sleep", 1).await;
    control.input("\x03".into()).await;
    assert_eq!(finish(execution).await.exit.code, 130);

    let mut shell = runner.spawn(on_terminal("bash --norc -i 2>&1")).await;
    shell.control().input("sleep 999\n".into()).await;
    runner.await_count("sleep", 1).await;
    shell.control().signal(libc::SIGINT);
    runner.await_count("sleep", 0).await;
    shell.control().input("echo status $?\n".into()).await;
    await_output(&mut shell, "status 130").await;
}

#[tokio::test]
async fn a_command_that_cannot_start_says_why_and_the_link_goes_on() {
    let runner = Runner::start().await;
    for (line, cause) in [("a\0b".into(), "nul"), (":".repeat(200 << 10), "too long"), (":".repeat(3 << 20), "exceed")]
    {
        let reason = runner.run(on_pipes(&line)).await.exit.reason;
        assert!(matches!(&reason, ExitReason::NotStarted(text) if text.contains(cause)), "{reason:?}");
    }
    assert_eq!(runner.sh("echo ok").await, "ok\n");
}

#[tokio::test]
async fn a_preforked_command_runs_only_when_it_is_asked_for() {
    let runner = Runner::start().await;
    let command = on_terminal("echo ran >>log; cat log");
    runner.link.prefork(&command);
    assert_eq!(runner.sh("ls").await, "");
    assert_eq!(runner.run(command.clone()).await.stdout, "ran\r\n");

    // The workspace that counts is the one at the start.
    runner.link.prefork(&command);
    runner.sudo("cd /; rm -r /workspace").await;
    assert_eq!(runner.run(command.clone()).await.stdout, "ran\r\n");

    // A snapshot kills all that the agent has started.
    runner.link.prefork(&command);
    runner.link.snapshot().await.unwrap();
    assert_eq!(runner.run(command).await.stdout, "ran\r\nran\r\n");
}

#[tokio::test]
async fn a_preforked_command_that_never_comes_leaves_nothing() {
    let runner = Runner::start().await;
    let terminals = async || runner.sh("ls /dev/pts").await;
    soon(async {
        while terminals().await == "ptmx\n" {
            runner.link.prefork(&on_terminal("touch ran"));
        }
        while terminals().await != "ptmx\n" {}
    })
    .await;
    assert_eq!(runner.sh("ls").await, "");
}
