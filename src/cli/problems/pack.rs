//! Packs a package's folder into the zip that the server takes.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::PermissionsExt,
    path::Path,
};

use anyhow::Context;
use zip::{CompressionMethod, ZIP64_BYTES_THR, ZipWriter, write::SimpleFileOptions};

use crate::problems::package::is_ignored;

/// Zips those children of `folder` that are wanted, into a file without a name. Links stay links, for the server to check.
pub fn pack(folder: &Path, is_wanted: impl Fn(&str) -> bool) -> anyhow::Result<File> {
    let mut zip = ZipWriter::new(tempfile::tempfile().context("cannot make a temporary file")?);
    let mut unread = vec![(String::new(), folder.to_owned())];
    while let Some((prefix, directory)) = unread.pop() {
        for entry in fs::read_dir(&directory).with_context(|| format!("cannot read {}", directory.display()))? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if is_ignored(&name) || prefix.is_empty() && !is_wanted(&name) {
                continue;
            }
            if entry.file_type()?.is_dir() {
                unread.push((format!("{prefix}{name}/"), entry.path()));
            } else {
                add(&mut zip, prefix.clone() + &name, &entry.path())
                    .with_context(|| format!("cannot pack {}", entry.path().display()))?;
            }
        }
    }
    Ok(zip.finish()?)
}

fn add(zip: &mut ZipWriter<File>, name: String, path: &Path) -> anyhow::Result<()> {
    let metadata = fs::symlink_metadata(path)?;
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    if metadata.is_symlink() {
        zip.add_symlink(name, fs::read_link(path)?.to_string_lossy(), options)?;
    } else if metadata.is_file() {
        let options =
            options.unix_permissions(metadata.permissions().mode()).large_file(metadata.len() >= ZIP64_BYTES_THR);
        zip.start_file(name, options)?;
        io::copy(&mut io::BufReader::with_capacity(256 << 10, File::open(path)?), zip)?;
    }
    Ok(())
}
