//! Posts results to `callbackUrl`, signed as the Standard Webhooks specification says.

use std::{collections::HashMap, io, sync::Arc, time::Duration};

use anyhow::Context;
use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use opentelemetry::KeyValue;
use reqwest::{Method, StatusCode, header, redirect};
use sha2::Sha256;
use tokio::task::{Id, JoinSet};
use tracing::Instrument;
use url::Url;
use uuid::Uuid;

use super::{
    error::RunError,
    outcome::Outcome,
    queue::ledger::{Ledger, now},
    report::{self, JsonView, View},
};
use crate::{
    backoff::{Backoff, Jitter},
    config::{RunSettings, Value, WebhookSecret, variable},
    model::{
        InvalidField,
        run::{Callback, CallbackStatus, Dialect, RunSummary},
    },
    spool::{Spool, Spooled},
    store::{
        Stores,
        runs::{PendingWebhook, RunStore, StoreError},
    },
};

const SECRET_FILE: &str = "webhook-secret";
const DAMAGED_SECRET: &str = "no webhook is sent while webhook-secret in the data directory is damaged";
const MAX_URL_BYTES: usize = 2048;
const AT_ONCE: usize = 64;
/// The most attempts at once for one token, and for one of its receivers, so that those which hang leave room.
const AT_ONCE_PER_TOKEN: usize = 16;
const AT_ONCE_PER_RECEIVER: usize = 4;
const MAX_DELAY: Duration = Duration::from_secs(12 * 3600);
/// The longest sleep, in case the wall clock is set or the store fails.
const POLL_INTERVAL: Duration = Duration::from_secs(5);

/// Makes the body of the callback for a run of Judge0's API. The server's start passes it in, since runs know no API.
#[derive(Clone, Copy)]
pub struct Judge0Callback(pub fn(&RunSummary, Option<&Outcome>) -> Vec<u8>);

impl View for Judge0Callback {
    fn name(&self) -> String {
        "judge0 callback".into()
    }

    fn render(self, summary: RunSummary, outcome: Option<Outcome>) -> Result<Vec<u8>, RunError> {
        Ok(self.0(&summary, outcome.as_ref()))
    }
}

/// Checks the URLs of webhooks, and sends them.
pub struct Webhooks {
    settings: RunSettings,
    /// Empty if the allow-list is, or if the file of the secret is damaged.
    secrets: Vec<WebhookSecret>,
    spool: Spool,
    judge0: Judge0Callback,
    /// `None` while the allow-list is empty.
    client: Option<reqwest::Client>,
}

/// Why an attempt failed.
struct Failure {
    cause: String,
    /// No further attempt would do better.
    last: bool,
    /// What the receiver asked for with `Retry-After`.
    wait: Duration,
}

impl Failure {
    fn new(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), last: false, wait: Duration::ZERO }
    }
}

impl Webhooks {
    pub async fn new(
        settings: &RunSettings,
        stores: &Stores,
        spool: Spool,
        judge0: Judge0Callback,
    ) -> anyhow::Result<Self> {
        let mut webhooks =
            Self { settings: settings.clone(), secrets: settings.webhook_secrets.clone(), spool, judge0, client: None };
        if settings.webhook_hosts.is_empty() {
            return Ok(webhooks);
        }
        if webhooks.secrets.is_empty() {
            let random = || [Uuid::new_v4().into_bytes(), Uuid::new_v4().into_bytes()].concat();
            let text = stores.secret(SECRET_FILE, format!("whsec_{}", STANDARD.encode(random()))).await?;
            match WebhookSecret::parse(&text, "") {
                Ok(secret) => webhooks.secrets.push(secret),
                Err(problem) => tracing::error!("{DAMAGED_SECRET}: it {problem}. Restore or remove it, and restart"),
            }
        }
        let client = crate::http_client::builder().redirect(redirect::Policy::none()).no_proxy();
        let client =
            client.timeout(settings.webhook_timeout).user_agent(concat!("Tidepool/", env!("CARGO_PKG_VERSION")));
        webhooks.client = Some(client.build().context("cannot make the client for webhooks")?);
        Ok(webhooks)
    }

    /// Parses a `callbackUrl`, and checks it against the allow-list.
    pub fn allowed(&self, text: &str) -> Result<Url, InvalidField> {
        let invalid = |problem| InvalidField::new("callbackUrl", problem);
        let url = (text.len() <= MAX_URL_BYTES).then(|| Url::parse(text).ok()).flatten();
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
        let url =
            url.ok_or_else(|| invalid(format!("must be an http or https URL of at most {MAX_URL_BYTES} bytes")))?;
        if self.settings.webhook_hosts.iter().any(|pattern| pattern.matches(&url)) {
            return Ok(url);
        }
        let (origin, setting) = (url.origin().ascii_serialization(), variable("runs.webhook_hosts"));
        Err(invalid(format!("{origin} is not on the server's allow-list ({setting})")))
    }

    /// Sends webhooks as they become due, and never returns. An attempt that is cut short is made again by the next server.
    pub async fn deliver(self: &Arc<Self>, ledger: &Arc<Ledger>) {
        let (mut attempts, mut under_way) = (JoinSet::new(), HashMap::<Id, PendingWebhook>::new());
        loop {
            let pending = ledger.store.pending_webhooks(AT_ONCE_PER_RECEIVER as u32 + 1).await;
            let mut idle = POLL_INTERVAL;
            for pending in pending.unwrap_or_default() {
                if let Ok(wait @ 1..) = u64::try_from(pending.due - now()) {
                    idle = idle.min(Duration::from_millis(wait));
                } else if has_room(&under_way, &pending) {
                    let span = tracing::info_span!("run.webhook", run = %pending.id, origin = pending.origin);
                    let attempt = self.clone().attempt(ledger.clone(), pending.clone()).instrument(span);
                    under_way.insert(attempts.spawn(attempt).id(), pending);
                }
            }
            tokio::select! {
                Some(joined) = attempts.join_next_with_id() => {
                    under_way.remove(&joined.map_or_else(|error| error.id(), |(task, ())| task));
                }
                () = ledger.webhook_due.notified() => {}
                () = tokio::time::sleep(idle) => {}
            }
        }
    }

    async fn attempt(self: Arc<Self>, ledger: Arc<Ledger>, pending: PendingWebhook) {
        let (attempts, failure) = (pending.attempts + 1, self.post(&ledger, &pending).await.err());
        let (status, next) = match &failure {
            None => (CallbackStatus::Delivered, None),
            Some(failure) if failure.last || attempts >= self.settings.webhook_attempts => {
                (CallbackStatus::Failed, None)
            }
            Some(failure) => {
                let delay = Backoff::new(self.settings.webhook_retry_delay, MAX_DELAY)
                    .factor(3)
                    .jitter(Jitter::Longer(0.1))
                    .delay_at_least(attempts, failure.wait);
                (CallbackStatus::Pending, Some(now() + delay.as_millis() as i64))
            }
        };
        let error = failure.map(|failure| failure.cause);
        if status == CallbackStatus::Failed {
            tracing::warn!(run = %pending.id, attempts, error, "gave up posting a run's result");
        }
        let outcome = if status == CallbackStatus::Pending { "retried" } else { status.as_str() };
        ledger.metrics.webhooks.add(1, &[KeyValue::new("outcome", outcome)]);
        let callback = Callback { status, attempts, error };
        // Until this is stored the webhook looks due, and would be sent again and again.
        loop {
            if ledger.store.record_webhook_attempt(pending.seq, callback.clone(), next).await.is_ok() {
                return;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    async fn post(self: &Arc<Self>, ledger: &Ledger, pending: &PendingWebhook) -> Result<(), Failure> {
        // The list may have changed since the run was accepted.
        let url = self.allowed(&pending.url).map_err(|error| Failure { last: true, ..Failure::new(error.problem) })?;
        let client = self.client.as_ref().expect("an allow-list with entries has a client");
        if self.secrets.is_empty() {
            return Err(Failure::new(DAMAGED_SECRET));
        }
        let run = pending.id;
        let (method, body) = loop {
            match self.message(&ledger.store, run).await {
                Ok(message) => break message,
                // The receiver is not at fault, so this costs it no attempt.
                Err(RunError::Store(StoreError::Unreachable(_))) => tokio::time::sleep(POLL_INTERVAL).await,
                Err(RunError::UnknownRun) => return Err(Failure { last: true, ..Failure::new("the run was erased") }),
                Err(error) => return Err(Failure::new(error)),
            }
        };
        let (id, timestamp) = (format!("msg_{}", run.simple()), Timestamp::now().as_second());
        let signature = signatures(&self.secrets, &id, timestamp, body.clone().chunks()).await.map_err(Failure::new)?;
        // Judge0 never repeats a callback that was answered, so its receivers do not expect a second one.
        let any_answer_is_final = method == Method::PUT;
        let request = client.request(method, url).header(header::CONTENT_TYPE, "application/json");
        let request = request.header("webhook-id", &id).header("webhook-timestamp", timestamp);
        let request = request.header("webhook-signature", signature).header(header::CONTENT_LENGTH, body.size());
        let request = request.body(body.whole().map_or_else(|| reqwest::Body::wrap_stream(body.chunks()), Into::into));
        // The URL may hold the receiver's own secret, so errors leave it out.
        let response = request.send().await.map_err(|error| anyhow::Error::new(error.without_url()));
        let response = response.map_err(|error| Failure::new(format!("{error:#}")))?;
        let status = response.status();
        if status.is_success() {
            return Ok(());
        }
        let wait = response.headers().get(header::RETRY_AFTER).and_then(|seconds| seconds.to_str().ok()?.parse().ok());
        let note = if status.is_redirection() { ", and redirects are not followed" } else { "" };
        Err(Failure {
            cause: format!("the receiver answered {}{note}", status.as_u16()),
            last: status == StatusCode::GONE || any_answer_is_final,
            wait: Duration::from_secs(wait.unwrap_or(0)),
        })
    }

    /// The method, and the run as JSON. That lacks the fields that change after its end, so each attempt sends the same.
    async fn message(&self, store: &RunStore, id: Uuid) -> Result<(Method, Spooled), RunError> {
        let (seq, summary) = store.find(id).await?.ok_or(RunError::UnknownRun)?;
        let run = (seq, RunSummary { callback: None, retried_as: None, ..summary });
        if run.1.dialect == Some(Dialect::Judge0) {
            return Ok((Method::PUT, report::render(store, &self.spool, run, self.judge0).await?));
        }
        Ok((Method::POST, report::render(store, &self.spool, run, JsonView { reveal: false }).await?))
    }
}

/// Whether an attempt at `next` may start beside those under way.
fn has_room(under_way: &HashMap<Id, PendingWebhook>, next: &PendingWebhook) -> bool {
    let same_token = || under_way.values().filter(|other| other.owner == next.owner);
    under_way.len() < AT_ONCE
        && same_token().all(|other| other.seq != next.seq)
        && same_token().count() < AT_ONCE_PER_TOKEN
        && same_token().filter(|other| other.origin == next.origin).count() < AT_ONCE_PER_RECEIVER
}

async fn signatures(
    secrets: &[WebhookSecret],
    id: &str,
    timestamp: i64,
    body: impl Stream<Item = io::Result<Bytes>>,
) -> io::Result<String> {
    let start = |secret: &WebhookSecret| {
        let mac = Hmac::<Sha256>::new_from_slice(secret.key()).expect("HMAC takes a key of any length");
        mac.chain_update(format!("{id}.{timestamp}."))
    };
    let mut macs: Vec<_> = secrets.iter().map(start).collect();
    let mut body = std::pin::pin!(body);
    while let Some(chunk) = body.try_next().await? {
        macs.iter_mut().for_each(|mac| mac.update(&chunk));
    }
    let signed = macs.into_iter().map(|mac| format!("v1,{}", STANDARD.encode(mac.finalize().into_bytes())));
    Ok(signed.collect::<Vec<_>>().join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The vector that the specification's reference libraries test with.
    #[tokio::test]
    async fn the_signature_is_that_of_the_standard() {
        let secret = WebhookSecret::parse("whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw", "").unwrap();
        let body = futures_util::stream::iter([r#"{"test": "#, "2432232314}"].map(|chunk| Ok(chunk.into())));
        let signed = signatures(&[secret], "msg_p5jXN8AQM9LWM0D4loKWxJek", 1614265330, body).await.unwrap();
        assert_eq!(signed, "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=");
    }
}
