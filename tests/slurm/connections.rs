//! SSH, and doing without it.

use std::{fs, os::unix::fs::PermissionsExt};

use futures_util::future::join_all;
use serde_json::json;

use crate::{
    CLUSTER, engine_path, lease, on_node,
    support::{End, Server, engine, eventually},
};

fn logins() -> usize {
    fs::read_to_string(engine_path("sshd.log")).unwrap().matches("Accepted publickey").count()
}

#[tokio::test]
async fn twenty_runners_share_a_few_connections_which_end_with_the_server() {
    let _alone = CLUSTER.write().await;
    let before = logins();
    let mut server = Server::start().await;
    server.put_environment(0, json!({"claimTimeout": 110})).await;
    let runners = join_all((0..20).map(|_| server.claim(0))).await;
    assert_eq!(join_all(runners.iter().map(|runner| runner.sh("echo hi"))).await, ["hi\n"; 20]);
    assert!((3..=6).contains(&(logins() - before)), "{} logins", logins() - before);
    server.kill();
    eventually("nothing is left on the login node", async || {
        on_node("pgrep -u course -x 'srun|sshd|sshd-session' || true").is_empty()
    })
    .await;
}

#[tokio::test]
async fn a_lease_and_its_files_survive_a_cut_connection() {
    struct Reconnect;
    impl Drop for Reconnect {
        fn drop(&mut self) {
            engine("reconnect", &[]);
        }
    }
    let _alone = CLUSTER.write().await;
    let server = Server::start().await;
    let (runner, unwanted) = (lease(&server).await, server.claim(0).await);
    runner.upload("kept", "yes").await;
    let mut socket = runner.open(json!({"command": "echo started; sleep 603"})).await;
    socket.until("started").await;

    let reconnect = Reconnect;
    engine("cut", &[]);
    assert!(matches!(socket.finish().await.end, End::Error(_)));
    server.logged(&["the link to a leased runner broke", &runner.id]).await;
    eventually("the server tells of the outage", async || server.readiness().await.is_err()).await;
    unwanted.delete().await;
    drop(reconnect);

    eventually("the lease answers", async || runner.download("kept").await.status == 200).await;
    assert_eq!(runner.sh("cat kept; grep -ls '60[3]' /proc/[0-9]*/cmdline; true").await, "yes");
    unwanted.delete().await;
    eventually("only the lease's job is left", async || server.sandboxes() == [runner.id.clone()].into()).await;
}

#[tokio::test]
async fn an_unknown_host_key_is_refused_whatever_the_configuration_says() {
    let _shared = CLUSTER.read().await;
    let usual = fs::read_to_string(engine_path("ssh_config")).unwrap();
    let lax = "StrictHostKeyChecking no\nNoHostAuthenticationForLocalhost yes\nUserKnownHostsFile /dev/null";
    let lax = format!("{lax}\n{usual}");
    let mut server = Server::with().file("lax", lax).env("TIDEPOOL_SLURM_SSH_CONFIG", "lax").prepare();
    server.launch().await;
    eventually("the cause shows", async || server.get("/ready").await.text().contains("Host key verification failed"))
        .await;
}

#[tokio::test]
async fn failed_logins_come_ever_further_apart() {
    let _shared = CLUSTER.read().await;
    let attempts = tempfile::NamedTempFile::new().unwrap();
    // ssh kills its proxy as soon as the output closes, so a copy keeps that open until the line is written.
    let refusing = format!("ProxyCommand sh -c 'exec 3>&1; echo >>{}'\n", attempts.path().display());
    let mut server = Server::with().file("refusing", refusing).env("TIDEPOOL_SLURM_SSH_CONFIG", "refusing").prepare();
    let started = std::time::Instant::now();
    server.launch().await;
    eventually("it has tried four times", async || fs::read(&attempts).unwrap().len() >= 4).await;
    assert!(started.elapsed().as_secs() >= 1 + 2 + 4);
}

#[tokio::test]
async fn a_server_on_the_login_node_needs_no_ssh_and_lists_at_a_bounded_rate() {
    let _shared = CLUSTER.read().await;
    // The server is outside the node's namespaces, so each of Slurm's programs steps in first.
    let programs = engine_path("direct");
    fs::create_dir_all(&programs).unwrap();
    let (init, calls) = (fs::read_to_string(engine_path("init.pid")).unwrap(), programs.join("calls"));
    let shared = engine_path("course/direct");
    for program in ["sbatch", "squeue", "scancel", "srun", "id"] {
        let script = format!(
            "#!/bin/sh\necho {program} $TIDEPOOL_TOKEN >>{}\nchown -R 4242:4242 {} 2>&-\n\
             exec nsenter -t {} -p -m -u -S 4242 -G 4242 /usr/bin/{program} \"$@\"\n",
            calls.display(),
            shared.display(),
            init.trim()
        );
        fs::write(programs.join(program), script).unwrap();
        fs::set_permissions(programs.join(program), fs::Permissions::from_mode(0o755)).unwrap();
    }
    fs::write(&calls, "").unwrap();
    let options = Server::with().without("TIDEPOOL_SLURM_HOST").env("TIDEPOOL_SLURM_POLL_INTERVAL", "1s");
    let started = std::time::Instant::now();
    let server =
        options.env("TIDEPOOL_SLURM_PROGRAMS", &programs).env("TIDEPOOL_SLURM_DIRECTORY", &shared).start().await;
    server.put_environment(0, json!({"prewarmingPoolSize": 6})).await;
    server.settled(0, 6).await;
    assert_eq!(server.claim(0).await.sh("echo hi").await, "hi\n");
    let calls = fs::read_to_string(&calls).unwrap();
    assert!(calls.matches("squeue").count() as u64 <= started.elapsed().as_secs() + 1, "{calls}");
    assert!(!calls.contains("token"), "{calls}");
}

#[tokio::test]
async fn the_doctor_finds_what_an_account_lacks() {
    let _shared = CLUSTER.read().await;
    let server = Server::with().prepare();
    for (host, lacks_ids) in [("login", false), ("plain", true)] {
        let output = server
            .cli()
            .args(["doctor", "--json"])
            .env_remove("TIDEPOOL_URL")
            .env("TIDEPOOL_SLURM_HOST", host)
            .output()
            .await;
        let report = String::from_utf8_lossy(&output.unwrap().stdout).into_owned();
        assert!(report.contains("on node1") && report.contains("holds each job to its memory"), "{report}");
        assert!(report.contains("ConstrainCores=yes"), "{report}");
        assert_eq!(report.contains("TIDEPOOL_SLURM_ALLOW_SINGLE_UID"), lacks_ids, "{report}");
    }
}
