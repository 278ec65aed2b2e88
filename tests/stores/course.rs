//! A server with something of everything that is stored, and what a client sees of that.

use std::process::Output;

use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    grading::{Grading, request},
    support::{Api, Options, Reply, Server, Stores, eventually, in_time},
};

/// More than a problem or a run keeps outside the blob store.
pub const LARGE: usize = 300_000;

pub fn on_database() -> Options {
    Server::with().stores(&Stores::shared())
}

/// Starts a server whose environment 0 serves Bash.
pub async fn started(options: Options) -> Server {
    let server = options.start().await;
    server.put_environment(0, json!({"languages": ["bash"]})).await;
    server
}

pub async fn client(server: &Api, name: &str) -> Api {
    server.with_token(server.post("/tokens", json!({"name": name})).await.expect(200)["token"].as_str())
}

pub async fn ready(server: &Api) {
    eventually("the server is ready", async || server.readiness().await).await;
}

/// Waits until `/ready` fails with `words`.
pub async fn unready(server: &Api, words: &str) {
    eventually("/ready tells of it", async || {
        let ready = server.get("/ready").await;
        if ready.status == 503 && ready.text().contains(words) { Ok(()) } else { Err(ready.text()) }
    })
    .await;
}

/// The value of one of the variables that name a server's stores.
pub fn variable(server: &Server, name: &str) -> String {
    server.store_variables().iter().find(|(own, _)| own == name).expect("the server has it").1.clone()
}

/// All that a command has printed, which must exit with `code`.
pub async fn printed(command: &mut tokio::process::Command, code: i32) -> String {
    let Output { status, stdout, stderr } = in_time("the command", command.output()).await.unwrap();
    let text = String::from_utf8_lossy(&[stdout, stderr].concat()).into_owned();
    assert_eq!(status.code(), Some(code), "{text}");
    text
}

/// A problem whose answer is its large input.
pub fn echo_problem(letter: &str) -> Value {
    let text = letter.repeat(LARGE);
    json!({"timeLimit": 100, "cases": [{"stdin": text, "expectedOutput": text, "hidden": true}]})
}

pub async fn assert_solvable(api: &Api, problem: &str) {
    let run = api.post("/runs?wait=true", json!({"problem": problem, "language": "bash", "source": "cat"})).await;
    assert_eq!(run.expect(200)["verdict"], "ok", "{:.500}", run.text());
}

pub fn large_output() -> Value {
    json!({"command": format!("yes | head -c {LARGE}")})
}

pub async fn submit_once(api: &Api, key: &str) -> Reply {
    Reply::of(api.request(Method::POST, "/runs").header("Idempotency-Key", key).json(&request(json!({})))).await
}

pub fn workspace() -> Value {
    json!({"executionEnvironmentId": 0, "workspace": "essay"})
}

pub struct Course {
    secret: String,
    revoked_secret: String,
    waiting: [String; 2],
    repeatable: Value,
    seen: Vec<Value>,
}

impl Course {
    /// Fills a server, and leaves its queue paused.
    pub async fn create(server: &Api) -> Self {
        let (lms, former) = (client(server, "lms").await, client(server, "former").await);
        server.delete("/tokens/former").await.expect(204);
        lms.put("/problems/echo", echo_problem("e")).await.expect(201);
        let lease = lms.claim_with(workspace()).await;
        lease.sh("echo chapter one >text").await;
        lease.delete().await.expect(204);
        lms.grade(json!({"key": "seat 7", "metadata": {"learner": "Änne\u{0}"}, "command": "echo hi; exit 3"})).await;
        lms.grade(large_output()).await;
        server.set_queue(false).await;
        let cancelled = lms.submit(json!({})).await;
        lms.delete(&format!("/runs/{cancelled}")).await.expect(204);
        let retry = lms.post(&format!("/runs/{cancelled}/retry"), json!({})).await.expect(202);
        let solution = lms.post("/runs", json!({"problem": "echo", "language": "bash", "source": "cat"})).await;
        Self {
            secret: lms.token().unwrap().into(),
            revoked_secret: former.token().unwrap().into(),
            waiting: [retry, solution.expect(202)].map(|run| run["id"].as_str().unwrap().into()),
            repeatable: submit_once(&lms, "once").await.expect(202)["id"].clone(),
            seen: look(server, &lms).await,
        }
    }

    pub fn client(&self, server: &Api) -> Api {
        server.with_token(Some(&self.secret))
    }

    /// Checks that a server shows all that the first one did.
    pub async fn assert_shown(&self, server: &Api) {
        server.with_token(Some(&self.revoked_secret)).get("/whoami").await.expect(401);
        let lms = self.client(server);
        for (now, before) in look(server, &lms).await.iter().zip(&self.seen) {
            assert!(now == before, "{:.3000}\nwas\n{:.3000}", now.to_string(), before.to_string());
        }
        assert_eq!(submit_once(&lms, "once").await.json()["id"], self.repeatable);
    }

    /// Checks that the waiting runs are graded, and that the workspace has its file.
    pub async fn assert_goes_on(&self, server: &Api) {
        let lms = self.client(server);
        server.set_queue(true).await;
        for id in &self.waiting {
            assert_eq!(lms.ended(id).await["verdict"], "ok");
        }
        let lease = lms.claim_with(workspace()).await;
        assert_eq!(lease.read("text").await, "chapter one\n");
        lease.delete().await.expect(204);
    }
}

async fn look(admin: &Api, lms: &Api) -> Vec<Value> {
    let mut seen =
        vec![admin.get("/tokens").await.expect(200), admin.get("/queue").await.expect(200)["enabled"].take()];
    let runs = lms.listed("").await.into_iter().flat_map(|id| [format!("/runs/{id}"), format!("/runs/{id}/request")]);
    let others = ["/runs", "/runs?search=%C3%84NN", "/problems/echo", "/workspaces", "/execution-environments/0"];
    for path in others.map(String::from).into_iter().chain(runs) {
        seen.push(lms.get(&path).await.expect(200));
    }
    seen
}
