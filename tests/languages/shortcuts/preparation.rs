//! The life of prepared files, with a language of the test's own.

use std::{fs, process::Command};

use serde_json::{Value, json};

use super::{end_of_preparation, options, preparation, script_language, shortcut, stdout};
use crate::{
    catalogue::grade,
    support::{Server, merged},
};

/// Its preparation makes a random stamp, which its compiler copies into the workspace.
fn stamped(id: &str, command: &str) -> Value {
    let prepare = json!({"command": command, "beforeCompile": r#"stamp=$(cat "$TIDEPOOL_PREPARED/in/stamp")"#,
        "repeatIf": ["telling"]});
    merged(
        script_language(id, r#"echo "${stamp:-plain}" >stamp; sed -n 's/^#//p' main.sh"#),
        json!({"prepare": prepare}),
    )
}

const MAKE_STAMP: &str =
    r#"mkdir "$TIDEPOOL_PREPARED/in"; echo "$WORD$SRANDOM$SRANDOM$(ls)" >"$TIDEPOOL_PREPARED/in/stamp""#;

async fn stamp(server: &Server) -> String {
    stdout(&grade(server, "stamped", json!({"source": "cat stamp"})).await).trim().into()
}

/// Has the first run compile without prepared files, and gives the stamp that a later one gets.
async fn prepare(server: &Server) -> String {
    assert_eq!(preparation(server, "stamped", 0).await, "pending");
    assert_eq!(stamp(server).await, "plain");
    assert_eq!(end_of_preparation(server, "stamped").await, "ready", "{}", server.log());
    stamp(server).await
}

/// The directories of all languages' prepared files.
fn stored(server: &Server) -> usize {
    let environments = fs::read_dir(server.data_dir().join("local/prepared")).unwrap();
    environments.map(|directory| fs::read_dir(directory.unwrap().path()).unwrap().count()).sum()
}

#[tokio::test]
async fn files_are_made_once_reach_warm_runners_and_no_learner_can_change_them() {
    let server = options(&json!([stamped("stamped", MAKE_STAMP)])).start().await;
    server.put_environment(0, json!({"languages": ["stamped"], "prewarmingPoolSize": 6})).await;
    server.put_environment(1, json!({"languages": ["stamped"]})).await;
    server.settled(0, 6).await;
    let made = prepare(&server).await;
    assert!(made.bytes().all(|byte| byte.is_ascii_digit()), "the preparation saw a learner's files: {made}");

    let tampering = "cd /var/cache/tidepool && ls */in/stamp | wc -l; for file in */in/stamp; do \
        echo x >$file || rm -f $file || chmod 777 $file || mv ${file%%/*} x || mkdir y || echo refused; done";
    let run = grade(&server, "stamped", json!({"source": tampering})).await;
    assert_eq!((shortcut(&run), stdout(&run)), ("prepared", "1\nrefused\n"));
    let lease = server.claim(0).await;
    assert_eq!(lease.sudo(&format!("({tampering}) 2>/dev/null")).await, "1\nrefused\n");
    assert_eq!(stamp(&server).await, made);

    assert_eq!(server.claim(1).await.sh("ls -A /var/cache/tidepool").await, "");
    assert_eq!(preparation(&server, "stamped", 1).await, "pending");
    assert_eq!(server.log().matches("prepared a language").count(), 1);

    // A compiler's output must not tell of the files, a case gets nothing of them, and a run's own command stays as it is.
    for changes in [
        json!({"source": "#telling\ncat stamp"}),
        json!({"source": "cat stamp", "compile": "echo ${stamp:-plain} >stamp"}),
    ] {
        let run = grade(&server, "stamped", changes).await;
        assert_eq!((shortcut(&run), stdout(&run)), ("none", "plain\n"));
    }
    assert_eq!(stdout(&grade(&server, "stamped", json!({"source": "echo $stamp$TIDEPOOL_PREPARED"})).await), "\n");
}

#[tokio::test]
async fn files_outlast_a_restart_follow_what_they_depend_on_and_go_with_their_environment() {
    let mut server = options(&json!([stamped("stamped", MAKE_STAMP)])).start().await;
    server.put_environment(0, json!({"languages": ["stamped"]})).await;
    let first = prepare(&server).await;
    server.restart().await;
    assert_eq!(stamp(&server).await, first);

    server.put_environment(0, json!({"languages": ["stamped"], "variables": {"WORD": "new"}})).await;
    assert!(prepare(&server).await.starts_with("new"));

    let changed = json!([stamped("stamped", &format!("WORD=newer; {MAKE_STAMP}"))]);
    fs::write(server.directory().join("languages.yaml"), changed.to_string()).unwrap();
    server.restart().await;
    assert!(prepare(&server).await.starts_with("newer"));
    assert_eq!(stored(&server), 1);

    server.delete("/execution-environments/0").await.expect(204);
    server.kill();
    server.start_again().await;
    assert_eq!(stored(&server), 0);
}

#[tokio::test]
async fn a_compiler_that_fails_because_its_files_are_removed_meanwhile_runs_again() {
    let mut language = stamped("stamped", MAKE_STAMP);
    language["prepare"]["beforeCompile"] =
        json!(r#"stamp=$(cat "$TIDEPOOL_PREPARED/in/stamp"); test -e "$TIDEPOOL_PREPARED" || exit 1"#);
    let server = options(&json!([language])).start().await;
    server.put_environment(0, json!({"languages": ["stamped"]})).await;
    prepare(&server).await;

    // A pipe in the stamp's place holds the compiler until the files have gone.
    let only_entry = |directory| fs::read_dir(directory).unwrap().next().unwrap().unwrap().path();
    let files = only_entry(only_entry(server.data_dir().join("local/prepared")));
    let pipe = files.join("in/stamp");
    fs::remove_file(&pipe).unwrap();
    assert!(Command::new("mkfifo").args(["-m", "644"]).arg(&pipe).status().unwrap().success());
    let remover = std::thread::spawn(move || {
        let _holds_the_compiler = fs::File::options().write(true).open(pipe).unwrap();
        fs::remove_dir_all(files).unwrap();
    });
    assert_eq!(stamp(&server).await, "plain");
    assert!(remover.join().is_ok());
}

#[tokio::test]
async fn a_preparation_that_fails_or_hangs_costs_no_verdict_and_is_logged_once() {
    let failures = [
        ("broken", "echo no such flag; exit 3", "no such flag"),
        ("large", r#"head -c 2M /dev/zero >"$TIDEPOOL_PREPARED/zeros""#, "TIDEPOOL_LOCAL_PREPARED_SIZE"),
        ("linked", r#"ln -s /etc "$TIDEPOOL_PREPARED/etc""#, "etc is a link"),
    ];
    let mut languages = Vec::from(failures.map(|(id, command, _)| stamped(id, command)));
    languages.push(stamped("stamped", "sleep 600"));
    let server = options(&json!(languages)).env("TIDEPOOL_LOCAL_PREPARED_SIZE", "1MiB").start().await;
    server.put_environment(0, json!({"languages": ["broken", "large", "linked", "stamped"]})).await;
    for (language, _, cause) in failures {
        for _ in 0..2 {
            assert_eq!(stdout(&grade(&server, language, json!({"source": "cat stamp"})).await), "plain\n");
            assert_eq!(end_of_preparation(&server, language).await, "failed");
        }
        server.logged(&["cannot prepare", language, cause]).await;
    }
    assert_eq!(server.log().matches("cannot prepare").count(), failures.len());
    assert_eq!(stored(&server), 0);

    assert_eq!([stamp(&server).await, stamp(&server).await], ["plain"; 2]);
    assert_eq!(preparation(&server, "stamped", 0).await, "running");
}

#[tokio::test]
async fn little_use_prepares_nothing_and_files_that_an_environment_brings_are_used() {
    let brought = tempfile::tempdir().unwrap();
    fs::create_dir_all(brought.path().join("stamped/in")).unwrap();
    fs::write(brought.path().join("stamped/in/stamp"), "brought").unwrap();
    let server = options(&json!([stamped("stamped", MAKE_STAMP)]))
        .env("TIDEPOOL_LOCAL_PREPARE_AFTER", "5s")
        .env("TIDEPOOL_POOL_MOUNT_SOURCES", brought.path())
        .start()
        .await;
    server.put_environment(0, json!({"languages": ["stamped"]})).await;
    assert_eq!(stamp(&server).await, "plain");
    assert_eq!(preparation(&server, "stamped", 0).await, "pending");

    let mounts = json!([{"source": brought.path().join("stamped"), "target": "/var/cache/tidepool/stamped"}]);
    server.put_environment(0, json!({"languages": ["stamped"], "mounts": mounts})).await;
    assert_eq!(stamp(&server).await, "brought");
    assert_eq!(preparation(&server, "stamped", 0).await, "off");
}
