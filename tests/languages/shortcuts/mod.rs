//! What makes a verdict come sooner, and that it stays the same verdict.

mod checks;
mod parallel;
mod preparation;
mod reuse;
mod toolchains;

use serde_json::{Value, json};

use crate::support::{Api, Options, Server, patiently};

/// A server whose languages prepare themselves after their first compile, with `languages` added to its catalogue.
fn options(languages: &Value) -> Options {
    Server::with()
        .env("TIDEPOOL_POOL_CLAIM_TIMEOUT", "110s")
        .env("TIDEPOOL_LOCAL_PREPARE_AFTER", "0s")
        .env("TIDEPOOL_LANGUAGES_FILE", "languages.yaml")
        .file("languages.yaml", languages.to_string())
}

/// The catalogue's entry for shell scripts that are "compiled" by `compile`.
fn script_language(id: &str, compile: &str) -> Value {
    json!({"id": id, "name": id, "suffixes": ["sh"], "sourceName": "main.sh", "version": "echo 1.0",
        "compile": compile, "command": "bash main.sh"})
}

async fn preparation(api: &Api, language: &str, environment: u32) -> Value {
    let list = api.get("/languages").await.expect(200);
    let mut entries = list["languages"].as_array().unwrap().iter();
    let entry = entries.find(|entry| entry["id"] == language && entry["executionEnvironmentId"] == environment);
    entry.expect("the language is served")["preparation"].clone()
}

/// Waits until a preparation that has begun in environment 0 ends, and gives its state. On a busy machine a real one
/// takes longer than other waits may, and the server's own time limit ends one that hangs.
async fn end_of_preparation(api: &Api, language: &str) -> Value {
    loop {
        let has_ended = async || Some(preparation(api, language, 0).await).filter(|state| state != "running");
        if let Ok(state) = patiently(has_ended).await {
            return state;
        }
    }
}

fn shortcut(run: &Value) -> &str {
    run["compile"]["shortcut"].as_str().unwrap_or("none")
}

fn stdout(run: &Value) -> &str {
    run["cases"][0]["stdout"].as_str().unwrap_or_else(|| panic!("no case has run: {run}"))
}
