//! Detached programs, and the viewers that attach to them.

use futures_util::StreamExt;
use reqwest::Method;
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::Message;

use crate::{
    fixtures::{fresh_runner, is_running, numbers, runner, until_ended},
    support::{End, Reply, Runner, Terminal, Ticket, eventually, in_time, refusal},
};

async fn try_attach(runner: &Runner, execution: &str, mode: &str) -> Reply {
    Reply::of(runner.request(Method::POST, &format!("/executions/{execution}/attach")).json(&json!({"mode": mode})))
        .await
}

async fn attach(runner: &Runner, ticket: &Ticket, mode: &str) -> Terminal {
    Terminal::open(try_attach(runner, &ticket.execution_id, mode).await.expect(200)["websocketUrl"].as_str().unwrap())
        .await
}

async fn executions(runner: &Runner) -> Vec<Value> {
    Reply::of(runner.request(Method::GET, "/executions")).await.expect(200)["executions"].as_array().unwrap().clone()
}

#[tokio::test]
async fn a_used_ticket_works_again_only_with_the_retry_key_that_it_came_with() {
    let runner = fresh_runner().await;
    let ticket = runner.execute(json!({"command": "echo started >>log; cat log; read line; cat log"})).await;
    let with_key = |digit: &str| format!("{}&retryKey={}", ticket.url, digit.repeat(32));
    assert_eq!(refusal(&with_key("x")).await, 400);
    let mut lost = Terminal::open(&with_key("a")).await;
    lost.until("started").await;
    drop(lost);

    assert_eq!([refusal(&ticket.url).await, refusal(&with_key("b")).await], [404, 404]);
    let mut again = Terminal::open(&with_key("a")).await;
    again.input("\n").await;
    assert_eq!(again.finish().await.text(), "started\n\nstarted\n");
}

#[tokio::test]
async fn a_reloaded_page_finds_its_program_and_its_screen() {
    let runner = runner().await;
    let command = "read a; echo got $a; read b; echo got $b; exit 4";
    let ticket = runner.execute(json!({"command": command, "detach": true})).await;
    assert_eq!(executions(&runner).await, [] as [Value; 0], "it has not started");
    let mut first = Terminal::open(&ticket.url).await;
    first.input("one\n").await;
    first.until("got one\r\n").await;
    first.close().await;

    let [listed] = &executions(&runner).await[..] else { panic!("one execution runs") };
    assert_eq!((&listed["executionId"], &listed["command"]), (&json!(ticket.execution_id), &json!(command)));
    listed["startedAt"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    let mut second = attach(&runner, &ticket, "write").await;
    assert_eq!(
        [&second.start["mode"], &second.start["offset"], &second.start["replayed"]],
        [&json!("write"), &json!(0), &json!(14)]
    );
    second.until("got one\r\n").await;
    let mut second = second.resume().await;
    second.input("two\n").await;
    let seen = second.finish().await;
    assert_eq!((seen.text(), &seen.exit["exitCode"]), ("one\ngot one\ntwo\ngot two\n".into(), &json!(4)));

    assert_eq!(executions(&runner).await, [] as [Value; 0]);
    assert_eq!(
        attach(&runner, &ticket, "watch").await.finish().await.text(),
        seen.text(),
        "its end is kept for a while"
    );
}

#[tokio::test]
async fn a_detached_program_never_waits_and_its_last_256_kib_are_replayed() {
    let runner = runner().await;
    let mut events = runner.api.events(None).await;
    let ticket =
        runner.execute(json!({"command": "read; seq 900000; touch done; read", "detach": true, "tty": false})).await;
    let mut first = Terminal::open(&ticket.url).await;
    first.input("\n").await;
    first.close().await;
    eventually("it has printed all", async || runner.download("done").await.status == 200).await;

    let (all, mut late) = (numbers(900_000, "\n"), attach(&runner, &ticket, "write").await);
    let offset = late.start["offset"].as_u64().unwrap() as usize;
    assert!(all.len() - offset >= 256 << 10 && offset > 0, "{}", late.start);
    late.input("\n").await;
    late.stream.close(None).await.unwrap();
    let end = events.find("its end", |event| event["executionId"] == ticket.execution_id).await.data;
    assert_eq!(end["exitCode"], 0, "input that comes just before a close frame arrives");
    let mut again = attach(&runner, &ticket, "watch").await;
    let offset = again.start["offset"].as_u64().unwrap() as usize;
    while let Some(crate::support::Frame::Stdout(bytes)) = again.frame().await {
        again.seen.stdout.extend(bytes);
    }
    assert!(again.seen.text() == all[offset..] && all.len() - offset == 256 << 10);
}

#[tokio::test]
async fn attaching_evicts_nobody_and_closing_kills_nothing() {
    let runner = runner().await;
    let ticket = runner.execute(json!({"command": "cat; sleep 914", "tty": false})).await;
    // Poseidon's messages, as a platform's learner has them.
    let mut learner = crate::support::Socket::open(&ticket.url).await;
    learner.send("a").await;
    learner.until("a").await;
    let (mut teacher, mut watcher) = (attach(&runner, &ticket, "write").await, attach(&runner, &ticket, "watch").await);
    teacher.input("b").await;
    learner.until("ab").await;
    teacher.close().await;
    learner.send("c").await;
    learner.until("abc").await;
    watcher.until("abc").await;

    learner.close().await;
    assert_eq!(watcher.finish().await.exit["signal"], "SIGKILL", "it ends with the socket that started it");
}

#[tokio::test]
async fn a_watcher_cannot_type_signal_or_resize_not_even_through_its_resume_url() {
    let runner = runner().await;
    let ticket = runner.execute(json!({"command": "echo up; read word; echo got $word; stty size"})).await;
    let mut learner = Terminal::open(&ticket.url).await;
    learner.until("up").await;
    let mut watcher = attach(&runner, &ticket, "watch").await;
    for _ in 0..2 {
        assert_eq!(watcher.start["mode"], "watch");
        watcher.input("forged\n").await;
        for message in [
            json!({"type": "signal", "signal": "SIGKILL"}),
            json!({"type": "resize", "cols": 5, "rows": 5}),
            json!({"type": "eof"}),
        ] {
            watcher.control(message).await;
        }
        // The close frame's answer shows that the server has read all of that.
        let url = watcher.resume_url();
        watcher.close().await;
        watcher = Terminal::open(&format!("{url}&mode=write")).await;
    }
    // A resume takes the former connection's place, so one URL cannot use up the places for watchers.
    let mut former = watcher;
    let mut watcher = Terminal::open(&format!("{}&stdinAcks=true", former.resume_url())).await;
    while former.frame().await.is_some() {}
    // A browser tests a silent connection with empty input, which even a watcher may send.
    watcher.until("up\r\n").await;
    watcher.input("").await;
    let answer = in_time("a sign of life", watcher.stream.next()).await.unwrap().unwrap();
    assert_eq!(answer, Message::text(r#"{"type":"ack","stdinOffset":0}"#));
    learner.input("mine\n").await;
    assert_eq!(learner.finish().await.text(), "up\nmine\ngot mine\n24 80\n");
    assert_eq!(watcher.finish().await.text(), "up\nmine\ngot mine\n24 80\n");
}

#[tokio::test]
async fn a_watcher_that_takes_nothing_does_not_slow_the_learner_and_is_told_what_it_missed() {
    let runner = runner().await;
    let ticket = runner.execute(json!({"command": "read; seq 1500000", "tty": false})).await;
    let mut learner = Terminal::open(&ticket.url).await;
    let mut watcher = attach(&runner, &ticket, "watch").await;
    learner.input("\n").await;
    let all = numbers(1_500_000, "\n");
    assert!(learner.finish().await.text() == all);

    let (mut offset, mut skips) = (0, 0);
    loop {
        match in_time("the watcher's output", watcher.stream.next()).await.unwrap().unwrap() {
            Message::Binary(bytes) => {
                assert!(all.as_bytes()[offset..].starts_with(&bytes[1..]), "wrong bytes at {offset}");
                offset += bytes.len() - 1;
                watcher.acknowledge(offset as u64).await;
            }
            Message::Text(text) => match serde_json::from_str::<Value>(&text).unwrap() {
                skip if skip["type"] == "skip" => {
                    (offset, skips) = (skip["offset"].as_u64().unwrap() as usize, skips + 1)
                }
                exit => break assert_eq!(exit["exitCode"], 0),
            },
            _ => {}
        }
    }
    assert!(offset == all.len() && skips > 0, "{offset} bytes with {skips} skips");
}

#[tokio::test]
async fn a_detached_program_ends_with_its_time_limit_a_stop_or_its_lease_even_in_a_held_runner() {
    let runner = fresh_runner().await;
    let mut events = runner.api.events(None).await;
    let detach = async |command: &str, limit: u32| {
        let ticket = runner.execute(json!({"command": command, "detach": true, "timeLimit": limit})).await;
        crate::support::Socket::open(&ticket.url).await.close().await;
        ticket
    };
    let (timed, stopped, last) =
        (detach("sleep 915", 1).await, detach("sleep 916", 0).await, detach("sleep 917", 0).await);
    assert_eq!(
        events.find("its end", |event| event["executionId"] == timed.execution_id).await.data["reason"],
        "time_limit"
    );
    Reply::of(runner.request(Method::DELETE, &format!("/executions/{}", stopped.execution_id))).await.expect(204);
    until_ended(&runner, "sleep 916").await;
    assert!(is_running(&runner, "sleep 917").await);

    let url = try_attach(&runner, &last.execution_id, "write").await.expect(200)["websocketUrl"].take();
    let watcher = attach(&runner, &last, "watch").await;
    runner.set_idle_behavior("hold").await;
    runner.delete().await.expect(204);
    let exit = watcher.finish().await.exit;
    assert_eq!((&exit["reason"], &exit["runnerHeld"]), (&json!("runner_gone"), &json!(true)));
    // The lease's end also kills a command of the admin's that begins in that moment.
    let gone = "! grep -qas '^sleep.917' /proc/[0-9]*/cmdline";
    eventually("the program has ended", async || runner.inspected().run(gone).await.end == End::Exit(0)).await;
    let refused = Terminal::try_open(url.as_str().unwrap()).await.err().expect("the URL has died with the lease");
    assert!(refused.to_string().contains("410"), "{refused}");
    runner.inspected().delete().await.expect(204);
}

#[tokio::test]
async fn bad_attachments_are_refused_with_their_cause() {
    let (runner, other) = tokio::join!(runner(), runner());
    let ticket = runner.execute(json!({"command": "read"})).await;
    let learner = Terminal::open(&ticket.url).await;
    try_attach(&runner, &ticket.execution_id, "type").await.expect_error(400, "mode");
    try_attach(&runner, "nonsense", "watch").await.expect_error(404, "no such execution");
    try_attach(&other, &ticket.execution_id, "watch").await.expect_error(404, "no such execution");

    let url = try_attach(&runner, &ticket.execution_id, "watch").await.expect(200)["websocketUrl"].take();
    let url = url.as_str().unwrap();
    assert_eq!(refusal(url).await, 400, "Poseidon's messages cannot attach");
    assert_eq!(refusal(&url.replace(&runner.id, &other.id)).await, 404);
    let signed = url.find("executionID=").unwrap() + "executionID=".len();
    for at in (signed..url.len() - 1).step_by(5) {
        let changed = format!("{}{}{}", &url[..at], if &url[at..=at] == "A" { "B" } else { "A" }, &url[at + 1..]);
        assert_eq!(refusal(&changed).await, 404, "{changed}");
    }
    learner.close().await;
}
