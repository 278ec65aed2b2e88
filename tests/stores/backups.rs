//! `backup` and `restore`, within and between the two kinds of store.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Stdio,
};

use serde_json::{Value, json};
use tokio::{io::AsyncReadExt, process::Command};

use crate::{
    course::{Course, client, on_database, printed, started, workspace},
    grading::Grading,
    proxy::Proxy,
    support::{Options, Server, eventually, in_time},
};

async fn backup_of(server: &Server) -> PathBuf {
    let file = server.directory().join("all.backup");
    printed(server.cli().arg("backup").arg(&file), 0).await;
    file
}

async fn restore(site: &Server, file: &Path, code: i32) -> String {
    printed(site.cli().arg("restore").arg(file), code).await
}

async fn restored(options: Options, file: &Path) -> Server {
    let mut server = options.prepare();
    restore(&server, file, 0).await;
    server.start_again().await;
    server
}

#[tokio::test]
async fn an_installation_moves_from_sqlite_to_postgresql_and_back_while_it_serves() {
    let usual = |options: Options| options.without("TIDEPOOL_TOKEN").env("TIDEPOOL_RUNS_WEBHOOK_HOSTS", "127.0.0.1");
    let first = started(usual(Server::with().sqlite())).await;
    let course = Course::create(&first).await;
    let file = backup_of(&first).await;
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    let said = printed(first.cli().args(["restore", "--check"]).arg(&file), 0).await;
    assert!(said.contains("1 token, 1 environment, 1 problem, 6 runs, 1 workspace, 3 blobs"), "{said}");

    let second = restored(usual(on_database()), &file).await;
    let third = restored(usual(Server::with().sqlite()), &backup_of(&second).await).await;
    assert_eq!(second.blobs("outputs").len(), 1);
    for server in [&second, &third] {
        for name in ["token", "signing-key", "webhook-secret"] {
            assert_eq!(server.document(name).trim(), first.document(name).trim(), "{name}");
        }
        course.assert_shown(server).await;
        course.assert_goes_on(server).await;
    }
}

#[tokio::test]
async fn restore_refuses_a_damaged_file_a_store_that_is_not_empty_and_one_in_use() {
    let mut server = started(Server::with().sqlite()).await;
    client(&server, "lms").await;
    server.grade(json!({})).await;
    let (file, bad) = (backup_of(&server).await, server.directory().join("bad"));
    let whole = fs::read(&file).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 0x10;
    let site = on_database().prepare();
    for (bytes, cause) in [
        (&whole[..whole.len() - 1], "cut off or damaged"),
        (&flipped, "cut off or damaged"),
        (b"tidepool backup 2\n", "it has format 2"),
        (b"SQLite format 3\0", "not a backup"),
        (b"", "not a backup"),
    ] {
        fs::write(&bad, bytes).unwrap();
        let said = restore(&site, &bad, 1).await;
        assert!(said.contains(cause), "{said}");
    }

    assert!(restore(&server, &file, 1).await.contains("a server is running"));
    let said = printed(server.cli().args(["backup", "data/runs.db"]), 1).await;
    assert!(said.contains("is not an earlier backup"), "{said}");
    assert!(printed(server.cli().args(["backup", "x", "--data-dir", "dta"]), 1).await.contains("no server has used"));
    server.stop().await;
    assert!(restore(&server, &file, 1).await.contains("the store is not empty"));
    restore(&site, &file, 0).await;
    assert!(restore(&site, &file, 1).await.contains("the store is not empty"));

    let idle = on_database().env("TIDEPOOL_DATABASE_LEASE_TIME", "1s").start().await;
    let mut elsewhere = idle.cli();
    elsewhere.arg("restore").arg(&file).env("TIDEPOOL_DATA_DIR", "elsewhere").env("TIDEPOOL_DATABASE_LEASE_TIME", "4s");
    assert!(printed(&mut elsewhere, 1).await.contains("a server is running on this database"));
}

#[tokio::test]
async fn an_interrupted_restore_starts_no_server_and_is_finished_by_the_next() {
    let server = started(Server::with().sqlite()).await;
    let lms = client(&server, "lms").await;
    let run = lms.grade(json!({"command": "echo hi"})).await;
    lms.put("/problems/p", json!({"cases": [{}]})).await.expect(201);
    let file = backup_of(&server).await;

    let mut site = on_database().prepare();
    let proxy = Proxy::before(&mut site);
    proxy.lose_the_answer_to_the_commit_of("echo hi");
    let said = printed(site.cli().arg("restore").arg(&file).env("TIDEPOOL_DATABASE_URL", &proxy.url), 1).await;
    assert!(said.contains("run the same restore again"), "{said}");
    let said = printed(site.cli().args(["serve", "--listen", "127.0.0.1:0"]), 1).await;
    assert!(said.contains("was interrupted"), "{said}");
    restore(&site, &file, 0).await;
    site.start_again().await;
    assert_eq!(site.with_token(lms.token()).run(run["id"].as_str().unwrap()).await, run);
    assert_eq!(site.listed("").await.len(), 1);
}

#[tokio::test]
async fn a_slow_backup_keeps_the_blobs_that_the_server_frees_meanwhile() {
    for options in [Server::with().sqlite(), on_database()] {
        let server = started(options).await;
        let lease = server.claim_with(workspace()).await;
        lease.sh("echo kept >text").await;
        lease.delete().await.expect(204);
        // These fill the pipe, so that the backup has not come to the blobs below when they are deleted.
        let noise = |bytes| Value::from(std::iter::repeat_with(fastrand::alphanumeric).take(bytes).collect::<String>());
        server.put("/problems/p", json!({"cases": [{"stdin": noise(100_000)}]})).await.expect(201);
        server.grade(json!({"stdin": noise(1_000_000)})).await;
        let input = server.get("/problems/p/cases/1/stdin").await.text();

        let mut backup =
            server.cli().args(["backup", "-"]).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let (mut pipe, mut bytes) = (backup.stdout.take().unwrap(), vec![0; 1000]);
        in_time("its first bytes", pipe.read_exact(&mut bytes)).await.unwrap();
        server.put("/problems/p", json!({"cases": [{}]})).await.expect(204);
        // A sweep follows within a second. One that comes later than this only makes the test less strict.
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        assert!(server.blobs("problems").contains(&100_000));
        in_time("the rest", pipe.read_to_end(&mut bytes)).await.unwrap();
        assert!(backup.wait().await.unwrap().success());
        eventually("the sweep goes on", async || !server.blobs("problems").contains(&100_000)).await;

        let file = server.directory().join("piped");
        fs::write(&file, bytes).unwrap();
        let mut copy = Server::with().sqlite().prepare();
        printed(copy.cli().args(["restore", "-"]).stdin(fs::File::open(&file).unwrap()), 0).await;
        copy.start_again().await;
        // A data directory's problems are read after its runs, so it may have either version. Each is whole.
        let restored = copy.get("/problems/p/cases/1/stdin").await;
        let is_newer = server.store_variables().is_empty() && restored.body.is_empty();
        assert!(restored.status == 200 && (is_newer || restored.text() == input), "{:.200}", restored.text());
        assert_eq!(copy.claim_with(workspace()).await.read("text").await, "kept\n");
    }
}

#[tokio::test]
async fn a_data_directory_of_the_last_release_moves_to_postgresql_and_stays_as_it_is() {
    let released = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/upgrade/e043fa3/data");
    let old = Server::with().sqlite().prepare();
    printed(Command::new("cp").arg("-r").arg(&released).arg(old.data_dir()), 0).await;
    let file = backup_of(&old).await;
    assert!(fs::read(old.data_dir().join("runs.db")).unwrap() == fs::read(released.join("runs.db")).unwrap());
    let runs = rusqlite::Connection::open(old.data_dir().join("runs.db")).unwrap();
    let mut ended = runs.prepare("SELECT id, status FROM runs WHERE status <> 'queued'").unwrap();
    let ended = ended.query_map([], |row| Ok((uuid::Uuid::from_bytes(row.get(0)?), row.get::<_, String>(1)?))).unwrap();
    let ended: Vec<_> = ended.map(Result::unwrap).collect();
    // Its id is that of every copy of the fixture, whose cgroups are not this test's to clean up.
    fs::remove_file(old.data_dir().join("server-id")).unwrap();

    let site = on_database().prepare();
    restore(&site, &file, 0).await;
    // Its webhooks and its images are not this test's to call.
    site.sql("DELETE FROM documents WHERE kind = 'environment'; UPDATE callbacks SET due = NULL; UPDATE queue SET enabled = false");
    let mut server = site;
    server.options = on_database().without("TIDEPOOL_TOKEN").env("TIDEPOOL_RUNS_KEEP_TIME", "3650d");
    server.start_again().await;
    assert_eq!(server.token(), Some(fs::read_to_string(released.join("token")).unwrap().trim()));
    assert!(!ended.is_empty() && server.get("/tokens").await.expect(200)["tokens"][0].is_object());
    for (id, status) in ended {
        assert_eq!(server.run(&id.to_string()).await["status"], status);
    }
}
