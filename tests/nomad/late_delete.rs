//! Nomad has no conditional purge, so a runner's record is made final before its job is purged.

use serde_json::{Value, json};

use crate::{
    cluster::{Nomad, meta, shared},
    support::{Server, in_time},
};

#[tokio::test]
async fn an_idle_runner_cannot_be_leased_by_the_time_that_its_purge_is_sent() {
    let _turn = shared().await;
    let server = Server::start().await;
    server.put_environment(1, json!({"prewarmingPoolSize": 1})).await;
    server.settled(1, 1).await;
    let idle = server.runners_in(1, "idle").await.remove(0);
    let mut stream = Nomad::behind(&server).job_events(&idle.id).await;
    server.put_environment(1, json!({"prewarmingPoolSize": 0})).await;

    let mut text = String::new();
    while !(text.contains("JobDeregistered") && text.ends_with('\n')) {
        text += &String::from_utf8_lossy(&in_time("the purge", stream.chunk()).await.unwrap().unwrap());
    }
    let lines = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let mut events = lines.flat_map(|line| line["Events"].as_array().cloned().unwrap_or_default());
    let purge = events.find(|event| event["Type"] == "JobDeregistered").unwrap();
    let meta = meta(&purge["Payload"]["Job"]);
    let record: Value = serde_json::from_str(meta["tidepoolRecord"].as_str().unwrap()).unwrap();
    assert_eq!(json!([meta["used"], record["used"], record["lease"]]), json!(["true", true, null]));
}
