//! Tokens, TLS, the lock, and `tidepool doctor`. Every other test runs with exactly the shipped policy.

use serde_json::json;

use crate::{
    cluster::{Nomad, run, shared},
    support::{Options, Server, environment, eventually},
};

/// Why a server with these options does not get ready.
async fn stuck_with(options: Options, words: &str) {
    let mut server = options.prepare();
    server.launch().await;
    eventually(words, async || match server.readiness().await {
        Err(reason) if reason.to_string().contains(words) => Ok(()),
        other => Err(format!("{other:?}")),
    })
    .await;
}

#[tokio::test]
async fn a_wrong_certificate_name_or_region_is_told_with_its_setting() {
    let _turn = shared().await;
    let other = tempfile::tempdir().unwrap();
    run("sh", &["-c", r#"cd "$1" && nomad tls ca create"#, "sh", other.path().to_str().unwrap()]);
    stuck_with(Server::with().env("NOMAD_CACERT", other.path().join("nomad-agent-ca.pem")), "NOMAD_CACERT").await;
    stuck_with(Server::with().without("NOMAD_CLIENT_CERT").without("NOMAD_CLIENT_KEY"), "NOMAD_CLIENT_CERT").await;
    stuck_with(Server::with().env("NOMAD_TLS_SERVER_NAME", "client.campus.nomad"), "NOMAD_TLS_SERVER_NAME").await;
    stuck_with(Server::with().env("NOMAD_REGION", "elsewhere"), "NOMAD_REGION").await;
    let server =
        Server::with().env("NOMAD_TLS_SERVER_NAME", "server.campus.nomad").without("NOMAD_REGION").start().await;
    server.put_environment(1, json!({})).await;
    assert!(!server.log().contains("pass through other agents"), "{}", server.log());
}

#[tokio::test]
async fn a_wrong_token_or_namespace_stops_the_start_and_the_token_stays_out_of_the_log() {
    let _turn = shared().await;
    let token = uuid::Uuid::new_v4().to_string();
    for options in [Server::with().env("NOMAD_TOKEN", &token), Server::with().env("NOMAD_NAMESPACE", "default")] {
        let log = options.refused().await;
        assert!(log.contains("NOMAD_TOKEN needs the policy") && !log.contains(&token), "{log}");
    }
}

#[tokio::test]
async fn a_token_that_may_neither_lock_nor_read_nodes_earns_warnings_and_serves() {
    let _turn = shared().await;
    let mut server = Server::with().prepare();
    let nomad = Nomad::behind(&server);
    nomad.edit_policy("tidepool/leader", "other").await;
    nomad.edit_policy(r#"policy = "read""#, r#"policy = "deny""#).await;
    server.start_again().await;
    server.put_environment(1, json!({})).await;
    let runner = server.claim(1).await;
    assert_eq!(runner.sh("echo hi").await, "hi\n");
    let log = server.log();
    assert!(log.contains("running without the lock") && log.contains("pass through other agents"), "{log}");

    // A right that is withdrawn for a while costs no lease.
    nomad.edit_policy(r#", "alloc-exec""#, ", ").await;
    server.restart().await;
    eventually("the node has read the new policy", async || {
        let reply = server.put("/execution-environments/2", environment(json!({}))).await;
        if reply.status == 400 && reply.text().contains("needs alloc-exec") { Ok(()) } else { Err(reply.text()) }
    })
    .await;
    nomad.edit_policy(r#""submit-job", "#, r#""submit-job", "alloc-exec""#).await;
    eventually("the lease works again", async || runner.list(&[]).await.status == 200).await;
}

#[tokio::test]
async fn a_standby_on_another_machine_takes_over_and_the_former_server_gives_way() {
    let _turn = shared().await;
    let first = Server::with().env("TIDEPOOL_LOG_LEVEL", "debug").start().await;
    first.put_environment(1, json!({})).await;
    let runner = first.claim(1).await;
    runner.upload("work", "essay").await;
    let second = first.standby_elsewhere().await;
    let stands_by =
        async |server: &Server| server.readiness().await.is_err_and(|why| why.to_string().contains("standby"));
    eventually("the second stands by", async || stands_by(&second).await).await;
    assert_eq!(runner.read("work").await, "essay");

    // Unlike a server that is alone, it does not run without the lock when its token loses the right.
    let nomad = Nomad::behind(&first);
    nomad.edit_policy("tidepool/leader", "withdrawn").await;
    second.logged(&["Nomad refuses /v1/var"]).await;
    eventually("it has tried again", async || second.log().matches("still standing by").count() >= 2).await;
    assert!(!second.log().contains("running without the lock") && second.readiness().await.is_err());
    nomad.edit_policy("withdrawn", "tidepool/leader").await;

    first.signal(rustix::process::Signal::STOP);
    eventually("the second takes over", async || second.readiness().await).await;
    first.signal(rustix::process::Signal::CONT);
    eventually("the first stands by", async || stands_by(&first).await).await;
    eventually("the lease works", async || second.runner(&runner.id).download("work").await.text() == "essay").await;

    second.signal(rustix::process::Signal::TERM);
    eventually("the first takes over", async || first.readiness().await).await;
    assert_eq!(runner.read("work").await, "essay");
}

#[tokio::test]
async fn the_doctor_tells_what_the_cluster_and_the_token_lack() {
    let _turn = crate::cluster::with_spare().await;
    let server = Server::start().await;
    let nomad = Nomad::behind(&server);
    server.put_environment(1, json!({})).await;
    nomad.running("template-1").await;
    let doctor = async |mode| {
        let output =
            server.cli().args(["doctor", "--json"]).env("TIDEPOOL_NOMAD_NETWORK_MODE", mode).output().await.unwrap();
        (output.status.success(), String::from_utf8_lossy(&output.stdout).into_owned())
    };
    let (well, findings) = doctor("cni/tidepool").await;
    assert!(well, "{findings}");
    for words in
        ["valid and hardened", "oversubscription is on", "has the network", "all 2 that are ready", "a command runs"]
    {
        assert!(findings.contains(words), "no {words:?} in {findings}");
    }
    // The node may read the new policy between two of the doctor's checks, and its claim then waits.
    server.put_environment(1, json!({"claimTimeout": 5})).await;
    nomad.running("template-1").await;
    nomad.edit_policy(r#", "alloc-exec""#, "").await;
    let findings = eventually("the node has read the new policy", async || {
        let (well, findings) = doctor("cni/absent").await;
        if !well && findings.contains("needs alloc-exec") { Ok(findings) } else { Err(findings) }
    })
    .await;
    assert!(findings.contains("missing network"), "{findings}");
}
