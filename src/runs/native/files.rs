//! Checks and translates the files of a request.

use std::collections::BTreeSet;

use base64::{
    Engine,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};

use super::{
    checked::{Checked, within},
    request::{FileAccess, RunFile},
};
use crate::{
    languages::Language,
    model::InvalidField,
    runs::job::{self, File},
    text,
};

const FILE_MODE: u32 = 0o644;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// The files of a program, with its `source` as the last one.
pub(super) fn program_files(
    given: Option<Vec<RunFile>>,
    source: Option<String>,
    language: Option<&Language>,
    normalize: bool,
) -> Checked<Vec<File>> {
    let mut files = files(given.unwrap_or_default(), &BTreeSet::new())?;
    if let Some(source) = source {
        let language =
            language.ok_or_else(|| InvalidField::new("source", "needs a language, which gives it its name"))?;
        let path = language.name_for(source.as_bytes());
        if files.iter().any(|file| file.path.split('/').next() == Some(path.as_str())) {
            return Err(InvalidField::new("source", format!("is stored as {path}, and files has that name too")));
        }
        files.push(File::new(path, source));
    }
    if let Some(language) = language.filter(|_| normalize) {
        files.iter_mut().filter(|file| language.is_source(&file.path)).for_each(normalize_source);
    }
    Ok(files)
}

/// Translates a list of files. One may replace a file of `existing`, the paths that are in the workspace before them.
pub(super) fn files(given: Vec<RunFile>, existing: &BTreeSet<&str>) -> Checked<Vec<File>> {
    let mut files = Vec::with_capacity(given.len());
    for (index, given) in given.into_iter().enumerate() {
        files.push(file(given).map_err(|error| within("files", index, error))?);
    }
    let mut paths = BTreeSet::new();
    for (index, File { path, .. }) in files.iter().enumerate() {
        let invalid = |problem| within("files", index, InvalidField::new("path", problem));
        if let Some(other) = job::find_clash(path, &paths).or_else(|| job::find_clash(path, existing)) {
            return Err(invalid(format!("and {other:?} use one name for a file and a directory")));
        }
        if !paths.insert(path) {
            return Err(invalid("is also that of an earlier file".into()));
        }
    }
    Ok(files)
}

fn file(given: RunFile) -> Checked<File> {
    let path = job::workspace_path(&given.path).map_err(|problem| InvalidField::new("path", problem))?;
    let content = match (given.text, given.content) {
        (Some(_), Some(_)) => return Err(InvalidField::new("content", "cannot be given together with text")),
        (text, None) => text.unwrap_or_default().into_bytes(),
        (None, Some(content)) => decode_base64(&content)?,
    };
    let is_directory = path.ends_with('/');
    if is_directory && !content.is_empty() {
        return Err(InvalidField::new("path", "ends in a slash, so it is a directory and cannot have content"));
    }
    let mode = match given.mode.map(|mode| u32::from_str_radix(&mode, 8)) {
        None if is_directory => 0o755,
        None => FILE_MODE,
        Some(Ok(mode @ ..=0o777)) => mode,
        Some(_) => return Err(InvalidField::new("mode", r#"must be octal, from "0000" to "0777""#)),
    };
    Ok(File { path, content: content.into(), mode, readonly: given.access == Some(FileAccess::Readonly) })
}

/// Normalizes a source that came in base64 as well, since platforms send a learner's upload as it is.
fn normalize_source(file: &mut File) {
    if let Some(source) = file.content.inline() {
        file.content = text::normalize_source(source).into();
    }
}

fn decode_base64(content: &str) -> Checked<Vec<u8>> {
    // Many encoders wrap their lines.
    let unwrapped = || BASE64.decode(content.split_ascii_whitespace().collect::<String>());
    let decoded = BASE64.decode(content).or_else(|_| unwrapped());
    decoded.map_err(|_| InvalidField::new("content", "must be base64; plain text goes in text"))
}
