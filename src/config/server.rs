//! Settings of the listeners and of authentication.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use super::Secret;

choice! {
    pub enum BackendKind {
        Local = "local",
        Nomad = "nomad",
        Kubernetes = "kubernetes",
        Slurm = "slurm",
    }
}

settings! {
    pub struct ServerSettings {
        /// The address of the API.
        listen: SocketAddr = "listen", default "127.0.0.1:7200";
        /// Where the server keeps what it stores. By default `tidepool` in the XDG data directory.
        data_dir: Option<PathBuf> = "data_dir", default "";
        /// Where runners live: `local`, `nomad`, `kubernetes` or `slurm`.
        backend: BackendKind = "backend", default "local";
        /// The admin token. Without it, the first start writes one to `token` in the data directory.
        token: Option<Secret> = "token", default "";
        /// Serve without tokens. On loopback only, unless `allow_open` is set.
        no_auth: bool = "no_auth", default "false";
        /// Permit serving without tokens on an address other than loopback.
        allow_open: bool = "allow_open", default "false";
        /// The URL under which clients reach the server, when a proxy stands before it.
        public_url: Option<url::Url> = "public_url", default "";
        /// The address of a second listener, which serves only sockets and the embeddable terminal.
        sockets_listen: Option<SocketAddr> = "sockets.listen", default "";
        /// The URL under which browsers reach sockets. Every `websocketUrl` then starts with it.
        sockets_public_url: Option<url::Url> = "sockets.public_url", default "";
        /// Time between pings on a socket or an event stream, which keep proxies from closing it.
        ping_interval: Duration = "sockets.ping_interval", default "20s", range 1..=3600;
        /// How long executions may go on after SIGTERM.
        shutdown_grace: Duration = "shutdown_grace", default "10s", range 0..=3600;
        /// Take the listening socket from systemd. A second one serves as `sockets.listen` would.
        socket_activation: bool = "socket_activation", default "false";
        /// A PEM certificate chain. With it the listeners speak TLS; it is read again when it changes.
        tls_cert: Option<PathBuf> = "tls.cert_file", default "";
        /// The certificate's PEM key.
        tls_key: Option<PathBuf> = "tls.key_file", default "";
        /// `/health` fails while a pool's idle share is under this; 0 is off.
        pool_alert_threshold: f64 = "pool_alert_threshold", default "0";
    }
}

/// The name of this machine.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
