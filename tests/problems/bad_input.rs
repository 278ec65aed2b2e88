//! Packages that must be refused, and packages that only look different.

use serde_json::json;

use crate::{
    fixtures::{Problems, SUM, SUM_PACKAGE, mark, server, stored_bytes, sum_package, sum_problem, zip},
    support::eventually,
};

const SCORING: (&str, &str) = ("problem.yaml", "problem_format_version: 2025-09\ntype: scoring");

#[tokio::test]
async fn a_bad_package_gets_400_that_names_the_entry_and_the_former_version_stays() {
    let limits =
        [("PROBLEMS_PACKAGE_SIZE", "100000"), ("PROBLEMS_PACKAGE_ENTRIES", "20"), ("RUNS_PROBLEM_OUTPUT_SIZE", "5000")];
    let server = server(&limits).await;
    let version = server.put_zip("p", sum_package(&[])).await.expect(201)["version"].clone();
    let (bytes, bomb, long) = (stored_bytes(&server), "0".repeat(100_000), "0".repeat(6000));
    let grouped = |settings| {
        [
            SCORING,
            ("data/secret/1.in", "-"),
            ("data/secret/1.ans", "-"),
            ("data/secret/g/1.in", ""),
            ("data/secret/g/1.ans", ""),
            ("data/secret/g/test_group.yaml", settings),
        ]
    };
    let refused: &[(&[(&str, &str)], &str)] = &[
        (&[("../outside", "")], "../outside: would lie outside"),
        (
            &[("data/secret/2.in", "-> ../../../outside"), ("data/secret/2.ans", "")],
            "data/secret/2.in: is a link that leads outside",
        ),
        (
            &[("attachments/zeros", &bomb)],
            "attachments/zeros: unpacks the package past 100000 (TIDEPOOL_PROBLEMS_PACKAGE_SIZE)",
        ),
        (&[("data/secret/1.ans", "-")], "data/secret/1.in: has no answer file data/secret/1.ans"),
        (&[("data/secret/2.ans", "")], "data/secret/2.ans: has no input file"),
        (&[("data/secret/1.ans", &long)], "data/secret/1.ans: has more bytes than a case may print"),
        (&[("data/secret/1.in", "-"), ("data/secret/1.ans", "-")], "data/secret: must hold at least one case"),
        (&[("data/extra/1.in", "")], "data/extra/1.in: is a case outside"),
        (&[("problem.yaml", "a: [")], "problem.yaml: is not valid YAML"),
        (&[("problem.yaml", "limits: {memroy: 5}")], "problem.yaml: limits.memroy is unknown"),
        (&[("problem.yaml", "limits: {time_limit: '1,5'}")], "limits.time_limit must be a number"),
        (&[("problem.yaml", "limits: {time_limit: 1e30}")], "limits.time_limit: must be a number of seconds"),
        (&[("problem.yaml", "limits: {memory: 512}")], "is 512 MB, and the limit of environment 0 is 256 MB"),
        (&[("problem.yaml", "limits: {output: 8}")], "limits.output is more than"),
        (&[("problem.yaml", "problem_format_version: 2031-01")], "2031-01"),
        (&[("problem.yaml", "type: submit-answer")], "type submit-answer is not supported"),
        (&[("problem.yaml", "grading: {objective: min}")], "grading.objective min is not supported"),
        (&[("problem.yaml", "validator_flags: float_tolerence 1")], "float_tolerence"),
        (&[("problem.yaml", "validation: custom")], "output_validators: is missing"),
        (
            &[("problem.yaml", "validation: custom"), ("output_validators/v.ml", "")],
            "output_validators/v.ml: is in no language",
        ),
        (&[("problem.yaml", "validation: custom"), ("output_validators/v.py", "#!/usr/bin/python2")], "is in python2"),
        (&[("output_validators/v.sh", "")], "output_validators/v.sh: would not be used"),
        (&[("static_validator/v.py", "")], "static_validator: is not supported"),
        (
            &[("data/secret/testdata.yaml", "grading: custom")],
            "data/secret/testdata.yaml: grading custom is not supported",
        ),
        (&[("data/secret/testdata.yaml", "grader_flags: median")], "unknown flag median"),
        (&[("data/secret/test_group.yaml", "max_score: 5")], "max_score is only for"),
        (&[("data/secret/testgroup.yaml", "")], "data/secret/testgroup.yaml"),
        (&grouped(""), "data/secret/g/test_group.yaml: max_score needs a number"),
        (&grouped("max_score: 101"), "its groups add up to 101"),
        (&grouped("max_score: 1\nrequire_pass: secret/z"), "require_pass has secret/z"),
        (&grouped("max_score: 1\nstatic_validation_score: 1"), "static_validation_score is unknown, or not supported"),
    ];
    for (changes, words) in refused {
        server.put_zip("p", sum_package(changes)).await.expect_error(400, words);
    }
    server
        .put_zip("p", zip((0..21).map(|name| (name, ""))))
        .await
        .expect_error(400, "TIDEPOOL_PROBLEMS_PACKAGE_ENTRIES");
    server.put_zip("p", "no zip").await.expect_error(400, "zip: cannot be read");
    server.put_zip("p", bomb + "0").await.expect_error(413, "TIDEPOOL_PROBLEMS_PACKAGE_SIZE");
    assert_eq!(server.problem("p").await["version"], version);
    assert_eq!(mark(&server.solve("p", SUM).await), "ok 1/1");
    eventually("no refused package leaves data", async || stored_bytes(&server) == bytes).await;
}

#[tokio::test]
async fn a_zip_that_understates_a_size_or_is_damaged_anywhere_is_never_misread() {
    let server = server(&[]).await;
    let clean = sum_package(&[("data/secret/1.in", &"7".repeat(70_001))]);
    let mut lying = clean.clone();
    for start in (0..clean.len() - 4).filter(|start| clean[*start..].starts_with(&70_001_u32.to_le_bytes())) {
        lying[start..start + 4].copy_from_slice(&5_u32.to_le_bytes());
    }
    server.put_zip("p", lying).await.expect_error(400, "data/secret/1.in: ");

    server.put_zip("p", clean.clone()).await.expect(201);
    let mut refusals = 0;
    for position in (0..clean.len()).step_by(5) {
        let mut damaged = clean.clone();
        damaged[position] ^= 0xff;
        let reply = server.put_zip("p", damaged).await;
        assert!(matches!(reply.status, 204 | 400), "byte {position}: {}", reply.text());
        refusals += usize::from(reply.status == 400);
        assert_eq!(server.get("/problems/p/cases/2/stdin").await.text(), "7".repeat(70_001), "byte {position}");
    }
    assert!(refusals > 10, "{refusals}");
}

#[tokio::test]
async fn a_package_from_windows_or_macos_or_inside_a_folder_is_the_same_version() {
    let server = server(&[]).await;
    let long = "1 2\n".repeat(100_000);
    let mut clean = SUM_PACKAGE.to_vec();
    clean[0].1 = "name: Süm\nvalidation: custom\nlimits:\n  time_limit: 50\n";
    clean.extend([
        ("data/secret/2.in", &*long),
        ("data/secret/2.ans", "3\n"),
        ("data/secret/testdata.yaml", "on_reject: continue\n"),
        ("output_validators/v/run", "#!/bin/sh\ncmp -s - \"$2\" && exit 42\nexit 43\n"),
    ]);
    let version = server.put_zip("p", zip(clean.clone())).await.expect(201)["version"].clone();
    let changed = |name: fn(&str) -> String, content: fn(&str) -> Vec<u8>| {
        clean.iter().map(move |(path, text)| (name(path), content(text)))
    };
    let same = |text: &str| text.as_bytes().to_vec();
    let litter =
        ["__MACOSX/sum/._problem.yaml", "sum/data/secret/._1.in", "sum/.DS_Store", "sum/output_validators/Thumbs.db"];
    let variants = [
        zip(changed(|path| format!("sum/{path}"), same).chain(litter.map(|name| (name.into(), vec![0, 5, 22, 7])))),
        zip(changed(
            |path| format!(r"Sum\{}", path.replace('/', r"\")),
            |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        )),
        zip(changed(
            |path| format!("./{path}"),
            |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        )
        .rev()),
        zip(changed(|path| if path.ends_with("run") { path.into() } else { path.to_uppercase() }, same)),
    ];
    for (index, variant) in variants.into_iter().enumerate() {
        server.put_zip("p", variant).await.expect(204);
        assert_eq!(server.problem("p").await["version"], version, "variant {index}");
    }
    assert_eq!(mark(&server.solve("p", SUM).await), "ok 1/1");
}

#[tokio::test]
async fn binary_data_keeps_its_bytes_and_so_does_text_on_request() {
    let server = server(&[]).await;
    for (query, saved) in [("", "\0\r\n"), ("?normalize=false", "\u{feff}a\r\n")] {
        let linked = [("pool/x", saved), ("data/secret/1.in", "-> ../../pool/x")];
        assert!(server.put_zip(&format!("p{query}"), sum_package(&linked)).await.status < 300);
        assert_eq!(server.get("/problems/p/cases/2/stdin").await.text(), saved);
    }
}

#[tokio::test]
async fn a_mistake_in_a_problems_json_names_its_field() {
    let server = server(&[]).await;
    for (changes, words) in [
        (json!({"source": "x"}), "source: belongs to a submission"),
        (json!({"accept": ["a", "../b"]}), "accept[1]: must stay"),
        (json!({"accept": []}), "accept: must have"),
        (json!({"sharedWith": ["a b"]}), "sharedWith[0]: must be"),
        (json!({"executionEnvironmentId": 9}), "no environment 9"),
        (json!({"timeLimit": 1e9}), "timeLimit: "),
        (json!({"case": []}), "unknown field `case`"),
    ] {
        server.put("/problems/p", sum_problem(changes)).await.expect_error(400, words);
    }
    server.put("/problems/p?sharedWith=a", sum_problem(json!({}))).await.expect_error(400, "sharedWith: ");
    server.put("/problems/..%2Fx", sum_problem(json!({}))).await.expect_error(400, "id: must be");
    assert_eq!(server.get("/problems").await.expect(200), json!({"problems": []}));
}
