//! The operations on one namespace's blobs.

use std::{
    collections::HashSet,
    io::{self, Write},
    path::PathBuf,
    pin::pin,
    sync::Arc,
};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream::BoxStream};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::{sync::RwLock, task::spawn_blocking};

use super::{
    gate::Gate,
    health::Health,
    objects::Objects,
    pins::{Pinned, Pins, SweepGuard},
    writer::BlobWriter,
};
use crate::{
    model::blob::{Blob, BlobId},
    store::error::StoreError,
};

/// A stream's chunks are gathered up to this size, since each write is a trip to another thread.
const WRITE_BYTES: usize = 256 << 10;

/// Whose blobs they are. A sweep of one namespace never touches another.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Namespace {
    Problems,
    Workspaces,
    /// The large outcomes of runs that are in PostgreSQL.
    Outputs,
}

impl Namespace {
    pub const ALL: [Self; 3] = [Self::Problems, Self::Workspaces, Self::Outputs];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Problems => "problems",
            Self::Workspaces => "workspaces",
            Self::Outputs => "outputs",
        }
    }
}

/// The blobs of one namespace. It is cheap to clone. A full disk shows as `io::ErrorKind::StorageFull`.
#[derive(Clone)]
pub struct Blobs(Arc<Shared>);

struct Shared {
    objects: Box<dyn Objects>,
    staging: PathBuf,
    /// Starts the name of each file that this handle stages, which tells them from those that a crash left.
    staging_prefix: String,
    pins: Arc<Mutex<Pins>>,
    /// Held for writing while a blob is deleted, so that a `put` of the same content comes wholly before or after.
    deleting: Arc<RwLock<()>>,
    sweeping: tokio::sync::Mutex<()>,
    gate: Gate,
    health: Health,
}

impl Blobs {
    pub(super) fn new(objects: Box<dyn Objects>, staging: PathBuf, gate: Gate, health: Health) -> Self {
        Self(Arc::new(Shared {
            objects,
            staging,
            staging_prefix: format!("{}-", uuid::Uuid::new_v4()),
            pins: Arc::default(),
            deleting: Arc::default(),
            sweeping: tokio::sync::Mutex::default(),
            gate,
            health,
        }))
    }

    /// Why the blob store is away, if it is. Answers from memory.
    pub fn outage(&self) -> Option<StoreError> {
        self.0.health.outage()
    }

    /// Stores bytes. They are on disk when this returns.
    pub async fn put(&self, content: Bytes) -> io::Result<Pinned> {
        self.put_stream(futures_util::stream::iter([Ok(content)])).await
    }

    /// Stores a stream, which the caller bounds. Its first error is returned, and nothing is stored then.
    pub async fn put_stream<E: From<io::Error>>(
        &self,
        chunks: impl Stream<Item = Result<Bytes, E>>,
    ) -> Result<Pinned, E> {
        let blobs = self.clone();
        let mut writer = spawn_blocking(move || blobs.writer()).await.map_err(io::Error::from)??;
        let mut chunks = pin!(chunks);
        let mut gathered = Vec::new();
        while let Some(chunk) = chunks.next().await {
            gathered.extend_from_slice(&chunk?);
            if gathered.len() >= WRITE_BYTES {
                writer = append(writer, std::mem::take(&mut gathered)).await?;
            }
        }
        Ok(self.commit(append(writer, gathered).await?).await?)
    }

    /// Starts a blob for blocking code to write, which `commit` then stores. This blocks.
    pub fn writer(&self) -> io::Result<BlobWriter> {
        tempfile::Builder::new().prefix(&self.0.staging_prefix).tempfile_in(&self.0.staging).map(BlobWriter::new)
    }

    /// Stores what has been written. It is on disk when this returns.
    pub async fn commit(&self, writer: BlobWriter) -> io::Result<Pinned> {
        self.outage().map_or(Ok(()), Err)?;
        let (blob, file) = writer.finish();
        let pinned = {
            let _no_deletion = self.0.deleting.read().await;
            self.pin(blob)
        };
        self.0.objects.put(blob.id, file).await?;
        Ok(pinned)
    }

    /// Keeps a blob that the index names now, even if it is removed from there.
    pub fn pin(&self, blob: Blob) -> Pinned {
        Pinned::new(&self.0.pins, blob)
    }

    /// Reads a whole blob into memory.
    pub async fn read(&self, blob: &Blob) -> io::Result<Bytes> {
        let content = self.0.objects.read(blob.id).await?;
        check_size(blob, content.len() as u64)?;
        Ok(content)
    }

    /// Reads a whole blob whose size is not known, and checks it against its id.
    pub async fn read_verified(&self, id: BlobId) -> io::Result<Bytes> {
        let content = self.0.objects.read(id).await?;
        let verify = spawn_blocking(move || (BlobId(Sha256::digest(&content).into()) == id).then_some(content));
        verify.await?.ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, format!("blob {id} is damaged")))
    }

    /// Reads a blob in chunks of at most 256 KiB. If the stored copy has another size, the last item is an error.
    pub async fn stream(&self, blob: &Blob) -> io::Result<BoxStream<'static, io::Result<Bytes>>> {
        let (blob, chunks) = (*blob, self.0.objects.stream(blob.id).await?);
        let checked = futures_util::stream::try_unfold((chunks, 0), move |(mut chunks, size)| async move {
            let Some(chunk) = chunks.next().await.transpose()? else { return check_size(&blob, size).map(|()| None) };
            let size = size + chunk.len() as u64;
            Ok(Some((chunk, (chunks, size))))
        });
        Ok(checked.boxed())
    }

    pub async fn list(&self) -> io::Result<Vec<BlobId>> {
        self.0.objects.list().await
    }

    /// Like `stream`, for a blob whose size is not known.
    pub async fn stream_unchecked(&self, id: BlobId) -> io::Result<BoxStream<'static, io::Result<Bytes>>> {
        self.0.objects.stream(id).await
    }

    /// Deletes every blob that is neither pinned nor among those that `needed` reads from the owner's index.
    ///
    /// `needed` must read the index when it is awaited, not before. Only the active server may sweep.
    pub async fn sweep<E: From<io::Error>>(
        &self,
        needed: impl Future<Output = Result<HashSet<BlobId>, E>>,
    ) -> Result<(), E> {
        let _only_sweep = self.0.sweeping.lock().await;
        let _guard = SweepGuard::begin(&self.0.pins);
        let permit = self.0.gate.begin()?;
        let needed = needed.await?;
        for id in self.0.objects.list().await?.into_iter().filter(|id| !needed.contains(id)) {
            permit.wait().await?;
            let deleting = self.0.deleting.clone().write_owned().await;
            if self.0.pins.lock().is_spared(id) {
                continue;
            }
            // A task of its own holds the lock to the end of the deletion, even if this future is dropped.
            let shared = self.0.clone();
            let deletion = tokio::spawn(async move {
                let _deleting = deleting;
                shared.objects.delete(id).await
            });
            deletion.await.map_err(io::Error::from)??;
        }
        Ok(self.remove_abandoned_files().await?)
    }

    async fn remove_abandoned_files(&self) -> io::Result<()> {
        let mut entries = tokio::fs::read_dir(&self.0.staging).await?;
        while let Some(entry) = entries.next_entry().await? {
            if !entry.file_name().as_encoded_bytes().starts_with(self.0.staging_prefix.as_bytes()) {
                tokio::fs::remove_file(entry.path()).await?;
            }
        }
        Ok(())
    }
}

async fn append(mut writer: BlobWriter, bytes: Vec<u8>) -> io::Result<BlobWriter> {
    spawn_blocking(move || writer.write_all(&bytes).map(|()| writer)).await?
}

fn check_size(blob: &Blob, found: u64) -> io::Result<()> {
    if found != blob.size {
        let problem = format!("blob {} is damaged: it has {found} bytes instead of {}", blob.id, blob.size);
        return Err(io::Error::new(io::ErrorKind::InvalidData, problem));
    }
    Ok(())
}
