//! What a learner waits for: from the request to the verdict, against the same work at a shell.

use std::{
    cell::Cell,
    fs,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::{
    bare::Bare,
    measure::{Scale, cores, in_turns, server_with, timed},
    report::{Figure, Report, Target},
    support::Server,
};

const POOL_SIZE: u32 = 4;
/// Go's own installer puts it before the distribution's.
const PATH: &str = "/usr/local/go/bin:/usr/local/bin:/usr/bin:/bin";

/// A program that sorts numbers. `NUMBER` stands for a constant that makes each source a new one.
struct Program {
    language: &'static str,
    what: &'static str,
    path: &'static str,
    source: &'static str,
    /// The language's plain commands. C++ has the catalogue's standard and optimisation.
    at_a_shell: &'static str,
    rounds: usize,
    target: f64,
}

const CPP: Program = Program {
    language: "cpp",
    what: "C++ with `<bits/stdc++.h>`",
    path: "main.cpp",
    source: "#include <bits/stdc++.h>\nusing namespace std;\nint main() { vector<long long> all; \
        for (long long one; cin >> one;) all.push_back(one); sort(all.begin(), all.end()); \
        cout << all[0] + NUMBER << endl; }",
    at_a_shell: "g++ -std=gnu++20 -O2 -o main main.cpp && ./main",
    rounds: 7,
    target: 0.4,
};

const JAVA: Program = Program {
    language: "java",
    what: "Java",
    path: "Main.java",
    source: "import java.util.*;\npublic class Main { public static void main(String[] arguments) { \
        List<Long> all = new ArrayList<>(); for (Scanner in = new Scanner(System.in); in.hasNextLong();) \
        all.add(in.nextLong()); Collections.sort(all); System.out.println(all.get(0) + NUMBER); } }",
    at_a_shell: "javac Main.java && java Main",
    rounds: 11,
    target: 0.7,
};

const PYTHON: Program = Program {
    language: "python",
    what: "Python",
    path: "main.py",
    source: "print(sorted(map(int, input().split()))[0] + NUMBER)",
    at_a_shell: "python3 main.py",
    rounds: 200,
    target: 1.25,
};

const GO: Program = Program {
    language: "go",
    what: "Go",
    path: "main.go",
    source: "package main\nimport (\"fmt\"; \"sort\")\nfunc main() { all := make([]int, 3); \
        fmt.Scan(&all[0], &all[1], &all[2]); sort.Ints(all); fmt.Println(all[0] + NUMBER) }",
    // The shell keeps its build cache from one source to the next.
    at_a_shell: "go build -o main main.go && ./main",
    rounds: 11,
    target: 1.25,
};

const INPUT: &str = "3 0 2\n";

/// A server, and a shell on the same machine.
struct Bench {
    server: Server,
    bare: Bare,
    directory: tempfile::TempDir,
    last_number: Cell<u32>,
}

impl Bench {
    fn new_source(&self, program: &Program) -> (String, String) {
        self.last_number.update(|number| number + 1);
        let number = self.last_number.get().to_string();
        (program.source.replace("NUMBER", &number), number + "\n")
    }

    fn new_request(&self, program: &Program) -> Value {
        let (source, output) = self.new_source(program);
        json!({"language": program.language, "source": source, "stdin": INPUT, "expectedOutput": output})
    }

    /// The time of a run that must pass, and its compiler's shortcut.
    async fn grade(&self, request: Value) -> (Duration, Value) {
        let (took, reply) = timed(self.server.post("/runs?wait=true", request)).await;
        let run = reply.expect(200);
        assert_eq!(run["verdict"], "ok", "{run}");
        self.server.settled(0, POOL_SIZE).await;
        (took, run["compile"]["shortcut"].clone())
    }

    /// The time of `line`, which prints `bytes`, beside a source that is already on disk.
    fn at_a_shell(&self, path: &str, source: &str, line: &str, bytes: usize) -> Duration {
        fs::write(self.directory.path().join(path), source).unwrap();
        let directory = self.directory.path().display();
        self.bare.on_pipes(&format!("cd {directory}; HOME={directory}; {line}"), bytes)
    }

    /// The language's entry in the list, if the machine has it.
    async fn entry(&self, program: &Program) -> Option<Value> {
        let list = self.server.get("/languages").await.expect(200);
        list["languages"].as_array()?.iter().find(|entry| entry["id"] == program.language).cloned()
    }

    /// Submits new sources, as a class would, until the language has prepared itself.
    async fn prepare(&self, program: &Program) -> Option<Duration> {
        let state = async || self.entry(program).await.unwrap()["preparation"].clone();
        while state().await == "pending" {
            self.grade(self.new_request(program)).await;
        }
        let started = Instant::now();
        while state().await == "running" {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        assert_ne!(state().await, "failed", "{}", self.server.log());
        (state().await == "ready").then(|| started.elapsed())
    }

    async fn new_sources(&self, program: &Program, scale: Scale, report: &mut Report) {
        let Some(entry) = self.entry(program).await else {
            return report.note(format!("{} was not measured: this machine lacks it.", program.what));
        };
        let what = format!("{} ({})", program.what, entry["version"].as_str().unwrap());
        if let Some(took) = self.prepare(program).await {
            report.note(format!("{what} prepared itself in {:.0} s.", took.as_secs_f64()));
        }
        let ours = async || {
            let (took, shortcut) = self.grade(self.new_request(program)).await;
            assert_ne!(shortcut, "reused");
            took
        };
        // With `exec`, the shell does not fork for the program.
        let (compile, run) = program.at_a_shell.split_once(" && ").unwrap_or((":", program.at_a_shell));
        let line = format!("{compile} && exec {run} <input");
        let theirs = async || {
            let (source, output) = self.new_source(program);
            self.at_a_shell(program.path, &source, &line, output.len())
        };
        let (ours, theirs) = in_turns(scale.of(program.rounds), ours, theirs).await;
        let ours = Figure::median(format!("{what}: a new source, from the request to the verdict"), &ours);
        report.ratio(
            ours,
            Figure::median(format!("`{}`", program.at_a_shell), &theirs),
            Target::AtMost(program.target),
        );
    }

    async fn regrade(&self, scale: Scale, report: &mut Report) {
        let request = self.new_request(&CPP);
        self.grade(request.clone()).await;
        let again = async || self.grade(request.clone()).await.0;
        let (again, anew) = in_turns(scale.of(7), again, async || self.grade(self.new_request(&CPP)).await.0).await;
        let again = Figure::median("a regrade of that C++ program", &again);
        report.ratio(again, Figure::median("a new source", &anew), Target::AtMost(0.1));
    }

    /// The first case runs alone, and the others share the cores.
    async fn many_cases(&self, scale: Scale, report: &mut Report) {
        const CASES: usize = 20;
        let source = "print(sum(number % 7 for number in range(1_000_000)))";
        let cases = vec![json!({"expectedOutput": "2999997\n"}); CASES];
        let request = json!({"language": "python", "source": source, "cases": cases});
        let line = format!("for case in {{1..{CASES}}}; do python3 main.py; done");
        let ours = async || self.grade(request.clone()).await.0;
        let (ours, theirs) =
            in_turns(scale.of(7), ours, async || self.at_a_shell("main.py", source, &line, CASES * 8)).await;
        let ours = Figure::median(format!("a lone run of {CASES} Python cases on {} cores", cores()), &ours);
        report.ratio(ours, Figure::median("the cases in a row at a shell", &theirs), Target::AtMost(0.7));
    }
}

pub async fn languages(scale: Scale, report: &mut Report) {
    let environment =
        json!({"prewarmingPoolSize": POOL_SIZE, "memoryLimit": 512, "languages": ["*"], "variables": {"PATH": PATH}});
    let server = server_with(environment).await;
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("input"), INPUT).unwrap();
    let lease = server.claim(0).await;
    let bare = Bare::like(&lease).await;
    lease.delete().await.expect(204);
    let bench = Bench { server, bare, directory, last_number: Cell::new(0) };
    for program in [&PYTHON, &CPP, &JAVA, &GO] {
        bench.new_sources(program, scale, report).await;
    }
    bench.regrade(scale, report).await;
    bench.many_cases(scale, report).await;
}
