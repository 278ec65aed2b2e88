//! Uploads of folders whose paths are spelled oddly, as clients that join names produce them.

use serde_json::json;

use crate::{fixtures::runner, support::base64};

#[tokio::test]
async fn the_root_folder_can_be_uploaded_and_keeps_its_mode() {
    let runner = runner().await;
    let modes = async || runner.sh("stat -c '%U %a' / .. .").await;
    let before = modes().await;
    let copy = json!([{"path": "//"}, {"path": "/f.txt", "content": base64("text")}]);
    runner.patch(json!({"copy": copy})).await.expect(204);
    assert_eq!(runner.read("/f.txt").await, "text");
    for path in ["/", "///", "/./", "/../", "./", ".//", "../", "../../../", "a/../"] {
        runner.patch(json!({"copy": [{"path": path}]})).await.expect(204);
        assert_eq!(modes().await, before, "{path}");
    }
}

#[tokio::test]
async fn extra_slashes_and_dots_name_the_same_folder() {
    let runner = runner().await;
    let folders = ["a//", "./b/./", "c//d///", "e/x/../", "//tmp//f/"].map(|path| json!({"path": path}));
    runner.patch(json!({"copy": folders})).await.expect(204);
    runner.patch(json!({"copy": [{"path": "a//file", "content": base64("text")}]})).await.expect(204);
    assert_eq!(runner.sh("stat -c %a a b c/d e /tmp/f; cat a/file").await, "1777\n".repeat(5) + "text");
}
