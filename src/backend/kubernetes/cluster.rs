//! What all parts of the backend share.

use parking_lot::Mutex;

use super::{client::Api, manifest::Template, objects::name_of, tracker::Tracker};
use crate::{
    config::{KubernetesSettings, Settings},
    model::RunnerId,
};

/// One namespace of a Kubernetes cluster.
pub struct Cluster {
    pub api: Api,
    pub settings: KubernetesSettings,
    pub template: Template,
    pub tracker: Mutex<Tracker>,
}

impl Cluster {
    /// Reads the pod template and the credentials. It sends no request.
    pub async fn new(all: &Settings) -> anyhow::Result<Self> {
        let settings = &all.kubernetes;
        Ok(Self {
            template: Template::load(settings, all.images.pull)?,
            api: Api::new(settings).await?,
            settings: settings.clone(),
            tracker: Mutex::new(Tracker::new(settings)),
        })
    }

    #[cfg(test)]
    pub fn with_defaults(api: Api) -> Self {
        let settings = KubernetesSettings::default();
        let template = Template::load(&settings, crate::config::PullPolicy::Always).unwrap();
        Self { api, template, tracker: Mutex::new(Tracker::new(&settings)), settings }
    }

    pub fn pod_path(&self, id: &RunnerId) -> String {
        self.api.path(&format!("pods/{}", name_of(id)))
    }

    pub fn service_path(&self, id: &RunnerId) -> String {
        self.api.path(&format!("services/{}", name_of(id)))
    }

    /// Where to create a pod. Validation is strict, so that a template's misspelt field is refused, not dropped.
    pub fn pod_creation_path(&self) -> String {
        self.api.path("pods?fieldValidation=Strict")
    }
}
