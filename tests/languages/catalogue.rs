//! Each language of the catalogue: an accepted program with text that is not ASCII, each way to fail, and its
//! commands in the foreign APIs.
//!
//! The six most used run by default. `tests/languages/all.sh` installs the others, and runs all.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};
use tidepool::languages::Catalogue;

use crate::{
    client::{assert_has, jobe, judge0, piston},
    grading::{assert_verdicts, column},
    support::{Server, merged},
};

/// An entry of `samples.yaml`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Sample {
    program: String,
    broken: String,
    #[serde(default)]
    holds_output_back: bool,
}

fn samples() -> BTreeMap<String, Sample> {
    serde_saphyr::from_str(include_str!("samples.yaml")).unwrap()
}

/// A server whose environment 0 serves `language`, with room for its compiler.
pub async fn serving(language: &str) -> Server {
    let server = Server::with()
        .env("TIDEPOOL_POOL_CLAIM_TIMEOUT", "110s")
        .env("TIDEPOOL_PISTON_RUN_TIMEOUT", "100s")
        .env("TIDEPOOL_PISTON_COMPILE_TIMEOUT", "100s")
        .start()
        .await;
    server.put_environment(0, json!({"memoryLimit": 1024, "languages": [language]})).await;
    server
}

/// Grades a run that names only its language, with time enough for a busy machine.
pub async fn grade(server: &Server, language: &str, changes: Value) -> Value {
    let usual = json!({"language": language, "timeLimit": 100, "compileTimeLimit": 200});
    let run = server.post("/runs?wait=true", merged(usual, changes)).await.expect(200);
    assert_eq!(run["status"], "done", "{run}");
    run
}

async fn check(language: &str) {
    let sample = samples().remove(language).unwrap();
    let server = serving(language).await;
    let stdin = |line: &str| match language {
        "sql" => format!("CREATE TABLE input AS SELECT '{line}' AS line"),
        _ => format!("{line}\n"),
    };
    let cases = json!([
        {"stdin": stdin("日本é"), "expectedOutput": "Größe 日本é 3\n"},
        {"stdin": stdin("crash")},
        {"stdin": stdin("loop"), "cpuTimeLimit": 2},
        {"stdin": stdin("hog")},
    ]);
    let run = grade(&server, language, json!({"source": sample.program, "cases": cases, "memoryLimit": 128})).await;
    assert_verdicts(&run, &["ok", "runtime_error", "time_limit", "memory_limit"]);
    assert_eq!(run["cases"][0]["stderr"], "");
    assert_eq!(run["cases"][2]["stdout"], if sample.holds_output_back { "" } else { "started\n" });
    let version = &server.get("/languages").await.expect(200)["languages"][0]["version"];
    assert_eq!(run["toolchain"], json!({"language": language, "version": version.as_str().unwrap()}));

    let run = grade(&server, language, json!({"source": sample.broken})).await;
    let (verdict, step) =
        if language == "sql" { ("runtime_error", &run["cases"][0]) } else { ("compile_error", &run["compile"]) };
    assert_eq!(run["verdict"], verdict, "{}", column(&run, "message"));
    assert!(step["stderr"] != "" || step["stdout"] != "", "the learner is told nothing: {run}");

    check_mappings(&server, language, &sample).await;
}

/// Runs the sample under the language's first name in each foreign API. SQL gets no input there, so it brings its own.
async fn check_mappings(server: &Server, language: &str, sample: &Sample) {
    let entry = Catalogue::load(None).unwrap().find(language).unwrap().clone();
    let table = if language == "sql" { "CREATE TABLE input AS SELECT '日本é' AS line;" } else { "" };
    let (program, input, output) = (format!("{table}{}", sample.program), "日本é\n", "Größe 日本é 3\n");

    if let Some(mapping) = entry.jobe.iter().flatten().next() {
        // The samples are not written for Jobe's defaults, which refuse warnings and leave PHP's modules out.
        let parameters = match language {
            "c" | "cpp" | "php" => json!({"cputime": 50, "compileargs": [], "interpreterargs": []}),
            _ => json!({"cputime": 50}),
        };
        let result = jobe(server).run(&mapping.id, &program, json!({"input": input, "parameters": parameters})).await;
        assert_has(&result, json!({"outcome": 15, "stdout": output}));
        let result = jobe(server).run(&mapping.id, &sample.broken, json!({"parameters": parameters})).await;
        assert_eq!(result["outcome"], if mapping.commands.compile.is_some() { 11 } else { 12 }, "{result}");
    }

    let id = entry.judge0.as_ref().unwrap()[0].ids[0];
    let shown = judge0(server).submit(id, &program, json!({"stdin": input, "expected_output": output})).await;
    assert_has(&shown, json!({"status_id": 3, "stderr": null}));

    let name = &entry.piston.as_ref().unwrap()[0].language;
    let answer = piston(server).execute(name, &program, json!({"stdin": input})).await;
    assert_eq!(answer["run"]["output"].as_str().unwrap().trim_end(), output.trim_end(), "{answer}");
    if language == "sql" {
        let answer = piston(server).execute(name, "SELECT arg FROM argv;", json!({"args": ["it's", "b"]})).await;
        assert_eq!(answer["run"]["output"], "it's\nb\n");
    }
}

#[test]
fn each_language_has_a_sample() {
    let catalogue = Catalogue::load(None).unwrap();
    assert!(catalogue.languages().map(|language| &language.id).eq(samples().keys()));
}

macro_rules! tests {
    ($(#[$attribute:meta])? $first:ident $(, $rest:ident)*) => {
        #[tokio::test]
        $(#[$attribute])?
        async fn $first() {
            check(stringify!($first)).await;
        }
        tests!($(#[$attribute])? $($rest),*);
    };
    ($(#[$attribute:meta])?) => {};
}

tests!(bash, c, cpp, java, javascript, python);
tests!(
    #[ignore = "needs tests/languages/install.sh"]
    csharp,
    go,
    haskell,
    kotlin,
    lua,
    octave,
    pascal,
    perl,
    php,
    r,
    ruby,
    rust,
    sql,
    typescript
);
