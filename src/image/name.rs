//! Image names, and the confinement of the paths in them.

use std::{fs::File, path::Path};

use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};

use super::{Reference, Result, rejected};

/// Where an image comes from.
pub enum Name<'a> {
    Registry(Reference),
    OciArchive(&'a str),
    DockerArchive(&'a str),
    Directory(&'a str),
}

impl<'a> Name<'a> {
    pub fn parse(name: &'a str) -> Result<Self> {
        let name = name.trim();
        let (transport, rest) = name.split_once(':').unwrap_or_default();
        let reference = match transport.to_lowercase().as_str() {
            "oci-archive" => return Ok(Self::OciArchive(rest)),
            "docker-archive" => return Ok(Self::DockerArchive(rest)),
            "dir" => return Ok(Self::Directory(rest)),
            "docker" => rest.strip_prefix("//").unwrap_or(name),
            _ => name,
        };
        reference.parse().map(Self::Registry).map_err(|error| {
            rejected(format!(
                "{error}; write [REGISTRY/]repository[:TAG][@DIGEST], oci-archive:PATH, docker-archive:PATH or dir:PATH"
            ))
        })
    }
}

/// Refuses the names that mean this machine's files. An engine would look for them on Docker Hub.
pub fn require_registry(name: &str) -> std::result::Result<(), String> {
    match Name::parse(name) {
        Ok(Name::Registry(_)) | Err(_) if name != "host" => Ok(()),
        _ => Err(format!("image: the nodes pull it, so it must be a registry name and not {name}")),
    }
}

/// Opens a path under `base`. The error does not tell whether something outside it exists.
pub fn open_confined(base: &Path, path: &str) -> Result<File> {
    let missing = || rejected(format!("there is no {path:?} under {} (TIDEPOOL_IMAGES_DIRECTORY)", base.display()));
    let base = base.canonicalize().map_err(|_| missing())?;
    let target = base.join(path).canonicalize().map_err(|_| missing())?;
    let relative = target.strip_prefix(&base).ok().filter(|_| !path.is_empty()).ok_or_else(missing)?;
    // A link swapped in since the check is refused, and a FIFO cannot block.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    let opened = openat2(File::open(&base)?, Path::new(".").join(relative), flags, Mode::empty(), resolve);
    opened.map(File::from).map_err(|error| rejected(format!("cannot open {}: {error}", target.display())))
}

#[cfg(test)]
mod tests {
    use super::*;

    crate::fuzz::target!(fuzzed_names_are_refused_or_safe_in_a_url);
    fn fuzzed_names_are_refused_or_safe_in_a_url() -> crate::fuzz::Target {
        let pinned = format!("docker://a.example:5000/b/c:1.2@sha256:{}", "0".repeat(64));
        crate::fuzz::text(2000, &["python:3", &pinned, "OCI-archive:a.tar:b", "dir:a/b"], |text| {
            let name = Name::parse(text);
            if let Ok(Name::Registry(image)) = &name {
                assert!(!image.whole().contains(['?', '#', '%', '\\', ' ', '\n']) && !image.whole().contains("/../"));
            }
            name.is_ok()
        })
    }
}
