//! Images whose entrypoint starts services, and then runs its arguments as the learner.

use serde_json::json;

use crate::{
    cluster::{run, shared},
    support::{Server, environment, eventually, image},
};

const SERVICE: &str = "python3 -m http.server 8000 &";
const AS_LEARNER: &str = r#"env -i setpriv --reuid 1000 "$@""#;

/// Makes a copy of the test image whose entrypoint is this script.
fn image_with_entrypoint(server: &Server, tag: &str, script: &str) -> String {
    let name = format!("{}:{tag}", server.tenant());
    let change = format!("ENTRYPOINT {}", json!(["/bin/bash", "-c", script, "entrypoint"]));
    let container = run("docker", &["create", "--network", "none", &image()]);
    run("docker", &["commit", "--change", &change, container.trim(), &name]);
    run("docker", &["rm", container.trim()]);
    name
}

#[tokio::test]
async fn a_learner_who_kills_everything_keeps_the_lease_and_the_entrypoints_services() {
    let _turn = shared().await;
    let server = Server::start().await;
    // Each has the state in which it settles: suspended, or replaced by the learner's sleep.
    for (id, tag, script, settled) in [
        // As openHPI's base image does, it ends every process once its child has ended.
        (1, "waits", format!("{SERVICE} {AS_LEARNER}; kill -9 -1"), "pgrep -r T bash && pgrep -u 1000 -x sleep"),
        (2, "execs", format!("{SERVICE} exec {AS_LEARNER}"), "pgrep -u 1000 -x sleep"),
        (
            3,
            "first",
            format!("[ $$ = 1 ] || exit 1; {SERVICE} exec {AS_LEARNER}"),
            "pgrep -u 1000 -x sleep | grep -x 1",
        ),
    ] {
        server.put_environment(id, json!({"image": image_with_entrypoint(&server, tag, &script)})).await;
        let runner = server.claim(id).await;
        let is_served = async || runner.sh("(: </dev/tcp/127.0.0.1/8000) 2>/dev/null; echo $?").await == "0\n";
        eventually("the service listens", is_served).await;
        eventually("the entrypoint has settled", async || {
            runner.sh(&format!("({settled}) >/dev/null; echo $?")).await == "0\n"
        })
        .await;

        runner.upload("kept", "work").await;
        runner.run("kill -9 -1").await;
        let survivors = runner.sh("pgrep -u 1000 -x -r S sleep; true").await;
        assert_eq!(survivors, if tag == "first" { "1\n" } else { "" }, "{tag}");
        assert_eq!(runner.read("kept").await, "work", "{tag}");
        assert!(is_served().await, "{tag}");
    }
}

#[tokio::test]
async fn an_entrypoint_that_fails_is_refused_with_its_exit_code() {
    let _turn = shared().await;
    let server = Server::start().await;
    let broken = environment(json!({"image": image_with_entrypoint(&server, "broken", "exit 7")}));
    server.put("/execution-environments/1", broken).await.expect_error(400, "exited with code 7");
}
