//! A user with no subordinate ids and no cgroup, as on many clusters.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::Path,
    process::Stdio,
};

use tempfile::TempDir;
use tidepool::{
    backend::bootstrap::AGENT,
    link::{self, Link, Output, Rlimit, Step, StepEnd, StepOptions, StepOutput, Upload},
    sandbox::{Bind, Cgroup, Ids, Job, Root, Setup, Spec},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::Command,
};

use crate::{
    steps::step,
    support::{binary, eventually, in_time},
};

fn open_directory() -> TempDir {
    let directory = tempfile::tempdir_in("/tmp").unwrap();
    fs::set_permissions(&directory, Permissions::from_mode(0o777)).unwrap();
    directory
}

/// Runs as `nobody` when the tests run as root.
fn as_user(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    if rustix::process::geteuid().is_root() {
        command.uid(65_534).gid(65_534);
    }
    command.env_clear().env("PATH", "/nonexistent").current_dir("/").kill_on_drop(true);
    command
}

#[tokio::test]
async fn weaker_protection_needs_a_setting_and_doctor_lists_it() {
    let directory = open_directory();
    let program = directory.path().join("tidepool");
    // A file that this process had open for writing could be kept busy by another test's fork.
    assert!(Command::new("cp").arg(binary()).arg(&program).status().await.unwrap().success());
    let tidepool = |verb: &str, allowed: bool| {
        let mut command = as_user(&program);
        command.arg(verb).env("TIDEPOOL_DATA_DIR", directory.path().join("data")).env("TIDEPOOL_LISTEN", "127.0.0.1:0");
        command.env("TIDEPOOL_LOCAL_CGROUP", "/missing").env("TIDEPOOL_LOCAL_ORPHAN_TIMEOUT", "10s");
        command.envs(SETTINGS.map(|setting| (setting, allowed.to_string())));
        command
    };
    const SETTINGS: [&str; 2] = ["TIDEPOOL_LOCAL_ALLOW_SINGLE_UID", "TIDEPOOL_LOCAL_ALLOW_NO_CGROUPS"];

    for (verb, allowed, words) in
        [("serve", false, "Run `sudo "), ("doctor", false, "Run `sudo "), ("doctor", true, "weaker")]
    {
        let output = in_time(verb, tidepool(verb, allowed).output()).await.unwrap();
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert_eq!(output.status.success(), allowed, "{said}");
        assert!(said.contains(words) && SETTINGS.iter().all(|setting| said.contains(setting)), "{said}");
    }

    let server = tidepool("serve", true).arg("--demo").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    eventually("a command runs", async || {
        let output = tidepool("run", true).args(["--", "id", "-un"]).output().await.unwrap();
        if output.stdout.starts_with(b"user") { Ok(()) } else { Err(format!("{output:?}")) }
    })
    .await;
    let pid = rustix::process::Pid::from_raw(server.id().unwrap() as i32).unwrap();
    rustix::process::kill_process(pid, rustix::process::Signal::TERM).unwrap();
    let output = in_time("the server to stop", server.wait_with_output()).await.unwrap();
    assert_eq!(
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).matches("weaker protection").count(),
        2
    );
}

#[tokio::test]
async fn with_one_uid_the_account_and_the_agent_are_still_safe() {
    let directory = open_directory();
    let [agent, shown, socket] = ["agent", "shown", "socket"].map(|name| directory.path().join(name));
    fs::write(directory.path().join("bytes"), AGENT).unwrap();
    assert!(Command::new("install").arg(directory.path().join("bytes")).arg(&agent).status().await.unwrap().success());
    assert!(as_user("/bin/mkdir").arg(&shown).status().await.unwrap().success());
    let job = Job {
        setup: Setup { ids: Ids::Single, scratch: directory.path().join("scratch"), devices: Vec::new() },
        spec: Spec {
            keep_writes: false,
            root: Root::Host,
            binds: vec![Bind { source: shown, target: "/shown".into() }],
            socket: socket.clone(),
            cgroup: Cgroup::Foreign { memory_bytes: 300 << 20 },
            oom_counter: None,
            disk_bytes: 1 << 20,
            shared_memory_bytes: 1 << 20,
            process_limit: Some(32),
            network: None,
            env: vec![("PATH".into(), "/usr/bin:/bin".into())],
            working_dir: None,
            orphan_timeout: None,
        },
    };
    let piped = |arguments: &[&str]| {
        as_user(&agent).args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap()
    };
    let mut sandbox = piped(&["sandbox", "run"]);
    sandbox.stdin.take().unwrap().write_all(&job.encode().unwrap()).await.unwrap();
    let said = BufReader::new(sandbox.stdout.take().unwrap()).lines().next_line().await.unwrap();
    assert_eq!(said.as_deref(), Some("ready"));
    let mut relay = piped(&["sandbox", "connect", socket.to_str().unwrap()]);
    let stream = tokio::io::join(relay.stdout.take().unwrap(), relay.stdin.take().unwrap());
    let link = Link::open(stream, Default::default()).await.unwrap();

    let line = format!(
        "id -u; ulimit -Hu; grep -E '^Cap(Prm|Bnd)' /proc/self/status | cut -f2 | tr -d '0\\n'
         for path in /shown /dev /proc/sys/net/ipv4/ip_forward; do [ -e $path -a ! -w $path ] || echo $path; done
         for path in {} /proc/1/{{mem,exe}}; do (: <$path) 2>/dev/null && echo $path; done
         cat /sys/fs/cgroup/{{memory.max,memory/memory.limit_in_bytes}} 2>/dev/null
         kill -9 1; echo alive",
        agent.display()
    );
    let mut execution = link.execute(link::Command { line, privileged: true, ..Default::default() }).await.unwrap();
    let mut printed = Vec::new();
    while let Output::Stdout(bytes) | Output::Stderr(bytes) = in_time("output", execution.next()).await {
        printed.extend(bytes);
    }
    assert_eq!(String::from_utf8_lossy(&printed), "1000\n32\n314572800\nalive\n");

    // With one uid, ownership protects no file, and the agent's own processes count against a step's limit.
    for (line, end) in [
        ("cat a/b/t; echo own >a/b/own", StepEnd::Exited),
        ("chmod u+w a/b/t; echo >a/b/t", StepEnd::Tampered),
        ("echo >new; mv -f new a/b/t", StepEnd::Tampered),
        ("mv a away; mv away a", StepEnd::Tampered),
    ] {
        link.update_files(Vec::new(), vec![Upload { path: "a/b/t".into(), mode: Some(0o444), ..Upload::default() }])
            .await
            .unwrap();
        let options = StepOptions {
            guarded_files: vec!["a/b/t".into()],
            limits: vec![(Rlimit::Processes, 2)],
            ..StepOptions::default()
        };
        let exit = link.run_step(&Step { options, ..step(line) }, &mut StepOutput::default()).await.unwrap();
        assert_eq!((exit.end, exit.code), (end, 0), "{line}");
    }

    sandbox.kill().await.unwrap();
    in_time("the sandbox to end with its launcher", link.closed()).await;
}
