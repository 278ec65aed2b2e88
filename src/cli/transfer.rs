//! Streams a tar between the server and a file, a folder or a standard stream.

use std::{
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use futures_util::TryStreamExt;
use reqwest::{Body, RequestBuilder};
use tokio::{fs::File, io::AsyncWriteExt, task::spawn_blocking};
use tokio_util::io::{ReaderStream, StreamReader, SyncIoBridge};

use super::client::Client;

const BUFFER_BYTES: usize = 256 << 10;

/// Sends `source` as the request's body: a folder's content as a tar, and a file or `-` as it is.
pub async fn upload(request: RequestBuilder, source: &Path) -> anyhow::Result<()> {
    let unreadable = || format!("cannot read {}", source.display());
    let send =
        async |body| Client::send(request.header("content-type", "application/x-tar").body(body)).await.map(drop);
    if source == Path::new("-") {
        return send(Body::wrap_stream(ReaderStream::with_capacity(tokio::io::stdin(), BUFFER_BYTES))).await;
    }
    if !source.is_dir() {
        let file = File::open(source).await.with_context(unreadable)?;
        return send(Body::wrap_stream(ReaderStream::with_capacity(file, BUFFER_BYTES))).await;
    }
    let (reader, writer) = tokio::io::duplex(BUFFER_BYTES);
    let (folder, writer) = (source.to_owned(), SyncIoBridge::new(writer));
    let packed = spawn_blocking(move || {
        let mut tar = tar::Builder::new(writer);
        tar.follow_symlinks(false);
        tar.append_dir_all(".", folder).and_then(|()| tar.finish())
    });
    let sent = send(Body::wrap_stream(ReaderStream::with_capacity(reader, BUFFER_BYTES))).await;
    // If the server has refused, the packer fails only for that reason.
    sent?;
    packed.await?.with_context(unreadable)
}

/// Writes the response's body to `file`, or to standard output for `-`. A file appears only once it is whole.
pub async fn download(request: RequestBuilder, file: &Path) -> anyhow::Result<()> {
    let to_stdout = file == Path::new("-");
    ensure!(!(to_stdout && io::stdout().is_terminal()), "a tar is not for a terminal: name a file, or add a pipe");
    let chunks = Client::send(request).await?.bytes_stream().map_err(|error| io::Error::other(error.without_url()));
    let mut tar = StreamReader::new(chunks);
    if to_stdout {
        return tokio::io::copy_buf(&mut tar, &mut tokio::io::stdout())
            .await
            .map(drop)
            .context("the download broke off");
    }
    let unwritable = || format!("cannot write {}", file.display());
    let target = replaceable(file).with_context(unwritable)?;
    let folder = target.parent().with_context(unwritable)?;
    let (staged, path) = tempfile::NamedTempFile::new_in(folder).with_context(unwritable)?.into_parts();
    let mut staged = File::from_std(staged);
    tokio::io::copy_buf(&mut tar, &mut staged).await.context("the download broke off")?;
    staged.flush().await.with_context(unwritable)?;
    path.persist(&target).with_context(unwritable)
}

/// The absolute path that a new `file` replaces. A link is followed, and a device or a pipe is refused.
pub fn replaceable(file: &Path) -> anyhow::Result<PathBuf> {
    let Ok(found) = file.metadata() else { return Ok(std::path::absolute(file)?) };
    ensure!(found.is_file(), "it is not a regular file; `-` stands for standard output");
    Ok(file.canonicalize()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_regular_file_is_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let [file, link, socket] = ["file", "link", "socket"].map(|name| folder.path().join(name));
        assert_eq!(replaceable(&file).unwrap(), file);
        std::fs::write(&file, "").unwrap();
        std::os::unix::fs::symlink(&file, &link).unwrap();
        assert_eq!(replaceable(&link).unwrap(), file.canonicalize().unwrap());
        let _listener = std::os::unix::net::UnixListener::bind(&socket).unwrap();
        assert!(replaceable(&socket).is_err());
    }
}
