//! The types that a setting can have, and how each is read from text.

use std::{
    collections::BTreeMap,
    fmt,
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use serde::de::DeserializeOwned;

/// The environment variable for a key.
pub fn variable(key: &str) -> String {
    format!("TIDEPOOL_{}", key.replace('.', "_").to_uppercase())
}

pub trait Value: Sized {
    /// The error completes the sentence "this setting …".
    fn parse(text: &str, key: &'static str) -> Result<Self, String>;

    /// What a declared range is compared with; seconds for a duration.
    fn magnitude(&self) -> Option<u64> {
        None
    }

    /// Whether an error must not repeat the text.
    const SECRET: bool = false;
}

macro_rules! whole_numbers {
    ($($type:ty),*) => {$(
        impl Value for $type {
            fn parse(text: &str, _: &'static str) -> Result<Self, String> {
                text.replace('_', "").parse().map_err(|_| format!("must be a whole number from 0 to {}", Self::MAX))
            }

            fn magnitude(&self) -> Option<u64> {
                u64::try_from(*self).ok()
            }
        }
    )*};
}
whole_numbers!(u8, u16, u32, u64, usize);

macro_rules! parsed {
    ($($type:ty => $expected:literal,)*) => {$(
        impl Value for $type {
            fn parse(text: &str, _: &'static str) -> Result<Self, String> {
                text.parse().map_err(|_| concat!("must be ", $expected).into())
            }
        }
    )*};
}
parsed! {
    String => "text",
    PathBuf => "a path",
    IpAddr => "an IP address",
    ipnet::IpNet => "an address range such as 192.0.2.0/24",
}

impl Value for SocketAddr {
    fn parse(text: &str, _: &'static str) -> Result<Self, String> {
        let found =
            std::net::ToSocketAddrs::to_socket_addrs(text).ok().and_then(|found| found.min_by_key(Self::is_ipv6));
        found.ok_or_else(|| "must be an address with a port, such as 127.0.0.1:7200".into())
    }
}

impl Value for url::Url {
    fn parse(text: &str, _: &'static str) -> Result<Self, String> {
        let url = text.parse::<Self>().ok().filter(Self::has_host);
        url.ok_or_else(|| "must be a URL such as https://example.org".into())
    }
}

impl Value for bool {
    fn parse(text: &str, _: &'static str) -> Result<Self, String> {
        match text.to_lowercase().as_str() {
            "true" | "t" | "1" | "yes" | "on" => Ok(true),
            "false" | "f" | "0" | "no" | "off" => Ok(false),
            _ => Err("must be true or false".into()),
        }
    }
}

/// A share, from 0 to 1.
impl Value for f64 {
    fn parse(text: &str, _: &'static str) -> Result<Self, String> {
        text.parse()
            .ok()
            .filter(|share| (0.0..=1.0).contains(share))
            .ok_or_else(|| "must be a number from 0 to 1, such as 0.5".into())
    }
}

/// A number and its unit's factor multiplied, if the unit is among `units`.
fn scaled(text: &str, units: &[(&[&str], f64)]) -> Option<f64> {
    let text = text.replace('_', "").to_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let (_, factor) = units.iter().find(|(names, _)| names.contains(&unit))?;
    number.trim().parse::<f64>().ok().filter(|number| *number >= 0.0).map(|number| number * factor)
}

impl Value for Duration {
    fn parse(text: &str, _: &'static str) -> Result<Self, String> {
        const UNITS: &[(&[&str], f64)] =
            &[(&["ms"], 0.001), (&["", "s", "sec"], 1.0), (&["m", "min"], 60.0), (&["h"], 3600.0), (&["d"], 86400.0)];
        let seconds = scaled(text, UNITS).filter(|seconds| *seconds <= 3650.0 * 86400.0);
        seconds
            .map(Self::from_secs_f64)
            .ok_or_else(|| "must be a duration such as 500ms, 30s, 5m, 2h or 30d, of at most 3650d".into())
    }

    fn magnitude(&self) -> Option<u64> {
        Some(self.as_secs())
    }
}

/// A bound on a count or a size. It is shown with the name of its setting, for error messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    pub max: u64,
    key: &'static str,
}

impl Limit {
    pub fn as_usize(self) -> usize {
        usize::try_from(self.max).unwrap_or(usize::MAX)
    }

    /// The same setting with another value.
    pub fn with(self, max: u64) -> Self {
        Self { max, ..self }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.max, variable(self.key))
    }
}

impl Value for Limit {
    fn parse(text: &str, key: &'static str) -> Result<Self, String> {
        const UNITS: &[(&[&str], f64)] = &[
            (&["", "b"], 1.0),
            (&["k", "kb", "kib"], 1024.0),
            (&["m", "mb", "mib"], 1048576.0),
            (&["g", "gb", "gib"], 1073741824.0),
            (&["t", "tb", "tib"], 1099511627776.0),
        ];
        let max = scaled(text, UNITS).filter(|max| (1.0..1e18).contains(max) && max.fract() == 0.0);
        max.map(|max| Self { max: max as u64, key })
            .ok_or_else(|| "must be a whole number above 0, or a size such as 128MiB".into())
    }

    fn magnitude(&self) -> Option<u64> {
        Some(self.max)
    }
}

/// Text that never appears in a log.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

impl Value for Secret {
    const SECRET: bool = true;

    fn parse(text: &str, _: &'static str) -> Result<Self, String> {
        if text.contains(char::is_control) {
            Err("must not hold control characters".into())
        } else {
            Ok(Self::new(text))
        }
    }
}

/// A structure: JSON in a variable, a table or an array in the file.
#[derive(Clone, Debug)]
pub struct Json<T>(pub T);

impl<T: DeserializeOwned> Value for Json<T> {
    fn parse(text: &str, _: &'static str) -> Result<Self, String> {
        serde_json::from_str(text).map(Self).map_err(|error| format!("must be JSON of the documented form ({error})"))
    }
}

impl<T: Value> Value for Option<T> {
    const SECRET: bool = T::SECRET;

    fn parse(text: &str, key: &'static str) -> Result<Self, String> {
        (!text.is_empty()).then(|| T::parse(text, key)).transpose()
    }

    fn magnitude(&self) -> Option<u64> {
        self.as_ref()?.magnitude()
    }
}

/// A string without its quotes; anything else as JSON.
pub(super) fn plain(value: &serde_json::Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// Items with commas between them, or a JSON array.
impl<T: Value> Value for Vec<T> {
    const SECRET: bool = T::SECRET;

    fn parse(text: &str, key: &'static str) -> Result<Self, String> {
        let items: Vec<String> = match serde_json::from_str::<Vec<serde_json::Value>>(text) {
            Ok(items) => items.iter().map(plain).collect(),
            Err(_) => text.split(',').map(str::to_owned).collect(),
        };
        let items = items.iter().map(|item| item.trim()).filter(|item| !item.is_empty());
        items.map(|item| T::parse(item, key).map_err(|problem| format!("is a list, and each item {problem}"))).collect()
    }
}

/// `name=value` pairs with commas between them, or a JSON object.
impl Value for BTreeMap<String, String> {
    fn parse(text: &str, key: &'static str) -> Result<Self, String> {
        if let Ok(object) = serde_json::from_str::<BTreeMap<String, serde_json::Value>>(text) {
            return Ok(object.into_iter().map(|(name, value)| (name, plain(&value))).collect());
        }
        let pairs = Vec::<String>::parse(text, key)?;
        let pairs = pairs
            .iter()
            .map(|pair| pair.split_once('=').map(|(name, value)| (name.trim().into(), value.trim().into())));
        pairs.collect::<Option<_>>().ok_or_else(|| "must be name=value pairs with commas between them".into())
    }
}
