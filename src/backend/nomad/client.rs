//! Calls to Nomad's HTTP API, each with a deadline.
//!
//! Requests and answers use the models of nomad-client-rs, except for whole jobs: its job model drops
//! the fields that it does not know, so a site's template would not survive it. Its `NomadClient` fits
//! no call. It cannot trust a private CA, sends the token through proxies and redirects, hides the
//! `X-Nomad-Index` header, and has no regions, exec, locks, plans or validation.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use nomad_client_rs::job::CreateJobResponse;
use reqwest::{
    Method, RequestBuilder, Response, StatusCode,
    header::{HeaderMap, HeaderValue},
};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, json};
use tokio::sync::{OwnedMutexGuard, OwnedSemaphorePermit, Semaphore};

use super::{
    error::{ApiError, Reason},
    tls::{ExpectedName, Tls},
};
use crate::{config::NomadSettings, keyed_locks::KeyedLocks};

pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// Nomad allows 100 connections from one address, and a standby or the command line may share ours.
const MAX_CONCURRENT_CALLS: usize = 24;

/// Nomad's answer to the validation of a job.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Validation {
    pub validation_errors: Option<Vec<String>>,
    #[serde(default)]
    pub warnings: String,
}

/// The connection to one namespace of a Nomad cluster.
pub struct Client {
    http: reqwest::Client,
    tls: Tls,
    pub address: String,
    pub namespace: String,
    region: Option<String>,
    headers: HeaderMap,
    calls: Arc<Semaphore>,
    /// A lock for each job that has a `JobWriter`.
    job_locks: KeyedLocks<String>,
}

impl Client {
    pub fn new(settings: &NomadSettings) -> anyhow::Result<Self> {
        ensure!(matches!(settings.addr.scheme(), "http" | "https"), "NOMAD_ADDR must start with http:// or https://");
        let namespace = settings.namespace.clone();
        ensure!(!matches!(namespace.as_str(), "" | "*"), "NOMAD_NAMESPACE must name one namespace");
        let mut headers = HeaderMap::new();
        if let Some(token) = &settings.token {
            let mut token = HeaderValue::from_str(token.expose().trim()).context("NOMAD_TOKEN must be ASCII text")?;
            token.set_sensitive(true);
            headers.insert("X-Nomad-Token", token);
        }
        let expected_name = match settings.tls_server_name.clone() {
            Some(name) => ExpectedName::Only(name.try_into().context("NOMAD_TLS_SERVER_NAME must be a host name")?),
            None => ExpectedName::Host,
        };
        let tls = Tls::load(settings)?;
        Ok(Self {
            http: http_client(&tls, settings.addr.scheme() == "https", expected_name)?,
            tls,
            address: settings.addr.as_str().trim_end_matches('/').into(),
            namespace,
            region: settings.region.clone(),
            headers,
            calls: Arc::new(Semaphore::new(MAX_CONCURRENT_CALLS)),
            job_locks: KeyedLocks::default(),
        })
    }

    /// Makes an HTTP client for the nodes of a region.
    pub fn http_client_for_nodes(&self, region: &str, secure: bool) -> anyhow::Result<reqwest::Client> {
        http_client(&self.tls, secure, ExpectedName::HostOr(format!("client.{region}.nomad").try_into()?))
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.request_at(&self.http, &self.address, method, path)
    }

    /// Builds a request to the Nomad agent at `address`, with our namespace, region and token.
    pub fn request_at(&self, http: &reqwest::Client, address: &str, method: Method, path: &str) -> RequestBuilder {
        let mut request = http.request(method, format!("{address}/v1/{path}")).query(&[("namespace", &self.namespace)]);
        if let Some(region) = &self.region {
            request = request.query(&[("region", region)]);
        }
        request.headers(self.headers.clone())
    }

    /// Sends a request ahead of the waiting calls, and leaves the body of a successful answer unread.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response, ApiError> {
        let response = request.send().await?;
        let status = response.status();
        if status.is_success() || status == StatusCode::SWITCHING_PROTOCOLS {
            return Ok(response);
        }
        let path = response.url().path().to_owned();
        let body = response.text().await.unwrap_or_default();
        Err(ApiError::refused(status, &body, &path, &self.namespace))
    }

    async fn permit(&self) -> OwnedSemaphorePermit {
        Arc::clone(&self.calls).acquire_owned().await.expect("the semaphore is never closed")
    }

    async fn send_and_parse<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<(T, HeaderMap), ApiError> {
        let mut response = self.send(request).await?;
        let headers = std::mem::take(response.headers_mut());
        match serde_json::from_slice(&response.bytes().await?) {
            Ok(body) => Ok((body, headers)),
            Err(error) => Err(ApiError::Transport(format!("the answer from {} is not Nomad's: {error}", self.address))),
        }
    }

    async fn call<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<(T, HeaderMap), ApiError> {
        with_timeout(REQUEST_TIMEOUT, async {
            let _permit = self.permit().await;
            self.send_and_parse(request).await
        })
        .await
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, ApiError> {
        Ok(self.call(self.request(Method::GET, path)).await?.0)
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl serde::Serialize) -> Result<T, ApiError> {
        Ok(self.call(self.request(Method::POST, path).json(body)).await?.0)
    }

    /// Reads a whole list, and returns it with the Raft index at which it was read.
    ///
    /// It asks for no pages: up to 1.10.0, Nomad compares an allocation's index with the page's token as
    /// text, and can give the same page for ever.
    pub async fn list<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &[(&str, &str)],
    ) -> Result<(Vec<T>, u64), ApiError> {
        let (items, headers) = self.call::<Option<Vec<T>>>(self.request(Method::GET, path).query(query)).await?;
        let index = headers.get("X-Nomad-Index").and_then(|index| index.to_str().ok()?.parse().ok());
        Ok((items.unwrap_or_default(), index.unwrap_or(0)))
    }

    /// Reads a job as raw JSON, so that it can be registered again whole.
    pub async fn job(&self, id: &str) -> Result<Option<Value>, ApiError> {
        match self.get(&format!("job/{id}")).await {
            Err(error) if error.is(Reason::JobNotFound) => Ok(None),
            other => other.map(Some),
        }
    }

    pub async fn validate(&self, job: &Value) -> Result<Validation, ApiError> {
        self.post("validate/job", &json!({"Job": job})).await
    }

    /// Waits until this server has no other write to the job under way.
    pub async fn writer(self: &Arc<Self>, id: &str) -> Result<JobWriter, ApiError> {
        let guard = with_timeout(REQUEST_TIMEOUT, async { Ok(self.job_locks.lock(id.into()).await) }).await?;
        Ok(JobWriter { client: Arc::clone(self), id: id.into(), guard: Arc::new(guard) })
    }
}

/// The only way to change a job. At most one exists for each job at a time.
///
/// Before 2.0.1, Nomad checks a registration's index outside its state store. Two overlapping writes
/// can then both succeed, and a registration that overlaps a purge can bring the job back.
pub struct JobWriter {
    client: Arc<Client>,
    id: String,
    guard: Arc<OwnedMutexGuard<()>>,
}

impl JobWriter {
    /// Registers the job. With `index`, its modify index must still be that; 0 means that it must not exist.
    pub async fn register(&self, job: &Value, index: Option<u64>) -> Result<CreateJobResponse, ApiError> {
        let body = json!({"Job": job, "EnforceIndex": index.is_some(), "JobModifyIndex": index.unwrap_or(0)});
        self.write(self.client.request(Method::POST, "jobs").json(&body)).await
    }

    /// Removes the job. A job that is already gone is no error.
    pub async fn purge(&self) -> Result<(), ApiError> {
        let request = self.client.request(Method::DELETE, &format!("job/{}", self.id)).query(&[("purge", "true")]);
        match self.write::<IgnoredAny>(request).await {
            Err(error) if error.is(Reason::JobNotFound) => Ok(()),
            other => other.map(drop),
        }
    }

    /// Sends the request from a task of its own, which keeps the job locked until Nomad has answered,
    /// even if the caller is dropped.
    async fn write<T: DeserializeOwned + Send + 'static>(&self, request: RequestBuilder) -> Result<T, ApiError> {
        let permit = with_timeout(REQUEST_TIMEOUT, async { Ok(self.client.permit().await) }).await?;
        let client = Arc::clone(&self.client);
        let guard = Arc::clone(&self.guard);
        let task = tokio::spawn(async move {
            let answer = with_timeout(REQUEST_TIMEOUT, client.send_and_parse(request)).await;
            drop((guard, permit));
            answer
        });
        let answer = task.await.map_err(|error| ApiError::Transport(format!("the call to Nomad ended: {error}")))?;
        Ok(answer?.0)
    }
}

fn http_client(tls: &Tls, secure: bool, expected_name: ExpectedName) -> anyhow::Result<reqwest::Client> {
    let builder = crate::http_client::builder()
        .no_proxy()
        // The token must not follow a redirect.
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(Duration::from_secs(5))
        .pool_max_idle_per_host(MAX_CONCURRENT_CALLS);
    // Plain HTTP must work on a host that has no root certificates.
    let builder = if secure { tls.apply(builder, expected_name)? } else { builder.tls_certs_only([]) };
    builder.build().context("cannot set up connections to Nomad")
}

pub async fn with_timeout<T>(limit: Duration, call: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
    match tokio::time::timeout(limit, call).await {
        Ok(answer) => answer,
        Err(_) => Err(ApiError::Transport(format!("Nomad did not answer within {} s", limit.as_secs()))),
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::{
        io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
        net::TcpListener,
    };

    use super::*;
    use crate::backend::BackendError;

    /// Lists allocations at an agent that gives this answer. Also returns the request's first line.
    async fn list(head: &str, body: &str) -> (Result<(Vec<u8>, u64), ApiError>, String) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let addr = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
        let client = Client::new(&NomadSettings { addr, ..NomadSettings::default() }).unwrap();
        let agent = async move {
            let mut lines = BufReader::new(listener.accept().await.unwrap().0).lines();
            let first = lines.next_line().await.unwrap().unwrap();
            while lines.next_line().await.unwrap().is_some_and(|line| !line.is_empty()) {}
            lines.get_mut().write_all(format!("HTTP/1.0 {head}\r\n\r\n{body}").as_bytes()).await.unwrap();
            first
        };
        tokio::join!(client.list("allocations", &[]), agent)
    }

    #[tokio::test]
    async fn a_list_is_asked_for_whole() {
        let (listed, request) = list("200 OK\r\nX-Nomad-Index: 7", "[1, 2]").await;
        assert_eq!(listed.unwrap(), (vec![1, 2], 7));
        assert_eq!(request, "GET /v1/allocations?namespace=default HTTP/1.1");
    }

    #[tokio::test]
    async fn refusals_are_classified_by_what_the_caller_does_next() {
        let paused = "Job registration, dispatch, and scale are disabled by the scheduler configuration";
        for (status, body, class, words) in [
            ("500", "1 error occurred:\n\t* job is in nonexistent node pool", "give up", "occurred: job is in"),
            ("400", "Failed to parse job", "give up", "Failed to parse"),
            ("403", "Permission denied", "give up", "NOMAD_TOKEN"),
            ("403", paused, "pause", "Nomad says: Job registration"),
            ("500", "No cluster leader", "retry", "No cluster leader"),
            ("502", "", "retry", "502 Bad Gateway"),
            ("408", "", "retry", "408"),
            ("429", "", "retry", "http_max_conns_per_client"),
            ("200", "<html>", "retry", "is not Nomad's"),
        ] {
            let error = BackendError::from(list(&format!("{status} X"), body).await.0.unwrap_err());
            let found = match error {
                BackendError::AtCapacity(_) => "pause",
                BackendError::Rejected(_) => "give up",
                _ => "retry",
            };
            assert!(found == class && error.to_string().contains(words), "{status} {body}: {error:?}");
        }
    }

    #[tokio::test]
    async fn a_write_whose_caller_has_gone_still_holds_back_the_next_write_to_that_job() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let addr = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
        let client = Arc::new(Client::new(&NomadSettings { addr, ..NomadSettings::default() }).unwrap());
        let writer = client.writer("a").await.unwrap();
        let job = json!({});
        let unanswered = tokio::select! {
            _ = writer.register(&job, Some(7)) => panic!("nothing has answered"),
            accepted = listener.accept() => accepted.unwrap(),
        };
        drop(writer);
        assert!(client.writer("b").now_or_never().is_some());
        assert!(client.writer("a").now_or_never().is_none());
        drop(unanswered);
        client.writer("a").await.unwrap();
    }
}
