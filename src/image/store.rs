//! What the rest of the server can ask of the image store.

use std::{collections::HashSet, os::fd::OwnedFd, path::Path, sync::Arc, time::SystemTime};

use super::{
    Image, Ownership, Progress, Result, blocking, pull,
    store_dir::{self, StoreDir},
};
use crate::config::ImageSettings;

/// The unpacked images in a data directory.
#[derive(Clone)]
pub struct Store(Arc<StoreDir>);

impl Store {
    /// Opens or makes `image-store` in the data directory. Other processes may have it open too.
    pub fn open(data: impl AsRef<Path>, settings: &ImageSettings, ownership: Ownership) -> Result<Self> {
        Ok(Self(Arc::new(StoreDir::open(data, settings, ownership)?)))
    }

    /// Finds what `name` means now, and fetches what the store lacks. Dropping the future stops the pull.
    #[tracing::instrument(name = "image.resolve", skip(self, progress))]
    pub async fn resolve(&self, name: &str, progress: Progress) -> Result<Image> {
        let image = Box::pin(pull::resolve(self.0.clone(), name, progress)).await;
        image.map_err(|error| error.about(format_args!("image {name}")))
    }

    /// An image that `resolve` has returned under this ownership, unless it has been collected.
    pub fn get(&self, digest: &str) -> Option<Image> {
        self.0.get(&digest.to_owned().try_into().ok()?)
    }

    /// Stores the image that results from writing to `base`, or to nothing, and remembers it as `key`.
    /// `upper` is the upper directory of the overlay that took the writes. Nothing may still change it.
    pub async fn extend(&self, base: Option<&str>, upper: OwnedFd, key: &str) -> Result<Image> {
        Box::pin(pull::extend(self.0.clone(), base, upper, key)).await
    }

    /// The image that `extend` stored as `key`, unless it has been collected.
    pub fn extended(&self, key: &str) -> Option<Image> {
        self.0.get(&store_dir::named(&self.0.name_path(key))?)
    }

    /// Deletes images that are neither in `keep` nor recently resolved, the layers that only they used,
    /// and what a crash left. Does nothing while a pull runs, so call it regularly.
    pub async fn collect(&self, keep: HashSet<String>) -> Result<()> {
        let (store, now) = (self.0.clone(), SystemTime::now());
        blocking(move || Ok(store.collect(&keep, now)?)).await
    }
}
