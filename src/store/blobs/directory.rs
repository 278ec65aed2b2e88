//! Keeps blobs as the files of one directory.

use std::{
    fs::{self, File},
    io,
    path::PathBuf,
};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, stream::BoxStream};
use tempfile::NamedTempFile;
use tokio::task::spawn_blocking;
use tokio_util::io::ReaderStream;

use super::objects::{CHUNK_BYTES, Objects};
use crate::model::blob::BlobId;

/// A directory on the same file system as the staged files. Each blob is named by its id.
pub struct Directory(pub PathBuf);

impl Directory {
    fn path(&self, id: BlobId) -> PathBuf {
        self.0.join(id.to_string())
    }
}

#[async_trait]
impl Objects for Directory {
    async fn put(&self, id: BlobId, content: NamedTempFile) -> io::Result<()> {
        let (directory, path) = (self.0.clone(), self.path(id));
        // An existing file is replaced, so that storing content again repairs a damaged copy.
        let put = spawn_blocking(move || {
            content.as_file().sync_all()?;
            content.persist(path)?;
            File::open(directory)?.sync_all()
        });
        put.await?
    }

    async fn read(&self, id: BlobId) -> io::Result<Bytes> {
        tokio::fs::read(self.path(id)).await.map(Bytes::from)
    }

    async fn stream(&self, id: BlobId) -> io::Result<BoxStream<'static, io::Result<Bytes>>> {
        Ok(ReaderStream::with_capacity(tokio::fs::File::open(self.path(id)).await?, CHUNK_BYTES).boxed())
    }

    async fn list(&self) -> io::Result<Vec<BlobId>> {
        let directory = self.0.clone();
        let list = spawn_blocking(move || {
            let mut ids = Vec::new();
            for entry in fs::read_dir(directory)? {
                ids.extend(entry?.file_name().to_str().and_then(|name| name.parse::<BlobId>().ok()));
            }
            Ok(ids)
        });
        list.await?
    }

    async fn delete(&self, id: BlobId) -> io::Result<()> {
        match tokio::fs::remove_file(self.path(id)).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            other => other,
        }
    }
}
