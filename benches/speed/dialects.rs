//! What a job costs through each foreign API, and how many get through in a second.

#[path = "../../tests/dialects/client.rs"]
mod client;

use client::{jobe, judge0, piston};
use futures_util::{StreamExt, stream};
use serde_json::json;

use crate::{
    measure::{Scale, cores, in_turns, server_with, timed},
    report::{Figure, Report, Target},
    support::Server,
};

const POOL_SIZE: u32 = 4;
const PYTHON: &str = "print('hi')";
const C: &str = "#include <stdio.h>\nint main() { puts(\"hi\"); }";
const JAVA: &str = r#"public class Hi { public static void main(String[] a) { System.out.println("hi"); } }"#;

/// `checks_syntax` is the native default. Jobe has that step too, and the other two APIs do not.
async fn native(server: &Server, checks_syntax: bool) {
    let request = match checks_syntax {
        true => json!({"language": "python", "source": PYTHON}),
        false => {
            json!({"executionEnvironmentId": 0, "command": "python3 main.py", "files": [{"path": "main.py", "text": PYTHON}],
            "environment": {"LANG": "C.UTF-8"}})
        }
    };
    assert_eq!(server.post("/runs?wait=true", request).await.expect(200)["cases"][0]["stdout"], "hi\n");
}

pub async fn dialects(scale: Scale, report: &mut Report) {
    let environment =
        json!({"languages": ["c", "java", "python"], "memoryLimit": 512, "prewarmingPoolSize": POOL_SIZE});
    let server = server_with(environment).await;
    let (jobe, judge0, piston) = (jobe(&server), judge0(&server), piston(&server));

    for api in ["Jobe", "Judge0", "Piston"] {
        let foreign = async || {
            let stdout = match api {
                "Jobe" => jobe.run("python3", PYTHON, json!({})).await["stdout"].take(),
                "Judge0" => {
                    let submission = json!({"language_id": 71, "source_code": PYTHON});
                    judge0.post("/submissions?wait=true", submission).await.expect(201)["stdout"].take()
                }
                _ => piston.execute("python", PYTHON, json!({})).await["run"]["stdout"].take(),
            };
            assert_eq!(stdout, "hi\n");
        };
        let ours = async || {
            server.settled(0, POOL_SIZE).await;
            timed(foreign()).await.0
        };
        let theirs = async || {
            server.settled(0, POOL_SIZE).await;
            timed(native(&server, api == "Jobe")).await.0
        };
        let (ours, theirs) = in_turns(scale.of(200), ours, theirs).await;
        let ours = Figure::median(format!("a Python job through {api}'s API"), &ours);
        report.ratio(ours, Figure::median("the same steps through the native API", &theirs), Target::AtMost(1.1));
    }

    let mut rates = Vec::new();
    for (name, language, source, count) in
        [("C", "c", C, 300), ("Python", "python3", PYTHON, 300), ("Java", "java", JAVA, 40)]
    {
        let job = async |_| assert_eq!(jobe.run(language, source, json!({})).await["stdout"], "hi\n");
        let (took, done) = timed(stream::iter(0..scale.of(count)).map(job).buffer_unordered(2 * cores()).count()).await;
        rates.push(format!("{name} {:.1}", done as f64 / took.as_secs_f64()));
    }
    report.note(format!("Jobs a second through Jobe's API, with {} clients: {}.", 2 * cores(), rates.join(", ")));
}
