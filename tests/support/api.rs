//! A client of the REST API. Paths start below `/api/v1`.

use std::{
    sync::{Arc, RwLock},
    time::Duration,
};

use anyhow::ensure;
use bytes::Bytes;
use reqwest::{Method, RequestBuilder, header::HeaderMap};
use serde_json::{Value, json};

use super::{EventStream, WAIT_TIMEOUT, eventually, image};

/// Poseidon's fields for a small environment of the test image, with `changes` on top.
pub fn environment(changes: Value) -> Value {
    let usual = json!({"image": image(), "prewarmingPoolSize": 0, "cpuLimit": 20, "memoryLimit": 256,
        "networkAccess": false, "exposedPorts": []});
    merged(usual, changes)
}

/// One object with the fields of another on top.
pub fn merged(mut object: Value, changes: Value) -> Value {
    let Value::Object(changes) = changes else { panic!("{changes} is not an object") };
    object.as_object_mut().expect("an object").extend(changes);
    object
}

/// An HTTP response, read to its end.
#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Reply {
    pub async fn try_of(request: RequestBuilder) -> reqwest::Result<Self> {
        let response = request.send().await?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Ok(Self { status, headers, body: response.bytes().await? })
    }

    pub async fn of(request: RequestBuilder) -> Self {
        Self::try_of(request).await.expect("the server answers")
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        let Ok(json) = serde_json::from_slice(&self.body) else { panic!("not JSON: {} {}", self.status, self.text()) };
        json
    }

    /// Empty if it is absent.
    pub fn header(&self, name: &str) -> String {
        self.headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into()).unwrap_or_default()
    }

    /// Asserts the status, and gives the body's JSON, or null if it is empty.
    #[track_caller]
    pub fn expect(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{:.2000}", self.text());
        if self.body.is_empty() { Value::Null } else { self.json() }
    }

    /// Asserts the status of an error, and that its message contains `words`.
    #[track_caller]
    pub fn expect_error(&self, status: u16, words: &str) -> Value {
        let error = self.expect(status);
        assert!(error["message"].as_str().is_some_and(|text| text.contains(words)), "no {words:?} in {error}");
        error
    }
}

/// A server's address, and the token to send to it.
#[derive(Clone)]
pub struct Api {
    /// Shared, so that every client follows a restarted server to its new port.
    url: Arc<RwLock<String>>,
    token: Option<String>,
    http: reqwest::Client,
}

fn http_client() -> reqwest::Client {
    _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let builder =
        reqwest::Client::builder().http1_only().no_proxy().tls_certs_only([]).tls_danger_accept_invalid_certs(true);
    // Shorter than the server keeps a connection, or a request could meet its closing.
    builder.pool_idle_timeout(Duration::from_secs(2)).read_timeout(WAIT_TIMEOUT).build().expect("an HTTP client")
}

impl Api {
    pub fn new(url: &str, token: Option<&str>) -> Self {
        Self { url: Arc::new(RwLock::new(url.into())), token: token.map(str::to_owned), http: http_client() }
    }

    /// The same client with connections of its own, as each tokio runtime needs.
    pub fn fresh(&self) -> Self {
        Self { http: http_client(), ..self.clone() }
    }

    pub fn with_token(&self, token: Option<&str>) -> Self {
        Self { token: token.map(str::to_owned), ..self.clone() }
    }

    pub fn token(&self) -> Option<&str> {
        self.token.as_deref()
    }

    /// Such as `http://127.0.0.1:40123`.
    pub fn url(&self) -> String {
        self.url.read().unwrap().clone()
    }

    /// Such as `127.0.0.1:40123`.
    pub fn address(&self) -> String {
        self.url().rsplit('/').next().unwrap_or_default().into()
    }

    pub(super) fn move_to(&self, url: &str) {
        *self.url.write().unwrap() = url.trim_end_matches('/').into();
    }

    /// For a path outside `/api/v1`, such as `/metrics`.
    pub fn request_root(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("{}{path}", self.url()));
        match &self.token {
            Some(token) => request.header("Poseidon-Token", token),
            None => request,
        }
    }

    /// To be sent with `Reply::of`.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.request_root(method, &format!("/api/v1{path}"))
    }

    pub async fn get(&self, path: &str) -> Reply {
        Reply::of(self.request(Method::GET, path)).await
    }

    pub async fn delete(&self, path: &str) -> Reply {
        Reply::of(self.request(Method::DELETE, path)).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Reply {
        Reply::of(self.request(Method::POST, path).json(&body)).await
    }

    pub async fn put(&self, path: &str, body: Value) -> Reply {
        Reply::of(self.request(Method::PUT, path).json(&body)).await
    }

    pub async fn patch(&self, path: &str, body: Value) -> Reply {
        Reply::of(self.request(Method::PATCH, path).json(&body)).await
    }

    pub async fn readiness(&self) -> anyhow::Result<()> {
        let reply = Reply::try_of(self.request(Method::GET, "/ready")).await?;
        ensure!(reply.status == 204, "{} {}", reply.status, reply.text());
        Ok(())
    }

    /// Creates or replaces an environment: `environment(changes)`.
    pub async fn put_environment(&self, id: u32, changes: Value) {
        let reply = self.put(&format!("/execution-environments/{id}"), environment(changes)).await;
        assert!(matches!(reply.status, 201 | 204), "putting environment {id}: {} {}", reply.status, reply.text());
    }

    pub async fn delete_environments(&self) -> anyhow::Result<()> {
        let list = Reply::try_of(self.request(Method::GET, "/execution-environments")).await?;
        ensure!(list.status == 200, "{} {}", list.status, list.text());
        for environment in list.json()["executionEnvironments"].as_array().into_iter().flatten() {
            let path = format!("/execution-environments/{}", environment["id"]);
            let reply = Reply::try_of(self.request(Method::DELETE, &path)).await?;
            ensure!(matches!(reply.status, 204 | 404), "{} {}", reply.status, reply.text());
        }
        Ok(())
    }

    pub async fn status(&self, environment: u32) -> Value {
        self.get(&format!("/execution-environments/{environment}/status")).await.expect(200)
    }

    /// Waits until exactly `idle` runners are idle, and none is starting or stopping.
    pub async fn settled(&self, environment: u32, idle: u32) {
        eventually(&format!("environment {environment} has {idle} idle runners"), async || {
            let status = self.status(environment).await;
            let counts = &status["runners"];
            let still = ["booting", "stopping", "unknown"].iter().all(|state| counts[state] == 0);
            if still && counts["idle"] == idle { Ok(()) } else { Err(status) }
        })
        .await
    }

    /// Listens from now, or from after `last_id`.
    pub async fn events(&self, last_id: Option<&str>) -> EventStream {
        let mut request = self.request(Method::GET, "/events");
        if let Some(id) = last_id {
            request = request.header("Last-Event-ID", id);
        }
        EventStream::open(request).await
    }

    /// The text at `/metrics`.
    pub async fn metrics(&self) -> String {
        let reply = Reply::of(self.request_root(Method::GET, "/metrics")).await;
        assert_eq!(reply.status, 200, "{}", reply.text());
        reply.text()
    }
}
