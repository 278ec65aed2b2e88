//! Executions with the subprotocol `tidepool.v1`.

use futures_util::{SinkExt, StreamExt};
use serde_json::json;
use tokio_tungstenite::tungstenite::Message;

use crate::{
    differences::under_gvisor,
    fixtures::{COMMON, noise, numbers, runner, shared, until_ended},
    support::{Terminal, eventually},
};

#[tokio::test]
async fn pipes_carry_every_byte_both_ways() {
    let runner = runner().await;
    let input = noise(3_000_000);
    let mut terminal = runner
        .terminal(json!({"command": "test ! -t 0 -a ! -t 1 && cat >in && cat in && cat in >&2", "tty": false}))
        .await;
    assert_eq!(terminal.start["stdinOffset"], 0);
    for part in input.chunks(700_000) {
        terminal.input(part).await;
    }
    terminal.control(json!({"type": "eof"})).await;
    let seen = terminal.finish().await;
    assert!(seen.stdout == input && seen.stderr == input, "{}", seen.exit);
}

#[tokio::test]
async fn the_end_of_input_ends_cat_with_or_without_a_terminal_or_a_line_end() {
    let runner = runner().await;
    for tty in [true, false] {
        for input in ["", "abc", "abc\n"] {
            let mut terminal = runner.terminal(json!({"command": "cat >in", "tty": tty})).await;
            terminal.input(input).await;
            terminal.control(json!({"type": "eof"})).await;
            assert_eq!(terminal.finish().await.exit["exitCode"], 0);
            assert_eq!(runner.read("in").await, input, "tty: {tty}");
        }
    }
}

#[tokio::test]
async fn the_terminal_has_its_size_and_follows_a_resize() {
    let runner = runner().await;
    let command = if under_gvisor() {
        "stty size; until [ \"$(stty size)\" = '11 55' ]; do sleep 0.05; done; stty size"
    } else {
        "trap 'stty size; exit' WINCH; stty size; while sleep 0.05; do :; done"
    };
    let mut terminal = runner.terminal(json!({"command": command, "cols": 101, "rows": 31})).await;
    terminal.until("31 101").await;
    terminal.control(json!({"type": "resize", "cols": 55, "rows": 11})).await;
    assert_eq!(terminal.finish().await.text(), "31 101\n11 55\n");
}

#[tokio::test]
async fn a_signal_reaches_the_foreground_program() {
    let runner = runner().await;
    for tty in [true, false] {
        let mut terminal = runner.terminal(json!({"command": "echo up; exec sleep 600", "tty": tty})).await;
        terminal.until("up").await;
        terminal.control(json!({"type": "signal", "signal": "SIGTERM"})).await;
        let exit = terminal.finish().await.exit;
        assert_eq!((&exit["reason"], &exit["signal"]), (&json!("signalled"), &json!("SIGTERM")), "{exit}");
    }
}

#[tokio::test]
async fn the_exit_message_tells_the_reason_and_the_usage() {
    let runner = runner().await;
    let work = "head -c 20M /dev/zero | tail -n 1 | cksum; sleep 0.3; exit 7";
    let exit = runner.terminal(json!({"command": work})).await.finish().await.exit;
    assert_eq!((&exit["reason"], &exit["exitCode"], &exit["signal"]), (&json!("exited"), &json!(7), &json!(null)));
    let usage = |field: &str| exit[field].as_u64().unwrap();
    assert!(usage("wallTimeMs") >= 300 && usage("cpuTimeMs") > 0, "{exit}");
    assert!((20 << 10..60 << 10).contains(&usage("memoryKb")), "{exit}");

    let exit = runner.terminal(json!({"command": "sleep 600", "timeLimit": 1})).await.finish().await.exit;
    assert_eq!(exit["reason"], "time_limit");
}

#[tokio::test]
async fn deleting_the_runner_is_told_as_runner_gone() {
    let runner = shared().claim(COMMON).await;
    let mut terminal = runner.terminal(json!({"command": "echo up; sleep 600"})).await;
    terminal.until("up").await;
    runner.delete().await.expect(204);
    assert_eq!(terminal.finish().await.exit["reason"], "runner_gone");
}

#[tokio::test]
async fn the_server_stays_within_a_mebibyte_of_what_was_acknowledged() {
    let runner = runner().await;
    let mut terminal = runner.terminal(json!({"command": "head -c 20M /dev/zero; touch done", "tty": false})).await;
    // The pong comes behind all output that was sent before it.
    let mut received = 0;
    let mut read_what_was_sent = async || {
        terminal.stream.send(Message::Ping("".into())).await.unwrap();
        loop {
            match terminal.stream.next().await.unwrap().unwrap() {
                Message::Binary(bytes) => received += bytes.len() - 1,
                Message::Pong(_) => return received,
                _ => {}
            }
        }
    };
    eventually("the window fills", async || read_what_was_sent().await > 900 << 10).await;
    runner.download("done").await.expect(424);
    let sent = read_what_was_sent().await;
    assert!(sent <= 1 << 20, "{sent}");

    terminal.seen.stdout.resize(sent, 0);
    terminal.acknowledge(sent as u64).await;
    assert_eq!(terminal.finish().await.stdout.len(), 20 << 20);
}

#[tokio::test]
async fn dropped_connections_resume_with_no_byte_lost_or_repeated() {
    let runner = runner().await;
    let command = "read a; echo got $a; seq 1 400000 & seq 1 100000 >&2; wait; read b; echo got $b";
    let mut terminal = runner.terminal(json!({"command": command, "tty": false})).await;
    terminal.input("one\n").await;
    terminal.until("got one").await;
    for _ in 0..8 {
        let until = terminal.seen.offset() + 200_000;
        while terminal.seen.offset() < until {
            assert!(terminal.advance().await);
        }
        terminal = terminal.resume().await;
        assert_eq!(terminal.start["stdinOffset"], 4);
    }
    terminal.input("two\n").await;
    let seen = terminal.finish().await;
    assert!(seen.text() == format!("got one\n{}got two\n", numbers(400_000, "\n")));
    assert!(seen.stderr == numbers(100_000, "\n").as_bytes());
}

#[tokio::test]
async fn an_ending_is_kept_for_a_client_that_was_away() {
    let runner = runner().await;
    let mut events = runner.api.events(None).await;
    let ticket = runner.execute(json!({"command": "until [ -e go ]; do sleep 0.05; done; echo late; exit 5"})).await;
    let url = Terminal::open(&ticket.url).await.resume_url();
    runner.upload("go", "").await;
    events.find("the execution's end", |event| event["executionId"] == ticket.execution_id).await;
    let seen = Terminal::open(&url).await.finish().await;
    assert_eq!((seen.text(), &seen.exit["exitCode"]), ("late\n".into(), &json!(5)));
}

#[tokio::test]
async fn a_new_connection_replaces_the_old_and_a_close_frame_kills() {
    let runner = runner().await;
    let mut old = runner.terminal(json!({"command": "echo up; read word; echo got $word; sleep 908"})).await;
    old.until("up\r\n").await;
    let mut new = Terminal::open(&old.resume_url()).await;
    assert_eq!(old.frame().await, None);
    new.input("on\n").await;
    new.until("got on").await;
    new.close().await;
    until_ended(&runner, "sleep 908").await;
}
