//! A runner's stored record, its states and the ways in which it ends.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use super::{lease::LeaseOptions, stored};

/// A runner's state, as admins see it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum RunnerState {
    Booting,
    Idle,
    Leased,
    /// Its lease has ended, and it stays because it is held.
    Released,
    Stopping,
    /// Found in the backend, and its agent has not answered yet.
    Unknown,
}

/// What an admin wants done with a runner.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum IdleBehavior {
    #[default]
    Run,
    Hold,
    Drain,
}

/// What a lease is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Purpose {
    /// A platform's lease. It survives a restart of the server.
    #[default]
    Interactive,
    /// One delivery of a graded run. It ends with the server, since the run is delivered again.
    Run,
}

/// One client's exclusive use of a runner.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Lease {
    /// The name of the token that claimed it; `None` for a lease that Poseidon made.
    pub owner: Option<String>,
    /// Seconds of inactivity after which it ends; 0 means never.
    pub timeout: u32,
    pub purpose: Purpose,
    pub since: Option<Timestamp>,
    #[serde(flatten)]
    pub options: LeaseOptions,
}

impl Lease {
    /// The timeout of a lease whose own cannot be read.
    pub const FALLBACK_TIMEOUT: u32 = 60;

    pub fn inactivity_timeout(&self) -> Option<Duration> {
        (self.timeout > 0).then(|| Duration::from_secs(self.timeout.into()))
    }
}

/// What is stored with a runner, outside its sandbox.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Record {
    /// The fingerprint of the environment that the runner was made from; `None` for a runner that Poseidon made.
    pub fingerprint: Option<String>,
    /// Someone has been given access, so the runner is never idle again.
    pub used: bool,
    pub lease: Option<Lease>,
    #[serde(deserialize_with = "run_unless_readable")]
    pub idle_behavior: IdleBehavior,
}

impl Record {
    /// Whether the runner is finished with: it was used, and has no lease and no hold. A final record
    /// is never written again, so anyone may destroy its runner at any time.
    pub fn is_final(&self) -> bool {
        self.used && self.lease.is_none() && self.idle_behavior != IdleBehavior::Hold
    }

    /// This record, made final.
    pub fn finalized(&self) -> Self {
        Self { fingerprint: self.fingerprint.clone(), used: true, lease: None, idle_behavior: IdleBehavior::Run }
    }

    /// Whether a runner with this stored record may be destroyed by someone who last saw `expected`.
    /// It may not if it has been leased or held since.
    pub fn permits_destroy(&self, expected: &Self) -> bool {
        self == expected || self.is_final() || expected.is_final()
    }

    pub fn encode(&self) -> String {
        stored::encode(self)
    }

    /// Reads a stored record. An unreadable one might have held a lease, so it reads as a lease that will time out.
    pub fn decode(text: &str) -> Self {
        stored::decode(text).unwrap_or_else(|_| Self {
            used: true,
            lease: Some(Lease { timeout: Lease::FALLBACK_TIMEOUT, ..Lease::default() }),
            ..Self::default()
        })
    }
}

fn run_unless_readable<'de, D: Deserializer<'de>>(deserializer: D) -> Result<IdleBehavior, D::Error> {
    Ok(serde_json::from_value(serde_json::Value::deserialize(deserializer)?).unwrap_or_default())
}

/// The address at which an exposed port of a runner is reached.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct MappedPort {
    pub exposed_port: u16,
    /// `ip:port`
    pub host_address: String,
}

/// Why a sandbox ended without being told to.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Ending {
    #[error("the whole runner ran out of memory")]
    OutOfMemory,
    /// Its image cannot be pulled or started, or its specification is refused.
    #[error("it could not start: {0}")]
    CannotStart(String),
    /// The engine gave up finding room for it.
    #[error("there is no room for it: {0}")]
    NoRoom(String),
    /// Killed, restarted, replaced, evicted, preempted, out of time, or on a lost node.
    #[error("{0}")]
    Lost(String),
}

#[cfg(test)]
mod tests {
    use super::*;

    crate::fuzz::target!(fuzzed_records_are_stored_again_as_they_were_read);
    fn fuzzed_records_are_stored_again_as_they_were_read() -> crate::fuzz::Target {
        let sample = r#"{"format":1,"fingerprint":"ab","used":true,"idleBehavior":"hold",
            "lease":{"owner":"lms","timeout":180,"purpose":"run","since":"2027-01-01T08:00:00Z"}}"#;
        crate::fuzz::text(3000, &[sample], |text| {
            let (record, readable) = (Record::decode(text), stored::decode::<Record>(text).is_ok());
            assert_eq!(Record::decode(&record.encode()), record);
            assert!(readable || record.lease.is_some());
            readable
        })
    }

    #[test]
    fn a_record_of_format_1_reads_whole() {
        let text = r#"{"format":1,"fingerprint":"ab","used":true,"lease":{"owner":"lms","timeout":180,"purpose":"interactive","since":"2027-01-01T08:00:00Z"},"idleBehavior":"hold"}"#;
        let record = Record::decode(text);
        assert_eq!(record.idle_behavior, IdleBehavior::Hold);
        assert_eq!(record.lease.as_ref().unwrap().owner.as_deref(), Some("lms"));
        assert_eq!(record.encode(), text);
    }

    #[test]
    fn an_unreadable_idle_behaviour_means_run() {
        let record = Record::decode(r#"{"format":1,"fingerprint":"ab","idleBehavior":7}"#);
        assert_eq!(record, Record { fingerprint: Some("ab".into()), ..Record::default() });
    }

    #[test]
    fn an_unreadable_record_is_never_idle() {
        for text in ["", "{", r#"{"format":99}"#] {
            assert!(Record::decode(text).used, "{text}");
        }
    }
}
