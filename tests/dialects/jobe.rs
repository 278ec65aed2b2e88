//! Jobe's API, as CodeRunner and Runestone use it.

use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    client::{Foreign, assert_has, jobe},
    fixtures::{patient, runs_of, token, user, version_of},
    support::{Reply, base64, merged},
};

fn c(body: &str) -> String {
    let headers = ["stdio", "stdlib", "string", "unistd", "pthread"].map(|name| format!("#include <{name}.h>\n"));
    format!("{}{body}\n", headers.concat())
}

async fn put(api: &Foreign, id: &str, content: impl AsRef<[u8]>) {
    api.send(Method::PUT, &format!("/files/{id}"), json!({"file_contents": base64(content)})).await.expect(204);
}

async fn has(api: &Foreign, id: &str) -> bool {
    let status = Reply::of(api.request(Method::HEAD, &format!("/files/{id}"))).await.status;
    assert!(status == 204 || status == 404, "{status}");
    status == 204
}

#[tokio::test]
async fn coderunners_requests_run_in_each_language() {
    let api = user().await;
    let listed = jobe(&api).get("/languages/").await.expect(200);
    assert_eq!(
        listed.as_array().unwrap().iter().map(|pair| &pair[0]).collect::<Vec<_>>(),
        ["c", "cpp", "java", "nodejs", "python3"]
    );
    assert_eq!(listed[4][1], version_of(&api, "python").await);

    let java = r#"class Answer { public static void main(String[] a) {} }
        public class __tester__ { public static void main(String[] a) { System.out.println("é"); } }"#;
    for (language, source, parameters) in [
        ("C", c("int main() { puts(\"é\"); }"), json!({"linkargs": ["-lm"]})),
        ("cpp", "#include <cstdio>\nint main() { std::puts(\"é\"); }".into(), json!([])),
        ("Java", java.into(), json!({"memorylimit": 2000, "cputime": "20"})),
        ("nodejs", "console.log('é')".into(), json!({"memorylimit": 1000})),
        ("nodejs", "console.log('é')".into(), json!({"memorylimit": "plenty"})),
        ("python3", "\u{feff}print(input())\r\n".into(), json!({"memorylimit": 2_000_000_000})),
    ] {
        let name = format!("__tester__.{}", language.to_lowercase());
        let changes = json!({"sourcefilename": name, "input": "é\n", "file_list": [], "parameters": parameters, "jobeserver": "x"});
        let expected = json!({"run_id": null, "outcome": 15, "cmpinfo": "", "stdout": "é\n", "stderr": ""});
        assert_eq!(jobe(&api).run(language, &source, changes).await, expected, "{language}");
    }
}

#[tokio::test]
async fn the_outcome_goes_by_stderr_and_never_by_an_exit_code() {
    let api = jobe(&user().await);
    let warned = api
        .run("c", &c("int main() { int unused; puts(\"ran\"); }"), json!({"parameters": {"compileargs": ["-Wall"]}}))
        .await;
    assert_has(&warned, json!({"outcome": 11, "stdout": ""}));
    assert!(warned["cmpinfo"].as_str().unwrap().starts_with("prog.c"), "{warned}");
    assert_eq!(api.run("python3", "print(", json!({})).await["outcome"], 11);
    assert_eq!(api.run("python3", "exit(3)", json!({})).await["outcome"], 15);
    assert_has(
        &api.run("python3", "import os; os.write(2, b'x')", json!({})).await,
        json!({"outcome": 12, "stderr": "x"}),
    );
    let crashed = api.run("c", &c("int main() { *(volatile int *) 0 = 1; }"), json!({})).await;
    assert_has(&crashed, json!({"outcome": 12, "stderr": "Segmentation fault\n"}));
    let raised = api.run("python3", "1 / 0", json!({"sourcefilename": "__tester__.python3"})).await;
    assert!(raised["stderr"].as_str().unwrap().contains("File \"__tester__.python3\", line 1"), "{raised}");

    let spin = "import os; os.write(1, b'out\\xc0'); os.write(2, b'err')\nwhile True: pass";
    let late = api.run("python3", spin, json!({"parameters": {"cputime": 1}})).await;
    assert_has(&late, json!({"outcome": 13, "stdout": "out\\xc0", "stderr": ""}));
    assert_has(
        &api.run("python3", "!** TESTING OVERLOAD EXCEPTION **!", json!({})).await,
        json!({"outcome": 21, "stdout": ""}),
    );
}

#[tokio::test]
async fn a_clean_python_run_stands_in_for_its_check_and_changes_no_outcome() {
    let user = user().await;
    let api = jobe(&user);
    put(&api, "0123withnul", "print(1)\n#\0\n").await;
    let warned = "x = 1\nprint(x is 1)";
    for (source, changes, outcome, is_implied) in [
        ("print(1)", json!({}), 15, true),
        ("print(1)", json!({"parameters": {"interpreterargs": ["-BE"], "runargs": []}}), 15, true),
        ("1 / 0", json!({}), 12, false),
        ("print(", json!({}), 11, false),
        (warned, json!({}), 11, false),
        (warned, json!({"parameters": {"interpreterargs": ["-W", "ignore"]}}), 11, false),
        (warned, json!({"parameters": {"runargs": ["2>/dev/null"]}}), 11, false),
        (warned, json!({"parameters": {"streamsize": 0.000_001}}), 11, false),
        ("print(1)\n#\0\n", json!({}), 11, false),
        ("print(1)", json!({"file_list": [["0123withnul", "prog.py"]]}), 11, false),
    ] {
        let result = api.run("python3", source, changes.clone()).await;
        assert_eq!(result["outcome"], outcome, "{source} {changes}: {result}");
        assert_eq!(result["stdout"], if outcome == 15 { "1\n" } else { "" }, "{source} {changes}");
        let id = runs_of(&user).await[0]["id"].as_str().unwrap().to_owned();
        let run = user.get(&format!("/runs/{id}")).await.expect(200);
        assert_eq!(run["compile"]["shortcut"] == "implied", is_implied, "{source} {changes}");
    }
}

#[tokio::test]
async fn limits_make_calls_fail_and_the_program_goes_on() {
    let api = jobe(&user().await);
    let probe = c(r#"
        void *idle(void *unused) { return unused; }
        int deep(int n) { volatile char frame[1024] = {1}; return n ? deep(n - 1) + frame[0] : 0; }
        int main() {
            pthread_t thread;
            for (int i = 0; i < 2; i++) printf("%d ", malloc(150000000) != NULL);
            printf("%d %d ", pthread_create(&thread, NULL, idle, NULL), deep(20000));
            pthread_join(thread, NULL);
            int forks = 0;
            for (int child; forks < 100 && (child = fork()) >= 0; forks++) if (!child) sleep(100), _exit(0);
            printf("%d", forks > 4 && forks < 10);
        }"#);
    let limited = api.run("c", &probe, json!({"parameters": {"memorylimit": 250, "numprocs": 10}})).await;
    assert_has(&limited, json!({"outcome": 15, "stdout": "1 0 0 20000 1"}));

    let flood = "print('x' * 3_000_000); print(open('f', 'w').write('y'), file=__import__('sys').stderr)";
    let cut = api.run("python3", flood, json!({})).await;
    assert_eq!((cut["stdout"].as_str().unwrap().len(), &cut["stderr"]), (2_048_000, &json!("1\n")));
    let endless = api
        .run(
            "c",
            &c("int main() { for (;;) puts(\"again\"); }"),
            json!({"parameters": {"cputime": 1, "streamsize": 0.001}}),
        )
        .await;
    assert_eq!((&endless["outcome"], endless["stdout"].as_str().unwrap().len()), (&json!(13), 1024));

    let write =
        "try: open('f', 'wb', 0).writelines([b'x' * 600_000] * 3)\nexcept OSError as error: print(error.strerror)";
    assert_eq!(api.run("python3", write, json!({"parameters": {"disklimit": 1}})).await["stdout"], "File too large\n");
    assert_eq!(api.run("python3", write, json!({"parameters": {"disklimit": -1}})).await["stdout"], "");
    let hog = api.run("python3", "x = b'x' * 600_000_000", json!({"parameters": {"memorylimit": 0}})).await;
    assert!(hog["outcome"] == 12 && hog["stderr"].as_str().unwrap().contains("384 MB"), "{hog}");
}

#[tokio::test]
async fn arguments_are_split_by_the_shell_and_names_are_not() {
    let api = jobe(&user().await);
    let changes =
        json!({"sourcefilename": "my prog.py", "parameters": {"runargs": ["a 'b c'", 7], "interpreterargs": ["-O"]}});
    let shown = api.run("python3", "import sys; print(sys.argv, __debug__)", changes).await;
    assert_eq!(shown["stdout"], "['my prog.py', 'a', 'b c', '7'] False\n");

    let java = r#"public class Quiz { public static void main(String[] a) { throw new Error(); } }"#;
    let thrown = api.run("java", java, json!({"sourcefilename": "prog.java", "parameters": {"cputime": 20}})).await;
    assert!(thrown["stderr"].as_str().unwrap().contains("\n        at Quiz.main"), "{thrown}");
    let named = api.run("java", java, json!({"parameters": {"main_class": "A; echo injected", "cputime": 20}})).await;
    assert_has(&named, json!({"outcome": 12, "stdout": ""}));
}

#[tokio::test]
async fn each_token_has_its_own_files_and_a_missing_one_gives_404_before_anything_is_queued() {
    let (owner, other) = (user().await, user().await);
    let api = jobe(&owner);
    let spec = json!({"language_id": "python3", "sourcecode": "print(open('a.bin', 'rb').read())",
        "file_list": [["runestone01", "a.bin", true]]});
    let run = async |api: &Foreign| api.post("/runs/", json!({"run_spec": spec})).await;
    assert_eq!(run(&api).await.expect(404), "One or more of the specified files is missing/unavailable");
    assert!(!has(&api, "runestone01").await && runs_of(&owner).await.is_empty());

    put(&api, "runestone01", "old").await;
    put(&api, "runestone01", b"\xff\r\n").await;
    assert!(has(&api, "runestone01").await && !has(&jobe(&other), "runestone01").await);
    run(&jobe(&other)).await.expect(404);
    put(&jobe(&other), "runestone01", "theirs").await;
    assert_eq!(run(&api).await.expect(200)["stdout"], "b'\\xff\\r\\n'\n");

    for (id, body, text) in [
        ("abcdefgh", json!({}), "put: missing file_contents parameter"),
        ("abcdefgh", json!({"file_contents": "%"}), "put: contents of file abcdefgh are not valid base-64"),
        ("..%2Ftoken", json!({"file_contents": ""}), "put: the file id ../token must be 1 to 200 letters and digits"),
    ] {
        assert_eq!(api.send(Method::PUT, &format!("/files/{id}"), body).await.expect(400), text);
    }
}

#[tokio::test]
async fn a_full_cache_forgets_the_tokens_own_files_that_were_used_longest_ago_and_survives_a_restart() {
    let mut server = patient().env("TIDEPOOL_JOBE_CACHE_SIZE", "100KiB").start().await;
    let (api, other) = (jobe(&server), jobe(&token(&server, "other", json!({})).await));
    put(&other, "theirs", "x").await;
    for id in ["first", "second", "third"] {
        put(&api, id, [0; 30_000]).await;
    }
    server.restart().await;
    assert!(has(&api, "first").await);
    put(&api, "fourth", [0; 20_000]).await;
    assert!(has(&api, "first").await && !has(&api, "second").await && has(&api, "fourth").await);
    assert!(has(&other, "theirs").await);
    let refusal = api.send(Method::PUT, "/files/large", json!({"file_contents": base64([0; 110_000])})).await;
    assert!(refusal.expect(413).as_str().unwrap().contains("TIDEPOOL_JOBE_CACHE_SIZE"));
}

#[tokio::test]
async fn bad_input_gets_jobes_own_error_and_queues_nothing() {
    let owner = user().await;
    let api = jobe(&owner);
    let spec = |changes: Value| json!({"run_spec": merged(json!({"language_id": "c", "sourcecode": ""}), changes)});
    let illegal = "The sourcefilename for the run_spec is illegal";
    for (body, text) in [
        (json!([]), "No run_spec attribute found in post data"),
        (json!({"run_spec": {}}), "run_spec is missing the required attribute 'sourcecode'"),
        (spec(json!({"language_id": null})), "run_spec is missing the required attribute 'language_id'"),
        (spec(json!({"language_id": "python2"})), "Language 'python2' is not known"),
        (
            spec(json!({"parameters": {"cputime": "121"}})),
            "cputime exceeds maximum allowed on this Jobe server (120 secs)",
        ),
        (spec(json!({"sourcefilename": "../a.c"})), illegal),
        (spec(json!({"sourcefilename": "-o.c"})), illegal),
        (spec(json!({"sourcefilename": "a$(id).c"})), illegal),
        (spec(json!({"sourcefilename": "a".repeat(300)})), illegal),
        (spec(json!({"file_list": [["short", "a"]]})), r#"Invalid file specifier: ["short","a"]"#),
        (spec(json!({"file_list": [["abcdefgh", ".."]]})), r#"Invalid file specifier: ["abcdefgh",".."]"#),
        (spec(json!({"file_list": [["abcdefgh", "a/b"]]})), r#"Invalid file specifier: ["abcdefgh","a/b"]"#),
        (
            spec(json!({"parameters": {"runargs": ["\0"]}})),
            "parameters: must make commands of at most 65536 bytes without NUL",
        ),
    ] {
        assert_eq!(api.post("/runs", body).await.expect(400), text);
    }
    assert_eq!(
        Reply::of(api.request(Method::POST, "/runs").body("run_spec=1")).await.expect(400),
        "Non-JSON post data received"
    );
    assert_eq!(runs_of(&owner).await, [] as [Value; 0]);
}
