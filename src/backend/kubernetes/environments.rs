//! Environments as ConfigMaps.

use std::collections::HashMap;

use http::Method;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::json;

use super::{
    Result,
    client::Api,
    manifest,
    objects::{ConfigMap, ROLE},
};
use crate::model::{Environment, EnvironmentId, EnvironmentSpec, Pin, stored};

const PREFIX: &str = "tidepool-environment-";
const KEY: &str = "environment.json";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    spec: EnvironmentSpec,
    #[serde(default)]
    pin: Pin,
    /// The image that the pin belongs to, since an operator may edit the spec's.
    #[serde(default)]
    pinned_image: String,
}

#[derive(Default)]
pub struct Environments {
    /// A slip in editing a ConfigMap must not look like its deletion, which would stop all claims.
    last_good: Mutex<HashMap<EnvironmentId, Environment>>,
}

impl Environments {
    pub async fn load(&self, api: &Api) -> Result<Vec<Environment>> {
        let selector = format!("{ROLE}=environment");
        let maps = api.list::<ConfigMap>(&api.path("configmaps"), &[("labelSelector", &selector)]).await?;
        let mut last_good = self.last_good.lock();
        let mut found = HashMap::new();
        for map in maps.items {
            let name = &map.metadata.name;
            let Some(id) = name.strip_prefix(PREFIX).and_then(|id| id.parse().ok()) else {
                tracing::warn!(name, "ignoring a ConfigMap with an environment's label: it is not named {PREFIX}<id>");
                continue;
            };
            let text = crate::text::decode_lossy(map.data.get(KEY).map_or("", String::as_str).as_bytes());
            let read = stored::decode(&text).map_err(|error| error.to_string()).and_then(|stored| adopt(id, stored));
            let environment = read.map(Some).unwrap_or_else(|problem| {
                tracing::warn!(name, problem, "ignoring the {KEY} of a ConfigMap");
                last_good.get(&id).cloned()
            });
            found.extend(environment.map(|environment| (id, environment)));
        }
        *last_good = found;
        Ok(last_good.values().cloned().collect())
    }

    pub async fn store(&self, api: &Api, environment: &Environment) -> Result<()> {
        let Environment { spec, pin } = environment.clone();
        let id = spec.id;
        let text = stored::encode(&Stored { pinned_image: spec.image.clone(), spec, pin });
        let map = json!({
            "metadata": {"name": format!("{PREFIX}{id}"), "labels": {ROLE: "environment"}},
            "data": {KEY: text},
        });
        match api.send::<IgnoredAny>(Method::PATCH, &path(api, id), &map).await {
            Err(error) if error.not_found() => api.send(Method::POST, &api.path("configmaps"), &map).await?,
            other => other?,
        };
        self.last_good.lock().insert(id, environment.clone());
        Ok(())
    }

    pub async fn delete(&self, api: &Api, id: EnvironmentId) -> Result<()> {
        api.delete(&path(api, id), &json!({})).await?;
        self.last_good.lock().remove(&id);
        Ok(())
    }
}

fn path(api: &Api, id: EnvironmentId) -> String {
    api.path(&format!("configmaps/{PREFIX}{id}"))
}

fn adopt(id: EnvironmentId, Stored { mut spec, mut pin, pinned_image }: Stored) -> Result<Environment, String> {
    spec.id = id;
    spec.validate().map_err(|invalid| invalid.to_string())?;
    manifest::check(&spec)?;
    if pinned_image != spec.image {
        pin.digest = None;
    }
    Ok(Environment { spec, pin })
}
