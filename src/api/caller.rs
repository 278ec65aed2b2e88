//! The extractors with which a route asks for a token.

use std::{
    future::{Ready, ready},
    ops::Deref,
};

use actix_web::{
    FromRequest, HttpMessage, HttpRequest,
    dev::Payload,
    http::{StatusCode, header},
};

use super::{ApiError, app_data::app_data, audit, origin::OriginPolicy};
use crate::auth::{Identity, Tokens};

/// The sender of a request: any valid token, within its request rate. It dereferences to that token.
#[derive(Clone)]
pub struct Caller(Identity);

impl Deref for Caller {
    type Target = Identity;

    fn deref(&self) -> &Identity {
        &self.0
    }
}

impl Caller {
    /// Authenticates a request, counts it toward the token's rate, and leaves the caller in it for the log.
    fn admit(request: &HttpRequest) -> Result<Self, ApiError> {
        Self::admit_as(request, Self::authenticate(request)?.0)
    }

    /// Like `admit`, for a request whose token has been found in another way.
    pub(super) fn admit_as(request: &HttpRequest, identity: Identity) -> Result<Self, ApiError> {
        let caller = Self(identity);
        request.extensions_mut().insert(caller.clone());
        caller.count_request()?;
        Ok(caller)
    }

    /// Authenticates a request without counting it toward the token's rate.
    pub fn authenticate(request: &HttpRequest) -> Result<Self, ApiError> {
        let tokens = app_data::<Tokens>(request);
        if let Some(anonymous) = tokens.anonymous() {
            app_data::<OriginPolicy>(request).check(request.headers())?;
            return Ok(Self(anonymous.clone()));
        }
        let Some(secret) = presented_secret(request) else {
            let message = "send a token in the header Poseidon-Token, or as Authorization: Bearer";
            return Err(ApiError::new(StatusCode::UNAUTHORIZED, message));
        };
        Ok(Self(tokens.authenticate(secret)?))
    }
}

fn presented_secret(request: &HttpRequest) -> Option<&[u8]> {
    if let Some(secret) = request.headers().get("poseidon-token").filter(|secret| !secret.is_empty()) {
        return Some(secret.as_bytes());
    }
    let (scheme, secret) = request.headers().get(header::AUTHORIZATION)?.as_bytes().split_at_checked(7)?;
    scheme.eq_ignore_ascii_case(b"Bearer ").then_some(secret.trim_ascii())
}

impl FromRequest for Caller {
    type Error = ApiError;
    type Future = Ready<Result<Self, ApiError>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        ready(Self::admit(request))
    }
}

/// A caller with an admin's token. A request that may change something is written to the audit log.
pub struct Admin;

impl Admin {
    fn admit(request: &HttpRequest) -> Result<Self, ApiError> {
        let caller = Caller::admit(request)?;
        caller.require_admin("this route")?;
        if !request.method().is_safe() {
            audit::begin(request, &caller.name);
        }
        Ok(Self)
    }
}

impl FromRequest for Admin {
    type Error = ApiError;
    type Future = Ready<Result<Self, ApiError>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        ready(Self::admit(request))
    }
}
