//! An environment's `setup`, which runs with the network.

use serde_json::json;

use crate::{
    fixtures::{docker_archive, layer, programs},
    support::{Server, environment, eventually},
    world::{INTERNET, PORT, PRIVATE, world},
};

/// A command that prints what the listener at `address` answers.
fn fetch(address: &str) -> String {
    format!("cat </dev/tcp/{address}/{PORT}")
}

#[tokio::test]
async fn what_setup_writes_on_host_is_in_every_runner_of_its_environment_and_no_other() {
    world();
    let mut server = Server::start().await;
    let setup = format!(
        "mkdir /opt/course && cd /opt/course && {} >fetched && echo $COURSE $(id -u) >who && ! {} \
         && cat /proc/sys/kernel/random/uuid >once && install -o user -m 600 /dev/null own",
        fetch(INTERNET[0]),
        fetch(PRIVATE[0])
    );
    let course = json!({"setup": setup, "variables": {"COURSE": "algebra"}});
    server.put_environment(1, course.clone()).await;
    server.put_environment(2, json!({})).await;
    let runner = server.claim(1).await;
    assert_eq!(runner.sh("cd /opt/course; cat fetched who; stat -c '%U %a' own").await, "helloalgebra 0\nuser 600\n");
    runner.sh(&format!("! {}", fetch(INTERNET[0]))).await;
    server.claim(2).await.sh("[ ! -e /opt/course ]").await;

    let once = runner.sh("cat /opt/course/once").await;
    runner.sudo("rm -r /opt/course").await;
    server.restart().await;
    server.put_environment(1, course).await;
    assert_eq!(server.claim(1).await.sh("cat /opt/course/once").await, once);
    server.put_environment(1, json!({"setup": format!("{setup} && true\r\n")})).await;
    assert_ne!(server.claim(1).await.sh("cat /opt/course/once").await, once);
}

#[tokio::test]
async fn setup_can_add_change_and_remove_an_images_files_and_runs_again_for_a_new_image() {
    world();
    let server = Server::start().await;
    let tools = ["/bin/bash", "/bin/cat", "/bin/rm", "/bin/mkdir", "/bin/ln", "/bin/mv"];
    let long = "n".repeat(200);
    let setup = format!(
        "cd /data && rm gone && rm -r replaced && mkdir replaced && echo new >replaced/new && mv old renamed \
         && cat version >>changed && ln changed hard && ln -s changed {long}"
    );
    for version in ["1", "2"] {
        let data = [
            "data/gone=",
            "data/replaced/old=",
            "data/old/kept=",
            "data/changed=v",
            &format!("data/version={version}"),
        ];
        docker_archive(&server.data_dir().join("images/test.tar"), &[programs(&tools), layer(&data)]);
        server.put_environment(1, json!({"image": "docker-archive:test.tar", "setup": setup})).await;
        let seen = server.claim(1).await.sh("cd /data; echo $GREETING * */*; cat hard n*; [ hard -ef changed ]").await;
        let names = format!("changed hard {long} renamed replaced version renamed/kept replaced/new");
        assert_eq!(seen, format!("a=b {names}\nv{version}v{version}"));
    }
}

#[tokio::test]
async fn a_setup_that_fails_says_why_and_changes_nothing() {
    world();
    let options = Server::with().env("TIDEPOOL_LOCAL_SETUP_MEMORY", "64MiB").env("TIDEPOOL_IMAGES_MAX_SIZE", "1GiB");
    let mut server = options.start().await;
    server.put_environment(1, json!({"setup": "echo good >/etc/course", "prewarmingPoolSize": 0})).await;
    let put = async |server: &Server, setup| {
        server.put("/execution-environments/1", environment(json!({"setup": setup}))).await
    };
    for (setup, words) in [
        ("seq 100000; echo no such package >&2; exit 3", "exited with code 3"),
        ("echo no such package >&2; exit 3", "no such package"),
        ("head -c 200000000 /dev/zero | tail", "TIDEPOOL_LOCAL_SETUP_MEMORY"),
        ("head -c 40000000 /dev/zero >/big", "No space left"),
        ("truncate -s 2G /sparse", "TIDEPOOL_IMAGES_MAX_SIZE"),
    ] {
        put(&server, setup).await.expect_error(400, words);
    }
    server.options = server.options.clone().env("TIDEPOOL_LOCAL_SETUP_TIMEOUT", "1s");
    server.restart().await;
    put(&server, "sleep 600").await.expect_error(400, "TIDEPOOL_LOCAL_SETUP_TIMEOUT");
    eventually("no sandbox of a setup is left", async || server.sandboxes().is_empty()).await;
    assert_eq!(server.claim(1).await.sh("cat /etc/course").await, "good\n");
}
