//! Routes of tokens.

use actix_web::{
    HttpRequest, HttpResponse, ResponseError, delete, get,
    http::{StatusCode, header},
    post, web,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_actix_web::service_config::ServiceConfig;

use super::{Admin, ApiError, Body, Caller, State, audit};
use crate::{
    auth::{Caps, Role, Token, Tokens},
    config::Secret,
    model::EnvironmentId,
};

pub fn configure(config: &mut ServiceConfig) {
    config.service(list_tokens).service(create_token).service(revoke_token).service(whoami).service(sign_in);
}

#[derive(Serialize, ToSchema)]
struct TokenList {
    tokens: Vec<Token>,
}

/// List named tokens
#[utoipa::path(tag = "Tokens", responses((status = 200, description = "Oldest first", body = TokenList)))]
#[get("/tokens")]
async fn list_tokens(_: Admin, tokens: web::Data<Tokens>) -> HttpResponse {
    HttpResponse::Ok().json(TokenList { tokens: tokens.list() })
}

/// Only a client takes caps. An unknown field is refused, since a misspelt cap would not apply.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct TokenRequest {
    #[schema(pattern = "^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$", example = "codeocean")]
    name: String,
    role: Option<Role>,
    #[schema(maximum = 1000000)]
    max_runners: Option<u32>,
    #[schema(maximum = 1000000)]
    max_queued_runs: Option<u32>,
    #[schema(minimum = 1, maximum = 1000000)]
    requests_per_second: Option<u32>,
    #[schema(max_items = 1000)]
    environments: Option<Vec<EnvironmentId>>,
    #[schema(minimum = 1, maximum = 100)]
    max_priority: Option<u8>,
    privileged_execution: Option<bool>,
}

impl From<TokenRequest> for Token {
    fn from(request: TokenRequest) -> Self {
        let caps = Caps {
            max_runners: request.max_runners,
            max_queued_runs: request.max_queued_runs,
            requests_per_second: request.requests_per_second,
            environments: request.environments,
            max_priority: request.max_priority,
            privileged_execution: request.privileged_execution,
        };
        Self { name: request.name, role: request.role.unwrap_or_default(), caps, created_at: Some(Timestamp::now()) }
    }
}

#[derive(Serialize, ToSchema)]
struct IssuedToken {
    #[serde(flatten)]
    about: Token,
    /// The secret. It is shown only this once.
    token: String,
}

fn issued(about: Token, secret: &Secret) -> HttpResponse {
    let body = IssuedToken { about, token: secret.expose().into() };
    HttpResponse::Ok().insert_header((header::CACHE_CONTROL, "no-store")).json(body)
}

/// Create a named token
#[utoipa::path(tag = "Tokens", request_body = TokenRequest, responses(
    (status = 200, description = "It is stored, and works at once", body = IssuedToken),
    (status = 409, description = "The name is taken, or there are too many tokens"),
))]
#[post("/tokens")]
async fn create_token(
    _: Admin,
    request: HttpRequest,
    body: Body,
    tokens: web::Data<Tokens>,
) -> Result<HttpResponse, ApiError> {
    let token = Token::from(body.json::<TokenRequest>().await?);
    let role = if token.is_admin() { "admin" } else { "client" };
    audit::describe(&request, format!("{:.63} as {role}", token.name));
    let stored = token.clone();
    let secret = web::block(move || tokens.create(stored)).await??;
    Ok(issued(token, &secret))
}

/// Revoke a named token
///
/// Its runners and runs stay, and belong to the next token of that name.
#[utoipa::path(tag = "Tokens", params(("name" = String, Path, description = "The token's name")), responses(
    (status = 204, description = "It no longer works"),
    (status = 404, description = "There is no such token"),
    (status = 409, description = "The token `admin` is changed in the settings"),
))]
#[delete("/tokens/{name}")]
async fn revoke_token(_: Admin, request: HttpRequest, tokens: web::Data<Tokens>) -> Result<HttpResponse, ApiError> {
    let name = request.match_info().query("name").to_owned();
    web::block(move || tokens.revoke(&name)).await??;
    Ok(HttpResponse::NoContent().finish())
}

#[derive(Serialize, ToSchema)]
struct Identity {
    #[serde(flatten)]
    token: Token,
    /// False on a server that asks for no token.
    authenticated: bool,
}

/// Tell who is calling
#[utoipa::path(tag = "Tokens", responses((status = 200, description = "The caller's token", body = Identity)))]
#[get("/whoami")]
async fn whoami(caller: Caller, state: web::Data<State>) -> HttpResponse {
    HttpResponse::Ok().json(Identity { token: Token::clone(&caller), authenticated: !state.settings.server.no_auth })
}

#[derive(Deserialize, ToSchema)]
struct SignIn {
    /// From the link that `serve --demo` prints: `/#code=…`.
    code: String,
}

/// The most bytes in a sign-in. Anyone may call that route, so its limit is far below the others.
const MAX_SIGN_IN_BYTES: u64 = 1024;

/// Exchange a sign-in code for a token
///
/// The code works once, within an hour. The token is an admin's, and lasts until the server stops.
#[utoipa::path(tag = "Tokens", security(()), request_body = SignIn, responses(
    (status = 200, description = "A token named `console`", body = IssuedToken),
    (status = 401, description = "The code is wrong, used or expired"),
))]
#[post("/sign-in")]
async fn sign_in(request: HttpRequest, body: Body, state: web::Data<State>) -> Result<HttpResponse, ApiError> {
    let body = match body.read(state.settings.limits.body_size.with(MAX_SIGN_IN_BYTES)).await {
        // The usual message names a setting, which would not raise this limit.
        Err(error) if error.status_code() == StatusCode::PAYLOAD_TOO_LARGE => {
            let message = format!("the body has more than the {MAX_SIGN_IN_BYTES} bytes that this route takes");
            return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message));
        }
        body => body?,
    };
    let SignIn { code } = body.parse().await?;
    let (token, secret) = state.tokens.sign_in(&code)?;
    audit::begin(&request, &token.name);
    Ok(issued(token, &secret))
}
