//! Files that are kept from one lease to the next. `tests/server` has their quotas and failures.

use serde_json::{Value, json};

use crate::{
    archives::{DESCRIBE_TREE, MAKE_TREE, names_in},
    fixtures::{COMMON, own_environment, patient_server, shared},
    support::{Api, Runner, Server, Terminal, eventually},
};

fn claim_of(environment: u32, name: &str) -> Value {
    json!({"executionEnvironmentId": environment, "workspace": name})
}

async fn claim(api: &Api, environment: u32, name: &str) -> Runner {
    api.claim_with(claim_of(environment, name)).await
}

#[tokio::test]
async fn a_workspace_comes_back_whole_in_any_environment() {
    let other = own_environment(json!({"memoryLimit": 128})).await;
    let first = claim(&other.api, COMMON, "whole").await;
    assert_eq!(first.sh("ls -A").await, "");
    first.sh(MAKE_TREE).await;
    first.upload("teachers/tests.py", "root's").await;
    let before = first.sh(DESCRIBE_TREE).await;
    assert_eq!(first.view().await.expect(200)["workspace"], "whole");
    first.delete().await.expect(204);

    let second = claim(&other.api, other.id, "whole").await;
    assert_eq!(second.sh(DESCRIBE_TREE).await, before);
    second.sh("rm big same; echo new >new").await;
    second.delete().await.expect(204);
    let names = names_in(&other.api.get("/workspaces/whole/archive").await.body);
    assert!(names.contains(&"new".into()) && !names.contains(&"big".into()), "{names:?}");
}

#[tokio::test]
async fn a_name_in_use_gets_409_and_a_claim_during_a_release_gets_the_newest_copy() {
    let shared = shared();
    let (one, two) = tokio::join!(
        shared.post("/runners", claim_of(COMMON, "race")),
        shared.post("/runners", claim_of(COMMON, "race"))
    );
    let (won, lost) = if one.status == 200 { (one, two) } else { (two, one) };
    let id = won.expect(200)["runnerId"].take();
    assert_eq!(lost.expect_error(409, "is in use")["runnerId"], id);
    assert_eq!(shared.delete("/workspaces/race").await.expect(409)["runnerId"], id);

    let mut runner = shared.runner(id.as_str().unwrap());
    for round in 0..3 {
        runner.sh(&format!("head -c 8M /dev/urandom >bulk; echo {round} >round")).await;
        let next = eventually("the name is free", async || {
            let reply = shared.post("/runners", claim_of(COMMON, "race")).await;
            (reply.status != 409).then(|| reply.expect(200))
        });
        let (released, next) = tokio::join!(runner.delete(), next);
        released.expect(204);
        runner = shared.runner(next["runnerId"].as_str().unwrap());
        assert_eq!(runner.read("round").await, format!("{round}\n"));
    }
    runner.delete().await.expect(204);
    shared.delete("/workspaces/race").await.expect(204);
    shared.get("/workspaces/race").await.expect(404);
}

#[tokio::test]
async fn a_workspace_is_saved_however_its_lease_ends() {
    let own = own_environment(json!({})).await;
    let (api, path) = (&own.api, "/workspaces/ends");
    let saved = async |file: &str| {
        eventually("the lease's last save has ended", async || api.get(path).await.expect(200)["runnerId"].is_null())
            .await;
        assert!(
            names_in(&api.get(&format!("{path}/archive")).await.body).contains(&file.into()),
            "{file} was not saved"
        );
    };

    let runner =
        api.claim_with(json!({"executionEnvironmentId": own.id, "workspace": "ends", "inactivityTimeout": 3})).await;
    runner.upload("inactive", "").await;
    saved("inactive").await;

    let runner = claim(api, own.id, "ends").await;
    runner.upload("drained", "").await;
    own.put(json!({"memoryLimit": 200})).await;
    runner.set_idle_behavior("drain").await;
    saved("drained").await;

    let runner = claim(api, own.id, "ends").await;
    runner.upload("held", "").await;
    runner.set_idle_behavior("hold").await;
    runner.delete().await.expect(204);
    saved("held").await;
    runner.inspected().sh("test -e held").await;

    let runner = claim(api, own.id, "ends").await;
    runner.upload("by-an-admin", "").await;
    runner.inspected().delete().await.expect(204);
    saved("by-an-admin").await;

    claim(api, own.id, "ends").await.upload("with-its-environment", "").await;
    api.delete(&own.path).await.expect(204);
    saved("with-its-environment").await;
}

#[tokio::test]
async fn a_lost_runner_costs_only_what_came_after_the_last_interval_also_after_a_restart() {
    let mut server = patient_server().env("TIDEPOOL_WORKSPACES_SAVE_INTERVAL", "1s").start().await;
    server.put_environment(0, json!({})).await;
    let runner = claim(&server, 0, "essay").await;
    let kept = async |server: &Server, file: &str| {
        runner.upload(file, "").await;
        eventually("it is saved", async || {
            names_in(&server.get("/workspaces/essay/archive").await.body).contains(&file.into())
        })
        .await;
    };
    kept(&server, "before").await;
    server.restart().await;
    assert_eq!(server.post("/runners", claim_of(0, "essay")).await.expect(409)["runnerId"], runner.id);
    kept(&server, "after").await;

    let mut events = server.events(None).await;
    server.kill_sandbox(&runner.id);
    let is_loss = |event: &Value| event["cause"].as_str().is_some_and(|cause| cause.contains("before the last save"));
    assert_eq!(events.find("the failed save", is_loss).await.data["change"], "failed");
    let next = server.post("/runners", claim_of(0, "essay")).await.expect(200);
    assert!(next["workspace"]["saveError"].as_str().unwrap().contains("before the last save"), "{next}");
    assert_eq!(server.runner(next["runnerId"].as_str().unwrap()).sh("ls").await, "after  before\n");
}

#[tokio::test]
async fn a_program_that_keeps_writing_does_not_spoil_the_last_save() {
    let shared = shared();
    let runner = claim(&shared, COMMON, "busy").await;
    let writer = "echo up; while :; do head -c 200K /dev/zero >part; mv part whole; done";
    let mut terminal = Terminal::open(&runner.execute(json!({"command": writer, "detach": true})).await.url).await;
    terminal.until("up").await;
    eventually("it writes", async || runner.download("whole").await.status == 200).await;
    runner.delete().await.expect(204);
    let saved = shared.get("/workspaces/busy").await.expect(200);
    assert!(saved["saveError"].is_null() && saved["size"].as_u64() > Some(200 << 10), "{saved}");
}
