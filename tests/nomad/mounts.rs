//! An environment's `mounts`, which name the nodes' host volumes.

use serde_json::json;

use crate::{
    cluster::{Nomad, shared},
    support::{Server, environment, eventually},
};

#[tokio::test]
async fn a_host_volume_is_read_only_and_needs_the_allow_list_the_policy_and_a_node() {
    let _turn = shared().await;
    let server = Server::with().env("TIDEPOOL_POOL_MOUNT_SOURCES", "course-data,absent").start().await;
    let mounting = |source: &str| environment(json!({"mounts": [{"source": source, "target": "/data/set"}]}));
    let put = async |body| server.put("/execution-environments/1", body).await;
    put(mounting("exams")).await.expect_error(400, "TIDEPOOL_POOL_MOUNT_SOURCES");
    put(mounting("/etc")).await.expect_error(400, "the name of a volume");
    put(environment(json!({"setup": "apt-get install gcc"}))).await.expect_error(400, "build it into the image");
    put(mounting("course-data")).await.expect_error(400, "host_volume rule");

    let rule = r#"host_volume "*" { capabilities = ["mount-readonly"] }"#;
    Nomad::behind(&server).edit_policy("\nnode {", &format!("\n{rule}\nnode {{")).await;
    eventually("the policy applies", async || put(mounting("course-data")).await.status == 201).await;
    let runner = server.claim(1).await;
    assert_eq!(runner.sh("cat /data/set/flowers.csv").await, "iris\n");
    assert!(runner.sudo("touch /data/set/mine 2>&1; true").await.contains("Read-only file system"));
    put(mounting("absent")).await.expect_error(400, "no eligible node has a host volume");

    server.put_environment(2, json!({})).await;
    server.claim(2).await.sh("test ! -e /data/set").await;
}
