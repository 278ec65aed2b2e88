//! The checks of an environment that Nomad and Kubernetes share.

use crate::model::EnvironmentSpec;

/// Refuses an environment that needs the server's own machine.
pub fn check(spec: &EnvironmentSpec) -> Result<(), String> {
    crate::image::require_registry(&spec.image)?;
    if spec.setup.is_some() {
        return Err("setup works only on the local backend: build it into the image".into());
    }
    let is_name = |source: &str| source.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter));
    match spec.mounts().iter().position(|mount| !is_name(&mount.source)) {
        Some(index) => Err(format!("mounts[{index}].source: on an engine it is the name of a volume, not a path")),
        None => Ok(()),
    }
}

/// Refuses a mount of a volume that is not in the operator's list.
pub fn check_mounts_allowed(spec: &EnvironmentSpec, allowed: &[String]) -> Result<(), String> {
    match spec.mounts().iter().enumerate().find(|(_, mount)| !allowed.contains(&mount.source)) {
        Some((index, mount)) => {
            Err(format!("mounts[{index}].source: the volume {} is not in TIDEPOOL_POOL_MOUNT_SOURCES", mount.source))
        }
        None => Ok(()),
    }
}
