//! A client of the foreign APIs, with the key in each API's own header. The conformance suite uses it too.

#![allow(dead_code)] // each suite uses a part

use futures_util::{SinkExt, StreamExt};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::{Message, client::IntoClientRequest};

use crate::support::{Api, Reply, WebSocket, in_time, merged};

/// One API at one address, as one token.
#[derive(Clone)]
pub struct Foreign {
    http: Api,
    prefix: &'static str,
    header: &'static str,
    key: Option<String>,
}

pub fn jobe(api: &Api) -> Foreign {
    Foreign::new(api, "/jobe/index.php/restapi", "X-API-KEY")
}

pub fn judge0(api: &Api) -> Foreign {
    Foreign::new(api, "/judge0", "X-Auth-Token")
}

pub fn piston(api: &Api) -> Foreign {
    Foreign::new(api, "/piston", "Authorization")
}

impl Foreign {
    fn new(api: &Api, prefix: &'static str, header: &'static str) -> Self {
        Self { http: api.with_token(None), prefix, header, key: api.token().map(str::to_owned) }
    }

    /// The same API on its own listener at `url`.
    pub fn alone_at(self, url: &str) -> Self {
        let prefix = if self.prefix.starts_with("/jobe") { self.prefix } else { "" };
        Self { http: Api::new(url, None), prefix, ..self }
    }

    pub fn with_key(&self, key: Option<&str>) -> Self {
        Self { key: key.map(str::to_owned), ..self.clone() }
    }

    pub fn url(&self) -> String {
        self.http.url() + self.prefix
    }

    pub fn key(&self) -> &str {
        self.key.as_deref().expect("a key")
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request_root(method, &format!("{}{path}", self.prefix));
        self.key.iter().fold(request, |request, key| request.header(self.header, key))
    }

    pub async fn get(&self, path: &str) -> Reply {
        Reply::of(self.request(Method::GET, path)).await
    }

    pub async fn send(&self, method: Method, path: &str, body: Value) -> Reply {
        Reply::of(self.request(method, path).json(&body)).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Reply {
        self.send(Method::POST, path, body).await
    }

    /// Jobe's result for a source, with `changes` on top of its `run_spec`.
    pub async fn run(&self, language: &str, source: &str, changes: Value) -> Value {
        let spec = merged(json!({"language_id": language, "sourcecode": source}), changes);
        self.post("/runs", json!({"run_spec": spec})).await.expect(200)
    }

    /// All of Judge0's fields for a finished submission, with `changes` on top of it.
    pub async fn submit(&self, language: u32, source: &str, changes: Value) -> Value {
        let submission =
            merged(json!({"language_id": language, "source_code": source, "wall_time_limit": 20}), changes);
        self.post("/submissions?wait=true&fields=*", submission).await.expect(201)
    }

    /// Piston's answer for a source, with `changes` on top of the request.
    pub async fn execute(&self, language: &str, source: &str, changes: Value) -> Value {
        self.post("/api/v2/execute", merged(piston_job(language, source), changes)).await.expect(200)
    }

    /// Opens Piston's WebSocket.
    pub async fn connect(&self) -> PistonSocket {
        let mut request = (self.url().replacen("http", "ws", 1) + "/api/v2/connect").into_client_request().unwrap();
        if let Some(key) = &self.key {
            request.headers_mut().insert(self.header, key.parse().unwrap());
        }
        PistonSocket(in_time("the socket to open", tokio_tungstenite::connect_async(request)).await.unwrap().0)
    }

    /// Opens Piston's WebSocket, and sends `init` for a source.
    pub async fn init(&self, language: &str, source: &str) -> PistonSocket {
        let mut socket = self.connect().await;
        socket.send(merged(piston_job(language, source), json!({"type": "init"}))).await;
        socket
    }
}

pub fn piston_job(language: &str, source: &str) -> Value {
    json!({"language": language, "version": "*", "files": [{"content": source}]})
}

pub struct PistonSocket(pub WebSocket);

impl PistonSocket {
    pub async fn send(&mut self, message: Value) {
        self.0.send(Message::text(message.to_string())).await.unwrap();
    }

    pub async fn type_in(&mut self, text: &str) {
        self.send(json!({"type": "data", "stream": "stdin", "data": text})).await;
    }

    /// The next message. A close frame comes as `{"type": "close", "code", "reason"}`.
    pub async fn next(&mut self) -> Value {
        loop {
            match in_time("a message", self.0.next()).await.expect("a close frame comes last").unwrap() {
                Message::Text(text) => return serde_json::from_str(&text).unwrap(),
                Message::Close(Some(frame)) => {
                    return json!({"type": "close", "code": u16::from(frame.code), "reason": frame.reason.as_str()});
                }
                _ => {}
            }
        }
    }

    /// The messages up to and with the first one of this type.
    pub async fn until(&mut self, kind: &str) -> Vec<Value> {
        let mut messages = vec![self.next().await];
        while messages.last().unwrap()["type"] != kind {
            assert_ne!(messages.last().unwrap()["type"], "close", "no {kind} in {messages:?}");
            messages.push(self.next().await);
        }
        messages
    }
}

/// All that `messages` carry of one stream.
pub fn printed(messages: &[Value], stream: &str) -> String {
    messages
        .iter()
        .filter(|message| message["stream"] == stream)
        .map(|message| message["data"].as_str().unwrap())
        .collect()
}

/// Asserts that `found` has each field of `expected`.
#[track_caller]
pub fn assert_has(found: &Value, expected: Value) {
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(found.get(name), Some(value), "{name} in {:.3000}", found.to_string());
    }
}
