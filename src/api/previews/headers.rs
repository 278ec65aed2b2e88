//! Which headers pass between a browser and a learner's program.
//!
//! actix-web and hyper use two versions of the `http` crate, so headers cross as bytes.

use actix_web::{HttpRequest, HttpResponseBuilder, http::header::HeaderValue};

/// They describe one connection, and so end at a proxy. So do those that `Connection` names.
const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "expect",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];
/// They would let a program act on sibling host names, on other ports of its own, or on the server's connections.
const NOT_FOR_LEARNERS: [&str; 2] = ["alt-svc", "clear-site-data"];
/// Sent unless the program has its own. The first keeps the host name, which is the credential, from other sites. The
/// second keeps two previews from joining their origins through `document.domain`.
const DEFAULTS: [(&str, &str); 2] = [("referrer-policy", "same-origin"), ("origin-agent-cluster", "?1")];

/// The names that the values of `Connection` list.
fn named_in<'a>(connection: impl Iterator<Item = &'a [u8]>) -> Vec<String> {
    let names = connection.flat_map(|value| value.split(|byte| *byte == b','));
    names.map(|name| String::from_utf8_lossy(name.trim_ascii()).to_lowercase()).collect()
}

fn is_end_to_end(name: &str, of_connection: &[String]) -> bool {
    !HOP_BY_HOP.contains(&name) && !of_connection.iter().any(|named| named == name)
}

pub fn wants_websocket(request: &HttpRequest) -> bool {
    request.head().upgrade()
        && request
            .headers()
            .get("upgrade")
            .is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

/// The request's head for the program. `Host` stays as the browser sent it, so that the program's own links work.
pub fn to_program(request: &HttpRequest, host: &str, scheme: &str) -> http::request::Builder {
    let headers = request.headers();
    let target = request.uri().path_and_query().map_or("/", |target| target.as_str());
    let mut head = http::Request::builder().method(request.method().as_str()).uri(target).header("host", host);
    let of_connection = named_in(headers.get_all("connection").map(HeaderValue::as_bytes));
    for (name, value) in headers {
        let is_rewritten = matches!(name.as_str(), "host" | "cookie" | "x-forwarded-proto");
        if is_end_to_end(name.as_str(), &of_connection) && !is_rewritten {
            head = head.header(name.as_str(), value.as_bytes());
        }
    }
    // HTTP/2 splits this header, and HTTP/1 must not.
    let cookies: Vec<_> = headers.get_all("cookie").map(HeaderValue::as_bytes).collect();
    if !cookies.is_empty() {
        head = head.header("cookie", cookies.join(&b"; "[..]));
    }
    if wants_websocket(request) {
        head = head.header("connection", "Upgrade").header("upgrade", "websocket");
    }
    head.header("x-forwarded-proto", scheme)
}

/// Copies the program's headers into the response. Its length is the body's to tell.
pub fn to_browser(headers: &http::HeaderMap, response: &mut HttpResponseBuilder) {
    let of_connection = named_in(headers.get_all("connection").iter().map(http::HeaderValue::as_bytes));
    for (name, value) in headers {
        match name.as_str() {
            name if !is_end_to_end(name, &of_connection) || NOT_FOR_LEARNERS.contains(&name) => {}
            "content-length" => {}
            "set-cookie" => drop(response.append_header(("set-cookie", host_only(value.as_bytes())))),
            name => drop(response.append_header((name, value.as_bytes()))),
        }
    }
    for default in DEFAULTS.into_iter().filter(|(name, _)| !headers.contains_key(*name)) {
        response.insert_header(default);
    }
}

/// Removes a cookie's `Domain`, with which it would reach the neighbours' previews.
fn host_only(cookie: &[u8]) -> Vec<u8> {
    let is_domain = |attribute: &[u8]| {
        attribute
            .split(|byte| *byte == b'=')
            .next()
            .is_some_and(|name| name.trim_ascii().eq_ignore_ascii_case(b"domain"))
    };
    let parts = cookie.split(|byte| *byte == b';').enumerate().filter(|(index, part)| *index == 0 || !is_domain(part));
    parts.map(|(_, part)| part).collect::<Vec<_>>().join(&b';')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cookie_loses_its_domain_in_any_spelling_and_nothing_else() {
        for (given, kept) in [
            ("a=b; Domain=localhost; Path=/", "a=b; Path=/"),
            ("a=b;\tdOmAiN = .example.net;domain=x", "a=b"),
            ("domain=value; HttpOnly", "domain=value; HttpOnly"),
        ] {
            assert_eq!(host_only(given.as_bytes()), kept.as_bytes());
        }
    }

    crate::fuzz::target!(fuzzed_cookies_never_keep_a_domain);
    fn fuzzed_cookies_never_keep_a_domain() -> crate::fuzz::Target {
        crate::fuzz::bytes(2000, &["a=b; Path=/;\tdOmAiN = .example.net; Secure"], |cookie| {
            let kept = host_only(cookie);
            let attributes = String::from_utf8_lossy(&kept).to_ascii_lowercase();
            assert!(
                !attributes.split(';').skip(1).any(|part| part.trim_ascii().starts_with("domain=")),
                "{attributes}"
            );
            kept != cookie
        })
    }
}
