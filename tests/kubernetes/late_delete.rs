//! A delete applies only to the record that the server last saw.

use serde_json::{Value, json};

use crate::{
    cluster::{self, pod_of},
    support::{Server, eventually},
};

#[tokio::test]
async fn a_runner_that_another_server_has_leased_survives_a_delete_that_took_it_for_idle() {
    let _cluster = cluster::share().await;
    let server = Server::with().env("TIDEPOOL_POOL_RELIST_INTERVAL", "10m").start().await;
    server.put_environment(1, json!({"prewarmingPoolSize": 2})).await;
    server.settled(1, 2).await;
    let idle = server.runners_in(1, "idle").await;
    let [leased, spare] = [&idle[0], &idle[1]].map(|runner| pod_of(&server, runner));

    // A changed annotation gives no hint, so the server still takes both for idle.
    let pod = cluster::get(&leased).await;
    let mut record: Value =
        serde_json::from_str(pod["metadata"]["annotations"]["tidepool/record"].as_str().unwrap()).unwrap();
    record["used"] = true.into();
    record["lease"] = json!({"owner": "admin", "timeout": 0});
    cluster::patch(&leased, json!({"metadata": {"annotations": {"tidepool/record": record.to_string()}}})).await;
    server.put_environment(1, json!({"prewarmingPoolSize": 0})).await;

    eventually("the other pod is gone", async || !cluster::exists(&spare).await).await;
    eventually("the server knows the lease", async || server.runners_in(1, "leased").await.len() == 1).await;
    assert_eq!(idle[0].sh("echo here").await, "here\n");
}
