//! A server whose disk fills up.
//!
//! As root it is a real, small file system, in a mount namespace that ends with the test. An ordinary
//! user cannot mount one, so a limit on the size of the server's files makes the writes fail.

#![allow(unsafe_code)] // neither pre_exec nor ignoring a signal has a safe form

use std::{env, ffi::CString, fs, io, os::unix::process::CommandExt, process::Command};

use rustix::{
    mount::{MountFlags, MountPropagationFlags, mount, mount_change},
    process::{Pid, Resource, Rlimit, geteuid, prlimit},
    thread::{UnshareFlags, unshare_unsafe},
};
use serde_json::json;

use crate::{
    grading::{Grading, gate, request},
    sqlite_server,
    support::{Server, eventually},
};

const INSIDE: &str = "TIDEPOOL_TEST_ON_SMALL_DISK";

/// Runs the current test again, with its temporary directory on a small file system.
fn repeat_on_a_small_disk() {
    let directory = tempfile::tempdir().unwrap();
    let target = CString::new(directory.path().as_os_str().as_encoded_bytes()).unwrap();
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap()]).env(INSIDE, "1").env("TMPDIR", directory.path());
    // SAFETY: the closure makes system calls only, and the child has one thread and shares no descriptor table.
    unsafe {
        command.pre_exec(move || {
            unshare_unsafe(UnshareFlags::NEWNS)?;
            mount_change(c"/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
            Ok(mount(c"tmpfs", &*target, c"tmpfs", MountFlags::empty(), c"size=64m")?)
        })
    };
    let printed = String::from_utf8(command.output().unwrap().stdout).unwrap();
    assert!(printed.contains("test result: ok. 1 passed"), "{printed}");
}

fn set_full(server: &Server, full: bool) {
    let filler = server.directory().join("filler");
    match (geteuid().is_root(), full) {
        (true, true) => {
            let filled = io::copy(&mut io::Read::take(io::repeat(1), 65 << 20), &mut fs::File::create(filler).unwrap());
            assert_eq!(filled.unwrap_err().kind(), io::ErrorKind::StorageFull);
        }
        (true, false) => fs::remove_file(filler).unwrap(),
        (false, _) => {
            let limit = Rlimit { current: full.then_some(1_500_000), maximum: None };
            prlimit(Pid::from_raw(server.pid() as i32), Resource::Fsize, limit).unwrap();
        }
    }
}

#[tokio::test]
async fn a_full_disk_pauses_grading_says_so_fails_no_run_and_goes_on_by_itself() {
    if geteuid().is_root() && env::var_os(INSIDE).is_none() {
        return repeat_on_a_small_disk();
    }
    // SAFETY: ignoring a signal installs no handler. The server inherits it, and gets errors instead.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
    let server = sqlite_server(&[("AT_ONCE", "2")]).await;
    let printing = "head -c 500000 /dev/zero | tr '\\0' x";
    let mut ids = Vec::new();
    for _ in 0..2 {
        ids.push(server.submit(json!({"command": format!("{}; {printing}", gate("go"))})).await);
    }
    for _ in 0..20 {
        ids.push(server.submit(json!({"command": printing})).await);
    }
    eventually("two run, and two runners are at hand", async || server.runners_in(0, "leased").await.len() == 4).await;
    set_full(&server, true);
    server.open_gate(0, "go").await;
    eventually("/ready tells of it", async || server.get("/ready").await.text().contains("directory is full")).await;
    let refused = server.post("/runs", request(json!({"stdin": "x".repeat(2_000_000)}))).await;
    refused.expect_error(503, "disk of the server's data directory is full");
    // Far longer than three deliveries take.
    tokio::time::sleep(std::time::Duration::from_secs(3)).await;
    let queue = server.get("/queue").await.expect(200);
    assert!(queue["failed"] == 0 && queue["ready"] != 0 && queue["enabled"] == true, "{queue}");
    server.get("/ready").await.expect_error(503, "grading is paused");

    set_full(&server, false);
    for id in &ids {
        let run = server.ended(id).await;
        assert_eq!((&run["verdict"], &run["attempts"]), (&json!("ok"), &json!(1)), "{:.500}", run.to_string());
        assert_eq!(run["cases"][0]["stdout"].as_str().map(str::len), Some(500_000));
    }
    server.get("/ready").await.expect(204);
    server.logged(&["grading goes on"]).await;
}
