//! Output and listings that clients do not take: the server's budgets for them.

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::json;

use crate::{
    fixtures::leased,
    support::{Frame, Server, Terminal, eventually},
};

const SMALL_WINDOW: usize = 320 << 10;

/// Reads, without acknowledging, until `count` more bytes have come.
async fn take(terminal: &mut Terminal, count: usize) {
    let mut taken = 0;
    while taken < count {
        let Some(Frame::Stdout(bytes)) = terminal.frame().await else { panic!("the output ended") };
        taken += bytes.len();
    }
    assert_eq!(taken, count);
}

#[tokio::test]
async fn clients_that_acknowledge_nothing_share_one_budget_and_hold_up_no_other() {
    let (_server, runner) = leased(Server::with().env("TIDEPOOL_LIMITS_OUTPUT_MEMORY", "1MiB")).await;
    let flood = json!({"command": "head -c 3000000 /dev/zero", "tty": false});
    let mut first = runner.terminal(flood.clone()).await;
    take(&mut first, 1 << 20).await;
    let mut second = runner.terminal(flood.clone()).await;
    take(&mut second, SMALL_WINDOW).await;

    assert_eq!(runner.terminal(flood).await.finish().await.stdout.len(), 3_000_000);
    let more = tokio::time::timeout(std::time::Duration::from_millis(300), second.frame()).await;
    assert!(more.is_err(), "it was sent more than the small window");
    second.acknowledge(SMALL_WINDOW as u64).await;
    take(&mut second, SMALL_WINDOW).await;
}

#[tokio::test]
async fn slow_readers_of_large_listings_cost_no_memory() {
    let (server, runner) = leased(Server::with().env("TIDEPOOL_LIMITS_REQUEST_TIME", "100s")).await;
    runner.sh("d=$(printf %0250d 0); d=$d/$d/$d; mkdir -p $d; cd $d; seq 9000 | xargs touch").await;
    let (path, heap) = (format!("/runners/{}/files", runner.id), server.heap_kb());
    let mut readers = join_all((0..6).map(async |_| server.request(Method::GET, &path).send().await.unwrap())).await;
    assert!(readers.iter().all(|reader| reader.content_length() > Some(7_000_000)));
    eventually("the listings have left memory", async || server.heap_kb() < heap + 20_000).await;
    let listing: serde_json::Value = readers.pop().unwrap().json().await.unwrap();
    assert_eq!(listing["files"].as_array().map(Vec::len), Some(9003));
}
