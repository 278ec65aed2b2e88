//! The extractors with which a route asks for a token.

use std::{
    future::{Ready, ready},
    ops::Deref,
    sync::Arc,
};

use actix_web::{
    FromRequest, HttpRequest,
    dev::Payload,
    http::{StatusCode, header},
};

use super::{Role, Token, Tokens, store::Entry};
use crate::{
    api::{ApiError, audit, shared},
    events::Audience,
    model::EnvironmentId,
};

/// Any valid token, within its request rate. It dereferences to its `name`, `role` and `caps`.
#[derive(Clone)]
pub struct Caller(Arc<Entry>);

impl Deref for Caller {
    type Target = Token;

    fn deref(&self) -> &Token {
        &self.0.token
    }
}

impl Caller {
    fn of(request: &HttpRequest) -> Result<Self, ApiError> {
        let caller = Self::identify(request)?;
        tracing::Span::current().record("token", &caller.name);
        caller.0.count_request()?;
        Ok(caller)
    }

    /// Does not count toward the token's request rate.
    pub fn identify(request: &HttpRequest) -> Result<Self, ApiError> {
        let tokens = shared::<Tokens>(request);
        if let Some(open) = tokens.open_access() {
            open.origins.check(request.headers())?;
            return Ok(Self(open.entry.clone()));
        }
        let refuse = |message| ApiError::new(StatusCode::UNAUTHORIZED, message);
        let secret = presented(request)
            .ok_or_else(|| refuse("send a token in the header Poseidon-Token, or as Authorization: Bearer"))?;
        tokens.find(secret).map(Self).ok_or_else(|| refuse("the token is wrong or revoked"))
    }

    pub fn is_admin(&self) -> bool {
        self.role == Role::Admin
    }

    pub fn require_admin(&self, what: &str) -> Result<(), ApiError> {
        self.require(self.is_admin(), || format!("is a client's, and {what} needs an admin's"))
    }

    pub fn require_environment(&self, id: EnvironmentId) -> Result<(), ApiError> {
        let allowed = self.caps.environments.as_ref().is_none_or(|ids| ids.contains(&id));
        self.require(allowed, || format!("may not use environment {id} (its cap environments)"))
    }

    pub fn require_privilege(&self, privileged: bool) -> Result<(), ApiError> {
        let allowed = !privileged || self.caps.privileged_execution != Some(false);
        self.require(allowed, || "may not act as root (its cap privilegedExecution)".into())
    }

    fn require(&self, allowed: bool, reason: impl FnOnce() -> String) -> Result<(), ApiError> {
        if allowed { Ok(()) } else { Err(ApiError::forbidden(format!("the token {} {}", self.name, reason()))) }
    }

    pub fn hears(&self, audience: &Audience) -> bool {
        match audience {
            Audience::Everyone => true,
            Audience::Owner(name) if *name == self.name => true,
            Audience::Owner(_) | Audience::Admins => self.is_admin(),
        }
    }

    /// Resolves when the token is revoked, for answers that go on for long.
    pub async fn revoked(&self) {
        self.0.revoked.cancelled().await;
    }
}

fn presented(request: &HttpRequest) -> Option<&[u8]> {
    let bearer = || {
        let (scheme, secret) = request.headers().get(header::AUTHORIZATION)?.as_bytes().split_at_checked(7)?;
        scheme.eq_ignore_ascii_case(b"Bearer ").then_some(secret.trim_ascii())
    };
    let poseidon = request.headers().get("poseidon-token").map(header::HeaderValue::as_bytes);
    poseidon.filter(|secret| !secret.is_empty()).or_else(bearer)
}

impl FromRequest for Caller {
    type Error = ApiError;
    type Future = Ready<Result<Self, ApiError>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        ready(Self::of(request))
    }
}

/// An admin's token. A request that may change something is logged with the token's name.
pub struct Admin(pub Caller);

impl FromRequest for Admin {
    type Error = ApiError;
    type Future = Ready<Result<Self, ApiError>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        ready(Caller::of(request).and_then(|caller| {
            caller.require_admin("this route")?;
            if !request.method().is_safe() {
                audit::begin(request, &caller.name);
            }
            Ok(Self(caller))
        }))
    }
}
