//! Content that PostgreSQL or S3 could trip over.

use reqwest::Method;
use serde_json::json;

use crate::{
    course::{LARGE, assert_solvable, echo_problem, large_output, on_database, ready, started, unready},
    grading::Grading,
    support::{Reply, Server, eventually},
};

#[tokio::test]
async fn odd_text_is_kept_and_found_as_on_sqlite() {
    for options in [Server::with().sqlite(), on_database()] {
        let server = started(options).await;
        server.set_queue(false).await;
        let mut ids = Vec::new();
        let texts = ["nul\u{0}byte", "nul\u{fffd}\u{0}", "'; --\\x00 $1 ?", "100%_", "𝒳 İ ß"];
        // A key cannot hold NUL.
        let key = |text: &str| text.replace('\0', "");
        for text in texts {
            ids.push(server.submit(json!({"key": key(text), "metadata": {text: text}})).await);
        }
        let found = async |name: &str, text: &str| {
            let page = Reply::of(server.request(Method::GET, "/runs").query(&[(name, text)])).await.expect(200);
            page["runs"].as_array().unwrap().clone()
        };
        for (text, id) in texts.into_iter().zip(&ids) {
            for (filter, value) in [("key", &*key(text)), ("search", text)] {
                let runs = found(filter, value).await;
                let shown: Vec<_> = runs.iter().map(|run| json!([run["id"], run["key"], run["metadata"]])).collect();
                assert_eq!(shown, [json!([id, key(text), {text: text}])], "{filter}");
            }
            assert!(found("problem", text).await.is_empty() && found("key", &format!("{text}\0")).await.is_empty());
        }
    }
}

#[tokio::test]
async fn a_large_output_is_in_the_blob_store_until_its_run_is_erased() {
    let mut server = started(on_database()).await;
    let (small, large) = (server.grade(json!({"command": "echo hi"})).await, server.grade(large_output()).await);
    assert!(matches!(server.blobs("outputs")[..], [size] if size >= LARGE as u64));
    assert_eq!(server.sql("SELECT count(*) FROM outcomes WHERE length(body) > 10000"), "0");
    server.restart().await;
    let id = large["id"].as_str().unwrap();
    assert_eq!(server.get(&format!("/runs/{id}/cases/1/stdout")).await.text(), "y\n".repeat(LARGE / 2));
    server.delete(&format!("/runs/{id}?erase=true")).await.expect(204);
    eventually("its blob is freed", async || server.blobs("outputs").is_empty()).await;
    assert_eq!(server.run(small["id"].as_str().unwrap()).await, small);
}

#[tokio::test]
async fn a_directory_serves_as_the_blob_store_of_a_database() {
    let blobs = tempfile::tempdir().unwrap();
    let directory = blobs.path().join("shared blobs");
    let url = url::Url::from_file_path(&directory).unwrap();
    let mut server = started(on_database().env("TIDEPOOL_BLOB_URL", url.as_str())).await;
    server.put("/problems/echo", echo_problem("e")).await.expect(201);
    let standby = server.standby_elsewhere().await;
    server.stop().await;
    ready(&standby).await;
    assert_solvable(&standby, "echo").await;
    assert!(server.blobs("problems").is_empty() && directory.join("problems").read_dir().unwrap().count() > 1);

    std::fs::rename(&directory, blobs.path().join("unmounted")).unwrap();
    unready(&standby, "is not mounted").await;
    std::fs::rename(blobs.path().join("unmounted"), &directory).unwrap();
    ready(&standby).await;
}
