//! Where runners live. A backend makes sandboxes, stores small records and supplies byte streams.

mod binds;
mod blocking;
pub mod bootstrap;
mod capacity;
mod contract;
mod engine;
mod files;
pub mod kubernetes;
mod local;
pub mod nomad;
mod observed;
mod share;
mod slurm;

pub use capacity::{Capacity, raise_descriptor_limit};
pub use contract::{
    Backend, BackendError, ByteStream, Capabilities, EnvironmentStore, Finding, Hint, Leadership, Load, Parts, Phase,
    Progress, RecordStore, RunnerInfo, RunnerLimits, Severity,
};
pub use share::share;

use crate::config::{BackendKind, DataDir, Settings};

/// Opens the configured backend. It checks the host or the settings, and changes nothing that another server may be using.
pub async fn open(settings: &Settings, data: &DataDir) -> anyhow::Result<Parts> {
    raise_descriptor_limit();
    let parts = match settings.server.backend {
        BackendKind::Local => local::open(settings, data).await?,
        BackendKind::Nomad => nomad::open(settings, data).await?,
        BackendKind::Kubernetes => kubernetes::open(settings, data).await?,
        BackendKind::Slurm => slurm::open(settings, data).await?,
    };
    Ok(observed::observe(parts))
}

/// What the host or cluster has and lacks.
pub async fn diagnose(settings: &Settings, data: &DataDir) -> Vec<Finding> {
    match settings.server.backend {
        BackendKind::Local => local::diagnose(settings, data).await,
        BackendKind::Nomad => nomad::diagnose(settings, data).await,
        BackendKind::Kubernetes => kubernetes::diagnose(settings, data).await,
        BackendKind::Slurm => slurm::diagnose(settings, data).await,
    }
}
