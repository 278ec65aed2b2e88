//! What commit e043fa3 stored in Nomad must stay readable. `tests/upgrade/record-engine.sh` recorded it.

use serde_json::Value;

use super::{
    layout::{self, RunnerJob},
    phase,
};
use crate::{
    backend::Phase,
    model::{EnvironmentId, IdleBehavior},
};

fn fixture(name: &str) -> Value {
    let path = format!("{}/tests/upgrade/e043fa3/nomad/{name}.json", env!("CARGO_MANIFEST_DIR"));
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

#[test]
fn a_released_environment_and_its_lease_read_whole() {
    let environment = layout::read_environment(EnvironmentId(7), &fixture("environment")).unwrap();
    assert_eq!(environment.spec, serde_json::from_value(fixture("answer")).unwrap());

    let job = RunnerJob::read(&fixture("runner")).unwrap();
    // With another fingerprint, an upgrade would replace every runner.
    assert_eq!(job.record.fingerprint, Some(environment.fingerprint()));
    let lease = job.record.lease.as_ref().unwrap();
    assert_eq!((lease.owner.as_deref(), lease.timeout, lease.since.is_some()), (Some("admin"), 180, true));
    assert_eq!((job.record.used, job.record.idle_behavior), (true, IdleBehavior::Hold));
    assert!(job.has_ports && job.sandbox.is_some());

    let allocations: Vec<_> = serde_json::from_value(fixture("allocations")).unwrap();
    assert_eq!(phase::status(&job, &allocations).unwrap().phase, Phase::Running);
}
