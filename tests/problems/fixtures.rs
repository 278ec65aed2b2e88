//! What the tests of problems share.

use std::{
    fs,
    io::{Cursor, Write},
    path::Path,
};

use reqwest::Method;
use serde_json::{Value, json};
use zip::{ZipWriter, write::SimpleFileOptions};

use crate::support::{Api, Reply, Server, in_time, merged};

/// Prints the sum of the two numbers that it reads.
pub const SUM: &str = "read a b; echo $((a + b))";
/// A package with one sample and one secret case for `SUM`.
pub const SUM_PACKAGE: [(&str, &str); 5] = [
    ("problem.yaml", "name: Sum\nlimits:\n  time_limit: 50\n"),
    ("data/sample/1.in", "1 2\n"),
    ("data/sample/1.ans", "3\n"),
    ("data/secret/1.in", "20 22\n"),
    ("data/secret/1.ans", "42\n"),
];

/// A server whose environment 0 serves Bash. Settings are named without `TIDEPOOL_`.
pub async fn server(settings: &[(&str, &str)]) -> Server {
    let options = settings.iter().fold(Server::with(), |all, (name, value)| all.env(format!("TIDEPOOL_{name}"), value));
    let server = options.start().await;
    server.put_environment(0, json!({"languages": ["bash"]})).await;
    server
}

pub async fn client(server: &Server, name: &str) -> Api {
    server.with_token(server.post("/tokens", json!({"name": name})).await.expect(200)["token"].as_str())
}

/// A problem in JSON with one case for `SUM`, and `changes` on top.
pub fn sum_problem(changes: Value) -> Value {
    merged(json!({"timeLimit": 100, "cases": [{"stdin": "1 2\n", "expectedOutput": "3\n"}]}), changes)
}

/// `SUM_PACKAGE` with further or other files. A text of `-` removes one.
pub fn sum_package(changes: &[(&str, &str)]) -> Vec<u8> {
    let kept = SUM_PACKAGE.iter().filter(|(name, _)| changes.iter().all(|(changed, _)| changed != name));
    zip(kept.chain(changes).filter(|(_, text)| *text != "-").copied())
}

/// A content of `-> TARGET` makes a link.
pub fn zip(files: impl IntoIterator<Item = (impl ToString, impl AsRef<[u8]>)>) -> Vec<u8> {
    let (mut zip, options) = (ZipWriter::new(Cursor::new(Vec::new())), SimpleFileOptions::default());
    for (name, content) in files {
        if let Some(target) = content.as_ref().strip_prefix(b"-> ") {
            zip.add_symlink(name, str::from_utf8(target).unwrap(), options).unwrap();
        } else {
            zip.start_file(name, options).unwrap();
            zip.write_all(content.as_ref()).unwrap();
        }
    }
    zip.finish().unwrap().into_inner()
}

pub trait Problems {
    /// `id` may be followed by a query.
    async fn put_zip(&self, id: &str, zip: impl Into<reqwest::Body>) -> Reply;
    async fn problem(&self, id: &str) -> Value;
    /// The id of a new run of a Bash program, with `changes` on top of its request.
    async fn hand_in(&self, id: &str, source: &str, changes: Value) -> String;
    /// The result of a Bash program, which must be done.
    async fn solve(&self, id: &str, source: &str) -> Value;
}

pub fn submission(id: &str, source: &str) -> Value {
    json!({"problem": id, "language": "bash", "source": source})
}

impl Problems for Api {
    async fn put_zip(&self, id: &str, zip: impl Into<reqwest::Body>) -> Reply {
        let request = self.request(Method::PUT, &format!("/problems/{id}"));
        Reply::of(request.header("Content-Type", "application/zip").body(zip)).await
    }

    async fn problem(&self, id: &str) -> Value {
        self.get(&format!("/problems/{id}")).await.expect(200)
    }

    async fn hand_in(&self, id: &str, source: &str, changes: Value) -> String {
        self.post("/runs", merged(submission(id, source), changes)).await.expect(202)["id"].as_str().unwrap().into()
    }

    async fn solve(&self, id: &str, source: &str) -> Value {
        let run = self.post("/runs?wait=true", submission(id, source)).await.expect(200);
        assert_eq!(run["status"], "done", "{run}");
        run
    }
}

/// The verdict and the score, as `ok 7/10`.
pub fn mark(run: &Value) -> String {
    let points = |field: &str| run[field].as_f64().map_or("none".into(), |points| points.to_string());
    format!("{} {}/{}", run["verdict"].as_str().unwrap_or("none"), points("score"), points("maxScore"))
}

/// The bytes in the files of the problems' blob store.
pub fn stored_bytes(server: &Server) -> u64 {
    server.blobs("problems").iter().sum()
}

pub fn write(folder: &Path, files: &[(&str, &str)]) {
    for (name, text) in files {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
    }
}

/// Runs a command line without quotes, which must exit with `code`. Gives its stdout, and then its stderr.
pub async fn tidepool(server: &Server, line: &str, code: i32) -> (String, String) {
    let output = in_time("the command", server.cli().args(line.split(' ')).output()).await.unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(output.status.code(), Some(code), "{line}:\n{stdout}{stderr}");
    (stdout, stderr)
}
