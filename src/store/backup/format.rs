//! The file of a backup.
//!
//! Its first line is `tidepool backup 1`, with the format. The rest is one Zstandard frame with a checksum. That holds
//! entries from `Begin` to `End`, each as its length in four bytes and then MessagePack with named fields.

use std::io::{self, BufRead, BufReader, Read, Write};

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    model::{EnvironmentId, blob::BlobId},
    store::{binary::Binary, blobs::Namespace, runs::RunCopy, workspaces::WorkspaceEntry},
};

const MAGIC: &str = "tidepool backup ";
const FORMAT: &str = "1";
/// The quickest level, since a backup shares its machine with learners.
const COMPRESSION: i32 = 1;
/// The secrets that a store may have.
pub(super) const SECRETS: [&str; 3] = ["token", "signing-key", "webhook-secret"];

/// One stored thing. A `text` is a stored document as it is, with its own format number.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Entry {
    Begin {
        id: Uuid,
        time: Timestamp,
    },
    Secret {
        name: String,
        text: String,
    },
    Tokens {
        text: String,
    },
    Environment {
        id: EnvironmentId,
        text: String,
    },
    Problem {
        id: String,
        text: String,
    },
    Workspace(Box<WorkspaceEntry>),
    /// Runs come in the order of their arrival.
    Run(Box<RunCopy>),
    Queue {
        enabled: bool,
    },
    /// A part of the next `Blob`.
    Chunk(Binary),
    Blob {
        namespace: Namespace,
        id: BlobId,
    },
    End,
}

/// Whether a file that starts with these bytes is a backup, of any format.
pub fn is_backup(start: &[u8]) -> bool {
    start.starts_with(MAGIC.as_bytes())
}

pub(super) struct Writer<W: Write>(zstd::Encoder<'static, W>);

impl<W: Write> Writer<W> {
    pub fn new(mut file: W) -> io::Result<Self> {
        writeln!(file, "{MAGIC}{FORMAT}")?;
        let mut encoder = zstd::Encoder::new(file, COMPRESSION)?;
        encoder.include_checksum(true)?;
        Ok(Self(encoder))
    }

    pub fn write(&mut self, entry: &Entry) -> io::Result<()> {
        let encoded = rmp_serde::to_vec_named(entry).map_err(io::Error::other)?;
        self.0.write_all(&u32::try_from(encoded.len()).map_err(io::Error::other)?.to_le_bytes())?;
        self.0.write_all(&encoded)
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.write(&Entry::End)?;
        self.0.finish()?.flush()
    }
}

pub(super) struct Reader<R: Read>(zstd::Decoder<'static, BufReader<R>>);

impl<R: Read> Reader<R> {
    pub fn new(file: R) -> anyhow::Result<Self> {
        let (mut file, mut line) = (BufReader::new(file), Vec::new());
        file.by_ref().take(40).read_until(b'\n', &mut line)?;
        ensure!(is_backup(&line), "it is not a backup of Tidepool");
        let format = String::from_utf8_lossy(&line[MAGIC.len()..]);
        match format.strip_suffix('\n').context("it is cut off or damaged")? {
            FORMAT => Ok(Self(zstd::Decoder::with_buffer(file)?)),
            text if text.ends_with('\r') => bail!("it is damaged: it was copied as text, which changed its line ends"),
            other => {
                bail!("it has format {}, and this release of Tidepool reads format {FORMAT}", other.escape_debug())
            }
        }
    }

    /// The next entry. `None` tells that all were whole: the checksum is at the end.
    pub fn next(&mut self) -> anyhow::Result<Option<Entry>> {
        self.read_entry().context("it is cut off or damaged")
    }

    fn read_entry(&mut self) -> anyhow::Result<Option<Entry>> {
        let (mut length, mut encoded) = ([0; 4], Vec::new());
        self.0.read_exact(&mut length)?;
        self.0.by_ref().take(u32::from_le_bytes(length).into()).read_to_end(&mut encoded)?;
        // The decoder's error may quote a secret.
        match rmp_serde::from_slice(&encoded).ok().context("an entry cannot be read")? {
            Entry::End if self.0.read(&mut [0])? == 0 => Ok(None),
            Entry::End => bail!("it goes on after its end"),
            entry => Ok(Some(entry)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_all(file: &[u8]) -> anyhow::Result<Vec<Vec<u8>>> {
        let (mut reader, mut entries) = (Reader::new(file)?, Vec::new());
        while let Some(entry) = reader.next()? {
            entries.push(rmp_serde::to_vec_named(&entry)?);
        }
        Ok(entries)
    }

    #[test]
    fn no_cut_and_no_flipped_bit_changes_what_is_read_unnoticed() {
        let mut file = Vec::new();
        let mut writer = Writer::new(&mut file).unwrap();
        writer.write(&Entry::Secret { name: "token".into(), text: "0123456789".into() }).unwrap();
        writer.write(&Entry::Run(Box::default())).unwrap();
        writer.finish().unwrap();
        let whole = read_all(&file).unwrap();
        assert_eq!(whole.len(), 2);
        for index in 0..file.len() {
            assert!(read_all(&file[..index]).is_err(), "cut at {index}");
            let mut flipped = file.clone();
            flipped[index] ^= 1 << (index % 8);
            assert!(read_all(&flipped).ok().is_none_or(|read| read == whole), "flipped at {index}");
        }
        assert!(read_all(&[&file[..], b"more"].concat()).is_err());
    }

    crate::fuzz::target!(fuzzed_entries_of_a_backup_are_read_or_refused);
    fn fuzzed_entries_of_a_backup_are_read_or_refused() -> crate::fuzz::Target {
        let entries = [
            Entry::Begin { id: Uuid::nil(), time: Timestamp::UNIX_EPOCH },
            Entry::Run(Box::default()),
            Entry::Chunk(vec![0xff].into()),
            Entry::Blob { namespace: Namespace::Workspaces, id: BlobId([7; 32]) },
        ];
        let mut file = Vec::new();
        let mut writer = Writer::new(&mut file).unwrap();
        entries.iter().for_each(|entry| writer.write(entry).unwrap());
        writer.finish().unwrap();
        // The entries are damaged before they are compressed, or the checksum would refuse them all.
        let (first_line, compressed) = file.split_at(MAGIC.len() + FORMAT.len() + 1);
        let first_line = first_line.to_vec();
        crate::fuzz::bytes(500, &[zstd::decode_all(compressed).unwrap()], move |entries| {
            read_all(&[&first_line[..], &zstd::bulk::compress(entries, COMPRESSION).unwrap()].concat()).is_ok()
        })
    }
}
