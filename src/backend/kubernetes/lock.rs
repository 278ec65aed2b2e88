//! The Lease that makes one server the active one.

use std::time::Duration;

use http::Method;
use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    client::{Api, Priority},
    error::{ApiError, Reason, Result},
};

pub const NAME: &str = "tidepool";

/// This server's side of the lock.
pub struct Lock {
    api: Api,
    /// The data directory's id, so that a restarted server still holds its lock.
    identity: String,
    duration: Duration,
    /// Locked during a renewal, so that none undoes the release.
    released: tokio::sync::Mutex<bool>,
}

fn holder(lease: &Value) -> &str {
    lease["spec"]["holderIdentity"].as_str().unwrap_or_default()
}

fn collection(api: &Api) -> String {
    format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", api.namespace)
}

/// Reads the Lease. Returns `Null` if there is none.
async fn read(api: &Api) -> Result<Value, ApiError> {
    match api.call(Priority::Unlimited, Method::GET, &format!("{}/{NAME}", collection(api)), None).await {
        Err(error) if error.is(Reason::NotFound) => Ok(Value::Null),
        other => other,
    }
}

impl Lock {
    pub fn new(api: Api, identity: &str, duration: Duration) -> Self {
        Self { api, identity: identity.into(), duration, released: tokio::sync::Mutex::default() }
    }

    /// Writes `new_holder` into the Lease, unless it has changed since it was read.
    async fn write(&self, mut lease: Value, new_holder: &str) -> Result<(), ApiError> {
        let api = &self.api;
        let (method, path) = if lease.is_null() {
            lease = json!({"metadata": {"name": NAME}});
            (Method::POST, collection(api))
        } else {
            (Method::PUT, format!("{}/{NAME}", collection(api)))
        };
        let now = format!("{:.6}", Timestamp::now());
        if holder(&lease) != new_holder {
            lease["spec"]["acquireTime"] = now.as_str().into();
        }
        lease["spec"]["holderIdentity"] = new_holder.into();
        lease["spec"]["renewTime"] = now.into();
        lease["spec"]["leaseDurationSeconds"] = self.duration.as_secs().into();
        api.call::<IgnoredAny>(Priority::Unlimited, method, &path, Some(&lease)).await.map(drop)
    }

    /// Waits for the lock. Another holder counts as dead once this server has seen no renewal for the
    /// whole duration. So no two clocks are compared, and an outage of the API server does not count.
    pub async fn acquire(&self) -> Result<()> {
        let mut watched: Option<(Value, Instant)> = None;
        loop {
            let lease = read(&self.api).await?;
            let since = match watched.take() {
                Some((spec, since)) if spec == lease["spec"] => since,
                _ => Instant::now(),
            };
            let duration = lease["spec"]["leaseDurationSeconds"].as_u64().map_or(self.duration, Duration::from_secs);
            if ["", &self.identity].contains(&holder(&lease)) || since.elapsed() >= duration {
                match self.write(lease, &self.identity).await {
                    Err(error) if error.is(Reason::Conflict) || error.is(Reason::AlreadyExists) => {}
                    other => return Ok(other?),
                }
            } else {
                watched = Some((lease["spec"].clone(), since));
            }
            sleep((self.duration / 10).min(Duration::from_secs(2))).await;
        }
    }

    /// Renews until another server is seen to hold the lock.
    pub async fn renew_until_lost(&self) {
        loop {
            sleep(self.duration / 5).await;
            let released = self.released.lock().await;
            if *released {
                continue;
            }
            let renew = async {
                let lease = read(&self.api).await?;
                if !["", &self.identity].contains(&holder(&lease)) {
                    return Ok(Some(holder(&lease).to_owned()));
                }
                self.write(lease, &self.identity).await.map(|()| None)
            };
            // A connection that hangs must leave time for another try.
            match tokio::time::timeout(self.duration / 2, renew).await {
                Ok(Ok(Some(holder))) => return tracing::warn!(holder, "another server has taken the Lease"),
                Ok(Ok(None)) => {}
                Ok(Err(error)) => tracing::debug!(%error, "could not renew the Lease"),
                Err(_) => tracing::debug!("renewing the Lease took too long"),
            }
        }
    }

    pub async fn release(&self) -> Result<(), ApiError> {
        *self.released.lock().await = true;
        let lease = read(&self.api).await?;
        if holder(&lease) == self.identity { self.write(lease, "").await } else { Ok(()) }
    }
}
