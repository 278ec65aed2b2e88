//! Environments as people write them in a file, and how they differ from the server's.

use std::{collections::BTreeSet, fmt, path::Path};

use anyhow::{Context, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use utoipa::{PartialSchema, ToSchema};

use super::output::cell;
use crate::{
    config::{self, Value as _, folded, nearest, parse_yaml, read_text},
    model::{EnvironmentId, EnvironmentSpec, FieldChange},
};

/// An environment's fields, as JSON.
pub type Fields = Map<String, Value>;

/// Reads the environments in a file. It holds one environment, a list, or what `GET /execution-environments` answers.
pub fn read(path: &Path) -> anyhow::Result<Vec<Fields>> {
    let text = read_text(path)?;
    // JSON may be indented with tabs, which YAML forbids.
    let documents =
        serde_json::from_str(&text).map(|document| vec![document]).or_else(|_| parse_yaml::<Value>(&text, path))?;
    let mut entries = Vec::new();
    for document in documents {
        let wrapped = document.as_object().filter(|object| object.len() == 1).and_then(|object| object.iter().next());
        let wrapped =
            wrapped.filter(|(name, _)| ["executionenvironments", "environments"].contains(&folded(name).as_str()));
        match wrapped.map_or(&document, |(_, inner)| inner) {
            Value::Array(list) => entries.extend(list.iter().cloned()),
            Value::Null => {}
            one => entries.push(one.clone()),
        }
    }
    ensure!(!entries.is_empty(), "{} holds no environment", path.display());
    let mut ids = BTreeSet::new();
    let entry = |(number, entry): (usize, Value)| {
        let fields = serde_json::from_value(entry)
            .map_err(|_| anyhow!("it must have fields such as id and image"))
            .and_then(canonical);
        let fields = fields.and_then(|fields| {
            let id = fields.get("id").context("it has no id")?;
            ensure!(ids.insert(id.to_string()), "the id {id} is used twice");
            Ok(fields)
        });
        fields.with_context(|| format!("entry {number} of {}", path.display()))
    };
    (1..).zip(entries).map(entry).collect()
}

/// Gives names their proper letter case, and values the type that the API's schema asks for.
pub fn canonical(fields: Fields) -> anyhow::Result<Fields> {
    let mut named = Vec::new();
    EnvironmentSpec::schemas(&mut named);
    let named: Fields = named.into_iter().map(|(name, schema)| (name, json!(schema))).collect();
    Ok(serde_json::from_value(conform(fields.into(), &json!(EnvironmentSpec::schema()), &named, "")?)?)
}

fn conform(value: Value, schema: &Value, named: &Fields, path: &str) -> anyhow::Result<Value> {
    if let Some(name) = schema["$ref"].as_str().and_then(|reference| reference.rsplit('/').next()) {
        return conform(value, named.get(name).unwrap_or_default(), named, path);
    }
    if let Some(inner) =
        schema["oneOf"].as_array().and_then(|choices| choices.iter().find(|choice| choice["type"] != "null"))
    {
        return conform(value, inner, named, path);
    }
    let is = |name: &str| {
        schema["type"] == name || schema["type"].as_array().is_some_and(|types| types.contains(&name.into()))
    };
    let refuse = |problem: String| anyhow!("{path} {problem}");
    Ok(match value {
        Value::Object(object) => {
            let mut conformed = Fields::new();
            for (written, value) in object {
                let within = |name: &str| if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") };
                let (name, schema) =
                    match schema["properties"].as_object().and_then(|known| nearest(&written, known.keys())) {
                        Some((name, 0)) => (name.clone(), &schema["properties"][name]),
                        Some((meant, 1..=3)) => bail!("{} is not a field; did you mean {meant}?", within(&written)),
                        Some(_) => bail!("{} is not a field", within(&written)),
                        None => (written, &schema["additionalProperties"]),
                    };
                let value = conform(value, schema, named, &within(&name))?;
                ensure!(conformed.insert(name.clone(), value).is_none(), "{} is given twice", within(&name));
            }
            conformed.into()
        }
        Value::Array(items) => {
            items.into_iter().map(|item| conform(item, &schema["items"], named, path)).collect::<Result<_, _>>()?
        }
        // A variable's value is taken as written. YAML reads 1.10, 022 and `on` as other values, so those need quotes.
        Value::String(text) if path.starts_with("variables.") => text.into(),
        _ if path.starts_with("variables.") => return Err(refuse("must be text: put its value in quotes".into())),
        Value::String(text) if path == "setup" => text.into(),
        Value::String(text) if is("array") && path == "languages" => {
            text.split(',').map(|id| Value::from(id.trim())).collect()
        }
        Value::String(text) if is("integer") => <u32 as config::Value>::parse(text.trim(), "").map_err(refuse)?.into(),
        Value::String(text) if is("boolean") => bool::parse(text.trim(), "").map_err(refuse)?.into(),
        Value::String(text) => text.trim().into(),
        scalar @ (Value::Number(_) | Value::Bool(_)) if is("string") => scalar.to_string().into(),
        other => other,
    })
}

/// What putting an environment would do.
#[derive(Serialize)]
pub struct Plan {
    pub id: EnvironmentId,
    action: &'static str,
    pub changes: Vec<FieldChange>,
    #[serde(flatten)]
    pub outlook: Outlook,
    /// The `ETag` of the environment that the plan starts from.
    #[serde(skip)]
    pub entity_tag: Option<String>,
    #[serde(skip)]
    pub body: Fields,
}

/// What the server's dry run adds to a plan.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outlook {
    pub ends_leases: usize,
    warnings: Vec<String>,
}

impl Plan {
    /// Plans to apply `wanted` to `former`. A field that `wanted` lacks keeps its value, or gets the
    /// usual one in a new environment.
    pub fn new(wanted: Fields, former: Option<&Value>) -> anyhow::Result<Self> {
        let usual = json!({"prewarmingPoolSize": 1, "cpuLimit": 20, "memoryLimit": 256, "networkAccess": false, "exposedPorts": []});
        let mut body: Fields = serde_json::from_value(former.cloned().unwrap_or(usual))?;
        body.extend(wanted);
        // A section left empty in YAML reads as null.
        body.entry("exposedPorts").and_modify(|ports| *ports = if ports.is_null() { json!([]) } else { ports.take() });
        let spec = parse(&body).with_context(|| format!("environment {}", cell(body.get("id").unwrap_or_default())))?;
        let former_spec = former.map(EnvironmentSpec::deserialize).transpose()?;
        let changes = spec.changes_from(former_spec.as_ref());
        let action = match former {
            None => "create",
            Some(_) if changes.is_empty() => "unchanged",
            Some(_) => "update",
        };
        Ok(Self { id: spec.id, action, changes, outlook: Outlook::default(), entity_tag: None, body })
    }
}

fn parse(body: &Fields) -> anyhow::Result<EnvironmentSpec> {
    let spec: EnvironmentSpec = serde_path_to_error::deserialize(Value::from(body.clone()))?;
    spec.validate()?;
    Ok(spec)
}

/// "1 lease" or "2 leases".
pub fn leases(count: usize) -> String {
    format!("{count} {}", if count == 1 { "lease" } else { "leases" })
}

/// A value for a line of a plan. Text with line breaks is quoted, so that it cannot pass for further fields.
fn one_line(value: &Value) -> String {
    if value.as_str().is_some_and(|text| text.contains('\n')) { value.to_string() } else { cell(value) }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "environment {}: {}", self.id, self.action)?;
        for FieldChange { field, from, to } in &self.changes {
            match from {
                Value::Null => write!(f, "\n  {field}: {}", one_line(to))?,
                from => write!(f, "\n  {field}: {} -> {}", one_line(from), one_line(to))?,
            }
        }
        for warning in &self.outlook.warnings {
            write!(f, "\n  warning: {warning}")?;
        }
        if self.outlook.ends_leases > 0 {
            write!(f, "\n  ends {}", leases(self.outlook.ends_leases))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_shows_a_setup_of_several_lines_as_written_and_on_one_line() {
        let wanted = serde_json::from_value(json!({"id": 1, "image": "host", "setup": "a\nb\n"})).unwrap();
        let shown = Plan::new(canonical(wanted).unwrap(), None).unwrap().to_string();
        assert_eq!(shown.lines().last(), Some(r#"  setup: "a\nb\n""#));
    }

    crate::fuzz::target!(fuzzed_files_are_refused_or_settle_after_one_apply);
    fn fuzzed_files_are_refused_or_settle_after_one_apply() -> crate::fuzz::Target {
        let file = tempfile::NamedTempFile::new().unwrap();
        let sample = "environments:\n- {id: '1', Image: 3, memory-limit: 64, networkAccess: on, exposedPorts: [80]}\n---\n\
                      id: 2\nimage: a\nplacement:\n  nodeSelector: {a: 1}\nvariables: {A: ' b'}\nlanguages: c, go\n";
        crate::fuzz::text(300, &[sample], move |text| {
            std::fs::write(&file, text).unwrap();
            let settles = |wanted: Fields| {
                let Ok(plan) = Plan::new(wanted.clone(), None) else { return false };
                let stored = json!(serde_json::from_value::<EnvironmentSpec>(plan.body.into()).unwrap());
                assert_eq!(Plan::new(wanted, Some(&stored)).unwrap().action, "unchanged");
                true
            };
            read(file.path()).is_ok_and(|entries| entries.into_iter().all(settles))
        })
    }
}
