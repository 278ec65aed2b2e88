//! A valid token as requests use it: with its rate limiter and its revocation.

use std::{num::NonZeroU32, ops::Deref, sync::Arc};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter, clock::Clock};
use tokio_util::sync::CancellationToken;

use super::{AuthError, Token};

/// An authenticated caller. It dereferences to its [`Token`], and all clones share one rate limiter.
#[derive(Clone)]
pub struct Identity(Arc<Shared>);

struct Shared {
    token: Token,
    rate_limiter: Option<DefaultDirectRateLimiter>,
    revoked: CancellationToken,
}

impl Identity {
    pub(super) fn new(token: Token) -> Self {
        let per_second = token.caps.requests_per_second.and_then(NonZeroU32::new);
        let rate_limiter = per_second.map(|per_second| RateLimiter::direct(Quota::per_second(per_second)));
        Self(Arc::new(Shared { token, rate_limiter, revoked: CancellationToken::new() }))
    }

    /// Counts one request against the cap `requestsPerSecond`.
    pub fn count_request(&self) -> Result<(), AuthError> {
        let Some(limiter) = &self.0.rate_limiter else { return Ok(()) };
        limiter.check().map_err(|refusal| AuthError::RateExceeded {
            token: self.name.clone(),
            per_second: self.caps.requests_per_second.unwrap_or_default(),
            retry_after: refusal.wait_time_from(limiter.clock().now()),
        })
    }

    /// Resolves when the token is revoked, so that a long-lived response can end then.
    pub async fn revoked(&self) {
        self.0.revoked.cancelled().await;
    }

    pub(super) fn revoke(&self) {
        self.0.revoked.cancel();
    }
}

impl Deref for Identity {
    type Target = Token;

    fn deref(&self) -> &Token {
        &self.0.token
    }
}
