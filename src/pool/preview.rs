//! The dry run of an update: what it would change, and which of its values would not apply as written.

use jiff::Timestamp;
use serde::Serialize;
use tokio::time::Instant;
use utoipa::ToSchema;

use super::{agent_link::AgentLink, capacity, handle::Pool, types::PoolError};
use crate::{
    backend::{Backend, Capacity, RunnerLimits},
    model::{Environment, EnvironmentId, EnvironmentSpec, FieldChange},
};

/// What an update would do.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = EnvironmentPreview)]
pub struct Preview {
    /// The fields whose values would change, in the order of their names.
    pub changes: Vec<FieldChange>,
    /// The clients' leases that would drain or time out. The image's tag is not resolved again, so a
    /// tag that has moved ends leases that are not counted here.
    pub ends_leases: usize,
    /// Each starts with the field whose value would not apply as written, and a colon.
    pub warnings: Vec<String>,
    /// How many of its learners fit at once, if no other environment has runners.
    pub capacity: Capacity,
}

impl<L: AgentLink> Pool<L> {
    /// Says what `put_environment` would do with the same arguments. It pulls no image and starts no runner.
    pub async fn preview_environment(
        &self,
        id: EnvironmentId,
        keep_leases: bool,
        edit: impl FnOnce(Option<&EnvironmentSpec>) -> Result<EnvironmentSpec, PoolError>,
    ) -> Result<Preview, PoolError> {
        let (backend, former) = (self.shared.parts.backend.as_ref(), self.present(id).await?);
        let former_spec = former.as_ref().map(|former| &former.spec);
        let spec = EnvironmentSpec { id, ..edit(former_spec)? };
        self.validate(&spec)?;
        backend.check(&spec).map_err(PoolError::Invalid)?;
        if former.is_none() && self.shared.served.read().len() >= self.shared.rules.pool.max_environments.as_usize() {
            return Err(self.too_many_environments());
        }

        let changes = spec.changes_from(former_spec);
        let capacity = capacity::of_environment(&spec, backend, &self.shared.rules);
        let warnings = warnings(&spec, backend, &capacity, Timestamp::now());
        let drains = !keep_leases && former.is_some_and(|former| renews_runners(&former, &spec, backend));
        let ends_leases = self.read(move |machine| machine.leases_ended_by(&spec, drains, Instant::now())).await?;
        Ok(Preview { changes, ends_leases, warnings, capacity })
    }
}

/// Whether the update replaces the runners, as far as that is known without resolving the image.
fn renews_runners(former: &Environment, spec: &EnvironmentSpec, backend: &dyn Backend) -> bool {
    // Without a digest to compare, a PUT that changes nothing counts as a new image.
    let counts_as_new_image = former.pin.digest.is_none() && former.spec == *spec;
    former.spec.shape() != spec.shape() || counts_as_new_image || backend.image_changed(former)
}

fn warnings(spec: &EnvironmentSpec, backend: &dyn Backend, capacity: &Capacity, now: Timestamp) -> Vec<String> {
    let mut warnings = limit_warnings(spec, backend.limits(spec));
    if !spec.network_access && !spec.exposed_ports.is_empty() {
        warnings.push("exposedPorts: they are ignored without networkAccess".into());
    }
    if let Some(size) = spec.max_pool_size.filter(|size| *size < spec.prewarming_pool_size) {
        warnings.push(format!("maxPoolSize: {size} is below prewarmingPoolSize, so it has no effect"));
    }
    for (index, window) in spec.warm_ups().iter().enumerate().filter(|(_, window)| window.until <= now) {
        warnings.push(format!("warmUp[{index}]: it is in the past; it ended at {}", window.until));
    }
    warnings.extend(capacity::size_warnings(spec, capacity, now));
    warnings
}

/// Compares the limits that `spec` asks for with those that its runners get.
fn limit_warnings(spec: &EnvironmentSpec, limits: RunnerLimits) -> Vec<String> {
    let mut warnings = Vec::new();
    if let (Some(asked), Some(bytes)) = (spec.disk_limit, limits.disk_bytes)
        && bytes < asked.bytes()
    {
        warnings.push(format!(
            "diskLimit: a runner can write only {} of {} MB, since its files count toward its memoryLimit of {} MB",
            bytes >> 20,
            asked.0,
            spec.memory_limit.0
        ));
    }
    if let (Some(asked), Some(processes)) = (spec.pids_limit, limits.processes)
        && processes < asked
    {
        warnings.push(format!("pidsLimit: this backend gives a runner only {processes} of {asked} processes"));
    }
    warnings
}
