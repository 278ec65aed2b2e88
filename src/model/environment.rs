//! An environment: what an admin asked for, and what the last update pinned.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use utoipa::ToSchema;
use uuid::Uuid;

use super::{
    id::EnvironmentId,
    invalid::InvalidField,
    mount::{self, Mount},
    placement::Placement,
};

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
    /// Whether workers may grade its runs, in sandboxes on their own machines. By default they may on the local
    /// backend, and not on an engine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workers: Option<bool>,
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

/// A field that an update changes. A value is `null` where the field is not set.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct FieldChange {
    pub field: String,
    pub from: Value,
    pub to: Value,
}

const MAX_RUNNERS: u32 = 100_000;
const MAX_MEGABYTES: u32 = 4 << 20;
const DAY: u32 = 24 * 3600;
const MAX_PORTS: usize = 64;
/// Ports that do not count are still stored, so they have a bound too.
const MAX_IGNORED_PORTS: usize = 1024;
const MAX_WARM_UPS: usize = 100;
const MAX_PLACEMENT_BYTES: usize = 16 << 10;
const MAX_LANGUAGES: usize = 200;
const MAX_VARIABLES: usize = 256;
const MAX_VARIABLE_BYTES: usize = 32 << 10;
const MAX_SETUP_BYTES: usize = 16 << 10;

/// The entry of `languages` that stands for all that the image has.
pub const ALL_LANGUAGES: &str = "*";

fn check_line(field: &str, text: &str, max_bytes: usize) -> Result<(), InvalidField> {
    if text.trim().is_empty() || text.len() > max_bytes || text.contains(char::is_control) {
        let problem = format!("must be 1 to {max_bytes} bytes of text without control characters");
        return Err(InvalidField::new(field, problem));
    }
    Ok(())
}

fn check_count(field: &str, count: usize, max: usize) -> Result<(), InvalidField> {
    if count > max { Err(InvalidField::new(field, format!("takes at most {max} entries"))) } else { Ok(()) }
}

impl EnvironmentSpec {
    /// Runs the checks that hold on every backend.
    pub fn validate(&self) -> Result<(), InvalidField> {
        check_line("image", &self.image, 1024)?;
        if let Some(name) = &self.name {
            check_line("name", name, 200)?;
        }
        self.validate_numbers()?;
        self.validate_ports()?;
        self.validate_warm_ups()?;
        if serde_json::to_vec(&self.placement).is_ok_and(|json| json.len() > MAX_PLACEMENT_BYTES) {
            return Err(InvalidField::new("placement", "must be at most 16 KiB as JSON"));
        }
        check_count("languages", self.languages().len(), MAX_LANGUAGES)?;
        for (index, id) in self.languages().iter().enumerate() {
            check_line(&format!("languages[{index}]"), id, 64)?;
        }
        self.validate_variables()?;
        mount::validate(self.mounts())?;
        if let Some(setup) = &self.setup
            && (setup.trim().is_empty() || setup.len() > MAX_SETUP_BYTES || setup.contains('\0'))
        {
            return Err(InvalidField::new("setup", format!("must be 1 to {MAX_SETUP_BYTES} bytes without a NUL")));
        }
        Ok(())
    }

    fn validate_numbers(&self) -> Result<(), InvalidField> {
        for (field, value, bounds) in [
            ("prewarmingPoolSize", Some(self.prewarming_pool_size), 0..=MAX_RUNNERS),
            ("cpuLimit", Some(self.cpu_limit.0), 1..=1_000_000),
            ("memoryLimit", Some(self.memory_limit.0), 4..=MAX_MEGABYTES),
            ("maxPoolSize", self.max_pool_size, 0..=MAX_RUNNERS),
            ("maxRunners", self.max_runners, 1..=MAX_RUNNERS),
            ("claimTimeout", self.claim_timeout, 1..=DAY),
            ("maxLeaseTime", self.max_lease_time, 1..=366 * DAY),
            ("pidsLimit", self.pids_limit, 8..=1 << 20),
            ("diskLimit", self.disk_limit.map(|limit| limit.0), 1..=MAX_MEGABYTES),
        ] {
            InvalidField::check_range(field, value, bounds)?;
        }
        Ok(())
    }

    /// Without network access the ports are ignored, as in Poseidon, so their values do not matter.
    fn validate_ports(&self) -> Result<(), InvalidField> {
        if !self.network_access {
            return check_count("exposedPorts", self.exposed_ports.len(), MAX_IGNORED_PORTS);
        }
        if self.exposed_ports.len() > MAX_PORTS || self.exposed_ports.contains(&0) {
            let problem = format!("takes at most {MAX_PORTS} ports, each from 1 to 65535");
            return Err(InvalidField::new("exposedPorts", problem));
        }
        Ok(())
    }

    fn validate_warm_ups(&self) -> Result<(), InvalidField> {
        check_count("warmUp", self.warm_ups().len(), MAX_WARM_UPS)?;
        for (index, window) in self.warm_ups().iter().enumerate() {
            InvalidField::check_range(&format!("warmUp[{index}].poolSize"), window.pool_size, 0..=MAX_RUNNERS)?;
            if window.until <= window.from {
                return Err(InvalidField::new(format!("warmUp[{index}].until"), "must be later than from"));
            }
        }
        Ok(())
    }

    fn validate_variables(&self) -> Result<(), InvalidField> {
        check_count("variables", self.variables().count(), MAX_VARIABLES)?;
        let bytes: usize = self.variables().map(|(name, value)| name.len() + value.len()).sum();
        if bytes > MAX_VARIABLE_BYTES {
            return Err(InvalidField::new("variables", format!("must be at most {MAX_VARIABLE_BYTES} bytes in all")));
        }
        for (name, value) in self.variables() {
            if name.is_empty() || name.contains(['=', '\0']) {
                return Err(InvalidField::new("variables", "a name must not be empty, or contain = or a NUL"));
            }
            if value.contains('\0') {
                return Err(InvalidField::new(format!("variables.{name:.100}"), "must not contain a NUL"));
            }
        }
        Ok(())
    }

    /// The fields in which this differs from `former`, in the order of their names.
    pub fn changes_from(&self, former: Option<&Self>) -> Vec<FieldChange> {
        let (before, after) = (json!(former), json!(self));
        let fields: BTreeSet<&String> =
            [&before, &after].into_iter().filter_map(Value::as_object).flat_map(|object| object.keys()).collect();
        let changed = fields.into_iter().filter(|field| *field != "id" && before[*field] != after[*field]);
        changed
            .map(|field| FieldChange { field: field.clone(), from: before[field].clone(), to: after[field].clone() })
            .collect()
    }

    /// This environment as a token that is no admin sees it.
    pub fn without_admin_fields(self) -> Self {
        Self { variables: None, mounts: None, setup: None, ..self }
    }

    /// The ports to expose, each once: none without network access.
    pub fn open_ports(&self) -> Vec<u16> {
        let mut ports = if self.network_access { self.exposed_ports.clone() } else { Vec::new() };
        ports.sort_unstable();
        ports.dedup();
        ports
    }

    pub fn warm_ups(&self) -> &[WarmUp] {
        self.warm_up.as_deref().unwrap_or_default()
    }

    pub fn variables(&self) -> impl Iterator<Item = (&String, &String)> {
        self.variables.iter().flatten()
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
    /// When this revision began. It is `None` for one that Poseidon or the first release stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    /// Whether leases on runners of an earlier revision drain.
    pub drain_leases: bool,
    /// The version of each language that the trial runner had, by the language's id.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub languages: BTreeMap<String, String>,
    /// What `languages` was found for; see `Environment::languages_key`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub languages_key: Option<String>,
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
    /// A hash of what runners are made from. Each runner stores it, so that outdated ones are known
    /// after a restart too.
    pub fn fingerprint(&self) -> String {
        let hash =
            Sha256::new().chain_update(self.spec.shape()).chain_update(self.pin.revision.to_le_bytes()).finalize();
        hex::encode(&hash[..8])
    }

    /// A hash of all that decides which languages are found, or `None` if none is asked for.
    pub fn languages_key(&self) -> Option<String> {
        if self.spec.languages().is_empty() {
            return None;
        }
        let inputs = json!([self.fingerprint(), self.pin.digest, self.spec.languages, self.spec.variables]);
        Some(hex::encode(&Sha256::digest(inputs.to_string())[..8]))
    }

    /// Whether the pinned versions belong to this environment. They do not after an edit in the backend.
    pub fn languages_are_current(&self) -> bool {
        self.pin.languages_key == self.languages_key()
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
    use crate::model::stored::{decode, encode};

    const RELEASED: &str = r#"{"format":1,"spec":{"id":1,"image":"host","prewarmingPoolSize":0,"cpuLimit":20,"memoryLimit":256,"networkAccess":false,"exposedPorts":[]},"pin":{"digest":"a","revision":1,"drainLeases":true}}"#;

    #[test]
    fn an_environment_without_the_newer_fields_keeps_its_stored_form_and_fingerprint() {
        let environment: Environment = decode(RELEASED).unwrap();
        assert_eq!(encode(&environment), RELEASED);
        assert_eq!(environment.fingerprint(), "54f2917e169e32e7");
        assert!(environment.languages_are_current());
    }

    #[test]
    fn a_client_sees_neither_variables_nor_mounts_nor_setup() {
        let plain = EnvironmentSpec { languages: Some(vec!["c".into()]), ..EnvironmentSpec::default() };
        let full = EnvironmentSpec {
            variables: Some([("A".into(), "b".into())].into()),
            mounts: Some(vec![Mount { source: "/srv/a".into(), target: "/a".into() }]),
            setup: Some("true".into()),
            ..plain.clone()
        };
        assert_eq!(full.without_admin_fields(), plain);
    }

    #[test]
    fn mounts_and_setup_outdate_runners_and_variables_and_languages_do_not() {
        let released: Environment = decode(RELEASED).unwrap();
        for (field, value, outdates) in [
            ("mounts", json!([{"source": "/srv/a", "target": "/a"}]), true),
            ("setup", json!("true"), true),
            ("mounts", json!([]), false),
            ("variables", json!({"A": "b"}), false),
            ("languages", json!(["*"]), false),
        ] {
            let mut changed = json!(released);
            changed["spec"][field] = value;
            let changed: Environment = serde_json::from_value(changed).unwrap();
            assert_eq!(changed.fingerprint() != released.fingerprint(), outdates, "{field}");
        }
    }

    crate::fuzz::target!(fuzzed_environments_are_stored_again_as_they_were_read);
    fn fuzzed_environments_are_stored_again_as_they_were_read() -> crate::fuzz::Target {
        let window =
            serde_json::json!({"from": "2027-01-01T08:00:00Z", "until": "2027-01-02T08:00:00+01:00", "poolSize": 3});
        let sample = serde_json::json!({"format": 1, "pin": {"digest": "a", "revision": 2}, "spec": {"id": 1, "image": "a",
            "prewarmingPoolSize": 1, "cpuLimit": 20, "memoryLimit": 64, "networkAccess": true, "exposedPorts": [80],
            "languages": ["c"], "variables": {"A": "b"}, "mounts": [{"source": "/srv/a", "target": "/a"}], "setup": "true",
            "warmUp": [window], "placement": {"gpus": 1, "nodeSelector": {"a": "b"}}}});
        crate::fuzz::json(2000, &[sample], |value| {
            let Ok(read) = decode::<Environment>(&value.to_string()) else { return false };
            let again: Environment = decode(&encode(&read)).unwrap();
            assert_eq!((again.fingerprint(), &again), (read.fingerprint(), &read));
            read.spec.validate().is_ok()
        })
    }
}
