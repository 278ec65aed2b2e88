//! The languages that an update finds in its trial runner.

use serde_json::json;

use crate::{
    fixtures::{own_environment, patient_server},
    support::environment,
};

#[tokio::test]
async fn an_update_finds_the_version_that_runners_have_and_it_survives_a_restart() {
    let mut server = patient_server().start().await;
    server.put_environment(0, json!({})).await;
    let runner = server.claim(0).await;
    let version = runner.sh(r#"printf %s "${BASH_VERSION%%(*}""#).await;

    server.put_environment(0, json!({"languages": ["bash"]})).await;
    assert_eq!(server.status(0).await["languageVersions"], json!({"bash": version}));
    assert!(!runner.is_gone().await, "a change of languages alone ends no lease");

    server.restart().await;
    assert_eq!(server.status(0).await["languageVersions"], json!({"bash": version}));
    server.put_environment(0, json!({"languages": null})).await;
    assert_eq!(server.status(0).await.get("languageVersions"), None);
}

#[tokio::test]
async fn a_named_language_that_commands_would_not_find_is_refused_and_a_star_leaves_it_out() {
    let own = own_environment(json!({})).await;
    let before = own.get().await;
    // With this PATH no image has Lua.
    let lacking = |languages| json!({"languages": languages, "variables": {"PATH": "/nowhere"}});
    let refusal = own.api.put(&own.path, environment(lacking(json!(["lua"])))).await;
    refusal.expect_error(400, "languages: the image lacks lua (its version command exited with code ");
    own.api.put(&own.path, environment(json!({"languages": ["cobol"]}))).await.expect_error(400, "bash, c, cpp");
    assert_eq!(own.get().await, before);

    own.put(lacking(json!(["*"]))).await;
    assert_eq!(own.api.status(own.id).await["languageVersions"].get("lua"), None);
}
