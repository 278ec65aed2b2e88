//! Clients that ask for large runs, and hardly read.

use reqwest::{Method, Response};
use serde_json::json;

use crate::{
    client,
    grading::{Grading, request},
    server,
    support::{Api, Server, eventually, proc_number},
};

/// A response of which only the head has been read.
async fn start_reading(api: &Api, path: &str) -> Response {
    let response = api.request(Method::GET, path).send().await.unwrap();
    assert_eq!(response.status(), 200);
    response
}

#[tokio::test]
async fn sixty_slow_readers_of_runs_of_30_mb_keep_the_server_under_300_mb() {
    // Each response takes its token's whole share of the memory while it is built, so the four wait for each other. A
    // debug build on a busy machine needs longer for that than a request may usually wait.
    let server = server(&[("TIDEPOOL_LIMITS_REQUEST_TIME", "10m")]).await;
    let descriptors = server.descriptors();
    let output = json!({"command": "head -c 7500000 /dev/zero > a", "collect": ["a"], "cases": [{}, {}, {}]});
    let mut paths = vec![format!("/runs/{}", server.submit(output).await)];
    server.get(&format!("{}?wait=true", paths[0])).await.expect(200);
    // Three requests that differ, so that they cannot share a copy.
    server.set_queue(false).await;
    for _ in 0..3 {
        let body = request(json!({})).to_string() + &" ".repeat(30_000_000);
        let accepted = server.request(Method::POST, "/runs").body(body).send().await.unwrap();
        paths.push(accepted.headers()["location"].to_str().unwrap().replace("/api/v1", "") + "/request");
    }

    let readers = (0..60).map(|index| start_reading(&server, paths.get(index).unwrap_or(&paths[0])));
    let mut readers = futures_util::future::join_all(readers).await;
    let whole = server.get(&paths[0]).await.body;
    assert!(whole.len() > 30_000_000);
    let peak_kb = proc_number(server.pid(), "status", "VmHWM").unwrap();
    println!("peak: {peak_kb} kB; heap with 60 readers: {} kB", server.heap_kb());
    assert!(peak_kb < 300_000, "{peak_kb} kB");
    eventually("not even one copy of each is in memory", async || server.heap_kb() < 60_000).await;
    assert!(readers.pop().unwrap().bytes().await.unwrap() == whole);
    drop(readers);
    eventually("their files are closed", async || server.descriptors() <= descriptors + 4).await;
}

#[tokio::test]
async fn without_room_on_disk_a_tokens_readers_wait_for_its_own_and_hold_up_no_other_token() {
    let options = Server::with().env("TIDEPOOL_LIMITS_RESPONSE_DISK", "1").env("TIDEPOOL_LIMITS_REQUEST_TIME", "2s");
    let server = options.env("TIDEPOOL_LIMITS_RESPONSE_MEMORY", "16MiB").start().await;
    server.put_environment(0, json!({})).await;
    server.set_queue(false).await;
    let (slow, other) = (client(&server, "slow", json!({})).await, client(&server, "other", json!({})).await);
    let mut paths = Vec::new();
    for (api, bytes) in [(&slow, 16_000_000), (&slow, 100_000), (&other, 100_000)] {
        let body = request(json!({})).to_string() + &" ".repeat(bytes);
        let accepted = api.request(Method::POST, "/runs").body(body).send().await.unwrap();
        paths.push(accepted.headers()["location"].to_str().unwrap().replace("/api/v1", "") + "/request");
    }
    let reader = start_reading(&slow, &paths[0]).await;
    slow.get(&paths[1]).await.expect_error(429, "TIDEPOOL_LIMITS_RESPONSE_MEMORY");
    other.get(&paths[2]).await.expect(200);
    assert!(reader.bytes().await.unwrap().len() > 16_000_000);
    slow.get(&paths[1]).await.expect(200);
}
