//! The built-in job, and a site's own.

use serde_json::json;

use crate::{
    cluster::{Nomad, run, shared, task},
    poseidon,
    support::{End, Options, Server, eventually},
};

fn with_job(hcl: &str) -> Options {
    Server::with().file("site.hcl", hcl).env("TIDEPOOL_NOMAD_JOB_FILE", "site.hcl")
}

/// With fields that typed clients drop, another group first, no `config` group, and a command of its own.
const SITE: &str = r#"
job "whatever" {
  namespace = "elsewhere"
  type      = "batch"
  priority  = 42
  meta { faculty = "physics" }
  group "extra" {
    count = 0
    task "extra" {
      driver = "docker"
      config { image = "tidepool-test:1" }
    }
  }
  group "default-group" {
    restart { attempts = 0 }
    reschedule { attempts = 0 }
    disconnect { replace = false }
    task "default-task" {
      driver      = "docker"
      kill_signal = "SIGKILL"
      identity { env = true }
      logs { disabled = true }
      env { COURSE = "optics" }
      config {
        command  = "false"
        hostname = "laboratory"
      }
      resources {
        memory  = 40
        secrets = 2
      }
    }
  }
}"#;

#[tokio::test]
async fn no_field_of_a_sites_template_is_lost_and_its_dead_template_job_comes_back() {
    let _turn = shared().await;
    let server = with_job(&format!("\u{feff}{}", SITE.replace('\n', "\r\n"))).start().await;
    let nomad = Nomad::behind(&server);
    server.put_environment(1, json!({})).await;
    let runner = server.claim(1).await;
    assert_eq!(runner.sh("echo $COURSE $HOSTNAME [$NOMAD_TOKEN]").await, "optics laboratory []\n");
    // The runner's job has been read and written back with its lease.
    for id in ["template-1", &runner.id] {
        let job = nomad.job(id).await;
        let (group, task) = (&job["TaskGroups"][0], task(&job));
        assert_eq!(
            json!([job["Priority"], job["Meta"], group["Disconnect"]["Replace"], job["TaskGroups"][1]["Name"]]),
            json!([42, {"faculty": "physics"}, false, "extra"])
        );
        let resources = &task["Resources"];
        assert_eq!(
            json!([
                task["Identity"]["Env"],
                task["LogConfig"]["Disabled"],
                resources["SecretsMB"],
                resources["MemoryMB"]
            ]),
            json!([true, true, 2, 40])
        );
    }

    let first = nomad.running("template-1").await;
    server.kill_sandbox("template-1");
    eventually("the template job runs again", async || nomad.running("template-1").await != first).await;
}

#[tokio::test]
async fn a_missing_or_invalid_job_file_stops_the_start_with_the_cause() {
    let _turn = shared().await;
    let missing = Server::with().env("TIDEPOOL_NOMAD_JOB_FILE", "nowhere.hcl").refused().await;
    assert!(missing.contains("nowhere.hcl") && missing.contains("No such file"), "{missing}");
    for (hcl, words) in [
        (r#"job "x" { colour = 1 }"#, r#"An argument named "colour" is not expected here"#),
        (r#"job "x" { priority = 1000 }"#, "priority must be between"),
    ] {
        let log = with_job(hcl).refused().await;
        assert!(log.contains("site.hcl") && log.contains(words), "{log}");
    }
}

#[tokio::test]
async fn a_sandbox_that_a_sites_policy_restarts_is_gone_also_for_a_server_that_was_down() {
    let _turn = shared().await;
    let mut server = with_job(poseidon::JOB).start().await;
    let nomad = Nomad::behind(&server);
    server.put_environment(1, json!({})).await;
    let (watched, unwatched) = tokio::join!(server.claim(1), server.claim(1));
    let mut socket = watched.open(json!({"command": "echo go; sleep 300"})).await;
    socket.until("go").await;
    server.kill_sandbox(&watched.id);
    assert_eq!(socket.finish().await.end, End::Error("Error executing the request".into()));
    eventually("the lease ends", async || watched.is_gone().await).await;

    server.kill();
    server.kill_sandbox(&unwatched.id);
    eventually("Nomad has restarted it", async || {
        let allocations = nomad.get(&format!("job/{}/allocations", unwatched.id)).await;
        let state = &allocations[0]["TaskStates"]["default-task"];
        state["Restarts"] == 1 && state["State"] == "running"
    })
    .await;
    server.start_again().await;
    assert!(unwatched.is_gone().await);
    eventually("no runner's job is left", async || nomad.job_ids().await == ["template-1"]).await;
}

#[tokio::test]
async fn the_built_in_job_confines_a_learner() {
    let _turn = shared().await;
    let server = Server::start().await;
    let nomad = Nomad::behind(&server);
    server.put_environment(1, json!({"pidsLimit": 40})).await;
    let runner = server.claim(1).await;

    // Root sees that Nomad's directories are where the learner then fails to get.
    let mounted = runner
        .sudo("ls /.nomad/secrets/api.sock; awk '$5 ~ /alloc|local|secrets/ {print $5}' /proc/1/mountinfo | sort")
        .await;
    assert_eq!(mounted, "/.nomad/secrets/api.sock\n/.nomad/alloc\n/.nomad/local\n/.nomad/secrets\n");
    let tries = "for path in /.nomad/{alloc,local,secrets} /proc/1/root/.nomad/alloc; do touch $path/x; done 2>&1";
    assert_eq!(runner.run(tries).await.stdout.matches("Permission denied").count(), 4);

    // CHOWN, DAC_OVERRIDE, FOWNER, KILL, SETGID and SETUID.
    let status = runner.sudo("awk '/CapBnd|NoNewPrivs/ {print $2}' /proc/self/status").await;
    assert_eq!(status, "00000000000000eb\n1\n");
    assert_eq!(runner.sh("cat /sys/fs/cgroup/{pids/,}pids.max 2>/dev/null; true").await, "40\n");

    let policies = async |id| {
        let group = &nomad.job(id).await["TaskGroups"][0];
        let (restart, reschedule) = (&group["Tasks"][0]["RestartPolicy"], &group["ReschedulePolicy"]);
        json!([restart["Attempts"], reschedule["Attempts"], reschedule["Unlimited"]])
    };
    assert_eq!(policies(&runner.id).await, json!([0, 0, false]));
    assert_eq!(policies("template-1").await, json!([3, 0, true]));
}

#[tokio::test]
async fn nomad_accepts_the_shipped_job_for_tidepool_itself() {
    let _turn = shared().await;
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/nomad/tidepool.nomad.hcl");
    let said =
        run("nomad", &["job", "validate", "-var", "image=tidepool:1", "-var", "nomad=https://127.0.0.1:4646", file]);
    assert!(said.contains("Job validation successful"), "{said}");
}
