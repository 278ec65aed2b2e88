//! What all parts of the backend share: the client, the job template, and how the cluster counts memory.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use anyhow::Context;
use nomad_client_rs::job::ParseJobRequest;
use serde_json::Value;
use tokio::sync::OnceCell;

use super::{
    client::Client,
    error::{Result, one_line},
    job::{self, JobOptions, Template},
};
use crate::{
    backend::BackendError,
    config::NomadSettings,
    model::{Environment, EnvironmentSpec, Megabytes, Megahertz},
};

pub const NO_OVERSUBSCRIPTION: &str = "the cluster has no memory oversubscription, so each runner reserves its whole \
    memoryLimit and fewer fit; run `nomad operator scheduler set-config -memory-oversubscription=true`";

pub const OPEN_BRIDGE: &str = "on Nomad's own bridge, runners with network access reach private addresses and each other; \
    install the network from deploy/nomad and set TIDEPOOL_NOMAD_NETWORK_MODE=cni/tidepool";

/// One namespace of a Nomad cluster.
pub struct Cluster {
    pub client: Arc<Client>,
    pub settings: NomadSettings,
    hcl: String,
    /// The parsed `hcl`. Nomad does the parsing, so this is empty until Nomad has been reached.
    template: OnceCell<Template>,
    /// Whether the cluster ignores `memory_max`, so that a runner must reserve its whole limit.
    reserve_all: AtomicBool,
}

/// An environment that any valid template accepts. It is never run.
pub fn sample_environment(network_access: bool) -> Environment {
    let spec = EnvironmentSpec {
        image: "sample:1".into(),
        cpu_limit: Megahertz(20),
        memory_limit: Megabytes(256),
        network_access,
        ..EnvironmentSpec::default()
    };
    Environment { spec, ..Environment::default() }
}

/// Whether Nomad's warnings on a job say that its `memory_max` has no effect. Nomad gives no code for that.
pub fn ignores_memory_max(warnings: &str) -> bool {
    warnings.to_lowercase().contains("memory oversubscription is not enabled")
}

impl Cluster {
    pub fn new(settings: &NomadSettings) -> anyhow::Result<Self> {
        let hcl = match &settings.job_file {
            Some(path) => crate::text::read(path)
                .with_context(|| format!("cannot read the job file {} (TIDEPOOL_NOMAD_JOB_FILE)", path.display()))?,
            None => job::BUILT_IN.into(),
        };
        Ok(Self {
            client: Arc::new(Client::new(settings)?),
            settings: settings.clone(),
            hcl: crate::text::unix_line_ends(&hcl),
            template: OnceCell::new(),
            reserve_all: AtomicBool::new(false),
        })
    }

    /// The job template, if Nomad has parsed it yet.
    pub fn parsed_template(&self) -> Option<&Template> {
        self.template.get()
    }

    /// The job template. The first call that reaches Nomad has it parsed and validated.
    pub async fn template(&self) -> Result<&Template> {
        self.template.get_or_try_init(|| self.parse()).await.map_err(|error| match (error, &self.settings.job_file) {
            (BackendError::Rejected(cause), Some(path)) => BackendError::Rejected(format!(
                "cannot use the job file {} (TIDEPOOL_NOMAD_JOB_FILE): {cause}",
                path.display()
            )),
            (error, _) => error,
        })
    }

    async fn parse(&self) -> Result<Template> {
        // The job is not canonicalized, so that defaults such as the region stay the cluster's to fill in.
        let request =
            ParseJobRequest { job_hcl: Some(self.hcl.clone()), canonicalize: Some(false), ..Default::default() };
        let parsed: serde_json::Map<String, Value> = self.client.post("jobs/parse", &request).await?;
        let template = Template::new(parsed.into(), &self.settings);
        self.validate(&template.environment(&sample_environment(false), JobOptions::default())).await?;
        Ok(template)
    }

    /// Has Nomad check a job, and learns on the way whether it would honour its memory limit.
    pub async fn validate(&self, job: &Value) -> Result<()> {
        let validation = self.client.validate(job).await?;
        if let Some(errors) = validation.validation_errors.filter(|errors| !errors.is_empty()) {
            return Err(BackendError::Rejected(format!("Nomad says: {}", one_line(&errors.join("; ")))));
        }
        self.set_reserve_all(ignores_memory_max(&validation.warnings));
        Ok(())
    }

    pub fn set_reserve_all(&self, reserve_all: bool) {
        if !self.reserve_all.swap(reserve_all, Ordering::Relaxed) && reserve_all {
            tracing::warn!("{NO_OVERSUBSCRIPTION}");
        }
    }

    pub fn job_options(&self) -> JobOptions {
        JobOptions { reserve_all: self.reserve_all.load(Ordering::Relaxed), pull: false }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_file_gets_unix_line_ends() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for saved in ["\u{feff}# a\r\njob {}\r\n", "# a\rjob {}\r"] {
            std::fs::write(&file, saved).unwrap();
            let settings = NomadSettings { job_file: Some(file.path().into()), ..NomadSettings::default() };
            assert_eq!(Cluster::new(&settings).unwrap().hcl, "# a\njob {}\n");
        }
    }
}
