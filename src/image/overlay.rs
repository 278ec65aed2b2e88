//! Packs the upper directory of an overlay file system as an image layer.

use std::{
    collections::HashMap,
    fs::{self, File, Metadata},
    io::{self, BufWriter, Write},
    os::{
        fd::{AsRawFd, BorrowedFd},
        unix::fs::{FileTypeExt, MetadataExt},
    },
    path::{Path, PathBuf},
};

use tar::{Builder, EntryType, Header};

use super::Ownership;
use crate::config::Limit;

/// An overlay marks a directory that hides the lower one with the first as root, and otherwise with the second.
const OPAQUE_ATTRIBUTES: [&str; 2] = ["trusted.overlay.opaque", "user.overlay.opaque"];

/// Writes a tar archive with whiteouts to the file `archive`. No process may still change `upper`.
pub fn pack(upper: BorrowedFd, archive: &Path, ownership: &Ownership, max_size: Limit) -> io::Result<()> {
    ownership.act_keeping(Some(upper), || {
        let mut packer = Packer {
            upper: format!("/proc/self/fd/{}", upper.as_raw_fd()).into(),
            tar: Builder::new(BufWriter::new(File::create(archive)?)),
            ownership,
            first_names: HashMap::new(),
            size: 0,
            max_size,
        };
        let mut pending = vec![PathBuf::new()];
        while let Some(directory) = pending.pop() {
            let names = fs::read_dir(packer.upper.join(&directory))?.map(|entry| Ok(entry?.file_name()));
            let mut names = names.collect::<io::Result<Vec<_>>>()?;
            names.sort();
            for path in names.into_iter().map(|name| directory.join(name)) {
                let found = packer.upper.join(&path).symlink_metadata()?;
                packer.add(&path, &found)?;
                if found.is_dir() {
                    pending.push(path);
                }
            }
        }
        packer.tar.into_inner()?.flush()
    })
}

struct Packer<'a> {
    upper: PathBuf,
    tar: Builder<BufWriter<File>>,
    ownership: &'a Ownership,
    /// The first name of each inode that has several.
    first_names: HashMap<u64, PathBuf>,
    size: u64,
    max_size: Limit,
}

impl Packer<'_> {
    fn add(&mut self, path: &Path, found: &Metadata) -> io::Result<()> {
        let (source, kind) = (self.upper.join(path), found.file_type());
        if kind.is_dir() {
            self.add_empty(EntryType::Directory, path, found)?;
            if is_opaque(&source) {
                self.add_empty(EntryType::Regular, &path.join(".wh..wh..opq"), found)?;
            }
            Ok(())
        } else if kind.is_char_device() || kind.is_socket() {
            // An overlay records a removal as a device. A socket is of no use without its server.
            let mut whiteout = std::ffi::OsString::from(".wh.");
            whiteout.push(path.file_name().unwrap_or_default());
            self.add_empty(EntryType::Regular, &path.with_file_name(whiteout), found)
        } else if kind.is_fifo() {
            self.add_empty(EntryType::Fifo, path, found)
        } else if kind.is_symlink() {
            self.add_link(EntryType::Symlink, path, found, &fs::read_link(source)?)
        } else if let Some(first) = self.first_names.get(&found.ino()).cloned() {
            self.add_link(EntryType::Link, path, found, &first)
        } else {
            self.add_file(path, found, File::open(source)?)
        }
    }

    fn add_file(&mut self, path: &Path, found: &Metadata, content: File) -> io::Result<()> {
        // A sparse file is small in memory, but its holes are written out here.
        self.size = self.size.saturating_add(found.len());
        if self.size > self.max_size.max {
            return Err(io::Error::other(format!("the files are larger than the limit of {}", self.max_size)));
        }
        if found.nlink() > 1 {
            self.first_names.insert(found.ino(), path.into());
        }
        let mut header = self.header(EntryType::Regular, found);
        header.set_size(found.len());
        self.tar.append_data(&mut header, path, content)
    }

    fn add_link(&mut self, kind: EntryType, path: &Path, found: &Metadata, target: &Path) -> io::Result<()> {
        let mut header = self.header(kind, found);
        self.tar.append_link(&mut header, path, target)
    }

    fn add_empty(&mut self, kind: EntryType, path: &Path, found: &Metadata) -> io::Result<()> {
        let mut header = self.header(kind, found);
        self.tar.append_data(&mut header, path, io::empty())
    }

    fn header(&self, kind: EntryType, found: &Metadata) -> Header {
        let (uid, gid) = self.ownership.inside(found.uid(), found.gid());
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(found.mode() & 0o7777);
        header.set_uid(uid);
        header.set_gid(gid);
        header.set_mtime(found.mtime().try_into().unwrap_or(0));
        header.set_size(0);
        header
    }
}

fn is_opaque(directory: &Path) -> bool {
    OPAQUE_ATTRIBUTES.iter().any(|name| {
        let mut value = [0_u8; 1];
        rustix::fs::lgetxattr(directory, *name, &mut value) == Ok(1) && value == *b"y"
    })
}
