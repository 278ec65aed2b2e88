//! Identifiers of environments and runners.

use std::{fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

/// The number that a platform gives an environment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[serde(transparent)]
pub struct EnvironmentId(pub u32);

impl fmt::Display for EnvironmentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for EnvironmentId {
    type Err = String;

    /// Takes only the form that `Display` writes, so that `01-…` is not mistaken for a runner of 1.
    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse::<u32>() {
            Ok(id) if id.to_string() == text => Ok(Self(id)),
            _ => Err(format!("an environment's id is a whole number from 0 to {}", u32::MAX)),
        }
    }
}

/// `<environment>-<uuid>`, or `trial-<uuid>` for the runner that tries out an update.
///
/// It holds only lower-case letters, digits and dashes, so it is safe in a path, a URL or a name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "String")]
#[schema(value_type = String)]
pub struct RunnerId(Arc<str>);

const TRIAL: &str = "trial";

impl RunnerId {
    pub fn new(environment: EnvironmentId, uuid: Uuid) -> Self {
        Self(format!("{environment}-{uuid}").into())
    }

    pub fn trial(uuid: Uuid) -> Self {
        Self(format!("{TRIAL}-{uuid}").into())
    }

    /// `None` for a trial runner.
    pub fn environment(&self) -> Option<EnvironmentId> {
        self.0.split_once('-')?.0.parse().ok().map(EnvironmentId)
    }

    /// The part after the environment.
    pub fn uuid(&self) -> Uuid {
        self.0.split_once('-').and_then(|(_, uuid)| Uuid::try_parse(uuid).ok()).unwrap_or_default()
    }

    pub fn is_trial(&self) -> bool {
        self.0.starts_with(TRIAL)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for RunnerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl FromStr for RunnerId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let well_formed = text.split_once('-').is_some_and(|(prefix, uuid)| {
            (prefix == TRIAL || prefix.parse::<EnvironmentId>().is_ok())
                && Uuid::try_parse(uuid).is_ok_and(|parsed| parsed.to_string() == uuid)
        });
        if well_formed { Ok(Self(text.into())) } else { Err("a runner's id has the form <environment>-<uuid>".into()) }
    }
}

impl TryFrom<String> for RunnerId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    crate::fuzz::target!(fuzzed_ids_are_refused_or_safe_in_a_path);
    fn fuzzed_ids_are_refused_or_safe_in_a_path() -> crate::fuzz::Target {
        let uuid = Uuid::from_u128(0xabc);
        crate::fuzz::text(3000, &[&format!("10-{uuid}"), &format!("trial-{uuid}")], |text| {
            let Ok(id) = text.parse::<RunnerId>() else { return false };
            assert!(text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-')));
            assert_eq!(id.is_trial(), id.environment().is_none());
            true
        })
    }

    #[test]
    fn only_our_own_names_are_runner_ids() {
        let uuid = Uuid::from_u128(0xabc);
        let ours: RunnerId = format!("10-{uuid}").parse().unwrap();
        assert_eq!(ours.environment(), Some(EnvironmentId(10)));
        assert_eq!(RunnerId::trial(uuid).as_str().parse::<RunnerId>().unwrap().environment(), None);
        for other in
            ["1-web", "template-1", &format!("01-{uuid}"), &format!("1-{uuid}/.."), &format!("1-{}", uuid.simple())]
        {
            assert!(other.parse::<RunnerId>().is_err(), "{other}");
        }
    }
}
