//! The versioned JSON in which records and environments are stored.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

const FORMAT: u32 = 1;

/// Why a stored text cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("it has format {0}, and this release of Tidepool reads format {FORMAT}")]
    Format(u32),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

/// Writes the fields of `value`, which must be a struct, after a `format` number.
pub fn encode<T: Serialize>(value: &T) -> String {
    #[derive(Serialize)]
    struct Versioned<'a, T> {
        format: u32,
        #[serde(flatten)]
        value: &'a T,
    }
    serde_json::to_string(&Versioned { format: FORMAT, value }).expect("a struct with string keys is valid JSON")
}

/// Reads what `encode` wrote, and refuses any other format.
pub fn decode<T: DeserializeOwned>(text: &str) -> Result<T, Unreadable> {
    #[derive(Deserialize)]
    struct Version {
        format: u32,
    }
    match serde_json::from_str::<Version>(text)?.format {
        FORMAT => Ok(serde_json::from_str(text)?),
        other => Err(Unreadable::Format(other)),
    }
}
