//! What a claim may ask of its lease, beyond an environment and a timeout.

use std::{fmt, str::FromStr, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::{Map, Value};
use serde_with::{DeserializeFromStr, SerializeDisplay};
use utoipa::ToSchema;

use super::invalid::InvalidField;

/// The options of a lease. They are stored in its record, which leaves out those that were not given.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LeaseOptions {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<LeaseMetadata>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<WorkspaceName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub activity: Option<ActivityRule>,
}

/// What resets a lease's inactivity timer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ActivityRule {
    /// Requests to the API.
    Requests,
    /// Those, typing and preview requests.
    Input,
}

/// A client's own notes on a lease: a JSON object, as text.
///
/// It is stored in base64. So it reads back exactly, as compare-and-set needs, and no engine interpolates it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeaseMetadata(Arc<str>);

impl LeaseMetadata {
    /// A record has to stay small: it lies in a job's meta, a pod's annotation or one page of a file.
    pub const MAX_BYTES: usize = 2 << 10;

    pub fn new(object: Map<String, Value>) -> Result<Self, InvalidField> {
        let text = Value::Object(object).to_string();
        if text.len() > Self::MAX_BYTES {
            return Err(InvalidField::new("metadata", format!("must be at most {} bytes as JSON", Self::MAX_BYTES)));
        }
        Ok(Self(text.into()))
    }

    pub fn to_json(&self) -> Value {
        serde_json::from_str(&self.0).unwrap_or_default()
    }
}

impl Serialize for LeaseMetadata {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(&*self.0))
    }
}

impl<'de> Deserialize<'de> for LeaseMetadata {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(de::Error::custom)?;
        Ok(Self(String::from_utf8(bytes).map_err(de::Error::custom)?.into()))
    }
}

/// The name of a workspace among those of one token. It is safe in a URL's path and as a file's name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, SerializeDisplay, DeserializeFromStr, ToSchema)]
#[schema(value_type = String, pattern = "^[A-Za-z0-9][A-Za-z0-9._@-]{0,127}$", example = "course-7.learner-42")]
pub struct WorkspaceName(Arc<str>);

impl WorkspaceName {
    const MAX_LENGTH: usize = 128;

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for WorkspaceName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_valid = text.len() <= Self::MAX_LENGTH
            && text.starts_with(|first: char| first.is_ascii_alphanumeric())
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._@-".contains(&byte));
        is_valid.then(|| Self(text.into())).ok_or_else(|| {
            format!("must be 1 to {} letters, digits or . _ @ -, and start with a letter or digit", Self::MAX_LENGTH)
        })
    }
}

impl fmt::Display for WorkspaceName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}
