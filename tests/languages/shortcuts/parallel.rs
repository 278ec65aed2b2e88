//! A lone run's cases on idle cores. These tests need two cores.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{options, script_language};
use crate::{
    catalogue::grade,
    grading::{Grading, column, gate, script},
    support::{Runner, Server, eventually, merged},
};

/// Each case runs its input, after a time that makes a further runner worth its cost. It must find no trace of another.
const PROGRAM: &str =
    r#"[ ! -e trace -a ! -e /tmp/trace ] || exit 9; touch trace /tmp/trace; sleep 0.06; eval "$(cat)""#;

async fn server(cases_at_once: &str, environment: Value) -> Server {
    let language = merged(script_language("built", "echo $SRANDOM$SRANDOM >stamp"), json!({"compileKind": "build"}));
    let server = options(&json!([language])).env("TIDEPOOL_RUNS_CASES_AT_ONCE", cases_at_once).start().await;
    server.put_environment(0, merged(json!({"languages": ["built"]}), environment)).await;
    server
}

/// Starts a run whose cases do what `inputs` say, with `changes` on top.
async fn start(server: &Server, inputs: &[&str], changes: Value) -> String {
    let cases: Value = inputs.iter().map(|input| json!({"stdin": input})).collect();
    server
        .submit(merged(json!({"language": "built", "source": PROGRAM, "command": null, "cases": cases}), changes))
        .await
}

/// A case that shows that it has begun, and then waits for the gate `name`.
fn waiting(name: &str) -> String {
    format!("touch at-{name}; {}; cat stamp", gate(name))
}

/// The runner in which a case waits for the gate `name`.
async fn runner_at(server: &Server, name: &str) -> Runner {
    eventually(&format!("a case waits for {name}"), async || {
        for runner in server.runners_in(0, "leased").await {
            if runner.download(&format!("at-{name}")).await.status == 200 {
                return Some(runner);
            }
        }
        None
    })
    .await
}

async fn open(server: &Server, name: &str) {
    runner_at(server, name).await.upload(&format!("gate-{name}"), "").await;
}

async fn wait_for_one_runner(server: &Server) {
    eventually("one runner is left", async || server.runners_in(0, "leased").await.len() == 1).await;
}

#[tokio::test]
async fn cases_run_side_by_side_with_one_compile_and_are_reported_in_order() {
    let server = server("2", json!({})).await;
    let (slow, quick) = (waiting("slow") + "; echo slow", waiting("quick") + "; echo quick");
    let id = start(&server, &["cat stamp", &slow, &quick], json!({})).await;
    assert_ne!(runner_at(&server, "slow").await.id, runner_at(&server, "quick").await.id);
    open(&server, "quick").await;
    open(&server, "slow").await;
    let run = server.ended(&id).await;
    let stamp = run["cases"][0]["stdout"].as_str().unwrap();
    assert_eq!(column(&run, "stdout"), json!([stamp, format!("{stamp}slow\n"), format!("{stamp}quick\n")]));
    eventually("no runner is left", async || server.sandboxes().is_empty()).await;
}

#[tokio::test]
async fn verdicts_scores_and_skipped_cases_are_those_of_one_runner() {
    let servers = [server("1", json!({})).await, server("2", json!({})).await];
    let case = |input: &str, group: &str| json!({"stdin": input, "expectedOutput": "right", "group": group});
    let (right, wrong) = ("echo right", "echo wrong");
    let mut cases = vec![case(right, "a"), case(right, "a"), case("sleep 0.2; echo wrong", "a"), case("exit 3", "a")];
    cases.extend([case(right, "b"), case(right, "b"), case(right, "c"), case(wrong, "c"), case(right, "c")]);
    cases.extend([merged(case("echo begun; sleep 100", "c"), json!({"timeLimit": 0.5})), case(right, "c")]);
    let groups = json!([{"name": "a"}, {"name": "b", "requires": ["a"]}, {"name": "c", "score": "sum"}]);
    let checker =
        script("icpc", r#"read -r word; echo "$word" >"$3teammessage.txt"; [ "$word" = right ] && exit 42; exit 43"#);
    for changes in [json!({}), json!({"stopOnFailure": true}), json!({"checker": checker})] {
        let request = merged(json!({"source": PROGRAM, "cases": cases, "groups": groups}), changes);
        let (one, two) =
            tokio::join!(grade(&servers[0], "built", request.clone()), grade(&servers[1], "built", request));
        let result = |run: &Value| {
            let columns =
                ["name", "verdict", "score", "message", "feedback", "exitCode"].map(|field| column(run, field));
            json!([run["verdict"], run["score"], run["groups"], columns])
        };
        assert_eq!(result(&one), result(&two));
        let verdicts: BTreeSet<_> =
            two["cases"].as_array().unwrap().iter().map(|case| case["verdict"].as_str()).collect();
        assert!(verdicts.is_superset(&[Some("ok"), Some("wrong_answer"), Some("skipped")].into()), "{two}");
    }
}

#[tokio::test]
async fn a_case_that_passes_a_limit_or_loses_its_runner_beside_another_runs_again_alone() {
    let server = server("2", json!({})).await;
    for loses_runner in [false, true] {
        let hungry = format!("{}; [ ! -e hungry ] || tail /dev/zero", waiting("first"));
        let id = start(&server, &["true", &hungry, &waiting("second")], json!({"memoryLimit": 32})).await;
        let (first, second) = (runner_at(&server, "first").await, runner_at(&server, "second").await);
        if loses_runner {
            server.kill_sandbox(&first.id);
        } else {
            first.patch(json!({"copy": [{"path": "hungry"}, {"path": "gate-first"}]})).await;
        }
        eventually("a runner has gone", async || first.is_gone().await || second.is_gone().await).await;
        // A gate that is opened just before a restore is closed again.
        let run = eventually("the run has ended", async || {
            server.open_gate(0, "first").await;
            server.open_gate(0, "second").await;
            Some(server.run(&id).await).filter(|run| run["status"] == "done")
        });
        let run = run.await;
        assert_eq!(json!([column(&run, "verdict"), run["attempts"]]), json!([["ok", "ok", "ok"], 1]));
        eventually("no runner is left", async || server.sandboxes().is_empty()).await;
    }
}

#[tokio::test]
async fn the_further_runner_gives_way_to_another_run_and_to_a_claim() {
    let server = server("2", json!({"maxRunners": 2})).await;
    for is_claim in [false, true] {
        let id = start(&server, &["true", &waiting("first"), &waiting("second")], json!({})).await;
        runner_at(&server, "second").await;
        if is_claim {
            server.claim(0).await.delete().await.expect(204);
        } else {
            assert_eq!(server.grade(json!({})).await["verdict"], "ok");
        }
        wait_for_one_runner(&server).await;
        open(&server, "first").await;
        open(&server, "second").await;
        let run = server.ended(&id).await;
        assert_eq!(json!([run["verdict"], run["attempts"]]), json!(["ok", 1]));
        eventually("no runner is left", async || server.sandboxes().is_empty()).await;
    }
}
