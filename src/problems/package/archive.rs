//! Reads the files of a zipped package, within bounds. Nothing is unpacked into a folder.

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom, Write},
    rc::Rc,
};

use zip::{ZipArchive, read::Config, unstable::read::ZipIterable};

use super::{
    listing::{self, Entry, MAX_PATH_BYTES, Node},
    normalize::Normalizer,
};
use crate::{config::ProblemSettings, model::InvalidField, problems::error::ProblemError, text};

/// The bound on a zip's table of contents, which is held in memory.
const MAX_DIRECTORY_BYTES: u64 = 24 << 20;
const MAX_SETTINGS_BYTES: u64 = 256 << 10;
const CHUNK_BYTES: u64 = 256 << 10;

/// The files of a package, by their paths from its root.
pub struct Archive {
    zip: ZipArchive<Metered>,
    files: BTreeMap<String, Entry>,
    normalize: bool,
}

impl Archive {
    /// Reads the table of contents. With `normalize`, text files lose their byte-order marks and CRLF line ends.
    pub fn open(file: File, settings: &ProblemSettings, normalize: bool) -> Result<Self, InvalidField> {
        let mut zip = open_zip(file, settings)?;
        let (mut nodes, mut bytes) = (BTreeMap::new(), 0_u64);
        for index in 0..zip.len() {
            let entry = zip.by_index_data(index).map_err(no_zip)?;
            let name = entry.name().map_err(no_zip)?.into_owned();
            let path = listing::entry_path(&name)?;
            bytes = bytes.saturating_add(entry.size());
            if bytes > settings.package_size.max {
                return Err(InvalidField::new(
                    name,
                    format!("unpacks the package past {} bytes", settings.package_size),
                ));
            }
            if name.ends_with(['/', '\\']) {
                continue;
            }
            let node = if entry.is_symlink() {
                let mut target = String::new();
                let link = zip.by_index(index).map_err(|error| unreadable(&name, error))?;
                link.take(MAX_PATH_BYTES as u64)
                    .read_to_string(&mut target)
                    .map_err(|error| unreadable(&name, error))?;
                Node::Link(target)
            } else {
                let executable = entry.unix_mode().is_some_and(|mode| mode & 0o100 != 0);
                Node::File(Entry { index, size: entry.size(), executable })
            };
            if nodes.insert(path, node).is_some() {
                return Err(InvalidField::new(name, "is in the zip twice"));
            }
        }
        Ok(Self { zip, files: listing::package_files(nodes, settings.package_entries)?, normalize })
    }

    pub(super) fn entry(&self, path: &str) -> Option<Entry> {
        self.files.get(path).copied()
    }

    /// The paths of all files in a folder, from that folder.
    pub(super) fn files_in(&self, folder: &str) -> Vec<String> {
        listing::under(&self.files, &format!("{folder}/")).map(str::to_owned).collect()
    }

    /// The names of the files and folders that lie directly in a folder.
    pub(super) fn children(&self, folder: &str) -> BTreeSet<String> {
        self.files_in(folder).iter().filter_map(|path| path.split('/').next()).map(str::to_owned).collect()
    }

    /// Unpacks a file into `writer`.
    pub(in crate::problems) fn copy(&mut self, path: &str, writer: &mut impl Write) -> Result<(), ProblemError> {
        let entry = self.entry(path).ok_or_else(|| InvalidField::new(path, "is missing"))?;
        let mut reader = self.zip.by_index(entry.index).map_err(|error| unreadable(path, error))?;
        let (mut chunk, mut size, mut normalizer) = (Vec::new(), 0, None);
        loop {
            chunk.clear();
            (&mut reader).take(CHUNK_BYTES).read_to_end(&mut chunk).map_err(|error| unreadable(path, error))?;
            if size == 0 && self.normalize {
                normalizer = Normalizer::for_text(&chunk);
            }
            size += chunk.len() as u64;
            if size > entry.size {
                return Err(InvalidField::new(
                    path,
                    format!("unpacks past the {} bytes that the zip declares", entry.size),
                )
                .into());
            }
            match &mut normalizer {
                Some(normalizer) => writer.write_all(&normalizer.convert(&chunk))?,
                None => writer.write_all(&chunk)?,
            }
            if chunk.is_empty() {
                return Ok(());
            }
        }
    }

    /// Unpacks a file of at most `max_bytes` into memory.
    pub(super) fn read(&mut self, path: &str, max_bytes: u64) -> Result<Vec<u8>, InvalidField> {
        if self.entry(path).is_some_and(|entry| entry.size > max_bytes) {
            return Err(InvalidField::new(path, format!("has more than {max_bytes} bytes")));
        }
        let mut bytes = Vec::new();
        match self.copy(path, &mut bytes) {
            Ok(()) => Ok(bytes),
            Err(ProblemError::Invalid(invalid)) => Err(invalid),
            Err(other) => Err(unreadable(path, other)),
        }
    }

    /// Reads a file of settings, if the package has it.
    pub(super) fn text(&mut self, path: &str) -> Result<Option<String>, InvalidField> {
        if self.entry(path).is_none() {
            return Ok(None);
        }
        let bytes = self.read(path, MAX_SETTINGS_BYTES)?;
        let decoded = text::decode(&bytes).map_err(|error| InvalidField::new(path, error.to_string()))?;
        Ok(Some(text::unix_line_ends(&decoded)))
    }
}

/// Counts the entries before it reads them, since the library makes room for as many as the zip declares.
fn open_zip(file: File, settings: &ProblemSettings) -> Result<ZipArchive<Metered>, InvalidField> {
    let budget = Rc::new(Cell::new(MAX_DIRECTORY_BYTES));
    let mut reader = Metered { file: BufReader::new(file), budget: budget.clone() };
    let count = ZipIterable::try_new(&mut reader, Config::default()).map_err(no_zip)?.len();
    if count > settings.package_entries.as_usize() {
        return Err(InvalidField::new(
            "zip",
            format!("has {count} entries, and the limit is {}", settings.package_entries),
        ));
    }
    let zip = ZipArchive::new(reader).map_err(no_zip)?;
    if zip.has_duplicate_names() {
        return Err(InvalidField::new("zip", "has two entries with one name; make it anew"));
    }
    budget.set(u64::MAX);
    Ok(zip)
}

fn no_zip(cause: impl Display) -> InvalidField {
    InvalidField::new("zip", format!("cannot be read: {cause}"))
}

fn unreadable(path: &str, cause: impl Display) -> InvalidField {
    InvalidField::new(path, format!("cannot be unpacked: {cause}"))
}

/// A file of which only so many bytes may be read.
struct Metered {
    file: BufReader<File>,
    budget: Rc<Cell<u64>>,
}

impl Read for Metered {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        let exhausted = || io::Error::other(format!("its table of contents has more than {MAX_DIRECTORY_BYTES} bytes"));
        self.budget.set(self.budget.get().checked_sub(count as u64).ok_or_else(exhausted)?);
        Ok(count)
    }
}

impl Seek for Metered {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.file.seek(position)
    }
}
