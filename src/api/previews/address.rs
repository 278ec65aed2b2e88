//! A preview's host name: one signed label, which names a runner and a port, below the previews' domain.

use uuid::Uuid;

use crate::{
    config::{Settings, SigningKey},
    model::{EnvironmentId, RunnerId},
};

/// The number is the format of the label.
const CONTEXT: &str = "preview 1";
/// Base32, since a host name has no letter case. The 38 bytes then take 61 of a label's 63 characters.
const ALPHABET: &[u8; 32] = b"abcdefghijklmnopqrstuvwxyz234567";

/// What a preview leads to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub runner: RunnerId,
    pub port: u16,
}

/// The scheme with which browsers reach previews.
pub fn scheme(settings: &Settings) -> &'static str {
    if settings.preview.https || settings.server.tls_cert.is_some() { "https" } else { "http" }
}

impl Address {
    /// `listening_port` is that of the previews' listener.
    pub fn url(&self, key: &SigningKey, settings: &Settings, listening_port: u16) -> String {
        let (preview, scheme) = (&settings.preview, scheme(settings));
        let port = match (scheme, preview.public_port.unwrap_or(if preview.https { 443 } else { listening_port })) {
            ("https", 443) | ("http", 80) => String::new(),
            (_, port) => format!(":{port}"),
        };
        format!("{scheme}://{}.{}{port}/", self.label(key), preview.domain)
    }

    fn label(&self, key: &SigningKey) -> String {
        let environment = self.runner.environment().unwrap_or_default().0;
        let message =
            [&self.runner.uuid().as_bytes()[..], &environment.to_be_bytes(), &self.port.to_be_bytes()].concat();
        let mut sealed = key.seal(CONTEXT, &message);
        // A zero byte fills the last digit, and is cut off again.
        let digits = (sealed.len() * 8).div_ceil(5);
        sealed.push(0);
        regroup(sealed, 8, 5).into_iter().take(digits).map(|digit| char::from(ALPHABET[usize::from(digit)])).collect()
    }

    /// Reads the header `Host`. Returns `None` unless this server's key has signed that very name.
    pub fn of_host(host: &str, domain: &str, key: &SigningKey) -> Option<Self> {
        let name = host.split(':').next()?.trim_end_matches('.').to_ascii_lowercase();
        let (label, _) = name.split_once('.').filter(|(_, rest)| *rest == domain)?;
        let digit = |letter| ALPHABET.iter().position(|known| *known == letter).map(|digit| digit as u8);
        let sealed = regroup(label.bytes().map(digit).collect::<Option<_>>()?, 5, 8);
        let (uuid, rest) = key.unseal(CONTEXT, &sealed)?.split_first_chunk()?;
        let (environment, port) = rest.split_first_chunk()?;
        let runner = RunnerId::new(EnvironmentId(u32::from_be_bytes(*environment)), Uuid::from_bytes(*uuid));
        // The last digit has a spare bit, and one preview must not have two origins.
        Some(Self { runner, port: u16::from_be_bytes(port.try_into().ok()?) })
            .filter(|address| address.label(key) == label)
    }
}

/// Cuts a series of `from`-bit numbers into `to`-bit ones. Bits that are left over are dropped.
fn regroup(numbers: Vec<u8>, from: u32, to: u32) -> Vec<u8> {
    let (mut bits, mut count, mut groups) = (0_u32, 0, Vec::new());
    for number in numbers {
        bits = bits << from | u32::from(number);
        count += from;
        while count >= to {
            count -= to;
            groups.push((bits >> count & ((1 << to) - 1)) as u8);
        }
    }
    groups
}

#[cfg(test)]
mod tests {
    use super::*;

    crate::fuzz::target!(fuzzed_host_names_lead_to_their_own_preview_or_to_none);
    fn fuzzed_host_names_lead_to_their_own_preview_or_to_none() -> crate::fuzz::Target {
        let key = SigningKey::new(&"7".repeat(SigningKey::generate().len())).unwrap();
        let address = Address { runner: RunnerId::new(EnvironmentId(u32::MAX), Uuid::max()), port: 8080 };
        let label = address.label(&key);
        assert_eq!(label.len(), 61);
        let samples = [format!("{label}.localhost:7202"), format!("{}.LOCALHOST.", label.to_uppercase())];
        assert!(samples.iter().all(|host| Address::of_host(host, "localhost", &key).as_ref() == Some(&address)));
        crate::fuzz::text(3000, &[&samples[0], &samples[1]], move |host| {
            let Some(found) = Address::of_host(host, "localhost", &key) else { return false };
            assert!(found == address && host.to_lowercase().starts_with(&format!("{label}.localhost")), "{host}");
            true
        })
    }
}
