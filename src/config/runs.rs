//! Settings of graded runs.

use std::{fmt, path::PathBuf, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use url::{Host, Url};

use super::{Limit, Value};

settings! {
    pub struct RunSettings {
        /// Runs at once on this server or worker. The default depends on the backend; on `local`, and on a worker, it
        /// is the number of cores.
        at_once: Option<usize> = "runs.at_once", default "", range 1..=10_000;
        /// Cases of one run at once, while no other run or lease needs the cores. Only `local` and workers do this.
        cases_at_once: usize = "runs.cases_at_once", default "8", range 1..=64;
        /// Memory for compiled programs that a regrade can reuse, on this server or worker.
        compile_cache_size: Limit = "runs.compile_cache_size", default "128MiB";
        /// Whether the server grades runs itself. With `false` it leaves them all to workers.
        server_grades: bool = "runs.server_grades", default "true";
        /// How long a worker may be silent before its runs go to others.
        worker_timeout: Duration = "runs.worker_timeout", default "20s", range 3..=3600;
        /// Further runs at once, on the server and on each worker, for tokens that have waited with nothing running.
        /// Past it, a run is pre-empted.
        spare_places: usize = "runs.spare_places", default "16", range 0..=10_000;
        /// How long a token with nothing running waits before it gets a spare place, whatever the priorities.
        spare_after: Duration = "runs.spare_after", default "1s";
        /// How long a run goes on before it yields, between two cases, to runs that have waited.
        time_slice: Duration = "runs.time_slice", default "5s";
        /// Bytes in a run's request.
        request_size: Limit = "runs.request_size", default "32MiB", range 1024..=256 << 20;
        /// Cases in a run.
        cases: Limit = "runs.cases", default "1000";
        /// Files that a run uploads, and files that it collects.
        files: Limit = "runs.files", default "10000";
        /// Seconds that a run may give as a time limit.
        longest_time_limit: Limit = "runs.longest_time_limit", default "3600", range 1..=604_800;
        /// Bytes that a case may print on stdout. Its stderr, and a compiler's output, are cut there.
        output_size: Limit = "runs.output_size", default "1MiB", range 1..=256 << 20;
        /// Bytes that a stored problem may let a case print on stdout. The server holds that output while it is judged.
        problem_output_size: Limit = "runs.problem_output_size", default "32MiB", range 1..=1 << 30;
        /// A YAML file whose entries are added to the catalogue of languages, or replace built-in ones.
        languages_file: Option<PathBuf> = "languages_file", default "";
        /// Bytes in a result, collected files included. Past it, texts are cut and verdicts kept.
        result_size: Limit = "runs.result_size", default "32MiB", range 4096..=256 << 20;
        /// Runs of one token that are accepted and have not ended. The more tokens have runs, the fewer each may have, and
        /// all together have at most twice as many.
        queue_length: Limit = "runs.queue_length", default "100000";
        /// Bytes in the requests of those runs, shared in the same way.
        queue_size: Limit = "runs.queue_size", default "4GiB";
        /// How long a run is kept after it has ended.
        keep_time: Duration = "runs.keep_time", default "30d", range 1..=u64::MAX;
        /// Bytes in the requests and results of ended runs. Past it, the token that holds most loses the outputs of its
        /// oldest runs, and then those runs.
        keep_size: Limit = "runs.keep_size", default "16GiB";
        /// The delay before a run's second delivery. The third waits twice as long.
        retry_delay: Duration = "runs.retry_delay", default "2s";
        /// How long a step of a run may take beyond its time limit, before the run is delivered again.
        step_timeout: Duration = "runs.step_timeout", default "2m", range 1..=86_400;
        /// How long `?wait=true` waits before it answers 202.
        wait_timeout: Duration = "runs.wait_timeout", default "1h";
        /// Hosts that a `callbackUrl` may name: `lms.example`, `lms.example:8443` or `*.lms.example`.
        webhook_hosts: Vec<HostPattern> = "runs.webhook_hosts", default "";
        /// Secrets (`whsec_…`) that each sign every webhook. Without any, the server writes one to
        /// `webhook-secret` in the data directory.
        webhook_secrets: Vec<WebhookSecret> = "runs.webhook_secrets", default "";
        /// How long a webhook's receiver may take to answer.
        webhook_timeout: Duration = "runs.webhook_timeout", default "20s", range 1..=600;
        /// The delay before a webhook's second attempt. It triples with each further one, up to 12 hours.
        webhook_retry_delay: Duration = "runs.webhook_retry_delay", default "5s";
        /// Attempts at a webhook.
        webhook_attempts: u32 = "runs.webhook_attempts", default "12", range 1..=100;
    }
}

/// An entry of the webhooks' allow-list.
#[derive(Clone, Debug)]
pub struct HostPattern {
    host: Host,
    subdomains: bool,
    port: Option<u16>,
}

impl HostPattern {
    pub fn matches(&self, url: &Url) -> bool {
        let host_matches = match (&self.host, url.host()) {
            (Host::Domain(parent), Some(Host::Domain(name))) if self.subdomains => {
                name.strip_suffix(parent.as_str()).is_some_and(|labels| labels.ends_with('.'))
            }
            (listed, host) => host.is_some_and(|host| host.to_owned() == *listed),
        };
        host_matches && self.port.is_none_or(|port| url.port_or_known_default() == Some(port))
    }
}

impl Value for HostPattern {
    fn parse(text: &str, _: &'static str) -> Result<Self, String> {
        let parse = || {
            let (subdomains, text) = text.strip_prefix("*.").map_or((false, text), |rest| (true, rest));
            let (host, port) = match text.rsplit_once(':') {
                Some((host, port)) if !text.ends_with(']') => (host, Some(port.parse().ok()?)),
                _ => (text, None),
            };
            let host = Host::parse(host).ok().filter(|_| !host.contains('*'))?;
            (!subdomains || matches!(host, Host::Domain(_))).then_some(Self { host, subdomains, port })
        };
        parse().ok_or_else(|| "must be a host without a scheme or a path, such as lms.example or [::1]:8080".into())
    }
}

/// A signing key in the form that the Standard Webhooks specification gives.
#[derive(Clone)]
pub struct WebhookSecret(Vec<u8>);

impl WebhookSecret {
    pub fn key(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for WebhookSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

impl Value for WebhookSecret {
    const SECRET: bool = true;

    fn parse(text: &str, _: &'static str) -> Result<Self, String> {
        let key = STANDARD.decode(text.strip_prefix("whsec_").unwrap_or(text)).ok();
        key.filter(|key| (24..=64).contains(&key.len()))
            .map(Self)
            .ok_or_else(|| "must be whsec_ followed by 24 to 64 bytes in base64".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_pattern_matches_only_what_it_names() {
        for (pattern, url, matches) in [
            ("LMS.example", "https://lms.EXAMPLE:8443/graded", true),
            ("lms.example", "https://lms.example.other.example/", false),
            ("lms.example", "https://lms.example@other.example/", false),
            ("lms.example", "https://a.lms.example/", false),
            ("lms.example:443", "https://lms.example/", true),
            ("lms.example:443", "http://lms.example/", false),
            ("*.lms.example", "https://a.b.lms.example/", true),
            ("*.lms.example", "https://notlms.example/", false),
            ("*.lms.example", "https://lms.example/", false),
            ("[::1]", "http://[0:0::1]:9/", true),
            ("[::1]:8", "http://[::1]:9/", false),
        ] {
            let parsed = HostPattern::parse(pattern, "").unwrap();
            assert_eq!(parsed.matches(&url.parse().unwrap()), matches, "{pattern} and {url}");
        }
        for bad in ["*", "https://lms.example", "lms.example/path", "lms.example:http", "*.192.0.2.1"] {
            assert!(HostPattern::parse(bad, "").is_err(), "{bad}");
        }
    }
}
