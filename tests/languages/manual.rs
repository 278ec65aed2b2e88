//! Runs the commands with which the README and each role's pages begin, as they are written.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Stdio,
};

use serde_json::{Value, json};
use tokio::process::Command;

use crate::support::{Options, Server, binary, in_time};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// Stops at any failure. The exit code 4 is none: it reports a wrong answer, or an exam that a busy machine would not hold.
const STRICT: &str =
    r#"set -Euo pipefail; trap '[[ $? = 4 && $BASH_COMMAND =~ ^tidepool\ (runs\ submit|rehearse) ]] || exit 1' ERR"#;

/// The commands under one heading, and the lines that the page says they print.
#[derive(Default)]
struct Section {
    commands: Vec<String>,
    shown: Vec<String>,
}

impl Section {
    fn read(page: &str, heading: &str) -> Self {
        let text = fs::read_to_string(Path::new(ROOT).join(page)).unwrap();
        let (_, rest) = text.split_once(&format!("{heading}\n")).unwrap_or_else(|| panic!("{page} lacks {heading}"));
        let mut section = Self::default();
        for block in rest.split("\n## ").next().unwrap().split("```").skip(1).step_by(2) {
            let (language, lines) = block.split_once('\n').unwrap();
            for line in lines.lines() {
                match (language, line.strip_prefix("$ ")) {
                    ("sh", _) => section.add_command(line),
                    ("console", Some(command)) => section.add_command(command),
                    ("console" | "text", _) => section.shown.push(line.into()),
                    _ => {}
                }
            }
        }
        assert!(!section.commands.is_empty(), "{page} has no commands under {heading}");
        section
    }

    /// The binary under test stands for `cargo run`. A test cannot call cargo's other commands, which `.ci/run` does.
    fn add_command(&mut self, line: &str) {
        let line = line.replace("cargo run --release --", "tidepool").replace("cargo run --", "tidepool");
        if !line.starts_with("cargo ") {
            let line = line.replace("--learners 300 --duration 5m", "--learners 3 --think 1s --duration 2s");
            self.commands.push(line.replace("--duration 20s", "--duration 3s"));
        }
    }

    /// Checks that `output` has the shown lines, in their order. In them, `…` stands for any text.
    fn assert_shown(&self, output: &str) {
        let mut rest = output;
        for piece in self.shown.iter().flat_map(|line| line.split('…')) {
            (_, rest) = rest.split_once(piece).unwrap_or_else(|| panic!("{piece:?} is missing from:\n{output}"));
        }
    }
}

/// A reader's home directory. It has a checkout's examples and binary, and the server's data in the default place.
struct Reader {
    server: Server,
    home: PathBuf,
}

impl Reader {
    /// No server runs until a page starts one.
    fn new() -> Self {
        let server = Self::options().prepare();
        let reader = Self { home: server.directory().join("home"), server };
        fs::create_dir(reader.server.data_dir()).unwrap();
        symlink(reader.server.data_dir(), reader.place(".local/share/tidepool")).unwrap();
        // A copy, since `problems verify` writes into a package.
        let mut copy = std::process::Command::new("cp");
        copy.arg("-r").arg(Path::new(ROOT).join("examples")).arg(reader.place("examples"));
        assert!(copy.status().unwrap().success());
        symlink(fs::canonicalize(binary()).unwrap(), reader.place("target/release/tidepool")).unwrap();
        reader
    }

    /// A server with the demo's environment, less the languages that these pages do not use.
    async fn with_demo() -> Self {
        let mut reader = Self::new();
        reader.server.start_again().await;
        reader.server.put_environment(0, json!({"memoryLimit": 512, "languages": ["c", "python"]})).await;
        reader
    }

    fn options() -> Options {
        Server::with().sqlite().without("TIDEPOOL_TOKEN").env("TIDEPOOL_POOL_CLAIM_TIMEOUT", "110s")
    }

    /// Returns a path in the home directory, whose parent then exists.
    fn place(&self, path: &str) -> PathBuf {
        let path = self.home.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    /// Runs the commands between `heading` and the next one, and returns what they print.
    async fn follow(&mut self, page: &str, heading: &str) -> String {
        let section = Section::read(page, heading);
        let output = match section.commands.iter().position(|line| line.contains("tidepool serve")) {
            Some(at) => {
                let before = self.shell(&section.commands[..at]).await;
                self.serve(&section.commands[at]).await;
                before + &self.shell(&section.commands[at + 1..]).await
            }
            None => self.shell(&section.commands).await,
        };
        section.assert_shown(&output);
        output
    }

    /// Starts the server with the variables and flags of `line`, on free ports.
    async fn serve(&mut self, line: &str) {
        if self.server.is_running() {
            self.server.stop().await;
        }
        let line = line.split('#').next().unwrap().replace(":7202", ":0");
        let (variables, flags) = line.split_once("tidepool serve").unwrap();
        let variables = variables.split_whitespace().map(|variable| variable.split_once('=').unwrap());
        let options = variables.fold(Self::options(), |options, (name, value)| options.env(name, value));
        self.server.options = flags.split_whitespace().fold(options, Options::arg);
        self.server.start_again().await;
        if flags.contains("--demo") {
            self.server.logged(&["Tidepool is ready"]).await;
        }
    }

    /// Runs `lines` in one shell, whose commands must find the server and its token as a reader's would.
    async fn shell(&self, lines: &[String]) -> String {
        let script = lines.join("\n").replace("127.0.0.1:7200", &self.server.address());
        let mut shell = Command::new("bash");
        shell.args(["-c", &format!("{STRICT}\n{script}")]).current_dir(&self.home).env_clear().kill_on_drop(true);
        shell.envs(std::env::vars().filter(|(name, _)| name.starts_with("TIDEPOOL_LOCAL_")));
        shell.env("HOME", &self.home).env("TIDEPOOL_LISTEN", "127.0.0.1:0");
        shell.env("PATH", format!("{}/target/release:{}", self.home.display(), std::env::var("PATH").unwrap()));
        let output = in_time("the commands end", shell.stdin(Stdio::null()).output()).await.unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(output.status.success(), "{}\n{script}\n{stdout}{stderr}", output.status);
        stdout
    }
}

#[tokio::test]
async fn the_readme_and_a_contributors_first_command_start_real_sandboxes() {
    let mut reader = Reader::new();
    let checks = reader.follow("docs/contributing.md", "## A first change").await;
    assert!(checks.contains("ran a command"), "{checks}");
    let output = reader.follow("README.md", "# Tidepool").await;
    assert!(output.starts_with("42\n") && output.ends_with("ok, 3 of 3 passed\n"), "{output}");
}

#[tokio::test]
async fn a_developers_first_commands_grade_open_a_socket_and_keep_a_lab() {
    let mut reader = Reader::with_demo().await;
    let session = reader.follow("docs/api.md", "## A first session").await;
    assert!(session.contains(r#"{"type":"stdout","data":"hi\n"}"#), "{session}");
    assert_eq!(reader.server.status(0).await["runners"]["leased"], 0);

    let tokens = reader.follow("docs/tokens.md", "## Named tokens").await;
    let moodle = tokens.lines().next().unwrap();
    assert_eq!(reader.shell(&[format!("TIDEPOOL_TOKEN='{moodle}' tidepool run -- echo hi")]).await, "hi\n");
    assert_eq!(reader.server.get("/tokens").await.expect(200)["tokens"].as_array().unwrap().len(), 2);
    for (page, heading) in [("docs/runs.md", "# Graded runs"), ("docs/problems.md", "# Problems")] {
        let answers = reader.follow(page, heading).await;
        let run = serde_json::Deserializer::from_str(&answers).into_iter::<Value>().last().unwrap().unwrap();
        assert_eq!(run["verdict"], "ok", "{page}");
    }
    let table = reader.follow("docs/runs.md", "## The command line").await;
    assert!(table.contains("ok, 3 of 3 passed"), "{table}");
    let output = reader.follow("docs/languages.md", "# Languages").await;
    let (_, answer) = output.split_once("ok, 3 of 3 passed\n").unwrap_or_else(|| panic!("{output}"));
    assert_eq!(serde_json::from_str::<Value>(answer).unwrap()["verdict"], "ok", "{answer}");

    // The greeting comes once through the preview, and once from the workspace.
    let lab = reader.follow("docs/labs.md", "# Labs").await;
    assert_eq!(lab.lines().filter(|line| *line == "Hello").count(), 2, "{lab}");
}

#[tokio::test]
async fn a_teachers_first_commands_end_in_marks() {
    let mut reader = Reader::with_demo().await;
    fs::write(reader.place("class/cleo/sum.py"), "print(sum(map(int, input().split())))").unwrap();
    reader.follow("docs/teaching.md", "## From a folder of cases to marks").await;
    let marks = fs::read_to_string(reader.place("marks.csv")).unwrap();
    let row = |key: &str| {
        let cell = format!("\"{key}\"");
        marks.lines().find(|row| row.contains(&cell)).unwrap_or_else(|| panic!("{key} in {marks}"))
    };
    assert!(row("ada").contains("\"ok\"") && row("bob").contains("wrong_answer"), "{marks}");
    row("cleo");

    reader.follow("docs/teaching.md", "## When a mark is disputed").await;
    let regraded = reader.server.get("/runs?problem=sum&key=bob").await.expect(200);
    assert_eq!(regraded["runs"].as_array().unwrap().len(), 2, "{regraded}");

    reader.follow("docs/packages.md", "# ICPC packages").await;
    assert!(reader.place("examples/problems/triangle/.timelimit").exists());
    reader.server.get("/problems/triangle").await.expect(200);
}

#[tokio::test]
async fn an_operators_first_commands_serve_rehearse_and_restore() {
    let mut reader = Reader::new();
    let output = reader.follow("docs/operations.md", "## A first server").await;
    assert!(output.contains("\n42\n") && output.contains("10 learners wrote python"), "{output}");
    assert!(reader.place("first.backup").exists());

    let report = reader.follow("docs/rehearse.md", "# Rehearsing an exam").await;
    assert!(report.contains("3 learners wrote python"), "{report}");
    assert!(fs::read_to_string(reader.place("rehearsal.html")).unwrap().contains("python"));

    reader.follow("docs/operations.md", "## Running an exam").await;
    let environment = reader.server.get("/execution-environments/1").await.expect(200);
    assert_eq!(environment["warmUp"][0]["poolSize"], 300);

    reader.follow("docs/backups.md", "# Backups").await;
    assert!(fs::read_to_string(reader.place("restored/tokens.json")).unwrap().contains("\"lms\""));

    // A test cannot install a unit, so only Tidepool's own commands run, with the unit's directory below the home.
    reader.server.stop().await;
    let mut moving = Section::read("docs/operations.md", "## As a service").commands;
    moving.retain(|line| line.starts_with("tidepool "));
    reader.shell(&[moving.join("\n").replace(" /", " ./")]).await;
    let unit = fs::read_to_string(Path::new(ROOT).join("deploy/systemd/tidepool.service")).unwrap();
    let data = unit.lines().find_map(|line| line.strip_prefix("Environment=TIDEPOOL_DATA_DIR=/")).unwrap();
    assert!(fs::read_to_string(reader.home.join(data).join("tokens.json")).unwrap().contains("\"lms\""));
}
