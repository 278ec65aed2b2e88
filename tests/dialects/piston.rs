//! Piston's HTTP routes.

use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    client::{assert_has, piston, piston_job},
    fixtures::{runs_of, user, version_of},
    support::{Reply, base64, merged},
};

#[tokio::test]
async fn a_range_finds_the_installed_version_or_one_that_stands_in_and_the_answer_says_which_ran() {
    let owner = user().await;
    let (api, version) = (piston(&owner), version_of(&owner, "python").await);
    let listed = api.get("/api/v2/runtimes/").await.expect(200);
    assert_eq!(api.get("/api/v2/piston/runtimes").await.expect(200), listed);
    let named = |name| listed.as_array().unwrap().iter().find(|runtime| runtime["language"] == name).unwrap();
    assert!(named("python")["version"] == version && named("python").get("runtime").is_none(), "{listed}");
    assert_has(named("c++"), json!({"runtime": "gcc", "aliases": ["cpp", "g++"]}));

    for range in ["3", "3.x", "^3.9", ">=3.9 <4", "2 || 3", "3.10.0", &version] {
        let answer = api
            .execute("py3", "import platform; print(platform.python_version(), end='')", json!({"version": range}))
            .await;
        assert_has(&answer, json!({"language": "python", "version": version}));
        assert_eq!(answer["run"]["stdout"], version);
    }
    for (language, range) in
        [("python", "2"), ("python", "latest"), ("python", "3.10.99"), ("Python", "*"), ("rust", "*")]
    {
        let refusal = api.post("/api/v2/execute", merged(piston_job(language, ""), json!({"version": range}))).await;
        assert_eq!(refusal.expect(400), json!({"message": format!("{language}-{range} runtime is unknown")}));
    }
}

#[tokio::test]
async fn files_arguments_and_input_arrive_as_in_piston() {
    let api = piston(&user().await);
    let files = json!([
        {"name": "data/a.bin", "content": base64("b64\r\n"), "encoding": "base64"},
        {"name": "", "content": "\u{feff}cat data/a.bin b -\r\nprintf '[%s]' \"$0\" \"$@\" $PISTON_LANGUAGE\r\n"},
        {"name": "b", "content": "686578", "encoding": "hex"},
    ]);
    let changes = json!({"files": files, "args": ["a b", "$(id); '", 3], "stdin": null, "run_memory_limit": -1});
    let answer = api.execute("sh", "", changes).await;
    assert_eq!(answer["run"]["stdout"], "b64\r\nhex\n[file1.code][a b][$(id); '][3][bash]");
    assert!(answer.get("compile").is_none() && answer.get("message").is_none(), "{answer}");

    let files = json!([{"content": "#include \"a.h\"\nint main() { return f(); }"}, {"name": "a.h", "content": "int f(void);"},
        {"name": "more", "content": "int f(void) { return 4; }"}]);
    let answer = api.execute("c", "", json!({"files": files})).await;
    assert_has(&answer["compile"], json!({"code": 0, "signal": null, "status": null, "message": null, "output": ""}));
    assert_has(
        &answer["run"],
        json!({"code": 4, "signal": null, "status": "RE", "message": "Exited with error status 4"}),
    );

    let java = api
        .execute(
            "java",
            "class Any { public static void main(String[] a) { System.out.print(a[0]); } }",
            json!({"args": ["é"]}),
        )
        .await;
    assert!(java["run"]["stdout"] == "é" && java.get("compile").is_none(), "{java}");
    let script = json!([{"content": base64("#!/bin/sh\necho $1"), "encoding": "base64"}]);
    assert_eq!(
        api.execute("file", "", json!({"files": script, "args": ["x"], "version": "0.0.1"})).await["run"]["output"],
        "x\n"
    );
}

#[tokio::test]
async fn each_ending_has_pistons_status() {
    let api = piston(&user().await);
    let killed = |status, message| json!({"status": status, "message": message, "code": null, "signal": "SIGKILL"});
    for (source, changes, expected) in [
        (r"printf '\xff'", json!({}), json!({"stdout": "\u{fffd}", "stderr": "", "code": 0, "status": null})),
        ("sleep 100", json!({"run_timeout": 200}), killed("TO", "Time limit exceeded (wall clock)")),
        ("while :; do :; done", json!({"run_cpu_time": 200}), killed("TO", "Time limit exceeded")),
        ("yes", json!({}), killed("OL", "stdout length exceeded")),
        ("yes >&2", json!({}), killed("EL", "stderr length exceeded")),
        ("echo a; kill -SEGV $$", json!({}), json!({"status": "RE", "code": 139, "output": "a\nSegmentation fault\n"})),
        (
            "x=x; for _ in {1..27}; do x=$x$x; done",
            json!({"run_memory_limit": 20_000_000}),
            json!({"status": "RE", "code": 137}),
        ),
    ] {
        assert_has(&api.execute("bash", source, changes).await["run"], expected);
    }
    // A write that is larger than a pipe returns only once its start has been read.
    let run = &api.execute("bash", "printf '%0200000d' 0 >&2; echo 1", json!({})).await["run"];
    let output = run["output"].as_str().unwrap();
    assert!(output.starts_with('0') && output.len() == 200_002 && run["stdout"] == "1\n");
    assert!(run["wall_time"].is_u64() && run["cpu_time"].is_u64() && run["memory"].as_u64() > Some(1024));
}

#[tokio::test]
async fn bad_input_gets_pistons_own_error_and_queues_nothing() {
    let owner = user().await;
    let api = piston(&owner);
    let file = |name: &str| json!({"name": name, "content": ""});
    for (changes, message) in [
        (json!({"language": 3, "version": null}), "language is required as a string"),
        (json!({"version": ""}), "version is required as a string"),
        (json!({"files": {}}), "files is required as an array"),
        (json!({"files": [file("a"), {}], "language": "none"}), "files[1].content is required as a string"),
        (json!({"files": []}), "files must include at least one utf8 encoded file"),
        (json!({"files": [{"content": "", "encoding": "hex"}]}), "files must include at least one utf8 encoded file"),
        (json!({"files": [file("../a")]}), "files[0].name must stay in the workspace"),
        (json!({"files": [file("a"), file("a/b")]}), "files must have different names"),
        (json!({"files": [file("a"), {"content": "x", "encoding": "hex"}]}), "files[1].content must be hex"),
        (json!({"run_timeout": "1", "run_memory_limit": "1"}), "If specified, run_memory_limit must be a number"),
        (json!({"run_timeout": 100_001}), "run_timeout cannot exceed the configured limit of 100000"),
        (json!({"compile_cpu_time": -1}), "compile_cpu_time must be non-negative"),
        (json!({"args": "a"}), "If specified, args must be an array of strings"),
        (json!({"args": ["a".repeat(70_000)]}), "args: must make commands of at most"),
    ] {
        api.post("/api/v2/execute", merged(piston_job("bash", ""), changes)).await.expect_error(400, message);
    }
    assert!(Reply::of(api.request(Method::POST, "/api/v2/execute").body("{")).await.expect(400)["stack"].is_string());
    assert_eq!(api.get("/api/v2/nothing").await.expect(404), json!({"message": "Not Found"}));
    assert_eq!(runs_of(&owner).await, [] as [Value; 0]);

    let lowered = api.post("/api/v2/piston/execute", merged(piston_job("bash", ""), json!({"run_timeout": 1e9}))).await;
    assert_eq!(lowered.expect(200)["run"]["code"], 0);
}

#[tokio::test]
async fn a_deployments_script_finds_the_served_packages_installed_and_can_change_none() {
    let owner = user().await;
    let (api, version) = (piston(&owner), version_of(&owner, "c").await);
    assert_eq!(api.get("/").await.expect(200), json!({"message": "Piston v3.1.1"}));
    let listed = api.get("/api/v2/packages").await.expect(200).as_array().unwrap().clone();
    assert!(listed.contains(&json!({"language": "gcc", "language_version": version, "installed": true})), "{listed:?}");
    assert!(
        listed.contains(&json!({"language": "rust", "language_version": "1.68.2", "installed": false})),
        "{listed:?}"
    );

    let ask = async |method, name: &str, range: &str| {
        api.send(method, "/api/v2/packages", json!({"language": name, "version": range})).await
    };
    assert_eq!(ask(Method::POST, "gcc", "10.2.0").await.expect(200), json!({"language": "gcc", "version": version}));
    ask(Method::POST, "c", "*").await.expect_error(404, "Requested package c-* does not exist");
    ask(Method::POST, "rust", "1").await.expect_error(500, "put it into an environment's image");
    ask(Method::DELETE, "rust", "1").await.expect_error(500, "rust-1.68.2 is not installed");
    ask(Method::DELETE, "gcc", "*").await.expect_error(500, "cannot be removed");
}
