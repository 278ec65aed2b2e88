//! What a checker and an interactor cost, against the same compiled programs with no sandbox and no server.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::{
    measure::{Scale, in_turns, server_with, timed},
    report::{Figure, Report, Target},
    support::{Server, base64, merged},
};

/// One program with three parts, which its first argument chooses.
const SOURCE: &str = include_str!("judged.c");
const ACCEPTED: Option<i32> = Some(42);

/// The compiled program, and a case's files beside it.
struct Programs {
    directory: tempfile::TempDir,
}

impl Programs {
    fn compile(input: &str, answer: &str) -> Self {
        let programs = Self { directory: tempfile::tempdir().unwrap() };
        for (name, text) in [("main.c", SOURCE), ("input", input), ("answer", answer)] {
            fs::write(programs.path(name), text).unwrap();
        }
        assert!(
            Command::new("cc")
                .args(["-O2", "-o", "main", "main.c"])
                .current_dir(&programs.directory)
                .status()
                .unwrap()
                .success()
        );
        programs
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.directory.path().join(name)
    }

    /// The fields of a run or a checker that start one part.
    fn fields(&self, part: &str) -> Value {
        let content = base64(fs::read(self.path("main")).unwrap());
        json!({"files": [{"path": "main", "content": content, "mode": "0755"}], "command": format!("./main {part}")})
    }

    /// A run of `cases`, which is judged by the part `field`.
    async fn grade(&self, server: &Server, field: &str, cases: Value) -> Duration {
        let judge = merged(self.fields(field), json!({"protocol": "icpc"}));
        let request = merged(
            self.fields("solution"),
            json!({"executionEnvironmentId": 0, field: judge, "timeLimit": 600, "cases": cases}),
        );
        let (took, reply) = timed(server.post("/runs?wait=true", request)).await;
        assert_eq!(reply.expect(200)["verdict"], "ok");
        took
    }

    /// Starts a part with no shell.
    fn bare(&self, part: &str) -> Command {
        let mut command = Command::new(self.path("main"));
        command.env_clear().arg(part).args(["input", "answer", "./"].map(|name| self.path(name)));
        command
    }

    fn bare_case(&self) -> Duration {
        let started = Instant::now();
        let output = self
            .bare("solution")
            .stdin(File::open(self.path("input")).unwrap())
            .stderr(Stdio::inherit())
            .output()
            .unwrap();
        let mut checker = self.bare("checker").stdin(Stdio::piped()).spawn().unwrap();
        checker.stdin.take().unwrap().write_all(&output.stdout).unwrap();
        assert_eq!(checker.wait().unwrap().code(), ACCEPTED);
        started.elapsed()
    }

    fn bare_interaction(&self) -> Duration {
        let started = Instant::now();
        let ((questions, ask), (answers, answer)) = (io::pipe().unwrap(), io::pipe().unwrap());
        let mut interactor = self.bare("interactor").stdin(answers).stdout(ask).spawn().unwrap();
        let mut solution = self.bare("solution").stdin(questions).stdout(answer).spawn().unwrap();
        assert!(interactor.wait().unwrap().code() == ACCEPTED && solution.wait().unwrap().success());
        started.elapsed()
    }
}

/// A run of 201 cases less a run of one, against as many pairs of bare spawns in a row.
pub async fn checker(scale: Scale, report: &mut Report) {
    const FURTHER: u32 = 200;
    let (server, programs) = (server_with(json!({})).await, Programs::compile("21\n", "42\n"));
    let case = json!({"stdin": "21\n", "expectedOutput": "42\n"});
    let run = async |cases: u32| programs.grade(&server, "checker", json!(vec![&case; cases as usize])).await;
    let ours = async || run(1 + FURTHER).await.saturating_sub(run(1).await) / FURTHER;
    let bare = async || (0..FURTHER).map(|_| programs.bare_case()).sum::<Duration>() / FURTHER;
    let (ours, theirs) = in_turns(scale.of(30), ours, bare).await;
    let theirs = Figure::median("both programs, spawned bare with no shell", &theirs);
    report.ratio(Figure::median("a case with a compiled checker", &ours), theirs, Target::AtMost(2.0));
}

/// A whole run, from the request to the result.
pub async fn interactor(scale: Scale, report: &mut Report) {
    let exchanges = scale.of(100_000).to_string();
    let (server, programs) = (server_with(json!({})).await, Programs::compile(&exchanges, ""));
    let ours = async || programs.grade(&server, "interactor", json!([{"stdin": exchanges}])).await;
    let (ours, theirs) = in_turns(scale.of(10), ours, async || programs.bare_interaction()).await;
    let ours = Figure::median(format!("a run of {exchanges} exchanges with an interactor"), &ours);
    report.ratio(ours, Figure::median("both programs on bare pipes", &theirs), Target::AtMost(3.0));
}
