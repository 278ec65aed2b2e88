//! Nomad, containers, jobs and the server itself fail while learners work.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use futures_util::StreamExt;
use reqwest::Method;
use serde_json::json;
use tokio::task::JoinSet;

use crate::{
    cluster::{Nomad, alone, halt, shared},
    support::{Api, End, Reply, Runner, Server, connect, eventually},
};

/// One learner's visit. `None` if a fault cut it short; its lease is then left to its timeout.
async fn visit(api: &Api) -> Option<()> {
    let succeed = async |request| Reply::try_of(request).await.ok().filter(|reply| reply.status < 300);
    let claim = json!({"executionEnvironmentId": 1, "inactivityTimeout": 10});
    let runner =
        api.runner(succeed(api.request(Method::POST, "/runners").json(&claim)).await?.json()["runnerId"].as_str()?);
    // A runner that had been leased before would have the directory.
    let execute =
        runner.request(Method::POST, "/execute").json(&json!({"command": "mkdir mine || echo twice; sleep 0.2"}));
    let socket = connect(succeed(execute).await?.json()["websocketUrl"].as_str()?, None).await.ok()?;
    let said: Vec<_> = socket.filter_map(async |message| message.ok()?.into_text().ok()).collect().await;
    assert!(!said.iter().any(|message| message.contains("twice")), "{} was leased twice", runner.id);
    said.iter().find(|message| message.contains(r#""exit""#))?;
    succeed(runner.request(Method::DELETE, "")).await.map(drop)
}

struct Load {
    learners: JoinSet<()>,
    visits: Arc<AtomicUsize>,
}

impl Load {
    fn on(api: &Api) -> Self {
        let (mut learners, visits) = (JoinSet::new(), Arc::new(AtomicUsize::new(0)));
        for _ in 0..2 {
            let (api, visits) = (api.clone(), visits.clone());
            learners.spawn(async move {
                loop {
                    match visit(&api).await {
                        Some(()) => _ = visits.fetch_add(1, Ordering::Relaxed),
                        None => tokio::time::sleep(std::time::Duration::from_millis(200)).await,
                    }
                }
            });
        }
        Self { learners, visits }
    }

    /// Waits until learners are served again, and the lease that was there all along has its files.
    async fn goes_on(&mut self, lasting: &Runner) {
        let before = self.visits.load(Ordering::Relaxed);
        eventually("learners are served", async || self.visits.load(Ordering::Relaxed) >= before + 3).await;
        assert!(self.learners.try_join_next().is_none(), "a learner's task failed");
        assert_eq!(lasting.read("work").await, "essay");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_pool_heals_and_leases_last_whatever_fails_under_load() {
    let _turn = alone().await;
    let mut server = Server::start().await;
    let nomad = Nomad::behind(&server);
    server.put_environment(1, json!({"prewarmingPoolSize": 3})).await;
    let (lasting, killed, purged) = tokio::join!(server.claim(1), server.claim(1), server.claim(1));
    lasting.upload("work", "essay").await;
    let mut load = Load::on(&server);
    load.goes_on(&lasting).await;

    // The channel goes to the node, so an execution outlives Nomad's server.
    let mut socket = lasting.open(json!({"command": "echo go; read; echo still $REPLY"})).await;
    socket.until("go").await;
    let halted = halt("server");
    eventually("the outage shows", async || server.readiness().await.is_err()).await;
    socket.send("here\n").await;
    assert!(socket.finish().await.success("read").ends_with("still here\n"));
    drop(halted);
    load.goes_on(&lasting).await;

    drop(halt("main"));
    load.goes_on(&lasting).await;

    server.kill_sandbox(&killed.id);
    nomad.delete(&format!("job/{}?purge=true", purged.id)).await;
    eventually("their leases end", async || killed.is_gone().await && purged.is_gone().await).await;
    load.goes_on(&lasting).await;

    server.restart().await;
    load.goes_on(&lasting).await;

    load.learners.shutdown().await;
    lasting.delete().await.expect(204);
    eventually("only the pool and the template job are left", async || {
        let mut expected: Vec<_> = server.runners_in(1, "idle").await.into_iter().map(|runner| runner.id).collect();
        expected.sort();
        expected.push("template-1".into());
        let jobs = nomad.job_ids().await;
        if expected.len() == 4 && jobs == expected { Ok(()) } else { Err(format!("{jobs:?} and {expected:?}")) }
    })
    .await;
}

#[tokio::test]
async fn a_server_that_starts_before_nomad_waits_for_it() {
    let _turn = alone().await;
    let mut server = Server::with().prepare();
    crate::support::engine("cut", &[]);
    let cut = crate::cluster::Undo(|| _ = crate::support::engine("reconnect", &[]));
    server.launch().await;
    let reason = async || server.readiness().await.is_err_and(|why| why.to_string().contains("cannot reach Nomad"));
    eventually("it tells why it is not ready", reason).await;
    drop(cut);
    eventually("it is ready", async || server.readiness().await).await;
}

#[tokio::test]
async fn a_container_that_is_killed_for_its_memory_is_told_as_that() {
    let _turn = shared().await;
    let server = Server::start().await;
    server.put_environment(1, json!({"memoryLimit": 32})).await;
    let runner = server.claim(1).await;
    // Root points the kernel at the container's first process, as gVisor's whole sandbox would be hit.
    let command = "echo 1000 >/proc/1/oom_score_adj; echo 0 >/proc/self/oom_score_adj; head -c 60M /dev/zero >/dev/shm/x; sleep 100";
    let outcome = runner.run_with(json!({"command": command, "privilegedExecution": true})).await;
    assert_eq!(outcome.end, End::Error("the allocation was OOM Killed".into()), "{outcome:?}");
}
