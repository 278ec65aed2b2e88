//! An environment's `mounts` as paths of a machine, for the backends that build their own sandboxes.

use std::path::{Path, PathBuf};

use crate::{model::Mount, sandbox::Bind};

/// The binds for `mounts`, each of whose sources must be, or lie below, one of `allowed`.
///
/// `resolve` follows links where the paths are this machine's. It is applied to both sides, so that a
/// link below an allowed directory cannot lead out of it.
pub fn for_mounts(
    mounts: &[Mount],
    allowed: &[String],
    resolve: impl Fn(&Path) -> std::io::Result<PathBuf>,
) -> Result<Vec<Bind>, String> {
    let allowed: Vec<_> = allowed.iter().map(Path::new).filter(|path| path.is_absolute()).collect();
    let bind = |(index, mount): (usize, &Mount)| {
        // The path is left out, since clients that may not see mounts can read why a pool is empty.
        let refuse = |problem: &str| format!("mounts[{index}].source: it {problem}");
        let not_allowed = || refuse("is not below a directory in TIDEPOOL_POOL_MOUNT_SOURCES");
        // This comes first, so that the answer does not tell which other paths exist.
        if !allowed.iter().any(|directory| Path::new(&mount.source).starts_with(directory)) {
            return Err(not_allowed());
        }
        let source = resolve(Path::new(&mount.source)).map_err(|error| refuse(&format!("cannot be used: {error}")))?;
        if !allowed.iter().flat_map(|directory| resolve(directory)).any(|directory| source.starts_with(directory)) {
            return Err(not_allowed());
        }
        Ok(Bind { source, target: mount.target.clone().into() })
    };
    mounts.iter().enumerate().map(bind).collect()
}
