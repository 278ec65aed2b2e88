//! Who leads, and what a standby with a data directory of its own takes over.

use rustix::process::Signal;
use serde_json::json;

use crate::{
    course::{Course, assert_solvable, client, echo_problem, on_database, ready, started, unready, workspace},
    grading::{Grading, gate, request},
    proxy::Proxy,
    support::eventually,
};

#[tokio::test]
async fn a_standby_elsewhere_takes_over_tokens_runs_problems_workspaces_and_keys() {
    let mut server = started(on_database().without("TIDEPOOL_TOKEN")).await;
    let standby = server.standby_elsewhere().await;
    assert_eq!(standby.token(), server.token());
    let course = Course::create(&server).await;
    unready(&standby, "another one leads the database").await;
    standby.post("/runs", request(json!({}))).await.expect(503);
    standby.post("/tokens", json!({"name": "late"})).await.expect(503);
    assert!(server.stop().await.success());

    ready(&standby).await;
    course.assert_shown(&standby).await;
    course.assert_goes_on(&standby).await;
    assert_eq!(standby.sql("SELECT count(*) FROM documents WHERE name = 'signing-key'"), "1");
    assert!(!standby.data_dir().join("signing-key").exists() && !standby.data_dir().join("runs.db").exists());
}

#[tokio::test]
async fn a_frozen_leader_is_replaced_writes_nothing_and_can_lead_again() {
    let mut server = started(on_database().env("TIDEPOOL_WORKSPACES_SAVE_INTERVAL", "1s")).await;
    let lms = client(&server, "lms").await;
    server.put("/problems/echo", echo_problem("a")).await.expect(201);
    let command = format!("{}; echo graded", gate("go"));
    let run = server.submit(json!({"command": command})).await;
    server.busy_runner(0).await;
    let lease = server.claim_with(workspace()).await;
    lease.sh("echo saved >text").await;
    eventually("it is saved", async || !server.get("/workspaces/essay").await.json()["savedAt"].is_null()).await;

    server.signal(Signal::STOP);
    server.options = server.options.clone().env("TIDEPOOL_DATABASE_LEASE_TIME", "4s");
    let mut standby = server.standby_elsewhere().await;
    ready(&standby).await;
    standby.busy_runner(0).await;
    standby.open_gate(0, "go").await;
    let graded = standby.ended(&run).await;
    assert_eq!(graded["cases"][0]["stdout"], "graded\n");
    standby.delete("/tokens/lms").await.expect(204);
    standby.put("/problems/echo", echo_problem("b")).await.expect(204);
    standby.put_environment(1, json!({"name": "new"})).await;
    let moved = standby.claim_with(workspace()).await;
    moved.sh("echo more >>text").await;
    moved.delete().await.expect(204);

    server.signal(Signal::CONT);
    assert_ne!(server.post("/runs", request(json!({}))).await.status, 202);
    unready(&server, "standby").await;
    eventually("its sandboxes are gone", async || server.sandboxes().is_empty()).await;
    assert_eq!(standby.listed("").await, [&*run]);

    assert!(standby.stop().await.success());
    ready(&server).await;
    lms.get("/whoami").await.expect(401);
    assert_eq!(server.run(&run).await, graded);
    assert!(server.get("/problems/echo/cases/1/stdin").await.text().starts_with('b'));
    assert_solvable(&server, "echo").await;
    assert_eq!(server.get("/execution-environments/1").await.expect(200)["name"], "new");
    assert_eq!(server.claim_with(workspace()).await.read("text").await, "saved\nmore\n");
}

#[tokio::test]
async fn the_database_refuses_the_write_of_a_leader_that_has_not_learnt_of_its_end() {
    // Its next heartbeat, which would tell it, is a minute away.
    let server = on_database().env("TIDEPOOL_DATABASE_LEASE_TIME", "600s").start().await;
    client(&server, "lms").await;
    server.sql("UPDATE heartbeat SET term = term + 1, server = 'another'; UPDATE leader SET term = term + 1");
    server.delete("/tokens/lms").await.expect_error(503, "standby");
    assert!(server.document("tokens.json").contains("lms"));
    // The server that cleans up after the test must be able to lead.
    server.sql("UPDATE heartbeat SET server = NULL");
}

#[tokio::test]
async fn a_standby_that_is_cut_off_stops_trusting_its_tokens_and_takes_nothing_over() {
    let server = on_database().start().await;
    let lms = client(&server, "lms").await;
    let mut standby = server.standby_elsewhere().await;
    standby.kill();
    let proxy = Proxy::before(&mut standby);
    standby.options = standby.options.clone().env("TIDEPOOL_DATABASE_TIMEOUT", "4s");
    standby.launch().await;
    let whoami = async || standby.with_token(lms.token()).get("/whoami").await.status;
    eventually("it knows the token", async || whoami().await == 200).await;
    proxy.set_silent(true);
    server.delete("/tokens/lms").await.expect(204);
    eventually("it is unsure", async || whoami().await == 503).await;
    proxy.set_silent(false);
    eventually("it knows better", async || whoami().await == 401).await;
    assert_eq!(server.sql("SELECT term FROM leader"), "1");
}
