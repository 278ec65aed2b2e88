//! Images other than `host`, as a runner sees them.

use std::fs;

use serde_json::json;

use crate::{
    fixtures::{docker_archive, layer, programs},
    support::{Runner, Server},
};

async fn runner_of(server: &Server, top: &[&str]) -> Runner {
    docker_archive(
        &server.data_dir().join("images/test.tar"),
        &[programs(&["/bin/bash", "/bin/cat", "/bin/rm"]), layer(top)],
    );
    server.put_environment(1, json!({"image": "docker-archive:test.tar"})).await;
    server.claim(1).await
}

#[tokio::test]
async fn an_images_variables_and_owners_apply_and_changes_to_it_stay_private() {
    let mut server = Server::start().await;
    let accounts = ["etc/passwd=user:x:1000:1000::/home/user:/bin/bash\n", "home/user/", "home/user/own=mine"];
    let one = runner_of(&server, &[&accounts[..], &["data/fixed=original", "data/doomed=1"]].concat()).await;
    assert_eq!(one.sh("echo $GREETING $PWD; [ ! -e /usr/bin/env ]").await, "a=b /workspace\n");
    one.sh("echo more >>~/own && [ ! -w /data/fixed ] && echo >/tmp/new").await;
    one.sudo("echo changed >/data/fixed && rm /data/doomed").await;

    server.restart().await;
    assert_eq!(one.sh("cat /data/*").await, "changed\n");
    assert_eq!(server.claim(1).await.sh("cat /data/* ~/own").await, "1originalmine");
}

#[tokio::test]
async fn links_in_an_image_cannot_steer_the_launcher_onto_the_host() {
    let server = Server::start().await;
    let bait = server.directory().join("bait");
    fs::create_dir(&bait).unwrap();
    fs::write(bait.join("hosts"), "the host's").unwrap();
    let link = |name: &str| format!("{name}->{}", bait.display());
    let whole = ["etc", "tmp", "var", "dev", "proc", "sys"].map(link).to_vec();
    let single = vec![link("etc/hosts") + "/hosts", link("etc/resolv.conf") + "/new", link("sys/fs")];
    for links in [whole, single] {
        let runner = runner_of(&server, &links.iter().map(String::as_str).collect::<Vec<_>>()).await;
        let hosts = runner.sh("[ -e /proc/self/stat -a -c /dev/null -a -w /tmp ] && cat /etc/hosts").await;
        assert!(hosts.contains("localhost"), "{hosts}");
        assert_eq!(crate::fixtures::listing(&bait), ["hosts=the host's"]);
    }
}

#[tokio::test]
async fn an_archive_with_an_endless_name_is_refused() {
    let server = Server::start().await;
    let mut tar = tar::Builder::new(Vec::new());
    let mut header = tar::Header::new_gnu();
    header.set_size(0);
    tar.append_data(&mut header, "a".repeat(2 << 20), std::io::empty()).unwrap();
    fs::write(server.data_dir().join("images/long.tar"), tar.into_inner().unwrap()).unwrap();
    let body = crate::support::environment(json!({"image": "docker-archive:long.tar"}));
    server.put("/execution-environments/1", body).await.expect_error(400, "headers are larger");
}
