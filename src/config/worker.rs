//! Settings that only `tidepool worker` reads.

use std::net::SocketAddr;

use super::{Value, server::host_name};

const MAX_NAME_BYTES: usize = 253;

settings! {
    pub struct WorkerSettings {
        /// The worker's name, which is the `node` in its results. By default the machine's.
        name: Option<WorkerName> = "worker.name", default "";
        /// The address on which it serves `/api/v1/health`, `/api/v1/ready` and `/metrics`, without a token.
        listen: Option<SocketAddr> = "worker.listen", default "";
        /// Grade only in an image with the digest that the server has pinned. With `false`, this machine's own `host`,
        /// its own run of a `setup` and an image without a digest do too, if their languages have the same versions.
        require_digest: bool = "worker.require_digest", default "true";
    }
}

impl WorkerSettings {
    pub fn name(&self) -> String {
        self.name.as_ref().map_or_else(host_name, |name| name.0.clone())
    }
}

/// One line of text.
#[derive(Clone, Debug)]
pub struct WorkerName(String);

impl Value for WorkerName {
    fn parse(text: &str, _: &'static str) -> Result<Self, String> {
        if text.len() > MAX_NAME_BYTES || text.contains(char::is_control) {
            return Err(format!("must be at most {MAX_NAME_BYTES} bytes of text without control characters"));
        }
        Ok(Self(text.into()))
    }
}
