//! Listing and downloading files.

use serde_json::{Value, json};

use crate::{
    differences::under_gvisor,
    fixtures::runner,
    support::{Runner, merged},
};

const UNREADABLE: &str = "file not found or insufficient permissions";

async fn entries(runner: &Runner, query: &[(&str, &str)]) -> Vec<Value> {
    let mut files = runner.list(query).await.expect(200)["files"].as_array().expect("files").clone();
    files.sort_by(|a, b| a["name"].as_str().cmp(&b["name"].as_str()));
    files
}

async fn names(runner: &Runner, query: &[(&str, &str)]) -> Vec<String> {
    entries(runner, query).await.iter().map(|file| file["name"].as_str().unwrap().into()).collect()
}

#[tokio::test]
async fn an_entry_has_the_fields_that_ls_would_show() {
    let runner = runner().await;
    assert_eq!(runner.list(&[]).await.expect(200), json!({"files": []}));
    runner.patch(json!({"copy": [{"path": "dir/"}]})).await.expect(204);
    runner.upload("file", "12345").await;
    let learner = runner.sh("ln -s file link; mkfifo -m 640 pipe; id -un; id -gn").await;
    let (user, group) = learner.trim().split_once('\n').unwrap();
    runner.sudo("touch -h -d @1700000000 *").await;

    let found = entries(&runner, &[]).await;
    let entry = |name, kind, size: Value, permissions, owner, group| {
        json!({"name": name, "entryType": kind, "size": size, "modificationTime": 1_700_000_000,
            "permissions": permissions, "owner": owner, "group": group})
    };
    assert_eq!(
        found,
        [
            entry("./dir", "d", found[0]["size"].as_u64().unwrap().into(), "rwxrwxrwt", "root", "root"),
            entry("./file", "-", 5.into(), "rwxr--r--", "root", "root"),
            merged(entry("./link", "l", 4.into(), "rwxrwxrwx", user, group), json!({"linkTarget": "file"})),
            entry("./pipe", "p", 0.into(), "rw-r-----", user, group),
        ]
    );
}

#[tokio::test]
async fn names_follow_the_path_as_it_was_given() {
    let runner = runner().await;
    runner.sh("mkdir -p src/lib .git; touch src/main.c src/lib/a src/.hidden .git/config; ln -s src link").await;
    assert_eq!(names(&runner, &[]).await, ["./link", "./src", "./src/lib", "./src/lib/a", "./src/main.c"]);
    for path in ["src", "src/", "./src", "/workspace/src"] {
        let start = path.trim_end_matches('/');
        assert_eq!(
            names(&runner, &[("path", path)]).await,
            ["lib", "lib/a", "main.c"].map(|rest| format!("{start}/{rest}"))
        );
        assert_eq!(names(&runner, &[("path", path), ("recursive", "false")]).await, ["lib", "main.c"]);
    }
    for path in ["src/main.c", "./src/main.c", "link", "/workspace/link", "src/.hidden"] {
        for recursive in ["true", "false"] {
            assert_eq!(names(&runner, &[("path", path), ("recursive", recursive)]).await, [path]);
        }
    }
    assert!(names(&runner, &[("path", "/"), ("recursive", "false")]).await.contains(&"workspace".into()));
}

#[tokio::test]
async fn odd_names_and_link_loops_give_a_finite_listing() {
    let runner = runner().await;
    runner.sh(r"touch $'bad\xffbyte' $'two\nlines' 'a -> b'; ln -s . here; ln -s ping pong; ln -s pong ping").await;
    assert_eq!(
        names(&runner, &[]).await,
        ["./a -> b", "./bad\u{fffd}byte", "./here", "./ping", "./pong", "./two\nlines"]
    );
    runner.download("ping").await.expect_error(424, UNREADABLE);
}

#[tokio::test]
async fn a_download_has_poseidons_headers() {
    let runner = runner().await;
    runner.sh("mkdir out; printf 'abc' >out/plot.png; : >empty; ln -s out/plot.png link").await;
    for (path, content) in [("out/plot.png", "abc"), ("./empty", ""), ("link", "abc")] {
        let reply = runner.download(path).await;
        assert_eq!((reply.status, reply.text()), (200, content.into()));
        assert_eq!(reply.header("Content-Type"), "application/octet-stream");
        assert_eq!(reply.header("Content-Length"), content.len().to_string());
        assert_eq!(reply.header("Content-Disposition"), format!("attachment; filename=\"{path}\""));
    }
}

#[tokio::test]
async fn a_name_with_a_quote_or_a_line_break_gives_a_valid_header() {
    let runner = runner().await;
    for name in ["a\"; b=\"c", "a\r\nSet-Cookie: x=1", "back\\", "grüße"] {
        runner.upload(name, "x").await;
        let reply = runner.download(name).await;
        assert_eq!((reply.status, reply.text(), reply.header("Set-Cookie")), (200, "x".into(), String::new()));
        let header = reply.header("Content-Disposition");
        let unescaped = header.replace("\\\\", "").replace("\\\"", "");
        let parts: Vec<_> = unescaped.split('"').collect();
        let [before, _, after] = parts[..] else { panic!("not one quoted name: {header}") };
        assert!(
            before == "attachment; filename=" && (after.is_empty() || after.starts_with("; filename*=")),
            "{header}"
        );
    }
}

#[tokio::test]
async fn what_is_missing_or_is_no_file_gives_424() {
    let runner = runner().await;
    runner.sh("mkfifo pipe; mkdir dir; ln -s nothing dangling").await;
    for path in ["missing", "pipe", "dir", "dangling", "/dev/zero", "/dev/null"] {
        runner.download(path).await.expect_error(424, UNREADABLE);
    }
    runner.list(&[("path", "missing")]).await.expect_error(424, UNREADABLE);
}

#[tokio::test]
async fn only_a_privileged_request_sees_what_the_learner_cannot() {
    let runner = runner().await;
    runner.sudo("mkdir -m 700 vault; printf secret | tee vault/key >own; chmod 600 own").await;
    for path in ["own", "vault/key"] {
        runner.download(path).await.expect_error(424, UNREADABLE);
        assert_eq!(runner.download_privileged(path).await.text(), "secret");
    }
    runner.list(&[("path", "vault")]).await.expect_error(424, UNREADABLE);
    assert_eq!(names(&runner, &[]).await, ["./own", "./vault"]);
    assert_eq!(names(&runner, &[("privilegedExecution", "true")]).await, ["./own", "./vault", "./vault/key"]);
}

#[tokio::test]
async fn proc_shows_what_a_process_of_the_learners_would_see() {
    let runner = runner().await;
    runner.upload("here", "here").await;
    assert_eq!(runner.read("/proc/self/cwd/here").await, "here");
    assert_eq!(entries(&runner, &[("path", "/proc/self/cwd")]).await[0]["linkTarget"], "/workspace");
    assert_eq!(runner.download("/proc/1/environ").await.status, if under_gvisor() { 200 } else { 424 });
    for path in ["/proc/1/cwd/here", "/proc/1/root/workspace/here"] {
        runner.download(path).await.expect_error(424, UNREADABLE);
    }
    runner.list(&[("path", "/proc/1/cwd/")]).await.expect_error(424, UNREADABLE);
}

#[tokio::test]
async fn a_download_that_is_abandoned_or_stalls_holds_up_nothing() {
    let runner = runner().await;
    runner.sh("truncate -s 500M sparse").await;
    let request = runner.request(reqwest::Method::GET, "/files/raw?path=sparse");
    let mut stalled = request.send().await.unwrap();
    assert_eq!(stalled.content_length(), Some(500 << 20));
    assert!(stalled.chunk().await.unwrap().is_some());
    assert_eq!(runner.sh("echo fine").await, "fine\n");
    drop(stalled);
    runner.upload("next", "next").await;
    assert_eq!(runner.read("next").await, "next");
}
