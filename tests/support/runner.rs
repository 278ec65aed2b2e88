//! The routes of one runner.

use base64::Engine;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use super::{Api, Outcome, Reply, Socket, Terminal};

pub fn base64(bytes: impl AsRef<[u8]>) -> String {
    base64::engine::general_purpose::STANDARD.encode(bytes)
}

/// The answer to `execute`: the URL of the socket that starts the command.
#[derive(Clone, Debug)]
pub struct Ticket {
    pub url: String,
    pub execution_id: String,
}

/// A client of one runner.
#[derive(Clone)]
pub struct Runner {
    pub api: Api,
    pub id: String,
    inspect: bool,
}

impl Api {
    pub async fn claim(&self, environment: u32) -> Runner {
        self.claim_with(json!({"executionEnvironmentId": environment})).await
    }

    pub async fn claim_with(&self, body: Value) -> Runner {
        let answer = self.post("/runners", body).await.expect(200);
        self.runner(answer["runnerId"].as_str().expect("a runnerId"))
    }

    pub fn runner(&self, id: &str) -> Runner {
        Runner::new(self.clone(), id)
    }

    /// The admin's view of an environment's runners that are in `state`.
    pub async fn runners_in(&self, environment: u32, state: &str) -> Vec<Runner> {
        let list = self.get("/runners").await.expect(200);
        let all = list["runners"].as_array().expect("a list of runners").iter();
        let chosen = all.filter(|runner| runner["executionEnvironmentId"] == environment && runner["state"] == state);
        chosen.map(|runner| self.runner(runner["id"].as_str().expect("an id"))).collect()
    }
}

impl Runner {
    pub fn new(api: Api, id: &str) -> Self {
        Self { api, id: id.into(), inspect: false }
    }

    /// The same runner with `?inspect=true` on every request.
    pub fn inspected(&self) -> Self {
        Self { inspect: true, ..self.clone() }
    }

    /// `path` follows `/runners/{id}`.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.api.request(method, &format!("/runners/{}{path}", self.id));
        if self.inspect { request.query(&[("inspect", "true")]) } else { request }
    }

    /// The admin's view.
    pub async fn view(&self) -> Reply {
        Reply::of(self.request(Method::GET, "")).await
    }

    pub async fn delete(&self) -> Reply {
        Reply::of(self.request(Method::DELETE, "")).await
    }

    pub async fn set_idle_behavior(&self, behavior: &str) {
        let request = self.request(Method::PUT, "/idle-behavior").json(&json!({"idleBehavior": behavior}));
        Reply::of(request).await.expect(204);
    }

    pub async fn patch(&self, body: Value) -> Reply {
        Reply::of(self.request(Method::PATCH, "/files").json(&body)).await
    }

    pub async fn upload(&self, path: &str, content: impl AsRef<[u8]>) {
        self.patch(json!({"copy": [{"path": path, "content": base64(content)}]})).await.expect(204);
    }

    pub async fn list(&self, query: &[(&str, &str)]) -> Reply {
        Reply::of(self.request(Method::GET, "/files").query(query)).await
    }

    pub async fn download(&self, path: &str) -> Reply {
        Reply::of(self.request(Method::GET, "/files/raw").query(&[("path", path)])).await
    }

    pub async fn download_privileged(&self, path: &str) -> Reply {
        let query = [("path", path), ("privilegedExecution", "true")];
        Reply::of(self.request(Method::GET, "/files/raw").query(&query)).await
    }

    /// The text of a file that must be there.
    pub async fn read(&self, path: &str) -> String {
        let reply = self.download(path).await;
        assert_eq!(reply.status, 200, "downloading {path}: {}", reply.text());
        reply.text()
    }

    /// Whether its client gets 410. Asking resets the inactivity timer of a runner that is not gone.
    pub async fn is_gone(&self) -> bool {
        self.list(&[("recursive", "false")]).await.status == 410
    }

    pub async fn try_execute(&self, body: Value) -> Reply {
        Reply::of(self.request(Method::POST, "/execute").json(&body)).await
    }

    pub async fn execute(&self, body: Value) -> Ticket {
        let answer = self.try_execute(body).await.expect(200);
        let text = |field: &str| answer[field].as_str().unwrap_or_else(|| panic!("no {field} in {answer}")).to_owned();
        Ticket { url: text("websocketUrl"), execution_id: text("executionId") }
    }

    /// Starts an execution with Poseidon's messages.
    pub async fn open(&self, body: Value) -> Socket {
        Socket::open(&self.execute(body).await.url).await
    }

    /// Starts an execution with `tidepool.v1`.
    pub async fn terminal(&self, body: Value) -> Terminal {
        Terminal::open(&self.execute(body).await.url).await
    }

    pub async fn run_with(&self, body: Value) -> Outcome {
        self.open(body).await.finish().await
    }

    pub async fn run(&self, command: &str) -> Outcome {
        self.run_with(json!({"command": command})).await
    }

    /// The output, with Unix line ends, of a learner's command that must succeed.
    pub async fn sh(&self, command: &str) -> String {
        self.run(command).await.success(command)
    }

    /// Like `sh`, as the runner's root.
    pub async fn sudo(&self, command: &str) -> String {
        self.run_with(json!({"command": command, "privilegedExecution": true})).await.success(command)
    }
}
