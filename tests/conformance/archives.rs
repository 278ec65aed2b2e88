//! Directories as tar, in both directions.

use std::io::Write;

use reqwest::Method;
use serde_json::json;
use tar::{Builder, EntryType, Header};

use crate::{
    differences::this_backend,
    fixtures::{own_environment, runner, unused_environment},
    support::{Reply, Runner, environment},
};

/// Makes every kind of entry that an archive keeps, and one that it does not.
pub const MAKE_TREE: &str = r#"mkdir -p .git/empty "a b/$(printf 'd%.0s' {1..150})" locked && seq 50000 >big && ln big same &&
    echo secret >.env && chmod 600 .env && echo 'echo hi' >run && chmod 751 run && : >$'odd\xff\n' && echo in >locked/file &&
    chmod 555 locked && ln -s /usr/bin/env absolute && ln -s ./a\ b//../missing dangling && ln -s "$(printf 'e%.0s' {1..150})" long &&
    mkfifo pipe && touch -d 2020-02-03 run .git"#;
/// Prints what must be the same in a copy of that.
pub const DESCRIBE_TREE: &str = r#"shopt -s dotglob globstar; for entry in **; do [ -p "$entry" ] && continue
    stat -c '%N %F %a %u:%g %Y' "$entry"; [ -L "$entry" ] || [ -d "$entry" ] || { stat -c %h "$entry"; cksum <"$entry"; }; done"#;

async fn get(runner: &Runner, query: &[(&str, &str)]) -> Reply {
    Reply::of(runner.request(Method::GET, "/files/archive").query(query)).await
}

async fn put(runner: &Runner, query: &[(&str, &str)], tar: impl Into<reqwest::Body>) -> Reply {
    Reply::of(runner.request(Method::PUT, "/files/archive").query(query).body(tar)).await
}

/// A tar with these names exactly, which `Builder` would refuse. The bytes are a file's content or a link's target.
fn tar_of(entries: &[(&str, EntryType, &[u8])]) -> Vec<u8> {
    let mut tar = Builder::new(Vec::new());
    for (name, kind, bytes) in entries {
        let mut header = Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(*kind);
        header.set_mode(0o644);
        let content =
            if kind.is_file() { bytes } else { header.set_link_name_literal(bytes).map(|()| &[][..]).unwrap() };
        header.set_size(content.len() as u64);
        header.set_cksum();
        tar.append(&header, content).unwrap();
    }
    tar.into_inner().unwrap()
}

pub fn names_in(tar: &[u8]) -> Vec<String> {
    let mut archive = tar::Archive::new(tar);
    archive.entries().unwrap().map(|entry| String::from_utf8_lossy(&entry.unwrap().path_bytes()).into()).collect()
}

#[tokio::test]
async fn a_directory_comes_back_with_its_owners_modes_times_links_and_dot_files() {
    let runner = runner().await;
    runner.sh(&format!("mkdir from && cd from && {MAKE_TREE}")).await;
    runner.upload("from/teachers", "root's").await;
    let tar = get(&runner, &[("path", "from")]).await;
    assert_eq!((tar.status, tar.header("content-type")), (200, "application/x-tar".into()));
    put(&runner, &[("path", "to/here")], tar.body.clone()).await.expect(204);
    // The second time every member replaces an entry.
    put(&runner, &[("path", "to/here")], tar.body.clone()).await.expect(204);
    let describe = async |path| runner.sh(&format!("cd {path}; {DESCRIBE_TREE}")).await;
    assert_eq!(describe("to/here").await, describe("from").await);

    let folder = tempfile::tempdir().unwrap();
    tar::Archive::new(&tar.body[..]).unpack(folder.path()).unwrap();
    assert_eq!(std::fs::read_to_string(folder.path().join(".env")).unwrap(), "secret\n");
}

#[tokio::test]
async fn an_upload_is_roots_unless_it_says_otherwise_and_may_be_compressed() {
    let runner = runner().await;
    let tar = tar_of(&[("./", EntryType::Directory, b""), ("./src//main.c", EntryType::Regular, b"int x;\r\n")]);
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&tar).unwrap();
    put(&runner, &[("path", "theirs")], tar).await.expect(204);
    put(&runner, &[("owner", "user")], gzip.finish().unwrap()).await.expect(204);
    assert_eq!(runner.sh("stat -c %u theirs/src/main.c").await, runner.sudo("id -u").await);
    runner.sh("echo more >>src/main.c; touch src/new").await;
    assert_eq!(runner.read("src/main.c").await, "int x;\r\nmore\n");
    put(&runner, &[("owner", "nobody")], Vec::new()).await.expect_error(400, "owner: must be user or root");
}

#[tokio::test]
async fn a_download_has_only_what_its_reader_may_read() {
    let runner = runner().await;
    runner
        .patch(json!({"copy": [{"path": "open", "text": "a"}, {"path": "solution", "text": "b", "mode": "0"}]}))
        .await
        .expect(204);
    assert_eq!(names_in(&get(&runner, &[]).await.body), ["open"]);
    assert_eq!(names_in(&get(&runner, &[("privilegedExecution", "true")]).await.body), ["open", "solution"]);
    get(&runner, &[("path", "missing")]).await.expect_error(424, "No such file");
    get(&runner, &[("path", "open")]).await.expect_error(424, "Not a directory");
}

#[tokio::test]
async fn an_archive_that_leaves_its_folder_is_refused_by_name() {
    let runner = runner().await;
    runner.sh("mkdir outside; echo mine >outside/file").await;
    let file = |name| (name, EntryType::Regular, &b"theirs"[..]);
    for (entries, status, words) in [
        (vec![file("../outside/file")], 400, "../outside/file: it leaves the folder"),
        (vec![file("a/../../outside/file")], 400, "a/../../outside/file: it leaves"),
        (vec![file("/workspace/outside/file")], 400, "/workspace/outside/file: it leaves"),
        (vec![("hard", EntryType::Link, b"../outside/file")], 400, "hard: it is a hard link that leaves"),
        (
            vec![("link", EntryType::Symlink, b"../outside"), file("link/file")],
            409,
            "link/file: Its path leads through a link",
        ),
        (vec![("hard", EntryType::Link, b"link/file")], 409, "hard: Its path leads through a link"),
        (vec![("device", EntryType::Char, b"")], 400, "device: only files, directories and links"),
    ] {
        put(&runner, &[("path", "inside")], tar_of(&entries)).await.expect_error(status, words);
    }
    // A link is replaced, not written through.
    let over_link = tar_of(&[("name", EntryType::Symlink, b"../outside/file"), file("name")]);
    put(&runner, &[("path", "inside")], over_link).await.expect(204);
    assert_eq!(runner.sh("ls outside; cat outside/file inside/name").await, "file\nmine\ntheirs");
}

#[tokio::test]
async fn a_damaged_archive_is_refused_and_the_file_that_it_would_replace_stays() {
    let runner = runner().await;
    runner.upload("essay", "mine").await;
    let mut cut = tar_of(&[("essay", EntryType::Regular, &[b'x'; 400_000])]);
    cut.truncate(300_000);
    put(&runner, &[], cut).await.expect_error(400, "essay: the archive ends within it");
    put(&runner, &[], Vec::new()).await.expect_error(400, "the body is empty");
    put(&runner, &[], "PK\u{3}\u{4} is no tar. ".repeat(99)).await.expect_error(400, "is not a tar");
    assert_eq!(runner.sh("ls -A; cat essay").await, "essay\nmine");
}

#[tokio::test]
async fn an_archive_that_passes_the_disk_limit_is_refused_by_name() {
    let limited = json!({"diskLimit": 16});
    if this_backend().refuses_disk_limit() {
        let own = unused_environment();
        own.api.put(&own.path, environment(limited)).await.expect_error(400, "diskLimit");
        return;
    }
    let own = own_environment(limited).await;
    let runner = own.claim().await;
    let tar = tar_of(&[("small", EntryType::Regular, b"a"), ("huge", EntryType::Regular, &vec![0; 17 << 20])]);
    put(&runner, &[], tar)
        .await
        .expect_error(413, "huge: with it the archive has more bytes than the runner's disk limit");
    assert!(!runner.sh("ls -A").await.contains("huge"));
}
