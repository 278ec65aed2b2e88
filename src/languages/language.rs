//! One entry of the catalogue, and the commands that it gives for a submission's files.

use serde::Deserialize;

use super::{
    entry_point::{self, SourceFile, without_suffix},
    java,
};

const PLACEHOLDERS: [&str; 4] = ["sources", "main", "stem", "class"];
/// The most files that an error names.
const MAX_NAMED_FILES: usize = 5;

/// How a language is found in a runner, compiled and run. Its commands are shell lines with placeholders.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Language {
    pub id: String,
    pub name: String,
    #[serde(default)]
    pub aliases: Vec<String>,
    /// The endings of its source files, without the dot.
    pub suffixes: Vec<String>,
    /// The name under which a run's `source` is stored.
    pub source_name: String,
    #[serde(default)]
    entry_point: EntryPoint,
    /// A command that prints the version, and fails if the language cannot be used.
    pub version: String,
    pub compile: Option<String>,
    /// In seconds, for a compiler that needs more than the usual limit.
    pub compile_time_limit: Option<u32>,
    pub command: String,
    /// The same as `command`, for a runtime that has to be told not to hold its output back.
    pub unbuffered: Option<String>,
    /// What the runtime prints on stderr when it gives up for lack of memory.
    #[serde(default)]
    pub out_of_memory: Vec<String>,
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

    /// The name under which `source` is stored. Java demands that a file is named after its public class.
    pub fn name_for(&self, source: &[u8]) -> String {
        if self.entry_point == EntryPoint::Java
            && let Some(public_type) = java::declarations(source).public_type
        {
            return format!("{public_type}.java");
        }
        self.source_name.clone()
    }

    /// Fills the placeholders of one of its commands in, for a submission with these files.
    pub fn expand(&self, template: &str, files: &[SourceFile]) -> Result<String, SourceError> {
        let sources: Vec<SourceFile> = files.iter().copied().filter(|file| self.is_source(file.path)).collect();
        let mut line = String::new();
        let mut rest = template;
        while let Some((before, placeholder, after)) = split_at_placeholder(rest) {
            if sources.is_empty() {
                return Err(SourceError::NoSource {
                    language: self.name.clone(),
                    suffixes: self.suffixes.join(" or ."),
                });
            }
            line += before;
            line += &match placeholder {
                "sources" => sources.iter().map(|file| quote_path(file.path)).collect::<Vec<_>>().join(" "),
                "main" => quote_path(self.main_file(&sources)?.path),
                "stem" => quote_path(without_suffix(self.main_file(&sources)?.path)),
                _ => quote(&main_class(self.main_file(&sources)?)),
            };
            rest = after;
        }
        Ok(line + rest)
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
        if self.suffixes.iter().any(|suffix| suffix.is_empty() || suffix.contains(['.', '/'])) {
            return Err("suffixes are written without a dot, such as [py]".into());
        }
        if !self.is_source(&self.source_name) || self.source_name.contains(['/', '\0']) {
            return Err("sourceName must be a file's name that ends in one of the suffixes".into());
        }
        if self.compile_time_limit == Some(0) || self.out_of_memory.iter().any(String::is_empty) {
            return Err("compileTimeLimit cannot be 0, and outOfMemory cannot hold an empty text".into());
        }
        let templates = [Some(&self.version), self.compile.as_ref(), Some(&self.command), self.unbuffered.as_ref()];
        for template in templates.into_iter().flatten() {
            if template.trim().is_empty() || template.contains('\0') {
                return Err("a command cannot be empty or hold NUL".into());
            }
            let mut rest = template.as_str();
            while let Some((_, placeholder, after)) = split_at_placeholder(rest) {
                if !PLACEHOLDERS.contains(&placeholder) {
                    return Err(format!("{placeholder:?} is none of the placeholders {}", PLACEHOLDERS.join(", ")));
                }
                rest = after;
            }
        }
        Ok(())
    }
}

/// The text before the first `{{placeholder}}`, its name, and the text after it.
fn split_at_placeholder(template: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = template.split_once("{{")?;
    let (name, after) = rest.split_once("}}")?;
    Some((before, name.trim(), after))
}

fn main_class(file: SourceFile) -> String {
    let found = java::declarations(file.content);
    found.main_class.unwrap_or_else(|| found.package_prefix + file.stem())
}

/// A path as a word of the shell that no program takes for an option.
fn quote_path(path: &str) -> String {
    if path.starts_with(|first: char| first.is_alphanumeric()) { quote(path) } else { quote(&format!("./{path}")) }
}

fn quote(word: &str) -> String {
    if word.chars().all(|letter| letter.is_ascii_alphanumeric() || "._/-".contains(letter)) {
        return word.into();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}
