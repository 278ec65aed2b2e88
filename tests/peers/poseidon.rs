//! Poseidon on the test cluster, and a client that uses only what both servers have.

use std::{env, fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

use serde_json::{Value, json};
use tokio_tungstenite::{connect_async_with_config, tungstenite::client::IntoClientRequest};

use super::{Peer, free_port};
use crate::support::{self, Api, Runner, Socket, eventually};

/// Names Poseidon's binary.
pub const VARIABLE: &str = "TIDEPOOL_TEST_POSEIDON";
pub const CONFIGURATION: &str = "configuration.yaml";
const TOKEN: &str = "token-of-the-platform";

/// Poseidon starts each of a learner's commands as `/sbin/setuser user COMMAND…`.
const SETUSER: &str = r#"#!/bin/sh
export USER="$1" HOME="/home/$1"
shift
exec setpriv --reuid "$USER" --regid "$USER" --init-groups "$@"
"#;

/// Adds `/sbin/setuser` to the test image in the cluster's Docker, and gives the new image's name.
pub fn build_image() -> &'static str {
    const NAME: &str = "tidepool-test:setuser";
    let context = tempfile::tempdir().unwrap();
    let script = context.path().join("setuser");
    fs::write(&script, SETUSER).and_then(|()| fs::set_permissions(&script, PermissionsExt::from_mode(0o755))).unwrap();
    fs::write(context.path().join("Dockerfile"), format!("FROM {}\nCOPY setuser /sbin/\n", support::image())).unwrap();
    let built = Command::new("docker").args(["build", "--tag", NAME]).arg(context.path()).output();
    assert!(built.as_ref().is_ok_and(|output| output.status.success()), "docker build: {built:?}");
    NAME
}

/// Writes Poseidon's file into `directory`, and gives a client of whichever server reads it.
///
/// The rest keeps Poseidon's defaults, by which Sentry, InfluxDB, AWS and profiling are off.
pub fn configure(directory: &Path, namespace: &str, nomad_token: &str) -> Api {
    let variable =
        |name| env::var(name).unwrap_or_else(|_| panic!("{name} is not set: use `tests/engines/nomad.sh in`"));
    let [ca, cert, key] = ["NOMAD_CACERT", "NOMAD_CLIENT_CERT", "NOMAD_CLIENT_KEY"].map(variable);
    let port = free_port();
    let text = format!(
        "server:
  address: 127.0.0.1
  port: {port}
  token: {TOKEN}
nomad:
  address: 127.0.0.1
  port: 4646
  namespace: {namespace}
  token: {nomad_token}
  disableforcepull: true
  tls:
    active: true
    cafile: {ca}
    certfile: {cert}
    keyfile: {key}
"
    );
    fs::write(directory.join(CONFIGURATION), text).expect("a file");
    Api::new(&format!("http://127.0.0.1:{port}"), Some(TOKEN))
}

/// Starts Poseidon where `configure` has written. It listens once it has read the namespace.
pub async fn start(binary: &Path, directory: &Path, api: &Api) -> Peer {
    Peer::start(binary, &["-config", CONFIGURATION], directory, api, "/api/v1/health").await
}

/// The environment's row of the statistics.
pub async fn statistics(api: &Api, environment: u32) -> Value {
    api.get("/statistics/execution-environments").await.expect(200)[environment.to_string()].take()
}

/// Waits until the environment has an idle runner. Poseidon fails a claim that comes earlier.
pub async fn await_idle(api: &Api, environment: u32) {
    eventually("a runner is idle", async || statistics(api, environment).await["idleRunners"].as_u64() > Some(0)).await
}

/// Starts a command. The token goes to the socket too, since Poseidon asks for it there.
pub async fn open(runner: &Runner, command: &str) -> Socket {
    let answer = runner.try_execute(json!({"command": command})).await.expect(200);
    let mut request = answer["websocketUrl"].as_str().expect("a websocketUrl").into_client_request().unwrap();
    request.headers_mut().insert("Poseidon-Token", runner.api.token().expect("a token").parse().unwrap());
    Socket::over(connect_async_with_config(request, None, true).await.expect("the socket opens").0)
}
