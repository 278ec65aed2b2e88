//! Stages content in a local file until its hash is known.

use std::io::{self, Write};

use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use crate::model::blob::{Blob, BlobId};

/// A blob that is being written. Its writes block. Dropping it leaves nothing behind.
pub struct BlobWriter {
    file: NamedTempFile,
    hasher: Sha256,
    size: u64,
}

impl BlobWriter {
    pub(super) fn new(file: NamedTempFile) -> Self {
        Self { file, hasher: Sha256::new(), size: 0 }
    }

    pub(super) fn finish(self) -> (Blob, NamedTempFile) {
        (Blob { id: BlobId(self.hasher.finalize().into()), size: self.size }, self.file)
    }
}

impl Write for BlobWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.file.as_file_mut().write(bytes)?;
        self.hasher.update(&bytes[..count]);
        self.size += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
