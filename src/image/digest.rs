//! Content digests.

use std::{
    fmt,
    io::{self, BufRead, Read},
};

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256, Sha512};

use super::{ImageError, Result, damaged, rejected, shown};

/// A digest that is well formed, and therefore safe in a path or a URL.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Digest(String);

impl TryFrom<String> for Digest {
    type Error = ImageError;

    fn try_from(text: String) -> Result<Self> {
        let is_hex = |hex: &str, length| hex.len() == length && hex.bytes().all(|b| b"0123456789abcdef".contains(&b));
        match text.split_once(':') {
            Some(("sha256", hex)) if is_hex(hex, 64) => Ok(Self(text)),
            Some(("sha512", hex)) if is_hex(hex, 128) => Ok(Self(text)),
            _ => Err(rejected(format!("{} is not a sha256 or sha512 digest", shown(text.as_bytes())))),
        }
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(format!("sha256:{}", hex::encode(Sha256::digest(bytes))))
    }

    pub fn of_reader(reader: impl Read) -> io::Result<Self> {
        let (mut reader, mut hasher) = (io::BufReader::with_capacity(64 << 10, reader), Sha256::new());
        while let chunk @ [_, ..] = reader.fill_buf()? {
            let length = chunk.len();
            hasher.update(chunk);
            reader.consume(length);
        }
        Ok(Self(format!("sha256:{}", hex::encode(hasher.finalize()))))
    }

    pub fn hex(&self) -> &str {
        &self.0["sha256:".len()..]
    }

    pub fn blob_path(&self) -> String {
        format!("blobs/{}", self.0.replace(':', "/"))
    }

    pub fn check(&self, bytes: &[u8]) -> Result<()> {
        Checked::new(bytes, Some(self)).finish()
    }
}

enum Hasher {
    Sha256(Sha256),
    Sha512(Sha512),
}

/// Hashes what passes through, if a digest is expected.
pub struct Checked<R> {
    inner: R,
    expected: Option<(Digest, Hasher)>,
}

impl<R: Read> Checked<R> {
    pub fn new(inner: R, expected: Option<&Digest>) -> Self {
        let hasher = |digest: &Digest| match digest.0.starts_with("sha256") {
            true => Hasher::Sha256(Sha256::new()),
            false => Hasher::Sha512(Sha512::new()),
        };
        Self { inner, expected: expected.map(|digest| (digest.clone(), hasher(digest))) }
    }

    /// Reads the rest, and compares.
    pub fn finish(mut self) -> Result<()> {
        io::copy(&mut self, &mut io::sink()).map_err(damaged)?;
        let Some((expected, hasher)) = self.expected else { return Ok(()) };
        let found = match hasher {
            Hasher::Sha256(hasher) => hex::encode(hasher.finalize()),
            Hasher::Sha512(hasher) => hex::encode(hasher.finalize()),
        };
        if found != expected.hex() {
            return Err(rejected(format!("the content does not match its digest {expected}")));
        }
        Ok(())
    }
}

impl<R: Read> Read for Checked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        match &mut self.expected {
            Some((_, Hasher::Sha256(hasher))) => hasher.update(&buffer[..count]),
            Some((_, Hasher::Sha512(hasher))) => hasher.update(&buffer[..count]),
            None => {}
        }
        Ok(count)
    }
}
