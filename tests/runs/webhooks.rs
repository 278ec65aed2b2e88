//! Results posted to a receiver that each test sets up on loopback.

use std::{collections::HashMap, fs};

use base64::{Engine, engine::general_purpose::STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

use crate::{
    client,
    grading::{Grading, request},
    server,
    support::{Api, eventually, in_time},
};

const QUICK: (&str, &str) = ("WEBHOOK_RETRY_DELAY", "20ms");

struct Receiver {
    listener: TcpListener,
    host: String,
}

struct Post {
    stream: BufReader<TcpStream>,
    line: String,
    headers: HashMap<String, String>,
    body: Vec<u8>,
}

impl Receiver {
    async fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        Self { host: listener.local_addr().unwrap().to_string(), listener }
    }

    fn callback(&self) -> Value {
        json!({"callbackUrl": format!("http://{}/graded?course=7", self.host)})
    }

    async fn next(&self) -> Post {
        let mut stream = BufReader::new(in_time("a webhook", self.listener.accept()).await.unwrap().0);
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(stream.read_line(&mut head).await.unwrap(), 0, "the request ended early");
        }
        let headers = head.lines().filter_map(|line| line.split_once(": "));
        let headers: HashMap<_, String> = headers.map(|(name, value)| (name.to_lowercase(), value.into())).collect();
        let mut body = vec![0; headers["content-length"].parse().unwrap()];
        stream.read_exact(&mut body).await.unwrap();
        Post { stream, line: head.lines().next().unwrap().into(), headers, body }
    }

    fn assert_not_called(self) {
        assert!(self.listener.into_std().unwrap().accept().is_err(), "{} was called", self.host);
    }
}

impl Post {
    async fn answer(&mut self, status: &str) {
        let answer = format!("HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
        self.stream.write_all(answer.as_bytes()).await.unwrap();
    }

    fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    fn is_signed_with(&self, secret: &str) -> bool {
        let key = STANDARD.decode(secret.trim().strip_prefix("whsec_").unwrap()).unwrap();
        let mut mac = Hmac::<sha2::Sha256>::new_from_slice(&key).unwrap();
        mac.update(format!("{}.{}.", self.headers["webhook-id"], self.headers["webhook-timestamp"]).as_bytes());
        mac.update(&self.body);
        let expected = format!("v1,{}", STANDARD.encode(mac.finalize().into_bytes()));
        self.headers["webhook-signature"].split(' ').any(|signature| signature == expected)
    }
}

async fn settled(api: &Api, id: &str) -> Value {
    let look = async || Some(api.run(id).await["callback"].clone()).filter(|callback| callback["status"] != "pending");
    eventually("the webhook is settled", look).await
}

#[tokio::test]
async fn the_result_is_posted_and_signed_with_each_secret() {
    let receiver = Receiver::new().await;
    let [old, new, unused] = [1, 2, 3].map(|byte| format!("whsec_{}", STANDARD.encode([byte; 32])));
    let server = server(&[("WEBHOOK_HOSTS", &receiver.host), ("WEBHOOK_SECRETS", &format!("{old},{new}"))]).await;
    let mut run = server.grade(receiver.callback()).await;
    let mut post = receiver.next().await;
    post.answer("204 No Content").await;

    assert_eq!((&*post.line, &*post.headers["content-type"]), ("POST /graded?course=7 HTTP/1.1", "application/json"));
    assert!(post.is_signed_with(&old) && post.is_signed_with(&new) && !post.is_signed_with(&unused));
    assert!(jiff::Timestamp::now().as_second().abs_diff(post.headers["webhook-timestamp"].parse().unwrap()) < 300);
    run.as_object_mut().unwrap().remove("callback");
    assert_eq!(post.json(), run);
    assert_eq!(settled(&server, run["id"].as_str().unwrap()).await, json!({"status": "delivered", "attempts": 1}));
}

#[tokio::test]
async fn retries_survive_a_restart_with_the_same_id_body_and_secret() {
    let receiver = Receiver::new().await;
    let mut server = server(&[("WEBHOOK_HOSTS", &receiver.host), QUICK]).await;
    let secret = server.document("webhook-secret");
    let id = server.submit(receiver.callback()).await;
    let mut first = receiver.next().await;
    first.answer("503 Service Unavailable").await;
    let _unanswered = receiver.next().await;
    server.restart().await;

    let mut last = receiver.next().await;
    last.answer("200 OK").await;
    assert_eq!((&last.headers["webhook-id"], &last.body), (&first.headers["webhook-id"], &first.body));
    assert!(first.is_signed_with(&secret) && last.is_signed_with(&secret));
    assert_eq!(settled(&server, &id).await, json!({"status": "delivered", "attempts": 2}));
}

#[tokio::test]
async fn a_redirect_is_not_followed_and_attempts_end() {
    let (receiver, elsewhere) = (Receiver::new().await, Receiver::new().await);
    let server = server(&[("WEBHOOK_HOSTS", "127.0.0.1"), ("WEBHOOK_ATTEMPTS", "2"), QUICK]).await;
    let id = server.submit(receiver.callback()).await;
    for _ in 0..2 {
        receiver.next().await.answer(&format!("307 Temporary Redirect\r\nLocation: http://{}/", elsewhere.host)).await;
    }
    let error = "the receiver answered 307, and redirects are not followed";
    assert_eq!(settled(&server, &id).await, json!({"status": "failed", "attempts": 2, "error": error}));
    elsewhere.assert_not_called();

    let id = server.submit(receiver.callback()).await;
    receiver.next().await.answer("410 Gone").await;
    assert_eq!(settled(&server, &id).await["attempts"], 1);
}

#[tokio::test]
async fn only_hosts_on_the_allow_list_are_called() {
    let (listed, unlisted) = (Receiver::new().await, Receiver::new().await);
    let mut server = server(&[("WEBHOOK_HOSTS", &listed.host)]).await;
    for changes in [unlisted.callback(), json!({"callbackUrl": format!("http://{}@{}/", listed.host, unlisted.host)})] {
        server.post("/runs", request(changes)).await.expect_error(400, "TIDEPOOL_RUNS_WEBHOOK_HOSTS");
    }
    server.set_queue(false).await;
    let id = server.submit(listed.callback()).await;

    server.options = server.options.clone().without("TIDEPOOL_RUNS_WEBHOOK_HOSTS");
    server.restart().await;
    server.set_queue(true).await;
    let callback = settled(&server, &id).await;
    assert!(callback["error"].as_str().unwrap().contains("allow-list"), "{callback}");
    listed.assert_not_called();
    unlisted.assert_not_called();
}

#[tokio::test]
async fn a_receiver_that_hangs_holds_up_no_other_and_cancelled_runs_are_posted_too() {
    let (hanging, working) = (Receiver::new().await, Receiver::new().await);
    let server = server(&[("WEBHOOK_HOSTS", "127.0.0.1"), ("WEBHOOK_TIMEOUT", "600")]).await;
    server.set_queue(false).await;
    for _ in 0..50 {
        server.submit(hanging.callback()).await;
    }
    let id = server.submit(working.callback()).await;
    server.delete("/queue").await.expect(204);
    let posted = working.next().await.json();
    assert_eq!((&posted["id"], &posted["status"]), (&json!(id), &json!("cancelled")));
}

#[tokio::test]
async fn another_tokens_large_runs_and_hanging_posts_cost_no_webhook_and_a_large_one_is_signed() {
    let receiver = Receiver::new().await;
    let settings = [("WEBHOOK_HOSTS", &*receiver.host), ("WEBHOOK_TIMEOUT", "600"), ("KEEP_SIZE", "1MiB"), QUICK];
    let server = server(&settings).await;
    let (hog, other) = (client(&server, "hog", json!({})).await, client(&server, "other", json!({})).await);
    let large = |bytes: usize| {
        crate::support::merged(json!({"command": format!("yes | head -c {bytes}")}), receiver.callback())
    };
    let mut hanging = Vec::new();
    for _ in 0..4 {
        hog.grade(receiver.callback()).await;
        hanging.push(receiver.next().await);
    }
    let run = other.grade(large(100_000)).await;
    let mut first_attempt = receiver.next().await;
    let mut last = Value::Null;
    for _ in 0..3 {
        last = hog.grade(large(1_000_000)).await;
    }
    let last = last["id"].as_str().unwrap();
    eventually("the large runs are trimmed", async || hog.run(last).await["trimmed"] == true).await;

    first_attempt.answer("500 Internal Server Error").await;
    let post = receiver.next().await;
    assert_eq!((&post.json()["id"], &post.json()["cases"]), (&run["id"], &run["cases"]));
    assert!(post.is_signed_with(&server.document("webhook-secret")));
    assert_eq!(hog.run(last).await["callback"]["status"], "pending");
}

#[tokio::test]
async fn a_damaged_secret_only_delays_webhooks() {
    let receiver = Receiver::new().await;
    let mut server = crate::sqlite_server(&[("WEBHOOK_HOSTS", &receiver.host), QUICK]).await;
    let path = server.data_dir().join("webhook-secret");
    let secret = fs::read_to_string(&path).unwrap();
    fs::write(&path, &secret[..10]).unwrap();
    server.restart().await;
    server.logged(&["ERROR", "webhook-secret"]).await;
    let id = server.grade(receiver.callback()).await["id"].as_str().unwrap().to_owned();
    let error = async || server.run(&id).await["callback"]["error"].as_str().map(str::to_owned);
    assert!(eventually("an attempt has failed", error).await.contains("webhook-secret"));

    fs::write(&path, &secret).unwrap();
    server.restart().await;
    assert!(receiver.next().await.is_signed_with(&secret));
}
