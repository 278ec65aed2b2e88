//! What a teacher reads to defend a mark: a run's cases and mismatches, a problem's results, and its verification.

use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    fixtures::{Problems, SUM, client, server, sum_package, sum_problem, tidepool},
    grading::Grading,
    support::{Reply, eventually, in_time},
};

#[tokio::test]
async fn only_the_teacher_reads_what_a_case_was_given_and_the_surroundings_of_its_mismatch() {
    let server = server(&[]).await;
    let (teacher, lms) = (client(&server, "teacher").await, client(&server, "lms").await);
    let answer = format!("{}right\n", "1\n".repeat(24_999));
    let case = json!({"stdin": "a\r\n", "expectedOutput": answer, "files": [{"path": "own", "text": "mine"}]});
    teacher.put("/problems/p", sum_problem(json!({"cases": [case], "sharedWith": ["lms"]}))).await.expect(201);
    let run = lms.solve("p", "yes 1 | head -24999; echo rite").await;
    assert!(run["cases"][0].get("mismatch").is_none(), "{run}");
    let path = format!("/runs/{}", run["id"].as_str().unwrap());

    let mismatch = teacher.get(&format!("{path}?reveal=true")).await.expect(200)["cases"][0]["mismatch"].clone();
    let side = |name: &str| (mismatch[name]["line"].as_u64(), mismatch[name]["after"].as_str());
    assert_eq!([side("expected"), side("actual")], [(Some(25_000), Some("ght\n")), (Some(25_000), Some("te\n"))]);
    let setup = teacher.get(&format!("{path}/cases")).await.expect(200);
    assert_eq!(setup["cases"][0]["files"], json!([{"path": "own", "size": 4, "readonly": false}]));
    for (part, bytes) in [("stdin", "a\n"), ("expectedOutput", &answer), ("file?path=own", "mine")] {
        let reply = teacher.get(&format!("{path}/cases/1/{part}")).await;
        assert_eq!((&*reply.header("content-type"), &*reply.text()), ("application/octet-stream", bytes));
        lms.get(&format!("{path}/cases/1/{part}")).await.expect(403);
    }
    lms.get(&format!("{path}/cases")).await.expect(403);
    for missing in ["0/stdin", "2/stdin", "x/stdin", "1/answer", "1/file?path=other"] {
        teacher.get(&format!("{path}/cases/{missing}")).await.expect_error(404, "no such");
    }
    teacher.get(&format!("{path}/cases/1/file")).await.expect_error(400, "path");

    teacher.put("/problems/p", sum_problem(json!({}))).await.expect(204);
    teacher.get(&format!("{path}/cases/1/expectedOutput")).await.expect_error(410, "changed or deleted");
}

#[tokio::test]
async fn results_are_those_of_the_command_line_and_a_shared_token_gets_only_its_own() {
    let server = server(&[]).await;
    let lms = client(&server, "lms").await;
    server.put("/problems/p", sum_problem(json!({"sharedWith": ["lms"]}))).await.expect(201);
    server.put("/queue", json!({"enabled": false})).await.expect(204);
    server.hand_in("p", SUM, json!({"metadata": {"student": "=cmd"}})).await;
    let own = lms.hand_in("p", SUM, json!({"key": "007"})).await;

    let csv = server.get("/problems/p/results?format=CSV").await;
    assert_eq!(csv.header("content-type"), "text/csv; charset=utf-8");
    assert_eq!(csv.text(), tidepool(&server, "problems results p --csv", 0).await.0);
    let results = lms.get("/problems/p/results").await.expect(200)["results"].clone();
    assert_eq!((results.as_array().unwrap().len(), &results[0]["id"]), (1, &json!(own)));
    server.get("/problems/p/results?format=xls").await.expect_error(400, "format");
    server.get("/problems/q/results").await.expect_error(404, "no problem");
}

#[tokio::test]
async fn the_server_verifies_a_package_and_keeps_nothing_of_it_but_its_runs() {
    let server = server(&[]).await;
    let solutions = [("submissions/accepted/sum.sh", SUM), ("submissions/wrong_answer/right.sh", SUM)];
    let reply = Reply::of(server.request(Method::POST, "/verifications").body(sum_package(&solutions))).await;
    let last: Value = serde_json::from_str(reply.text().lines().last().unwrap()).unwrap();
    let rows = &last["verification"]["solutions"];
    assert_eq!((&rows[0]["result"], &rows[1]["reason"]), (&json!("agrees"), &json!("no case is WA")), "{last}");
    assert_eq!(server.listed("search=accepted/sum.sh").await, [rows[0]["run"].as_str().unwrap()]);
    eventually("the problem is deleted", async || server.get("/problems").await.expect(200)["problems"] == json!([]))
        .await;
}

#[tokio::test]
async fn a_verification_ends_as_soon_as_its_stopping_server_grades_no_more() {
    let mut server = server(&[("SHUTDOWN_GRACE", "1h")]).await;
    // This execution keeps the server draining.
    let mut socket = server.claim(0).await.open(json!({"command": "read"})).await;
    server.set_queue(false).await;
    let package = sum_package(&[("submissions/accepted/sum.sh", SUM)]);
    let verify = Reply::of(server.request(Method::POST, "/verifications").body(package));
    let stop = async {
        eventually("its run is queued", async || !server.listed("").await.is_empty()).await;
        server.signal(Signal::TERM);
    };
    let (reply, ()) = tokio::join!(in_time("the verification's end", verify), stop);
    let text = reply.text();
    assert!(text.lines().last().unwrap().contains("this server has stopped grading"), "{text}");
    socket.send("\n").await;
    socket.finish().await.success("the execution");
    assert!(server.exited().await.success());
}

#[tokio::test]
async fn a_search_finds_the_same_runs_whichever_filters_go_with_it_and_however_long_their_metadata_is() {
    let server = server(&[]).await;
    server.put("/queue", json!({"enabled": false})).await.expect(204);
    for id in ["p", "q"] {
        server.put(&format!("/problems/{id}"), sum_problem(json!({}))).await.expect(201);
    }
    let short = server.hand_in("p", SUM, json!({"metadata": {"student": "Wu Li"}})).await;
    let long = server.hand_in("q", SUM, json!({"metadata": {"student": "Wu Li", "essay": "word ".repeat(3000)}})).await;
    server.hand_in("q", SUM, json!({"key": "Wu Lu"})).await;
    // A few digits are not looked for in ids.
    let digits = format!("search={}", &short[..5]);
    for (query, found) in [
        ("search=u+li", vec![&long, &short]),
        ("search=I&status=queued", vec![&long, &short]),
        ("search=wu+li&problem=p", vec![&short]),
        ("search=wu+li&problem=q&executionEnvironmentId=0", vec![&long]),
        (&format!("search={}", &long[28..]), vec![&long]),
        ("search=%22+OR+x+*", vec![]),
        ("search=%00", vec![]),
        (&digits, vec![]),
        (&format!("{digits}&problem=p"), vec![]),
    ] {
        assert_eq!(server.listed(query).await.iter().collect::<Vec<_>>(), found, "{query}");
    }
}
