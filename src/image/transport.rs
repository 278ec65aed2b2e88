//! HTTP toward a registry and its token service: deadlines, bounds, redirects and retries.
//!
//! oci-client's own client reads answers of any size, hides `Retry-After`, and takes every failure
//! of a token service for a refused login.

use std::{
    collections::HashMap,
    error::Error,
    io,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use reqwest::{
    Certificate, Client, Method, RequestBuilder, Response, StatusCode,
    header::{AUTHORIZATION, LOCATION, RETRY_AFTER},
    redirect::Policy,
};
use serde_json::Value;
use tokio::time::Instant;
use url::{Position, Url};

use super::{ImageError, Result, blocking, manifest::MAX_DOCUMENT, rejected, shown};
use crate::{
    backoff::{Backoff, Jitter},
    config::ImageSettings,
};

const MAX_REDIRECTS: usize = 10;

/// How often a request is tried, and the pauses between the tries.
struct Retries {
    attempts: u32,
    backoff: Backoff,
}

const AFTER_A_FAULT: Retries =
    Retries { attempts: 3, backoff: Backoff::new(Duration::from_millis(250), Duration::from_secs(1)) };
const AFTER_A_RATE_LIMIT: Retries = Retries {
    attempts: 5,
    backoff: Backoff::new(Duration::from_secs(1), Duration::from_secs(8)).jitter(Jitter::Longer(0.25)),
};

/// The least time between requests to a host that has answered 429. Some allow one request a second.
const PACE: Duration = Duration::from_millis(1100);

/// The HTTP client of one pull.
pub struct Transport {
    pub http: Client,
    /// The registry's host, with its port if it has an unusual one.
    pub host: String,
    timeout: Duration,
    /// The longest `Retry-After` so far, in seconds. It holds for all requests of a pull.
    asked_pause: AtomicU64,
    /// The hosts that have answered 429, each with the time from which it may be asked again.
    rate_limited: Mutex<HashMap<String, Instant>>,
}

impl Transport {
    pub async fn new(registry: &Url, plain: bool, settings: &ImageSettings) -> Result<Self> {
        let (timeout, settings) = (settings.timeout, settings.clone());
        let http = blocking(move || client(&settings, plain)).await?;
        Ok(Self { http, host: host_of(registry), timeout, asked_pause: 0.into(), rate_limited: Mutex::default() })
    }

    /// Repeats `work` after a transient fault, unless the registry asks for a pause longer than the timeout.
    pub async fn retry<T, F: Future<Output = Result<T>>>(&self, work: impl Fn() -> F) -> Result<T> {
        let mut attempt = 1;
        loop {
            let outcome = work().await;
            let asked = Duration::from_secs(self.asked_pause.load(Relaxed));
            let retries = if self.rate_limited.lock().is_empty() { AFTER_A_FAULT } else { AFTER_A_RATE_LIMIT };
            match outcome {
                Err(ImageError::Unreachable(cause)) if attempt < retries.attempts && asked <= self.timeout => {
                    tracing::warn!(%cause, attempt, "asking the registry again");
                    tokio::time::sleep(asked.max(retries.backoff.delay(attempt))).await;
                }
                outcome => return outcome,
            }
            attempt += 1;
        }
    }

    /// Sends a request and follows redirects. A status that tells of a transient fault is an error.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let unfit = |error| rejected(format!("cannot ask {}: {}", self.host, causes(error)));
        let mut request = request.build().map_err(unfit)?;
        // reqwest's own policy gives the login back to another host that redirects to itself.
        for _ in 0..=MAX_REDIRECTS {
            let repeated = request.try_clone().filter(|request| request.method() != Method::POST);
            let asked = request.url().clone();
            self.keep_pace(&asked).await;
            let response = self.with_timeout(&asked, self.http.execute(request)).await?;
            let (Some(mut repeated), Some(target)) = (repeated, redirect_target(&response)) else {
                return self.unless_transient_fault(response);
            };
            if target.origin() != asked.origin() {
                repeated.headers_mut().remove(AUTHORIZATION);
            }
            *repeated.url_mut() = target;
            request = repeated;
        }
        Err(rejected(format!("{} redirects more than {MAX_REDIRECTS} times", self.host)))
    }

    /// Waits for this request's turn, if its host limits the rate.
    async fn keep_pace(&self, url: &Url) {
        let start = self.rate_limited.lock().get_mut(&host_of(url)).map(|next| {
            let start = Instant::now().max(*next);
            *next = start + PACE;
            start
        });
        if let Some(start) = start {
            tokio::time::sleep_until(start).await;
        }
    }

    fn unless_transient_fault(&self, response: Response) -> Result<Response> {
        let status = response.status();
        if !matches!(status.as_u16(), 408 | 429 | 500 | 502..) {
            return Ok(response);
        }
        let mut text = format!("{} answered {status}", self.describe(response.url()));
        let header = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
        if let Some(seconds) = header.and_then(|header| seconds_to_wait(header, Timestamp::now())) {
            self.asked_pause.fetch_max(seconds, Relaxed);
            text += &format!(", and asks to wait {seconds} s");
        }
        if status == StatusCode::TOO_MANY_REQUESTS {
            self.rate_limited.lock().entry(host_of(response.url())).or_insert_with(|| Instant::now() + PACE);
            text += "; a login may raise its limit (TIDEPOOL_IMAGES_CREDENTIALS)";
        }
        Err(ImageError::Unreachable(text))
    }

    /// Reads the whole body, and stops where it passes the bound for a document.
    pub async fn document(&self, what: &str, mut response: Response) -> Result<Vec<u8>> {
        let url = response.url().clone();
        let read = async {
            let mut bytes = Vec::new();
            while let Some(chunk) = response.chunk().await? {
                bytes.extend(chunk);
                if bytes.len() as u64 > MAX_DOCUMENT {
                    return Ok(None);
                }
            }
            Ok(Some(bytes))
        };
        let bytes = self.with_timeout(&url, read).await?;
        bytes.ok_or_else(|| rejected(format!("its {what} is larger than {MAX_DOCUMENT} bytes")))
    }

    /// The error for an answer that is no success, with the registry's own words if it has any.
    pub async fn refusal(&self, response: Response) -> ImageError {
        let (host, status) = (self.describe(response.url()), response.status());
        let body = self.document("error", response).await.unwrap_or_default();
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        let said = body["errors"][0]["message"].as_str().map(|text| format!(": {}", shown(text.as_bytes())));
        rejected(format!("{host} answered {status}{}", said.unwrap_or_default()))
    }

    /// Names the host of `url` for a message, so that a CDN's or a token service's fault is not blamed on the registry.
    pub fn describe(&self, url: &Url) -> String {
        match host_of(url) {
            host if host == self.host => host,
            other => format!("{other} (to which {} refers)", self.host),
        }
    }

    async fn with_timeout<T>(&self, url: &Url, work: impl Future<Output = reqwest::Result<T>>) -> Result<T> {
        match tokio::time::timeout(self.timeout, work).await {
            Ok(Ok(done)) => Ok(done),
            Ok(Err(error)) if !error.is_timeout() => Err(explain(&self.describe(url), error)),
            _ => Err(ImageError::Unreachable(format!(
                "{} did not answer within {:?} (TIDEPOOL_IMAGES_TIMEOUT)",
                self.describe(url),
                self.timeout
            ))),
        }
    }
}

fn host_of(url: &Url) -> String {
    url[Position::BeforeHost..Position::AfterPort].to_owned()
}

fn redirect_target(response: &Response) -> Option<Url> {
    let location = response.headers().get(LOCATION).filter(|_| response.status().is_redirection())?;
    response.url().join(location.to_str().ok()?).ok()
}

fn explain(host: &str, error: reqwest::Error) -> ImageError {
    let (is_unfit, tls) = (error.is_builder(), tls_error(&error).cloned());
    let cause = causes(error);
    match tls {
        _ if is_unfit => rejected(format!("cannot ask {host}: {cause}")),
        Some(rustls::Error::InvalidCertificate(_)) => {
            rejected(format!("{host} is not trusted: {cause}; see TIDEPOOL_IMAGES_CA_FILE"))
        }
        Some(rustls::Error::InvalidMessage(_)) => {
            rejected(format!("{host} does not speak TLS; to allow that, list it in TIDEPOOL_IMAGES_PLAIN_HTTP"))
        }
        _ => ImageError::Unreachable(format!("cannot reach {host}: {cause}")),
    }
}

/// Finds the TLS error among an error's causes.
fn tls_error<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a rustls::Error> {
    // The `source` of an I/O error skips the error that it wraps.
    let cause: Option<&(dyn Error + 'static)> = match error.downcast_ref::<io::Error>() {
        Some(wrapper) => wrapper.get_ref().map(|inner| inner as _),
        None => error.source(),
    };
    error.downcast_ref().or_else(|| tls_error(cause?))
}

fn client(settings: &ImageSettings, plain: bool) -> Result<Client> {
    let mut authorities = Vec::new();
    if let Some(path) = &settings.ca_file {
        let unfit = |problem: String| rejected(format!("{} (TIDEPOOL_IMAGES_CA_FILE): {problem}", path.display()));
        let pem = crate::text::read_pem(path).map_err(|error| unfit(error.to_string()))?;
        authorities = Certificate::from_pem_bundle(&pem).map_err(|error| unfit(causes(error)))?;
        if authorities.is_empty() {
            return Err(unfit("it holds no PEM certificate".into()));
        }
    }
    let builder = || {
        let builder = crate::http_client::builder().user_agent(concat!("tidepool/", env!("CARGO_PKG_VERSION")));
        builder.redirect(Policy::none()).read_timeout(settings.timeout)
    };
    let client = match builder().tls_certs_merge(authorities.clone()).build() {
        // Plain HTTP must work on a host that has no root certificates.
        Err(_) if plain => builder().tls_certs_only(authorities).build(),
        other => other,
    };
    client.map_err(|error| rejected(format!("cannot set up TLS: {}", causes(error))))
}

/// Reads a `Retry-After` header, which holds seconds or a date.
fn seconds_to_wait(header: &str, now: Timestamp) -> Option<u64> {
    header.parse().ok().or_else(|| {
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(header).ok()?;
        Some(date.duration_since(now).as_secs().try_into().unwrap_or(0))
    })
}

/// Lists an error's causes without the URL, which can hold a signature after a redirect.
pub fn causes(error: reqwest::Error) -> String {
    let error = error.without_url();
    let chain = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_is_given_in_seconds_or_as_a_date() {
        let wait = |header| seconds_to_wait(header, "2027-01-01T08:00:00Z".parse().unwrap());
        assert_eq!(wait("7"), Some(7));
        assert_eq!(wait("Fri, 01 Jan 2027 08:02:00 GMT"), Some(120));
        assert_eq!(wait("Fri, 01 Jan 2027 07:00:00 GMT"), Some(0));
        assert_eq!(wait("soon"), None);
    }
}
