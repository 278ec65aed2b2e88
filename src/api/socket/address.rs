//! The URL at which a client finds a socket.

use std::fmt::Display;

use actix_web::HttpRequest;
use url::Url;

use crate::{
    api::{
        State,
        app_data::app_data,
        surface::{PREFIX, Surface},
    },
    model::RunnerId,
};

/// Returns the URL at which the sender of `request`, or its learner, can use `ticket`, which comes last in it.
pub fn url(request: &HttpRequest, runner: &RunnerId, ticket: impl Display) -> String {
    let server = &app_data::<State>(request).settings.server;
    let base = if let Some(url) = &server.sockets_public_url {
        socket_base(url, None)
    } else {
        match (***app_data::<Surface>(request), &server.public_url) {
            (Surface::Api { .. }, Some(url)) => socket_base(url, None),
            (Surface::Api { sockets_port }, None) => requested_base(request, sockets_port),
            (Surface::Sockets | Surface::Previews | Surface::Dialect(_), _) => requested_base(request, None),
        }
    };
    format!("{base}{PREFIX}/runners/{runner}/websocket?executionID={ticket}")
}

/// Returns the scheme and host that the client used. A proxy's `Forwarded` headers are trusted, since
/// the response goes only to whoever sent them.
fn requested_base(request: &HttpRequest, port: Option<u16>) -> String {
    let info = request.connection_info();
    let secure = ["https", "wss"].iter().any(|scheme| info.scheme().eq_ignore_ascii_case(scheme));
    let scheme = if secure { "wss" } else { "ws" };
    match Url::parse(&format!("{scheme}://{}", info.host())) {
        Ok(url) if url.path() == "/" => socket_base(&url, port),
        _ => format!("{scheme}://{}", request.app_config().local_addr()),
    }
}

/// Returns `url` with a WebSocket's scheme and no trailing slash, and with `port` if that is given.
fn socket_base(url: &Url, port: Option<u16>) -> String {
    let scheme = if matches!(url.scheme(), "https" | "wss") { "wss" } else { "ws" };
    let port = port.or(url.port()).map(|port| format!(":{port}")).unwrap_or_default();
    format!("{scheme}://{}{port}{}", url.host_str().unwrap_or_default(), url.path().trim_end_matches('/'))
}
