//! Graded runs against go-judge. Both run the same commands with this machine's programs, under the same limits.
//!
//! go-judge reuses its containers and stores nothing. Each of our runs has a new sandbox, and is on disk twice: when it is
//! accepted, and before its result is sent.

use std::{path::Path, process::Command, time::Duration};

use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    crun::Sustained,
    measure::{Samples, Scale, cores, server_with, timed},
    peers::{Peer, free_port},
    report::{Figure, Report, Target},
    support::{Api, Reply, Server},
};

const SECONDS: u64 = 10;
const MEMORY_MB: u64 = 256;
const PROCESSES: u32 = 256;
const OUTPUT_BYTES: usize = 1 << 20;
/// What a compiler leaves for the cases.
const EXECUTABLE: &str = "main";

/// A submission with its cases.
struct Work {
    file: &'static str,
    text: &'static str,
    compile: Option<&'static str>,
    command: &'static str,
    /// Each one's input and expected output.
    cases: Vec<(String, String)>,
}

fn sums(count: usize) -> Vec<(String, String)> {
    (0..count).map(|a| (format!("{a} 2\n"), format!("{}\n", a + 2))).collect()
}

fn python() -> Work {
    let text = "print(sum(map(int, input().split())))\n";
    Work { file: "main.py", text, compile: None, command: "/usr/bin/python3 main.py", cases: sums(1) }
}

fn c() -> Work {
    let text = "#include <stdio.h>\nint main() { int a, b; scanf(\"%d %d\", &a, &b); printf(\"%d\\n\", a + b); }\n";
    Work { file: "main.c", text, compile: Some("/usr/bin/gcc -O2 -o main main.c"), command: "./main", cases: sums(10) }
}

fn cat() -> Work {
    let text = "a small file\n";
    Work { file: "a.txt", text, compile: None, command: "/bin/cat a.txt", cases: vec![(String::new(), text.into())] }
}

async fn grade(server: &Server, work: &Work) {
    let cases = work.cases.iter().map(|(stdin, expected)| json!({"stdin": stdin, "expectedOutput": expected}));
    let request = json!({"executionEnvironmentId": 0, "files": [{"path": work.file, "text": work.text}],
        "compile": work.compile, "command": work.command, "cases": Value::from_iter(cases),
        "timeLimit": SECONDS, "cpuTimeLimit": SECONDS, "environment": {"PATH": "/usr/bin:/bin", "LANG": "C"}});
    let run = server.post("/runs?wait=true", request).await.expect(200);
    assert_eq!(run["verdict"], "ok", "{run}");
    assert!(run["compile"]["shortcut"].is_null(), "each run must compile, as go-judge does: {run}");
}

/// The cgroups of one go-judge, which leaves them behind.
struct Cgroups(String);

impl Drop for Cgroups {
    fn drop(&mut self) {
        let remove = r#"find /sys/fs/cgroup/{,*/}"$0" -depth -type d -exec rmdir {} +"#;
        _ = Command::new("bash").args(["-c", remove, &self.0]).output();
    }
}

struct GoJudge {
    api: Api,
    _peer: Peer,
    _cgroups: Cgroups,
    _directory: TempDir,
}

impl GoJudge {
    /// With no log, a container ready for each core, and real cgroups. gRPC, metrics and profiling are off by default.
    async fn start(binary: &Path) -> Self {
        let (directory, address) = (tempfile::tempdir().unwrap(), format!("127.0.0.1:{}", free_port()));
        let (cgroups, cores) = (Cgroups(format!("go-judge-{:08x}", fastrand::u32(..))), cores().to_string());
        let api = Api::new(&format!("http://{address}"), None);
        let place = ["-http-addr", &address, "-cgroup-prefix", &cgroups.0];
        let arguments = [place.as_slice(), &["-release", "-silent", "-no-fallback", "-pre-fork", &cores]].concat();
        let peer = Peer::start(binary, &arguments, directory.path(), &api, "/version").await;
        Self { api, _peer: peer, _cgroups: cgroups, _directory: directory }
    }

    /// Runs one command beside `files`, and gives its result. The files named in `kept` go to the file store.
    async fn run(&self, command: &str, stdin: &str, files: &Value, kept: &[&str]) -> Value {
        let streams = json!([{"content": stdin}, {"name": "stdout", "max": OUTPUT_BYTES}, {"name": "stderr", "max": OUTPUT_BYTES}]);
        let nanoseconds = SECONDS * 1_000_000_000;
        let body = json!({"cmd": [{"args": Value::from_iter(command.split(' ')), "env": ["PATH=/usr/bin:/bin", "LANG=C"],
            "files": streams, "copyIn": files, "copyOutCached": kept, "cpuLimit": nanoseconds, "clockLimit": nanoseconds,
            "memoryLimit": MEMORY_MB << 20, "procLimit": PROCESSES}]});
        let result = Reply::of(self.api.request_root(Method::POST, "/run").json(&body)).await.expect(200)[0].take();
        assert_eq!(result["status"], "Accepted", "{result}");
        result
    }

    /// As its manual has it: one request compiles into the file store, one runs each case, and one deletes the file.
    async fn grade(&self, work: &Work) {
        let mut files = json!({work.file: {"content": work.text}});
        if let Some(compile) = work.compile {
            let compiled = self.run(compile, "", &files, &[EXECUTABLE]).await;
            files = json!({EXECUTABLE: {"fileId": compiled["fileIds"][EXECUTABLE]}});
        }
        for (stdin, expected) in &work.cases {
            assert_eq!(self.run(work.command, stdin, &files, &[]).await["files"]["stdout"], **expected);
        }
        if let Some(id) = files[EXECUTABLE]["fileId"].as_str() {
            Reply::of(self.api.request_root(Method::DELETE, &format!("/file/{id}"))).await.expect(200);
        }
    }
}

pub async fn go_judge(scale: Scale, report: &mut Report) {
    const SLICES: usize = 4;
    let Some(binary) = report.peer("go-judge", "TIDEPOOL_TEST_GO_JUDGE") else { return };
    // Both servers run as many at once as there are cores. Twice as many clients keep them busy.
    let clients = vec![(); 2 * cores()];
    let pool_size = clients.len() as u32;
    let environment = json!({"prewarmingPoolSize": pool_size, "memoryLimit": MEMORY_MB, "pidsLimit": PROCESSES});
    let (server, peer) = (server_with(environment).await, GoJudge::start(&binary).await);

    let slice = Duration::from_millis(scale.of(2_000) as u64);
    for (what, work) in [("Python a+b", python()), ("C, compiled and run on 10 cases", c())] {
        grade(&server, &work).await;
        peer.grade(&work).await;
        let (mut ours, mut theirs) = (Sustained::default(), Sustained::default());
        for _ in 0..SLICES {
            ours.add(slice, &clients, async |()| timed(grade(&server, &work)).await.0).await;
            // Removing the last sandboxes and refilling the pool are part of our work.
            ours.elapsed += timed(server.settled(0, pool_size)).await.0;
            theirs.add(slice, &clients, async |()| timed(peer.grade(&work)).await.0).await;
        }
        let ours = ours.rate(format!("{what}, from {} clients", clients.len()));
        report.ratio(ours, theirs.rate("go-judge"), Target::AtLeast(1.0));
    }

    let work = cat();
    // The turns are long. With cgroup v1, go-judge can wait for the kernel at its first run after a pause, and it should
    // not pay for the removal of our last sandbox either.
    let (mut ours, mut theirs) = (Samples::default(), Samples::default());
    for _ in 0..SLICES {
        for _ in 0..scale.of(75) {
            ours.0.push(timed(grade(&server, &work)).await.0);
            server.settled(0, pool_size).await;
        }
        for _ in 0..scale.of(75) {
            theirs.0.push(timed(peer.grade(&work)).await.0);
        }
    }
    let ours = Figure::median("`cat` of a small file, from a warm pool", &ours);
    report.ratio(ours, Figure::median("go-judge", &theirs), Target::AtMost(1.5));
}
