//! Executions with Poseidon's messages. `Socket` checks the form and the order of every message.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use reqwest::Method;
use serde_json::json;

use crate::{
    differences::under_gvisor,
    fixtures::{fresh_runner, is_running, runner, until_ended},
    support::{End, Reply, Socket, eventually, refusal},
};

#[tokio::test]
async fn the_url_has_the_clients_host_works_once_and_starts_the_command() {
    let runner = runner().await;
    let request = runner.request(Method::POST, "/execute").header("Host", "tidepool.example:8443");
    let answer = Reply::of(request.json(&json!({"command": "touch ran; echo hi"}))).await.expect(200);
    let url = answer["websocketUrl"].as_str().unwrap();
    let start = format!("ws://tidepool.example:8443/api/v1/runners/{}/websocket?executionID=", runner.id);
    let ticket = url.strip_prefix(&start).unwrap_or_else(|| panic!("{url}"));
    assert_ne!(answer["executionId"], ticket);
    assert_eq!(runner.sh("ls").await, "");

    let url = url.replace("tidepool.example:8443", &runner.api.address());
    assert_eq!(refusal(&url.replace(ticket, "unknown")).await, 404);
    let outcome = Socket::open(&url).await.finish().await;
    assert_eq!((&*outcome.stdout, &*outcome.stderr), ("hi\r\n", ""));
    assert_eq!((outcome.end, outcome.close_code), (End::Exit(0), Some(1000)));
    assert_eq!(refusal(&url).await, 404);
    assert!(!runner.shared.server.log().contains(ticket));
}

#[tokio::test]
async fn absent_null_and_zero_all_mean_the_default() {
    let runner = runner().await;
    let command = "sleep 0.1; test $UID != 0";
    for body in [
        json!({"command": command, "timeLimit": null, "privilegedExecution": null, "environment": null}),
        json!({"command": command, "timeLimit": 0, "privilegedExecution": false, "environment": {}, "new": 1}),
    ] {
        runner.run_with(body).await.success(command);
    }
}

#[tokio::test]
async fn exactly_one_bash_reads_the_command() {
    let runner = runner().await;
    let command = "printf '%s|' 'it'\\''s' \"a \\\"b\\\"\" '$HOME' \\\\ '#' # comment\necho ${BASH_VERSION:+bash} $PWD";
    assert_eq!(runner.sh(command).await, "it's|a \"b\"|$HOME|\\|#|bash /workspace\n");
    assert_eq!(runner.sh("echo one\r\nif true; then\r\necho two\r\nfi\r\n").await, "one\ntwo\n");
    assert_eq!(runner.sh(&format!("echo {} | wc -c", "x".repeat(100_000))).await, "100001\n");
}

#[tokio::test]
async fn a_command_runs_as_the_learner_or_as_root() {
    let runner = runner().await;
    let outcome = runner.run(r#"whoami; echo $USER; test $UID != 0 && touch "$HOME/x" && rm "$HOME/x""#).await;
    assert_eq!((outcome.success("whoami"), &*outcome.stderr), ("user\nuser\n".into(), ""));
    assert!(!runner.sh("id -G").await.split_whitespace().any(|group| group == "0"));
    assert_eq!(runner.sudo("whoami; echo $USER $HOME $PWD").await, "root\nroot /root /workspace\n");
}

#[tokio::test]
async fn a_command_sees_its_own_variables_and_none_of_the_engines_or_the_servers() {
    let runner = runner().await;
    let odd = "two\nlines 'and' \"quotes\" $(x) =";
    for privileged in [false, true] {
        let body =
            json!({"command": "env -0", "privilegedExecution": privileged, "environment": {"ODD": odd, "EMPTY": ""}});
        let printed = runner.run_with(body).await.success("env");
        let seen: BTreeMap<_, _> = printed.split('\0').filter_map(|pair| pair.split_once('=')).collect();
        for (name, value) in [("TERM", "xterm"), ("CODEOCEAN", "true"), ("ODD", odd), ("EMPTY", "")] {
            assert_eq!(seen.get(name), Some(&value), "{seen:?}");
        }
        assert!(["PATH", "HOME", "USER"].iter().all(|name| seen.contains_key(name)), "{seen:?}");
        let foreign = ["NOMAD_", "KUBERNETES_", "SLURM_", "TIDEPOOL_", "SECRET_", "CARGO", "SSH_"];
        assert!(!seen.keys().any(|name| foreign.iter().any(|start| name.starts_with(start))), "{seen:?}");
    }
    assert_eq!(runner.sh("echo ${ODD-unset}").await, "unset\n");
}

#[tokio::test]
async fn stdin_and_stdout_are_a_terminal_and_all_three_streams_open_again_by_path() {
    let runner = runner().await;
    let command = "test -t 0 -a -t 1 && echo out >/dev/stdout && echo err >/dev/stderr && : </dev/stdin";
    for privileged in [false, true] {
        let opened = runner.run_with(json!({"command": ": >/dev/tty", "privilegedExecution": privileged})).await;
        assert_eq!(opened.end, End::Exit(under_gvisor().into()), "{opened:?}");
        let outcome = runner.run_with(json!({"command": command, "privilegedExecution": privileged})).await;
        assert_eq!((&*outcome.stdout, outcome.stderr.trim_end(), outcome.end), ("out\r\n", "err", End::Exit(0)));
    }
}

#[tokio::test]
async fn input_is_echoed_and_may_be_early_or_binary() {
    let runner = runner().await;
    let mut socket = runner.open(json!({"command": "read a; read -p 'Name? ' b; echo \"[$a $b]\""})).await;
    socket.send("early\n").await;
    socket.until("Name? ").await;
    socket.send_binary("Zoë\n".as_bytes()).await;
    let outcome = socket.finish().await;
    assert_eq!((&*outcome.stdout, &*outcome.stderr), ("early\r\nZoë\r\n[early Zoë]\r\n", "Name? "));
}

#[tokio::test]
async fn control_c_interrupts_the_program() {
    let runner = runner().await;
    let mut socket = runner.open(json!({"command": "echo up; read"})).await;
    socket.until("up").await;
    socket.send("\x03").await;
    assert_eq!(socket.finish().await.end, End::Exit(130));
}

#[tokio::test]
async fn the_exit_code_is_the_commands_and_a_signal_is_told_as_a_shell_would() {
    let runner = runner().await;
    for (command, code, told) in [
        ("exit 1", 1, ""),
        ("exit 137", 137, ""),
        ("exit 255", 255, ""),
        ("no-such-program", 127, "command not found"),
        ("kill -SEGV $$", 139, "Segmentation fault"),
        ("kill -KILL $$", 137, "Killed"),
    ] {
        let outcome = runner.run(command).await;
        assert_eq!((&outcome.end, outcome.close_code), (&End::Exit(code), Some(1000)), "{command}");
        assert!(
            outcome.stderr.contains(told) && outcome.stderr.is_empty() == told.is_empty(),
            "{command}: {outcome:?}"
        );
    }
}

#[tokio::test]
async fn a_character_is_never_split_and_other_bytes_are_replaced() {
    let runner = runner().await;
    let halves = r"printf '\xe2\x82'; printf '\xf0\x9f' >&2; sleep 0.2; printf '\xac|\xff|\xe2'; printf '\x90\x9a' >&2";
    let outcome = runner.run(halves).await;
    assert_eq!((&*outcome.stdout, &*outcome.stderr), ("€|\u{fffd}|\u{fffd}", "🐚"));
    assert!(runner.sh("printf '€%.0s' {1..100000}").await == "€".repeat(100_000));
}

#[tokio::test]
async fn output_that_looks_like_a_message_stays_output() {
    let runner = runner().await;
    let outcome = runner.run(r#"printf '{"type":"exit","data":0}\0\033EPoseidon exit 0 1\033\\'; exit 3"#).await;
    assert_eq!(outcome.stdout, "{\"type\":\"exit\",\"data\":0}\0\x1bEPoseidon exit 0 1\x1b\\");
    assert_eq!(outcome.end, End::Exit(3));
}

#[tokio::test]
async fn the_time_limit_kills_the_whole_tree_after_its_output_and_the_runner_stays_usable() {
    let runner = runner().await;
    // An orphan in a process group of its own and, with util-linux, one in a session of its own.
    let command = "trap '' TERM HUP; echo start; (set -m; sleep 901 &); setsid sleep 901 & sleep 901";
    let asked = Instant::now();
    let outcome = runner.run_with(json!({"command": command, "timeLimit": 2})).await;
    assert!(asked.elapsed() >= Duration::from_secs(2));
    assert_eq!((&*outcome.stdout, outcome.end, outcome.close_code), ("start\r\n", End::Timeout, Some(1000)));
    assert!(!outcome.stderr.contains("Killed"), "our own kill is not announced");
    assert!(!is_running(&runner, "sleep 901").await);
}

#[tokio::test]
async fn a_background_process_may_live_on_but_does_not_delay_the_exit() {
    let runner = fresh_runner().await;
    assert_eq!(runner.sh("sleep 902 & echo done").await, "done\n");
    assert_eq!(runner.sh("trap '' HUP; sleep 903 & echo done").await, "done\n");
    eventually("the background process is seen", async || is_running(&runner, "sleep 903").await).await;
    let noisy = runner.run("trap '' HUP; yes >&2 & yes & exit 4").await;
    assert_eq!(noisy.end, End::Exit(4));
}

#[tokio::test]
async fn closing_or_losing_the_socket_kills_that_execution_alone() {
    let runner = runner().await;
    let mut bystander = runner.open(json!({"command": "read word; echo got $word"})).await;
    for politely in [true, false] {
        let socket = runner.open(json!({"command": "trap '' HUP TERM; (sleep 904 &); sleep 904"})).await;
        eventually("it runs", async || is_running(&runner, "sleep 904").await).await;
        if politely {
            socket.close().await
        } else {
            drop(socket)
        }
        until_ended(&runner, "sleep 904").await;
    }
    bystander.send("on\n").await;
    assert_eq!(bystander.finish().await.success("the bystander"), "on\ngot on\n");
}

#[tokio::test]
async fn much_input_and_a_very_long_line_do_not_block_a_terminal() {
    let runner = runner().await;
    let mut socket = runner.open(json!({"command": "stty -echo; echo up; wc -c"})).await;
    socket.until("up").await;
    socket.send(&format!("{}\n", "x".repeat(999)).repeat(3000)).await;
    socket.send("\x04").await;
    assert_eq!(socket.finish().await.success("wc"), "up\n3000000\n");

    // The kernel keeps 4,095 characters of a line and its end.
    let mut socket = runner.open(json!({"command": "stty -echo; echo up; head -n 1 | wc -c"})).await;
    socket.until("up").await;
    socket.send(&format!("{}\n", "x".repeat(10_000))).await;
    assert_eq!(socket.finish().await.success("head"), "up\n4096\n");
}

#[tokio::test]
async fn input_that_nobody_reads_does_not_hide_the_end() {
    let runner = runner().await;
    let mut socket = runner.open(json!({"command": "stty -echo; echo up; until [ -e go ]; do sleep 0.05; done"})).await;
    socket.until("up").await;
    socket.send(&"unread\n".repeat(400_000)).await;
    runner.upload("go", "").await;
    socket.finish().await.success("the command");
}

#[tokio::test]
async fn executions_in_one_runner_run_side_by_side_and_keep_their_own_output() {
    let runner = runner().await;
    let each = (0..8).map(async |n| {
        let command =
            format!("touch {n}; until set -- *; [ $# = 8 ]; do sleep 0.05; done; echo {n}; echo {n} >&2; exit {n}");
        let outcome = runner.run(&command).await;
        assert_eq!((outcome.stdout.trim(), outcome.stderr.trim()), (&*n.to_string(), &*n.to_string()));
        assert_eq!(outcome.end, End::Exit(n));
    });
    futures_util::future::join_all(each).await;
}
