//! HTTP toward a registry and its token service: deadlines, bounds, redirects and further tries.
//!
//! oci-client's own client reads answers of any size, hides `Retry-After`, and takes every failure
//! of a token service for a refused login.

use std::{
    error::Error,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use jiff::Timestamp;
use reqwest::{
    Certificate, Client, Method, RequestBuilder, Response, StatusCode,
    header::{AUTHORIZATION, LOCATION, RETRY_AFTER},
    redirect::Policy,
};
use serde_json::Value;

use super::{ImageError, Result, blocking, manifest::MAX_DOCUMENT, rejected, shown};
use crate::config::ImageSettings;

const ATTEMPTS: u32 = 3;
const MAX_REDIRECTS: usize = 10;

pub struct Transport {
    pub http: Client,
    /// As in the image's name.
    pub host: String,
    timeout: Duration,
    /// The longest `Retry-After` so far, in seconds. It holds for all requests of a pull.
    asked_pause: AtomicU64,
}

impl Transport {
    pub async fn new(host: &str, plain: bool, settings: &ImageSettings) -> Result<Self> {
        let (timeout, settings) = (settings.timeout, settings.clone());
        let http = blocking(move || client(&settings, plain)).await?;
        Ok(Self { http, host: host.into(), timeout, asked_pause: 0.into() })
    }

    /// Does `work` again after a passing fault, unless the registry asks for more than the timeout.
    pub async fn retry<T, F: Future<Output = Result<T>>>(&self, work: impl Fn() -> F) -> Result<T> {
        for attempt in 1..ATTEMPTS {
            let outcome = work().await;
            let asked = Duration::from_secs(self.asked_pause.load(Relaxed));
            match outcome {
                Err(ImageError::Unreachable(cause)) if asked <= self.timeout => {
                    tracing::warn!(%cause, attempt, "asking the registry again");
                    tokio::time::sleep(asked.max(Duration::from_millis(125 << attempt))).await;
                }
                outcome => return outcome,
            }
        }
        work().await
    }

    /// Any answer but a redirect or a passing fault.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let mut request = request.build().map_err(|error| self.explain(error))?;
        // reqwest's own policy gives the login back to another host that redirects to itself.
        for _ in 0..=MAX_REDIRECTS {
            let next = request.try_clone().filter(|request| request.method() != Method::POST);
            let response = self.within(self.http.execute(request)).await?;
            let location = || response.url().join(response.headers().get(LOCATION)?.to_str().ok()?).ok();
            let (Some(mut next), true, Some(url)) = (next, response.status().is_redirection(), location()) else {
                return self.unless_passing_fault(response);
            };
            if url.origin() != next.url().origin() {
                next.headers_mut().remove(AUTHORIZATION);
            }
            *next.url_mut() = url;
            request = next;
        }
        Err(rejected(format!("{} redirects more than {MAX_REDIRECTS} times", self.host)))
    }

    fn unless_passing_fault(&self, response: Response) -> Result<Response> {
        let status = response.status();
        if !matches!(status.as_u16(), 408 | 429 | 500 | 502..) {
            return Ok(response);
        }
        let mut text = format!("{} answered {status}", self.host);
        let header = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
        if let Some(seconds) = header.and_then(|header| seconds_to_wait(header, Timestamp::now())) {
            self.asked_pause.fetch_max(seconds, Relaxed);
            text += &format!(", and asks to wait {seconds} s");
        }
        if status == StatusCode::TOO_MANY_REQUESTS {
            text += "; a login may raise its limit (TIDEPOOL_IMAGES_CREDENTIALS)";
        }
        Err(ImageError::Unreachable(text))
    }

    /// The whole body. Reading stops where it passes the bound.
    pub async fn document(&self, what: &str, mut response: Response) -> Result<Vec<u8>> {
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
        self.within(read).await?.ok_or_else(|| rejected(format!("its {what} is larger than {MAX_DOCUMENT} bytes")))
    }

    /// The error for an answer that is no success, with the registry's own words if it has any.
    pub async fn refusal(&self, response: Response) -> ImageError {
        let status = response.status();
        let body = self.document("error", response).await.unwrap_or_default();
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        let said = body["errors"][0]["message"].as_str().map(|text| format!(": {}", shown(text.as_bytes())));
        rejected(format!("{} answered {status}{}", self.host, said.unwrap_or_default()))
    }

    async fn within<T>(&self, work: impl Future<Output = reqwest::Result<T>>) -> Result<T> {
        match tokio::time::timeout(self.timeout, work).await {
            Ok(Ok(done)) => Ok(done),
            Ok(Err(error)) if !error.is_timeout() => Err(self.explain(error)),
            _ => Err(ImageError::Unreachable(format!(
                "{} did not answer within {:?} (TIDEPOOL_IMAGES_TIMEOUT)",
                self.host, self.timeout
            ))),
        }
    }

    fn explain(&self, error: reqwest::Error) -> ImageError {
        let (host, unfit) = (&self.host, error.is_builder());
        match causes(error) {
            cause if unfit => rejected(format!("cannot ask {host}: {cause}")),
            cause if cause.contains("certificate") => {
                rejected(format!("{host} is not trusted: {cause}; see TIDEPOOL_IMAGES_CA_FILE"))
            }
            cause if cause.contains("corrupt message") => {
                rejected(format!("{host} does not speak TLS; to allow that, list it in TIDEPOOL_IMAGES_PLAIN_HTTP"))
            }
            cause => ImageError::Unreachable(format!("cannot reach {host}: {cause}")),
        }
    }
}

fn client(settings: &ImageSettings, plain: bool) -> Result<Client> {
    let mut authorities = Vec::new();
    if let Some(path) = &settings.ca_file {
        let unfit = |problem: String| rejected(format!("{} (TIDEPOOL_IMAGES_CA_FILE): {problem}", path.display()));
        let pem = std::fs::read(path).map_err(|error| unfit(error.to_string()))?;
        authorities = Certificate::from_pem_bundle(crate::text::decode_lossy(&pem).as_bytes())
            .map_err(|error| unfit(causes(error)))?;
        if authorities.is_empty() {
            return Err(unfit("it holds no PEM certificate".into()));
        }
    }
    let builder = || {
        let builder = Client::builder().user_agent(concat!("tidepool/", env!("CARGO_PKG_VERSION")));
        builder.redirect(Policy::none()).read_timeout(settings.timeout)
    };
    let client = match builder().tls_certs_merge(authorities.clone()).build() {
        // Plain HTTP must work on a host that has no root certificates.
        Err(_) if plain => builder().tls_certs_only(authorities).build(),
        other => other,
    };
    client.map_err(|error| rejected(format!("cannot set up TLS: {}", causes(error))))
}

/// `Retry-After` holds seconds or a date.
fn seconds_to_wait(header: &str, now: Timestamp) -> Option<u64> {
    header.parse().ok().or_else(|| {
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(header).ok()?;
        Some(date.duration_since(now).as_secs().try_into().unwrap_or(0))
    })
}

/// Without the URL, which can hold a signature after a redirect.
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
