//! Unpacks one layer. The content of entry N goes to the file `N`, and names go only into the index.

use std::{
    cell::{Cell, RefCell},
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Write},
    path::Path,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use serde::{Deserialize, Serialize};
use tar::EntryType;
use tokio_util::sync::CancellationToken;

use super::{
    ImageError, Result, damaged,
    digest::{Checked, Digest},
    headers::Headers,
    rejected, shown,
};
use crate::config::{ImageSettings, Limit};

/// A tar archive consists of blocks of this size.
const BLOCK: u64 = 512;
/// Bounds an entry's long names and extensions, which `tar` holds in memory.
pub const MAX_HEADERS: u64 = 1 << 20;
/// Bounds all names of an image, which are in memory until the root is written.
const MAX_NAMES: u64 = 512 << 20;

/// The mode, owner and time of an entry.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Meta {
    pub mode: u32,
    pub uid: u64,
    pub gid: u64,
    pub modified: i64,
}

/// The type of an entry, with the target of a link.
#[derive(Serialize, Deserialize)]
pub enum Kind {
    Directory,
    File,
    Symlink(Vec<u8>),
    HardLink(Vec<u8>),
    Fifo,
    /// A device is never made, but it hides what a lower layer has in its place.
    Device,
}

/// One file, directory or link of a layer.
#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub path: Vec<u8>,
    pub kind: Kind,
    pub meta: Meta,
}

/// A layer's entries in order, and its unpacked size.
#[derive(Default, Serialize, Deserialize)]
pub struct Index {
    pub size: u64,
    pub entries: Vec<Entry>,
}

impl Entry {
    pub fn name_bytes(&self) -> usize {
        self.path.len() + if let Kind::Symlink(to) | Kind::HardLink(to) = &self.kind { to.len() } else { 0 }
    }
}

impl Index {
    pub fn write(&self, layer: &Path) -> Result<()> {
        Ok(fs::write(layer.join("index"), postcard::to_stdvec(self).map_err(io::Error::other)?)?)
    }

    pub fn read(layer: &Path) -> Result<Self> {
        postcard::from_bytes(&fs::read(layer.join("index"))?)
            .map_err(|error| ImageError::Storage(format!("{} is damaged ({error}): delete it", layer.display())))
    }
}

/// What one image has used of its limits. Every charge fails once the pull is abandoned.
pub struct Budget {
    max_size: Limit,
    max_entries: Limit,
    size: AtomicU64,
    entries: AtomicU64,
    names: AtomicU64,
    abandoned: CancellationToken,
}

impl Budget {
    pub fn new(settings: &ImageSettings, abandoned: CancellationToken) -> Self {
        let (max_size, max_entries) = (settings.max_size, settings.max_entries);
        Self { max_size, max_entries, size: 0.into(), entries: 0.into(), names: 0.into(), abandoned }
    }

    pub fn bytes(&self, count: u64) -> Result<()> {
        if self.abandoned.is_cancelled() {
            return Err(ImageError::Storage("the pull was abandoned".into()));
        }
        if self.size.fetch_add(count, Relaxed).saturating_add(count) > self.max_size.max {
            return Err(rejected(format!("its size in bytes is over the limit of {}", self.max_size)));
        }
        Ok(())
    }

    pub fn entry(&self, name_bytes: usize) -> Result<()> {
        if self.entries.fetch_add(1, Relaxed) >= self.max_entries.max {
            return Err(rejected(format!("it has more entries than the limit of {}", self.max_entries)));
        }
        if self.names.fetch_add(name_bytes as u64, Relaxed) > MAX_NAMES {
            return Err(rejected(format!("its paths take more than {MAX_NAMES} bytes")));
        }
        self.bytes(0)
    }

    /// Takes back what a failed attempt was charged.
    fn refund(&self, index: &Index) {
        self.size.fetch_sub(index.size, Relaxed);
        self.entries.fetch_sub(index.entries.len() as u64, Relaxed);
        self.names.fetch_sub(index.entries.iter().map(|entry| entry.name_bytes() as u64).sum(), Relaxed);
    }

    pub fn meter(&self, inner: impl Read) -> impl Read {
        Tap(inner, |count| self.bytes(count))
    }
}

/// Reports the size of each read to a function, which may refuse it.
pub struct Tap<R, F>(pub R, pub F);

impl<R: Read, F: FnMut(u64) -> Result<()>> Read for Tap<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1(count as u64).map_err(io::Error::other)?;
        Ok(count)
    }
}

/// Like `io::copy`, but tells a bad image from a full disk.
pub fn copy(from: &mut impl Read, to: &mut File) -> Result<u64> {
    let (mut buffer, mut total) = ([0; 64 << 10], 0);
    loop {
        match from.read(&mut buffer).map_err(damaged)? {
            0 => return Ok(total),
            count => {
                to.write_all(&buffer[..count])?;
                total += count as u64;
            }
        }
    }
}

/// Whether `source` is compressed, and its content. Media types are often wrong, so the first bytes decide.
pub fn decompress<'a>(mut source: impl Read + 'a) -> Result<(bool, Box<dyn Read + 'a>)> {
    let mut magic = Vec::new();
    source.by_ref().take(6).read_to_end(&mut magic).map_err(damaged)?;
    let mut whole = BufReader::with_capacity(64 << 10, io::Cursor::new(magic).chain(source));
    Ok(match whole.fill_buf().map_err(damaged)? {
        [0x1f, 0x8b, ..] => (true, Box::new(flate2::bufread::MultiGzDecoder::new(whole))),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            (true, Box::new(zstd::Decoder::with_buffer(whole)?))
        }
        b"\xfd7zXZ\0" | [b'B', b'Z', b'h', _, 0x31, 0x41] => {
            return Err(rejected("it is compressed with xz or bzip2; use gzip or zstd"));
        }
        _ => (false, Box::new(whole)),
    })
}

/// Fills the empty directory `into`. `digest` is that of `source`, and `diff_id` that of the tar in it.
pub fn unpack(
    source: impl Read,
    digest: Option<&Digest>,
    diff_id: &Digest,
    into: &Path,
    budget: &Budget,
) -> Result<Index> {
    let mut source = Checked::new(source, digest.filter(|digest| *digest != diff_id));
    let (mut index, size) = (Index::default(), Cell::new(0));
    let charge = |count: u64| {
        size.set(size.get() + count);
        budget.bytes(count)
    };
    let unpacked = decompress(&mut source).and_then(|(_, content)| {
        let mut content = Checked::new(Tap(content, &charge), Some(diff_id));
        read_entries(&mut content, into, &mut index.entries, budget, &charge)?;
        content.finish()
    });
    index.size = size.get();
    let outcome = match unpacked {
        Ok(()) => source.finish(),
        // A wrong digest explains a broken stream better than the decoder does.
        Err(error @ ImageError::Rejected(_)) if budget.bytes(0).is_ok() => source.finish().and(Err(error)),
        Err(error) => Err(error),
    };
    if let Err(ImageError::Unreachable(_)) = outcome {
        budget.refund(&index);
    }
    outcome.map(|()| index)
}

fn read_entries(
    content: impl Read,
    into: &Path,
    entries: &mut Vec<Entry>,
    budget: &Budget,
    charge: &impl Fn(u64) -> Result<()>,
) -> Result<()> {
    let recording = RefCell::new(Some(Vec::new()));
    let mut archive = tar::Archive::new(Recorder { inner: content, position: 0, recording: &recording });
    for item in archive.entries().map_err(damaged)? {
        let mut item = item.map_err(damaged)?;
        let header_blocks = recording.take().unwrap_or_default();
        if let Some(entry) = describe(&item, &header_blocks)? {
            budget.entry(entry.name_bytes())?;
            entries.push(entry);
            if let Some(Entry { kind: Kind::File, path, .. }) = entries.last() {
                let sparse = item.header().entry_type().is_gnu_sparse();
                let mut file = File::create_new(into.join((entries.len() - 1).to_string()))?;
                // Holes are written out, but never pass through the stream, so they are charged here.
                let copied = copy(&mut Tap(&mut item, |count| charge(if sparse { count } else { 0 })), &mut file)?;
                if copied != item.size() {
                    return Err(rejected(format!("it ends in the middle of {}", shown(path))));
                }
            }
        }
        // Content that nobody wants must not be recorded as the next entry's headers.
        io::copy(&mut item, &mut io::sink()).map_err(damaged)?;
        recording.replace(Some(Vec::new()));
    }
    Ok(())
}

/// Copies what is read into `recording` while that is `Some`, from the next block's start on.
struct Recorder<'a, R> {
    inner: R,
    position: u64,
    recording: &'a RefCell<Option<Vec<u8>>>,
}

impl<R: Read> Read for Recorder<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        if let Some(blocks) = &mut *self.recording.borrow_mut() {
            let padding = if blocks.is_empty() { self.position.next_multiple_of(BLOCK) - self.position } else { 0 };
            blocks.extend(buffer[..count].iter().skip(padding as usize));
            if blocks.len() as u64 > MAX_HEADERS {
                let too_long = rejected(format!("an entry's headers are larger than {MAX_HEADERS} bytes"));
                return Err(io::Error::other(too_long));
            }
        }
        self.position += count as u64;
        Ok(count)
    }
}

/// The entry that `item` stands for, or `None` for a header that describes no file.
fn describe(item: &tar::Entry<impl Read>, header_blocks: &[u8]) -> Result<Option<Entry>> {
    let header = item.header();
    if header.entry_type() == EntryType::XGlobalHeader {
        return Ok(None);
    }
    let Headers { path, link_target, size, uid, gid, is_pax_sparse } = Headers::parse(header_blocks)?;
    let kind = match header.entry_type() {
        EntryType::Directory => Kind::Directory,
        EntryType::Regular if path.ends_with(b"/") => Kind::Directory,
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => Kind::File,
        EntryType::Symlink => Kind::Symlink(link_target),
        EntryType::Link => Kind::HardLink(link_target),
        EntryType::Fifo => Kind::Fifo,
        EntryType::Char | EntryType::Block => Kind::Device,
        other => return Err(rejected(format!("{} has the unsupported type {other:?}", shown(&path)))),
    };
    if is_pax_sparse {
        return Err(rejected(format!("{} is a PAX sparse file; build the layer without --sparse", shown(&path))));
    }
    if matches!(kind, Kind::File) && size != item.size() {
        return Err(rejected(format!("the size of {} follows a PAX attribute with a line break", shown(&path))));
    }
    let mode = header.mode().unwrap_or(0) & 0o7777;
    let modified = header.mtime().unwrap_or(0).try_into().unwrap_or(0);
    Ok(Some(Entry { path, kind, meta: Meta { mode, uid, gid, modified } }))
}
