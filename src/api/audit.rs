//! The log line for each thing that an admin does.

use actix_web::{HttpMessage, HttpRequest, http::StatusCode};

/// An admin's action, kept in its request. It is logged when dropped, so that the line is also written for
/// an update that goes on after its caller hung up.
struct Action {
    token: String,
    method: String,
    path: String,
    detail: Option<String>,
    status: Option<u16>,
}

impl Drop for Action {
    fn drop(&mut self) {
        let Self { token, method, path, detail, status } = &*self;
        tracing::info!(token, method, path, detail, status, "admin action");
    }
}

/// Marks a request as an action of the admin named `token`.
pub fn begin(request: &HttpRequest, token: &str) {
    let (method, path) = (request.method().to_string(), request.path().into());
    request.extensions_mut().insert(Action { token: token.into(), method, path, detail: None, status: None });
}

/// Adds a detail that the request's path does not show.
pub fn describe(request: &HttpRequest, detail: String) {
    if let Some(action) = request.extensions_mut().get_mut::<Action>() {
        action.detail = Some(detail);
    }
}

/// Logs the request's action, if it has one, with the response's status.
pub fn finish(request: &HttpRequest, status: StatusCode) {
    if let Some(mut action) = request.extensions_mut().remove::<Action>() {
        action.status = Some(status.as_u16());
    }
}
