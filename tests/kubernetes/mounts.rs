//! An environment's `mounts`, which name the namespace's volume claims.

use std::fs;

use serde_json::json;

use crate::{
    cluster::{self, within},
    support::{Server, environment, eventually},
};

#[tokio::test]
async fn a_volume_claim_is_read_only_and_must_exist_and_be_in_the_allow_list() {
    let _cluster = cluster::share().await;
    let server = Server::with()
        .env("TIDEPOOL_POOL_MOUNT_SOURCES", "course-data,absent")
        .env("TIDEPOOL_KUBERNETES_CONFIG_GRACE", "2s")
        .start()
        .await;
    let directory = format!("{}/{}", cluster::engine_directory(), server.tenant());
    fs::create_dir(&directory).unwrap();
    fs::write(format!("{directory}/flowers.csv"), "iris\n").unwrap();
    let (size, modes) = (json!({"storage": "1Mi"}), json!(["ReadOnlyMany"]));
    let volume = json!({"capacity": size, "accessModes": modes, "hostPath": {"path": directory}});
    cluster::create("/api/v1/persistentvolumes", json!({"metadata": {"name": server.tenant()}, "spec": volume})).await;
    let claim = json!({"volumeName": server.tenant(), "accessModes": modes, "resources": {"requests": size}});
    let claims = within(&server, "persistentvolumeclaims");
    cluster::create(&claims, json!({"metadata": {"name": "course-data"}, "spec": claim})).await;
    eventually("the claim is bound", async || cluster::items(&claims).await[0]["status"]["phase"] == "Bound").await;

    let mounting = |source: &str| json!({"mounts": [{"source": source, "target": "/data/set"}, {"source": source, "target": "/again"}]});
    for (changes, words) in [
        (mounting("exams"), "TIDEPOOL_POOL_MOUNT_SOURCES"),
        (mounting("/etc"), "the name of a volume"),
        (mounting("absent"), r#"persistentvolumeclaim "absent" not found"#),
        (json!({"setup": "apt-get install gcc"}), "build it into the image"),
    ] {
        server.put("/execution-environments/1", environment(changes)).await.expect_error(400, words);
    }

    server.put_environment(1, mounting("course-data")).await;
    let runner = server.claim(1).await;
    assert_eq!(runner.sh("cat /data/set/flowers.csv /again/flowers.csv").await, "iris\niris\n");
    assert!(runner.sudo("touch /data/set/mine 2>&1; true").await.contains("Read-only file system"));
    server.put_environment(2, json!({})).await;
    server.claim(2).await.sh("test ! -e /data/set").await;
}
