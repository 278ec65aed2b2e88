//! Unpacks `additional_files`, a zip archive, in memory.

use std::io::{Cursor, Read};

use zip::ZipArchive;

use super::limits::MAX_EXTRACTED_KB;
use crate::{
    config::RunSettings,
    runs::job::{self, File},
};

/// An archive whose directory has been read and found within the limits. Errors complete the sentence "this field …".
pub struct Archive {
    zip: ZipArchive<Cursor<Vec<u8>>>,
    /// What its files take when they are unpacked.
    pub unpacked_bytes: u64,
}

impl Archive {
    pub fn open(bytes: Vec<u8>, settings: &RunSettings) -> Result<Self, String> {
        let mut zip = ZipArchive::new(Cursor::new(bytes)).map_err(unreadable)?;
        if zip.len() > settings.files.as_usize() {
            return Err(format!("has more files than the limit of {}", settings.files));
        }
        let mut unpacked_bytes = 0;
        for index in 0..zip.len() {
            let size = zip.by_index_raw(index).map_err(unreadable)?.size();
            if size > MAX_EXTRACTED_KB * 1024 {
                return Err(format!("has a file of more than {MAX_EXTRACTED_KB} KB"));
            }
            unpacked_bytes += size;
        }
        Ok(Self { zip, unpacked_bytes })
    }

    /// Its files and directories. None is read past the size that the directory gave.
    pub fn unpack(mut self) -> Result<Vec<File>, String> {
        let mut files = Vec::new();
        for index in 0..self.zip.len() {
            let mut entry = self.zip.by_index(index).map_err(unreadable)?;
            // Some archivers on Windows write backslashes.
            let name = entry.name().map_err(unreadable)?.replace('\\', "/");
            if name == "./" {
                continue;
            }
            let path = job::workspace_path(&name).map_err(|problem| format!("has a path that {problem}"))?;
            if entry.is_symlink() {
                return Err(format!("has the link {path}, and may have only files and directories"));
            }
            let is_executable = path.ends_with('/') || entry.unix_mode().is_some_and(|mode| mode & 0o100 != 0);
            let size = if path.ends_with('/') { 0 } else { entry.size() };
            let mut content = Vec::new();
            (&mut entry).take(size + 1).read_to_end(&mut content).map_err(unreadable)?;
            if content.len() as u64 != size {
                return Err(unreadable(format!("{path} has another size than its entry says")));
            }
            files.push(File { mode: if is_executable { 0o755 } else { 0o644 }, ..File::new(path, content) });
        }
        Ok(files)
    }
}

fn unreadable(cause: impl std::fmt::Display) -> String {
    format!("is not a readable zip archive: {cause}")
}

#[cfg(test)]
mod tests {
    use super::*;

    crate::fuzz::target!(fuzzed_additional_files_are_refused_or_stay_in_the_workspace_and_their_size);
    fn fuzzed_additional_files_are_refused_or_stay_in_the_workspace_and_their_size() -> crate::fuzz::Target {
        let (mut zip, options) =
            (zip::ZipWriter::new(Cursor::new(Vec::new())), zip::write::SimpleFileOptions::default());
        zip.add_directory("a/", options).and_then(|()| zip.start_file("a\\b", options)).unwrap();
        std::io::Write::write_all(&mut zip, &[b'a'; 100]).unwrap();
        let settings = RunSettings::default();
        crate::fuzz::bytes(1000, &[zip.finish().unwrap().into_inner()], move |bytes| {
            let Ok(archive) = Archive::open(bytes.into(), &settings) else { return false };
            let declared = archive.unpacked_bytes;
            let Ok(files) = archive.unpack() else { return false };
            assert!(files.iter().map(|file| file.content.len()).sum::<u64>() <= declared);
            assert!(
                files
                    .iter()
                    .flat_map(|file| file.path.split_terminator('/'))
                    .all(|part| !["", ".", ".."].contains(&part))
            );
            true
        })
    }
}
