//! Limits on requests, just under and just over, and connections that are slow.

use std::{convert::Infallible, time::Duration};

use futures_util::future::join_all;
use reqwest::Method;
use rustix::process::Signal;
use serde_json::json;
use tokio::{io::AsyncWriteExt, task::JoinHandle};

use crate::{
    fixtures::{Raw, client, leased},
    support::{End, Reply, Runner, Server, base64, eventually},
};

#[tokio::test]
async fn a_body_may_be_exactly_as_large_as_its_limit_with_or_without_a_length() {
    let server = Server::with().env("TIDEPOOL_LIMITS_BODY_SIZE", "300000").start().await;
    for (size, status, words) in [(300_000, 404, "environment"), (300_001, 413, "300000 (TIDEPOOL_LIMITS_BODY_SIZE)")] {
        let mut body = br#"{"executionEnvironmentId":7}"#.to_vec();
        body.resize(size, b' ');
        let chunks: Vec<_> = body.chunks(1000).map(|chunk| Ok::<_, Infallible>(chunk.to_vec())).collect();
        for body in [body.into(), reqwest::Body::wrap_stream(futures_util::stream::iter(chunks))] {
            Reply::of(server.request(Method::POST, "/runners").body(body)).await.expect_error(status, words);
        }
    }
}

#[tokio::test]
async fn a_refusal_comes_before_the_body_and_reaches_a_client_that_first_sends_it_all() {
    let server = Server::start().await;
    let answer = Raw::begin(&server, "POST", "/runners", "Content-Length: 99999999999").await.until("}").await;
    assert!(answer.starts_with("HTTP/1.1 413"), "{answer}");

    let body = vec![b' '; 20 << 20];
    for (api, status) in [(server.with_token(None), "HTTP/1.1 401"), (server.fresh(), "HTTP/1.1 413")] {
        let mut raw = Raw::begin(&api, "POST", "/runners", &format!("Content-Length: {}", body.len())).await;
        raw.0.write_all(&body).await.expect("the whole body is taken");
        let answer = raw.until("}").await;
        assert!(answer.starts_with(status), "{answer}");
    }
}

#[tokio::test]
async fn slow_connections_are_ended_and_hold_up_nobody() {
    let server = Server::with().env("TIDEPOOL_LIMITS_REQUEST_TIME", "3s").start().await;
    let before = server.descriptors();
    let mut heads = Vec::new();
    for start in ["", "GET /api/v1/health HTTP/1.1\r\nHo"].repeat(100) {
        heads.push(Raw::send(&server, start).await);
    }
    let mut stalled = Raw::begin(&server, "POST", "/runners", "Content-Length: 100").await;
    let mut trickle = Raw::begin(&server, "POST", "/runners", "Content-Length: 1000000").await;
    server.get("/health").await.expect(204);

    let answer = eventually("the trickle is refused", async || {
        _ = trickle.0.write_all(b" ").await;
        let mut answer = [0; 12];
        trickle.0.try_read(&mut answer).map(|_| answer)
    });
    assert_eq!(&answer.await, b"HTTP/1.1 408");
    let answer = stalled.until("}").await;
    assert!(answer.starts_with("HTTP/1.1 408") && answer.contains("TIDEPOOL_LIMITS_REQUEST_TIME"), "{answer}");
    eventually("their connections are closed", async || server.descriptors() < before + 20).await;
}

/// An upload of `length` bytes that goes on and on, at a pace that is just acceptable.
async fn hog(runner: &Runner, length: usize) -> JoinHandle<()> {
    let path = format!("/runners/{}/files", runner.id);
    let mut hog = Raw::begin(&runner.api, "PATCH", &path, &format!("Content-Length: {length}")).await;
    tokio::spawn(async move {
        let (mut pace, mut bytes) = (tokio::time::interval(Duration::from_millis(100)), 300 << 10);
        while hog.0.write_all(&vec![b' '; bytes]).await.is_ok() {
            bytes = 4 << 10;
            pace.tick().await;
        }
    })
}

#[tokio::test]
async fn large_uploads_take_turns_in_memory_of_which_a_token_gets_half_and_small_ones_do_not_wait() {
    let options = Server::with().env("TIDEPOOL_LIMITS_UPLOAD_MEMORY", "8MiB").env("TIDEPOOL_LIMITS_REQUEST_TIME", "3s");
    let (server, runner) = leased(options).await;
    let other = client(&server, json!({"name": "other"})).await.claim(0).await;
    let third = client(&server, json!({"name": "third"})).await.claim(0).await;
    let large = json!({"copy": [{"path": "large", "content": base64(vec![7; 400 << 10])}]});
    let refusal = async |runner: &Runner| {
        let refused = async || Some(runner.patch(large.clone()).await).filter(|reply| reply.status != 204);
        eventually("a large upload has to wait", refused).await
    };

    let mut hogs = vec![hog(&runner, 4 << 20).await, hog(&runner, 4 << 20).await];
    refusal(&runner).await.expect_error(429, "its half of the limit of 8388608 (TIDEPOOL_LIMITS_UPLOAD_MEMORY)");
    other.patch(large.clone()).await.expect(204);
    hogs.push(hog(&other, 4 << 20).await);
    refusal(&third).await.expect_error(429, "other uploads fill the limit");
    runner.upload("small", "x").await;

    hogs.iter().for_each(JoinHandle::abort);
    for reply in join_all((0..3).map(|_| runner.patch(large.clone()))).await {
        reply.expect(204);
    }
}

#[tokio::test]
async fn a_crowd_of_the_largest_uploads_stays_within_its_memory() {
    let options =
        Server::with().env("TIDEPOOL_LIMITS_UPLOAD_SIZE", "8MiB").env("TIDEPOOL_LIMITS_UPLOAD_MEMORY", "16MiB");
    let (server, runner) = leased(options.env("TIDEPOOL_LIMITS_REQUEST_TIME", "100s")).await;
    server.cap_memory(96);
    let mut body =
        format!(r#"{{"copy":[{{"path":"a","content":"{}"}}]}}"#, "AAAA".repeat((2 << 20) - 100)).into_bytes();
    body.resize((8 << 20) + 1, b' ');
    // reqwest gives up on a body that has to wait for long.
    let upload = async |size: usize| {
        let path = format!("/runners/{}/files", runner.id);
        let mut raw = Raw::begin(&server, "PATCH", &path, &format!("Content-Length: {size}")).await;
        raw.0.write_all(&body[..size]).await.expect("the whole body is taken");
        raw.until("\r\n").await
    };
    assert!(upload(body.len()).await.starts_with("HTTP/1.1 413"));
    for answer in join_all((0..14).map(|_| upload(8 << 20))).await {
        assert!(answer.starts_with("HTTP/1.1 204"), "{answer}");
    }
}

#[tokio::test]
async fn a_connection_past_the_limit_waits_until_another_closes() {
    let mut server = Server::with().env("TIDEPOOL_LIMITS_CONNECTIONS", "1").prepare();
    server.launch().await;
    let ask = async || Raw::begin(&server, "GET", "/health", "Accept: */*").await;
    let mut first = ask().await;
    first.until("\r\n\r\n").await;
    let mut second = ask().await;
    for _ in 0..100 {
        first.0.write_all(b"GET /api/v1/health HTTP/1.1\r\nHost: localhost\r\n\r\n").await.unwrap();
        assert!(first.until("\r\n\r\n").await.starts_with("HTTP/1.1 204"));
    }
    assert!(second.0.try_read(&mut [0]).is_err(), "both were served");
    drop(first);
    assert!(second.until("\r\n\r\n").await.starts_with("HTTP/1.1 204"));
}

#[tokio::test]
async fn half_a_head_that_arrives_while_the_server_stands_still_is_ended_too() {
    let server = Server::with().env("TIDEPOOL_LIMITS_REQUEST_TIME", "1s").start().await;
    let whole = "GET /api/v1/health HTTP/1.1\r\nHost: localhost\r\n\r\n";
    let (mut halves, mut busy) = (Vec::new(), Vec::new());
    for _ in 0..16 {
        let mut used = Raw::send(&server, whole).await;
        used.until("\r\n\r\n").await;
        halves.push(used);
    }
    // Only a worker that is stopped in the midst of its work goes on with a stale clock.
    for _ in 0..8 {
        busy.push(Raw::send(&server, whole.repeat(300)).await);
    }
    busy[0].until("204").await;
    server.signal(Signal::STOP);
    // This is the stall itself, and no wait for something.
    tokio::time::sleep(Duration::from_millis(1600)).await;
    for _ in 0..100 {
        halves.push(Raw::send(&server, "").await);
    }
    for raw in &mut halves {
        raw.0.write_all(&whole.as_bytes()[..15]).await.unwrap();
    }
    server.signal(Signal::CONT);
    for mut raw in halves {
        let answer = raw.until("the connection's end").await;
        assert!(answer.is_empty() || answer.starts_with("HTTP/1.1 408"), "{answer}");
    }
}

#[tokio::test]
async fn entries_and_commands_are_bounded_exactly() {
    let (_server, runner) = leased(Server::with().env("TIDEPOOL_LIMITS_UPLOAD_ENTRIES", "2")).await;
    runner.patch(json!({"delete": ["a", "b"], "copy": [{"path": "a"}, {"path": "b"}]})).await.expect(204);
    for update in [json!({"delete": ["a", "b", "c"]}), json!({"copy": [{"path": "c"}, {"path": "d"}, {"path": "e"}]})] {
        runner.patch(update).await.expect_error(413, "TIDEPOOL_LIMITS_UPLOAD_ENTRIES");
    }
    assert_eq!(runner.sh("echo *").await, "a b\n");

    let padded = |size: usize| format!("exit 7 #{}", "x".repeat(size - 8));
    assert_eq!(runner.run(&padded(131_071)).await.end, End::Exit(7));
    runner.try_execute(json!({"command": padded(131_072)})).await.expect_error(400, "command: ");
}

#[tokio::test]
async fn commands_that_are_waited_for_share_a_budget_of_which_a_token_gets_half() {
    let options = Server::with().env("TIDEPOOL_LIMITS_WAIT_MEMORY", "5MiB").env("TIDEPOOL_LIMITS_REQUEST_TIME", "8s");
    let (server, runner) = leased(options).await;
    let other = client(&server, json!({"name": "other"})).await.claim(0).await;
    let wait = async |runner: &Runner, body: serde_json::Value| {
        Reply::of(runner.request(Method::POST, "/execute?wait=true").json(&body)).await
    };
    let write = async |runner: &Runner, bytes: usize| {
        let command = format!("head -c {bytes} /dev/zero; echo end >&2");
        let done = wait(runner, json!({"command": command})).await.expect(200);
        assert_eq!((&done["stderr"], &done["exitCode"]), (&json!("end\n"), &json!(0)));
        (done["stdout"].as_str().unwrap().len(), done["truncated"].as_bool().unwrap())
    };
    let meanwhile = async {
        eventually("the first command has its memory", async || runner.download("up").await.status == 200).await;
        assert_eq!(write(&runner, 65_536).await, (65_536, false));
        assert_eq!(write(&runner, 500_000).await, (65_536, true));
        let hurried = wait(&runner, json!({"command": "head -c 16M /dev/zero", "timeLimit": 7})).await.expect(200);
        assert_eq!((&hurried["exitCode"], &hurried["truncated"]), (&json!(0), &json!(true)), "{}", hurried["reason"]);
        let refused = wait(&runner, json!({"command": "touch ran", "stdin": "a".repeat(100_000)})).await;
        refused.expect_error(429, "its half of the limit of 5242880 (TIDEPOOL_LIMITS_WAIT_MEMORY)");
        runner.sh("test ! -e ran").await;
        assert_eq!(write(&other, 500_000).await, (500_000, false));
    };
    // No buffer on the way holds so much, so the file appears only after the server has gone on reading.
    let endless = json!({"command": "head -c 16M /dev/zero; touch up; sleep 600"});
    tokio::select! {
        reply = wait(&runner, endless) => panic!("it ended with {}", reply.status),
        () = meanwhile => {}
    }
    eventually("hanging up frees the memory", async || write(&runner, 500_000).await == (500_000, false)).await;
}
