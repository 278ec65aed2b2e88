//! Finds what a later OpenAPI document takes from the clients of an earlier one.

use std::collections::BTreeSet;

use serde_json::Value;

/// A document as flat statements, so that two documents compare as sets.
#[derive(Default)]
struct Statements {
    /// What a client may rely on, such as `post /runs body.files[].path takes string`.
    promises: BTreeSet<String>,
    /// What a client must do or cope with, each with the place that it is about.
    demands: BTreeSet<(String, String)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Request,
    Response,
}

/// Each way in which a client of `released` could fail against `now`.
pub fn breaks(released: &Value, now: &Value) -> Vec<String> {
    let released = Statements::of(released);
    let now = Statements::of(now);
    let mut breaks: Vec<_> = released.promises.difference(&now.promises).map(|gone| format!("gone: {gone}")).collect();
    for (place, demand) in now.demands.difference(&released.demands) {
        // A released client never reaches a place that is new itself.
        if released.promises.contains(place) {
            breaks.push(format!("new: {place} {demand}"));
        }
    }
    breaks
}

fn fields(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

impl Statements {
    fn of(document: &Value) -> Self {
        let mut statements = Self::default();
        for (path, methods) in fields(&document["paths"]) {
            for (method, operation) in fields(methods) {
                statements.add_operation(document, &format!("{method} {path}"), operation);
            }
        }
        statements
    }

    fn add_operation(&mut self, document: &Value, route: &str, operation: &Value) {
        self.promises.insert(route.into());
        if operation.get("security").is_none() {
            self.demands.insert((route.into(), "needs a token".into()));
        }
        for parameter in items(&operation["parameters"]) {
            let name = format!("{} parameter {}", parameter["in"], parameter["name"]).replace('"', "");
            if parameter["required"] == true {
                self.demands.insert((route.into(), format!("requires the {name}")));
            }
            self.add_schema(document, &format!("{route} {name}"), &parameter["schema"], Direction::Request);
        }
        if operation["requestBody"]["required"] == true {
            self.demands.insert((route.into(), "requires a body".into()));
        }
        for (media_type, content) in fields(&operation["requestBody"]["content"]) {
            self.add_schema(document, &format!("{route} {media_type} body"), &content["schema"], Direction::Request);
        }
        for (status, response) in fields(&operation["responses"]) {
            let place = format!("{route} {status}");
            self.promises.extend(fields(&response["headers"]).map(|(name, _)| format!("{place} header {name}")));
            for (media_type, content) in fields(&response["content"]) {
                self.add_schema(
                    document,
                    &format!("{place} {media_type} body"),
                    &content["schema"],
                    Direction::Response,
                );
            }
            self.promises.insert(place);
        }
    }

    fn add_schema(&mut self, document: &Value, place: &str, schema: &Value, direction: Direction) {
        assert!(place.len() < 1000, "a schema contains itself: {place}");
        self.promises.insert(place.into());
        if let Some(reference) = schema["$ref"].as_str() {
            self.add_schema(document, place, document.pointer(&reference[1..]).expect(reference), direction);
        }
        for part in ["allOf", "oneOf", "anyOf"].iter().flat_map(|keyword| items(&schema[keyword])) {
            self.add_schema(document, place, part, direction);
        }
        // `type` is one name or a list of names.
        for kind in items(&schema["type"]).chain([&schema["type"]]).filter_map(Value::as_str) {
            match direction {
                Direction::Request => self.promises.insert(format!("{place} takes {kind}")),
                Direction::Response => self.demands.insert((place.into(), format!("may be {kind}"))),
            };
        }
        self.promises.extend(items(&schema["enum"]).map(|value| format!("{place} has the value {value}")));
        for name in items(&schema["required"]) {
            match direction {
                Direction::Request => self.demands.insert((place.into(), format!("requires {name}"))),
                Direction::Response => self.promises.insert(format!("{place} always has {name}")),
            };
        }
        for (name, field) in fields(&schema["properties"]) {
            self.add_schema(document, &format!("{place}.{name}"), field, direction);
        }
        for (keyword, suffix) in [("items", "[]"), ("additionalProperties", ".*")] {
            if schema[keyword].is_object() {
                self.add_schema(document, &format!("{place}{suffix}"), &schema[keyword], direction);
            }
        }
    }
}
