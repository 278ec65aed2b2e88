//! Environments, stored as ConfigMaps.

use std::collections::HashMap;

use http::Method;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::json;

use super::{
    client::Api,
    error::{Reason, Result},
    listing::{self, Selector},
    manifest,
    objects::{ConfigMap, ROLE},
};
use crate::model::{DamagedEnvironment, Environment, EnvironmentId, EnvironmentSpec, Pin, StoredEnvironments, stored};

const PREFIX: &str = "tidepool-environment-";
const KEY: &str = "environment.json";

/// The JSON in a ConfigMap.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    spec: EnvironmentSpec,
    #[serde(default)]
    pin: Pin,
    /// The image that the pin belongs to. It is kept apart, since an operator may edit the spec's.
    #[serde(default)]
    pinned_image: String,
}

/// Reads and writes the environments' ConfigMaps.
pub struct Environments {
    api: Api,
    /// The last readable version of each. It stays in use while an operator's edit has a mistake.
    last_readable: Mutex<HashMap<EnvironmentId, Environment>>,
}

impl Environments {
    pub fn new(api: Api) -> Self {
        Self { api, last_readable: Mutex::default() }
    }

    pub async fn load(&self) -> Result<StoredEnvironments> {
        let selector = format!("{ROLE}=environment");
        let maps: Vec<ConfigMap> =
            listing::list(&self.api, &self.api.path("configmaps"), Selector::Labels(&selector)).await?;
        let mut last_readable = self.last_readable.lock();
        let mut found = StoredEnvironments::default();
        for map in maps {
            let name = &map.metadata.name;
            let Some(id) = name.strip_prefix(PREFIX).and_then(|id| id.parse().ok()) else {
                tracing::warn!(name, "ignoring a ConfigMap with an environment's label: it is not named {PREFIX}<id>");
                continue;
            };
            match (read(id, &map), last_readable.get(&id)) {
                (Ok(environment), _) => found.readable.push(environment),
                (Err(problem), Some(earlier)) => {
                    tracing::warn!(name, problem, "ignoring the {KEY} of a ConfigMap");
                    found.readable.push(earlier.clone());
                }
                (Err(problem), None) => {
                    found.damaged.push(DamagedEnvironment { id, problem: format!("the ConfigMap {name}: {problem}") });
                }
            }
        }
        *last_readable = found.readable.iter().map(|environment| (environment.spec.id, environment.clone())).collect();
        Ok(found)
    }

    pub async fn store(&self, environment: &Environment) -> Result<()> {
        let Environment { spec, pin } = environment.clone();
        let id = spec.id;
        let text = stored::encode(&Stored { pinned_image: spec.image.clone(), spec, pin });
        let map = json!({
            "metadata": {"name": format!("{PREFIX}{id}"), "labels": {ROLE: "environment"}},
            "data": {KEY: text},
        });
        let api = &self.api;
        match api.send::<IgnoredAny>(Method::PATCH, &self.path(id), &map).await {
            Err(error) if error.is(Reason::NotFound) => api.send(Method::POST, &api.path("configmaps"), &map).await?,
            other => other?,
        };
        self.last_readable.lock().insert(id, environment.clone());
        Ok(())
    }

    pub async fn delete(&self, id: EnvironmentId) -> Result<()> {
        self.api.delete(&self.path(id), &json!({})).await?;
        self.last_readable.lock().remove(&id);
        Ok(())
    }

    fn path(&self, id: EnvironmentId) -> String {
        self.api.path(&format!("configmaps/{PREFIX}{id}"))
    }
}

/// Reads an environment's ConfigMap, or says how it is damaged.
fn read(id: EnvironmentId, map: &ConfigMap) -> Result<Environment, String> {
    let text = map.data.get(KEY).ok_or_else(|| format!("it has no {KEY}"))?;
    let text = crate::text::decode_lossy(text.as_bytes());
    let Stored { mut spec, mut pin, pinned_image } = stored::decode(&text).map_err(|error| error.to_string())?;
    spec.id = id;
    spec.validate().map_err(|invalid| invalid.to_string())?;
    manifest::check(&spec)?;
    if pinned_image != spec.image {
        pin.digest = None;
    }
    Ok(Environment { spec, pin })
}
