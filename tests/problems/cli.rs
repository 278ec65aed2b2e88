//! `tidepool problems`, and `tidepool runs submit --problem`.

use std::{fs, os::unix::fs::symlink};

use serde_json::{Value, json};

use crate::{
    fixtures::{Problems, SUM, SUM_PACKAGE, mark, server, sum_package, sum_problem, tidepool, write},
    grading::{Grading, column},
};

#[tokio::test]
async fn a_folder_of_cases_becomes_marks() {
    let server = server(&[]).await;
    let cases = [
        ("sum/1.in", "\u{feff}1 2\r\n"),
        ("sum/1.OUT", "3\r\n"),
        ("sum/secret/2.in", "2 2\n"),
        ("sum/secret/2.ans", "4\n"),
    ];
    write(server.directory(), &cases);
    write(server.directory(), &[("class/ada/sum.sh", SUM), ("class/bob/sum.sh", "echo 3")]);
    tidepool(&server, "problems put sum sum --share lms,tutor --accept sum.sh --cpu-time-limit 50", 0).await;
    assert!(tidepool(&server, "problems list", 0).await.0.contains("lms,tutor"));
    let shown = tidepool(&server, "problems show sum", 0).await.0;
    assert!(shown.lines().any(|line| line.starts_with("secret/2") && line.contains("true")), "{shown}");

    tidepool(&server, "runs submit --problem sum class/ada/sum.sh --key ada", 0).await;
    let (printed, _) = tidepool(&server, "runs submit --problem sum class/bob --key bob --metadata group=B", 4).await;
    assert!(printed.trim_end().ends_with("wrong_answer, 1 of 2 passed, score 1/2"), "{printed}");
    let listed = tidepool(&server, "runs list --problem sum --verdict wrong_answer --search b", 0).await.0;
    assert!(listed.contains("bob") && !listed.contains("ada "), "{listed}");
    let before: Value = serde_json::from_str(&tidepool(&server, "problems results sum --json", 0).await.0).unwrap();

    write(server.directory(), &[("sum/secret/2.in", "1 2\n"), ("sum/secret/2.ans", "3\n")]);
    tidepool(&server, "problems put sum sum --cpu-time-limit 50", 0).await;
    assert!(tidepool(&server, "problems regrade sum", 0).await.0.contains("queued again: 2"));
    for id in server.listed("").await {
        server.ended(&id).await;
    }
    tidepool(&server, "problems change sum --share", 0).await;
    assert_eq!(server.problem("sum").await["sharedWith"], json!([]));
    tidepool(&server, "problems delete sum", 0).await;
    let after: Value = serde_json::from_str(&tidepool(&server, "problems results sum --json", 0).await.0).unwrap();
    assert_eq!([&before[1], &after[1]].map(mark), ["wrong_answer 1/2", "ok 2/2"]);
    assert_eq!((&after[1]["submittedAt"], after.get(2)), (&before[1]["queuedAt"], None));
    assert!(tidepool(&server, "problems results sun", 1).await.1.contains("no problem"));
}

#[tokio::test]
async fn a_problems_folders_supply_its_cases_groups_files_and_checker() {
    let server = server(&[]).await;
    let problem = json!({"timeLimit": 100, "checker": {"protocol": "testlib"}, "cases": [{"name": "easy/2", "points": 3}],
        "groups": [{"name": "easy"}, {"name": "daunting", "points": 6, "requires": ["easy"]}]});
    let files = [
        ("p/problem.json", &*format!("\u{feff}{problem}")),
        ("p/cases/easy/1.in", "1"),
        ("p/cases/easy/2.in", "0"),
        ("p/cases/daunting/1.in", "1"),
        ("p/files/lib/note.txt", "1"),
        ("p/checker/same.sh", r#"cmp -s "$1" "$2""#),
    ];
    write(server.directory(), &files);
    tidepool(&server, "problems put p p", 0).await;
    let run = server.solve("p", "chmod u+w lib/note.txt; printf 0 > lib/note.txt; cat lib/note.txt").await;
    assert_eq!(
        (mark(&run), column(&run, "verdict")),
        ("wrong_answer 1/10".into(), json!(["ok", "wrong_answer", "skipped"]))
    );

    for (json, words) in [
        (r#"{"cases": [{"name": "easy/3"}]}"#, "case easy/3"),
        ("{}", "needs \"checker\""),
        (r#"{"timeLimit": "1"}"#, "timeLimit"),
    ] {
        write(server.directory(), &[("p/problem.json", json)]);
        let (_, error) = tidepool(&server, "problems put p p", 1).await;
        assert!(error.contains(words), "{error}");
    }
}

#[tokio::test]
async fn a_package_is_the_same_as_a_folder_and_as_a_zip() {
    let server = server(&[]).await;
    let folder = server.directory().join("sum");
    write(&folder, &SUM_PACKAGE);
    symlink("../sample", folder.join("data/secret/again")).unwrap();
    fs::write(server.directory().join("sum.KPP"), sum_package(&[("data/secret/again", "-> ../sample")])).unwrap();
    let (stored, warnings) = tidepool(&server, "problems put p sum", 0).await;
    assert!(stored.contains("cases: 3") && warnings.contains("lowered to 256 MB"), "{stored}{warnings}");
    assert_eq!(tidepool(&server, "problems put p sum.KPP", 0).await.0, stored);

    symlink("../../../sum.KPP", folder.join("data/secret/2.in")).unwrap();
    assert!(
        tidepool(&server, "problems put p sum", 1).await.1.contains("data/secret/2.in: is a link that leads outside")
    );
}

#[tokio::test]
async fn results_are_csv_in_which_no_text_is_a_formula() {
    let server = server(&[]).await;
    server.put("/problems/p", sum_problem(json!({}))).await.expect(201);
    let metadata = json!({"name": "Zoë, \"Z\"\n;=1", "=odd": " @SUM(A1)", "id": "00417", "late": -2, "tags": ["a"]});
    let id = server.hand_in("p", SUM, json!({"key": "=1+1", "metadata": metadata})).await;
    server.ended(&id).await;
    let (text, _) = tidepool(&server, "problems results p --csv", 0).await;
    assert!(text.starts_with('\u{feff}') && text.ends_with("\"\r\n"), "{text:?}");
    let mut reader = csv::Reader::from_reader(text.as_bytes());
    let rows: Vec<std::collections::HashMap<String, String>> = reader.deserialize().map(Result::unwrap).collect();
    let [row] = &rows[..] else { panic!("{text}") };
    for (name, expected) in [
        ("run", &*id),
        ("key", "'=1+1"),
        ("verdict", "ok"),
        ("score", "1"),
        ("metadata.name", "Zoë, \"Z\"\n;=1"),
        ("metadata.=odd", "' @SUM(A1)"),
        ("metadata.id", "'00417"),
        ("metadata.late", "-2"),
        ("metadata.tags", "[\"a\"]"),
    ] {
        assert_eq!(row[name], expected, "{name}");
    }
}

/// Each solution's result, from `verify --json`.
fn results(report: &Value) -> Vec<String> {
    let line = |row: &Value| {
        [&row["solution"], &row["result"], &row["reason"]].map(|cell| cell.as_str().unwrap_or_default()).join("|")
    };
    report["solutions"].as_array().unwrap().iter().map(line).collect()
}

#[tokio::test]
async fn verify_derives_a_time_limit_which_then_applies() {
    let server = server(&[]).await;
    let folder = server.directory().join("sum");
    write(&folder, &SUM_PACKAGE);
    let burns = format!("while read -ra stat < /proc/$$/stat; ((stat[13] + stat[14] < 15)); do :; done; {SUM}");
    let files = [
        ("problem.yaml", "limits: {time_multiplier: 10, time_safety_margin: 1.2}"),
        ("submissions/accepted/burns.sh", &*burns),
        ("submissions/accepted/sum.ml", ""),
        ("submissions/accepted/sum.c", ""),
        ("submissions/run_time_error/exits/main.sh", "exit 1"),
        ("submissions/time_limit_exceeded/spins.sh", "while :; do :; done"),
        ("submissions/unsorted/a.sh", ""),
        ("submissions/wrong_answer/three.sh", "echo 3"),
    ];
    write(&folder, &files);
    tidepool(&server, "problems put p sum", 0).await;
    let report: Value = serde_json::from_str(&tidepool(&server, "problems verify sum --json", 0).await.0).unwrap();
    let expected = [
        "accepted/burns.sh|agrees|",
        "accepted/sum.c|skipped|no environment serves c",
        "accepted/sum.ml|skipped|it is in no language of the catalogue",
        "run_time_error/exits|agrees|",
        "time_limit_exceeded/spins.sh|agrees|",
        "unsorted/a.sh|skipped|its folder stands for no verdict",
        "wrong_answer/three.sh|agrees|",
    ];
    assert_eq!(results(&report), expected);
    let limit = (report["solutions"][0]["cpuTimeMs"].as_f64().unwrap() / 100.0).ceil();
    assert!(limit >= 2.0 && report["cpuTimeLimit"] == limit && report["warnings"] == json!([]), "{report}");
    assert_eq!(fs::read_to_string(folder.join(".timelimit")).unwrap(), format!("{limit}\n"));
    assert_eq!(server.problem("p").await["cpuTimeLimit"], limit);
    assert_eq!(server.get("/problems").await.expect(200)["problems"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn verify_names_each_solution_that_differs_from_its_folder_or_its_rules() {
    let server = server(&[]).await;
    let folder = server.directory().join("sum");
    write(&folder, &SUM_PACKAGE);
    assert!(tidepool(&server, "problems verify sum", 1).await.1.contains("there are no solutions"));
    let rules = "accepted/two: {entrypoint: b.sh}\nrejected/*.{sh,c}: {score: [0, 1]}\n'*/sample.sh': {sample: {permitted: [WA]}}\nother: {score: 50}";
    let files = [
        ("problem.yaml", "problem_format_version: 2025-09\ntype: scoring\nlimits: {time_limit: 50}"),
        ("submissions/submissions.yaml", rules),
        ("submissions/accepted/broken.sh", "if"),
        ("submissions/accepted/three.sh", "echo 3"),
        ("submissions/accepted/two/a.sh", "exit 1"),
        ("submissions/accepted/two/b.sh", SUM),
        ("submissions/other/sum.sh", SUM),
        ("submissions/rejected/sample.sh", "echo 3"),
        ("submissions/wrong_answer/sum.sh", SUM),
    ];
    write(&folder, &files);
    let report: Value = serde_json::from_str(&tidepool(&server, "problems verify sum --json", 4).await.0).unwrap();
    let expected = [
        "accepted/broken.sh|differs|it does not compile",
        "accepted/three.sh|differs|case secret/1 is WA, and must be AC",
        "accepted/two|agrees|",
        "other/sum.sh|differs|the run scores 100, and must score from 50 to 50",
        "rejected/sample.sh|differs|case sample/1 is AC, and must be WA",
        "wrong_answer/sum.sh|differs|no case is WA",
    ];
    let found = results(&report);
    assert!(
        found.len() == expected.len() && found.iter().zip(expected).all(|(line, start)| line.starts_with(start)),
        "{found:#?}"
    );
}

#[tokio::test]
async fn verify_skips_a_solution_whose_entry_point_the_problem_does_not_take() {
    let server = server(&[]).await;
    let folder = server.directory().join("sum");
    write(&folder, &SUM_PACKAGE);
    let files = [
        ("problem.yaml", "problem_format_version: 2025-09\nlanguages: [bash]\nlimits: {time_limit: 50}"),
        ("submissions/submissions.yaml", "accepted/two: {entrypoint: b.sh}"),
        ("submissions/accepted/sum.sh", SUM),
        ("submissions/accepted/two/b.sh", SUM),
        ("submissions/accepted/two/main.sh", "exit 1"),
    ];
    write(&folder, &files);
    let report: Value = serde_json::from_str(&tidepool(&server, "problems verify sum --json", 0).await.0).unwrap();
    let found = results(&report);
    assert_eq!(found[0], "accepted/sum.sh|agrees|");
    assert!(found[1].starts_with("accepted/two|skipped|its entrypoint"), "{found:#?}");
}
