//! Runs the shell commands with which the manual's pages begin, as they are written.

use std::{fs, os::unix::fs::symlink, path::Path};

use serde_json::{Value, json};
use tokio::process::Command;

use crate::support::{Server, binary, in_time};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// Stops at any failure. A submission that is graded as wrong exits with 4, which is none.
const STRICT: &str =
    r#"set -Euo pipefail; trap '[[ $? = 4 && $BASH_COMMAND = "tidepool runs submit"* ]] || exit 1' ERR"#;

/// A reader's home directory, with the demo's token and the examples of a checkout.
struct Reader {
    server: Server,
    home: tempfile::TempDir,
}

impl Reader {
    async fn new() -> Self {
        // The demo's environment, less the languages that these pages do not use.
        let server = crate::server(512).await;
        server.put_environment(0, json!({"memoryLimit": 512, "languages": ["bash", "c", "python"]})).await;
        let reader = Self { server, home: tempfile::tempdir().unwrap() };
        reader.write(".local/share/tidepool/token", reader.server.token().unwrap());
        symlink(Path::new(ROOT).join("examples"), reader.home.path().join("examples")).unwrap();
        symlink(fs::canonicalize(binary()).unwrap(), reader.home.path().join("tidepool")).unwrap();
        reader
    }

    fn write(&self, path: &str, text: &str) {
        let path = self.home.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    /// Runs the `sh` blocks between `heading` and the next heading in one shell, and returns what they print.
    async fn follow(&self, page: &str, heading: &str) -> String {
        let text = fs::read_to_string(Path::new(ROOT).join(page)).unwrap();
        let (_, rest) = text.split_once(&format!("{heading}\n")).unwrap_or_else(|| panic!("{page} lacks {heading}"));
        let section = rest.split("\n## ").next().unwrap();
        let blocks: String = section.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap()).collect();
        assert!(!blocks.is_empty(), "{page} has no commands under {heading}");
        let address = self.server.address();
        let script = blocks.replace("127.0.0.1:7200", &address).replace("localhost:7200", &address);

        let mut shell = Command::new("bash");
        shell.args(["-c", &format!("{STRICT}\n{script}")]).current_dir(&self.home).env_clear().kill_on_drop(true);
        shell.env("HOME", self.home.path());
        shell.env("PATH", format!("{}:{}", self.home.path().display(), std::env::var("PATH").unwrap()));
        shell.env("TIDEPOOL_URL", self.server.url()).env("TIDEPOOL_TOKEN", self.server.token().unwrap());
        let output = in_time("the commands end", shell.stdin(std::process::Stdio::null()).output()).await.unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(output.status.success(), "{page}: {}\n{script}\n{stdout}{stderr}", output.status);
        stdout
    }
}

/// Returns the last of the JSON values with which `output` ends.
fn last_answer(output: &str) -> Value {
    let json = &output[output.find('{').unwrap_or_else(|| panic!("no JSON in {output}"))..];
    serde_json::Deserializer::from_str(json).into_iter().last().unwrap().unwrap()
}

#[tokio::test]
async fn a_developers_first_commands_run_programs() {
    let reader = Reader::new().await;
    let session = reader.follow("docs/api.md", "## A first session").await;
    assert_eq!(session, "hi\nhi\n./main.sh\n");
    assert_eq!(reader.server.status(0).await["runners"]["leased"], 0);

    let sum = r#"int main(void) { int a, b; scanf("%d %d", &a, &b); printf("%d\n", a + b); }"#;
    reader.write("sum.c", &format!("#include <stdio.h>\n{sum}"));
    reader.write("tests/1.in", "1 2\n");
    reader.write("tests/1.out", "3\n");
    for (page, heading) in [("docs/runs.md", "# Graded runs"), ("docs/problems.md", "# Problems")] {
        assert_eq!(last_answer(&reader.follow(page, heading).await)["verdict"], "ok", "{page}");
    }
}

#[tokio::test]
async fn a_teachers_first_commands_end_in_marks() {
    let reader = Reader::new().await;
    reader.write("class/cleo/sum.py", "print(sum(map(int, input().split())))");
    reader.follow("docs/teaching.md", "## From a folder of cases to marks").await;
    let marks = fs::read_to_string(reader.home.path().join("marks.csv")).unwrap();
    let row = |key: &str| marks.lines().find(|row| row.contains(key)).unwrap_or_else(|| panic!("{key} in {marks}"));
    assert!(row("ada").contains("ok") && row("bob").contains("wrong_answer"), "{marks}");
    row("cleo");
    reader.follow("docs/teaching.md", "## When a mark is disputed").await;
}
