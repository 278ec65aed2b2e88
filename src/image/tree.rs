//! Merges layers in memory, and writes the result as one root directory.

use std::{
    collections::BTreeMap,
    fs::File,
    io,
    path::{Path, PathBuf},
};

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags};

use super::{
    Ownership, Result,
    layer::{Budget, Entry, Index, Kind, Meta},
    rejected, shown,
};

const MAX_DEPTH: usize = 128;
const MAX_SYMLINKS: usize = 40;
const IMPLIED: Meta = Meta { mode: 0o755, uid: 0, gid: 0, modified: 0 };

#[derive(Clone, Copy)]
enum Node {
    Directory(usize),
    Leaf { layer: usize, entry: usize },
}

struct Directory<'a> {
    meta: Meta,
    /// Each child with the last layer that made it or passed through it, since a whiteout spares its own layer.
    children: BTreeMap<&'a [u8], (usize, Node)>,
}

/// The files of an image, after all its layers have been applied.
pub struct Tree<'a> {
    layers: &'a [(PathBuf, Index)],
    /// The root comes first.
    directories: Vec<Directory<'a>>,
}

impl<'a> Tree<'a> {
    pub fn merge(layers: &'a [(PathBuf, Index)], budget: &Budget) -> Result<Self> {
        let mut tree = Self { layers, directories: vec![Directory { meta: IMPLIED, children: BTreeMap::new() }] };
        for (layer, (_, index)) in layers.iter().enumerate() {
            for (number, entry) in index.entries.iter().enumerate() {
                tree.apply(layer, number, entry, budget).map_err(|error| error.about(shown(&entry.path)))?;
            }
        }
        Ok(tree)
    }

    fn apply(&mut self, layer: usize, number: usize, entry: &'a Entry, budget: &Budget) -> Result<()> {
        let mut parents = components(&entry.path)?;
        let Some(name) = parents.pop() else {
            let Kind::Directory = entry.kind else { return Err(rejected("the root must be a directory")) };
            self.directories[0].meta = entry.meta;
            return Ok(());
        };
        if parents.iter().any(|parent| parent.starts_with(b".wh.")) {
            return Ok(());
        }
        let parent = self.descend(parents, layer, budget)?;
        if let Some(hidden) = name.strip_prefix(b".wh.") {
            self.hide(parent, (hidden != b".wh..opq").then_some(hidden), layer);
            return Ok(());
        }
        let node = match (&entry.kind, self.directories[parent].children.get(name)) {
            (Kind::Directory, Some(&(_, Node::Directory(existing)))) => {
                self.directories[existing].meta = entry.meta;
                Some(Node::Directory(existing))
            }
            (Kind::Directory, _) => Some(self.new_directory(entry.meta)),
            (Kind::Device, _) => None,
            (Kind::HardLink(target), _) => {
                let missing = || rejected(format!("it links to {}, which is no file of the image", shown(target)));
                let mut parents = components(target)?;
                let name = parents.pop().ok_or_else(missing)?;
                let directory = self.descend(parents, layer, budget)?;
                match self.directories[directory].children.get(name) {
                    Some(&(_, leaf @ Node::Leaf { .. })) => Some(leaf),
                    _ => return Err(missing()),
                }
            }
            (Kind::Symlink(target), _) if target.is_empty() || target.len() > 4095 || target.contains(&0) => {
                return Err(rejected("the link's target is not a valid path"));
            }
            _ => Some(Node::Leaf { layer, entry: number }),
        };
        match node {
            Some(node) => self.directories[parent].children.insert(name, (layer, node)),
            None => self.directories[parent].children.remove(name),
        };
        Ok(())
    }

    fn new_directory(&mut self, meta: Meta) -> Node {
        self.directories.push(Directory { meta, children: BTreeMap::new() });
        Node::Directory(self.directories.len() - 1)
    }

    /// The directory at a path, made if missing. Links are followed as they would be in the sandbox.
    fn descend(&mut self, mut pending: Vec<&'a [u8]>, current: usize, budget: &Budget) -> Result<usize> {
        pending.reverse();
        let (layers, mut trail, mut links) = (self.layers, Vec::new(), 0);
        while let Some(name) = pending.pop() {
            let here = trail.last().copied().unwrap_or(0);
            match (name, self.directories[here].children.get_mut(name)) {
                (b"" | b".", _) => {}
                (b"..", _) => _ = trail.pop(),
                _ if trail.len() >= MAX_DEPTH || name.len() > 255 => {
                    return Err(rejected(format!("the path is deeper than {MAX_DEPTH} directories, or too long")));
                }
                (_, Some((touched, Node::Directory(child)))) => {
                    *touched = current;
                    trail.push(*child);
                }
                (_, Some(&mut (_, Node::Leaf { layer, entry }))) => match &layers[layer].1.entries[entry].kind {
                    Kind::Symlink(target) if links < MAX_SYMLINKS => {
                        links += 1;
                        if target.starts_with(b"/") {
                            trail.clear();
                        }
                        pending.extend(target.rsplit(|byte| *byte == b'/'));
                    }
                    Kind::Symlink(_) => return Err(rejected("the path runs through a loop of links")),
                    _ => return Err(rejected(format!("{} is not a directory", shown(name)))),
                },
                (_, None) => {
                    budget.entry(0)?;
                    let node = self.new_directory(IMPLIED);
                    self.directories[here].children.insert(name, (current, node));
                    pending.push(name);
                }
            }
        }
        Ok(trail.last().copied().unwrap_or(0))
    }

    /// Removes what layers below `layer` put at `name`, or anywhere in the directory.
    fn hide(&mut self, directory: usize, name: Option<&'a [u8]>, layer: usize) {
        let children = &self.directories[directory].children;
        for name in name.map_or_else(|| children.keys().copied().collect(), |name| vec![name]) {
            match self.directories[directory].children.get(name) {
                Some(&(touched, _)) if touched < layer => _ = self.directories[directory].children.remove(name),
                Some(&(_, Node::Directory(child))) => self.hide(child, None, layer),
                _ => {}
            }
        }
    }

    /// Makes the directory `root`. Call it within `Ownership::act`.
    pub fn write(&self, root: &Path, ownership: &Ownership) -> io::Result<()> {
        std::fs::create_dir(root)?;
        self.fill(&File::open(root)?, 0, ownership)?;
        // Whatever the image says, every user must be able to enter its root.
        let meta = self.directories[0].meta;
        ownership.stamp(CWD, root, &Kind::Directory, Meta { mode: meta.mode | 0o555, ..meta })
    }

    fn fill(&self, here: &File, directory: usize, ownership: &Ownership) -> io::Result<()> {
        for (&name, &(_, node)) in &self.directories[directory].children {
            match node {
                Node::Directory(child) => {
                    fs::mkdirat(here, name, Mode::RWXU)?;
                    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
                    let inner = fs::openat2(here, name, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty(), resolve)?;
                    self.fill(&inner.into(), child, ownership)?;
                    ownership.stamp(here, name, &Kind::Directory, self.directories[child].meta)?;
                }
                Node::Leaf { layer, entry: number } => {
                    let (files, index) = &self.layers[layer];
                    let entry = &index.entries[number];
                    match &entry.kind {
                        Kind::Symlink(target) => fs::symlinkat(&target[..], here, name)?,
                        Kind::Fifo => fs::mknodat(here, name, FileType::Fifo, Mode::empty(), 0)?,
                        _ => {
                            fs::linkat(CWD, files.join(number.to_string()), here, name, AtFlags::empty())?;
                            continue;
                        }
                    }
                    ownership.stamp(here, name, &entry.kind, entry.meta)?;
                }
            }
        }
        Ok(())
    }
}

/// The names in a path. An absolute one starts at the image's root.
fn components(path: &[u8]) -> Result<Vec<&[u8]>> {
    let mut names = Vec::new();
    for name in path.split(|byte| *byte == b'/') {
        match name {
            b"" | b"." => {}
            b".." => _ = names.pop().ok_or_else(|| rejected("the path leads out of the image"))?,
            _ if name.len() > 255 || name.contains(&0) => return Err(rejected("the path is not valid on Linux")),
            _ => names.push(name),
        }
    }
    Ok(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In the form of `tests/images/fixtures.rs`.
    fn entry(line: &str) -> Entry {
        let (path, kind) = match (line.split_once("->"), line.split_once("=>")) {
            (Some((path, to)), _) => (path, Kind::Symlink(to.into())),
            (_, Some((path, to))) => (path, Kind::HardLink(to.into())),
            _ => (line, if line.ends_with('/') { Kind::Directory } else { Kind::File }),
        };
        Entry { path: path.into(), kind, meta: IMPLIED }
    }

    crate::fuzz::target!(fuzzed_layers_merge_into_plain_names_or_are_refused);
    fn fuzzed_layers_merge_into_plain_names_or_are_refused() -> crate::fuzz::Target {
        let sample = "a/ a/b/c l->a/b /up->../.. h=>l/c|up/d l/.wh.c a/.wh..wh..opq m->/l/./e m/f|./ l/ l/../g";
        let settings = crate::config::ImageSettings::default();
        crate::fuzz::text(3000, &[sample], move |text| {
            let layer = |text: &str| (PathBuf::new(), Index { size: 0, entries: text.split(' ').map(entry).collect() });
            let layers: Vec<_> = text.split('|').map(layer).collect();
            let Ok(tree) = Tree::merge(&layers, &Budget::new(&settings, Default::default())) else { return false };
            for name in tree.directories.iter().flat_map(|directory| directory.children.keys()) {
                assert!(!matches!(*name, b"" | b"." | b"..") && !name.contains(&b'/') && !name.contains(&0));
            }
            true
        })
    }
}
