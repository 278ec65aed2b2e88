//! What the server and its workers tell each other. Each message is stored in the versioned form of `runs::stored`.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::{
    config::Settings,
    model::{
        Environment, EnvironmentId,
        run::{Millis, Seq},
    },
    runs::{
        grader::Scope,
        queue::attempt::{Graded, Ungraded},
    },
};

/// A worker grades only for a server of its own release, since another one may judge differently.
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// Tells an environment from every other, and from its own forms that would grade differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EnvironmentVersion(u64);

impl EnvironmentVersion {
    pub fn of(environment: &Environment) -> Self {
        let Environment { spec, pin } = environment;
        let inputs = json!([environment.fingerprint(), pin.uid, pin.digest, pin.languages, spec.variables]);
        let hash = Sha256::digest(inputs.to_string());
        Self(u64::from_le_bytes(std::array::from_fn(|index| hash[index])))
    }
}

/// The server's settings that a grade depends on. They replace a worker's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SharedSettings {
    pub worker_timeout: Duration,
    step_timeout: Duration,
    longest_time_limit: u64,
    output_size: u64,
    problem_output_size: u64,
    result_size: u64,
    files: u64,
    listing_entries: u64,
}

impl SharedSettings {
    pub fn of(settings: &Settings) -> Self {
        let runs = &settings.runs;
        Self {
            worker_timeout: runs.worker_timeout,
            step_timeout: runs.step_timeout,
            longest_time_limit: runs.longest_time_limit.max,
            output_size: runs.output_size.max,
            problem_output_size: runs.problem_output_size.max,
            result_size: runs.result_size.max,
            files: runs.files.max,
            listing_entries: settings.limits.listing_entries.max,
        }
    }

    pub fn apply_to(self, settings: &mut Settings) {
        let runs = &mut settings.runs;
        runs.worker_timeout = self.worker_timeout;
        runs.step_timeout = self.step_timeout;
        runs.longest_time_limit.max = self.longest_time_limit;
        runs.output_size.max = self.output_size;
        runs.problem_output_size.max = self.problem_output_size;
        runs.result_size.max = self.result_size;
        runs.files.max = self.files;
        settings.limits.listing_entries.max = self.listing_entries;
    }
}

/// What workers grade by.
#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub settings: SharedSettings,
    /// Only those that allow workers.
    pub environments: Vec<Environment>,
}

impl Plan {
    pub fn new<'a>(settings: SharedSettings, environments: impl Iterator<Item = &'a Arc<Environment>>) -> Self {
        Self { settings, environments: environments.map(|environment| (**environment).clone()).collect() }
    }
}

/// How far a worker is with an environment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Readiness {
    Preparing,
    Ready,
    Failed(String),
}

/// Each environment of the plan, in the version that a worker knows.
pub type Environments = BTreeMap<EnvironmentId, (EnvironmentVersion, Readiness)>;

/// A worker's heartbeat.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub places: usize,
    pub is_draining: bool,
    pub environments: Environments,
    pub graded: u64,
}

/// One delivery to a worker.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Assignment {
    pub seq: Seq,
    pub run: Uuid,
    #[serde(default)]
    pub scope: Option<Scope>,
    pub environment: EnvironmentId,
    pub version: EnvironmentVersion,
    /// The run's deliveries so far, this one included.
    pub attempt: u32,
    pub assigned_at: Millis,
    pub has_progress: bool,
    /// It starts at once, beside the runs that have the worker's places.
    pub is_spare: bool,
}

/// How a delivery ended.
#[derive(Serialize, Deserialize)]
pub struct Report {
    pub ending: Result<Graded, Ungraded>,
    pub cpu_time: Duration,
}

impl From<Ungraded> for Report {
    fn from(ungraded: Ungraded) -> Self {
        Self { ending: Err(ungraded), cpu_time: Duration::ZERO }
    }
}

#[cfg(test)]
mod tests {
    use serde::de::DeserializeOwned;

    use super::*;
    use crate::{
        model::run::Verdict,
        runs::{
            outcome::Score,
            queue::{attempt::EncodedProgress, broker::Interruption},
            stored::{decode, encode},
        },
    };

    fn environment() -> Environment {
        let window = json!({"from": "2027-01-01T08:00:00Z", "until": "2027-01-02T08:00:00Z", "poolSize": 3});
        let spec = json!({"id": 1, "image": "a", "prewarmingPoolSize": 1, "cpuLimit": 20, "memoryLimit": 64,
            "networkAccess": true, "exposedPorts": [80], "languages": ["c"], "variables": {"A": "b"},
            "mounts": [{"source": "/srv/a", "target": "/a"}], "warmUp": [window], "placement": {"gpus": 1}});
        let pin = json!({"digest": "sha256:ab", "revision": 2, "languages": {"c": "12"}, "uid": Uuid::from_u128(1)});
        serde_json::from_value(json!({"spec": spec, "pin": pin})).unwrap()
    }

    /// A plan, a status, an assignment, and a report with each ending.
    fn samples() -> Vec<Vec<u8>> {
        let (id, version) = (EnvironmentId(1), EnvironmentVersion::of(&environment()));
        let plan = Plan { settings: SharedSettings::of(&Settings::default()), environments: vec![environment()] };
        let environments =
            [(id, (version, Readiness::Ready)), (EnvironmentId(2), (version, Readiness::Failed("no image".into())))];
        let status = Status { places: 4, is_draining: false, environments: environments.into(), graded: 1234 };
        let assignment = Assignment {
            seq: 7,
            run: Uuid::from_u128(2),
            scope: Some([3; 16]),
            environment: id,
            version,
            attempt: 1,
            assigned_at: 1_800_000_000_000,
            has_progress: true,
            is_spare: false,
        };
        let score = Some(Score { earned: 0.5, max: Some(2.0) });
        let endings = [
            Ok(Graded { verdict: Verdict::WrongAnswer, score, outcome: vec![2_u8, 0x80].into() }),
            Err(Ungraded::Interrupted(Interruption::Yielded, Some(EncodedProgress(vec![2_u8, 0x80].into())))),
            Err(Ungraded::OtherEnvironment),
            Err(Ungraded::LacksEnvironment(id)),
            Err(Ungraded::died()),
            Err(Ungraded::Failed("its checker does not compile".into())),
        ];
        let reports = endings.map(|ending| encode(&Report { ending, cpu_time: Duration::from_millis(1500) }));
        [encode(&plan), encode(&status), encode(&assignment)].into_iter().chain(reports).collect()
    }

    /// Whether `stored` is a `T`, which must then be stored again alike. Bytes are compared, since a score may be NaN.
    fn reads_as<T: Serialize + DeserializeOwned>(stored: &[u8]) -> bool {
        let Ok(again) = decode::<T>(stored).map(|message| encode(&message)) else { return false };
        assert_eq!(encode(&decode::<T>(&again).unwrap()), again);
        true
    }

    crate::fuzz::target!(fuzzed_messages_are_refused_or_stored_again_alike);
    fn fuzzed_messages_are_refused_or_stored_again_alike() -> crate::fuzz::Target {
        crate::fuzz::bytes(3000, &samples(), |stored| {
            reads_as::<Plan>(stored)
                || reads_as::<Status>(stored)
                || reads_as::<Assignment>(stored)
                || reads_as::<Report>(stored)
        })
    }
}
