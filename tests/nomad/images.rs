//! Pulls, from the registry that the engine's script starts.

use std::fs;

use serde_json::json;

use crate::{
    cluster::{Nomad, run, shared, task},
    support::{Server, environment},
};

/// Puts a small image with the file /version into the registry, and leaves no copy with Docker.
pub fn publish(server: &Server, image: &str, version: &str) {
    let root = server.directory().join(format!("root-{version}"));
    fs::create_dir_all(root.join("bin")).unwrap();
    fs::copy("/bin/busybox", root.join("bin/busybox")).unwrap();
    for tool in ["sh", "sleep", "cat", "chmod", "head", "mkdir", "mv", "rm"] {
        std::os::unix::fs::symlink("busybox", root.join("bin").join(tool)).unwrap();
    }
    fs::write(root.join("version"), version).unwrap();
    let script =
        r#"tar -C "$1" -c . | docker import --change 'USER 1000' - "$2" && docker push "$2" && docker rmi "$2""#;
    run("sh", &["-c", script, "sh", root.to_str().unwrap(), image]);
}

/// Moves the tag `1` of the server's repository to a new image, in the registry alone.
pub fn move_tag(server: &Server, version: &str) {
    publish(server, &format!("127.0.0.1:5000/{}:1-next", server.tenant()), version);
    let script = r#"type=application/vnd.docker.distribution.manifest.v2+json
        curl -sf -H "Accept: $type" "$1-next" | curl -sf -X PUT -H "Content-Type: $type" --data-binary @- "$1""#;
    run("sh", &["-c", script, "sh", &format!("http://127.0.0.1:5000/v2/{}/manifests/1", server.tenant())]);
}

#[tokio::test]
async fn an_update_pulls_the_newest_image_and_refills_keep_to_its_digest() {
    let _turn = shared().await;
    let server =
        Server::with().env("TIDEPOOL_PULL", "always").env("TIDEPOOL_IMAGES_PLAIN_HTTP", "127.0.0.1:5000").start().await;
    let nomad = Nomad::behind(&server);
    let image = format!("127.0.0.1:5000/{}:latest", server.tenant());
    publish(&server, &image, "one");
    server.put_environment(1, json!({"image": image})).await;
    let digest = server.status(1).await["digest"].as_str().expect("a digest").to_owned();

    // Otherwise it could start from the new image in the moment when Docker has that under the tag.
    nomad.running("template-1").await;
    publish(&server, &image, "two");
    let runner = server.claim(1).await;
    assert_eq!(runner.sh("cat /version").await, "one");
    let job = nomad.job(&runner.id).await;
    assert_eq!(task(&job)["Config"]["image"], image.replace(":latest", &format!("@{digest}")));
    let life = nomad.get(&format!("job/{}/allocations", runner.id)).await.to_string();
    assert!(life.contains("Task started") && !life.contains("Downloading image"), "{life}");

    server.put_environment(1, json!({"image": image})).await;
    assert_eq!(server.claim(1).await.sh("cat /version").await, "two");
}

#[tokio::test]
async fn without_a_digest_an_update_pulls_unless_told_to_use_the_nodes_image() {
    let _turn = shared().await;
    let mut server = Server::start().await;
    let image = format!("127.0.0.1:5000/{}:1", server.tenant());
    publish(&server, &image, "one");
    server.put_environment(1, json!({"image": image})).await;
    move_tag(&server, "two");
    server.put_environment(1, json!({"image": image})).await;
    assert_eq!(server.claim(1).await.sh("cat /version").await, "one");

    server.options = Server::with().env("TIDEPOOL_PULL", "always").env("TIDEPOOL_NOMAD_PIN_DIGESTS", "false");
    server.restart().await;
    server.put_environment(1, json!({"image": image})).await;
    assert!(server.status(1).await["digest"].is_null());
    assert_eq!(server.claim(1).await.sh("cat /version").await, "two");
}

#[tokio::test]
async fn what_docker_cannot_provide_is_refused_with_the_cause_and_leaves_no_job() {
    let _turn = shared().await;
    let server = Server::start().await;
    for (changes, words) in [
        (json!({"image": "127.0.0.1:5000/absent:1"}), "Failed to pull `127.0.0.1:5000/absent:1`"),
        (json!({"image": "127.0.0.1:5000/${node.unique.name}"}), "only letters, digits"),
        (json!({"image": "dir:/srv/root"}), "must be a registry name"),
        // The test cluster's Docker is on a file system without project quotas.
        (json!({"diskLimit": 100}), "diskLimit needs a Docker that has disk quotas"),
    ] {
        server.put("/execution-environments/1", environment(changes)).await.expect_error(400, words);
    }
    let nomad = Nomad::behind(&server);
    crate::support::eventually("no job is left", async || nomad.job_ids().await.is_empty()).await;
}
