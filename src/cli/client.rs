//! Finds the server, and calls its REST API.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Context;
use reqwest::{Certificate, Method, RequestBuilder, Response, StatusCode};
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use serde::de::DeserializeOwned;
use url::Url;

use crate::config::{DataDir, SettingError, Value};

/// No connection to the server could be made.
#[derive(Debug, thiserror::Error)]
#[error("no server answers at {0}; start one with `tidepool serve`, or set TIDEPOOL_URL")]
pub struct NoServer(String);

/// A response with an error status, and the server's message.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct StatusError {
    pub status: StatusCode,
    message: String,
}

/// A client of one server's REST API, with its token.
#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    base: String,
    token: Option<String>,
}

/// Reads an environment variable without its surrounding quotes. An empty one counts as absent.
fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?;
    let text = value.trim();
    // Docker's files of variables pass quotes on, and the server drops them too.
    let text = ['"', '\''].iter().find_map(|quote| text.strip_prefix(*quote)?.strip_suffix(*quote)).unwrap_or(text);
    (!text.is_empty()).then(|| text.to_owned())
}

/// The usable certificates in `SSL_CERT_FILE`. The TLS libraries read it too, but miss what follows a byte-order mark.
pub fn named_authorities() -> Vec<CertificateDer<'static>> {
    let pem = std::env::var_os("SSL_CERT_FILE").and_then(|file| crate::text::read_pem(file).ok()).unwrap_or_default();
    let found = CertificateDer::pem_slice_iter(&pem).map_while(Result::ok);
    found.filter(|certificate| RootCertStore::empty().add(certificate.clone()).is_ok()).collect()
}

impl Client {
    /// Finds the server and the token from the environment variables, or else from the data directory.
    pub fn connect() -> anyhow::Result<Self> {
        let data = DataDir::locate(variable("TIDEPOOL_DATA_DIR").map(PathBuf::from).as_deref()).ok();
        Self::new(variable("TIDEPOOL_URL"), variable("TIDEPOOL_TOKEN"), data.as_deref())
    }

    /// Makes a client. A URL or token that is not given is taken from the server that uses the data directory `data`.
    pub fn new(url: Option<String>, token: Option<String>, data: Option<&Path>) -> anyhow::Result<Self> {
        let stored = |name: &str| Some(crate::text::read(data?.join(name)).ok()?.trim().to_owned());
        let own = stored("url").unwrap_or_else(|| "http://127.0.0.1:7200".into());
        let text = url.unwrap_or_else(|| own.clone());
        let url =
            <Url as Value>::parse(&text, "url").map_err(|problem| SettingError(format!("TIDEPOOL_URL {problem}")))?;
        let loopback = url.host_str().is_some_and(|host| ["localhost", "127.0.0.1", "[::1]"].contains(&host));
        // The stored token is sent only to the server that wrote it.
        let is_own = Url::parse(&own).is_ok_and(|own| {
            let same_host = own.host() == url.host() || (loopback && url.host_str() == Some("localhost"));
            same_host && own.scheme() == url.scheme() && own.port_or_known_default() == url.port_or_known_default()
        });
        let token = token.or_else(|| stored("token").filter(|_| is_own));
        let http = crate::http_client::builder()
            .connect_timeout(Duration::from_secs(10))
            .redirect(reqwest::redirect::Policy::none());
        let http = if loopback { http.no_proxy() } else { http };
        // Loading the system's certificates takes longer than a whole command, and fails where there are none.
        let http = if url.scheme() == "http" {
            http.tls_certs_only([])
        } else {
            http.tls_certs_merge(named_authorities().iter().filter_map(|der| Certificate::from_der(der).ok()))
        };
        let base = url.as_str().trim_end_matches('/').trim_end_matches("/api/v1").to_owned();
        Ok(Self { http: http.build()?, base, token })
    }

    /// Begins a request. `path` starts with a slash, below `/api/v1`.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("{}/api/v1{path}", self.base));
        match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }

    /// Sends a request. Any status but a success is a `StatusError`.
    pub async fn send(request: RequestBuilder) -> anyhow::Result<Response> {
        let response = request.send().await.map_err(|error| match error.url().filter(|_| error.is_connect()) {
            Some(url) => {
                let no_server = NoServer(url.origin().ascii_serialization());
                anyhow::Error::msg(anyhow::Error::new(error).root_cause().to_string()).context(no_server)
            }
            None => error.without_url().into(),
        })?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = response.json::<serde_json::Value>().await.unwrap_or_default();
        let mut message =
            body["message"].as_str().map_or_else(|| format!("the server answered {status}"), str::to_owned);
        if status == StatusCode::UNAUTHORIZED {
            message += "; set TIDEPOOL_TOKEN, or TIDEPOOL_DATA_DIR to the server's data directory";
        }
        Err(StatusError { status, message }.into())
    }

    /// Sends a request, and parses the JSON response.
    pub async fn fetch<T: DeserializeOwned>(request: RequestBuilder) -> anyhow::Result<T> {
        Self::send(request).await?.json().await.context("the server's answer is not Tidepool's")
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        Self::fetch(self.request(Method::GET, path)).await
    }
}

impl StatusError {
    /// Whether `error` is a response with this status.
    pub fn is(error: &anyhow::Error, status: StatusCode) -> bool {
        error.downcast_ref::<Self>().is_some_and(|error| error.status == status)
    }
}
