//! The problems in `examples/`, which the teacher's guide walks through.

use std::{fs, path::Path};

use serde_json::{Value, json};

use crate::{server, support::in_time};

#[tokio::test]
async fn every_solution_of_every_example_gets_its_folders_verdict() {
    let server = server(512).await;
    server.put_environment(0, json!({"memoryLimit": 512, "languages": ["c", "java", "python"]})).await;
    let examples = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/problems")).unwrap();
    let mut marks = Vec::new();
    for example in examples.map(Result::unwrap) {
        let mut verify = server.cli();
        verify.args(["problems", "verify", "--dry-run", "--json"]).arg(example.path());
        let output = in_time("the command", verify.output()).await.unwrap();
        assert!(
            output.status.success(),
            "{example:?}: {}",
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
        );
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        let scores = report["solutions"].as_array().unwrap().iter().map(|row| format!(" {}", row["score"]));
        marks.push(format!("{}:{}", example.file_name().display(), scores.collect::<String>()));
    }
    marks.sort();
    let expected = [
        "bisect: 3.0 1.0",
        "counter: 2.0 0.0",
        "divisor: 3.0 1.0",
        "leap: 4.0 3.0 0.0",
        "median: 3.0 2.0",
        "sum: 10.0 4.0",
        "triangle: 100.0 30.0",
    ];
    assert_eq!(marks, expected);
}
