//! From an image's name to the files and variables that a sandbox starts with.
//!
//! An environment's digest is that of its image. With a `setup`, it goes on with `+` and the digest of the result.

use std::{
    collections::HashSet,
    fs,
    os::fd::OwnedFd,
    path::PathBuf,
    time::{SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, ensure};
use sha2::{Digest, Sha256};

use super::{BackendError, Progress, Result};
use crate::{
    config::{DataDir, Settings},
    image::{IdRange, Image, Ownership, Store},
    model::{Environment, EnvironmentSpec},
    sandbox::{Bind, ID_COUNT, Ids, Root, install_times},
};

const HOST: &str = "host";

const HOST_ENV: [(&str, &str); 2] =
    [("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"), ("LANG", "C.UTF-8")];

/// What a sandbox starts with.
pub struct Contents {
    pub digest: String,
    pub root: Root,
    pub binds: Vec<Bind>,
    pub env: Vec<(String, String)>,
    pub working_dir: Option<PathBuf>,
}

/// The further paths that the operator shows in the image `host`.
pub struct HostPaths {
    pub binds: Vec<Bind>,
}

impl HostPaths {
    pub fn new(paths: &[PathBuf], data: &DataDir) -> anyhow::Result<Self> {
        let bind = |path: &PathBuf| {
            ensure!(path.is_absolute(), "it is not absolute");
            let source = path.canonicalize()?;
            ensure!(!data.path().starts_with(&source), "it holds the data directory");
            ensure!(!["/proc", "/dev"].iter().any(|own| path.starts_with(own)), "each runner has its own");
            Ok(Bind { source, target: path.clone() })
        };
        let named = |path: &PathBuf| format!("runners cannot be shown {} (TIDEPOOL_LOCAL_HOST_PATHS)", path.display());
        let mut binds =
            paths.iter().map(|path| bind(path).with_context(|| named(path))).collect::<anyhow::Result<Vec<_>>>()?;
        // A parent is mounted before what lies in it.
        binds.sort_by(|one, other| one.target.cmp(&other.target));
        Ok(Self { binds })
    }

    /// The digest of the image `host`. It changes with these paths, and when software is installed.
    fn digest(&self) -> String {
        let mut hash = Sha256::new();
        let mut times = install_times();
        for bind in &self.binds {
            hash.update(bind.target.as_os_str().as_encoded_bytes());
            hash.update([0]);
            times.push(fs::metadata(bind.source.join("bin")).and_then(|found| found.modified()).ok());
        }
        let nanoseconds = |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
        for time in times {
            hash.update(time.map_or(0, nanoseconds).to_le_bytes());
        }
        format!("{HOST}:{}", hex::encode(&hash.finalize()[..8]))
    }
}

/// The images that this server's runners are made from.
pub struct Images {
    host: HostPaths,
    store: Store,
    /// Another machine may have pinned an environment, whose image is then not unpacked here.
    has_shared_pins: bool,
}

impl Images {
    pub fn open(settings: &Settings, data: &DataDir, ids: Ids) -> anyhow::Result<Self> {
        let range = |outside| vec![IdRange { inside: 0, outside, count: ID_COUNT }];
        let ownership = match ids {
            Ids::Range { uid, gid } => Ownership::Mapped { uids: range(uid), gids: range(gid) },
            Ids::Single => Ownership::Single,
        };
        let store = Store::open(data.path(), &settings.images, ownership)?;
        Ok(Self {
            host: HostPaths::new(&settings.local.host_paths, data)?,
            store,
            has_shared_pins: settings.database.url.is_some(),
        })
    }

    /// Fetches and unpacks the image, and returns its digest.
    pub async fn resolve(&self, name: &str, progress: Progress) -> Result<String> {
        if name == HOST {
            return Ok(self.host.digest());
        }
        // A registry that does not answer is no outage of this backend: the update just fails.
        let image = self.store.resolve(name, progress).await;
        image.map(|image| image.digest).map_err(|error| BackendError::Rejected(error.to_string()))
    }

    /// Whether the environment's image is `host`, and has changed since it was pinned, or is missing on this machine.
    pub fn has_changed(&self, environment: &Environment) -> bool {
        let pinned = environment.pin.digest.as_deref().unwrap_or_default();
        let (is_host, (base, setup)) = (environment.spec.image == HOST, split(pinned));
        let is_missing = |digest| self.has_shared_pins && self.store.get(digest).is_none();
        is_host && base != self.host.digest() || setup.or((!is_host).then_some(base)).is_some_and(is_missing)
    }

    /// The environment's digest, if its setup has already run on the image with the digest `base`.
    pub fn after_setup(&self, spec: &EnvironmentSpec, base: &str) -> Option<String> {
        Some(format!("{base}+{}", self.store.extended(&setup_key(spec, base))?.digest))
    }

    /// Stores what the environment's setup wrote to the image `base`, and returns the environment's digest.
    pub async fn store_setup(&self, spec: &EnvironmentSpec, base: &str, writes: OwnedFd) -> Result<String> {
        let stored_base = (spec.image != HOST).then_some(base);
        match self.store.extend(stored_base, writes, &setup_key(spec, base)).await {
            Ok(image) => Ok(format!("{base}+{}", image.digest)),
            Err(error) => Err(BackendError::Rejected(format!("cannot store what setup wrote: {error}"))),
        }
    }

    /// What a sandbox of the image `name` starts with, as of `digest`.
    pub fn contents(&self, name: &str, digest: &str) -> Result<Contents> {
        let unpacked = |digest: &str| {
            let gone = || format!("the image {name} is no longer unpacked: put the environment again");
            self.store.get(digest).ok_or_else(|| BackendError::Rejected(gone()))
        };
        let (base, setup) = split(digest);
        let digest = digest.to_owned();
        if name != HOST {
            let image = unpacked(setup.unwrap_or(base))?;
            let root = Root::Directory(image.root().to_owned());
            return Ok(Contents { digest, root, binds: Vec::new(), env: image.env, working_dir: image.working_dir });
        }
        let written: Option<Image> = setup.map(unpacked).transpose()?;
        Ok(Contents {
            digest,
            root: written.map_or(Root::Host, |image| Root::HostWith(image.root().to_owned())),
            binds: self.host.binds.clone(),
            env: HOST_ENV.map(|(name, value)| (name.into(), value.into())).into(),
            working_dir: None,
        })
    }

    /// Removes the unpacked images that none of the environments' digests in `keep` names.
    pub async fn collect(&self, keep: HashSet<String>) {
        let images = keep.iter().flat_map(|digest| digest.split('+')).map(String::from).collect();
        if let Err(error) = self.store.collect(images).await {
            tracing::warn!(%error, "cannot remove unused images");
        }
    }
}

/// An environment's digest as that of its image, and that of its setup's result.
fn split(digest: &str) -> (&str, Option<&str>) {
    digest.split_once('+').map_or((digest, None), |(base, setup)| (base, Some(setup)))
}

/// Names a setup's result. The id is part of it, since a setup may copy its environment's variables and mounts.
fn setup_key(spec: &EnvironmentSpec, base: &str) -> String {
    format!("setup {} {base} {}", spec.id, spec.setup.as_deref().unwrap_or_default())
}
