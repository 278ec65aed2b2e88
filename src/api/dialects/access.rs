//! Finds out as which token a request to a foreign API acts: one that it presents, or the listener's guest.

use std::{
    future::{Ready, ready},
    num::NonZeroU32,
    ops::Deref,
    sync::LazyLock,
};

use actix_web::{
    FromRequest, HttpRequest,
    dev::Payload,
    http::{StatusCode, header},
};
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};

use super::input::decode_base64;
use crate::{
    api::{
        ApiError, Caller, Query, State, app_data::app_data, origin::OriginPolicy, runs::submitter, surface::Surface,
    },
    auth::{AuthError, Identity},
    config::{DialectAccess, variable},
    model::run::Dialect,
    runs::Submitter,
};

/// Headers that tell of a proxy. Behind one, the peer's address says nothing of the caller.
const FORWARDING_HEADERS: [&str; 7] =
    ["forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip", "cf-connecting-ip"];

/// Keeps callers without a token from filling the log.
static REFUSALS_LOGGED: LazyLock<DefaultDirectRateLimiter> =
    LazyLock::new(|| RateLimiter::direct(Quota::per_minute(NonZeroU32::new(10).expect("it is not 0"))));

/// The sender of a request to a foreign API, within its request rate. It dereferences to its token.
pub struct Client(Caller);

impl Deref for Client {
    type Target = Identity;

    fn deref(&self) -> &Identity {
        &self.0
    }
}

impl Client {
    pub fn submitter(&self) -> Submitter {
        submitter(&self.0)
    }

    fn admit(request: &HttpRequest) -> Result<Self, ApiError> {
        let tokens = &app_data::<State>(request).tokens;
        let caller = match tokens.anonymous() {
            Some(anonymous) => guest(request)
                .or_else(|_| app_data::<OriginPolicy>(request).check(request.headers()).map(|()| anonymous.clone()))?,
            None => match presented_key(request).map(|key| tokens.authenticate(&key)) {
                Some(Ok(identity)) => identity,
                // The key may well be valid, so the client must not be told that it is wrong.
                Some(Err(outage @ AuthError::TokensUnreadable)) => guest(request).map_err(|_| outage)?,
                Some(Err(refusal)) => guest(request).map_err(|why| unauthorized(&refusal.to_string(), why))?,
                None => guest(request).map_err(|why| unauthorized("the request has no token", why))?,
            },
        };
        Caller::admit_as(request, caller).map(Self)
    }
}

impl FromRequest for Client {
    type Error = ApiError;
    type Future = Ready<Result<Self, ApiError>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        ready(Self::admit(request))
    }
}

/// The API that a request is for.
pub fn dialect(request: &HttpRequest) -> Dialect {
    *request.app_data().expect("each API's scope holds its dialect")
}

/// A header, or else the query parameter of the same name. Judge0's clients send either.
pub fn header_or_parameter(request: &HttpRequest, name: &str) -> Option<Vec<u8>> {
    header_value(request, name).or_else(|| Query::of(request).text(name).map(Vec::from))
}

fn header_value(request: &HttpRequest, name: &str) -> Option<Vec<u8>> {
    request.headers().get(name).map(|value| value.as_bytes().trim_ascii().to_vec()).filter(|value| !value.is_empty())
}

/// The key in the API's own header.
pub fn presented_key(request: &HttpRequest) -> Option<Vec<u8>> {
    match dialect(request) {
        Dialect::Jobe => header_value(request, "X-API-KEY"),
        Dialect::Judge0 => header_or_parameter(request, "X-Auth-Token"),
        Dialect::Piston => piston_key(str::from_utf8(&header_value(request, "Authorization")?).ok()?).map(Vec::from),
    }
}

/// Piston's key is bare. A client that can only put it into its URL sends it as a password, or as the user's name.
fn piston_key(authorization: &str) -> Option<String> {
    match authorization.split_once(' ') {
        Some((scheme, key)) if scheme.eq_ignore_ascii_case("Bearer") => Some(key.trim().into()),
        Some((scheme, encoded)) if scheme.eq_ignore_ascii_case("Basic") => {
            let credentials = String::from_utf8(decode_base64(encoded)?).ok()?;
            credentials.splitn(2, ':').filter(|part| !part.is_empty()).last().map(str::to_owned)
        }
        _ => Some(authorization.into()),
    }
}

/// The guest's token. The error says why the request is no guest, if this listener has guests at all.
fn guest(request: &HttpRequest) -> Result<Identity, Option<String>> {
    let (state, dialect) = (app_data::<State>(request), dialect(request));
    let access = state.settings.access_to(dialect);
    let name = access.guest.filter(|_| ***app_data::<Surface>(request) == Surface::Dialect(dialect)).ok_or(None)?;
    let refuse = |why: &str, key: &str| Some(format!("{why} ({})", variable(&format!("{}.{key}", dialect.as_str()))));

    let peer = request.peer_addr().map(|peer| peer.ip().to_canonical());
    if !peer.is_some_and(|peer| access.guest_ranges.iter().any(|range| range.contains(&peer))) {
        return Err(refuse("its address is outside the guests' ranges", "guest_ranges"));
    }
    if !access.guest_forwarded && FORWARDING_HEADERS.iter().any(|name| request.headers().contains_key(*name)) {
        return Err(refuse("a proxy has forwarded it", "guest_forwarded"));
    }
    if is_from_foreign_page(request, &access) {
        return Err(refuse("it comes from a page of another origin", "guest_origins"));
    }
    state.tokens.find_client(name).ok_or_else(|| refuse("the guests' token is missing, or is not a client's", "guest"))
}

fn is_from_foreign_page(request: &HttpRequest, access: &DialectAccess) -> bool {
    let headers = request.headers();
    let origin = headers.get(header::ORIGIN).map(|origin| origin.to_str().unwrap_or_default());
    let is_listed = |listed: &String| {
        listed == "*" || origin.is_some_and(|origin| origin.eq_ignore_ascii_case(listed.trim_end_matches('/')))
    };
    let is_from_browser = origin.is_some() || headers.contains_key("sec-fetch-site");
    is_from_browser
        && !access.guest_origins.iter().any(is_listed)
        && app_data::<OriginPolicy>(request).check(headers).is_err()
}

/// Two of the APIs have no room for a cause in this answer, so it is logged too.
fn unauthorized(problem: &str, no_guest: Option<String>) -> ApiError {
    let Some(why) = no_guest else { return ApiError::new(StatusCode::UNAUTHORIZED, problem) };
    if REFUSALS_LOGGED.check().is_ok() {
        tracing::info!(why, "a request without a valid token is no guest");
    }
    ApiError::new(StatusCode::UNAUTHORIZED, format!("{problem}, and it is no guest: {why}"))
}
