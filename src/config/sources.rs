//! The text of each setting, and where it came from.

use std::{collections::BTreeMap, ops::RangeInclusive};

use super::Value;

/// A setting that cannot be used. The message names it as the operator wrote it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SettingError(pub String);

/// The text that was given for each key. What is set later wins, and empty text sets nothing.
#[derive(Default)]
pub struct Sources {
    given: BTreeMap<&'static str, Given>,
    /// Warnings to be logged once logging has started.
    pub warnings: Vec<String>,
}

struct Given {
    text: String,
    origin: String,
}

impl Sources {
    /// Sets a key. `origin` is how the operator wrote it: `--listen`, `TIDEPOOL_LISTEN`, `listen in a.toml`.
    pub fn set(&mut self, key: &'static str, text: impl AsRef<str>, origin: impl Into<String>) {
        let text = text.as_ref().trim();
        // Docker's and systemd's files of variables pass quotes on.
        let text = ['"', '\''].iter().find_map(|quote| text.strip_prefix(*quote)?.strip_suffix(*quote)).unwrap_or(text);
        if !text.is_empty() {
            self.given.insert(key, Given { text: text.into(), origin: origin.into() });
        }
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.given.contains_key(key)
    }

    pub(super) fn get<T: Value>(
        &self,
        key: &'static str,
        default: &str,
        range: Option<RangeInclusive<u64>>,
    ) -> Result<T, SettingError> {
        let given = self.given.get(key);
        let (text, origin) = given.map_or((default, key), |given| (&given.text, &given.origin));
        let refuse = |problem: String| {
            let found = if T::SECRET { String::new() } else { format!(", but is {text:?}") };
            SettingError(format!("{origin} {problem}{found}"))
        };
        let value = T::parse(text, key).map_err(refuse)?;
        match (range, value.magnitude()) {
            (Some(range), Some(size)) if !range.contains(&size) => {
                Err(refuse(format!("must be from {} to {}", range.start(), range.end())))
            }
            _ => Ok(value),
        }
    }
}
