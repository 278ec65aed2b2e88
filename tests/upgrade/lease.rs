//! A lease on the released agent goes on under this build's server.
//!
//! Building the whole released server would take minutes. So the test starts the released agent as that
//! server did, in the cgroups that it would have made, and points the recorded lease at it.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::Duration,
};

use reqwest::Method;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    fixture::{COMMIT, Upgraded, fact},
    support::{End, Reply, eventually},
};

const MEMORY_LIMIT: u64 = 256 << 20;
const FIRST_ID: u32 = 2_000_000_000;

/// The input of the released agent's `sandbox run`. Postcard writes no names, so only the order counts.
#[derive(Serialize)]
struct ReleasedJob {
    ids: ReleasedIds,
    scratch: PathBuf,
    devices: Vec<PathBuf>,
    root: ReleasedRoot,
    binds: Vec<(PathBuf, PathBuf)>,
    socket: PathBuf,
    cgroup: ReleasedCgroup,
    oom_counter: Option<PathBuf>,
    disk_bytes: u64,
    shared_memory_bytes: u64,
    process_limit: Option<u32>,
    network: Option<()>,
    env: Vec<(&'static str, &'static str)>,
    working_dir: Option<PathBuf>,
    orphan_timeout: Option<Duration>,
}

#[derive(Serialize)]
enum ReleasedIds {
    Range { uid: u32, gid: u32 },
}

#[derive(Serialize)]
enum ReleasedRoot {
    Host,
}

#[derive(Serialize)]
enum ReleasedCgroup {
    #[expect(dead_code, reason = "it keeps the numbers of the others")]
    Inherited,
    V1(Vec<PathBuf>),
    V2(PathBuf),
}

/// A runner's cgroups, where the released server made them when it ran as root.
struct Cgroups {
    directories: Vec<PathBuf>,
    for_agent: ReleasedCgroup,
    oom_counter: PathBuf,
}

fn make_cgroups(server_id: &str, runner: &str) -> Cgroups {
    let top = Path::new("/sys/fs/cgroup");
    let own = format!("tidepool-{server_id}/{runner}");
    let is_v1 = top.join("memory/memory.limit_in_bytes").exists();
    let hierarchies = if is_v1 { &["memory", "pids", "cpu"][..] } else { &[""] };
    let directories: Vec<_> =
        hierarchies.iter().map(|name| top.join(name).canonicalize().unwrap().join(&own)).collect();
    for directory in &directories {
        fs::create_dir_all(directory).expect("this test needs root");
    }
    let memory = directories[0].clone();
    if is_v1 {
        fs::write(memory.join("memory.limit_in_bytes"), MEMORY_LIMIT.to_string()).unwrap();
        let for_agent = ReleasedCgroup::V1(directories.clone());
        return Cgroups { directories, for_agent, oom_counter: memory.join("memory.oom_control") };
    }
    for parent in [top, memory.parent().unwrap()] {
        fs::write(parent.join("cgroup.subtree_control"), "+memory +pids +cpu").unwrap();
    }
    fs::write(memory.join("memory.max"), MEMORY_LIMIT.to_string()).unwrap();
    Cgroups { directories, oom_counter: memory.join("memory.events"), for_agent: ReleasedCgroup::V2(memory) }
}

fn released_agent() -> String {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/upgrade/agent.sh");
    let built = Command::new(script).arg(COMMIT).output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    String::from_utf8(built.stdout).unwrap().trim().into()
}

/// The process that the sandbox lives and dies with.
struct Sandbox(Child);

impl Drop for Sandbox {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// Starts a sandbox for the recorded lease, and puts its process into the lease's record.
fn revive_lease(upgraded: &Upgraded) -> Sandbox {
    let agent = released_agent();
    let runner = fact("/lease");
    let record = upgraded.data_dir().join("local/runners").join(&runner);
    let cgroups = make_cgroups(&upgraded.server_id, &runner);
    let job = ReleasedJob {
        ids: ReleasedIds::Range { uid: FIRST_ID, gid: FIRST_ID },
        scratch: upgraded.data_dir().join("local/mount"),
        devices: Vec::new(),
        root: ReleasedRoot::Host,
        binds: Vec::new(),
        socket: record.with_extension("sock"),
        cgroup: cgroups.for_agent,
        oom_counter: Some(cgroups.oom_counter),
        disk_bytes: MEMORY_LIMIT / 2,
        shared_memory_bytes: MEMORY_LIMIT / 4,
        process_limit: None,
        network: None,
        env: vec![("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"), ("LANG", "C.UTF-8")],
        working_dir: None,
        orphan_timeout: Some(Duration::from_secs(300)),
    };
    let job = postcard::to_stdvec(&job).unwrap();
    let mut command = Command::new(agent);
    command.args(["sandbox", "run"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut sandbox = Sandbox(command.spawn().unwrap());
    sandbox.0.stdin.take().unwrap().write_all(&[&(job.len() as u32).to_le_bytes(), &job[..]].concat()).unwrap();
    let mut answer = String::new();
    BufReader::new(sandbox.0.stdout.take().unwrap()).read_line(&mut answer).unwrap();
    assert_eq!(answer, "ready\n");

    // The agent is the oldest process in the cgroup, since it is the parent of any other.
    let members = fs::read_to_string(cgroups.directories[0].join("cgroup.procs")).unwrap();
    let (started, pid) = members.lines().map(|pid| (start_time(pid), pid.parse::<u32>().unwrap())).min().unwrap();
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    let recorded = fs::read_to_string(&record).unwrap();
    let (lease, facts) = recorded.split_once('\n').unwrap();
    let mut facts: Value = serde_json::from_str(facts).unwrap();
    facts["pid"] = pid.into();
    facts["birth"] = format!("{}/{started}", boot.trim()).into();
    facts["cgroups"] = json!(cgroups.directories);
    fs::write(record, format!("{lease}\n{facts}\n")).unwrap();
    sandbox
}

/// Field 22 of `/proc/PID/stat`.
fn start_time(pid: &str) -> u64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    stat.rsplit_once(')').unwrap().1.split_whitespace().nth(19).unwrap().parse().unwrap()
}

#[tokio::test]
#[ignore = "needs root, and the released commit in the git history"]
async fn a_lease_on_the_released_agent_keeps_all_that_it_could_do() {
    let mut upgraded = Upgraded::prepare().await;
    let mut sandbox = revive_lease(&upgraded);
    upgraded.server.start_again().await;
    let id = fact("/lease");
    let runner = upgraded.client("lms").runner(&id);
    let as_admin = upgraded.runner(&id);

    // Files.
    let large = "0123456789".repeat(300_000);
    runner.upload("src/large.txt", &large).await;
    runner.upload("gone.txt", "").await;
    runner.patch(json!({"delete": ["gone.txt"]})).await.expect(204);
    assert!(runner.read("src/large.txt").await == large);
    let listing = runner.list(&[]).await.expect(200);
    let names: Vec<_> = listing["files"].as_array().unwrap().iter().map(|file| &file["name"]).collect();
    assert_eq!(names, ["./src", "./src/large.txt"]);
    runner.download("gone.txt").await.expect(424);
    let view = as_admin.view().await.expect(200);
    assert_eq!([&view["state"], &view["owner"]], ["leased", "lms"]);

    // Executions with Poseidon's messages.
    assert!(runner.sh("cat src/large.txt").await == large);
    assert_eq!(as_admin.sudo("id -u").await, "0\n");
    let outcome = runner.run_with(json!({"command": "echo $A >&2; exit 3", "environment": {"A": "ü"}})).await;
    assert_eq!((outcome.stderr.trim(), outcome.end), ("ü", End::Exit(3)));
    assert_eq!(runner.run_with(json!({"command": "sleep 600", "timeLimit": 0.2})).await.end, End::Timeout);

    // A terminal with input, a new size, a resumed socket and a signal.
    let mut terminal = runner.terminal(json!({"command": "read; stty size; exec sleep 600"})).await;
    terminal.control(json!({"type": "resize", "cols": 100, "rows": 30})).await;
    terminal.input("\n").await;
    terminal.until("30 100").await;
    let mut terminal = terminal.resume().await;
    terminal.control(json!({"type": "signal", "signal": "TERM"})).await;
    assert_eq!(terminal.finish().await.exit["signal"], "SIGTERM");

    // Pipes, and the end of input.
    let mut piped = runner.terminal(json!({"command": "wc -c", "tty": false})).await;
    piped.input(b"\0\xff\n").await;
    piped.control(json!({"type": "eof"})).await;
    assert_eq!(piped.finish().await.stdout, b"3\n");

    // What came later is refused with its cause, and the lease goes on.
    let execute =
        |option: &str| runner.request(Method::POST, "/execute").json(&json!({"command": "true", option: true}));
    let newer = [
        execute("detach"),
        execute("mergeOutput"),
        runner.request(Method::GET, "/executions"),
        runner.request(Method::GET, "/files?hidden=true"),
        runner.request(Method::GET, "/files/archive"),
        runner.request(Method::PUT, "/files/archive"),
    ];
    for request in newer {
        Reply::of(request).await.expect_error(409, "version 1");
    }
    runner.patch(json!({"owner": "user", "copy": [{"path": "mine", "text": "a"}]})).await.expect(204);
    let waited = runner
        .request(Method::POST, "/execute?wait=true")
        .json(&json!({"command": "cat >>mine; cat mine", "stdin": "b"}));
    assert_eq!(Reply::of(waited).await.expect(200)["stdout"], "ab");

    // This build rewrites the record, and the next one reads it.
    as_admin.set_idle_behavior("drain").await;
    upgraded.server.restart().await;
    assert_eq!(runner.sh("wc -c <src/large.txt").await, "3000000\n");

    runner.delete().await.expect(204);
    eventually("the sandbox has ended", async || sandbox.0.try_wait().unwrap()).await;
}
