//! Reads the database's URL. No error quotes it, since it may hold the password.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use tokio_postgres::{Config, config::Host};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls::TlsOptions;
use crate::config::DatabaseSettings;

/// Where the database is, and how to connect to it.
#[derive(Clone)]
pub(super) struct Address {
    pub config: Config,
    pub tls: MakeRustlsConnect,
}

impl Address {
    pub fn parse(url: &str, settings: &DatabaseSettings) -> anyhow::Result<Self> {
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        ensure!(
            ["postgres", "postgresql"].contains(&scheme.to_lowercase().as_str()),
            "it must be a URL such as postgres://user:password@host:5432/name"
        );
        // A part of the password would be taken for the host, which errors name.
        ensure!(rest.matches('@').count() <= 1, "it has more than one @: write that in a name or a password as %40");
        let (credentials, place) = rest.split_at(rest.find('@').map_or(0, |at| at + 1));
        ensure!(!credentials.contains("password="), "it has an @ in a parameter: write that as %40");
        let (place, query) = place.split_once('?').unwrap_or((place, ""));

        // The client library does not know libpq's parameters for certificates.
        let mut tls = TlsOptions::default();
        let mut others = Vec::new();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let literal = pair.replace('+', "%2B");
            let (name, value) = url::form_urlencoded::parse(literal.as_bytes()).next().unwrap_or_default();
            if !tls.set(&name, &value)? {
                others.push(pair);
            }
        }
        let parsed = format!("postgres://{credentials}{place}?{}", others.join("&")).parse::<Config>();
        let mut config = parsed.map_err(|error| anyhow!("{:#}", anyhow::Error::new(error)))?;
        ensure!(!config.get_hosts().is_empty() || !config.get_hostaddrs().is_empty(), "it names no host");
        if let (None, Some(password)) = (config.get_password(), &settings.password) {
            config.password(password.expose());
        }
        if config.get_application_name().is_none() {
            config.application_name("tidepool");
        }
        notice_partitions(&mut config, settings.timeout);
        config.ssl_mode(tls.negotiation());
        Ok(Self { config, tls: MakeRustlsConnect::new(tls.client().context("its TLS parameters cannot be used")?) })
    }

    /// The database's name and its hosts, for messages.
    pub fn describe(&self) -> String {
        let ports = self.config.get_ports();
        let host = |(index, host): (usize, &Host)| match host {
            Host::Tcp(name) => format!("{name}:{}", ports.get(index).or(ports.first()).unwrap_or(&5432)),
            Host::Unix(directory) => directory.display().to_string(),
        };
        let hosts: Vec<String> = self.config.get_hosts().iter().enumerate().map(host).collect();
        let name = self.config.get_dbname().or(self.config.get_user()).unwrap_or_default();
        format!("{name} at {}", hosts.join(", "))
    }
}

/// Makes the kernel close a connection whose packets are dropped, also while it is idle.
fn notice_partitions(config: &mut Config, timeout: Duration) {
    if config.get_connect_timeout().is_none() {
        // Time remains for the next host of the URL.
        config.connect_timeout(timeout / (config.get_hosts().len() as u32 + 1));
    }
    config.tcp_user_timeout(timeout).keepalives_idle(Duration::from_secs(2));
    config.keepalives_interval(Duration::from_secs(1));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> anyhow::Result<Address> {
        drop(rustls::crypto::aws_lc_rs::default_provider().install_default());
        Address::parse(url, &DatabaseSettings::default())
    }

    #[test]
    fn a_url_is_read_as_libpq_reads_it() {
        let address =
            parse("PostgreSQL://a:p%40s?s/+@one:1,two/db?sslmode=Require&options=-c%20search_path%3Dx").unwrap();
        assert_eq!(address.config.get_password(), Some(&b"p@s?s/+"[..]));
        assert_eq!(address.config.get_options(), Some("-c search_path=x"));
        assert_eq!(address.describe(), "db at one:1, two:5432");
    }

    crate::fuzz::target!(fuzzed_urls_are_read_or_refused);
    fn fuzzed_urls_are_read_or_refused() -> crate::fuzz::Target {
        let samples = ["postgres://a:b@[::1]:5432,c/d?sslmode=require&connect_timeout=3", "postgres:///d?host=/run"];
        crate::fuzz::text(500, &samples, |text| parse(text).is_ok_and(|address| !address.describe().is_empty()))
    }
}
