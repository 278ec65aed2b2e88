//! An environment: what an admin asked for, and what the last update pinned.

use std::{collections::BTreeMap, fmt::Display, ops::RangeInclusive};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};
use utoipa::ToSchema;
use uuid::Uuid;

use super::{id::EnvironmentId, mount::Mount, placement::Placement};

/// A size in units of 1,048,576 bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(transparent)]
pub struct Megabytes(pub u32);

impl Megabytes {
    pub fn bytes(self) -> u64 {
        u64::from(self.0) << 20
    }
}

/// A share of CPU time. It is never a cap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(transparent)]
pub struct Megahertz(pub u32);

/// An image with limits, and the pool of runners that is kept for it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Environment)]
pub struct EnvironmentSpec {
    pub id: EnvironmentId,
    pub image: String,
    pub prewarming_pool_size: u32,
    pub cpu_limit: Megahertz,
    pub memory_limit: Megabytes,
    pub network_access: bool,
    /// Counts only with `networkAccess`.
    pub exposed_ports: Vec<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The pool grows with demand up to this size, and shrinks when quiet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_pool_size: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warm_up: Option<Vec<WarmUp>>,
    /// The most runners at once, leased ones included.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_runners: Option<u32>,
    /// Seconds that a claim waits for a runner.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claim_timeout: Option<u32>,
    /// Seconds after which a lease ends, however active it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_lease_time: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pids_limit: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk_limit: Option<Megabytes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placement: Option<Placement>,
    /// The ids of the languages that it serves. `["*"]` means all that its image has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub languages: Option<Vec<String>>,
    /// Variables for every command. Only admins see them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub variables: Option<BTreeMap<String, String>>,
    /// Read-only data for every runner. Only admins see it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mounts: Option<Vec<Mount>>,
    /// A command that runs as root with the network, when it or the image has changed. What it writes
    /// becomes part of every runner. Only admins see it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setup: Option<String>,
}

/// A time during which the pool holds at least `poolSize` runners.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct WarmUp {
    #[schema(value_type = String, format = DateTime)]
    pub from: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub until: Timestamp,
    #[schema(maximum = 100_000)]
    pub pool_size: u32,
}

/// A field of a request that cannot be accepted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct InvalidField {
    pub field: String,
    pub problem: String,
}

impl InvalidField {
    pub fn new(field: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { field: field.into(), problem: problem.into() }
    }

    /// Fails unless `value` is absent or within `range`.
    pub fn check_range<T: PartialOrd + Display>(
        field: &str,
        value: impl Into<Option<T>>,
        range: RangeInclusive<T>,
    ) -> Result<(), Self> {
        match value.into() {
            Some(value) if !range.contains(&value) => {
                Err(Self::new(field, format!("must be from {} to {}, not {value}", range.start(), range.end())))
            }
            _ => Ok(()),
        }
    }
}

const MAX_RUNNERS: u32 = 100_000;
const YEAR: u32 = 366 * 24 * 3600;

impl EnvironmentSpec {
    /// The checks that hold on every backend.
    pub fn validate(&self) -> Result<(), InvalidField> {
        let range = InvalidField::check_range::<u32>;
        for (field, text, longest) in [("image", Some(&self.image), 1024), ("name", self.name.as_ref(), 200)] {
            if text
                .is_some_and(|text| text.trim().is_empty() || text.len() > longest || text.contains(char::is_control))
            {
                return Err(InvalidField::new(
                    field,
                    format!("must be 1 to {longest} bytes of text without control characters"),
                ));
            }
        }
        for (field, value, bounds) in [
            ("prewarmingPoolSize", Some(self.prewarming_pool_size), 0..=MAX_RUNNERS),
            ("cpuLimit", Some(self.cpu_limit.0), 1..=1_000_000),
            ("memoryLimit", Some(self.memory_limit.0), 4..=4 << 20),
            ("maxPoolSize", self.max_pool_size, 0..=MAX_RUNNERS),
            ("maxRunners", self.max_runners, 1..=MAX_RUNNERS),
            ("claimTimeout", self.claim_timeout, 1..=24 * 3600),
            ("maxLeaseTime", self.max_lease_time, 1..=YEAR),
            ("pidsLimit", self.pids_limit, 8..=1 << 20),
            ("diskLimit", self.disk_limit.map(|limit| limit.0), 1..=4 << 20),
        ] {
            range(field, value, bounds)?;
        }
        if self.exposed_ports.len() > 64 || self.exposed_ports.contains(&0) {
            return Err(InvalidField::new("exposedPorts", "takes at most 64 ports, each from 1 to 65535"));
        }
        let windows = self.warm_up.as_deref().unwrap_or_default();
        if windows.len() > 100 {
            return Err(InvalidField::new("warmUp", "takes at most 100 entries"));
        }
        for (index, window) in windows.iter().enumerate() {
            range(&format!("warmUp[{index}].poolSize"), Some(window.pool_size), 0..=MAX_RUNNERS)?;
            if window.until <= window.from {
                return Err(InvalidField::new(format!("warmUp[{index}].until"), "must be later than from"));
            }
        }
        if serde_json::to_vec(&self.placement).is_ok_and(|json| json.len() > 16 << 10) {
            return Err(InvalidField::new("placement", "must be at most 16 KiB as JSON"));
        }
        Ok(())
    }

    /// The ports to expose, each once: none without network access.
    pub fn open_ports(&self) -> Vec<u16> {
        let mut ports = if self.network_access { self.exposed_ports.clone() } else { Vec::new() };
        ports.sort_unstable();
        ports.dedup();
        ports
    }

    pub fn mounts(&self) -> &[Mount] {
        self.mounts.as_deref().unwrap_or_default()
    }

    pub fn languages(&self) -> &[String] {
        self.languages.as_deref().unwrap_or_default()
    }

    /// Everything that is built into a runner, as text that is equal when runners are alike.
    pub fn shape(&self) -> String {
        let mut parts = vec![
            json!(self.image),
            json!(self.cpu_limit),
            json!(self.memory_limit),
            json!(self.network_access),
            json!(self.open_ports()),
            json!(self.pids_limit),
            json!(self.disk_limit),
            json!(self.placement),
        ];
        // These count only when set, so that the fingerprints of older environments stay as they are.
        if !self.mounts().is_empty() || self.setup.is_some() {
            parts.extend([json!(self.mounts()), json!(self.setup)]);
        }
        json!(parts).to_string()
    }
}

/// What the server found out or decided when the environment was created and updated.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Pin {
    /// What the image's tag resolved to, where the backend can tell.
    pub digest: Option<String>,
    /// Counts the updates that changed the runners; 0 for an environment that others stored.
    pub revision: u64,
    /// Whether leases on runners of an earlier revision drain.
    pub drain_leases: bool,
    /// The version of each language that the trial runner had, by the language's id.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub languages: BTreeMap<String, String>,
    /// Tells this environment from an earlier or later one with the same id. Updates keep it. It is
    /// `None` for an environment that Poseidon or the first release created.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<Uuid>,
}

/// What a backend stores, and makes runners from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Environment {
    pub spec: EnvironmentSpec,
    pub pin: Pin,
}

impl Environment {
    /// Stored with each runner, so that outdated ones are known after a restart too.
    pub fn fingerprint(&self) -> String {
        let hash =
            Sha256::new().chain_update(self.spec.shape()).chain_update(self.pin.revision.to_le_bytes()).finalize();
        hex::encode(&hash[..8])
    }
}

/// What a store of environments holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StoredEnvironments {
    pub readable: Vec<Environment>,
    pub damaged: Vec<DamagedEnvironment>,
}

impl From<Vec<Environment>> for StoredEnvironments {
    fn from(readable: Vec<Environment>) -> Self {
        Self { readable, damaged: Vec::new() }
    }
}

/// An environment that is stored, but cannot be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DamagedEnvironment {
    pub id: EnvironmentId,
    /// Where it is stored, and what is wrong with it.
    pub problem: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzed_environments_are_stored_again_as_they_were_read() {
        use crate::model::stored::{decode, encode};
        let window =
            serde_json::json!({"from": "2027-01-01T08:00:00Z", "until": "2027-01-02T08:00:00+01:00", "poolSize": 3});
        let sample = serde_json::json!({"format": 1, "pin": {"digest": "a", "revision": 2}, "spec": {"id": 1, "image": "a",
            "prewarmingPoolSize": 1, "cpuLimit": 20, "memoryLimit": 64, "networkAccess": true, "exposedPorts": [80],
            "warmUp": [window], "placement": {"gpus": 1, "nodeSelector": {"a": "b"}}}});
        crate::fuzz::json(2000, &[sample], |value| {
            let Ok(read) = decode::<Environment>(&value.to_string()) else { return false };
            let again: Environment = decode(&encode(&read)).unwrap();
            assert_eq!((again.fingerprint(), &again), (read.fingerprint(), &read));
            read.spec.validate().is_ok()
        });
    }
}
