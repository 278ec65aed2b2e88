//! Requests to the API server: their rate, their deadline, and what a failure means.

use std::{num::NonZeroU32, time::Duration};

use anyhow::{Context, ensure};
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use http::{
    Method, Request, Response, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER},
};
use hyper_util::{client::legacy::connect::HttpConnector, rt::TokioExecutor};
use kube::{client::ConfigExt, config::KubeConfigOptions};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use tokio::time::{Instant, timeout, timeout_at};
use tower::BoxError;

use super::objects::List;
use crate::{backend::BackendError, backoff::Jitter, config::KubernetesSettings};

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("Kubernetes answered {code}: {message}")]
    Status { code: u16, reason: String, message: String },
    #[error("cannot reach the Kubernetes API server: {0}")]
    Transport(String),
}

impl ApiError {
    pub fn is(&self, wanted: u16) -> bool {
        matches!(self, Self::Status { code, .. } if *code == wanted)
    }

    /// Not just any 404: a proxy gives one while it has no API server, and that must not end leases.
    pub fn not_found(&self) -> bool {
        matches!(self, Self::Status { reason, .. } if reason == "NotFound")
    }

    pub fn already_exists(&self) -> bool {
        matches!(self, Self::Status { reason, .. } if reason == "AlreadyExists")
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => {
                Self::Status { code: status.code, reason: status.reason, message: status.message }
            }
            other => Self::Transport(anyhow::Error::new(other).root_cause().to_string()),
        }
    }
}

impl From<ApiError> for BackendError {
    fn from(error: ApiError) -> Self {
        let (text, not_found) = (error.to_string(), error.not_found());
        let ApiError::Status { code, message, .. } = error else { return Self::Unreachable(text) };
        // A 403 has one reason for all its causes, so only the message tells them apart.
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
        // An API server that has just started denies what RBAC allows, and a new namespace lacks
        // its service account and its quota's status for a moment.
        let passing =
            ["in API group", "not yet ready to handle", "status unknown for quota", "looking up service account"];
        match code {
            _ if says(&["exceeded quota", "range is full", "database space exceeded"]) => Self::AtCapacity(text),
            403 if says(&passing) => Self::Unreachable(text),
            404 if !not_found => Self::Unreachable(text),
            401 | 408 | 409 | 410 | 429 => Self::Unreachable(text),
            400..500 => Self::Rejected(text),
            _ => Self::Unreachable(text),
        }
    }
}

/// A 429. The API server gives the pause only in a header, which kube's own errors drop.
#[derive(Debug, thiserror::Error)]
#[error("it is overloaded, and asks to wait {0} s")]
struct Throttled(u32);

impl Throttled {
    fn catch<B>(answer: Result<Response<B>, impl Into<BoxError>>) -> Result<Response<B>, BoxError> {
        let response = answer.map_err(Into::into)?;
        if response.status() != StatusCode::TOO_MANY_REQUESTS {
            return Ok(response);
        }
        let seconds = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        Err(Box::new(Self(seconds.unwrap_or(1).max(1))))
    }
}

/// Which requests one waits behind.
#[derive(Clone, Copy)]
pub enum Lane {
    Ordinary,
    /// Within the rate, but ahead of the queue: a client is waiting for it.
    Urgent,
    /// Outside the rate: the lock must not be lost to a backlog.
    Unlimited,
}

pub struct Api {
    client: kube::Client,
    pub server: String,
    pub namespace: String,
    limiter: DefaultDirectRateLimiter,
    /// The limiter wakes its waiters in no order; this is first come, first served.
    queue: tokio::sync::Mutex<()>,
    timeout: Duration,
}

const PAGE: usize = 500;
const LONGEST_QUEUE: Duration = Duration::from_secs(120);

impl Api {
    /// Reads the kubeconfig or the pod's service account. Sends nothing.
    pub async fn new(settings: &KubernetesSettings) -> anyhow::Result<Self> {
        let options = KubeConfigOptions { context: settings.context.clone(), ..KubeConfigOptions::default() };
        // A kubeconfig that was asked for and is broken must not fall back to another cluster.
        let named = options.context.is_some() || std::env::var_os("KUBECONFIG").is_some_and(|path| !path.is_empty());
        let config = match kube::Config::from_kubeconfig(&options).await {
            Ok(config) => config,
            Err(error) if named => {
                return Err(error).context("cannot use the kubeconfig (KUBECONFIG, TIDEPOOL_KUBERNETES_CONTEXT)");
            }
            Err(error) => kube::Config::incluster()
                .map_err(|_| error)
                .context("this is not a pod with a service account, and there is no usable kubeconfig (KUBECONFIG)")?,
        };
        let namespace = settings.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
        let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        ensure!(
            (1..=63).contains(&namespace.len()) && namespace.chars().all(plain),
            "{namespace:?} is not a namespace's name (TIDEPOOL_KUBERNETES_NAMESPACE)"
        );
        let client = build_client(&config).context("cannot use the Kubernetes credentials")?;
        Ok(Self::with(client, config.cluster_url.to_string(), namespace, settings))
    }

    fn with(client: kube::Client, server: String, namespace: String, settings: &KubernetesSettings) -> Self {
        let positive = |number| NonZeroU32::new(number).unwrap_or(NonZeroU32::MIN);
        let limiter =
            RateLimiter::direct(Quota::per_second(positive(settings.qps)).allow_burst(positive(settings.burst)));
        Self {
            client,
            server,
            namespace,
            limiter,
            queue: tokio::sync::Mutex::default(),
            timeout: settings.request_timeout,
        }
    }

    /// The path of `rest` among the namespace's core resources.
    pub fn path(&self, rest: &str) -> String {
        format!("/api/v1/namespaces/{}/{rest}", self.namespace)
    }

    async fn wait_turn(&self, lane: Lane) -> Result<(), ApiError> {
        let turn = async {
            let _place = match lane {
                Lane::Unlimited => return,
                Lane::Urgent => None,
                Lane::Ordinary => Some(self.queue.lock().await),
            };
            self.limiter.until_ready().await;
        };
        let backlog = |_| ApiError::Transport("too many requests wait for their turn (TIDEPOOL_KUBERNETES_QPS)".into());
        timeout(LONGEST_QUEUE, turn).await.map_err(backlog)
    }

    /// Sends the request by `send`, and again for as long as the API server asks for patience.
    pub async fn attempt<T>(
        &self,
        lane: Lane,
        request: Request<Vec<u8>>,
        send: impl for<'a> Fn(&'a kube::Client, Request<Vec<u8>>) -> futures_util::future::BoxFuture<'a, kube::Result<T>>,
    ) -> Result<T, ApiError> {
        self.wait_turn(lane).await?;
        let deadline = Instant::now() + self.timeout;
        loop {
            let pause = match timeout_at(deadline, send(&self.client, request.clone())).await {
                Err(_) => return Err(ApiError::Transport(format!("no answer in {:?}", self.timeout))),
                Ok(Ok(answer)) => return Ok(answer),
                Ok(Err(kube::Error::Service(error))) if let Some(&Throttled(seconds)) = error.downcast_ref() => {
                    let pause = Jitter::Longer(0.5).apply(Duration::from_secs(seconds.into()));
                    if Instant::now() + pause >= deadline {
                        let (reason, message) = ("TooManyRequests".into(), error.to_string());
                        return Err(ApiError::Status { code: 429, reason, message });
                    }
                    pause
                }
                Ok(Err(error)) => return Err(error.into()),
            };
            tokio::time::sleep(pause).await;
        }
    }

    async fn text(&self, lane: Lane, method: Method, path: &str, body: Option<&Value>) -> Result<String, ApiError> {
        let request = request(method, path, body)?;
        self.attempt(lane, request, |client, request| Box::pin(client.request_text(request))).await
    }

    /// A PATCH with an array is a JSON patch, and with an object a merge patch.
    pub async fn call<T: DeserializeOwned>(
        &self,
        lane: Lane,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<T, ApiError> {
        let text = self.text(lane, method, path, body).await?;
        serde_json::from_str(&text).map_err(|error| ApiError::Transport(format!("its answer is unreadable: {error}")))
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, ApiError> {
        self.call(Lane::Ordinary, Method::GET, path, None).await
    }

    pub async fn send<T: DeserializeOwned>(&self, method: Method, path: &str, body: &Value) -> Result<T, ApiError> {
        self.call(Lane::Ordinary, method, path, Some(body)).await
    }

    /// Already gone is success.
    pub async fn delete(&self, path: &str, options: &Value) -> Result<(), ApiError> {
        match self.send::<IgnoredAny>(Method::DELETE, path, options).await {
            Err(error) if !error.not_found() => Err(error),
            _ => Ok(()),
        }
    }

    /// Every page of one consistent listing.
    pub async fn list<T: DeserializeOwned>(&self, path: &str, query: &[(&str, &str)]) -> Result<List<T>, ApiError> {
        let query = encode(query);
        match self.pages(&format!("{path}?limit={PAGE}&{query}")).await {
            // etcd was compacted between two pages. One answer cannot expire.
            Err(error) if error.is(410) => self.get(&format!("{path}?{query}")).await,
            other => other,
        }
    }

    async fn pages<T: DeserializeOwned>(&self, first: &str) -> Result<List<T>, ApiError> {
        let mut all: List<T> = self.get(first).await?;
        while !all.metadata.next.is_empty() {
            let page: List<T> = self.get(&format!("{first}&{}", encode(&[("continue", &all.metadata.next)]))).await?;
            all.items.extend(page.items);
            all.metadata = page.metadata;
        }
        Ok(all)
    }
}

pub fn encode(query: &[(&str, &str)]) -> String {
    url::form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish()
}

pub fn request(method: Method, path: &str, body: Option<&Value>) -> Result<Request<Vec<u8>>, ApiError> {
    let content_type = match (&method, body) {
        (&Method::PATCH, Some(Value::Array(_))) => "application/json-patch+json",
        (&Method::PATCH, _) => "application/merge-patch+json",
        _ => "application/json",
    };
    Request::builder()
        .method(method)
        .uri(path)
        .header(CONTENT_TYPE, content_type)
        .header(http::header::USER_AGENT, concat!("tidepool/", env!("CARGO_PKG_VERSION")))
        .body(body.map(|body| body.to_string().into_bytes()).unwrap_or_default())
        .map_err(|error| ApiError::Transport(error.to_string()))
}

/// kube's own client leaves Nagle's algorithm on, which holds an agent's small frames back for 40 ms.
fn build_client(config: &kube::Config) -> kube::Result<kube::Client> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(Duration::from_secs(30)));
    let https = config.rustls_https_connector_with_connector(tcp)?;
    let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build(https);
    let service = tower::ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_result(Throttled::catch)
        .service(http);
    Ok(kube::Client::new(service, &config.default_namespace))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Talks to an API server that `answer` plays, given each request's query.
    fn api(mut answer: impl FnMut(&str) -> Response<String> + Send + 'static) -> Api {
        let server = tower::service_fn(move |request: Request<kube::client::Body>| {
            std::future::ready(Ok::<_, BoxError>(answer(request.uri().query().unwrap_or_default())))
        });
        let client = kube::Client::new(tower::ServiceExt::map_result(server, Throttled::catch), "n");
        Api::with(client, String::new(), "n".into(), &KubernetesSettings::default())
    }

    fn response(status: u16, body: impl ToString) -> Response<String> {
        Response::builder().status(status).body(body.to_string()).unwrap()
    }

    fn failure(code: u16, reason: &str) -> Response<String> {
        response(code, json!({"kind": "Status", "status": "Failure", "code": code, "reason": reason}))
    }

    #[tokio::test(start_paused = true)]
    async fn a_429_is_tried_again_after_the_pause_in_its_header_if_there_is_time() {
        let throttled_once = |seconds: u32| {
            let busy = Response::builder().status(429).header(RETRY_AFTER, seconds).body("Too many requests".into());
            let mut busy = busy.ok();
            api(move |_| busy.take().unwrap_or_else(|| response(200, 1)))
        };
        let began = Instant::now();
        assert_eq!(throttled_once(8).get::<u8>("/").await.unwrap(), 1);
        assert!((8..=12).contains(&began.elapsed().as_secs()));
        let error = BackendError::from(throttled_once(32).get::<u8>("/").await.unwrap_err());
        assert!(matches!(&error, BackendError::Unreachable(text) if text.contains("asks to wait 32 s")), "{error:?}");
    }

    #[tokio::test]
    async fn a_listing_joins_its_pages_and_starts_anew_if_they_expire() {
        let page = |items: &[u8], next: &str, version: &str| {
            response(200, json!({"items": items, "metadata": {"continue": next, "resourceVersion": version}}))
        };
        for (expires, items, version) in [(false, [1, 2], "5"), (true, [2, 3], "9")] {
            let api = api(move |query| match query {
                "limit=500&a=b" => page(&[1], "x+y", "5"),
                "limit=500&a=b&continue=x%2By" if expires => failure(410, "Expired"),
                "limit=500&a=b&continue=x%2By" => page(&[2], "", "5"),
                "a=b" => page(&[2, 3], "", "9"),
                _ => failure(400, "BadRequest"),
            });
            let list = api.list::<u8>("/", &[("a", "b")]).await.unwrap();
            assert_eq!((&list.items[..], &*list.metadata.resource_version), (&items[..], version));
        }
    }

    #[tokio::test]
    async fn only_the_api_servers_own_404_means_that_an_object_is_gone() {
        assert!(api(|_| failure(404, "NotFound")).delete("/", &json!({})).await.is_ok());
        let error = api(|_| response(404, "404 page not found")).delete("/", &json!({})).await.unwrap_err();
        assert!(matches!(error.into(), BackendError::Unreachable(_)));
    }

    #[test]
    fn refusals_are_classed_by_what_helps() {
        let class = |code, message: &str| match BackendError::from(ApiError::Status {
            code,
            reason: String::new(),
            message: message.into(),
        }) {
            BackendError::AtCapacity(_) => "pause",
            BackendError::Rejected(_) => "give up",
            _ => "retry",
        };
        assert_eq!(class(403, r#"pods "a" is forbidden: exceeded quota: q, requested: pods=1"#), "pause");
        assert_eq!(class(500, "failed to allocate a nodePort: range is full"), "pause");
        assert_eq!(class(403, r#"pods "a" is forbidden: failed quota: q: must specify limits.cpu"#), "give up");
        assert_eq!(class(403, r#"pods "a" is forbidden: violates PodSecurity "restricted:latest""#), "give up");
        assert_eq!(class(400, r#"admission webhook "w" denied the request"#), "give up");
        assert_eq!(class(500, r#"failed calling webhook "w""#), "retry");
        assert_eq!(class(403, r#"User "u" cannot list resource "pods" in API group """#), "retry");
        assert_eq!(class(409, r#"Operation cannot be fulfilled on resourcequotas "q""#), "retry");
    }
}
