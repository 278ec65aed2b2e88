//! One pull, from a name to a root in the store.

use std::{
    fs::{self, File},
    io::Read,
    os::fd::{AsFd, OwnedFd},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::SystemTime,
};

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::OwnedMutexGuard;
use tokio_util::{
    io::{StreamReader, SyncIoBridge},
    sync::{CancellationToken, DropGuard},
};

use super::{
    Image, ImageError, Reference, Result,
    archive::Archive,
    blocking,
    digest::Digest,
    directory,
    layer::{self, Budget, Index, Kind, Tap},
    manifest::{self, Document, MAX_DOCUMENT, Runtime},
    name::{Name, open_confined},
    overlay,
    registry::Registry,
    rejected,
    store_dir::{self, RECORD, Record, StoreDir},
    tree::Tree,
};
use crate::{
    config::{PullPolicy, write_atomically},
    model::stored,
};

/// A callback that is told which step a pull is at, with the bytes done and in all (0 where unknown).
pub type Progress = Arc<dyn Fn(&str, u64, u64) + Send + Sync>;

const LAYERS_AT_ONCE: usize = 3;
const MAX_NESTING: usize = 4;
/// Progress is reported once in so many bytes.
const PROGRESS_STEP: u64 = 256 << 10;

enum Source {
    Registry(Box<Registry>),
    Archive(Archive),
}

impl Source {
    async fn retry<T, F: Future<Output = Result<T>>>(&self, work: impl Fn() -> F) -> Result<T> {
        match self {
            Self::Registry(registry) => registry.transport.retry(work).await,
            Self::Archive(_) => work().await,
        }
    }
}

#[derive(Clone)]
struct Blob {
    /// Its path in an archive.
    member: String,
    /// `None` in a Docker archive, which states no digests.
    digest: Option<Digest>,
    size: u64,
}

/// The state of one pull. Blocking work can outlive the future, so it shares this and keeps the store's lock.
struct Pull {
    store: Arc<StoreDir>,
    budget: Budget,
    abandoned: CancellationToken,
    progress: Progress,
    done: AtomicU64,
    total: AtomicU64,
    lock: File,
}

impl Drop for Pull {
    fn drop(&mut self) {
        // Closing is not enough while a child that was just forked has a copy.
        let _ = self.lock.unlock();
    }
}

/// Finds what `name` means now, and fetches what the store lacks.
pub async fn resolve(store: Arc<StoreDir>, name: &str, progress: Progress) -> Result<Image> {
    let name = Name::parse(name)?;
    progress("resolving", 0, 0);
    let (pull, _abandon_on_drop) = Pull::begin(store, progress).await?;
    let digest = match name {
        Name::Registry(image) => pull.registry(image).await?,
        Name::OciArchive(path) => {
            let (archive, wanted) = pull.open_archive(path).await?;
            let digest = archive.oci_image(wanted)?.digest;
            pull.oci(&Source::Archive(archive), digest).await?
        }
        Name::DockerArchive(path) => pull.docker_archive(path).await?,
        Name::Directory(path) => pull.directory(path).await?,
    };
    pull.finish(&digest)
}

/// Stores `base` with one more layer, made from an overlay's upper directory.
pub async fn extend(store: Arc<StoreDir>, base: Option<&str>, upper: OwnedFd, key: &str) -> Result<Image> {
    let base = base.map(|digest| Digest::try_from(digest.to_owned())).transpose()?;
    let memo = store.name_path(key);
    let (pull, _abandon_on_drop) = Pull::begin(store, Arc::new(|_, _, _| {})).await?;
    let packing = pull.clone();
    let (digest, runtime, layers) = blocking(move || {
        let store = &packing.store;
        let (mut layers, mut runtime) = (Vec::new(), Runtime::default());
        if let Some(base) = &base {
            let record = store_dir::record(&store.image_path(base))?;
            runtime = record.runtime;
            for name in record.layers {
                let path = store.layer_named(&name);
                let index = Index::read(&path)?;
                layers.push((path, index));
            }
        }
        let archive = tempfile::NamedTempFile::new_in(store.staging())?;
        overlay::pack(upper.as_fd(), archive.path(), &store.ownership, store.settings.max_size)?;
        let diff_id = Digest::of_reader(archive.reopen()?)?;
        let (path, content) = (store.layer_path(&diff_id), archive.reopen()?);
        let index = packing.store_layer(&path, |into| layer::unpack(content, None, &diff_id, into, &packing.budget))?;
        layers.push((path, index));
        let base = base.as_ref().map(Digest::hex).unwrap_or_default();
        Ok((Digest::of(format!("{base} {diff_id}").as_bytes()), runtime, layers))
    })
    .await?;
    if let Some(guard) = pull.lock_if_missing(&digest).await {
        pull.assemble(digest.clone(), runtime, layers, guard).await?;
    }
    let text = digest.to_string();
    blocking(move || Ok(write_atomically(&memo, text.as_bytes())?)).await?;
    pull.finish(&digest)
}

impl Pull {
    /// Takes the store's shared lock. Dropping the guard stops the work that is still under way.
    async fn begin(store: Arc<StoreDir>, progress: Progress) -> Result<(Arc<Self>, DropGuard)> {
        let lock = store.lock_file()?;
        let lock = blocking(move || Ok(lock.lock_shared().map(|()| lock)?)).await?;
        let abandoned = CancellationToken::new();
        let guard = abandoned.clone().drop_guard();
        let budget = Budget::new(&store.settings, abandoned.clone());
        Ok((Arc::new(Self { store, budget, abandoned, progress, done: 0.into(), total: 0.into(), lock }), guard))
    }

    /// Marks the image as just used, and returns it.
    fn finish(&self, digest: &Digest) -> Result<Image> {
        let path = self.store.image_path(digest);
        File::open(&path)?.set_modified(SystemTime::now())?;
        self.store.get(digest).ok_or_else(|| ImageError::Storage(format!("{} is damaged: delete it", path.display())))
    }

    async fn registry(self: &Arc<Self>, image: Reference) -> Result<Digest> {
        let memo = self.store.name_path(&image.whole());
        let pinned = image.digest().map(|digest| Digest::try_from(digest.to_owned())).transpose()?;
        let last = store_dir::named(&memo);
        let known = pinned.clone().or(last.clone().filter(|_| self.store.settings.pull == PullPolicy::Missing));
        if let Some(digest) = known.filter(|digest| self.store.get(digest).is_some()) {
            return Ok(digest);
        }
        let registry = Registry::connect(image, &self.store.settings).await?;
        let digest = match pinned {
            Some(digest) => digest,
            None => registry.digest().await?,
        };
        let digest = self.oci(&Source::Registry(registry.into()), digest).await?;
        if last.as_ref() != Some(&digest) {
            let text = digest.to_string();
            blocking(move || Ok(write_atomically(&memo, text.as_bytes())?)).await?;
        }
        Ok(digest)
    }

    /// Opens `PATH` or `PATH:NAME`.
    async fn open_archive<'a>(self: &Arc<Self>, text: &'a str) -> Result<(Archive, Option<&'a str>)> {
        let (file, wanted) = match (open_confined(&self.store.sources, text), text.split_once(':')) {
            (Err(_), Some((path, wanted))) => (open_confined(&self.store.sources, path)?, Some(wanted)),
            (file, _) => (file?, None),
        };
        let pull = self.clone();
        let budget = Budget::new(&self.store.settings, self.abandoned.clone());
        Ok((blocking(move || Archive::open(file, &pull.store.staging(), &budget)).await?, wanted))
    }

    async fn oci(self: &Arc<Self>, source: &Source, digest: Digest) -> Result<Digest> {
        let Some(guard) = self.lock_if_missing(&digest).await else { return Ok(digest) };
        let mut next = digest.clone();
        for _ in 0..MAX_NESTING {
            let bytes = match source {
                Source::Registry(registry) => registry.manifest(&next.to_string()).await?,
                Source::Archive(archive) => archive.document(&next.blob_path())?,
            };
            let document: Document = manifest::parse("manifest", &bytes)?;
            next.check(&bytes)?;
            if let Some(entries) = document.manifests {
                next = manifest::for_this_machine(&entries)?.digest.clone();
                continue;
            }
            let blob = |of: manifest::Descriptor| Blob {
                member: of.digest.blob_path(),
                digest: Some(of.digest),
                size: of.size,
            };
            let config = document.config.ok_or_else(|| rejected("its manifest is not OCI's or Docker's schema 2"))?;
            let config = blob(config);
            let config = source.retry(|| self.configuration(source, &config)).await?;
            let blobs = document.layers.into_iter().flatten().map(blob).collect();
            return self.fetch(source, digest, &config, blobs, guard).await;
        }
        Err(rejected(format!("its indexes are nested more than {MAX_NESTING} deep")))
    }

    async fn configuration(&self, source: &Source, blob: &Blob) -> Result<Vec<u8>> {
        let (expected, reader) = (blob.digest.clone(), self.open(source, blob).await?);
        blocking(move || {
            let mut bytes = Vec::new();
            reader.take(MAX_DOCUMENT + 1).read_to_end(&mut bytes)?;
            // One that is too large is refused for that, when it is parsed.
            if let Some(expected) = expected.filter(|_| bytes.len() as u64 <= MAX_DOCUMENT) {
                expected.check(&bytes)?;
            }
            Ok(bytes)
        })
        .await
    }

    async fn docker_archive(self: &Arc<Self>, path: &str) -> Result<Digest> {
        let (archive, wanted) = self.open_archive(path).await?;
        let saved = archive.docker_image(wanted)?;
        let config = archive.document(&saved.config)?;
        let digest = Digest::of(&config);
        let Some(guard) = self.lock_if_missing(&digest).await else { return Ok(digest) };
        let blob = |member: String| Ok(Blob { size: archive.member(&member)?.limit(), member, digest: None });
        let blobs = saved.layers.into_iter().map(blob).collect::<Result<_>>()?;
        self.fetch(&Source::Archive(archive), digest, &config, blobs, guard).await
    }

    async fn directory(self: &Arc<Self>, path: &str) -> Result<Digest> {
        let (pull, root) = (self.clone(), open_confined(&self.store.sources, path)?);
        let ((digest, index), root) = blocking(move || Ok((directory::scan(&root, &pull.budget)?, root))).await?;
        let Some(guard) = self.lock_if_missing(&digest).await else { return Ok(digest) };
        (self.progress)("copying", 0, 0);
        let (pull, path) = (self.clone(), self.store.layer_path(&digest));
        let layer = blocking(move || {
            let index = pull.store_layer(&path, |into| directory::copy(&root, index, into, &pull.budget))?;
            Ok((path, index))
        });
        self.assemble(digest, Runtime::default(), vec![layer.await?], guard).await
    }

    /// The right to make the image. `None` if the store has the image, perhaps from a pull that this one waited for.
    async fn lock_if_missing(&self, digest: &Digest) -> Option<OwnedMutexGuard<()>> {
        let guard = self.store.lock_path(&self.store.image_path(digest)).await;
        self.store.get(digest).is_none().then_some(guard)
    }

    async fn fetch(
        self: &Arc<Self>,
        source: &Source,
        digest: Digest,
        config: &[u8],
        blobs: Vec<Blob>,
        guard: OwnedMutexGuard<()>,
    ) -> Result<Digest> {
        let settings = &self.store.settings;
        if blobs.len() > settings.max_layers.as_usize() {
            return Err(rejected(format!("it has {} layers, over the limit of {}", blobs.len(), settings.max_layers)));
        }
        let (runtime, diff_ids) = manifest::configuration(config, blobs.len())?;
        let total = blobs.iter().fold(0, |sum: u64, blob| sum.saturating_add(blob.size));
        Budget::new(settings, self.abandoned.clone()).bytes(total)?;
        self.total.store(total, Relaxed);
        (self.progress)("pulling", 0, total);
        let layers =
            stream::iter(blobs.into_iter().zip(diff_ids).enumerate()).map(|(number, (blob, diff_id))| async move {
                let layer = self.layer(source, blob, diff_id).await;
                Ok::<_, ImageError>((number, layer.map_err(|error| error.about(format_args!("layer {}", number + 1)))?))
            });
        let mut layers: Vec<_> = layers.buffer_unordered(LAYERS_AT_ONCE).try_collect().await?;
        layers.sort_by_key(|(number, _)| *number);
        (self.progress)("pulling", total, total);
        self.assemble(digest, runtime, layers.into_iter().map(|(_, layer)| layer).collect(), guard).await
    }

    async fn layer(self: &Arc<Self>, source: &Source, blob: Blob, diff_id: Digest) -> Result<(PathBuf, Index)> {
        let path = self.store.layer_path(&diff_id);
        let guard = Arc::new(self.store.lock_path(&path).await);
        if path.exists() {
            self.advance(blob.size);
            let pull = self.clone();
            return blocking(move || {
                let index = Index::read(&path)?;
                pull.budget.bytes(index.size)?;
                index.entries.iter().try_for_each(|entry| pull.budget.entry(entry.name_bytes()))?;
                Ok((path, index))
            })
            .await;
        }
        Ok((path, source.retry(|| self.download(source, &blob, diff_id.clone(), guard.clone())).await?))
    }

    async fn download(
        self: &Arc<Self>,
        source: &Source,
        blob: &Blob,
        diff_id: Digest,
        guard: Arc<OwnedMutexGuard<()>>,
    ) -> Result<Index> {
        let (pull, digest, reader) = (self.clone(), blob.digest.clone(), self.open(source, blob).await?);
        blocking(move || {
            let (_guard, mut read) = (guard, 0);
            let reader = Tap(reader, |count| {
                read += count;
                pull.advance(count);
                pull.budget.bytes(0)
            });
            let unpack = |into: &Path| layer::unpack(reader, digest.as_ref(), &diff_id, into, &pull.budget);
            let stored = pull.store_layer(&pull.store.layer_path(&diff_id), unpack);
            stored.inspect_err(|_| _ = pull.done.fetch_sub(read, Relaxed))
        })
        .await
    }

    /// A reader for a blocking thread, which ends at the blob's stated size.
    async fn open(&self, source: &Source, blob: &Blob) -> Result<Box<dyn Read + Send>> {
        match (source, &blob.digest) {
            (Source::Archive(archive), _) => Ok(Box::new(archive.member(&blob.member)?.take(blob.size))),
            (Source::Registry(registry), Some(digest)) => {
                let body = registry.blob(digest).await?.take_until(self.abandoned.clone().cancelled_owned()).boxed();
                Ok(Box::new(SyncIoBridge::new(StreamReader::new(body)).take(blob.size)))
            }
            (Source::Registry(_), None) => Err(rejected("a layer has no digest")),
        }
    }

    fn advance(&self, count: u64) {
        let before = self.done.fetch_add(count, Relaxed);
        if before / PROGRESS_STEP != (before + count) / PROGRESS_STEP {
            (self.progress)("pulling", before + count, self.total.load(Relaxed));
        }
    }

    fn store_layer(&self, path: &Path, fill: impl FnOnce(&Path) -> Result<Index>) -> Result<Index> {
        let ownership = &self.store.ownership;
        self.store.publish(path, |staged| {
            let index = fill(staged)?;
            index.write(staged)?;
            ownership.act(|| {
                let directory = File::open(staged)?;
                let mut files = index.entries.iter().enumerate().filter(|(_, entry)| matches!(entry.kind, Kind::File));
                files.try_for_each(|(number, entry)| {
                    ownership.stamp(&directory, &number.to_string(), &entry.kind, entry.meta)
                })
            })?;
            Ok(index)
        })
    }

    async fn assemble(
        self: &Arc<Self>,
        digest: Digest,
        runtime: Runtime,
        layers: Vec<(PathBuf, Index)>,
        guard: OwnedMutexGuard<()>,
    ) -> Result<Digest> {
        (self.progress)("assembling", 0, 0);
        let pull = self.clone();
        blocking(move || {
            let (_guard, store, tree) = (guard, &pull.store, Tree::merge(&layers, &pull.budget)?);
            let names = layers.iter().filter_map(|(path, _)| path.file_name()).map(PathBuf::from).collect();
            let record = Record { digest, layers: names, runtime };
            store.publish(&store.image_path(&record.digest), |staged| {
                store.ownership.act(|| tree.write(&staged.join("root"), &store.ownership))?;
                Ok(fs::write(staged.join(RECORD), stored::encode(&record))?)
            })?;
            tracing::info!(digest = %record.digest, layers = layers.len(), "stored an image");
            Ok(record.digest)
        })
        .await
    }
}
