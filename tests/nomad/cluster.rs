//! The test cluster as its operator sees it.

use std::{env, fs, process::Command};

use reqwest::{Certificate, Identity, Method, RequestBuilder, Response};
use serde_json::{Value, json};
use tokio::sync::{Mutex, MutexGuard, RwLock, RwLockReadGuard, RwLockWriteGuard};

use crate::support::{Reply, Server, engine, eventually};

static CLUSTER: RwLock<()> = RwLock::const_new(());
static SPARE: Mutex<()> = Mutex::const_new(());

/// Held by every test that needs the cluster to be well.
pub async fn shared() -> RwLockReadGuard<'static, ()> {
    CLUSTER.read().await
}

/// Held by a test that would disturb the others.
pub async fn alone() -> RwLockWriteGuard<'static, ()> {
    CLUSTER.write().await
}

/// Like `shared`, with the client `spare` to itself and ready.
pub async fn with_spare() -> (MutexGuard<'static, ()>, RwLockReadGuard<'static, ()>) {
    let turn = (SPARE.lock().await, shared().await);
    let nomad = Nomad::of("default");
    eventually("the spare node is ready", async || {
        let node = nomad.node("spare").await;
        node["Status"] == "ready" && node["SchedulingEligibility"] == "eligible"
    })
    .await;
    turn
}

/// Undoes a change to the cluster, also when the test fails.
pub struct Undo<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for Undo<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// Kills one of Nomad's agents until the result is dropped.
pub fn halt(agent: &'static str) -> Undo<impl FnMut()> {
    engine("halt", &[agent]);
    Undo(move || _ = engine("resume", &[agent]))
}

/// What a program on the engine's network printed; it must succeed.
pub fn run(program: &str, arguments: &[&str]) -> String {
    let output = Command::new(program).args(arguments).output().unwrap_or_else(|error| panic!("{program}: {error}"));
    assert!(output.status.success(), "{program} {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into()
}

pub fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("{name} is not set: use `tests/engines/nomad.sh test`"))
}

pub fn task(job: &Value) -> &Value {
    &job["TaskGroups"][0]["Tasks"][0]
}

pub fn meta(job: &Value) -> &Value {
    &job["TaskGroups"][1]["Meta"]
}

/// Nomad's API in one namespace, with the management token.
pub struct Nomad {
    http: reqwest::Client,
    namespace: String,
}

impl Nomad {
    pub fn of(namespace: &str) -> Self {
        _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let read = |name| fs::read(variable(name)).unwrap();
        let identity = Identity::from_pem(&[read("NOMAD_CLIENT_CERT"), read("NOMAD_CLIENT_KEY")].concat()).unwrap();
        let ca = Certificate::from_pem(&read("NOMAD_CACERT")).unwrap();
        let builder = reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0);
        Self { http: builder.identity(identity).tls_certs_only([ca]).build().unwrap(), namespace: namespace.into() }
    }

    pub fn behind(server: &Server) -> Self {
        Self::of(server.tenant())
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("{}/v1/{path}", variable("NOMAD_ADDR")));
        request.query(&[("namespace", &self.namespace)]).header("X-Nomad-Token", variable("NOMAD_TOKEN"))
    }

    /// Opens the stream of what happens to a job from now on.
    pub async fn job_events(&self, id: &str) -> Response {
        let index = self.job(id).await["ModifyIndex"].as_u64().unwrap() + 1;
        self.request(Method::GET, &format!("event/stream?topic=Job:{id}&index={index}")).send().await.unwrap()
    }

    async fn call(&self, method: Method, path: &str, body: Option<Value>) -> Reply {
        let request = self.request(method, path);
        Reply::of(if let Some(body) = body { request.json(&body) } else { request }).await
    }

    pub async fn get(&self, path: &str) -> Value {
        self.call(Method::GET, path, None).await.expect(200)
    }

    pub async fn post(&self, path: &str, body: Value) -> Value {
        self.call(Method::POST, path, Some(body)).await.expect(200)
    }

    pub async fn delete(&self, path: &str) {
        self.call(Method::DELETE, path, None).await.expect(200);
    }

    pub async fn job(&self, id: &str) -> Value {
        self.get(&format!("job/{id}")).await
    }

    /// Sorted.
    pub async fn job_ids(&self) -> Vec<String> {
        self.get("jobs").await.as_array().unwrap().iter().map(|job| job["ID"].as_str().unwrap().into()).collect()
    }

    pub async fn register(&self, job: Value) {
        self.post("jobs", json!({"Job": job})).await;
    }

    /// Waits until the job has a running allocation, and gives its id.
    pub async fn running(&self, job: &str) -> String {
        eventually(&format!("{job} runs"), async || {
            let allocations = self.get(&format!("job/{job}/allocations")).await;
            let running = allocations.as_array()?.iter().find(|allocation| allocation["ClientStatus"] == "running");
            Some(running?["ID"].as_str()?.to_owned())
        })
        .await
    }

    pub async fn node(&self, name: &str) -> Value {
        self.get("nodes").await.as_array().unwrap().iter().find(|node| node["Name"] == name).unwrap().clone()
    }

    /// Replaces the policy of the namespace's token with an edited copy of the one that is shipped.
    pub async fn edit_policy(&self, from: &str, to: &str) {
        let path = format!("acl/policy/{}", self.namespace);
        let mut policy = self.get(&path).await;
        let rules = policy["Rules"].as_str().unwrap();
        assert!(rules.contains(from), "the policy has no {from}");
        policy["Rules"] = rules.replace(from, to).into();
        self.post(&path, policy).await;
    }
}
