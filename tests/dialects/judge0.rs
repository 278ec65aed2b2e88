//! Judge0's API.

use std::io::{Cursor, Write};

use reqwest::Method;
use serde_json::{Value, json};
use zip::{ZipWriter, write::SimpleFileOptions};

use crate::{
    client::{Foreign, assert_has, judge0},
    fixtures::{admin, patient, runs_of, serving, user, version_of},
    support::{Reply, base64, eventually, merged},
};

const BASH: u32 = 46;
const C: u32 = 50;
const PYTHON: u32 = 71;
const MULTI_FILE: u32 = 89;

fn zipped(files: &[(&str, &str)]) -> String {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, text) in files {
        zip.start_file(*name, SimpleFileOptions::default()).unwrap();
        zip.write_all(text.as_bytes()).unwrap();
    }
    base64(zip.finish().unwrap().into_inner())
}

fn bash(source: &str) -> Value {
    json!({"language_id": BASH, "source_code": source})
}

async fn finished(api: &Foreign, token: &Value) -> Value {
    let path = format!("/submissions/{}", token.as_str().unwrap());
    let read = async || Some(api.get(&path).await.expect(200)).filter(|shown| shown["status"]["id"].as_u64() > Some(2));
    eventually("the submission is finished", read).await
}

/// A request that also carries `X-Auth-User`.
async fn authorized(api: &Foreign, method: Method, path: &str) -> Reply {
    Reply::of(api.request(method, path).header("X-Auth-User", api.key())).await
}

#[tokio::test]
async fn a_submission_shows_its_fields_in_judge0s_types() {
    let owner = user().await;
    let api = judge0(&owner);
    let form = api.request(Method::POST, "/submissions/").header("Content-Type", "application/x-www-form-urlencoded");
    let token =
        Reply::of(form.body("language_id=46&source_code=cat&stdin=a+%C3%A9&unknown=1")).await.expect(201)["token"]
            .clone();
    let shown = finished(&api, &token).await;
    assert_eq!(shown.as_object().unwrap().len(), 8);
    let status = json!({"id": 3, "description": "Accepted"});
    assert_has(
        &shown,
        json!({"stdout": "a é", "stderr": null, "compile_output": null, "message": null, "status": status, "token": token}),
    );
    assert!(shown["time"].as_str().unwrap().parse::<f64>().is_ok() && shown["memory"].is_u64(), "{shown}");

    let changes =
        json!({"language_id": "46", "memory_limit": 512_000.0, "cpu_time_limit": "2.5", "enable_network": "false"});
    let all = api.submit(BASH, "true", changes).await;
    let language = json!({"id": BASH, "name": format!("Bash ({})", version_of(&owner, "bash").await)});
    assert_has(
        &all,
        json!({"language": language, "language_id": BASH, "status_id": 3, "source_code": "true", "stdin": null, "stdout": null,
            "cpu_time_limit": "2.5", "cpu_extra_time": "1.0", "memory_limit": 384 * 1024, "max_file_size": 1024,
            "enable_network": false, "number_of_runs": 1, "exit_code": 0, "exit_signal": null, "callback_url": null}),
    );
    let date = all["finished_at"].as_str().unwrap();
    assert!(date.len() == 24 && date.parse::<jiff::Timestamp>().is_ok() && date.ends_with('Z'), "{date}");

    let path = format!("/submissions/{}", token.as_str().unwrap());
    assert_eq!(
        api.get(&format!("{path}?fields=stdin,status_id")).await.expect(200),
        json!({"stdin": "a é", "status_id": 3})
    );
    assert_eq!(
        api.get(&format!("{path}?fields=a,stdout,b")).await.expect(400),
        json!({"error": "invalid fields: [a, b]"})
    );
}

#[tokio::test]
async fn base64_carries_any_bytes_and_plain_text_says_when_it_cannot() {
    let api = judge0(&user().await);
    let submission = json!({"language_id": BASH, "source_code": format!("{}\n!", base64("cat; exit 1")), "stdin": base64([0xff; 46])});
    let shown = api.post("/submissions?base64_encoded=true&wait=true", submission).await.expect(201);
    let expected = json!({"stdout": format!("{}\n/w==\n", "/".repeat(60)), "message": base64("Exited with error status 1") + "\n"});
    assert_has(&shown, expected);

    let token = shown["token"].as_str().unwrap();
    let error = |what| {
        format!("some attributes for {what} cannot be converted to UTF-8, use base64_encoded=true query parameter")
    };
    assert_eq!(
        api.get(&format!("/submissions/{token}?base64_encoded=1")).await.expect(400),
        json!({"error": error("this submission")})
    );
    assert_eq!(
        api.get(&format!("/submissions/batch?tokens={token}")).await.expect(400)["error"],
        error("one or more submissions")
    );
    let waited = api.post("/submissions?wait=true", bash(r"printf '\xff'")).await.expect(201);
    assert!(waited["error"] == error("this submission") && waited["token"].is_string(), "{waited}");
}

#[tokio::test]
async fn each_ending_has_judge0s_status() {
    let api = judge0(&user().await);
    let exited =
        |code: u8| json!({"status_id": 11, "exit_code": code, "message": format!("Exited with error status {code}")});
    for (language, source, changes, expected) in [
        (BASH, r"printf 'a \r\nb\n\n'", json!({"expected_output": "a\nb"}), json!({"status_id": 3})),
        (BASH, "# Only CR\recho a\r", json!({"expected_output": "a"}), json!({"status_id": 3})),
        (BASH, "echo ' a'", json!({"expected_output": "a"}), json!({"status_id": 4, "message": null})),
        (BASH, "true", json!({"expected_output": ""}), json!({"status_id": 3})),
        (BASH, "echo a; exit 3", json!({"expected_output": "a"}), exited(3)),
        (
            BASH,
            "while :; do :; done",
            json!({"cpu_time_limit": 0.2}),
            json!({"status_id": 5, "message": "Time limit exceeded", "exit_code": 0}),
        ),
        (
            BASH,
            "sleep 100",
            json!({"wall_time_limit": 1}),
            json!({"status_id": 5, "message": "Time limit exceeded (wall clock)"}),
        ),
        (BASH, "yes", json!({"max_file_size": 1}), exited(153)),
        (BASH, "yes >&2", json!({"max_file_size": 1}), exited(153)),
        (BASH, "head -c 5000 /dev/zero >f", json!({"max_file_size": 4}), exited(153)),
        (PYTHON, "x = b'x' * 100_000_000", json!({"memory_limit": 40_000}), exited(137)),
        (
            C,
            "int main() { *(volatile int *) 0 = 1; }",
            json!({}),
            merged(exited(139), json!({"stderr": "Segmentation fault\n"})),
        ),
        (C, "int main( {", json!({}), json!({"status_id": 6, "stdout": null, "time": null, "exit_code": null})),
        (43, "just text", json!({}), json!({"stdout": "just text"})),
    ] {
        assert_has(&api.submit(language, source, changes).await, expected);
    }
    let warned = api.submit(C, "int main() { int unused; }", json!({"compiler_options": "-Wall"})).await;
    assert!(warned["status_id"] == 3 && warned["compile_output"].as_str().unwrap().contains("unused"), "{warned}");
}

#[tokio::test]
async fn options_and_limits_reach_the_program_and_no_option_runs_a_command() {
    let api = judge0(&user().await);
    let arguments = json!({"command_line_arguments": "a 'b c'\necho injected; $(id) *.sh"});
    assert_eq!(
        api.submit(BASH, r#"printf '[%s]' "$@""#, arguments).await["stdout"],
        "[a][b c][echo][injected][(id)][script.sh]"
    );
    let source = "#include <stdio.h>\nint main() { puts(WORD); }";
    assert_eq!(api.submit(C, source, json!({"compiler_options": r#"-O2 -DWORD='"a b"'"#})).await["stdout"], "a b\n");

    let merged =
        api.submit(BASH, "echo 1; echo 2 >&2; echo 3; kill -ABRT $$", json!({"redirect_stderr_to_stdout": true})).await;
    assert_has(&merged, json!({"stdout": "1\n2\n3\nAborted\n", "stderr": null}));
    let limits =
        json!({"stack_limit": 9000, "memory_limit": 90_000, "enable_per_process_and_thread_memory_limit": true});
    assert_eq!(api.submit(BASH, "ulimit -s; ulimit -v", limits).await["stdout"], "9000\n90000\n");
    let alone = api.submit(PYTHON, "import os; os.fork()", json!({"max_processes_and_or_threads": 1})).await;
    assert!(alone["stderr"].as_str().unwrap().contains("BlockingIOError"), "{alone}");
    let large = api
        .submit(
            BASH,
            "yes | head -c 3000000",
            json!({"max_file_size": 4096, "expected_output": "y\n".repeat(1_500_000)}),
        )
        .await;
    assert_eq!(large["status_id"], 3);
}

#[tokio::test]
async fn repetitions_stop_at_the_first_that_is_not_accepted() {
    let owner = user().await;
    for (source, status, verdicts) in
        [("cat", 3, ["ok", "ok", "ok"]), ("echo b", 4, ["wrong_answer", "skipped", "skipped"])]
    {
        let shown = judge0(&owner)
            .submit(BASH, source, json!({"number_of_runs": 3, "stdin": "a", "expected_output": "a"}))
            .await;
        assert!(shown["status_id"] == status && shown["stdout"].is_string(), "{shown}");
        let run = owner.get(&format!("/runs/{}", shown["token"].as_str().unwrap())).await.expect(200);
        assert_eq!(run["cases"].as_array().unwrap().iter().map(|case| &case["verdict"]).collect::<Vec<_>>(), verdicts);
    }
}

#[tokio::test]
async fn an_archive_adds_files_or_is_the_whole_program() {
    let api = judge0(&user().await);
    let archive = zipped(&[("script.sh", "echo replaced"), ("a\\b.txt", "added")]);
    assert_has(
        &api.submit(BASH, "cat a/b.txt", json!({"additional_files": archive})).await,
        json!({"stdout": "added", "additional_files": archive}),
    );

    let program = zipped(&[("compile", "echo built\r\necho 7 >n\r\n"), ("run", "\u{feff}cat n -\r\n")]);
    let shown = api.submit(MULTI_FILE, "", json!({"additional_files": program, "stdin": "8"})).await;
    assert_has(&shown, json!({"compile_output": "built\n", "stdout": "7\n8", "status_id": 3}));
    let broken = zipped(&[("compile.sh", "exit 1"), ("run", "true")]);
    assert_eq!(api.submit(MULTI_FILE, "", json!({"additional_files": broken})).await["status_id"], 6);
}

#[tokio::test]
async fn a_batch_answers_for_each_item_in_order() {
    let api = judge0(&user().await);
    let created = api
        .post("/submissions/batch", json!({"submissions": [bash("echo 1"), bash(" "), bash("echo 3")]}))
        .await
        .expect(201);
    assert_eq!(created[1], json!({"source_code": ["can't be blank"]}));
    let [first, third] = [0, 2].map(|index| created[index]["token"].as_str().unwrap());
    for index in [0, 2] {
        finished(&api, &created[index]["token"]).await;
    }
    let read = api.get(&format!("/submissions/batch?tokens={third},unknown,{first}&fields=stdout")).await;
    assert_eq!(read.expect(200), json!({"submissions": [{"stdout": "3\n"}, null, {"stdout": "1\n"}]}));
    let by_header =
        api.request(Method::GET, &format!("/submissions/batch?tokens={third}&fields=stdout")).header("tokens", first);
    assert_eq!(Reply::of(by_header).await.expect(200), json!({"submissions": [{"stdout": "1\n"}]}));

    api.post("/submissions/batch", json!({"submissions": [7]})).await.expect(422);
    for (count, error) in [
        (0, "there should be at least one submission in a batch"),
        (21, "number of submissions in a batch should be less than or equal to 20"),
    ] {
        assert_eq!(
            api.post("/submissions/batch", json!({"submissions": vec![bash("true"); count]})).await.expect(400)["error"],
            error
        );
    }
}

#[tokio::test]
async fn a_token_lists_counts_and_deletes_its_own_submissions_and_sees_no_others() {
    let (owner, other) = (user().await, judge0(&user().await));
    let api = judge0(&owner);
    let mut tokens = Vec::new();
    for source in ["echo 1", "exit 2", "echo 3"] {
        tokens.push(api.submit(BASH, source, json!({})).await["token"].as_str().unwrap().to_owned());
    }
    let native = owner.post("/runs?wait=true", json!({"language": "bash", "source": "true"})).await.expect(200);
    assert_eq!(api.get(&format!("/submissions/{}", native["id"].as_str().unwrap())).await.status, 404);

    let page = authorized(&api, Method::GET, "/submissions?per_page=2&page=2&fields=token").await.expect(200);
    let meta = json!({"current_page": 2, "next_page": null, "prev_page": 1, "total_pages": 2, "total_count": 3});
    assert_eq!(page, json!({"submissions": [{"token": tokens[0]}], "meta": meta}));
    assert_eq!(authorized(&api, Method::GET, "/submissions?page=0").await.expect(400)["error"], "invalid page: 0");
    let statistics = api.get("/statistics").await.expect(200);
    assert!(
        statistics["submissions"]["total"] == 3 && statistics["languages"][0]["language"]["id"] == BASH,
        "{statistics}"
    );
    assert_eq!(statistics["statuses"][0], json!({"status": {"id": 3, "name": "Accepted"}, "count": 2}));

    let path = format!("/submissions/{}", tokens[0]);
    for stranger in [&other, &judge0(&admin())] {
        assert_eq!(stranger.get(&path).await.expect(404), json!({"status": 404, "error": "Not Found"}));
        authorized(stranger, Method::DELETE, &path).await.expect(404);
    }
    assert_eq!(authorized(&other, Method::GET, "/submissions").await.expect(200)["submissions"], json!([]));
    assert_eq!(other.get("/statistics").await.expect(200)["submissions"]["total"], 0);
    assert_eq!(api.get("/submissions").await.expect(403), Value::Null);
    Reply::of(api.request(Method::POST, "/authorize").header("X-Auth-User", other.key())).await.expect(403);
    authorized(&api, Method::POST, "/authorize").await.expect(200);

    assert_eq!(
        authorized(&api, Method::DELETE, &format!("{path}?fields=stdout")).await.expect(200),
        json!({"stdout": "MQo=\n"})
    );
    api.get(&path).await.expect(404);
}

#[tokio::test]
async fn a_client_that_waits_gets_its_token_although_the_store_fails_meanwhile() {
    let mut server = serving(patient().sqlite(), &["bash"]).await;
    server.put("/queue", json!({"enabled": false})).await.expect(204);
    let (api, native, store) = (judge0(&server), server.fresh(), server.data_dir().join("runs.db"));
    let alter = |sql: &str| rusqlite::Connection::open(&store).unwrap().execute_batch(sql).unwrap();
    // No run can be read without this table, and the stop ends the waits.
    let fail = async {
        eventually("both are queued", async || native.get("/queue").await.expect(200)["ready"] == 2).await;
        alter("ALTER TABLE callbacks RENAME TO away");
        server.stop().await;
    };
    let (created, accepted, ()) = tokio::join!(
        api.post("/submissions?wait=true&fields=stdout,status_id", bash("echo kept")),
        native.post("/runs?wait=true", json!({"language": "bash", "source": "echo too"})),
        fail
    );
    let (created, accepted) = (created.expect(201), accepted.expect(202));
    assert_eq!(created, json!({"token": created["token"].as_str().unwrap(), "stdout": null, "status_id": 1}));
    assert_eq!(accepted, json!({"id": accepted["id"].as_str().unwrap(), "status": "queued"}));

    alter("ALTER TABLE away RENAME TO callbacks");
    server.start_again().await;
    server.put("/queue", json!({"enabled": true})).await.expect(204);
    assert_eq!(finished(&judge0(&server), &created["token"]).await["stdout"], "kept\n");
    let run = server.get(&format!("/runs/{}?wait=true", accepted["id"].as_str().unwrap())).await.expect(200);
    assert_eq!(run["cases"][0]["stdout"], "too\n");
}

#[tokio::test]
async fn a_waiting_submission_has_no_results_survives_a_crash_and_tells_of_its_cancellation() {
    let mut server = serving(patient().env("TIDEPOOL_JUDGE0_ENABLE_SUBMISSION_DELETE", "true"), &["bash"]).await;
    server.put("/queue", json!({"enabled": false})).await.expect(204);
    let api = judge0(&server);
    let created =
        api.post("/submissions/batch", json!({"submissions": [bash("echo kept"), bash("true")]})).await.expect(201);
    let [kept, cancelled] = [0, 1].map(|index| created[index]["token"].as_str().unwrap());
    let waiting = api.get(&format!("/submissions/{kept}?fields=*")).await.expect(200);
    assert_has(&waiting, json!({"status_id": 1, "stdout": null, "time": null, "exit_code": null, "finished_at": null}));
    let refusal = authorized(&api, Method::DELETE, &format!("/submissions/{kept}")).await.expect(400);
    assert_eq!(refusal["error"], "submission cannot be deleted because its status is 1 (In Queue)");
    assert_has(
        &api.get("/workers").await.expect(200)[0],
        json!({"queue": "1.13.1", "size": 2, "working": 0, "idle": 0}),
    );
    server.delete(&format!("/runs/{cancelled}")).await.expect(204);

    server.options = patient();
    server.restart().await;
    server.put("/queue", json!({"enabled": true})).await.expect(204);
    assert_eq!(finished(&api, &created[0]["token"]).await["stdout"], "kept\n");
    let status = json!({"id": 13, "description": "Internal Error"});
    assert_has(
        &finished(&api, &created[1]["token"]).await,
        json!({"status": status, "message": "The submission was cancelled"}),
    );
    assert_eq!(
        authorized(&api, Method::DELETE, &format!("/submissions/{kept}")).await.expect(400)["error"],
        "delete not allowed"
    );
}

#[tokio::test]
async fn bad_input_gets_judge0s_own_error_and_queues_nothing() {
    let owner = user().await;
    let api = judge0(&owner);
    for (field, value, problem) in [
        ("language_id", json!(null), "can't be blank"),
        ("language_id", json!(7000), "language with id 7000 doesn't exist"),
        ("language_id", json!(4), "language with id 4 is archived and cannot be used anymore"),
        ("source_code", json!(" \n"), "can't be blank"),
        ("stdin", json!(["a"]), "must be a string"),
        ("cpu_time_limit", json!(16), "must be less than or equal to 15.0"),
        ("cpu_time_limit", json!("soon"), "is not a number"),
        ("wall_time_limit", json!(0.5), "must be greater than or equal to 1"),
        ("memory_limit", json!(1), "must be greater than or equal to 2048"),
        ("number_of_runs", json!(0), "must be greater than 0"),
        ("command_line_arguments", json!("é".repeat(513)), "is too long (maximum is 512 characters)"),
        ("command_line_arguments", json!("'a"), "has a quote that is not closed"),
        ("compiler_options", json!("-O2"), "setting compiler options is only allowed for compiled languages"),
        ("enable_network", json!(true), "enabling network is not allowed"),
        ("callback_url", json!("http://127.0.0.2:9/"), "setting callback is not allowed"),
        ("additional_files", json!(base64("no zip")), "is not a readable zip archive"),
        ("additional_files", json!(zipped(&[("../a", "")])), "has a path that must stay in the workspace"),
        ("additional_files", json!(zipped(&[("script.sh/a", "")])), "uses one name for a file and a directory"),
        (
            "additional_files",
            json!(zipped(&[("a", &"0".repeat(10_240 * 1024 + 1))])),
            "has a file of more than 10240 KB",
        ),
    ] {
        let problems = api.post("/submissions", merged(bash("true"), json!({field: value}))).await.expect(422);
        assert!(
            problems.as_object().unwrap().len() == 1 && problems[field][0].as_str().unwrap().starts_with(problem),
            "{problems}"
        );
    }
    let with_source =
        api.post("/submissions", json!({"language_id": MULTI_FILE, "source_code": "a"})).await.expect(422);
    assert_eq!(with_source, json!({"source_code": ["must be blank"], "additional_files": ["can't be blank"]}));
    let repeated = merged(bash("true"), json!({"stdin": "x".repeat(2 << 20), "number_of_runs": 20}));
    assert!(
        api.post("/submissions", repeated).await.expect(413)["error"]
            .as_str()
            .unwrap()
            .contains("TIDEPOOL_RUNS_REQUEST_SIZE")
    );
    api.post("/submissions?wait=true&fields=nothing", bash("true")).await.expect(400);
    assert!(Reply::of(api.request(Method::POST, "/submissions").body("{")).await.expect(400)["error"].is_string());
    assert_eq!(runs_of(&owner).await, [] as [Value; 0]);
}

#[tokio::test]
async fn the_information_routes_tell_what_is_installed_and_allowed() {
    let owner = user().await;
    let api = judge0(&owner);
    let listed = api.get("/languages").await.expect(200).as_array().unwrap().clone();
    let name = format!("C (GCC {})", version_of(&owner, "c").await);
    assert!(
        listed.contains(&json!({"id": 48, "name": name})) && listed.iter().all(|language| language["id"] != 73),
        "{listed:?}"
    );
    assert!(listed.is_sorted_by_key(|language| language["name"].as_str().unwrap().to_owned()));
    assert_eq!(api.get("/languages/all").await.expect(200).as_array().unwrap().len(), listed.len() + 42);
    let c = json!({"id": C, "name": name, "is_archived": false, "source_file": "main.c", "compile_cmd": "gcc %s main.c -lm", "run_cmd": "./a.out"});
    assert_eq!(api.get("/languages/50").await.expect(200), c);
    api.get("/languages/73").await.expect(404);

    let config = json!({"cpu_time_limit": 5.0, "max_max_file_size": 4096, "max_number_of_runs": 20, "allow_enable_network": false});
    assert_has(&api.get("/config_info").await.expect(200), config);
    assert_eq!(api.get("/statuses").await.expect(200)[10], json!({"id": 11, "description": "Runtime Error (NZEC)"}));
    assert!(api.get("/system_info").await.expect(200)["Mem"].as_str().unwrap().ends_with("Gi"));
    for (path, start) in [("", ""), ("/", ""), ("/version", "1.13.1"), ("/license", "MIT"), ("/isolate", "Tidepool")] {
        let reply = api.get(path).await;
        assert!(reply.status == 200 && reply.text().starts_with(start), "{path}: {reply:?}");
    }
}
