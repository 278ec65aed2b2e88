//! `PATCH /runners/{id}/files`.

use serde_json::json;

use crate::{
    differences::under_gvisor,
    fixtures::{noise, runner},
    support::{End, base64},
};

#[tokio::test]
async fn files_and_directories_get_poseidons_owners_and_modes() {
    let runner = runner().await;
    let copy = json!([
        {"path": "main.c", "content": base64("int x;\n")},
        {"path": "empty"},
        {"path": "null", "content": null},
        {"path": "tests/"},
        {"path": "./deep/er/file", "content": base64("z")},
    ]);
    assert!(runner.patch(json!({"delete": null, "copy": copy})).await.expect(204).is_null());
    assert_eq!(
        runner
            .sh("stat -c '%n %U:%G %a' tests deep deep/er; stat -c '%n %U:%G %a %s' main.c empty null deep/er/*")
            .await,
        "tests root:root 1777\ndeep root:root 755\ndeep/er root:root 755\n\
         main.c root:root 744 7\nempty root:root 744 0\nnull root:root 744 0\ndeep/er/file root:root 744 1\n"
    );
}

#[tokio::test]
async fn a_learner_can_add_files_beside_the_teachers_but_not_change_them() {
    let runner = runner().await;
    let copy =
        json!([{"path": "tests/"}, {"path": "tests/t", "content": base64("t")}, {"path": "t", "content": base64("t")}]);
    runner.patch(json!({"copy": copy})).await.expect(204);
    runner.sh("echo a >mine && echo a >tests/mine").await;
    for attempt in ["echo x >t", "rm -f t", "mv t u", "chmod 777 t", "rm -f tests/t", "mv tests u"] {
        assert_eq!(runner.run(attempt).await.end, End::Exit(1), "{attempt}");
    }
    assert_eq!(runner.sh("cat t tests/t").await, "tt");
    let (code, content) = if under_gvisor() { (0, "a\n") } else { (1, "t") };
    assert_eq!((runner.run("mv -f mine t").await.end, runner.read("t").await), (End::Exit(code), content.into()));
}

#[tokio::test]
async fn existing_files_are_replaced_whoever_made_them() {
    let runner = runner().await;
    runner.upload("teachers", "a long first version").await;
    runner.sh("echo a long first version >learners; chmod 666 learners; ln learners alias; mkfifo pipe").await;
    for name in ["teachers", "learners", "pipe"] {
        runner.upload(name, "new").await;
        assert_eq!(runner.sh(&format!("stat -c '%U %A' {name}; cat {name}")).await, "root -rwxr--r--\nnew");
    }
    assert_eq!(runner.read("alias").await, "a long first version\n");
}

#[tokio::test]
async fn deletes_come_first_are_recursive_and_may_miss() {
    let runner = runner().await;
    runner.sh("mkdir -p tree/a/b && touch tree/a/b/.c old other && chmod 0 tree/a").await;
    let body = json!({"copy": [{"path": "old", "content": base64("new")}], "delete": ["old", "tree", "no/such/path"]});
    runner.patch(body).await.expect(204);
    assert_eq!(runner.sh("ls -A; cat old").await.split_whitespace().collect::<Vec<_>>(), ["old", "other", "new"]);
}

#[tokio::test]
async fn the_one_pattern_spares_dot_files_and_every_other_name_is_literal() {
    let runner = runner().await;
    let names = async || runner.sh("ls -A1 --quoting-style=literal").await;
    runner.sh("mkdir d; touch .profile a.c '*.c' '*' d/.hidden d/x").await;
    runner.patch(json!({"delete": ["*.c", "*", "d/*", "?", "$(touch made)", "-rf"]})).await.expect(204);
    assert_eq!(runner.sh("echo * d/*").await, "a.c d d/x\n");
    runner.patch(json!({"delete": ["./*"]})).await.expect(204);
    assert_eq!(names().await, ".profile\n");
}

#[tokio::test]
async fn any_name_and_any_bytes_arrive_unchanged() {
    let runner = runner().await;
    let content = noise(3_000_001);
    runner.upload("big.bin", &content).await;
    assert!(runner.download("big.bin").await.body == content);
    for name in
        ["with space", "-dash", "it's \"quoted\"", "$(touch made)`x`", "grüße/日本語.txt", "a\\b", &"n".repeat(255)]
    {
        runner.upload(name, "line\r\n\0").await;
        assert_eq!(runner.read(name).await, "line\r\n\0", "{name}");
    }
    runner.download("made").await.expect(424);
}

#[tokio::test]
async fn an_absolute_path_means_the_runners_own_file_system() {
    let runner = runner().await;
    let on_the_host = runner.shared.server.directory().join("absolute/file");
    let path = on_the_host.to_str().unwrap();
    runner.upload(path, "inside").await;
    assert_eq!(runner.sh(&format!("cat '{path}'")).await, "inside");
    assert!(!on_the_host.exists());
    runner.patch(json!({"delete": [path]})).await.expect(204);
    runner.download(path).await.expect(424);
}

#[tokio::test]
async fn a_file_that_cannot_be_written_gives_500_and_the_others_still_are() {
    let runner = runner().await;
    let too_long = "n".repeat(300);
    for bad in ["/proc/version/file", &too_long] {
        let copy = json!([{"path": "before"}, {"path": bad}, {"path": "after"}]);
        let error = runner.patch(json!({"delete": ["./*"], "copy": copy})).await.expect_error(500, "Cannot open: ");
        assert!(error["errorCode"].is_string(), "{error}");
        assert_eq!(runner.sh("echo *").await, "after before\n");
    }
}

#[tokio::test]
async fn a_link_that_the_learner_left_is_replaced_and_never_followed() {
    let runner = runner().await;
    let on_the_host = runner.shared.server.directory().join("hosts-secret");
    std::fs::write(&on_the_host, "the host's").unwrap();
    runner.sudo("mkdir -m 700 vault; printf secret >vault/key").await;
    let links =
        format!("ln -s vault/key out.txt; ln -s vault dir; ln -s vault gone; ln -s '{}' host", on_the_host.display());
    runner.sh(&links).await;

    for link in ["out.txt", "dir/key", "host"] {
        runner.download(link).await.expect(424);
    }
    runner.download_privileged("host").await.expect(424);
    runner.patch(json!({"delete": ["gone/key", "gone/", "gone"]})).await.expect(204);
    for link in ["out.txt", "dir/key", "host"] {
        runner.upload(link, "new").await;
        assert_eq!(runner.read(link).await, "new");
    }
    assert_eq!(runner.sudo("stat -c %A out.txt dir | cut -c1; cat vault/*").await, "-\nd\nsecret");
    assert_eq!(std::fs::read_to_string(on_the_host).unwrap(), "the host's");
}

#[tokio::test]
async fn clicks_as_codeocean_sends_them_each_start_clean() {
    let runner = runner().await;
    for name in ["Foo", "Bar"] {
        let script = format!("(cd out && ls); echo {name} $1 | tee out/{name}.txt");
        let copy = json!([{"path": "out/"}, {"path": "run.sh", "content": base64(script)}]);
        runner.patch(json!({"delete": ["./*"], "copy": copy})).await.expect(204);
        assert_eq!(runner.sh(r#"bash run.sh CLASS_NAME="Test""#).await, format!("{name} CLASS_NAME=Test\n"));
        let listing = runner.list(&[]).await.expect(200);
        let written = format!("./out/{name}.txt");
        assert!(listing["files"].as_array().unwrap().iter().any(|file| file["name"] == written), "{listing}");
        assert_eq!(runner.read(&written).await, format!("{name} CLASS_NAME=Test\n"));
    }
}
