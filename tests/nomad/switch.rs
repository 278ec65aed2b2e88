//! The switch from the real Poseidon and back, on one namespace, as `docs/migration.md` describes it.

use serde_json::{Value, json};

use crate::{
    cluster::{Nomad, meta, shared},
    peers::{binary_in, poseidon},
    support::{Api, End, Runner, Server, eventually, merged},
};

/// The variables of the test support that Poseidon's file takes the place of.
const REPLACED: [&str; 10] = [
    "NOMAD_ADDR",
    "NOMAD_NAMESPACE",
    "NOMAD_TOKEN",
    "NOMAD_CACERT",
    "NOMAD_CLIENT_CERT",
    "NOMAD_CLIENT_KEY",
    "TIDEPOOL_BACKEND",
    "TIDEPOOL_LISTEN",
    "TIDEPOOL_TOKEN",
    "TIDEPOOL_PULL",
];

/// The environment that each server makes, and one with a field that Poseidon does not know.
const POSEIDONS: u32 = 5;
const TIDEPOOLS: u32 = 6;
const EXTENDED: u32 = 7;

/// A token that may only read, submit and exec the namespace's jobs.
async fn narrow_token(nomad: &Nomad, namespace: &str) -> String {
    let rules = format!(
        r#"namespace "{namespace}" {{ capabilities = ["list-jobs", "read-job", "submit-job", "alloc-exec"] }}"#
    );
    nomad.post(&format!("acl/policy/{namespace}"), json!({"Name": namespace, "Rules": rules})).await;
    let token = nomad.post("acl/token", json!({"Type": "client", "Policies": [namespace]})).await;
    token["SecretID"].as_str().unwrap().into()
}

/// Asserts what a command prints. It is repeated if nothing came, since Nomad's exec can lose Poseidon's output.
async fn assert_prints(runner: &Runner, command: &str, expected: &str) {
    let printed = eventually("the command prints something", async || {
        let outcome = poseidon::open(runner, command).await.finish().await;
        assert_eq!(outcome.end, End::Exit(0), "{command} in {}: {outcome:?}", runner.id);
        Some(outcome.stdout.replace("\r\n", "\n")).filter(|printed| !printed.is_empty())
    });
    assert_eq!(printed.await, expected, "{command} in {}", runner.id);
}

async fn claim(api: &Api, environment: u32, timeout: u32) -> Runner {
    poseidon::await_idle(api, environment).await;
    api.claim_with(json!({"executionEnvironmentId": environment, "inactivityTimeout": timeout})).await
}

/// Claims a runner, and leaves its id in an uploaded file and in one that the learner's command writes.
async fn begin_work(api: &Api, environment: u32) -> Runner {
    let runner = claim(api, environment, 3600).await;
    runner.upload("uploaded", format!("{}\n", runner.id)).await;
    assert_prints(&runner, "cp uploaded written && whoami", "user\n").await;
    runner
}

/// Each learner finds both files, may change their own, and can upload more.
async fn assert_work_goes_on(runners: &[Runner]) {
    for runner in runners {
        runner.upload("more", "more\n").await;
        let expected = format!("{0}\n{0}\nmore\n", runner.id);
        assert_prints(runner, "touch written && cat uploaded written more", &expected).await;
    }
}

async fn idle_behavior(runner: &Runner) -> Value {
    runner.view().await.expect(200)["idleBehavior"].take()
}

/// Poseidon's seven fields of each environment. It has `null` for no ports.
async fn environments(api: &Api) -> Vec<Value> {
    let mut all = api.get("/execution-environments").await.expect(200)["executionEnvironments"].take();
    let all = all.as_array_mut().unwrap();
    all.sort_by_key(|environment| environment["id"].as_u64());
    let fields = |environment: &Value| {
        let plain = ["id", "image", "prewarmingPoolSize", "cpuLimit", "memoryLimit", "networkAccess"];
        json!([plain.map(|name| &environment[name]), environment["exposedPorts"].as_array().unwrap_or(&Vec::new())])
    };
    all.iter().map(fields).collect()
}

/// Waits until the leases are recorded and the pool of one is full. Gives its idle runner's id.
async fn idle_runner(nomad: &Nomad, environment: u32, used: &[&Runner]) -> String {
    for runner in used {
        eventually("the lease is in Nomad", async || meta(&nomad.job(&runner.id).await)["used"] == "true").await;
    }
    let id = eventually("the pool is refilled", async || {
        let is_idle = |id: &String| id.starts_with(&format!("{environment}-")) && used.iter().all(|it| it.id != *id);
        nomad.job_ids().await.into_iter().find(is_idle)
    });
    let id = id.await;
    nomad.running(&id).await;
    id
}

#[tokio::test]
#[ignore = "needs Poseidon's binary in TIDEPOOL_TEST_POSEIDON"]
async fn learners_keep_their_runners_from_poseidon_to_tidepool_and_back() {
    let binary = binary_in(poseidon::VARIABLE).unwrap_or_else(|| panic!("{} must name Poseidon", poseidon::VARIABLE));
    let _turn = shared().await;
    let options = Server::with().arg("--config").arg(poseidon::CONFIGURATION);
    // A draining lease stays for long enough to be seen.
    let options = options.env("TIDEPOOL_POOL_DRAIN_QUIET_TIME", "10m");
    let mut tidepool = REPLACED.iter().fold(options, |options, name| options.without(name)).prepare();
    let (nomad, directory) = (Nomad::behind(&tidepool), tidepool.directory().to_owned());
    // The platform has this one client throughout.
    let api = poseidon::configure(&directory, tidepool.tenant(), &narrow_token(&nomad, tidepool.tenant()).await);
    let environment = json!({"image": poseidon::build_image(), "prewarmingPoolSize": 1, "cpuLimit": 30});

    let peer = poseidon::start(&binary, &directory, &api).await;
    api.put_environment(POSEIDONS, environment.clone()).await;
    let mut learners = vec![begin_work(&api, POSEIDONS).await];
    let idle = idle_runner(&nomad, POSEIDONS, &[&learners[0]]).await;
    let (jobs, known) = (nomad.job_ids().await, environments(&api).await);
    let mut doctor = tidepool.cli();
    for name in REPLACED {
        doctor.env_remove(name);
    }
    let checked = doctor.args(["doctor", "--config", poseidon::CONFIGURATION]).output().await.unwrap();
    assert!(checked.status.success(), "{}", String::from_utf8_lossy(&[checked.stdout, checked.stderr].concat()));
    assert_eq!(nomad.job_ids().await, jobs, "the doctor leaves the jobs as they were");
    assert_work_goes_on(&learners).await;

    // To Tidepool.
    drop(peer);
    tidepool.start_again().await;
    assert_eq!(environments(&api).await, known);
    assert_work_goes_on(&learners).await;
    learners.push(begin_work(&api, POSEIDONS).await);
    assert_eq!(learners[1].id, idle, "Poseidon's idle runner is used");

    api.put_environment(TIDEPOOLS, environment.clone()).await;
    let extended = json!({"image": environment["image"], "pidsLimit": 64});
    api.put_environment(EXTENDED, extended.clone()).await;
    learners.push(begin_work(&api, TIDEPOOLS).await);
    api.settled(TIDEPOOLS, 1).await;
    let held = api.runners_in(TIDEPOOLS, "idle").await.remove(0);
    held.set_idle_behavior("hold").await;
    let expiring = claim(&api, POSEIDONS, 30).await;
    let idle = idle_runner(&nomad, TIDEPOOLS, &[&learners[2], &held]).await;
    let known = environments(&api).await;
    expiring.list(&[]).await.expect(200);

    // Back to Poseidon.
    assert!(tidepool.stop().await.success());
    assert!(nomad.job_ids().await.contains(&expiring.id));
    let peer = poseidon::start(&binary, &directory, &api).await;
    assert_eq!(environments(&api).await, known);
    let counts = poseidon::statistics(&api, TIDEPOOLS).await;
    assert_eq!((&counts["idleRunners"], &counts["usedRunners"]), (&json!(1), &json!(2)), "a held runner is used");
    assert_work_goes_on(&learners).await;
    learners.push(begin_work(&api, TIDEPOOLS).await);
    assert_eq!(learners[3].id, idle, "Tidepool's idle runner is used");
    assert_prints(&learners[3], "grep NoNewPrivs /proc/self/status", "NoNewPrivs:\t1\n").await;
    // This runner is of Poseidon's making, in an environment of Tidepool's.
    learners.push(begin_work(&api, TIDEPOOLS).await);
    idle_runner(&nomad, TIDEPOOLS, &[&learners[2], &learners[3], &learners[4], &held]).await;
    api.put_environment(EXTENDED, extended).await;
    nomad.running(&format!("template-{EXTENDED}")).await;
    eventually("Poseidon ends a lease of Tidepool's", async || !nomad.job_ids().await.contains(&expiring.id)).await;

    // And to Tidepool again, whose own record of one learner's runner still says that it is idle.
    drop(peer);
    tidepool.start_again().await;
    assert_eq!(environments(&api).await, known);
    assert_eq!(api.get(&format!("/execution-environments/{EXTENDED}")).await.expect(200)["pidsLimit"], Value::Null);
    let next = claim(&api, TIDEPOOLS, 3600).await;
    assert!(learners.iter().all(|runner| runner.id != next.id), "no learner's runner goes to another");
    assert_work_goes_on(&learners).await;
    for runner in &learners {
        assert_eq!(idle_behavior(runner).await, "run", "the lease on {} is not about to end", runner.id);
    }

    // An update drains Poseidon's leases like any other, and a crash does not undo that.
    api.put_environment(TIDEPOOLS, merged(environment, json!({"memoryLimit": 200}))).await;
    tidepool.kill();
    tidepool.start_again().await;
    assert_eq!(idle_behavior(&learners[4]).await, "drain");
}
