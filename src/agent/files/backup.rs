//! The contents of a snapshot's files, kept where no learner can reach them.

use std::{
    fs::File,
    io,
    os::{fd::OwnedFd, unix::fs::FileExt},
    path::Path,
};

use rustix::fs::{self, MemfdFlags};

use super::directory;

/// How many files are kept open in place of a copy, each at the cost of a descriptor.
const MAX_HELD: usize = 128;
/// An image may have a large home, such as a cache of packages. Copies count against the runner's
/// disk and memory, so only this much of what the image brought is copied.
const IMAGE_BUDGET: u64 = 8 << 20;
const CHUNK: u64 = 64 << 10;

/// How one file's content is kept.
pub enum Content {
    /// The learner cannot write to it, and an upload makes a new file, so the original will do.
    Held { file: File, size: u64 },
    /// With `suspect`, its times do not prove it unchanged: a write through a mapping, or in the
    /// same clock tick, leaves them as they were. An image's file shows its first write in any case.
    Copied { offset: u64, size: u64, suspect: bool },
    /// There was no room for it. Restoring fails if it changes.
    Unsaved,
}

/// One file without a name, which holds all the copies.
pub struct Backup {
    store: File,
    length: u64,
    held: usize,
    image_bytes: u64,
}

impl Backup {
    /// Makes the file on the workspace's disk if it can, since memory is scarcer.
    pub fn new(workspace: &Path) -> io::Result<Self> {
        let in_memory = |_| fs::memfd_create(c"snapshot", MemfdFlags::CLOEXEC);
        let store = directory::unnamed_file(workspace).or_else(in_memory)?;
        Ok(Self { store: store.into(), length: 0, held: 0, image_bytes: 0 })
    }

    /// The bytes that have been copied.
    pub fn size(&self) -> u64 {
        self.length
    }

    /// Keeps a file's content. A file is `recent` unless it came with the image.
    pub fn save(&mut self, file: OwnedFd, size: u64, writable: bool, recent: bool) -> Content {
        let file = File::from(file);
        if !writable && size > 0 && self.held < MAX_HELD {
            self.held += 1;
            return Content::Held { file, size };
        }
        if !recent && self.image_bytes + size > IMAGE_BUDGET {
            return Content::Unsaved;
        }
        let offset = self.length;
        if copy((&file, 0), (&self.store, offset), size).is_err() {
            let _ = self.store.set_len(offset);
            return Content::Unsaved;
        }
        self.length += size;
        self.image_bytes += if recent { 0 } else { size };
        Content::Copied { offset, size, suspect: recent }
    }

    /// Compares the content of a file whose size and times are as they were.
    pub fn differs(&self, content: &Content, open: impl FnOnce() -> rustix::io::Result<OwnedFd>) -> io::Result<bool> {
        let &Content::Copied { offset, size: size @ 1.., suspect: true } = content else { return Ok(false) };
        let file = File::from(open()?);
        let (mut saved, mut found) = (buffer(size), buffer(size));
        for (start, length) in chunks(size) {
            self.store.read_exact_at(&mut saved[..length], offset + start)?;
            file.read_exact_at(&mut found[..length], start)?;
            if saved[..length] != found[..length] {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn restore(&self, content: &mut Content, into: &File) -> io::Result<()> {
        match content {
            Content::Held { file, size } => copy((file, 0), (into, 0), *size),
            Content::Copied { offset, size, suspect } => {
                *suspect = true;
                copy((&self.store, *offset), (into, 0), *size)
            }
            Content::Unsaved => Err(io::Error::other("a file changed that was too large to keep a copy of")),
        }
    }
}

fn buffer(size: u64) -> Vec<u8> {
    vec![0; size.min(CHUNK) as usize]
}

fn chunks(size: u64) -> impl Iterator<Item = (u64, usize)> {
    (0..size).step_by(CHUNK as usize).map(move |start| (start, (size - start).min(CHUNK) as usize))
}

/// Copies `size` bytes. Each side is a file and an offset in it.
fn copy(from: (&File, u64), to: (&File, u64), size: u64) -> io::Result<()> {
    let mut buffer = buffer(size);
    chunks(size).try_for_each(|(start, length)| {
        from.0.read_exact_at(&mut buffer[..length], from.1 + start)?;
        to.0.write_all_at(&buffer[..length], to.1 + start)
    })
}
