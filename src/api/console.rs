//! The console and the embeddable terminal: static files, built by `build/console.rs` and embedded.

use std::borrow::Cow;

use actix_web::{
    HttpMessage, HttpRequest, HttpResponse, ResponseError, guard,
    http::{
        StatusCode,
        header::{self, AcceptEncoding, Encoding, EntityTag, IfNoneMatch},
    },
    web::{self, ServiceConfig},
};
use bytes::Bytes;
use rust_embed::{Embed, EmbeddedFile};

use super::ApiError;

#[derive(Embed)]
#[folder = "$OUT_DIR/console"]
struct Files;

/// The content security policy: no inline code, no other origin, and no string that becomes markup. A
/// user's picture is shown from a blob.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

const NOT_BUILT: &str = "\
Tidepool is running and its whole API works, but it was built without the console and the terminal.

To get them, install Node.js 20 or newer with npm, and build again with access to the npm registry:

    BUILD_TIDEPOOL_CONSOLE=require cargo build --release

The API is described at /api/v1/openapi.yaml, and the command line needs no console: tidepool --help
";

/// Whether this build includes the console.
pub fn is_built() -> bool {
    Files::get("index.html").is_some()
}

/// Adds the routes of the console and the terminal.
pub(super) fn configure(config: &mut ServiceConfig) {
    serve(config, ["/", "/assets/{name}"]);
    configure_terminal(config);
}

/// Adds only the terminal's routes, for the listener that faces the internet.
pub(super) fn configure_terminal(config: &mut ServiceConfig) {
    serve(config, ["/terminal.js", "/licenses.txt"]);
}

fn serve(config: &mut ServiceConfig, paths: [&str; 2]) {
    let reading = guard::Any(guard::Get()).or(guard::Head());
    config.service(web::resource(paths).guard(reading).to(async |request: HttpRequest| respond(&request, Files::get)));
}

fn respond(request: &HttpRequest, find: fn(&str) -> Option<EmbeddedFile>) -> HttpResponse {
    let name = match request.path().trim_start_matches('/') {
        "" => "index.html",
        name => name,
    };
    let mut response = HttpResponse::Ok();
    response
        .insert_header((header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY))
        .insert_header((header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .insert_header((header::REFERRER_POLICY, "no-referrer"))
        // Names stay the same from one release to the next, so a browser asks each time.
        .insert_header((header::CACHE_CONTROL, "no-cache"))
        .insert_header((header::VARY, "accept-encoding"))
        .content_type(media_type(name));
    let Some(mut file) = find(name) else {
        return match (find("index.html"), name) {
            (None, "index.html") => response.content_type(media_type("txt")).body(NOT_BUILT),
            (None, _) => ApiError::not_found(NOT_BUILT).error_response(),
            (Some(_), _) => ApiError::not_found("the console has no such file").error_response(),
        };
    };
    if name == "terminal.js" {
        // Pages of other origins need these to load it as a module, with `integrity`, or cross-origin isolated.
        response
            .insert_header((header::ACCESS_CONTROL_ALLOW_ORIGIN, "*"))
            .insert_header((header::CROSS_ORIGIN_RESOURCE_POLICY, "cross-origin"));
    }
    if let Some(compressed) = find(&format!("{name}.gz")).filter(|_| accepts_gzip(request)) {
        response.insert_header((header::CONTENT_ENCODING, "gzip"));
        file = compressed;
    }
    let tag = EntityTag::new_strong(hex::encode(&file.metadata.sha256_hash()[..16]));
    let is_cached =
        matches!(request.get_header(), Some(IfNoneMatch::Items(tags)) if tags.iter().any(|t| t.weak_eq(&tag)));
    response.insert_header(header::ETag(tag));
    match file.data {
        _ if is_cached => response.status(StatusCode::NOT_MODIFIED).finish(),
        Cow::Borrowed(content) => response.body(Bytes::from_static(content)),
        Cow::Owned(content) => response.body(content),
    }
}

fn accepts_gzip(request: &HttpRequest) -> bool {
    let offered = [Encoding::gzip(), Encoding::identity()];
    request.get_header::<AcceptEncoding>().and_then(|accepted| accepted.negotiate(offered.iter()))
        == Some(Encoding::gzip())
}

fn media_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        Some("txt") => "text/plain; charset=utf-8",
        _ => "application/octet-stream",
    }
}

// What a built console answers is tested in a browser, in web/test.
#[cfg(test)]
mod tests {
    use actix_web::{body::MessageBody, test::TestRequest};

    use super::*;

    #[test]
    fn a_server_built_without_npm_says_how_to_get_the_console() {
        for (path, status) in [("/", StatusCode::OK), ("/terminal.js", StatusCode::NOT_FOUND)] {
            let response = respond(&TestRequest::with_uri(path).to_http_request(), |_| None);
            assert_eq!(response.status(), status);
            let body = response.into_body().try_into_bytes().unwrap();
            assert!(String::from_utf8_lossy(&body).contains("BUILD_TIDEPOOL_CONSOLE=require cargo build"), "{path}");
        }
    }
}
