//! The server says how many learners fit, and that many do.

use serde_json::{Value, json};

use crate::support::{Server, environment};

const PATH: &str = "/execution-environments/1";

async fn doctors_capacity(server: &Server) -> Value {
    let output = server.cli().args(["doctor", "--json"]).output().await.unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let found = report["findings"].as_array().unwrap().iter().find(|finding| finding["check"] == "capacity");
    found.unwrap_or_else(|| panic!("no capacity in {report}")).clone()
}

#[tokio::test]
async fn a_warm_up_that_cannot_fit_in_memory_is_told_by_the_dry_run_the_start_and_doctor() {
    let mut server = Server::with().env("TIDEPOOL_LOCAL_MEMORY", "512MiB").start().await;
    let example = doctors_capacity(&server).await;
    assert!(example["detail"].as_str().unwrap().starts_with("with 256 MB each: 51 learners fit"), "{example}");

    let exam = json!({"warmUp": [{"from": "2999-01-01T08:00:00Z", "until": "2999-01-01T09:00:00Z", "poolSize": 2000}]});
    let warning =
        "warmUp[0].poolSize: only 51 of 2000 runners fit into the 512 MB for all runners (TIDEPOOL_LOCAL_MEMORY)";
    let preview = server.put(&format!("{PATH}?dryRun=true"), environment(exam.clone())).await.expect(200);
    assert!(preview["capacity"]["learners"] == 51 && preview["warnings"].to_string().contains(warning), "{preview}");

    server.put_environment(1, exam).await;
    let found = doctors_capacity(&server).await;
    assert!(found["severity"] == "warning" && found["detail"].as_str().unwrap().contains(warning), "{found}");
    server.stop().await;
    let earlier = server.log().len();
    server.start_again().await;
    assert!(server.log()[earlier..].contains(warning), "{}", server.log());
    server.stop().await;
    let alone = server.cli().env("TIDEPOOL_LOCAL_MEMORY", "512MiB").arg("doctor").arg("--json").output().await.unwrap();
    assert!(String::from_utf8_lossy(&alone.stdout).contains(warning), "{alone:?}");
}

#[tokio::test]
async fn at_the_limit_on_open_files_claims_are_refused_and_all_else_goes_on() {
    let server = Server::with().open_files(200).start().await;
    let bound = "24 learners fit into the server's 200 open files";
    server.logged(&[bound]).await;
    server.put_environment(1, json!({})).await;
    assert!(doctors_capacity(&server).await["detail"].as_str().unwrap().contains(bound));

    let mut learners = Vec::new();
    for _ in 0..23 {
        let runner = server.claim(1).await;
        let mut socket = runner.open(json!({"command": "echo up; read; echo down"})).await;
        socket.until("up").await;
        learners.push(socket);
    }
    let last = server.claim(1).await;
    server.put_environment(1, json!({"claimTimeout": 1})).await;
    let refused = server.post("/runners", json!({"executionEnvironmentId": 1})).await;
    assert_eq!(refused.expect_error(500, bound)["errorCode"], "NOMAD_OVERLOAD");
    server.fresh().readiness().await.unwrap();
    assert_eq!(last.sh("echo ok").await, "ok\n");
}
