//! Layers and Docker archives, made with nothing installed. The unit tests use them too.
#![allow(dead_code)]

use std::{collections::BTreeSet, fs, path::Path, process::Command};

use serde_json::json;
use sha2::{Digest, Sha256};
use tar::{Builder, EntryType, Header};

pub const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

pub fn sha256(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

/// A tar of lines such as `dir/`, `file=text`, `symlink->target`, `hardlink=>target` and `device!`.
/// Paths are written unchecked. Everything has mode 4755, and belongs to 1000 if its path has `home`.
pub fn layer(lines: &[&str]) -> Vec<u8> {
    let mut tar = Builder::new(Vec::new());
    for line in lines {
        let forms =
            [("->", EntryType::Symlink), ("=>", EntryType::Link), ("=", EntryType::Regular), ("!", EntryType::Char)];
        let form = forms.into_iter().find_map(|(sign, kind)| Some((line.split_once(sign)?, kind)));
        let ((path, rest), kind) = form.unwrap_or(((line, ""), EntryType::Directory));
        let (content, target) = if kind.is_file() { (rest, "") } else { ("", rest) };
        let mut header = Header::new_gnu();
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
        header.set_entry_type(kind);
        header.set_mode(0o4755);
        header.set_uid(if path.contains("home") { 1000 } else { 0 });
        header.set_gid(0);
        header.set_mtime(1_700_000_000);
        header.set_size(content.len() as u64);
        header.set_cksum();
        tar.append(&header, content.as_bytes()).unwrap();
    }
    tar.into_inner().unwrap()
}

pub fn docker_archive(path: &Path, layers: &[Vec<u8>]) {
    docker_archive_for(ARCHITECTURE, path, layers);
}

pub fn docker_archive_for(architecture: &str, path: &Path, layers: &[Vec<u8>]) {
    let names: Vec<_> = (0..layers.len()).map(|number| format!("{number}.tar")).collect();
    let config = json!({"os": "linux", "architecture": architecture,
        "config": {"Env": ["GREETING=a=b"], "WorkingDir": "/workspace"},
        "rootfs": {"type": "layers", "diff_ids": layers.iter().map(|layer| sha256(layer)).collect::<Vec<_>>()}});
    let manifest = json!([{"Config": "config.json", "RepoTags": ["fixture:1"], "Layers": names}]);
    let documents = [("config.json", config.to_string().into_bytes()), ("manifest.json", manifest.to_string().into())];
    let mut tar = Builder::new(fs::File::create(path).unwrap());
    for (name, content) in names.iter().map(String::as_str).zip(layers.iter().cloned()).chain(documents) {
        let mut header = Header::new_gnu();
        header.set_mode(0o644);
        header.set_size(content.len() as u64);
        tar.append_data(&mut header, name, &content[..]).unwrap();
    }
    tar.finish().unwrap();
}

/// What is under `root`, sorted, in the form that `layer` takes.
pub fn listing(root: &Path) -> Vec<String> {
    let mut lines = Vec::new();
    for entry in fs::read_dir(root).unwrap().map(Result::unwrap) {
        let (name, kind) = (entry.file_name().into_string().unwrap(), entry.file_type().unwrap());
        if kind.is_dir() {
            lines.push(format!("{name}/"));
            lines.extend(listing(&entry.path()).iter().map(|line| format!("{name}/{line}")));
        } else if kind.is_symlink() {
            lines.push(format!("{name}->{}", fs::read_link(entry.path()).unwrap().display()));
        } else {
            lines.push(format!("{name}={}", String::from_utf8_lossy(&fs::read(entry.path()).unwrap())));
        }
    }
    lines.sort();
    lines
}

/// A layer with some of this machine's programs and the libraries that they load.
pub fn programs(names: &[&str]) -> Vec<u8> {
    let mut paths = BTreeSet::new();
    for program in names.iter().copied() {
        let loaded = Command::new(program).env("LD_TRACE_LOADED_OBJECTS", "1").output().unwrap().stdout;
        let loaded = String::from_utf8(loaded).unwrap();
        paths.extend(
            loaded.split_whitespace().chain([program]).filter_map(|word| word.strip_prefix('/')).map(String::from),
        );
    }
    let mut tar = tar::Builder::new(Vec::new());
    for path in paths {
        tar.append_path_with_name(Path::new("/").join(&path), path).unwrap();
    }
    tar.into_inner().unwrap()
}
