//! The published clients. They default to hosted services, so each script takes a loopback URL and checks it first.

use std::path::{Path, PathBuf};

use tokio::process::Command;

use crate::{
    client::{judge0, piston},
    fixtures::user,
    support::in_time,
};

/// A path below where `install.sh` puts the clients.
fn installed(path: &str) -> PathBuf {
    let cache =
        std::env::var_os("XDG_CACHE_HOME").map_or_else(|| std::env::home_dir().unwrap().join(".cache"), PathBuf::from);
    let path = cache.join("tidepool/clients").join(path);
    assert!(path.exists(), "{} is missing: run tests/dialects/install.sh", path.display());
    path
}

async fn assert_passes(interpreter: &Path, script: &str, arguments: [&str; 2]) {
    let mut command = Command::new(interpreter);
    command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/dialects/clients").join(script)).args(arguments);
    // No proxy and no key of this machine reaches a client.
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).kill_on_drop(true);
    let output = in_time(script, command.output()).await.unwrap();
    assert!(output.status.success() && output.stdout == b"passed\n", "{}", String::from_utf8_lossy(&output.stderr));
}

#[tokio::test]
async fn the_official_judge0_sdk_runs_programs_batches_files_and_callbacks() {
    let api = judge0(&user().await);
    assert_passes(&installed("bin/python"), "judge0_sdk.py", [&api.url(), api.key()]).await;
}

#[tokio::test]
async fn aiopyston_runs_programs_through_the_public_services_paths() {
    let api = piston(&user().await);
    assert_passes(&installed("bin/python"), "aiopyston_client.py", [&api.url(), api.key()]).await;
}

#[tokio::test]
async fn piston_client_runs_programs_with_the_token_in_its_url() {
    let api = piston(&user().await);
    let url = api.url().replacen("://", &format!("://user:{}@", api.key()), 1);
    let module = installed("node_modules/piston-client/index.js");
    assert_passes(Path::new("node"), "piston_client.mjs", [&url, module.to_str().unwrap()]).await;
}
