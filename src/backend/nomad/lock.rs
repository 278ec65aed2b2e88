//! The lock on a Nomad variable that lets one server of a namespace be active.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    client::{Client, with_timeout},
    error::{ApiError, Reason},
};

pub const PATH: &str = "var/tidepool/leader";
/// The shortest that Nomad allows. It frees a lock after twice this plus the delay, so after 21 s.
const TTL: &str = "10s";
const LOCK_DELAY: &str = "1s";
const RENEW_INTERVAL: Duration = Duration::from_secs(2);
const ACQUIRE_INTERVAL: Duration = Duration::from_secs(1);
const CALL_TIMEOUT: Duration = Duration::from_secs(5);

/// This server's side of the lock.
pub struct Lock {
    client: Arc<Client>,
    /// The id of the data directory, so that a restarted server still holds its lock.
    id: String,
    held: AtomicBool,
    /// Whether another server has been seen to hold the lock. If so, this one never runs without it.
    contested: AtomicBool,
}

impl Lock {
    pub fn new(client: Arc<Client>, id: &str) -> Arc<Self> {
        Arc::new(Self { client, id: id.into(), held: AtomicBool::new(false), contested: AtomicBool::new(false) })
    }

    /// Acquires, renews or releases. The call goes ahead of all others, so that a busy server keeps its lock.
    async fn call(&self, operation: &str) -> Result<Value, ApiError> {
        let mut variable = json!({"Lock": {"ID": self.id, "TTL": TTL, "LockDelay": LOCK_DELAY}});
        if operation == "acquire" {
            variable["Items"] = json!({"host": crate::config::host_name(), "pid": std::process::id().to_string()});
        }
        let request = self.client.request(Method::PUT, PATH).query(&[(format!("lock-{operation}"), "")]);
        with_timeout(CALL_TIMEOUT, async { Ok(self.client.send(request.json(&variable)).await?.json().await?) }).await
    }

    /// Waits for the lock. The returned future renews it, and ends once another server holds it.
    pub async fn acquire(self: &Arc<Self>) -> Result<BoxFuture<'static, ()>, ApiError> {
        let cause = loop {
            match self.call("acquire").await {
                Ok(variable) if variable["Lock"].is_null() => break "this Nomad has no locks".into(),
                Ok(_) => {
                    self.held.store(true, Ordering::Relaxed);
                    return Ok(Arc::clone(self).renew_until_lost().boxed());
                }
                Err(error) if error.is(Reason::LockHeld) => {
                    if !self.contested.swap(true, Ordering::Relaxed) {
                        tracing::info!("another server holds the lock in Nomad; standing by");
                    }
                    tokio::time::sleep(ACQUIRE_INTERVAL).await;
                }
                Err(error) if error.is(Reason::Forbidden) => {
                    // A standby whose token has just been revoked must not join the active server.
                    if self.contested.load(Ordering::Relaxed) {
                        tracing::debug!("the token may not take the lock; still standing by");
                        return Err(error);
                    }
                    self.client.get::<Value>("jobs?per_page=1").await?;
                    break error.to_string();
                }
                Err(error) => return Err(error),
            }
        };
        tracing::warn!(cause, "running without the lock in Nomad: never start a second server on this namespace");
        Ok(std::future::pending().boxed())
    }

    async fn renew_until_lost(self: Arc<Self>) {
        loop {
            let refused = matches!(self.call("renew").await, Err(ApiError::Refused { .. }));
            // The lock may have expired while Nomad was out of reach, and still be free.
            if refused
                && self.held.load(Ordering::Relaxed)
                && self.call("acquire").await.is_err_and(|error| error.is(Reason::LockHeld))
            {
                self.held.store(false, Ordering::Relaxed);
                self.contested.store(true, Ordering::Relaxed);
                return;
            }
            tokio::time::sleep(RENEW_INTERVAL).await;
        }
    }

    pub async fn release(&self) {
        if self.held.swap(false, Ordering::Relaxed)
            && let Err(error) = self.call("release").await
        {
            tracing::warn!(%error, "cannot release the lock in Nomad; it expires by itself");
        }
    }
}
