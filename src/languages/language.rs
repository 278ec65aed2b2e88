//! One entry of the catalogue, and the commands that it gives for a submission's files.

use std::convert::Infallible;

use serde::Deserialize;

use super::{
    entry_point::{self, SourceFile, without_suffix},
    java,
    mappings::{Commands, JobeMapping, Judge0Mapping, PistonMapping},
    template::{self, quote, quote_path},
};
use crate::model::{CompileKind, Preparation};

const PLACEHOLDERS: &[&str] = &["sources", "main", "stem", "class"];
/// The most files that an error names.
const MAX_NAMED_FILES: usize = 5;
/// The bound on each command of a preparation, which is stored with every job.
const MAX_PREPARE_BYTES: usize = 16 << 10;

/// How a language is found in a runner, compiled and run. Its commands are shell lines with placeholders.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Language {
    pub id: String,
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub aliases: Vec<String>,
    /// The endings of its source files, without the dot.
    #[serde(default)]
    pub suffixes: Vec<String>,
    /// The name under which a run's `source` is stored.
    #[serde(default)]
    pub source_name: String,
    #[serde(default)]
    entry_point: EntryPoint,
    /// A command that prints the version, and fails if the language cannot be used.
    #[serde(default)]
    pub version: String,
    pub compile: Option<String>,
    pub compile_kind: Option<CompileKind>,
    pub prepare: Option<Preparation>,
    /// In seconds, for a compiler that needs more than the usual limit.
    pub compile_time_limit: Option<u32>,
    #[serde(default)]
    pub command: String,
    /// The same as `command`, for a runtime that has to be told not to hold its output back.
    pub unbuffered: Option<String>,
    /// What the runtime prints on stderr when it gives up for lack of memory.
    #[serde(default)]
    pub out_of_memory: Vec<String>,
    pub jobe: Option<Vec<JobeMapping>>,
    pub judge0: Option<Vec<Judge0Mapping>>,
    pub piston: Option<Vec<PistonMapping>>,
}

/// How the start of a program is found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum EntryPoint {
    /// Any source file can be the start.
    #[default]
    File,
    /// The start is a class with a `main` method.
    Java,
}

/// Why a submission's files give no command.
#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    #[error("has no source in {language}, whose files end in .{suffixes}")]
    NoSource { language: String, suffixes: String },
    #[error("leaves it open which of {paths} starts the program: name one {usual_name}, or give a command")]
    Ambiguous { paths: String, usual_name: String },
}

impl Language {
    /// Whether the file at `path` is one of its sources.
    pub fn is_source(&self, path: &str) -> bool {
        path.rsplit_once('.').is_some_and(|(_, suffix)| self.suffixes.iter().any(|own| own == suffix))
    }

    /// The name under which `source` is stored.
    pub fn name_for(&self, source: &[u8]) -> String {
        self.required_name(source).unwrap_or_else(|| self.source_name.clone())
    }

    /// The name that `source` must have, if there is one. Java demands that a file is named after its public class.
    pub fn required_name(&self, source: &[u8]) -> Option<String> {
        if self.entry_point != EntryPoint::Java {
            return None;
        }
        java::declarations(source).public_type.map(|public_type| format!("{public_type}.java"))
    }

    /// Fills the placeholders of one of its commands in, for a submission with these files.
    pub fn expand(&self, template: &str, files: &[SourceFile]) -> Result<String, SourceError> {
        let sources: Vec<SourceFile> = files.iter().copied().filter(|file| self.is_source(file.path)).collect();
        template::fill(template, |placeholder| {
            if sources.is_empty() {
                return Err(SourceError::NoSource {
                    language: self.name.clone(),
                    suffixes: self.suffixes.join(" or ."),
                });
            }
            let main = if placeholder == "sources" { sources[0] } else { self.main_file(&sources)? };
            Ok(word_for(placeholder, main, &sources))
        })
    }

    fn main_file<'a>(&self, sources: &[SourceFile<'a>]) -> Result<SourceFile<'a>, SourceError> {
        let mut candidates = sources.to_vec();
        if self.entry_point == EntryPoint::Java {
            candidates.retain(|file| java::declarations(file.content).main_class.is_some());
        }
        // A program without a `main` is the learner's mistake, which the compiler or the runtime reports.
        if candidates.is_empty() {
            return Ok(sources[0]);
        }
        if let Some(index) = entry_point::choose(&candidates, &self.source_name) {
            return Ok(candidates[index]);
        }
        let paths: Vec<&str> = candidates.iter().take(MAX_NAMED_FILES).map(|file| file.path).collect();
        Err(SourceError::Ambiguous { paths: paths.join(", "), usual_name: self.source_name.clone() })
    }

    /// Says what is wrong with the entry, if anything is.
    pub(super) fn validate(&self) -> Result<(), String> {
        let is_plain =
            |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit() || "+#._-".contains(letter);
        for name in self.aliases.iter().chain([&self.id]) {
            if name.is_empty() || name.len() > 64 || !name.chars().all(is_plain) {
                return Err(format!("{name:?} must be 1 to 64 lower-case letters, digits or any of + # . _ -"));
            }
        }
        let required = [
            ("name", &self.name),
            ("sourceName", &self.source_name),
            ("version", &self.version),
            ("command", &self.command),
        ];
        if let Some((field, _)) = required.iter().find(|(_, text)| text.is_empty()) {
            return Err(format!("{field} is required"));
        }
        if self.suffixes.iter().any(|suffix| suffix.is_empty() || suffix.contains(['.', '/'])) {
            return Err("suffixes are written without a dot, such as [py]".into());
        }
        if !self.is_source(&self.source_name) || self.source_name.contains(['/', '\0']) {
            return Err("sourceName must be a file's name that ends in one of the suffixes".into());
        }
        if self.compile_time_limit == Some(0) || self.out_of_memory.iter().any(String::is_empty) {
            return Err("compileTimeLimit cannot be 0, and outOfMemory cannot hold an empty text".into());
        }
        self.validate_shortcuts()?;
        let templates = [Some(&self.version), self.compile.as_ref(), Some(&self.command), self.unbuffered.as_ref()];
        templates.into_iter().flatten().try_for_each(|command| template::check(command, PLACEHOLDERS))
    }

    fn validate_shortcuts(&self) -> Result<(), String> {
        if self.compile.is_none() && (self.compile_kind.is_some() || self.prepare.is_some()) {
            return Err("compileKind and prepare need a compile command".into());
        }
        let Some(prepare) = &self.prepare else { return Ok(()) };
        for (field, command) in [("command", &prepare.command), ("beforeCompile", &prepare.before_compile)] {
            if command.trim().is_empty() || command.len() > MAX_PREPARE_BYTES || command.contains('\0') {
                return Err(format!("prepare.{field} must be a command of 1 to {MAX_PREPARE_BYTES} bytes without NUL"));
            }
        }
        if prepare.repeat_if.iter().any(String::is_empty) {
            return Err("prepare.repeatIf cannot hold an empty text".into());
        }
        Ok(())
    }

    /// Whether the entry has only mappings, and so adjusts the built-in language with its id.
    pub(super) fn has_only_mappings(&self) -> bool {
        let texts = [&self.name, &self.source_name, &self.version, &self.command];
        texts.iter().all(|text| text.is_empty())
            && [&self.aliases, &self.suffixes, &self.out_of_memory].iter().all(|list| list.is_empty())
            && (&self.compile, &self.unbuffered, self.compile_time_limit) == (&None, &None, None)
            && (self.compile_kind, &self.prepare) == (None, &None)
    }

    /// Gives its mappings the source name and the commands that they leave out, and checks them.
    pub(super) fn complete_mappings(&mut self) -> Result<(), String> {
        let jobe = self.jobe.iter_mut().flatten().map(|jobe| (&mut jobe.commands, JobeMapping::PLACEHOLDERS));
        let judge0 = self.judge0.iter_mut().flatten().map(|judge0| (&mut judge0.commands, Judge0Mapping::PLACEHOLDERS));
        let piston = self.piston.iter_mut().flatten().map(|piston| (&mut piston.commands, &[][..]));
        for (Commands { source_name, compile, command }, own_placeholders) in jobe.chain(judge0).chain(piston) {
            if source_name.is_empty() {
                source_name.clone_from(&self.source_name);
            }
            if command.is_empty() {
                command.clone_from(&self.command);
                *compile = compile.take().or_else(|| self.compile.clone());
            }
            if source_name.contains(['/', '\0']) {
                return Err("a mapping's sourceName must be a file's name".into());
            }
            let placeholders = [PLACEHOLDERS, own_placeholders].concat();
            compile.iter().chain([&*command]).try_for_each(|command| template::check(command, &placeholders))?;
        }
        let mut versions = self.piston.iter().flatten().flat_map(|piston| &piston.versions);
        match versions.find(|version| nodejs_semver::Version::parse(version).is_err()) {
            Some(version) => Err(format!("Piston's version {version:?} must have three numbers, such as 3.10.0")),
            None => Ok(()),
        }
    }
}

/// Fills the placeholders of a mapping's command in. A foreign API says which files are sources, and the first of
/// them is the main one. `texts` has the values of that API's own placeholders, which are put in as they are.
pub fn expand_mapped(template: &str, sources: &[SourceFile], texts: &[(&str, &str)]) -> String {
    let Ok(line) = template::fill::<Infallible>(template, |placeholder| {
        Ok(match texts.iter().find(|(name, _)| *name == placeholder) {
            Some((_, text)) => (*text).into(),
            None => sources.first().map(|main| word_for(placeholder, *main, sources)).unwrap_or_default(),
        })
    });
    line
}

/// The value of one of `PLACEHOLDERS`.
fn word_for(placeholder: &str, main: SourceFile, sources: &[SourceFile]) -> String {
    match placeholder {
        "sources" => sources.iter().map(|file| quote_path(file.path)).collect::<Vec<_>>().join(" "),
        "main" => quote_path(main.path),
        "stem" => quote_path(without_suffix(main.path)),
        _ => quote(&main_class(main)),
    }
}

fn main_class(file: SourceFile) -> String {
    let found = java::declarations(file.content);
    found.main_class.unwrap_or_else(|| found.package_prefix + file.stem())
}
