//! Tokens that take all that they can get of the queue and the store. The platform beside them must not notice.

use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    support::{Api, eventually, merged},
    world::{STEADY, World},
};

pub const QUEUE_LENGTH: usize = 40;
const CAP: usize = 3;

pub struct Neighbours {
    /// Takes every place with endless runs, and fills the queue with runs for the year 9999.
    hog: Api,
    /// Does the same, within its cap.
    capped: Api,
    /// Has large results.
    bulky: Api,
}

impl Neighbours {
    pub async fn create(admin: &Api) -> Self {
        let client = async |token: Value| {
            let created = admin.post("/tokens", token).await.json();
            admin.with_token(Some(created["token"].as_str().expect("a secret"))).fresh()
        };
        Self {
            hog: client(json!({"name": "hog"})).await,
            capped: client(json!({"name": "capped", "maxQueuedRuns": CAP})).await,
            bulky: client(json!({"name": "bulky"})).await,
        }
    }

    /// Goes on until the soak ends, and leaves no run or runner behind.
    pub async fn misbehave(&self, world: &World) {
        tokio::join!(
            crowd(world, &self.hog, QUEUE_LENGTH, "TIDEPOOL_RUNS_QUEUE_LENGTH", "refusals of a full queue"),
            crowd(world, &self.capped, CAP, "maxQueuedRuns", "refusals at a cap"),
            hoard(world, &self.bulky),
        );
    }
}

async fn post(world: &World, api: &Api, path: &str, changes: Value) -> crate::support::Reply {
    let run = merged(json!({"executionEnvironmentId": STEADY, "priority": 100, "timeLimit": 3600}), changes);
    let key = fastrand::u64(..);
    world.insist(|| api.request(Method::POST, path).header("Idempotency-Key", key).json(&run)).await
}

async fn unfinished(world: &World, api: &Api) -> Vec<String> {
    let page = world.insist(|| api.request(Method::GET, "/runs?limit=1000")).await.expect(200);
    let runs = page["runs"].as_array().expect("runs").iter().filter(|run| run["finishedAt"].is_null());
    runs.map(|run| run["id"].as_str().expect("an id").to_owned()).collect()
}

/// Keeps the token's part of the queue full, which may hold `most` runs.
async fn crowd(world: &World, api: &Api, most: usize, limit: &str, tally: &'static str) {
    let (mut accepted, mut was_refused) = (0, false);
    while world.goes_on() || !was_refused {
        let not_before = if accepted % 20 < 2 { "2000-01-01T00:00:00Z" } else { "9999-01-01T00:00:00Z" };
        let reply = post(world, api, "/runs", json!({"command": "sleep 3599", "notBefore": not_before})).await;
        if reply.status == 202 {
            accepted += 1;
            assert!(accepted < 100 * most + world.length.as_secs() as usize, "nothing is refused");
            continue;
        }
        reply.expect_error(429, limit);
        assert!(unfinished(world, api).await.len() <= most);
        was_refused = true;
        world.count(tally);
        sleep(Duration::from_secs(1)).await;
    }
    for id in unfinished(world, api).await {
        api.delete(&format!("/runs/{id}?erase=false")).await.expect(204);
    }
    eventually("no run has a runner any more", async || {
        let list = world.api.get("/runners").await.expect(200);
        list["runners"].as_array().expect("runners").iter().all(|runner| runner["owner"] != "(graded runs)")
    })
    .await;
}

/// Has more results than the server keeps. Each keeps its verdict, whatever becomes of its output.
async fn hoard(world: &World, api: &Api) {
    let (mut graded, mut has_trimmed) = (0, false);
    while world.goes_on() || !has_trimmed {
        post(world, api, "/runs?wait=true", json!({"command": "yes | head -c 500000"})).await;
        graded += 1;
        let page = world.insist(|| api.request(Method::GET, "/runs?status=done&limit=1000")).await.expect(200);
        let runs = page["runs"].as_array().expect("runs");
        assert!(runs.iter().all(|run| run["verdict"] == "ok"), "{page}");
        if runs.iter().any(|run| run["trimmed"] == true) {
            has_trimmed = true;
            world.count("trimmed runs");
        }
        assert!(has_trimmed || graded < 100 + world.length.as_secs(), "nothing is trimmed");
        sleep(Duration::from_millis(200)).await;
    }
}
