//! The store on disk.
//!
//! `layers/` and `images/` hold only finished work, which is renamed there from `staging/`. `names/`
//! remembers what each registry name last meant. Pulls share the file `lock`; collecting holds it alone.

use std::{
    collections::HashSet,
    fs::{self, DirBuilder, File, TryLockError},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use serde::{Deserialize, Serialize};
use tokio::sync::OwnedMutexGuard;

use super::{ImageError, Ownership, Result, digest::Digest, manifest::Runtime};
use crate::{
    config::{ImageSettings, write_atomically},
    keyed_locks::KeyedLocks,
    model::stored,
};

const FORMAT: &str = "1";
pub const RECORD: &str = "image.json";

/// What is stored beside an image's root.
#[derive(Serialize, Deserialize)]
pub struct Record {
    pub digest: Digest,
    /// Names in `layers/`.
    pub layers: Vec<PathBuf>,
    pub runtime: Runtime,
}

/// An unpacked image.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    pub digest: String,
    root: PathBuf,
    pub env: Vec<(String, String)>,
    pub working_dir: Option<PathBuf>,
}

impl Image {
    /// The image's files. They are shared with other images: never write here.
    pub fn root(&self) -> &Path {
        &self.root
    }
}

/// The store's directory: where each thing lies, and how it gets there and is removed.
pub struct StoreDir {
    path: PathBuf,
    /// The directory in which archives and `dir:` roots must lie.
    pub sources: PathBuf,
    pub settings: ImageSettings,
    pub ownership: Ownership,
    in_progress: KeyedLocks<PathBuf>,
}

impl StoreDir {
    /// Opens or makes `image-store` in the data directory. Other processes may have it open too.
    pub fn open(data: impl AsRef<Path>, settings: &ImageSettings, ownership: Ownership) -> Result<Self> {
        let data = std::path::absolute(data)?;
        let path = data.join("image-store");
        let make = |path: &Path| DirBuilder::new().recursive(true).mode(0o700).create(path);
        make(&path)?;
        if !path.join("format").exists() {
            write_atomically(&path.join("format"), format!("{FORMAT}\n").as_bytes())?;
        }
        let format = fs::read_to_string(path.join("format"))?;
        if format.trim() != FORMAT {
            let problem = format!("it has format {}, and this release reads format {FORMAT}", format.trim());
            return Err(ImageError::Storage(problem).about(path.display()));
        }
        ["layers", "images", "names", "staging"].iter().try_for_each(|part| make(&path.join(part)))?;
        if settings.directory.is_none() {
            make(&data.join("images"))?;
        }
        let sources = settings.directory.clone().unwrap_or_else(|| data.join("images"));
        Ok(Self { path, sources, settings: settings.clone(), ownership, in_progress: KeyedLocks::default() })
    }

    pub fn layer_path(&self, diff_id: &Digest) -> PathBuf {
        self.path.join(format!("layers/{}-{}", diff_id.hex(), self.ownership.tag()))
    }

    /// The path of a layer that a `Record` names.
    pub fn layer_named(&self, name: &Path) -> PathBuf {
        self.path.join("layers").join(name)
    }

    pub fn image_path(&self, digest: &Digest) -> PathBuf {
        self.path.join(format!("images/{}-{}", digest.hex(), self.ownership.tag()))
    }

    pub fn name_path(&self, name: &str) -> PathBuf {
        self.path.join("names").join(Digest::of(name.as_bytes()).hex())
    }

    pub fn staging(&self) -> PathBuf {
        self.path.join("staging")
    }

    pub fn lock_file(&self) -> io::Result<File> {
        File::options().create(true).read(true).append(true).open(self.path.join("lock"))
    }

    pub fn get(&self, digest: &Digest) -> Option<Image> {
        let path = self.image_path(digest);
        let Runtime { env, working_dir } = record(&path).ok()?.runtime;
        Some(Image { digest: digest.to_string(), root: path.join("root"), env, working_dir })
    }

    /// Waits until no other pull of this process is making `path`.
    pub async fn lock_path(&self, path: &Path) -> OwnedMutexGuard<()> {
        self.in_progress.lock(path.into()).await
    }

    /// Calls `fill` to make a directory, which appears at `path` whole or not at all, even after a power cut.
    pub fn publish<T>(&self, path: &Path, fill: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
        let staged = self.staging().join(uuid::Uuid::new_v4().to_string());
        fs::create_dir(&staged)?;
        let outcome = fill(&staged).and_then(|made| {
            rustix::fs::syncfs(File::open(&staged)?).map_err(io::Error::from)?;
            match fs::rename(&staged, path) {
                Ok(()) => File::open(path.join(".."))?.sync_all()?,
                // Another process made the same.
                Err(_) if path.exists() => {}
                Err(error) => return Err(error.into()),
            }
            Ok(made)
        });
        if staged.exists() {
            self.remove(&staged);
        }
        outcome
    }

    fn remove(&self, path: &Path) {
        let removed = if path.is_file() {
            fs::remove_file(path)
        } else {
            fs::remove_dir_all(path).or_else(|_| self.ownership.act(|| fs::remove_dir_all(path)))
        };
        if let Err(error) = removed {
            tracing::warn!(path = %path.display(), %error, "cannot delete unused image files");
        }
    }

    /// Deletes what is neither in `keep` nor recently used. Does nothing while a pull runs.
    pub fn collect(&self, keep: &HashSet<String>, now: SystemTime) -> io::Result<()> {
        let lock = self.lock_file()?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(()),
            other => other?,
        }
        let list = |part: &str| -> io::Result<Vec<PathBuf>> {
            fs::read_dir(self.path.join(part))?.map(|item| Ok(item?.path())).collect()
        };
        let recent = |path: &Path| {
            let age = fs::metadata(path).and_then(|meta| meta.modified()).map(|time| now.duration_since(time));
            !matches!(age, Ok(Ok(age)) if age >= self.settings.keep_unused)
        };
        // Renamed first, so that a crash leaves nothing half deleted in place.
        let discard = |path: &Path| fs::rename(path, self.staging().join(uuid::Uuid::new_v4().to_string()));
        let kept: HashSet<_> = keep.iter().filter_map(|digest| Some(digest.split_once(':')?.1)).collect();
        let mut used = HashSet::new();
        for image in list("images")? {
            let name = image.file_name().unwrap_or_default().to_string_lossy();
            if name.split_once('-').is_some_and(|(hex, _)| kept.contains(hex)) || recent(&image) {
                let layers = record(&image).into_iter().flat_map(|record| record.layers);
                used.extend(layers.map(|layer| self.layer_named(&layer)));
            } else {
                tracing::info!(image = %name, "deleting an unused image");
                discard(&image)?;
            }
        }
        for layer in list("layers")?.iter().filter(|layer| !used.contains(*layer) && !recent(layer)) {
            discard(layer)?;
        }
        for name in list("names")? {
            if named(&name).is_none_or(|digest| !self.image_path(&digest).exists()) {
                fs::remove_file(name)?;
            }
        }
        list("staging")?.iter().for_each(|path| self.remove(path));
        lock.unlock()
    }
}

pub fn record(image: &Path) -> io::Result<Record> {
    stored::decode(&fs::read_to_string(image.join(RECORD))?).map_err(io::Error::other)
}

/// The digest in a file of `names/`.
pub fn named(path: &Path) -> Option<Digest> {
    fs::read_to_string(path).ok()?.try_into().ok()
}
