//! What the blob store needs of the place that holds its content.

use std::io;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use tempfile::NamedTempFile;

use crate::model::blob::BlobId;

/// The most bytes in a chunk of a stream.
pub(super) const CHUNK_BYTES: usize = 256 << 10;

/// Immutable objects in one namespace.
#[async_trait]
pub trait Objects: Send + Sync {
    /// Stores a finished local file. The object is durable when this returns, and is never seen in part.
    async fn put(&self, id: BlobId, content: NamedTempFile) -> io::Result<()>;

    /// Reads a whole object. A missing one is `NotFound`.
    async fn read(&self, id: BlobId) -> io::Result<Bytes>;

    /// Reads an object in chunks. A missing one is `NotFound`.
    async fn stream(&self, id: BlobId) -> io::Result<BoxStream<'static, io::Result<Bytes>>>;

    async fn list(&self) -> io::Result<Vec<BlobId>>;

    /// Succeeds if the object is already gone.
    async fn delete(&self, id: BlobId) -> io::Result<()>;
}
