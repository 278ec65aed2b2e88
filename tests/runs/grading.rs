//! A client of graded runs, for the suites `runs`, `conformance` and `languages`.

#![allow(dead_code)] // each suite uses a part

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::support::{Api, eventually, merged};

/// A request for environment 0 that leaves a busy machine time enough, with `changes` on top.
pub fn request(changes: Value) -> Value {
    let usual = json!({"executionEnvironmentId": 0, "command": "true", "timeLimit": 100, "compileTimeLimit": 100});
    merged(usual, changes)
}

/// A command that runs until `Grading::open_gate` is called with the same name.
pub fn gate(name: &str) -> String {
    format!("until [ -e gate-{name} ]; do sleep 0.05; done")
}

/// One field of each case.
pub fn column(run: &Value, field: &str) -> Value {
    run["cases"]
        .as_array()
        .unwrap_or_else(|| panic!("no cases in {run}"))
        .iter()
        .map(|case| case[field].clone())
        .collect()
}

#[track_caller]
pub fn assert_verdicts(run: &Value, verdicts: &[&str]) {
    assert_eq!(column(run, "verdict"), json!(verdicts), "{:.4000}", run.to_string());
}

/// Each collected file's case, path and content.
pub fn collected(run: &Value) -> Vec<(&str, &str, Vec<u8>)> {
    let files = run["files"].as_array().expect("a list of files").iter();
    let texts = files.map(|file| ["case", "path", "content"].map(|field| file[field].as_str().expect("a text")));
    texts.map(|[case, path, content]| (case, path, STANDARD.decode(content).expect("base64"))).collect()
}

/// A checker or an interactor in Bash.
pub fn script(protocol: &str, text: &str) -> Value {
    json!({"protocol": protocol, "files": [{"path": "judge.sh", "text": text}], "command": "bash judge.sh"})
}

/// A case for each command.
pub fn commands(lines: &[&str]) -> Value {
    lines.iter().map(|line| json!({"command": line})).collect()
}

/// The `score` and `maxScore` of a run, a group or a case.
pub fn score(result: &Value) -> (Option<f64>, Option<f64>) {
    (result["score"].as_f64(), result["maxScore"].as_f64())
}

/// Each test of a case, after a sign for its status: `+` passed, `-` failed, `~` skipped, `?` missing.
pub fn tests_of(case: &Value) -> String {
    let signs = [("passed", '+'), ("failed", '-'), ("skipped", '~'), ("missing", '?')];
    let brief = |test: &Value| {
        let (_, sign) = signs.iter().find(|(status, _)| test["status"] == *status).expect("a known status");
        format!("{sign}{}", test["name"].as_str().expect("a name"))
    };
    case["tests"]
        .as_array()
        .unwrap_or_else(|| panic!("no tests in {case}"))
        .iter()
        .map(brief)
        .collect::<Vec<_>>()
        .join(" ")
}

#[track_caller]
pub fn assert_mentions(text: &Value, words: &str) {
    assert!(text.as_str().is_some_and(|text| text.contains(words)), "{words:?} is not in {text}");
}

pub trait Grading {
    /// The error of `request(changes)`, which must fail at its first delivery.
    async fn refuse_to_grade(&self, changes: Value) -> Value;
    /// The id of the accepted `request(changes)`.
    async fn submit(&self, changes: Value) -> String;
    /// The result of `request(changes)`, which must be done at its first delivery.
    async fn grade(&self, changes: Value) -> Value;
    async fn run(&self, id: &str) -> Value;
    async fn ended(&self, id: &str) -> Value;
    async fn running(&self, id: &str);
    /// The id of the environment's only runner in which something runs.
    async fn busy_runner(&self, environment: u32) -> String;
    async fn open_gate(&self, environment: u32, name: &str);
    async fn set_queue(&self, enabled: bool);
    /// The ids on one page of `GET /runs`.
    async fn listed(&self, query: &str) -> Vec<String>;
}

impl Grading for Api {
    async fn refuse_to_grade(&self, changes: Value) -> Value {
        let run = self.post("/runs?wait=true", request(changes)).await.expect(200);
        assert_eq!(json!([run["status"], run["verdict"], run["attempts"]]), json!(["failed", null, 1]), "{run}");
        run["error"].clone()
    }

    async fn submit(&self, changes: Value) -> String {
        let accepted = self.post("/runs", request(changes)).await.expect(202);
        assert_eq!(accepted["status"], "queued");
        accepted["id"].as_str().expect("an id").into()
    }

    async fn grade(&self, changes: Value) -> Value {
        let run = self.post("/runs?wait=true", request(changes)).await.expect(200);
        assert_eq!((&run["status"], &run["attempts"]), (&json!("done"), &json!(1)), "{:.4000}", run.to_string());
        run
    }

    async fn run(&self, id: &str) -> Value {
        self.get(&format!("/runs/{id}")).await.expect(200)
    }

    async fn ended(&self, id: &str) -> Value {
        self.get(&format!("/runs/{id}?wait=true")).await.expect(200)
    }

    async fn running(&self, id: &str) {
        eventually("the run is running", async || self.run(id).await["status"] == "running").await;
    }

    async fn busy_runner(&self, environment: u32) -> String {
        eventually("one runner is busy", async || {
            let all = self.get("/runners").await.expect(200);
            let mut busy = all["runners"].as_array()?.iter().filter(|runner| {
                runner["executionEnvironmentId"] == environment
                    && runner["state"] == "leased"
                    && runner["runningExecutions"] == 1
            });
            busy.next().filter(|_| busy.next().is_none())?["id"].as_str().map(str::to_owned)
        })
        .await
    }

    async fn open_gate(&self, environment: u32, name: &str) {
        for runner in self.runners_in(environment, "leased").await {
            // The others may be ending.
            runner.patch(json!({"copy": [{"path": format!("gate-{name}")}]})).await;
        }
    }

    async fn set_queue(&self, enabled: bool) {
        self.put("/queue", json!({"enabled": enabled})).await.expect(204);
    }

    async fn listed(&self, query: &str) -> Vec<String> {
        let page = self.get(&format!("/runs?{query}")).await.expect(200);
        page["runs"].as_array().expect("a list").iter().map(|run| run["id"].as_str().expect("an id").into()).collect()
    }
}
