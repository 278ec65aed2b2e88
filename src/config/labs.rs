//! Settings of workspaces and previews.

use std::{fmt, net::SocketAddr, time::Duration};

use super::value::{Limit, Value};

settings! {
    pub struct WorkspaceSettings {
        /// Time between saves of a leased workspace that has changes. A lost runner costs at most this much work.
        save_interval: Duration = "workspaces.save_interval", default "1m", range 1..=86_400;
        /// How long a save may take, and how long the last save of a lease tries to reach its runner.
        save_time: Duration = "workspaces.save_time", default "5m", range 1..=3600;
        /// Bytes in one workspace, as a tar.
        size: Limit = "workspaces.size", default "256MiB";
        /// Bytes in all of one token's workspaces.
        token_size: Limit = "workspaces.token_size", default "50GiB";
        /// Workspaces of one token.
        token_count: Limit = "workspaces.token_count", default "100000";
        /// How long a workspace is kept after its last lease.
        expiry: Duration = "workspaces.expiry", default "180d", range 1..=315_360_000;
    }
}

settings! {
    pub struct PreviewSettings {
        /// The address of the listener for previews. Without it there are none.
        listen: Option<SocketAddr> = "preview.listen", default "";
        /// Each preview has a host name of its own below this one. All of those must lead to the listener.
        domain: Domain = "preview.domain", default "localhost";
        /// A proxy before the listener speaks TLS, so that a preview's URL starts with `https`.
        https: bool = "preview.https", default "false";
        /// The port in a preview's URL. By default the listener's, or 443 with `preview.https`.
        public_port: Option<u16> = "preview.public_port", default "";
        /// Connections at once into one runner. Further requests wait for one.
        streams: Limit = "preview.streams", default "64", range 1..=512;
        /// Such connections into all runners together. One token's runners get half of them.
        total_streams: Limit = "preview.total_streams", default "4096", range 1..=1_000_000;
    }
}

/// A domain name, in lower case.
#[derive(Clone, Debug)]
pub struct Domain(String);

impl Domain {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Domain {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl Value for Domain {
    fn parse(text: &str, _: &'static str) -> Result<Self, String> {
        match url::Host::parse(text.trim_start_matches("*.").trim_matches('.')) {
            Ok(url::Host::Domain(name))
                if name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte)) =>
            {
                Ok(Self(name))
            }
            _ => Err("must be a domain name such as preview.example.net, with no scheme or port".into()),
        }
    }
}
