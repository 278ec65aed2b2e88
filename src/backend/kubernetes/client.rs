//! Requests to the API server: their rate and their deadline.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use futures_util::future::BoxFuture;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use http::{
    Method, Request, Response, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER},
};
use hyper_util::{client::legacy::connect::HttpConnector, rt::TokioExecutor};
use kube::{
    client::ConfigExt,
    config::{AuthInfo, KubeConfigOptions},
};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use tokio::time::{Instant, timeout, timeout_at};
use tower::BoxError;

use super::error::{ApiError, Reason};
use crate::{backoff::Jitter, config::KubernetesSettings};

/// The longest that a request waits for its turn under the rate limit.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(120);

/// A 429, with the seconds to wait. The API server gives those only in a header, which kube's errors drop.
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

/// How a request is treated by the rate limit.
#[derive(Clone, Copy)]
pub enum Priority {
    Normal,
    /// It counts against the rate, but skips the queue, because a client is waiting for it.
    Urgent,
    /// It does not count against the rate, so that a backlog cannot cost the lock.
    Unlimited,
}

/// The connection to one namespace of the API server. Clones share the rate limit.
#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    pub server: String,
    pub namespace: String,
    limiter: Arc<DefaultDirectRateLimiter>,
    /// Makes normal requests wait in order of arrival. The limiter itself wakes them in no order.
    queue: Arc<tokio::sync::Mutex<()>>,
    timeout: Duration,
}

impl Api {
    /// Reads the kubeconfig or the pod's service account. Sends nothing.
    pub async fn new(settings: &KubernetesSettings) -> anyhow::Result<Self> {
        let options = KubeConfigOptions { context: settings.context.clone(), ..KubeConfigOptions::default() };
        // A kubeconfig that was asked for and is broken must not fall back to another cluster.
        let named = options.context.is_some() || std::env::var_os("KUBECONFIG").is_some_and(|path| !path.is_empty());
        let mut config = match kube::Config::from_kubeconfig(&options).await {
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
        embed_identity(&mut config.auth_info);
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
            limiter: Arc::new(limiter),
            queue: Arc::default(),
            timeout: settings.request_timeout,
        }
    }

    /// The path of `rest` among the namespace's core resources.
    pub fn path(&self, rest: &str) -> String {
        format!("/api/v1/namespaces/{}/{rest}", self.namespace)
    }

    async fn wait_turn(&self, priority: Priority) -> Result<(), ApiError> {
        let turn = async {
            let _place = match priority {
                Priority::Unlimited => return,
                Priority::Urgent => None,
                Priority::Normal => Some(self.queue.lock().await),
            };
            self.limiter.until_ready().await;
        };
        let backlog = |_| ApiError::Transport("too many requests wait for their turn (TIDEPOOL_KUBERNETES_QPS)".into());
        timeout(QUEUE_TIMEOUT, turn).await.map_err(backlog)
    }

    /// Sends the request with `send`. After a 429 it tries again, if the deadline leaves time for that.
    pub async fn send_raw<T>(
        &self,
        priority: Priority,
        request: Request<Vec<u8>>,
        send: impl for<'a> Fn(&'a kube::Client, Request<Vec<u8>>) -> BoxFuture<'a, kube::Result<T>>,
    ) -> Result<T, ApiError> {
        self.wait_turn(priority).await?;
        let deadline = Instant::now() + self.timeout;
        loop {
            let pause = match timeout_at(deadline, send(&self.client, request.clone())).await {
                Err(_) => return Err(ApiError::Transport(format!("no answer in {:?}", self.timeout))),
                Ok(Ok(answer)) => return Ok(answer),
                Ok(Err(kube::Error::Service(error))) if let Some(&Throttled(seconds)) = error.downcast_ref() => {
                    let pause = Jitter::Longer(0.5).apply(Duration::from_secs(seconds.into()));
                    if Instant::now() + pause >= deadline {
                        return Err(ApiError::refused(429, "TooManyRequests", error.to_string()));
                    }
                    pause
                }
                Ok(Err(error)) => return Err(error.into()),
            };
            tokio::time::sleep(pause).await;
        }
    }

    async fn text(
        &self,
        priority: Priority,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<String, ApiError> {
        let request = request(method, path, body)?;
        self.send_raw(priority, request, |client, request| Box::pin(client.request_text(request))).await
    }

    /// Sends a request and parses its answer. A PATCH is a JSON patch if `body` is an array, else a merge patch.
    pub async fn call<T: DeserializeOwned>(
        &self,
        priority: Priority,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<T, ApiError> {
        let text = self.text(priority, method, path, body).await?;
        serde_json::from_str(&text).map_err(|error| ApiError::Transport(format!("its answer is unreadable: {error}")))
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, ApiError> {
        self.call(Priority::Normal, Method::GET, path, None).await
    }

    pub async fn send<T: DeserializeOwned>(&self, method: Method, path: &str, body: &Value) -> Result<T, ApiError> {
        self.call(Priority::Normal, method, path, Some(body)).await
    }

    /// Deletes an object. One that is already gone is no error.
    pub async fn delete(&self, path: &str, options: &Value) -> Result<(), ApiError> {
        match self.send::<IgnoredAny>(Method::DELETE, path, options).await {
            Err(error) if !error.is(Reason::NotFound) => Err(error),
            _ => Ok(()),
        }
    }
}

/// Encodes a query string.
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

/// Reads the files of the client's certificate and key for kube, which would miss what follows a byte-order mark.
/// A file that cannot be read is left to kube, which names it in its error.
fn embed_identity(user: &mut AuthInfo) {
    let read = |file: Option<&str>| crate::text::read_pem(file?).ok().map(|pem| STANDARD.encode(pem));
    if user.client_certificate_data.is_none() {
        user.client_certificate_data = read(user.client_certificate.as_deref());
    }
    if user.client_key_data.is_none() {
        user.client_key_data = read(user.client_key.as_deref()).map(Into::into);
    }
}

/// Builds the client without Nagle's algorithm, which kube leaves on. It would delay an agent's small frames by 40 ms.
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

/// A scripted API server, for the unit tests of this backend.
#[cfg(test)]
pub mod mock {
    use serde_json::json;

    use super::*;

    /// Gives an `Api` whose requests are answered by `answer`.
    pub fn api(answer: impl FnMut(&Request<String>) -> Response<String> + Send + 'static) -> Api {
        let answer = Arc::new(parking_lot::Mutex::new(answer));
        let server = tower::service_fn(move |request: Request<kube::client::Body>| {
            let answer = Arc::clone(&answer);
            async move {
                let (parts, body) = request.into_parts();
                let body = String::from_utf8(body.collect_bytes().await?.into())?;
                Ok::<_, BoxError>((*answer.lock())(&Request::from_parts(parts, body)))
            }
        });
        let client = kube::Client::new(tower::ServiceExt::map_result(server, Throttled::catch), "n");
        Api::with(client, String::new(), "n".into(), &KubernetesSettings::default())
    }

    pub fn response(status: u16, body: impl ToString) -> Response<String> {
        Response::builder().status(status).body(body.to_string()).unwrap()
    }

    pub fn failure(code: u16, reason: &str) -> Response<String> {
        response(code, json!({"kind": "Status", "status": "Failure", "code": code, "reason": reason}))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{mock::*, *};
    use crate::backend::BackendError;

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

    #[test]
    fn a_client_certificate_and_key_lose_their_byte_order_mark_and_embedded_ones_come_first() {
        let pem = "-----BEGIN ANY-----\r\nAQID\r\n-----END ANY-----\r\n";
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("\u{feff}{pem}")).unwrap();
        for (name, embedded) in [("client-certificate", "client-certificate-data"), ("client-key", "client-key-data")] {
            let given_to_kube = |user: Value| {
                let mut user: AuthInfo = serde_json::from_value(user).unwrap();
                embed_identity(&mut user);
                serde_json::to_value(user).unwrap()[embedded].clone()
            };
            assert_eq!(given_to_kube(json!({name: file.path()})), STANDARD.encode(pem));
            assert_eq!(given_to_kube(json!({name: file.path(), embedded: "AQID"})), "AQID");
        }
    }

    #[tokio::test]
    async fn only_the_api_servers_own_404_means_that_an_object_is_gone() {
        assert!(api(|_| failure(404, "NotFound")).delete("/", &json!({})).await.is_ok());
        let error = api(|_| response(404, "404 page not found")).delete("/", &json!({})).await.unwrap_err();
        assert!(matches!(error.into(), BackendError::Unreachable(_)));
    }
}
