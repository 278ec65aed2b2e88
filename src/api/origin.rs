//! Keeps web pages from elsewhere away from a server that asks for no token.

use actix_web::http::header::{self, HeaderMap};
use url::{Host, Url};

use super::ApiError;
use crate::config::ServerSettings;

/// Decides from the headers `Host` and `Origin` whether a request may come from another site's page.
pub struct OriginPolicy {
    public_url: Option<Url>,
    /// Whether `Host` may be any name. On an open network the server's names are unknown, unless a
    /// public URL gives one.
    allows_any_host: bool,
}

impl OriginPolicy {
    pub fn new(settings: &ServerSettings) -> Self {
        Self {
            public_url: settings.public_url.clone(),
            allows_any_host: settings.allow_open && settings.public_url.is_none(),
        }
    }

    pub fn check(&self, headers: &HeaderMap) -> Result<(), ApiError> {
        let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let host = text(header::HOST.as_str());
        if host.is_some_and(|host| !self.is_own_host(host)) {
            return Err(ApiError::forbidden(
                "without tokens, the header Host must name localhost, an IP address or the host of TIDEPOOL_PUBLIC_URL",
            ));
        }
        let is_foreign = match text(header::ORIGIN.as_str()) {
            Some(origin) => !self.is_own_origin(origin, host),
            // A browser sends no Origin when it loads an image or follows a link.
            None => matches!(text("sec-fetch-site"), Some("cross-site" | "same-site")),
        };
        if is_foreign {
            return Err(ApiError::forbidden("without tokens, a page of another Origin may not use this server"));
        }
        Ok(())
    }

    /// Whether `host` names this server. This stops DNS rebinding, where a page gets round the
    /// same-origin rule through a name of its own that resolves to this machine.
    fn is_own_host(&self, host: &str) -> bool {
        let Ok(url) = Url::parse(&format!("http://{host}")) else { return false };
        let public_host = self.public_url.as_ref().and_then(Url::host_str);
        match url.host() {
            Some(Host::Domain(name)) => self.allows_any_host || name == "localhost" || public_host == Some(name),
            address => address.is_some(),
        }
    }

    /// Whether `origin` is that of the request's `host`, or of the public URL.
    fn is_own_origin(&self, origin: &str, host: Option<&str>) -> bool {
        let Ok(origin) = Url::parse(origin) else { return false };
        let requested = host.and_then(|host| Url::parse(&format!("{}://{host}", origin.scheme())).ok());
        requested.iter().chain(&self.public_url).any(|own| own.origin() == origin.origin())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    crate::fuzz::target!(fuzzed_origins_pass_only_if_they_are_the_hosts);
    fn fuzzed_origins_pass_only_if_they_are_the_hosts() -> crate::fuzz::Target {
        let policy = OriginPolicy::new(&ServerSettings::default());
        crate::fuzz::text(2000, &["localhost:7200 http://LOCALHOST:7200", "[::1] https://[::1]:443"], move |text| {
            let Some((host, origin)) = text.split_once(' ') else { return false };
            let passes = policy.is_own_host(host) && policy.is_own_origin(origin, Some(host));
            if passes {
                let origin = Url::parse(origin).unwrap().origin();
                assert!(
                    !matches!(&origin, url::Origin::Tuple(_, Host::Domain(name), _) if name != "localhost"),
                    "{origin:?}"
                );
            }
            passes
        })
    }
}
