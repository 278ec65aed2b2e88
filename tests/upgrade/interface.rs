//! No released route, field, status, setting or flag is gone.

use std::{fs, process::Command};

use serde_json::{Value, json};
use tidepool::config::{Settings, Sources, variable};

use crate::{
    fixture, openapi,
    support::{Server, binary},
};

fn released_document() -> Value {
    serde_saphyr::from_str(&fs::read_to_string(fixture::path("openapi.yaml")).unwrap()).unwrap()
}

#[tokio::test]
async fn every_released_route_field_and_status_is_still_there() {
    let server = Server::start().await;
    let now: Value = serde_saphyr::from_str(&server.get("/openapi.yaml").await.text()).unwrap();
    let mut breaks = openapi::breaks(&released_document(), &now);
    // This route returns a request as it was sent. Only one with `language`, which no released client sends, can
    // lack these two fields.
    let echo = "get /api/v1/runs/{id}/request 200 application/json body";
    for field in ["command", "executionEnvironmentId"] {
        let accepted = [format!("gone: {echo} always has \"{field}\""), format!("new: {echo}.{field} may be null")];
        breaks.retain(|found| !accepted.contains(found));
    }
    assert!(breaks.is_empty(), "released clients could break:\n{}", breaks.join("\n"));
}

#[test]
fn the_comparison_notices_each_kind_of_break() {
    let released = released_document();
    let breaks_after = |pointer: &str, value: Option<Value>| {
        let mut changed = released.clone();
        let (parent, name) = pointer.rsplit_once('/').unwrap();
        let parent = changed.pointer_mut(parent).and_then(Value::as_object_mut).expect(pointer);
        match value {
            Some(value) => drop(parent.insert(name.into(), value)),
            None => drop(parent.remove(name).expect(pointer)),
        }
        openapi::breaks(&released, &changed).join("\n")
    };
    let string = || Some(json!({"type": "string"}));
    for (pointer, value, words) in [
        ("/paths/~1api~1v1~1queue/delete", None, "gone: delete /api/v1/queue"),
        ("/paths/~1api~1v1~1runs/post/responses/409", None, "gone: post /api/v1/runs 409"),
        ("/paths/~1api~1v1~1runs/get/parameters", None, "query parameter cursor"),
        ("/components/schemas/RunFile/properties/mode", None, "body.cases[].files[].mode"),
        ("/components/schemas/RunFile/required", Some(json!(["path", "text"])), "body.files[] requires \"text\""),
        ("/components/schemas/StepResult/properties/stderr", None, "body.compile.stderr"),
        ("/components/schemas/StepResult/required", None, "always has \"stdout\""),
        ("/components/schemas/StepResult/properties/memoryKb", string(), "memoryKb may be string"),
        ("/components/schemas/Verdict/enum", Some(json!(["ok"])), "has the value \"time_limit\""),
    ] {
        assert!(breaks_after(pointer, value).contains(words), "changing {pointer} went unnoticed");
    }
    assert_eq!(breaks_after("/components/schemas/RunFile/properties/added", string()), "");
}

#[test]
fn every_released_setting_is_still_read_under_each_of_its_names() {
    let file = tempfile::Builder::new().suffix(".toml").tempfile().unwrap();
    for setting in fixture::json("settings.json").as_array().unwrap() {
        let key = setting["key"].as_str().unwrap();
        let mut declared = Settings::SECTIONS.iter().flat_map(|(_, declarations)| *declarations);
        let now = declared.find(|declaration| declaration.key == key).unwrap_or_else(|| panic!("{key} is gone"));
        assert_eq!(variable(key), setting["variable"]);
        if let Some(alias) = setting["alias"].as_str() {
            assert_eq!(now.alias, Some(alias), "{alias} no longer sets {key}");
        }
        fs::write(&file, format!("{key} = {}", setting["default"])).unwrap();
        let loaded = Sources::gather(Some(file.path()), &[].into()).and_then(|sources| Settings::load(&sources));
        loaded.unwrap_or_else(|error| panic!("{key} no longer takes its released default: {error}"));
    }
}

#[test]
fn every_released_command_and_flag_is_still_there() {
    for (command, flags) in fixture::json("flags.json").as_object().unwrap() {
        let help = Command::new(binary()).args(command.split_whitespace()).arg("--help").output().unwrap();
        assert!(help.status.success(), "`tidepool {command}` is gone");
        let help = String::from_utf8(help.stdout).unwrap();
        let words: Vec<&str> = help.split(|c: char| !c.is_alphanumeric() && c != '-').collect();
        for flag in flags.as_array().unwrap() {
            assert!(words.contains(&flag.as_str().unwrap()), "{flag} of `tidepool {command}` is gone");
        }
    }
}
