//! Uploads, deletes, listings and downloads.

use futures_util::StreamExt;
use tidepool::{
    link::{ArchiveError, FileError, Upload},
    wire::Packing,
};

use crate::{
    jail::{DISK_MB, two_users},
    runner::{Runner, file, on_pipes, soon},
};

fn assert_unreadable<T: std::fmt::Debug>(outcome: Result<T, FileError>) {
    let expected = "file not found or insufficient permissions";
    assert!(matches!(&outcome, Err(FileError::Unreadable(text)) if text.contains(expected)), "{outcome:?}");
}

#[tokio::test]
async fn uploads_are_roots_and_a_learner_can_only_add_beside_them() {
    let runner = Runner::start().await;
    let own = Upload { mode: Some(0o640), for_learner: true, ..file("mine/own", "") };
    runner
        .put([file("tests/", ""), file("tests/t", "1"), file("a/b/c", "2"), file("/var/x/y", "3"), own])
        .await
        .unwrap();
    let root = if two_users() { "root" } else { "user" };
    assert_eq!(
        runner.sh("stat -c '%a %U' . tests tests/t a/b /var/x/y mine mine/own").await,
        format!("1777 {root}\n1777 {root}\n744 {root}\n755 {root}\n744 {root}\n755 user\n640 user\n")
    );
    let attack = "touch tests/beside; exec 2>/dev/null; rm -f tests/t; echo 9 >>tests/t; cat tests/t";
    assert_eq!(runner.sh(attack).await, if two_users() { "1" } else { "9\n" });
}

#[tokio::test]
async fn the_only_pattern_spares_dot_files_and_other_names_are_literal() {
    let runner = Runner::start().await;
    runner.sh("mkdir -p d/.e; touch .dot a b '*' d/.e/f; chmod 0 d/.e d").await;
    runner.delete(&["*", "?", "missing", "missing/below", "a/below", "", &"n".repeat(300)]).await;
    assert_eq!(runner.sh("ls -A").await, ".dot\na\nb\nd\n");
    runner.link.update_files(vec!["./*".into()], vec![file("a", "new")]).await.unwrap();
    assert_eq!(runner.sh("ls -A; cat a").await, ".dot\na\nnew");
}

#[tokio::test]
async fn directories_nested_beyond_any_path_are_listed_in_part_and_deleted_whole() {
    let runner = Runner::start().await;
    runner.sh("mkdir -p $(printf 'dd/%.0s' {1..3000})").await;
    assert!((1000..3000).contains(&runner.names("./", true).await.len()));
    runner.delete(&["./*"]).await;
    assert_eq!(runner.sh("ls").await, "");
}

#[tokio::test]
async fn only_a_complete_packing_fails_at_an_entry_that_is_nested_too_deeply() {
    let runner = Runner::start().await;
    runner.sh(&format!("mkdir -p {}", "d/".repeat(300))).await;
    let pack = async |packing: Packing| -> Result<(), ArchiveError> {
        let mut archive = runner.link.pack_workspace(packing, u64::MAX).await?;
        while archive.next().await?.is_some() {}
        Ok(())
    };
    for packing in [Packing::Fingerprint, Packing::Live, Packing::Final] {
        pack(packing).await.unwrap();
    }
    let error = pack(Packing::Complete).await.unwrap_err().to_string();
    assert!(error.contains("It is nested too deeply"), "{error}");
}

#[tokio::test]
async fn a_learners_link_is_replaced_and_never_followed() {
    let runner = Runner::start().await;
    runner.sudo("mkdir /root/vault; echo secret >/root/vault/key; chmod 700 /root/vault; ln -s /var/tmp /spool").await;
    runner
        .sh("ln -s /root/vault/key out; for name in dir shared gone /tmp/dir; do ln -s /root/vault $name; done")
        .await;
    if two_users() {
        assert_unreadable(runner.fetch("out", false).await);
        runner.put([file("/tmp/dir/key", "x")]).await.unwrap();
    }
    runner.delete(&["gone/key", "gone/"]).await;
    runner
        .put([file("out", "a"), file("/workspace/dir/key", "b"), file("shared/", ""), file("/spool/s", "c")])
        .await
        .unwrap();
    assert_eq!(
        runner.sudo("cat /root/vault/* out dir/key /var/tmp/s; stat -c %a /root/vault").await,
        "secret\nabc700\n"
    );
    assert_eq!(runner.sh("ls -F").await, "dir/\nout*\nshared/\n");
}

#[tokio::test]
async fn a_file_that_cannot_be_written_does_not_stop_the_others() {
    let runner = Runner::start().await;
    let too_big = Upload { content: vec![7; (DISK_MB + 1) << 20].into(), ..file("big", "") };
    for bad in [file("/proc/x", "x"), file("a/below", "x"), file(".", "x"), file(&"n".repeat(5000), "x"), too_big] {
        let outcome = runner.put([file("a", "1"), bad, file("z", "2")]).await;
        assert!(
            matches!(&outcome, Err(FileError::Unwritable(text, _)) if text.contains("Cannot open: ")),
            "{outcome:?}"
        );
        assert_eq!(runner.sudo("cat *; rm a z").await, "12");
    }
}

#[tokio::test]
async fn a_full_disk_stops_neither_executions_nor_file_operations() {
    let runner = Runner::start().await;
    assert!(runner.run(on_pipes("cat /dev/zero >fill")).await.stderr.contains("No space left"));
    assert_eq!(runner.sh("echo ok").await, "ok\n");
    assert_eq!(runner.names("./", true).await, ["./fill"]);
    runner.link.update_files(vec!["./*".into()], vec![file("a", "fits")]).await.unwrap();
}

#[tokio::test]
async fn a_listing_names_entries_from_the_given_path() {
    let runner = Runner::start().await;
    runner
        .sh("mkdir src; echo hi >src/main.c; touch .dot $'b\\xff'; ln -s . loop; mkfifo pipe; chmod 4750 src/*")
        .await;
    assert_eq!(runner.names("./", true).await, ["./b\u{fffd}", "./loop", "./pipe", "./src", "./src/main.c"]);
    assert_eq!(runner.names(".", false).await, ["b\u{fffd}", "loop", "pipe", "src"]);
    for (path, expected) in
        [("src", "src/main.c"), ("src//", "src/main.c"), ("./src/main.c", "./src/main.c"), ("loop", "loop")]
    {
        assert_eq!(runner.names(path, true).await, [expected]);
    }
    let entries = runner.link.list_files("./", true, false, 5).await.unwrap();
    assert_eq!(entries.iter().map(|entry| entry.entry_type).collect::<String>(), "-lpd-");
    assert_eq!(entries[1].link_target.as_deref(), Some("."));
    let main = &entries[4];
    assert_eq!((main.size, &*main.permissions, &*main.owner, &*main.group), (3, "rwsr-x---", "user", "user"));
    assert_eq!(format!("{}\n", main.modified), runner.sh("stat -c %Y src/main.c").await);
    assert_eq!(runner.link.list_files("./", true, false, 4).await, Err(FileError::TooManyEntries));
    assert_unreadable(runner.link.list_files("missing", true, false, 9).await);
}

#[tokio::test]
async fn unprivileged_reads_see_what_the_learner_would() {
    let runner = Runner::start().await;
    runner.put([file("here", "1"), Upload { mode: Some(0), ..file("closed", "2") }]).await.unwrap();
    let target = async |path| runner.link.list_files(path, false, false, 9).await.unwrap().remove(0).link_target;
    assert_eq!(target("/proc/self/cwd").await.as_deref(), Some("/workspace"));
    assert_eq!(target("/proc/1/cwd").await, None);
    assert_eq!(runner.fetch("/proc/self/cwd/here", false).await.unwrap(), b"1");
    assert!(runner.fetch("/proc/self/status", false).await.unwrap().starts_with(b"Name:"));
    for path in ["closed", "/proc/1/environ", "/proc/self/environ", "missing", ""] {
        assert_unreadable(runner.fetch(path, false).await);
    }
    assert_eq!(runner.fetch("closed", true).await.unwrap(), b"2");
}

#[tokio::test]
async fn only_regular_files_are_downloaded() {
    let runner = Runner::start().await;
    runner.sh("mkfifo pipe; ln -s loop loop").await;
    for path in ["pipe", "/dev/zero", ".", "loop"] {
        assert_unreadable(runner.fetch(path, true).await);
    }
}

#[tokio::test]
async fn every_byte_survives_the_round_trip() {
    let runner = Runner::start().await;
    let mut random = fastrand::Rng::with_seed(1);
    for size in [0, 1, 65_535, 65_536, 65_537, 20 << 20] {
        let mut content = vec![0; size];
        random.fill(&mut content);
        runner.put([Upload { content: content.clone().into(), ..file("a \"b\"\n", "") }]).await.unwrap();
        assert!(runner.fetch("a \"b\"\n", false).await.unwrap() == content, "{size}");
    }
}

#[tokio::test]
async fn a_download_that_is_cut_short_fails_and_one_that_is_dropped_ends_its_worker() {
    let runner = Runner::start().await;
    runner.sh("head -c 20M /dev/zero >big").await;
    let processes = async || runner.sh("set -- /proc/[0-9]*; echo $#").await;
    drop(runner.link.download("big", false).await.unwrap());
    // The agent, its relay, and this command with its supervisor.
    soon(async { while processes().await != "4\n" {} }).await;
    let download = runner.link.download("big", false).await.unwrap();
    runner.sh(": >big").await;
    assert!(soon(download.body.collect::<Vec<_>>()).await.last().unwrap().is_err());
    assert_eq!(runner.link.error(), None);
}
