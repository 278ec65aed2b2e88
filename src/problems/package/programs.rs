//! Reads a package's programs, and tells their languages.

use std::{collections::BTreeSet, sync::Arc};

use super::{archive::Archive, constants::Constants};
use crate::{
    languages::{Catalogue, Language},
    model::InvalidField,
    runs::{
        job::{self, Checker, File, Protocol},
        native,
    },
};

/// The bound on the programs that are held in memory together.
const MAX_PROGRAM_BYTES: u64 = 32 << 20;
/// The format's codes for a language with a library that an image may have.
const VARIANTS: [(&str, &str); 4] =
    [("cgmp", "c"), ("cppgmp", "cpp"), ("javaalgs4", "java"), ("python3numpy", "python")];
/// The suffixes that the format gives to another language than the catalogue does.
const OTHER_SUFFIXES: [(&str, &str); 3] = [("pl", "prolog"), ("m", "objectivec"), ("py2", "python2")];

type Checked<T> = Result<T, InvalidField>;

/// Reads programs within one bound for all of them.
pub(super) struct ProgramReader<'a> {
    constants: &'a Constants,
    bytes: u64,
}

impl<'a> ProgramReader<'a> {
    pub fn new(constants: &'a Constants) -> Self {
        Self { constants, bytes: 0 }
    }

    /// Reads the file or folder at `path`, with its constants replaced.
    pub fn read(&mut self, archive: &mut Archive, path: &str) -> Checked<Vec<File>> {
        let (folder, names) = match path.rsplit_once('/') {
            Some((folder, name)) if archive.entry(path).is_some() => (folder, vec![name.to_owned()]),
            _ => (path, archive.files_in(path)),
        };
        let mut files = Vec::new();
        for name in names {
            let path = format!("{folder}/{name}");
            let content = match String::from_utf8(archive.read(&path, MAX_PROGRAM_BYTES)?) {
                Ok(text) => self.constants.replace(&path, &text)?.into_bytes(),
                Err(binary) => binary.into_bytes(),
            };
            self.bytes += content.len() as u64;
            if self.bytes > MAX_PROGRAM_BYTES {
                return Err(InvalidField::new(
                    path,
                    format!("makes the package's programs larger than {MAX_PROGRAM_BYTES} bytes"),
                ));
            }
            let name = name.strip_suffix(".py3").map_or(name.clone(), |stem| format!("{stem}.py"));
            files.push(File { content: content.into(), ..workspace_file(archive, &path, &name)? });
        }
        Ok(files)
    }
}

/// The file, still empty, that the entry at `path` becomes under `name` in a workspace.
pub(super) fn workspace_file(archive: &Archive, path: &str, name: &str) -> Checked<File> {
    let name = job::workspace_path(name).map_err(|problem| InvalidField::new(path, problem))?;
    let mode = if archive.entry(path).is_some_and(|entry| entry.executable) { 0o755 } else { 0o644 };
    Ok(File { path: name, mode, ..File::default() })
}

/// Looks one of the format's codes up in the catalogue.
pub(super) fn language_of_code<'a>(catalogue: &'a Catalogue, code: &str) -> Option<&'a Arc<Language>> {
    let plain = || VARIANTS.iter().find(|(variant, _)| *variant == code).and_then(|(_, id)| catalogue.find(id));
    catalogue.find(code).or_else(plain)
}

/// Tells a program's language from its suffixes. The error completes a sentence about the program.
pub(super) fn language_of_files<'a>(catalogue: &'a Catalogue, files: &[File]) -> Result<&'a Arc<Language>, String> {
    let mut codes = BTreeSet::new();
    for file in files {
        let suffix = file.path.rsplit_once('.').map(|(_, suffix)| suffix);
        let other = OTHER_SUFFIXES.iter().find(|(own, _)| Some(*own) == suffix).map(|(_, code)| *code);
        let known =
            || catalogue.languages().find(|language| language.is_source(&file.path)).map(|language| &*language.id);
        codes.extend(if is_python_2(file) { Some("python2") } else { other.or_else(known) });
    }
    if codes.contains("python2") {
        codes.remove("python");
    }
    match Vec::from_iter(codes)[..] {
        [] => Err("is in no language of the catalogue".into()),
        [code] => catalogue.find(code).ok_or_else(|| format!("is in {code}, which the catalogue lacks")),
        ref several => Err(format!("mixes the languages {}", several.join(" and "))),
    }
}

fn is_python_2(file: &File) -> bool {
    let first_line = file.content.inline().and_then(|content| content.split(|byte| *byte == b'\n').next());
    let first_line = String::from_utf8_lossy(first_line.unwrap_or_default());
    file.path.ends_with(".py") && first_line.starts_with("#!") && first_line.contains("python2")
}

/// The paths of the package's output validators.
pub(super) fn validator_paths(archive: &Archive) -> Checked<Vec<String>> {
    let programs = |folder: &str| -> Vec<String> {
        let names = archive.children(folder).into_iter().filter(|name| !name.to_lowercase().starts_with("readme"));
        names.map(|name| format!("{folder}/{name}")).collect()
    };
    match (&programs("output_validator")[..], programs("output_validators")) {
        ([], several) => Ok(several),
        (_, several) if !several.is_empty() => {
            Err(InvalidField::new("output_validators", "cannot stand beside output_validator"))
        }
        // Drafts of the format have the program one folder deeper.
        ([nested], _) if archive.entry(nested).is_none() => Ok(vec![nested.clone()]),
        _ => Ok(vec!["output_validator".into()]),
    }
}

/// Makes a checker of the validator at `path`.
pub(super) fn validator(catalogue: &Catalogue, path: &str, mut files: Vec<File>) -> Checked<Checker> {
    // A zip from Windows has no modes.
    files.iter_mut().for_each(|file| file.mode = 0o755);
    let start = |name: &str| {
        let content = files.iter().find(|file| file.path == name)?.content.inline()?;
        let starts_itself = content.starts_with(b"#!") || content.starts_with(b"\x7fELF");
        Some(if starts_itself { format!("./{name}") } else { format!("sh ./{name}") })
    };
    let checker = match (start("build"), start("run")) {
        (None, None) => {
            let language = language_of_files(catalogue, &files).map_err(|problem| InvalidField::new(path, problem))?;
            native::checker(Protocol::Icpc, Some(language), files, None, None)
        }
        (build, run) => native::checker(Protocol::Icpc, None, files, build, run.or(Some("./run".into()))),
    };
    checker.map_err(|error| InvalidField::new(path, error.problem))
}
