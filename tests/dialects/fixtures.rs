//! The server that most tests share, and tokens and servers of their own.

use std::sync::{
    Arc, LazyLock, Weak,
    atomic::{AtomicU32, Ordering},
};

use serde_json::{Value, json};

use crate::support::{Api, Options, Server, at_exit, block_on, merged};

/// Settings under which a busy machine passes no time limit.
pub fn patient() -> Options {
    Server::with()
        .env("TIDEPOOL_POOL_CLAIM_TIMEOUT", "110s")
        .env("TIDEPOOL_JOBE_QUEUE_TIME", "110s")
        .env("TIDEPOOL_PISTON_COMPILE_TIMEOUT", "100s")
        .env("TIDEPOOL_PISTON_RUN_TIMEOUT", "100s")
        .env("TIDEPOOL_PISTON_RUN_CPU_TIME", "20s")
}

/// A server whose environment 0 serves only `languages`.
pub async fn serving(options: Options, languages: &[&str]) -> Server {
    let server = options.start().await;
    server.put_environment(0, json!({"memoryLimit": 384, "languages": languages})).await;
    server
}

/// The admin of the shared server. Tests must not change its settings, environments or queue.
pub fn admin() -> Api {
    static SERVER: LazyLock<Weak<Server>> = LazyLock::new(|| {
        let options = patient()
            .env("TIDEPOOL_RUNS_WEBHOOK_HOSTS", "127.0.0.1")
            .env("TIDEPOOL_JUDGE0_ENABLE_SUBMISSION_DELETE", "true");
        let started = block_on(async || serving(options, &["bash", "c", "cpp", "java", "javascript", "python"]).await);
        let server = Arc::new(started.expect("the shared server starts"));
        let weak = Arc::downgrade(&server);
        at_exit(move || drop(server));
        weak
    });
    SERVER.upgrade().expect("the process is not exiting").fresh()
}

/// A new client token of the shared server.
pub async fn user() -> Api {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    token(&admin(), &format!("user{}", NEXT.fetch_add(1, Ordering::Relaxed)), json!({})).await
}

pub async fn token(admin: &Api, name: &str, caps: Value) -> Api {
    let created = admin.post("/tokens", merged(json!({"name": name}), caps)).await.json();
    admin.with_token(Some(created["token"].as_str().unwrap_or_else(|| panic!("no token in {created}"))))
}

/// The runs that a token sees in the native API, the newest first.
pub async fn runs_of(api: &Api) -> Vec<Value> {
    api.get("/runs").await.expect(200)["runs"].as_array().unwrap().clone()
}

/// The installed version of a language.
pub async fn version_of(api: &Api, language: &str) -> String {
    let listed = api.get("/languages").await.expect(200);
    let found = listed["languages"].as_array().unwrap().iter().find(|entry| entry["id"] == language);
    found.unwrap()["version"].as_str().unwrap().into()
}
