//! `tidepool rehearse`, against servers in which one bottleneck is staged.

use std::{fs, process::Stdio};

use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{
    Ran, signal,
    support::{Server, eventually, in_time, merged},
};

/// Flags with their values, unless a test gives its own. No machine is so slow as to miss these goals.
const DEFAULTS: [[&str; 2]; 10] = [
    ["--language", "sh"],
    ["--duration", "1s"],
    ["--arrival", "0"],
    ["--think", "1s"],
    ["--misbehave", "0"],
    ["--graded", "0"],
    ["--time-limit", "100s"],
    ["--max-claim", "5m"],
    ["--max-run", "5m"],
    ["--max-verdict", "5m"],
];

async fn server_with(settings: &[(&str, &str)], environment: Value) -> Server {
    let server = settings.iter().fold(Server::with(), |options, (name, value)| options.env(name, value)).start().await;
    server.put_environment(0, merged(json!({"languages": ["bash"], "prewarmingPoolSize": 1}), environment)).await;
    server
}

fn rehearse(server: &Server, flags: &str) -> Command {
    let flags: Vec<&str> = flags.split_whitespace().collect();
    let mut command = server.cli();
    command.arg("rehearse").args(&flags).args(DEFAULTS.iter().filter(|[name, _]| !flags.contains(name)).flatten());
    command
}

async fn client_token(server: &Server, caps: Value) -> String {
    let created = server.post("/tokens", merged(json!({"name": "exam"}), caps)).await.expect(200);
    created["token"].as_str().unwrap().into()
}

fn write_source(server: &Server, text: &str) {
    fs::write(server.directory().join("own.sh"), text).unwrap();
}

async fn run_count(server: &Server) -> usize {
    server.get("/runs").await.expect(200)["runs"].as_array().unwrap().len()
}

async fn assert_nothing_is_left(server: &Server) {
    let status = server.status(0).await;
    assert_eq!((&status["runners"]["leased"], &status["waitingClaims"]), (&json!(0), &json!(0)), "{status}");
    assert_eq!(run_count(server).await, 0);
}

/// Plays an exam that must fail at `cause`, and returns the evidence.
async fn assert_bottleneck(server: &Server, command: &mut Command, cause: &str, setting: Option<&str>) -> String {
    let ran = Ran::of(command.arg("--json"), b"").await;
    assert_eq!(ran.code, 4, "{}{}", ran.stdout, ran.stderr);
    let report: Value = serde_json::from_str(&ran.stdout).unwrap();
    let first = &report["bottlenecks"][0];
    assert_eq!((&first["cause"], first["setting"].as_str()), (&json!(cause), setting), "{:#}", report["bottlenecks"]);
    assert_eq!((&report["outcome"], &report["cleanedUp"]), (&json!("fails"), &json!(true)));
    eventually("nothing is leased", async || server.status(0).await["runners"]["leased"] == 0).await;
    assert_eq!(run_count(server).await, 0);
    first["evidence"].to_string()
}

#[tokio::test]
async fn an_exam_that_holds_leaves_only_what_others_made() {
    let server = server_with(&[("TIDEPOOL_RUNS_AT_ONCE", "16")], json!({"memoryLimit": 64})).await;
    let bystander = server.claim(0).await;
    server.post("/runs?wait=true", json!({"language": "bash", "source": "true"})).await.expect(200);

    let flags = "-n 8 --misbehave 50% --graded 25 --think 500ms --hand-in --json";
    let ran = Ran::of(&mut rehearse(&server, flags), b"").await;
    assert!(ran.stderr.contains(" of 1 s: ") || ran.stderr.contains("the last answers: "), "{}", ran.stderr);
    let report = ran.json();
    assert_eq!((&report["outcome"], &report["bottlenecks"]), (&json!("holds"), &json!([])));
    assert_eq!(report["exam"]["misbehaving"], 4);
    let done = |index: usize| report["steps"][index]["succeeded"].as_u64().unwrap();
    assert!(done(0) >= 4 && done(1) >= 1 && done(2) >= 4, "{}", report["steps"]);

    assert_eq!(bystander.sh("echo still here").await.trim(), "still here");
    assert_eq!(run_count(&server).await, 1);
    eventually("one lease is left", async || server.status(0).await["runners"]["leased"] == 1).await;
}

#[tokio::test]
async fn an_empty_pool_is_named() {
    let server = server_with(&[], json!({"prewarmingPoolSize": 0})).await;
    let mut command = rehearse(&server, "-n 6 --max-claim 1ms");
    let evidence = assert_bottleneck(&server, &mut command, "warm_pool", Some("prewarmingPoolSize")).await;
    assert!(evidence.contains("0 runners were warm for 6 learners"), "{evidence}");
}

#[tokio::test]
async fn a_limit_on_runners_is_named_and_raising_it_makes_the_exam_hold() {
    let server = server_with(&[], json!({"prewarmingPoolSize": 2, "maxRunners": 2})).await;
    server.settled(0, 2).await;
    Ran::of(server.cli().args(["env", "put", "0", "--set", "claimTimeout=1"]), b"").await.ok();
    assert_bottleneck(&server, &mut rehearse(&server, "-n 4"), "environment_runners", Some("maxRunners")).await;

    server.put_environment(0, json!({"maxRunners": 6, "claimTimeout": 100})).await;
    let text = Ran::of(&mut rehearse(&server, "-n 4"), b"").await.ok();
    assert!(text.contains("No bottleneck was reached") && text.ends_with("The exam would hold.\n"), "{text}");
}

#[tokio::test]
async fn a_lack_of_memory_is_named() {
    let settings = [("TIDEPOOL_LOCAL_MEMORY", "300MiB"), ("TIDEPOOL_LOCAL_MEMORY_RESERVE", "1")];
    let server = server_with(&settings, json!({"memoryLimit": 128})).await;
    server.settled(0, 1).await;
    Ran::of(server.cli().args(["env", "put", "0", "--set", "claimTimeout=2"]), b"").await.ok();
    assert_bottleneck(&server, &mut rehearse(&server, "-n 4"), "memory", Some("TIDEPOOL_LOCAL_MEMORY")).await;
}

#[tokio::test]
async fn each_cap_of_a_token_is_named() {
    let server = server_with(&[], json!({})).await;
    write_source(&server, "sleep 0.5");
    for (cap, value, flags, cause) in [
        ("maxRunners", 2, "-n 4", "token_runners"),
        ("maxQueuedRuns", 1, "-n 8 --graded 100 --source own.sh", "token_queued_runs"),
        ("requestsPerSecond", 15, "-n 60", "token_rate"),
    ] {
        let token = client_token(&server, json!({"name": cap, cap: value})).await;
        assert_bottleneck(&server, rehearse(&server, flags).env("TIDEPOOL_TOKEN", token), cause, Some(cap)).await;
    }
}

#[tokio::test]
async fn too_few_grading_places_are_named() {
    let server = server_with(&[("TIDEPOOL_RUNS_AT_ONCE", "1")], json!({"prewarmingPoolSize": 4})).await;
    write_source(&server, "sleep 0.5");
    let mut command = rehearse(&server, "-n 14 --graded 100 --source own.sh --max-verdict 2s");
    let evidence = assert_bottleneck(&server, &mut command, "grading_places", Some("TIDEPOOL_RUNS_AT_ONCE")).await;
    assert!(evidence.contains("the server grades 1 at once"), "{evidence}");
}

#[tokio::test]
async fn endless_submissions_that_fill_the_places_are_named() {
    let server = server_with(&[("TIDEPOOL_RUNS_AT_ONCE", "1")], json!({"prewarmingPoolSize": 4})).await;
    write_source(&server, "true");
    let flags = "-n 3 --misbehave 33 --graded 100 --source own.sh --duration 2s --think 2s --hand-in --time-limit 6s \
                 --max-verdict 3s";
    assert_bottleneck(&server, &mut rehearse(&server, flags), "endless_submissions", Some("timeLimit")).await;
}

#[tokio::test]
async fn a_lack_of_cores_is_named() {
    let server = server_with(&[], json!({})).await;
    // It takes 0.2 s of CPU time on any machine, so ten for each core take 2 s.
    write_source(&server, "while read -ra stat </proc/$$/stat && ((stat[13] + stat[14] < 20)); do :; done");
    let learners = 10 * std::thread::available_parallelism().unwrap().get();
    let flags = format!("-n {learners} --source own.sh --think 100ms --max-run 700ms");
    assert_bottleneck(&server, &mut rehearse(&server, &flags), "cpu", None).await;
}

#[tokio::test]
async fn an_interrupted_rehearsal_reports_and_cleans_up() {
    let server = server_with(&[], json!({"maxRunners": 6, "claimTimeout": 100})).await;
    let token = client_token(&server, json!({})).await;
    for (sent, code, flags) in [(Signal::INT, 130, "-n 8"), (Signal::TERM, 143, "-n 4 --graded 100 --misbehave 25")] {
        let mut command = rehearse(&server, &format!("{flags} --duration 1h --think 200ms --json"));
        let child = command.env("TIDEPOOL_TOKEN", &token).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        eventually("claims wait behind six leases, or runs have piled up", async || {
            let status = server.status(0).await;
            (status["runners"]["leased"] == 6 && status["waitingClaims"] == 2) || run_count(&server).await > 8
        })
        .await;
        signal(&child, sent);
        let output = in_time("it ends", child.wait_with_output()).await.unwrap();
        assert_eq!(output.status.code(), Some(code));
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!((&report["outcome"], &report["cleanedUp"]), (&json!("interrupted"), &json!(true)));
        // A cancelled run gives its runner back a moment later.
        let is_idle = |status: Value| status["runners"]["leased"] == 0 && status["waitingClaims"] == 0;
        if sent == Signal::TERM {
            eventually("the runs' runners are gone", async || is_idle(server.status(0).await)).await;
        }
        assert_nothing_is_left(&server).await;
    }
}

#[tokio::test]
async fn what_a_program_prints_stays_text_in_both_reports() {
    let server = server_with(&[], json!({})).await;
    // The lone learner's two Runs pass, and later ones in the same lease fail.
    let hostile = r#"printf '</td><script>alert("x")</script>&amp;\033[2J'"#;
    write_source(&server, &format!("echo >>runs; [ $(wc -l <runs) -le 2 ] || {{ {hostile}; exit 1; }}"));
    let mut command = rehearse(&server, "-n 1 --source own.sh --duration 1h --think 50ms --html report.html");
    let child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    eventually("the third Run is over", async || {
        let listing = server.get("/runners").await.expect(200);
        let Some(runner) = listing["runners"].as_array().unwrap().iter().find(|runner| runner["state"] == "leased")
        else {
            return false;
        };
        let runs = server.get(&format!("/runners/{}/files/raw?path=runs", runner["id"].as_str().unwrap())).await;
        runs.status == 200 && runs.body.len() > 3
    })
    .await;
    signal(&child, Signal::HUP);
    let text = String::from_utf8(in_time("it ends", child.wait_with_output()).await.unwrap().stdout).unwrap();
    assert!(text.contains("<script>") && !text.contains('\x1b'), "{text}");

    let page = fs::read_to_string(server.directory().join("report.html")).unwrap();
    assert!(page.contains("&lt;/td&gt;&lt;script&gt;alert(&quot;x&quot;)&lt;/script&gt;&amp;amp;"), "{page}");
    assert!(page.contains("<svg") && page.contains("class=\"failure\""), "{page}");
    for absent in ["<script", "src=", "href=", "url(", "NaN", server.token().unwrap()] {
        assert!(!page.contains(absent), "{absent} is in {page}");
    }
}

#[tokio::test]
async fn what_cannot_be_rehearsed_is_refused_with_its_cause() {
    let server = server_with(&[], json!({})).await;
    write_source(&server, "echo broken >&2; exit 3");
    for (flags, code, words) in [
        ("-n 0", 2, "--learners"),
        ("--graded 101", 2, "from 0 to 100"),
        ("--misbehave 100", 2, "only the honest learners are measured"),
        ("--think 5s", 2, "--duration must be at least"),
        ("--think soon", 2, "a duration such as"),
        ("-n 20000 --duration 6h", 2, "2 million clicks"),
        ("--source missing.sh", 2, "missing.sh"),
        ("--language cobol", 1, "cobol is not served"),
        ("--source own.sh", 1, "a Run fails for one learner alone: the program exited with 3: broken"),
        ("--source own.sh --graded 100", 1, "runtime_error"),
        ("--html missing/report.html", 1, "cannot write missing/report.html"),
    ] {
        Ran::of(&mut rehearse(&server, flags), b"").await.fails(code, words);
    }
    server.put("/queue", json!({"enabled": false})).await.expect(204);
    Ran::of(&mut rehearse(&server, "--graded 100"), b"").await.fails(1, "paused");
    eventually("nothing is leased", async || server.status(0).await["runners"]["leased"] == 0).await;
    assert_nothing_is_left(&server).await;
}
