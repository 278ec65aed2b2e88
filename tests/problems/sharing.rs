//! Who may do what with a problem and its runs, and how runs are found.

use serde_json::json;

use crate::{
    fixtures::{Problems, SUM, client, mark, server, submission, sum_package, sum_problem},
    grading::Grading,
};

#[tokio::test]
async fn a_shared_token_submits_but_neither_reads_nor_changes_the_problem() {
    let server = server(&[]).await;
    let (teacher, lms, other) =
        (client(&server, "teacher").await, client(&server, "lms").await, client(&server, "other").await);
    teacher.put_zip("sum?sharedWith=lms", sum_package(&[])).await.expect(201);

    assert_eq!(other.get("/problems").await.expect(200), json!({"problems": []}));
    other.post("/runs", submission("sum", SUM)).await.expect(404);
    assert_eq!(lms.get("/problems").await.expect(200)["problems"][0]["name"], "Sum");
    let seen = lms.problem("sum").await;
    assert!(seen.get("cases").is_none() && seen.get("sharedWith").is_none(), "{seen}");
    lms.get("/problems/sum/cases/2/expectedOutput").await.expect(403);
    lms.put("/problems/sum", sum_problem(json!({}))).await.expect(403);
    lms.patch("/problems/sum", json!({"sharedWith": ["other"]})).await.expect(403);
    lms.post("/problems/sum/regrade", json!({})).await.expect(403);
    lms.delete("/problems/sum").await.expect(403);

    let run = lms.solve("sum", SUM).await;
    assert_eq!((mark(&run), &run["cases"][1]["stdout"]), ("ok 1/1".into(), &json!("")));
    let id = run["id"].as_str().unwrap();
    lms.get(&format!("/runs/{id}?reveal=true")).await.expect(403);
    other.get(&format!("/runs/{id}")).await.expect(404);
    assert_eq!(teacher.get(&format!("/runs/{id}?reveal=true")).await.expect(200)["cases"][1]["stdout"], "42\n");
    teacher.delete(&format!("/runs/{id}")).await.expect(403);
    assert_eq!(teacher.listed("problem=sum").await, [id]);
    assert_eq!(other.listed("problem=sum").await, [""; 0]);

    // An admin's put changes neither the owner nor the sharing.
    server.put("/problems/sum", sum_problem(json!({}))).await.expect(204);
    assert_eq!(teacher.problem("sum").await["sharedWith"], json!(["lms"]));
    teacher.patch("/problems/sum", json!({"sharedWith": []})).await.expect(204);
    lms.post("/runs", submission("sum", SUM)).await.expect(404);
}

#[tokio::test]
async fn the_next_owner_of_an_id_gets_nothing_of_the_former_problem() {
    let server = server(&[]).await;
    let (former, next) = (client(&server, "former").await, client(&server, "next").await);
    former.put("/problems/p", sum_problem(json!({}))).await.expect(201);
    let run = former.solve("p", SUM).await;
    former.delete("/problems/p").await.expect(204);
    next.put("/problems/p", sum_problem(json!({}))).await.expect(201);
    assert_eq!(next.listed("problem=p").await, [""; 0]);
    next.get(&format!("/runs/{}", run["id"].as_str().unwrap())).await.expect(404);
    assert_eq!(next.post("/problems/p/regrade", json!({})).await.expect(202)["retried"], 0);
}

#[tokio::test]
async fn runs_are_found_by_verdict_problem_environment_and_text() {
    let server = server(&[]).await;
    server.put_environment(1, json!({})).await;
    server.put("/problems/p", sum_problem(json!({}))).await.expect(201);
    let right = server.hand_in("p", SUM, json!({"metadata": {"student": {"name": "Émilie 100%"}}})).await;
    let wrong = server.hand_in("p", "echo 4", json!({"key": "Team-Blue"})).await;
    let plain = server.submit(json!({"executionEnvironmentId": 1})).await;
    for id in [&right, &wrong, &plain] {
        server.ended(id).await;
    }
    let by_id = format!("search={}", plain.to_uppercase());
    for (query, expected) in [
        ("verdict=wrong_answer", &[&*wrong][..]),
        ("problem=p", &[&wrong, &right]),
        ("problem=p&verdict=OK", &[&right]),
        ("executionEnvironmentId=1", &[&plain]),
        ("search=team-BLUE", &[&wrong]),
        ("search=éMILIE", &[&right]),
        ("search=%25", &[&right]),
        ("search=student", &[]),
        (&by_id, &[&plain]),
    ] {
        assert_eq!(server.listed(query).await, expected, "{query}");
    }
    let listed = &server.get("/runs?search=100%25").await.expect(200)["runs"][0];
    assert_eq!((mark(listed), &listed["metadata"]["student"]["name"]), ("ok 1/1".into(), &json!("Émilie 100%")));
    server.get("/runs?verdict=good").await.expect_error(400, "verdict: must be one of");
}
