//! What commit e043fa3 stored in Kubernetes must stay readable. `tests/upgrade/record-engine.sh` recorded it.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    client::mock::{api, response},
    cluster::Cluster,
    environments::Environments,
    runners::Runners,
};
use crate::{backend::Phase, model::IdleBehavior};

fn fixture(name: &str) -> Value {
    let path = format!("{}/tests/upgrade/e043fa3/kubernetes/{name}.json", env!("CARGO_MANIFEST_DIR"));
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

#[tokio::test]
async fn a_released_environment_and_its_lease_read_whole() {
    let api = api(|request| {
        let name = if request.uri().path().ends_with("/pods") { "runner" } else { "environment" };
        response(200, json!({"items": [fixture(name)], "metadata": {"resourceVersion": "1"}}))
    });
    let environment = Environments::new(api.clone()).load().await.unwrap().readable.remove(0);
    assert_eq!(environment.spec, serde_json::from_value(fixture("answer")).unwrap());
    assert!(environment.pin.digest.is_some());

    let runner = Runners::new(Arc::new(Cluster::with_defaults(api))).list().await.unwrap().remove(0);
    // With another fingerprint, an upgrade would replace every runner.
    assert_eq!(runner.record.fingerprint, Some(environment.fingerprint()));
    let lease = runner.record.lease.as_ref().unwrap();
    assert_eq!((lease.owner.as_deref(), lease.timeout, lease.since.is_some()), (Some("admin"), 180, true));
    assert_eq!((runner.record.used, runner.record.idle_behavior), (true, IdleBehavior::Hold));
    assert_eq!((runner.phase, runner.mapped_ports[0].exposed_port), (Phase::Running, 8000));
}
