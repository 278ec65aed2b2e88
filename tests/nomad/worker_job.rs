//! Runs deploy/nomad/worker.nomad.hcl as an operator would. The benchmark uses this too.

use std::process::Command;

use crate::support::{Server, binary, block_on, eventually};

const JOB: &str = "tidepool-workers";

fn nomad(arguments: &[&str]) {
    let output = Command::new("nomad").args(arguments).output().expect("nomad is on the PATH");
    assert!(output.status.success(), "nomad {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
}

/// The job, with one worker on the client `main`. Dropping it stops the job, and waits until the worker has left.
pub struct WorkerJob<'a>(&'a Server);

impl<'a> WorkerJob<'a> {
    /// Returns once the worker has places. `settings` are variables beside those of the server's stores.
    pub async fn run(server: &'a Server, settings: &[&str]) -> Self {
        let stores: Vec<_> = server.store_variables().iter().map(|(name, value)| format!("{name}={value}")).collect();
        let (path, stores): (_, Vec<_>) = (format!("nomad/jobs/{JOB}"), stores.iter().map(String::as_str).collect());
        nomad(&[&["var", "put", "-force", &path], &stores[..], settings].concat());
        nomad(&[
            "job",
            "run",
            "-detach",
            "-var=node_pool=default",
            &format!("-var=binary={}", binary().display()),
            &format!("-var=data_dir={}", server.directory().join("nomad-worker").display()),
            concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/nomad/worker.nomad.hcl"),
        ]);
        let job = Self(server);
        eventually("the worker is ready", async || {
            server.get("/workers").await.json()["workers"][0]["state"] == "ready"
        })
        .await;
        job
    }
}

impl Drop for WorkerJob<'_> {
    fn drop(&mut self) {
        // A quiet Nomad client can miss a purge for minutes, so the job is stopped first and purged afterwards.
        nomad(&["job", "stop", "-detach", JOB]);
        let api = self.0.fresh();
        // One that was killed would stay in the list.
        let has_left = async || api.get("/workers").await.json()["workers"].as_array().is_some_and(Vec::is_empty);
        let left = block_on(async || eventually("the worker has left", has_left).await);
        nomad(&["job", "stop", "-detach", "-purge", JOB]);
        assert!(left.is_ok() || std::thread::panicking(), "the worker did not drain");
    }
}
