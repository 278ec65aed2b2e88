//! The reports of real test frameworks, and learners who end the process before the tests have run.

use serde_json::{Value, json};

use crate::{
    grading::{Grading, assert_mentions, assert_verdicts, score, tests_of},
    program, server,
};

const JUNIT_JARS: [&str; 6] = [
    "junit4",
    "junit-jupiter-api",
    "junit-jupiter-engine",
    "junit-vintage-engine",
    "junit-platform-console",
    "junit-platform-reporting",
];

/// A learner's file, beside the teacher's of `programs/`.
fn files(path: &str, text: &str, tests: &[&str]) -> Value {
    let tests = tests.iter().map(|name| json!({"path": name, "text": program(name), "access": "readonly"}));
    tests.chain([json!({"path": path, "text": text})]).collect()
}

#[track_caller]
fn assert_earns_nothing(run: &Value) {
    assert_verdicts(run, &["wrong_answer"]);
    assert_eq!(score(run).0, Some(0.0), "{run}");
}

#[tokio::test]
async fn junit_4_and_5_are_read_and_system_exit_passes_nothing() {
    let server = server(512).await;
    let grade = async |calculator: String| {
        let class_path = JUNIT_JARS.map(|jar| format!(":/usr/share/java/{jar}.jar")).concat();
        let request = json!({
            "files": files("Calculator.java", &calculator, &["AddTest.java", "SubtractTest.java", "CalculatorTest.java"]),
            "environment": {"CLASSPATH": format!(".{class_path}")}, "compile": "javac *.java",
            "command": "java org.junit.platform.console.ConsoleLauncher --scan-classpath . --reports-dir reports",
            "report": {"format": "junit", "path": "reports/*.xml",
                       "tests": ["adds", "SubtractTest#subtracts", "addsZero", "CalculatorTest.subtractsZero", "divides"]},
        });
        server.grade(request).await
    };
    let honest = program("Calculator.java");
    let (run, exited) =
        tokio::join!(grade(honest.clone()), grade(honest.replace("return a + b;", "System.exit(0); return 0;")));
    assert_verdicts(&run, &["wrong_answer"]);
    assert_eq!(
        tests_of(&run["cases"][0]),
        "+adds -SubtractTest#subtracts +addsZero -CalculatorTest.subtractsZero ~divides"
    );
    assert_mentions(&run["cases"][0]["tests"][1]["message"], "expected:<-1> but was:<1>");
    assert_eq!(score(&run), (Some(2.0), Some(5.0)));
    assert_earns_nothing(&exited);
}

#[tokio::test]
async fn pytest_is_read_and_an_early_exit_passes_nothing() {
    let server = server(256).await;
    let grade = async |source: &str| {
        let request = json!({
            "language": "python", "files": files("halve.py", source, &["test_halve.py"]),
            "command": "python3 -m pytest --junitxml=report.xml", "report": {"format": "junit", "path": "report.xml"},
        });
        server.grade(request).await
    };
    let run = grade("def halve(n): return n // 2").await;
    assert_eq!(tests_of(&run["cases"][0]), "+test_halves[4] -test_halves[5] +test_stays ~test_sign");
    assert_mentions(&run["cases"][0]["tests"][1]["message"], "assert 2 == (5 / 2)");
    let run = grade("def halve(n): return n / 2").await;
    assert_eq!((&run["verdict"], score(&run)), (&json!("ok"), (Some(3.0), Some(4.0))));
    for source in
        ["import os; os._exit(0)", "raise SystemExit(0)", "import pytest\ndef halve(n): pytest.skip()", "x = 1"]
    {
        assert_earns_nothing(&grade(source).await);
    }
    assert_eq!(grade("def (").await["verdict"], "compile_error");
}

#[tokio::test]
async fn nodes_test_runner_is_read_in_both_formats() {
    let server = server(512).await;
    for format in ["tap", "junit"] {
        let grade = async |source: &str, tests: Value| {
            let request = json!({
                "files": files("halve.js", source, &["halve.test.js"]),
                "command": format!("node --test-reporter={format} halve.test.js"), "report": {"format": format, "tests": tests},
            });
            server.grade(request).await
        };
        let floor = "module.exports = (n) => n >> 1";
        let run = grade(floor, json!(null)).await;
        assert_eq!(tests_of(&run["cases"][0]), "+even -odd ~sign", "{format}");
        assert_mentions(&run["cases"][0]["tests"][1]["message"], "2 !== 2.5");
        assert!(run["cases"][0]["tests"][0]["timeMs"].is_u64(), "{run}");
        assert_verdicts(&grade(floor, json!(["halve.even"])).await, &["ok"]);
        assert_earns_nothing(&grade("process.exit(0)", json!(["even", "odd"])).await);
    }
}

#[tokio::test]
async fn cmocka_is_read_in_both_formats() {
    let server = server(256).await;
    for (format, output) in [("tap", "TAP"), ("junit", "XML")] {
        let grade = async |body: &str| {
            let source = format!("#include <stdlib.h>\nint halve(int n) {{ {body}; }}");
            let request = json!({
                "files": files("halve.c", &source, &["halve_test.c"]), "compile": "cc *.c -lcmocka", "command": "./a.out",
                "environment": {"CMOCKA_MESSAGE_OUTPUT": output}, "report": {"format": format},
            });
            server.grade(request).await
        };
        let run = grade("return n >> 1").await;
        assert_eq!(tests_of(&run["cases"][0]), "+even -negative ~huge", "{run}");
        assert_mentions(&run["cases"][0]["tests"][1]["message"], "halve_test.c");
        assert_earns_nothing(&grade("exit(0)").await);
    }
}
