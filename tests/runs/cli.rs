//! `tidepool runs`.

use std::fs;

use serde_json::{Value, json};

use crate::{
    grading::{Grading, assert_verdicts},
    server,
    support::{Server, in_time},
};

/// The exit code, stdout and stderr.
async fn runs(server: &Server, arguments: &[&str]) -> (i32, String, String) {
    let output = in_time("the command", server.cli().arg("runs").args(arguments).output()).await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

fn write(server: &Server, files: &[(&str, &str)]) {
    for (name, text) in files {
        let path = server.directory().join(name);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
    }
}

#[tokio::test]
async fn submit_prints_a_table_of_verdicts_and_exits_by_them() {
    let server = server(&[]).await;
    write(&server, &[("it's a sum.sh", "read a b; echo $((a + b)); printf '\\033[2J' >&2")]);
    write(&server, &[("cases/2.in", "\u{feff}1 2\r\n"), ("cases/2.ANS", "\u{feff}3\r\n")]);
    let submit = ["submit", "it's a sum.sh", "--cases", "cases", "--time-limit", "100"];
    let (code, stdout, stderr) = runs(&server, &submit).await;
    assert!(code == 0 && stdout.trim_end().ends_with("ok, 1 of 1 passed"), "{stdout}{stderr}");

    write(&server, &[("cases/10.in", "2 2\n"), ("cases/10.out", "5\n")]);
    let (code, stdout, _) = runs(&server, &submit).await;
    let rows: Vec<Vec<&str>> = stdout.lines().take(3).map(|line| line.split_whitespace().take(2).collect()).collect();
    assert_eq!((code, rows), (4, vec![vec!["CASE", "VERDICT"], vec!["2", "ok"], vec!["10", "wrong_answer"]]));
    assert!(stdout.contains("line 1 differs") && !stdout.contains('\x1b'), "{stdout}");
}

#[tokio::test]
async fn submit_takes_folders_and_commands_and_saves_what_is_collected() {
    let server = server(&[]).await;
    write(&server, &[("src/lib/a.txt", "a"), ("src/.hidden", ""), ("cases/x/1.in", "b"), ("cases/x/1.out", "ab")]);
    let commands =
        ["--compile", "cp src/lib/a.txt built; test ! -e src/.hidden", "--command", "cat built - | tee both"];
    let rest = ["--cases", "cases", "--collect", "both", "--save", "saved", "--time-limit", "100", "--json"];
    let (code, stdout, stderr) = runs(&server, &[&["submit", "src"][..], &commands, &rest].concat()).await;
    assert_eq!(code, 0, "{stdout}{stderr}");
    assert_verdicts(&serde_json::from_str(&stdout).unwrap(), &["ok"]);
    assert_eq!(fs::read_to_string(server.directory().join("saved/x/1/both")).unwrap(), "ab");
}

#[tokio::test]
async fn a_mistake_is_named_and_nothing_is_submitted() {
    let server = server(&[]).await;
    write(&server, &[("a.sh", ""), ("notes.txt", ""), ("cases/1.out", "")]);
    for (arguments, words) in [
        (&["submit", "missing.c"][..], "missing.c"),
        (&["submit", "notes.txt"], "--command"),
        (&["submit", "a.sh", "--cases", "cases"], "1.in is missing"),
        (&["submit", "a.sh", "-e", "9"], "there is no environment 9"),
        (&["show", "0198c0de-0000-7000-8000-000000000000"], "no such run"),
    ] {
        let (code, _, stderr) = runs(&server, arguments).await;
        assert!(code == 1 && stderr.contains(words), "{arguments:?}: {code} {stderr}");
    }
    assert_eq!(server.listed("").await, [""; 0]);
}

#[tokio::test]
async fn runs_are_listed_cancelled_retried_and_shown() {
    let server = server(&[]).await;
    server.set_queue(false).await;
    let id = runs(&server, &["submit", "--command", "echo hi", "--key", "k", "--no-wait"]).await.1.trim().to_owned();
    let other = server.submit(json!({})).await;
    let (_, listed, _) = runs(&server, &["list", "--status", "queued", "--key", "k"]).await;
    assert!(listed.contains(&id) && !listed.contains(&other), "{listed}");

    assert_eq!(runs(&server, &["cancel", &id]).await.0, 0);
    server.set_queue(true).await;
    let (code, stdout, _) = runs(&server, &["retry", &id, "--json"]).await;
    let again: Value = serde_json::from_str(&stdout).unwrap();
    assert_eq!((code, &again["cases"][0]["stdout"]), (0, &json!("hi\n")));

    let again = again["id"].as_str().unwrap();
    let (code, _, stderr) = runs(&server, &["cancel", again]).await;
    assert!(code != 0 && stderr.contains("already done"), "{stderr}");
    assert!(runs(&server, &["show", again]).await.1.contains("ok, 1 of 1 passed"));
    assert!(runs(&server, &["show", &id]).await.1.contains("cancelled"));
}

#[tokio::test]
async fn an_answer_under_another_name_is_compared_or_named() {
    let server = server(&[]).await;
    write(
        &server,
        &[("a.sh", "echo 4"), ("known/1.in", ""), ("known/1.expected", "3"), ("odd/1.in", ""), ("odd/1.res", "3")],
    );
    let (code, stdout, _) = runs(&server, &["submit", "a.sh", "--cases", "known", "--time-limit", "100"]).await;
    assert!(code == 4 && stdout.contains("wrong_answer, 0 of 1 passed"), "{stdout}");
    let (code, _, stderr) = runs(&server, &["submit", "a.sh", "--cases", "odd"]).await;
    assert!(code == 1 && stderr.contains("1.res is not read as one"), "{stderr}");
}

#[tokio::test]
async fn submit_reads_a_source_whose_lines_end_in_cr() {
    let server = server(&[]).await;
    write(&server, &[("a.sh", "# Sum\rread a b\recho $((a + b))\r"), ("cases/1.in", "1 2\r"), ("cases/1.out", "3\r")]);
    let (code, stdout, stderr) = runs(&server, &["submit", "a.sh", "--cases", "cases", "--time-limit", "100"]).await;
    assert_eq!(code, 0, "{stdout}{stderr}");
}
