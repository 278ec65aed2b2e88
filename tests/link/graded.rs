//! Snapshots, which give each graded case the same start.

use std::{
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt},
    time::{Duration, UNIX_EPOCH},
};

use tidepool::link::{FileError, LinkOptions, Upload};

use crate::runner::{Runner, file, graded, on_pipes};

/// All that a case can learn about the places that it may write to.
const SURVEY: &str = "shopt -s globstar dotglob; for path in {/workspace,/tmp,/var/tmp,/dev/shm,/home/user}/**; do
    stat -c '%N %F %a %U %y' \"$path\"; if [ -f \"$path\" ]; then cksum <\"$path\"; fi; done";

#[tokio::test]
async fn nothing_that_a_case_did_is_left_for_the_next() {
    let runner = Runner::start().await;
    runner.put([file("teacher", "t"), Upload { for_learner: true, ..file("src/data", "abc") }]).await.unwrap();
    runner
        .sh("mkdir -p out/deep; echo built >out/deep/main; ln -s out link; mkfifo pipe; echo rc >~/.rc; sleep 999 &")
        .await;
    runner.link.snapshot().await.unwrap();
    assert_eq!(runner.count("sleep").await, 0);
    let before = runner.sudo(SURVEY).await;
    for case in [
        "touch new .new /tmp/a /var/tmp/a /dev/shm/a ~/a out/deep/a; mkdir -p x/y; chmod 0 x",
        "printf xyz | dd of=src/data conv=notrunc status=none",
        "touch -r src/data /tmp/time; printf xyz >src/data; touch -r /tmp/time src/data",
        "rm -r out link pipe src ~/.rc",
        "rm -r out; ln -s /tmp out; rm link; mkdir link; mv src/data moved; mkdir src/data",
        "chmod 0 out/deep/main out/deep out; chmod 777 ~; touch -d 2001-01-01 src",
        "cat /dev/zero >/tmp/fill 2>&-; rm out/deep/main; cat /dev/zero >>/tmp/fill 2>&-; true",
        "sleep 999 &",
    ] {
        runner.sh(case).await;
        runner.link.restore().await.unwrap();
        assert_eq!(runner.sudo(SURVEY).await, before, "after {case}");
        assert_eq!(runner.count("sleep").await, 0);
    }
    runner.put([file("teacher", "a case's own"), file("extra/x", "")]).await.unwrap();
    runner.link.restore().await.unwrap();
    assert_eq!(runner.sudo(SURVEY).await, before);
}

#[tokio::test]
async fn what_did_not_change_is_not_written_again() {
    let runner = Runner::start().await;
    runner.put([file("teacher", "t")]).await.unwrap();
    runner.sh("echo built >main").await;
    runner.link.snapshot().await.unwrap();
    let identities = async || runner.run(graded("stat -c '%i %z' . *")).await.stdout;
    let before = identities().await;
    runner.link.restore().await.unwrap();
    assert_eq!(identities().await, before);
}

#[tokio::test]
#[allow(unsafe_code)]
async fn the_learners_ipc_objects_are_removed() {
    let leave_objects = || {
        let users = fs::read_to_string("/etc/passwd")?;
        let learner = users.lines().last().and_then(|line| line.split(':').nth(2)?.parse().ok()).unwrap_or(0);
        // SAFETY: these calls take no pointer.
        unsafe {
            let own = libc::geteuid();
            libc::seteuid(learner);
            libc::shmget(1, 4096, libc::IPC_CREAT | 0o600);
            libc::semget(1, 1, libc::IPC_CREAT | 0o600);
            libc::msgget(1, libc::IPC_CREAT | 0o600);
            libc::seteuid(own);
        }
        Ok(())
    };
    let runner = Runner::start_with(leave_objects, LinkOptions::default()).await;
    let objects = async || runner.sh("tail -qn +2 /proc/sysvipc/* | wc -l").await;
    assert_eq!(objects().await, "3\n");
    runner.link.snapshot().await.unwrap();
    assert_eq!(objects().await, "0\n");
}

#[tokio::test]
async fn a_restore_that_cannot_be_faithful_fails() {
    let large_file_in_the_image = || {
        fs::write("/var/tmp/cache", vec![1; 9 << 20])?;
        fs::set_permissions("/var/tmp/cache", fs::Permissions::from_mode(0o666))?;
        // What changed within a second of the agent's start does not count as the image's.
        let written = fs::metadata("/var/tmp/cache")?.ctime();
        while (UNIX_EPOCH.elapsed().unwrap().as_secs() as i64) < written + 2 {
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    };
    let runner = Runner::start_with(large_file_in_the_image, LinkOptions::default()).await;
    assert!(matches!(runner.link.restore().await, Err(FileError::Unwritable(..))));
    runner.link.snapshot().await.unwrap();
    runner.link.restore().await.unwrap();
    runner.run(on_pipes("echo >>/var/tmp/cache")).await;
    let outcome = runner.link.restore().await;
    assert!(matches!(&outcome, Err(FileError::Unwritable(text, _)) if text.contains("too large")), "{outcome:?}");
}
