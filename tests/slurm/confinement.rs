//! What a learner and a request can reach of the cluster.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::json;

use crate::{
    CLUSTER, attributes, engine_path, lease, on_node, put,
    support::{End, Runner, Server, eventually},
};

async fn assert_confined(runner: &Runner, neighbour: &Runner, account: &str) {
    neighbour.upload("/tmp/neighbours", "x").await;
    let _sleeper = neighbour.open(json!({"command": "sleep 601"})).await;
    let (home, engine) = (engine_path(account), engine_path(""));
    let paths = format!("{}/secret {} /run/munge /etc/slurm /tmp/neighbours", home.display(), engine.display());
    let look = format!(
        "for path in {paths}; do test -e $path && echo $path; done; grep -ls '60[1]' /proc/[0-9]*/cmdline; \
         env | grep -i slurm; cat /proc/1/environ 2>&-; tail -n +2 /proc/net/route; true"
    );
    assert_eq!((runner.sh(&look).await, runner.sudo(&look).await), (String::new(), String::new()));
    runner.run_with(json!({"command": "kill -9 -1", "privilegedExecution": true})).await;
    assert_eq!(neighbour.sh("grep -ls '60[1]' /proc/[0-9]*/cmdline | wc -l").await, "1\n");
    assert_eq!(runner.sh("echo alive").await, "alive\n");
}

#[tokio::test]
async fn a_learner_is_not_the_cluster_account_and_sees_nothing_of_it() {
    let _shared = CLUSTER.read().await;
    let server = Server::start().await;
    let (runner, neighbour) = (lease(&server).await, server.claim(0).await);
    assert_confined(&runner, &neighbour, "course").await;
    let _running = runner.open(json!({"command": "sleep 602"})).await;
    eventually("it runs under a subordinate id", async || {
        on_node("ps -o uid= -p $(pgrep -fx 'sleep 602') || true").trim() == "501000"
    })
    .await;
}

#[tokio::test]
async fn one_uid_needs_a_setting_and_still_guards_the_account_and_other_runners() {
    let _shared = CLUSTER.read().await;
    let plain = || Server::with().env("TIDEPOOL_SLURM_HOST", "plain");
    put(&plain().start().await, json!({})).await.expect_error(400, "TIDEPOOL_SLURM_ALLOW_SINGLE_UID");

    let server = plain().env("TIDEPOOL_SLURM_ALLOW_SINGLE_UID", "true").start().await;
    let (runner, neighbour) = (lease(&server).await, server.claim(0).await);
    assert_confined(&runner, &neighbour, "plain").await;
    assert_eq!(runner.sudo("whoami").await, "user\n");
    eventually("the attributes tell of the one user", async || attributes(&runner).await["users"] == "single").await;
    let bomb = runner.run_with(json!({"command": "b() { b | b & }; b 2>&-; sleep 60", "timeLimit": 2})).await;
    assert_ne!(bomb.end, End::Exit(0));
    assert_eq!((runner.sh("echo ok").await, neighbour.sh("ls /dev/null").await), ("ok\n".into(), "/dev/null\n".into()));
}

#[tokio::test]
async fn a_node_without_user_namespaces_is_refused() {
    let _shared = CLUSTER.read().await;
    // The kernel lets a process whose own id is not mapped make none.
    let programs = engine_path("unmapped");
    fs::create_dir_all(&programs).unwrap();
    let script = "#!/bin/bash\nexec /usr/bin/sbatch \"${@/#--wrap=exec/--wrap=exec unshare --user}\"\n";
    fs::write(programs.join("sbatch"), script).unwrap();
    fs::set_permissions(programs.join("sbatch"), fs::Permissions::from_mode(0o755)).unwrap();
    let options = Server::with().env("TIDEPOOL_SLURM_PROGRAMS", &programs);
    let server = options.env("TIDEPOOL_SLURM_ALLOW_SINGLE_UID", "true").start().await;
    put(&server, json!({})).await.expect_error(400, "cannot make a user namespace");
}

#[tokio::test]
async fn an_image_is_a_directory_among_the_clusters_images() {
    let _shared = CLUSTER.read().await;
    let images = engine_path("images with 'quotes'");
    let root = images.join("small");
    for directory in ["bin", "etc"] {
        fs::create_dir_all(root.join(directory)).unwrap();
    }
    fs::copy("/bin/busybox", root.join("bin/sh")).expect("this test needs busybox-static");
    fs::write(root.join("mark"), "of the image\n").unwrap();
    // As the manual has it.
    on_node(&format!(
        "cd \"{}\" && echo user:x:1000:1000::/home/user:/bin/sh >>etc/passwd && mkdir -p home/user && \
         chmod 777 home/user && chmod -R a+rX . && chown -R course:course .",
        root.display()
    ));
    let server = Server::with().env("TIDEPOOL_SLURM_IMAGES", &images).start().await;
    server.put_environment(0, json!({"image": "dir:small"})).await;
    let runner = server.claim(0).await;
    assert_eq!(runner.sh("read -r line </mark; echo $line >here; echo $line *").await, "of the image here\n");
    assert_eq!(runner.sh("cd && echo >own && echo $PWD/*").await, "/home/user/own\n");
    assert_eq!(runner.sudo("(echo >/mark) 2>&- || echo refused").await, "refused\n");
    assert!(!root.join("home/user/own").exists());
    for (image, words) in [
        ("dir:absent", "not on the cluster"),
        ("dir:../course", "TIDEPOOL_SLURM_IMAGES"),
        ("dir:..\0/course", "image"),
        ("dir:/etc", "TIDEPOOL_SLURM_IMAGES"),
        ("debian:12", "dir:NAME"),
    ] {
        put(&server, json!({"image": image})).await.expect_error(400, words);
    }
}

#[tokio::test]
async fn no_field_of_a_request_adds_to_a_command_line() {
    let _shared = CLUSTER.read().await;
    let server = Server::with().env("TIDEPOOL_SLURM_DIRECTORY", "-odd 'name' $(touch injected)").start().await;
    for text in [
        "main $(touch injected)",
        "main`touch injected`",
        "main'; touch injected; '",
        "main\"; touch injected; \"",
        "--wrap=touch injected",
        "-H",
        "main --hold",
    ] {
        for field in ["partition", "gres", "constraint"] {
            put(&server, json!({"placement": {field: text}})).await.expect_error(400, field);
        }
        for image in [text.to_owned(), format!("dir:{text}")] {
            put(&server, json!({"image": image})).await.expect_error(400, "image");
        }
    }
    // These signs are allowed, and mean something to a shell.
    put(&server, json!({"placement": {"constraint": "fast|(touch)&[injected]*"}})).await.expect_error(400, "sbatch");
    let hostile = "'; touch injected; '$(touch injected)";
    server.put_environment(0, json!({"name": hostile, "placement": {"constraint": "fast|fast"}})).await;
    let outcome =
        server.claim(0).await.run_with(json!({"command": "printf %s \"$A\"", "environment": {"A": hostile}})).await;
    assert_eq!(outcome.stdout, hostile);
    assert_eq!(on_node(&format!("find {} -name injected", engine_path("course").display())), "");
}

#[tokio::test]
async fn a_mount_shows_an_allowed_directory_of_the_cluster_read_only() {
    let _shared = CLUSTER.read().await;
    let allowed = engine_path("data sets");
    on_node(&format!(
        "umask 022; mkdir -p '{0}/algebra' && cd '{0}' && echo 1,2 >algebra/set.csv && ln -sfn .. out",
        allowed.display()
    ));
    let server = Server::with().env("TIDEPOOL_POOL_MOUNT_SOURCES", &allowed).start().await;
    let mounting = |source: &str| json!({"mounts": [{"source": allowed.join(source), "target": "/data"}]});
    put(&server, mounting("out")).await.expect_error(400, "TIDEPOOL_POOL_MOUNT_SOURCES");
    put(&server, mounting("missing")).await.expect_error(400, "not found");
    put(&server, json!({"setup": "true"})).await.expect_error(400, "build it into the image");
    server.put_environment(0, mounting("algebra")).await;
    assert_eq!(server.claim(0).await.sudo("cat /data/set.csv; ! touch /data/new 2>&-").await, "1,2\n");
}

#[tokio::test]
async fn a_mounts_links_are_checked_again_when_a_runner_starts() {
    let _shared = CLUSTER.read().await;
    let allowed = engine_path("changing sets");
    let link = |target: &str| {
        on_node(&format!("umask 022; mkdir -p '{0}/set' && ln -sfn {target} '{0}/current'", allowed.display()))
    };
    link("set");
    let server = Server::with().env("TIDEPOOL_POOL_MOUNT_SOURCES", &allowed).start().await;
    server.put_environment(0, json!({"mounts": [{"source": allowed.join("current"), "target": "/data"}]})).await;
    link("..");
    let cause = "mounts[0].source: it is not below";
    let is_refused = async || server.status(0).await["reason"].as_str().is_some_and(|why| why.contains(cause));
    tokio::select! {
        reply = server.post("/runners", json!({"executionEnvironmentId": 0})) => {
            reply.expect_error(500, cause);
        }
        _ = eventually("the reason shows", is_refused) => {}
    }
}
