//! Gives every answer of a foreign API the headers for browsers, and every error that API's own form.

use actix_web::{
    Error, HttpRequest, HttpResponse, ResponseError,
    body::BoxBody,
    dev::{ServiceRequest, ServiceResponse},
    http::{
        Method, StatusCode,
        header::{self, ContentType, HeaderValue},
    },
    middleware::Next,
};
use serde_json::json;

use super::access::{dialect, presented_key};
use crate::{api::ApiError, model::run::Dialect};

const METHODS: &str = "GET, POST, OPTIONS, PUT, HEAD, DELETE";
const JOBE_HEADERS: &str = "X-API-KEY, Origin, X-Requested-With, Content-Type, Accept, Access-Control-Request-Method";

/// Middleware for the scope of one API. Any origin may read the answers, since no cookie is a credential.
pub async fn apply(request: ServiceRequest, next: Next<BoxBody>) -> Result<ServiceResponse, Error> {
    let is_jobe = dialect(request.request()) == Dialect::Jobe;
    let allowed_headers = match request.headers().get(header::ACCESS_CONTROL_REQUEST_HEADERS) {
        _ if is_jobe => HeaderValue::from_static(JOBE_HEADERS),
        // A star would not cover Authorization.
        Some(wanted) => wanted.clone(),
        None => HeaderValue::from_static("*"),
    };
    let mut response = if request.method() == Method::OPTIONS {
        request.into_response(HttpResponse::new(if is_jobe { StatusCode::NO_CONTENT } else { StatusCode::OK }))
    } else {
        next.call(request).await?
    };
    if let Some(error) = response.response().error().and_then(Error::as_error::<ApiError>) {
        let mut restyled = restyle(response.request(), error);
        if let Some(wait) = response.headers().get(header::RETRY_AFTER) {
            restyled.headers_mut().insert(header::RETRY_AFTER, wait.clone());
        }
        response = response.into_response(restyled);
    }
    let headers = response.headers_mut();
    headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
    headers.insert(header::ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static(METHODS));
    headers.insert(header::ACCESS_CONTROL_ALLOW_HEADERS, allowed_headers);
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    Ok(response)
}

fn restyle(request: &HttpRequest, error: &ApiError) -> HttpResponse {
    let (status, message) = (error.status_code(), error.to_string());
    let mut answer = HttpResponse::build(status);
    let text =
        |status, text: &str| HttpResponse::build(status).content_type(ContentType::plaintext()).body(text.to_owned());
    match (dialect(request), status.as_u16()) {
        // CodeRunner reads a 401 as "submission limit exceeded".
        (Dialect::Jobe, 401) if presented_key(request).is_none() => text(StatusCode::FORBIDDEN, "Missing API key"),
        (Dialect::Jobe, 401) => text(StatusCode::FORBIDDEN, "Unknown API key"),
        (Dialect::Jobe, 429) => text(status, "Max RUN rate for this server exceeded"),
        (Dialect::Jobe, 500) => answer.json(format!("Server exception ({message})")),
        (Dialect::Jobe, _) => answer.json(message),
        (Dialect::Judge0, 401 | 403) => answer.finish(),
        (Dialect::Judge0, 404) => answer.json(json!({"status": 404, "error": "Not Found"})),
        (Dialect::Judge0, _) => answer.json(json!({"error": message})),
        (Dialect::Piston, _) => answer.json(json!({"message": message})),
    }
}
