//! Reads the members of an `oci-archive:` or `docker-archive:` in place.

use std::{
    cell::Cell,
    collections::HashMap,
    fs::File,
    io::{self, Read, Seek},
    os::unix::fs::FileExt,
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use serde::Deserialize;

use super::{
    Reference, Result, damaged,
    layer::{self, Budget, MAX_HEADERS},
    manifest::{self, Descriptor, Document, MAX_DOCUMENT},
    rejected,
};

enum Member {
    Data { offset: u64, size: u64 },
    Link(PathBuf),
}

/// An image archive, with the place of each of its members.
pub struct Archive {
    file: Arc<File>,
    members: HashMap<PathBuf, Member>,
}

/// An image in a Docker archive's `manifest.json`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Saved {
    pub config: String,
    pub layers: Vec<String>,
    repo_tags: Option<Vec<String>>,
}

/// A file of which only so many more bytes may be read. `tar` seeks past all that is not a header.
struct Headers<'a>(&'a File, &'a Cell<u64>);

impl Read for Headers<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        let too_long = || io::Error::other(format!("a member's headers are larger than {MAX_HEADERS} bytes"));
        self.1.set(self.1.get().checked_sub(count as u64).ok_or_else(too_long)?);
        Ok(count)
    }
}

impl Seek for Headers<'_> {
    fn seek(&mut self, to: io::SeekFrom) -> io::Result<u64> {
        self.0.seek(to)
    }
}

impl Archive {
    /// An archive that is compressed as a whole is first expanded into a nameless file in `scratch`.
    pub fn open(mut file: File, scratch: &Path, budget: &Budget) -> Result<Self> {
        if !file.metadata()?.is_file() {
            return Err(rejected("it is not a file; for an unpacked root, write dir:PATH"));
        }
        if let (true, content) = layer::decompress(file.try_clone()?)? {
            file = tempfile::tempfile_in(scratch)?;
            layer::copy(&mut budget.meter(content), &mut file)?;
        }
        file.rewind()?;
        let mut members = HashMap::new();
        let allowance = Cell::new(MAX_HEADERS);
        for entry in tar::Archive::new(Headers(&file, &allowance)).entries_with_seek().map_err(damaged)? {
            let entry = entry.map_err(damaged)?;
            allowance.set(MAX_HEADERS);
            let path = normal(&entry.path().map_err(damaged)?);
            budget.entry(path.as_os_str().len())?;
            let member = match entry.link_name().map_err(damaged)? {
                // `docker save` stores a repeated layer as a link.
                Some(to) if entry.header().entry_type().is_symlink() => Member::Link(normal(&path.join("..").join(to))),
                Some(to) => Member::Link(normal(&to)),
                None => Member::Data { offset: entry.raw_file_position(), size: entry.size() },
            };
            members.insert(path, member);
        }
        Ok(Self { file: Arc::new(file), members })
    }

    pub fn member(&self, name: &str) -> Result<io::Take<Section>> {
        let mut path = &normal(Path::new(name));
        for _ in 0..8 {
            match self.members.get(path) {
                Some(&Member::Data { offset, size }) => {
                    return Ok(Section { file: self.file.clone(), offset }.take(size));
                }
                Some(Member::Link(target)) => path = target,
                None => break,
            }
        }
        Err(rejected(format!("the archive has no {name:?}: it is incomplete, or of another kind")))
    }

    pub fn document(&self, name: &str) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.member(name)?.take(MAX_DOCUMENT + 1).read_to_end(&mut bytes).map_err(damaged)?;
        Ok(bytes)
    }

    pub fn oci_image(&self, wanted: Option<&str>) -> Result<Descriptor> {
        let index: Document = manifest::parse("index.json", &self.document("index.json")?)?;
        let name = |entry: &Descriptor| entry.annotations.as_ref()?.get("org.opencontainers.image.ref.name").cloned();
        let mut entries = index.manifests.unwrap_or_default();
        let names: Vec<_> = entries.iter().filter_map(name).collect();
        entries.retain(|entry| wanted.is_none() || name(entry).as_deref() == wanted);
        if entries.is_empty() || entries.iter().any(|entry| name(entry) != name(&entries[0])) {
            return Err(choose(&names));
        }
        manifest::for_this_machine(&entries).cloned()
    }

    pub fn docker_image(&self, wanted: Option<&str>) -> Result<Saved> {
        let mut images: Vec<Saved> = manifest::parse("manifest.json", &self.document("manifest.json")?)?;
        let names: Vec<_> = images.iter().flat_map(|image| image.repo_tags.clone()).flatten().collect();
        if let Some(wanted) = wanted {
            let wanted = wanted.parse::<Reference>().map_err(|_| choose(&names))?;
            images.retain(|image| image.repo_tags.iter().flatten().any(|tag| tag.parse().as_ref() == Ok(&wanted)));
        }
        images.pop().filter(|_| images.is_empty()).ok_or_else(|| choose(&names))
    }
}

fn choose(names: &[String]) -> super::ImageError {
    rejected(format!("name one of the archive's images after the path, as PATH:NAME; it has {names:?}"))
}

fn normal(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => normal.push(name),
            Component::ParentDir => _ = normal.pop(),
            _ => {}
        }
    }
    normal
}

/// A reader with a position of its own, so that layers are read side by side.
pub struct Section {
    file: Arc<File>,
    offset: u64,
}

impl Read for Section {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buffer, self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}
